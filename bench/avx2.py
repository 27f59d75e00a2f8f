"""Running sections with Tenon's AVX2 target, in a process where the peers see nothing later than AVX2."""

import ctypes
import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from unittest.mock import patch

from bench import machine
from bench.common import Bench, Section, require, run_apart

TARGET = "x86-64-v3"
# The C library chooses its string functions before avx2.c can hide anything.
C_LIBRARY_WITHOUT_AVX512 = "glibc.cpu.hwcaps=-AVX512F,-AVX512VL,-AVX512BW,-AVX512DQ,-AVX512CD"


def run_held(section: Section, bench: Bench) -> None:
    del os.environ["LD_PRELOAD"]  # the compilers see the true CPU
    if ctypes.c_int.in_dll(ctypes.CDLL(None), "is_held"):
        section(bench)
    else:
        print("\nLeft out: this CPU or kernel cannot hide AVX-512 from the peers (it lacks CPUID faulting).")


@dataclass
class Held:
    section: Section

    def __call__(self, bench: Bench) -> None:
        if (platform.system(), platform.machine()) != ("Linux", "x86_64"):
            print("\nLeft out: holding the peers to AVX2 needs Linux on x86-64.")
            return
        if machine.describe_build(replace(bench, target="host"))["target"] == TARGET:
            print("\nNothing to hold: this CPU stops at AVX2, so the plain sections make that comparison.")
            return
        held = replace(bench, target=TARGET, held_to_avx2=True)
        with patch.dict(os.environ, LD_PRELOAD=str(bench.compile("avx2.c")), GLIBC_TUNABLES=C_LIBRARY_WITHOUT_AVX512):
            require(run_apart(partial(run_held, self.section), held), "it failed while held to AVX2")


@contextmanager
def checked(bench: Bench) -> Iterator[None]:
    """Around a race: nobody has used AVX-512, or been slowed by the faults that hide it."""
    if not bench.held_to_avx2:
        yield
        return
    process = ctypes.CDLL(None)
    faults = ctypes.c_long.in_dll(process, "faults")
    before = faults.value
    yield
    require(not process.has_used_avx512(), "a contestant used AVX-512, though it was hidden")
    require(faults.value == before, "a peer runs CPUID in its calls, so hiding AVX-512 slows it unfairly")
