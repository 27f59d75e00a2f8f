"""The generated C gives the same answers, at about the same speed, whatever the flags and the compiler of its user."""

import itertools
import json

import numpy as np
import pytest
from conftest import DIGITS
from test_firmware import arm_clang
from test_scalar_operations import TYPES, extremes, is_from_the_math_library, operations_on

FIRMWARE_FLAGS = "-ffreestanding -fno-builtin -fshort-enums -fsigned-char -mno-unaligned-access"
HOSTED_FLAGS = "-funsigned-char -fshort-enums -fno-builtin"
CLANG_TARGETS = {"cortex": "arm-none-eabi", "aarch64": "aarch64-linux-gnu"}


def environment(tenon, target, compiler, flags):
    """Clang compiles for another machine, but borrows GCC's libraries to link."""
    machine = CLANG_TARGETS.get(target.split("-")[0])
    if not machine:
        return {"CC": compiler, "CFLAGS": flags, "CPATH": ""}
    if compiler == "gcc":
        return {"CROSS_CFLAGS": flags}
    options = arm_clang(tenon)[1:] if machine == "arm-none-eabi" else [f"--target={machine}"]
    compile_or_link = f'case " $* " in *" -c "*) exec {compiler} {" ".join(options)} "$@";; esac\n{machine}-gcc "$@"'
    script = tenon.write("cross-clang", f"#!/bin/sh\n{compile_or_link}\n")
    script.chmod(0o755)
    return {"CROSS_CC": str(script), "CROSS_CFLAGS": flags}


def skip_unless_it_runs(tenon, target):
    probe = tenon.write("probe.tn", "kernel k(a: i8[1]) -> (y: i8[1]) { y[i] = a[i] }")
    if target.startswith("x86") and "this machine" in tenon("run", probe, "--target", target, status=None).stderr:
        pytest.skip(f"this machine does not run {target}")


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
@pytest.mark.parametrize(
    ("target", "flags"),
    [
        *(("cortex-m55", flags) for flags in ["-O2", "-O3", "-Og", "-Ofast", f"-Os {FIRMWARE_FLAGS}"]),
        ("x86-64-v3", f"-ffast-math {HOSTED_FLAGS}"),
    ],
)
def test_models_that_flags_once_broke(tenon, shared, target, flags, compiler):
    skip_unless_it_runs(tenon, target)
    env = environment(tenon, target, compiler, flags)
    paths = sorted((shared / "faults/flags").glob("*.onnx"))
    assert paths
    for path in paths:
        inputs, expected = (np.load(path.with_suffix(f".{kind}.npy")) for kind in ("input", "expected"))
        allowed = 1e-4 * np.abs(expected).max() if expected.dtype.kind == "f" else 0
        found = tenon.run(path, [inputs], "--target", target, env=env)
        np.testing.assert_allclose(found, expected, rtol=0, atol=allowed, err_msg=path.name)


def all_pairs(name):
    pairs = list(itertools.product(extremes(TYPES[name]), repeat=2))
    return np.array(pairs + pairs[:1] * (-len(pairs) % 16), TYPES[name]).T.copy()


def kernel_of(tenon, name, count, rows):
    """It has an output for each row: an expression over A and B, and its type."""
    outputs = ", ".join(f"y{n}: {result}[{count}]" for n, (_, result) in enumerate(rows))
    body = "\n".join(
        f"for o < {count // 16} {{ vector for e < 16 {{ y{n}[16 * o + e] = {text} }} }}"
        for n, (text, _) in enumerate(rows)
    )
    body = body.replace("A", "a[16 * o + e]").replace("B", "b[16 * o + e]")
    heading = f"kernel k(a: {name}[{count}], b: {name}[{count}]) -> ({outputs})"
    return tenon.write("k.tn", f"{heading} {{\n{body}\n}}\nschedule k {{ }}\n")


FRAGILE_FORMS = [
    "A / 0.3",
    "A / b[7] + B / b[7]",
    "A + 12582912 - 12582912",
    "(A + 0.1) + 0.2",
    "A * 0",
    "A - A",
    "if 8 / A < 0 then -inf else nan",
    "if A == inf or A != A then 1 else 0",
    "max(A, -inf)",
    "1 / (1 + exp(-A))",
]


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
@pytest.mark.parametrize(
    ("target", "name", "flags"),
    [
        ("c", "f64", "-Ofast -fsingle-precision-constant"),
        ("x86-64-v3", "f32", "-ffast-math"),
        ("x86-64-v4", "f32", "-Ofast"),
        ("aarch64", "f32", "-Ofast"),
        ("cortex-m4", "f32", "-Ofast"),
        ("cortex-m55", "f32", "-Ofast"),
        ("cortex-m55", "f32", "-ffast-math -fno-finite-math-only"),
    ],
)
def test_fast_math_changes_no_operation(tenon, target, name, flags, compiler):
    skip_unless_it_runs(tenon, target)
    dtype = TYPES[name]
    a, b = all_pairs(name)
    if target == "cortex-m55":  # whose vectors take subnormals for 0, wherever a compiler chooses to use them
        a[np.abs(a) < np.finfo(dtype).tiny] *= 0
    rows = [(text, result) for text, result, _ in operations_on(name)] + [(text, name) for text in FRAGILE_FORMS]
    file = kernel_of(tenon, name, len(a), rows)
    plain, fast = (
        tenon.run(file, [a, b], "--target", target, outputs=len(rows), env=env)
        for env in (None, environment(tenon, target, compiler, flags))
    )

    def agree(text, expected, found):
        if found.dtype.kind != "f":
            return found == expected
        rounding = 4 * np.finfo(dtype).eps if is_from_the_math_library(text) or "exp" in text else 0
        return np.isclose(found, expected, rtol=rounding, atol=np.finfo(found.dtype).tiny, equal_nan=True)

    right = {text: agree(text, *results) for (text, _), *results in zip(rows, plain, fast, strict=True)}
    wrong = [f"{text} at {a[~same][0]}, {b[~same][0]}" for text, same in right.items() if not same.all()]
    assert not wrong, "; ".join(wrong)


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
@pytest.mark.parametrize("target", ["host", "cortex-m55"])
def test_strict_floats_are_not_fused_under_fast_math(tenon, target, compiler):
    file = tenon.write("k.tn", "kernel k(a: f32[67], b: f32[67]) -> (y: f32[67]) { y[i] = a[i] * a[i] - b[i] }")
    a = np.random.default_rng(0).normal(size=67).astype("f4")
    env = environment(tenon, target, compiler, "-Ofast -ffp-contract=fast")
    assert not tenon.run(file, [a, a * a], "--target", target, "--strict-fp", env=env).any()


@pytest.mark.parametrize("target", ["cortex-m4", "cortex-m55"])
@pytest.mark.parametrize("name", ["kws", "ic", "vww", "ad"])
def test_firmware_flags_cost_little(tenon, shared, name, target):
    def instructions(flags):
        options = ["--target", target, "--json", "--seconds", "0"]
        report = tenon("bench", shared / f"models/{name}_int8.tflite", *options, env={"CROSS_CFLAGS": flags})
        return json.loads(report.stdout)["instructions"]

    plain = instructions("")
    for flags, most in {"-ffreestanding": 1.02, "-Os -fno-builtin": 1.25, "-mno-unaligned-access": 1.5}.items():
        assert instructions(flags) <= most * plain, flags


def test_clang_loads_whole_words_where_unaligned_ones_are_forbidden(tenon):
    def instructions(flag):
        env = environment(tenon, "cortex-m4", "clang", flag)
        report = tenon("bench", DIGITS, "--target", "cortex-m4", "--json", "--seconds", "0", env=env)
        return json.loads(report.stdout)["instructions"]

    assert instructions("-mno-unaligned-access") <= 1.5 * instructions("-munaligned-access")


@pytest.mark.parametrize(
    ("target", "command"),
    [
        ("cortex-m4", "arm-none-eabi-gcc -mcpu=cortex-m3"),
        ("cortex-m55", "arm-none-eabi-gcc -mcpu=cortex-m4 -mfloat-abi=hard"),
        ("cortex-m55", "arm-none-eabi-gcc -mcpu=cortex-m55 -mfloat-abi=soft"),
        ("aarch64", "aarch64-linux-gnu-gcc -march=armv8-a"),
        ("cortex-m4", "arm-none-eabi-gcc -mcpu=cortex-m4 -mbig-endian"),
        ("aarch64-neon", "aarch64-linux-gnu-gcc -mbig-endian"),
    ],
)
def test_a_lesser_core_stops_the_compiler(tenon, target, command):
    file = tenon.write("k.tn", "kernel k(a: i8[64]) -> (y: i8[64]) { y[i] = a[i] }")
    tenon("build", file, "-o", "out", "--target", target)
    first_error = tenon.tool("sh", "-c", f"{command} -c out/k.c 2>&1 | grep -m1 error")
    assert "#error This C was built for another CPU. Compile it with -m" in first_error


@pytest.mark.parametrize("name", ["i8", "i16", "i32"])
def test_heliums_integer_helpers(tenon, name):
    a, b = all_pairs(name)
    np.save(tenon.folder / "a.npy", a)
    np.save(tenon.folder / "b.npy", b)
    file = kernel_of(tenon, name, len(a), [(text, result) for text, result, _ in operations_on(name)])
    assert "ok" in tenon("verify", file, "--target", "cortex-m55", "--input", "a.npy", "--input", "b.npy").stdout


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_strict_floats_keep_subnormals_on_helium(tenon, compiler):
    source = """kernel k(a: f32[99], n: i8[99]) -> (y: f32[99], copy: f32[99], m: i8[99]) {
      y[i] = a[i] + a[i]
      copy[i] = a[i]
      m[i] = max(n[i], 3)
    }"""
    a, n = np.full(99, 1e-41, "f4"), np.arange(99, dtype="i1")
    options, env = ["--target", "cortex-m55", "--strict-fp"], environment(tenon, "cortex-m55", compiler, "-O3")
    results = tenon.run(tenon.write("k.tn", source), [a, n], *options, outputs=3, env=env)
    for found, expected in zip(results, [a + a, a, np.maximum(n, 3)], strict=True):
        np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize(("target", "abi"), [("cortex-m4", "soft"), ("cortex-m4", "softfp"), ("cortex-m55", "softfp")])
def test_the_users_float_abi_replaces_the_targets(tenon, target, abi):
    env = {"CROSS_CFLAGS": f"-mfloat-abi={abi}"}
    assert "ok" in tenon("verify", DIGITS, "--target", target, "--cases", "1", env=env).stdout


@pytest.mark.parametrize(
    ("count", "template"),
    [
        (4, "vstrwq_f32({to}, vldrwq_f32({from}));"),
        (3, "vstrwq_p_f32({to}, vldrwq_z_f32({from}, vctp32q(3)), vctp32q(3));"),
    ],
)
def test_a_users_instruction_may_call_heliums_bare_intrinsics(tenon, count, template):
    text = f"""instr move(to: f32[{count}], from: f32[{count}]) {{
      does {{ for n < {count} {{ to[n] = from[n] }} }}
      emit "{template}"
    }}
    kernel k(x: f32[8]) -> (y: f32[8]) {{
      let t: f32[12]
      unrolled for i < 12 {{ t[i] = 0 }}
      move(t[1], x[0]); move(t[6], x[4])
      unrolled for i < 8 {{ y[i] = t[i] + t[i + 4] }}
    }}"""
    x, t = np.arange(1, 9, dtype=np.float32), np.zeros(12, np.float32)
    t[1 : 1 + count], t[6 : 6 + count] = x[:count], x[4 : 4 + count]
    np.testing.assert_array_equal(tenon.run(tenon.write("k.tn", text), [x], "--target", "cortex-m55"), t[:8] + t[4:])
