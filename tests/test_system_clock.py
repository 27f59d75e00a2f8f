"""One clock for a CPU and its accelerator, and the simulator that Tenon makes from a description."""

import json
import re
import shutil
import subprocess

import numpy as np
import pytest

from tests.conftest import DIGITS, ROOT

PIPE = """
target "pipe" {{
  extends "{cpu}"
  memory sram bytes 256 row 16
  queue load latency 1000 {load}
  queue store latency 3000
  {order}
}}
control fence() {{ emit "pipe_fence();" }}
control signal(from: index, to: index) {{ emit "pipe_signal({{from}}, {{to}});" }}
control wait(from: index, to: index) {{ emit "pipe_wait({{from}}, {{to}});" }}
instr get(to: i8[16] in sram, from: i8[16]) {{
  does {{ to[e] = from[e] }}  queue load  cost 10000  emit "pipe_get({{to}}, {{from}});"
}}
instr put(to: i8[16], from: i8[16] in sram) {{
  does {{ to[e] = from[e] }}  queue store  cost 20000  emit "pipe_put({{to}}, {{from}});"
}}
"""
COPY = """kernel k(x: i8[4, 16]) -> (y: i8[4, 16]) {
  let held: i8[4, 16] in sram
  for i < 4 { get(held[i, 0], x[i, 0])  put(y[i, 0], held[i, 0]) }
}"""
TOKENS = "tokens load store"


def pipe(tenon, order=TOKENS, load="", cpu="c"):
    return tenon.write("pipe.tn", PIPE.format(order=order, load=load, cpu=cpu))


def bench(tenon, file, target, *options):
    return json.loads(tenon("bench", file, "--target", target, "--json", *options).stdout)


@pytest.mark.parametrize(
    ("order", "cycles"),
    [
        (TOKENS, 11000 + 4 * 20000 + 3000),
        ("interlocked", 11000 + 4 * 20000 + 3000),
        ("", 11000 + 4 * 23000),  # a fence before each store, after which it runs beside the next load
    ],
    ids=["tokens", "interlocked", "fences"],
)
def test_queues_overlap_as_far_as_they_are_allowed(tenon, order, cycles):
    report = bench(tenon, tenon.write("k.tn", COPY), pipe(tenon, order))
    assert report["device_cycles"] == cycles
    assert cycles < report["cycles"] < cycles + report["cpu_instructions"] < cycles + 300


BUSY_CPU = """kernel k(x: i8[4, 16], a: i32[4000]) -> (y: i8[4, 16], b: i32[4000]) {
  let held: i8[4, 16] in sram
  for i < 4 { get(held[i, 0], x[i, 0]) }
  for n < 4000 { b[n] = a[n] * a[n] + 3 }
  for j < 4 { put(y[j, 0], held[j, 0]) }
}"""


def test_the_cpu_works_beside_the_device_unless_a_full_queue_holds_it(tenon):
    file = tenon.write("k.tn", BUSY_CPU)
    free, held = (bench(tenon, file, pipe(tenon, load=depth)) for depth in ("", "depth 1"))
    assert 20000 < free["cpu_instructions"] == held["cpu_instructions"] < 40000
    assert free["cycles"] == pytest.approx(free["device_cycles"], abs=200)
    # The fourth load is taken when the third starts. The CPU's loop follows, and then the stores.
    assert held["cycles"] == pytest.approx(20000 + held["cpu_instructions"] + 83000, abs=200)


@pytest.mark.parametrize("cpu", ["riscv32", "cortex-m4"])
def test_the_cpu_is_the_one_that_the_description_extends(tenon, cpu):
    file = tenon.write("k.tn", "kernel k(a: i32[4000]) -> (b: i32[4000]) { b[n] = a[n] * a[n] + 3 }")
    alone = bench(tenon, file, cpu)["instructions"]
    report = bench(tenon, file, pipe(tenon, f"{TOKENS} cycles_per_instruction 2.5", cpu=cpu))
    assert report["cpu_instructions"] == pytest.approx(alone, abs=150)
    assert report["cycles"] == int(2.5 * report["cpu_instructions"]) and report["device_cycles"] == 0
    assert "at 2.5 cycles for each instruction" in report["cycles_modelled"]
    both = bench(tenon, tenon.write("copy.tn", COPY), "pipe.tn")
    assert both["device_cycles"] == 94000 and both["cpu_instructions"] < 400


def test_a_custom_opcode_of_the_cpus_own_is_one_instruction_and_no_call(tenon):
    counts = []
    for opcodes in 1, 3:
        asm = (
            f'__asm__ volatile(\\".rept {opcodes}\\\\n .insn r 0x0b, 0, 0, x0, x0, x0\\\\n .endr\\"); *{{y}} = *{{x}};'
        )
        target = pipe(tenon, cpu="riscv32")
        target.write_text(
            f'{target.read_text()}instr own(y: i32[1], x: i32[1]) {{ does {{ y[0] = x[0] }} emit "{asm}" }}'
        )
        file = tenon.write("k.tn", "kernel k(x: i32[50]) -> (y: i32[50]) { for i < 50 { own(y[i], x[i]) } }")
        counts.append(bench(tenon, file, target)["cpu_instructions"])
    assert counts[1] - counts[0] == 100


DEPENDS_ON_RESULTS = """instr spin(y: i32[1], x: i32[1]) {
  does { y[0] = x[0] }
  emit "for (int32_t left = *{x}; left > 0; left--) __asm__ volatile(\\"\\");\\n*{y} = *{x};"
}
kernel product(a: i8[16, 64], b: i8[64, 16]) -> (c: i32[16, 16]) { c[i, j] = sum[k < 64](i32(a[i, k]) * i32(b[k, j])) }
kernel count(c: i32[16, 16]) -> (y: i32[16, 16]) { for i < 16 { for j < 16 { spin(y[i, j], c[i, j]) } } }
schedule product { offload(c, [1, 1, 1]) }
graph g(a: i8[16, 64], b: i8[64, 16]) -> (y: i32[16, 16]) { c = product(a, b)  y = count(c) }"""


@pytest.mark.parametrize("target", ["gemmini", "vta"])
def test_the_cpu_is_counted_on_the_devices_real_results(tenon, target):
    file, counts = tenon.write("g.tn", DEPENDS_ON_RESULTS), []
    np.save(tenon.folder / "a.npy", np.ones((16, 64), np.int8))
    for value in 1, 3:
        np.save(tenon.folder / "b.npy", np.full((64, 16), value, np.int8))
        report = bench(tenon, file, target, "--input", "a.npy", "b.npy")
        counts.append([kernel["cpu_instructions"] for kernel in report["kernels"]])
        assert report["kernels"][0]["device_cycles"] > 0
        for key in "cycles", "device_cycles", "cpu_instructions":
            assert report[key] == sum(kernel[key] for kernel in report["kernels"])
        assert max(report["device_cycles"], report["cpu_instructions"]) <= report["cycles"]
    assert counts[0][0] == counts[1][0]
    assert counts[1][1] - counts[0][1] == 2 * 256 * (192 - 64)  # a turn of that loop is two instructions


def test_vta_is_counted_alike_without_coherent_caches(tenon):
    file = tenon.write("g.tn", DEPENDS_ON_RESULTS)
    shown = [
        tenon("bench", file, "--target", "vta", "--json", env={"CFLAGS": f"-O1 -DVTA_COHERENT={coherent}"}).stdout
        for coherent in (0, 1)
    ]
    assert json.loads(shown[0])["cycles"] == json.loads(shown[1])["cycles"]


def test_a_command_to_gemmini_counts_as_one_instruction(tenon):
    counts = []
    for commands in 1, 301:
        flushes = "gemmini_flush(0);" * commands
        control = f'control finish() {{ emit "{flushes}" }}'
        target = tenon.write("more.tn", f'target "more" {{ extends "gemmini" }}\n{control}')
        counts.append(bench(tenon, tenon.write("g.tn", DEPENDS_ON_RESULTS), target)["kernels"][0]["cpu_instructions"])
    assert counts[1] - counts[0] == pytest.approx(300, abs=2)


@pytest.mark.parametrize("missing", ["riscv64-unknown-elf-gcc", "qemu-system-riscv64"])
def test_without_the_tools_there_is_a_message_and_no_figure(tenon, missing):
    folder = tenon.folder / "bin"
    folder.mkdir()
    for name in {"cc", "as", "ld", "riscv64-unknown-elf-gcc", "qemu-system-riscv64"} - {missing}:
        (folder / name).symlink_to(shutil.which(name))
    arguments, env = [DIGITS, "--target", "gemmini"], {"PATH": str(folder), "CC": "cc", "CFLAGS": "-O0"}
    result = tenon("bench", *arguments, env=env, status=1)
    assert f"cannot find `{missing}`" in result.stderr and "apt install" in result.stderr and not result.stdout
    tenon("run", *arguments, env=env)


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ('cpu "x86-64-v3"', "instructions cannot be counted on x86-64-v3"),
        ("cycles_per_instruction 0", "must be from 0.01 to 1000"),
    ],
)
def test_a_wrong_cpu_is_refused(tenon, setting, message):
    assert message in tenon("show", DIGITS, "--target", pipe(tenon, setting), status=1).stderr


@pytest.mark.parametrize(
    ("cpu", "options", "message"),
    [("aarch64", [], "code for aarch64 cannot be counted on RV64GC"), ("c", ["--threads", 2], "modelled for one core")],
)
def test_what_cannot_be_counted_is_refused(tenon, cpu, options, message):
    arguments = [tenon.write("k.tn", COPY), "--target", pipe(tenon, cpu=cpu), *options]
    assert message in tenon("bench", *arguments, status=1).stderr


@pytest.fixture(scope="module")
def by_hand(tmp_path_factory):
    program, runtime = tmp_path_factory.mktemp("described") / "by_hand", ROOT / "runtime"
    sources = [ROOT / "tests/programs/described_by_hand.c", *runtime.glob("described/simulator/*.c")]
    subprocess.run(["cc", "-I", runtime, *sources, "-o", program], check=True)
    return program


@pytest.mark.parametrize(
    ("steps", "said"),
    [
        ("get signal wait put fence look", "y[0] is 7"),
        ("get fence put fence look", "y[0] is 7"),
        ("get signal wait put look fence", "y[0] is 248"),  # not yet the result
        ("get put", "put reads its from in row 0 of sram, which get on the queue load may still be writing"),
        ("signal get wait put", "a fence or a token is missing"),
        ("get fence put get", "get writes its to in row 0 of sram, which put on the queue store may still be reading"),
        (
            "get fence put reload",
            "get reads its from in main memory, which put on the queue store may still be writing",
        ),
        ("get change fence", "the CPU changed memory that the device may still be reading"),
        ("get fence put overwrite fence", "the CPU changed memory that the device may still be writing"),
        ("get", "the program goes on while the queue load may still be at work"),
        ("wait", "the queue store waits for a token that the queue load has not sent"),
        ("get signal fence", "a token from the queue load to the queue store is left over"),
        ("signal signal signal", "more than 2 tokens from the queue load may wait"),
        ("get get", "which get on the queue load may still be writing"),  # that queue is unordered
        ("beyond", "to of get is bytes 56 to 71 of sram, which has 64"),
    ],
)
def test_the_generated_simulator_is_strict(by_hand, steps, said):
    result = subprocess.run([by_hand, *steps.split()], capture_output=True, text=True)
    assert said in result.stdout + result.stderr
    assert result.returncode == (not said.startswith("y[0]"))


WREN = ROOT / "examples/accelerator/wren.tn"
TWO_PRODUCTS = """
kernel narrow(a: i8[32, 32], b: i8[32, 32]) -> (c: i32[32, 32]) { c[i, j] = sum[k < 32](i32(a[i, k]) * i32(b[k, j])) }
kernel wide(a: i16[32, 32], b: i16[32, 32]) -> (c: i32[32, 32]) { c[i, j] = sum[k < 32](i32(a[i, k]) * i32(b[k, j])) }
graph g(a: i8[32, 32], b: i8[32, 32], p: i16[32, 32], q: i16[32, 32]) -> (c: i32[32, 32], r: i32[32, 32]) {
  c = narrow(a, b)
  r = wide(p, q)
}"""


def second_device(tenon):
    """Wren under other names, for 16-bit data."""
    names = r"\b(sram|dma|array|fetch|drain|clear|mac|dma_shape|array_depth|SCRATCHPAD_KIB)\b"
    return tenon.write("lark.tn", re.sub(names, r"\1_2", WREN.read_text()).replace("i8[", "i16["))


def test_a_cpu_with_two_devices_gives_each_layer_to_one_that_can_do_it(tenon):
    target = tenon.write("two.tn", f'target "two" {{ extends "{WREN}" device "{second_device(tenon)}" }}')
    file = tenon.write("g.tn", TWO_PRODUCTS)
    tenon("verify", file, "--target", f"{target}:SCRATCHPAD_KIB_2=4")
    text = tenon("show", file, "--target", target, "--stage", "lowered").stdout
    narrow, wide = text.split("kernel wide")
    assert " mac(" in narrow and "mac_2(" not in narrow and " mac_2(" in wide and " mac(" not in wide
    tenon("build", file, "--target", target, "-o", "out")
    assert re.search(
        r"(while \(wren_read\(WREN_BUSY\)\) \{\}\s+wren_barrier\(\);\s+){2}", (tenon.folder / "out/g.c").read_text()
    )


@pytest.mark.parametrize(
    ("first", "second", "message"),
    [
        (WREN, WREN, "two devices have a memory called sram"),
        ("gemmini", WREN, "the device before it has a simulator of its own"),
        (WREN, "pipe.tn", "has `tokens`, which only the first device may"),
        (WREN, "riscv32", "the target riscv32 has no accelerator"),
    ],
    ids=["names", "simulator", "tokens", "none"],
)
def test_devices_that_cannot_share_a_cpu(tenon, first, second, message):
    pipe(tenon)
    target = tenon.write("two.tn", f'target "two" {{ extends "{first}" device "{second}" }}')
    assert message in tenon("show", DIGITS, "--target", target, status=1).stderr
