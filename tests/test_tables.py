"""Functions of one byte: chains of layers become a table, and tables are read a vector at a time."""

import re

import numpy as np
import pytest
from tflite_builder import Model, assert_same, reference

VECTOR_TARGETS = ["host", "x86-64-v3", "aarch64", "cortex-m55"]

KERNEL = """
kernel picks(tables: i8[2, 256], few: i8[200], x: u8[300], s: i8[300])
    -> (plain: i8[300], signed: i8[2, 300], twice: i8[300], clamped: i8[300], wide: i32[300]) {
  plain[a] = tables[1, x[a]]
  signed[r, b] = max(tables[r, i32(s[b]) + 128], s[b])
  twice[c] = tables[0, i32(tables[1, x[c]]) + 128]
  clamped[d] = few[min(x[d], 199)]
  wide[e] = i32(tables[0, x[e]]) * 1000
}
"""


@pytest.mark.parametrize("target", VECTOR_TARGETS)
def test_lookups_agree_with_numpy(tenon, target):
    tenon.write("picks.tn", KERNEL)
    random = np.random.default_rng(0)
    tables, few = random.integers(-128, 128, (2, 256), np.int8), random.integers(-128, 128, 200, np.int8)
    x = random.permutation(300).astype(np.uint8)
    s = x[::-1].astype(np.int8)
    expected = [
        tables[1, x],
        np.maximum(tables[:, s.astype(int) + 128], s),
        tables[0, tables[1, x].astype(int) + 128],
        few[np.minimum(x, 199)],
        tables[0, x].astype(np.int32) * 1000,
    ]
    results = tenon.run("picks.tn", [tables, few, x, s], "--target", target, outputs=len(expected))
    for ours, theirs in zip(results, expected, strict=True):
        np.testing.assert_array_equal(ours, theirs)


def gated(model, x):
    return model.apply("MUL", x, model.call("LOGISTIC", [x], model.fraction()))


def spelt_out_hard_swish(model, x):
    gate = model.add(x, model.activation([], 0.03, data=100), "RELU6")
    return model.apply("MUL", model.apply("MUL", x, gate, scale=0.2), model.activation([], 0.002, data=110))


def leaky(model, x):
    return model.apply("LEAKY_RELU", x, alpha=0.1)


def requantised(model, x):
    return model.apply("QUANTIZE", model.apply("HARD_SWISH", x))


CHAINS = [gated, spelt_out_hard_swish, leaky, requantised]


def chains_between_convolutions():
    model = Model("int8", 1)
    x = model.conv(model.input([1, 7, 9, 5]), [24, 1, 1, 5], gain=2)
    return model, [model.conv(chain(model, x), [7, 1, 1, 24]) for chain in CHAINS]


def check(tenon, model, outputs, *options):
    """Returns the kernels."""
    path = tenon.folder / "model.tflite"
    path.write_bytes(model.bytes(*outputs))
    inputs = model.random_inputs()
    results = tenon.run(path, inputs, *options, outputs=len(outputs))
    for ours, theirs in zip(results, reference(path.read_bytes(), inputs), strict=True):
        assert len(np.unique(theirs)) > 5, "the model tests too little"
        assert_same(ours, theirs)
    return tenon("show", path, "--stage", "loops", *options).stdout


@pytest.mark.parametrize("target", [*VECTOR_TARGETS, "c"])
def test_a_chain_is_one_table(tenon, target):
    kernels = check(tenon, *chains_between_convolutions(), "--target", target)
    assert len(re.findall(r"\] = table\[", kernels)) == len(CHAINS)
    assert kernels.count("kernel ") == 1 + 2 * len(CHAINS)
    tenon("build", "model.tflite", "-o", "out", "--target", target)
    assert ("= table[" in (tenon.folder / "out/model.c").read_text()) == (target == "c")


def test_a_chain_ends_where_its_result_is_needed_or_another_tensor_joins(tenon):
    model = Model("int8", 2)
    x, other = model.input([3, 100]), model.input([3, 100])
    kept, shared = leaky(model, x), leaky(model, x)
    outputs = [kept, gated(model, kept), leaky(model, shared), model.add(shared, x), model.add(gated(model, x), other)]
    check(tenon, model, [*outputs, model.apply("MUL", leaky(model, x), model.constant([100], 0.01))])


def test_a_copy_of_the_shown_kernel_and_its_schedule_fit_the_table(tenon):
    model, outputs = chains_between_convolutions()
    kernels = check(tenon, model, outputs)
    own = re.search(r"^kernel sigmoid_0.*?^}", kernels, re.S | re.M).group()
    tenon.write("own.tn", own + "\nschedule sigmoid_0 { vectorize(l) }\nschedule prelu_0 { unroll(k) }\n")
    assert check(tenon, model, outputs, "--with", "own.tn").count("kernel ") == kernels.count("kernel ")


@pytest.mark.parametrize("target", ["cortex-m4", "cortex-m55"])
def test_a_constant_for_each_channel_gives_a_table_for_each(tenon, target):
    model = Model("int8", 3)
    x = model.input([1, 9, 9, 6])
    normalised = model.add(model.apply("MUL", x, model.constant([6], 0.01)), model.constant([6], 0.01))
    sloped = model.apply("PRELU", x, model.constant([6], 0.005))
    assert check(tenon, model, [normalised, sloped], "--target", target).count("table: i8[256, 6])") == 2


def test_floats_may_lie_within_a_chain(tenon):
    text = """graph net(x: i8[256] quantized(0.05, 3)) -> (y: i8[256] quantized(0.01, -9)) {
      real = dequantize(x)
      wave = sin(real)
      y = quantize(wave)
    }"""
    x, path = np.arange(-128, 128, dtype="i1"), tenon.write("net.tn", text)
    expected = np.round(np.sin((x - 3.0) * 0.05) / 0.01) - 9
    assert (tenon.run(path, [x], "--target", "c") == expected).all()
    assert "f32" not in tenon("show", path, "--stage", "loops").stdout
