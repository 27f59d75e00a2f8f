"""Random ONNX layers. Each is a function of a graph, a generator and a float tensor, and returns its result."""

import numpy as np
from onnx import TensorProto

from tests.campaign.model import require


def image_rank(g, x):
    require(len(g.shapes[x]) in (3, 4))
    return len(g.shapes[x]) - 2


def padding(rng, sizes, dilations):
    if rng.chance(0.15) and max(dilations) == 1:
        return {"auto_pad": rng.pick("SAME_UPPER", "SAME_LOWER", "VALID")}
    if rng.chance(0.5):
        return {"pads": [size // 2 for size in sizes] * 2}
    return {"pads": [rng.randrange(size) for size in sizes * 2]}


def require_fit(lengths, sizes, dilations, attributes):
    pads, rank = attributes.get("pads", [0] * 4), len(sizes)
    for axis, length in enumerate(lengths):
        fits = length + pads[axis] + pads[axis + rank] > (sizes[axis] - 1) * dilations[axis]
        require(fits or attributes.get("auto_pad", "").startswith("SAME"))


def maybe_clamped(g, rng, x):
    if rng.chance(0.6):
        return x
    return g.node("Relu", x) if rng.chance(0.7) else g.node("Clip", x, np.float32(rng.pick(0, -1)), np.float32(2))


def conv(g, rng, x):
    channels, (sizes, strides, dilations) = g.shapes[x][1:2], rng.window(image_rank(g, x))
    groups = rng.pick(1, 1, 1, channels[0], rng.choice([n for n in range(1, 9) if channels[0] % n == 0]))
    outputs = rng.channels() if groups == 1 else groups * rng.pick(1, 1, 1, 2, 3)
    attributes = padding(rng, sizes, dilations)
    require_fit(g.shapes[x][2:], sizes, dilations, attributes)
    operands = g.weights(rng, x, [outputs, channels[0] // groups, *sizes], 0)
    y = g.node("Conv", x, *operands, group=groups, strides=strides, dilations=dilations, **attributes)
    return maybe_clamped(g, rng, y)


def conv_transpose(g, rng, x):
    sizes, strides, dilations = rng.window(image_rank(g, x))
    operands = g.weights(rng, x, [g.shapes[x][1], rng.channels(), *sizes], 1)
    attributes = {"pads": [rng.randint(0, size // 2) for size in sizes * 2], "dilations": dilations}
    extra = [rng.randrange(stride) for stride in strides]
    return g.node("ConvTranspose", x, *operands, strides=strides, output_padding=extra, **attributes)


def pool(g, rng, x):
    sizes, strides, _ = rng.window(image_rank(g, x))
    attributes = padding(rng, sizes, [1])
    require_fit(g.shapes[x][2:], sizes, [1, 1], attributes)
    if "pads" in attributes:
        attributes["ceil_mode"] = int(rng.chance(0.2))
    else:  # else the padding would be negative, on which the specification is silent
        require(all(size >= stride for size, stride in zip(sizes, strides, strict=True)))
    if rng.chance(0.5):
        return g.move("MaxPool", x, kernel_shape=sizes, strides=strides, **attributes)
    counts_padding = rng.pick(0, 0, 1)
    return g.node("AveragePool", x, kernel_shape=sizes, strides=strides, count_include_pad=counts_padding, **attributes)


def global_pool(g, rng, x):
    image_rank(g, x)
    return g.node("GlobalAveragePool", x) if rng.chance(0.7) else g.move("GlobalMaxPool", x)


def dense(g, rng, x):
    shape = g.shapes[x]
    if len(shape) == 2 and rng.chance(0.6):
        turned = rng.pick(0, 1)
        operands = g.weights(rng, x, [shape[1], rng.channels()][:: -1 if turned else 1], 1 - turned)
        return maybe_clamped(g, rng, g.node("Gemm", x, *operands, transB=turned))
    require(len(shape) > 1)
    return g.node("MatMul", x, g.weights(rng, x, [shape[-1], rng.channels()], 1)[0])


def matmul(g, rng, x):
    shape = g.shapes[x]
    require(len(shape) > 1)
    return g.node("MatMul", x, g.input(rng, [*rng.broadcast_to(shape[:-2]), shape[-1], rng.length()]))


def operand(g, rng, x):
    """Something that broadcasts to `x`: an earlier tensor, a constant or a further input."""
    alike = [tensor for tensor in g.readable if g.shapes[tensor] == g.shapes[x]]
    if rng.chance(0.7 if len(alike) > 1 else 0.1):
        return rng.choice(alike)
    return rng.pick(g.data, g.input)(rng, rng.broadcast_to(g.shapes[x]))


def arithmetic(g, rng, x):
    name = rng.pick("Add", "Add", "Add", "Sub", "Mul", "Mul", "Max", "Min", "PRelu", "Div")
    other = operand(g, rng, x)
    if name == "Div":
        return g.node(name, x, g.node("Add", g.node("Abs", other), np.float32(0.5)))
    return maybe_clamped(g, rng, g.node(name, *rng.sample([x, other], 2) if name != "PRelu" else (x, other)))


def activation(g, rng, x):
    common = ["Relu", "Sigmoid", "Tanh", "LeakyRelu", "HardSwish", "HardSigmoid", "Gelu", "Erf"]
    rare = ["Elu", "Selu", "Celu", "Softplus", "Softsign", "Mish", "Abs", "Neg", "Sin", "Cos", "Atan", "Asinh", "Exp"]
    name = rng.choice([*common, *common, *rare, "swish", "Log", "Sqrt", "Reciprocal"])
    if name == "swish":
        return g.node("Mul", x, g.node("Sigmoid", x))
    if name in ("Log", "Sqrt", "Reciprocal"):
        x = g.node("Add", g.node("Abs", x), np.float32(0.5))
    return g.node(name, x)


def step_function(g, rng, x):
    """Only of values that have no rounding error, which could land on either side of a step."""
    require(x in g.exact)
    name = rng.pick("Floor", "Ceil", "Round", "Sign", "Where", "half", "integer", "ArgMax", "ArgMin")
    if name == "Where":
        return g.node(name, g.node("Less", x, g.input(rng, rng.broadcast_to(g.shapes[x]))), x, operand(g, rng, x))
    if name in ("half", "integer"):
        narrow = TensorProto.FLOAT16 if name == "half" else rng.pick(TensorProto.INT8, TensorProto.INT32)
        return g.node("Cast", g.node("Cast", x, to=narrow), to=TensorProto.FLOAT)
    if name.startswith("Arg"):
        return g.node("Cast", g.node(name, x, axis=rng.randrange(len(g.shapes[x]))), to=TensorProto.FLOAT)
    return g.node(name, x)


def softmax(g, rng, x):
    return g.node(rng.pick("Softmax", "Softmax", "LogSoftmax"), x, axis=rng.pick(-1, -1, len(g.shapes[x]) // 3))


def normalization(g, rng, x):
    """A large epsilon keeps nearly equal values from magnifying their errors."""
    shape = g.shapes[x]
    if len(shape) < 3 or rng.chance(0.4):
        return g.node("LayerNormalization", x, g.data(rng, shape[-1:]), g.data(rng, shape[-1:]), epsilon=0.1)
    gain, bias, mean = (rng.values(shape[1], "float32") / 2 for _ in range(3))
    if rng.chance(0.7):
        return g.node("BatchNormalization", x, gain, bias, mean, np.abs(mean[::-1]) + np.float32(0.5))
    return g.node("InstanceNormalization", x, gain, bias, epsilon=0.1)


def reduction(g, rng, x):
    rank = len(g.shapes[x])
    name = "Reduce" + rng.pick("Mean", "Mean", "Sum", "Max", "Min", "L1", "L2", "LogSumExp")
    return g.node(name, x, np.array(rng.axes(rank)), keepdims=int(rank == 1 or rng.chance(0.6)))


def concat(g, rng, x):
    shape, parts = g.shapes[x], [x]
    axis = rng.pick(min(1, len(shape) - 1), rng.randrange(len(shape)))

    def rest(sizes):
        return len(sizes), sizes[:axis], sizes[axis + 1 :]

    for _ in range(rng.pick(1, 1, 2)):
        if rng.chance(0.6):
            parts.append(rng.choice([tensor for tensor in g.readable if rest(g.shapes[tensor]) == rest(shape)]))
        else:
            parts.append(rng.pick(g.data, g.input)(rng, [*shape[:axis], rng.length(), *shape[axis + 1 :]]))
    return g.node("Concat", *rng.sample(parts, len(parts)), axis=axis)


def slice_(g, rng, x):
    bounds = []
    for axis in rng.axes(len(g.shapes[x])):
        first, last = sorted(rng.randrange(g.shapes[x][axis]) for _ in range(2))
        step = rng.pick(1, 1, 1, 2, 3, -1, -2)
        bounds.append((first, last + 1, axis, step) if step > 0 else (last, first - 1 if first else -999, axis, step))
    return g.move("Slice", x, *np.array(bounds).T)


def transpose(g, rng, x):
    return g.move("Transpose", x, perm=rng.order(len(g.shapes[x])))


def reshape(g, rng, x):
    return g.move("Flatten", x) if rng.chance(0.3) else g.move("Reshape", x, np.array(rng.reshaped(g.shapes[x])))


def pad(g, rng, x):
    mode, shape = rng.pick("constant", "constant", "constant", "edge", "reflect", "wrap"), g.shapes[x]
    axes = range(2, 4) if len(shape) == 4 and rng.chance(0.6) else rng.axes(len(shape))
    most = [2 if mode in ("constant", "edge") else min(2, size - 1) for size in shape]
    pads = [rng.randint(0, most[axis]) if axis in axes else 0 for axis in [*range(len(shape))] * 2]
    return g.move("Pad", x, np.array(pads), mode=mode)


def resize(g, rng, x):
    require(image_rank(g, x) == 2)
    shape = g.shapes[x]
    if rng.chance(0.5):  # by whole factors, as others put positions within a rounding error of a tie
        scales = np.float32([1, 1, rng.pick(1, 2, 4), rng.pick(2, 4)])
        grid = rng.pick({}, {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"})
        return g.move("Resize", x, "", scales, **grid)
    sizes = np.array([*shape[:2], rng.length() + 1, rng.length() + 1])
    grid = rng.pick("half_pixel", "align_corners", "asymmetric")
    return g.node("Resize", x, "", "", sizes, mode="linear", coordinate_transformation_mode=grid)


def gather(g, rng, x):
    axis = rng.randrange(len(g.shapes[x]))
    size = g.shapes[x][axis]
    positions = rng.arrays.integers(-size, size, rng.length(), rng.pick(np.int32, np.int64))
    return g.move("Gather", x, g.feed(positions) if rng.chance(0.5) else positions, axis=axis)


def rearrangement(g, rng, x):
    shape = g.shapes[x]
    if len(shape) == 4 and shape[1] % 4 == 0:
        return g.move("DepthToSpace", x, blocksize=2, mode=rng.pick("DCR", "CRD"))
    if len(shape) == 4 and shape[2] % 2 == shape[3] % 2 == 0:
        return g.move("SpaceToDepth", x, blocksize=2)
    if 1 in shape:
        return g.move("Expand", x, np.array([rng.pick(1, 3) if size == 1 else size for size in shape]))
    return g.move("Tile", x, np.array([rng.pick(1, 1, 2) for _ in shape]))


# How often each is drawn.
LAYERS = {conv: 18, conv_transpose: 2, pool: 12, global_pool: 2, dense: 6, matmul: 2, arithmetic: 10, activation: 8}
LAYERS |= {step_function: 4, softmax: 2, normalization: 2, reduction: 3, concat: 4, slice_: 3, transpose: 3}
LAYERS |= {reshape: 3, pad: 3, resize: 2, gather: 2, rearrangement: 1}
PRODUCTS = {conv: 12, dense: 4, matmul: 1}
