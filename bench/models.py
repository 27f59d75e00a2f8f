"""Whole models against LiteRT, ONNX Runtime and OpenVINO, and the cost of building them."""

import subprocess
import time
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from bench import cases, matmul, runtimes
from bench.common import Bench, print_heading, print_row
from bench.contest import Case, Contest, Entry, Peer, checked_entry

BUILD_REPEATS = 3
THREADS = 2
THREADS_SHAPE = (1024, 1024, 1024)

TFLITE_PEERS: dict[str, Peer] = {"LiteRT": runtimes.litert, "OpenVINO": runtimes.openvino}
ONNX_PEERS: dict[str, Peer] = {"ONNX Runtime": runtimes.onnx_runtime, "OpenVINO": runtimes.openvino}


def plain_build(bench: Bench, case: Case) -> Entry:
    """Tenon as its own peer: untuned, on one thread."""
    return checked_entry(replace(case, threads=1).build(bench, bench.compilers[0]), case)


def copies_at_once(bench: Bench, case: Case) -> Entry:
    """What the cores can give: a copy of the one-thread code on each. A host may run two of them on one real core."""
    copies = [plain_build(bench, replace(case) if core else case) for core in range(case.threads)]  # own outputs
    pool = ThreadPoolExecutor(case.threads)

    def run(calls: int, /) -> float:
        return 1 / sum(pool.map(lambda copy: 1 / copy.run(calls), copies))

    return replace(copies[0], run=run)


def compare(bench: Bench, key: str, title: str, note: str, peers: Mapping[str, Peer], models: Iterable[Case]) -> None:
    contest = Contest(bench, key, title, note, peers)
    for case in models:
        contest.add(case)
    contest.finish()


def of_tflite(bench: Bench) -> None:
    note = "One thread. Tenon's results are those of TFLite's reference kernels, bit for bit; the peers' are not."
    compare(bench, "models", "int8 models", note, TFLITE_PEERS, (cases.tflite_case(bench, p) for p in bench.models))


def of_onnx(bench: Bench) -> None:
    if not bench.onnx:
        print("\nNo ONNX models to measure: name some with --onnx.")
        return
    models = (cases.onnx_case(bench, path) for path in cases.onnx_files(bench))
    compare(bench, "onnx", "Float models", "One thread.", ONNX_PEERS, models)


def of_torchvision(bench: Bench) -> None:
    models = (cases.onnx_case(bench, path) for path in cases.vision_files(bench))
    note = "One thread, one image of 224 x 224, random weights."
    compare(bench, "vision", "torchvision models", note, ONNX_PEERS, models)


def on_two_threads(bench: Bench) -> None:
    alone: dict[str, Peer] = {"Tenon on one thread": plain_build, "A copy on each core": copies_at_once}
    product = replace(matmul.make_case(bench, ("f32", "f32"), THREADS_SHAPE), threads=THREADS)
    compare(bench, "threads-matmul", "Matmul, f32, two threads", "M x N x K.", alone, [product])
    paths = cases.onnx_files(bench) or cases.vision_files(bench)
    models = (replace(cases.onnx_case(bench, path), threads=THREADS) for path in paths)
    compare(
        bench, "threads", "Float models, two threads", "The peers have two threads too.", alone | ONNX_PEERS, models
    )


def measure_command(command: list[str]) -> tuple[float, int]:
    """Seconds and peak kilobytes. A child's peak starts from its parent's, so the parent is a small program."""
    start = time.perf_counter()
    report = subprocess.run(["time", "--format=%M", *command], stderr=subprocess.PIPE, check=True).stderr
    return time.perf_counter() - start, int(report.split()[-1])


def cost_of_building(bench: Bench) -> None:
    print_heading("Building", "`tenon build`, to C.", ["", "seconds", "peak memory, MB", "C, kB"])
    for path in bench.models:
        command, folder = bench.build_command(path)
        seconds, peak_kilobytes = min(measure_command(command) for _ in range(BUILD_REPEATS))
        source_bytes = (folder / "model.c").stat().st_size
        print_row([path.stem, f"{seconds:.3f}", f"{peak_kilobytes * 1024 / 1e6:.0f}", f"{source_bytes / 1e3:.0f}"])

    columns = ["", "model, MB", "seconds", "peak memory, MB"]
    print_heading("Building ONNX models", "`tenon build --emit shared`, the C compiler included.", columns)
    for path in cases.onnx_files(bench):
        seconds, peak_kilobytes = measure_command(bench.build_command(path, "--emit", "shared")[0])
        megabytes = path.stat().st_size / 1e6
        print_row([path.stem, f"{megabytes:.0f}", f"{seconds:.1f}", f"{peak_kilobytes * 1024 / 1e6:.0f}"])
