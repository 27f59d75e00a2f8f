"""A refusal gives advice that can work, and lists nothing that only follows from another problem."""

import numpy as np
import onnx_builder
import pytest
from tflite_builder import Model


def problems(tenon, model, y, *options):
    (tenon.folder / "model.tflite").write_bytes(model.bytes(y))
    return tenon("show", "model.tflite", *options, status=1).stderr.splitlines()[1:]


@pytest.mark.parametrize(
    ("name", "custom", "advice"),
    [
        ("CUSTOM", "ethos-u", "give the file from before Vela"),
        ("CUSTOM", "edgetpu-custom-op", "give the file from before edgetpu_compiler"),
        ("CUSTOM", "FlexTensorListReserve", "batch_size=1"),
        ("UNIQUE", None, "end the model before it"),
        ("RANDOM_UNIFORM", None, "make them an input"),
    ],
)
def test_operators_that_no_kernel_can_stand_for(tenon, name, custom, advice):
    model = Model("int8")
    scratch = model.tensor([64], "uint8")
    y = model.call(name, [model.input([1, 4]), scratch], model.activation(), custom=custom)
    (line,) = problems(tenon, model, model.dense(y, [3, 4]))
    assert advice in line and "kernel" not in line


def test_the_kernel_that_is_asked_for_is_taken(tenon):
    model = Model("float32")
    y = model.call("CUSTOM", [model.input([3])], model.tensor([3]), custom="my-op.v2")
    assert "`kernel my_op_v2`" in problems(tenon, model, y)[0]
    tenon.write("own.tn", "kernel my_op_v2(x: f32[N]) -> (y: f32[N]) { y[i] = x[i] + 1 }")
    assert tenon.run("model.tflite", [np.float32([1, 2, 3])], "--with", "own.tn", "--target", "c").tolist() == [2, 3, 4]


def test_what_follows_from_a_problem_is_left_out(tenon):
    model = Model("float32")
    x = model.input([1, 4, 4, 2])
    weights = model.call("CUSTOM", [model.constant([8])], model.tensor([3, 1, 1, 2]), custom="Unpack")
    y = model.call("CONV_2D", [x, weights], model.tensor([1, 4, 4, 3]), strideH=1, strideW=1)
    shape = model.call("CUSTOM", [y], model.tensor([2], "int32"), custom="Measure")
    y = model.dense(model.call("RESHAPE", [y, shape], model.tensor()), [2, 48])
    assert [line.split()[1] for line in problems(tenon, model, y)] == ['"Unpack"', '"Measure"']


def test_a_shape_that_is_an_input_can_be_fixed(tenon):
    model = Model("float32")
    y = model.call("RESHAPE", [model.input([6]), model.input([2], dtype="int32", name="shape")], model.tensor())
    assert "--const shape=FILE.npy" in problems(tenon, model, y)[0]
    np.save(tenon.folder / "shape.npy", np.int32([3, 2]))
    x = np.arange(6, dtype="f4")
    assert (tenon.run("model.tflite", [x], "--const", "shape=shape.npy", "--target", "c") == x.reshape(3, 2)).all()


@pytest.mark.parametrize(
    ("nodes", "advice"),
    [
        (
            "m = Mul(gain, image) s = Cast<to=7>(m) y = ConstantOfShape(s)",
            "depends on the data in `image`; end the model before this node",
        ),
        ("s = Cast<to=7>(gain) y = Reshape(image, s)", "--const gain=FILE.npy"),
        ("y = Unique(image)", "end the model before it"),
        ("y = com.microsoft.FusedConv(image)", "ONNX Runtime's optimiser"),
    ],
)
def test_nobody_is_told_to_make_their_picture_a_constant(tenon, nodes, advice):
    path = onnx_builder.save(tenon, f"(float[1] gain, float[1,3,8,8] image) => (float[] y) {{ {nodes} }}")
    (line,) = tenon("show", path, status=1).stderr.splitlines()[1:]
    assert advice in line and "--const image" not in line and "kernel" not in line


def test_a_cells_function_takes_only_numbers(tenon):
    ports = "(x: f32[1, 1, 2], w: f32[2, 2], h: f32[1, 1, 2], on: bool[1, 1]) -> (y: f32[1, 1, 1, 2])"
    tenon.write("cell.tn", f"graph cell{ports} {{ y = rnn(x, w, h, on, functions=[[prelu, slope]]) }}")
    assert "takes only numbers" in tenon("show", "cell.tn", status=1).stderr
