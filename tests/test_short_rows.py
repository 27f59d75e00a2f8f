"""A softmax over a few classes takes a row in each lane, where the target can gather."""

import pytest
from tflite_builder import Model, assert_agrees


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
def test_rows_that_do_not_fill_the_last_vector(tenon, dtype):
    model = Model(dtype)
    outputs = [model.softmax(model.input(shape)) for shape in ([1, 37, 2], [2, 9, 7], [11, 3])]
    assert_agrees(tenon, model, outputs, "cortex-m55")
    shown = tenon("show", "model.tflite", "--stage", "scheduled", "--target", "cortex-m55").stdout
    assert shown.count("# used: a row in each lane") == len(outputs)
