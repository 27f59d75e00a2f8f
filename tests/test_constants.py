"""Constants are stored once, and layers that differ only in their numbers share code."""

import json
import re

import numpy as np
import pytest
from test_memory import assert_same
from tflite_builder import Model, reference

TARGETS = [
    "c",
    "x86-64-v3",
    "x86-64-v4",
    "aarch64",
    "cortex-m0",
    "cortex-m4",
    "cortex-m55",
    "riscv32",
    "vta",
    "gemmini",
]


def constant_bytes(tenon, path, *options):
    tenon("build", path, "-o", "out", "--name", "net", *options)
    return json.loads((tenon.folder / "out/net.json").read_text())["constant_bytes"]


@pytest.mark.parametrize("target", TARGETS)
def test_weights_that_three_layers_use(tenon, shared, target):
    assert constant_bytes(tenon, shared / "faults/costly/shared_dense.tflite", "--target", target) < 20000


@pytest.mark.parametrize("target", ["host", "cortex-m55"])
def test_equal_weights_in_different_buffers(tenon, target):
    random = np.random.default_rng(0)
    x, w = random.standard_normal((4, 400), np.float32), random.standard_normal((400, 400), np.float32) / 20
    other = w.copy()
    other[-1, -1] += 1
    for name, array in ("a", w), ("b", w), ("c", other), ("d", other):
        np.save(tenon.folder / f"{name}.npy", array)
    constants = "; ".join(f'const {name} = load("{name}.npy")' for name in "abcd")
    layers = "t = dense(x, a); u = dense(t, c); v = dense(u, b, activation=relu); y = dense(v, d)"
    path = tenon.write("net.tn", f"graph net(x: f32[4, 400]) -> (y: f32[4, 400]) {{ {constants}; {layers} }}")
    assert 2 * w.nbytes <= constant_bytes(tenon, path, "--target", target) < 2.4 * w.nbytes
    expected = np.maximum(x @ w.T @ other.T @ w.T, 0) @ other.T
    np.testing.assert_allclose(tenon.run(path, [x], "--target", target), expected, atol=1e-3)


@pytest.mark.parametrize("target", ["host", "c", "cortex-m55"])
def test_tied_embeddings(tenon, target):
    table = np.random.default_rng(0).standard_normal((203, 48), np.float32)
    np.save(tenon.folder / "table.npy", table)
    path = tenon.write(
        "net.tn",
        """graph net(a: i32[5], b: i32[5]) -> (y: f32[5, 203], z: f32[5, 48]) {
          const table = load("table.npy")
          h = gather(table, a, axis=0)
          z = gather(table, b, axis=0)
          y = dense(h, table)
        }""",
    )
    assert constant_bytes(tenon, path, "--target", target) < 1.4 * table.nbytes
    a, b = np.int32([0, 202, 64, 63, 17]), np.int32([1, 2, 200, 128, 5])
    lowered = tenon.write("again.tn", tenon("show", path, "--stage", "lowered", "--target", target).stdout)
    for source in path, lowered:
        y, z = tenon.run(source, [a, b], "--target", target, outputs=2)
        np.testing.assert_array_equal(z, table[b])
        np.testing.assert_allclose(y, table[a] @ table.T, atol=1e-4)


def chain(tenon, count, dtype=np.int8):
    model = Model(dtype)
    x = model.input([1, 6, 6, 8])
    for _ in range(count):
        x = model.conv(x, [8, 3, 3, 8])
    (tenon.folder / "net.tflite").write_bytes(content := model.bytes(x))
    inputs = model.random_inputs()
    return inputs, reference(content, inputs)[0]


def kernel_count(tenon, *options):
    tenon("build", "net.tflite", "-o", "out", *options)
    return len(set(re.findall(r"\bcompute_\w+", (tenon.folder / "out/net.c").read_text())))


@pytest.mark.parametrize(
    ("target", "dtype"), [("host", np.int8), ("c", np.uint8), ("cortex-m4", np.int8), ("cortex-m55", np.int8)]
)
def test_many_layers_with_scales_of_their_own_share_code(tenon, target, dtype):
    inputs, expected = chain(tenon, 40, dtype)
    assert kernel_count(tenon, "--target", target) <= 8
    assert_same(tenon.run("net.tflite", inputs, "--target", target), expected)
    tenon("verify", "net.tflite", "--target", target)
    again = tenon.write("again.tn", tenon("show", "net.tflite", "--target", target).stdout)
    assert_same(tenon.run(again, inputs, "--target", target), expected)


def test_a_few_layers_keep_their_literals(tenon):
    chain(tenon, 6)
    assert kernel_count(tenon) == 6
    chain(tenon, 12)
    assert kernel_count(tenon, "--target", "cortex-m55") == 12


def test_layers_that_differ_in_a_condition_share_no_code(tenon):
    kernel = "kernel k{0}(x: i32[3]) -> (y: i32[3]) {{ y[i] = if x[i] {1} 0 then {0} + 1 else -1 }}"
    kernels = "\n".join(kernel.format(i, "><"[i % 2]) for i in range(40))
    ports, calls = ", ".join(f"y{i}: i32[3]" for i in range(40)), "; ".join(f"y{i} = k{i}(x)" for i in range(40))
    path = tenon.write("g.tn", f"{kernels} graph g(x: i32[3]) -> ({ports}) {{ {calls} }}")
    for i, y in enumerate(tenon.run(path, [np.int32([-5, 0, 5])], "--target", "c", outputs=40)):
        assert list(y) == ([i + 1, -1, -1] if i % 2 else [-1, -1, i + 1])
