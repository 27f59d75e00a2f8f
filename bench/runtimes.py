"""The peers for a whole model. They are called from Python, so the time of a model with no work in it is taken off."""

from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper

from bench.common import Bench, timed_in_python
from bench.contest import Arrays, Case, Entry
from scripts.litert import LiteRt
from scripts.onnx_tools import runtime_session
from scripts.tflite_writer import ModelWriter

IDLE_INPUTS: Arrays = [np.zeros(1, np.float32)]


def idle_onnx(bench: Bench) -> Path:
    x, y = (helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [1]) for name in "xy")
    graph = helper.make_graph([helper.make_node("Relu", ["x"], ["y"])], "idle", [x], [y])
    path = bench.folder / "idle.onnx"
    onnx.save(helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)]), path)
    return path


def litert(_: Bench, case: Case) -> Entry:
    writer = ModelWriter(np.float32)
    writer.inputs = [writer.tensor([1])]
    idle = LiteRt(writer.bytes(writer.call("NEG", writer.inputs, writer.tensor([1]))), reference=True)
    idle.run(*IDLE_INPUTS)
    model = LiteRt(case.file.read_bytes(), reference=False)
    outputs = model.run(*case.inputs)
    if not model.is_delegated():
        raise ValueError(f"it does not use XNNPACK for {case.name}")
    return Entry(model.time_calls, lambda: outputs, [version("ai-edge-litert"), "XNNPACK"], idle.time_calls)


def onnx_runtime(bench: Bench, case: Case) -> Entry:
    def load(path: Path, inputs: Arrays, threads: int) -> Any:
        session = runtime_session(path, threads)
        feed = {port.name: array for port, array in zip(session.get_inputs(), inputs, strict=True)}
        return lambda: session.run(None, feed)

    infer, idle = load(case.file, case.inputs, case.threads), load(idle_onnx(bench), IDLE_INPUTS, 1)
    return Entry(timed_in_python(infer), infer, [version("onnxruntime"), "all optimisations"], timed_in_python(idle))


def openvino(bench: Bench, case: Case) -> Entry:
    import openvino

    def load(path: Path, inputs: Arrays, threads: int) -> Any:
        # Left to itself it computes in bf16 where it can, and quantises the inputs of some products.
        settings = {"INFERENCE_PRECISION_HINT": "f32", "DYNAMIC_QUANTIZATION_GROUP_SIZE": 0}
        settings |= {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_NUM_THREADS": threads}
        request = openvino.Core().compile_model(str(path), "CPU", settings).create_infer_request()
        request.infer(inputs)
        return request

    def timed(request: Any) -> Any:
        return timed_in_python(lambda: request.infer(share_outputs=True))

    request, idle = load(case.file, case.inputs, case.threads), load(idle_onnx(bench), IDLE_INPUTS, 1)
    steps = request.get_compiled_model().get_runtime_model().get_ops()
    kernels = {step.get_rt_info()["primitiveType"].astype(str) for step in steps}
    widest = next((name for name in ("amx", "avx512", "avx2") if any(name in kernel for kernel in kernels)), "generic")
    about = [version("openvino"), "held to f32", f"its {widest} kernels"]
    return Entry(timed(request), lambda: [tensor.data for tensor in request.output_tensors], about, timed(idle))
