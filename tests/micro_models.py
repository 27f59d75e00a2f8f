"""Seeded models of what only TFLite Micro computes. `signal_models` records its answers for them."""

import numpy as np
from flatbuffers import flexbuffers

from tests.signal_models import RUNS, Stream


def lstms(dtype="int8"):
    fineness, wide = (1, "int32") if dtype == "int8" else (256, "int64")
    model = Stream()
    for cell_scale, clip, gain in (2**-11, 10, 1), (2**-13, 0.9, 1), (2**-9, 0, 1), (2**-15, 0, 9), (2**-12, 0, 30):
        model.stacks.append(model.values([RUNS, 2, 20, 5], dtype))
        x = model.input([2, 20, 5], dtype=dtype, scale=0.02 / fineness, zero_point=9 * (fineness == 1))
        weights = [
            model.tensor(shape, "int8", gain * model.random.uniform(0.003, 0.006), data=model.values(shape, "int8"))
            for shape in [[19, 5]] * 4 + [[19, 19]] * 4
        ]
        biases = [
            model.tensor([19], wide, 1e-4, data=fineness * model.random.integers(-9000, 9000, 19)) for _ in range(4)
        ]
        hidden = {"dtype": dtype, "scale": 0.007 / fineness, "zero_point": -5 * (fineness == 1)}
        states = [model.tensor([2, 19], **hidden), model.tensor([2, 19], "int16", cell_scale)]
        for state in states:
            model.tensors[state].isVariable = True
        operands = [x, *weights, -1, -1, -1, *biases, -1, -1, *states, -1, -1, -1, -1]
        y = model.tensor([2, 20, 19], **hidden)
        model.outputs.append(model.call("UNIDIRECTIONAL_SEQUENCE_LSTM", operands, y, activation="TANH", cellClip=clip))
    return model


def circular_buffers(period=1):
    model = Stream()
    for rows, width in (5, 1), (3, 2), (1, 1):
        model.stacks.append(model.values([RUNS, 1, 1, width, 6], "int8"))
        encoding = {"dtype": "int8", "scale": 0.1, "zero_point": -7}
        x, window = model.input([1, 1, width, 6], **encoding), model.tensor([1, rows, width, 6], **encoding)
        model.tensors[window].isVariable = True
        model.call("CUSTOM", [x], window, custom="CIRCULAR_BUFFER")
        model.operators[-1].customOptions = list(flexbuffers.Dumps({"cycles_max": period}))
        size = rows * width * 6
        model.outputs.append(model.call("RESHAPE", [window, model.integers([size])], model.tensor([size], **encoding)))
    return model


def huffman_table(dtype, symbols):
    """The codes 0, 10, 110, 1110 and 1111, in two tables of two bits."""
    bits = 8 * np.dtype(dtype).itemsize - 5
    leaves = [(16 + length) << bits | symbol for length, symbol in zip([1, 2, 1, 2, 2], symbols, strict=True)]
    return np.array([leaves[0], leaves[0], leaves[1], 1 << bits | 1, leaves[2], *leaves[2:]], dtype)


def compressed(stream_bytes=64):
    model, pairs = Stream(), []
    model.feed([1])

    def add(kind, layout, table, dtype, stride=0, **encoding):
        header = bytes([kind, 1, 0, 0, 1, layout, stride]).ljust(16, b"\0")
        for data in model.values(stream_bytes, "uint8"), np.frombuffer(header + table.tobytes(), np.uint8):
            pairs.append(model.tensor(data.shape, "uint8", data=data))
        model.outputs.append(model.tensor([3, 5, 4], dtype, **encoding))

    add(0, 3, model.values(8, "float32"), "float32", 8)
    add(0, 4, model.values(48, "int8"), "int8", 16, scale=[1, 2, 3])
    add(0, 2, model.values(16, "int16"), "int16", 4, scale=[1, 2, 3, 4], axis=2)
    add(0, 5, model.values(96, "int32"), "int32", 32, scale=[1, 2, 3])
    add(1, 0x10, huffman_table(np.uint16, [0, 255, 7, 128, 127]), "int8")
    add(1, 0x11, huffman_table(np.uint32, [0, 65535, 700, 32768, 127]), "int16")
    add(2, 0, model.values(60, "float32"), "float32")
    add(2, 0, model.values(60, "int8"), "int8", scale=[1, 2, 3, 4], axis=2)
    model.tensors[model.outputs[-1]].quantization.zeroPoint = [5, -3, 0, 100]
    model.call("CUSTOM", pairs, model.outputs[0], custom="TFLM_DECODE")
    model.operators[-1].outputs = model.outputs
    return model


def squared_differences():
    model = Stream()
    a, b = model.feed([3, 50]), model.feed([50])
    for x, scale in (a, 0.0003), (b, 0.00011):
        model.tensors[x].quantization = model.tensors[model.tensor(scale=scale)].quantization
    for scale in 0.005, 0.00002:
        model.outputs.append(model.call("SQUARED_DIFFERENCE", [a, b], model.tensor([3, 50], scale=scale)))
    return model


MODELS = {
    "lstms": lstms,
    "wide_lstms": lambda: lstms("int16"),
    "squared_differences": squared_differences,
    "circular_buffers": circular_buffers,
    "compressed": compressed,
}
