"""Results whose size depends on the data, against ONNX Runtime."""

import json

import numpy as np
import pytest
from onnx_builder import normal, save

from scripts.onnx_tools import runtime_session


def check(tenon, path, *cases):
    session = runtime_session(path)
    for inputs in cases:
        expected = session.run(None, {port.name: a for port, a in zip(session.get_inputs(), inputs, strict=True)})
        results = tenon.run(path, inputs, "--target", "c", outputs=len(expected))
        for ours, theirs in zip([results] if len(expected) == 1 else results, expected, strict=True):
            assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
            np.testing.assert_allclose(ours, theirs, rtol=1e-5, atol=1e-5)


def test_what_a_mask_picks(tenon):
    graph = """(float[3,7] x) => (int64[] at, float[] picked, float[] total, float[] share, float[] rows, float[] again,
            float[] last, int64[] steps, float[] product, float[] mean) {
        mask = Greater(x, zero)  at = NonZero(mask)  pairs = Transpose(at)  picked = GatherND(x, pairs)
        powers = Exp(picked)  total = ReduceSum(powers)  share = Softmax(picked)  mean = ReduceMean(powers)
        column = Gather<axis=1>(mask, one)  rows = Compress<axis=0>(x, column)
        is_large = Greater(picked, half)  again = Compress(picked, is_large)
        both = Concat<axis=0>(ones, picked, again)  last = Gather(both, back)
        size = Size(picked)  steps = Range(one, size, one)
        across = Transpose(rows)  product = MatMul(across, rows)
    }"""
    constants = dict(zero=np.float32(0), half=np.float32(0.5), one=1, ones=np.ones(2, np.float32), back=[-1, -2])
    x = normal(3, 7)
    x[0, 1] = 1
    check(tenon, save(tenon, graph, **constants), [x], [np.abs(x)])


def test_the_interface_has_bounds_and_counts(tenon):
    path = save(tenon, "(float[2,3] x) => (int64[] at) { at = NonZero(x) }")
    tenon("build", path, "-o", "out")
    at, count = json.loads((tenon.folder / "out/model.json").read_text())["outputs"]
    assert (at["shape"], at["count"], count["name"]) == ([2, 6], {"axis": 1, "output": "at_count"}, "at_count")
    stack = np.float32([[[0, 1, 0], [np.nan, 0, -0.0]], np.zeros((2, 3))])
    at, count = tenon.run(path, [stack], outputs=2)
    assert count.tolist() == [2, 0] and at[0].tolist() == [[0, 1, 0, 0, 0, 0], [1, 0, 0, 0, 0, 0]] and not at[1].any()
    check(tenon, path, [stack[1]])


@pytest.mark.parametrize(("centred", "most"), [(0, 4), (1, 2**63 - 1)])
def test_suppression(tenon, centred, most):
    graph = f"""(float[2,30,4] boxes, float[2,3,30] scores) => (int64[] kept) {{
        kept = NonMaxSuppression<center_point_box={centred}>(boxes, scores, most, overlap, least) }}"""
    path = save(tenon, graph, most=[most], overlap=np.float32([0.3]), least=np.float32([0.5]))
    boxes, scores = normal(2, 30, 4), np.round(normal(2, 3, 30) * 2) / 2
    check(tenon, path, [np.abs(boxes) + 1 if centred else boxes, scores], [boxes, -np.abs(scores)])


def test_a_detector_s_post_processing(tenon):
    """As torchvision exports it: the best of each class, and a branch for when there are none."""
    per_class = """s@ = Gather<axis=1>(scores, class@)  m@ = Greater(s@, least)
        n@ = NonZero(m@)  t@ = Transpose(n@)  high@ = GatherND(s@, t@)
        o@ = NonZero(m@)  u@ = Transpose(o@)  b@ = GatherND(boxes, u@)
        size@ = Shape(high@)  two@ = Concat<axis=0>(five, size@)  k@ = ReduceMin(two@)
        top@, at@ = TopK(high@, k@)  box@ = Gather(b@, at@)
        left@ = Shape(top@)  label@ = ConstantOfShape<value=float[1]{@}>(left@) """
    graph = f"""(float[20,4] boxes, float[20,2] scores) => (float[] y, float[] z) {{
        {per_class.replace("@", "0")} {per_class.replace("@", "1")}
        all = Concat<axis=0>(box0, box1)  top = Concat<axis=0>(top0, top1)  labels = Concat<axis=0>(label0, label1)
        shape = Shape(all)  size = ReduceProd<keepdims=0>(shape)  none = Equal(size, class0)
        keep = If<then_branch = a() => (int64[] e) {{ e = Constant<value=int64[0]{{}}>() }},
            else_branch = b() => (int64[] f) {{
                far = ReduceMax<keepdims=0>(all)  offsets = Mul(labels, far)  shift = Unsqueeze(offsets, second)
                moved = Add(all, shift)  p = Unsqueeze(moved, first)  q = Unsqueeze(top, front)
                rows = NonMaxSuppression(p, q, endless, least)  f = Gather<axis=1>(rows, third) }}>(none)
        best = Slice(keep, first, five)  y = Gather(all, best)  z = Gather(labels, best)
    }}"""
    constants = dict(class0=0, class1=1, third=2, five=[5], first=[0], second=[1], front=[0, 1], endless=[2**63 - 1])
    path = save(tenon, graph, least=np.float32([0.2]), **constants)
    boxes, scores = np.abs(normal(20, 4)), normal(20, 2)
    check(tenon, path, *([boxes, scores - drop] for drop in (0, 1.2, 9)))


def test_what_would_mix_padding_in_is_refused(tenon):
    graph = """(float[4,5] x, bool[5] keep) => (float[] a, float[] b, float[] c) {
        y = Compress<axis=1>(x, keep)  a = Flatten<axis=0>(y)  b = Slice(y, back, end, second)  c = Pad(y, pads) }"""
    path = save(tenon, graph, back=[-2], end=[9], second=[1], pads=[0, 1, 0, 1])
    assert tenon("build", path, "-o", "out", status=1).stderr.count("a size that depends on the data") == 3


def test_a_position_past_the_count_is_an_error(tenon):
    graph = "(float[4] x, bool[4] keep) => (float[] z) { y = Compress(x, keep)  z = Gather(y, two) }"
    np.save(tenon.folder / "x.npy", normal(4))
    np.save(tenon.folder / "keep.npy", [True, False, True, False])
    result = tenon("run", save(tenon, graph, two=2), "--input", "x.npy", "--input", "keep.npy", status=1)
    assert "outside" in result.stderr


PICKED = "mask = Greater(x, zero)  picked = Compress(x, mask)"


def test_differences_of_neighbours(tenon):
    graph = f"""(float[6] x) => (float[] y, float[] inner) {{ {PICKED}  later = Slice(picked, one, far)
        earlier = Slice(picked, front, back)  y = Sub(later, earlier)  inner = Slice(picked, one, back) }}"""
    path = save(tenon, graph, zero=np.float32(0), front=[0], one=[1], far=[99], back=[-1])
    x = np.float32([1, -2, 3, 0, 8, -1])
    check(tenon, path, [x], [-np.abs(x)], [np.abs(x) + 1])


def test_a_count_is_printed_and_read_back(tenon):
    path = save(tenon, f"(float[6] x) => (float[] y) {{ {PICKED}  y = Add(picked, picked) }}", zero=np.float32(0))
    x = np.float32([1, -2, 3, 0, 8, -1])
    np.save(tenon.folder / "cases.npy", np.stack([x, -x]))
    tenon("quantize", path, "--calibration", "cases.npy", "-o", "small.tn")
    (tenon.folder / "lowered.tn").write_text(tenon("show", path, "--stage", "lowered", "--target", "c").stdout)
    np.testing.assert_array_equal(tenon.run("lowered.tn", [x], "--target", "c"), [2, 6, 16])
    np.testing.assert_allclose(tenon.run("small.tn", [x], "--target", "c"), [2, 6, 16], atol=0.2)


@pytest.mark.parametrize(
    ("statements", "reason"),
    [
        ("count n of x along 0", "no output `x`"),
        ("count y of y along 0", "must be one i32"),
        ("count n of y along 1", "no axis 1"),
        ("count n of y along 0; count n of y along 0", "has a count already"),
        ("count n of y along 0; state y -> x", "cannot be state"),
        ("count n of y along 0; state n -> m", "cannot be state"),
    ],
)
def test_wrong_counts_are_refused(tenon, statements, reason):
    text = f"graph g(x: f32[4], m: i32) -> (y: f32[4], n: i32) {{ {statements}; y = neg(x); n = neg(m) }}"
    (tenon.folder / "g.tn").write_text(text)
    assert reason in tenon("show", "g.tn", status=1).stderr


def test_what_is_picked_is_quantised(tenon):
    graph = """(float[9] x) => (uint8[] bytes, float[] total) {
        mask = Greater(x, zero)  picked = Compress(x, mask)  bytes = QuantizeLinear(picked, step, middle)
        again = DequantizeLinear(bytes, step, middle)  total = ReduceSum(again)
    }"""
    check(tenon, save(tenon, graph, zero=np.float32(0), step=np.float32(0.02), middle=np.uint8(100)), [normal(9)])
