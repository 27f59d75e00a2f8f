"""Whole TFLite models, and files that are not quite models."""

import numpy as np
import pytest
from conftest import SHARED
from tflite_builder import Model, assert_same, reference, residual_network

MODELS = sorted(str(path.relative_to(SHARED)) for path in SHARED.glob("models/**/*.tflite")) or ["absent"]


@pytest.mark.parametrize("name", MODELS)
def test_shared_model(tenon, shared, name):
    """Through `tenon run`; test_shared_cases.py checks the same answers in the C for `host` and `c`."""
    path = shared / name
    cases, expected = np.load(path.with_suffix(".input.npy")), np.load(path.with_suffix(".expected.npy"))
    assert_same(tenon.run(path, [cases]), expected)


def save(tenon, content, name="model.tflite"):
    (tenon.folder / name).write_bytes(content)
    return name


def refusal(tenon, name, *options):
    return tenon("show", name, "--stage", "loops", *options, status=1).stderr


def test_format_is_found_from_content(tenon):
    model, y = residual_network("int8")
    assert "conv_1" in tenon("show", save(tenon, model.bytes(y), "model.bin"), "--stage", "graph").stdout


def test_open_batch_is_bound_by_dim(tenon):
    model, y = residual_network("float32")
    model.tensors[0].shapeSignature = [-1, 7, 6, 3]
    content, inputs = model.bytes(y), [model.values([3, 7, 6, 3])]
    assert_same(tenon.run(save(tenon, content), inputs, "--dim", "batch=3"), reference(content, inputs)[0])
    assert "did you mean `batch`" in refusal(tenon, "model.tflite", "--dim", "bacth=3")


@pytest.mark.parametrize("dtype", ["int8", "float32"])
def test_one_build_takes_images_of_any_size(tenon, dtype):
    model = Model(dtype)
    x = model.input([1, 8, 8, 3])
    model.tensors[x].shapeSignature = [-1, -1, -1, 3]
    y = model.conv(x, [4, 3, 4, 3], stride=(2, 3))
    y = model.move("MAX_POOL_2D", y, filterHeight=2, filterWidth=2, strideH=2, strideW=2)
    shape = model.call("SHAPE", [x], model.tensor(dtype=np.int32), outType=2)
    sides = model.call("STRIDED_SLICE", [shape, *map(model.integers, [[1], [3], [1]])], model.tensor(dtype=np.int32))
    y = model.call("RESIZE_NEAREST_NEIGHBOR", [y, sides], model.like(y), halfPixelCenters=True)
    y = model.move("STRIDED_SLICE", y, [0, -1], [0, 0], [1, -2], endMask=3)
    content, ranges = model.bytes(y), ["--dim=batch=1..2", "--dim=axis1=1..12", "--dim=axis2=1..12"]
    for shape in [1, 1, 1], [2, 12, 7], [1, 7, 11]:
        inputs = [model.values([*shape, 3])]
        assert_same(tenon.run(save(tenon, content), inputs, *ranges), reference(content, inputs)[0])


def test_all_problems_are_listed_at_once(tenon):
    model = Model("float32")
    x = model.input([1, 4, 4, 2])
    for name in ("UNIQUE", "RFFT2D", "UNIQUE"):
        x = model.call(name, [x], model.tensor([1, 4, 4, 2]))
    x = model.call("CUSTOM", [x], model.tensor([1, 4, 4, 2]), custom="Detect")
    model.conv(x, [2, 1, 1, 2], activation="TANH")
    model.conv(x, [2, 5, 5, 2], padding="VALID")
    half = model.call("DEQUANTIZE", [model.tensor([2], "complex64", data=[1, 2])], model.tensor([2]))
    message = refusal(tenon, save(tenon, model.bytes(model.add(x, half))))
    for part in (
        "UNIQUE (numbers 0, 2)",
        "RFFT2D (number 1)",
        '"Detect"',
        "activation TANH",
        "height is 5",
        "complex numbers",
    ):
        assert part in message
    assert "ADD (" not in message


@pytest.mark.parametrize(
    ("content", "phrase"),
    [
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n", "git lfs pull"),
        (b"", "is empty"),
        (b"<!DOCTYPE html>", "web page"),
        (b"\x1c\0\0\0TF", "cut off"),
        (b"\x1c\0\0\0TFL3", "cut off"),
    ],
)
def test_file_that_is_no_model(tenon, content, phrase):
    assert phrase in refusal(tenon, save(tenon, content))


def test_cut_off_model(tenon):
    model, y = residual_network("int8")
    content = model.bytes(y)
    for length in range(8, len(content) - 64, 211):
        assert "cut off" in refusal(tenon, save(tenon, content[:length]))


def test_damaged_model_is_compiled_or_refused(tenon):
    model, y = residual_network("int8")
    content, random = np.frombuffer(model.bytes(y), np.uint8), np.random.default_rng(1)
    statuses = set()
    for _ in range(150):
        damaged = content.copy()
        damaged[random.integers(8, len(content), 3)] = random.choice([0, 1, 2, 127, 128, 255], 3)
        statuses.add(tenon("show", save(tenon, damaged.tobytes()), "--stage", "loops", status=None).returncode)
    assert statuses == {0, 1}


def test_a_custom_operator_is_the_users_kernel(tenon):
    model = Model("int8")
    x = model.input([2, 5])
    y = model.call(
        "DEQUANTIZE", [model.call("CUSTOM", [x], model.like(x), custom="Flip")], model.tensor(dtype="float32")
    )
    assert "write it as `kernel Flip`" in refusal(tenon, save(tenon, model.bytes(y)))
    tenon.write("flip.tn", "kernel Flip(x: i8[M, N]) -> (y: i8[M, N]) { y[i, j] = x[i, N - 1 - j] }")
    inputs, oracle = model.random_inputs(), Model("int8")
    flipped = oracle.move("REVERSE_V2", oracle.input([2, 5]), [1])
    expected = reference(oracle.bytes(oracle.call("DEQUANTIZE", [flipped], oracle.tensor(dtype="float32"))), inputs)
    assert_same(tenon.run("model.tflite", inputs, "--with", "flip.tn", "--target", "c"), expected[0])
