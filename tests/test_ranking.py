"""`arg_top` and `suppress` against NumPy, and the work that they take."""

import json

import numpy as np
import pytest


@pytest.mark.parametrize(("length", "count"), [(1, 1), (2, 2), (7, 7), (64, 5), (33_000, 40)])
def test_top_is_a_stable_sort_with_nan_largest(tenon, length, count):
    graph = f"""graph g(x: f32[2, {length}, 2]) -> (y: i64[2, {count}, 2], z: i64[2, {count}, 2]) {{
        y = arg_top(x, axis=1, count={count})
        z = arg_top(x, axis=1, count={count}, smallest=true) }}"""
    values = np.float32([-np.inf, -1, 0, 2, np.inf, np.nan])
    ranks = np.random.default_rng(0).integers(0, len(values), (2, length, 2))
    y, z = tenon.run(tenon.write("g.tn", graph), [values[ranks]], outputs=2)
    np.testing.assert_array_equal(y, np.argsort(-ranks, 1, kind="stable")[:, :count])
    np.testing.assert_array_equal(z, np.argsort(ranks, 1, kind="stable")[:, :count])


def test_top_of_an_open_length(tenon):
    file = tenon.write("g.tn", "graph g(x: i8[N]) -> (y: i64[3]) { y = arg_top(x, count=3) }")
    for length in (3, 11):
        x = np.int8(np.arange(length) * 5 % 7 - 9)
        np.testing.assert_array_equal(tenon.run(file, [x], "--dim", "N=3..20"), np.argsort(-x, kind="stable")[:3])


@pytest.mark.parametrize("most", [150, 700])
def test_suppression_over_several_blocks(tenon, most):
    graph = f"""graph g(b: f32[600, 4], s: f32[1, 600]) -> (y: i32[1, {most}]) {{
        y = suppress(b, s, count={most}, least=2, overlap=0.25) }}"""
    random = np.random.default_rng(0)
    corners, scores = random.integers(0, 80, (600, 2)), random.integers(0, 50, 600)
    kept = []
    for box in np.argsort(-scores, kind="stable"):
        shared = (4 - np.abs(corners[kept] - corners[box])).clip(0).prod(1)
        if scores[box] >= 2 and not (shared / (32 - shared) > 0.25).any():
            kept.append(box)
    assert 256 < len(kept) < 500
    y = tenon.run(tenon.write("g.tn", graph), [np.float32(np.hstack([corners, corners + 4])), np.float32([scores])])
    assert y[0].tolist() == (kept + [-1] * most)[:most]


def test_top_takes_no_pass_for_each_result(tenon):
    file = tenon.write("g.tn", "graph g(x: f32[3000]) -> (y: i64[300]) { y = arg_top(x, count=300) }")
    assert json.loads(tenon("bench", file, "--target", "riscv64", "--json").stdout)["instructions"] < 900_000
