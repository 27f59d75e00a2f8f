"""Builds small TFLite models, and runs them on LiteRT's reference kernels."""

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from scripts.litert import LiteRt
from scripts.tflite_writer import ModelWriter

ACTIVATIONS = ["NONE", "RELU", "RELU6", "RELU_N1_TO_1"]


class Model(ModelWriter):
    """A model of one element type, with seeded random weights and scales. A tensor is known by its number.

    The shapes of results are left to whoever reads the model, as TFLite allows."""

    def __init__(self, dtype, seed=0):
        super().__init__(dtype)
        self.quantized = self.dtype.kind != "f"
        self.random = np.random.default_rng(seed)

    def activation(self, shape=(), scale=None, data=None):
        if not self.quantized:
            return self.tensor(shape, data=data)
        scale = scale or self.random.uniform(0.02, 0.06)
        if self.dtype == np.int16:
            return self.tensor(shape, scale=scale / 256, data=data)
        return self.tensor(shape, scale=scale, zero_point=self.random.integers(-60, 60) + self.middle, data=data)

    @property
    def middle(self):
        return 128 if self.dtype == np.uint8 else 0

    def constant(self, shape, scale=None):
        return self.activation(shape, scale, self.values(shape))

    def apply(self, name, *inputs, scale=None, **options):
        """An operator whose result has a quantisation of its own."""
        return self.call(name, inputs, self.activation(scale=scale), **options)

    def move(self, name, x, *lists, **options):
        """An operator that keeps the quantisation of `x`. Its other inputs are lists of integers."""
        return self.call(name, [x, *map(self.integers, lists)], self.like(x), **options)

    def several(self, name, inputs, like, count, **options):
        """An operator with `count` results."""
        results = [self.like(like) for _ in range(count)]
        self.call(name, inputs, results[0], **options)
        self.operators[-1].outputs = results
        return results

    def fraction(self, signed=False):
        """The quantisation that TFLite demands of a result from 0, or -1, to 1."""
        if not self.quantized:
            return self.tensor()
        if self.dtype == np.int16:
            return self.tensor(scale=2**-15)
        return self.tensor(scale=1 / (128 if signed else 256), zero_point=self.middle - (0 if signed else 128))

    def like(self, x):
        quantization = self.tensors[x].quantization
        return (
            self.tensor(scale=quantization.scale, zero_point=quantization.zeroPoint[0])
            if quantization
            else self.tensor()
        )

    def input(self, shape, **options):
        self.inputs.append(self.tensor(shape, **options) if options else self.activation(shape))
        return self.inputs[-1]

    def integers(self, values):
        return self.tensor(np.shape(values), np.int32, data=values)

    def values(self, shape, dtype=None):
        dtype = np.dtype(dtype or self.dtype)
        if dtype.kind == "f":
            return self.random.uniform(-3, 3, shape).astype(dtype)
        return self.random.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)

    def weights(self, x, shape, axis, per_channel=True, gain=1.0):
        """Weights and a bias that keep the results about as large as `gain` times the data."""
        channels = shape[axis]
        size = gain / np.sqrt(np.prod(shape) / channels)
        if not self.quantized:
            bias = self.tensor([channels], data=self.values(channels) / 3)
            return [self.tensor(shape, data=self.values(shape) * size / 3), bias]
        count = channels if per_channel and not self.middle else 1
        scale = (self.random.uniform(0.5, 1.5, count) * size / 127).astype(np.float32)
        data = self.random.integers(-127, 128, shape) + self.middle
        weights = self.tensor(shape, *(("uint8", scale, 121) if self.middle else ("int8", scale)), axis=axis, data=data)
        bias_scale = scale * self.tensors[x].quantization.scale[0]
        wide = np.int64 if self.dtype == np.int16 else np.int32
        bias = self.tensor([channels], wide, bias_scale, data=self.random.integers(-3000, 3000, channels))
        return [weights, bias]

    def conv(
        self, x, shape, stride=(1, 1), dilation=(1, 1), padding="SAME", activation="NONE", multiplier=0, **weights
    ):
        """With a multiplier, a depthwise convolution."""
        options = {"strideH": stride[0], "strideW": stride[1], "padding": padding, "activation": activation}
        options |= {"dilationHFactor": dilation[0], "dilationWFactor": dilation[1]}
        operands = [x, *self.weights(x, shape, 3 if multiplier else 0, **weights)]
        if multiplier:
            return self.call("DEPTHWISE_CONV_2D", operands, self.activation(), depthMultiplier=multiplier, **options)
        return self.call("CONV_2D", operands, self.activation(), **options)

    def dense(self, x, shape, activation="NONE", keep_dims=False, **weights):
        operands = [x, *self.weights(x, shape, 0, **weights)]
        return self.call("FULLY_CONNECTED", operands, self.activation(), activation=activation, keepNumDims=keep_dims)

    def pool(self, name, x, window, stride, padding, activation="NONE"):
        sizes = {"filterHeight": window[0], "filterWidth": window[1], "strideH": stride[0], "strideW": stride[1]}
        return self.call(name, [x], self.like(x), padding=padding, activation=activation, **sizes)

    def add(self, a, b, activation="NONE"):
        return self.call("ADD", [a, b], self.activation(), activation=activation)

    def mean(self, x, axes, keep_dims=False):
        return self.call("MEAN", [x, self.integers(axes)], self.activation(scale=0.02), keepDims=keep_dims)

    def reshape(self, x, shape):
        return self.call("RESHAPE", [x, self.integers(shape)], self.like(x))

    def softmax(self, x, beta=1.0):
        return self.call("SOFTMAX", [x], self.fraction(), beta=beta)

    def random_inputs(self):
        dtypes = {number: name.lower() for name, number in vars(schema.TensorType).items() if name.isupper()}
        return [self.values(self.tensors[x].shape, dtypes[self.tensors[x].type]) for x in self.inputs]


def reference(content, inputs):
    """The outputs of the model whose bytes are `content`."""
    return LiteRt(content, reference=True).run(*inputs)


def assert_same(actual, expected, what=""):
    """Integers bit for bit, and floats closely."""
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), what
    if expected.dtype.kind == "f":
        np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-5, err_msg=what)
    else:
        np.testing.assert_array_equal(actual, expected, what)


def assert_agrees(tenon, model, outputs, target="host", oracle=None, inputs=None):
    """Checks a model's outputs. `oracle` is a model for LiteRT that must give the same values, if not the same one."""
    path = tenon.write_bytes("model.tflite", model.bytes(*outputs))
    inputs = inputs or model.random_inputs()
    actual = tenon.run(path, inputs, "--target", target, outputs=len(outputs))
    expected = reference(oracle or path.read_bytes(), inputs)
    assert any(len(np.unique(array)) > 2 for array in expected), "the model tests too little"
    writers = {output: number for number, op in enumerate(model.operators) for output in op.outputs}
    for output, got, wanted in zip(outputs, actual if len(outputs) > 1 else [actual], expected, strict=True):
        assert_same(got, wanted, f"the result of operator {writers.get(output)}")


def residual_network(dtype, seed=0):
    """Returns the model and its output. Its layers: conv_0, conv_1 with add_0, depthwise_0, mean_0, dense_0."""
    model = Model(dtype, seed)
    stem = model.conv(model.input([1, 7, 6, 3]), [8, 3, 3, 3], activation="RELU")
    joined = model.add(stem, model.conv(stem, [8, 3, 3, 8]), "RELU")
    pooled = model.mean(model.conv(joined, [1, 3, 3, 8], stride=(2, 2), multiplier=1), [1, 2])
    return model, model.dense(pooled, [20, 8], "RELU", gain=3)
