"""Models at the edges of their types: great gains, NaN, the least integer."""

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator
from onnx_builder import normal, save
from tflite_builder import Model, assert_same, reference

from scripts.tflite_writer import table


def test_shared_faults(tenon, shared):
    folder = shared / "faults/wrong"
    models = [*folder.glob("*.onnx"), *folder.glob("*.tflite")]
    assert models
    for path in models:
        expected = np.load(path.with_suffix(".expected.npy"))
        y = tenon.run(path, [np.load(path.with_suffix(".input.npy"))])
        if expected.dtype.kind != "f":
            assert np.abs(y.astype(object) - expected).max() <= path.name.startswith("gain_"), path.name
        else:
            floor = 0 if path.name.startswith(("small_", "big_")) else 1e-4 * np.nanmax(np.abs(expected))
            np.testing.assert_allclose(y, expected, rtol=0 if floor else 1e-4, atol=floor, err_msg=path.name)


QUANTIZED_LAYERS = [
    "Conv(real, weights)",
    "MatMul(real, matrix)",
    "MatMul(real, other)",
    "Add(real, other)",
    "Sub(real, other)",
    "Mul(real, other)",
    "PRelu(real, slope)",
    "Concat <axis=1> (real, other)",
    "GlobalAveragePool(real)",
    "AveragePool <kernel_shape=[2, 2]> (real)",
    "Relu(real)",
    "Identity(real)",
]


@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.parametrize("exponents", [(0, 0, -3), (0, 0, -12), (0, -24, -24), (0, 0, -60), (-24, -24, -26)])
def test_requantisation_saturates(tenon, exponents):
    """With powers of two as scales, the floats of the reference are exact."""
    names = [f"y{i}" for i in range(len(QUANTIZED_LAYERS))]
    nodes = " ".join(
        f"r{y} = {f} {y} = QuantizeLinear(r{y}, u, z)" for y, f in zip(names, QUANTIZED_LAYERS, strict=True)
    )
    graph = f"""(int8[1, 8, 8, 8] a, int8[1, 8, 8, 8] b) => ({", ".join(f"int8[] {y}" for y in names)}) {{
        real = DequantizeLinear(a, s, z)
        other = DequantizeLinear(b, t, z)
        weights = DequantizeLinear <axis=0> (w, channels)
        matrix = DequantizeLinear(m, t)
        slope = DequantizeLinear(p, t)
        {nodes}
    }}"""
    random = np.random.default_rng(1)
    a, b, w, m, p = (random.integers(-127, 128, s, np.int8) for s in [(1, 8, 8, 8)] * 2 + [(8, 8, 1, 1), (8, 8), 8])
    a[:, :, :3] = b[:, :, :1] = 3
    s, t, u = np.exp2(exponents, dtype=np.float32)
    channels = np.exp2(np.arange(-21, 3, 3), dtype=np.float32)
    path = save(tenon, graph, s=s, t=t, u=u, z=np.int8(3), w=w, m=m, p=p, channels=channels)
    reals = ReferenceEvaluator(onnx.load(path)).run([f"r{y}" for y in names], {"a": a, "b": b})
    results = tenon.run(path, [a, b], "--target", "c", outputs=len(names))
    for layer, y, real in zip(QUANTIZED_LAYERS, results, reals, strict=True):
        assert np.abs(y - np.clip(np.rint(real.astype(np.float64) / u) + 3, -128, 127)).max() <= 1, layer


def test_a_total_beyond_32_bits(tenon):
    graph = """(int8[1, 70000] x) => (int8[1, 1] y) {
        real = DequantizeLinear(x, s, z) weights = DequantizeLinear(w, s)
        total = MatMul(real, weights) y = QuantizeLinear(total, t, z)
    }"""
    path = save(
        tenon, graph, s=np.float32(1), t=np.float32(2**24), z=np.int8(-128), w=np.full((70000, 1), 127, np.int8)
    )
    assert (
        tenon.run(path, [np.full((1, 70000), 127, np.int8)], "--target", "c") == round(70000 * 255 * 127 / 2**24) - 128
    )


@pytest.mark.parametrize("gain", [2**10, 20000, 2**40])
def test_16_bit_layers_saturate(tenon, gain):
    text = f"""graph g(x: i16[5, 1] quantized(1, 0)) -> (y: i16[5, 1] quantized({1 / gain!r}, 0)) {{
      const w: i8[1, 1] quantized(1, 0) = [1]
      const bias: i64[1] = [0]
      y = dense(x, w, bias)
    }}"""
    x = np.int16([[-32768], [-1], [0], [1], [32767]])
    y = tenon.run(tenon.write("g.tn", text), [x], "--target", "c")
    np.testing.assert_array_equal(y, np.clip(x * float(gain), -32768, 32767))


@pytest.mark.parametrize("target", ["c", "host", "x86-64-v3", "aarch64", "cortex-m4", "cortex-m55"])
def test_nan_goes_through(tenon, target):
    a, b = normal(1, 20, 4, 36), normal(1, 20, 4, 36, seed=1)
    for i in range(20):
        a[0, i, i % 4, 2 * i % 36] = b[0, i, i % 3, i] = np.nan
    w = normal(36, 20)
    exact = {
        "Relu(a)": np.maximum(a, 0),
        "Relu(product)": np.maximum(a @ w, 0),
        "Clip(a, low, high)": np.clip(a, 0, 1),
        "Max(low, a)": np.maximum(a, 0),
        "Max(a, b)": np.maximum(a, b),
        "Min(a, b)": np.minimum(a, b),
        "Min(a, nan)": a * np.nan,
        "PRelu(a, high)": a,
        "MaxPool <kernel_shape=[2, 2], strides=[2, 2]> (a)": a.reshape(1, 20, 2, 2, 18, 2).max((3, 5)),
        "ReduceMax(a, last)": a.max(3, keepdims=True),
        "ReduceMin(a, last)": a.min(3, keepdims=True),
        "Cast <to=1> (place)": a.argmax(3, keepdims=True),
    }
    outputs = ", ".join(f"float[] y{i}" for i in range(len(exact)))
    nodes = " ".join(f"y{i} = {call}" for i, call in enumerate(exact))
    graph = f"""(float[1, 20, 4, 36] a, float[1, 20, 4, 36] b) => ({outputs}) {{
        product = MatMul(a, w) place = ArgMax <axis=3> (a) {nodes}
    }}"""
    path = save(tenon, graph, w=w, low=np.float32(0), high=np.float32(1), nan=np.float32("nan"), last=[3])
    results = tenon.run(path, [a, b], "--target", target, outputs=len(exact))
    for (call, expected), y in zip(exact.items(), results, strict=True):
        np.testing.assert_allclose(y, expected, atol=1e-5, err_msg=call)


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int32, np.int64])
def test_integer_arithmetic(tenon, dtype):
    info = np.iinfo(dtype)
    values = [v for v in (info.min, info.min + 1, -7, -2, -1, 0, 1, 2, 3, 39, info.max) if v >= info.min]
    pairs = [(a, b) for a in values for b in values if b]
    kind = f"{info.dtype.name}[{len(pairs)}]"
    graph = f"""({kind} a, {kind} b) => ({kind} q, {kind} r, {kind} m, {kind} p) {{
        q = Div(a, b) r = Mod <fmod=1> (a, b) m = Mod(a, b) p = Pow(a, b)
    }}"""
    results = tenon.run(save(tenon, graph), list(np.array(pairs, dtype).T.copy()), outputs=4)
    for (a, b), *ours in zip(pairs, *results, strict=True):
        quotient = abs(a) // abs(b) * (-1 if (a < 0) != (b < 0) else 1)
        power = pow(a, abs(b), 2**64) if b > 0 or abs(a) == 1 else 0
        exact = [quotient, a - quotient * b, a % b, power]
        assert ours == [(v - info.min) % 2**info.bits + info.min for v in exact], (a, b)


def test_casts_round_to_half(tenon):
    graph = """(float16[300] x, double[300] d) => (int32[300] whole, float[300] again, float16[300] narrow) {
        product = Mul(x, tenth) whole = Cast <to=6> (product)
        half = Cast <to=10> (product) again = Cast <to=1> (half)
        narrow = Cast <to=10> (d)
    }"""
    x, tenth = np.arange(300, dtype=np.float16) * 10, np.float16(0.1)
    d = 1 + np.arange(300) * 2.0**-11 + 2.0**-40
    results = tenon.run(save(tenon, graph, tenth=tenth), [x, d], "--target", "c", outputs=3)
    for y, exact in zip(results, [x * tenth, x * tenth, d], strict=True):
        np.testing.assert_array_equal(y, exact.astype(y.dtype))


@pytest.mark.parametrize("mask", [normal(3, 1), normal(3, 4), np.array([[True, False], [False, True], [True, True]])])
def test_attention_pads_a_short_mask(tenon, mask):
    graph = "(float[1, 2, 3, 4] q) => (float[1, 2, 3, 4] y) { y = Attention(q, k, v, mask) }"
    path = save(tenon, graph, 24, k=normal(1, 2, 5, 4), v=normal(1, 2, 5, 4, seed=1), mask=mask)
    q = normal(1, 2, 3, 4)
    (expected,) = ReferenceEvaluator(onnx.load(path)).run(None, {"q": q})
    np.testing.assert_allclose(tenon.run(path, [q], "--target", "c"), expected, atol=1e-5)


def test_old_opsets_are_refused(tenon):
    path = save(tenon, "(float[2] x) => (float[2] y) { y = Add(x, x) }", 6)
    assert "opsets 7 to" in tenon("show", path, status=1).stderr


@pytest.mark.parametrize("name", ["ADD", "SUB"])
@pytest.mark.parametrize(("exponents", "option"), [((0, -2), True), ((-5, 0), True), ((0, -2), False)])
def test_16_bit_sums_with_powers_of_two(tenon, name, exponents, option):
    model = Model(np.int16)
    addends = [model.input([400], scale=2.0 ** (exponent - 12)) for exponent in exponents]
    content = model.bytes(model.call(name, addends, model.tensor(scale=2.0**-12), potScaleInt16=option))
    (tenon.folder / "m.tflite").write_bytes(content)
    inputs = model.random_inputs()
    assert_same(tenon.run("m.tflite", inputs, "--target", "c"), reference(content, inputs)[0])


def test_signatures(tenon):
    def save_with(*keys):
        model = Model(np.float32)
        x = model.input([2])
        y, z = model.apply("NEG", x), model.apply("SQUARE", x)
        model.subgraphs = [table("SubGraph", tensors=model.tensors, inputs=[x], outputs=[z], operators=model.operators)]
        model.signatures = [table("SignatureDef", signatureKey=key, subgraphIndex=i) for i, key in enumerate(keys)]
        (tenon.folder / "m.tflite").write_bytes(model.bytes(y))

    def result(*options):
        return list(tenon.run("m.tflite", [np.float32([2, 3])], "--target", "c", *options))

    save_with("train", "serving_default")
    assert (result(), result("--entry", "train")) == ([4, 9], [-2, -3])
    assert "serving_default" in tenon("show", "m.tflite", "--entry", "serving", status=1).stderr
    save_with("train", "infer")
    assert "choose one with --entry: train, infer" in tenon("show", "m.tflite", status=1).stderr
    assert result("--entry", "infer") == [4, 9]
    save_with("train")
    assert result() == [-2, -3]


def test_verify_allows_a_sum_on_either_side_of_a_step(tenon):
    """Every sum is a tie, but for the order of its terms."""
    text = "kernel k(x: f32[64, 96]) -> (y: i8[64]) { y[i] = i8(rint(sum[j < 96](x[i, j]))) }"
    half = np.abs(normal(64, 48))
    x = np.concatenate([half, -half[:, ::-1]], axis=1)
    x[:, 5] += 0.5
    file = tenon.write("k.tn", text)
    assert np.any(tenon.run(file, [x]) != np.rint(np.cumsum(x, axis=1)[:, -1]))
    np.save(tenon.folder / "x.npy", x)
    tenon("verify", file, "--input", "x.npy")
