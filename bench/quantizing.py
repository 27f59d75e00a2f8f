"""The error of `tenon quantize`, beside that of ONNX Runtime's quantiser on the same calibration cases."""

import logging
import subprocess
import time
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnxruntime import quantization

from bench.cases import onnx_files
from bench.common import Bench, print_heading, print_row
from scripts.onnx_tools import runtime_session

CASES = 4


class Reader(quantization.CalibrationDataReader):  # type: ignore[misc]
    def __init__(self, name: str, stack: NDArray[Any]) -> None:
        self.cases = iter([{name: case} for case in stack])

    def get_next(self) -> dict[str, NDArray[Any]] | None:
        return next(self.cases, None)


def run_stack(path: Path, stack: NDArray[Any]) -> NDArray[Any]:
    session = runtime_session(path)
    return np.stack([session.run(None, {session.get_inputs()[0].name: case})[0] for case in stack])


def against_onnx_runtime(bench: Bench) -> None:
    logging.disable(logging.WARNING)
    note = f"The relative root-mean-square error of the output on {CASES} cases, after calibration on {CASES} others."
    print_heading("Quantising", note, ["", "Tenon", "ONNX Runtime", "Tenon's seconds"])
    folder = bench.folder
    for path in onnx_files(bench):
        (port,) = runtime_session(path).get_inputs()
        calibration, unseen = np.random.default_rng(0).standard_normal([2, CASES, *port.shape], np.float32)
        np.save(folder / "calibration.npy", calibration)
        np.save(folder / "unseen.npy", unseen)
        graph, start = folder / f"{path.stem}.tn", time.perf_counter()
        command = [bench.tenon, "quantize", path, "--calibration", folder / "calibration.npy", "-o", graph]
        subprocess.run([*map(str, command)], stdout=subprocess.DEVNULL, check=True)
        seconds = time.perf_counter() - start
        command = [bench.tenon, "run", graph, "--input", folder / "unseen.npy", "--output", folder / "ours.npy"]
        subprocess.run([*map(str, command)], check=True)
        quantization.quantize_static(path, folder / "peer.onnx", Reader(port.name, calibration), per_channel=True)
        exact, results = (
            run_stack(path, unseen),
            (np.load(folder / "ours.npy"), run_stack(folder / "peer.onnx", unseen)),
        )
        errors = (np.sqrt(np.mean((result - exact) ** 2) / np.mean(exact**2)) for result in results)
        print_row([path.stem, *(f"{error:.2%}" for error in errors), f"{seconds:.0f}"])
