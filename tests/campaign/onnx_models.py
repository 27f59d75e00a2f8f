"""Random ONNX models, float and quantised, and ONNX Runtime as their oracle."""

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

from tests.campaign.model import FLOAT_ERROR, MOST_ELEMENTS, Model, float_error, grow, live_nodes, require, within
from tests.campaign.onnx_layers import LAYERS, PRODUCTS

OPSET = 22
OPSETS = [helper.make_opsetid("", OPSET), helper.make_opsetid("com.microsoft", 1)]

# The operators that have a quantised form, and its domain.
LINEAR_FORMS = {"Conv": "", "MatMul": ""}
LINEAR_FORMS |= dict.fromkeys(["Add", "Mul", "Sigmoid", "LeakyRelu", "GlobalAveragePool"], "com.microsoft")


def run_as_defined(content, feeds):
    """Without the runtime's own fusions and integer kernels."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])
    return session.run(None, {port.name: feeds[port.name] for port in session.get_inputs()})


class FloatGraph:
    """A tensor is known by its name. Those in `exact` have no rounding error."""

    def __init__(self, rng):
        self.nodes, self.constants, self.feeds, self.types, self.shapes = [], {}, {}, {}, {}
        self.exact, self.outputs = set(), []
        self.shares_constants = rng.chance(0.6)
        self.readable = [self.input(rng, rng.shape(channel_axis=1))]

    def declare(self, element_type, shape):
        name = f"t{len(self.types)}"
        self.types[name], self.shapes[name] = helper.make_tensor_type_proto(element_type, shape), list(shape)
        return name

    def constant(self, array):
        tensor = numpy_helper.from_array(np.asarray(array))
        if self.shares_constants:
            for name, other in self.constants.items():
                if (other.raw_data, other.dims, other.data_type) == (tensor.raw_data, tensor.dims, tensor.data_type):
                    return name
        tensor.name = self.declare(tensor.data_type, tensor.dims)
        self.constants[tensor.name] = tensor
        return tensor.name

    def feed(self, array):
        name = self.declare(helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
        self.feeds[name] = array
        return name

    def input(self, rng, shape):
        name = self.feed(rng.values(shape, "float32"))
        self.exact.add(name)
        return name

    def data(self, rng, shape):
        return self.constant(rng.values(shape, "float32") / 2)

    def weights(self, rng, x, shape, axis):
        """Weights, and mostly a bias, that keep the results about as large as the data."""
        weights = rng.values(shape, "float32") / np.float32(2 * np.sqrt(np.prod(shape) / shape[axis]))
        return [weights, rng.values(shape[axis], "float32") / 3][: rng.pick(1, 2, 2, 2)]

    def node(self, operator, *inputs, **attributes):
        """An input that is an array becomes a constant."""
        inputs = [tensor if isinstance(tensor, str) else self.constant(tensor) for tensor in inputs]
        node = helper.make_node(operator, inputs, ["result"], **attributes)
        types = {name: self.types[name] for name in inputs if name}
        data = {name: self.constants[name] for name in inputs if name in self.constants}
        schema = onnx.defs.get_schema(operator, OPSET)
        result = onnx.shape_inference.infer_node_outputs(schema, node, types, data)["result"].tensor_type
        shape = [size.dim_value for size in result.shape.dim]
        require(shape or not any(self.shapes[name] for name in types))
        require(min(shape, default=1) > 0 and np.prod(shape) <= MOST_ELEMENTS)
        node.output[0] = self.declare(result.elem_type, shape)
        self.nodes.append(node)
        return node.output[0]

    def move(self, operator, x, *inputs, **attributes):
        """An operator that only picks elements of `x`."""
        y = self.node(operator, x, *inputs, **attributes)
        if x in self.exact:
            self.exact.add(y)
        return y

    def add_layer(self, layer, rng, x):
        y = layer(self, rng, x)
        self.readable.append(y)
        self.outputs = [*(tensor for tensor in self.outputs if tensor != x or rng.chance(0.1)), y]

    def file(self, nodes, outputs, further_inputs=()):
        """Returns its bytes and the names of its inputs."""
        nodes, needed = live_nodes(nodes, outputs, lambda node: (node.input, node.output))
        inputs = [name for name in [*self.feeds, *further_inputs] if name in needed]
        ports = ([helper.make_value_info(name, self.types[name]) for name in names] for names in (inputs, outputs))
        constants = [tensor for name, tensor in self.constants.items() if name in needed]
        graph = helper.make_graph(nodes, "random", *ports, constants)
        return helper.make_model(graph, opset_imports=OPSETS, ir_version=10).SerializeToString(), inputs

    def oracle(self):
        names = list(dict.fromkeys(self.outputs + self.readable[1:]))
        results = run_as_defined(self.file(self.nodes, names)[0], self.feeds)
        error = float_error(results)
        return lambda _: [within(result, error) for result in results[: len(self.outputs)]]

    def model(self, kind, layers):
        content, inputs = self.file(self.nodes, self.outputs)
        return Model(kind, "model.onnx", content, layers, [self.feeds[name] for name in inputs], self.oracle())


class QuantizedGraph(FloatGraph):
    """Each layer reads floats from DequantizeLinear, and its result goes through QuantizeLinear.

    ONNX defines no integer rounding, so a layer may be one step from its float result. For these steps not to add up,
    each layer that rounds is an output of the model, and the oracle's layers read Tenon's own values."""

    def __init__(self, rng, linear):
        self.dtype = rng.pick(np.int8, np.uint8)
        self.linear = linear  # QLinearConv and its relatives stand for the three nodes
        self.parts = {}  # of a dequantised tensor: its integers, scale and zero point
        self.unrounded = {}  # of an output: its float result, scale and zero point
        self.moved = {}
        super().__init__(rng)

    def quantization(self, rng):
        zero_point = rng.pick(0, -128, rng.randint(-60, 60), rng.randint(-60, 60))
        return np.float32(rng.uniform(0.015, 0.05)), self.dtype(zero_point + 128 * (self.dtype == np.uint8))

    def dequantized(self, *parts, **attributes):
        y = self.node("DequantizeLinear", *parts, **attributes)
        self.parts[y] = parts
        return y

    def input(self, rng, shape):
        quantization = self.quantization(rng)
        if rng.chance(0.3):
            integers = self.node("QuantizeLinear", super().input(rng, shape), *quantization)
        else:
            integers = self.feed(rng.values(shape, self.dtype))
        return self.dequantized(integers, *quantization)

    def data(self, rng, shape):
        return self.dequantized(rng.values(shape, self.dtype), *self.quantization(rng))

    def weights(self, rng, x, shape, axis):
        channels = shape[axis : axis + rng.pick(0, 1)]
        size = 1 / 127 / np.sqrt(np.prod(shape) / shape[axis])
        scale = np.float32(rng.arrays.uniform(0.5, 1.5, channels) * size)
        unsigned = self.dtype == np.uint8 and not channels and rng.chance(0.5)
        zero_point = np.uint8(rng.randint(100, 150)) if unsigned else np.zeros(channels, np.int8)
        weights = self.dequantized(rng.values(shape, zero_point.dtype), scale, zero_point, axis=axis)
        bias = rng.arrays.integers(-3000, 3000, shape[axis], np.int32)
        bias = self.dequantized(bias, scale * self.parts[x][1], np.zeros(channels, np.int32), axis=0)
        return [weights, bias][: rng.pick(1, 2, 2, 2)]

    def move(self, operator, x, *inputs, **attributes):
        y = self.node(operator, x, *inputs, **attributes)
        self.moved[y] = x
        return y

    def add_layer(self, layer, rng, x):
        y = layer(self, rng, x)
        scale, zero_point = self.parts[x][1:] if y in self.moved else self.quantization(rng)
        saturates = y not in self.moved and rng.chance(0.05)  # as if calibrated on results near 0
        if saturates:
            scale *= np.float32(10 ** -rng.uniform(1, 10))
        integers = self.node("QuantizeLinear", y, scale, zero_point)
        self.unrounded[integers] = y, scale, zero_point
        source = self.parts[x][0]
        if source in self.outputs and self.unrounded[source][0] in self.moved:
            self.outputs.remove(source)
        self.outputs.append(integers)
        if not saturates:
            self.readable.append(self.dequantized(integers, scale, zero_point))

    def linear_form(self, node, makers):
        maker = makers.get(node.input[0]) if node.op_type == "QuantizeLinear" else None
        if not maker or maker.op_type not in LINEAR_FORMS or not all(name in self.parts for name in maker.input):
            return node
        operands = [list(makers[name].input) for name in maker.input]
        inputs = [name for names in operands[:2] for name in names] + node.input[1:]
        inputs += [bias[0] for bias in operands[2:]]
        form = helper.make_node("QLinear" + maker.op_type, inputs, node.output, domain=LINEAR_FORMS[maker.op_type])
        form.attribute.extend(maker.attribute)
        return form

    def oracle(self, definitions):
        nodes = [node for node in definitions if node.output[0] not in self.outputs]
        content, _ = self.file(nodes, [self.unrounded[name][0] for name in self.outputs], self.outputs)

        def bounds_of(name, result):
            y, scale, zero_point = self.unrounded[name]
            error, step = (0, 0) if y in self.moved else (FLOAT_ERROR * max(1, np.abs(result).max()), 1)
            limits = np.iinfo(self.dtype).min, np.iinfo(self.dtype).max
            ends = (np.rint((np.float64(result) + side * error) / scale) + side * step for side in (-1, 1))
            return [np.clip(end + zero_point, *limits).astype(self.dtype) for end in ends]

        def bounds(ours):
            results = run_as_defined(content, self.feeds | dict(zip(self.outputs, ours, strict=True)))
            return list(map(bounds_of, self.outputs, results))

        return bounds

    def model(self, kind, layers):
        makers = {node.output[0]: node for node in self.nodes}
        nodes = [self.linear_form(node, makers) for node in self.nodes] if self.linear else self.nodes
        content, inputs = self.file(nodes, self.outputs)
        feeds = [self.feeds[name] for name in inputs]
        return Model(kind, "model.onnx", content, layers, feeds, self.oracle(self.nodes))


def random_model(kind, rng, products):
    """With `products`, most layers are sums of products."""
    graph = FloatGraph(rng) if kind == "onnx-float" else QuantizedGraph(rng, linear=kind == "onnx-qlinear")
    weights = {layer: weight + 8 * products * PRODUCTS.get(layer, 0) for layer, weight in LAYERS.items()}
    return graph.model(kind, grow(graph, rng, weights))
