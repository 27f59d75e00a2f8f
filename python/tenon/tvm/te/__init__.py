"""Tensor expressions."""

from ...definition import Definition as ComputeOp
from ...definition import Tensor
from .._coverage import namespace
from .._functions import SHARED, var
from .intrinsics import TensorIntrin, decl_tensor_intrin
from .lowering import create_prim_func
from .operations import compute, extern, placeholder, reduce_axis, scan, tag_scope, thread_axis
from .schedule import Schedule, Stage

create_schedule, size_var, AXIS_SEPARATOR = Schedule, var, "axis_separator"
tensor = namespace(f"{__name__}.tensor", Tensor=Tensor, ComputeOp=ComputeOp)
globals().update(SHARED)

__all__ = [
    "ComputeOp", "Schedule", "Stage", "Tensor", "TensorIntrin", "compute", "create_prim_func", "create_schedule",
    "decl_tensor_intrin", "extern", "placeholder", "reduce_axis", "scan", "size_var", "tag_scope",
    "thread_axis", "var", *SHARED,
]  # fmt: skip
