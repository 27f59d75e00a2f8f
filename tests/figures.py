"""The figures that do not vary from run to run, as pinned in figures.tsv. With no option, compares them.

To pin another build, add a row with its first three cells and refresh."""

import argparse
import csv
import json
import re
import subprocess
import tempfile
from pathlib import Path

from scripts.onnx_tools import with_weights
from tests.conftest import COMMAND, ROOT, SHARED

TABLE = Path(__file__).with_suffix(".tsv")
BUILD = ["model", "target", "options"]
FIGURES = ["instructions", "cycles", "workspace_bytes", "constant_bytes", "code_bytes"]
TOLERANCE = 0.02


def read_table():
    return list(csv.DictReader(TABLE.read_text().splitlines(), delimiter="\t", restval=""))


def row_name(row):
    return " ".join([Path(row["model"]).stem, row["target"], *row["options"].split()])


def path_of(cell):
    top, _, rest = cell.partition("/")
    return SHARED / rest if top == "shared" else ROOT / cell


def measure(row, folder):
    """Machines that are timed by a clock are only built for."""
    model = with_weights(path_of(row["model"]), folder)
    target = path_of(row["target"]) if row["target"].endswith(".tn") else row["target"]
    arguments = [model, "--target", target, *row["options"].split()]
    if row["target"].startswith(("x86", "aarch64")):
        subprocess.run([COMMAND, "build", *arguments, "--name", "model", "-o", folder / "model"], check=True)
        report = json.loads((folder / "model/model.json").read_text())
    else:
        report = json.loads(subprocess.check_output([COMMAND, "bench", *arguments, "--json"]))
    if "device_cycles" in report:
        del report["code_bytes"]  # of the host's CPU
    return {name: report[name] for name in FIGURES if name in report}


def changes(row, figures):
    """Each figure as a multiple of the pinned one."""
    return {name: max(figures[name], 1) / max(int(row[name]), 1) for name in FIGURES if row[name]}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="only rows whose `model target options` it matches")
    parser.add_argument("--refresh", action="store_true", help="write what is measured into the table")
    arguments = parser.parse_args()
    rows, is_worse = read_table(), False
    for row in filter(lambda row: re.search(arguments.pattern, row_name(row)), rows):
        with tempfile.TemporaryDirectory() as folder:
            figures = measure(row, Path(folder))
        ratios = changes(row, figures)
        is_worse |= any(ratio > 1 + TOLERANCE for ratio in ratios.values())
        changed = [f"{name} {ratio - 1:+.1%}" for name, ratio in ratios.items() if abs(ratio - 1) >= 0.001]
        print(f"{row_name(row)}: {', '.join(changed) or 'the same'}", flush=True)
        row.update(figures)
    if arguments.refresh:
        with TABLE.open("w") as file:
            writer = csv.DictWriter(file, BUILD + FIGURES, delimiter="\t", lineterminator="\n")
            writer.writeheader()
            writer.writerows(rows)
    return int(is_worse and not arguments.refresh)


if __name__ == "__main__":
    raise SystemExit(main())
