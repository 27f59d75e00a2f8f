"""The importers. The library reads the model, and the module holds the graph that it prints."""

import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ..._compiled import Compiled
from ..._errors import ArgumentError, Error
from ..._library import choose
from .._coverage import only_defaults
from .._expressions import Imported, TensorType, TupleType, Var
from ..ir import IRModule

Shapes = Mapping[str, Sequence[int]]


def _read(data: bytes, file_name: str, dims: Mapping[str, int]) -> Compiled:
    with tempfile.TemporaryDirectory(prefix="tenon-") as folder:
        Path(folder, file_name).write_bytes(data)
        try:
            return Compiled(Path(folder, file_name), None, {"target": "c", "dims": dims}, "graph")
        except Error as error:
            raise Error(error.reason.replace(f"{folder}/", "")) from None


def _module(graph: Compiled, shapes: Shapes, dtypes: Mapping[str, str]) -> tuple[IRModule, dict[str, Any]]:
    inputs = {tensor.name: TensorType(tensor.shape, tensor.dtype) for tensor in graph.inputs}
    for name in (*shapes, *dtypes):
        actual = inputs[choose("input", name, inputs)]
        wanted = TensorType(shapes.get(name, actual.shape), dtypes.get(name, actual.dtype))
        if wanted != actual:
            raise ArgumentError(f"the model's input `{name}` is {actual}, not {wanted}")
    outputs = [TensorType(tensor.shape, tensor.dtype) for tensor in graph.outputs]
    main = Imported(
        graph.text(), [Var(*item) for item in inputs.items()], outputs[0] if len(outputs) == 1 else TupleType(outputs)
    )
    return IRModule({"main": main}), {}


def from_tflite(
    model: Any, shape_dict: Shapes | None = None, dtype_dict: Mapping[str, str] | None = None, op_converter: Any = None
) -> tuple[IRModule, dict[str, Any]]:
    """`model` is the parsed flatbuffer, or the file's bytes."""
    only_defaults("from_tflite", op_converter=op_converter)
    data = model._tab.Bytes if hasattr(model, "_tab") else model
    if not isinstance(data, bytes | bytearray | memoryview):
        raise ArgumentError("from_tflite takes tflite.Model.GetRootAsModel(data, 0), or the file's bytes")
    graph, shapes = _read(bytes(data), "model.tflite", {}), shape_dict or {}
    dims = {
        f"axis{axis}" if axis else "batch": wanted
        for tensor in graph.inputs
        for axis, (size, wanted) in enumerate(zip(tensor.shape, shapes.get(tensor.name, ()), strict=False))
        if size != wanted
    }
    return _module(_read(bytes(data), "model.tflite", dims) if dims else graph, shapes, dtype_dict or {})


def from_onnx(
    model: Any,
    shape: Shapes | None = None,
    dtype: str | Mapping[str, str] = "float32",
    opset: int | None = None,
    freeze_params: bool = True,
    convert_config: Any = None,
) -> tuple[IRModule, dict[str, Any]]:
    """`model` is an onnx.ModelProto. As in TVM, a lone `dtype` yields to the types that the model declares."""
    if not hasattr(model, "SerializeToString"):
        raise ArgumentError("from_onnx takes an onnx.ModelProto, such as onnx.load returns")
    own_opsets = [item.version for item in model.opset_import]
    only_defaults("from_onnx", convert_config=convert_config, opset=opset not in own_opsets and opset)
    dims = {
        dimension.dim_param: size
        for tensor in model.graph.input
        for dimension, size in zip(tensor.type.tensor_type.shape.dim, (shape or {}).get(tensor.name, ()), strict=False)
        if dimension.dim_param
    }
    graph = _read(model.SerializeToString(), "model.onnx", dims)
    return _module(graph, shape or {}, {} if isinstance(dtype, str) else dtype)


__all__ = ["from_onnx", "from_tflite"]
