"""Builds a batch of cases, runs it, and judges each case."""

import json
import os
import re
import shlex
import signal
import subprocess
import sys
from dataclasses import replace

import numpy as np

from tests.campaign import program

LIMIT_SECONDS = 900
MOST_CRASHES = 3
UNOPTIMISED_GROUP = 8  # Helium's code at -O0 soon fills the emulated board's 512 kB


class Failure(Exception):
    """Something that should have worked was refused, crashed or hung."""


class Shell:
    """Runs programs. With `echo`, it prints each command."""

    def __init__(self, command, echo=False):
        self.command, self.echo = command, echo

    def run(self, *words, variables=None):
        words, variables = [*map(str, words)], variables or {}
        if self.echo:
            print(*(f"{name}={shlex.quote(value)}" for name, value in variables.items()), shlex.join(words))
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, "errors": "replace"}
        with subprocess.Popen(words, env=os.environ | variables if variables else None, **pipes) as process:
            try:
                output, messages = process.communicate(timeout=LIMIT_SECONDS)
            except subprocess.TimeoutExpired:
                process.send_signal(signal.SIGTERM)  # which Tenon passes on to its emulator
                raise Failure(f"{words[1]} did not end") from None
        if process.returncode:
            raise Failure(f"{words[1]} ended with status {process.returncode}: {messages.strip()}")
        return output

    def tenon(self, *words, **options):
        return self.run(self.command, *words, **options)


def workspace_limit(shell, build, folder, share):
    """A limit of 0 is refused with the least that can be reached, which must then be accepted."""
    try:
        shell.tenon(*build, "--workspace-limit", 0)
        return 0
    except Failure as failure:
        least = re.search(r"status 1: .* the least that can be reached is (\d+)", str(failure), re.DOTALL)
        if not least:
            raise
    if not share:
        return int(least[1])
    shell.tenon(*build)
    usual = json.loads((folder / f"{folder.name}.json").read_text())["workspace_bytes"]
    return int(least[1]) + int(share * max(0, usual - int(least[1])))


def build(shell, case, target, folder, start):
    folder = folder / f"case{case.seed}"
    folder.mkdir(parents=True)
    path = folder / case.model.file_name
    path.write_bytes(case.model.content)
    options, product = ["--target", target, *case.options], [*case.pools, "--name", folder.name, "-o", folder]
    limit = None
    if case.limit is not None:
        limit = workspace_limit(shell, ["build", path, *options, *product], folder, case.limit)
        options += ["--workspace-limit", limit]
    if case.stage:
        text = shell.tenon("show", path, "--stage", case.stage, *options)
        path = folder / f"{case.stage}.tn"
        path.write_text(text)
    shell.tenon("build", path, *options, *product)
    placement = program.Placement(folder, case.model.inputs, start)
    if limit is not None and placement.facts["workspace_bytes"] > limit:
        raise Failure(f"the workspace has {placement.facts['workspace_bytes']} bytes, over the limit of {limit}")
    return placement


def difference(outputs, bounds):
    for number, (ours, (least, greatest)) in enumerate(zip(outputs, bounds, strict=True)):
        if (ours.dtype, ours.shape) != (least.dtype, least.shape):
            return f"output {number} is {ours.dtype}{list(ours.shape)}, not {least.dtype}{list(least.shape)}"
        wrong = np.argwhere(~((least <= ours) & (ours <= greatest)))
        if len(wrong):
            at = tuple(wrong[0])
            return (
                f"output {number} is wrong in {len(wrong)} of {ours.size} elements: "
                f"{wrong[0].tolist()} is {ours[at]}, not from {least[at]} to {greatest[at]}"
            )
    return None


def run_and_judge(shell, toolchain, built, folder):
    """If the program as a whole fails, its halves are tried, until the case at fault stands alone."""
    size = UNOPTIMISED_GROUP if "-O0" in toolchain.flags and toolchain.target == "cortex-m55" else len(built)
    verdicts, groups, crashes = {}, [built[first : first + size] for first in range(0, len(built), size)], 0
    while groups and crashes < MOST_CRASHES:
        group = groups.pop()
        try:
            before, after = program.run(shell, toolchain, [placement for _, placement in group], folder)
        except Failure as failure:
            if len(group) == 1 and "-O0" in toolchain.flags and "will not fit in region" in str(failure):
                print(f"seed {group[0][0].seed} is too large for the board at -O0, so it gets -Og", file=sys.stderr)
                flags = ["-Og" if flag == "-O0" else flag for flag in toolchain.flags]
                verdicts |= run_and_judge(shell, replace(toolchain, flags=flags), group, folder)
            elif len(group) == 1:
                verdicts[group[0][0].seed] = str(failure)
                crashes += 1
            else:
                print(f"{len(group)} cases from seed {group[0][0].seed} fail together: {failure}", file=sys.stderr)
                groups += [group[len(group) // 2 :], group[: len(group) // 2]]
            continue
        for case, placement in group:
            outputs = placement.read_outputs(after)
            verdicts[case.seed] = placement.complaint(before, after) or difference(outputs, case.model.bounds(outputs))
    return verdicts | {case.seed: "not run, as its batch kept crashing" for group in groups for case, _ in group}


def check(shell, toolchain, cases, folder):
    """For each case's seed, what is wrong, or None."""
    verdicts, built = {}, []
    for case in cases:
        try:
            built.append((case, build(shell, case, toolchain.target, folder, built[-1][1].end if built else 0)))
        except Failure as failure:
            verdicts[case.seed] = str(failure)
    return verdicts | (run_and_judge(shell, toolchain, built, folder) if built else {})
