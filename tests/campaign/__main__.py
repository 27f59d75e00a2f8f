"""Runs seeds, with a line for each: seed, target, compiler and flags, kind of model, its digest, options, verdict."""

import argparse
import hashlib
import itertools
import os
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np

from tests.campaign.batch import Shell, check
from tests.campaign.cases import BATCH, case_of, target_round, toolchain_of

ROOT = Path(__file__).resolve().parents[2]


def seed_range(text):
    first, _, end = text.partition("..")
    return range(int(first), int(end or int(first) + 1))


def read_arguments():
    parser = argparse.ArgumentParser(prog="python -m tests.campaign", description=__doc__)
    parser.add_argument("seeds", nargs="+", type=seed_range, help="a seed, or FIRST..END without END")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="keep the files there, and print each command")
    parser.add_argument("--target", help="in place of the one that the seed gives")
    parser.add_argument("--compiler", choices=["gcc", "clang"], help="likewise")
    parser.add_argument("--flags", type=str.split, help="likewise, as in --flags='-O2 -ffast-math'")
    return parser.parse_args()


def report(case, toolchain, verdict):
    options = (
        case.options + case.pools + ["limit"] * (case.limit is not None) + [f"stage={case.stage}"] * bool(case.stage)
    )
    fields = [case.seed, toolchain.target, " ".join([toolchain.compiler, *toolchain.flags]), case.model.kind]
    fields += [hashlib.sha256(case.model.content).hexdigest()[:12], " ".join(case.model.layers + options)]
    print(*fields, f"FAILED: {' '.join(verdict.split())[:600]}" if verdict else "ok", sep="\t", flush=True)


def main():
    arguments = read_arguments()
    shell = Shell(Path(os.environ.get("TENON", ROOT / "build/tenon")).resolve(), echo=bool(arguments.keep))
    targets = [arguments.target] if arguments.target else target_round(shell.command)
    count = failures = 0
    for batch, seeds in itertools.groupby(itertools.chain(*arguments.seeds), lambda seed: seed // BATCH):
        toolchain = toolchain_of(batch * BATCH, targets)
        toolchain.compiler = arguments.compiler or toolchain.compiler
        toolchain.flags = arguments.flags or toolchain.flags
        cases = [case_of(seed, toolchain.target) for seed in seeds]
        with tempfile.TemporaryDirectory() as temporary:
            folder = arguments.keep.resolve() if arguments.keep else Path(temporary)
            for case in cases if arguments.keep else []:
                shutil.rmtree(folder / f"case{case.seed}", ignore_errors=True)
            verdicts = check(shell, toolchain, cases, folder)
        for case in cases:
            report(case, toolchain, verdicts[case.seed])
            for number, array in enumerate(case.model.inputs if arguments.keep else []):
                np.save(folder / f"case{case.seed}/input{number}.npy", array)
        count += len(cases)
        failures += sum(map(bool, verdicts.values()))
    print(f"{failures} of {count} cases failed", file=sys.stderr)
    return int(failures > 0)


sys.exit(main())
