"""Gemmini's hardware loops as instructions: where they are chosen, their results, and their fences."""

import json

import numpy as np
import pytest

FAST = {"CFLAGS": "-O1 -Wall -Wextra -Werror"}
PRODUCT = "sum[k < 48](i32(a[i, k]) * i32(b[k, j]))"
WINDOW = "sum[r < 3, s < 2, e < 20](i32(padded[2 * i + r, 2 * j + s, e]) * i32(w[r, s, e, o])) + bias[o]"
PADDED = """
  let padded: i8[23, 42, 20]
  padded[i, j, e] = if i >= 1 and i < 22 and j >= 1 and j < 41 then x[i - 1, j - 1, e] else 0
"""


def product(result, value, instruction):
    return f"""
        kernel layer(a: i8[150, 48], b: i8[48, 70], bias: i32[70]) -> (c: {result}[150, 70]) {{ c[i, j] = {value} }}
        schedule layer {{ tensorize(c, {instruction}, form=layer) }}"""


def convolution(value, instruction):
    return f"""
        kernel layer(x: i8[21, 40, 20], w: i8[3, 2, 20, 40], bias: i32[40]) -> (y: i8[11, 21, 40]) {{
          {PADDED}
          y[i, j, o] = {value}
        }}
        schedule layer {{ inline(padded) tensorize(y, {instruction}, form=layer) }}"""


def sums_of_product(a, b, bias):
    return a.astype(np.int32) @ b


def sums_of_window(x, w, bias):
    padded = np.pad(x, [(1, 1), (1, 1), (0, 0)]).astype(np.int32)
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 2), axis=(0, 1))[::2, ::2]
    return np.tensordot(windows, w, axes=([3, 4, 2], [0, 1, 2])) + bias


def scaled(sums):
    return np.clip(np.rint(sums.astype(np.float32) * np.float32(0.3)), -128, 127)


MATRICES, IMAGE = [(150, 48), (48, 70), (70,)], [(21, 40, 20), (3, 2, 20, 40), (40,)]
CASES = {
    "loop_ws": (
        product("i8", f"i8(min(max({PRODUCT}, 0), 127))", "loop_ws"),
        MATRICES,
        lambda *inputs: np.clip(sums_of_product(*inputs), 0, 127),
    ),
    "loop_ws_scaled": (
        product("i8", f"i8(rint(f32({PRODUCT} + bias[j]) * 0.3))", "loop_ws_scaled"),
        MATRICES,
        lambda *inputs: scaled(sums_of_product(*inputs) + inputs[2]),
    ),
    "loop_ws_sums": (product("i32", PRODUCT, "loop_ws_sums"), MATRICES, sums_of_product),
    "loop_conv_ws": (
        convolution(f"i8(min(max({WINDOW}, -128), 127))", "loop_conv_ws"),
        IMAGE,
        lambda *inputs: np.clip(sums_of_window(*inputs), -128, 127),
    ),
    "loop_conv_ws_scaled": (
        convolution(f"i8(rint(f32(max({WINDOW}, 0)) * 0.3))", "loop_conv_ws_scaled"),
        IMAGE,
        lambda *inputs: scaled(np.maximum(sums_of_window(*inputs), 0)),
    ),
}


def run(tenon, tmp_path, source, inputs):
    words = []
    for number, array in enumerate(inputs):
        np.save(tmp_path / f"{number}.npy", array)
        words += ["--input", tmp_path / f"{number}.npy"]
    output = tmp_path / "output.npy"
    tenon("run", tenon.write("layer.tn", source), "--target", "gemmini", *words, "--output", output, env=FAST)
    return np.load(output)


def small_values(shapes):
    random = np.random.default_rng(0)
    return [random.integers(-4, 5, shape, np.int32 if len(shape) == 1 else np.int8) for shape in shapes]


@pytest.mark.parametrize("name", CASES)
def test_results(tenon, tmp_path, name):
    source, shapes, expected = CASES[name]
    inputs = small_values(shapes)
    np.testing.assert_array_equal(run(tenon, tmp_path, source, inputs), expected(*inputs))


def clipped(left, right):
    return f"i8(min(max(sum[k < 128](i32({left}[i, k]) * i32({right}[k, j])), -128), 127))"


CHAIN = f"""
    kernel layer(a: i8[128, 128]) -> (e: i8[128, 128]) {{
      let b: i8[128, 128]
      let c: i8[128, 128]
      let d: i8[128, 128]
      b[i, j] = {clipped("a", "a")}
      c[i, j] = {clipped("b", "a")}
      d[i, j] = {clipped("a", "c")}
      e[i, j] = {clipped("d", "a")}
    }}
    schedule layer {{
      tensorize(b, loop_ws, form=layer)
      tensorize(c, loop_ws, form=layer)
      offload(d, [2, 2, 2])
      tensorize(e, loop_ws, form=layer)
    }}"""


def test_a_loop_waits_for_what_it_reads(tenon, tmp_path):
    """The simulator reports a missing fence."""
    a = np.eye(128, dtype=np.int8)[np.random.default_rng(0).permutation(128)]
    np.testing.assert_array_equal(run(tenon, tmp_path, CHAIN, [a]), np.linalg.matrix_power(a, 5))


def test_nothing_stays_on_the_device_across_a_loop(tenon):
    source = """
        kernel layer(a: i8[16, 16]) -> (b: i8[16, 16], c: i8[16, 16]) {
          let kept: i32[16, 16] in accumulator
          kept[i, j] = 0
          b[i, j] = i8(min(max(sum[k < 16](i32(a[i, k]) * i32(a[k, j])), -128), 127))
          c[i, j] = i8(min(max(kept[i, j], -128), 127))
        }
        schedule layer { tensorize(b, loop_ws, form=layer) }"""
    result = tenon("build", tenon.write("layer.tn", source), "--target", "gemmini", "-o", "out", status=1)
    assert "loop_ws overwrites accumulator, where kept is still in use" in result.stderr


def test_a_large_product_beats_the_makers_library(tenon):
    """`tiled_matmul_auto` takes 69,098 cycles on the RTL."""
    value = clipped("a", "b").replace("128]", "256]")
    source = f"kernel layer(a: i8[256, 256], b: i8[256, 256]) -> (c: i8[256, 256]) {{ c[i, j] = {value} }}"
    figures = json.loads(tenon("bench", tenon.write("layer.tn", source), "--target", "gemmini", "--json").stdout)
    assert 256**3 / 256 < figures["cycles"] < 69_098


def test_a_file_of_instructions(tenon):
    kernel = tenon.write("k.tn", "kernel k(a: i8[4]) -> (b: i8[4]) { b[i] = a[i] }\nschedule k { tensorize(i, move) }")
    target = tenon.write("mine.tn", 'target "mine" { extends "c" const N = 4 }\ninstructions "part.tn"')
    move = 'instr move(to: i8[N], from: i8[N]) { does { to[i] = from[i] } emit "my_move({to}, {from}, {N});" }'
    tenon.write("part.tn", move)
    assert "move(b[0], a[0])" in tenon("show", kernel, "--target", target, "--stage", "lowered").stdout
    tenon.write("part.tn", 'instructions "part.tn"')
    assert "part.tn takes itself in" in tenon("show", kernel, "--target", target, status=1).stderr
