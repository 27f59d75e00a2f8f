"""`tenon sweep`, and parameters in a target's name."""

import json

import pytest

from tests.conftest import ROOT

PRODUCT = """kernel k(a: i8[32, 64], b: i8[64, 32]) -> (c: i32[32, 32]) {
  c[i, j] = sum[k < 64](i32(a[i, k]) * i32(b[k, j]))
}"""
MOVER = """target "mover" {
  extends "c"
  param LOAD_CYCLES = 10
  param STORE_CYCLES = 10
  const TWICE = 2 * LOAD_CYCLES
  require LOAD_CYCLES > 0 "a load takes <time>"
  memory sram bytes 4096 row 16
  queue load
  queue store
  interlocked
}
control fence() { emit "wait();" }
instr get(to: i8[16] in sram, from: i8[16]) { does { to[e] = from[e] } queue load cost LOAD_CYCLES emit "get({from});" }
instr put(to: i8[16], from: i8[16] in sram) { does { to[e] = from[e] } queue store cost STORE_CYCLES emit "put({to});" }
"""
COPY = """kernel k(x: i8[100, 16]) -> (y: i8[100, 16]) {
  let held: i8[100, 16] in sram
  for i < 100 { get(held[i, 0], x[i, 0])  put(y[i, 0], held[i, 0]) }
}"""
FAST = {"CFLAGS": "-O0"}  # for this machine's simulator only


@pytest.fixture
def mover(tenon):
    return [tenon.write("k.tn", COPY), "--target", tenon.write("mover.tn", MOVER)]


def test_each_design_has_its_figures_and_bottleneck_or_its_refusal(tenon, mover):
    values = ["--param", "LOAD_CYCLES=0,1,300", "--param", "STORE_CYCLES=200"]
    printed = tenon("sweep", *mover, *values, "--json", "-o", "page.html", env=FAST).stdout
    refused, quick, slow = json.loads(printed)["designs"]
    assert refused["refused"] == "a load takes <time>" and "cycles" not in refused
    assert slow["parameters"] == {"LOAD_CYCLES": 300, "STORE_CYCLES": 200}
    assert (quick["bottleneck"], quick["device_cycles"]) == ("queue store", 1 + 100 * 200)
    assert (slow["bottleneck"], slow["device_cycles"]) == ("queue load", 100 * 300 + 200)
    assert quick["traffic_bytes"] == slow["traffic_bytes"] == 2 * 1600
    alone = json.loads(tenon("bench", "k.tn", "--target", slow["target"], "--json", env=FAST).stdout)
    assert alone["cycles"] == slow["cycles"]
    page = (tenon.folder / "page.html").read_text()
    assert "refused: a load takes &lt;time&gt;" in page and f">{slow['cycles']:,}</text>" in page

    table = tenon("sweep", *mover, *values, env=FAST).stdout.splitlines()
    assert table[1].split(None, 2) == ["0", "200", "refused: a load takes <time>"]
    assert table[3].split()[:3] == ["300", "200", str(slow["cycles"])] and table[3].endswith("queue load (100%)")
    assert f"The fastest is --target {quick['target']}" in table


@pytest.mark.parametrize(
    ("target", "parameter", "macs_each"), [("gemmini", "DIM=8", 64), ("vta:LOG_BATCH=0", "LOG_BLOCK=5", 1024)]
)
def test_a_built_in_device_is_simulated_as_that_design(tenon, target, parameter, macs_each):
    arguments = [tenon.write("k.tn", PRODUCT), "--target", target, "--param", parameter, "--json"]
    (design,) = json.loads(tenon("sweep", *arguments, env=FAST).stdout)["designs"]
    assert design["offloaded_macs"] == 32 * 64 * 32 <= macs_each * design["device_cycles"]
    assert design["utilisation"] == pytest.approx(design["macs"] / macs_each / design["cycles"], rel=0.3)
    assert design["traffic_bytes"] >= 2 * 32 * 64 + 32 * 32
    tenon("verify", "k.tn", "--target", design["target"], env=FAST)


def test_a_cpu_alone(tenon):
    target = 'target "t" { extends "riscv32" param SPINS = 1 }\n'
    target += "instr slow(y: i32[1], x: i32[1]) { does { y[0] = x[0] }\n"
    target += 'emit "__asm__ volatile(\\".rept {SPINS}\\\\n nop\\\\n .endr\\"); *{y} = *{x};" }'
    file = tenon.write("k.tn", "kernel k(x: i32[50]) -> (y: i32[50]) { for i < 50 { slow(y[i], x[i]) } }")
    printed = tenon("sweep", file, "--target", tenon.write("t.tn", target), "--param", "SPINS=20..21", "--json").stdout
    first, second = json.loads(printed)["designs"]
    assert second["instructions"] - first["instructions"] == 50 and first["bottleneck"] == "k"


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        ("", 2, "the target mover has LOAD_CYCLES, STORE_CYCLES"),
        ("--param LOAD_CYCLE=1", 2, "did you mean `LOAD_CYCLES`"),
        ("--param TWICE=1", 2, "no `param` or `flag` called `TWICE`"),
        ("--param LOAD_CYCLES", 2, "takes a name and its values"),
        ("--param LOAD_CYCLES=1,,2", 2, "takes a whole number"),
        ("--param LOAD_CYCLES=4..1", 2, "ranges that go upwards"),
        ("--param LOAD_CYCLES=1 --param LOAD_CYCLES=2", 2, "given twice"),
        ("--param LOAD_CYCLES=1..100 --param STORE_CYCLES=1..100", 2, "at most 4096 designs"),
        ("--param LOAD_CYCLES=1 -o mover.tn", 2, "would overwrite the input"),
        ("--param LOAD_CYCLES=1 -o no/page.html", 1, "there is no such folder"),
        ("--param LOAD_CYCLES=0", 1, "every design was refused"),
    ],
)
def test_a_wrong_sweep(tenon, mover, words, status, message):
    assert message in tenon("sweep", *mover, *words.split(), status=status).stderr


@pytest.mark.parametrize(
    ("target", "message"),
    [
        ("gemmini:DIN=8", "did you mean `DIM`"),
        ("gemmini:DIM=eight", "expected NAME=VALUE"),
        ("gemmini:DIM=8,DIM=4", "sets DIM twice"),
        ("gemmini:ACC_READ_FULL_WIDTH=2", "is a flag"),
        ("c:DIM=8", "has no `param`"),
        ("host:DIM=8", "has no `param`"),
    ],
)
def test_a_wrong_parameter_in_a_targets_name(tenon, target, message):
    assert message in tenon("show", tenon.write("k.tn", PRODUCT), "--target", target, status=1).stderr


def test_a_parameter_reaches_the_description_that_is_extended_and_wins_over_a_file(tenon):
    tenon.write("design.json", '{"SCRATCHPAD_KIB": 8}')
    tenon.write("mine.tn", f'target "mine" {{ extends "{ROOT}/examples/accelerator/wren.tn:design.json" }}')
    tenon("build", tenon.write("k.tn", PRODUCT), "--target", "mine.tn:SCRATCHPAD_KIB=2", "-o", "out")
    assert "SCRATCHPAD_KIB != 2\n" in (tenon.folder / "out/k.c").read_text()
