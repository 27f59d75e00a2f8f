"""Vector reads whose lanes are not neighbours, against NumPy."""

import numpy as np
import pytest

KERNEL = """
kernel picks(x: f32[300], small: i8[300]) -> (every_other: f32[70], repeated: f32[70], backwards: f32[70],
                                              planes: f32[48], far: f32[20], widened: i32[70]) {
  every_other[a] = x[2 * a + 161]
  repeated[b] = x[b / 4 + 282]
  backwards[c] = x[69 - c]
  planes[d] = x[d % 3 * 100 + d / 3]
  far[e] = x[15 * e]
  widened[f] = i32(small[3 * f + 92])
}
schedule picks { vectorize(a); vectorize(b); vectorize(c); vectorize(d); vectorize(e); vectorize(f) }
"""


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
@pytest.mark.parametrize("target", ["host", "x86-64-v3"])
def test_they_are_permuted_in_registers(tenon, target, compiler):
    tenon.write("picks.tn", KERNEL)
    x, small = np.arange(300, dtype=np.float32), np.arange(300).astype(np.int8)
    expected = [
        x[161::2],
        x[282:].repeat(4)[:70],
        x[69::-1],
        x.reshape(3, 100)[:, :16].T.ravel(),
        x[::15],
        small[92::3],
    ]
    results = tenon.run("picks.tn", [x, small], "--target", target, outputs=len(expected), env={"CC": compiler})
    for ours, theirs in zip(results, expected, strict=True):
        np.testing.assert_array_equal(ours, theirs)
    tenon("build", "picks.tn", "-o", "out", "--target", "x86-64-v3")
    assert "i32x8_permute(" in (tenon.folder / "out/picks.c").read_text()


def test_a_gather_whose_positions_come_from_wider_values(tenon):
    text = """kernel k(x: f32[24], long: i64[8], real: f64[8]) -> (y: f32[8], z: f32[8]) {
      y[a] = x[min(max(i32(long[a]), 0), 23)]
      z[b] = x[min(max(i32(real[b]), 0), 23)]
    }
    schedule k { vectorize(a); vectorize(b) }"""
    x, positions = np.arange(24, dtype=np.float32), np.array([5, 23, 1, 7, 7, 0, 19, 2])
    inputs = [x, positions, positions.astype(np.float64)]
    for result in tenon.run(tenon.write("k.tn", text), inputs, "--target", "cortex-m55", outputs=2):
        np.testing.assert_array_equal(result, x[positions])
