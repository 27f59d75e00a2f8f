"""Quantised functions, indexing, volumes and streams, against LiteRT's reference kernels."""

import numpy as np
import pytest
from tflite_builder import Model, assert_agrees, assert_same, reference

from scripts.litert import LiteRt

COMPARISONS = ["EQUAL", "NOT_EQUAL", "LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL"]


def inner(model, x):
    """A tensor that a target may keep unsigned."""
    return model.move("REVERSE_V2", x, [0])


def every_value(dtype):
    return np.arange(np.iinfo(dtype).min, np.iinfo(dtype).max + 1, dtype=dtype)


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
def test_every_pair_of_bytes_compares(tenon, dtype):
    model = Model(dtype)
    a, b = model.input([256, 1]), model.input([1, 256])
    fine = model.input([1, 256], scale=0.001, zero_point=3)
    tests = [
        model.call(name, [inner(model, a), x], model.tensor(dtype="bool")) for name in COMPARISONS for x in (b, fine)
    ]
    chosen = model.call("SELECT_V2", [tests[4], inner(model, a), a], model.like(a))
    values = every_value(dtype)
    inputs = [values[:, None], values[None], values[None]]
    assert_agrees(tenon, model, [*tests, model.move("REVERSE_V2", chosen, [1])], inputs=inputs)


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
def test_division(tenon, dtype):
    """TFLite's own shift overflows for the smallest quotients, so those are checked against real division."""
    model = Model(dtype)
    middle = model.middle
    a, b = (
        model.input([256, 1], scale=0.05, zero_point=middle + 9),
        model.input([1, 255], scale=0.02, zero_point=middle),
    )
    y = model.call("DIV", [a, b], model.tensor(scale=0.04, zero_point=middle - 5))
    values = every_value(dtype)
    inputs = [values[:, None], values[values != middle][None]]
    actual = tenon.run(tenon.write_bytes("model.tflite", model.bytes(y)), inputs)
    dividend, divisor = inputs[0].astype(int) - middle - 9, inputs[1].astype(int) - middle
    real = np.clip(dividend * 0.05 / (divisor * 0.02) / 0.04 + middle - 5, values[0], values[-1])
    assert np.abs(actual - real).max() < 0.51
    is_sound = 4 * np.abs(dividend) > np.abs(divisor) // 8
    assert_same(actual[is_sound], reference(model.bytes(y), inputs)[0][is_sound])


@pytest.mark.parametrize("dtype", ["int8", "uint8", "float32"])
def test_normalizations(tenon, dtype):
    model = Model(dtype, 1)
    outputs = []
    for shape, scale in (([300, 2], 0.01), ([40, 11], 0.07), ([9, 500], 0.03), ([50, 7], 0.24), ([50, 3], 3)):
        x = model.input(shape, scale=scale, zero_point=model.middle + 7) if model.quantized else model.input(shape)
        logs = model.tensor(scale=1 / 16, zero_point=model.middle + 127) if model.quantized else model.tensor()
        outputs.append(model.call("LOG_SOFTMAX", [inner(model, x)], logs))
        outputs.append(model.call("L2_NORMALIZATION", [inner(model, x)], model.fraction(True)))
    assert_agrees(tenon, model, outputs)


def test_functions_of_bytes(tenon):
    model = Model("int8", 2)
    x = model.input([7, 60])
    wide = model.call("SOFTMAX", [x], model.tensor(dtype="int16", scale=2**-16, zero_point=-32768), beta=1.0)
    widest = model.call("QUANTIZE", [wide], model.tensor(dtype="int32", scale=2**-28 * 1.3, zero_point=11))
    back = model.call("QUANTIZE", [widest], model.tensor(scale=1 / 300, zero_point=-100))
    assert_agrees(tenon, model, [model.apply("ELU", x), wide, widest, back])


@pytest.mark.parametrize("target", ["host", "c"])
def test_functions_of_every_sixteen_bit_value(tenon, target):
    model = Model("int16", 3)
    x = model.input([256, 256], scale=0.00013)
    size = model.apply("ABS", x)
    outputs = [model.apply("EXP", x, scale=0.5), model.apply("EXP", x), model.apply("LOG", size)]
    outputs += [model.apply("RSQRT", size), *(model.apply("GELU", x, approximate=flag) for flag in (False, True))]
    assert_agrees(tenon, model, outputs, target, inputs=[every_value("int16").reshape(256, 256)])


@pytest.mark.parametrize("target", ["host", "c"])
def test_sixteen_bit_attention(tenon, target):
    model = Model("int16", 4)
    q, k = model.input([2, 3, 5, 17]), model.input([3, 9, 17])
    scores = model.apply("BATCH_MATMUL", q, k, scale=2, adjY=True)
    mask = model.tensor([5, 9], "bool", data=np.tri(5, 9))
    floor = model.like(scores)
    model.tensors[floor].buffer = model.tensors[model.tensor(data=-32768)].buffer
    masked = model.call("SELECT_V2", [mask, scores, floor], model.like(scores))
    y = model.apply("BATCH_MATMUL", model.softmax(masked, beta=0.1), k)
    assert_agrees(tenon, model, [scores, y, model.apply("BATCH_MATMUL", k, k, scale=2, adjX=True)], target)


@pytest.mark.parametrize("dtype", ["int8", "float32"])
def test_indexing(tenon, dtype):
    model, random = Model(dtype, 5), np.random.default_rng(0)
    x = model.input([2, 3, 5, 4])
    rows, pairs, lengths = (model.input(shape, dtype="int32") for shape in ([2, 3, 2], [4, 1, 2], [5]))
    inputs = [random.permutation(120).astype(dtype).reshape(2, 3, 5, 4)]
    inputs += [random.integers(0, top, shape, np.int32) for top, shape in ((4, [2, 3, 2]), (2, [4, 1, 2]), (4, 5))]
    outputs = [
        model.call("GATHER", [x, rows], model.like(x), axis=axis, batchDims=shared)
        for axis, shared in ((2, 1), (2, 2), (-1, 1), (3, -1))
    ]
    outputs.append(model.call("GATHER_ND", [inner(model, x), pairs], model.like(x)))
    updates = model.call("GATHER_ND", [x, pairs], model.like(x))
    outputs.append(model.call("SCATTER_ND", [pairs, updates, model.integers([3, 2, 5, 4])], model.like(x)))
    outputs += model.several("TOPK_V2", [x, model.integers(3)], x, 2)
    model.tensors[outputs[-1]] = model.tensors[model.tensor(dtype="int32")]
    outputs += [model.call("MATRIX_DIAG", [x], model.like(x))]
    outputs += [model.call("MATRIX_SET_DIAG", [x, model.move("REDUCE_MAX", x, [2])], model.like(x))]
    if not model.quantized:
        on, off = model.tensor(data=3), model.tensor(data=-1)
        outputs += [model.apply("ONE_HOT", rows, model.integers(3), on, off, axis=axis) for axis in (-1, 1)]
        outputs += [model.apply("REVERSE_SEQUENCE", x, lengths, seqDim=time, batchDim=2) for time in (1, 3)]
        outputs.append(
            model.apply("SPARSE_TO_DENSE", model.integers([[0, 1], [2, 0]]), model.integers([3, 2]), on, off)
        )
        outputs.append(model.apply("SEGMENT_SUM", x, model.tensor([2], "int32", data=[0, 1])))
        numbers = model.call("SUB", [lengths, model.integers(1)], model.tensor(dtype="int32"))
        for kind in ("SUM", "PROD", "MAX", "MIN"):
            data = model.move("TRANSPOSE", x, [2, 0, 1, 3])
            outputs.append(model.apply(f"UNSORTED_SEGMENT_{kind}", data, numbers, model.integers(4)))
    assert_agrees(tenon, model, outputs, inputs=inputs)


def test_a_position_outside_its_batch_is_an_error(tenon):
    model = Model("float32")
    x, rows = model.input([2, 3]), model.input([2, 1], dtype="int32")
    path = tenon.write_bytes("model.tflite", model.bytes(model.apply("GATHER", x, rows, axis=1, batchDims=1)))
    np.save(tenon.folder / "x.npy", model.values([2, 3]))
    np.save(tenon.folder / "rows.npy", np.array([[3], [0]], np.int32))
    assert (
        "position"
        in tenon("run", path, "--input", "x.npy", "--input", "rows.npy", "--output", "y.npy", status=1).stderr
    )


def test_functions_of_floats(tenon):
    model = Model("float32", 6)
    x, other = model.input([2, 5, 6, 7]), model.input([2, 5, 6, 7])
    whole, other_whole = model.apply("FLOOR", x), model.apply("FLOOR", other)
    outputs = [model.apply("ADD_N", x, other, whole), model.apply("ZEROS_LIKE", x), model.apply("SIGN", whole)]
    outputs += [model.apply("ATAN2", x, other), model.apply("ATAN2", whole, other_whole)]
    for axis, exclusive, reverse in ((1, False, False), (-1, True, False), (2, True, True)):
        outputs.append(model.apply("CUMSUM", x, model.integers(axis), exclusive=exclusive, reverse=reverse))
    outputs.append(model.pool("L2_POOL_2D", x, (3, 2), (2, 1), "SAME", "RELU_N1_TO_1"))
    outputs.append(model.apply("FAKE_QUANT", x, min=-1.1, max=2.0, numBits=5))
    outputs.append(model.call("BUCKETIZE", [whole], model.tensor(dtype="int32"), boundaries=[-1.0, 0.5, 2.0]))
    above = model.call("GREATER", [x, other], model.tensor(dtype="bool"))
    for name, keeps in (("REDUCE_ANY", True), ("REDUCE_ALL", False)):
        outputs.append(model.call(name, [above, model.integers([0])], model.tensor(dtype="bool"), keepDims=keeps))
    outputs.append(model.apply("RANGE", *(model.tensor(data=value) for value in (2, -1.2, -0.5))))
    a, b = (model.call("CAST", [value], model.tensor(dtype="int32")) for value in (x, other))
    outputs += [model.call(name, [a, b], model.tensor(dtype="int32")) for name in ("BITWISE_XOR", "RIGHT_SHIFT")]
    outputs.append(model.call("RANK", [x], model.tensor(dtype="int32")))
    shapes = [model.integers([3, 1, 5]), model.integers([4, 1])]
    assert_agrees(tenon, model, [*outputs, model.call("BROADCAST_ARGS", shapes, model.tensor(dtype="int32"))])


def test_local_response_normalization(tenon):
    """The reference kernel's window is a channel short. TensorFlow and LiteRT's usual kernel have all of it."""
    model = Model("float32")
    y = model.apply("LOCAL_RESPONSE_NORMALIZATION", model.input([2, 3, 2, 7]), radius=2, bias=1.5, alpha=0.3, beta=0.75)
    path, inputs = tenon.write_bytes("model.tflite", model.bytes(y)), model.random_inputs()
    assert_same(tenon.run(path, inputs), LiteRt(path.read_bytes(), reference=False).run(*inputs)[0])


def test_volumes(tenon):
    model = Model("float32", 7)
    x, outputs = model.input([2, 5, 4, 6, 3]), []
    for padding, strides, dilations, size in (
        ("SAME", (2, 1, 3), (1, 1, 1), (9, 4, 17)),
        ("VALID", (1, 2, 1), (2, 1, 2), (9, 8, 10)),
    ):
        options = {f"stride{axis}": step for axis, step in zip("DHW", strides, strict=True)}
        options |= {f"dilation{axis}Factor": step for axis, step in zip("DHW", dilations, strict=True)}
        options |= {"padding": padding, "activation": "RELU" if padding == "SAME" else "NONE"}
        w, turned = (model.tensor(shape, data=model.values(shape) / 9) for shape in ([3, 2, 3, 3, 4], [3, 2, 3, 4, 3]))
        outputs.append(model.apply("CONV_3D", x, w, model.constant([4]), **options))
        shape = model.integers([2, *size, 4])
        outputs.append(model.apply("CONV_3D_TRANSPOSE", shape, turned, x, model.constant([4]), **options))
    assert_agrees(tenon, model, outputs)


@pytest.mark.parametrize(("dtype", "rank", "memory"), [("int8", 2, 5), ("int8", 1, 1), ("float32", 3, 4)])
def test_svdf_remembers(tenon, dtype, rank, memory):
    model = Model(dtype, 8)
    x, filters = model.input([2, 11]), 7 * rank
    features, _ = model.weights(x, [filters, 11], 0, per_channel=False)
    if model.quantized:
        time = model.tensor(
            [filters, memory], "int16", 0.0001, data=model.random.integers(-4000, 4000, [filters, memory])
        )
        state = model.tensor([2, filters * memory], "int16", 0.0003)
        bias = model.tensor([7], "int32", 3e-8, data=model.random.integers(-(10**7), 10**7, 7))
    else:
        time, state, bias = model.constant([filters, memory]), model.tensor([2, filters * memory]), -1
    model.tensors[state].isVariable = True
    content = model.bytes(model.apply("SVDF", x, features, time, bias, state, rank=rank, activation="RELU"))
    stream = model.values([9, 2, 11])
    expected = LiteRt(content, reference=True).run_stack(stream)
    assert len(np.unique(expected)) > 20
    assert_same(tenon.run(tenon.write_bytes("model.tflite", content), [stream]), expected)


@pytest.mark.parametrize("dtype", ["int8", "int16"])
def test_quantized_products(tenon, dtype):
    model = Model(dtype, 9)
    x = model.input([2, 20, 3])
    outputs = [
        model.apply("REDUCE_PROD", x, model.integers(axes), scale=scale, keepDims=keeps)
        for axes, scale, keeps in (([-1], 0.5, False), ([2, 0, 0], 60, True))
    ]
    assert_agrees(tenon, model, outputs, "c")
