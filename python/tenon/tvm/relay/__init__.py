"""Graphs."""

from collections.abc import Callable
from typing import Any

from .. import _expressions
from .._coverage import namespace
from .._expressions import Function, Op, free_vars
from .._graph import type_of
from ..driver import Executor, Runtime
from ..ir import IRModule
from . import frontend, qnn
from .build_module import build, create_executor
from .operators import BY_NAME


def _check_types(module: IRModule) -> IRModule:
    for function in module.by_name.values():
        if isinstance(function, Function):
            function.ret_type = type_of(function, module.by_name).ret_type
    return module


def _own_pass(*settings: Any, **named_settings: Any) -> Callable[[IRModule], IRModule]:
    """One of TVM's optimisations, which every build does in Tenon's own way."""
    return lambda module: module


_OPTIMISATIONS = (
    "FoldConstant", "FoldScaleAxis", "FuseOps", "SimplifyInference", "SimplifyExpr", "DeadCodeElimination",
    "EliminateCommonSubexpr", "RemoveUnusedFunctions", "CanonicalizeOps",
)  # fmt: skip
_NODES = (
    "Call", "Constant", "Expr", "FuncType", "Function", "GlobalVar", "Let", "ScopeBuilder", "TensorType", "Tuple",
    "TupleGetItem", "TupleType", "Var", "const", "var",
)  # fmt: skip
_nodes = {name: getattr(_expressions, name) for name in _NODES}
_plain = {name: function for name, function in BY_NAME.items() if "." not in name}
nn = namespace(f"{__name__}.nn", **{name[3:]: function for name, function in BY_NAME.items() if name.startswith("nn.")})
op = namespace(f"{__name__}.op", get=Op.get, nn=nn, **_plain)
expr = namespace(f"{__name__}.expr", **_nodes)
backend = namespace(f"{__name__}.backend", Executor=Executor, Runtime=Runtime)
analysis = namespace(f"{__name__}.analysis", free_vars=free_vars)
transform = namespace(
    f"{__name__}.transform", InferType=lambda: _check_types, **dict.fromkeys(_OPTIMISATIONS, _own_pass)
)
globals().update(_plain | _nodes)

__all__ = ["analysis", "backend", "build", "create_executor", "frontend", "nn", "op", "qnn", "transform"]
__all__ += [*_nodes, *_plain]
