"""What every section needs: the options, a model built into a library, a race, and Markdown."""

import ctypes
import json
import multiprocessing
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

HERE = Path(__file__).resolve().parent
SHARED = Path(os.environ.get("TENON_SHARED", HERE.parent.parent / "shared"))
ALIGNMENT = 64
SHORTEST_SAMPLE_SECONDS = 0.002
SAMPLES_IN_A_TURN = 2  # the first refills the caches
FEWEST_ROUNDS = 7

# Makes so many calls, and returns the seconds that they took.
Contestant = Callable[[int], float]


@dataclass
class Bench:
    tenon: Path
    target: str
    compilers: list[str]
    seconds: float
    shapes: list[tuple[int, int, int]]
    models: list[Path]
    onnx: list[Path]
    vision: list[str]
    quantised: list[str]
    llama_cpp: Path
    tune_seconds: float
    operator_seconds: float
    jobs: int
    store: Path  # kept between runs
    folder: Path  # removed after this one
    held_to_avx2: bool = False

    def stored(self, *parts: str) -> Path:
        """A folder that outlives the run."""
        folder = self.store.joinpath(*parts)
        folder.mkdir(parents=True, exist_ok=True)
        return folder

    def compile(self, source: str, *flags: str) -> Path:
        """One of the bench's own C files, as a library."""
        path = Path(tempfile.mkdtemp(dir=self.folder)) / "library.so"
        subprocess.run(["cc", "-O2", "-shared", "-fPIC", *flags, HERE / source, "-o", path], check=True)
        return path

    def build_command(self, file: Path, *options: str) -> tuple[list[str], Path]:
        """The command, and the new folder that it writes `model.*` to."""
        folder = Path(tempfile.mkdtemp(dir=self.folder))
        words = [self.tenon, "build", file, "-o", folder, "--name", "model", "--target", self.target, *options]
        return [str(word) for word in words], folder


Section = Callable[[Bench], None]


def run_apart(section: Section, bench: Bench) -> bool:
    """In a new process, since the peers bring clashing libraries, and a crash should cost only its section."""
    sys.stdout.flush()
    process = multiprocessing.get_context("spawn").Process(target=section, args=(bench,))
    process.start()
    process.join()
    if process.exitcode and process.exitcode < 0:
        print(f"bench: the section was ended by {signal.Signals(-process.exitcode).name}", file=sys.stderr)
    return process.exitcode == 0


@cache
def load_timer() -> ctypes.CDLL:
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(["cc", "-O2", "-shared", "-fPIC", HERE / "timer.c", "-o", f"{folder}/timer.so"], check=True)
        return ctypes.CDLL(f"{folder}/timer.so")


def timed_in_c(loop: str, *arguments: object) -> Contestant:
    """`loop` is a function of timer.c."""
    function = load_timer()[loop]
    function.restype = ctypes.c_double

    def run(calls: int) -> float:
        seconds = float(function(*arguments, calls))
        if seconds < 0:
            raise RuntimeError("a call reported failure")
        return seconds

    return run


def timed_in_python(call: Callable[[], object]) -> Contestant:
    def run(calls: int) -> float:
        start = time.perf_counter()
        for _ in range(calls):
            call()
        return time.perf_counter() - start

    return run


class Model:
    """A model as a user gets it from `tenon build --emit shared`, with tensors to run on."""

    MOST_TENSORS = 4  # that timer.c can pass

    def __init__(self, bench: Bench, file: Path, compiler: str, *options: str) -> None:
        command, folder = bench.build_command(file, "--emit", "shared", *options)
        subprocess.run(command, env={**os.environ, "CC": compiler}, check=True)
        description = json.loads((folder / "model.json").read_text())
        self.inputs = [aligned_array(tensor["shape"], tensor["dtype"]) for tensor in description["inputs"]]
        self.outputs = [aligned_array(tensor["shape"], tensor["dtype"]) for tensor in description["outputs"]]
        require(len(self.inputs + self.outputs) <= self.MOST_TENSORS, f"{file.name} has too many inputs and outputs")
        self._workspace = aligned_array([max(1, description["workspace_bytes"])], np.uint8)
        self._library = ctypes.CDLL(str(folder / "libmodel.so"))

    def __call__(self, calls: int) -> float:
        pointers = [pointer(array) for array in (*self.inputs, *self.outputs, self._workspace)]
        arguments = (ctypes.c_void_p * len(pointers))(*pointers)
        return timed_in_c("time_model", self._library.model_run, arguments, len(pointers))(calls)


def require(condition: object, complaint: str) -> None:
    if not condition:
        raise SystemExit(f"bench: {complaint}")


def aligned_array(shape: Sequence[int], dtype: DTypeLike) -> NDArray[Any]:
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    block = np.zeros(size + ALIGNMENT, np.uint8)
    start = -block.ctypes.data % ALIGNMENT
    return block[start : start + size].view(dtype).reshape(shape)


def aligned_copy(array: NDArray[Any]) -> NDArray[Any]:
    copy = aligned_array(array.shape, array.dtype)
    copy[...] = array
    return copy


def pointer(array: NDArray[Any]) -> ctypes.c_void_p:
    return array.ctypes.data_as(ctypes.c_void_p)


def race(contestants: Sequence[Contestant], seconds: float, pause_seconds: float = 0) -> list[list[float]]:
    """Each one's time for a call in each round. They take turns, so that a slow spell of the machine hits them all."""
    calls = [max(1, round(SHORTEST_SAMPLE_SECONDS / min(run(1), run(1)))) for run in contestants]
    times: list[list[float]] = [[] for _ in contestants]
    end = time.monotonic() + seconds
    while len(times[0]) < FEWEST_ROUNDS or time.monotonic() < end:
        for run, count, own in zip(contestants, calls, times, strict=True):
            if pause_seconds:
                time.sleep(pause_seconds)
            own.append(min(run(count) / count for _ in range(SAMPLES_IN_A_TURN)))
    return times


def time_beside(first: Sequence[float], other: Sequence[float]) -> float:
    """The first's best time, by the median ratio of the rounds. Two best times would compare two lucky moments."""
    return min(first) * median(theirs / ours for ours, theirs in zip(first, other, strict=True))


def markdown_row(cells: Sequence[str]) -> str:
    return f"| {' | '.join(cells)} |"


def markdown_head(columns: Sequence[str]) -> str:
    return f"{markdown_row(columns)}\n|---{'|--:' * (len(columns) - 1)}|"


def print_heading(title: str, note: str, columns: Sequence[str]) -> None:
    print(f"\n## {title}\n\n{note}\n\n{markdown_head(columns)}", flush=True)


def print_row(cells: Sequence[str]) -> None:
    print(markdown_row(cells), flush=True)
