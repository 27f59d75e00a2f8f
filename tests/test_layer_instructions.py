"""Instructions that are whole layers are used by their meaning, and those that are not used are explained."""

import json
import re

import numpy as np
import onnx_builder
import pytest
from conftest import DIGITS, ROOT
from random_devices import Description, random_model
from tflite_builder import Model, assert_same, reference

DEVICES = ROOT / "tests/devices"
FINCH = ROOT / "examples/npu/finch.tn"


def calls(tenon, file, target, *options):
    """The instructions that the lowered kernels call, in order."""
    lowered = tenon("show", file, "--target", target, "--stage", "lowered", *options).stdout
    return [name for name in re.findall(r"^ +(\w+)\(", lowered, re.MULTILINE) if name != "fence"]


def device(tenon, *instrs, settings=""):
    text = f'target "unit" {{ extends "c" queue unit {settings} }}\ncontrol fence() {{ emit "" }}\n'
    return tenon.write("unit.tn", text + "".join(f'instr {instr} queue unit cost 10 emit "" }}\n' for instr in instrs))


def check(tenon, content, inputs, target, *options):
    file = tenon.folder / "model.tflite"
    file.write_bytes(content)
    assert_same(tenon.run(file, inputs, "--target", target, *options), reference(content, inputs)[0])
    return file


def network(seed=0):
    """A strided stem, a residual block, a depthwise layer, both pools, and a classifier that is one long sum."""
    model = Model("int8", seed)
    stem = model.conv(model.input([1, 14, 12, 3]), [16, 4, 3, 3], stride=(2, 2), activation="RELU")
    joined = model.add(stem, model.conv(stem, [16, 3, 3, 16]), "RELU")
    wide = model.conv(model.conv(joined, [1, 3, 3, 16], multiplier=1, activation="RELU6"), [80, 1, 1, 16])
    pooled = model.pool(
        "AVERAGE_POOL_2D", model.pool("MAX_POOL_2D", wide, (3, 3), (1, 1), "SAME"), (3, 2), (2, 2), "VALID"
    )
    return model.bytes(model.conv(pooled, [10, 3, 3, 80], padding="VALID")), model.random_inputs()


@pytest.mark.parametrize("seed", range(16))
def test_any_spelling_layout_and_limits(tenon, seed):
    content, inputs, layers = random_model(seed)
    schedules = "".join(f"schedule {layer} {{ tensorize(y, op, form=layer) }}\n" for layer in layers)
    target = tenon.write("random.tn", Description(seed).text())
    check(tenon, content, inputs, target, "--with", tenon.write("schedules.tn", schedules))


@pytest.mark.parametrize("path", [*sorted(DEVICES.glob("*.tn")), FINCH], ids=lambda path: path.stem)
def test_the_rules_use_each_instruction_of_a_device(tenon, path):
    file = check(tenon, *network(), path)
    assert set(calls(tenon, file, path)) == set(re.findall(r"^instr (\w+)", path.read_text(), re.MULTILINE))


def test_the_emitted_commands_drive_a_mock(tenon):
    check(tenon, *network(1), FINCH.with_name("finch_mocked.tn"))


@pytest.mark.parametrize("name", ["kws", "ic", "vww", "ad"])
def test_the_int8_models_run_on_a_layer_level_npu(tenon, shared, name):
    path, target = shared / "models" / f"{name}_int8.tflite", shared / "cases/devices/npu.tn"
    cases, expected = (np.load(path.with_suffix(f".{kind}.npy"))[:1] for kind in ("input", "expected"))
    assert_same(tenon.run(path, [cases], "--target", target), expected)
    shown = tenon("show", path, "--target", target, "--stage", "scheduled").stdout
    assert shown.count("tensorize(y, conv, form=layer)") == len(re.findall(r"^kernel (conv|dep|dense)", shown, re.M))


def test_bench_counts_the_layers_macs_and_not_the_padding(tenon):
    figures = json.loads(tenon("bench", DIGITS, "--target", DEVICES / "blocked.tn", "--json").stdout)
    assert figures["offloaded_macs"] == figures["macs"] == 309248


DENSE = "op(y: {y}[O], x: {x}[C], w: i8[O, C], b: {b}[O], m: i32[O], n: i32[O], {more}) {{ {where} does {{ {does} }}"
SUM = "sum[c < C](i32(x[c]) * i32(w[o, c]))"
SPELLINGS = {
    "unsigned in and out": dict(
        y="u8", x="u8", does=f"y[o] = u8(min(max(rescale(b[o] + {SUM}, m[o], n[o]) + z, 0), 255))"
    ),
    "a wide accumulator": dict(
        b="i64",
        does="""let total: i64[O]
            total[o] = b[o] + sum[c < C](i64(x[c]) * i64(w[o, c]))
            y[o] = i8(min(max(rescale(i32(total[o]), m[o], n[o]) + z, -128), 127))""",
    ),
    "an activation by number": dict(
        more="z: i32, kind: u8, six: i32",
        does=f"""for o < O {{ let v = rescale(b[o] + {SUM}, m[o], n[o])
            if kind != 0 {{ v = max(v, 0) }} if kind == 2 {{ v = min(v, six) }}
            y[o] = i8(min(max(v + z, -128), 127)) }}""",
    ),
    "a second pass over the results": dict(
        more="z: i32, lo: i8, hi: i8",
        does=f"y[o] = i8(min(max(rescale(b[o] + {SUM}, m[o], n[o]) + z, -128), 127))\ny[o] = min(max(y[o], lo), hi)",
    ),
    "sums that it adds to, a few terms at a time": dict(y="i32", where="where C <= 16", does=f"y[o] = b[o] + {SUM}"),
}


@pytest.mark.parametrize("name", SPELLINGS)
def test_spellings_of_a_dense_layer(tenon, name):
    parts = dict(y="i8", x="i8", b="i32", more="z: i32", where="") | SPELLINGS[name]
    model = Model("int8", 3)
    y = model.conv(model.input([1, 1, 2, 200]), [24, 1, 1, 200], activation="RELU6")
    target = device(tenon, DENSE.format(**parts))
    assert "op" in calls(tenon, check(tenon, model.bytes(y), model.random_inputs(), target), target)


def test_a_table_takes_any_function_of_a_byte(tenon):
    model = Model("int8", 4)
    y = model.call("LOGISTIC", [model.input([1, 9, 9, 8])], model.fraction())
    target = device(tenon, "op(y: i8[n], x: i8[n], table: i8[256]) { where n <= 500 does { y[i] = table[u8(x[i])] }")
    assert calls(tenon, check(tenon, model.bytes(y), model.random_inputs(), target), target) == ["op", "op"]


def test_a_quantised_onnx_model(tenon):
    rng = np.random.default_rng(5)
    path = onnx_builder.save(
        tenon,
        """(uint8[1, 6, 9, 9] x) => (uint8[1, 12, 5, 5] y) {
          y = QLinearConv <pads = [1, 1, 1, 1], strides = [2, 2], group = 2> (x, xs, xz, w, ws, wz, ys, yz, b) }""",
        xs=np.float32(0.02),
        xz=np.uint8(120),
        w=rng.integers(-127, 128, (12, 3, 3, 3), np.int8),
        ws=rng.uniform(0.002, 0.004, 12).astype(np.float32),
        wz=np.zeros(12, np.int8),
        ys=np.float32(0.03),
        yz=np.uint8(100),
        b=rng.integers(-900, 900, 12, np.int32),
    )
    x = rng.integers(0, 256, (1, 6, 9, 9), np.uint8)
    assert "conv" in calls(tenon, path, FINCH)
    assert_same(tenon.run(path, [x], "--target", FINCH), tenon.run(path, [x], "--target", "c"))


OWN = """kernel own(x: i8[5, 12, 12], w: i8[3, 3, 5, 8], b: i32[8], m: i32[8], n: i32[8]) -> (y: i8[8, 6, 6]) {
  let total: i32[8, 6, 6]
  total[f, i, j] = sum[p < 3, q < 3, c < 5](
    if 2 * i + p >= 1 and 2 * j + q >= 1 then (i32(x[c, 2 * i + p - 1, 2 * j + q - 1]) - 3) * i32(w[p, q, c, f]) else 0)
  y[o, h, v] = i8(max(min(rescale(total[o, h, v] + b[o], m[o], n[o]) + 5, 127), -128))
}
"""


@pytest.mark.parametrize("steps", [None, "tensorize(total, conv)", "tensorize(f, conv)", "tensorize(y, conv)"])
def test_a_kernel_of_the_users_by_the_rules_or_by_hand(tenon, steps):
    file = tenon.write("own.tn", OWN + (f"schedule own {{ {steps} }}" if steps else ""))
    assert "conv" in calls(tenon, file, FINCH)
    tenon("verify", file, "--target", FINCH)


def test_loops_around_the_one_that_is_tensorized_stay(tenon):
    file = tenon.write(
        "rows.tn",
        """kernel rows(x: i8[10, 10, 4], w: i8[6, 3, 3, 4]) -> (y: i8[8, 8, 6]) {
          y[h, v, o] = i8(min(max(rescale(sum[r < 3, s < 3, c < 4](i32(x[h + r, v + s, c]) * i32(w[o, r, s, c])),
                                          1518500250, 9), 0), 127))
        }
        schedule rows { band, row = split(h, 4); tensorize(row, conv) }""",
    )
    assert re.search(r"for band\w* < 2 {\s+conv\(", tenon("show", file, "--target", FINCH, "--stage", "lowered").stdout)
    tenon("verify", file, "--target", FINCH)


def test_floats_need_the_licence_to_reorder(tenon):
    target = device(
        tenon,
        """op(y: f32[M, N], a: f32[M, K], b: f32[N, K], bias: f32[N], lo: f32, hi: f32) { where K % 8 == 0
        does { y[i, j] = min(max(sum[k < K](a[i, k] * b[j, k]) + bias[j], lo), hi) }""",
    )
    model = Model("float32", 6)
    y = model.conv(model.input([1, 6, 6, 5]), [32, 3, 3, 5], activation="RELU")
    file = check(tenon, model.bytes(y), model.random_inputs(), target)
    assert calls(tenon, file, target) == ["op"]
    assert "--strict-fp keeps the order" in tenon("build", file, "--target", target, "--strict-fp", "-o", "out").stderr


def test_the_cpu_keeps_a_layer_that_it_does_faster(tenon):
    slow = tenon.write("slow.tn", FINCH.read_text().replace("cost 40 +", "cost 4000000 +"))
    assert calls(tenon, DIGITS, slow) == []


# Each is a small change to Finch's convolution that gives other results, or that no layer can meet.
NEAR_MISSES = {
    "rescale(total, scale[o], i32(shift[o]))": (
        "(qmul(total, scale[o]) >> i32(shift[o]))",
        "the layer has TFLite's `rescale` where conv has `>>`",
    ),
    "row >= 0 and": ("row >= 1 and", "conv reads or pads other rows than the layer does"),
    " + zero, least), most))\n    } } }": (", least), most))\n    } } }", "the arithmetic differs"),
    "w: i8[O, R, S, C]": ("w: f32[O, R, S, C]", "the type differs: w is i8, but w of conv is f32"),
    "and O <= 256": ("and O <= 256 and zero >= 0", "conv needs zero >= 0, but here zero is -"),
    "total += i32(if": ("total = 2 * total + i32(if", "a loop changes total by something other than a sum"),
}


@pytest.mark.parametrize("old", NEAR_MISSES)
def test_a_near_miss_is_named_with_its_difference(tenon, old):
    new, difference = NEAR_MISSES[old]
    text = FINCH.read_text().partition("instr depthwise")[0]
    assert old in text
    target = tenon.write("miss.tn", text.replace(old, new))
    file = tenon.write("own.tn", OWN.replace("+ 5", "- 5"))
    message = tenon("verify", file, "--target", target).stderr
    assert re.search(f"the instruction conv is not used.*{re.escape(difference)}", message)
    assert "--target" not in message


@pytest.mark.parametrize("term, is_used", [("0", True), ("i32(i)", False)])
def test_one_value_cannot_make_up_for_a_term_that_varies_within_a_call(tenon, term, is_used):
    target = device(tenon, f"op(y: i32[16], a: i32[16], z: i32) {{ does {{ y[i] = (a[i] >> 1) + z + {term} }}")
    file = tenon.write("own.tn", "kernel own(a: i32[640]) -> (y: i32[640]) { y[i] = (a[i] >> 1) + 3 }")
    tenon("verify", file, "--target", target)
    assert ("op" in calls(tenon, file, target)) == is_used


@pytest.mark.parametrize("terms, is_used", [(64, True), (61, False)])
def test_weights_with_a_zero_point_for_each_channel_are_not_padded(tenon, terms, is_used):
    target = device(
        tenon,
        """op(y: i32[M, N], x: i8[M, K], w: u8[N, K], z: u8[N]) { where K % 8 == 0
        does { y[i, j] = sum[k < K](i32(x[i, k]) * (i32(w[j, k]) - i32(z[j]))) }""",
    )
    file = tenon.write(
        "own.tn",
        f"""kernel own(x: i8[9, {terms}], w: u8[7, {terms}], z: u8[7]) -> (y: i32[9, 7]) {{
          y[i, j] = sum[k < {terms}](i32(x[i, k]) * (i32(w[j, k]) - i32(z[j]))) }}""",
    )
    message = tenon("verify", file, "--target", target).stderr
    assert ("op is not used" not in message) == is_used
    assert "outside its loop" not in message


def test_the_copy_of_a_layers_results_gets_no_remark(tenon):
    shown = tenon("show", DIGITS, "--target", DEVICES / "planar.tn", "--stage", "scheduled").stdout
    assert "used: layer" in shown and "multiplies blocks" not in shown


SCALAR_SUM = "op(t: i32, x: i8[4], w: i8[4]) { does { for k < 4 { t += i32(x[k]) * i32(w[3 - k]) } }"


def test_a_sum_that_is_a_scalar_operand(tenon):
    kernel = """kernel own(x: i8[5, 9], w: i8[3, 9]) -> (y: i32[5, 3]) {
      y[i, j] = sum[k < 9](i32(x[i, k]) * i32(w[j, k])) }"""
    file = tenon.write("own.tn", kernel + "schedule own { tensorize(y, op, form=layer) }")
    tenon("verify", file, "--target", device(tenon, SCALAR_SUM))
    custom = tenon.write("custom.tn", f'target "custom" {{ extends "c" }} instr {SCALAR_SUM} emit "" }}')
    assert "op is not used" in tenon("build", DIGITS, "--target", custom, "-o", "out").stderr


@pytest.mark.parametrize("command", ["build -o out", "show --stage scheduled", "bench", "report -o page.html"])
def test_each_command_names_an_unused_instruction(tenon, command):
    sentence = "the instruction op_add is not used; the nearest layer is"
    name, *options = command.split()
    assert sentence in tenon(name, DIGITS, "--target", DEVICES / "strided.tn", *options).stderr
    assert name != "report" or sentence in (tenon.folder / "page.html").read_text()


def test_lowered_calls_build_again_where_does_names_its_positions(tenon):
    lowered = tenon("show", DIGITS, "--target", FINCH, "--stage", "lowered").stdout
    assert calls(tenon, tenon.write("lowered.tn", lowered), FINCH).count("conv") == lowered.count("  conv(") > 0


def test_a_kernel_of_calls_is_not_said_to_only_move_elements(tenon):
    calls = tenon.write(
        "calls.tn",
        """instr twice(y: i8[4], x: i8[4]) { does { y[e] = x[e] + x[e] } emit "" }
        instr square(y: i8[4], x: i8[4]) { does { y[e] = x[e] * x[e] } emit "" }
        kernel k(x: i8[4]) -> (y: i8[4]) { twice(y[0], x[0]) }""",
    )
    message = tenon("build", calls, "-o", "out").stderr
    assert "square is not used; the nearest layer is k: it calls other instructions" in message
    assert "twice" not in message


def test_every_kind_of_unused_instruction_is_explained(tenon):
    target = tenon.write(
        "more.tn",
        f"""target "more" {{ extends "{ROOT}/examples/accelerator/wren.tn" }}
        instr fetch_halves(to: i16[n] in sram, from: i16[n]) {{ does {{ to[e] = from[e] }} queue dma emit "" }}
        instr dot(s: f32[1], a: f32[4], b: f32[4]) {{ does {{ for k < 4 {{ s[0] += a[k] * b[k] }} }} emit "" }}
        instr secret(y: i8[4]) {{ does opaque {{ y[e] = 0 }} emit "" }}""",
    )
    own = tenon.write("own.tn", 'instr top(y: i8[1], x: i8[4]) { does { y[0] = max[k < 4](x[k]) } emit "" }')
    message = tenon("build", DIGITS, "--target", target, "--with", own, "-o", "out").stderr
    assert (
        "fetch_halves is not used; the nearest layer is conv_1: no instruction that it uses has i16 in sram" in message
    )
    assert re.search(r"dot is not used; the nearest layer is \w+: .*f32", message)
    assert "secret is not used: it does not say what it computes" in message
    assert "top is not used; the nearest layer is max_pool_0: it fits, but the rules choose only" in message
