"""Models and kernels on VTA, Gemmini and the example device, against NumPy and LiteRT's reference kernels."""

import json
import random
import re
import sqlite3
import subprocess

import numpy as np
import pytest
from conftest import DIGITS, ROOT
from tflite_builder import Model, reference

WREN = ROOT / "examples/accelerator/wren.tn"
MOCKED_WREN = WREN.with_name("wren_mocked.tn")
FAST = {"CFLAGS": "-O1 -Wall -Wextra -Werror"}

VTA = {"TARGET": "sim", "HW_VER": "0.0.2", "LOG_INP_WIDTH": 3, "LOG_WGT_WIDTH": 3, "LOG_ACC_WIDTH": 5, "LOG_BATCH": 0}
VTA |= {"LOG_BLOCK": 4, "LOG_UOP_BUFF_SIZE": 15, "LOG_INP_BUFF_SIZE": 15, "LOG_WGT_BUFF_SIZE": 18}
VTA |= {"LOG_ACC_BUFF_SIZE": 17}
DESIGNS = {
    "vta-batch": {"LOG_BATCH": 1, "LOG_BLOCK": 5, "LOG_INP_BUFF_SIZE": 16, "TARGET": "ultra96"},
    "vta-small": {"LOG_BLOCK": 3, "LOG_UOP_BUFF_SIZE": 9, "LOG_INP_BUFF_SIZE": 9, "LOG_WGT_BUFF_SIZE": 10}
    | {"LOG_ACC_BUFF_SIZE": 11, "HW_VER": "0.0.1"},
    "gemmini-small": {"DIM": 4, "BANK_NUM": 2, "BANK_ROWS": 64, "ACC_ROWS": 16},
    "gemmini-wide": {"DIM": 32, "BANK_ROWS": 512, "ACC_ROWS": 256, "MAX_BYTES": 128},
}
DRIVERS = ("pynq", "replay")  # that stand in the simulator's place
EVERY_DEVICE = ["vta", "gemmini", WREN, MOCKED_WREN, *DESIGNS]


def design(tenon, device, changes):
    if device == "vta":
        return f"vta:{tenon.write('vta_config.json', json.dumps(VTA | changes))}"
    text = (ROOT / "runtime/gemmini/include/gemmini_params.h").read_text()
    for key, value in changes.items():
        text = re.sub(rf"#define {key}\b.*", "" if value is None else f"#define {key} {value}", text)
    return f"gemmini:{tenon.write('gemmini_params.h', text)}"


def target_of(tenon, name):
    return design(tenon, name.split("-")[0], DESIGNS[name]) if name in DESIGNS else name


def name_of(value):
    return getattr(value, "stem", None)


def bench(tenon, file, target, *options):
    return json.loads(tenon("bench", file, "--target", target, "--json", *options, env=FAST).stdout)


def matmul(m, n, k, result="i32", epilogue="{}", steps=None):
    value = epilogue.format(f"sum[k < {k}](i32(a[i, k]) * i32(b[k, j]))")
    kernel = f"kernel product(a: i8[{m}, {k}], b: i8[{k}, {n}]) -> (c: {result}[{m}, {n}]) {{ c[i, j] = {value} }}\n"
    return kernel + (f"schedule product {{ {steps} }}" if steps else "")


def all_in_one(tenon, kernels):
    """One graph of several kernels, so that they share a run of the C compiler. Each takes the same two inputs."""
    text, outputs, calls = [], [], []
    for number, (result, body, steps) in enumerate(kernels):
        text.append(f"kernel k{number}(a: i8[70, 90], b: i8[90, 70]) -> (c: {result}) {{ {body} }}")
        text += [f"schedule k{number} {{ {steps} }}"] if steps else []
        outputs.append(f"c{number}: {result}")
        calls.append(f"c{number} = k{number}(a, b)")
    text.append(f"graph all(a: i8[70, 90], b: i8[90, 70]) -> ({', '.join(outputs)}) {{ {'; '.join(calls)} }}")
    return tenon.write("all.tn", "\n".join(text))


# Whole models


@pytest.mark.parametrize("target", EVERY_DEVICE, ids=name_of)
def test_a_model_of_odd_shapes(tenon, target):
    model = Model(np.int8, seed=5)
    x = model.conv(model.input([2, 13, 11, 5]), [19, 3, 2, 5], stride=(2, 1), activation="RELU")
    x = model.conv(x, [1, 3, 3, 19], multiplier=1)
    x = model.conv(x, [37, 3, 3, 19], dilation=(2, 1), padding="VALID", activation="RELU6")
    x = model.conv(x, [3, 1, 1, 37], per_channel=False)
    file = tenon.folder / "odd.tflite"
    file.write_bytes(model.bytes(model.dense(x, [21, 81], per_channel=False)))
    data = model.values([2, 13, 11, 5])
    target = target_of(tenon, target)
    expected = reference(file.read_bytes(), [data])[0]
    assert len(np.unique(expected)) > 10
    np.testing.assert_array_equal(tenon.run(file, [data], "--target", target, env=FAST), expected)
    report = bench(tenon, file, target)
    on_cpu = [kernel for kernel in report["kernels"] if "why_on_cpu" in kernel and kernel["macs"]]
    assert len(on_cpu) <= 1  # 19 channels cannot be put in groups, unless a block holds them all
    for kernel in on_cpu:
        refusal = {"kind": "accelerator", "subject": "the accelerator", "used": False, "why_not": kernel["why_on_cpu"]}
        assert refusal in kernel["remarks"] and kernel["why_on_cpu"].startswith("each output channel reads its own")
    assert report["offloaded_macs"] == report["macs"] - sum(k["macs"] for k in on_cpu) >= 0.75 * report["macs"]
    assert ("cycles_modelled" in report) == (target != MOCKED_WREN)


@pytest.mark.parametrize("target", ["vta", "gemmini", WREN], ids=name_of)
@pytest.mark.parametrize("name", ["ad", "kws", "ic", "vww"])
def test_a_shared_model(tenon, shared, name, target):
    path = shared / "models" / f"{name}_int8.tflite"
    data, expected = (np.load(path.with_suffix(f".{part}.npy"))[:2] for part in ("input", "expected"))
    np.testing.assert_array_equal(tenon.run(path, [data], "--target", target, env=FAST), expected)
    report = bench(tenon, path, target)
    assert report["macs"] >= report["offloaded_macs"] >= 0.75 * report["macs"]


@pytest.mark.parametrize("target", ["vta", "gemmini"])
def test_native_requantisation_stays_on_the_device_and_close(tenon, target):
    options = ["--target", target, "--requantize", "native"]
    lowered = tenon("show", DIGITS, *options, "--stage", "lowered").stdout
    assert "rescale(" not in lowered and "* 256" not in lowered
    data, expected = (np.load(DIGITS.with_suffix(f".{part}.npy")) for part in ("input", "expected"))
    outputs = tenon.run(DIGITS, [data], *options, env=FAST)
    assert np.mean(outputs.argmax(-1) == expected.argmax(-1)) >= 0.97
    gaps = np.abs(outputs.astype(int) - expected)
    report = tenon("verify", DIGITS, *options, "--input", DIGITS.with_suffix(".input.npy"), env=FAST).stdout
    assert f"{np.count_nonzero(gaps)} of {gaps.size} output elements differ" in report
    assert f"by at most {gaps.max()} " in report


@pytest.mark.parametrize("target", ["vta", "gemmini", WREN], ids=name_of)
def test_printed_stages_build_the_same_program(tenon, target):
    def calls(text):
        return re.findall(r"^\s*(\w+)\(", text, re.MULTILINE)

    lowered = tenon("show", DIGITS, "--target", target, "--stage", "lowered").stdout
    assert "fence" in calls(lowered)
    for stage in "scheduled", "lowered":
        file = tenon.write("stage.tn", tenon("show", DIGITS, "--target", target, "--stage", stage).stdout)
        assert calls(tenon("show", file, "--target", target, "--stage", "lowered").stdout) == calls(lowered)


@pytest.mark.parametrize(
    ("target", "compiler", "flags"),
    [
        ("vta", "arm-none-eabi-gcc", ["-mcpu=cortex-a9"]),
        ("gemmini", "riscv64-unknown-elf-gcc", ["--specs=picolibc.specs", "-Iout/runtime/gemmini"]),
    ],
    ids=["vta", "gemmini"],
)
def test_the_c_cross_compiles_and_does_not_depend_on_the_host(tenon, target, compiler, flags):
    tenon("build", DIGITS, "--target", target, "-o", "out")
    tenon("build", DIGITS, "--target", target, "-o", "other", env={"CC": compiler})
    assert (tenon.folder / "out/digits.c").read_text() == (tenon.folder / "other/digits.c").read_text()
    tenon.tool(compiler, "-std=c99", "-Wall", "-Wextra", "-Werror", *flags, "-c", "out/digits.c")


# Kernels


@pytest.mark.parametrize("target", EVERY_DEVICE, ids=name_of)
def test_kinds_of_product(tenon, target):
    term = "i32(a[i, k]) * i32(b[k, j])"
    total = f"sum[k < 90]({term})"
    bodies = [
        ("i32[1, 1]", f"c[i, j] = {total}"),
        ("i32[64, 64]", "c[i, j] = sum[k < 64](i32(a[j, k]) * i32(a[i, k + 3]))"),
        ("i32[33, 17]", "c[i, j] = sum[k < 90](i32(u8(a[i, k])) * (i32(b[k, j]) - 7))"),
        ("i32[3, 20, 9]", "c[t, i, j] = sum[k < 30](i32(a[20 * t + i, k]) * i32(b[30 * t + k, j]))"),
        ("i32[70, 5]", f"c[u, v] = 3; for i < 70 {{ for k < 90 {{ for j < 5 {{ c[i, j] += {term} }} }} }}"),
        ("i8[70, 70]", f"c[i, j] = i8(min(max(({total} >> 9) + i32(b[0, j]), 0), 127))"),
        ("i8[70, 64]", f"c[i, j] = i8(min(max(i32(b[1, j]) * 999 + {total}, -128), 127))"),
        ("i8[17, 70]", f"c[i, j] = i8(rint(f32({total}) * 0.001))"),
        ("i8[16, 70]", f"c[i, j] = i8(min(max({total}, 0), 127))"),
        ("i8[9, 70]", f"c[i, j] = i8(min(({total} << 3) + 77, i32(b[2, j])))"),
    ]
    file = all_in_one(tenon, [(*body, None) for body in bodies])
    target = target_of(tenon, target)
    shown = tenon("show", file, "--target", target).stdout
    assert len(re.findall("^# used: .*the accelerator$", shown, re.MULTILINE)) == len(bodies)
    tenon("verify", file, "--target", target, env=FAST)


@pytest.mark.parametrize("target", ["vta", "gemmini", MOCKED_WREN], ids=name_of)
def test_random_tilings(tenon, target):
    rng, kernels = random.Random(1), []
    while len(kernels) < 12:
        m, n, k = rng.randint(1, 70), rng.randint(1, 70), rng.randint(1, 90)
        steps = f"offload(c, {[rng.randint(1, 3) for _ in range(3)]}, panel={rng.randint(1, 3)}, "
        steps += f"weights={rng.choice(['keep', 'stream'])}, copies={rng.randint(1, 3)})"
        result = tenon("show", tenon.write("k.tn", matmul(m, n, k, steps=steps)), "--target", target, status=None)
        assert result.returncode == 0 or "`panel` must divide" in result.stderr
        if result.returncode == 0:
            kernels.append((f"i32[{m}, {n}]", f"c[i, j] = sum[k < {k}](i32(a[i, k]) * i32(b[k, j]))", steps))
    tenon("verify", all_in_one(tenon, kernels), "--target", target, env=FAST)


@pytest.mark.parametrize("target", ["vta", "gemmini"])
def test_windows_are_gathered_from_the_image(tenon, target):
    window = (
        "c[n, h, v, o] = sum[r < 2, s < 2, e < 32](i32(x[n, {}, {}, e + 16]) * i32(b[64 * r + 8 * s + e - 40 * r, o]))"
    )
    image = "let x: i8[2, 5, 66, 48]; x[p, q, u, w] = a[(7 * p + 3 * q + u) % 70, w + q + u % 5]; "
    height = 1 if target == "gemmini" else 16  # in blocks, of 16 rows
    kernels = [
        ("i32[2, 2, 32, 20]", image + window.format(h, v), f"offload(c, [{rows * height}, 1, {depth}], data=gather)")
        for h, v in [("h + r", "v + s"), ("h + 3 * r", "2 * v + 1 + s")]
        for rows, depth in [(1, 1), (2, 4), (4, 2), (8, 8)]
    ]
    file = all_in_one(tenon, kernels)
    assert "c_device_data:" not in tenon("show", file, "--target", target, "--stage", "lowered").stdout
    tenon("verify", file, "--target", target, env=FAST)


def test_the_largest_sums_survive_byte_planes(tenon):
    for depth in 511, 512:
        a, b = np.full((2, depth), -128, np.int8), np.tile(np.array([-128, 127], np.int8), (depth, 1))
        result = tenon.run(tenon.write("k.tn", matmul(2, 2, depth)), [a, b], "--target", "vta", env=FAST)
        np.testing.assert_array_equal(result, a.astype(int) @ b)


BY_HAND = """io, ii = split(i, 16); jo, ji = split(j, 16); ko, ki = split(k, 16); reorder(io, jo, ko, ii, ji, ki)
cache_write(c, at=jo, memory=accumulator)
cache_read(a, at=ko, memory=scratchpad); tile = cache_read(b, at=ko, memory=scratchpad)
tensorize(ii, {}); double_buffer(tile)"""

PADDED_CONVOLUTION = """
kernel conv(x: i8[2, 12, 10, 16], w: i8[3, 2, 3, 3, 16, 16]) -> (y: i8[3, 12, 10, 16]) {
  let p: i8[2, 14, 12, 16] in inp
  p[pc, ph, pv, e] = if ph >= 1 and ph < 13 and pv >= 1 and pv < 11 then x[pc, ph - 1, pv - 1, e] else 0
  let total: i32[3, 12, 10, 16] in acc
  total[o, h, v, n] = sum[c < 2, r < 3, s < 3, k < 16](i32(p[c, h + r, v + s, k]) * i32(w[o, c, r, s, n, k]))
  let shifted: i32[3, 12, 10, 16] in acc
  shifted[so, sh, sv, sn] = total[so, sh, sv, sn] >> 10
  y[yo, yh, yv, yn] = i8(max(shifted[yo, yh, yv, yn], -100))
}
schedule conv {
  band, line = split(yh, 4)
  reorder(band, yo, line)
  compute_at(shifted, band); compute_at(total, band); compute_at(p, band)
  cache_read(w, memory=wgt)
  reorder(c, r, s, o, h, v, n, k)
  tensorize(n, gemm)
}"""


@pytest.mark.parametrize(
    ("target", "text", "phrase"),
    [
        ("gemmini", matmul(40, 41, 70, steps=BY_HAND.format("matmul")), "mvin_narrow("),
        ("gemmini", matmul(40, 48, 64, steps=BY_HAND.format("matmul_output_stationary")), "config_ex(0)"),
        ("vta", PADDED_CONVOLUTION, "load_inp_padded("),
    ],
    ids=["remainders", "output-stationary", "padding"],
)
def test_a_schedule_by_hand(tenon, target, text, phrase):
    file = tenon.write("k.tn", text)
    lowered = tenon("show", file, "--target", target, "--stage", "lowered").stdout
    assert phrase in lowered
    tenon("verify", file, "--target", target, env=FAST)
    tenon("show", tenon.write("again.tn", lowered), "--target", target, "--stage", "lowered")


@pytest.mark.parametrize(("edge", "status"), [("i - dy < height", 0), ("i - dy < height - 1", 1)])
def test_a_load_that_pads_is_known_by_its_meaning(tenon, edge, status):
    target = f"""target "own" {{ extends "c" memory inp bytes 4096 row 16 queue dma }}
        control fence() {{ emit "" }}
        instr border(tile: i8[m, n, 16] in inp, image: i8[height, width, 16] stride [pitch, 16, 1],
                     dy: index, dx: index) {{
          does {{ for i < m {{ for j < n {{ for k < 16 {{
            tile[i, j, k] = if dx <= j and j - dx < width and dy <= i and {edge}
                            then image[i - dy, j - dx, k] else 0
          }} }} }} }}
          queue dma emit ""
        }}
        instr out(to: i8[n], from: i8[n] in inp) {{ does {{ to[i] = from[i] }} queue dma emit "" }}"""
    kernel = """kernel k(x: i8[4, 5, 16]) -> (y: i8[7, 6, 16]) {
          let p: i8[7, 6, 16] in inp
          p[h, v, e] = if h >= 2 and h < 6 and v >= 1 then x[h - 2, v - 1, e] else 0
          y[a, b, c] = p[a, b, c]
        } schedule k {}"""
    arguments = [tenon.write("k.tn", kernel), "--target", tenon.write("own.tn", target)]
    shown = tenon("show", *arguments, "--stage", "lowered", status=status)
    assert "no instruction of own does this" in shown.stderr if status else "border(" in shown.stdout
    if not status:
        tenon("verify", *arguments, env=FAST)


WINDOW = "sum[r < 3, s < 3, c < 16](i32(p[h + r, v + s, c]) * i32(w[o, r, s, c]))"
PADDING = "p[a, e, c] = if a >= 1 and a < 9 and e >= 1 and e < 9 then x[a - 1, e - 1, c] else 5\n"
SPELLINGS = [
    # The border and the inside as two stages.
    "p[a, e, c] = 5; for i < 8 { for j < 8 { for l < 16 { p[i + 1, j + 1, l] = x[i, j, l] } } }\n"
    f"y[h, v, o] = i8({WINDOW} >> 9)",
    # Another sum between the padding and its reader.
    f"{PADDING} let t: i32[16]; t[q] = sum[l < 16](i32(w[q, 0, 0, l]))\n y[h, v, o] = i8(t[o] + {WINDOW} >> 9)",
    # Loops around an update.
    f"{PADDING} for h < 8 {{ for v < 8 {{ for o < 16 {{ let t: i32 = 7; for r < 3 {{ for s < 3 {{ for c < 16 {{"
    "t += i32(p[h + r, v + s, c]) * i32(w[o, r, s, c]) } } }; y[h, v, o] = i8(t >> 9) } } }",
    # A loop that runs once, and that the target does not mention.
    f"{PADDING} for n < 1 {{ for h < 8 {{ for v < 8 {{ for o < 16 {{ y[h, v, o] = i8({WINDOW} >> 9) }} }} }} }}",
]


@pytest.mark.parametrize(
    ("target", "step"),
    [("vta", "offload_lines(y, [4, 8, 1, 1])"), (ROOT / "examples/npu/finch.tn", "tensorize(y, conv, form=layer)")],
    ids=["lines", "layers"],
)
def test_a_layer_is_read_however_it_is_spelt(tenon, target, step):
    signature, numbers = "(x: i8[8, 8, 16], w: i8[16, 3, 3, 16])", range(len(SPELLINGS))
    text = "".join(
        f"kernel k{i}{signature} -> (y: i8[8, 8, 16]) {{ let p: i8[10, 10, 16]\n{body} }} schedule k{i} {{ {step} }}\n"
        for i, body in enumerate(SPELLINGS)
    )
    if target != "vta":
        text = re.sub(r"= i8\((.*) >> 9\)", r"= i8(min(max(rescale(\1, 1500000000, 9), -128), 127))", text)
    outputs = ", ".join(f"y{i}: i8[8, 8, 16]" for i in numbers)
    text += f"graph all{signature} -> ({outputs}) {{ {'; '.join(f'y{i} = k{i}(x, w)' for i in numbers)} }}"
    file = tenon.write("all.tn", text)
    assert "let p:" not in tenon("show", file, "--target", target, "--stage", "lowered").stdout
    tenon("verify", file, "--target", target, env=FAST)


def test_weights_that_only_the_padding_keeps_in_bounds_are_not_packed(tenon):
    term = "if h + r + 5 < 8 then i32(x[h + r + 5, v, c]) * i32(w[o, r, c]) else 0"
    kernel = f"""kernel k(x: i8[8, 8, 16], w: i8[16, 3, 16]) -> (y: i8[8, 8, 16]) {{
          y[h, v, o] = i8(sum[r < 12, c < 16]({term}) >> 9)
        }} schedule k {{ offload_lines(y, [2, 2, 1, 1]) }}"""
    shown = tenon("show", tenon.write("k.tn", kernel), "--target", "vta", status=1)
    assert "its weights are read under a condition" in shown.stderr


COPY = (
    "kernel copy(x: {0}) -> (y: {0}) {{ let t: {0} in {1}; t[i, j] = x[i, j]; y[u, v] = t[u, v] }} schedule copy {{}}"
)


def test_a_transfer_is_cut_to_its_fields(tenon):
    file = tenon.write("k.tn", COPY.format("i32[40, 16]", "accumulator"))
    lowered = tenon("show", file, "--target", "gemmini", "--stage", "lowered").stdout
    assert re.findall(r"mvin_sums\(.*, (\d+), 16, 16\)", lowered) == ["16", "8"]
    tenon("verify", file, "--target", "gemmini", env=FAST)


def test_configuration_is_written_only_when_it_changes(tenon):
    def count(target):
        file = tenon.write("k.tn", matmul(64, 64, 128, steps="offload(c, [1, 2, 1])"))
        return tenon("show", file, "--target", target, "--stage", "lowered").stdout

    assert re.findall(r"^( *)config_", count("gemmini"), re.MULTILINE) == ["  "] * 4
    assert re.findall(r"^( *)array_depth", count(WREN), re.MULTILINE) == ["  "]


def test_unused_credit_never_outgrows_the_token_counter(tenon):
    text = """kernel k(x: i8[600, 16], w: i8[16, 16]) -> (y: i8[600, 16]) {
      let tw: i8[16, 16] in wgt; tw[a, b] = w[a, b]
      let tx: i8[600, 16] in inp; let total: i32[600, 16] in acc; total[c, d] = 0
      for i < 600 { tx[i, e] = x[i, e]; for n < 16 { for l < 16 { total[i, n] += i32(tx[i, l]) * i32(tw[n, l]) } } }
      y[f, g] = i8(total[f, g]) } schedule k {}"""
    tenon("verify", tenon.write("k.tn", text), "--target", "vta", env=FAST)


@pytest.mark.parametrize(
    ("target", "flags", "pattern"),
    [
        ("vta", ["-Iruntime/vta/include"], r"VTADepPush\(|VTADepPop\(|if \(vta_recording\)"),
        ("gemmini", ["-Iruntime/gemmini"], r"gemmini_fence\(\);$"),
    ],
    ids=["vta", "gemmini"],
)
def test_every_token_and_fence_is_needed(tenon, target, flags, pattern):
    """Skips each call in turn, as the program runs."""
    file = tenon.write("k.tn", matmul(4, 48, 48, steps="offload(c, [2, 2, 1])"))
    tenon("build", file, "--target", target, "-o", ".")
    source = (tenon.folder / "k.c").read_text()
    source = re.sub(rf"^( +)({pattern})", r"\1if (countdown-- != 0) \2", source, flags=re.MULTILINE)
    main = """
        #include "simulator.h"
        int main(int count, char **words) {
            static _Alignas(64) int8_t a[4 * 48], b[48 * 48], workspace[K_WORKSPACE_SIZE + 1];
            static int32_t c[4 * 48];
            countdown = atoi(words[count - 1]);
            k_run(a, b, c, workspace);
            tenon_simulator_expect_idle();
            return countdown < 0 ? 0 : 7;
        }"""
    tenon.write("main.c", f"static int countdown;\n{source}{main}")
    runtime = [path for path in tenon.folder.glob("runtime/*/*/*.c") if path.parent.name not in DRIVERS]
    tenon.tool("cc", "-Iruntime", *flags, "main.c", *runtime, "-lm", "-o", "program")
    for skipped in range(1000):
        result = subprocess.run([tenon.folder / "program", str(skipped)], capture_output=True, text=True)
        if result.returncode == 7:
            break
        assert result.returncode == 1 and re.match("VTA|Gemmini", result.stderr), skipped
    assert (30 if target == "vta" else 1) <= skipped < 999


def test_loads_of_one_row_are_fenced_only_if_nothing_reads_between(tenon):
    kernel = """kernel k(x: i32[8, 16]) -> (y: i32[16, 16], z: i32[16, 16]) { let t: i32[16, 16] in accumulator
      t[a, b] = 0; {}; for c < 8 { t[c + 4, d] = x[c, d] }; y[e, f] = t[e, f] } schedule k {}"""
    for between, fences in ("z[u, v] = 0", 2), ("z[u, v] = t[u, v]", 1):
        file = tenon.write("k.tn", kernel.replace("{};", between + ";"))
        assert tenon("show", file, "--target", "gemmini", "--stage", "lowered").stdout.count("fence()") == fences
        tenon("verify", file, "--target", "gemmini", env=FAST)


@pytest.mark.parametrize(("width", "bits"), [(32, 20), (64, 20), (32, 21)])
def test_the_largest_sums_fit_a_wide_array(tenon, width, bits):
    target = design(tenon, "gemmini", {"DIM": width, "BANK_ROWS": 512, "ACC_ROWS": 256, "MAX_BYTES": 4 * width})
    with open(tenon.folder / "gemmini_params.h", "a") as header:
        header.write(f"#define GEMMINI_SUM_BITS {bits}\n" * (bits != 20))
    file, a = tenon.write("k.tn", matmul(64, 64, 64)), np.full((64, 64), -128, np.int8)
    lowered = tenon("show", file, "--target", target, "--stage", "lowered").stdout
    assert "mvout_sums(" in lowered and ("matmul_transposed" in lowered) == (bits == 20)
    np.testing.assert_array_equal(tenon.run(file, [a, a], "--target", target, env=FAST), a.astype(int) @ a)


def test_gemmini_gets_present_pages_and_finished_stores(tenon):
    """On RISC-V Linux, with a function in place of each instruction."""
    tenon("build", tenon.write("k.tn", matmul(70, 70, 90)), "--target", "gemmini", "-o", ".")
    main = """
        #include "k.h"
        #include <assert.h>
        #include <stdlib.h>
        #include <sys/mman.h>
        static uintptr_t locked[8][2];
        static int locks, fences, moves;
        int mlock(const void *data, size_t bytes) {
            locked[locks][0] = (uintptr_t)data, locked[locks++][1] = bytes;
            return getenv("REFUSE") ? -1 : 0;
        }
        void gemmini_fence(void) { fences++; }
        void gemmini_issue(unsigned funct, uint64_t address, uint64_t tile) {
            unsigned char is_present = 0, is_locked = 0;
            if (!address || !(funct == 1 || funct == 2 || funct == 3 || funct == 14)) return;
            for (int i = 0; i < locks; i++) is_locked |= address - locked[i][0] < locked[i][1];
            mincore((void *)(address & ~4095ul), 1, &is_present);
            assert(fences && is_locked && is_present);
            moves++;
        }
        static void *fresh(void) { return mmap(0, 1 << 20, 3, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0); }
        int main(void) { return k_run(fresh(), fresh(), fresh(), fresh()) || !moves; }"""
    tenon.tool("cc", "-D__riscv", "-Iruntime/gemmini", "k.c", tenon.write("main.c", main), "-o", "program")
    tenon.tool("./program")
    with pytest.raises(AssertionError, match="raise `ulimit -l`"):
        tenon.tool("env", "REFUSE=1", "./program")


# Designs

PRODUCT_MAIN = """
    #include "k.h"
    static _Alignas(64) int8_t a[32 * 64], b[64 * 32], workspace[K_WORKSPACE_SIZE + 1];
    static int32_t c[32 * 32];
    int main(void) {
        for (int i = 0; i < 2048; i++) a[i] = (int8_t)(i * 7), b[i] = (int8_t)(i * 13 / 5);
        int wrong = k_run(a, b, c, workspace);
        for (int i = 0; i < 1024; wrong |= c[i++] != 0)
            for (int k = 0; k < 64; k++) c[i] -= a[i / 32 * 64 + k] * b[k * 32 + i % 32];
        return wrong;
    }"""


def runtime_in(tenon, folder):
    includes = [f"-I{folder}/runtime/{part}" for part in ("", "vta/include", "gemmini")]
    return [
        *includes,
        *(path for path in tenon.folder.glob(f"{folder}/runtime/*/*/*.c") if path.parent.name not in DRIVERS),
    ]


@pytest.mark.parametrize("name", ["vta-batch", "gemmini-small"])
def test_a_design_travels_with_the_output(tenon, name):
    file, main = tenon.write("k.tn", matmul(32, 32, 64)), tenon.write("main.c", PRODUCT_MAIN)
    tenon("build", file, "--target", target_of(tenon, name), "-o", "own")
    tenon("build", file, "--target", name.split("-")[0], "-o", "stock")
    tenon.tool("cc", "-Iown", "own/k.c", main, *runtime_in(tenon, "own"), "-lm", "-o", "program")
    tenon.tool("./program")
    for model, runtime in ("own", "stock"), ("stock", "own"):
        with pytest.raises(AssertionError, match="generated for another"):
            tenon.tool("cc", "-fsyntax-only", f"{model}/k.c", *runtime_in(tenon, runtime)[:3])
    if name.startswith("vta"):  # whose C needs no header
        tenon.tool("cc", "-c", "own/k.c")
        tenon.tool("cc", "-Iown", "k.o", main, *runtime_in(tenon, "stock"), "-o", "program")
        with pytest.raises(AssertionError, match="generated for another design"):
            tenon.tool("./program")


@pytest.mark.parametrize(
    ("changes", "phrase"),
    [
        ({"TARGET": "pynq"}, f"(off_t){0x43C00000}"),
        ({"TARGET": "ultra96", "LOG_BLOCK": 4.0}, f"(off_t){0xA0000000}"),
        ({"TARGET": "de10nano"}, "define VTA_BASE_ADDRESS"),
        ({"TARGET": "pynq", "LOG_INP_BUFF_SIZE": 14}, "ACC has more elements than INP"),
    ],
    ids=["pynq", "ultra96", "de10nano", "misread"],
)
def test_a_board_travels_with_the_output(tenon, changes, phrase):
    tenon("build", tenon.write("k.tn", matmul(8, 8, 8)), "--target", design(tenon, "vta", changes), "-o", ".")
    command = ["cc", "-E", "-P", "-Iruntime/vta/include", "runtime/vta/pynq/driver.c"]
    result = subprocess.run(command, cwd=tenon.folder, capture_output=True, text=True)
    assert phrase in (result.stderr if result.returncode else result.stdout)


@pytest.mark.parametrize(
    ("width", "options"), [("ACC_READ_FULL_WIDTH", []), ("ACC_READ_SMALL_WIDTH", ["--requantize", "native"])]
)
def test_gemmini_must_have_the_width_that_is_read(tenon, width, options):
    tenon("build", DIGITS, "--target", "gemmini", *options, "-o", "out")
    lacking = design(tenon, "gemmini", {width: None})
    compile_it = ["cc", "-fsyntax-only", "-Iout/runtime/gemmini", "out/digits.c"]
    with pytest.raises(AssertionError, match=f"a Gemmini that has {width}"):
        tenon.tool(*compile_it, f'-DGEMMINI_PARAMS="{lacking.partition(":")[2]}"')
    tenon("build", DIGITS, "--target", lacking, *options, "-o", "out")
    tenon.tool(*compile_it)


def test_a_described_design_is_held_to_its_macros(tenon):
    tenon("build", DIGITS, "--target", f"{WREN}:{tenon.write('w.h', '#define SCRATCHPAD_KIB 8')}", "-o", "out")
    tenon.tool("cc", "-fsyntax-only", f"-I{WREN.parent}", "-DSCRATCHPAD_KIB=8", "out/digits.c")
    with pytest.raises(AssertionError, match="a design whose SCRATCHPAD_KIB is 8"):
        tenon.tool("cc", "-fsyntax-only", f"-I{WREN.parent}", "-DSCRATCHPAD_KIB=16", "out/digits.c")


def test_designs_have_tuning_records_of_their_own(tenon):
    def applies(target):
        return "none of the tuning records" not in tenon("show", file, "--target", target, "--db", "t.db").stderr

    file = tenon.write("k.tn", matmul(32, 32, 64))
    smaller = tenon.write("w.tn", WREN.read_text().replace("SCRATCHPAD_KIB = 16", "SCRATCHPAD_KIB = 8"))
    configured = f"{WREN}:{tenon.write('w.h', '#define SCRATCHPAD_KIB 4')}"
    for target in WREN, target_of(tenon, "gemmini-small"):
        tenon("tune", file, "--target", target, "--db", "t.db", "--trials", 2, env=FAST)
    assert applies(WREN) and applies(target_of(tenon, "gemmini-small"))
    assert not any(map(applies, [smaller, configured, "gemmini"]))
    with sqlite3.connect(tenon.folder / "t.db") as database:  # as 0.1.0 spelt them
        for table in "trials", "winners":
            database.execute(f"UPDATE {table} SET key = substr(key, 1, 4) || substr(key, instr(key, ' threads='))")
    assert applies(WREN) and not applies(configured)


# Refusals


@pytest.mark.parametrize(
    ("target", "text", "phrase"),
    [
        (
            "gemmini",
            COPY.format("i32[2048, 16]", "accumulator"),
            "accumulator need 131072 bytes, but gemmini has 65536",
        ),
        ("vta", matmul(99, 16, 512, steps="offload(c, [99, 1, 32])"), "inp need 50688 bytes, but vta has 32768"),
        (
            "c",
            COPY.format("i32[8, 16]", "accumulator"),
            "which target c does not have; that name belongs to the target gemmini",
        ),
        ("gemmini", COPY.format("i32[8, 16]", "acc"), "belongs to the target vta"),
        ("c", matmul(8, 8, 8, steps="offload(c, [1, 1, 1])"), "has no accelerator that multiplies matrices"),
        ("c", matmul(8, 8, 8, steps="tensorize(i, gemm)"), "belongs to the target vta"),
        ("c", "kernel k(x: i8[16]) -> (y: i8[16]) { store(y[0], x[0]) }", "belongs to the target vta"),
        ("c", "kernel k(x: i8[16]) -> (y: i8[16]) { prefetch_i8(x[0], 0) }", "the target aarch64-neon or"),
        ("vta", COPY.format("i32[8, 16]", "acc"), "t is in acc, which the CPU cannot reach"),
        (
            "vta",
            "kernel k(x: i32[16]) -> (y: i8[16], z: i8[16]) { let t: i32[16] in acc; t[i] = x[i]\n"
            "y[j] = i8(t[j] >> 2); z[e] = i8(t[e] >> 3) } schedule k {}",
            "\ny[j] = i8(t[j] >> 2)",
        ),
        (
            "vta",
            "kernel k(x: i32[4, 16]) -> (y: i8[4, 16]) { let t: i32[4, 16] in acc; t[i, j] = x[i, j]\n"
            "for r < 3 { t[r, c] = t[r, c] >> 2 }; y[u, v] = i8(t[u, v]) } schedule k {}",
            "stores only what a product or an ALU operation has written",
        ),
        ("vta", matmul(8, 8, 20, steps="offload(c, [1, 1, 1], data=gather)"), "use data=pack"),
        ("vta", matmul(8, 8, 8, steps="offload(c, [1, 1])"), "a tile is [rows, columns, depth]"),
        (
            "gemmini",
            "kernel k(x: i32[16]) -> (y: i32[16]) { let t: i32[16] in accumulator; t[i] = 0\n"
            "if x[0] > 0 { t[j] = x[j] }; y[e] = t[e] } schedule k {}",
            "cannot depend on data",
        ),
        (
            "gemmini",
            "kernel k(x: i32[8]) -> (y: i32[8]) { let t: i32[32] in accumulator; "
            "for i < 8 { t[i + 4] = x[i] }; y[e] = t[e + 4] } schedule k {}",
            "must start at a multiple of 64 bytes, but is 16 bytes into t",
        ),
        (
            "gemmini",
            "kernel k(x: i32[20, 16]) -> (y: i32[20, 16]) { let t: i32[20, 16] in accumulator\n"
            "mvin_sums(t[0, 0], x[0, 0], 20, 16, 16); y[i, j] = t[i, j] }",
            "rows <= 16",
        ),
    ],
    ids=lambda value: re.sub(r"\W+", "-", value)[:24],
)
def test_a_kernel_is_refused(tenon, target, text, phrase):
    assert phrase in tenon("build", tenon.write("k.tn", text), "--target", target, "-o", "out", status=1).stderr


@pytest.mark.parametrize(
    ("text", "changes", "phrase"),
    [
        ("kernel k(a: f32[8, 8]) -> (c: f32[8, 8]) { c[i, j] = sum[k < 8](a[i, k] * a[j, k]) }", {}, "f32 by f32"),
        (matmul(8, 8, 8), {"ACC_READ_FULL_WIDTH": None}, "no instruction copies whole i32 sums"),
        (matmul(16, 16, 16), {"BANK_NUM": 1, "BANK_ROWS": 16}, "even one block needs 512 bytes of scratchpad"),
    ],
    ids=["floats", "lean", "tiny"],
)
def test_a_layer_on_the_cpu_has_a_reason(tenon, text, changes, phrase):
    shown = tenon("show", tenon.write("k.tn", text), "--target", design(tenon, "gemmini", changes)).stdout
    assert re.search(f"# not used: the accelerator: .*{phrase}", shown)


@pytest.mark.parametrize(
    ("device", "changes", "phrase"),
    [
        ("vta", {"LOG_BLOCK": "wide"}, "vta_config.json: LOG_BLOCK is `wide`"),
        ("vta", {"LOG_BLOCK": 70}, "vta_config.json: LOG_BLOCK must be"),
        ("vta", {"LOG_WGT_WIDTH": 2}, "vta_config.json: LOG_WGT_WIDTH must be 3"),
        ("vta", {"LOG_ACC_BUFF_SIZE": 19}, "vta_config.json: LOG_ACC_BUFF_SIZE must"),
        ("vta", {"LOG_BLOCK": 4.5}, "vta_config.json: LOG_BLOCK is `4.5`, but it must be a whole number"),
        ("vta", {"HW_VER": "0.0.3"}, "HW_VER is `0.0.3`, but the target vta needs `0.0.1` or `0.0.2`"),
        ("gemmini", {"ACC_ROWS": None}, "gemmini_params.h: the key ACC_ROWS is missing"),
        ("gemmini", {"DIM": 0}, "gemmini_params.h: DIM must be"),
    ],
)
def test_a_bad_configuration_names_its_key(tenon, device, changes, phrase):
    assert phrase in tenon("show", DIGITS, "--target", design(tenon, device, changes), status=1).stderr


@pytest.mark.parametrize(
    ("old", "new", "phrase"),
    [
        ("row 4", "row 5", "must be whole rows"),
        ("  queue array\n  cost 8", "  queue arary\n  cost 8", "did you mean `array`"),
        ("sums: i32[8, 4] in sram) {", "sums: i32[8, 4] in sarm) {", "did you mean `sram`"),
        ("needs array_depth(k)", "needs array_depth(k, k)", "has 2 arguments"),
        ("control fence()", "control fences()", "needs `control fence()"),
        ("control start(bytes: index)", "control start()", "must be `control start(bytes: index)`"),
        ("queue array latency 12", "queue array\n  tokens dma array", "need the controls `signal` and `wait`"),
    ],
    ids=lambda value: re.sub(r"\W+", "-", value)[:16],
)
def test_a_bad_description_names_its_line(tenon, old, new, phrase):
    assert old in WREN.read_text()
    message = tenon(
        "show", DIGITS, "--target", tenon.write("w.tn", WREN.read_text().replace(old, new)), status=1
    ).stderr
    assert re.search(r"w\.tn:\d+:\d+: ", message) and phrase in message


def test_an_absurd_array_is_not_used(tenon):
    text = WREN.read_text().replace("for i < 8 { for j < 4 {", "for i < 4611686018427387904 { for j < 4 {")
    assert (
        "# not used: the accelerator: the target has no"
        in tenon("show", DIGITS, "--target", tenon.write("w.tn", text)).stdout
    )


def test_native_requantisation_needs_a_device_that_has_it(tenon):
    assert "how it can `requantize`" in tenon("show", DIGITS, "--requantize", "native", status=1).stderr
    assert "`exact` or `native`" in tenon("show", DIGITS, "--requantize", "fast", status=2).stderr


def test_a_header_is_found_beside_the_description(tenon):
    tenon("build", DIGITS, "--target", WREN, "--emit", "static", "-o", "out")
    assert (tenon.folder / "out/libdigits.a").exists()


def test_the_example_is_short():
    assert len(WREN.read_text().splitlines()) < 150


def test_a_build_that_leaves_the_device_idle_says_so(tenon):
    kernel = "kernel k(a: T[16, 16], b: T[16, 16]) -> (c: S[16, 16]) { c[i, j] = sum[k < 16](S(a[i, k]) * S(b[k, j])) }"
    for data, total in ("f32", "f32"), ("i8", "i32"):
        tenon.write("k.tn", kernel.replace("T", data).replace("S", total))
        said = tenon("build", "k.tn", "--target", "gemmini", "-o", "out").stderr
        assert ("nothing runs on the accelerator; k stays on the CPU because" in said) == (data == "f32")
