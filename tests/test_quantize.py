"""`tenon quantize`, against the float model in ONNX Runtime or LiteRT, and beside ONNX Runtime's own quantiser."""

import json
import re

import numpy as np
import pytest
from conftest import ROOT
from onnx_builder import normal, save
from onnxruntime import quantization

import tenon as package
from scripts.litert import LiteRt
from scripts.onnx_tools import runtime_session

DIGITS = ROOT / "examples/digits"


def weights(*shape, seed=0):
    return normal(*shape, seed=seed) / np.sqrt(np.prod(shape[1:]), dtype=np.float32)


def run_floats(path, *stacks):
    session = runtime_session(path)
    names = [port.name for port in session.get_inputs()]
    return np.stack([session.run(None, dict(zip(names, case, strict=True)))[0] for case in zip(*stacks, strict=True)])


def error_of(ours, exact):
    return np.sqrt(np.mean((ours - exact) ** 2) / np.mean(exact**2))


def quantize(tenon, path, stacks, *options, status=0):
    for number, stack in enumerate(stacks):
        np.save(tenon.folder / f"cases{number}.npy", stack)
    files = [f"cases{number}.npy" for number in range(len(stacks))]
    return tenon("quantize", path, "--calibration", *files, "-o", "q.tn", *options, status=status)


def rows_of(result):
    lines = result.stdout.partition("\n\n")[0].splitlines()[1:]
    return {line.split()[0]: (line.split()[1], float(re.findall(r"([\d.]+)%", line)[-1]) / 100) for line in lines}


def image_network(tenon):
    graph = """(float[1, 3, 12, 12] x) => (float[1, 5] y) {
        a = Conv <pads = [1, 1, 1, 1]> (x, w1, b1)
        b = Relu(a)
        c = Conv <pads = [1, 1, 1, 1], group = 8> (b, w2)
        d = Clip(c, zero, six)
        e = Conv <group = 2> (d, w3, b1)
        f = Add(e, b)
        g = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (f)
        h = Relu(g)
        i = Sigmoid(h)
        j = Mul(h, i)
        k = ConvTranspose <strides = [2, 2]> (j, w4)
        l = Resize <mode = "linear"> (j, "", twice)
        m = Concat <axis = 1> (k, l, f)
        n = AveragePool <kernel_shape = [4, 4], strides = [4, 4]> (m)
        o = Flatten(n)
        y = Gemm <transB = 1> (o, w5)
    }"""
    constants = {"w1": weights(8, 3, 3, 3), "w2": weights(8, 1, 3, 3), "w3": weights(8, 4, 1, 1), "b1": normal(8)}
    constants |= {"w4": weights(8, 4, 2, 2), "w5": weights(5, 180), "zero": np.float32(0), "six": np.float32(6)}
    return save(tenon, graph, **constants, twice=np.float32([1, 1, 2, 2]))


class Reader(quantization.CalibrationDataReader):
    def __init__(self, stack):
        self.cases = iter(stack)

    def get_next(self):
        return next(({"x": case} for case in self.cases), None)


def test_an_image_network_errs_less_than_with_onnx_runtime_and_alike_on_each_target(tenon):
    path, cases, unseen = image_network(tenon), normal(40, 1, 3, 12, 12), normal(200, 1, 3, 12, 12, seed=1)
    result = quantize(tenon, path, [cases])
    assert result.stderr == ""
    assert {precision for precision, _ in rows_of(result).values()} == {"int8"}
    quantization.quantize_static(path, tenon.folder / "peer.onnx", Reader(cases), per_channel=True)
    ours, exact = tenon.run("q.tn", [unseen]), run_floats(path, unseen)
    assert error_of(ours, exact) <= error_of(run_floats(tenon.folder / "peer.onnx", unseen), exact)
    assert error_of(ours, exact) < 0.03
    for target in "c", "cortex-m55":
        np.testing.assert_array_equal(tenon.run("q.tn", [unseen[:20]], "--target", target), ours[:20])

    measured = error_of(tenon.run("q.tn", [cases[:32]]), run_floats(path, cases[:32]))
    assert rows_of(result)["dense_0"][1] == pytest.approx(measured, abs=1e-4)


def test_kept_layers_have_more_bits(tenon):
    path, cases = image_network(tenon), normal(8, 1, 3, 12, 12)
    result = quantize(tenon, path, [cases], "--keep", "*=int16", "--keep", "conv_0=float", "--keep", "relu_0=float")
    rows = rows_of(result)
    assert [rows[name][0] for name in ("conv_0", "depthwise_0", "dense_0")] == ["float", "int16", "int16"]
    assert error_of(tenon.run("q.tn", [cases]), run_floats(path, cases)) < 0.012


def test_the_bias_takes_back_what_rounding_the_weights_shifts(tenon):
    w = np.full((4, 64), 0.4 / 127, np.float32)  # all but the first round to 0
    w[:, 0] = 1
    path = save(tenon, "(float[1, 64] x) => (float[1, 4] y) { y = Gemm <transB = 1> (x, w) }", w=w)
    cases = 1 + normal(64, 1, 64) / 8
    quantize(tenon, path, [cases])
    assert error_of(tenon.run("q.tn", [cases]), run_floats(path, cases)) < 0.01  # else 0.16


@pytest.mark.parametrize(("hidden", "lengths"), [(-10000, "N=12"), (np.finfo(np.float32).min, "N=1..20")])
def test_a_masked_transformer_is_all_integers(tenon, hidden, lengths):
    graph = """(int64[1, N] ids, int64[1, N] mask) => (float[1, N, 16] y) {
        x = Gather(table, ids)
        n = LayerNormalization(x, gain, shift)
        q = MatMul(n, wq)
        k = MatMul(n, wk)
        t = Transpose <perm = [0, 2, 1]> (k)
        s = MatMul(q, t)
        scaled = Div(s, four)
        m = Cast <to = 1> (mask)
        inverted = Sub(one, m)
        penalty = Mul(inverted, hidden)
        masked = Add(scaled, penalty)
        p = Softmax(masked)
        a = MatMul(p, n)
        g = Gelu(a)
        r = Add(g, x)
        y = LayerNormalization(r, gain, shift)
    }"""
    numbers = {"one": np.float32(1), "four": np.float32(4), "hidden": np.float32(hidden)}
    constants = {"table": normal(50, 16), "wq": weights(16, 16), "wk": weights(16, 16, seed=1)}
    path = save(tenon, graph, **numbers, **constants, gain=1 + normal(16) / 8, shift=normal(16, seed=1) / 8)
    random = np.random.default_rng(0)
    ids, masks = random.integers(0, 50, (48, 1, 12)), (np.arange(12) < random.integers(2, 13, (48, 1, 1))).astype(int)
    assert quantize(tenon, path, [ids[:32], masks[:32]], "--dim", lengths).stderr == ""
    ours = tenon.run("q.tn", [ids[32:], masks[32:]])
    assert error_of(ours, run_floats(path, ids[32:], masks[32:])) < 0.03
    np.testing.assert_array_equal(tenon.run("q.tn", [ids[32:], masks[32:]], "--target", "cortex-m4"), ours)


@pytest.mark.parametrize(("dtype", "zero_point", "length"), [("i8", 7, 3), ("i8", -128, 700), ("i16", 0, 16384)])
def test_integer_normalisations_are_within_a_step(tenon, dtype, zero_point, length):
    limit, step = (128, 0.05) if dtype == "i8" else (32768, 0.004)
    shape = f"{dtype}[8, {length}]"
    tenon.write(
        "norm.tn",
        f"""graph g(x: {shape} quantized(0.01, {zero_point}))
              -> (y: {shape} quantized({step}, 3), z: {shape} quantized({step}, 3)) {{
            y = layer_norm(x, epsilon=0.0001)
            z = rms_norm(x, epsilon=0.0001)
        }}""",
    )
    random = np.random.default_rng(length)
    x = np.stack([random.integers(-reach, reach, length) for reach in (1, 3, 20, limit, 1, 1, 1, 1)])
    x[4], x[5], x[6], x[7] = -limit, limit - 1, -limit, np.where(x[7], -limit, limit - 1)
    x[6, 0] = limit - 1
    real = 0.01 * (x - zero_point)
    results = tenon.run("norm.tn", [x.astype("int" + dtype[1:])], outputs=2)
    for ours, centred in zip(results, (real - real.mean(axis=1, keepdims=True), real), strict=True):
        exact = centred / np.sqrt(np.mean(centred**2, axis=1, keepdims=True) + 0.0001)
        np.testing.assert_allclose(ours, np.clip(exact / step + 3, -limit, limit - 1), rtol=0, atol=0.6)


def test_the_digits_lose_at_most_one_image_and_can_have_int8_inputs(tenon):
    model, labels = DIGITS / "digits_float.tflite", np.load(DIGITS / "digits.labels.npy")
    images = np.round((np.load(DIGITS / "digits.input.npy") + np.float32(128)) / 255 * 16) / 16
    right = np.sum(LiteRt(model.read_bytes(), reference=True).run_stack(images)[:, 0].argmax(axis=1) == labels)
    cases = np.load(DIGITS / "digits_float.calibration.npy")
    quantize(tenon, model, [cases])
    scores = tenon.run("q.tn", [images])
    assert right > 340
    assert np.sum(scores[:, 0].argmax(axis=1) == labels) >= right - 1

    quantize(tenon, model, [cases], "--io", "int8")
    tenon("build", "q.tn", "-o", "out")
    facts = json.loads((tenon.folder / "out/q.json").read_text())
    assert [(port["name"], port["dtype"]) for port in facts["inputs"] + facts["outputs"]] == [
        ("image", "int8"),
        ("scores", "int8"),
    ]
    assert "f32" not in (tenon.folder / "q.tn").read_text()
    steps = np.floor(images / np.float32(1 / 255) + 0.5) - 128
    np.testing.assert_array_equal((tenon.run("q.tn", [steps.astype(np.int8)]) + 128.0) / 256, scores)


def test_what_has_no_integer_form_stays_right_and_is_named(tenon):
    graph = """(float[1, 6] x) => (float[1, 6] y) {
        a = MatMul(x, w)
        b = CumSum(a, one)
        y = MatMul(b, w)
    }"""
    path, cases = save(tenon, graph, w=weights(6, 6), one=np.int64(1)), normal(16, 1, 6)
    result = quantize(tenon, path, [cases])
    assert "running_sum_0 stays in float, where targets may differ in the last bits" in result.stderr
    assert error_of(tenon.run("q.tn", [cases]), run_floats(path, cases)) < 0.03

    same = package.quantize(path, cases, keep={"running_sum_0": "float"})
    assert (tenon.folder / "q.tn").read_text().startswith(same.text)
    assert [layer.precision for layer in same.layers] == ["int8", "float", "int8"]


def test_mistakes_are_named_and_lose_nothing(tenon):
    path = save(tenon, "(float[1, 6] x) => (float[1, 6] y) { y = MatMul(x, w) }", w=weights(6, 6))
    cases = normal(4, 1, 6)
    assert "did you mean `dense_0`" in quantize(tenon, path, [cases], "--keep", "dense0=int16", status=1).stderr
    assert (
        "the choices are int8, int16, float" in quantize(tenon, path, [cases], "--keep", "dense_0=i16", status=2).stderr
    )
    assert "hold a NaN" in quantize(tenon, path, [cases * np.nan], status=1).stderr
    assert "f32[1, 6]" in quantize(tenon, path, [cases[..., :5]], status=1).stderr
    integers = [np.load(DIGITS / "digits.input.npy")]
    assert "nothing to quantise" in quantize(tenon, DIGITS / "digits.tflite", integers, status=1).stderr
    assert not (tenon.folder / "q.tn").exists()
    tenon.write("q.tn", "# mine\n")
    quantize(tenon, path, [cases], status=1)
    assert (tenon.folder / "q.tn").read_text() == "# mine\n"


def test_open_sizes_stay_open(tenon):
    w = weights(8, 8)
    tenon.write(
        "g.tn",
        f"""graph g(x: f32[N, 8]) -> (y: f32[N, 8]) {{
            const w: f32[8, 8] = {w.ravel().tolist()}
            h = dense(x, w, activation=relu)
            y = add(h, x)
        }}""",
    )
    assert quantize(tenon, "g.tn", [normal(40, 5, 8)], "--dim", "N=1..9").stderr == ""
    for length in 1, 9:
        x = normal(length, 8, seed=length) / 2
        np.testing.assert_allclose(tenon.run("q.tn", [x]), np.maximum(x @ w.T, 0) + x, rtol=0, atol=0.06)


def test_a_loop_stays_in_float_between_integer_layers(tenon):
    graph = """(float[1, 6] x) => (float[1, 6] y) {
        a = MatMul(x, w)
        b = Loop <body = step (int64 i, bool go, float[1, 6] h) => (bool on, float[1, 6] next) {
            on = Identity(go)
            m = MatMul(h, w)
            s = Add(m, a)
            next = Tanh(s)
        }> (count, "", a)
        y = MatMul(b, w)
    }"""
    path, cases = save(tenon, graph, w=weights(6, 6) / 2, count=np.int64(20)), normal(16, 1, 6)
    result = quantize(tenon, path, [cases])
    assert "inside a loop or a branch" in result.stderr
    assert error_of(tenon.run("q.tn", [cases]), run_floats(path, cases)) < 0.03


def test_outliers_get_16_bits_and_the_rows_of_a_large_table_their_own_scales(tenon):
    graph = """(int64[1, 4] ids) => (float[1, 4, 8] y) {
        x = Gather(table, ids)
        n = LayerNormalization(x, gain)
        h = MatMul(n, w)
        y = MatMul(h, v)
    }"""
    table, w, v = normal(4096, 64), weights(64, 512), weights(8, 512).T.copy()
    table[-1] *= 100
    w[:, 0] *= 100
    v[0] = 0
    path = save(tenon, graph, table=table, gain=np.ones(64, np.float32), w=w, v=v)
    ids = np.random.default_rng(0).integers(0, 4095, (16, 1, 4))
    rows = rows_of(quantize(tenon, path, [ids]))
    assert rows["dense_0"][0] == "int16"
    assert error_of(tenon.run("q.tn", [ids]), run_floats(path, ids)) < 0.03
    rows = rows_of(quantize(tenon, path, [ids], "--keep", "dense*=int8"))
    assert rows["dense_0"][0] == "int8"
    assert rows["dense_1"][1] > 0.2


def test_features_of_unlike_sizes_are_standardised_first(tenon):
    graph = """(float[1, 4] x) => (float[1, 4] y) {
        centred = Sub(x, mean)
        standard = Div(centred, spread)
        y = MatMul(standard, w)
    }"""
    mean, spread = np.array([20, 0, 101325, 9.8], np.float32), np.array([5, 0.01, 300, 1], np.float32)
    path, cases = save(tenon, graph, mean=mean, spread=spread, w=weights(4, 4)), normal(64, 1, 4) * spread + mean
    result = quantize(tenon, path, [cases])
    assert [precision for precision, _ in rows_of(result).values()] == ["float", "float", "int8"]
    assert "off by" not in result.stderr
    assert error_of(tenon.run("q.tn", [cases]), run_floats(path, cases)) < 0.03

    warning = quantize(tenon, path, [cases], "--io", "int8").stderr
    assert re.search(r"an output is off by \d+%, and the error jumps at sub_0.*leave out --io int8", warning)


@pytest.mark.parametrize("size", [0, 1e-9])
def test_a_layer_whose_weights_are_next_to_nothing_keeps_its_bias(tenon, size):
    bias, cases = normal(16), normal(8, 1, 16)
    path = save(tenon, "(float[1, 16] x) => (float[1, 16] y) { y = Gemm(x, w, b) }", w=weights(16, 16) * size, b=bias)
    quantize(tenon, path, [cases], "--keep", "*=int16")
    np.testing.assert_allclose(tenon.run("q.tn", [cases[0]])[0], bias, rtol=0, atol=1e-3)
