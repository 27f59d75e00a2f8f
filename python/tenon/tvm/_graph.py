"""A Relay function becomes a graph of .tn, which Tenon then fuses and schedules.

Each Relay operator gives a tensor: the result of Tenon's operators, or a definition that becomes a kernel. Under a
ScheduleFnDatabase, a definition is first offered with the elementwise ones after it, as TVM's tasks are."""

import collections
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from .._errors import ArgumentError, Error
from .._library import choose
from ..definition import Definition, Operation, Tensor, placeholder, producers_first
from ..expression import Names
from . import _expressions as relay
from ._expressions import Expr, Function, Op, TensorType
from ._program import Fixed, Layer, Program, builtin, kernel_layer
from .te.lowering import Kernel
from .te.operations import changed
from .tir.function import PrimFunc, bound_to

_LONGEST_PRINTED_CONSTANT = 100


class Tasks:
    """Those of one build. `offer` gives the user's schedule for one, or None."""

    def __init__(self, offer: Callable[[str, PrimFunc], PrimFunc | None], links_constants: bool):
        self.offer, self.links_constants, self._names = offer, links_constants, Names()

    def name(self, operators: str) -> str:
        return self._names.claim(f"fused_{operators}")


class Untyped(Tensor):
    """A parameter with no type, until an operator that takes it as a weight gives it one."""


def _flat(thing: Any) -> Iterator[Tensor]:
    return iter([thing]) if isinstance(thing, Tensor) else (tensor for part in thing for tensor in _flat(part))


def _type(thing: Any) -> Any:
    return TensorType(thing.shape, thing.dtype) if isinstance(thing, Tensor) else relay.TupleType([*map(_type, thing)])


def _check_type(what: str, declared: Any, value: Any) -> None:
    if declared is not None and declared != _type(value):
        raise ArgumentError(f"{what} is declared as {declared}, but is {_type(value)}")


def _parameter(parameter: relay.Var, params: Mapping[str, Any]) -> Tensor:
    name, type = parameter.name_hint, parameter.type_annotation
    if name in params:
        return Fixed(params[name], name)
    is_typed = isinstance(type, TensorType) and all(isinstance(size, int) for size in type.shape)
    return placeholder(type.shape, type.dtype, name) if type and is_typed else Untyped(Operation(name), (), "float32")


def _check_are_typed(values: Any) -> None:
    for tensor in (tensor for tensor in _flat(values) if isinstance(tensor, Untyped)):
        raise ArgumentError(f"`{tensor.name}` needs a tensor type with a constant shape, or a value in `params`")


class Graph:
    def __init__(self, functions: Mapping[str, Any], function: Function, params: Mapping[str, Any]):
        self._functions, self._under_way = functions, list[Function]()
        self._calls: dict[Tensor, tuple[Op, list[Tensor]]] = {}  # by result, in order
        self._layers: dict[Tensor, Layer] = {}
        names = [parameter.name_hint for parameter in function.params]
        if len({*names}) < len(names):
            raise ArgumentError(f"the function's parameters need distinct names: {', '.join(names)}")
        for name in params.keys() - {*names}:
            raise ArgumentError(f"`params` has `{name}`, but the function's parameters are: {', '.join(names)}")
        values = [_parameter(parameter, params) for parameter in function.params]
        self.inputs = [value for value in values if not isinstance(value, Fixed)]
        self.result = self._apply(function, values)
        _check_are_typed(values)

    def _apply(self, function: Function, arguments: Sequence[Any]) -> Any:
        if function in self._under_way or len(arguments) != len(function.params):
            raise ArgumentError("a function is called from inside itself, or with the wrong number of arguments")
        self._under_way.append(function)
        values: dict[Expr, Any] = dict(zip(function.params, arguments, strict=True))
        for expr in relay.in_order(function.body):
            if expr not in values:
                values[expr] = self._evaluate(expr, [values[part] for part in expr.parts])
            if isinstance(expr, relay.Var) and not isinstance(values[expr], Untyped):
                _check_type(f"`{expr.name_hint}`", expr.type_annotation, values[expr])
        _check_type("the function's result", function.ret_type, values[function.body])
        return values[self._under_way.pop().body]

    def _evaluate(self, expr: Expr, parts: list[Any]) -> Any:
        if isinstance(expr, relay.Constant):
            return Fixed(expr.data)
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
            error.reason = f"relay.{expr.op.name}: {error.reason}" if isinstance(expr.op, Op) else error.reason
            raise

    def _call(self, call: relay.Call, arguments: list[Any]) -> Any:
        callee: Any = call.op
        if isinstance(callee, relay.GlobalVar):
            callee = self._functions[choose("function", callee.name_hint, self._functions)]
        if isinstance(callee, Function):
            return self._apply(callee, arguments)
        if isinstance(callee, PrimFunc) and isinstance(call.op, relay.GlobalVar):
            result = _call_kernel(call.op.name_hint, callee, [*_flat(arguments)])
            callee = relay.CALL_LOWERED
        elif isinstance(callee, Op) and callee.define:
            _check_are_typed(arguments[: 1 if callee.shapes_weights else None])
            named = dict(zip(call.keywords, arguments, strict=False))
            result = callee.define(*arguments[len(named) :], **named, **call.attrs)
        else:
            raise ArgumentError("a graph can call operators, Relay functions, and kernels by their GlobalVar")
        _check_are_typed(arguments)
        for tensor in _flat(result):
            self._calls.setdefault(tensor, (callee, [*_flat(arguments)]))
        return result

    def _groups(self) -> list[list[Tensor]]:
        """In an order that they can run in, as each stands where its last call did."""
        uses = collections.Counter(_flat([self.result, *(arguments for _, arguments in self._calls.values())]))
        ending_in: dict[Tensor, list[Tensor]] = {}
        for result, (op, arguments) in self._calls.items():
            if isinstance(result.op, Definition):
                fusable = [t for t in arguments if uses[t] == 1 and t.shape == result.shape and t in ending_in]
                ending_in[result] = [*(ending_in.pop(fusable[0]) if fusable and op.is_elementwise else []), result]
        return [*ending_in.values()]

    def _kernel_of(self, group: Sequence[Tensor], constant_name: str = "") -> tuple[PrimFunc, list[Tensor]]:
        """With `constant_name`, constants are built in and are no parameters."""

        def is_inner(tensor: Tensor) -> bool:
            return isinstance(tensor.op, Definition) and (tensor in group or tensor not in self._calls)

        ops = producers_first([group[-1].op], lambda op: filter(is_inner, op.input_tensors))
        inputs = [*{tensor: None for op in ops for tensor in op.input_tensors if not is_inner(tensor)}]
        linked = {tensor: tensor.data for tensor in inputs if constant_name and isinstance(tensor, Fixed)}
        passed = [tensor for tensor in inputs if tensor not in linked]
        own = {
            t: placeholder(t.shape, t.dtype, constant_name if t in linked else f"p{n}")
            for n, t in enumerate([*passed, *linked])
        }
        kernel = Kernel([*own.values(), group[-1]], {op: changed(op, own) for op in ops})
        *names, output = kernel.parameters
        constants = dict(zip(names[len(passed) :], linked.values(), strict=True))
        return PrimFunc(kernel.text, (*names[: len(passed)], output), constants=constants), passed

    def _name(self, tensors: Sequence[Tensor]) -> str:
        return "_".join(self._calls[t][0].name.replace(".", "_") if t in self._calls else t.name for t in tensors)

    def _layer_of(self, tensor: Tensor) -> Layer | None:
        if tensor not in self._layers and isinstance(tensor.op, Definition | Layer):
            source = tensor.op.attrs["builtin"]() if "builtin" in tensor.op.attrs else tensor
            layer = source.op
            if not isinstance(layer, Layer):
                function, inputs = self._kernel_of([source])
                layer = Layer(self._name([tensor]), inputs, function)
            layer.outputs = tensor.op.outputs
            self._layers[tensor] = layer
        return self._layers.get(tensor)

    def write(self, tasks: Tasks | None, output_names: Sequence[str] | None = None) -> tuple[str, str]:
        """The .tn text, and the accelerator that its kernels need, if any."""
        for group in self._groups() if tasks else []:
            assert tasks
            name = tasks.name(self._name(group))
            function, inputs = self._kernel_of(group, f"{name}_constant" if tasks.links_constants else "")
            if scheduled := tasks.offer(name, function):
                self._layers[group[-1]] = Layer(name, inputs, scheduled)
                self._layers[group[-1]].outputs = group[-1:]
        outputs: dict[Tensor, str] = {}
        results = [*_flat(self.result)]
        for number, tensor in enumerate(results):
            is_own = tensor not in outputs and self._layer_of(tensor)
            name = output_names[number] if output_names else "output" if len(results) == 1 else f"output{number}"
            outputs[tensor if is_own else builtin("reshape", tensor, shape=tensor.shape)] = name

        def layers_of(tensors: Any) -> list[Layer]:
            return [layer for tensor in tensors if (layer := self._layer_of(tensor))]

        layers, program = relay.in_order(*layers_of(outputs), parts=lambda layer: layers_of(layer.inputs)), Program()
        return program.text(self.inputs, [*layers], outputs), program.device


def _call_kernel(name: str, kernel: PrimFunc, arguments: list[Tensor]) -> Any:
    if len(arguments) != len(kernel.inputs):
        raise ArgumentError(f"`{name}` takes {len(kernel.inputs)} inputs, but is given {len(arguments)}")
    kernel = bound_to(kernel, [value.shape for value in arguments])
    for buffer, value in zip(kernel.inputs, arguments, strict=True):
        if _type(value) != (wanted := TensorType(buffer.shape, buffer.dtype)):
            raise ArgumentError(f"`{name}` takes {wanted} for `{buffer.name}`, but `{value.name}` is {_type(value)}")
    results = kernel_layer(name, kernel, arguments).outputs
    return results[0] if len(results) == 1 else tuple(results)


def type_of(expr: Expr, functions: Mapping[str, Any] | None = None) -> Any:
    """It also gives parameters the types that their uses imply."""
    function = relay.as_function(expr)
    if isinstance(function, Function):
        graph = Graph(functions or {}, function, {})
        for parameter, tensor in zip(function.params, graph.inputs, strict=True):
            parameter.type_annotation = _type(tensor)
        function.ret_type = _type(graph.result)
    whole = relay.FuncType([parameter.type_annotation for parameter in function.params], function.ret_type)
    return whole if function is expr else whole.ret_type


def graph_text(expr: Expr, functions: Mapping[str, Any] | None = None) -> str:
    """As .tn, with long constants cut short."""
    main = relay.as_function(expr)
    text = main.text if isinstance(main, relay.Imported) else Graph(functions or {}, main, {}).write(None)[0]
    lines, most = text.splitlines(True), _LONGEST_PRINTED_CONSTANT
    return "".join(f"{line[:most]}...\n" if line.startswith("  const ") and line[most:] else line for line in lines)


# An expression knows these only from the graph that it makes.
Expr.checked_type = property(type_of)  # type: ignore[attr-defined]
Expr.astext = lambda expr, show_meta_data=True: graph_text(expr)  # type: ignore[attr-defined]
Function.__repr__ = graph_text  # type: ignore[assignment]
