"""Transposed convolutions and resizing by whole factors, alone and in a U-Net under a limit on memory."""

import json

import numpy as np
import pytest
from test_memory import INSIDE, Network, least_bytes, workspace_bytes
from tflite_builder import Model, assert_agrees, assert_same


def conv_transpose(model, x, shape, weights, strides, padding="SAME"):
    extra = [max(0, weights[1 + axis] - strides[axis]) * (padding == "VALID") for axis in (0, 1)]
    result = [shape[0], *(shape[1 + axis] * strides[axis] + extra[axis] for axis in (0, 1)), weights[0]]
    w, bias = model.weights(x, weights, 0)
    operands = [model.integers(result), w, x, bias]
    return model.apply("TRANSPOSE_CONV", *operands, strideH=strides[0], strideW=strides[1], padding=padding)


@pytest.mark.parametrize(
    ("dtype", "target"),
    [("int8", "cortex-m4"), ("int8", "gemmini"), ("int16", "cortex-m55"), ("float32", "host")],
)
def test_phases_with_more_fewer_and_no_taps(tenon, dtype, target):
    model, shape = Model(dtype), [1, 4, 5, 8]
    x = model.input(shape)
    outputs = [
        conv_transpose(model, x, shape, [5, 3, 4, 8], (2, 2)),
        conv_transpose(model, x, shape, [4, 2, 3, 8], (3, 2), "VALID"),
    ]
    assert_agrees(tenon, model, outputs, target)


@pytest.mark.parametrize(("stride", "dilation", "crop"), [(2, 2, 1), (3, 2, 0), (2, 3, -2), (11, 3, 2), (4, 1, 5)])
def test_dilated_and_cropped_against_scattering(tenon, stride, dilation, crop):
    random = np.random.default_rng(0)
    x, w = (random.integers(-9, 9, shape).astype(np.float32) for shape in [(2, 5, 1, 3), (2, 4, 2, 3)])
    whole = np.zeros((2, 4 * stride + 3 * dilation + 1, dilation + 1, 2), np.float32)
    for i, r, s in np.ndindex(5, 4, 2):
        whole[:, stride * i + dilation * r, dilation * s] += x[:, i, 0] @ w[:, r, s].T
    expected = np.pad(whole, [(0, 0), (2, 2), (0, 0), (0, 0)])[:, 2 + crop : whole.shape[1] + 2 - crop]
    tenon.write(
        "net.tn",
        f"""graph net(x: f32{list(x.shape)}, w: f32{list(w.shape)}) -> (y: f32{list(expected.shape)}) {{
          y = conv_transpose(x, w, stride={stride}, dilation={dilation}, crop=[{crop}, 0])
        }}""",
    )
    assert_same(tenon.run("net.tn", [x, w], "--target", "c"), expected)


def test_inserted_zeros_are_no_macs(tenon):
    model, shape = Model("int8"), [1, 6, 6, 4]
    path = tenon.write_bytes(
        "net.tflite", model.bytes(conv_transpose(model, model.input(shape), shape, [2, 3, 3, 4], (2, 2)))
    )
    assert json.loads(tenon("bench", path, "--target", "cortex-m4", "--json").stdout)["macs"] == 6 * 6 * 4 * 2 * 3 * 3


def doubled(model, x, shape, way):
    _, height, width, channels = shape
    if way == "transposed":
        return conv_transpose(model, x, shape, [channels, 3, 3, channels], (2, 2))
    if way == "tiled":  # as the converter spells Keras's UpSampling2D
        rows = model.move("TILE", model.reshape(x, [1, height, 1, width, channels]), [1, 1, 2, 1, 1])
        rows = model.reshape(model.reshape(rows, [1, 2 * height, width, channels]), [1, 2 * height, width, 1, channels])
        return model.reshape(model.move("TILE", rows, [1, 1, 1, 2, 1]), [1, 2 * height, 2 * width, channels])
    name = "RESIZE_BILINEAR" if way == "bilinear" else "RESIZE_NEAREST_NEIGHBOR"
    return model.move(name, x, [2 * height, 2 * width], halfPixelCenters=True)


def u_net(model, way):
    skipped = model.conv(model.input([1, 64, 12, 1]), [8, 3, 3, 1], activation="RELU")
    low = model.conv(model.pool("MAX_POOL_2D", skipped, (2, 2), (2, 2), "VALID"), [8, 3, 3, 8])
    up = doubled(model, low, [1, 32, 6, 8], way)
    model.tensors[skipped].quantization = model.tensors[up].quantization
    model.tensors[model.operators[1].outputs[0]].quantization = model.tensors[up].quantization
    return model.conv(model.call("CONCATENATION", [up, skipped], model.like(up), axis=3), [1, 3, 3, 16])


@pytest.mark.parametrize(
    ("way", "dtype", "target"),
    [
        ("transposed", "int8", "cortex-m55"),
        ("nearest", "int8", "c"),
        ("tiled", "int8", "cortex-m4"),
        ("bilinear", "int8", "c"),
        ("bilinear", "float32", "c"),
    ],
)
def test_a_u_net_runs_in_strips(tenon, way, dtype, target):
    net, options = Network(tenon, lambda model: u_net(model, way), dtype), ["--target", target, INSIDE]
    least = least_bytes(tenon, net.path, *options)
    assert least < 0.5 * workspace_bytes(tenon, net.path, *options)
    assert_same(tenon.run(net.path, net.inputs, *options, "--workspace-limit", least), net.expected)
