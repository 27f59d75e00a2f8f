"""Runs each NAME.tflite of a folder on TFLite Micro, through the stacks of inputs in NAME.inputs.npz, as one stream.

It writes NAME.outputs.npz, and needs only the package tflite-micro."""

import importlib
import sys
from pathlib import Path

import numpy as np


def main(folder: Path) -> None:
    runtime = importlib.import_module("tflite_micro.python.tflite_micro.runtime")
    for path in sorted(folder.glob("*.tflite")):
        interpreter = runtime.Interpreter.from_file(str(path), arena_size=1 << 25)
        given = dict(np.load(path.with_suffix(".inputs.npz")))
        count = int(given.pop("output_count"))
        runs = []
        for inputs in zip(*given.values(), strict=True):
            for position, array in enumerate(inputs):
                interpreter.set_input(np.array(array), position)
            interpreter.invoke()
            runs.append([interpreter.get_output(position).copy() for position in range(count)])
        np.savez(path.with_suffix(".outputs.npz"), *map(np.stack, zip(*runs, strict=True)))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
