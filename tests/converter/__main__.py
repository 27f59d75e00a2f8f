"""Checks Tenon on Keras models in each mode of TensorFlow's converter, or on the models of TFLite Micro."""

import argparse
import subprocess
import sys
from pathlib import Path

from .check import verdict
from .micro import collect
from .reference import answer

parser = argparse.ArgumentParser(prog="python -m tests.converter", description=__doc__)
parser.add_argument("folder", type=Path, help="keeps the models and their answers")
parser.add_argument("pattern", nargs="?", default="", help="a part of the names to check, such as unet or -16x8")
parser.add_argument("--python", help="one that has TensorFlow and tflite-micro; without it, no model is added")
parser.add_argument("--micro", type=Path, metavar="TREE", help="take this tree's models and TFLite Micro's answers")
parser.add_argument("--target", default="host")
arguments = parser.parse_args()
arguments.folder.mkdir(parents=True, exist_ok=True)

if arguments.python and arguments.micro:
    collect(arguments.micro, arguments.folder, arguments.python)
elif arguments.python:
    subprocess.run([arguments.python, "-m", "tests.converter.convert", arguments.folder, arguments.pattern], check=True)

paths = [path for path in sorted(arguments.folder.glob("*.tflite")) if arguments.pattern in path.stem]
failures = 0
for path in paths:
    if not path.with_suffix(".outputs.npz").exists():
        answer(path)
    fault = verdict(path, ["--target", arguments.target, "--lstm", "micro" if arguments.micro else "litert"])
    failures += fault is not None
    print(f"{path.stem}: {fault or 'ok'}", flush=True)
print(f"{len(paths) - failures} of {len(paths)} match")
sys.exit(failures > 0 or not paths)
