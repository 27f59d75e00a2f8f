"""Measures Tenon side by side with its peers, checks every result, and prints Markdown."""

import argparse
import sys
import tempfile
from pathlib import Path

from bench import (
    accelerators,
    avx2,
    cases,
    firmware,
    language,
    machine,
    matmul,
    models,
    open_sizes,
    own_kernels,
    page,
    quantised,
    quantizing,
    scaling,
    systems,
    tuned,
    tuning_devices,
)
from bench.common import HERE, SHARED, Bench, Section, require, run_apart

SECTIONS: dict[str, Section] = {
    "matmul": matmul.of_floats,
    "matmul-int8": matmul.of_bytes,
    "matmul-packed": matmul.by_constants,
    "models": models.of_tflite,
    "onnx": models.of_onnx,
    "vision": models.of_torchvision,
    "onnx-int8": quantised.against_onnx_runtime,
    "sizes": open_sizes.of_an_encoder,
    "language": language.against_llama_cpp,
    "threads": models.on_two_threads,
    "avx2-matmul": avx2.Held(matmul.of_floats),
    "avx2-matmul-int8": avx2.Held(matmul.of_bytes),
    "avx2-models": avx2.Held(models.of_tflite),
    "avx2-onnx": avx2.Held(models.of_onnx),
    "tuned": tuned.of_models,
    "operators": tuned.of_operators,
    "own": own_kernels.against_operators,
    "quantize": quantizing.against_onnx_runtime,
    "build": models.cost_of_building,
    "scaling": scaling.cost_against_size,
    "firmware": firmware.against_tflite_micro,
    "systems": systems.of_models,
    "vta": accelerators.vta_against_bound,
    "vta-models": accelerators.vta_models_against_bound,
    "gemmini": accelerators.gemmini_against_library,
}
# These take many minutes, so they run only when named.
SEARCHES: dict[str, Section] = {
    "tune": tuned.search_models,
    "tune-tvm": tuned.search_models_with_tvm,
    "tune-operators": tuned.search_operators,
    "tune-devices": tuning_devices.of_models,
}
STEPS = {**SEARCHES, **SECTIONS, "docs": page.update}
GROUPS = {"avx2": [name for name in SECTIONS if name.startswith("avx2-")], "all": list(STEPS)}


def default_models() -> list[Path]:
    return sorted(SHARED.glob("models/*_int8.tflite")) or [HERE.parent / "examples/digits/digits.tflite"]


def shape(text: str) -> matmul.Shape:
    m, n, k = map(int, text.split("x"))
    return m, n, k


def section(text: str) -> str:
    if text not in STEPS | GROUPS:
        raise argparse.ArgumentTypeError(f"the sections are {', '.join(STEPS | GROUPS)}")
    return text


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    add, build = parser.add_argument, HERE.parent / "build"
    add("sections", nargs="*", type=section, help=f"any of {', '.join(STEPS | GROUPS)} (default: all but the searches)")
    add("--compilers", nargs="+", default=["gcc", "clang"], help="speeds are those of the first")
    add("--target", default="host")
    add("--seconds", type=float, default=1, help="the least time that each row is measured for")
    add("--shapes", nargs="+", type=shape, default=matmul.SHAPES, metavar="MxNxK")
    add("--models", nargs="*", type=Path, default=default_models(), metavar="FILE.tflite")
    add("--onnx", nargs="*", type=Path, default=sorted(SHARED.glob("models/*.skeleton")), metavar="FILE.onnx")
    add("--vision", nargs="*", default=cases.VISION, metavar="NAME", help="as torchvision calls them")
    add("--quantised", nargs="*", default=quantised.MODELS, metavar="NAME", help="likewise, or unet or vit_tiny")
    add("--llama-cpp", type=Path, default=Path(sys.prefix, "llama.cpp"), help="the prefix that it is installed in")
    add("--tune-seconds", type=float, default=300, help="for each model")
    add("--operator-seconds", type=float, default=30, help="for each operator; TVM gets ten times as long")
    add("--jobs", type=int, default=1, help="how many searches run at once")
    add("--store", type=Path, default=build / "bench", help="for results, exported models and tuning databases")
    add("--tenon", type=Path, default=build / "tenon", help="the command to measure")
    return parser


def main() -> None:
    options = vars(make_parser().parse_args())
    named = options.pop("sections") or [name for name in STEPS if name not in SEARCHES]
    sections = [name for word in named for name in GROUPS.get(word, [word])]
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(**options, folder=Path(folder))
        print(f"{machine.describe(bench)}.")
        print("In brackets is Tenon's speed against the peer, the median of many rounds: above 1, Tenon is faster.")
        failed = [name for name in sections if not run_apart(STEPS[name], bench)]
    require(not failed, f"these sections failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
