"""Every operator on seeded odd shapes, against LiteRT's reference kernels."""

import numpy as np
import pytest
from tflite_builder import ACTIVATIONS, Model, assert_agrees, reference

both_types = pytest.mark.parametrize("dtype", ["int8", "float32"])
all_types = pytest.mark.parametrize("dtype", ["int8", "float32", "uint8"])


@pytest.fixture(params=["host", "c"])
def agree(request, tenon):
    return lambda model, *outputs, oracle=None: assert_agrees(tenon, model, outputs, request.param, oracle)


def pick(model, *choices):
    return choices[model.random.integers(len(choices))]


def random_window(model):
    dilation = pick(model, (1, 1), (1, 1), (2, 1), (2, 2))
    stride = pick(model, (1, 1), (2, 2), (1, 3), (2, 1))
    return {"stride": stride, "dilation": dilation, "padding": pick(model, "SAME", "VALID")}


@both_types
@pytest.mark.parametrize("seed", range(4))
def test_convolutions(agree, dtype, seed):
    """Layers that read the caller's tensor, and layers that read an inner one, which a target may keep unsigned."""
    model = Model(dtype, seed)
    channels, middle = pick(model, 1, 3, 5, 16), pick(model, 3, 7, 17, 32)
    x = model.input([pick(model, 1, 2, 3), pick(model, 9, 11), pick(model, 10, 13), channels])
    inner = model.conv(x, [middle, 1, 1, channels])
    outputs = []
    for source, depth in ((x, channels), (inner, middle)):
        taps, multiplier = pick(model, (3, 5), (3, 3), (1, 1), (4, 2)), pick(model, 1, 2, 3)
        options = {"activation": ACTIVATIONS[seed], "per_channel": pick(model, True, True, False)}
        outputs.append(model.conv(source, [pick(model, 1, 5, 19, 33), *taps, depth], **random_window(model), **options))
        shape = [1, *taps, depth * multiplier]
        outputs.append(model.conv(source, shape, multiplier=multiplier, **random_window(model), **options))
    agree(model, *outputs)


@both_types
def test_grouped_convolution(agree, dtype):
    model = Model(dtype)
    agree(model, model.conv(model.input([1, 5, 6, 6]), [9, 3, 3, 2]))


def test_multipliers_of_one_and_more(agree):
    model = Model("int8")
    x = model.input([1, 6, 6, 1])
    weights = model.tensor([4, 1, 1, 1], scale=[0.1, 0.75, 1, 2.5], data=[1, -1, 1, 1])
    bias = model.tensor([4], np.int32, [1, 1, 1, 1], data=[0, 3, -2, 1])
    agree(model, model.call("CONV_2D", [x, weights, bias], model.like(x), strideH=1, strideW=1))


@pytest.mark.parametrize("dtype", ["int8", "float32", "int16"])
@pytest.mark.parametrize("seed", range(4))
def test_fully_connected(agree, dtype, seed):
    """Newer reference kernels round a fully-connected layer once. A 1x1 convolution has the arithmetic that TensorFlow
    2.19 and TFLite Micro give it, so the oracle is the same model written with those."""
    models = [Model(dtype, seed), Model(dtype, seed)]
    rows, width, middle, last = [(1, 37, 19, 5), (3, 64, 33, 16), (10, 5, 7, 3), (6, 129, 16, 50)][seed]
    results = []
    for model in models:
        y = model.input([rows, width])
        for outputs, inputs in ((middle, width), (last, middle)):
            if model is models[0]:
                y = model.dense(y, [outputs, inputs], ACTIVATIONS[seed])
            else:
                y = model.conv(
                    model.reshape(y, [rows, 1, 1, inputs]), [outputs, 1, 1, inputs], activation=ACTIVATIONS[seed]
                )
        results.append(y)
    agree(models[0], results[0], oracle=models[1].bytes(models[1].reshape(results[1], [rows, last])))


def test_fully_connected_flattens_or_keeps_axes(agree):
    model = Model("float32")
    x = model.input([2, 3, 4, 5])
    unbiased = model.call("FULLY_CONNECTED", [x, model.weights(x, [3, 60], 0)[0], -1], model.activation())
    agree(model, model.dense(x, [7, 20]), model.dense(x, [7, 5], keep_dims=True), unbiased)


@both_types
@pytest.mark.parametrize("name", ["AVERAGE_POOL_2D", "MAX_POOL_2D"])
def test_pools(agree, dtype, name):
    model = Model(dtype)
    x = model.input([2, 9, 8, 5])
    inner = model.add(x, x)
    windows = [((2, 2), (2, 2), "SAME"), ((3, 5), (1, 2), "SAME"), ((3, 2), (2, 3), "VALID"), ((9, 8), (1, 1), "VALID")]
    outputs = [
        model.pool(name, x, *window, activation) for window, activation in zip(windows, ACTIVATIONS, strict=True)
    ]
    outputs += [model.pool(name, inner, *window) for window in windows[:2]]
    outputs.append(model.pool(name, model.pool(name, x, *windows[0]), *windows[1]))
    outputs.append(model.pool(name, model.pool(name, inner, *windows[0]), *windows[0], "RELU"))
    agree(model, *outputs)


@both_types
def test_add_broadcasts(agree, dtype):
    model = Model(dtype)
    a, b = model.input([2, 1, 5, 7]), model.input([3, 1, 7])
    row, scalar = (model.activation(shape, data=model.values(shape)) for shape in ([7], []))
    both = model.add(a, b)
    agree(model, model.add(both, row, "RELU6"), model.add(scalar, both, "RELU"), model.add(b, a, "RELU_N1_TO_1"))


@pytest.mark.parametrize("name", ["ADD", "SUB"])
def test_every_pair_of_bytes_adds_exactly(tenon, name):
    """Most scales get the linear formula. Equal ones make ties, and a tiny result scale leaves it no room."""
    model, random = Model("int8"), np.random.default_rng(0)
    a, b = model.input([256, 1], scale=0.05, zero_point=9), model.input([1, 256], scale=0.031, zero_point=-77)
    twin = model.input([1, 256], scale=0.05, zero_point=0)
    outputs = [model.call(name, [a, twin], model.tensor(scale=scale, zero_point=0)) for scale in (0.1, 1e-4)]
    for scale in random.uniform(0.01, 0.3, 4):
        outputs += [model.apply(name, a, b, activation=activation, scale=scale) for activation in ("NONE", "RELU")]
    values = np.arange(-128, 128, dtype=np.int8)
    inputs = [values.reshape(256, 1), values.reshape(1, 256), values.reshape(1, 256)]
    content = model.bytes(*outputs)
    (tenon.folder / "model.tflite").write_bytes(content)
    expected = reference(content, inputs)
    np.testing.assert_array_equal(tenon.run("model.tflite", inputs, outputs=len(outputs)), expected)
    assert 0 < tenon("show", "model.tflite", "--stage", "loops").stdout.count("<< 19") < len(outputs) // 2


@both_types
def test_mean(agree, dtype):
    model = Model(dtype)
    x = model.input([2, 5, 3, 7])
    agree(model, model.mean(x, [1, 2]), model.mean(model.add(x, x), [-1], True), model.mean(x, [0, 2, 2]))


@both_types
def test_softmax(agree, dtype):
    model = Model(dtype)
    x, long = model.input([2, 3, 11]), model.input([2, 1001])
    agree(model, model.softmax(x), model.softmax(model.add(x, x), beta=9.5), model.softmax(long, beta=4))


def test_float_and_unsigned_edges(agree):
    model = Model("int8")
    x, pixels = (
        model.input([1, 5, 5, 3], dtype="float32"),
        model.input([1, 5, 5, 3], dtype="uint8", scale=0.03, zero_point=120),
    )
    total = model.add(*(model.call("QUANTIZE", [edge], model.activation()) for edge in (x, pixels)))
    y = model.conv(total, [4, 3, 3, 3])
    as_float = model.call("DEQUANTIZE", [y], model.tensor(dtype="float32"))
    agree(model, as_float, model.call("QUANTIZE", [y], model.tensor(dtype="uint8", scale=0.025, zero_point=99)))


def test_dequantized_weights_are_folded(agree, tenon):
    model = Model("float32")
    stored = model.tensor([4, 3, 3, 2], "int8", [0.01, 0.002, 0.003, 0.004], data=model.values([4, 3, 3, 2], "int8"))
    weights = model.call("DEQUANTIZE", [stored], model.tensor([4, 3, 3, 2]))
    operands = [model.input([1, 5, 5, 2]), weights, model.tensor([4], data=[1, 2, 3, 4])]
    agree(model, model.call("CONV_2D", operands, model.activation(), strideH=1, strideW=1))
    assert "dequantize" not in tenon("show", "model.tflite", "--stage", "loops").stdout


def test_weights_that_are_inputs(agree):
    model = Model("int8")
    x, weights = model.input([1, 5, 4, 3]), model.input([6, 3, 3, 3], scale=0.002)
    bias = model.tensor([6], np.int32, 0.002 * model.tensors[x].quantization.scale[0], data=range(6))
    agree(model, model.call("CONV_2D", [x, weights, bias], model.activation(), strideH=1, strideW=1))


@both_types
def test_reshapes_and_shared_outputs(agree, dtype):
    model = Model(dtype)
    x = model.input([2, 3, 4])
    flat = model.reshape(model.add(x, x), [-1])
    agree(
        model,
        model.reshape(x, [4, 6]),
        model.reshape(flat, [6, -1]),
        model.reshape(flat, [2, 12]),
        model.add(flat, flat),
        x,
    )


def outer_and_inner(model, shape):
    """The caller's tensor, and one that a target may keep unsigned."""
    x = model.input(shape)
    return x, model.add(x, model.input(shape))


@all_types
def test_activations(agree, dtype):
    model = Model(dtype, 1)
    outputs = []
    for x in outer_and_inner(model, [3, 41, 13]):
        outputs += [model.apply(name, x) for name in ("RELU", "RELU6", "RELU_N1_TO_1", "RELU_0_TO_1", "HARD_SWISH")]
        outputs += [model.call("LOGISTIC", [x], model.fraction()), model.call("TANH", [x], model.fraction(True))]
        outputs += [model.apply("LEAKY_RELU", x, alpha=0.2), model.apply("PRELU", x, model.constant([1, 13], 0.004))]
        outputs += [model.apply("GELU", x, approximate=approximate) for approximate in (False, True)]
    agree(model, *outputs, model.move("RELU", model.apply("HARD_SWISH", x)))


@both_types
def test_functions(agree, dtype):
    model = Model(dtype, 2)
    x = model.input([5, 307])
    size = model.apply("ABS", x)
    positive = model.add(size, model.activation([], 0.01, data=100))
    outputs = [size, model.apply("EXP", x), model.apply("LOG", positive), model.apply("RSQRT", positive, scale=0.005)]
    if model.quantized:
        outputs.append(model.apply("RSQRT", size, scale=0.02))
    else:
        outputs += [model.apply(name, x) for name in ("CEIL", "COS", "ELU", "FLOOR", "NEG", "ROUND", "SIN", "SQUARE")]
        outputs += [model.apply(name, x, positive) for name in ("DIV", "FLOOR_DIV", "FLOOR_MOD")]
        outputs += [model.apply("POW", positive, x), model.apply("SQRT", size), model.apply("L2_NORMALIZATION", x)]
    agree(model, *outputs)


def test_comparisons(agree):
    model = Model("float32")
    a, b = (model.apply("ROUND", model.input(shape)) for shape in ([4, 9], [4, 9]))
    names = ["EQUAL", "NOT_EQUAL", "LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL"]
    tests = [model.call(name, [a, b], model.tensor(dtype="bool")) for name in names]
    for name, operands in (("LOGICAL_AND", tests[1:4:2]), ("LOGICAL_OR", tests[0:3:2]), ("LOGICAL_NOT", tests[:1])):
        tests.append(model.call(name, operands, model.tensor(dtype="bool")))
    rows = model.tensor([4], "bool", data=[1, 0, 0, 1])
    chosen = [model.apply("SELECT_V2", tests[2], a, b), model.apply("SELECT", rows, a, b)]
    agree(model, *tests, *chosen, model.call("CAST", [a], model.tensor(dtype="int32")))


@all_types
def test_arithmetic_broadcasts(agree, dtype):
    model = Model(dtype, 3)
    outputs = []
    for a in outer_and_inner(model, [2, 9, 5, 7]):
        b = model.input([9, 1, 7])
        for name, activation in (("MUL", "NONE"), ("MUL", "RELU6"), ("SUB", "NONE"), ("SUB", "RELU")):
            outputs.append(model.apply(name, a, b, activation=activation))
        outputs.append(model.apply("SUB", model.constant([]), a))
        turned = model.move("REVERSE_V2", a, [1])
        outputs += [model.call(name, [a, turned], model.like(a)) for name in ("MINIMUM", "MAXIMUM")]
        if dtype != "uint8":
            outputs.append(model.apply("SQUARED_DIFFERENCE", a, b, scale=0.2))
    agree(model, *outputs)


@all_types
def test_reductions(agree, dtype):
    model = Model(dtype, 4)
    outputs = []
    for x in outer_and_inner(model, [3, 5, 4, 7]):
        outputs += [model.move("REDUCE_MAX", x, [1, 2]), model.move("REDUCE_MIN", x, [-1], keepDims=True)]
        outputs += [model.apply("SUM", x, model.integers([1]), scale=0.11), model.mean(x, [1, 2])]
        for name, axis, to, code in (("ARG_MAX", -1, "int32", 2), ("ARG_MIN", 1, "int64", 4)):
            outputs.append(model.call(name, [x, model.integers([axis])], model.tensor(dtype=to), outputType=code))
    if not model.quantized:
        outputs.append(model.move("REDUCE_PROD", x, [0]))
    agree(model, *outputs)


@all_types
def test_joining_and_splitting(agree, dtype):
    model = Model(dtype, 5)
    _, x = outer_and_inner(model, [2, 6, 3, 5])
    halves = model.several("SPLIT", [model.integers(1), x], x, 2, numSplits=2)
    parts = model.several("SPLIT_V", [x, model.integers([1, -1, 2]), model.integers(-1)], x, 3, numSplits=3)
    planes = model.several("UNPACK", [x], x, 3, num=3, axis=2)
    outputs = [model.call("CONCATENATION", [halves[1], x, halves[0]], model.like(x), axis=1)]
    outputs.append(model.call("CONCATENATION", parts[::-1], model.like(x), axis=-1))
    outputs += [model.call("PACK", planes[::-1], model.like(x), valuesCount=3, axis=axis) for axis in (0, -1)]
    if dtype == "uint8":
        outputs.append(model.apply("CONCATENATION", x, model.input([2, 6, 3, 5]), axis=0))
    agree(model, *outputs, parts[1], planes[0])


@all_types
def test_moves(agree, dtype):
    model = Model(dtype, 6)
    x, inner = outer_and_inner(model, [2, 6, 4, 8])
    padding = [[0, 1], [2, 1], [0, 3], [1, 0]]
    value = model.like(inner)
    model.tensors[value].buffer = model.tensors[model.constant([])].buffer
    wide = model.move("EXPAND_DIMS", inner, -2)
    agree(
        model,
        model.move("TRANSPOSE", x, [2, 0, 3, 1]),
        model.move("PAD", inner, padding),
        model.call("PADV2", [inner, model.integers(padding), value], model.like(inner)),
        *(model.move("MIRROR_PAD", x, padding, mode=mode) for mode in (0, 1)),
        model.move("SLICE", inner, [1, 2, 0, 3], [1, -1, 3, 2]),
        model.move("STRIDED_SLICE", x, [0, -1, 1, 9], [9, 0, -1, 2], [1, -2, 1, -3], endMask=2),
        model.move("STRIDED_SLICE", inner, [-1, 3, 1], [0, 5, 2], [1, 1, 1], shrinkAxisMask=5, beginMask=2),
        model.move("STRIDED_SLICE", x, [0, 0, 1], [0, 0, 3], [1, 1, 1], newAxisMask=1, ellipsisMask=2),
        wide,
        model.move("SQUEEZE", wide, squeezeDims=[3]),
        model.move("GATHER", inner, [[3, 0], [5, 5]], axis=1),
        model.move("TILE", x, [2, 1, 3, 1]),
        model.move("BROADCAST_TO", wide, [2, 6, 4, 3, 8]),
        model.move("DEPTH_TO_SPACE", inner, blockSize=2),
        model.move("SPACE_TO_DEPTH", x, blockSize=2),
        batches := model.move("SPACE_TO_BATCH_ND", inner, [2, 3], [[1, 1], [0, 2]]),
        model.move("BATCH_TO_SPACE_ND", batches, [3, 2], [[0, 1], [1, 0]]),
        model.move("SPACE_TO_BATCH_ND", model.reshape(x, [2, 24, 8]), [5], [[1, 0]]),
    )


def test_shape_arithmetic_is_folded(agree):
    model = Model("float32")
    x = model.input([3, 4, 5])
    shape = model.call("SHAPE", [x], model.tensor(dtype="int32"), outType=2)
    bounds = [model.integers([n]) for n in (0, 1, 1)]
    batch = model.call("STRIDED_SLICE", [shape, *bounds], model.tensor(dtype="int32"), shrinkAxisMask=1)
    flat = model.call("PACK", [batch, model.integers(-1)], model.tensor([2], "int32"), valuesCount=2)
    filled = model.apply("FILL", shape, model.constant([]))
    agree(model, model.apply("RESHAPE", model.add(x, filled), flat))


@all_types
def test_resizing(agree, dtype):
    model = Model(dtype, 7)
    x, inner = outer_and_inner(model, [2, 5, 7, 3])
    grids = [{}, {"alignCorners": True}, {"halfPixelCenters": True}]
    agree(
        model,
        *(
            model.move("RELU", model.move(name, source, size, **grid))
            if size == [3, 1]
            else model.move(name, source, size, **grid)
            for name in ("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR")
            for grid in grids
            for source, size in ((x, [10, 14]), (inner, [13, 4]), (inner, [3, 1]))
        ),
    )


@all_types
def test_transposed_convolution(agree, dtype):
    model = Model(dtype, 8)
    x, inner = outer_and_inner(model, [1, 4, 5, 3])
    outputs = []
    for source, taps, stride, padding, size in (
        (x, (3, 3), (2, 2), "SAME", (8, 9)),
        (inner, (4, 2), (1, 3), "SAME", (4, 15)),
        (inner, (3, 5), (2, 1), "VALID", (9, 9)),
    ):
        weights, bias = model.weights(source, [5, *taps, 3], 0, gain=2)
        operands = [model.integers([1, *size, 5]), weights, source] + ([bias] if padding == "SAME" else [])
        options = {"strideH": stride[0], "strideW": stride[1], "padding": padding}
        outputs.append(
            model.apply("TRANSPOSE_CONV", *operands, activation="RELU" if source == x else "NONE", **options)
        )
    agree(model, *outputs)


@both_types
def test_batch_matmul(agree, dtype):
    model = Model(dtype, 9)
    x, inner = outer_and_inner(model, [2, 3, 5, 7])
    weights = model.tensor([7, 9], scale=0.01 if model.quantized else None, data=model.values([7, 9]))
    agree(
        model,
        model.apply("BATCH_MATMUL", inner, model.input([3, 7, 4]), scale=0.3),
        model.apply("BATCH_MATMUL", x, inner, scale=0.3, adjY=True),
        model.apply("BATCH_MATMUL", inner, x, scale=0.3, adjX=True),
        model.apply("BATCH_MATMUL", inner, weights, scale=0.1),
    )


def test_unsigned_layers(agree):
    model = Model("uint8", 10)
    x = model.conv(model.input([2, 9, 8, 3]), [19, 3, 3, 3], stride=(2, 1), activation="RELU6")
    y = model.conv(x, [1, 3, 3, 19], multiplier=1)
    pools = [model.pool(name, y, (3, 2), (1, 2), "SAME") for name in ("AVERAGE_POOL_2D", "MAX_POOL_2D")]
    agree(model, x, y, *pools, model.softmax(y), model.dense(y, [5, 19]))


def test_sixteen_bit_layers(agree):
    model = Model("int16", 11)
    x = model.conv(model.input([2, 9, 8, 3]), [19, 3, 3, 3], stride=(2, 1), activation="RELU6")
    y = model.conv(x, [1, 3, 3, 19], multiplier=1)
    pools = [model.pool(name, y, (3, 2), (1, 2), "SAME") for name in ("AVERAGE_POOL_2D", "MAX_POOL_2D")]
    weights, bias = model.weights(y, [2, 2, 2, 19], 0)
    spread = model.apply("TRANSPOSE_CONV", model.integers([2, 10, 16, 2]), weights, y, bias, strideH=2, strideW=2)
    resized = [model.move(name, y, [7, 11]) for name in ("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR")]
    agree(model, x, y, *pools, spread, *resized, model.mean(y, [1, 2]))


def test_sixteen_bit_functions(agree):
    model = Model("int16", 12)
    x, y = model.input([256, 61], scale=0.0004), model.input([61])
    outputs = [model.call(name, [source], model.fraction()) for name in ("LOGISTIC", "TANH") for source in (x, y)]
    outputs += [model.apply(name, x, y, scale=0.2) for name in ("ADD", "SUB", "MUL")]
    outputs += [model.apply(name, x) for name in ("RELU", "RELU6", "ABS")] + [model.apply("LEAKY_RELU", x, alpha=0.3)]
    narrow = model.call("QUANTIZE", [x], model.tensor(dtype="int8", scale=0.1, zero_point=3))
    real = model.call("DEQUANTIZE", [x], model.tensor(dtype="float32"))
    outputs += [narrow, real, model.apply("QUANTIZE", narrow), model.apply("QUANTIZE", real)]
    agree(model, *outputs, model.softmax(x), model.softmax(y, beta=0.3))


def test_half_weights(agree):
    model = Model("float32")
    weights = model.apply("DEQUANTIZE", model.tensor([4, 9], "float16", data=model.values([4, 9]) ** 5 / 100))
    agree(model, model.apply("FULLY_CONNECTED", model.input([3, 9]), weights, -1))
