"""Seeded models of TFLite Micro's signal operators, and digests of what its own interpreter gives for them.

`python -m tests.signal_models PYTHON` rewrites the digests, with a Python that has the package tflite-micro."""

import hashlib
import subprocess
import sys
from pathlib import Path

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from flatbuffers import flexbuffers

from tests.tflite_builder import Model

DIGESTS = Path(__file__).with_name("signal_digests.txt")
RUNS = 12


class Stream(Model):
    """Operators side by side, each with inputs of its own for `RUNS` runs."""

    def __init__(self):
        super().__init__(np.int16)
        self.stacks, self.outputs, self.valid = [], [], {}

    def feed(self, shape, dtype=np.int16, stack=None):
        """By default, values of every size; the first runs have the type's limits."""
        if stack is None:
            stack, limits = self.values([RUNS, *shape], dtype), np.iinfo(dtype)
            stack[:2] = self.random.choice(np.array([limits.min, limits.max], dtype), [2, *shape])
            stack[RUNS // 2 :] >>= self.random.integers(0, limits.bits, stack[RUNS // 2 :].shape).astype(dtype)
        self.stacks.append(np.asarray(stack, dtype))
        return self.input(shape, dtype=dtype)

    def table(self, values):
        return self.tensor([len(values)], np.int16, data=values)

    def signal(self, name, inputs, *results, **options):
        """`results` are pairs of a shape and a type. They become outputs."""
        numbers = [self.tensor(shape, dtype) for shape, dtype in results]
        self.call("CUSTOM", inputs, numbers[0], custom="Signal" + name)
        self.operators[-1].outputs = numbers
        self.operators[-1].customOptions = list(flexbuffers.Dumps(options))
        if results[-1][1] is bool:
            self.valid[len(self.outputs)] = len(self.outputs) + 1
        self.outputs += numbers
        return numbers[0]

    def content(self):
        return self.bytes(*self.outputs)

    def digests(self, outputs):
        """Of what is defined: a result that is not valid is left out."""
        kept = [y[outputs[self.valid[i]].astype(bool)] if i in self.valid else y for i, y in enumerate(outputs)]
        return [hashlib.sha256(y.tobytes()).hexdigest()[:12] for y in kept]


def type_code(dtype):
    return getattr(schema.TensorType, np.dtype(dtype).name.upper())


def buffers():
    model = Stream()
    for shape, delay in ([5], 13), ([2, 7], 3), ([4], 0):
        model.signal("Delay", [model.feed(shape)], (shape, np.int16), delay_length=delay)
    for shape, size, step, prefill in (
        ([4], 11, 4, False),
        ([2, 6], 8, 2, False),
        ([2, 6], 7, 3, True),
        ([8], 3, 4, False),
    ):
        frames = [*shape[:-1], shape[-1] // step, size]
        options = {"frame_size": size, "frame_step": step, "prefill": prefill}
        model.signal("Framer", [model.feed(shape)], (frames, np.int16), ([], bool), **options)
    for left, right, step in (1, 0, 1), (2, 2, 3), (0, 3, 4), (0, 0, 1):
        options = {"stacker_left_context": left, "stacker_right_context": right, "stacker_step": step}
        stacked = ([3 * (left + right + 1)], np.int16)
        model.signal("Stacker", [model.feed([3])], stacked, ([], bool), num_channels=3, **options)
    for shape, step in ([1, 10], 3), ([2, 3, 9], 2), ([2, 4], 4):
        result = ([*shape[:-2], shape[-2] * step], np.int16)
        model.signal("OverlapAdd", [model.feed(shape)], result, T=type_code(np.int16), frame_step=step)
    x = model.feed([2, 5], np.float32, model.values([RUNS, 2, 5], np.float32))
    model.signal("OverlapAdd", [x], ([6], np.float32), T=type_code(np.float32), frame_step=3)
    return model


def transforms(dtype, *sizes):
    model = Stream()
    for given, length in sizes:
        options = {"T": type_code(dtype), "fft_length": length}
        model.signal("Rfft", [model.feed([2, given], dtype)], ([2, length + 2], dtype), **options)
        model.signal("Irfft", [model.feed([2, length + 2], dtype)], ([2, length], dtype), **options)
    return model


def filter_bank(model, x, bins, channels, least_weight):
    widths = np.sort(model.random.integers(0, bins // 4, channels + 1))
    weights = [model.random.integers(least_weight, 2**15, widths.sum()) for _ in range(2)]
    tables = [*weights, model.random.integers(0, bins - widths + 1), np.cumsum(widths) - widths, widths]
    return model.signal("FilterBank", [x, *map(model.table, tables)], ([channels], np.uint64), num_channels=channels)


def features():
    model = Stream()
    for shift in 0, 12:
        model.signal("Window", [model.feed([2, 9]), model.table(model.values([9]))], ([2, 9], np.int16), shift=shift)
    samples = model.values([RUNS, 21]) >> np.arange(4, RUNS + 4)[:, None]
    samples[:3, 7], samples[2, 20], samples[3] = -32768, -32768, 0
    model.signal("FftAutoScale", [model.feed([21], stack=samples)], ([21], np.int16), ([], np.int32))
    model.signal("Energy", [model.feed([38])], ([19], np.uint32), start_index=0, end_index=19)
    for least_weight in 0, -500:
        filter_bank(model, model.feed([90], np.uint32), 90, 17, least_weight)
    roots = model.values([RUNS, 300], np.uint32) >> model.random.integers(0, 32, [RUNS, 300]).astype(np.uint32)
    roots[:, :4] = 0, 2**16 - 1, 2**16, 2**32 - 1
    roots = roots.astype(np.uint64)
    near_steps = (
        roots * (roots + np.arange(RUNS, dtype=np.uint64)[:, None] % 3)
        + np.arange(RUNS, dtype=np.uint64)[:, None] // 3
        - 1
    )
    for stack, bits in (None, np.arange(RUNS)), (near_steps, np.zeros(RUNS)):
        inputs = [model.feed([300], np.uint64, stack), model.feed([], np.int32, bits)]
        model.signal("FilterBankSquareRoot", inputs, ([300], np.uint32))
    options = {"smoothing": 409, "one_minus_smoothing": 15975, "min_signal_remaining": 819, "num_channels": 11}
    options |= {"alternate_smoothing": 9830, "alternate_one_minus_smoothing": 6554, "spectral_subtraction_bits": 14}
    for clamping, bits in (False, 10), (True, 0):
        inputs, results = [model.feed([11], np.uint32)], [([11], np.uint32)] * 2
        model.signal(
            "FilterBankSpectralSubtraction", inputs, *results, clamping=clamping, smoothing_bits=bits, **options
        )
    for gains in model.values([125]), model.values([125]) >> 9 & 127:
        inputs = [model.feed([300], np.uint32), model.feed([300], np.uint32), model.table(gains)]
        model.signal("PCAN", inputs, ([300], np.uint32), snr_shift=6)
    for bits, scale in (3, 64), (0, 1600):
        x = model.feed([900], np.uint32)
        model.signal("FilterBankLog", [x], ([900], np.int16), input_correction_bits=bits, output_scale=scale)
    return model


MODELS = {
    "buffers": buffers,
    "features": features,
    "transforms_i16": lambda: transforms(np.int16, (480, 512), (4, 4), (37, 120), (50, 50)),
    "transforms_i32": lambda: transforms(np.int32, (13, 16), (120, 120)),
}


def stored_digests():
    return {name: digests for name, *digests in map(str.split, DIGESTS.read_text().splitlines())}


def refresh(python, folder=Path("build/signal")):
    from tests import micro_models  # which builds on this module

    folder.mkdir(parents=True, exist_ok=True)
    models = {name: make() for name, make in (MODELS | micro_models.MODELS).items()}
    for name, model in models.items():
        (folder / f"{name}.tflite").write_bytes(model.content())
        np.savez(folder / f"{name}.inputs.npz", *model.stacks, output_count=len(model.outputs))
    subprocess.run([python, "scripts/run_tflite_micro.py", folder], check=True)
    with DIGESTS.open("w") as file:
        for name, model in models.items():
            print(name, *model.digests(list(np.load(folder / f"{name}.outputs.npz").values())), file=file)


if __name__ == "__main__":
    refresh(sys.argv[1])
