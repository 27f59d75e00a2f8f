"""Weights that a model stores in fewer bits stay that small, and give what the floats that they stand for give."""

import ctypes
import json
import re

import ml_dtypes
import numpy as np
import onnx
import onnxruntime
import pytest
from ai_edge_litert import schema_py_generated as schema
from onnx_builder import check_against_runtime, normal, parse, save
from tflite_builder import Model, reference

WINDOW = {"strideH": 1, "strideW": 1, "padding": "SAME"}


def constant_bytes(tenon, path, *options):
    tenon("build", path, "-o", "out", "--name", "m", *options)
    return json.loads((tenon.folder / "out/m.json").read_text())["constant_bytes"]


def assert_close(actual, expected, share=2e-5):
    for number, (ours, theirs) in enumerate(zip(actual, expected, strict=True)):
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=share * np.abs(theirs).max(), err_msg=f"output {number}")


def stored_network(storage, as_floats=False):
    """Each operator that a converter gives stored weights. Returns the model, its inputs and its weights' count."""
    model, counts = Model("float32", seed=5), []

    def weights(shape, axis=None):
        counts.append(np.prod(shape))
        most = 7 if storage == "int4" else 127
        steps = model.random.integers(-most, most + 1, shape)
        scale = model.random.uniform(0.1, 0.2, 1 if axis is None else shape[axis]).astype(np.float32) / most
        real = steps.astype(np.float32) * scale.reshape([-1 if i == axis else 1 for i in range(len(shape))])
        if as_floats:
            return model.tensor(shape, data=real.astype(np.float16) if storage == "float16" else real)
        if storage == "float16":
            return model.apply("DEQUANTIZE", model.tensor(shape, "float16", data=real))
        if storage == "int8":
            return model.tensor(shape, "int8", scale, axis=axis or 0, data=steps)
        nibbles = np.append(steps & 15, [0] * (steps.size % 2)).astype(np.uint8)
        tensor = model.tensor(shape, "uint8", scale, axis=axis or 0, data=nibbles[::2] | nibbles[1::2] << 4)
        model.tensors[tensor].type = schema.TensorType.INT4
        return tensor

    def zeros(*shape):
        return model.tensor(shape, data=np.zeros(shape))

    x, rows, ids = model.input([1, 5, 6, 17]), model.input([2, 3, 35]), model.input([3], dtype="int32")
    outputs = [
        model.apply("CONV_2D", x, weights([19, 3, 3, 17], 0), model.constant([19]), activation="RELU", **WINDOW),
        model.apply("DEPTHWISE_CONV_2D", x, weights([1, 3, 5, 34], 3), zeros(34), depthMultiplier=2, **WINDOW),
        model.apply("TRANSPOSE_CONV", model.integers([1, 5, 6, 8]), weights([8, 2, 3, 17], 0), x, **WINDOW),
        model.apply("FULLY_CONNECTED", rows, weights([33, 35], 0), model.constant([33])),
        model.apply("FULLY_CONNECTED", x, weights([16, 510]), -1),
        model.apply("BATCH_MATMUL", rows, weights([35, 24])),
        model.apply("BATCH_MATMUL", rows, weights([2, 16, 35]), adjY=True),
        model.apply("EMBEDDING_LOOKUP", ids, weights([40, 21], 0)),
    ]
    gates = [weights([16, 35]) for _ in range(4)] + [weights([16, 16]) for _ in range(4)]
    biases, states = [model.constant([16]) for _ in range(4)], [model.tensor([2, 16]) for _ in range(2)]
    for state in states:
        model.tensors[state].isVariable = True
    operands = [rows, *gates, -1, -1, -1, *biases, -1, -1, *states]
    outputs.append(model.apply("UNIDIRECTIONAL_SEQUENCE_LSTM", *operands, activation="TANH"))
    inputs = [*model.random_inputs()[:2], np.array([39, 0, 7], np.int32)]
    return model.bytes(*outputs), inputs, sum(counts)


@pytest.mark.parametrize(
    ("storage", "target"),
    [
        *[("int8", target) for target in ("host", "cortex-m4")],
        *[("float16", target) for target in ("c", "cortex-m55")],
        *[("int4", target) for target in ("host", "cortex-m0")],
    ],
)
def test_tflite_weights_stay_stored(tenon, storage, target):
    content, inputs, count = stored_network(storage)
    (tenon.folder / "model.tflite").write_bytes(content)
    expected = reference(stored_network(storage, as_floats=True)[0], inputs)
    actual = tenon.run("model.tflite", inputs, "--target", target, outputs=len(expected))
    assert_close(actual, expected, 1e-4 if storage == "int8" else 2e-5)  # whose data may be rounded to 16 bits
    stored_bytes = count * {"float16": 2, "int8": 1, "int4": 0.5}[storage]
    padding = 1.3 if target.startswith(("cortex", "c")) else 1.7  # to whole vectors of these few channels
    assert constant_bytes(tenon, "model.tflite", "--target", target) < padding * stored_bytes + 2000


@pytest.mark.parametrize(
    "name",
    [
        "refused/dynrange_dense.tflite",
        "refused/dynrange_depthwise.tflite",
        "transformers/cast_bfloat16.onnx",
        "transformers/dequantize_int4.onnx",
    ],
)
def test_files_from_converters(tenon, shared, name):
    path = shared / "faults" / name
    x, expected = (np.load(path.with_suffix(f".{kind}.npy")) for kind in ("input", "expected"))
    assert_close([tenon.run(path, [x])], [expected], 2e-2 if "dynrange" in name else 1e-4)
    assert constant_bytes(tenon, path) < path.stat().st_size


@pytest.mark.parametrize("target", ["host", "c", "cortex-m55"])
@pytest.mark.parametrize(("name", "dtype"), [("f16", np.float16), ("bf16", ml_dtypes.bfloat16)])
def test_every_half_is_widened_and_rounded_as_numpy_does(tenon, name, dtype, target):
    halves = np.arange(65536, dtype=np.uint16).view(dtype)
    wide = halves.astype(np.float32)
    with np.errstate(all="ignore"):
        ties = wide[:-1] / 2 + wide[1:] / 2
        x = np.concatenate([ties, np.nextafter(ties, np.float32(0)), np.nextafter(ties, np.float32("inf"))])[::5]
        expected = x.astype(dtype).astype(np.float32)
    path = tenon.write(
        "halves.tn",
        f"""kernel halves(h: {name}[65536], x: f32[{x.size}]) -> (wide: f32[65536], narrow: {name}[{x.size}]) {{
              wide[i] = f32(h[i])
              narrow[i] = {name}(x[i])
            }}""",
    )
    ours, narrow = tenon.run(path, [halves, x], "--target", target, outputs=2)
    np.testing.assert_array_equal(ours, wide)
    np.testing.assert_array_equal(narrow.view(dtype).astype(np.float32), expected)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_onnx_halves_stay_stored_through_moves(tenon, dtype):
    graph = """(float[1, 16, 6, 6] x) => (float[] y) {
        wide = Cast <to = 1> (w)
        image = Conv (x, wide)
        flat = Flatten (image)
        wide_matrix = Cast <to = 1> (matrix)
        y = MatMul (flat, wide_matrix)
    }"""
    stored = {"w": normal(16, 16, 3, 3).astype(dtype), "matrix": normal(256, 32).astype(dtype)}
    path = save(tenon, graph, **stored)
    check_against_runtime(tenon, path, [normal(1, 16, 6, 6)])
    assert constant_bytes(tenon, path) == sum(array.nbytes for array in stored.values())


@pytest.mark.parametrize(
    ("dtype", "axis", "block"), [("int4", 0, 32), ("uint4", 0, 16), ("int4", 1, 16), ("int8", 0, 24)]
)
def test_blocks_of_dequantize_linear(tenon, dtype, axis, block):
    dtype, random, shape = np.dtype(dtype), np.random.default_rng(block), [80, 48]
    blocks = [-(-size // block) if i == axis else size for i, size in enumerate(shape)]
    limits = ml_dtypes.iinfo(dtype)
    w, zero = (random.integers(limits.min, limits.max + 1, size).astype(dtype) for size in (shape, blocks))
    graph = f"""(float[5, 80] x, int64[2] ids) => (float[] y, float[] rows) {{
        wide = DequantizeLinear <axis = {axis}, block_size = {block}> (w, scale{", zero" if block == 16 else ""})
        y = MatMul (x, wide)
        rows = Gather (wide, ids)
    }}"""
    path = save(tenon, graph, w=w, scale=normal(*blocks), zero=zero)
    check_against_runtime(tenon, path, [normal(5, 80), np.array([79, 3])])
    assert constant_bytes(tenon, path) < 2 * w.size * limits.bits / 8 + 10 * zero.size  # packed, and as a table


def with_runtime_operators(tenon, graph, **constants):
    model = parse(graph, **constants)
    model.opset_import.append(onnx.helper.make_opsetid("com.microsoft", 1))
    (tenon.folder / "model.onnx").write_bytes(model.SerializeToString())
    return tenon.folder / "model.onnx"


@pytest.mark.parametrize(("dtype", "zero_points"), [("int8", 0), ("uint8", 1), ("int8", 37)])
def test_dynamically_quantised_products_multiply_bytes(tenon, dtype, zero_points):
    graph = """(float[2, 5, 70] x) => (int32[] total, float[] y) {
        bytes, step, zero = DynamicQuantizeLinear (x)
        total = MatMulInteger (bytes, w, zero, w_zero)
        y = com.microsoft.DynamicQuantizeMatMul (x, w, scale, w_zero, bias)
    }"""
    random, limits = np.random.default_rng(zero_points), np.iinfo(dtype)
    w = random.integers(limits.min // 2, limits.max // 2, (70, 37), dtype)  # ONNX Runtime's sums saturate without VNNI
    w_zero = random.integers(0, 60, zero_points if zero_points > 1 else (), dtype) * np.array(zero_points > 0, dtype)
    path = with_runtime_operators(
        tenon, graph, w=w, w_zero=w_zero, scale=np.abs(normal(*w_zero.shape)), bias=normal(37)
    )
    check_against_runtime(tenon, path, [normal(2, 5, 70)])
    for target, instruction in [("x86-64-v4-vnni", "dot4_u8_i8"), ("aarch64", "dot4_i8")]:
        text = tenon("show", path, "--stage", "scheduled", "--target", target).stdout
        assert len(re.findall(f"^# used: .*{instruction}", text, re.MULTILINE)) == 2
    assert constant_bytes(tenon, path, "--target", "x86-64-v4-vnni") < 1.9 * w.size


def test_a_batch_of_open_sequences_is_one_matrix_of_bytes(tenon):
    graph = "(uint8[B, T, 70] x, uint8 zero) => (int32[] y) { y = MatMulInteger (x, w, zero, w_zero) }"
    random, sizes = np.random.default_rng(0), ["--dim", "B=1..4", "--dim", "T=1..9"]
    path = save(tenon, graph, w=random.integers(-64, 64, (70, 37), np.int8), w_zero=np.int8(3))
    check_against_runtime(tenon, path, [random.integers(0, 256, (3, 5, 70), np.uint8), np.array(9, np.uint8)], *sizes)
    assert "a: i8[B_T, 70]" in tenon("show", path, "--stage", "loops", *sizes).stdout


@pytest.mark.parametrize(("dtype", "groups", "zero_points"), [("uint8", 1, ()), ("int8", 1, (24,)), ("uint8", 24, ())])
def test_dynamically_quantised_convolutions(tenon, dtype, groups, zero_points):
    graph = f"""(uint8[1, 24, 6, 7] x, uint8 zero) => (int32[] y) {{
        y = ConvInteger <pads = [1, 1, 1, 0], strides = [1, 2], group = {groups}> (x, w, zero, w_zero)
    }}"""
    random, limits = np.random.default_rng(groups), np.iinfo(dtype)
    shapes = (24, 24 // groups, 3, 3), zero_points
    w, w_zero = (random.integers(limits.min, limits.max, shape, dtype, endpoint=True) for shape in shapes)
    x, path = random.integers(0, 256, (1, 24, 6, 7), np.uint8), save(tenon, graph, w=w, w_zero=w_zero)
    padded = np.pad(x[0].astype(np.int32) - 201, [(0, 0), (1, 1), (1, 0)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (1, 2))[:, :, ::2]
    centred = w.astype(np.int32) - w_zero.reshape(-1, 1, 1, 1)
    expected = np.einsum("chwrs,ocrs->ohw" if groups == 1 else "ohwrs,ocrs->ohw", windows, centred)
    np.testing.assert_array_equal(tenon.run(path, [x, np.array(201, np.uint8)])[0], expected)
    if groups == 1:
        text = tenon("show", path, "--stage", "scheduled", "--target", "x86-64-v3").stdout
        assert re.search("^# used.*: .*dot2_i16", text, re.MULTILINE)


@pytest.mark.parametrize(("least", "most", "is_used"), [(-64, 64, True), (-65, 64, False), (-64, 65, False)])
def test_weights_of_seven_bits_get_a_faster_dot_product(tenon, least, most, is_used):
    graph = "(uint8[7, 70] x) => (int32[] y) { y = MatMulInteger (x, w) }"
    w = np.random.default_rng(0).integers(least, most, (70, 37), np.int8, endpoint=True)
    w[:, 0], w[:, 1] = least, most
    x = np.random.default_rng(1).integers(0, 256, (7, 70), np.uint8)
    x[0] = 255
    path = save(tenon, graph, w=w)
    np.testing.assert_array_equal(tenon.run(path, [x], "--target", "x86-64-v3"), x.astype(np.int32) @ w)
    text = tenon("show", path, "--stage", "scheduled", "--target", "x86-64-v3").stdout
    assert bool(re.search("^# used: .*dot4_u8_i7", text, re.MULTILINE)) == is_used
    if is_used:
        tenon("verify", tenon.write("again.tn", text), "--target", "x86-64-v3")
        wrong = tenon.write("wrong.tn", text.replace("within 64", "within 63"))
        refusal = tenon("build", wrong, "-o", "out", "--target", "x86-64-v3", status=1).stderr
        assert "must be a constant whose elements are from -63 to 63" in refusal
        plain = tenon.write("plain.tn", text.replace(" within 64", ""))
        assert "the range differs" in tenon("build", plain, "-o", "out", "--target", "x86-64-v3", status=1).stderr


@pytest.mark.parametrize(
    ("weights", "target", "bits", "error", "instruction"),
    [
        ("f16", "host", 16, 4e-4, None),
        ("int8", "x86-64-v3", 8.3, 1e-2, "dot2_i16_i8"),
        ("int4", "x86-64-v3", 4.5, 0.1, "dot32_i8_u4"),
        ("int4", "aarch64", 4.5, 0.1, "dot8_i8_u4"),
        ("int4", "c", 4.5, 0.1, None),
    ],
)
def test_weights_option(tenon, weights, target, bits, error, instruction):
    w, x = normal(160, 48), normal(7, 160)
    x[1], x[2] = 0, x[2] * 1e-20
    x[3, 5], x[4, 9] = 300, np.nan
    path = save(tenon, "(float[7, 160] x) => (float[] y) { y = MatMul (x, w) }", w=w)
    options = "--weights", weights, "--target", target
    y, exact_data = tenon.run(path, [x], *options), tenon.run(path, [x], *options, "--strict-fp")
    assert np.isnan(y[4]).all() and not y[1].any()
    for row in 0, 2, 3, 5, 6:
        expected = x[row].astype(np.float64) @ w
        assert np.linalg.norm(y[row] - expected) < error * np.linalg.norm(expected)
        assert np.linalg.norm(y[row] - exact_data[row].astype(np.float64)) < error / 4 * np.linalg.norm(expected)
    assert constant_bytes(tenon, path, *options) <= w.size * bits / 8
    if instruction:
        text = tenon("show", path, "--stage", "scheduled", *options).stdout
        assert re.search(f"^# used.*: .*{instruction}", text, re.MULTILINE)
        tenon("verify", tenon.write("again.tn", text), "--target", target)


@pytest.mark.parametrize(
    ("bits", "block", "terms", "has_zero_points", "level"),
    [(4, 32, 96, False, 0), (4, 16, 40, True, 0), (4, 64, 128, True, 4), (8, 32, 64, True, 0)],
)
def test_matmul_of_blocks(tenon, bits, block, terms, has_zero_points, level):
    random, blocks = np.random.default_rng(block), -(-terms // block)
    graph = f"""(float[2, 3, {terms}] x) => (float[] y) {{
        y = com.microsoft.MatMulNBits <K = {terms}, N = 21, bits = {bits}, block_size = {block},
            accuracy_level = {level}>
            (x, w, scale{", zero" * has_zero_points})
    }}"""
    w = random.integers(0, 256, (21, blocks, block * bits // 8), np.uint8)
    zero = random.integers(0, 256, (21, -(-blocks * bits // 8)), np.uint8)
    path, x = with_runtime_operators(tenon, graph, w=w, scale=normal(21, blocks), zero=zero), normal(2, 3, terms)
    expected = onnxruntime.InferenceSession(path).run(None, {"x": x})
    assert_close([tenon.run(path, [x])], expected, 1e-2 if level else 2e-5)


def test_constants_mapped_from_their_file(tenon):
    w, x, y = normal(600, 512), normal(1, 600), np.zeros((1, 512), np.float32)
    tenon("build", save(tenon, "(float[1, 600] x) => (float[] y) { y = MatMul (x, w) }", w=w), "-o", "out")
    tenon.tool("cc", "-DMODEL_MAP_CONSTANTS", "-Wall", "-Werror", "-shared", "-fPIC", "out/model.c", "-o", "small.so")
    assert (tenon.folder / "small.so").stat().st_size < w.nbytes / 4
    library, constants = ctypes.CDLL(tenon.folder / "small.so"), np.memmap(tenon.folder / "out/model.c.bin", mode="r")
    for address, status in (None, -1), (constants.ctypes.data + 4, -1), (constants.ctypes.data + 64, -3):
        ctypes.c_void_p.in_dll(library, "model_constants").value = address
        assert library.model_run(x.ctypes, y.ctypes, None) == status
    ctypes.c_void_p.in_dll(library, "model_constants").value = constants.ctypes.data
    assert library.model_run(x.ctypes, y.ctypes, None) == 0
    assert_close([y], [x @ w])


def test_float16_in_tvm_scripts():
    from tenon import tvm
    from tenon.tvm import relay, te

    a, b = normal(5, 24).astype(np.float16), normal(9, 24).astype(np.float16)
    left, right = te.placeholder(a.shape, "float16"), te.placeholder(b.shape, "float16")
    k = te.reduce_axis((0, 24))
    wide = te.compute((5, 9), lambda i, j: te.sum(left[i, k].astype("float32") * right[j, k].astype("float32"), k))
    halves = te.compute(a.shape, lambda i, j: left[i, j] * right[i, j] + tvm.tir.const(0.1, "float16"))
    results = tvm.nd.empty((5, 9)), tvm.nd.empty(a.shape, "float16")
    tvm.build(te.create_prim_func([left, right, wide, halves]), target="llvm")(*map(tvm.nd.array, (a, b)), *results)
    expected = a.astype(np.float32) @ b.T.astype(np.float32)
    assert_close([results[0].numpy()], [expected])
    np.testing.assert_array_equal(results[1].numpy(), a * b[:5] + np.float16(0.1))

    x = relay.var("x", shape=a.shape, dtype="float16")
    module = tvm.IRModule.from_expr(relay.Function([x], relay.nn.relu(relay.nn.dense(x, relay.const(b)))))
    y = relay.create_executor("graph", module, tvm.cpu(), "llvm").evaluate()(a).numpy()
    assert y.dtype == np.float16
    assert_close([y], [np.maximum(expected, 0)], 4e-3)


def test_nibbles_must_be_constants(tenon):
    path = tenon.write("k.tn", "kernel k(a: i4[8]) -> (b: i32[8]) { for i4 < 8 { b[i4] = i32(a[i4]) } }")
    assert "`a` is i4, but only constants can have 4 bits" in tenon("build", path, "-o", "out", status=1).stderr
    path = tenon.write("k.tn", "kernel k(a: i4[8]) -> (b: i32[8]) { b[i] = i32(a[i] + a[i]) }")
    assert "`+` does not apply to i4; widen it first" in tenon("build", path, "-o", "out", status=1).stderr
