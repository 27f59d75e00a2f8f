"""Writes TFLite models through LiteRT's bindings for their schema."""

from collections.abc import Sequence
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from numpy.typing import ArrayLike, DTypeLike

# The tables of options whose names do not follow from their operators'.
OPTIONS = {
    "AVERAGE_POOL_2D": "Pool2D",
    "BATCH_MATMUL": "BatchMatMul",
    "CONV_3D_TRANSPOSE": "Conv3D",
    "L2_NORMALIZATION": "L2Norm",
    "L2_POOL_2D": "Pool2D",
    "MAX_POOL_2D": "Pool2D",
    "SVDF": "SVDF",
    "UNIDIRECTIONAL_SEQUENCE_LSTM": "UnidirectionalSequenceLSTM",
} | dict.fromkeys(["MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN", "REDUCE_PROD", "REDUCE_ANY", "REDUCE_ALL"], "Reducer")


def table(name: str, /, **fields: object) -> Any:
    result = getattr(schema, name + "T")()
    for field, value in fields.items():
        assert hasattr(result, field), field
        setattr(result, field, value)
    return result


class ModelWriter:
    """Add tensors, list the inputs, and call operators in their order. A tensor is known by its number."""

    def __init__(self, dtype: DTypeLike) -> None:
        self.dtype = np.dtype(dtype)
        self.inputs: list[int] = []
        self.tensors: list[Any] = []
        self.operators: list[Any] = []
        self.codes: list[Any] = []
        self.buffers = [table("Buffer")]
        self.subgraphs: list[Any] = []  # those after the first
        self.signatures: list[Any] = []

    def tensor(
        self,
        shape: Sequence[int] = (),
        dtype: DTypeLike | None = None,
        scale: ArrayLike | None = None,
        zero_point: int = 0,
        axis: int = 0,
        data: ArrayLike | None = None,
        name: str | None = None,
    ) -> int:
        """`scale` is one value, or one for each position along `axis`."""
        dtype = np.dtype(dtype or self.dtype)
        tensor = table("Tensor", name=name or f"net/tensor;{len(self.tensors)}:0", shape=list(shape))
        tensor.type = getattr(schema.TensorType, dtype.name.upper())
        if scale is not None:
            scales = np.ravel(scale).astype(np.float32).tolist()
            zero_points = [int(zero_point)] * len(scales)
            tensor.quantization = table(
                "QuantizationParameters", scale=scales, zeroPoint=zero_points, quantizedDimension=axis
            )
        if data is not None:
            tensor.buffer = len(self.buffers)
            self.buffers.append(table("Buffer", data=np.frombuffer(np.asarray(data, dtype).tobytes(), np.uint8)))
        self.tensors.append(tensor)
        return len(self.tensors) - 1

    def call(self, name: str, inputs: Sequence[int], output: int, custom: str | None = None, **options: Any) -> int:
        """Names are the schema's: `call("SOFTMAX", [x], y, beta=1.0)`. `activation` and `padding` take words.

        An `output` of -1 is none."""
        code = getattr(schema.BuiltinOperator, name)
        self.codes.append(
            table("OperatorCode", builtinCode=code, deprecatedBuiltinCode=min(code, 127), customCode=custom)
        )
        self.codes[-1].version = 2 if name == "BROADCAST_TO" else 1  # it has no first version
        operator = table(
            "Operator", opcodeIndex=len(self.codes) - 1, inputs=inputs, outputs=[output] if output >= 0 else []
        )
        if "activation" in options:
            options["fusedActivationFunction"] = getattr(schema.ActivationFunctionType, options.pop("activation"))
        if "padding" in options:
            options["padding"] = getattr(schema.Padding, options["padding"])
        kind = OPTIONS.get(name, name.title().replace("_", "")) + "Options"
        if options or hasattr(schema.BuiltinOptions, kind):
            operator.builtinOptionsType = getattr(schema.BuiltinOptions, kind)
            operator.builtinOptions = table(kind, **options)
        self.operators.append(operator)
        return output

    def bytes(self, *outputs: int) -> bytes:
        graph = table("SubGraph", tensors=self.tensors, inputs=self.inputs, outputs=outputs, operators=self.operators)
        model = table(
            "Model", version=3, operatorCodes=self.codes, subgraphs=[graph, *self.subgraphs], buffers=self.buffers
        )
        model.signatureDefs = self.signatures or None
        builder = flatbuffers.Builder()
        builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
        return bytes(builder.Output())
