"""Random TFLite models, and LiteRT's reference kernels as their oracle. Integers must agree bit for bit."""

import copy

import numpy as np

from tests import tflite_builder
from tests.campaign.model import MOST_ELEMENTS, Model, float_error, grow, live_nodes, require, within


class Graph(tflite_builder.Model):
    """A layer is a function of this, a generator and a tensor. It returns its result, and that one's shape."""

    def __init__(self, dtype, rng):
        super().__init__(dtype, rng.getrandbits(64))
        self.shared = {} if rng.chance(0.6) else None
        self.outputs = []
        self.readable = [self.input(rng.shape(channel_axis=3))]

    def tensor(self, shape=(), *arguments, data=None, **options):
        if data is None or self.shared is None:
            return super().tensor(shape, *arguments, data=data, **options)
        key = repr((shape, arguments, options)), np.asarray(data).tobytes()
        if key not in self.shared:
            self.shared[key] = super().tensor(shape, *arguments, data=data, **options)
        return self.shared[key]

    def shape(self, x):
        return self.tensors[x].shape

    def image(self, x):
        require(len(self.shape(x)) == 4)
        return self.shape(x)

    def alike(self, x, shape, constant):
        """A constant or a further input, with the quantisation of `x`."""
        y = self.like(x)
        self.tensors[y].shape = shape
        if constant:
            self.tensors[y].buffer = self.tensors[self.constant(shape)].buffer
        else:
            self.inputs.append(y)
        return y

    def scale(self, x):
        return self.tensors[x].quantization.scale[0] if self.quantized else None

    def add_layer(self, layer, rng, x):
        self.random = rng.arrays
        y, shape = layer(self, rng, x)
        require(len(shape) and min(shape) > 0 and np.prod(shape) <= MOST_ELEMENTS)
        self.tensors[y].shape = [int(size) for size in shape]
        self.readable.append(y)
        self.outputs = [*(tensor for tensor in self.outputs if tensor != x or rng.chance(0.1)), y]

    def with_dense_as_conv(self):
        """LiteRT rounds a fully-connected layer once. A 1x1 convolution rounds as TFLite Micro does both."""
        twin = copy.copy(self)
        twin.operators, twin.tensors, twin.shared = [], list(self.tensors), None
        for operator in self.operators:
            if not self.quantized or type(operator.builtinOptions).__name__ != "FullyConnectedOptionsT":
                twin.operators.append(operator)
                continue
            (x, weights, bias), (y,) = operator.inputs, operator.outputs
            outputs, width = self.shape(weights)
            twin.tensors.append(copy.copy(self.tensors[weights]))
            twin.tensors[-1].shape, weights = [outputs, 1, 1, width], len(twin.tensors) - 1
            operands = [twin.reshape(x, [-1, 1, 1, width]), weights, bias]
            clamp = {"fusedActivationFunction": operator.builtinOptions.fusedActivationFunction}
            rows = twin.call("CONV_2D", operands, twin.like(y), strideH=1, strideW=1, **clamp)
            twin.call("RESHAPE", [rows, twin.integers(self.shape(y))], y)
        return twin


def clamp(rng):
    return rng.pick("NONE", "NONE", "NONE", "RELU", "RELU", "RELU6", "RELU_N1_TO_1")


def windowed(shape, sizes, strides, dilations, padding, channels):
    reaches = [(size - 1) * dilation * (padding == "VALID") for size, dilation in zip(sizes, dilations, strict=True)]
    return [shape[0], *(-((reaches[axis] - shape[axis + 1]) // strides[axis]) for axis in (0, 1)), channels]


def conv(g, rng, x):
    shape, (sizes, strides, dilations), padding = g.image(x), rng.window(), rng.pick("SAME", "SAME", "VALID")
    multiplier, channels = rng.pick(0, 0, 0, 0, 0, 0, 1, 1, 2, 3), shape[3]
    groups = rng.choice([n for n in (1, 2, 3, 4) if channels % n == 0]) if rng.chance(0.15) else 1
    outputs = multiplier * channels or groups * rng.channels()
    weights = [1, *sizes, outputs] if multiplier else [outputs, *sizes, channels // groups]
    y = g.conv(x, weights, strides, dilations, padding, clamp(rng), multiplier, per_channel=rng.chance(0.8))
    return y, windowed(shape, sizes, strides, dilations, padding, outputs)


def conv_transpose(g, rng, x):
    shape, (sizes, strides, _), padding = g.image(x), rng.window(), rng.pick("SAME", "VALID")
    extra = [max(0, size - stride) * (padding == "VALID") for size, stride in zip(sizes, strides, strict=True)]
    result = [shape[0], *(shape[axis + 1] * strides[axis] + extra[axis] for axis in (0, 1)), rng.channels()]
    weights, bias = g.weights(x, [result[3], *sizes, shape[3]], 0)
    operands = [g.integers(result), weights, x, bias][: rng.pick(3, 4)]
    return g.apply("TRANSPOSE_CONV", *operands, strideH=strides[0], strideW=strides[1], padding=padding), result


def pool(g, rng, x):
    shape, (sizes, strides, _), padding = g.image(x), rng.window(), rng.pick("SAME", "SAME", "SAME", "VALID")
    y = g.pool(rng.pick("MAX_POOL_2D", "AVERAGE_POOL_2D"), x, sizes, strides, padding, rng.pick("NONE", clamp(rng)))
    return y, windowed(shape, sizes, strides, (1, 1), padding, shape[3])


def dense(g, rng, x):
    shape, outputs, keeps = g.shape(x), rng.channels(), rng.chance(0.5)
    width = shape[-1] if keeps or len(shape) < 3 else int(np.prod(shape[1:]))
    require(width * outputs <= MOST_ELEMENTS)
    y = g.dense(x, [outputs, width], clamp(rng), keeps, per_channel=rng.chance(0.5))
    return y, [*shape[:-1], outputs] if keeps else [np.prod(shape) // width, outputs]


def matmul(g, rng, x):
    shape, columns, turned = g.shape(x), rng.length(), rng.chance(0.5)
    require(len(shape) > 1 and g.dtype in (np.float32, np.int8))
    other = g.input([*rng.broadcast_to(shape[:-2]), *[shape[-1], columns][:: -1 if turned else 1]])
    return g.apply("BATCH_MATMUL", x, other, scale=0.2, adjY=turned), [*shape[:-1], columns]


def arithmetic(g, rng, x):
    shape, name = g.shape(x), rng.pick("ADD", "ADD", "ADD", "SUB", "MUL", "MUL", "MAXIMUM", "MINIMUM")
    if name.endswith("MUM"):
        return g.call(name, [x, g.alike(x, rng.broadcast_to(shape), rng.chance(0.5))], g.like(x)), shape
    alike = [tensor for tensor in g.readable if g.shape(tensor) == shape]
    if rng.chance(0.7 if len(alike) > 1 else 0.1):
        other = rng.choice(alike)
    else:
        other = rng.pick(g.constant, g.input)(rng.broadcast_to(shape))
    return g.apply(name, *rng.sample([x, other], 2), activation=clamp(rng)), shape


def activation(g, rng, x):
    names = ["RELU", "RELU6", "LOGISTIC", "TANH", "LEAKY_RELU"]
    names += ["RELU_N1_TO_1", "HARD_SWISH", "GELU", "PRELU"] * (g.dtype != np.int16)
    names += ["ABS"] * (g.dtype != np.uint8) + (["QUANTIZE"] if g.quantized else ["ELU", "NEG", "SIN", "SQUARE"])
    name, shape = rng.choice(names), g.shape(x)
    if name in ("LOGISTIC", "TANH"):
        return g.call(name, [x], g.fraction(signed=name == "TANH")), shape
    if name == "PRELU":
        return g.apply(name, x, g.constant(shape[-1:], 0.004)), shape
    return g.apply(name, x, **{"alpha": rng.uniform(0.05, 0.5)} if name == "LEAKY_RELU" else {}), shape


def through_floats(g, rng, x):
    require(g.quantized)
    real = g.call("DEQUANTIZE", [x], g.tensor(g.shape(x), "float32"))
    return g.apply("QUANTIZE", g.call(rng.pick("NEG", "ABS"), [real], g.tensor(g.shape(x), "float32"))), g.shape(x)


def softmax(g, rng, x):
    return g.softmax(x, rng.pick(1.0, 1.0, 0.5, 2.0)), g.shape(x)


def reduction(g, rng, x):
    shape, keeps, name = g.shape(x), rng.chance(0.6), rng.pick("MEAN", "MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN")
    axes = [1, 2] if len(shape) == 4 and rng.chance(0.5) else rng.axes(len(shape))
    result = [1 if axis in axes else size for axis, size in enumerate(shape) if keeps or axis not in axes]
    if name.startswith("REDUCE"):
        return g.move(name, x, axes, keepDims=keeps), result
    return g.apply(name, x, g.integers(axes), scale=0.02 if name == "MEAN" else 0.11, keepDims=keeps), result


def concat(g, rng, x):
    shape = g.shape(x)
    axis = rng.pick(len(shape) - 1, rng.randrange(len(shape)))
    parts = [x]
    for _ in range(rng.pick(1, 1, 2)):
        other = g.alike(x, [*shape[:axis], rng.length(), *shape[axis + 1 :]], rng.chance(0.3))
        if rng.chance(0.5):
            other = g.call("RELU", [rng.choice([t for t in g.readable if g.shape(t) == shape])], g.like(x))
            g.tensors[other].shape = shape
        parts.append(other)
    y = g.call("CONCATENATION", rng.sample(parts, len(parts)), g.like(x), axis=axis)
    return y, [*shape[:axis], sum(g.shape(part)[axis] for part in parts), *shape[axis + 1 :]]


def slice_(g, rng, x):
    bounds = []
    for size in g.shape(x):
        first, last = sorted(rng.randrange(size) for _ in range(2)) if rng.chance(0.5) else (0, size - 1)
        step = rng.pick(1, 1, 1, 1, 2, -1)
        bounds.append((first, last + 1, step) if step > 0 else (last, first - 1 - size, step))
    result = np.empty(g.shape(x))[tuple(slice(*bound) for bound in bounds)].shape
    return g.move("STRIDED_SLICE", x, *np.array(bounds).T), result


def transpose(g, rng, x):
    order = rng.order(len(g.shape(x)))
    return g.move("TRANSPOSE", x, order), [g.shape(x)[axis] for axis in order]


def reshape(g, rng, x):
    shape = rng.reshaped(g.shape(x))
    return g.reshape(x, shape), shape


def pad(g, rng, x):
    shape, mirrors = np.array(g.shape(x)), rng.chance(0.25)
    axes = (1, 2) if len(shape) == 4 and rng.chance(0.6) else rng.axes(len(shape))
    most = [(min(2, size - 1) if mirrors else 2) * (axis in axes) for axis, size in enumerate(shape)]
    pads = np.array([[rng.randint(0, limit), rng.randint(0, limit)] for limit in most])
    y = g.move("MIRROR_PAD", x, pads, mode=rng.pick(0, 1)) if mirrors else g.move("PAD", x, pads)
    return y, shape + pads.sum(axis=1)


def resize(g, rng, x):
    shape, name = g.image(x), rng.pick("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR")
    size = [rng.pick(2 * length, rng.length()) for length in shape[1:3]]
    grid = rng.pick({}, {"alignCorners": True}, {"halfPixelCenters": True})
    return g.move(name, x, size, **grid), [shape[0], *size, shape[3]]


def gather(g, rng, x):
    shape = g.shape(x)
    axis = rng.randrange(len(shape))
    positions = rng.arrays.integers(0, shape[axis], rng.length())
    return g.move("GATHER", x, positions, axis=axis), [*shape[:axis], len(positions), *shape[axis + 1 :]]


# How often each is drawn.
LAYERS = {conv: 20, conv_transpose: 2, pool: 12, dense: 6, matmul: 2, arithmetic: 10, activation: 8, softmax: 2}
LAYERS |= {
    through_floats: 1,
    reduction: 4,
    concat: 4,
    slice_: 3,
    transpose: 2,
    reshape: 2,
    pad: 3,
    resize: 2,
    gather: 1,
}
PRODUCTS = {conv: 12, dense: 4, matmul: 1}


def random_model(kind, rng, products):
    """With `products`, most layers are sums of products."""
    graph = Graph(kind.removeprefix("tflite-"), rng)
    weights = {layer: weight + 8 * products * PRODUCTS.get(layer, 0) for layer, weight in LAYERS.items()}
    layers = grow(graph, rng, weights)
    graph.operators, needed = live_nodes(graph.operators, graph.outputs, lambda node: (node.inputs, node.outputs))
    graph.inputs = [tensor for tensor in graph.inputs if tensor in needed]
    inputs, content = graph.random_inputs(), graph.bytes(*graph.outputs)
    watched = graph.outputs if graph.quantized else dict.fromkeys(graph.outputs + graph.readable[1:])
    results = tflite_builder.reference(graph.with_dense_as_conv().bytes(*watched), inputs)
    error = 0 if graph.quantized else float_error(results)
    bounds = [within(result, error) for result in results[: len(graph.outputs)]]
    return Model(kind, "model.tflite", content, layers, inputs, lambda _: bounds)
