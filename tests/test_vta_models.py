"""Whole networks on VTA: lines of images, rounding on its ALU, and what a model keeps in its memory."""

import random
import re

import numpy as np
import pytest
from conftest import COMMAND, DIGITS, ROOT
from tflite_builder import Model, reference

from bench.accelerators import native_against_bound

# With a cache that the device cannot see, so that a missing flush gives wrong results.
CACHED = {"CFLAGS": "-O1 -Wall -Wextra -Werror -DVTA_COHERENT=0"}
SMALL = "vta:LOG_BLOCK=3,LOG_INP_BUFF_SIZE=12,LOG_WGT_BUFF_SIZE=14,LOG_ACC_BUFF_SIZE=14"


def network(tenon, seed):
    """Pixels of 3, 8, 24, 32 and 19 channels, whose lines are whole blocks only for some widths."""
    model = Model(np.int8, seed=seed)
    image = model.input([1 + seed % 2, 18, 16 + seed % 3 * 3, 3])
    x = model.conv(image, [8, 5, 5, 3], stride=(2, 2), activation="RELU", gain=2)
    x = model.conv(x, [1, 3, 3, 8], multiplier=1)
    x = model.conv(x, [24, 1, 1, 8], activation="RELU6")
    x = model.conv(x, [32, 3, 3, 24], dilation=(2, 2))
    pooled = model.pool("MAX_POOL_2D", x, (3, 3), (2, 2), "SAME")
    added = model.add(model.conv(pooled, [32, 3, 3, 32]), pooled, activation="RELU")
    both = model.add(added, pooled)
    x = model.conv(both, [1, 3, 3, 32], stride=(2, 1), multiplier=1, per_channel=False)
    x = model.conv(x, [19, 1, 2, 32], padding="VALID")
    outputs = [added, x, model.mean(both, [1, 2]), model.pool("AVERAGE_POOL_2D", added, (3, 2), (1, 1), "VALID")]
    file = tenon.folder / "net.tflite"
    file.write_bytes(model.bytes(*outputs))
    cases = [model.random_inputs() for _ in range(3)]
    expected = [reference(file.read_bytes(), case) for case in cases]
    return file, np.stack([case[0] for case in cases]), [np.stack(results) for results in zip(*expected, strict=True)]


@pytest.mark.parametrize(("seed", "target"), [(0, "vta"), (1, "vta"), (2, SMALL)], ids=["even", "odd", "small"])
def test_every_layer_is_exact_on_the_device(tenon, seed, target):
    file, data, expected = network(tenon, seed)
    steps = tenon("show", file, "--target", target, "--stage", "scheduled").stdout
    assert not re.search("not used.*accelerator", steps) and "rescale(" not in steps
    for result, wanted in zip(
        tenon.run(file, [data], "--target", target, outputs=4, env=CACHED), expected, strict=True
    ):
        assert len(np.unique(wanted)) > 5
        np.testing.assert_array_equal(result, wanted)


@pytest.mark.parametrize("target", ["vta", "vta:LOG_BATCH=1"])
def test_native_layers_stay_within_a_step_or_two(tenon, target):
    model = Model(np.int8, seed=3)
    x = model.input([1, 8, 8, 32])
    outputs = [model.conv(x, [32, 3, 3, 32], gain=0.5), model.add(model.conv(x, [32, 1, 1, 32], gain=0.5), x)]
    outputs.append(model.add(x, outputs[0]))
    file = tenon.folder / "net.tflite"
    file.write_bytes(model.bytes(*outputs))
    data = model.random_inputs()
    results = tenon.run(file, data, "--target", target, "--requantize", "native", outputs=3, env=CACHED)
    for result, wanted in zip(results, reference(file.read_bytes(), data), strict=True):
        gaps = result.astype(int) - wanted
        assert 0 < np.abs(gaps).mean() < 0.6 and np.abs(gaps).max() <= 4 and abs(gaps.mean()) < 0.1


def test_native_first_products_and_additions_are_within_a_step(tenon):
    model = Model(np.int8, seed=4)
    x, other, large = model.input([1, 8, 8, 16]), model.input([1, 8, 8, 16]), model.input([1, 32, 32, 16])
    products = [model.conv(x, [16, 3, 3, 16], activation="RELU"), model.conv(x, [1, 3, 3, 16], multiplier=1)]
    products += [model.conv(x, [16, 1, 1, 16]) for _ in range(2)]
    file = tenon.folder / "net.tflite"
    file.write_bytes(model.bytes(*products, model.add(x, other), model.add(large, large)))  # which pays for the first
    options, data = ["--target", "vta", "--requantize", "native"], model.random_inputs()
    assert len(re.findall(r"^kernel .*: i16\[", tenon("show", file, *options, "--stage", "loops").stdout, re.M)) == 3
    results = tenon.run(file, data, *options, outputs=6, env=CACHED)
    gaps = [np.abs(a.astype(int) - b) for a, b in zip(results, reference(file.read_bytes(), data), strict=True)]
    assert all(gap.max() <= 1 for gap in gaps[:3] + gaps[4:])
    assert all(gap.mean() < 0.03 for gap in gaps[:3]) and gaps[3].mean() > 0.1


@pytest.mark.parametrize(("name", "steps"), [("kws", 1.5), ("ic", 4.5), ("vww", 1.5)])
def test_native_models_are_close_to_exact_and_to_their_bounds(tenon, shared, name, steps):
    file = shared / f"models/{name}_int8.tflite"
    data, expected = (np.load(file.with_suffix(f".{part}.npy")) for part in ("input", "expected"))
    result = tenon.run(file, [data], "--target", "vta", "--requantize", "native", env={"CFLAGS": "-O0"})
    assert np.abs(result.astype(int) - expected).mean() <= steps
    figures, bound = native_against_bound(COMMAND, file)
    assert figures["cycles"] <= 1.3 * bound


@pytest.mark.parametrize(
    ("channels", "taps", "strides", "before", "stacks"),
    [(1, (7, 3), (2, 2), (3, 1), True), (2, (5, 1), (1, 1), (-1, 0), True), (3, (3, 3), (1, 2), (1, 1), False)],
)
def test_weights_of_two_bytes_and_biases_in_the_product(tenon, channels, taps, strides, before, stacks):
    """The weights and biases reach both ends of what the device takes."""
    row, pixel = f"{strides[0]} * h + r - {before[0]}", f"{strides[1]} * v + s - {before[1]}"
    element = f"(if {row} >= 0 and {row} < 30 and {pixel} >= 0 and {pixel} < 9 then x[n, {row}, {pixel}, c] else 5)"
    term = f"i32({element}) * min(i32(w[o, r, s, c]), 32639)"
    text = f"""
        kernel k(x: i8[2, 30, 9, {channels}], w: i16[128, {taps[0]}, {taps[1]}, {channels}], b: i32[128])
            -> (y: i8[2, 16, 4, 128]) {{
          y[n, h, v, o] = i8(min(max(b[o], -241935), 241935) * 256 +
                             sum[r < {taps[0]}, s < {taps[1]}, c < {channels}]({term}) >> 5)
        }}"""
    file, generator = tenon.write("k.tn", text), np.random.default_rng(0)
    loops = tenon("show", file, "--target", "vta", "--stage", "scheduled").stdout
    assert ("_padded" in loops) == stacks and "_addends" in loops
    x = generator.integers(-128, 128, (2, 30, 9, channels), np.int8)
    w = np.clip(generator.integers(-36000, 36000, (128, *taps, channels)), -32768, 32767).astype(np.int16)
    b = generator.integers(-270000, 270000, 128, np.int32)
    padded = np.pad(x, [(0, 0), (9, 9), (9, 9), (0, 0)], constant_values=5)[:, 9 - before[0] :, 9 - before[1] :]
    windows = np.lib.stride_tricks.sliding_window_view(padded, taps, (1, 2))[:, :: strides[0], :: strides[1]]
    sums = np.einsum("nhvcrs,orsc->nhvo", windows[:, :16, :4].astype(int), np.minimum(w, 32639))
    expected = (np.clip(b, -241935, 241935) * 256 + sums >> 5).astype(np.int8)
    np.testing.assert_array_equal(tenon.run(file, [x, w, b], "--target", "vta", env=CACHED), expected)


def test_the_chain_rounds_every_total_as_rescale_does(tenon):
    """Ties of both signs, multipliers of one bit, of all bits and of two far apart, and a channel that never moves."""
    generator = np.random.default_rng(0)
    multipliers = [1 << 30, (1 << 31) - 1, (1 << 30) + 1024, 3 << 29, *generator.integers(1 << 30, 1 << 31, 12)]
    multipliers, shifts = np.array(multipliers), np.array([1, 8, 7, 3, 31, 17, *generator.integers(2, 9, 10)])
    bias = np.array([0, 0, 0, 0, 1 << 30, 1 << 18, *generator.integers(-999, 999, 10)])
    weights = np.tile([1, 127, 127], (16, 1))
    constants = {"m": multipliers, "s": shifts, "b": bias}
    lines = [f"const {name}: i32[16] = {values.tolist()}" for name, values in constants.items()]
    text = f"""
        kernel k(x: i8[65536, 3], w: i8[16, 3], b: i32[16], m: i32[16], s: i32[16]) -> (y: i8[65536, 16]) {{
          y[p, o] = i8(min(max(rescale(b[o] + sum[c < 3](i32(x[p, c]) * i32(w[o, c])), m[o], s[o]), -131), 124) + 3)
        }}
        graph g(x: i8[65536, 3]) -> (y: i8[65536, 16]) {{
          const w: i8[16, 3] = {weights.ravel().tolist()}; {"; ".join(lines)}
          y = k(x, w, b, m, s)
        }}"""
    file = tenon.write("k.tn", text)
    assert "exact rounding by shifts" in tenon("show", file, "--target", "vta").stdout
    low, high = np.indices((256, 256)).reshape(2, -1) - 128
    x = np.stack([low, high, high], 1).astype(np.int8)
    product = (x.astype(np.int64) @ weights.T + bias) * multipliers + (1 << 30) >> 31
    expected = np.clip((product + (1 << shifts - 1) - (product < 0) >> shifts) + 3, -128, 127)
    np.testing.assert_array_equal(tenon.run(file, [x], "--target", "vta", env=CACHED), expected)


def test_random_tiles_of_lines(tenon):
    generator, kernels, calls, outputs = random.Random(0), [], [], []
    for number in range(14):
        stride, dilation, taps = (generator.randint(1, most) for most in (3, 2, 3))
        before, height, width = generator.randint(0, 3), generator.randint(4, 6), generator.randint(4, 7)
        row, pixel = (f"{stride} * {at} + {dilation} * {tap} - {before}" for at, tap in ("hr", "vs"))
        inside = f"{row} >= 0 and {row} < 9 and {pixel} >= 0 and {pixel} < 11"
        element = f"(if {inside} then x[{row}, {pixel}, {{}}] else {generator.randint(-128, 127)})"
        window = f"r < {taps}, s < {taps}"
        value = [
            f"i8((sum[{window}, c < 64](i32({element.format('c')}) * i32(w[o, r, s, c])) >> 9) * 5 - i32(x[0, 0, o]))",
            f"i8(sum[{window}](i32({element.format('o')}) * i32(w[0, r, s, o])) >> 7)",
            f"max(min[{window}]({element.format('o')}), -100)",
        ][number % 3]
        tile = [generator.randint(1, 4), generator.randint(1, 4), *generator.choices([1, 2, 4], k=2)]
        if number >= 12:  # one tile, which is stored in two parts
            tile = [height, width, 4, 4]
        result = f"i8[{height}, {width}, 64]"
        kernels.append(
            f"kernel k{number}(x: i8[9, 11, 64], w: i8[64, 3, 3, 64]) -> (y: {result}) {{ y[h, v, o] = {value} }}"
        )
        kernels.append(f"schedule k{number} {{ offload_lines(y, {tile}) }}")
        outputs.append(f"y{number}: {result}")
        calls.append(f"y{number} = k{number}(x, w)")
    graph = f"graph all(x: i8[9, 11, 64], w: i8[64, 3, 3, 64]) -> ({', '.join(outputs)}) {{ {'; '.join(calls)} }}"
    tenon("verify", tenon.write("all.tn", "\n".join([*kernels, graph])), "--target", "vta", env=CACHED)


@pytest.mark.parametrize(
    ("value", "step", "target", "phrase"),
    [
        ("max(a[i, j], b[i, j])", "[1, 1, 3, 1]", "vta", "the results have 4 blocks, which the tile's must divide"),
        ("max(a[i, j], b[i, j])", "[1, 1]", "vta", "a tile is [rows, periods, blocks, depth]"),
        ("max(a[i, j], b[i, j])", "[1, 1, 1, 1]", "gemmini", "no accelerator that multiplies one row"),
        ("i8(i32(a[i, j]) * i32(b[i, j]))", "[1, 1, 1, 1]", "vta", "no instruction for `*` on its sums"),
        ("max(a[i, j], b[j, i])", "[1, 1, 1, 1]", "vta", "cannot read b[j, i] beside the results"),
    ],
)
def test_lines_are_refused(tenon, value, step, target, phrase):
    text = f"kernel k(a: i8[64, 64], b: i8[64, 64]) -> (y: i8[64, 64]) {{ y[i, j] = {value} }}\n"
    file = tenon.write("k.tn", text + f"schedule k {{ offload_lines(y, {step}) }}")
    assert phrase in tenon("show", file, "--target", target, status=1).stderr


def test_what_does_not_fit_visits_the_devices_memory(tenon):
    file, data, expected = network(tenon, 0)

    def allocation(target):
        tenon("build", file, "--target", target, "-o", "out")
        return int(re.search(r"VTABufferAlloc\((\d+)\)", (tenon.folder / "out/net.c").read_text())[1])

    limit = allocation("vta") * 7 // 8 // 256 * 256
    text = (ROOT / "targets/vta.tn").read_text().replace("dram bytes 1 << 25", f"dram bytes {limit}")
    target = tenon.write("tight.tn", text)
    assert allocation(target) <= limit
    for result, wanted in zip(
        tenon.run(file, [data], "--target", target, outputs=4, env=CACHED), expected, strict=True
    ):
        np.testing.assert_array_equal(result, wanted)


def test_a_concatenation_keeps_the_part_that_the_device_put_in_place(tenon):
    model = Model(np.int8, seed=5)
    x = model.input([1, 4, 8, 16])
    part = model.conv(x, [16, 1, 1, 16])
    model.tensors[part].quantization = model.tensors[x].quantization
    joined = model.call("CONCATENATION", [x, part], model.like(x), axis=1)
    file = tenon.folder / "net.tflite"
    file.write_bytes(model.bytes(model.conv(joined, [16, 3, 3, 16])))
    options = ["--target", "vta"]
    assert "# used: x1 in place" in tenon("show", file, *options).stdout
    data = model.random_inputs()
    np.testing.assert_array_equal(tenon.run(file, data, *options, env=CACHED), reference(file.read_bytes(), data)[0])


def test_a_schedule_that_is_copied_from_show_is_told_to_ask_for_the_rewrites(tenon):
    steps = re.search(r"^schedule conv_0 {(.*?^})", tenon("show", DIGITS, "--target", "vta").stdout, re.M | re.S)[1]
    words = ["show", DIGITS, "--target", "vta", "--with"]
    assert "need rewrite() first" in tenon(*words, tenon.write("a.tn", "schedule conv_0 {" + steps), status=1).stderr
    tenon(*words, tenon.write("b.tn", "schedule conv_0 { rewrite()" + steps))


def test_two_models_keep_their_weights_and_streams_until_they_are_closed(tenon):
    for name in "a", "b":
        tenon("build", DIGITS, "--target", "vta", "--name", name, "-o", ".")
    data, expected = (np.load(DIGITS.with_suffix(f".{part}.npy"))[:2] for part in ("input", "expected"))
    main = f"""
        #include <stdio.h>
        #include "a.h"
        #include "b.h"
        static const int8_t images[] = {{{", ".join(map(str, data.ravel()))}}};
        static _Alignas(64) char workspaces[2][A_WORKSPACE_SIZE + 64 & -64];
        static int blocks, tokens;
        void *__real_VTAMemAlloc(size_t, int), __real_VTAMemFree(void *), VTARuntimeShutdown(void);
        int __real_VTADepPush(void *, int, int);
        void *__wrap_VTAMemAlloc(size_t bytes, int cached) {{ return blocks++, __real_VTAMemAlloc(bytes, cached); }}
        void __wrap_VTAMemFree(void *data) {{ blocks--, __real_VTAMemFree(data); }}
        int __wrap_VTADepPush(void *queue, int from, int to) {{ return tokens++, __real_VTADepPush(queue, from, to); }}
        static void run(int32_t model(const int8_t *, int8_t *, void *), int image) {{
            int8_t scores[10];
            tokens = 0;
            model(images + image * A_INPUT0_BYTES, scores, workspaces[image]);
            for (int i = 0; i < 10; i++) printf("%d ", scores[i]);
            printf("%d %d\\n", tokens > 0, blocks);
        }}
        int main(void) {{
            a_close(), run(a_run, 0), run(b_run, 1), run(a_run, 1), VTARuntimeShutdown(), run(b_run, 0);
            a_close(), a_close(), run(b_run, 1), run(a_run, 0), a_close(), b_close();
            return blocks;
        }}"""
    runtime = [path for part in ("runtime", "simulator") for path in tenon.folder.glob(f"runtime/vta/{part}/*.c")]
    flags = ["-Iruntime", "-Iruntime/vta/include", "-DVTA_COHERENT=0"]
    flags += [f"-Wl,--wrap={name}" for name in ("VTAMemAlloc", "VTAMemFree", "VTADepPush")]
    tenon.tool("cc", *flags, tenon.write("main.c", main), "a.c", "b.c", *runtime, "-o", "program")
    rows = np.array([line.split() for line in tenon.tool("./program").splitlines()], int)
    np.testing.assert_array_equal(rows[:, :10], expected.reshape(2, 10)[[0, 1, 1, 0, 1, 0]])
    assert rows[:, 10].tolist() == [1, 1, 0, 0, 0, 1]  # only a first run issues instructions
    assert rows[:, 11].tolist() == [2, 4, 4, 4, 2, 4]  # a buffer and the streams, for each open model
