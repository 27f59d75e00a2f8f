"""What lowering makes of vector loops, what it says of those that stay scalar, and how the C reads."""

import json
import re

import numpy as np
import pytest
from conftest import DIGITS
from test_cross_targets import odd_network
from tflite_builder import residual_network

OPERANDS = "a: f32[64], at: u8[8], wide: i64[8], table: f32[256]"


def kernel(body):
    return f"kernel k({OPERANDS}) -> (y: f32[8], z: f32[8, 2]) {{ z[i, k] = 0\n vector for j < 8 {{ {body} }} }}"


@pytest.mark.parametrize(
    ("body", "target", "remark"),
    [
        ("y[j] = a[j] + table[index(at[j])]", "x86-64-v3", "vector reads of table: its positions depend on data"),
        ("y[j] = a[8 * j]", "x86-64-v3", "vector reads of a: its lanes lie too far apart"),
        ("y[j] = a[2 * j]", "aarch64", "vector reads of a: its lanes are not neighbours"),
        ("y[j] = 0\n z[j, 1] = a[j]", "x86-64-v3", "vector stores to z: its lanes are not neighbours"),
        ("y[j] = tan(a[j])", "x86-64-v3", "vectors for `tan`: the target has no helper for it"),
        ("y[j] = a[j] * f32(j)", "x86-64-v3", "vectors for the cast to f32: it computes with the lane's index"),
        ("if a[j] > 0 { y[j] = 1 } else { y[j] = 2 }", "x86-64-v3", "the loop j: its lanes take different sides"),
        ("y[j] = f32(wide[j])", "cortex-m55", "the loop j: the target has no arithmetic on 64-bit lanes"),
        ("y[j] = a[j]", "x86-64-v3", "the loop k: the schedule leaves z scalar"),
    ],
)
def test_what_stays_scalar_says_why(tenon, body, target, remark):
    file = tenon.write("k.tn", kernel(body) + "\nschedule k { }")
    shown = tenon("show", file, "--target", target, "--stage", "lowered").stdout
    assert re.search(f"^# not used: .*{re.escape(remark)}", shown, re.MULTILINE)


def test_bench_and_report_carry_the_remarks(tenon):
    file = tenon.write("k.tn", kernel("y[j] = tan(a[j])") + "\nschedule k { }")
    options = ["--target", "cortex-m55"]
    remarks = json.loads(tenon("bench", file, *options, "--json", "--seconds", "0").stdout)["kernels"][0]["remarks"]
    used = {remark["subject"]: remark["used"] for remark in remarks if remark["kind"] == "vectors"}
    assert used["vectors for the loop j"] and not used["vectors for `tan`"]
    tenon("report", file, *options, "-o", "page.html")
    assert "the target has no helper for it" in (tenon.folder / "page.html").read_text()


def test_the_pass_prints_its_choices(tenon):
    file = tenon.write("k.tn", kernel("y[j] = a[j] * a[0] + a[2 * j] * table[index(at[j])]") + "\nschedule k { }")
    shown = tenon("show", file, "--target", "x86-64-v3", "--after", "vectors").stdout
    for part in "j in 8 of 8 lanes", "f32x8_load(&a[0])", "f32x8_splat(a[0])", "i32x8_permute(", "lane_by_lane(table[":
        assert part in shown
    tenon("build", tenon.write("again.tn", shown), "--target", "x86-64-v3", "-o", "out")


def test_a_repeated_value_is_computed_once_but_never_outside_its_guard(tenon):
    source = """kernel k(a: f32[3, 16]) -> (y: f32[5, 16]) {
      rolled for i < 5 { vector for j < 16 {
        y[i, j] = if i < 3 then (a[i, j] + 1) * (a[i, j] + 1) else (a[0, j] + 2) * (a[0, j] + 2)
      } }
    }
    schedule k { }"""
    a = np.arange(48, dtype="f4").reshape(3, 16)
    env = {"CFLAGS": "-O0 -fsanitize=address", "CPATH": ""}
    expected = np.vstack([(a + 1) ** 2, (a[[0, 0]] + 2) ** 2])
    np.testing.assert_array_equal(tenon.run(tenon.write("k.tn", source), [a], env=env), expected)
    file = tenon.write("square.tn", "kernel k(a: f32[8]) -> (y: f32[8]) { y[i] = (a[i] + 1) * (a[i] + 1) }")
    tenon("build", file, "--target", "x86-64-v3", "-o", "out")
    assert (tenon.folder / "out/square.c").read_text().count("f32x8_splat(1.0f)") == 1


def models(tenon):
    model, outputs = odd_network()
    (tenon.folder / "odd.tflite").write_bytes(model.bytes(*outputs))
    model, y = residual_network("float32")
    (tenon.folder / "floats.tflite").write_bytes(model.bytes(model.softmax(y)))
    return ["odd.tflite", "floats.tflite"]


@pytest.mark.parametrize(
    "target", ["c", "x86-64-v3", "x86-64-v4-vnni", "aarch64", "cortex-m4", "cortex-m55", "gemmini"]
)
def test_lines_are_of_ordinary_length_and_kernels_have_comments(tenon, target):
    for file in [*models(tenon), DIGITS]:
        tenon("build", file, "--target", target, "-o", "out", "--name", "net")
        source = (tenon.folder / "out/net.c").read_text()
        lines = source.splitlines() + (tenon.folder / "out/net.h").read_text().splitlines()
        assert [line for line in lines if len(line) > 120] == []
        assert source.count("\n/* Layer") == source.count("\nTENON_KERNEL void compute_") > 0
    assert re.search(r"/\* Layer conv_0\n \* Reads x: i8\[1, 8, 8, 1\], ", source)


def test_breaking_lines_leaves_strings_comments_and_macros_whole(tenon):
    words = ", ".join(["a word"] * 30)
    ones = " + ".join(["(1, 1)"] * 30)
    source = f"""instr count(y: i32[1], a: i32[1]) {{
      does {{ y[0] = a[0] + {len(words) + 1 + 30} }}
      declare "#define ONES(unused) ({ones})"
      emit "*{{y}} = *{{a}} + ONES(')') + (int)sizeof \\"{words}\\"; // {words}"
    }}
    kernel k(a: i32[1]) -> (y: i32[1]) {{ count(y[0], a[0]) }}"""
    assert tenon.run(tenon.write("k.tn", source), [np.int32([5])]).tolist() == [5 + len(words) + 1 + 30]


@pytest.mark.parametrize(
    ("target", "compiler"),
    [
        ("x86-64-v3", "gcc -Wcast-align=strict"),
        ("x86-64-v4-vnni", "clang -Wcast-align"),
        ("aarch64", "aarch64-linux-gnu-gcc -Wcast-align=strict"),
        ("cortex-m4", "arm-none-eabi-gcc -Wcast-align=strict"),
        ("cortex-m55", "arm-none-eabi-gcc -Wcast-align=strict"),
    ],
)
def test_no_cast_raises_alignment_and_no_warning_stays_off(tenon, target, compiler):
    for file in models(tenon):
        tenon("build", file, "--target", target, "-o", "out", "--name", "net", "--io-in-workspace")
        flags = json.loads((tenon.folder / "out/net.json").read_text())["compiler_flags"]
        tenon.tool(*compiler.split(), "-Wall", "-Wextra", "-Werror", *flags, "-fsyntax-only", "out/net.c")
        depth = 0
        for pragma in re.findall(r"^#pragma \w+ diagnostic (\w+)", preprocessed(tenon, compiler, flags), re.MULTILINE):
            depth += {"push": 1, "pop": -1}.get(pragma, 0)
            assert depth > 0 or pragma == "pop"
        assert depth == 0


def preprocessed(tenon, compiler, flags):
    return tenon.tool(compiler.split()[0], *flags, "-E", "out/net.c")
