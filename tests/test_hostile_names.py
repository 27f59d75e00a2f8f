"""A model file is data: whatever its names say, they stay text."""

import json
import os
import tarfile
from html.parser import HTMLParser

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from scripts.tflite_writer import ModelWriter

# Each would break, or leave a file called `owned`, if it were taken for code of some kind.
NAMES = [
    "*/\n#error owned\n/*",
    "*??/\n/ #error owned",
    "a\\\n#error owned\\",
    '"); owned("',
    '</pre></title></svg><script>owned()</script><img src=x onerror="owned()">',
    "' onmouseover='owned()\" onclick=\"owned()&lt;",
    "$(shell touch owned)`touch owned`; touch owned",
    "../../owned",
    "%n%s%s{x}@NAME@",
    "-owned",
    "NULL",
    "main",
    "int32_t",
    "uintptr_t",
    "memcpy",
    "\u202e\u2028é" + "long" * 400,
]
ONES = np.ones(4, np.float32)


def tflite_model():
    """A chain that adds a constant for each name; every result is an output."""
    writer = ModelWriter(np.float32)
    results = writer.inputs = [writer.tensor([4], name=NAMES[0] + "x")]
    for name in NAMES:
        operands = [results[-1], writer.tensor([4], data=ONES, name="w" + name)]
        results = [*results, writer.call("ADD", operands, writer.tensor([4], name=name))]
    return writer.bytes(*results[1:])


def onnx_model():
    def port(name):
        return helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [4])

    sources = [NAMES[0] + "x", *NAMES]
    nodes = [
        helper.make_node("Add", [source, "w" + name], [name], name=name, doc_string=name)
        for source, name in zip(sources, NAMES, strict=False)
    ]
    weights = [numpy_helper.from_array(ONES, "w" + name) for name in NAMES]
    graph = helper.make_graph(nodes, NAMES[0], [port(sources[0])], [*map(port, NAMES)], weights)
    return helper.make_model(graph, producer_name=NAMES[0], opset_imports=[helper.make_opsetid("", 21)])


def script():
    lines = [f"@T.prim_func\ndef main(x: T.Buffer((4,), 'float32'), y: T.Buffer(({len(NAMES)}, 4), 'float32')):"]
    lines.append(f"    T.func_attr({{'global_symbol': {json.dumps(NAMES[0])}}})")
    for number, name in enumerate(NAMES):
        lines.append(f"    for i in range(4):\n        with T.block({json.dumps(name[:200], ensure_ascii=False)}):")
        lines.append(
            f"            v = T.axis.spatial(4, i)\n            y[{number}, v] = x[v] + T.float32({number + 1})"
        )
    return "\n".join(lines).encode()


MODELS = {
    "tflite": tflite_model,
    "onnx": lambda: onnx_model().SerializeToString(),
    "py": script,
    "bytes.onnx": lambda: onnx_model().SerializeToString().replace("é".encode(), b"\xff\xc0"),
}


class Markup(HTMLParser):
    def handle_starttag(self, tag, attributes):
        assert tag not in ("script", "img") and not any(name.startswith("on") for name, _ in attributes)


@pytest.mark.parametrize("kind", MODELS)
def test_names_stay_text_everywhere(tenon, kind):
    model = tenon.folder / f"-*; touch owned #<img>.{kind}"
    model.write_bytes(MODELS[kind]())
    np.save(tenon.folder / "x.npy", 0 * ONES)

    tenon("run", model, "--target", "c", "--input", "x.npy", "--output", "y.npz")
    with np.load(tenon.folder / "y.npz") as outputs:
        assert np.ravel([*outputs.values()])[::4].tolist() == list(range(1, len(NAMES) + 1))
        assert not any(name.startswith("..") for name in outputs)

    target = "c -executor=aot -interface-api=c -unpacked-api=1"
    tenon("build", model, "-o", "out", "--name", "m", "--target", target, "--emit", "mlf", "--project", "cmake")
    for source in (tenon.folder / "out").glob("*.[ch]"):
        tenon.tool("cc", "-std=c11", "-trigraphs", "-Wall", "-Werror", "-fsyntax-only", "-xc", source)
    described = json.loads((tenon.folder / "out/m.json").read_text())["outputs"]
    assert kind == "py" or [tensor["name"] for tensor in described][3:-1] == NAMES[3:-1]
    with tarfile.open(tenon.folder / "out/m.tar") as archive:
        assert not any("owned" in name for name in archive.getnames())
        assert "m" in json.load(archive.extractfile("./metadata.json"))["modules"]
    assert "kernels" in json.loads(tenon("bench", model, "--target", "c", "--seconds", 0, "--json").stdout)

    tenon("report", model, "--target", "c", "--seconds", 0, "-o", "page.html")
    Markup().feed((tenon.folder / "page.html").read_text())

    printed = tenon.write("shown.tn", tenon("show", model, "--stage", "graph").stdout)
    assert "\ninstr " not in tenon("show", printed, "--stage", "graph").stdout
    assert not list(tenon.folder.rglob("owned"))


def save_with_data(tenon, location):
    model = onnx_model()
    weight = model.graph.initializer[0]
    onnx.external_data_helper.set_external_data(weight, location)
    weight.ClearField("raw_data")
    (tenon.folder / "models").mkdir(exist_ok=True)
    (tenon.folder / "models/m.onnx").write_bytes(model.SerializeToString())


def test_external_data_stays_within_the_models_folder(tenon):
    ONES.tofile(tenon.folder / "private")
    for location in ["../private", str(tenon.folder / "private"), "link"]:
        save_with_data(tenon, location)
        (tenon.folder / "models/link").unlink(missing_ok=True)
        (tenon.folder / "models/link").symlink_to("../private")
        assert "only files inside the model's folder" in tenon("show", "models/m.onnx", status=1).stderr


@pytest.mark.parametrize(
    "name", ["w;touch owned", "$(shell touch owned).w", "w\n\ttouch owned\n", "a=b|c %d\\", "$w(1) [2]: #3*", "w &"]
)
def test_a_dependency_file_runs_nothing(tenon, name):
    save_with_data(tenon, name)
    data = tenon.folder / "models" / name
    ONES.tofile(data)
    build = f"{tenon.path} build models/m.onnx --target c -o out --depfile m.d"
    tenon.write("Makefile", f"out/m.c:\n\t{build}\n-include m.d\n")
    assert build in tenon.tool("make")
    assert build not in tenon.tool("make")
    os.utime(data, (time := data.stat().st_mtime + 3600, time))
    assert build in tenon.tool("make")
    assert not (tenon.folder / "owned").exists()


def test_text_that_carries_c_does_not_pass_for_a_model(tenon):
    text = """instr keep(y: f32[4], x: f32[4]) { does { y[i] = x[i] }  emit "memcpy({y}, {x}, 16);" }
        kernel k(a: f32[4]) -> (b: f32[4]) { b[i] = a[i] }"""
    for name in ["m.onnx", "M.TFLITE", "m.txt"]:
        assert "carries C" in tenon("run", tenon.write(name, text), status=1).stderr
    tenon("show", tenon.write("m.tn", text))


def test_text_that_loads_files_does_not_pass_for_a_model(tenon):
    np.save(tenon.folder / "private.npy", ONES)
    graph = "graph g(x: f32[4], w: f32[4]) -> (y: f32[4]) { %s }"
    tenon.write("m.onnx", graph % 'const c = load("private.npy")  y = add(x, c)')
    assert "loads other files" in tenon("show", "m.onnx", status=1).stderr
    tenon("show", tenon.write("m.onnx", graph % "y = add(x, w)"), "--const", "w=private.npy")
