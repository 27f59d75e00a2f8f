"""TVMScript. A decorated function is never run: its source goes to Tenon's reader."""

import ast
import inspect
import sys
import textwrap
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from .. import _script
from .._errors import ArgumentError, Error, place_text
from ..expression import Const
from ._coverage import namespace, not_covered
from ._scopes import with_memories
from .ir import IRModule
from .tir.function import AccessOrder, PrimFunc


def _read(source: _script.Text, name: str) -> PrimFunc:
    try:
        kernel = _script.read_kernel(source, name)
        text, device = with_memories(kernel.text)
        schedule = PrimFunc(text, (), device=device).schedule()
    except Error as error:  # It is raised when the function is used, unless that is as half of a tensor intrinsic.
        return PrimFunc("", (), {"global_symbol": name}, source=source, postponed=error)
    inputs, stages = [buffer.name for buffer in schedule.inputs], schedule.stages
    constants = dict(zip(inputs[len(inputs) - len(kernel.constants) :], kernel.constants, strict=True))
    pairs = zip(inputs, kernel.positions, strict=False)
    updated = {name: kernel.arguments[at] for name, at in pairs if at >= 0 and kernel.arguments[at] != name}
    orders = {block: AccessOrder(stages[block], *sides) for block, sides in kernel.blocks.items() if block in stages}
    return PrimFunc(
        text, (*kernel.arguments,), kernel.attrs, constants, updated, device=device, source=source, orders=orders
    )


def _literal(value: Any) -> str | None:
    if isinstance(value, np.generic | np.ndarray):
        value = value.tolist()
    if isinstance(value, tuple | list):
        items = [*map(_literal, value)]
        text = "".join(f"{item}, " for item in items)
        return None if None in items else f"({text})" if isinstance(value, tuple) else f"[{text}]"
    if isinstance(value, int | float | str):
        return f"({value!r})" if str(value).startswith("-") and not isinstance(value, str) else repr(value)
    if isinstance(value, Const):
        return f"T.{value.dtype}({value.value!r})"
    return "T" if value is tir else None


def _outer_values(node: ast.AST, outer: Mapping[str, Any]) -> Iterator[tuple[ast.expr, str]]:
    """The largest names, attributes, items and calls that stand for plain values of the Python around the function."""
    if isinstance(node, ast.Name | ast.Attribute | ast.Subscript | ast.Call | ast.JoinedStr):
        names = [part.id for part in ast.walk(node) if isinstance(part, ast.Name)]
        is_python = all(name in outer and (outer[name] is not tir or isinstance(node, ast.Name)) for name in names)
        if names and is_python and (text := _literal(eval(ast.unparse(node), dict(outer)))):
            yield node, text
            return
    for child in ast.iter_child_nodes(node):
        yield from _outer_values(child, outer)


def _with_values(text: str, outer: Mapping[str, Any]) -> str:
    """The text, on the same lines, with those values written in."""
    tree = ast.parse(text)
    bound = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
    bound |= {node.arg for node in ast.walk(tree) if isinstance(node, ast.arg)}
    visible = {"len": len, **{name: value for name, value in outer.items() if name not in bound}}
    lines = [line.encode() for line in text.split("\n")]
    for node, value in sorted(_outer_values(tree, visible), key=lambda pair: (-pair[0].lineno, -pair[0].col_offset)):
        first, last = node.lineno - 1, (node.end_lineno or node.lineno) - 1
        changed = lines[first][: node.col_offset] + value.encode() + lines[last][node.end_col_offset :]
        lines[first : last + 1] = [changed, *[b""] * (last - first)]
    return b"\n".join(lines).decode()


def prim_func(function: Callable[..., Any] | None = None, private: bool = False, **checks: bool) -> Any:
    if function is None:
        return prim_func
    try:
        lines, first = inspect.getsourcelines(function)
    except OSError:
        raise not_covered("@T.prim_func on a function whose source is in no file", "script.from_source") from None
    frame = sys._getframe(1)
    outer = dict(frame.f_locals)
    while frame.f_back and not frame.f_code.co_flags & inspect.CO_OPTIMIZED and frame.f_locals is not frame.f_globals:
        frame = frame.f_back  # Out of a class's body.
        outer = {**frame.f_locals, **outer}
    outer = {**function.__globals__, **outer, **inspect.getclosurevars(function).nonlocals}
    text = _with_values("\n" * (first - 1) + textwrap.dedent("".join(lines)), outer)
    source = _script.Text(function.__code__.co_filename, text)
    return _read(source, _script.function_names(source)[0])


def ir_module(cls: type | None = None, check_well_formed: bool = True) -> Any:
    if cls is None:
        return ir_module
    others = [name for name, member in vars(cls).items() if inspect.isfunction(member)]
    if others:
        raise not_covered(f"`{others[0]}`, a member of a module that is no @T.prim_func,", "relay")
    return IRModule({name: member for name, member in vars(cls).items() if isinstance(member, PrimFunc)})


def from_source(program: str, extra_vars: Mapping[str, Any] | None = None) -> PrimFunc | IRModule:
    source = _script.Text(*place_text(_with_values(textwrap.dedent(program), extra_vars) if extra_vars else program))
    functions = {name: _read(source, name) for name in _script.function_names(source)}
    if not functions:
        raise ArgumentError("the text has no @T.prim_func")
    is_module = len(functions) > 1 or any(line.strip().startswith("class ") for line in program.splitlines())
    return IRModule(functions) if is_module else functions.popitem()[1]


class _Annotation:
    """Python evaluates a function's annotations, such as T.Buffer((4,), "int8"). The reader gives them meaning."""

    def __call__(self, *arguments: Any, **keywords: Any) -> "_Annotation":
        return self

    __getitem__ = __add__ = __sub__ = __mul__ = __rmul__ = __floordiv__ = __call__


def _annotation(name: str) -> Any:
    if name.startswith("__"):
        raise AttributeError(name)
    if name == "macro":
        raise not_covered("T.macro", "its statements, written in place")
    if name in ("int32", "int64"):  # Scripts write sizes so outside functions too.
        return lambda value=None: _Annotation() if value is None else value
    return _Annotation()


tir = namespace(f"{__name__}.tir", prim_func=prim_func, __getattr__=_annotation)
ir = namespace(f"{__name__}.ir", ir_module=ir_module)
__all__ = ["from_source", "ir", "ir_module", "tir"]
