"""Searching, which takes long and keeps what it finds; and, as a step of its own, measuring what was found."""

import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from importlib.util import find_spec
from pathlib import Path

from bench import cases, models, operators, tvm_peer
from bench.common import Bench, require, run_apart
from bench.contest import Case, Contest, Peer

TVM_TIME_FACTOR = 10

Search = Callable[[], bool]


def folder_of(bench: Bench, name: str) -> Path:
    return bench.store / "tuned" / Path(bench.target).stem / name


def search_with_tenon(bench: Bench, name: str, file: Path, options: list[str], seconds: float) -> bool:
    """From nothing, so that the time stated is all that it had."""
    folder = folder_of(bench, name)
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    command = [str(bench.tenon), "tune", str(file), *options, "--target", bench.target, f"--seconds={seconds}"]
    start = time.monotonic()
    with (folder / "log").open("w") as log:
        environment = {**os.environ, "CC": bench.compilers[0]}
        status = subprocess.run([*command, "--db", folder / "db"], env=environment, stdout=log, stderr=log).returncode
    if status == 0:
        (folder / "seconds").write_text(f"{seconds:g}")
    outcome = "failed" if status else f"took {time.monotonic() - start:.0f} s"
    print(f"Tenon's search for {name} {outcome}; see {folder / 'log'}", file=sys.stderr)
    return status == 0


def searches_with_tvm(bench: Bench, for_cases: Iterable[Case], seconds: float) -> list[Search]:
    if not all(map(find_spec, ("tvm", "xgboost"))):
        print("\nTVM is left out: it or XGBoost is not installed.")
        return []
    return [partial(run_apart, partial(tvm_peer.search, case, seconds), bench) for case in for_cases]


def run_searches(bench: Bench, searches: list[Search]) -> None:
    with ThreadPoolExecutor(bench.jobs) as pool:
        outcomes = list(pool.map(lambda search: search(), searches))
    require(all(outcomes), "a search failed")


def model_files(bench: Bench) -> list[Path]:
    return [*bench.models, *cases.onnx_files(bench)]


def search_models(bench: Bench) -> None:
    paths = model_files(bench)
    run_searches(bench, [partial(search_with_tenon, bench, path.stem, path, [], bench.tune_seconds) for path in paths])


def search_models_with_tvm(bench: Bench) -> None:
    float_models = (cases.onnx_case(bench, path) for path in cases.onnx_files(bench))
    run_searches(bench, searches_with_tvm(bench, float_models, bench.tune_seconds))


def search_operators(bench: Bench) -> None:
    kernels, seconds = [operators.make_case(name) for name in operators.OPERATORS], bench.operator_seconds
    ours = [partial(search_with_tenon, bench, case.name, case.file, case.options, seconds) for case in kernels]
    run_searches(bench, [*searches_with_tvm(bench, kernels, TVM_TIME_FACTOR * seconds), *ours])


def is_tuned(bench: Bench, name: str) -> bool:
    return (folder_of(bench, name) / "seconds").exists()


def compare(bench: Bench, key: str, title: str, peers: Mapping[str, Peer], tuned: list[Case]) -> None:
    if not tuned:
        print(f"\n{title}: nothing has been tuned yet.")
        return
    times = sorted({(folder_of(bench, case.name) / "seconds").read_text() for case in tuned}, key=float)
    note = f"One thread. Tenon was tuned for {' or '.join(times)} s on each."
    compiler = bench.compilers[0]
    contest = Contest(bench, key, title, note, {"Tenon untuned": models.plain_build, **peers}, [compiler])
    for case in tuned:
        contest.add(case, [case.build(bench, compiler, f"--db={folder_of(bench, case.name) / 'db'}")])
    contest.finish()


def of_models(bench: Bench) -> None:
    int8 = [cases.tflite_case(bench, path) for path in bench.models if is_tuned(bench, path.stem)]
    compare(bench, "tuned-models", "int8 models, tuned", models.TFLITE_PEERS, int8)
    floats = [cases.onnx_case(bench, path) for path in cases.onnx_files(bench) if is_tuned(bench, path.stem)]
    compare(bench, "tuned-onnx", "Float models, tuned", {**models.ONNX_PEERS, "TVM": tvm_peer.entry}, floats)


def of_operators(bench: Bench) -> None:
    kernels = [operators.make_case(name) for name in operators.OPERATORS if is_tuned(bench, name)]
    compare(bench, "tuned-operators", "Single operators, tuned", {"TVM": tvm_peer.entry}, kernels)
