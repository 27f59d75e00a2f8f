"""3x3 float convolutions by Winograd's algorithm, against NumPy in double precision."""

import json

import numpy as np
import pytest
from test_convolution_edges import convolve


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
    for options in ["--strict-fp"], ["--target", "cortex-m55"], ["--workspace-limit", "1000000"]:
        assert "w: f32[64, 3, 3, 64]" in tenon("show", "net.tn", "--stage", "loops", *options).stdout
    assert json.loads(tenon("bench", "net.tn", "--json", "--seconds", 0).stdout)["macs"] == expected.size * 9 * 64
