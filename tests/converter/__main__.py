"""python -m tests.converter FOLDER [PATTERN]: converts what the folder lacks, then checks Tenon on each model in it."""

import argparse
import sys
from pathlib import Path

from .check import verdict

parser = argparse.ArgumentParser(prog="python -m tests.converter", description=__doc__)
parser.add_argument("folder", type=Path)
parser.add_argument("pattern", nargs="?", default="", help="a part of the names to check, such as unet or -16x8")
parser.add_argument("--micro", type=Path, metavar="TREE", help="take this tree's models and TFLite Micro's answers")
parser.add_argument("--no-convert", action="store_true", help="check only what is there, without TensorFlow")
parser.add_argument("--target", default="host")
arguments = parser.parse_args()
arguments.folder.mkdir(parents=True, exist_ok=True)

if arguments.micro and not arguments.no_convert:
    from .micro import collect

    collect(arguments.micro, arguments.folder)
elif not arguments.no_convert:
    from .convert import convert_all

    convert_all(arguments.folder, arguments.pattern)

options = ["--target", arguments.target]
paths = [path for path in sorted(arguments.folder.glob("*.tflite")) if arguments.pattern in path.stem]
failures = 0
for path in paths:
    fault = verdict(path, options)
    failures += fault is not None
    print(f"{path.stem}: {fault or 'ok'}", flush=True)
print(f"{len(paths) - failures} of {len(paths)} match")
sys.exit(failures > 0 or not paths)
