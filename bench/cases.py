"""The models to measure, each with an input and the right answer to it."""

import hashlib
import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np

from bench.common import HERE, Bench, aligned_copy
from bench.contest import MODEL_TOLERANCE, QUANTISED_TOLERANCE, Arrays, Case
from scripts.litert import LiteRt
from scripts.onnx_tools import runtime_session, with_weights

VISION = [
    "squeezenet1_1",
    "shufflenet_v2_x1_0",
    "mobilenet_v3_large",
    "efficientnet_b0",
    "mnasnet1_0",
    "regnet_y_400mf",
    "resnext50_32x4d",
    "googlenet",
    "densenet121",
    "convnext_tiny",
    "vit_b_32",
    "swin_t",
]
SYSTEM_PYTHON = "/usr/bin/python3"


def count_macs(bench: Bench, path: Path) -> int:
    """Those of the plain definitions: `--strict-fp` rules out Winograd. It takes a build, so the count is kept."""
    kept = bench.stored("macs") / hashlib.sha256(path.read_bytes()).hexdigest()
    if not kept.exists():
        command = [str(bench.tenon), "bench", str(path), "--strict-fp", "--seconds=0.001", "--json"]
        kept.write_text(str(json.loads(subprocess.check_output(command))["macs"]))
    return int(kept.read_text())


def tflite_case(bench: Bench, path: Path) -> Case:
    """The answers are those of NAME.expected.npy to NAME.input.npy, or else of LiteRT's reference kernels.

    Those round a dense layer differently from TFLite Micro's, so then it is `tenon verify` that checks every bit."""
    if path.with_suffix(".expected.npy").exists():
        stacks = (np.load(path.with_suffix(f".{part}.npy")) for part in ("input", "expected"))
        examples, tolerance = [([given], [answer]) for given, answer in zip(*stacks, strict=True)], 0.0
    else:
        subprocess.run([bench.tenon, "verify", path, "--target", bench.target], stdout=subprocess.DEVNULL, check=True)
        reference, random = LiteRt(path.read_bytes(), reference=True), np.random.default_rng(0)
        inputs: Arrays = [random.uniform(0, 100, shape).astype(dtype) for shape, dtype in reference.input_types()]
        examples, tolerance = [(inputs, reference.run(*inputs))], QUANTISED_TOLERANCE
    (inputs, expected), *more_examples = examples
    case = Case(path.stem, path, count_macs(bench, path), list(map(aligned_copy, inputs)), expected, tolerance)
    case.more_examples = more_examples
    case.is_quantised = expected[0].dtype.kind != "f"
    if not case.is_quantised:
        case.tolerance = MODEL_TOLERANCE
    return case


def onnx_case(bench: Bench, path: Path) -> Case:
    session, random = runtime_session(path), np.random.default_rng(0)
    feed = {port.name: aligned_copy(random.standard_normal(port.shape, np.float32)) for port in session.get_inputs()}
    return Case(path.stem, path, count_macs(bench, path), [*feed.values()], session.run(None, feed), MODEL_TOLERANCE)


def onnx_files(bench: Bench) -> list[Path]:
    return [with_weights(path, bench.folder) for path in bench.onnx]


def vision_files(bench: Bench, names: list[str] | None = None) -> list[Path]:
    """Exported on first use, by this Python if it has torchvision, or else by the system's."""
    paths = [bench.stored("models") / f"{name}.onnx" for name in (bench.vision if names is None else names)]
    for python in filter(shutil.which, (sys.executable, SYSTEM_PYTHON)):
        missing = [path.stem for path in paths if not path.exists()]
        if missing and subprocess.run([python, "-c", "import torchvision"], stderr=subprocess.DEVNULL).returncode == 0:
            subprocess.run([python, HERE / "export_vision.py", bench.stored("models"), *missing])
    if missing := [path.stem for path in paths if not path.exists()]:
        print(f"\nLeft out, as torchvision is not installed or could not export them: {', '.join(missing)}.")
    return [path for path in paths if path.exists()]
