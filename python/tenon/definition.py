"""Tensors defined by Python functions, and the kernels and instructions that they make, as .tn text."""

from __future__ import annotations

import inspect
import itertools
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from ._errors import ArgumentError
from ._library import quote, valid_name
from .expression import (
    INDEX,
    TYPES,
    Arithmetic,
    Axis,
    Const,
    Expr,
    Load,
    Names,
    Reduction,
    Var,
    as_data,
    as_expr,
    binary,
    type_named,
)


class Extent(int):
    """A constant size."""

    @property
    def value(self) -> int:
        return int(self)


def as_shape(shape: Any) -> tuple[Any, ...]:
    given = shape if isinstance(shape, Iterable) else [shape]
    sizes = [as_expr(int(size) if isinstance(size, float) and size.is_integer() else size) for size in given]
    if any(size.type != INDEX and not (isinstance(size, Const) and "int" in size.type) for size in sizes):
        raise ArgumentError(f"a shape is made of integers and symbolic sizes, unlike {shape}")
    return tuple(Extent(operator.index(size)) if isinstance(size, Const) else size for size in sizes)


class Operation:
    """What gives tensors their values. This one leaves that to the caller."""

    def __init__(self, name: str, tag: str = ""):
        self.name, self.tag = name, tag
        self.attrs: dict[str, Any] = {}
        self.outputs: list[Tensor] = []
        self.axis: list[Axis] = []
        self.body: list[Expr] = []

    def output(self, position: int) -> Tensor:
        return self.outputs[position]

    def nodes(self) -> Iterator[Expr]:
        return (node for expr in self.body for node in expr.walk())

    @property
    def reduce_axis(self) -> list[Axis]:
        return [*{axis: None for node in self.nodes() if isinstance(node, Reduction) for axis in node.axes}]

    @property
    def input_tensors(self) -> list[Tensor]:
        return [*{node.source: None for node in self.nodes() if isinstance(node, Load)}]

    def text(self, names: Names) -> str:
        """Its statements. `names` is its own to add to."""
        return ""


class Definition(Operation):
    def text(self, names: Names) -> str:
        return f"{Load(self.outputs[0], self.axis).text(names)} = {self.body[0].text(names)}"


class Tensor(Arithmetic):
    def __init__(self, op: Operation, shape: Any, dtype: Any, name: str | None = None):
        self.op, self.shape, self.dtype, self.name = op, as_shape(shape), type_named(dtype), name or op.name
        op.outputs.append(self)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __call__(self, *indices: Any) -> Expr:
        if len(indices) != self.ndim:
            raise ArgumentError(f"`{self.name}` has {self.ndim} dimensions, but {len(indices)} subscripts")
        return Load(self, indices)

    def __getitem__(self, indices: Any) -> Any:
        return _Subscripted(self, ())[indices]

    def as_expr(self) -> Expr:
        return self()

    @staticmethod
    def broadcast(symbol: str, a: Any, b: Any) -> Tensor:
        """Arithmetic on whole tensors."""
        name = {"+": "add", "-": "subtract", "*": "multiply", "true/": "divide"}.get(symbol, "result")
        return elementwise(f"T_{name}", lambda x, y: binary(symbol, x, y), a, b)

    def declaration(self, names: Names) -> str:
        sizes = ", ".join(as_expr(size).text(names) for size in self.shape)
        return f"{names.of(self)}: {TYPES[self.dtype]}" + (f"[{sizes}]" if self.shape else "")

    def __repr__(self) -> str:
        return self.declaration(Names())


class _Subscripted(Arithmetic):
    """`a[i]`, on the way to `a[i][j]`."""

    def __init__(self, tensor: Tensor, indices: tuple[Any, ...]):
        self.tensor, self.indices = tensor, indices

    def __getitem__(self, indices: Any) -> Any:
        more = _Subscripted(
            self.tensor, (*self.indices, *(indices if isinstance(indices, tuple | list) else [indices]))
        )
        return more if len(more.indices) < self.tensor.ndim else more.as_expr()

    def as_expr(self) -> Expr:
        return self.tensor(*self.indices)


def placeholder(shape: Any, dtype: Any = "float32", name: str = "input") -> Tensor:
    return Tensor(Operation(name), shape, dtype)


def axes_for(shape: Sequence[Any], function: Callable[..., Any]) -> list[Axis]:
    """One for each dimension, named after the function's parameters."""
    signature = inspect.getfullargspec(function)
    names = signature.args[inspect.ismethod(function) :]
    if signature.varargs:
        names += [f"i{number}" for number in range(len(names), len(shape))]
    if not len(names) - len(signature.defaults or ()) <= len(shape) <= len(names):
        raise ArgumentError(f"the shape has {len(shape)} dimensions, but the function takes {len(names)} indices")
    return [Axis(name, 0, size) for name, size in zip(names, shape, strict=False)]


def defined_by(name: str, axes: list[Axis], value: Any) -> Tensor:
    op = Definition(name)
    op.axis, op.body = axes, [as_data(value)]
    return Tensor(op, [axis.end for axis in axes], op.body[0].type)


def compute(shape: Any, function: Callable[..., Any], name: str = "result") -> Tensor:
    """The tensor whose element at each index is `function(*index)`."""
    axes = axes_for(as_shape(shape), function)
    return defined_by(name, axes, function(*axes))


def numbered_axes(shape: Iterable[Any], stem: str = "ax") -> list[Axis]:
    return [Axis(f"{stem}{number}", 0, size) for number, size in enumerate(shape)]


def elementwise(name: str, function: Callable[..., Any], *operands: Any) -> Tensor:
    """Tensors are broadcast as in NumPy; other operands are scalars."""
    shapes = [operand.shape for operand in operands if isinstance(operand, Tensor)]
    shape: list[Any] = []
    for column in itertools.zip_longest(*map(reversed, shapes), fillvalue=1):
        sizes = {str(size): size for size in column if str(size) != "1"}
        if len(sizes) > 1:
            raise ArgumentError(f"the shapes {' and '.join(map(str, shapes))} cannot be broadcast together")
        shape.insert(0, next(iter(sizes.values()), 1))
    axes = numbered_axes(shape)

    def element(tensor: Tensor) -> Expr:
        pairs = zip(axes[len(axes) - tensor.ndim :], tensor.shape, strict=True)
        return tensor(*(axis if str(size) == str(axis.end) else 0 for axis, size in pairs))

    return defined_by(name, axes, function(*(element(o) if isinstance(o, Tensor) else o for o in operands)))


def producers_first(ops: Iterable[Operation], inputs_of: Callable[[Operation], Iterable[Tensor]]) -> list[Operation]:
    order: dict[Operation, None] = {}

    def visit(op: Operation) -> None:
        if op not in order:
            for tensor in inputs_of(op):
                visit(tensor.op)
            order[op] = None

    for op in ops:
        visit(op)
    return [*order]


def is_input(tensor: Tensor) -> bool:
    return type(tensor.op) is Operation


def sizes_of(tensors: Iterable[Tensor]) -> list[Var]:
    nodes = (node for tensor in tensors for size in tensor.shape for node in as_expr(size).walk())
    return [*{node: None for node in nodes if isinstance(node, Var)}]


def body_text(
    parameters: Sequence[Tensor],
    ops: Sequence[Operation],
    names: Names,
    statements: Callable[[Operation], str] | None = None,
) -> str:
    """The block that computes `ops`, in order. Each parameter and size gets its name before anything else does."""
    tensors = [tensor for op in ops for tensor in op.outputs]
    for thing in (*parameters, *sizes_of(parameters), *tensors):
        names.of(thing)
    lines, declared = [], set[str]()
    for op in ops:
        local = [tensor for tensor in op.outputs if tensor not in parameters]
        if local and is_input(local[0]):
            raise ArgumentError(f"`{local[0].name}` is read, but is not among the parameters")
        lines += [f"let {tensor.declaration(names)}" for tensor in local if names.of(tensor) not in declared]
        declared.update(map(names.of, local))
        lines += (statements(op) if statements else op.text(names.scope())).splitlines()
    return "{\n" + "".join(f"  {line}\n" for line in lines) + "}\n"


def kernel_heading(name: str, parameters: Sequence[Tensor], names: Names) -> str:
    inputs, outputs = ([t.declaration(names) for t in parameters if is_input(t) == wanted] for wanted in (True, False))
    return f"kernel {valid_name(name)}({', '.join(inputs)}) -> ({', '.join(outputs)}) "


def _body_for(parameters: Sequence[Tensor], names: Names) -> str:
    ops = producers_first((tensor.op for tensor in parameters), lambda op: op.input_tensors)
    return body_text(parameters, ops, names)


def define(name: str, parameters: Sequence[Tensor]) -> str:
    """A kernel. Its placeholders are its inputs, and the other parameters its outputs."""
    names = Names()
    body = _body_for(parameters, names)
    return kernel_heading(name, parameters, names) + body


def instruction(name: str, operands: Sequence[Tensor], emit: str, declare: Sequence[str] = ()) -> str:
    """An instruction that computes those of its operands that are not placeholders, by the C statements `emit`."""
    names = Names()
    body = _body_for(operands, names)
    heading = ", ".join(operand.declaration(names) for operand in operands)
    clauses = [*f"does {body}".splitlines(), *(f"declare {quote(text)}" for text in declare), f"emit {quote(emit)}"]
    return f"instr {valid_name(name)}({heading}) {{\n" + "".join(f"  {c}\n" for c in clauses) + "}\n"
