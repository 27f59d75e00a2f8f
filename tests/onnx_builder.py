"""Small ONNX models, written in ONNX's own text form."""

import numpy as np
import onnx
import onnx.parser
from onnx import numpy_helper

from scripts.onnx_tools import runtime_session


def parse(graph, opset=21, functions="", **constants):
    header = f'<ir_version: 10, opset_import: ["": {opset}, "local": 1, "com.microsoft": 1]>'
    model = onnx.parser.parse_model(f"{header} model {graph} {functions}")
    model.graph.initializer.extend(numpy_helper.from_array(np.asarray(v), name) for name, v in constants.items())
    return model


def save(tenon, graph, *arguments, **constants):
    path = tenon.folder / "model.onnx"
    path.write_bytes(parse(graph, *arguments, **constants).SerializeToString())
    return path


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(np.float32)


def check_against_runtime(tenon, path, inputs, *options):
    session = runtime_session(path)
    expected = session.run(None, {port.name: array for port, array in zip(session.get_inputs(), inputs, strict=True)})
    results = tenon.run(path, inputs, *options, outputs=len(expected))
    for ours, theirs in zip([results] if len(expected) == 1 else results, expected, strict=True):
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=2e-5 * max(1, np.abs(theirs).max()))


def layer_names(tenon, path, *options):
    """Those that are left after fusion."""
    text = tenon("show", path, "--stage", "loops", *options).stdout
    return [line.split()[1].split("(")[0] for line in text.splitlines() if line.startswith("kernel ")]
