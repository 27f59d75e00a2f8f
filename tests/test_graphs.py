"""Graphs in `.tn`, the printed stages, and what --with lays over a model."""

import itertools
import json
import re

import numpy as np
import pytest
from tflite_builder import Model, assert_same, reference, residual_network

STAGES = ["graph", "loops", "scheduled", "lowered"]
SCALE = "kernel scale(x: f32[N, C], s: f32[C]) -> (y: f32[N, C]) { y[n, c] = x[n, c] * s[c] }\n"
CONV_SUM = """
kernel mine(x: DATA[1, H, W, C], w: WEIGHT[O, 3, 3, C]) -> (y: SUM[1, H - 2, W - 2, O]) {
  y[0, h, v, o] = sum[r < 3, s < 3, c < C](SUM(x[0, h + r, v + s, c]) * SUM(w[o, r, s, c]))
}
replace "conv*" with mine
"""


class Network:
    """A residual network on disk, with an input and the output that Tenon gives without help."""

    def __init__(self, tenon, dtype):
        model, y = residual_network(dtype)
        self.tenon, self.inputs = tenon, model.random_inputs()
        self.path = tenon.folder / "net.tflite"
        self.path.write_bytes(model.bytes(y))
        self.expected = tenon.run(self.path, self.inputs, "--target", "c")
        assert len(np.unique(self.expected)) > 5
        np.testing.assert_allclose(
            self.expected, reference(model.bytes(y), self.inputs)[0], atol=1 if model.quantized else 1e-5
        )

    def show(self, stage, *options, status=0):
        result = self.tenon("show", self.path, "--stage", stage, *options, status=status)
        return result.stderr if status else result.stdout

    def check(self, path, *options):
        assert_same(self.tenon.run(path, self.inputs, *options), self.expected)

    def overlay(self, text):
        return "--with", self.tenon.write("mine.tn", text)


@pytest.fixture
def net(tenon):
    return Network(tenon, "int8")


def block(text, keyword, name):
    return re.search(rf"^{keyword} {name}\b.*?^}}\n", text, re.M | re.S).group()


def test_kernels_and_operators_in_one_graph(tenon):
    random = np.random.default_rng(0)
    x, w = random.normal(size=(3, 2, 4)).astype("f4"), random.normal(size=(2, 8)).astype("f4")
    (tenon.folder / "sub").mkdir()
    np.save(tenon.folder / "sub" / "w.npy", np.asfortranarray(w.astype(">f4")))
    graph = """
    graph net("in:0": f32[B, 2, 4]) -> (y: f32[B, 2], top: f32[B]) {
      const w = load("w.npy")
      const s: f32[2] = [0.5, -2]
      const t: f32[8] = base64("AACAPwAAAEAAAEBAAACAQAAAoEAAAMBAAADgQAAAAEE=")
      flat = reshape("in:0", shape=[-1, 8])
      wide = scale(flat, t)
      narrow = dense(wide, w, activation=relu) as head
      y = scale(narrow, s)
      low, top = extremes(flat)
    }
    kernel extremes(x: f32[N, C]) -> (low: f32[N], top: f32[N]) {
      low[n] = min[c < C](x[n, c])
      top[n] = max[c < C](x[n, c])
    }
    """
    path = tenon.write("sub/net.tn", SCALE + graph)
    flat = x.reshape(3, 8)
    expected = np.maximum(flat * np.arange(1, 9, dtype="f4") @ w.T, 0) * np.float32([0.5, -2])
    printed = [tenon("show", path, "--stage", stage, "--dim", "B=3").stdout for stage in STAGES]
    runs = [(path, "--dim", "B=3")] + [(tenon.write(f"{i}.tn", text),) for i, text in enumerate(printed)]
    for file, *options in runs:
        y, top = tenon.run(file, [x], *options, outputs=2)
        assert_same(y, expected)
        assert_same(top, flat.max(axis=1))
    assert re.findall(r"^kernel (\w+)", printed[1], re.M) == ["scale_0", "head", "extremes"]


def test_shared_graph_case(tenon, shared):
    x = np.random.default_rng(0).integers(-128, 128, (16, 64), np.int8)
    wide = x.astype("i4") @ np.load(shared / "cases/graph.w.npy") + np.load(shared / "cases/graph.bias.npy")
    assert_same(tenon.run(shared / "cases/graph.tn", [x]), np.clip(wide >> 9, -128, 127).astype("i1"))


def without_remarks(text):
    """They say what the passes considered, which is less once their choices are in the file."""
    return re.sub(r"(?m)^# (not )?used.*\n", "", text)


@pytest.mark.parametrize("target", ["host", "c"])
@pytest.mark.parametrize("dtype", ["int8", "float32"])
def test_every_stage_builds_to_the_same_results(tenon, dtype, target):
    net = Network(tenon, dtype)
    for stage in STAGES:
        net.check(tenon.write(f"{stage}.tn", net.show(stage, "--target", target)), "--target", target)
    for stage in STAGES[:3]:
        again = tenon("show", f"{stage}.tn", "--stage", stage, "--target", target).stdout
        assert without_remarks(again) == without_remarks((tenon.folder / f"{stage}.tn").read_text())


def test_a_lowered_gather_is_in_bounds_by_its_constant_positions(tenon):
    tenon.write("g.tn", "graph g(x: f32[5]) -> (y: f32[3]) { const at: i32[3] = [4, 0, 2]; y = gather(x, at) }")
    text = tenon("show", "g.tn", "--stage", "lowered", "--target", "c").stdout
    assert tenon.run(tenon.write("low.tn", text), [np.float32([5, 6, 7, 8, 9])], "--target", "c").tolist() == [9, 5, 7]


def test_printed_stage_keeps_the_interface(net, tenon):
    descriptions = []
    for path in (net.path, tenon.write("net.tn", net.show("scheduled"))):
        tenon("build", path, "-o", "out")
        descriptions.append(json.loads((tenon.folder / "out" / "net.json").read_text()))
    for key in ("inputs", "outputs", "workspace_bytes"):
        assert descriptions[0][key] == descriptions[1][key]


@pytest.mark.parametrize("stage", ["graph", "lowered"])
def test_printed_tensors_may_have_the_names_of_a_graphs_words(tenon, stage):
    names = [f'"{name}"' for name in ["x", "const", "as", "quantized", "load", "graph", "sum"]]
    calls = "; ".join(f"{result} = softmax({source})" for source, result in itertools.pairwise(names))
    outputs = ", ".join(f"{name}: f32[4]" for name in names[1:])
    tenon.write("g.tn", f"graph g(x: f32[4]) -> ({outputs}) {{ {calls} }}")
    tenon("build", tenon.write("shown.tn", tenon("show", "g.tn", "--stage", stage).stdout), "-o", "out")
    described = json.loads((tenon.folder / "out/shown.json").read_text())["outputs"]
    assert [f'"{tensor["name"]}"' for tensor in described] == names[1:]


def test_schedules_by_name_and_by_pattern(net):
    options = net.overlay('schedule conv_1 { unroll(r) }\nschedule "conv*" { oo, oi = split(o, 3) }')
    text = net.show("scheduled", *options)
    assert "split(o, 3)" in block(text, "schedule", "conv_0")
    assert block(text, "schedule", "conv_1") == "schedule conv_1 {\n  unroll(r)\n}\n"
    assert "add_0" not in text
    net.check(net.path, *options)


def test_scheduling_a_fused_layer_keeps_it_apart(net):
    options = net.overlay("schedule add_0 { unroll(k) }")
    assert "kernel add_0" in net.show("loops", *options)
    net.check(net.path, *options)


@pytest.mark.parametrize("schedule", ["", "schedule mine { unroll(s) }"])
@pytest.mark.parametrize(("dtype", "data", "total"), [("int8", "i8", "i32"), ("float32", "f32", "f32")])
def test_kernel_for_the_sum_keeps_the_epilogue(tenon, dtype, data, total, schedule):
    net = Network(tenon, dtype)
    kernel = CONV_SUM.replace("DATA", data).replace("WEIGHT", data).replace("SUM", total)
    options = net.overlay(kernel + schedule)
    net.check(net.path, *options)
    for stage in ("graph", "scheduled"):
        net.check(tenon.write("printed.tn", net.show(stage, *options)))
    doubled = net.overlay(kernel.replace("= sum", "= 2 * sum") + schedule)
    assert not np.array_equal(tenon.run(net.path, net.inputs, *doubled), net.expected)
    if not schedule:
        assert "differs from the layer `conv_0`" in tenon("verify", net.path, *doubled, status=1).stderr
        tenon("verify", net.path, *net.overlay(kernel))


def test_verify_finds_a_dropped_residual(tenon):
    graph = "graph g(x: f32[2, 3], s: f32[3]) -> (y: f32[2, 3]) { t = scale(x, s); y = add(t, x) }"
    path = tenon.write("g.tn", SCALE + graph)
    kernel = (
        "kernel mine(x: f32[2, 3], s: f32[3], skip: f32[2, 3]) -> (y: f32[2, 3]) whole { y[i, j] = x[i, j] * s[j]%s }"
        " replace scale with mine"
    )
    tenon("verify", path, "--with", tenon.write("mine.tn", kernel % " + skip[i, j]"))
    message = tenon("verify", path, "--with", tenon.write("mine.tn", kernel % ""), status=1).stderr
    assert "differs from the layer `scale` that it replaces" in message and "6 of 6 elements differ" in message


def test_a_replacement_is_verified_on_the_given_inputs(tenon):
    graph = "graph g(x: f32[2, 3], s: f32[3]) -> (y: f32[2, 3]) { y = scale(x, s) }"
    mine = tenon.write("mine.tn", SCALE.replace("x[n, c] *", "abs(x[n, c]) *"))
    np.save(tenon.folder / "x.npy", np.ones((2, 2, 3), "f4"))
    np.save(tenon.folder / "s.npy", np.ones(3, "f4"))
    tenon("verify", tenon.write("g.tn", SCALE + graph), "--with", mine, "--input", "x.npy", "--input", "s.npy")
    tenon("verify", "g.tn", "--with", mine, status=1)


def test_own_instruction_inside_a_model(net, tenon):
    options = net.overlay("""
    instr dot8(total: i32[1], a: i8[8], b: i8[8]) {
      does { for k < 8 { total[0] += i32(a[k]) * i32(b[k]) } }
      declare "void my_dot(int32_t *, const int8_t *, const int8_t *);"
      emit "my_dot({total}, {a}, {b});"
    }
    kernel dense_0(x: i8[M, K], w: i8[N, K], bias: i32[N]) -> (y: i32[M, N]) {
      y[i, j] = bias[j] + sum[k < K](i32(x[i, k]) * i32(w[j, k]))
    }
    schedule dense_0 { tensorize(k, dot8) }
    """)
    code = "#include <stdint.h>\nvoid my_dot(int32_t *t, const int8_t *a, const int8_t *b)\n"
    link = tenon.write("dot.c", code + "{ for (int k = 0; k < 8; k++) *t += a[k] * b[k]; }\n")
    net.check(net.path, *options, "--link", link)
    tenon("build", net.path, "-o", "out", *options)
    assert "my_dot(" in (tenon.folder / "out" / "net.c").read_text()


@pytest.mark.parametrize("target", ["host", "c"])
@pytest.mark.parametrize("layer", ["conv_0", "conv_1", "mean_0"])
def test_printed_kernel_replaces_its_layer(net, layer, target):
    kernel = block(net.show("loops", "--target", target), "kernel", layer)
    net.check(net.path, *net.overlay(kernel + f"schedule {layer} {{ }}"), "--target", target)


def test_printed_kernel_includes_its_fused_requantisation(tenon):
    model = Model("int8")
    y = model.call("QUANTIZE", [model.conv(model.input([1, 4, 4, 3]), [5, 3, 3, 3])], model.activation())
    content, inputs = model.bytes(y), model.random_inputs()
    (tenon.folder / "net.tflite").write_bytes(content)
    text = tenon("show", "net.tflite", "--stage", "loops").stdout
    assert "quantize_0" not in text
    mine = tenon.write("mine.tn", block(text, "kernel", "conv_0"))
    assert_same(tenon.run("net.tflite", inputs, "--with", mine), reference(content, inputs)[0])


def test_replacing_an_own_kernel_keeps_the_layers_after_it(tenon):
    graph = "graph g(x: f32[2, 3], s: f32[3]) -> (y: f32[2, 3]) { t = scale(x, s); y = less(t) }"
    less = "kernel less(x: f32[2, 3]) -> (y: f32[2, 3]) { y[i, j] = x[i, j] - 1 }\n"
    mine = tenon.write("mine.tn", SCALE.replace("* s[c]", "+ s[c]"))
    x, s = np.arange(6, dtype="f4").reshape(2, 3), np.float32([2, 3, 4])
    assert_same(tenon.run(tenon.write("g.tn", SCALE + less + graph), [x, s], "--with", mine), x + s - 1)


@pytest.mark.parametrize("call", ["scale(x, s)", "dense(x, w, s)", "add(x, x)"])
def test_fused_layer_runs_once_after_any_replacement(tenon, call):
    less = "kernel less(x: f32[2, 3]) -> (y: f32[2, 3]) { y[i, j] = x[i, j] - 1 }\n"
    graph = f"graph g(x: f32[2, 3], w: f32[3, 3], s: f32[3]) -> (y: f32[2, 3]) {{ t = {call} as first; y = less(t) }}"
    path = tenon.write("g.tn", SCALE + less + graph)
    x, w, s = np.arange(6, dtype="f4").reshape(2, 3), np.eye(3, dtype="f4"), np.float32([2, 3, 4])
    expected = {"scale": x * s, "dense": x + s, "add": x + x}[call.split("(")[0]] - 1
    printed = tenon.write("printed.tn", tenon("show", path, "--stage", "scheduled").stdout)
    copy = block(tenon("show", path, "--stage", "loops").stdout, "kernel", "first")
    for model in (path, printed):
        assert_same(tenon.run(model, [x, w, s], "--with", tenon.write("mine.tn", copy)), expected)
    part = copy.replace(" whole", "").replace(" - 1.0", "")
    assert_same(tenon.run(path, [x, w, s], "--with", tenon.write("mine.tn", part)), expected)
    bare = copy.replace(" whole", "")
    edited = bare.replace(" - 1.0", " - 2.0")
    for twice, advice in (bare, "write `whole`"), (edited, "write `whole`"), (copy + "schedule less {}", "overrides"):
        message = tenon("build", path, "--with", tenon.write("mine.tn", twice), "-o", "out", status=1).stderr
        assert "the layer `less` too, which would run twice" in message and advice in message


@pytest.mark.parametrize(
    ("overlay", "phrases"),
    [
        ('schedule "cnov*" { }', ["mine.tn:1:10", "matches no layer", "conv_0, conv_1, add_0, depthwise_0"]),
        ("kernel conv_7(x: i8) -> (y: i8) { y = x }", ["`conv_7` matches no layer"]),
        ("kernel dense_0(x: i8) -> (y: i8) { y = x }", ["cannot replace", "(i8[1, 8], i8[20, 8]) -> (i32[1, 20])"]),
        ("replace conv_0 with absent", ["no kernel `absent`"]),
        ('schedule "d*" { unroll(r) }', ["mine.tn:1", "in the layer `dense_0`"]),
        ("graph g(x: i8) -> (y: i8) { }", ["cannot hold a graph"]),
        ("kernel dense_0(x: i8[1, 8], w: i8[20, 8]) -> (y: i32[1, 20]) { y[i, j] = i32(x[i, j]) }", ["x[0, 8]"]),
    ],
)
def test_bad_overlay(net, overlay, phrases):
    message = net.show("scheduled", *net.overlay(overlay), status=1)
    for phrase in phrases:
        assert phrase in message
