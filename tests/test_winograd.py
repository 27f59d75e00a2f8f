"""3x3 convolutions by Winograd's algorithm, against NumPy in double precision."""

import json
import re

import numpy as np
import pytest
from test_convolution_edges import convolve
from test_memory import least_bytes, workspace_bytes


def write_model(tenon, shape, outputs, padding):
    random = np.random.default_rng(0)
    x = random.standard_normal(shape, dtype=np.float32)
    w = random.standard_normal((outputs, 3, 3, shape[3]), dtype=np.float32)
    bias = random.standard_normal(outputs, dtype=np.float32)
    np.save(tenon.folder / "w.npy", w)
    np.save(tenon.folder / "bias.npy", bias)
    expected = np.maximum(convolve(x, w, 1, 1, [int(padding == "same")] * 4) + bias, 0)
    tenon.write(
        "net.tn",
        f"""graph net(x: f32{list(shape)}) -> (y: f32{list(expected.shape)}) {{
          const w = load("w.npy")
          const bias = load("bias.npy")
          y = conv(x, w, bias, padding={padding}, activation=relu)
        }}""",
    )
    return x, expected


@pytest.mark.parametrize(
    ("shape", "outputs", "padding", "points"),
    [((2, 15, 19, 67), 73, "same", 36), ((1, 9, 12, 100), 97, "valid", 16), ((1, 46, 97, 40), 33, "same", 36)],
)
def test_it_agrees_with_the_plain_sum(tenon, shape, outputs, padding, points):
    x, expected = write_model(tenon, shape, outputs, padding)
    assert f"w: f32[{points}, {outputs}, {shape[3]}]" in tenon("show", "net.tn", "--target", "x86-64-v3").stdout
    assert np.abs(tenon.run("net.tn", [x]) - expected).max() < 5e-6 * expected.max()


def test_strict_fp_and_small_machines_keep_the_plain_sum(tenon):
    _, expected = write_model(tenon, (1, 20, 20, 64), 64, "same")
    for options in ["--strict-fp"], ["--target", "cortex-m55"]:
        assert "w: f32[64, 3, 3, 64]" in tenon("show", "net.tn", "--stage", "loops", *options).stdout
    assert json.loads(tenon("bench", "net.tn", "--json", "--seconds", 0).stdout)["macs"] == expected.size * 9 * 64


def test_a_limit_costs_only_the_layers_that_exceed_it(tenon):
    x, _ = write_model(tenon, (1, 24, 24, 32), 32, "same")
    tenon.write(
        "net.tn",
        """graph net(x: f32[1, 24, 24, 32]) -> (y: f32[1, 12, 12, 32]) {
          const w = load("w.npy")
          t = conv(x, w, padding=same) as large
          u = max_pool(t, window=[2, 2], stride=[2, 2])
          y = conv(u, w, padding=same) as small
        }""",
    )
    target = ["--target", "x86-64-v3"]

    def shown(stage, *options):
        return tenon("show", "net.tn", "--stage", stage, *target, *options).stdout

    def fast_layers(limit):
        kernels = re.findall(r"kernel (large|small)\(.* w: f32\[(\d+)", shown("loops", "--workspace-limit", limit))
        return [name for name, points in kernels if points != "32"]

    usual, least = workspace_bytes(tenon, "net.tn", *target), least_bytes(tenon, "net.tn", *target)
    for stage in "graph", "loops", "scheduled", "lowered":
        assert shown(stage, "--workspace-limit", usual) == shown(stage)
    assert fast_layers(usual) == ["large", "small"]
    assert fast_layers(usual // 2) == ["small"]
    assert fast_layers(least) == []
    expected = tenon.run("net.tn", [x], "--strict-fp")
    for limit in usual // 2, least:
        actual = tenon.run("net.tn", [x], "--workspace-limit", limit)
        assert np.abs(actual - expected).max() < 1e-5 * expected.max()


def write_kernel_of_bytes(tenon, w, size, dtype, zero_point):
    outputs, _, _, channels = w.shape
    np.save(tenon.folder / "w.npy", w)
    given, result = f"x: {dtype}[1, {size}, {size}, {channels}]", f"y: i32[1, {size}, {size}, {outputs}]"
    tenon.write(
        "net.tn",
        f"""kernel layer({given}, w: i8{list(w.shape)}) -> ({result}) {{
          y[n, h, v, o] = sum[r < 3, s < 3, c < {channels}](
            if h + r >= 1 and h + r <= {size} and v + s >= 1 and v + s <= {size}
            then (i32(x[n, h + r - 1, v + s - 1, c]) - {zero_point}) * i32(w[o, r, s, c]) else 0)
        }}
        graph net({given}) -> ({result}) {{
          const w = load("w.npy")
          y = layer(x, w)
        }}""",
    )


@pytest.mark.parametrize(
    ("channels", "size", "dtype", "zero_point", "points"),
    [(114, 18, "u8", 0, 36), (115, 18, "u8", 255, 16), (41, 67, "i8", -7, 36)],
)
def test_totals_of_bytes_are_exact(tenon, channels, size, dtype, zero_point, points):
    """The large tiles keep 26 bits, which the largest total of 114 channels just fits."""
    random = np.random.default_rng(0)
    w = random.integers(-128, 128, (35, 3, 3, channels), dtype=np.int8)
    w[0], w[1] = -128, 127
    x = random.integers(0, 256, (4, 1, size, size, channels), dtype=np.uint8)
    x[1], x[2] = 255, 0
    signs = np.resize([1, 0, -1, 0, 1], size)  # those of the data's transform, which then nears the end of an i16
    x[3] = 255 * (np.outer(signs, signs) > 0)[..., None]
    x = x.view(np.int8) if dtype == "i8" else x
    write_kernel_of_bytes(tenon, w, size, dtype, zero_point)
    assert f"w: i16[{points}, 35, {channels}]" in tenon("show", "net.tn", "--target", "x86-64-v3").stdout
    expected = convolve(x[:, 0].astype(float) - zero_point, w, 1, 1, [1] * 4)
    np.testing.assert_array_equal(tenon.run("net.tn", [x], "--target", "x86-64-v3")[:, 0], expected)


def test_bytes_keep_the_plain_sum_beside_a_wider_dot_product(tenon):
    write_kernel_of_bytes(tenon, np.ones((64, 3, 3, 64), np.int8), 20, "u8", 0)
    for target in "x86-64-v4-vnni", "aarch64", "cortex-m55", "gemmini":
        assert "w: i16" not in tenon("show", "net.tn", "--stage", "loops", "--target", target).stdout
