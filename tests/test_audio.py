"""TFLite Micro's signal operators against its interpreter, and Fourier transforms against NumPy and the runtimes."""

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

from tests import onnx_builder
from tests.onnx_builder import normal
from tests.signal_models import MODELS, Stream, stored_digests, type_code
from tests.tflite_builder import Model, reference


def write(tenon, content):
    path = tenon.folder / "model.tflite"
    path.write_bytes(content)
    return path


def pairs(z):
    return np.stack([z.real, z.imag], -1) if np.iscomplexobj(z) else z


def assert_near(results, expected, tolerance=2e-6):
    for number, (ours, theirs) in enumerate(zip(results, map(pairs, expected), strict=True)):
        assert ours.shape == theirs.shape, number
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=tolerance * np.abs(theirs).max(), err_msg=str(number))


@pytest.mark.parametrize(
    ("name", "target"),
    [*((name, "host") for name in MODELS), ("features", "cortex-m4"), ("transforms_i16", "cortex-m55")],
)
def test_signal_operators_have_the_bits_of_tflite_micro(tenon, name, target):
    model = MODELS[name]()
    results = tenon.run(write(tenon, model.content()), model.stacks, "--target", target, outputs=len(model.outputs))
    assert model.digests(results) == stored_digests()[name]


@pytest.mark.parametrize(
    ("name", "stage"), [("buffers", "graph"), ("features", "loops"), ("transforms_i32", "lowered")]
)
def test_printed_signal_operators_build_again(tenon, name, stage):
    text = tenon("show", write(tenon, MODELS[name]().content()), "--stage", stage, "--target", "c").stdout
    tenon("verify", tenon.write("again.tn", text), "--target", "c")


def test_signal_transforms_of_floats_and_a_range_of_energies(tenon):
    model, options = Stream(), {"T": type_code(np.float32), "fft_length": 32}
    x = normal(1, 27)
    spectrum = model.signal("Rfft", [model.feed([27], np.float32, x)], ([34], np.float32), **options)
    model.signal("Irfft", [spectrum], ([32], np.float32), **options)
    model.signal("Energy", [model.feed([10], stack=[range(10)])], ([5], np.uint32), start_index=1, end_index=3)
    results = tenon.run(write(tenon, model.content()), model.stacks, outputs=3)
    expected = [pairs(np.fft.rfft(x, 32)).reshape(1, 34), np.pad(x, [(0, 0), (0, 5)]), np.array([[0, 13, 41, 0, 0]])]
    assert_near(results, expected)


@pytest.mark.parametrize(
    ("name", "result", "options", "message"),
    [
        ("Rfft", [30], {"fft_length": 28}, "no prime factor over 5"),
        ("Rfft", [30], {}, "its options lack a number for `fft_length`"),
        ("Delay", [14], {"delay_length": -1}, "`delay_length` is -1, but it must be from 0"),
        ("Framer", [3, 8], {"frame_size": 8, "frame_step": 4, "prefill": True}, "no multiple of its step"),
        ("Energy", [7], {"start_index": 0, "end_index": 8}, "`end_index` is 8, but it must be from 0 to 7"),
    ],
)
def test_wrong_signal_options_are_refused(tenon, name, result, options, message):
    model = Stream()
    model.signal(name, [model.feed([14])], (result, np.int16), **options)
    assert message in tenon("show", write(tenon, model.content()), status=1).stderr


# Each radix, Bluestein's method, odd lengths, and inputs that are cut or padded.
@pytest.mark.parametrize(
    ("sizes", "dtype", "options"),
    [
        ([(400, 400), (1, 1), (3, 2), (5, 21), (30, 34)], "f32", []),
        ([(22, 26), (19, 19), (4, 11)], "f64", ["--target", "c", "--threads", "2"]),
    ],
)
def test_transforms_of_any_length(tenon, sizes, dtype, options):
    inputs, calls, results, expected = [], [], [], []
    for number, (given, length) in enumerate(sizes):
        inputs.append(normal(3, given, 2).astype(dtype.replace("f", "float")))
        z = inputs[-1].astype(np.float64).view(np.complex128)[..., 0]
        calls.append(f"re{number} = strided(x{number}, shape=[3, {given}], strides=[{2 * given}, 2])")
        inverse = number % 2 == 1
        for call, answer in {
            f"fft(x{number}, inverse={str(inverse).lower()},": (np.fft.ifft if inverse else np.fft.fft)(z, length),
            f"rfft(re{number},": np.fft.rfft(z.real, length),
            f"irfft(x{number},": np.fft.irfft(z, length),
        }.items():
            calls.append(f"y{len(results)} = {call} length={length})")
            results.append(f"y{len(results)}: {dtype}{list(pairs(answer).shape)}")
            expected.append(answer)
    ports = ", ".join(f"x{number}: {dtype}{list(x.shape)}" for number, x in enumerate(inputs))
    path = tenon.write("all.tn", f"graph all({ports}) -> ({', '.join(results)}) {{ {'; '.join(calls)} }}")
    assert_near(tenon.run(path, inputs, *options, outputs=len(results)), expected, 2e-6 if dtype == "f32" else 1e-14)


def test_complex_tensors_of_tflite(tenon):
    model = Model(np.float32)

    def complex_call(name, *inputs):
        return model.call(name, inputs, model.tensor(dtype=np.complex64))

    x = model.input([2, 3, 13])
    planes, row = (complex_call("RFFT2D", x, model.integers(lengths)) for lengths in ([4, 8], [1, 16]))
    turned = complex_call("TRANSPOSE", complex_call("RESHAPE", planes, model.integers([-1, 5])), model.integers([1, 0]))
    gains = model.tensor([8], np.complex64, data=normal(8) + 1j * normal(8, seed=1))
    product = complex_call("MUL", turned, gains)
    reals = [
        model.call(name, [z], model.tensor()) for name, z in [("REAL", row), ("IMAG", turned), ("COMPLEX_ABS", product)]
    ]
    content, inputs = model.bytes(planes, complex_call("CAST", x), *reals), model.random_inputs()
    assert_near(tenon.run(write(tenon, content), inputs, outputs=5), reference(content, inputs))
    refused = write(tenon, model.bytes(complex_call("EXP", row)))
    assert "it does not support complex numbers" in tenon("show", refused, status=1).stderr


def test_transforms_windows_and_filters_of_onnx(tenon):
    graph = """(float[2, 50, 1] x, float[3, 6, 4, 2] z) => (a, b, c, d, e, f, g, h, i) {
        hann = HannWindow(size)
        a = STFT(x, step, hann)
        b = STFT<onesided=0>(x, step, "", size)
        c = DFT<inverse=1>(z, , axis)
        d = DFT<inverse=1, onesided=1>(z)
        e = DFT<onesided=1>(x, size)
        f = HammingWindow<periodic=0>(size)
        g = BlackmanWindow<output_datatype=11>(size)
        h = MelWeightMatrix(step, long, rate, low, high)
        i = DFT(z, step, axis)
    }"""
    numbers = {
        "size": 12,
        "step": 7,
        "axis": 1,
        "long": 64,
        "rate": 8000,
        "low": np.float32(20),
        "high": np.float32(4000),
    }
    path = onnx_builder.save(tenon, graph, **numbers)
    inputs = {"x": normal(2, 50, 1), "z": normal(3, 6, 4, 2)}
    expected = ReferenceEvaluator(str(path)).run(None, inputs)
    assert_near(tenon.run(path, list(inputs.values()), outputs=len(expected)), expected)
