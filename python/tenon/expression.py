"""Python's operators, recorded so that they can be written as .tn. Types are promoted as in C, with casts."""

from __future__ import annotations

import copy
import numbers
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from ._errors import ArgumentError
from ._library import choose, valid_name

INDEX = "index"  # of loops, sizes and Python's integers; it counts as int32 where it meets data
TYPES = {
    "bool": "bool",
    **{f"int{bits}": f"i{bits}" for bits in (8, 16, 32, 64)},
    **{f"uint{bits}": f"u{bits}" for bits in (8, 16, 32, 64)},
    "float16": "f16",
    "float32": "f32",
    "float64": "f64",
}
_COMPARISONS = {"<": "lt", "<=": "le", ">": "gt", ">=": "ge", "==": "eq", "!=": "ne"}
_ON_INDICES = {"+": "add", "-": "sub", "*": "mul", "/": "floordiv", "%": "mod", **_COMPARISONS}
_BITWISE = "&", "|", "^", "<<", ">>"
_LOGICAL = {"&": "and", "|": "or", "^": "!="}
REDUCTIONS = {"sum": "+", "product": "*", "min": "min", "max": "max"}


def type_named(dtype: Any) -> str:
    name = dtype if isinstance(dtype, str) else np.dtype(dtype).name
    return choose("type", {"int": "int32", "float": "float32", "uint1": "bool"}.get(name, name), TYPES)


def _operators(symbol: str) -> tuple[Callable[[Any, Any], Expr], Callable[[Any, Any], Expr]]:
    def combine(a: Any, b: Any) -> Any:
        whole = next((side for side in (a, b) if hasattr(side, "broadcast") and side.shape), None)
        return whole.broadcast(symbol, a, b) if whole else binary(symbol, a, b)

    return combine, lambda self, other: combine(other, self)


class Arithmetic:
    """What can stand in an expression."""

    __array_ufunc__ = None
    __add__, __radd__ = _operators("+")
    __sub__, __rsub__ = _operators("-")
    __mul__, __rmul__ = _operators("*")
    __truediv__, __rtruediv__ = _operators("true/")
    __floordiv__, __rfloordiv__ = _operators("//")
    __mod__, __rmod__ = _operators("%")
    __and__, __rand__ = _operators("&")
    __or__, __ror__ = _operators("|")
    __xor__, __rxor__ = _operators("^")
    __lshift__, __rlshift__ = _operators("<<")
    __rshift__, __rrshift__ = _operators(">>")
    __lt__, __le__, __gt__, __ge__ = (_operators(symbol)[0] for symbol in ("<", "<=", ">", ">="))
    equal = _operators("==")[0]

    def as_expr(self) -> Expr:
        raise NotImplementedError

    def __neg__(self) -> Expr:
        expr = self.as_expr()
        return Const(-expr.value, expr.type) if isinstance(expr, Const) else Expr("-", expr.type, expr)

    def __invert__(self) -> Expr:
        expr = as_data(self)
        return Expr("not " if expr.type == "bool" else "~", expr.type, expr)

    def astype(self, dtype: Any) -> Expr:
        return cast(self.as_expr(), type_named(dtype))


class Expr(Arithmetic):
    """An operator or function of .tn, and its operands."""

    truth: bool | None = None  # of `a == b` on variables, to Python: lists and dicts compare their items so

    def __init__(self, op: str, type: str, *args: Expr):
        self.op, self.type, self.args = op, type, args

    @property
    def dtype(self) -> str:
        return "int32" if self.type == INDEX else self.type

    def as_expr(self) -> Expr:
        return self

    def _compare(self, symbol: str, other: object) -> Any:
        if not isinstance(other, Arithmetic | numbers.Real):
            return NotImplemented
        result = binary(symbol, self, other)
        if isinstance(self, Var) and isinstance(other, Var):
            result.truth = (self is other) == (symbol == "==")
        return result

    def __eq__(self, other: object) -> Any:
        return self._compare("==", other)

    def __ne__(self, other: object) -> Any:
        return self._compare("!=", other)

    __hash__ = object.__hash__

    def __bool__(self) -> bool:
        if self.truth is not None:
            return self.truth
        raise ArgumentError(
            f"`{self}` has no value until the kernel runs, so Python's `if`, `and`, `or`, `min` and `max` cannot "
            "use it; use `&`, `|` and `select` (in TVM's terms: te.all, te.any and te.if_then_else)"
        )

    def __repr__(self) -> str:
        return self.text(Names())

    def walk(self) -> Iterator[Expr]:
        yield self
        for arg in self.args:
            yield from arg.walk()

    def replacing(self, changes: Mapping[Any, Any]) -> Expr:
        """With other variables or tensors in place of some."""
        if isinstance(self, Var):
            return as_expr(changes.get(self, self))
        changed = copy.copy(self)
        changed.args = tuple(arg.replacing(changes) for arg in self.args)
        if isinstance(changed, Load):
            changed.source = changes.get(changed.source, changed.source)
        return changed

    def text(self, names: Names) -> str:
        args = [arg.text(names) for arg in self.args]
        if self.op == "if":
            return "(if {} then {} else {})".format(*args)
        if self.op.isidentifier() and self.op not in ("and", "or"):
            return f"{self.op}({', '.join(args)})"
        if len(args) == 1:
            return f"({self.op}{args[0]})"
        if self.op in ("+", "-") and self.args[0].op in ("+", "-") and len(self.args[0].args) == 2:
            args[0] = args[0][1:-1]  # A long sum must not nest deeply.
        return f"({args[0]} {self.op} {args[1]})"


class Const(Expr):
    def __init__(self, value: Any, type: str):
        super().__init__("const", type)
        if type.startswith("float"):
            value = float(value)
        elif type in TYPES:
            value = bool(value) if type == "bool" else np.array(int(value) % 2**64, np.uint64).astype(type).item()
        self.value = value

    def __bool__(self) -> bool:
        return bool(self.value)

    def __index__(self) -> int:
        return operator.index(self.value)

    def text(self, names: Names) -> str:
        literal = repr(self.value).lower()
        return literal if self.type in (INDEX, "bool") else f"{TYPES[self.type]}({literal})"


class Var(Expr):
    """A size, a loop's index, or a scalar parameter."""

    def __init__(self, name: str, type: str = INDEX):
        super().__init__("var", type)
        self.name = name

    def text(self, names: Names) -> str:
        return names.of(self)


class Axis(Var):
    def __init__(self, name: str, begin: Any, end: Any, is_reduction: bool = False):
        super().__init__(name)
        self.begin, self.end, self.is_reduction = as_expr(begin), as_expr(end), is_reduction

    @property
    def var(self) -> Axis:
        return self

    def range_text(self, names: Names) -> str:
        is_from_zero = isinstance(self.begin, Const) and self.begin.value == 0
        start = "< " if is_from_zero else f"in {self.begin.text(names)} .. "
        return f"{names.of(self)} {start}{self.end.text(names)}"


class Load(Expr):
    def __init__(self, source: Any, indices: Iterable[Any]):
        super().__init__("load", source.dtype, *map(as_expr, indices))
        self.source = source

    def text(self, names: Names) -> str:
        subscripts = ", ".join(arg.text(names) for arg in self.args)
        return names.of(self.source) + (f"[{subscripts}]" if self.args else "")


class Reduction(Expr):
    def __init__(self, kind: str, term: Expr, axes: Sequence[Axis]):
        super().__init__(kind, term.type, term, *(bound for axis in axes for bound in (axis.begin, axis.end)))
        self.axes = axes

    def text(self, names: Names) -> str:
        return f"{self.op}[{', '.join(axis.range_text(names) for axis in self.axes)}]({self.args[0].text(names)})"


class Names:
    """Distinct .tn names for the tensors and variables of one kernel. A variable may be given other text instead."""

    def __init__(self) -> None:
        self.given: dict[Any, str] = {}
        self.taken: set[str] = set()

    def scope(self) -> Names:
        inner = type(self)()
        inner.given, inner.taken = dict(self.given), set(self.taken)
        return inner

    def claim(self, wanted: str) -> str:
        name = stem = valid_name(wanted)
        number = 0
        while name in self.taken:
            number += 1
            name = f"{stem}_{number}"
        self.taken.add(name)
        return name

    def of(self, thing: Any) -> str:
        if thing not in self.given:
            self.given[thing] = self.claim(thing.name)
        return self.given[thing]


def as_expr(value: Any) -> Expr:
    if isinstance(value, Arithmetic):
        return value.as_expr()
    if isinstance(value, bool | np.bool_):
        return Const(value, "bool")
    if isinstance(value, numbers.Integral):
        return Const(int(value), INDEX)
    if isinstance(value, numbers.Real):
        return Const(value, "float32")
    raise ArgumentError(f"{value!r} cannot stand in an expression")


def as_data(value: Any) -> Expr:
    expr = as_expr(value)
    return cast(expr, expr.dtype)


def cast(expr: Expr, type: str) -> Expr:
    if expr.type == type:
        return expr
    if isinstance(expr, Const) and (type.startswith("float") or not expr.type.startswith("float")):
        return Const(expr.value, type)
    return binary("!=", expr, 0) if type == "bool" else Expr(TYPES[type], type, expr)


def promote(*values: Any) -> list[Expr]:
    """In one type: floats win over integers, then the wider, then the unsigned."""
    exprs = [as_expr(value) for value in values]
    if len({expr.type for expr in exprs}) == 1:
        return exprs
    types = (np.dtype(expr.dtype) for expr in exprs)
    best = max(types, key=lambda type: (type.kind == "f", type.kind != "b", type.itemsize, type.kind == "u"))
    return [cast(expr, best.name) for expr in exprs]


def binary(symbol: str, left: Any, right: Any) -> Expr:
    a, b = promote(left, right)
    if a.type.startswith("float") and symbol in ("//", "%"):
        quotient = call("floor", a / b)
        return quotient if symbol == "//" else a - quotient * b
    if symbol == "true/" and not a.type.startswith("float"):
        raise ArgumentError("`/` is ambiguous on integers; use `//`, or cast to a float type")
    symbol = "/" if symbol in ("true/", "//") else symbol
    if a.type == "bool":
        symbol = _LOGICAL.get(symbol, symbol)
    if a.type == INDEX and symbol in ("<<", ">>") and isinstance(b, Const):
        return binary("*" if symbol == "<<" else "//", a, 2**b.value)
    if symbol in _BITWISE:
        a, b = as_data(a), as_data(b)
    type = "bool" if symbol in _COMPARISONS else a.type
    if a.type == INDEX and isinstance(a, Const) and isinstance(b, Const):
        return Const(getattr(operator, _ON_INDICES[symbol])(a.value, b.value), type)
    return Expr(symbol, type, a, b)


def call(function: str, *operands: Any) -> Expr:
    """One of the language's functions, such as `max` or `exp`."""
    args = promote(*operands)
    if function in ("min", "max") and all(isinstance(arg, Const) for arg in args):
        return (min if function == "min" else max)(args, key=operator.attrgetter("value"))
    return Expr(function, args[0].type, *args)


def select(condition: Any, then: Any, otherwise: Any) -> Expr:
    """Evaluates only the chosen side, so it can guard a read."""
    test, (a, b) = cast(as_expr(condition), "bool"), promote(then, otherwise)
    return (a if test.value else b) if isinstance(test, Const) else Expr("if", a.type, test, a, b)


def size(name: str) -> Var:
    """A symbolic size."""
    return Var(name)


def reduce_axis(extent: Any, name: str = "k") -> Axis:
    """An index to reduce over. `extent` may be a pair, (begin, end)."""
    begin, end = extent if isinstance(extent, Sequence) else (0, extent)
    return Axis(name, begin, end, is_reduction=True)


def reduce(kind: str, term: Any, axis: Axis | Iterable[Axis]) -> Reduction:
    """The "sum", "product", "min" or "max" of `term`, in its type."""
    axes = [axis] if isinstance(axis, Expr) else [*axis]
    if not axes or not all(isinstance(item, Axis) and item.is_reduction for item in axes):
        raise ArgumentError(f"a reduction runs over one or more results of `reduce_axis`, not over {axis}")
    return Reduction(choose("reduction", kind, REDUCTIONS), as_data(term), axes)
