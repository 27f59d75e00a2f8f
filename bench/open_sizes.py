"""One build of a sentence encoder for every length, against a build for each length and against ONNX Runtime."""

import ctypes
import json
import os
import subprocess
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from bench.common import (
    Bench,
    aligned_array,
    pointer,
    print_heading,
    print_row,
    race,
    require,
    time_beside,
    timed_in_python,
)
from bench.contest import MODEL_TOLERANCE, QUANTISED_TOLERANCE, THREADS_SETTLE_SECONDS, Arrays, agrees
from scripts.onnx_tools import runtime_session

REPOSITORY, FLOATS, QUANTISED = "Xenova/all-MiniLM-L6-v2", "model.onnx", "model_quantized.onnx"
LENGTHS = (8, 24, 60, 128, 512)


class Encoder:
    def __init__(self, bench: Bench, path: Path, lengths: str, threads: int) -> None:
        options = ["--dim=batch_size=1", f"--dim=sequence_length={lengths}", f"--threads={threads}"]
        command, folder = bench.build_command(path, "--emit", "shared", *options)
        subprocess.run(command, env={**os.environ, "CC": bench.compilers[0]}, check=True)
        self._workspace = aligned_array([json.loads((folder / "model.json").read_text())["workspace_bytes"]], np.uint8)
        self._limit = (QUANTISED_TOLERANCE, np.mean) if path.name == QUANTISED else (MODEL_TOLERANCE, np.max)
        self._run = ctypes.CDLL(str(folder / "libmodel.so")).model_run

    def checked_call(self, inputs: Arrays, expected: Arrays, sizes: Sequence[int]) -> Callable[[], object]:
        output = aligned_array(expected[0].shape, expected[0].dtype)
        arguments = [*map(pointer, [*inputs, output]), *sizes, pointer(self._workspace)]
        is_right = self._run(*arguments) == 0 and agrees([output], expected, *self._limit)
        require(is_right, f"Tenon gave the wrong answer for {output.shape[1]} tokens")
        return lambda: self._run(*arguments)


def compare(bench: Bench, path: Path, threads: int) -> None:
    note = "Milliseconds; in brackets, the one build's speed against the other."
    columns = ["tokens", f"one build for 1..{max(LENGTHS)}", "a build for that length", "ONNX Runtime"]
    title = f"{REPOSITORY}, {path.name}, {'one thread' if threads == 1 else f'{threads} threads'}"
    print_heading(title, note, columns)
    session, for_all = runtime_session(path, threads), Encoder(bench, path, f"1..{max(LENGTHS)}", threads)

    def measure(length: int) -> list[float]:
        tokens = np.random.default_rng(length).integers(1000, 30000, (1, length))
        inputs = [tokens, np.ones_like(tokens), np.zeros_like(tokens)]
        feed = {port.name: array for port, array in zip(session.get_inputs(), inputs, strict=True)}
        expected = session.run(None, feed)
        calls = [
            for_all.checked_call(inputs, expected, [length]),
            Encoder(bench, path, str(length), threads).checked_call(inputs, expected, []),
            lambda: session.run(None, feed),
        ]
        rounds = race([*map(timed_in_python, calls)], bench.seconds, THREADS_SETTLE_SECONDS if threads > 1 else 0)
        return [1e3 * time_beside(rounds[0], own) for own in rounds]

    for length in LENGTHS:
        ours, *others = measure(length)
        print_row([str(length), f"{ours:.2f}", *(f"{other:.2f} ({other / ours:.2f})" for other in others)])


def of_an_encoder(bench: Bench) -> None:
    try:
        from huggingface_hub import hf_hub_download

        paths = [Path(hf_hub_download(REPOSITORY, f"onnx/{name}")) for name in (FLOATS, QUANTISED)]
    except (ImportError, OSError) as error:
        print(f"\nLeft out, as {REPOSITORY} could not be downloaded: {error}")
        return
    for path in paths:
        for threads in (1, 2):
            compare(bench, path, threads)
