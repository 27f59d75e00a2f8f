"""The forms that int8 layers take on Cortex-M: tiles of several rows, and requantisation by one multiplication."""

import numpy as np
import pytest
from tflite_builder import Model, assert_agrees

TARGETS = ["cortex-m4", "cortex-m55"]
SHORT_FORM = "one multiplication to requantise"


def remarks(tenon, target):
    lines = tenon("show", "model.tflite", "--stage", "lowered", "--target", target).stdout.splitlines()
    return [" ".join(line for line in lines if line.startswith(start)) for start in ("# used:", "# not used:")]


@pytest.mark.parametrize("target", TARGETS)
def test_tiles_with_remainders(tenon, target):
    """Rows, channels and terms that fill no whole tile, in layers large enough for the largest tiles."""
    model = Model("int8")
    picture, wide = model.input([1, 23, 21, 3]), model.input([1, 9, 7, 38])
    outputs = [
        model.conv(picture, [9, 3, 3, 3], activation="RELU"),
        model.conv(picture, [6, 2, 4, 3], stride=(2, 2), padding="VALID", activation="RELU6"),
        model.conv(wide, [19, 3, 3, 38], activation="RELU"),
        model.conv(wide, [5, 1, 1, 38], stride=(3, 3)),
        model.conv(wide, [1, 3, 3, 38], multiplier=1, activation="RELU"),
        model.dense(model.input([1, 150]), [136, 150], activation="RELU", per_channel=False),
    ]
    assert_agrees(tenon, model, outputs, target)
    used, _ = remarks(tenon, target)
    assert SHORT_FORM in used
    assert target != "cortex-m4" or all(name in used for name in ("rows4x2_i16,", "rows4x2_i16_i8", "widen4_i8"))


@pytest.mark.parametrize("target", TARGETS)
def test_requantisation_at_every_sum(tenon, target):
    """The weights are 1 and 127, so that the pairs of bytes reach every sum between the least and the greatest."""
    model = Model("int8")
    x = model.input([1, 256, 256, 2])
    outputs = [
        model.conv(x, [8, 1, 1, 2], activation=activation, gain=gain, per_channel=per_channel)
        for activation, gain, per_channel in [
            ("RELU", 1, True),
            ("RELU", 30, True),
            ("RELU", 0.01, True),
            ("RELU6", 3, False),
            ("NONE", 1, True),
        ]
    ]
    for operator in model.operators:
        weights = np.tile(np.int8([[1, 127], [-127, -1]]), (4, 1))
        model.buffers[model.tensors[operator.inputs[1]].buffer].data = weights.view(np.uint8).ravel()
    pairs = np.stack(np.meshgrid(np.arange(-128, 128), np.arange(-128, 128)), axis=-1)
    assert_agrees(tenon, model, outputs, target, inputs=[pairs[None].astype(np.int8)])
    used, unused = remarks(tenon, target)
    assert SHORT_FORM in used
    assert f"{SHORT_FORM}: below zero, ties are rounded the other way" in unused


@pytest.mark.parametrize("target", [*TARGETS, "riscv32"])
def test_rows_share_their_borders(tenon, target):
    model = Model("int8")
    x = model.input([2, 5, 6, 32])
    uneven = model.conv(x, [4, 2, 4, 32], dilation=(1, 3))
    assert_agrees(tenon, model, [model.conv(x, [1, 3, 3, 32], multiplier=1), uneven], target)
    lowered = tenon("show", "model.tflite", "--stage", "lowered", "--target", target).stdout
    assert f"let padded: i8[{(2 * 7 * (6 + 1) + 1) * 32}]" in lowered
