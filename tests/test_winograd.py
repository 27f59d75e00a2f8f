"""3x3 float convolutions by Winograd's algorithm, against NumPy in double precision."""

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
