"""A CPU's custom instructions: the rules use them, emulators stand in for them, and examples/cfu runs them on RTL."""

import json
import re
import sys

import numpy as np
import pytest
from conftest import DIGITS, ROOT
from tflite_builder import Model, assert_same, reference

EXAMPLE = ROOT / "examples/cfu"
SMALL_CORE = 'extends "c" issue_width 1 small_buffers 1 registers 20 alignment_bytes 1'
ALIGNED = 'declare "#define AT(p, n) ((uintptr_t)(p) % (n) ? __builtin_trap(), (p) : (p))"'

# Each has C that runs here, and traps where an operand is less aligned than it asks. Then the instructions to be used.
UNITS = {
    "eight terms of unsigned data, weights first": (
        "",
        """instr dot8(w: i8[8] align 8, x: u8[8] align 8, total: i32) {
          does { total += sum[k < 8](i32(w[k]) * i32(x[k])) }
          emit "for (int k = 0; k < 8; k++) *{total} += AT({w}, 8)[k] * AT({x}, 8)[k];" }""",
        {"dot8"},
    ),
    "a requantisation of one value, clamped last": (
        "",
        """instr narrow(y: i8, a: i32, m: i32, n: i32, zero: i32, lo: i32, hi: i32) {
          does { y = i8(max(min(rescale(a, m, n) + zero, hi), lo)) }
          emit "*{y} = (int8_t)i32_max(i32_min(i32_add(SCALE({a}, {m}, {n}), {zero}), {hi}), {lo});" }""",
        {"narrow"},
    ),
    "an offset, clamps and a zero point in narrow fields": (
        "",
        """instr dot4(total: i32, x: i8[4], w: i8[4], offset: i16) {
          does { for k < 4 { total += (i32(x[k]) + i32(offset)) * i32(w[k]) } }
          emit "for (int k = 0; k < 4; k++) *{total} += (({x})[k] + {offset}) * ({w})[k];" }
        instr narrow(y: i8, a: i32, m: i32, n: i32, zero: i8, lo: i8, hi: i8) {
          does { y = i8(min(max(rescale(a, m, n) + i32(zero), i32(lo)), i32(hi))) }
          emit "*{y} = (int8_t)i32_min(i32_max(i32_add(SCALE({a}, {m}, {n}), {zero}), {lo}), {hi});" }""",
        {"dot4", "narrow"},
    ),
    "two sums, and four rescalings": (
        "",
        """instr dot2(x: i16[2] align 4, w: i16[2, 2] align 4, s: i32[2]) {
          does { for n < 2 { for k < 2 { s[n] += i32(x[k]) * i32(w[k, n]) } } }
          emit "for (int n = 0; n < 2; n++) ({s})[n] += AT({x}, 4)[0] * AT({w}, 4)[n] + ({x})[1] * ({w})[2 + n];" }
        instr scale4(y: i32[4], a: i32[4], m: i32[4], n: i32[4]) {
          does { y[j] = rescale(a[j], m[j], n[j]) }
          emit "for (int j = 0; j < 4; j++) ({y})[j] = SCALE(({a})[j], ({m})[j], ({n})[j]);" }""",
        {"dot2", "scale4"},
    ),
    "sums and weights in the unit": (
        """memory acc bytes 48 row 8  memory filter bytes 512 row 8
        declare "static int32_t acc[6][2]; static int8_t filter[64][8];" """,
        """instr mac(s: i32[2] in acc, x: i8[4] align 4, w: i8[2, 4] in filter) {
          does { for n < 2 { for k < 4 { s[n] += i32(x[k]) * i32(w[n, k]) } } }
          emit "for (int k = 0; k < 8; k++) acc[{s}][k / 4] += AT({x}, 4)[k % 4] * filter[{w}][k];" }
        instr put(to: i8[8] in filter, from: i8[8] align 4) {
          does { to[k] = from[k] } emit "for (int k = 0; k < 8; k++) filter[{to}][k] = AT({from}, 4)[k];" }
        instr start(s: i32[2] in acc, bias: i32[2]) {
          does { s[n] = bias[n] } emit "acc[{s}][0] = ({bias})[0]; acc[{s}][1] = ({bias})[1];" }
        instr get(to: i32[2], s: i32[2] in acc) {
          does { to[n] = s[n] } emit "({to})[0] = acc[{s}][0]; ({to})[1] = acc[{s}][1];" }""",
        {"mac", "put", "start", "get"},
    ),
    "one sum in the unit, which finishes it": (
        'memory acc bytes 4 row 4  declare "static int32_t acc;"',
        """instr mac(s: i32[1] in acc, x: i8[4], w: i8[4], offset: i32, point: i32) {
          does { for k < 4 { s[0] += (offset + i32(x[k])) * (i32(w[k]) - point) } }
          emit "for (int k = 0; k < 4; k++) acc += ({offset} + ({x})[k]) * (({w})[k] - {point});" }
        instr zero(s: i32[1] in acc) { does { s[0] = 0 } emit "acc = 0;" }
        instr result(y: i32, s: i32[1] in acc, bias: i32, m: i32, n: i32) {
          does { y = rescale(s[0] + bias, m, n) } emit "*{y} = SCALE(i32_add(acc, {bias}), {m}, {n});" }""",
        {"mac", "zero", "result"},
    ),
}


def describe(name):
    settings, instrs, _ = UNITS[name]
    instrs = re.sub(
        r"SCALE\((.*?), ([^,]*), (\{n\}|\(\{n\}\)\[j\])\)", r"i32_rescale(\1, \2, i32_min(i32_max(\3, 1), 31))", instrs
    )
    return f'target "unit" {{ {SMALL_CORE} {ALIGNED} {settings} }}\n{instrs}'


@pytest.fixture
def network(tenon):
    """Channels that fill words and that do not, a residual, a depthwise layer and one scale for a whole layer."""
    model = Model("int8", seed=3)
    stem = model.conv(model.input([1, 7, 9, 3]), [8, 3, 3, 3], activation="RELU")
    joined = model.add(stem, model.conv(stem, [8, 1, 1, 8]), "RELU")
    each = model.conv(joined, [1, 3, 3, 8], multiplier=1, activation="RELU6")
    ragged = model.conv(each, [7, 2, 2, 8], stride=(2, 2))
    content = model.bytes(each, model.dense(ragged, [10, 4 * 5 * 7], per_channel=False))
    (tenon.folder / "network.tflite").write_bytes(content)
    inputs = model.random_inputs()

    def check(*options, file="network.tflite"):
        for ours, theirs in zip(tenon.run(file, inputs, *options, outputs=2), reference(content, inputs), strict=True):
            assert_same(ours, theirs)

    return check


def calls(tenon, file, *options):
    """For each kernel, the instructions that it calls."""
    text = tenon("show", file, "--stage", "lowered", *options).stdout
    kernels = re.findall(r"^kernel (\w+)(.*?)^}", text, re.MULTILINE | re.DOTALL)
    return {name: set(re.findall(r"^ +(\w+)\(", body, re.MULTILINE)) for name, body in kernels}


@pytest.mark.parametrize("name", UNITS)
def test_every_product_gets_the_unit(tenon, network, name):
    target = ["--target", tenon.write("unit.tn", describe(name))]
    used = calls(tenon, "network.tflite", *target)
    for layer in "conv_0", "conv_1", "conv_2", "dense_0":
        assert used[layer] == UNITS[name][2], layer
    network(*target)


def test_a_printed_stage_keeps_its_alignments(tenon, network):
    target = ["--target", tenon.write("unit.tn", describe("sums and weights in the unit"))]
    text = tenon("show", "network.tflite", "--stage", "scheduled", *target).stdout
    assert re.search(r"kernel conv_0\(x: i8\[1, 7, 9, 3\], .* -> \(y: i8\[1, 7, 9, 8\] align 4\)", text)
    network(*target, file=tenon.write("stage.tn", text))


def test_a_depthwise_layer_gets_a_dot_product_where_that_wins(tenon, network):
    described = describe("eight terms of unsigned data, weights first").replace("u8", "i8")
    assert calls(tenon, "network.tflite", "--target", tenon.write("unit.tn", described))["depthwise_0"] == {"dot8"}
    slow = tenon.write("slow.tn", described.replace("emit", "cost 9 emit"))
    assert not calls(tenon, "network.tflite", "--target", slow)["depthwise_0"]
    assert "cost more than it saves" in tenon("show", "network.tflite", "--target", slow, "--stage", "scheduled").stdout


def test_an_elementwise_instruction_takes_its_part_of_a_kernel(tenon):
    instr = """instr gap(y: i16[n], a: i16[n], b: i16[n]) { where n <= 8 does { y[j] = abs(a[j] - b[j]) }
      emit "for (int j = 0; j < {n}; j++) ({y})[j] = i16_abs(i16_sub(({a})[j], ({b})[j]));" }"""
    target = ["--target", tenon.write("unit.tn", f'target "unit" {{ {SMALL_CORE} }} {instr}')]
    kernel = tenon.write(
        "k.tn", "kernel k(a: i16[3, 70], b: i16[3]) -> (y: i16[3, 70]) { y[i, j] = abs(a[i, j] * 3 - b[i]) / 5 }"
    )
    assert calls(tenon, kernel, *target) == {"k": {"gap"}}
    a, b = np.arange(-100, 110, dtype="i2").reshape(3, 70), np.array([5, -70, 9], "i2")
    assert_same(tenon.run(kernel, [a, b], *target), abs(a * 3 - b[:, None]) // 5)


def test_a_unit_that_cannot_be_read_is_named(tenon):
    described = describe("sums and weights in the unit").partition("instr get")[0]
    shown = tenon("show", DIGITS, "--target", tenon.write("unit.tn", described), "--stage", "scheduled").stdout
    assert "not used: mac: no instruction reads acc" in shown


OPCODES = {
    "riscv32": (".insn r 0x0b, 0, 0, %0, %1, %2", "add %0, %1, %2"),
    "cortex-m4": ("mrrc p0, 0, %0, %1, c0 @ %2", "add.w %0, %1, %2"),
}


@pytest.mark.parametrize("base", OPCODES)
def test_the_emulator_stands_in_for_an_opcode_that_it_lacks(tenon, base):
    def target(opcode, cost=""):
        text = f"""target "unit" {{ extends "{base}" }}
        instr dot4(s: i32[1], x: i8[4] align 4, w: i8[4] align 4) {{
          does {{ for k < 4 {{ s[0] += i32(x[k]) * i32(w[k]) }} }} {cost}
          emit "__asm__(\\"{opcode}\\" : \\"+&r\\"({{s}}[0])
                : \\"r\\"(i32_load({{x}})), \\"r\\"(i32_load({{w}})));" }}"""
        return ["--with", schedule, "--target", tenon.write("unit.tn", text)]

    kernel = tenon.write(
        "k.tn", "kernel k(x: i8[800], w: i8[800]) -> (y: i32[1]) { y[i] = sum[k < 800](i32(x[k]) * i32(w[k])) }"
    )
    schedule = tenon.write("s.tn", "schedule k { cache_read(x) cache_read(w) tensorize(k, dot4) }")
    lacking, present = OPCODES[base]
    result = tenon("verify", kernel, *target(lacking))
    assert "lacks an opcode of dot4, so `does` stood in for each call, and `emit` was not tested" in result.stderr
    assert "ok: 1 kernel" in result.stdout and "instruction" not in result.stdout
    assert "does not do what it says" in tenon("verify", kernel, *target(present), status=1).stderr

    def bench(*options):
        return json.loads(tenon("bench", kernel, "--json", *options).stdout)

    instructions = bench(*target(present))["instructions"]
    assert bench(*target(lacking))["instructions"] == pytest.approx(instructions, abs=40)
    assert bench(*target(lacking, "cost 5"))["cycles"] == pytest.approx(instructions + 200 * 4, abs=40)


def test_the_usual_designs_work_as_written(tenon, shared):
    for name in "cfu", "cfu_accumulator":
        target = ["--target", shared / f"cases/devices/{name}.tn"]
        used = calls(tenon, DIGITS, *target)
        assert all("mac4" in used[layer] for layer in ("conv_0", "conv_1", "dense_0"))
        found = tenon.run(DIGITS, [np.load(DIGITS.with_suffix(".input.npy"))[:2]], *target)
        assert_same(found, np.load(DIGITS.with_suffix(".expected.npy"))[:2])


def check_roundings(tenon, target, runner):
    """Ties of both signs, the extreme multipliers, and shifts at and beyond their limits."""
    kernel = tenon.write(
        "round.tn",
        """kernel k(x: i8[8, 4], w: i8[64, 4], b: i32[64], m: i32[64], n: i32[64]) -> (y: i8[8, 64]) {
          y[i, j] = i8(min(max(rescale(b[j] + sum[k < 4](i32(x[i, k]) * i32(w[j, k])), m[j], n[j]), -120), 130) - 3)
        }""",
    )
    assert "finish" in calls(tenon, kernel, *target)["k"]
    random, least = np.random.default_rng(0), -(2**31)
    arrays = [random.integers(-4, 5, (8, *shape), "i1") for shape in ((8, 4), (64, 4))]
    for choices in (
        [0, 0, -3, least, ~least],
        [2**30, 2**30, 2**30 + 1, -(2**30), least, ~least],
        [0, 1, 2, 3, 24, 31, 40],
    ):
        arrays.append(random.choice(choices, (8, 64)).astype("i4"))
    for number, array in enumerate(arrays):
        np.save(tenon.folder / f"{number}.npy", array)
    tenon("verify", kernel, *target, *runner, *(f"--input={number}.npy" for number in range(len(arrays))))


def test_the_example_is_exact_on_its_rtl_and_takes_the_cycles_that_are_estimated(tenon, network):
    tenon.tool(EXAMPLE / "build.sh", sys.executable, "rtl")
    target, runner = ["--target", EXAMPLE / "unit.tn"], ["--runner", tenon.folder / "rtl/vexriscv"]
    network(*target, *runner)
    network(*target)
    check_roundings(tenon, target, runner)
    found = tenon.run(DIGITS, [np.load(DIGITS.with_suffix(".input.npy"))[:4]], *target, *runner)
    assert_same(found, np.load(DIGITS.with_suffix(".expected.npy"))[:4])
    estimated, measured = (json.loads(tenon("bench", DIGITS, "--json", *target, *more).stdout) for more in ([], runner))
    assert "cycles_modelled" in estimated and "cycles_modelled" not in measured
    assert estimated["cycles"] == pytest.approx(measured["cycles"], rel=0.05)
    tenon("report", DIGITS, *target, "-o", "report.html")
    assert "modelled cycles" in (tenon.folder / "report.html").read_text()


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        ('extends "riscv32" core { load_latensy 2 }', "did you mean"),
        ('extends "cortex-m4" core { load_latency 2 }', "only 32-bit RISC-V"),
        ('extends "riscv32" core { data_cache_bytes 100 }', "whole number of lines"),
        ('extends "riscv32" core { load_latency 2 }', "-march=rv32im"),
    ],
)
def test_a_core_that_cannot_be_modelled_is_refused(tenon, settings, complaint):
    kernel = tenon.write("k.tn", "kernel k(x: i32[4]) -> (y: i32[4]) { y[i] = x[i] + 1 }")
    target = tenon.write("core.tn", f'target "core" {{ {settings} }}')
    assert complaint in tenon("bench", kernel, "--target", target, status=1).stderr
