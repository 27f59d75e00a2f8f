"""Attention runs a block of rows at a time, and must agree with ONNX Runtime, or with the layers that it replaces."""

import re

import numpy as np
import pytest
from onnx_builder import check_against_runtime, layer_names, normal, save
from test_memory import workspace_bytes

TARGET = ["--target", "x86-64-v3"]

ENCODER = """(float[2, N, 24] q, float[2, N, 24] k, float[2, N, 24] v, float[2, 1, 1, N] mask)
    => (float[2, 3, N, 8] y) {
    q4 = Reshape(q, heads)
    k4 = Reshape(k, heads)
    v4 = Reshape(v, heads)
    queries = Transpose <perm=[0, 2, 1, 3]> (q4)
    keys = Transpose <perm=[0, 2, 3, 1]> (k4)
    values = Transpose <perm=[0, 2, 1, 3]> (v4)
    scores = MatMul(queries, keys)
    scaled = Div(scores, root)
    masked = Add(scaled, mask)
    weights = Softmax <axis=-1> (masked)
    y = MatMul(weights, values)
}"""

# Two heads of keys, each repeated for three of queries, as Hugging Face's decoders do it.
DECODER = """(float[1, 6, N, 16] q, float[1, 2, T, 16] k, float[1, 2, T, 16] v) => (float[1, 6, N, 16] y) {
    k5 = Unsqueeze(k, third)
    v5 = Unsqueeze(v, third)
    k_repeated = Expand(k5, repeats)
    v_repeated = Expand(v5, repeats)
    k6 = Reshape(k_repeated, heads)
    values = Reshape(v_repeated, heads)
    turned = Transpose <perm=[0, 1, 3, 2]> (k6)
    keys = Mul(turned, scale)
    scores = MatMul(q, keys)
    weights = Softmax <axis=-1> (scores)
    y = MatMul(weights, values)
}"""


def encoder(tenon):
    return save(tenon, ENCODER, heads=[2, -1, 3, 8], root=np.float32(8**0.5))


def encoder_inputs(length):
    mask = np.where(normal(2, 1, 1, length) > 1, np.float32(-1e9), np.float32(0))
    return [*(normal(2, length, 24, seed=seed) for seed in range(3)), mask]


def decoder(tenon):
    return save(tenon, DECODER, third=[2], repeats=[1, 1, 3, 1, 1], heads=[1, 6, -1, 16], scale=np.float32(0.25))


def decoder_inputs(queries, keys):
    return [normal(1, 6, queries, 16), normal(1, 2, keys, 16, seed=1), normal(1, 2, keys, 16, seed=2)]


@pytest.mark.parametrize(("length", "options"), [(197, ["--threads", 2]), (19, ["--target", "c"])])
def test_an_encoder(tenon, length, options):
    check_against_runtime(tenon, encoder(tenon), encoder_inputs(length), "--dim", f"N={length}", *options)


@pytest.mark.parametrize("lengths", ["1000", "1..1000"])
def test_the_scores_are_never_stored(tenon, lengths):
    one_head_bytes = 4 * 1000 * 1000
    assert workspace_bytes(tenon, encoder(tenon), "--dim", f"N={lengths}", *TARGET) < one_head_bytes / 3


@pytest.mark.parametrize("lengths", ["2000", "1..2000"])
def test_keys_are_packed_once_for_all_the_blocks(tenon, lengths):
    text = tenon("show", encoder(tenon), "--dim", f"N={lengths}", "--stage", "lowered", *TARGET).stdout
    in_blocks = text[text.rindex("for block") :]
    assert "_packed[" in in_blocks and not re.search(r"_packed\[.*\] = ", in_blocks)


def test_a_bias_of_positions_with_its_heads_last(tenon):
    text = ENCODER.replace("float[2, 1, 1, N] mask", "float[2, N, N, 3] bias").replace("scaled = Div(scores, root)", "")
    text = text.replace("masked = Add(scaled,", "mask = Transpose <perm=[0, 3, 1, 2]> (bias) masked = Add(scores,")
    path = save(tenon, text, heads=[2, -1, 3, 8])
    check_against_runtime(tenon, path, [*encoder_inputs(30)[:3], normal(2, 30, 30, 3)], "--dim", "N=30")
    assert "# used: attention" in tenon("show", path, "--dim", "N=30", "--stage", "loops", *TARGET).stdout


def test_an_encoder_of_any_length(tenon):
    for length in 4, 5, 97:
        check_against_runtime(tenon, encoder(tenon), encoder_inputs(length), "--dim", "N=1..200")


@pytest.mark.parametrize("keys", ["37", "1..64"])
def test_a_step_reads_shared_keys_where_they_lie(tenon, keys):
    path, sizes = decoder(tenon), ["--dim", "N=1", "--dim", f"T={keys}"]
    check_against_runtime(tenon, path, decoder_inputs(1, 37), *sizes)
    assert len(layer_names(tenon, path, *sizes, *TARGET)) == 1
    assert workspace_bytes(tenon, path, *sizes, *TARGET) < 4 * 2 * 37 * 16


def test_one_build_reads_prompts_and_takes_steps(tenon):
    for queries, keys in (1, 1), (3, 150), (101, 101):
        inputs = decoder_inputs(queries, keys)
        check_against_runtime(tenon, decoder(tenon), inputs, "--dim", "N=1..128", "--dim", "T=1..150")


def test_a_printed_stage_builds_again(tenon):
    path, inputs = encoder(tenon), encoder_inputs(101)
    tenon.write("again.tn", tenon("show", path, "--stage", "scheduled", "--dim", "N=101").stdout)
    np.testing.assert_array_equal(tenon.run("again.tn", inputs), tenon.run(path, inputs, "--dim", "N=101"))


def test_kernels_of_your_own(tenon):
    tenon.write(
        "net.tn",
        """kernel compare(q: f32[50, 8], k: f32[70, 8]) -> (s: f32[50, 70]) { s[i, j] = sum[c < 8](q[i, c] * k[j, c]) }
        kernel mix(p: f32[50, 70], v: f32[70, 9]) -> (y: f32[50, 9]) { y[i, c] = sum[j < 70](p[i, j] * v[j, c]) }
        graph net(q: f32[50, 8], k: f32[70, 8], v: f32[70, 9]) -> (y: f32[50, 9]) {
          s = compare(q, k)
          p = softmax(s)
          y = mix(p, v)
        }""",
    )
    q, k, v = normal(50, 8), normal(70, 8), normal(70, 9)
    powers = np.exp(q.astype(float) @ k.T)
    assert len(layer_names(tenon, "net.tn")) == 1
    np.testing.assert_allclose(tenon.run("net.tn", [q, k, v]), powers / powers.sum(1, keepdims=True) @ v, atol=1e-5)


@pytest.mark.parametrize(
    ("outputs", "axis", "reason"),
    [(", float[2, 30, 30] weights", -1, "is needed elsewhere too"), ("", 1, "a layer between the products")],
)
def test_scores_that_must_be_stored_say_why(tenon, outputs, axis, reason):
    path = save(
        tenon,
        f"""(float[2, 30, 8] q, float[2, 8, 30] k, float[2, 30, 5] v) => (float[2, 30, 5] y{outputs}) {{
            scores = MatMul(q, k)
            weights = Softmax <axis={axis}> (scores)
            y = MatMul(weights, v)
        }}""",
    )
    assert reason in tenon("show", path, "--stage", "loops").stdout
    check_against_runtime(tenon, path, [normal(2, 30, 8), normal(2, 8, 30), normal(2, 30, 5)])


def test_the_operator_with_shared_keys_and_masks(tenon):
    graph = """(float[1, N, 48] q, float[1, N, 16] k, float[1, N, 16] v, bool[N, N] mask) => (float[1, N, 48] y) {
        y = Attention <q_num_heads=6, kv_num_heads=2, is_causal=1> (q, k, v, mask)
    }"""
    path = save(tenon, graph, 23)
    assert "# used: attention in blocks of rows" in tenon("show", path, "--stage", "loops", "--dim", "N=1..40").stdout
    for length in 2, 35:
        mask = (normal(length, length) > -0.5) | np.eye(length, dtype=bool)
        inputs = [normal(1, length, 48), normal(1, length, 16, seed=1), normal(1, length, 16, seed=2), mask]
        check_against_runtime(tenon, path, inputs, "--dim", "N=1..40")


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
def test_quantised_attention(tenon, dtype):
    """With its inner tensors as outputs the layers stay apart, and each product can be checked by itself."""

    def write(more_outputs):
        inputs = f"{dtype}[2, 110, 16] q, {dtype}[2, 16, 21] k, {dtype}[2, 21, 9] v"
        graph = f"""({inputs}) => ({dtype}[2, 110, 9] y{more_outputs}) {{
            scores = QLinearMatMul(q, fine, z0, k, fine, z1, coarse, z0)
            real = DequantizeLinear(scores, coarse, z0)
            shares = Softmax <axis=-1> (real)
            weights = QuantizeLinear(shares, finest, least)
            y = QLinearMatMul(weights, finest, least, v, fine, z0, fine, z1)
        }}"""
        scales = {"fine": np.float32(1 / 64), "coarse": np.float32(1 / 4), "finest": np.float32(1 / 256)}
        return save(tenon, graph, **scales, **{name: np.array(n + least, dtype) for name, n in zeros.items()})

    least, zeros = np.iinfo(dtype).min, {"z0": 120, "z1": 141, "least": 0}
    random = np.random.default_rng(0)
    q, k, v = inputs = [random.integers(least, least + 256, s, dtype) for s in [(2, 110, 16), (2, 16, 21), (2, 21, 9)]]
    path = write(f", {dtype}[2, 110, 21] scores, {dtype}[2, 110, 21] weights")
    y, scores, weights = tenon.run(path, inputs, outputs=3)

    def steps(tensor, zero):
        return tensor.astype(float) - least - zeros[zero]

    assert np.abs(steps(q, "z0") @ steps(k, "z1") / 1024 - steps(scores, "z0")).max() < 0.51
    assert np.abs(np.clip(steps(weights, "least") @ steps(v, "z0") / 256, -141, 114) - steps(y, "z1")).max() < 0.51
    assert len(layer_names(tenon, write(""))) == 1
    np.testing.assert_array_equal(tenon.run(write(""), inputs), y)


CAUSAL = """(float[1, 4, N, 8] q, float[1, 2, N, 8] k, float[1, 2, N, 8] v, bool[N, T] mask, float[1, 2, P, 8] past_k,
             float[1, 2, P, 8] past_v) => (float[1, 4, N, 8] y) {
    y, keys, values = Attention <is_causal=1> (q, k, v, mask, past_k, past_v)
}"""


def test_scores_that_a_causal_mask_hides_are_left_out(tenon):
    path, sizes = save(tenon, CAUSAL, 23), ["--dim=N=1..300", "--dim=P=0..40", "--dim=T=1..340"]
    guards = [
        tenon("show", path, "--stage=loops", *sizes, *more).stdout.count("< min(") for more in ([], ["--strict-fp"])
    ]
    assert guards[0] > 6 and guards[1] == 0
    for new, past in (300, 0), (101, 37), (5, 40):
        memory = [normal(1, 2, length, 8, seed=seed) for seed, length in enumerate([new, new, past, past])]
        inputs = [normal(1, 4, new, 8), *memory[:2], normal(new, new + past) < 1, *memory[2:]]
        check_against_runtime(tenon, path, inputs, *sizes)


def test_hidden_scores_that_count_are_kept(tenon):
    tenon.write(
        "net.tn",
        """size N in 1..300
        graph net(q: f32[N, 8], k: f32[8, N], v: f32[N, 8]) -> (y: f32[N, 8]) {
          s = matmul(q, k)
          seen = causal(s)
          p = exp(seen)
          more = cos(p)
          y = matmul(more, v)
        }""",
    )
    q, k, v = normal(200, 8) / 4, normal(8, 200) / 4, normal(200, 8)
    np.testing.assert_allclose(tenon.run("net.tn", [q, k, v]), np.cos(np.tril(np.exp(q @ k))) @ v, atol=1e-4)
