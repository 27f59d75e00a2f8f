"""A Relay function becomes a graph of .tn: a kernel for each operator, which Tenon then fuses and schedules.

Under a ScheduleFnDatabase, each operator is first offered with the elementwise ones after it, as TVM's tasks are."""

from __future__ import annotations

import collections
import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from .._errors import ArgumentError, Error
from .._library import choose
from ..definition import Tensor, placeholder
from ..expression import Names
from . import _expressions as relay
from ._expressions import Expr, Function, Op, TensorType
from ._program import Program, Value, constant
from .te.lowering import create_prim_func
from .tir.function import PrimFunc, bound_to

_LONGEST_PRINTED_CONSTANT = 100


class Tasks:
    """Those of one build. `offer` gives the user's schedule for one, or None."""

    def __init__(self, offer: Callable[[str, PrimFunc], PrimFunc | None], links_constants: bool):
        self.offer, self.links_constants, self._names = offer, links_constants, Names()

    def name(self, operators: str) -> str:
        return self._names.claim(f"fused_{operators}")


@dataclasses.dataclass(eq=False)
class Node:
    callee: Op | PrimFunc
    name: str
    arguments: list[Any]  # values, or tuples of them
    attributes: Mapping[str, Any]
    results: list[Value]

    @property
    def pattern(self) -> str:
        return self.callee.pattern if isinstance(self.callee, Op) else "kernel"

    def define(self, tensors: Mapping[Value, Tensor]) -> Tensor:
        assert isinstance(self.callee, Op) and self.callee.define
        operands = ([tensors[v] for v in arg] if isinstance(arg, tuple) else tensors[arg] for arg in self.arguments)
        result: Tensor = self.callee.define(*operands, **self.attributes)
        return result


def _flat(thing: Any) -> Iterator[Value]:
    if isinstance(thing, Value):
        yield thing
    else:
        for part in thing:
            yield from _flat(part)


def _type(thing: Any) -> Any:
    return thing.type if isinstance(thing, Value) else relay.TupleType([*map(_type, thing)])


def _placeholder(value: Value, name: str) -> Tensor:
    return placeholder(value.type.shape, value.type.dtype, name)


class Graph:
    def __init__(self, functions: Mapping[str, Any], function: Function, params: Mapping[str, Any]):
        self._functions, self.nodes, self._under_way = functions, list[Node](), list[Function]()
        names = [parameter.name_hint for parameter in function.params]
        if len({*names}) < len(names):
            raise ArgumentError(f"the function's parameters need distinct names: {', '.join(names)}")
        for name in params.keys() - {*names}:
            raise ArgumentError(f"`params` has `{name}`, but the function's parameters are: {', '.join(names)}")
        values = [self._parameter(parameter, params) for parameter in function.params]
        self.inputs = [value for value in values if value.data is None]
        self.result = self._apply(function, values)

    @staticmethod
    def _parameter(parameter: relay.Var, params: Mapping[str, Any]) -> Value:
        name, type = parameter.name_hint, parameter.type_annotation
        if name in params:
            return constant(name, np.asarray(params[name]))
        if not isinstance(type, TensorType) or not all(isinstance(size, int) for size in type.shape):
            raise ArgumentError(f"`{name}` needs a tensor type with a constant shape, or a value in `params`")
        return Value(name, type)

    def _apply(self, function: Function, arguments: Sequence[Any]) -> Any:
        if function in self._under_way or len(arguments) != len(function.params):
            raise ArgumentError("a function is called from inside itself, or with the wrong number of arguments")
        self._under_way.append(function)
        values: dict[Expr, Any] = dict(zip(function.params, arguments, strict=True))
        for expr in relay.in_order(function.body):
            if expr not in values:
                values[expr] = self._evaluate(expr, [values[part] for part in expr.parts()])
            if isinstance(expr, relay.Var):
                _check_type(f"`{expr.name_hint}`", expr.type_annotation, values[expr])
        _check_type("the function's result", function.ret_type, values[function.body])
        return values[self._under_way.pop().body]

    def _evaluate(self, expr: Expr, parts: list[Any]) -> Any:
        if isinstance(expr, relay.Constant):
            return constant("constant", expr.data)
        if isinstance(expr, relay.Tuple):
            return tuple(parts)
        if isinstance(expr, relay.TupleGetItem):
            if not isinstance(parts[0], tuple) or not 0 <= expr.index < len(parts[0]):
                raise ArgumentError(f"{_type(parts[0])} has no item {expr.index}")
            return parts[0][expr.index]
        if isinstance(expr, relay.Let | relay.Var) and parts:
            return parts[0]
        if not isinstance(expr, relay.Call):
            what = f"`{expr.name_hint}`" if isinstance(expr, relay.Var) else "a function"
            raise ArgumentError(f"{what} is used as a value, but is not among the function's parameters")
        try:
            return self._call(expr, parts)
        except Error as error:
            error.site = expr.site
            raise

    def _call(self, call: relay.Call, arguments: list[Any]) -> Any:
        callee: Any = call.op
        if isinstance(callee, relay.GlobalVar):
            callee = self._functions[choose("function", callee.name_hint, self._functions)]
        if isinstance(callee, Function):
            return self._apply(callee, arguments)
        if isinstance(callee, PrimFunc) and isinstance(call.op, relay.GlobalVar):
            return self.call_kernel(call.op.name_hint, callee, [*_flat(arguments)])
        if not isinstance(callee, Op):
            raise ArgumentError("a graph can call operators, Relay functions, and kernels by their GlobalVar")
        node = Node(callee, callee.name.replace(".", "_"), arguments, call.attrs, [])
        try:
            tensor = node.define({value: _placeholder(value, value.name) for value in _flat(arguments)})
        except ArgumentError as error:
            raise ArgumentError(f"relay.{callee.name}: {error.reason}") from None
        node.results = [Value(node.name, TensorType(tensor.shape, tensor.dtype))]
        self.nodes.append(node)
        return node.results[0]

    def call_kernel(self, name: str, kernel: PrimFunc, arguments: list[Value]) -> Any:
        inputs = kernel.inputs
        if len(arguments) != len(inputs):
            raise ArgumentError(f"`{name}` takes {len(inputs)} inputs, but is given {len(arguments)}")
        kernel = bound_to(kernel, [value.type.shape for value in arguments])
        for buffer, value in zip(kernel.inputs, arguments, strict=True):
            if value.type != (wanted := TensorType(buffer.shape, buffer.dtype)):
                raise ArgumentError(f"`{name}` takes {wanted} for `{buffer.name}`, but `{value.name}` is {value.type}")
        results = [Value(buffer.name, TensorType(buffer.shape, buffer.dtype)) for buffer in kernel.signature[1]]
        self.nodes.append(Node(kernel, name, arguments, {}, results))
        return results[0] if len(results) == 1 else tuple(results)

    def _groups(self) -> list[list[Node]]:
        """In an order that they can run in, as each stands where its last node did."""
        uses = collections.Counter(_flat([self.result, *(node.arguments for node in self.nodes)]))
        ending_in: dict[Value, list[Node]] = {}
        for node in self.nodes:
            feeders = (v for v in _flat(node.arguments) if uses[v] == 1 and v.type.shape == node.results[0].type.shape)
            fusable = [v for v in feeders if v in ending_in and ending_in[v][0].pattern in ("anchor", "elementwise")]
            before = ending_in.pop(fusable[0]) if fusable and node.pattern == "elementwise" else []
            ending_in[node.results[0]] = [*before, node]
        return [*ending_in.values()]

    def _outputs(self, names: Sequence[str] | None) -> list[Value]:
        results = [*_flat(self.result)]
        computed = {value for node in self.nodes for value in node.results}
        outputs: list[Value] = []
        for number, value in enumerate(results):
            outputs.append(value if value in computed and value not in outputs else Value("", value.type))
            if outputs[-1] is not value:
                self.nodes.append(Node(Op.get("reshape"), "copy", [value], {}, outputs[-1:]))
            outputs[-1].name = names[number] if names else "output" if len(results) == 1 else f"output{number}"
        return outputs

    def write(self, tasks: Tasks | None, output_names: Sequence[str] | None = None) -> tuple[str, str]:
        """The .tn text, and the accelerator that its kernels need, if any."""
        program, outputs = Program(), self._outputs(output_names)
        for group in self._groups() if tasks else [[node] for node in self.nodes]:
            if tasks and group[0].pattern not in ("view", "kernel"):
                name = tasks.name("_".join(node.name for node in group))
                function, inputs = _kernel_of(group, f"{name}_constant" if tasks.links_constants else "")
                if scheduled := tasks.offer(name, function):
                    program.call(name, scheduled, inputs, group[-1].results)
                    continue
            for node in group:
                if node.pattern == "view":
                    program.reshape(node.arguments[0], node.results[0])
                elif isinstance(node.callee, PrimFunc):
                    program.call(node.name, node.callee, node.arguments, node.results)
                else:
                    program.call(node.name, *_kernel_of([node], ""), node.results)
        return program.text(self.inputs, outputs), program.device


def _kernel_of(group: Sequence[Node], constant_name: str) -> tuple[PrimFunc, list[Value]]:
    """With `constant_name`, constants are built in and are no parameters."""
    inner = {node.results[0] for node in group}
    inputs = [*{value: None for node in group for value in _flat(node.arguments) if value not in inner}]
    linked = {value: value.data for value in inputs if constant_name and value.data is not None}
    passed = [value for value in inputs if value not in linked]
    tensors = {
        value: _placeholder(value, constant_name if value in linked else f"p{passed.index(value)}") for value in inputs
    }
    for node in group:
        tensors[node.results[0]] = node.define(tensors)
    function = create_prim_func([tensors[value] for value in (*passed, *linked, group[-1].results[0])])
    *names, output = function.parameters
    constants = dict(zip(names[len(passed) :], linked.values(), strict=True))
    return dataclasses.replace(function, parameters=(*names[: len(passed)], output), constants=constants), passed


def _check_type(what: str, declared: Any, value: Any) -> None:
    if declared is not None and declared != _type(value):
        raise ArgumentError(f"{what} is declared as {declared}, but is {_type(value)}")


def type_of(expr: Expr, functions: Mapping[str, Any] | None = None) -> Any:
    if isinstance(expr, relay.Imported):
        return relay.FuncType([parameter.type_annotation for parameter in expr.params], expr.ret_type)
    graph = Graph(functions or {}, expr if isinstance(expr, Function) else Function(relay.free_vars(expr), expr), {})
    return (
        relay.FuncType([value.type for value in graph.inputs], _type(graph.result))
        if isinstance(expr, Function)
        else _type(graph.result)
    )


def graph_text(main: Function | relay.Imported, functions: Mapping[str, Any] | None = None) -> str:
    """As .tn, with long constants cut short."""
    text = main.text if isinstance(main, relay.Imported) else Graph(functions or {}, main, {}).write(None)[0]
    return "".join(
        f"{line[:_LONGEST_PRINTED_CONSTANT]}...\n"
        if len(line) > _LONGEST_PRINTED_CONSTANT and line.startswith("  const ")
        else line
        for line in text.splitlines(True)
    )


# An expression knows these only from the graph that it makes.
Expr.checked_type = property(type_of)  # type: ignore[attr-defined]
Function.__repr__ = graph_text  # type: ignore[assignment]
