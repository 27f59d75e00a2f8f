"""Whole models on a CPU with an accelerator, beside that CPU alone."""

import json
import subprocess
from pathlib import Path

from bench.common import Bench, print_heading, print_row
from bench.firmware import checked_input

CPU_ALONE = {"gemmini": "riscv64", "vta": "parts/cortex-a9"}


def measure(bench: Bench, model: Path, target: str, requantize: str = "exact") -> dict[str, int]:
    words: list[str | Path] = [model, "--target", target, "--requantize", requantize]
    if model.with_suffix(".input.npy").exists():
        words += ["--input", checked_input(bench, target, model)]
    figures: dict[str, int] = json.loads(subprocess.check_output([bench.tenon, "bench", *words, "--json"]))
    return figures


def of_models(bench: Bench) -> None:
    for target, cpu in CPU_ALONE.items():
        note = f"Modelled cycles, at one for each instruction of the CPU. The CPU alone is `--target {cpu}`."
        parts = ["device cycles", "CPU instructions"]
        print_heading(f"{target}: whole models", note, ["", "CPU alone", "exact", *parts, "native", *parts])
        for model in bench.models:
            counts = [measure(bench, model, cpu)["instructions"]]
            for requantize in "exact", "native":
                figures = measure(bench, model, target, requantize)
                counts += [figures[key] for key in ("cycles", "device_cycles", "cpu_instructions")]
            print_row([model.stem, *(f"{count:,}" for count in counts)])
