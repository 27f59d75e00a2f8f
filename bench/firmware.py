"""Microcontrollers under QEMU: instructions, RAM, stack and flash, against TensorFlow Lite Micro with CMSIS-NN."""

import csv
import json
import re
import subprocess
from dataclasses import dataclass
from pathlib import Path
from statistics import geometric_mean

import numpy as np

from bench.common import SHARED, Bench, print_heading, print_row, require
from scripts.litert import LiteRt

TARGETS = ["cortex-m4", "cortex-m55"]
TIMED_TARGETS = ["cortex-m4", "cortex-m33", "cortex-m7"]
OPTIONS = ["--io-in-workspace"]


@dataclass
class Costs:
    instructions: int
    ram_bytes: int
    flash_bytes: int


def read_baseline(target: str, model: Path) -> Costs | None:
    """TFLite Micro's activations, its code plus the model's file, and the fewest instructions of its settings."""
    table = SHARED / "baselines/tflm.tsv"
    rows = csv.DictReader(table.read_text().splitlines(), delimiter="\t") if table.exists() else ()
    row = next((row for row in rows if (row["model"], row["cpu"]) == (model.stem, target)), None)
    if not row:
        return None
    counts = [int(row["instructions"])]
    lines = [re.split(r"\s*\|\s*", line) for line in table.with_suffix(".md").read_text().splitlines()]
    heading = next(cells for cells in lines if cells[1:3] == ["CPU", "setting"])
    column = heading.index(model.stem.removesuffix("_int8"))
    counts += [int(cells[column].replace(",", "")) for cells in lines if cells[1:2] == [target.split("-")[1].upper()]]
    return Costs(min(counts), int(row["arena_activations"]), int(row["code_bytes"]) + model.stat().st_size)


def checked_input(bench: Bench, target: str, model: Path) -> Path:
    """The first of the cases that lie beside the model, once the target has given the right answer for it."""
    given, result = bench.folder / "input.npy", bench.folder / "output.npy"
    case = np.load(model.with_suffix(".input.npy"))[0]
    np.save(given, case)
    command = [str(bench.tenon), "run", str(model), "--target", target, *OPTIONS]
    subprocess.run([*command, "--input", given, "--output", result], check=True)
    answers = model.with_suffix(".expected.npy")
    expected = np.load(answers)[0] if answers.exists() else LiteRt(model.read_bytes(), reference=True).run(case)[0]
    require(np.array_equal(np.load(result), expected), f"{model.name} gave the wrong answer on {target}")
    return given


def linked_sizes(bench: Bench, target: str, model: Path) -> tuple[int, int]:
    """The flash and the static RAM of the model alone, linked with what it takes from the C library."""
    folder = bench.folder / f"{model.stem}-{target}"
    subprocess.run(
        [bench.tenon, "build", model, "-o", folder, "--name", "model", "--target", target, *OPTIONS], check=True
    )
    flags = json.loads((folder / "model.json").read_text())["compiler_flags"]
    link = ["-nostartfiles", "-Wl,--gc-sections,--entry=model_run", "-lm"]
    subprocess.run(["arm-none-eabi-gcc", "-O2", *flags, "model.c", *link, "-o", "image"], cwd=folder, check=True)
    report = subprocess.check_output(["arm-none-eabi-size", folder / "image"], text=True)
    text, data, zeroed = map(int, report.splitlines()[1].split()[:3])
    return text + data, data + zeroed


def measure(bench: Bench, target: str, model: Path) -> tuple[Costs, int]:
    """Also the bytes of stack."""
    command = [str(bench.tenon), "bench", str(model), "--target", target, *OPTIONS, "--json"]
    report = json.loads(subprocess.check_output([*command, "--input", checked_input(bench, target, model)]))
    flash_bytes, static_bytes = linked_sizes(bench, target, model)
    return Costs(report["instructions"], report["workspace_bytes"] + static_bytes, flash_bytes), report["stack_bytes"]


def against_tflite_micro(bench: Bench) -> None:
    note = (
        "`--io-in-workspace`, arm-none-eabi-gcc `-O2`, under QEMU: instructions, not cycles. In brackets, TFLite Micro"
        " with CMSIS-NN, where its figures are at hand: its best setting, its arena's activations, and its code"
        " plus the model's file. Sizes are bytes."
    )
    for target in TARGETS:
        print_heading(target, note, ["", "instructions", "times fewer", "RAM", "stack", "flash"])
        ratios = []
        for model in (path for path in bench.models if path.with_suffix(".input.npy").exists()):
            (ours, stack_bytes), theirs = measure(bench, target, model), read_baseline(target, model)
            instructions, ram, flash = (
                f"{value:,} ({vars(theirs)[name]:,})" if theirs else f"{value:,}" for name, value in vars(ours).items()
            )
            if theirs:
                ratios.append(theirs.instructions / ours.instructions)
            print_row([model.stem, instructions, f"{ratios[-1]:.2f}" if theirs else "", ram, f"{stack_bytes:,}", flash])
        if ratios:
            print_row(["geometric mean", "", f"**{geometric_mean(ratios):.2f}**", "", "", ""])
    modelled_cycles(bench)


def modelled_cycles(bench: Bench) -> None:
    print_heading("Modelled cycles", "`--io-in-workspace`, arm-none-eabi-gcc `-O2`.", ["", *TIMED_TARGETS])
    for model in bench.models:
        command = [str(bench.tenon), "bench", str(model), *OPTIONS, "--json", "--target"]
        reports = (json.loads(subprocess.check_output([*command, target])) for target in TIMED_TARGETS)
        print_row([model.stem, *(f"{report['cycles']:,}" for report in reports)])
