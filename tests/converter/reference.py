"""The answers of LiteRT's reference kernels, with fully-connected layers rounded as TFLite Micro rounds them."""

import copy

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

from scripts.litert import LiteRt
from scripts.tflite_writer import table

from .micro import store_inputs

CODES = schema.BuiltinOperator


class Editor:
    def __init__(self, model, graph):
        self.model, self.graph = model, graph

    def tensor(self, like, shape, data=None):
        tensor = copy.deepcopy(self.graph.tensors[like])
        tensor.shape, tensor.shapeSignature = list(shape), None
        if data is not None:
            tensor.type, tensor.quantization = getattr(schema.TensorType, data.dtype.name.upper()), None
            tensor.buffer = len(self.model.buffers)
            self.model.buffers.append(table("Buffer", data=data.view(np.uint8)))
        self.graph.tensors.append(tensor)
        return len(self.graph.tensors) - 1

    def operator(self, code, inputs, output, **fields):
        self.model.operatorCodes.append(table("OperatorCode", builtinCode=code, deprecatedBuiltinCode=code))
        position = len(self.model.operatorCodes) - 1
        return table("Operator", opcodeIndex=position, inputs=inputs, outputs=[output], **fields)

    def reshape(self, source, target):
        shape = np.array(self.graph.tensors[target].shape, np.int32)
        return self.operator(CODES.RESHAPE, [source, self.tensor(source, shape.shape, shape)], target)

    def as_convolution(self, dense):
        """LiteRT 2 rounds a quantised fully-connected layer once. Its 1x1 convolution still rounds twice."""
        tensors = self.graph.tensors
        x, w, bias = [*dense.inputs, -1][:3]
        outputs, width = tensors[w].shape
        rows = int(np.prod(tensors[x].shape)) // width
        image, taps = self.tensor(x, [rows, 1, 1, width]), self.tensor(w, [outputs, 1, 1, width])
        result = self.tensor(dense.outputs[0], [rows, 1, 1, outputs])
        if len(tensors[w].quantization.scale) == 1:  # then the product of the scales is an f32
            tensors[taps].quantization.scale = tensors[w].quantization.scale * tensors[x].quantization.scale
            tensors[image].quantization.scale = [1.0]
        if bias < 0:
            wide = np.int64 if tensors[x].type == schema.TensorType.INT16 else np.int32
            bias = self.tensor(x, [outputs], np.zeros(outputs, wide))
        activation = dense.builtinOptions.fusedActivationFunction
        options = table("Conv2DOptions", strideW=1, strideH=1, fusedActivationFunction=activation)
        kind = schema.BuiltinOptions.Conv2DOptions
        conv = self.operator(
            CODES.CONV_2D, [image, taps, bias], result, builtinOptionsType=kind, builtinOptions=options
        )
        before = [] if self.model.buffers[tensors[w].buffer].data is not None else [self.reshape(w, taps)]
        return [*before, self.reshape(x, image), conv, self.reshape(result, dense.outputs[0])]

    def in_steps(self, squared_difference):
        """The converter writes it for 16 bits, which only TFLite Micro has. These are its steps."""
        tensors, sources, result = self.graph.tensors, squared_difference.inputs, squared_difference.outputs[0]
        a, b, difference = (self.tensor(result, tensors[like].shape) for like in [*sources, result])
        for step in a, b, difference:
            tensors[step].quantization.scale = [2 * max(tensors[source].quantization.scale[0] for source in sources)]
        return [
            self.operator(CODES.QUANTIZE, [sources[0]], a),
            self.operator(CODES.QUANTIZE, [sources[1]], b),
            self.operator(
                CODES.SUB,
                [a, b],
                difference,
                builtinOptionsType=schema.BuiltinOptions.SubOptions,
                builtinOptions=table("SubOptions", potScaleInt16=False),
            ),
            self.operator(CODES.MUL, [difference, difference], result),
        ]

    def replacement(self, operator):
        code = self.model.operatorCodes[operator.opcodeIndex].builtinCode
        if code == CODES.FULLY_CONNECTED and self.graph.tensors[operator.inputs[0]].type != schema.TensorType.FLOAT32:
            return self.as_convolution(operator)
        if code == CODES.SQUARED_DIFFERENCE and self.graph.tensors[operator.inputs[0]].type == schema.TensorType.INT16:
            return self.in_steps(operator)
        return [operator]


def oracle_for(content):
    """The list of reference kernels lacks the latest versions of some operators, though their code has them."""
    model = schema.ModelT.InitFromPackedBuf(content, 0)
    for graph in model.subgraphs:
        editor = Editor(model, graph)
        graph.operators = [new for old in graph.operators or [] for new in editor.replacement(old)]
    for code in model.operatorCodes:
        code.version = 2 if code.builtinCode == CODES.BROADCAST_TO else 1
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
    return LiteRt(bytes(builder.Output()), reference=True)


def answer(path):
    inputs = store_inputs(path, schema.ModelT.InitFromPackedBuf(path.read_bytes(), 0).subgraphs[0])
    oracle = oracle_for(path.read_bytes())
    outputs = [oracle.run(*case) for case in zip(*inputs, strict=True)]
    np.savez(path.with_suffix(".outputs.npz"), *map(np.stack, zip(*outputs, strict=True)))
