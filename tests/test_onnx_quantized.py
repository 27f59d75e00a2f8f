"""Quantised ONNX models, as ONNX Runtime's quantiser writes them."""

import re

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx_builder import check_against_runtime, normal, save
from onnxruntime import quantization

SHAPE = (2, 3, 9, 8)
NETWORK = """(float[2, 3, 9, 8] x) => (float[2, 5] y) {
    first = Conv <pads=[1, 1, 1, 1]> (x, w0, b0)
    stem = Relu(first)
    spread = Conv <group=8, pads=[1, 1, 1, 1]> (stem, w1, b0)
    joined = Add(stem, spread)
    gate = Sigmoid(joined)
    gated = Mul(joined, gate)
    leaky = LeakyRelu <alpha=0.2> (stem)
    both = Concat <axis=1> (gated, leaky)
    small = MaxPool <kernel_shape=[2, 2], strides=[2, 2]> (both)
    pooled = GlobalAveragePool(small)
    flat = Reshape(pooled, shape)
    hidden = Gemm <transB=1> (flat, w2, b2)
    y = MatMul(hidden, w3)
}"""


class Samples(quantization.CalibrationDataReader):
    def __init__(self):
        self.samples = iter({"x": normal(*SHAPE, seed=seed)} for seed in range(4))

    def get_next(self):
        return next(self.samples, None)


def network(tenon):
    shapes = {"w0": (8, 3, 3, 3), "b0": (8,), "w1": (8, 1, 3, 3), "w2": (7, 16), "b2": (7,), "w3": (7, 5)}
    return save(tenon, NETWORK, 19, shape=[2, 16], **{name: normal(*shape) / 3 for name, shape in shapes.items()})


def as_defined(model, feeds):
    """Without the runtime's own integer kernels, some of which saturate."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feeds)


def operators(tenon, path, *options):
    return re.findall(r"= (\w+)\(", tenon("show", path, "--stage", "graph", *options).stdout)


@pytest.mark.parametrize(
    ("form", "data", "weights", "per_channel", "target"),
    [
        ("QDQ", "QInt8", "QInt8", True, "c"),
        ("QDQ", "QUInt8", "QUInt8", False, "host"),
        ("QOperator", "QUInt8", "QInt8", True, "host"),
    ],
)
def test_every_layer_is_integer_and_within_a_step(tenon, form, data, weights, per_channel, target):
    path = tenon.folder / "quantized.onnx"
    types = {"activation_type": quantization.QuantType[data], "weight_type": quantization.QuantType[weights]}
    quantization.quantize_static(
        network(tenon),
        path,
        Samples(),
        quantization.QuantFormat[form],
        per_channel=per_channel,
        reduce_range=form != "QDQ",
        **types,
    )
    used = operators(tenon, path)
    assert used.count("dequantize") == 1 and {"conv", "depthwise", "dense", "lookup"} <= set(used)

    # Each layer of the runtime reads Tenon's own values, so that differences do not add up.
    model = onnx.load(path)
    makers = [node for node in model.graph.node if re.match("Q(uantize|Linear|Gemm)", node.op_type)]
    code = onnx.TensorProto.INT8 if data == "QInt8" else onnx.TensorProto.UINT8
    names = [node.output[0] for node in makers]
    del model.graph.output[:]
    model.graph.output.extend(onnx.helper.make_tensor_value_info(name, code, None) for name in names)
    onnx.save(model, path)
    x = normal(*SHAPE, seed=9)
    ours = tenon.run(path, [x], "--target", target, outputs=len(names))
    for node, output in zip(makers, model.graph.output, strict=True):
        model.graph.input.append(output)
        node.output[0] = output.name = f"{output.name} again"
    theirs = as_defined(model, {"x": x, **dict(zip(names, ours, strict=True))})
    for name, got, wanted in zip(names, ours, theirs, strict=True):
        assert np.abs(got.astype(int) - wanted).max() <= 1 < np.ptp(wanted.astype(int)), name


def test_ties_go_to_even(tenon):
    graph = "(float[600] x) => (uint8[600] y, int8[600] z) { y = QuantizeLinear(x, s, u) z = QuantizeLinear(x, s, i) }"
    path = save(tenon, graph, s=np.float32(0.5), u=np.uint8(77), i=np.int8(-4))
    check_against_runtime(tenon, path, [np.arange(-300, 300, dtype=np.float32) / 4], "--target", "c")


def test_a_clamp_joins_its_layer_and_a_shared_result_stays_float(tenon):
    graph = """(int8[3, 6] x) => (int8[3, 4] clamped, int8[3, 4] rounded, float[3, 4] shared) {
        real = DequantizeLinear(x, s, z)
        weights = DequantizeLinear(w, t)
        product = MatMul(real, weights)
        positive = Relu(product)
        clamped = QuantizeLinear(positive, s, z)
        shared = MatMul(real, weights)
        rounded = QuantizeLinear(shared, s, z)
    }"""
    w = (normal(6, 4) * 30).astype(np.int8)
    path = save(tenon, graph, s=np.float32(0.1), t=np.float32(0.01), z=np.int8(3), w=w)
    assert len(re.findall(r"dense\(.*", tenon("show", path, "--stage", "graph").stdout)) == 2
    x = (normal(3, 6) * 30).astype(np.int8)
    ours, theirs = tenon.run(path, [x], "--target", "c", outputs=3), as_defined(onnx.load(path), {"x": x})
    for got, wanted, room in zip(ours, theirs, (1, 1, 1e-4), strict=True):
        np.testing.assert_allclose(got, wanted, rtol=0, atol=room)


def test_dynamic_quantisation(tenon):
    path = tenon.folder / "dynamic.onnx"
    quantization.quantize_dynamic(network(tenon), path, weight_type=quantization.QuantType.QUInt8)
    check_against_runtime(tenon, path, [normal(*SHAPE)], "--target", "c")


def test_a_gelu_in_steps_is_one_table(tenon):
    """Halving is a change of scale alone, as the quantiser leaves it."""
    graph = """(int8[2, 256] x) => (int8[2, 256] y) {
        real = DequantizeLinear(x, step, zero)
        bent = Erf(real)
        bent_bytes = QuantizeLinear(bent, fine, zero)
        bent_again = DequantizeLinear(bent_bytes, fine, zero)
        half = Mul(bent_again, one_half)
        half_bytes = QuantizeLinear(half, finer, zero)
        gate = DequantizeLinear(half_bytes, finer, zero)
        gated = Mul(real, gate)
        y = QuantizeLinear(gated, step, zero)
    }"""
    numbers = {"step": 1 / 32, "fine": 1 / 120, "finer": 1 / 240, "one_half": 0.5}
    path = save(tenon, graph, zero=np.int8(3), **{name: np.float32(n) for name, n in numbers.items()})
    x = np.arange(512).astype(np.int8).reshape(2, 256)
    assert "rescale" not in tenon("show", path, "--stage", "loops").stdout
    assert np.abs(tenon.run(path, [x]).astype(int) - as_defined(onnx.load(path), {"x": x})[0]).max() <= 1
