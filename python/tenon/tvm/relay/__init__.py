"""Graphs."""

from .. import _expressions
from .._coverage import namespace
from .._expressions import Function, Op, free_vars
from .._graph import type_of
from ..driver import Executor, Runtime
from ..ir import IRModule
from ..topi.nn import padding_of
from ..transform import PassContext as build_config
from . import frontend, qnn, testing
from .build_module import build, create_executor
from .operators import BY_NAME, own_pass


def _check_types(module: IRModule) -> IRModule:
    for function in module.by_name.values():
        if isinstance(function, Function):
            type_of(function, module.by_name)
    return module


_OPTIMISATIONS = (
    "FoldConstant", "FoldScaleAxis", "FuseOps", "SimplifyInference", "SimplifyExpr", "DeadCodeElimination",
    "EliminateCommonSubexpr", "RemoveUnusedFunctions", "CanonicalizeOps", "ConvertLayout", "AlterOpLayout",
)  # fmt: skip
_NODES = (
    "Call", "Constant", "Expr", "FuncType", "Function", "GlobalVar", "Let", "ScopeBuilder", "TensorType", "Tuple",
    "TupleGetItem", "TupleType", "Var", "const", "var",
)  # fmt: skip
_nodes = {name: getattr(_expressions, name) for name in _NODES}
_plain = {name: function for name, function in BY_NAME.items() if "." not in name}
nn = namespace(f"{__name__}.nn", **{name[3:]: function for name, function in BY_NAME.items() if name.startswith("nn.")})
nn.get_pad_tuple2d = lambda padding: padding_of(padding, (1, 1))
op = namespace(f"{__name__}.op", get=Op.get, nn=nn, **_plain)
expr = namespace(f"{__name__}.expr", **_nodes)
backend = namespace(f"{__name__}.backend", Executor=Executor, Runtime=Runtime)
analysis = namespace(f"{__name__}.analysis", free_vars=free_vars)
transform = namespace(
    f"{__name__}.transform", InferType=lambda: _check_types, **dict.fromkeys(_OPTIMISATIONS, own_pass)
)
globals().update(_plain | _nodes)

__all__ = ["analysis", "backend", "build", "create_executor", "frontend", "nn", "op", "qnn", "transform"]
__all__ += ["build_config", "testing", *_nodes, *_plain]
