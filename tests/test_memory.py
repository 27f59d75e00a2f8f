"""The workspace: overlapping buffers, inputs and outputs inside it, and strips under a limit."""

import json
import re

import numpy as np
import pytest
from tflite_builder import Model, assert_same, reference

PROGRAM = """
#include "out/net.h"
#include <assert.h>
#include <stdio.h>
#include <string.h>
static _Alignas(64) unsigned char block[64 + NET_WORKSPACE_SIZE + 64];
static unsigned char input[NET_INPUT0_BYTES], copy[NET_INPUT0_BYTES], outputs[2][NET_OUTPUT0_BYTES];
int main(void) {
    unsigned char *workspace = block + 64;
    assert(fread(input, sizeof input, 1, fopen("input", "rb")));
    memcpy(copy, input, sizeof input);
    memset(block, 7, sizeof block);
    for (int run = 0; run < 2; run++) {
#ifdef NET_INPUT0_OFFSET
        memcpy(workspace + NET_INPUT0_OFFSET, input, sizeof input);
        assert(net_run(workspace + 1) != 0 && net_run(workspace) == 0);
        memcpy(outputs[run], workspace + NET_OUTPUT0_OFFSET, NET_OUTPUT0_BYTES);
#else
        assert(net_run((void *)input, (void *)outputs[run], workspace) == 0);
#endif
    }
    assert(!memcmp(input, copy, sizeof input) && !memcmp(outputs[0], outputs[1], NET_OUTPUT0_BYTES));
    for (int i = 0; i < 64; i++)
        assert(block[i] == 7 && workspace[NET_WORKSPACE_SIZE + i] == 7);
    fwrite(outputs[0], NET_OUTPUT0_BYTES, 1, fopen("output", "wb"));
}
"""
INSIDE = "--io-in-workspace"


def bottleneck_network(model):
    """Wide in the middle, across a residual connection, so that only strips can make it small."""
    stem = model.conv(model.input([1, 39, 12, 2]), [8, 3, 3, 2], activation="RELU")
    joined = model.add(stem, model.conv(model.conv(stem, [16, 1, 1, 8]), [8, 3, 3, 16]))
    return model.conv(model.conv(joined, [1, 3, 3, 8], stride=(2, 2), multiplier=1), [3, 1, 1, 8])


def random_network(model):
    pick = lambda *choices: choices[model.random.integers(len(choices))]  # noqa: E731
    channels = pick(1, 3)
    x = model.input([pick(1, 1, 1, 3), pick(29, 40, 47), pick(7, 10), channels])
    for _ in range(pick(3, 4, 5)):
        kind, taps, wide = pick("conv", "conv", "depthwise", "pool", "residual"), (pick(1, 2, 3, 5), 3), pick(5, 8, 16)
        stride = (pick(1, 1, 2, 3), 1)
        if kind == "conv":
            x, channels = model.conv(x, [wide, *taps, channels], stride, dilation=(pick(1, 2), 1)), wide
        elif kind == "depthwise":
            x = model.conv(x, [1, *taps, channels], stride, multiplier=1)
        elif kind == "pool":
            x = model.pool(pick("MAX_POOL_2D", "AVERAGE_POOL_2D"), x, taps, stride, "SAME")
        else:
            x = model.add(model.conv(model.conv(x, [wide, *taps, channels]), [channels, 3, 1, wide]), x)
    return model.conv(x, [2, 1, 1, channels], (2, 2), padding="VALID")


class Network:
    def __init__(self, tenon, build, dtype=np.int8, seed=0):
        model = Model(dtype, seed)
        content = model.bytes(build(model))
        self.tenon, self.inputs, self.path = tenon, model.random_inputs(), tenon.folder / "net.tflite"
        self.path.write_bytes(content)
        self.expected = reference(content, self.inputs)[0]


def workspace_bytes(tenon, path, *options):
    tenon("build", path, "-o", "out", "--name", "net", *options)
    return json.loads((tenon.folder / "out/net.json").read_text())["workspace_bytes"]


def least_bytes(tenon, path, *options):
    refusal = tenon("build", path, "-o", "refused", "--workspace-limit", 0, *options, status=1).stderr
    assert not (tenon.folder / "refused").exists()
    return int(re.match(r"tenon: the workspace does not fit in 0 bytes: .* reached is (\d+)", refusal)[1])


@pytest.mark.parametrize("limited", [False, True])
@pytest.mark.parametrize("options", [[], [INSIDE]])
def test_a_program_with_an_exact_workspace(tenon, options, limited):
    net = Network(tenon, bottleneck_network)
    options = [*options, "--target", "c"]
    if limited:
        options += ["--workspace-limit", least_bytes(tenon, net.path, *options)]
    workspace_bytes(tenon, net.path, *options)
    net.inputs[0].tofile(tenon.folder / "input")
    tenon.tool("cc", "-O2", "-Wall", "-Wextra", "-Werror", tenon.write("main.c", PROGRAM), "out/net.c", "-o", "main")
    tenon.tool("./main")
    assert (tenon.folder / "output").read_bytes() == net.expected.tobytes()


@pytest.mark.parametrize("options", [["--target", "host"], ["--target", "cortex-m4", INSIDE]])
def test_the_least_size_is_exact_and_far_below_the_usual(tenon, options):
    net = Network(tenon, bottleneck_network)
    least = least_bytes(tenon, net.path, *options)
    assert least < 0.6 * workspace_bytes(tenon, net.path, *options)
    assert workspace_bytes(tenon, net.path, "--workspace-limit", least, *options) <= least
    assert str(least) in tenon("show", net.path, "--workspace-limit", least - 1, *options, status=1).stderr


def test_a_limit_that_is_met_changes_nothing(tenon):
    net = Network(tenon, bottleneck_network)
    size = workspace_bytes(tenon, net.path)
    usual = (tenon.folder / "out/net.c").read_text()
    workspace_bytes(tenon, net.path, "--workspace-limit", size)
    assert (tenon.folder / "out/net.c").read_text() == usual
    assert "at least 0" in tenon("show", net.path, "--workspace-limit=-1", status=2).stderr


def test_the_last_pool_is_a_limit_too(tenon):
    net = Network(tenon, bottleneck_network)
    room = workspace_bytes(tenon, net.path) * 3 // 4
    assert_same(tenon.run(net.path, net.inputs, "--pool", "fast=128", "--pool", f"slow={room}"), net.expected)


@pytest.mark.parametrize("stage", ["scheduled", "lowered"])
def test_strips_print_and_build_again(tenon, stage):
    net = Network(tenon, bottleneck_network)
    limit = ["--workspace-limit", least_bytes(tenon, net.path, INSIDE), INSIDE]
    text = tenon("show", net.path, "--stage", stage, *limit).stdout
    assert "rolled for step" in text
    assert_same(tenon.run(tenon.write("again.tn", text), net.inputs), net.expected)


@pytest.mark.parametrize("seed", range(12))
def test_random_networks_in_strips(tenon, seed):
    net = Network(tenon, random_network, np.float32 if seed % 4 == 3 else np.int8, seed)
    options = ["--target", ["host", "c", "cortex-m4"][seed % 3], *[INSIDE] * (seed % 2)]
    least, usual = least_bytes(tenon, net.path, *options), workspace_bytes(tenon, net.path, *options)
    options += ["--workspace-limit", least + (usual - least) * (seed % 5) // 5]
    assert_same(tenon.run(net.path, net.inputs, *options), net.expected)


@pytest.mark.parametrize("options", [["--threads", 2], ["--target", "gemmini"]])
def test_verify_checks_strips_against_the_layers_that_they_replace(tenon, options):
    net = Network(tenon, bottleneck_network)
    least = least_bytes(tenon, net.path, *options)
    assert "rolled for step" in tenon("show", net.path, "--workspace-limit", least, *options).stdout
    tenon("verify", net.path, "--workspace-limit", least, *options)


def test_tensors_in_a_devices_memory_need_no_workspace(tenon):
    net = Network(tenon, bottleneck_network)
    assert_same(tenon.run(net.path, net.inputs, "--target", "vta", "--workspace-limit", 0), net.expected)


@pytest.mark.parametrize(
    ("kernel", "size"),
    [
        ("(x: i8[400]) -> (y: i8[400]) { y[i] = x[i] + 1 }", 400),
        ("(x: i8[400]) -> (y: i32[400]) { y[i] = i32(x[i]) }", 1600),
        ("(x: i8[400]) -> (y: i8[400]) { y[i] = x[399 - i] }", 800),
        ("(x: i32[100]) -> (y: f32[100]) { y[i] = f32(x[i]) }", 800),  # C forbids these two types to alias
    ],
)
def test_outputs_take_the_place_of_inputs(tenon, kernel, size):
    path = tenon.write("k.tn", f"kernel k{kernel} schedule k {{ }}")
    assert workspace_bytes(tenon, path, INSIDE, "--target", "cortex-m0") == size
    signature = re.search(r"compute_k\(.*", (tenon.folder / "out/net.c").read_text())[0]
    assert ("restrict" in signature) == (size == 800)
    tenon("verify", path, INSIDE, "--workspace-limit", size + 64)


def test_outputs_that_no_layer_writes(tenon):
    model = Model(np.float32)
    x, unused, constant = model.input([5]), model.input([3]), model.tensor([2], data=[1, 2])
    total = model.add(x, x)
    (tenon.folder / "odd.tflite").write_bytes(model.bytes(x, constant, total, total))
    inputs = model.random_inputs()
    results = tenon.run("odd.tflite", inputs, INSIDE, "--workspace-limit", 256, outputs=4)
    assert unused != x and [list(r) for r in results] == [list(inputs[0]), [1, 2], *[list(2 * inputs[0])] * 2]


STAGES = "kernel k(x: i32[900]) -> (y: i32[899]) { let t: i32[900]; t[i] = 3 * x[i]; y[j] = t[j] + t[j + 1] }"


def test_a_schedule_of_the_users_is_applied_to_each_strip(tenon):
    options = [tenon.write("k.tn", STAGES + " schedule k { jo, mine = split(j, 7) }"), "--workspace-limit", 300]
    assert "for mine " in tenon("show", *options, "--stage", "scheduled").stdout
    x = np.arange(900, dtype=np.int32) ** 2
    assert_same(tenon.run(options[0], [x], *options[1:]), 3 * (x[:-1] + x[1:]))


def test_an_empty_schedule_keeps_a_layer_whole(tenon):
    options = ["--workspace-limit", 300, "--target", "c"]
    tenon("verify", tenon.write("free.tn", STAGES), *options)
    refusal = tenon("show", tenon.write("fixed.tn", STAGES + " schedule k { }"), *options, status=1)
    assert "is 3600; a layer that has a schedule of yours" in refusal.stderr


@pytest.mark.parametrize(("name", "most"), [("kws", 16000), ("ic", 49728), ("vww", 73728), ("ad", 768)])
@pytest.mark.parametrize("target", ["cortex-m4", "cortex-m55"])
def test_no_more_than_tflite_micro(tenon, shared, name, most, target):
    assert workspace_bytes(tenon, shared / f"models/{name}_int8.tflite", INSIDE, "--target", target) <= most


@pytest.mark.parametrize(
    ("name", "options"),
    [("vww", "--workspace-limit 40000"), ("vww", f"--workspace-limit 32000 {INSIDE} --target cortex-m4")],
)
def test_shared_models_under_a_limit(tenon, shared, name, options):
    stem = shared / f"models/{name}_int8"
    actual = tenon.run(f"{stem}.tflite", [np.load(f"{stem}.input.npy")], *options.split())
    assert_same(actual, np.load(f"{stem}.expected.npy"))
