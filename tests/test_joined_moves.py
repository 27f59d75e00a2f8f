"""Chains of transpositions, reshapes and slices become one copy, which must agree with NumPy."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided

TARGET = ["--target", "x86-64-v3"]


def random_move(random, x):
    """The call, with {} for its input, and its result."""
    kind = random.integers(5)
    if kind == 0:
        sizes = [size for size in range(2, x.size) if x.size % size == 0] or [1]
        first = int(random.choice(sizes))
        return f"reshape({{}}, shape={[first, x.size // first]})", x.reshape(first, -1)
    if kind == 1:
        part = np.ascontiguousarray(x)[..., x.shape[-1] // 3 :]
        strides = [stride // x.itemsize for stride in np.zeros(x.shape, x.dtype).strides]
        call = f"strided({{}}, shape={list(part.shape)}, strides={strides}, offset={x.shape[-1] // 3})"
        return call, part
    if kind == 2:
        return "neg({})", -x
    order = random.permutation(x.ndim).tolist()
    return f"transpose({{}}, order={order})", x.transpose(order)


def write_graph(tenon, x, lines, results):
    outputs = ", ".join(f"{name}: f32{list(result.shape)}" for name, result in results.items())
    return tenon.write("net.tn", "\n".join([f"graph net(x: f32{list(x.shape)}) -> ({outputs}) {{", *lines, "}"]))


def kernels(tenon, *options):
    shown = tenon("show", "net.tn", "--stage", "loops", *TARGET, *options).stdout
    return [line.split()[1].partition("(")[0] for line in shown.splitlines() if line.startswith("kernel ")]


def test_random_chains(tenon):
    random = np.random.default_rng(0)
    x = random.standard_normal((2, 6, 3, 20), dtype=np.float32)
    lines, results = [], {}
    for chain in range(24):
        name, value = "x", x
        for step in range(4):
            call, value = random_move(random, value)
            lines.append(f"t{chain}_{step} = {call.format(name)}")
            name = f"t{chain}_{step}"
        results[name] = value
    path = write_graph(tenon, x, lines, results)
    assert len(kernels(tenon)) < len(kernels(tenon, "--strict-fp"))
    for actual, expected in zip(tenon.run(path, [x], outputs=len(results)), results.values(), strict=True):
        np.testing.assert_array_equal(actual, expected)


@pytest.fixture
def shuffled(tenon):
    """Two groups of channels are dealt out in turn, and then taken apart in halves."""
    x = np.random.default_rng(0).standard_normal((5, 2, 24), dtype=np.float32)
    planes = np.ascontiguousarray(x.transpose(2, 1, 0))
    lines, halves = ["planes = transpose(x, order=[2, 1, 0]) as deal"], {}
    for name, offset in {"low": 0, "high": 120}.items():
        lines.append(f"{name} = strided(planes, shape=[5, 24], strides=[1, 5], offset={offset}) as take_{name}")
        halves[name] = as_strided(planes.reshape(-1)[offset:], (5, 24), (4, 20))
    write_graph(tenon, x, lines, halves)
    return x, list(halves.values())


def test_several_readers_share_a_move(tenon, shuffled):
    x, halves = shuffled
    assert kernels(tenon) == ["take_low", "take_high"]
    np.testing.assert_array_equal(tenon.run("net.tn", [x], outputs=2), halves)
    tenon.write("shown.tn", tenon("show", "net.tn").stdout)
    np.testing.assert_array_equal(tenon.run("shown.tn", [x], outputs=2), halves)


@pytest.mark.parametrize(("layer", "count"), [("deal", 3), ("take_low", 2)])
def test_a_schedule_keeps_its_layer(tenon, shuffled, layer, count):
    x, halves = shuffled
    tenon.write("mine.tn", f"schedule {layer} {{ reorder(j, i) }}")
    assert len(kernels(tenon, "--with", "mine.tn")) == count
    np.testing.assert_array_equal(tenon.run("net.tn", [x], "--with", "mine.tn", outputs=2), halves)


def test_a_copied_kernel_does_not_move_twice(tenon, shuffled):
    x, halves = shuffled
    shown = tenon("show", "net.tn", "--stage", "loops").stdout
    tenon.write("mine.tn", shown[shown.index("kernel take_low") : shown.index("kernel take_high")])
    np.testing.assert_array_equal(tenon.run("net.tn", [x], "--with", "mine.tn", outputs=2), halves)


def test_a_long_chain_keeps_its_subscripts_short(tenon):
    x = np.arange(3360, dtype=np.float32)
    lines, value = ["t0 = reshape(x, shape=[3360])"], x
    for step in range(30):
        shape = [[3, 5, 28, 8], [7, 4, 15, 8], [10, 21, 2, 8]][step % 3]
        lines += [f"r{step} = reshape(t{step}, shape={shape})", f"t{step + 1} = transpose(r{step}, order=[1, 2, 0, 3])"]
        value = value.reshape(shape).transpose(1, 2, 0, 3)
    path = write_graph(tenon, x, lines, {"t30": value})
    assert max(map(len, tenon("show", path, *TARGET).stdout.splitlines())) < 400
    np.testing.assert_array_equal(tenon.run(path, [x]), value)


def test_costly_functions_stay_in_their_own_pass(tenon):
    x = np.zeros((16, 16), np.float32)
    write_graph(tenon, x, ["t = exp(x)", "y = transpose(t, order=[1, 0])"], {"y": x})
    assert len(kernels(tenon)) == 2
