"""Sizes that are given at run time."""

import numpy as np
import pytest
from onnx_builder import check_against_runtime, normal, save

from tests.random_sizes import check_at_sizes, check_seed

# One layer of a decoder, with its shapes computed as PyTorch's exporter computes them.
DECODER = """(int64[B,S] ids, int64[B,T] mask, float[B,2,P,8] past_key, float[B,2,P,8] past_value)
        => (float[] y, float[] key, float[] value) {
    shape = Shape(ids)  b = Gather(shape, zero)  s = Gather(shape, one)
    past_shape = Shape(past_key)  p = Gather(past_shape, two)  total = Add(p, s)
    b1 = Unsqueeze(b, zeros)  s1 = Unsqueeze(s, zeros)  p1 = Unsqueeze(p, zeros)  total1 = Unsqueeze(total, zeros)
    positions = Range(p, total, one)
    words = Gather(table, ids)  places = Gather(table, positions)  x = Add(words, places)
    by_heads = Concat<axis=0>(b1, s1, heads)
    q0 = MatMul(x, w)  q1 = Reshape(q0, by_heads)  q = Transpose<perm=[0,2,1,3]>(q1)
    low, high = Split<axis=3, num_outputs=2>(q)  minus = Neg(high)  k = Concat<axis=-1>(minus, low)
    key = Concat<axis=2>(past_key, k)  value = Concat<axis=2>(past_value, q)
    across = Transpose<perm=[0,1,3,2]>(key)  scores = MatMul(q, across)
    starts = Concat<axis=0>(p1, zeros)  ends = Concat<axis=0>(total1, total1)
    causal = Slice(triangle, starts, ends)  seen = Where(causal, scores, hidden)
    wanted = Concat<axis=0>(b1, any, s1, any)  is_any = Equal(wanted, any)  wide = Where(is_any, one, wanted)
    mask4 = Unsqueeze(mask, middle)  spread = Expand(mask4, wide)  allowed = Cast<to=9>(spread)
    masked = Where(allowed, seen, hidden)  weights = Softmax(masked)
    mixed = MatMul(weights, value)  back = Transpose<perm=[0,2,1,3]>(mixed)
    flat = Concat<axis=0>(b1, s1, any)  joined = Reshape(back, flat)
    y = Gather<axis=1>(joined, last)
}"""
DECODER_CONSTANTS = dict(zero=0, one=1, two=2, last=-1, zeros=[0], any=[-1], heads=[2, 8], middle=[1, 2])
DECODER_CONSTANTS |= dict(table=normal(24, 16), w=normal(16, 16) / 4, triangle=np.tri(24, dtype=bool))
DECODER_CONSTANTS |= dict(hidden=np.float32(-1e9))


def decoder_inputs(batch, new, past):
    rng = np.random.default_rng(new)
    mask = (rng.random((batch, past + new)) < 0.8).astype(np.int64)
    return [rng.integers(24, size=(batch, new)), mask, normal(batch, 2, past, 8), normal(batch, 2, past, 8, seed=1)]


def test_a_decoder_with_a_cache(tenon):
    """The mask's length has a name of its own, and only its range keeps the other two within the tables."""
    path = save(tenon, DECODER, **DECODER_CONSTANTS)
    options = ["--dim=B=1..2", "--dim=S=1..24", "--dim=P=0..23", "--dim=T=1..24"]
    sizes = [(1, 1, 0), (2, 24, 0), (1, 1, 23), (2, 7, 10), (1, 17, 2)]
    inputs = {(b, s, p, p + s): decoder_inputs(b, s, p) for b, s, p in sizes}
    check_at_sizes(tenon, path, options, inputs, refused=[(1, 2, 3, 4), (1, 20, 20, 40)])


@pytest.mark.parametrize("seed", range(6))
def test_random_graphs(tenon, seed):
    check_seed(tenon, seed)


def test_a_table_that_a_range_outgrows_is_refused(tenon):
    options = ["--dim=B=1", "--dim=S=1..24", "--dim=P=0..23", "--dim=T=1..25"]
    refusal = tenon("show", save(tenon, DECODER, **DECODER_CONSTANTS), *options, status=1).stderr
    assert "S + P may be at most 24; give --dim narrower ranges" in refusal


PRODUCT = """kernel product(a: f32[M, K], b: f32[K, N]) -> (c: f32[M, N]) {
  c[i, j] = sum[k < K](a[i, k] * b[k, j])
}"""
BY_HAND = """schedule product {
  tile, row = split(i, 3)
  panel, lane = split(j, 8)
  reorder(panel, tile, k, row, lane)
  unroll(row)
  vectorize(lane)
}"""
RANGES = ["--dim=M=0..7", "--dim=K=0..3", "--dim=N=0..33"]


@pytest.mark.parametrize("schedule", ["", BY_HAND], ids=["rules", "by_hand"])
def test_a_kernel_at_every_size(tenon, schedule):
    inputs = {(m, k, n): [normal(m, k), normal(k, n)] for m in range(8) for k in range(4) for n in range(34)}
    path = tenon.write("product.tn", f"{PRODUCT}\n{schedule}")
    check_at_sizes(tenon, path, RANGES, inputs, [(8, 1, 1), (1, -1, 1)], lambda a, b: [a @ b])


def test_run_takes_the_sizes_from_its_inputs(tenon):
    path, a, b = tenon.write("product.tn", PRODUCT), normal(5, 2), normal(2, 9)
    np.testing.assert_allclose(tenon.run(path, [a, b], *RANGES, "--target=c"), a @ b, atol=1e-5)
    np.save(tenon.folder / "a.npy", normal(8, 2))
    np.save(tenon.folder / "b.npy", b)
    refusal = tenon("run", path, *RANGES, "--input=a.npy", "--input=b.npy", status=1).stderr
    assert "the inputs make `M` 8, but the model is built for 0 to 7" in refusal


@pytest.mark.parametrize(
    ("words", "reason"),
    [
        ("build -o out --target vta", "needs fixed sizes"),
        ("build -o out --emit mlf", "cannot pass sizes"),
    ],
)
def test_what_needs_fixed_sizes_says_so(tenon, words, reason):
    assert reason in tenon(*words.split(), tenon.write("product.tn", PRODUCT), *RANGES, status=1).stderr


def test_images_of_open_size(tenon):
    graph = """(float[N,3,H,W] x) => (float[] y, float[] z) {
        a = Conv<pads=[1,1,1,1], strides=[2,1]>(x, w, bias)  b = Relu(a)
        c = Conv<group=8, auto_pad="SAME_UPPER">(b, narrow)  d = Add(b, c)
        e = MaxPool<kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1], ceil_mode=1>(d)
        y = AveragePool<kernel_shape=[2,3], pads=[1,1,0,1]>(e)  z = GlobalAveragePool(y)
    }"""
    path = save(tenon, graph, w=normal(8, 3, 3, 3), bias=normal(8), narrow=normal(8, 1, 2, 3))
    inputs = {(1 + h % 2, h, w): [normal(1 + h % 2, 3, h, w)] for h in range(1, 8) for w in range(1, 18)}
    check_at_sizes(tenon, path, ["--dim=N=1..2", "--dim=H=1..7", "--dim=W=1..17"], inputs)


def test_sizes_that_differ_only_in_case_are_read_back(tenon):
    path = save(tenon, "(float[n,3] a, float[N,3] b) => (float[n,N] y) { y = Gemm<transB=1>(a, b) }")
    tenon.write("printed.tn", tenon("show", path, "--dim", "n=1..2", "--dim", "N=1..5", "--stage", "graph").stdout)
    a, b = normal(2, 3), normal(4, 3)
    np.testing.assert_allclose(tenon.run("printed.tn", [a, b], "--target", "c"), a @ b.T, atol=1e-5)


def test_a_quantised_model_that_computes_with_its_sizes(tenon):
    graph = """(float[N,4] x) => (float[] y, float[] z) {
        q = QuantizeLinear(x, step)  real = DequantizeLinear(q, step)
        shape = Shape(x)  n = Gather(shape, zero)  positions = Range(zero, n, one)
        rows = Gather(real, positions)  again = QuantizeLinear(rows, step)  picked = DequantizeLinear(again, step)
        sizes = Cast<to=1>(shape)  y = Mul(picked, picked)  z = Neg(sizes) }"""
    path = save(tenon, graph, step=np.float32(0.25), zero=0, one=1)
    check_against_runtime(tenon, path, [normal(3, 4)], "--dim", "N=1..5", "--target", "c")


@pytest.mark.parametrize(
    ("attributes", "sizing"),
    [
        ('mode="nearest", coordinate_transformation_mode="asymmetric", nearest_mode="floor"', "scales"),
        ('mode="nearest"', ", shape"),
        ('mode="linear", coordinate_transformation_mode="pytorch_half_pixel"', "scales"),
        ('mode="linear", coordinate_transformation_mode="align_corners"', ", shape"),
        ('mode="cubic"', ", shape"),
    ],
)
def test_an_image_of_any_size_is_resized(tenon, attributes, sizing):
    graph = f"""(float[B, 3, H, W] x, float[B, 3, W, 5] like) => (float[B, 3, ?, ?] y) {{
        shape = Shape(like)
        y = Resize <{attributes}> (x, , {sizing})
    }}"""
    path = save(tenon, graph, scales=np.float32([1, 1, 2, 1.5]))
    for batch, height, width in (1, 1, 1), (2, 7, 12), (2, 9, 3):
        inputs = [normal(batch, 3, height, width), normal(batch, 3, width, 5)]
        check_against_runtime(tenon, path, inputs, "--dim=B=1..2", "--dim=H=1..9", "--dim=W=1..12")


@pytest.mark.parametrize("parts", ["a, b", "a, b, c"])
def test_an_open_axis_is_split_evenly(tenon, parts):
    outputs = parts.replace(", ", ", float[?, 2] ")
    path = save(tenon, f"(float[N, 2] x) => (float[?, 2] {outputs}) {{ {parts} = Split (x) }}", 13)
    for length in 6, 12:
        check_against_runtime(tenon, path, [normal(length, 2)], "--dim=N=0..12")
