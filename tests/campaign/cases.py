"""From a seed to a case: a model and Tenon's options. The seeds of a batch share a target, a compiler and its flags."""

import itertools
import shutil
import subprocess
from dataclasses import dataclass

from tests.campaign import onnx_models, tflite_models, tn_models
from tests.campaign.model import LARGE, SMALL, TINY, Model, Rng, Unsuitable

BATCH = 40

# Of a round of batches, how many go to a target. Any other has one.
SHARES = {"cortex-m55": 8, "cortex-m4": 2, "c": 2, "x86-64-v3": 2, "aarch64": 2}
SHARES["cortex-m85"] = 0  # its code is that of cortex-m55
ACCELERATORS = ("vta", "gemmini")

FLOAT_KINDS = {"onnx-float": 30, "tflite-float32": 8}
INTEGER_KINDS = {"tflite-int8": 22, "tflite-uint8": 4, "tflite-int16": 6, "onnx-qdq": 10, "onnx-qlinear": 5, "tn": 20}
MAKERS = {"onnx": onnx_models, "tflite": tflite_models, "tn": tn_models}

LEVELS = {"-O2": 28, "-O3": 8, "-Ofast": 9, "-Os": 17, "-O1": 14, "-Og": 16, "-O0": 4}
FLAGS = {"-ffast-math": 0.15, "-funsigned-char": 0.25, "-fsigned-char": 0.1, "-ffreestanding": 0.15}
FLAGS |= {"-fno-builtin": 0.15, "-ffp-contract=fast": 0.3}
TARGET_FLAGS = {
    "cortex-m4": {"-mno-unaligned-access": 0.25, "-mfloat-abi=soft": 0.2},
    "cortex-m55": {"-mno-unaligned-access": 0.2},
    "cortex-m7": {"-mno-unaligned-access": 0.25},
    "cortex-m33": {"-mno-unaligned-access": 0.25, "-mfloat-abi=soft": 0.2},
    "aarch64": {"-mstrict-align": 0.1},
}
BARE = ("cortex-m", "riscv")  # targets without an operating system


@dataclass
class Toolchain:
    target: str
    compiler: str
    flags: list[str]


@dataclass
class Case:
    """`limit` is the share of the way from the least workspace to the usual one. `stage` is printed and read again."""

    seed: int
    model: Model
    options: list[str]
    pools: list[str]
    limit: float | None
    stage: str | None


def target_round(command):
    """The targets that this machine runs, each as often as its share, and spread out."""
    lines = subprocess.run([command, "targets"], capture_output=True, text=True, check=True).stdout.splitlines()
    names = sorted(line.split()[0] for line in lines if "this machine lacks" not in line)
    turns = [((n + 0.5) / SHARES.get(name, 1), name) for name in names for n in range(SHARES.get(name, 1))]
    return [name for _, name in sorted(turns) if name != "host"]


def toolchain_of(seed, targets):
    batch = seed // BATCH
    rng, target = Rng(f"batch {batch}"), targets[batch % len(targets)]
    compiler = "clang" if rng.chance(0.2) and shutil.which("clang") else "gcc"
    if target.endswith("-v"):  # GCC 12 has no RISC-V vectors
        compiler = "clang"
    level, chances = rng.weighted(LEVELS), FLAGS | TARGET_FLAGS.get(target, {})
    return Toolchain(target, compiler, [level, *rng.some(chances)])


def model_of(seed, target):
    accelerates = target in ACCELERATORS
    for attempt in itertools.count():
        rng = Rng(f"model {seed} {attempt}")
        rng.sizes = rng.weighted({TINY: 62, SMALL: 35, LARGE: 3})
        kind = rng.weighted(INTEGER_KINDS if accelerates else FLOAT_KINDS | INTEGER_KINDS)
        try:
            return MAKERS[kind.split("-")[0]].random_model(kind, rng, products=accelerates or rng.large), rng.large
        except Unsuitable:
            continue


def case_of(seed, target):
    (model, large), rng = model_of(seed, target), Rng(f"options {seed}")
    chances = {
        "--strict-fp": 0.1,
        "--io-in-workspace": 0.25,
        f"--threads {rng.pick(2, 3)}": 0 if target.startswith(BARE) else 0.5 if large else 0.1,
    }
    pool_chances = {
        f"--pool fast={rng.pick(1, 64, 300, 2000)} --pool slow": 0.08,
        f"--constant-pool near={rng.pick(16, 200, 5000)}": 0.05,
    }
    options, pools = (" ".join(rng.some(each)).split() for each in (chances, pool_chances))
    limit = rng.pick(0, 0, rng.random()) if rng.chance(0.15) else None
    stage = rng.pick("graph", "loops", "scheduled", "lowered") if rng.chance(0.15) else None
    if stage and limit is not None:  # `show` takes no pools, so it would meet the limit by another plan
        pools = []
    return Case(seed, model, options, pools, limit, stage)
