"""A device that scales its sums: exact results as two bounds and their repair, and native ones within a step."""

import json
import re

import numpy as np
import onnx
import pytest
from conftest import ROOT
from onnx_builder import normal
from onnxruntime import quantization
from test_onnx_quantized import SHAPE, Samples, as_defined, network
from tflite_builder import ACTIVATIONS, Model, reference, residual_network

FAST = {"CFLAGS": "-O1 -Wall -Wextra -Werror"}
GEMMINI = ["--target", "gemmini"]
STOCK = ["--target", "gemmini:ACC_READ_FULL_WIDTH=0"]
NATIVE = [*GEMMINI, "--requantize", "native"]
ONES = {"strideH": 1, "strideW": 1, "dilationHFactor": 1, "dilationWFactor": 1}
PAIRS = np.indices((256, 256)).reshape(2, -1).T.astype(np.int8)


def write(tenon, model, *outputs):
    path = tenon.folder / "model.tflite"
    path.write_bytes(model.bytes(*outputs))
    return path


def roundings(tenon, path, *options):
    """For each kernel that the device rounds, whether it gives bounds."""
    text = tenon("show", path, *options, "--stage", "loops").stdout
    found = re.findall(r"^# used: the accelerator's rounding(, as two bounds)?.*\n(?:#.*\n)*kernel (\w+)", text, re.M)
    return {name: bool(twice) for twice, name in found}


def check(tenon, path, inputs, *, exact=STOCK):
    """Returns the share of the native results that are off, for each output."""
    expected = reference(path.read_bytes(), inputs)
    for ours, theirs in zip(tenon.run(path, inputs, *exact, outputs=len(expected), env=FAST), expected, strict=True):
        np.testing.assert_array_equal(ours, theirs)
    native = tenon.run(path, inputs, *NATIVE, outputs=len(expected), env=FAST)
    gaps = [np.abs(ours.astype(int) - theirs) for ours, theirs in zip(native, expected, strict=True)]
    assert max(gap.max() for gap in gaps) <= 1
    return [gap.mean() for gap in gaps]


def product_of_every_total(model, x, gains, zero_point, activation):
    """With weights of 1 and 127, the pairs of bytes give every total in a range."""
    channels, step = len(gains), model.random.uniform(0.02, 0.06)
    unit = model.tensors[x].quantization.scale[0]
    scales = (np.array(gains) * step / unit).astype(np.float32)
    signs = model.random.choice([-1, 1], (channels, 1, 1, 2))
    w = model.tensor([channels, 1, 1, 2], "int8", scales, axis=0, data=signs * [1, 127])
    offsets = np.clip(model.random.uniform(-100, 100, channels) / gains, -(2**29), 2**29).astype(np.int32)
    bias = model.tensor([channels], np.int32, scales * unit, data=offsets)
    y = model.tensor(scale=step, zero_point=zero_point)
    return model.call("CONV_2D", [x, w, bias], y, activation=activation, padding="VALID", **ONES)


def test_every_total_under_any_scale_and_zero_point(tenon):
    model = Model(np.int8, seed=1)
    x = model.input([1, 256, 32, 2], scale=0.05, zero_point=3)
    usual = [10 ** model.random.uniform(-3, -1.7, 4) for _ in range(4)]
    extreme = [
        [1e-12, 3e-8, 1e-5, 0.01],
        [2.0**-7, 2.0**-8, 3 * 2.0**-9, 0.005],
        [0.3, 0.6, 0.999, 0.01],
        [1.7, 90] * 2,
    ]
    zero_points = [-128, 0, 127, model.random.integers(-127, 127)]
    cases = [*zip(usual, zero_points, ["RELU", "RELU", "NONE", "NONE"], strict=True)]
    cases += zip(extreme, model.random.permutation(zero_points), model.random.permutation(ACTIVATIONS), strict=True)
    path = write(tenon, model, *(product_of_every_total(model, x, *case) for case in cases))
    assert max(check(tenon, path, [PAIRS[(PAIRS[:, 1] >= -16) & (PAIRS[:, 1] < 16)].reshape(1, 256, 32, 2)])[:4]) < 0.02
    bounded, native = roundings(tenon, path, *STOCK), roundings(tenon, path, *NATIVE)
    assert [bounded.get(f"conv_{i}") for i in range(4)] == [True] * 4
    assert [native.get(f"conv_{i}") for i in range(4)] == [False] * 4


def test_every_pair_of_addends(tenon):
    model = Model(np.int8, seed=1)
    outputs, inputs = [], []
    for ratio, gain in [(1, 1), (1, 0.613), (1.003, 0.7), (0.37, 1.9), (300, 0.9), (2.7, 0.004), (0.81, 23)]:
        first, second, own = model.random.integers(-128, 128, 3)
        a = model.input([256, 256], scale=0.03, zero_point=first)
        b = model.input([256, 256], scale=0.03 / ratio, zero_point=second)
        y = model.tensor(scale=0.03 / gain, zero_point=-128 if ratio < 1 else own)
        outputs.append(model.call("SUB" if ratio == 2.7 else "ADD", [a, b], y, activation=ACTIVATIONS[ratio < 1]))
        inputs += [np.ascontiguousarray(PAIRS[:, side].reshape(256, 256)) for side in range(2)]
    path = write(tenon, model, *outputs)
    assert max(check(tenon, path, inputs, exact=GEMMINI)[:6]) < 0.1
    bounded = roundings(tenon, path, *GEMMINI)
    assert [bounded.get(f"add_{i}") for i in range(4)] == [False, False, True, True]  # equal scales need no repair


def test_pools_and_means(tenon):
    model = Model(np.int8, seed=2)
    x = model.input([2, 12, 12, 32])
    pools = [model.pool("AVERAGE_POOL_2D", x, window, window, "VALID") for window in [(2, 2), (3, 3), (2, 3), (12, 12)]]
    padded = model.pool("AVERAGE_POOL_2D", x, (3, 3), (1, 1), "SAME")
    path = write(tenon, model, *pools, padded, model.mean(x, [1, 2]))
    assert check(tenon, path, model.random_inputs())[:5] == [0] * 5  # ties go away from zero, as they should
    exact = roundings(tenon, path, *GEMMINI)
    assert [exact.get(f"average_pool_{i}") for i in range(5)] == [False] * 4 + [None]
    assert "mean_0" in roundings(tenon, path, *NATIVE)


@pytest.mark.parametrize("stage", ["loops", "lowered"])
def test_a_printed_stage_is_still_exact(tenon, stage):
    model, y = residual_network(np.int8, seed=3)
    path, inputs = write(tenon, model, y), model.random_inputs()
    printed = tenon.write("printed.tn", tenon("show", path, *STOCK, "--stage", stage).stdout)
    assert "conv_1_repair" in printed.read_text()
    assert "_clear" not in tenon("show", printed, *STOCK, "--stage", "loops").stdout
    np.testing.assert_array_equal(tenon.run(printed, inputs, *STOCK, env=FAST), reference(path.read_bytes(), inputs)[0])


@pytest.mark.parametrize("options", [GEMMINI, NATIVE], ids=["exact", "native"])
def test_kernels_that_are_copied_from_show_replace_their_layers(tenon, options):
    model = Model(np.int8, seed=8)
    x = model.conv(model.conv(model.input([1, 6, 6, 16]), [16, 1, 1, 16]), [16, 1, 1, 16], per_channel=False)
    path, inputs = write(tenon, model, x), model.random_inputs()
    shown = tenon("show", path, *options, "--stage", "loops").stdout
    copies = re.findall(r"^kernel (conv_\d)(\(.*?^})", shown, re.M | re.S)
    own = tenon.write("own.tn", "".join(f"kernel my_{n}{rest}\nreplace {n} with my_{n}\n" for n, rest in copies))
    assert len(copies) == 2 and all("rint" in rest for _, rest in copies)
    expected = tenon.run(path, inputs, *options, env=FAST)
    np.testing.assert_array_equal(tenon.run(path, inputs, *options, "--with", own, env=FAST), expected)


@pytest.mark.parametrize("rounding", ["exact", "native"])
@pytest.mark.parametrize("target", ["gemmini", "vta"])
def test_a_copied_kernel_is_not_taken_for_a_plain_one_of_the_same_signature(tenon, target, rounding):
    """A square tensor could have its own shape in planes, and a layer with one scale has no more constants on VTA."""
    model, options = Model(np.int8, seed=1), ["--target", target, "--requantize", rounding]
    x = model.dense(model.dense(model.input([32, 32]), [32, 32]), [32, 32], per_channel=False)
    path, inputs = write(tenon, model, x), model.random_inputs()
    shown = tenon("show", path, *options, "--stage", "loops").stdout
    copies = re.findall(r"^kernel (dense_\d)(\(.*?^})", shown, re.M | re.S)
    own = tenon.write("own.tn", "".join(f"kernel my_{n}{rest}\nreplace {n} with my_{n}\n" for n, rest in copies))
    assert len(copies) == 2 and not any("rescale" in rest for _, rest in copies)
    expected = tenon.run(path, inputs, *options, env=FAST)
    np.testing.assert_array_equal(tenon.run(path, inputs, *options, "--with", own, env=FAST), expected)


def test_narrow_clamps_are_on_the_device(tenon):
    model = Model(np.int8, seed=9)
    x = model.input([1, 8, 8, 16])
    outputs = [model.conv(x, [16, 1, 1, 16], activation=kind, gain=3) for kind in ["RELU", "RELU_N1_TO_1", "RELU6"]]
    for y, zero_point in zip(outputs, [-31, 17, 0], strict=True):
        model.tensors[y].quantization = model.tensors[model.tensor(scale=0.06, zero_point=zero_point)].quantization
    path = write(tenon, model, *outputs)
    check(tenon, path, model.random_inputs())
    schedules = re.findall(r"^schedule (\w+) {\s+offload", tenon("show", path, *NATIVE).stdout, re.M)
    assert {"conv_0_clamp", "conv_1_clamp", "conv_2_clamp"} <= set(schedules)


def test_unsigned_tensors(tenon):
    model = Model(np.uint8, seed=4)
    x = model.conv(model.input([1, 8, 8, 3]), [16, 3, 3, 3], activation="RELU")
    joined = model.add(x, model.conv(x, [1, 3, 3, 16], multiplier=1))
    pooled = model.pool(
        "AVERAGE_POOL_2D", model.pool("MAX_POOL_2D", joined, (2, 2), (1, 1), "SAME"), (2, 2), (2, 2), "VALID"
    )
    resized = model.move("RESIZE_BILINEAR", model.apply("LOGISTIC", pooled), [7, 5])
    outputs = [model.softmax(model.mean(pooled, [1, 2])), resized]
    model.tensors[model.operators[-4].outputs[0]].quantization = model.tensors[model.fraction()].quantization
    model.tensors[resized].quantization = model.tensors[model.fraction()].quantization
    path, inputs = write(tenon, model, *outputs), model.random_inputs()
    ours = tenon.run(path, inputs, *GEMMINI, outputs=2, env=FAST)
    for actual, expected in zip(ours, tenon.run(path, inputs, "--target", "c", outputs=2, env=FAST), strict=True):
        np.testing.assert_array_equal(actual, expected)
    assert {"add_0", "average_pool_0"} <= set(roundings(tenon, path, *NATIVE))


@pytest.mark.parametrize(("form", "data"), [("QDQ", "QInt8"), ("QOperator", "QUInt8")])
def test_an_onnx_model(tenon, form, data):
    path = tenon.folder / "quantized.onnx"
    options = {"activation_type": quantization.QuantType[data], "per_channel": True, "reduce_range": form != "QDQ"}
    quantization.quantize_static(network(tenon), path, Samples(), quantization.QuantFormat[form], **options)
    x = normal(*SHAPE, seed=9)
    exact = tenon.run(path, [x], "--target", "c", env=FAST)
    np.testing.assert_array_equal(tenon.run(path, [x], *STOCK, env=FAST), exact)
    (expected,) = as_defined(onnx.load(path), {"x": x})
    np.testing.assert_allclose(tenon.run(path, [x], *NATIVE, env=FAST), expected, atol=np.ptp(expected) / 40)
    assert {"conv_0", "depthwise_0", "add_0", "dense_0", "dense_1"} <= set(roundings(tenon, path, *NATIVE))
    kernels = re.findall(r"^kernel (\w+)\((\w+: \w+)", tenon("show", path, *NATIVE, "--stage", "loops").stdout, re.M)
    assert kernels[0] == ("conv_0", "x: f32")  # it converts and transposes as it pads


OWN = """
kernel layer(x: i8[200, 48], w: i8[32, 48], b: i32[32], s: f32[32]) -> (y: i8[200, 32]) {{
  y[p, o] = {}
}}
graph net(x: i8[200, 48]) -> (y: i8[200, 32]) {{
  const w = load("w.npy")
  const b = load("b.npy")
  const s = load("s.npy")
  y = layer(x, w, b, s)
}}
"""


@pytest.mark.parametrize(
    ("formula", "function", "remark"),
    [
        (
            "i8(min(max(round(f32(T) * s[o]) + 9, -128), 127))",
            lambda t, s: np.clip(np.sign(t) * np.floor(np.abs(t.astype("f") * s).astype("d") + 0.5) + 9, -128, 127),
            "used: the accelerator's rounding, as two bounds",
        ),
        (
            "i8(min(max(T >> 10, -128), 127))",
            lambda t, s: np.clip(t >> 10, -128, 127),
            "used: the accelerator's rounding",
        ),
        ("i8(T >> 8)", lambda t, s: t >> 8, "not a rounded multiple of its sum"),
        ("i8(min(abs(T) >> 9, 127))", lambda t, s: np.minimum(abs(t) >> 9, 127), "not a rounded multiple of its sum"),
    ],
    ids=["floats", "shift", "wraps", "falls"],
)
def test_your_own_kernel(tenon, formula, function, remark):
    random = np.random.default_rng(5)
    x, w = (random.integers(-128, 128, (rows, 48), np.int8) for rows in (200, 32))
    b, s = random.integers(-9999, 9999, 32, np.int32), random.uniform(0.001, 0.002, 32).astype("f")
    for name, array in {"w": w, "b": b, "s": s}.items():
        np.save(tenon.folder / f"{name}.npy", array)
    total = "(sum[c < 48](i32(w[o, c]) * (i32(x[p, c]) - 3)) + b[o])"
    path = tenon.write("own.tn", OWN.format(formula.replace("T", total)))
    expected = function((x.astype(np.int32) - 3) @ w.T.astype(np.int32) + b, s).astype(np.int64).astype(np.int8)
    np.testing.assert_array_equal(tenon.run(path, [x], *GEMMINI, env=FAST), expected)
    assert remark in tenon("show", path, *GEMMINI, "--stage", "loops").stdout
    tenon("verify", path, *GEMMINI, env=FAST)


def test_a_product_that_depends_on_data_is_not_offloaded(tenon):
    """Gemmini's hardware loop takes it all the same, by working it out either way."""
    kernel = """kernel maybe(on: i8[1], a: i8[64, 64], b: i8[64, 64]) -> (y: i32[64, 64]) {
      if on[0] > 0 { y[i, j] = sum[k < 64](i32(a[i, k]) * i32(b[k, j])) } else { y[i, j] = 0 }
    }"""
    file, array = tenon.write("maybe.tn", kernel), ROOT / "examples/accelerator/wren.tn"
    assert "whether it runs depends on data" in tenon("show", file, "--target", array, "--stage", "lowered").stdout
    for on in 0, 1:
        a = np.arange(4096).astype(np.int8).reshape(64, 64)
        result = tenon.run(file, [np.array([on], np.int8), a, a], *GEMMINI, env=FAST)
        np.testing.assert_array_equal(result, on * a.astype(int) @ a)


def test_bounds_give_way_to_a_limit_on_the_workspace(tenon):
    model = Model(np.int8, seed=6)
    path = write(tenon, model, model.conv(model.input([1, 16, 16, 16]), [32, 1, 1, 16], gain=0.2))
    assert roundings(tenon, path, *STOCK) == {"conv_0": True}
    limited, inputs = [*STOCK, "--workspace-limit", "8000"], model.random_inputs()
    assert "would take the workspace over its limit" in tenon("show", path, *limited, "--stage", "loops").stdout
    np.testing.assert_array_equal(tenon.run(path, inputs, *limited, env=FAST), reference(path.read_bytes(), inputs)[0])


def test_repairs_cost_the_cpu_little_on_the_stock_design(tenon):
    model = Model(np.int8, seed=7)
    path = write(tenon, model, model.conv(model.input([1, 16, 16, 32]), [32, 3, 3, 32], activation="NONE"))
    report = json.loads(tenon("bench", path, *STOCK, "--json").stdout)
    assert report["offloaded_macs"] == report["macs"] == 16 * 16 * 32 * 288
    (repair,) = (kernel for kernel in report["kernels"] if kernel["name"] == "conv_0_repair")
    assert repair["cpu_instructions"] < 8 * 16 * 16 * 32


def test_many_repairs_repay_only_where_the_device_gives_no_sums(tenon):
    model = Model(np.int8, seed=10)
    path = write(tenon, model, model.conv(model.input([1, 4, 4, 128]), [32, 1, 1, 128], gain=100))
    assert roundings(tenon, path, *STOCK) == {"conv_0": True}
    assert "of the results would take longer" in tenon("show", path, *GEMMINI, "--stage", "loops").stdout


@pytest.mark.parametrize("start", [0, 3, 8])
def test_equal_bytes_are_skipped_at_any_alignment(tenon, start):
    kernel = f"""kernel pick(a: u8[1100], b: u8[1100]) -> (y: u8[1001]) {{
      for i < 1001 {{ if a[i + {start}] == b[i + {start}] {{ y[i] = a[i + {start}] }} else {{ y[i] = u8(i) }} }}
    }}"""
    path, random = tenon.write("pick.tn", kernel), np.random.default_rng(start)
    a = random.integers(0, 256, (40, 1100), np.uint8)
    b = a ^ (random.random(a.shape) < np.linspace(0, 1, 40)[:, None] ** 5).astype(np.uint8)
    expected = np.where((a == b)[:, start : start + 1001], a[:, start : start + 1001], np.arange(1001).astype(np.uint8))
    np.testing.assert_array_equal(tenon.run(path, [a, b], "--target", "c", env=FAST), expected)
    tenon("build", path, "--target", "c", "-o", "out")
    assert "tenon_copy_equal(&y" in (tenon.folder / "out/pick.c").read_text()


@pytest.mark.parametrize("cpu", ["c", "parts/rv64gc"])
def test_floats_are_quantised_by_the_cpu_beside_gemmini(tenon, cpu):
    helpers = re.findall(r'^  helper f32_clamped.*?^  "', (ROOT / "targets/gemmini.tn").read_text(), re.M | re.S)
    target = tenon.write("cpu.tn", f'target "cpu" {{\n  extends "{cpu}"\n' + "\n".join(helpers) + "\n}\n")
    x = np.array([*np.arange(-140, 140, 0.25), 0.49999997, 3e9, -3e9, 2**31, np.inf, -np.inf, np.nan], np.float32)
    body = "y[0, i] = i8(min(max(i32(rint(x[i])), -131), 124) + 3); y[1, i] = i8(round(x[i]))"
    path = tenon.write("q.tn", f"kernel q(x: f32[{len(x)}]) -> (y: i8[2, {len(x)}]) {{ {body} }}")
    wide = np.nan_to_num(x.astype(np.float64), posinf=1e9, neginf=-1e9)
    expected = np.clip([np.rint(wide) + 3, np.sign(wide) * np.floor(np.abs(wide) + 0.5)], -128, 127)
    np.testing.assert_array_equal(tenon.run(path, [x], "--target", target), expected)
    tenon("build", path, "--target", target, "-o", "out")
    assert (tenon.folder / "out/q.c").read_text().count("fcvt.w.s") == 2
