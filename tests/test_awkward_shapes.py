"""Layers whose plain loops would leave the vectors idle: their answers, and the forms that they get."""

import json

import numpy as np
import pytest
from onnx_builder import check_against_runtime, normal, save
from test_compiler_flags import environment


def shown(tenon, file, stage="scheduled"):
    return tenon("show", file, "--target", "x86-64-v3", "--stage", stage).stdout


def instructions(tenon, file, target):
    return json.loads(tenon("bench", file, "--target", target, "--json").stdout)["instructions"]


@pytest.mark.parametrize(("name", "dtype", "threads"), [("f32", np.float32, "1"), ("i8", np.int8, "2")])
def test_transpositions_go_in_blocks(tenon, name, dtype, threads):
    kernel = f"""kernel k(x: {name}[3, 301, 27]) -> (y: {name}[3, 27, 301], z: {name}[27, 3, 301]) {{
        y[n, c, p] = x[n, p, c]
        z[c, n, p] = x[n, p, c] + y[n, c, p] }}"""
    file, x = tenon.write("k.tn", kernel), np.random.default_rng(0).uniform(-60, 60, (3, 301, 27)).astype(dtype)
    y, z = tenon.run(file, [x], "--threads", threads, outputs=2)
    np.testing.assert_array_equal(y, x.transpose(0, 2, 1))
    np.testing.assert_array_equal(z, 2 * x.transpose(2, 0, 1))
    assert shown(tenon, file).count(f", transpose_{name})") == 2
    assert "1 instruction does what it says" in tenon("verify", file, "--target", "aarch64").stdout


@pytest.mark.parametrize(("columns", "width"), [(1, 16), (3, 13)])
def test_few_columns_give_the_lanes_to_the_terms(tenon, columns, width):
    graph = f"""graph g(x: f32[1, 5, {width}, 20], w: f32[{columns}, 3, 3, 20]) -> (y: f32[1, 5, {width}, {columns}]) {{
        sums = conv(x, w, padding=same)
        y = tanh(sums) }}"""
    file, random = tenon.write("g.tn", graph), np.random.default_rng(0)
    x, w = (np.float32(random.normal(0, 0.25, shape)) for shape in [(1, 5, width, 20), (columns, 3, 3, 20)])
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(x[0], [(1, 1), (1, 1), (0, 0)]), (3, 3), (0, 1))
    np.testing.assert_allclose(tenon.run(file, [x, w])[0], np.tanh(np.einsum("hvcrs,orsc->hvo", windows, w)), atol=1e-5)
    assert "sum_lanes, terms in the lanes" in shown(tenon, file)
    tenon("build", file, "-o", "out", "--target", "x86-64-v3")
    assert "tanhf" not in (tenon.folder / "out/g.c").read_text()


@pytest.mark.parametrize("target", ["host", "cortex-m55", "riscv64-v"])
def test_computed_positions_and_quotients_in_vectors(tenon, target):
    kernel = """kernel k(x: i8[100], d: i32[100], table: i8[256]) -> (y: i8[100], z: i32[100]) {
        y[i] = table[min(max(i32(x[i]) * 300 >> 7, -128), 127) + 128]
        z[i] = div_trunc(i32(x[i]) << 24, d[i]) }"""
    random = np.random.default_rng(0)
    x, table = random.integers(-128, 128, 100, np.int8), random.integers(-128, 128, 256, np.int8)
    d = np.resize(np.int32([-1, 0, 1, 9, -7]), 100)
    x[0] = -128
    y, z = tenon.run(file := tenon.write("k.tn", kernel), [x, d, table], "--target", target, outputs=2)
    np.testing.assert_array_equal(y, table[(np.int32(x) * 300 >> 7).clip(-128, 127) + 128])
    np.testing.assert_array_equal(z, np.int64(x * 2.0**24 / np.where(d, d, np.inf)).astype(np.int32))
    assert "not used" not in shown(tenon, file, "lowered")


def test_one_column_of_bytes_on_risc_v_vectors(tenon):
    kernel = """kernel k(x: i8[66, 16], w: i8[1, 3, 16]) -> (y: i32[64, 1]) {
        y[p, o] = sum[r < 3, c < 16](i32(x[p + r, c]) * i32(w[o, r, c])) }"""
    file = tenon.write("k.tn", kernel)
    tenon("verify", file, "--target", "riscv64-v")
    assert instructions(tenon, file, "riscv64-v") < 64 * 48


def test_floats_are_quantised_in_the_fpu_of_a_cortex_m(tenon):
    x = np.float32([*np.arange(-600, 600) / 4, 0.49999997, -0.49999997, 3e9, -3e9, np.inf, -np.inf, np.nan])
    result = f"i8[{len(x)}] quantized(1.0, -5)"
    graph = f"graph g(x: f32[{len(x)}]) -> (y: {result}, z: {result}) {{ y = quantize(x); z = quantize(x, ties=even) }}"
    file, exact = tenon.write("g.tn", graph), np.nan_to_num(x).astype(np.float64)
    for compiler in "gcc", "clang":
        env = environment(tenon, "cortex-m4", compiler, "-O2")
        y, z = tenon.run(file, [x], "--target", "cortex-m4", outputs=2, env=env)
        np.testing.assert_array_equal(y, (np.trunc(exact + np.copysign(0.5, exact)) - 5).clip(-128, 127))
        np.testing.assert_array_equal(z, (np.rint(exact) - 5).clip(-128, 127))
    assert instructions(tenon, file, "cortex-m4") < 2 * 17 * len(x)


@pytest.mark.parametrize("rows", [1, 2])
def test_a_factor_that_one_row_uses_is_not_transposed(tenon, rows):
    graph = f"""graph g(q: f32[3, {rows}, 32], k: f32[3, 50, 32]) -> (y: f32[3, {rows}, 50]) {{
        t = transpose(k, order=[0, 2, 1])
        y = matmul(q, t) }}"""
    q, k = (np.float32(np.random.default_rng(0).normal(size=(3, count, 32))) for count in (rows, 50))
    file = tenon.write("g.tn", graph)
    np.testing.assert_allclose(tenon.run(file, [q, k]), q @ k.transpose(0, 2, 1), atol=1e-4)
    assert ("kernel transpose" in shown(tenon, file)) == (rows > 1)


@pytest.mark.parametrize(
    ("dtype", "attributes", "layers"),
    [
        ("float", "kernel_shape=[5, 5], pads=[2, 2, 2, 2]", 2),
        ("int8", "kernel_shape=[9, 7], pads=[4, 0, 1, 3], strides=[2, 1], dilations=[1, 2]", 2),
        ("float", "kernel_shape=[3, 3], pads=[1, 1, 1, 1]", 1),
    ],
)
def test_a_large_pool_goes_along_its_rows_first(tenon, dtype, attributes, layers):
    path = save(tenon, f"({dtype}[2, 5, 13, 16] x) => ({dtype}[] y) {{ y = MaxPool <{attributes}> (x) }}")
    check_against_runtime(tenon, path, [(30 * normal(2, 5, 13, 16) - 40).astype(dtype.replace("float", "f"))])
    assert shown(tenon, path, "loops").count("kernel max_pool") == layers
