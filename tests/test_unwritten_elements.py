"""Kernels in which data decides which elements are written. The harness fills all memory with litter first."""

import numpy as np
import pytest

X = np.array([3, 0, 3, 5, 3, 0, 7, 5, 1], np.int32)

MARKS = """
kernel marks(x: i32[9]) -> (y: i32[8], last: i32[8]) {
  for i < 9 { y[x[i]] = 1 }
  let seen: i32[8]
  for j < 9 { if x[j] > 0 { seen[x[j]] = i32(j) } }
  last[k] = seen[k]
}
"""

SCRIPT = """
@T.prim_func
def main(x: T.Buffer((9,), "int32"), y: T.Buffer((8,), "int32")):
    for i in range(9):
        y[x[i]] = 1
"""


@pytest.mark.parametrize("schedule", ["", "schedule marks { split(i, 2); vectorize(k) }"])
def test_the_rest_are_zeros(tenon, schedule):
    marks, last = tenon.run(tenon.write("marks.tn", MARKS + schedule), [X], "--target", "c", outputs=2)
    assert marks.tolist() == [1, 1, 0, 1, 0, 1, 0, 1]
    assert last.tolist() == [0, 8, 0, 4, 0, 7, 0, 6]


def test_in_tvmscript_the_rest_keep_their_values(tenon):
    old = np.arange(100, 108, dtype=np.int32)
    result = tenon.run(tenon.write("marks.py", SCRIPT), [X, old], "--target", "c")
    assert result.tolist() == [1, 1, 102, 1, 104, 1, 106, 1]
