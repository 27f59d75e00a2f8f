"""Other machines' targets, compiled with their own compilers and run under QEMU, or through the user's runner."""

import json
import shutil
import sys

import numpy as np
import pytest
from conftest import DIGITS
from tflite_builder import Model, assert_same, reference, residual_network

TARGETS = ["cortex-m0", "cortex-m4", "cortex-m55", "riscv32", "riscv64", "aarch64"]
DOUBLE = "kernel double(a: i32[4]) -> (b: i32[4]) { b[i] = a[i] + a[i] }"


def copying_with(code):
    """A kernel that copies 8 bytes by an instruction whose C goes on to do `code`."""
    return f"""
        instr copy(to: i8[8], from: i8[8]) {{
          does {{ for i < 8 {{ to[i] = from[i] }} }}
          emit "memcpy({{to}}, {{from}}, 8); {code}"
        }}
        kernel k(a: i8[8]) -> (b: i8[8]) {{ b[i] = a[i] }}
        schedule k {{ tensorize(i, copy) }}
    """


def odd_network():
    """No extent is a multiple of a vector or of a group of products. Every layer's result is an output."""
    model = Model("int8", seed=3)
    stem = model.conv(model.input([1, 11, 9, 3]), [7, 3, 2, 3], stride=(2, 1), activation="RELU")
    spread = model.conv(stem, [1, 3, 3, 7], multiplier=1)
    joined = model.add(stem, spread)
    wide = model.conv(joined, [13, 1, 1, 7], activation="RELU6")
    dilated = model.conv(wide, [1, 2, 3, 26], dilation=(2, 1), padding="VALID", multiplier=2)
    largest = model.pool("MAX_POOL_2D", dilated, (2, 3), (1, 2), "SAME")
    average = model.pool("AVERAGE_POOL_2D", largest, (3, 2), (2, 2), "SAME")
    scores = model.dense(model.mean(average, [1, 2]), [5, 26], gain=3, per_channel=False)
    return model, [spread, wide, dilated, average, scores, model.softmax(scores)]


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("name", ["kws", "ic", "vww", "ad"])
def test_int8_models_are_bit_exact(tenon, shared, name, target):
    path = shared / "models" / f"{name}_int8.tflite"
    cases, expected = (np.load(path.with_suffix(f".{kind}.npy"))[:2] for kind in ("input", "expected"))
    assert_same(tenon.run(path, [cases], "--target", target, "--io-in-workspace"), expected)


@pytest.mark.parametrize(("name", "scalar"), [("kws", 8.6e6), ("ad", 0.86e6)])
def test_one_risc_v_program_is_right_at_each_vector_length(tenon, shared, name, scalar):
    """`scalar` is the instructions of riscv64."""
    path = shared / "models" / f"{name}_int8.tflite"
    cases, expected = (np.load(path.with_suffix(f".{kind}.npy"))[:2] for kind in ("input", "expected"))
    for bits in 128, 256, 1024:
        runner = f"qemu-riscv64 -cpu rv64,v=true,vext_spec=v1.0,vlen={bits},rvv_ta_all_1s=true {{image}}"
        assert_same(tenon.run(path, [cases], "--target", "riscv64-v", "--runner", runner), expected)
    assert json.loads(tenon("bench", path, "--target", "riscv64-v", "--json").stdout)["instructions"] < scalar / 4


@pytest.mark.parametrize("target", [*TARGETS, "aarch64-neon", "cortex-m7", "cortex-m33", "cortex-m85", "riscv32-v"])
def test_odd_shapes_are_bit_exact(tenon, target):
    model, outputs = odd_network()
    content, inputs = model.bytes(*outputs), model.random_inputs()
    (tenon.folder / "odd.tflite").write_bytes(content)
    actual = tenon.run("odd.tflite", inputs, "--target", target, outputs=len(outputs))
    for ours, theirs in zip(actual, reference(content, inputs), strict=True):
        assert_same(ours, theirs)


@pytest.mark.parametrize("target", [*TARGETS, "riscv64-v"])
def test_floats(tenon, target):
    model, y = residual_network("float32")
    (tenon.folder / "net.tflite").write_bytes(model.bytes(model.softmax(y)))
    assert "ok" in tenon("verify", "net.tflite", "--target", target, "--cases", "1").stdout


@pytest.mark.parametrize("target", ["cortex-m0", "cortex-m4", "cortex-m55", "riscv32", "riscv64"])
def test_instructions_are_counted(tenon, target):
    loop = r"unsigned n = 500000; __asm__ volatile(\".syntax unified; 1: subs %0, #1; bne 1b\" : \"+l\"(n) :: \"cc\");"
    if target.startswith("riscv"):
        loop = r"long n = 500000; __asm__ volatile(\"1: addi %0, %0, -1; bnez %0, 1b\" : \"+r\"(n));"
    report = json.loads(tenon("bench", tenon.write("k.tn", copying_with(loop)), "--target", target, "--json").stdout)
    assert "latency_us" not in report
    assert report["instructions"] == pytest.approx(1_000_000, abs=400)
    assert report["kernels"][0]["instructions"] == pytest.approx(1_000_000, abs=400)


@pytest.mark.parametrize("target", ["cortex-m4", "riscv32"])
def test_stack_and_static_data_are_measured(tenon, target):
    code = "volatile char pad[1000]; static volatile char kept[40]; pad[0] = 1; kept[0] = pad[0] + kept[1];"
    file = tenon.write("k.tn", copying_with(code))
    report = json.loads(tenon("bench", file, "--target", target, "--json", "--seconds", "0").stdout)
    assert 1000 <= report["stack_bytes"] < 1200
    assert report["static_data_bytes"] == 40


def test_user_mode_emulation_gives_times(tenon):
    options = ["--target", "riscv32", "--runner", "qemu-riscv32 {image}", "--seconds", "0", "--json"]
    report = json.loads(tenon("bench", DIGITS, *options).stdout)
    assert "instructions" not in report and report["latency_us"] > 0


@pytest.mark.parametrize("target", ["cortex-m55", "riscv64"])
def test_a_fault_ends_the_run(tenon, target):
    file = tenon.write("k.tn", copying_with("*(volatile int *)0xf0000004u = 1;"))
    assert "a fault in the instruction at 0x" in tenon("bench", file, "--target", target, status=1).stderr


def test_unaligned_access_traps_on_cortex_m0(tenon):
    file = tenon.write("k.tn", copying_with("(void)*(const volatile int32_t *){from};"))
    assert "unaligned access" in tenon("run", file, "--target", "cortex-m0", status=1).stderr
    tenon("run", file, "--target", "cortex-m4")


@pytest.mark.parametrize("target", ["host", "cortex-m4", "riscv64"])
def test_writing_past_an_output_or_the_workspace_is_caught(tenon, target):
    file = tenon.write("k.tn", copying_with("((volatile int8_t *){to})[40] = 1;"))
    assert "outside an input or output" in tenon("run", file, "--target", target, status=1).stderr
    file = tenon.write("k.tn", copying_with("((volatile int8_t *){to})[-1] = ((volatile int8_t *){from})[-1] = 1;"))
    assert "outside its workspace" in tenon("run", file, "--target", target, "--io-in-workspace", status=1).stderr


@pytest.mark.parametrize(
    ("present", "target", "package"),
    [
        ("arm-none-eabi-gcc", "cortex-m4", "qemu-system-arm"),
        ("qemu-system-arm", "cortex-m4", "gcc-arm-none-eabi"),
        ("qemu-riscv32", "riscv32", "gcc-riscv64-unknown-elf"),
        ("riscv64-unknown-elf-gcc", "riscv64", "qemu-user"),
    ],
)
def test_missing_tool_is_named_with_its_package(tenon, present, target, package):
    (tenon.folder / present).symlink_to(shutil.which(present))
    result = tenon("run", tenon.write("k.tn", DOUBLE), "--target", target, env={"PATH": str(tenon.folder)}, status=1)
    assert f"apt install {package}" in result.stderr


def test_the_hosts_compiler_and_flags_stay_on_the_host(tenon):
    file = tenon.write("k.tn", DOUBLE)
    tenon("verify", file, "--target", "cortex-m4", env={"CC": "false", "CFLAGS": "-march=native"})
    assert (
        "-mnonsense" in tenon("run", file, "--target", "riscv32", env={"CROSS_CFLAGS": "-mnonsense"}, status=1).stderr
    )


def test_unoptimised_code_has_stack_enough(tenon):
    assert "ok" in tenon("verify", DIGITS, "--target", "cortex-m55", "--cases", "1", env={"CROSS_CFLAGS": "-O0"}).stdout


def test_a_board_has_its_own_memory_map(tenon):
    memory = "CODE : ORIGIN = 0, LENGTH = 64K  RAM : ORIGIN = 0x20000000, LENGTH = {}K"
    for kilobytes in 64, 2:
        tenon.write(
            f"{kilobytes}.tn", f'target "board" {{ extends "cortex-m4" memory_map "{memory.format(kilobytes)}" }}'
        )
    tenon("verify", DIGITS, "--target", "64.tn")
    assert "too large for the target's `memory_map`" in tenon("run", DIGITS, "--target", "2.tn", status=1).stderr


def test_runner_answers_as_the_docs_say(tenon):
    tenon.write(
        "my board.py",
        "import struct, sys\n"
        "image, request, response = sys.argv[1:]\n"
        "assert open(image, 'rb').read(4) == b'\\x7fELF'\n"
        "*head, a, b, c, d = struct.unpack('<11q4i', open(request, 'rb').read())\n"
        "assert head[3:] == [1, 0, 1, 1, 16, 4, 16, 4]\n"
        "costs = struct.pack('<4q', 2, 96, 1234, 1200) if head[2] else b''\n"
        "open(response, 'wb').write(struct.pack('<4i', d, c, b, a) + costs)\n",
    )
    file, options = (
        tenon.write("k.tn", DOUBLE),
        ["--target", "cortex-m4", "--runner", f"{sys.executable} 'my board.py'"],
    )
    assert tenon.run(file, [np.int32([1, 2, 3, 4])], *options).tolist() == [4, 3, 2, 1]
    report = json.loads(tenon("bench", file, *options, "--json").stdout)
    assert (report["cycles"], report["kernels"][0]["cycles"], report["stack_bytes"]) == (1234, 1200, 96)


def test_runner_with_placeholders(tenon):
    runner = "qemu-system-arm -M mps2-an386 -semihosting -display none -serial null -monitor none -kernel {image}"
    (tenon.folder / "odd, folder").mkdir()
    env = {"TMPDIR": "odd, folder"}
    assert "ok" in tenon("verify", DIGITS, "--target", "cortex-m4", "--runner", runner, env=env).stdout


@pytest.mark.parametrize(
    ("options", "phrase"),
    [
        (["run", "--runner", "false"], "its runner `false` exited with status 1"),
        (["run", "--runner", "true"], "wrote no response"),
        (["run", "--runner", "touch"], "before it had given all its results"),
        (["run", "--runner", "no-such-runner"], "cannot find the runner"),
        (["run", "--threads", "2"], "has no threads"),
        (["build", "-o", "out", "--emit", "shared"], "use --emit static"),
    ],
)
def test_refusals(tenon, options, phrase):
    assert phrase in tenon(*options, tenon.write("k.tn", DOUBLE), "--target", "cortex-m0", status=1).stderr


def test_a_missing_emulator_and_compiler_are_named_together(tenon):
    result = tenon("run", tenon.write("k.tn", DOUBLE), "--target", "cortex-m4", env={"PATH": "/none"}, status=1)
    assert "apt install qemu-system-arm gcc-arm-none-eabi" in result.stderr


@pytest.mark.parametrize("element", ["f32", "i32"])
def test_only_floats_need_heliums_floats(tenon, element):
    file = tenon.write("k.tn", f"kernel k(a: {element}[64]) -> (y: {element}[64]) {{ y[i] = a[i] * a[i] }}")
    tenon("build", file, "-o", "out", "--target", "cortex-m55")
    command = "arm-none-eabi-gcc -mcpu=cortex-m55+nomve.fp -mfloat-abi=hard -c out/k.c 2>&1 && echo no error"
    first_error = tenon.tool("sh", "-c", f"({command}) | grep -m1 error")
    assert ("#error This C was built for another CPU" if element == "f32" else "no error") in first_error
