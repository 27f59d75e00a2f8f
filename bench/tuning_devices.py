"""What `tenon tune` gains where costs are counted and not timed, so that the figures do not depend on the machine."""

import json
import subprocess
from pathlib import Path

from bench.common import Bench, print_heading, print_row

MODEL_TRIALS = {"cortex-m4": 100, "vta": 40}


def cost(bench: Bench, *words: str | Path) -> int:
    figures = json.loads(subprocess.check_output([bench.tenon, "bench", *words, "--json"]))
    return int(figures.get("cycles") or figures["instructions"])


def tune(bench: Bench, file: Path, target: str, trials: int) -> tuple[int, int]:
    """The cost before and after. The winners are kept in the store, as a file for --with."""
    name = f"{file.stem}-{target}"
    database, export = bench.folder / f"{name}.db", bench.stored("devices") / f"{name}.tn"
    words: list[str | Path] = [file, "--target", target]
    limits = ["--trials", str(trials), "--seconds", "86400"]
    with export.with_suffix(".log").open("w") as log:
        command = [bench.tenon, "tune", *words, "--db", database, "--export", export, *limits]
        subprocess.run(command, check=True, stderr=log)
    subprocess.run([bench.tenon, "verify", *words, "--db", database, "--cases", "1"], check=True, capture_output=True)
    return cost(bench, *words), cost(bench, *words, "--db", database)


def figures(untuned: int, tuned: int) -> list[str]:
    return [f"{untuned:,}", f"{tuned:,}", f"{1 - tuned / untuned:.1%}"]


def of_models(bench: Bench) -> None:
    note = "Modelled cycles."
    print_heading("Tuning for devices", note, ["", "target", "trials", "untuned", "tuned", "saved"])
    for target, trials in MODEL_TRIALS.items():
        for model in bench.models:
            print_row([model.stem, target, str(trials), *figures(*tune(bench, model, target, trials))])
