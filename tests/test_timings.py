"""Modelled cycles of Cortex-M cores, on code whose cycles can be worked out from the timings' sources."""

import json
import re

import pytest
from conftest import DIGITS

TURNS = 1000

# Each is the body of a loop that ends with `subs` and `bne`, and its cycles. The loads are examples in Arm's manual.
M4 = {
    "": 0,
    "ldr r0, [sp]; ldr r1, [sp, #4]": 3,
    "ldr r0, [sp, r3]; str r1, [r2, r3]": 3,
    "ldr r0, [sp, r3]; str r0, [r2]": 3,
    "ldr r0, [sp]; ldr r1, [sp]; ldr r0, [sp, #4]": 4,
    "ldr r0, [sp]; adds r1, #1; ldr r0, [sp]": 5,
    "ldr r0, [r2, #4]; ldr r1, [r0]": 4,
    "mov r0, r2; ldr r1, [r0]": 4,
    "ldrd r0, r1, [sp]; ldr r0, [sp]": 5,
    "push {r0-r2}; pop {r0-r2}": 8,
    "cmp r3, #0; it eq; moveq r0, #1": 2,
    "smlad r0, r1, r1, r0; smlad r0, r1, r1, r0": 2,
    "vmul.f32 s0, s1, s1; vadd.f32 s2, s0, s1": 3,
    "vmul.f32 s0, s1, s1; vfma.f32 s0, s1, s1; mov r0, r1": 5,
    "vdiv.f32 s0, s1, s1; vneg.f32 s2, s1": 15,
}
M7 = {
    "": 0,
    "adds r0, #1; adds r1, #1": 1,
    "adds r0, #1; adds r0, #1; adds r0, #1; adds r1, #1": 3,
    "smlad r0, r3, r3, r0; smlad r0, r3, r3, r0; smlad r0, r3, r3, r0; ldr r1, [sp]": 3,
    "ldrd r0, r1, [sp]; ldrd r0, r1, [sp]": 2,
}
M33 = {"": 0, "ldr r0, [sp]; adds r0, #1": 3, "ldr r0, [sp]; adds r1, #1": 2, "ldm r2, {r0, r1}": 2}


def looping(bodies):
    """A graph with a layer for each."""
    text = ""
    for i, body in enumerate(bodies):
        code = f"mov r2, %1; movs r3, #0; str r2, [r2, #4]; 1: {body}; subs %0, #1; bne 1b"
        clobbered = ", ".join(rf"\"{name}\"" for name in ["r0", "r1", "r2", "r3", "s0", "s2", "cc", "memory"])
        text += rf"""
            instr spin{i}(y: i8[1]) {{
              does {{ y[0] = 0 }}
              emit "int n = {TURNS}, words[2]; *{{y}} = 0;
                    __asm__ volatile(\"{code}\" : \"+l\"(n) : \"r\"(words) : {clobbered});"
            }}
            kernel k{i}(x: i8[1]) -> (y: i8[1]) {{ spin{i}(y[0]) }}
        """
    outputs = ", ".join(f"y{i}: i8[1]" for i in range(len(bodies)))
    calls = "; ".join(f"y{i} = k{i}(x)" for i in range(len(bodies)))
    return f"{text} graph g(x: i8[1]) -> ({outputs}) {{ {calls} }}"


@pytest.mark.parametrize(
    ("target", "bodies", "loop"), [("cortex-m4", M4, 4), ("cortex-m7", M7, 1), ("cortex-m33", M33, 3)]
)
def test_sequences_take_their_cycles(tenon, target, bodies, loop):
    report = json.loads(tenon("bench", tenon.write("g.tn", looping(bodies)), "--target", target, "--json").stdout)
    found = [round(kernel["cycles"] / TURNS) - loop for kernel in report["kernels"]]
    assert dict(zip(bodies, found, strict=True)) == bodies
    assert report["cycles"] == pytest.approx(sum(kernel["cycles"] for kernel in report["kernels"]), abs=40)


def test_the_trace_holds_every_instruction_that_was_counted(tenon):
    board = tenon.write("board.tn", 'target "board" { extends "cortex-m4" timings "one cycle each" {} }')
    report = json.loads(tenon("bench", DIGITS, "--target", board, "--json").stdout)
    assert report["cycles_modelled"] == "one cycle each"
    for row in report, *report["kernels"]:
        assert row["cycles"] == pytest.approx(row["instructions"], abs=100)


def test_cycles_are_labelled_as_modelled(tenon):
    assert "Cycles are modelled, not measured" in tenon("bench", DIGITS, "--target", "cortex-m4").stdout
    tenon("report", DIGITS, "--target", "cortex-m4", "-o", "page.html")
    assert "Modelled cycles" in (tenon.folder / "page.html").read_text()


@pytest.mark.parametrize(
    ("base", "rows", "phrase"),
    [
        ("cortex-m4", '"ldr*" cycle 2', "did you mean `cycles`"),
        ("cortex-m4", '"ldr*" latency 0', "latency"),
        ("riscv32", "", "for a Cortex-M"),
    ],
)
def test_bad_timings_are_refused(tenon, base, rows, phrase):
    board = tenon.write("board.tn", f'target "board" {{ extends "{base}" timings "mine" {{ {rows} }} }}')
    assert phrase in tenon("show", DIGITS, "--target", board, status=1).stderr


def test_slow_loads_change_the_tile(tenon):
    kernel = "kernel k(a: f32[60, 64], b: f32[64, 60]) -> (c: f32[60, 60]) { c[i, j] = sum[t < 64](a[i, t] * b[t, j]) }"
    schedules = []
    for cycles in 1, 20:
        rows = f'"ldr*" cycles {cycles}'
        board = tenon.write("board.tn", f'target "board" {{ extends "cortex-m4" timings "mine" {{ {rows} }} }}')
        schedules.append(tenon("show", tenon.write("k.tn", kernel), "--target", board).stdout)
    rows, columns = (
        [int(re.search(rf"split\({axis}, (\d+)", text)[1]) for text in schedules] for axis in ("i", "j_vectors")
    )
    loads_per_product = [1 / height + 1 / width for height, width in zip(rows, columns, strict=True)]
    assert loads_per_product[1] < loads_per_product[0]
