"""Functions, and what they are made of. `tir.Schedule` is added by the package above, as it needs IRModule."""

from ...expression import Expr as PrimExpr
from ...expression import as_expr, select
from .._coverage import Record, namespace
from .._functions import SHARED, convert, immediate, maximum, minimum, var
from .function import PrimFunc
from .intrinsics import TensorIntrin
from .statements import Buffer, IRBuilder, call_extern, call_intrin, call_pure_extern, decl_buffer
from .statements import sequence as stmt_seq

IntImm = FloatImm = immediate
Var = SizeVar = var
Cast, Select, Min, Max, Evaluate, StringImm, likely = convert, select, minimum, maximum, stmt_seq, str, as_expr
IndexMap = Record(AXIS_SEPARATOR="axis_separator", from_func=lambda function, *more, **keywords: function)
expr = namespace(f"{__name__}.expr", IntImm=IntImm, FloatImm=FloatImm, Var=Var)
ir_builder = namespace(f"{__name__}.ir_builder", create=IRBuilder, IRBuilder=IRBuilder)
globals().update(SHARED)

__all__ = [
    "Buffer", "PrimExpr", "PrimFunc", "TensorIntrin", "call_extern", "call_intrin", "call_pure_extern", "decl_buffer",
    "ir_builder", "stmt_seq", *SHARED,
]  # fmt: skip
