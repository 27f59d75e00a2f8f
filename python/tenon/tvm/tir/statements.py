"""Buffers, calls and `ir_builder`. They write TVMScript, which the library reads as a kernel or an intrinsic."""

from __future__ import annotations

import contextlib
import math
import re
import textwrap
from collections.abc import Iterator, Sequence
from typing import Any

from ..._errors import ArgumentError
from ..._library import choose
from ..._script import Text
from ...definition import as_shape
from ...expression import INDEX, TYPES, Axis, Const, Expr, Load, Names, Var, as_expr, type_named
from .._coverage import Covered, not_covered, only_defaults
from .._functions import ON_FLOATS, SHARED, as_list
from .._scopes import memory_of

_SPELLINGS = {"if": "if_then_else", "div_trunc": "truncdiv", "rint": "nearbyint"}


class Script(Expr):
    """A piece of TVMScript, with `{}` for each operand. A statement may hold others, which follow those."""

    def __init__(self, template: str, *operands: Any, type: str = "void"):
        super().__init__(template, type, *(Const(o, "string") if isinstance(o, str) else as_expr(o) for o in operands))

    def holding(self, *statements: Any) -> Script:
        self.args += tuple(item for item in map(as_expr, statements) if not isinstance(item, Const))
        return self

    def text(self, names: Names) -> str:
        raise not_covered("a call or a pointer in a compute", "te.extern, or decl_tensor_intrin with tensorize")


def _script(expr: Expr, names: Names) -> str:
    args = [_script(arg, names) for arg in expr.args]
    if isinstance(expr, Script):
        heading, held = expr.op.format(*args), "\n".join(args[expr.op.count("{}") :])
        return f"{heading}\n{textwrap.indent(held or 'pass', '    ')}" if heading.endswith(":") else heading or held
    if isinstance(expr, Const):
        literal = repr(expr.value if expr.type == "string" or math.isfinite(expr.value) else str(expr.value))
        return literal if expr.type in (INDEX, "string") else f"T.{expr.type}({literal})"
    if isinstance(expr, Var):
        return names.of(expr)
    if isinstance(expr, Load):
        return f"{names.of(expr.source)}[{', '.join(args) or '()'}]"
    if expr.op in TYPES.values():
        return f"T.Cast('{expr.type}', {args[0]})"
    if expr.op.isidentifier() and expr.op not in ("and", "or"):
        return f"T.{_SPELLINGS.get(expr.op, expr.op)}({', '.join(args)})"
    symbol = "//" if expr.op == "/" and not expr.type.startswith("float") else expr.op
    return f"({symbol}{args[0]})" if len(args) == 1 else f"({args[0]} {symbol} {args[1]})"


def _listed(items: Sequence[Any]) -> Script:
    return Script(f"[{', '.join(['{}'] * len(items))}]", *items)


def function_source(name: str, buffers: Sequence[Buffer], body: Any, names: Names, scalars: Sequence[Var] = ()) -> Text:
    """A function of these buffers and then these scalars. Any other variable is a size."""
    handles = [Var(f"{buffer.name}_handle") for buffer in buffers]
    template = "{} = T.match_buffer({}, {}, {}, strides={}, scope={})"
    matches = (
        Script(template, buffer, handle, _listed(buffer.shape), buffer.dtype, _listed(buffer.strides), buffer.scope())
        for buffer, handle in zip(buffers, handles, strict=True)
    )
    statements = sequence(*matches, body)
    sizes = {node: None for node in statements.walk() if type(node) is Var and node not in {*handles, *scalars}}
    parameters = [f"{names.of(handle)}: T.handle" for handle in handles]
    parameters += [f"{names.of(scalar)}: T.{scalar.dtype}" for scalar in scalars]
    function = Script(f"def main({', '.join(parameters)}):")
    function.holding(*(Script("{} = T.int32()", size) for size in sizes), statements)
    return Text(f"<{name}>", f"@T.prim_func\n{_script(function, names)}\n")


def nest(axes: Sequence[Axis], body: Script) -> Script:
    for axis in reversed(axes):
        body = Script("for {} in range({}, {}):", axis, axis.begin, axis.end).holding(body)
    return body


class Buffer(Var, Covered):
    """`mask` is what a pointer into it can be used for."""

    READ, WRITE = "r", "w"

    def __init__(self, shape: Any, dtype: str, name: str, strides: Sequence[Any] = (), scope: str = "", mask: str = ""):
        super().__init__(name, type_named(dtype))
        self.shape, self.strides, self._scope, self.mask = as_shape(shape), as_shape(strides), scope or "global", mask

    def scope(self) -> str:
        return self._scope

    @property
    def data(self) -> Expr:
        return self.access_ptr("rw")

    @property
    def elem_offset(self) -> Expr:
        """In main memory, `data` is the tile's own first element."""
        memory = memory_of(self._scope)
        return self.access_ptr("r", "int32") * memory.row_elements if memory else as_expr(0)

    def access_ptr(
        self, access_mask: Any, ptr_type: str = "handle", content_lanes: int = 1, offset: Any = 0, extent: Any = None
    ) -> Expr:
        """An address in an accelerator's memory is a number of rows."""
        memory, offset = memory_of(self._scope), as_expr(offset) * content_lanes
        type = "uint32" if memory and ptr_type == "handle" else ptr_type
        reach = 0 if memory else offset, Script("None") if extent is None else extent
        pointer = Script("{}.access_ptr({}, {}, 1, {}, {})", self, self.mask or access_mask, type, *reach, type=type)
        return pointer + offset // memory.row_elements if memory else pointer

    def vload(self, begin: Any, dtype: str | None = None) -> Load:
        indices = as_list(begin)
        if dtype not in (None, self.dtype):
            raise not_covered(f"a load of `{dtype}`", "a loop over single elements")
        if len(indices) == len(self.shape):
            return Load(self, indices)
        if len(indices) != 1 or self.strides:
            raise ArgumentError(f"`{self.name}` takes {len(self.shape)} subscripts, or one if it has no strides")
        flat = as_expr(indices[0])
        return Load(self, (flat // math.prod(self.shape[d + 1 :]) % size for d, size in enumerate(self.shape)))

    __getitem__ = vload

    def vstore(self, begin: Any, value: Any) -> Script:
        return Script("{} = {}", self.vload(begin), value)


def decl_buffer(
    shape: Any,
    dtype: str | None = None,
    name: str = "buffer",
    data: Any = None,
    strides: Sequence[Any] | None = None,
    elem_offset: Any = None,
    scope: str = "",
    data_alignment: int = -1,
    offset_factor: int = 0,
    **others: Any,
) -> Buffer:
    only_defaults("decl_buffer", data=data, elem_offset=elem_offset, **others)
    return Buffer(shape, dtype or "float32", name, strides or (), scope)


def call_extern(dtype: str, func_name: str, *args: Any) -> Expr:
    operands = dtype, func_name, *(arg.data if isinstance(arg, Buffer | Elements) else arg for arg in args)
    return Script(f"T.call_extern({', '.join(['{}'] * len(operands))})", *operands, type=dtype)


def call_pure_extern(dtype: str, func_name: str, *args: Any) -> Expr:
    """A function of <math.h> that the language has too may stand in any expression."""
    stem = func_name.removeprefix("__")
    known = [name for name in (stem, stem.removesuffix("f")) if name in ON_FLOATS or name == "pow"]
    return SHARED[known[0]](*args).astype(dtype) if known else call_extern(dtype, func_name, *args)


def call_intrin(dtype: str, func_name: str, *args: Any) -> Expr:
    name = func_name.removeprefix("tir.")
    if name not in SHARED:
        raise not_covered(f"the intrinsic `{func_name}`", "tir.call_extern of a C function")
    return as_expr(SHARED[name](*args)).astype(dtype)


def sequence(*statements: Any) -> Script:
    return Script("").holding(*statements)


class Elements:
    """A buffer whose elements can be assigned to."""

    def __init__(self, builder: IRBuilder, buffer: Buffer):
        self._builder, self._buffer, self.dtype, self.data = builder, buffer, buffer.dtype, buffer.data

    def asobject(self) -> Expr:
        return self.data

    def __getitem__(self, index: Any) -> Expr:
        return self._buffer.vload(index)

    def __setitem__(self, index: Any, value: Any) -> None:
        self._builder.emit(self._buffer.vstore(index, value))


class IRBuilder(Covered):
    def __init__(self) -> None:
        self._open = [sequence()]

    def emit(self, statement: Any) -> None:
        self._open[-1].holding(statement)

    def get(self) -> Script:
        return self._open[0]

    @contextlib.contextmanager
    def _inside(self, heading: str, *operands: Any) -> Iterator[Any]:
        self._open.append(Script(heading, *operands))
        yield next(iter(operands), None)
        self.emit(self._open.pop())

    def for_range(self, begin: Any, end: Any, name: str = "i", dtype: str = "int32", kind: str = "serial") -> Any:
        kinds = {"serial": "serial", "parallel": "parallel", "vectorize": "vectorized", "unroll": "unroll"}
        heading = "for {} in T." + kinds[choose("kind of loop", kind, kinds)] + "({}, {}):"
        return self._inside(heading, Axis(name, begin, end), begin, end)

    def if_scope(self, cond: Any) -> Any:
        return self._inside("if {}:", as_expr(cond).astype("bool"))

    def else_scope(self) -> Any:
        if [statement.op for statement in self._open[-1].args[-1:]] != ["if {}:"]:
            raise ArgumentError("else_scope must follow an if_scope")
        return self._inside("else:")

    def new_scope(self) -> Any:
        return self._inside("")

    likely = staticmethod(as_expr)

    def allocate(self, dtype: str, shape: Any, name: str = "buf", scope: str = "") -> Elements:
        if memory_of(scope):
            raise not_covered(f"ir_builder.allocate in `{scope}`", "set_scope on a stage")
        buffer = Buffer(shape, dtype, name)
        self.emit(Script("{} = T.decl_buffer({}, {})", buffer, _listed(buffer.shape), buffer.dtype))
        return Elements(self, buffer)

    def buffer_ptr(self, buf: Buffer) -> Elements:
        return Elements(self, buf)

    def scope_attr(self, node: Any, attr_key: str, value: Any) -> None:
        if attr_key != "pragma_import_c":
            raise not_covered(f"the attribute `{attr_key}`", "`pragma_import_c`, the only one that is")
        self.emit(Script("T.attr(0, 'pragma_import_c', {})", re.sub(r'extern\s+"C"(?!\s*\{)\s*', "", value)))
