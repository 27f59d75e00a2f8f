"""16x8 layers on microcontrollers, whose sums take 32 bits where the weights allow it."""

import numpy as np
import pytest
from tflite_builder import Model, assert_agrees


@pytest.mark.parametrize("target", ["cortex-m4", "cortex-m55"])
def test_short_sums(tenon, target):
    model = Model("int16")
    x = model.input([1, 5, 6, 11])
    outputs = [model.conv(x, [7, 3, 3, 11], activation="RELU"), model.conv(x, [1, 3, 3, 11], multiplier=1)]
    assert_agrees(tenon, model, [*outputs, model.conv(x, [5, 1, 1, 11], gain=200)], target)
    assert "i64(padded" not in tenon("show", "model.tflite", "--stage", "loops", "--target", target).stdout


@pytest.mark.parametrize("target", ["cortex-m4", "cortex-m55"])
def test_sums_beyond_32_bits(tenon, target):
    model = Model("int16")
    y = model.conv(model.input([1, 2, 3, 1203]), [6, 1, 1, 1203], gain=0.02)
    w = model.tensors[model.operators[0].inputs[1]]
    weights = np.frombuffer(bytes(model.buffers[w.buffer].data), np.int8).reshape(1, 2, 3, 1203)
    x = np.where(weights < 0, -32768, 32767).astype(np.int16)
    assert (x.astype(np.int64) * weights).sum(axis=3).min() > 2**31
    assert_agrees(tenon, model, [y], target, inputs=[x])
    assert "_wide)" in tenon("show", "model.tflite", "--stage", "scheduled", "--target", target).stdout


@pytest.mark.parametrize("target", ["cortex-m4", "cortex-m55"])
def test_products_of_two_tensors_of_data(tenon, target):
    model = Model("int16")
    a, b = model.input([2, 7, 19]), model.input([2, 19, 10])
    scores = model.apply("BATCH_MATMUL", a, b, scale=0.3)
    assert_agrees(tenon, model, [scores, model.softmax(scores)], target)
    assert "i16_wide)" in tenon("show", "model.tflite", "--stage", "scheduled", "--target", target).stdout


@pytest.mark.parametrize("dtype", ["int8", "int16"])
@pytest.mark.parametrize("target", ["cortex-m4", "cortex-m55"])
def test_one_row_or_one_column(tenon, target, dtype):
    """Bytes are centred into 16 bits for this."""
    model = Model(dtype)
    outputs = [
        model.apply("BATCH_MATMUL", model.input([2, 1, depth]), model.input([2, 9, depth]), scale=0.3, adjY=True)
        for depth in (48, 19)
    ]
    assert_agrees(tenon, model, [*outputs, model.conv(model.input([1, 5, 5, 7]), [1, 3, 3, 7])], target)
