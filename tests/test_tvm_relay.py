"""tenon.tvm's graphs, against NumPy."""

import tarfile

import numpy as np
import pytest
from tflite_builder import assert_same, reference, residual_network

from tenon import tvm
from tenon.tvm import relay
from tenon.tvm.relay import const, nn

RNG = np.random.default_rng(0)


def values(*shape):
    return RNG.uniform(-1, 1, shape).astype("float32")


IMAGE, FILTERS, MATRIX, VECTOR = values(2, 4, 6, 5), values(6, 2, 3, 3), values(7, 5), values(4)
CHANNEL = VECTOR.reshape(4, 1, 1)


def windows(fill, size=(3, 3)):
    padded = np.pad(IMAGE, [(0, 0), (0, 0), (1, 1), (1, 1)], constant_values=fill)
    return np.lib.stride_tricks.sliding_window_view(padded, size, (2, 3))


def softmax(x, axis):
    return np.exp(x) / np.exp(x).sum(axis, keepdims=True)


def to_last(x):
    return relay.transpose(x, (0, 2, 3, 1))


def evaluate(expr, *inputs):
    return relay.create_executor("graph", tvm.IRModule.from_expr(expr), tvm.cpu(), "c").evaluate()(*inputs)


GROUPS = windows(0).reshape(2, 2, 2, 6, 5, 3, 3), FILTERS.reshape(2, 3, 2, 3, 3)
ROWS = np.lib.stride_tricks.sliding_window_view(np.pad(IMAGE.reshape(12, 4, 5), [(0, 0), (0, 0), (2, 0)]), 3, 2)
PADDED = np.pad(IMAGE, [(0, 0), (0, 0), (1, 1), (1, 1)])
BEYOND = np.lib.stride_tricks.sliding_window_view(
    np.pad(PADDED, [(0, 0), (0, 0), (0, 1), (0, 0)], constant_values=np.nan), (3, 3), (2, 3)
)
LAST_POSITIVE = np.int32([np.flatnonzero(IMAGE[:, :, row] > 0)[-1] for row in range(6)])
OPERATORS = [
    (lambda x: nn.relu(nn.bias_add(x, const(VECTOR))) * x - const(1.0), np.maximum(IMAGE + CHANNEL, 0) * IMAGE - 1),
    (lambda x: nn.dense(x, const(MATRIX), units=7), IMAGE @ MATRIX.T),
    (lambda x: nn.batch_matmul(*[relay.reshape(x, (-1, 6, 5))] * 2), (IMAGE @ IMAGE.swapaxes(2, 3)).reshape(8, 6, 6)),
    (
        lambda x: nn.conv2d(x, const(FILTERS), (2, 1), 1, groups=2, channels=6, kernel_size=(3, 3)),
        np.einsum("ngchwrs,gocrs->ngohw", *GROUPS).reshape(2, 6, 6, 5)[:, :, ::2],
    ),
    (
        lambda x: nn.conv2d(
            to_last(x),
            const(FILTERS[:4].transpose(2, 3, 0, 1)),
            padding=1,
            groups=4,
            data_layout="NHWC",
            kernel_layout="HWOI",
        ),
        np.einsum("nchwrs,cmrs->nhwcm", windows(0), FILTERS[:4]).reshape(2, 6, 5, 8),
    ),
    (
        lambda x: nn.conv2d(x, const(FILTERS.reshape(3, 4, 3, 3)), padding=(1, 1), dilation=2),
        np.einsum("nchwrs,ocrs->nohw", windows(0, (5, 5))[..., ::2, ::2], FILTERS.reshape(3, 4, 3, 3)),
    ),
    (lambda x: nn.max_pool2d(x, (3, 3), (2, 2), padding=(1, 1)), windows(-9).max((4, 5))[:, :, ::2, ::2]),
    (lambda x: nn.avg_pool2d(x, 3, padding=1), np.nanmean(windows(np.nan), (4, 5))),
    (lambda x: nn.batch_flatten(nn.global_avg_pool2d(to_last(x), "NHWC")), IMAGE.mean((2, 3))),
    (lambda x: nn.softmax(x, 1) + nn.log_softmax(x), softmax(IMAGE, 1) + np.log(softmax(IMAGE, -1))),
    (lambda x: relay.sum(x, 1, exclude=True) + relay.mean(x), IMAGE.sum((0, 2, 3)) + IMAGE.mean()),
    (lambda x: relay.squeeze(relay.max(x, (1, -1), True)), IMAGE.max((1, 3))),
    (lambda x: relay.clip(x * const(200.0), -128, 127).astype("int8"), (IMAGE * 200).clip(-128, 127).astype("int8")),
    (
        lambda x: relay.concatenate([x, relay.sigmoid(x), x], -2),
        np.concatenate([IMAGE, 1 / (1 + np.exp(-IMAGE)), IMAGE], 2),
    ),
    (lambda x: relay.strided_slice(x, [0, 3], [1, 0], [1, -2]), IMAGE[:1, 3:0:-2]),
    (lambda x: relay.take(x, const([[3, 0]], "uint8"), 1), IMAGE.take([[3, 0]], 1)),
    (
        lambda x: nn.pad(x, [(0, 0), (1, 0), (0, 0), (0, 2)], 5),
        np.pad(IMAGE, [(0, 0), (1, 0), (0, 0), (0, 2)], constant_values=5),
    ),
    (
        lambda x: relay.where(x > const(0.5), x, nn.leaky_relu(-x, 0.1)),
        np.where(IMAGE > 0.5, IMAGE, np.maximum(-IMAGE, -IMAGE / 10)),
    ),
    (
        lambda x: nn.batch_norm(x, *[const(VECTOR)] * 3, const(VECTOR**2), epsilon=0.5)[0],
        (IMAGE - CHANNEL) / np.sqrt(CHANNEL**2 + 0.5) * CHANNEL + CHANNEL,
    ),
    (lambda x: relay.layout_transform(relay.atan(x), "NCHW", "NHWC"), np.arctan(IMAGE).transpose(0, 2, 3, 1)),
    (lambda x: relay.split(x, 2, 1)[1], IMAGE[:, 2:]),
    (lambda x: relay.TupleGetItem(relay.split(x, [1, 3], -1).astuple(), 1), IMAGE[..., 1:3]),
    (lambda x: relay.argmax(x, 1, keepdims=True), IMAGE.argmax(1, keepdims=True).astype("int32")),
    (lambda x: relay.argmin(x), np.int32(IMAGE.argmin())),
    (lambda x: relay.argmax((x > const(0.0)).astype("int8"), 2, exclude=True, select_last_index=True), LAST_POSITIVE),
    (lambda x: nn.upsampling(x, 2, 3), IMAGE.repeat(2, 2).repeat(3, 3)),
    (
        lambda x: nn.upsampling(to_last(x), 1, 1.8, "NHWC", "bilinear", align_corners=True),
        np.apply_along_axis(
            lambda row: np.interp(np.arange(9) / 2, range(5), row).astype("f"), 2, IMAGE.transpose(0, 2, 3, 1)
        ),
    ),
    (
        lambda x: nn.conv1d(relay.reshape(x, (12, 4, 5)), const(FILTERS.reshape(9, 4, 3)), 2, (2, 0)),
        np.einsum("ncws,ocs->now", ROWS, FILTERS.reshape(9, 4, 3))[..., ::2],
    ),
    (lambda x: nn.max_pool1d(relay.reshape(x, (12, 4, 5)), 3), ROWS[:, :, 2:].max(3)),
    (
        lambda x: nn.avg_pool2d(x, 3, 2, padding=1, ceil_mode=True, count_include_pad=True),
        np.nanmean(BEYOND, (4, 5))[:, :, ::2, ::2],
    ),
    (lambda x: nn.pad(x, [(0, 0)] * 3 + [(2, 1)], pad_mode="reflect"), IMAGE[..., [2, 1, 0, 1, 2, 3, 4, 3]]),
    (
        lambda x: nn.conv2d_transpose(x, const(FILTERS[:4]), 3, groups=2),
        np.einsum("ngchw,gcors->ngohrws", IMAGE.reshape(2, 2, 2, 6, 5), FILTERS[:4].reshape(2, 2, 2, 3, 3)).reshape(
            2, 4, 18, 15
        ),
    ),
]


def test_operators():
    x = relay.var("x", shape=IMAGE.shape)
    results = evaluate(relay.Tuple([define(x) for define, _ in OPERATORS]), IMAGE)
    for result, (_, expected) in zip(results, OPERATORS, strict=True):
        assert_same(result.numpy(), expected)


def test_quantised_operators():
    qnn, weights, scales = (
        relay.qnn.op,
        RNG.integers(-128, 128, (6, 4, 3, 3), "int8"),
        np.float32([1, 2, 3, 4, 5, 6]) / 4096,
    )
    data = qnn.quantize(relay.var("x", shape=IMAGE.shape), const(1 / 128), const(9))
    sums = qnn.conv2d(data, const(weights), const(9), const(0), const(1.0), const(1.0), (3, 3), 6, padding=1)
    result = qnn.requantize(sums, const(scales), const(0), const(1.0), const(-3), axis=1)
    centred = np.floor(windows(0) * 128.0 + 0.5).clip(-137, 118)
    exact = np.einsum("nchwrs,ocrs,o->nohw", centred, weights, scales.astype(float))
    expected = (np.floor(exact + 0.5) - 3).clip(-128, 127)
    np.testing.assert_array_equal(
        evaluate(qnn.dequantize(result, const(0.5), const(1)), IMAGE).numpy(), (expected - 1) / 2
    )


def test_the_other_quantised_operators():
    qnn, (a, b) = relay.qnn, RNG.integers(0, 256, (2, 1, 4, 6, 2), "uint8")
    x, y = (relay.var(name, shape=a.shape, dtype="uint8") for name in "xy")
    first, second, result = ((const(scale), const(zero)) for scale, zero in ((0.25, 100), (0.5, 7), (1.0, 60)))
    p, q = (a - 100.0) / 4, (b - 7.0) / 2
    up, away = (lambda v: np.floor(v + 0.5)), (lambda v: np.trunc(v + np.copysign(0.5, v)))
    gram = np.einsum("nik,njk->nij", 4 * p[0], 2 * q[0])
    cases = [
        (qnn.add(x, y, *first, *second, *result), up(p) + up(q)),
        (qnn.subtract(x, y, *first, *second, *result), up(p) - up(q)),
        (qnn.mul(x, y, *first, *second, *result), up(p * q)),
        (qnn.concatenate((x, y), *zip(first, second, strict=True), *result, 1), up(np.concatenate([p, q], 1))),
        (qnn.leaky_relu(x, 0.5, *first, *result), np.where(p < 0, up(up(p) / 2), up(p))),
        (qnn.hardswish(x, *first, *result), away(p * (p + 3).clip(0, 6) / 6)),
        (qnn.avg_pool2d(x, *first, *result, (4, 1), 1, 0, 1), np.floor(up(p).mean(1, keepdims=True))),
        (qnn.requantize(x, *first, *result, rounding="TONEAREST", out_dtype="uint8"), away(p)),
        (qnn.requantize(x, *first, *result, -1, "TONEAREST", "float32", "uint8"), away(p + 60) - 60),
    ]
    product = qnn.batch_matmul(relay.squeeze(x), relay.squeeze(y), first[1], second[1], first[0], second[0])
    *results, products = evaluate(relay.Tuple([*(expr for expr, _ in cases), product]), a, b)
    np.testing.assert_array_equal(products.numpy(), gram)
    for actual, (_, real) in zip(results, cases, strict=True):
        np.testing.assert_array_equal(actual.numpy(), (real + 60).clip(0, 255))
    with qnn.requantize_config(rounding="TONEAREST"):
        np.testing.assert_array_equal(evaluate(qnn.requantize(x, *first, *result), a).numpy(), away(p) + 60)


def test_scalars_and_the_three_parts_of_a_build():
    x, w = relay.var("x", "float32"), relay.var("w", shape=())
    function = relay.Function([x, w], x * w + const(2.0) * const(3.0))
    assert 'graph model("x": f32, "w": f32)' in function.astext()
    graph, lib, params = relay.build(function, "c", params={"w": np.float32(4)})
    runner = tvm.contrib.graph_executor.create(graph, lib, tvm.cpu())
    runner.set_input(x=1.5, w=4, **params)
    runner.run()
    assert runner.get_output(0).numpy() == 12
    assert relay.create_executor().evaluate(relay.sum(const(VECTOR > 0, "int32"))).numpy() == (VECTOR > 0).sum()


def test_networks_take_their_weights_shapes_from_their_use():
    module, params = relay.testing.mlp.get_workload(2, 3, (4, 6, 5))
    x = IMAGE.reshape(2, -1)
    for name in "fc1", "fc2", "fc3":
        x = (x if name == "fc1" else x.clip(0)) @ params[f"{name}_weight"].numpy().T
    assert_same(relay.create_executor(mod=module, target="c", params=params).evaluate()(IMAGE).numpy(), softmax(x, 1))
    sizes = [  # as published, with four numbers for each channel of a normalisation
        (relay.testing.resnet.get_net(num_layers=20, num_classes=10, image_shape=(28, 28, 3), layout="NHWC"), 273_000),
        (relay.testing.mobilenet.get_net(), 4_253_864),
    ]
    for net, count in sizes:
        assert sum(np.prod(type.shape) for type in net.checked_type.arg_types[1:]) == pytest.approx(count, 0.005)


def test_results_that_are_inputs_constants_or_repeated():
    x = relay.var("output0_", shape=(4,))
    doubled = relay.Function([y := relay.var("y", shape=(4,))], y + y)(x)
    results = evaluate(relay.Tuple([x, const(VECTOR), doubled, doubled]), VECTOR)
    np.testing.assert_array_equal([result.numpy() for result in results], np.outer([1, 1, 2, 2], VECTOR))


def test_tasks_have_tvms_names():
    x, w = relay.var("x", shape=(6, 5)), relay.var("w", shape=MATRIX.shape)
    y = nn.softmax(nn.relu(nn.bias_add(nn.dense(x, w), const(MATRIX[:, 0]))))
    seen = []

    def schedule_fn(sch):
        seen.append(sch.mod.attrs["task_name"])
        if "dense" in seen[-1]:
            assert len(sch.mod["main"].params) == 2 and "allocate_const" in sch.mod.script()
            sch.compute_inline("T_add")
            sch.reverse_compute_at("T_relu", sch.get_loops("T_matmul_NT")[0])
        return "dense" in seen[-1]

    with tvm.meta_schedule.database.ScheduleFnDatabase(schedule_fn):
        with pytest.raises(tvm.TVMError, match="use_meta_schedule"):
            relay.build(y, "c")
        with tvm.transform.PassContext(config={"relay.backend.use_meta_schedule": True}):
            built = relay.build(y, "c", executor=relay.backend.Executor("aot"), params={"w": tvm.nd.array(MATRIX)})
    assert seen == ["fused_nn_dense_nn_bias_add_nn_relu", "fused_nn_softmax"]
    runner = tvm.runtime.executor.AotModule(built["default"](tvm.cpu()))
    runner.run(x=IMAGE[0, 0])
    assert_same(runner.get_output(0).numpy(), softmax(np.maximum(IMAGE[0, 0] @ MATRIX.T + MATRIX[:, 0], 0), 1))


def test_tflite_with_another_batch():
    model, y = residual_network("float32")
    model.tensors[0].shapeSignature = [-1, 7, 6, 3]
    content, inputs = model.bytes(y), [model.values([3, 7, 6, 3])]
    name = relay.frontend.from_tflite(content)[0]["main"].params[0].name_hint
    module, _ = relay.frontend.from_tflite(content, {name: (3, 7, 6, 3)})
    assert_same(relay.create_executor(mod=module).evaluate()(*inputs).numpy(), reference(content, inputs)[0])
    with pytest.raises(tvm.TVMError, match=r"is float32.*not int8"):
        relay.frontend.from_tflite(content, dtype_dict={name: "int8"})


def test_onnx():
    from onnx import TensorProto, helper, numpy_helper

    x, y = (helper.make_tensor_value_info(n, TensorProto.FLOAT, ["rows", size]) for n, size in (("x", 7), ("y", 5)))
    nodes = [helper.make_node("MatMul", ["x", "w"], ["y"])]
    model = helper.make_model(helper.make_graph(nodes, "g", [x], [y], [numpy_helper.from_array(MATRIX, "w")]))
    model.opset_import[0].version = 17
    module, params = relay.frontend.from_onnx(model, {"x": (5, 7)})
    runner = tvm.contrib.graph_executor.GraphModule(relay.build(module, "llvm", params=params)["default"](tvm.cpu()))
    runner.run(x=MATRIX.T)
    assert_same(runner.get_output(0).numpy(), MATRIX.T @ MATRIX)


def test_pools_reach_the_header(tmp_path):
    y = nn.softmax(nn.dense(relay.var("x", shape=(6, 5)), const(MATRIX)))
    built = relay.build(
        y,
        tvm.target.micro("stm32f746xx"),
        executor=relay.backend.Executor("aot", {"unpacked-api": 1}),
        workspace_memory_pools=tvm.WorkspaceMemoryPools([tvm.WorkspacePoolInfo("sram", [])]),
        constant_memory_pools=tvm.ConstantMemoryPools([tvm.ConstantPoolInfo("flash", [])]),
    )
    with tarfile.open(tvm.micro.export_model_library_format(built, tmp_path / "model.tar")) as archive:
        header = archive.extractfile("./codegen/host/include/tvmgen_default.h").read().decode()
    assert "TVMGEN_DEFAULT_SRAM_WORKSPACE_POOL_SIZE" in header and "FLASH_CONSTANT_POOL_DATA" in header


@pytest.mark.parametrize(
    ("define", "words"),
    [
        (lambda x: x + const(1), r"test_tvm_relay.py:\d+: relay.add: its operands are float32 and int32"),
        (lambda x: x + 1, "needs relay.const"),
        (lambda x: nn.dense(x, const(MATRIX), units=3), r"is \[7, 5\], but .* call for \[3, 5\]"),
        (lambda x: nn.dense(x, const(MATRIX.T)), r"is \[5, 7\], but .* call for \[\?, 5\]"),
        (lambda x: nn.dense(x, relay.var("w")), "`w` has no type"),
        (lambda x: nn.relu(x, alpha=1), "alpha"),
        (lambda x: nn.lrn(x), "tvm.relay.nn.lrn is not covered"),
        (lambda x: relay.Function([], x), "not among the function's parameters"),
        (lambda x: relay.Function([x], x, relay.TensorType((1,))), "declared as float32.1."),
    ],
)
def test_refusals(define, words):
    with pytest.raises(tvm.TVMError, match=words):
        relay.transform.InferType()(tvm.IRModule.from_expr(define(relay.var("x", shape=(6, 5)))))
