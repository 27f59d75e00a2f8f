"""Kernels as a user writes them, against the built-in operators that compute the same."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from bench.common import HERE, Bench, Model, print_heading, print_row, race, require, time_beside

FILE = HERE / "own_kernels.tn"
# Each pair's entry, and the shape and type of its weights.
PAIRS: dict[str, tuple[str, tuple[int, ...] | None, type]] = {
    "3x3 convolution": ("convolution", (64, 3, 3, 64), np.float32),
    "5x5 convolution, stride 2": ("strided", (48, 5, 5, 32), np.float32),
    "int8 convolution with a zero point": ("quantised", (64, 3, 3, 64), np.int8),
    "depthwise convolution": ("per_channel", (1, 3, 3, 96), np.float32),
    "dense layer": ("linear", (512, 384), np.float32),
    "dense layer, with `+=`": ("linear_in_loops", (512, 384), np.float32),
    "softmax, rows of 1,000": ("rows", None, np.float32),
    "softmax, rows of 128": ("short_rows", None, np.float32),
}


def random_array(shape: tuple[int, ...], dtype: type) -> NDArray[Any]:
    most = 127 if dtype is np.int8 else 1
    return np.random.default_rng(0).uniform(-most, most, shape).astype(dtype)


def against_operators(bench: Bench) -> None:
    note = "The weights are constants. Times are microseconds."
    print_heading("Users' kernels against operators", note, ["", "operator", "user's kernel", "its time"])
    for title, (entry, shape, dtype) in PAIRS.items():
        options = [f"--const=w={bench.folder / 'w.npy'}"] if shape else []
        if shape:
            np.save(bench.folder / "w.npy", random_array(shape, dtype))
        models = [
            Model(bench, FILE, bench.compilers[0], f"--entry={entry}{end}", *options) for end in ("_operator", "")
        ]
        for model in models:
            model.inputs[0][...] = random_array(model.inputs[0].shape, dtype)
        built_in, own = race(models, bench.seconds)
        expected, given = (model.outputs[0].astype(np.float64) for model in models)
        require(np.abs(given - expected).max() <= 1e-5 * np.abs(expected).max(), f"the two forms of {entry} differ")
        times = min(built_in), time_beside(built_in, own)
        print_row([title, *(f"{1e6 * time:,.1f}" for time in times), f"{times[1] / times[0]:.2f}x"])
