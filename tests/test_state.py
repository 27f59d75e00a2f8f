"""TFLite models that keep state between runs."""

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from tflite_builder import Model, assert_same

from scripts.litert import LiteRt
from scripts.tflite_writer import table


def handle(model):
    result = model.tensor(dtype="int32")
    model.tensors[result].type = schema.TensorType.RESOURCE
    return model.call("VAR_HANDLE", [], result, container="", sharedName="history")


def streaming_convolution(dtype):
    """A window over the last four frames, as streaming keyword spotters have."""
    model = Model(dtype)
    frame = model.input([1, 1, 1, 5])
    quantization = model.tensors[frame].quantization
    model.tensors, model.inputs, main = [], [], (model.tensors, model.inputs)
    first = model.constant([1, 3, 1, 5])
    model.tensors[first].quantization = quantization
    model.call("ASSIGN_VARIABLE", [handle(model), first], -1)
    model.subgraphs.append(table("SubGraph", tensors=model.tensors, operators=model.operators, inputs=[], outputs=[]))
    (model.tensors, model.inputs), model.operators = main, []

    model.call("CALL_ONCE", [], -1, initSubgraphIndex=1)
    variable, history = handle(model), model.like(frame)
    model.tensors[history].shape = [1, 3, 1, 5]
    model.call("READ_VARIABLE", [variable], history)
    window = model.call("CONCATENATION", [history, frame], model.like(frame), axis=1)
    model.call("ASSIGN_VARIABLE", [variable, model.move("SLICE", window, [0, 1, 0, 0], [1, 3, 1, 5])], -1)
    return model, model.conv(window, [6, 4, 1, 5], padding="VALID")


def check_stream(tenon, model, y, *options):
    path = tenon.folder / "model.tflite"
    path.write_bytes(model.bytes(y))
    frames = model.values([6, *model.tensors[model.inputs[0]].shape])
    expected = LiteRt(path.read_bytes(), reference=True).run_stack(frames)
    assert len(np.unique(expected)) > 10
    assert_same(tenon.run(path, [frames], *options), expected)
    tenon("verify", path, *options)
    return frames, expected


@pytest.mark.parametrize(("dtype", "options"), [("int8", []), ("float32", ["--target", "c", "--io-in-workspace"])])
def test_variables(tenon, dtype, options):
    check_stream(tenon, *streaming_convolution(dtype), *options)


def test_reset_starts_afresh(tenon):
    frames, expected = check_stream(tenon, *streaming_convolution("int8"), "--target", "c")
    tenon("build", "model.tflite", "--target", "c", "--name", "net", "-o", ".")
    tenon.write(
        "main.c",
        f"""#include "net.h"
        #include <stdio.h>
        int main(void) {{
            static _Alignas(NET_WORKSPACE_ALIGN) char workspace[NET_WORKSPACE_SIZE];
            int8_t frames[] = {{{", ".join(map(str, frames.ravel()))}}}, y[6];
            for (int run = 0; run < 12; run++) {{
                if (run % 6 == 0) net_reset(workspace);
                net_run(frames + run % 6 * 5, y, workspace);
                for (int i = 0; i < 6; i++) printf("%d ", y[i]);
            }}
        }}""",
    )
    tenon.tool("cc", "-Wall", "-Wextra", "-Werror", "main.c", "net.c", "-o", "main")
    assert [*map(int, tenon.tool("./main").split())] == 2 * expected.ravel().tolist()


def test_state_in_pools(tenon):
    options = ["--target", "c", "--pool", "fast=16", "--pool", "idle=1", "--pool", "slow", "--constant-pool", "flash"]
    frames, expected = check_stream(tenon, *streaming_convolution("int8"), *options)
    tenon("build", "model.tflite", *options, "--name", "net", "-o", ".")
    pools = "".join(
        f"static _Alignas(64) char {name}[NET_{name.upper()}_POOL_SIZE + 1];" for name in ["fast", "idle", "slow"]
    )
    tenon.write(
        "main.c",
        f"""#include "net.h"
        #include <stdio.h>
        {pools}
        static _Alignas(64) const unsigned char flash[] = {{NET_FLASH_POOL_DATA}};
        int main(void) {{
            int8_t frames[] = {{{", ".join(map(str, frames.ravel()))}}}, y[6];
            for (int run = 0; run < 12; run++) {{
                if (run % 6 == 0) net_reset(fast, idle, slow);
                net_run(frames + run % 6 * 5, y, fast, idle, slow, flash);
                for (int i = 0; i < 6; i++) printf("%d ", y[i]);
            }}
        }}""",
    )
    tenon.tool("cc", "-Wall", "-Wextra", "-Werror", "main.c", "net.c", "-o", "main")
    assert [*map(int, tenon.tool("./main").split())] == 2 * expected.ravel().tolist()


def lstm(model, x, batch, peepholes=False, **options):
    width, hidden = model.tensors[x].shape[-1], 7

    def group(count, *shape):
        return [model.tensor(shape, data=model.values(shape) / 4) for _ in range(count)]

    states = [model.tensor([batch, hidden]) for _ in range(2)]
    for state in states:
        model.tensors[state].isVariable = True
    operands = [x, *group(4, hidden, width), *group(4, hidden, hidden), *(group(3, hidden) if peepholes else [-1] * 3)]
    operands += [*group(4, hidden), -1, -1, *states, -1, -1, -1, -1]
    return model.call(
        "UNIDIRECTIONAL_SEQUENCE_LSTM", operands, model.tensor([*model.tensors[x].shape[:2], hidden]), **options
    )


def test_float_lstm(tenon):
    model = Model("float32")
    y = lstm(model, model.input([2, 3, 5]), 2, activation="TANH", cellClip=0.8)
    check_stream(tenon, model, lstm(model, y, 3, peepholes=True, activation="RELU6", timeMajor=True), "--target", "c")


def test_an_lstm_whose_first_states_are_dequantized(tenon):
    model = Model("float32")
    y = lstm(model, model.input([2, 3, 5]), 2, activation="TANH")
    layer = model.operators.pop()
    for state in layer.inputs[18:20]:
        model.call("DEQUANTIZE", [model.tensor([2, 7], "float16", data=model.values([2, 7]))], state)
    model.operators.append(layer)
    check_stream(tenon, model, y, "--target", "c")


def integer_lstm(cell_scale, clip):
    model = Model("int8")
    x = model.input([2, 20, 5])
    weights = [
        model.tensor([19, width], scale=model.random.uniform(0.003, 0.006), data=model.values([19, width]))
        for width in [5] * 4 + [19] * 4
    ]
    biases = [model.tensor([19], "int32", 1e-4, data=model.random.integers(-9000, 9000, 19)) for _ in range(4)]
    hidden = {"scale": 0.007, "zero_point": -5}
    states = [model.tensor([2, 19], **hidden), model.tensor([2, 19], "int16", cell_scale)]
    for state in states:
        model.tensors[state].isVariable = True
    operands = [model.add(x, x), *weights, -1, -1, -1, *biases, -1, -1, *states, -1, -1, -1, -1]
    y = model.call("UNIDIRECTIONAL_SEQUENCE_LSTM", operands, model.tensor(**hidden), activation="TANH", cellClip=clip)
    model.operators[-1].intermediates = [*(model.tensor([0], "float32") for _ in range(4)), model.tensor([0], **hidden)]
    return model, y


@pytest.mark.parametrize(
    ("target", "cell_scale", "clip"),
    [("c", 2**-11, 10), ("host", 2**-13, 0.9), ("c", 2**-9, 0), ("cortex-m4", 2**-12, 0), ("cortex-m55", 2**-15, 0)],
)
def test_integer_lstm(tenon, target, cell_scale, clip):
    check_stream(tenon, *integer_lstm(cell_scale, clip), "--target", target)


def test_a_cell_in_finer_steps_than_litert_takes(tenon):
    frames, expected = check_stream(tenon, *integer_lstm(2**-15, 0.2), "--target", "c")
    model, y = integer_lstm(2**-16, 0.2)
    (tenon.folder / "finer.tflite").write_bytes(model.bytes(y))
    error = np.abs(tenon.run("finer.tflite", [frames], "--target", "c").astype(int) - expected)
    assert error.max() <= 3 and error.mean() < 0.5


def test_state_is_calibrated_as_a_stream(tenon):
    tenon.write(
        "sum.tn",
        "graph sum(x: f32[4], h: f32[4]) -> (y: f32[4], next: f32[4]) { next = add(h, x); y = add(next, x) }",
    )
    x = np.ones((20, 4), np.float32)
    np.save(tenon.folder / "x.npy", x)
    tenon("quantize", "sum.tn", "--state", "next=h", "--calibration", "x.npy", "-o", "bytes.tn")
    np.testing.assert_allclose(tenon.run("bytes.tn", [x]), x.cumsum(0) + 1, atol=1)
