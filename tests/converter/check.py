"""Runs a stored model on its cases."""

import os
import subprocess
import tempfile
from pathlib import Path

import numpy as np

COMMAND = os.environ.get("TENON", Path(__file__).resolve().parents[2] / "build/tenon")
CASES = 3
VOCABULARY = 50  # an int32 input holds tokens


def draw(random, shape, dtype):
    if np.dtype(dtype).kind == "f":
        return random.uniform(-1, 1, shape).astype(dtype)
    if np.dtype(dtype) == np.int32:
        return random.integers(0, VOCABULARY, shape, dtype)
    return random.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)


def difference(actual, expected, tolerance):
    """None if integers are equal, and floats within this share of the largest."""
    if (actual.dtype, actual.shape) != (expected.dtype, expected.shape):
        return f"is {actual.dtype}{list(actual.shape)}, not {expected.dtype}{list(expected.shape)}"
    largest = np.abs(expected.astype(float)).max(where=np.isfinite(expected), initial=0)
    allowed = tolerance * largest if expected.dtype.kind == "f" else 0
    wrong = ~np.isclose(actual, expected, rtol=0, atol=allowed, equal_nan=True)
    if not wrong.any():
        return None
    error = np.abs(actual.astype(float) - expected)[wrong].max()
    return f"has {wrong.sum()} of {wrong.size} wrong, by up to {error:.3g} where the largest is {largest:.3g}"


def verdict(path, options):
    """What is wrong, or None. With dynamic-range weights TFLite also rounds the activations, and Tenon does not."""
    tolerance = 2e-2 if path.stem.endswith("-dynamic") else 1e-4
    expected = list(np.load(path.with_suffix(".outputs.npz")).values())
    with tempfile.TemporaryDirectory() as folder:
        command = [COMMAND, "run", path.resolve(), *options]
        inputs = dict(np.load(path.with_suffix(".inputs.npz")))
        inputs.pop("output_count", None)
        for name, array in inputs.items():
            np.save(f"{folder}/{name}.npy", array)
            command += ["--input", f"{folder}/{name}.npy"]
        outputs = [f"{folder}/output{number}.npy" for number in range(len(expected))]
        command += [word for output in outputs for word in ("--output", output)]
        result = subprocess.run(command, capture_output=True, text=True)
        if result.returncode:
            return "\n".join(result.stderr.splitlines()[:8]) or f"exit status {result.returncode}"
        for number, (output, stack) in enumerate(zip(outputs, expected, strict=True)):
            if fault := difference(np.load(output), stack, tolerance):
                return f"output {number} {fault}"
    return None
