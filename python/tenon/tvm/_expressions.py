"""Relay's types and expressions, as the script wrote them. `_graph` turns them into calls."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from .._errors import ArgumentError, user_site
from ..definition import as_shape
from ..expression import type_named
from ._coverage import Covered, missing, not_covered


class TensorType:
    def __init__(self, shape: Any, dtype: str = "float32"):
        self.shape = self.concrete_shape = as_shape(shape)
        self.dtype = type_named(dtype)

    def __eq__(self, other: object) -> bool:
        return repr(self) == repr(other)

    def __repr__(self) -> str:
        return f"{self.dtype}{[*self.shape]}"


@dataclass
class TupleType:
    fields: Sequence[Any]


@dataclass
class FuncType:
    arg_types: Sequence[Any]
    ret_type: Any


@dataclass(frozen=True)
class Op:
    name: str
    define: Any = None  # from tensors and attributes to a tensor
    is_elementwise: bool = False  # and so may follow another in one task
    shapes_weights: bool = False  # its inputs after the first need no type
    by_name: ClassVar[dict[str, Op]] = {}

    @staticmethod
    def get(op_name: str) -> Op:
        if op_name not in Op.by_name:
            raise missing("relay", op_name, Op.by_name)
        return Op.by_name[op_name]


CALL_LOWERED = Op.by_name["call_lowered"] = Op("call_lowered")


class GlobalVar:
    def __init__(self, name_hint: str, type_annot: Any = None):
        self.name_hint = name_hint

    def __call__(self, *args: Any) -> Call:
        return Call(self, args)

    def __repr__(self) -> str:
        return f"@{self.name_hint}"


def _operator(name: str) -> tuple[Callable[[Any, Any], Call], Callable[[Any, Any], Call]]:
    return (lambda a, b: Call(Op.get(name), [a, b])), (lambda a, b: Call(Op.get(name), [b, a]))


class Expr(Covered):
    parts: Sequence[Expr] = ()  # the expressions that it is made of
    __add__, __radd__ = _operator("add")
    __sub__, __rsub__ = _operator("subtract")
    __mul__, __rmul__ = _operator("multiply")
    __truediv__, __rtruediv__ = _operator("divide")
    __lt__, __gt__ = _operator("less")
    __le__, __ge__ = _operator("less_equal")

    def __neg__(self) -> Call:
        return Call(Op.get("negative"), [self])

    def astype(self, dtype: str) -> Call:
        return Call(Op.get("cast"), [self], {"dtype": dtype})


def _checked(values: Sequence[Any]) -> list[Expr]:
    for value in values:
        if not isinstance(value, Expr):
            raise ArgumentError(f"expected a Relay expression, not {value!r}; a number needs relay.const")
    return [*values]


class Var(Expr):
    """A Let gives it its value, as its one part."""

    def __init__(self, name_hint: str, type_annotation: TensorType | None = None):
        self.name_hint, self.type_annotation = name_hint, type_annotation


def var(name_hint: str, type_annotation: Any = None, shape: Any = None, dtype: str = "float32") -> Var:
    if isinstance(type_annotation, str):
        type_annotation = TensorType((), type_annotation)
    if type_annotation is not None and shape is not None:
        raise ArgumentError("relay.var takes a type or a shape, not both")
    return Var(name_hint, type_annotation if shape is None else TensorType(shape, dtype))


class Constant(Expr):
    def __init__(self, data: Any):
        self.data = np.array(data)


def const(value: Any, dtype: str | None = None) -> Constant:
    array = np.asarray(value)
    narrower = {} if hasattr(value, "numpy") else {"int64": "int32", "float64": "float32"}
    return Constant(array.astype(dtype or narrower.get(array.dtype.name, array.dtype.name)))


class Tuple(Expr):
    def __init__(self, fields: Sequence[Expr]):
        self.fields = self.parts = _checked(fields)

    def __getitem__(self, index: int) -> Expr:
        return self.fields[index]

    def astuple(self) -> Tuple:
        return self

    def __len__(self) -> int:
        return len(self.fields)


class TupleGetItem(Expr):
    def __init__(self, tuple_value: Expr, index: int):
        self.tuple_value, self.index = tuple_value, index
        self.parts = [tuple_value]


class Call(Expr):
    """`keywords` has an operator's parameter for each of `args`, if those are not its first."""

    def __init__(self, op: Any, args: Sequence[Any], attrs: Any = None, type_args: Any = None, keywords: Any = ()):
        if op is CALL_LOWERED:
            if len(args) != 2 or not isinstance(args[0], GlobalVar) or not isinstance(args[1], Tuple):
                raise ArgumentError("call_lowered takes a GlobalVar and a Tuple of the inputs")
            op, args, attrs = args[0], args[1].fields, None
        self.op, self.keywords, self.site = op, keywords, user_site()
        self.args = self.parts = _checked(args)
        self.attrs: Mapping[str, Any] = attrs if isinstance(attrs, Mapping) else vars(attrs) if attrs else {}


class Let(Expr):
    def __init__(self, variable: Var, value: Expr, body: Expr):
        self.var, (self.value, self.body) = variable, _checked([value, body])
        variable.parts, self.parts = [value], [body]


class Function(Expr):
    def __init__(
        self, params: Sequence[Var], body: Expr, ret_type: Any = None, type_params: Any = None, attrs: Any = None
    ):
        if type_params:
            raise not_covered("`type_params` of relay.Function", "a function for each type")
        self.params, (self.body,), self.ret_type = [*params], _checked([body]), ret_type
        self.attrs: dict[str, Any] = dict(attrs) if isinstance(attrs, Mapping) else vars(attrs) if attrs else {}
        if "Compiler" in self.attrs:
            raise not_covered("an external `Compiler`", "call_lowered of a kernel with your own intrinsics")

    def with_attr(self, key: str, value: Any) -> Function:
        return Function(self.params, self.body, self.ret_type, None, {**self.attrs, key: value})

    def __call__(self, *args: Expr) -> Call:
        return Call(self, args)


class Imported(Expr):
    """A model that an importer has read: its graph as .tn, and the types of its inputs."""

    def __init__(self, text: str, params: Sequence[Var], ret_type: Any):
        self.text, self.params, self.ret_type = text, params, ret_type

    def __getattr__(self, name: str) -> Any:
        if name == "body":
            raise not_covered("the body of an imported model", "ScheduleFnDatabase, or an overlay for `tenon.load`")
        return super().__getattr__(name)


def in_order(*roots: Any, parts: Callable[[Any], Sequence[Any]] = lambda expr: expr.parts) -> Iterator[Any]:
    """Each node once, after its parts. A network can be deeper than Python's stack."""
    seen, stack = set(), [(None, iter(roots))]
    while stack:
        part = next((part for part in stack[-1][1] if part not in seen), None)
        if part is not None:
            seen.add(part)
            stack.append((part, iter(parts(part))))
        elif (node := stack.pop()[0]) is not None:
            yield node


def free_vars(expr: Expr) -> list[Var]:
    return [part for part in in_order(expr) if isinstance(part, Var) and not part.parts]


def as_function(expr: Any) -> Function | Imported:
    (expr,) = _checked([expr])
    return expr if isinstance(expr, Function | Imported) else Function(free_vars(expr), expr)


class ScopeBuilder(Covered):
    def __init__(self) -> None:
        self._result: Expr | None = None

    def let(self, var: Var | str | tuple[str, Any], value: Expr) -> Var:
        variable = var if isinstance(var, Var) else Var(var) if isinstance(var, str) else Var(*var)
        return Let(variable, value, variable).var

    def ret(self, value: Expr) -> None:
        self._result = value

    def get(self) -> Expr:
        if self._result is None:
            raise ArgumentError("the scope has no result; call `ret` first")
        return self._result

    def if_scope(self, cond: Expr) -> None:
        raise not_covered("a branch in a graph", "relay.where")
