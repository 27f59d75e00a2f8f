"""Concatenations and slices that do not copy, against TFLite's reference kernels and NumPy."""

import os
import re

import numpy as np
import pytest
from test_constants import constant_bytes
from test_memory import INSIDE, assert_same, least_bytes, workspace_bytes
from tflite_builder import Model, reference


class Blocks(Model):
    """All activations have one quantisation, as a converter gives those that are concatenated."""

    def activation(self, shape=(), scale=None, data=None):
        return self.tensor(shape, data=data, **({"scale": 0.05, "zero_point": -3} if self.quantized else {}))

    def concat(self, *parts, axis=3):
        return self.call("CONCATENATION", parts, self.like(parts[0]), axis=axis)


def inception(model):
    x = model.conv(model.input([1, 7, 6, 8]), [32, 1, 1, 8])
    pooled = model.pool("MAX_POOL_2D", x, (3, 3), (1, 1), "SAME")
    joined = model.concat(model.conv(x, [32, 1, 1, 32]), model.conv(x, [40, 3, 3, 32]), pooled)
    return model.conv(joined, [8, 1, 1, 104])


def dense_block(model):
    x = model.conv(model.input([1, 6, 6, 4]), [32, 3, 3, 4])
    for channels in 32, 64, 96:
        x = model.concat(x, model.conv(x, [32, 3, 3, channels], activation="RELU"))
    return model.conv(x, [8, 1, 1, 128])


def u_net(model):
    skip = model.conv(model.input([1, 8, 8, 3]), [32, 3, 3, 3])
    low = model.conv(model.pool("MAX_POOL_2D", skip, (2, 2), (2, 2), "VALID"), [32, 3, 3, 32])
    up = model.move("RESIZE_NEAREST_NEIGHBOR", low, [8, 8])
    return model.conv(model.concat(up, skip), [4, 3, 3, 64])


def halves(model):
    x = model.conv(model.input([2, 5, 6, 4]), [64, 1, 1, 4])
    left, right = (model.move("SLICE", x, [0, 1, 0, start], [2, 4, 6, 32]) for start in (0, 32))
    return model.add(model.conv(left, [16, 1, 1, 32]), model.conv(right, [16, 3, 3, 32]))


def write(tenon, network, dtype):
    model = Blocks(dtype)
    (tenon.folder / "net.tflite").write_bytes(content := model.bytes(network(model)))
    inputs = model.random_inputs()
    return inputs, reference(content, inputs)[0]


def copies(tenon, path, *options):
    tenon("build", path, "-o", "out", "--name", "net", *options)
    return re.findall(r"void compute_(concat|slice|strided)", (tenon.folder / "out/net.c").read_text())


@pytest.mark.parametrize("network", [inception, dense_block, u_net, halves])
@pytest.mark.parametrize(("target", "dtype"), [("host", np.float32), ("host", np.int8), ("cortex-m55", np.int8)])
def test_channels_are_not_copied(tenon, network, target, dtype):
    inputs, expected = write(tenon, network, dtype)
    options = ["--target", target]
    if copies(tenon, "net.tflite", *options):
        assert target != "host" and "in place: the workspace would grow" in tenon("show", "net.tflite", *options).stdout
    assert_same(tenon.run("net.tflite", inputs, *options), expected)
    tenon("verify", "net.tflite", *options)


def test_concatenations_that_gather_the_same_tensors_keep_their_copies(tenon):
    def gathering(model):
        features = [model.conv(model.input([1, 6, 6, 4]), [32, 1, 1, 4]) for _ in range(2)]
        for channels in 64, 96, 128:
            features.append(model.conv(model.concat(*features), [32, 1, 1, channels]))
        return features[-1]

    inputs, expected = write(tenon, gathering, np.float32)
    assert "other concatenations copy the same tensors" in tenon("show", "net.tflite").stdout
    assert_same(tenon.run("net.tflite", inputs), expected)


@pytest.mark.parametrize("stage", ["scheduled", "lowered"])
@pytest.mark.parametrize("network", [dense_block, halves])
def test_strides_print_and_build_again(tenon, network, stage):
    inputs, expected = write(tenon, network, np.int8)
    text = tenon("show", "net.tflite", "--stage", stage).stdout
    assert " stride [" in text and copies(tenon, tenon.write("again.tn", text)) == []
    assert_same(tenon.run("again.tn", inputs), expected)
    tenon("verify", "again.tn")


def test_a_microcontroller_copies_only_to_save_memory(tenon):
    write(tenon, u_net, np.int8)
    assert not copies(tenon, "net.tflite", "--target", "cortex-m55")
    write(tenon, halves, np.int8)
    assert copies(tenon, "net.tflite", "--target", "cortex-m55")


def test_a_limit_may_bring_the_copies_back(tenon):
    inputs, expected = write(tenon, inception, np.int8)
    options = ["--target", "c", INSIDE]
    least = least_bytes(tenon, "net.tflite", *options)
    assert least < workspace_bytes(tenon, "net.tflite", *options)
    assert_same(tenon.run("net.tflite", inputs, *options, "--workspace-limit", least), expected)


def test_a_copy_that_stays_says_why(tenon):
    path = tenon.write(
        "net.tn",
        """graph net(x: f32[4, 16]) -> (y: f32[4, 65]) {
          const k: f32[4, 1] = [1, 2, 3, 4]
          a = add(x, x)
          b = mul(x, x) as square
          y = concat(x, a, a, b, k, axis=1)
        }
        schedule square { }""",
    )
    text = tenon("show", path, "--target", "c").stdout
    for line in (
        "used: x1 in place",
        "x0 in place: it is an input or an output",
        "x2 in place: it already lies within another",
        "x3 in place: square is scheduled for a dense tensor",
        "x4 in place: it is a constant",
    ):
        assert line in text
    x = np.arange(64, dtype=np.float32).reshape(4, 16)
    assert_same(
        tenon.run(path, [x], "--target", "c"), np.hstack([x, 2 * x, 2 * x, x * x, [[1], [2], [3], [4]]]).astype("f4")
    )


@pytest.mark.parametrize("options", [[], ["--target", "cortex-m4"], ["--target", "gemmini"]])
def test_an_unrolled_recurrence_has_one_step_and_one_set_of_weights(tenon, options):
    random = np.random.default_rng(0)
    x, w = random.standard_normal((12, 32), np.float32), random.standard_normal((32, 32), np.float32) / 6
    np.save(tenon.folder / "w.npy", w)
    lines, states = ['const w = load("w.npy")', "h0 = strided(x, shape=[1, 32], strides=[32, 1])"], [x[:1]]
    for t in range(1, 12):
        lines += [f"x{t} = strided(x, shape=[1, 32], strides=[32, 1], offset=[{32 * t}])"]
        lines += [f"d{t} = dense(h{t - 1}, w)", f"h{t} = add(d{t}, x{t})"]
        states.append(states[-1] @ w.T + x[t])
    lines.append(f"y = concat({', '.join(f'h{t}' for t in range(1, 12))}, axis=0)")
    path = tenon.write("net.tn", "graph net(x: f32[12, 32]) -> (y: f32[11, 32]) {\n" + "\n".join(lines) + "\n}")
    assert constant_bytes(tenon, path, *options) < 1.2 * w.nbytes
    assert (tenon.folder / "out/net.c").read_text().count("void compute_") == 1
    np.testing.assert_allclose(tenon.run(path, [x], *options), np.vstack(states[1:]), atol=1e-3)
    tenon("verify", path, *options)


def random_graph(random):
    """Integer layers, so that NumPy's results are exact. Returns the text, its input and its outputs."""
    x = random.integers(-9, 9, random.choice([[2, 3, 16], [1, 4, 24], [3, 1, 40]]), np.int32)
    values, lines = [x], []
    for number in range(1, 15):
        source = int(random.integers(max(0, number - 4), number))
        a, axis, kind = values[source], int(random.integers(3)), random.integers(7)
        if kind < 2 and a.size < 2000:
            rest = np.delete(a.shape, axis)
            others = [i for i, b in enumerate(values) if (np.delete(b.shape, axis) == rest).all()]
            parts = random.permutation([source, *random.choice(others, random.integers(1, 3))])
            call = f"concat({', '.join(f't{i}' for i in parts)}, axis={axis})"
            value = np.concatenate([values[i] for i in parts], axis)
        elif kind == 2:
            begin, step = np.zeros(3, int), np.ones(3, int)
            begin[axis], step[axis] = random.integers((a.shape[axis] + 1) // 2), random.choice([1, 1, 2])
            value = a[tuple(map(slice, begin, a.shape, step))]
            dense = np.array([a[0].size, a.shape[2], 1])
            where = f"strides={(dense * step).tolist()}, offset=[{dense @ begin}]"
            call = f"strided(t{source}, shape={list(value.shape)}, {where})"
        elif kind == 3:
            value = a.reshape([(1, -1, a.shape[2]), (a.shape[0], 1, -1), (a.shape[1], a.shape[0], -1)][axis])
            call = f"reshape(t{source}, shape={list(value.shape)})"
        elif kind == 4:
            call, value = f"mirror(t{source})", a[::-1, ::-1] + 1
        else:
            other = random.choice([i for i, b in enumerate(values) if b.shape == a.shape])
            call, value = f"mix(t{source}, t{other})", a * 3 - values[other]
        lines.append(f"t{number} = {call}")
        values.append(value)
    results = sorted({14, 13, int(random.integers(1, 13))})
    outputs = ", ".join(f"t{i}: i32{list(values[i].shape)}" for i in results)
    text = f"""
        kernel mix(a: i32[N, H, C], b: i32[N, H, C]) -> (y: i32[N, H, C]) {{ y[n, h, c] = a[n, h, c] * 3 - b[n, h, c] }}
        kernel mirror(a: i32[N, H, C]) -> (y: i32[N, H, C]) {{ y[n, h, c] = a[N - 1 - n, H - 1 - h, c] + 1 }}
        graph net(t0: i32{list(x.shape)}) -> ({outputs}) {{ {"; ".join(lines)} }}"""
    return text, x, [values[i] for i in results]


@pytest.mark.parametrize("seed", range(int(os.environ.get("TENON_SEEDS", 8))))
def test_random_graphs_of_slices_and_concatenations(tenon, seed):
    text, x, expected = random_graph(np.random.default_rng(seed))
    options = ["--target", ["host", "c", "cortex-m55", "c"][seed % 4], *[INSIDE] * (seed % 3 == 0)]
    path = tenon.write("net.tn", text)
    if seed % 5 == 4:
        path = tenon.write("again.tn", tenon("show", path, "--stage", "lowered", *options).stdout)
    elif seed % 4 == 3:
        options += [
            "--workspace-limit",
            (least_bytes(tenon, path, *options) + workspace_bytes(tenon, path, *options)) // 2,
        ]
    for actual, wanted in zip(tenon.run(path, [x], *options, outputs=len(expected)), expected, strict=True):
        np.testing.assert_array_equal(actual, wanted)
    tenon("verify", path, *options)


def test_a_concatenation_into_an_output_compiles_without_warnings(tenon):
    source = """graph g(x: i16[3], z: i16[3]) -> (y: i16[6]) {
        a = add(x, x)
        y = concat(a, z, axis=0)
    }"""
    tenon("build", tenon.write("g.tn", source), "-o", "out", "--target", "c")
    tenon.tool("gcc", "-fsyntax-only", "-Wall", "-Werror", "out/g.c")
