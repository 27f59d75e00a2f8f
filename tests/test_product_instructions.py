"""The rules use a described instruction by what it means, and say why when they do not."""

import json
import re

import numpy as np
import pytest
from conftest import DIGITS, ROOT
from tflite_builder import Model, assert_same, reference

LOOPS = "for i < 16 { for j < 16 { for k < 64 { %s } } }"
ROWS = "c: i32[16, 16] stride [ldc, 1], a: i8[16, 64] stride [lda, 1]"
PLAIN_C = ("i * {ldc} + j", "i * {lda} + k", "k * 16 + j")
GROUPED_C = ("i * {ldc} + j", "i * {lda} + k", "k / 4 * 64 + j * 4 + k % 4")

# Operands, meaning, and where the C finds c[i, j], a[i, k] and b[k, j].
TILES = {
    "swapped, loops in another order": (
        f"{ROWS}, b: i8[16, 16, 4]",
        "for k < 4 { for j < 16 { for g < 16 { for i < 16 { c[i, j] += i32(b[g, j, k]) * i32(a[i, 4 * g + k]) } } } }",
        GROUPED_C,
    ),
    "a divided loop in a sum": (
        f"{ROWS}, b: i8[16, 16, 4]",
        "c[i, j] += sum[k < 64](i32(a[i, k]) * i32(b[k / 4, j, k % 4]))",
        GROUPED_C,
    ),
    "an assignment, and a narrow product": (
        f"{ROWS}, b: i8[64, 16]",
        LOOPS % "c[i, j] = i32(i16(a[i, k]) * i16(b[k, j])) + c[i, j]",
        PLAIN_C,
    ),
    "flat and dense": (
        "b: i8[1024], a: i8[1024], c: i32[256]",
        "for e < 256 { c[e] = c[e] + sum[k < 64](i32(i16(a[e / 16 * 64 + k])) * i32(b[e % 16 * 64 + k])) }",
        ("i * 16 + j", "i * 64 + k", "j * 64 + k"),
    ),
    "transposed": (
        "c: i32[16, 16], a: i8[64, 16], b: i8[16, 64] stride [ldb, 1]",
        LOOPS % "c[j, i] += i32(a[k, i]) * i32(b[j, k])",
        ("j * 16 + i", "k * 16 + i", "j * {ldb} + k"),
    ),
    "sums transposed": (
        f"{ROWS}, b: i8[64, 16]",
        LOOPS % "c[j, i] += i32(a[i, k]) * i32(b[k, j])",
        ("j * {ldc} + i", *PLAIN_C[1:]),
    ),
}


def target_with(tenon, instr, base="c", settings=""):
    return tenon.write("unit.tn", f'target "unit" {{ extends "{base}" {settings} }}\n{instr}')


def tile_instr(operands, does, places):
    loops = "for (int i = 0; i < 16; i++) for (int j = 0; j < 16; j++) for (int k = 0; k < 64; k++)"
    code = "({{c}})[{}] += ({{a}})[{}] * ({{b}})[{}];".format(*places)
    return f'instr unit({operands}) {{ does {{ {does} }} emit "{loops} {code}" }}'


def products(tenon, channels=64):
    """Rows and terms that fill whole tiles, and that do not; data that must be padded, and a single row."""
    model = Model("int8", seed=2)
    whole = model.conv(model.input([1, 8, 8, channels]), [channels, 1, 1, channels], activation="RELU")
    window = model.conv(whole, [channels + 7, 3, 2, channels], stride=(1, 2))
    ragged = model.conv(window, [33, 2, 2, channels + 7], padding="VALID")
    outputs = [whole, window, ragged, model.dense(ragged, [8, 7 * 3 * 33], per_channel=False)]
    (tenon.folder / "products.tflite").write_bytes(model.bytes(*outputs))
    return tenon.folder / "products.tflite", model.random_inputs()


def check_products(tenon, file, inputs, *options, env=None):
    expected = reference(file.read_bytes(), inputs)
    for actual, wanted in zip(tenon.run(file, inputs, *options, outputs=len(expected), env=env), expected, strict=True):
        assert_same(actual, wanted)


def remarks(tenon, file, target, *options):
    lines = tenon("show", file, "--target", target, "--stage", "scheduled", *options).stdout.splitlines()
    return [line[2:] for line in lines if line.startswith(("# used", "# not used"))]


@pytest.mark.parametrize("spelling", TILES)
def test_a_tile_is_used_however_it_is_spelt(tenon, spelling):
    target = target_with(tenon, tile_instr(*TILES[spelling]))
    file, inputs = products(tenon)
    assert [line for line in remarks(tenon, file, target) if "unit" in line] == ["used: unit"] * 4
    check_products(tenon, file, inputs, "--target", target)


def test_a_tile_gets_the_sizes_that_it_allows(tenon):
    instr = """instr unit(c: i32[m, n], a: i8[m, d] stride [ld, 1], b: i8[n, d]) {
      where m <= 12 and n <= 24 and d <= 100 and d % 4 == 0
      does { for i < m { for j < n { for k < d { c[i, j] += i32(a[i, k]) * i32(b[j, k]) } } } }
      emit "for (int i = 0; i < {m}; i++) for (int j = 0; j < {n}; j++) for (int k = 0; k < {d}; k++)
              ({c})[i * {n} + j] += ({a})[i * {ld} + k] * ({b})[j * {d} + k];"
    }"""
    file, inputs = products(tenon)
    target = target_with(tenon, instr)
    assert remarks(tenon, file, target).count("used: unit") == 4
    check_products(tenon, file, inputs, "--target", target)


@pytest.mark.parametrize("name", ["kws", "ic", "vww", "ad"])
def test_the_int8_models_use_a_tile_unit(tenon, shared, name):
    path, target = shared / "models" / f"{name}_int8.tflite", shared / "cases/devices/tile.tn"
    cases, expected = (np.load(path.with_suffix(f".{kind}.npy"))[:1] for kind in ("input", "expected"))
    assert_same(tenon.run(path, [cases], "--target", target), expected)
    for layer in json.loads(tenon("bench", path, "--target", target, "--seconds", 0, "--json").stdout)["kernels"]:
        uses = any(remark["subject"] == "tile_mma" and remark["used"] for remark in layer.get("remarks", []))
        assert uses == layer["name"].startswith(("conv", "dense")), layer


FLOAT_DOTS = {
    "one sum": (
        "total: f32, a: f32[8], b: f32[8]",
        "total += sum[k < 8](a[k] * b[k])",
        "for (int k = 0; k < 8; k++) *{total} += ({a})[k] * ({b})[k];",
    ),
    "weights first": (
        "acc: f32[4], b: f32[4, 8], a: f32[8]",
        "for k < 8 { for n < 4 { acc[n] += b[n, k] * a[k] } }",
        "for (int e = 0; e < 32; e++) ({acc})[e / 8] += ({b})[e] * ({a})[e % 8];",
    ),
}
FLOAT_KERNELS = {
    "whole groups": ("y[i, j] = sum[k < 24](x[i, k] * w[k, j])", 24),
    "a remainder": ("y[i, j] = sum[k < 21](w[k, j] * x[i, k])", 21),
    "updates": ("y[i, j] = 0; for k < 24 { for i < 9 { for j < 8 { y[i, j] = y[i, j] + x[i, k] * w[k, j] } } }", 24),
    "an added sum": ("y[i, j] = 0; y[i, j] += sum[k < 21](x[i, k] * w[k, j])", 21),
}


@pytest.mark.parametrize("kernel", FLOAT_KERNELS)
@pytest.mark.parametrize("dot", FLOAT_DOTS)
def test_a_float_dot_product_is_used(tenon, dot, kernel):
    target = target_with(tenon, 'instr unit({}) {{ does {{ {} }} emit "{}" }}'.format(*FLOAT_DOTS[dot]))
    body, terms = FLOAT_KERNELS[kernel]
    file = tenon.write("k.tn", f"kernel k(x: f32[9, {terms}], w: f32[{terms}, 8]) -> (y: f32[9, 8]) {{ {body} }}")
    assert re.fullmatch("used: .*unit", *remarks(tenon, file, target))
    x, w = (np.random.default_rng(0).standard_normal(shape, "f4") for shape in [(9, terms), (terms, 8)])
    np.testing.assert_allclose(tenon.run(file, [x, w], "--target", target), x @ w, atol=1e-5)


def test_a_lone_dot_product_takes_its_operands_where_they_lie(tenon):
    target = target_with(tenon, 'instr unit({}) {{ does {{ {} }} emit "{}" }}'.format(*FLOAT_DOTS["one sum"]))
    file = tenon.write(
        "k.tn", "kernel k(x: f32[43], w: f32[5, 43]) -> (y: f32[5]) { y[j] = sum[k < 43](x[k] * w[j, k]) }"
    )
    assert remarks(tenon, file, target) == ["used: unit"]
    x, w = (np.random.default_rng(0).standard_normal(shape, "f4") for shape in [43, (5, 43)])
    np.testing.assert_allclose(tenon.run(file, [x, w], "--target", target), w @ x, atol=1e-5)


def test_data_is_copied_to_where_it_is_aligned(tenon):
    instr = """instr unit(acc: i32[1], weights: i8[4] align 4, data: i8[4] align 4) {
      does { for k < 4 { acc[0] += i32(weights[k]) * i32(data[k]) } }
      emit "for (int k = 0; k < 4; k++) *{acc} += (uintptr_t){data} % 4 ? 1 : ({weights})[k] * ({data})[k];"
    }"""
    file, inputs = products(tenon, channels=6)
    target = target_with(tenon, instr)
    assert remarks(tenon, file, target).count("used: unit") == 4
    check_products(tenon, file, inputs, "--target", target)


@pytest.mark.parametrize(
    ("operands", "does", "reason"),
    [
        ("c: i64[4], a: i8[8], b: i8[4, 8]", "c[n] += sum[k < 8](i64(a[k]) * i64(b[n, k]))", "for sums of i64"),
        ("c: i32[4], a: u8[8], b: u8[4, 8]", "c[n] += sum[k < 8](i32(a[k]) * i32(b[n, k]))", "for u8 times u8"),
        ("c: i32[4], a: i8[4], b: i8[4]", "c[n] += i32(a[n]) * i32(b[n])", "channels that each read their own"),
        ("c: i32[4], a: i8[8], b: i8[4, 8]", "c[n] = sum[k < 8](i32(a[k]) * i32(b[n, k]))", "stores finished results"),
        ("c: i32[4], a: i8[4], b: i8[4]", "c[n] += (i32(a[0]) + 1) * i32(b[n])", "more than an element"),
        ("c: i32[4], a: i8[4], b: i8[4]", "c[n] += i32(i8(a[0] * b[n]))", "no product of matrices"),
        ("c: i8[4], a: i8[4], b: i8[4]", "c[n] = a[n] + b[n]", "no part of this layer is what it computes"),
    ],
)
def test_an_instruction_that_is_not_used_has_a_reason(tenon, operands, does, reason):
    target = target_with(tenon, f'instr unit({operands}) {{ does {{ {does} }} emit "" }}')
    kernel = (
        "kernel k(x: i8[9, 16], w: i8[8, 16]) -> (y: i32[9, 8]) { y[i, j] = sum[k < 16](i32(x[i, k]) * i32(w[j, k])) }"
    )
    used, unused = remarks(tenon, tenon.write("k.tn", kernel), target)
    assert used == "used: a register tile"
    assert unused.startswith("not used: unit: ") and reason in unused


def test_i8mm_is_exact(tenon):
    file, inputs = products(tenon)
    said = remarks(tenon, file, "aarch64-i8mm")
    assert said.count("used: mmla_i8") == 3 and said.count("used: dot4_i8") == 1
    check_products(tenon, file, inputs, "--target", "aarch64-i8mm")


@pytest.mark.parametrize("threads", [1, 2])
def test_amx_is_exact_on_a_model_of_its_instructions(tenon, threads):
    if "x86-64-v4-vnni" not in tenon("targets").stdout.splitlines()[0]:
        pytest.skip("the rest of the code needs AVX-512 with VNNI")
    file, inputs = products(tenon, channels=128)
    assert remarks(tenon, file, "x86-64-v4-amx").count("used: amx_u8_i8") >= 2
    env = {"CFLAGS": f"-O2 -include {ROOT / 'tests/programs/amx_model.h'}"}
    check_products(tenon, file, inputs, "--target", "x86-64-v4-amx", "--runner", "env", "--threads", threads, env=env)


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_amx_compiles_to_its_instructions(tenon, compiler):
    file, _ = products(tenon, channels=128)
    tenon("build", file, "--target", "x86-64-v4-amx", "-o", "out")
    assembly = tenon.tool(compiler, "-O2", "-Wall", "-Wextra", "-Werror", "-S", "-o", "-", "out/products.c")
    assert all(name in assembly for name in ["ldtilecfg", "tileloadd", "tdpbusd", "tilestored"])


@pytest.mark.parametrize("base", ["cortex-m4", "cortex-m55"])
def test_a_cache_does_not_change_a_microcontrollers_memory(tenon, base):
    sizes = []
    for settings in ["", "l1_bytes 16384 l2_bytes 262144"]:
        tenon("build", DIGITS, "--target", target_with(tenon, "", base, settings), "-o", "out")
        sizes.append(json.loads((tenon.folder / "out/digits.json").read_text())["workspace_bytes"])
    assert sizes[0] == sizes[1]


def test_the_model_of_the_core_shapes_the_tile(tenon):
    kernel = tenon.write(
        "k.tn",
        "kernel k(x: f32[60, 64], w: f32[64, 8]) -> (y: f32[60, 8]) { y[i, j] = sum[k < 64](x[i, k] * w[k, j]) }",
    )
    schedules = {
        tenon("show", kernel, "--stage", "scheduled", "--target", target_with(tenon, "", "x86-64-v3", settings)).stdout
        for settings in ["", "issue_width 1"]
    }
    assert len(schedules) == 2


def test_prefetching_follows_the_length_of_a_line(tenon):
    kernel = (
        "kernel k(x: f32[9000, 64], w: f32[64, 16]) -> (y: f32[9000, 16]) { y[i, j] = sum[k < 64](x[i, k] * w[k, j]) }"
    )
    counts = []
    for line in 32, 64:
        target = target_with(tenon, "", "x86-64-v3", f"line_bytes {line}")
        lowered = tenon("show", tenon.write("k.tn", kernel), "--stage", "lowered", "--target", target).stdout
        counts.append(lowered.count("prefetch_f32("))
    assert counts[0] > counts[1] > 0


@pytest.mark.parametrize(
    ("settings", "lack"),
    [
        ('features "sse2"', None),
        ('probe cpuid 1 0 edx "x87" 0 features "x87"', None),
        ('probe cpuid 1 0 edx "itanium" 30 features "itanium"', "lacks itanium"),
        ('features "warp"', "lacks a `probe` that would find warp"),
    ],
)
def test_a_description_says_how_to_find_a_feature(tenon, settings, lack):
    target = target_with(tenon, "", settings=f'architecture "x86_64" {settings}')
    result = tenon(
        "verify",
        tenon.write("k.tn", "kernel k(a: i32[4]) -> (b: i32[4]) { b[i] = a[i] }"),
        "--target",
        target,
        status=int(bool(lack)),
    )
    assert lack in result.stderr if lack else result.stdout.startswith("ok")
