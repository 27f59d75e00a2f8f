"""What the figures were measured on."""

import ctypes
import json
import os
import platform
import re
import subprocess
from pathlib import Path
from typing import Any

from bench.common import HERE, Bench, race, timed_in_python

PEAK_SECONDS = 0.15


def describe(bench: Bench) -> str:
    cpu_info = Path("/proc/cpuinfo")
    facts = dict(re.findall(r"^(.*?)\s*: (.*)", cpu_info.read_text() if cpu_info.exists() else "", re.MULTILINE))
    family = f" (family {facts['cpu family']}, model {facts['model']})" if "cpu family" in facts else ""
    commands = [str(bench.tenon), *bench.compilers]
    versions = [subprocess.check_output([command, "--version"], text=True).splitlines()[0] for command in commands]
    return "; ".join([f"{facts.get('model name', platform.machine())}{family}, {os.cpu_count()} cores", *versions])


def describe_build(bench: Bench) -> Any:
    """The JSON of a trivial kernel, which names the target that `host` stands for, and its flags."""
    command, folder = bench.build_command(HERE / "matmul.tn", "--entry=f32_by_f32", *(f"--dim={n}=1" for n in "MNK"))
    subprocess.run(command, check=True)
    return json.loads((folder / "model.json").read_text())


class Peaks:
    """Of one core, with the target's instructions."""

    def __init__(self, bench: Bench) -> None:
        description = describe_build(bench)
        self.target = str(description["target"])
        self._library = ctypes.CDLL(str(bench.compile("peak.c", *description["compiler_flags"])))

    def measure(self, kind: str) -> float | None:
        """Operations a second in `f32` or `int8`, where peak.c knows the instructions."""
        loop = getattr(self._library, f"peak_{kind}", None)
        return float(loop() / min(race([timed_in_python(loop)], PEAK_SECONDS)[0])) if loop else None
