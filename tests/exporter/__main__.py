"""Checks Tenon against ONNX Runtime on what exporters write: each file is built once, and run at several sizes."""

import argparse
import subprocess
import sys
from pathlib import Path

import numpy as np
import tenon

from scripts.onnx_tools import runtime_session

RANGES = {"batch_size": (1, 3), "past_sequence_length": (0, 40), "past_decoder_sequence_length": (1, 40)}
USUAL_RANGE, VOCABULARY = (1, 40), 100


def require_close(ours, theirs, name):
    assert ours.shape == theirs.shape, f"`{name}` has the shape {ours.shape}, not {theirs.shape}"
    error = np.abs(ours - theirs).max(initial=0) / max(1, np.abs(theirs).max(initial=0))
    assert error < 1e-4, f"`{name}` differs by {error:.2g} of its largest value"


def terms_of(axis):
    return axis.replace("total_", "past_sequence_length + ").split(" + ")


def random_input(port, sizes, random, may_pad):
    shape = [sum(sizes[part] for part in terms_of(axis)) if isinstance(axis, str) else axis for axis in port.shape]
    dtype = port.type[len("tensor(") : -1].replace("float", "float32")
    if "mask" in port.name:
        mask = np.ones(shape, dtype)
        mask[2:, shape[1] // 2 + 1 :] = not may_pad
        return mask
    most = 2 if "type" in port.name else VOCABULARY
    return (random.integers(0, most, shape) if "int" in dtype else random.standard_normal(shape)).astype(dtype)


def check_transformer(path):
    session, random = runtime_session(path), np.random.default_rng(0)
    axes = {axis: None for port in session.get_inputs() for axis in port.shape if isinstance(axis, str)}
    ranges = {name: RANGES.get(name, USUAL_RANGE) for axis in axes for name in terms_of(axis)}
    if "with_past" in path.name:  # Optimum traces it for one token
        ranges["decoder_sequence_length"] = 1, 1
    model = tenon.load(path, dims=ranges | {axis: (1, 80) for axis in axes if axis not in ranges})
    for share in 0, 0.1, 0.6, 1:
        sizes = {name: round(least + share * (most - least)) for name, (least, most) in ranges.items()}
        if "genai" in path.name:  # ONNX Runtime takes one new token for a batch, or several for one text
            sizes["sequence_length" if share > 0.5 else "batch_size"] = 1
        feed = {port.name: random_input(port, sizes, random, "genai" not in path.name) for port in session.get_inputs()}
        results = model(**feed)
        results = results if isinstance(results, tuple) else [results]
        for port, ours, theirs in zip(session.get_outputs(), results, session.run(None, feed), strict=True):
            require_close(ours, theirs, f"{port.name}` at `{sizes}")


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.exporter", description=__doc__)
    parser.add_argument("folder", type=Path, help="keeps the models")
    parser.add_argument("pattern", nargs="?", default="", help="a part of the names to check, such as t5 or -fused")
    parser.add_argument("--python", help="one that has PyTorch and Optimum; without it, no model is added")
    arguments = parser.parse_args()
    if arguments.python:
        subprocess.run([arguments.python, Path(__file__).with_name("export.py"), arguments.folder], check=True)
    paths = [path for path in sorted(arguments.folder.glob("*/*.onnx")) if arguments.pattern in str(path)]
    failures = 0
    for path in paths:
        try:
            check_transformer(path)
            print(f"{path.parent.name}/{path.name}: ok", flush=True)
        except (tenon.Error, AssertionError) as error:
            print(f"{path.parent.name}/{path.name}: {error}", flush=True)
            failures += 1
    print(f"{len(paths) - failures} of {len(paths)} agree")
    sys.exit(failures > 0 or not paths)


main()
