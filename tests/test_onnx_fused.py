"""The operators that ONNX Runtime's optimiser and its builder of language models write."""

import numpy as np
import pytest
from onnx_builder import check_against_runtime, normal, save


def test_an_encoder_layer(tenon):
    graph = """(int32[B, N] ids, int32[B, N] kinds, int32[B, N] mask) => (float[B, N, 16] y, float[B, N, 16] sum) {
        x, lengths = com.microsoft.EmbedLayerNormalization (ids, kinds, words, places, segments, scale, shift, mask)
        mixed = com.microsoft.Attention <num_heads=2, qkv_hidden_sizes=[8, 8, 16]> (x, w, b, lengths)
        normed, , , sum = com.microsoft.SkipLayerNormalization (mixed, x, scale, shift, shift)
        exact = com.microsoft.BiasGelu (normed, shift)
        fast = com.microsoft.FastGelu (exact)
        quick = com.microsoft.QuickGelu (fast)
        y = com.microsoft.SkipSimplifiedLayerNormalization (quick, x, scale, shift)
    }"""
    tables = {"words": normal(20, 16), "places": normal(12, 16), "segments": normal(2, 16)}
    path = save(tenon, graph, **tables, scale=normal(16), shift=normal(16, seed=1), w=normal(16, 32) / 4, b=normal(32))
    ids = np.arange(18, dtype=np.int32).reshape(2, 9)
    check_against_runtime(tenon, path, [ids, ids % 2, np.int32(ids < 14)], "--dim=B=1..2", "--dim=N=1..12")


def test_attention_with_a_past(tenon):
    graph = """(float[2, 5, 16] x, int32[2, 8] mask, float[2, 2, 2, 3, 8] past, float[2, 2, 3, 8] half,
        float[1, 2, 5, 8] bias)
        => (float[2, 5, 16] y, float[2, 2, 2, 8, 8] present, float[2, 2, 8, 8] keys, float[2, 2, 8, 8] values) {
        mixed, present = com.microsoft.Attention <num_heads=2, unidirectional=1> (x, w, b, mask, past)
        turned = com.microsoft.RotaryEmbedding <interleaved=1> (mixed, first, cos, sin)
        y, keys, values = com.microsoft.MultiHeadAttention <num_heads=2, scale=0.1>
            (turned, x, mixed, b, mask, bias, half, half)
    }"""
    turns = {"first": [3], "cos": normal(9, 4), "sin": normal(9, 4, seed=1)}
    path = save(tenon, graph, w=normal(16, 48) / 4, b=normal(48), **turns)
    mask = np.int32([[1, 0, 1, 1, 1, 1, 1, 1], [1, 1, 1, 1, 1, 1, 0, 0]])
    check_against_runtime(
        tenon, path, [normal(2, 5, 16), mask, normal(2, 2, 2, 3, 8), normal(2, 2, 3, 8), normal(1, 2, 5, 8)]
    )


GROUPS = """(float[1, N, 128] x, int64[1, T] mask, float[1, 2, P, 16] past_k, float[1, 2, P, 16] past_v)
    => (float[1, N, 64] y, float[1, 2, T, 16] present_k, float[1, 2, T, 16] present_v) {
    count = ReduceSum <keepdims=0> (mask, ones)
    wide_last = Sub (count, ones)
    last = Cast <to=6> (wide_last)
    shape = Shape (mask)
    wide_total = Gather (shape, one)
    total = Cast <to=6> (wide_total)
    y, present_k, present_v = com.microsoft.GroupQueryAttention
        <num_heads=4, kv_num_heads=2, do_rotary=1, local_window_size=6, softcap=3.0>
        (x, , , past_k, past_v, last, total, cos, sin, , )
}"""
SIZES = ["--dim=N=1..9", "--dim=P=0..20", "--dim=T=1..29"]


def groups(tenon):
    return save(tenon, GROUPS, ones=[1], one=1, cos=normal(29, 8), sin=normal(29, 8, seed=1))


def group_inputs(new, past):
    return [normal(1, new, 128), np.ones((1, new + past), np.int64), *(normal(1, 2, past, 16, seed=s) for s in (1, 2))]


@pytest.mark.parametrize(("new", "past"), [(9, 0), (1, 20), (5, 4)])
def test_groups_of_queries(tenon, new, past):
    check_against_runtime(tenon, groups(tenon), group_inputs(new, past), *SIZES)


def test_groups_of_queries_keep_their_cache_in_place(tenon):
    text = tenon("show", groups(tenon), "--stage=loops", "--state=present_*=past_*", *SIZES).stdout
    assert text.count("# used: state that grows in place") == 2 and "# used: attention in blocks of rows" in text


def test_a_padded_cache_is_an_error(tenon):
    inputs = group_inputs(1, 4)
    inputs[1][0, 2] = 0
    with pytest.raises(AssertionError, match="outside"):
        tenon.run(groups(tenon), inputs, *SIZES, outputs=3)
