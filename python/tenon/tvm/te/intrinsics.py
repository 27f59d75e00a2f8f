"""decl_tensor_intrin: a definition and the statements that carry it out become up to three instructions."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

from ..._errors import ArgumentError
from ...definition import Definition, Operation, Tensor, is_input
from ...expression import Names, Reduction, as_expr
from .. import _functions
from .._coverage import not_covered, only_defaults
from ..tir import intrinsics
from ..tir.function import Instruction, PrimFunc
from ..tir.statements import Buffer, decl_buffer, function_source, nest
from .lowering import create_prim_func


@dataclasses.dataclass
class TensorIntrin:
    """`reset` and `update` are for a reduction whose loops are not all inside the tensorized one."""

    name: str
    body: Instruction | None
    reset: Instruction | None
    update: Instruction | None


def _instruction(name: str, op: Operation, part: str, buffers: Mapping[Tensor, Buffer], code: Any) -> Instruction:
    total, result = op.body[0], buffers[op.outputs[0]]
    operands = [result] if part == "reset" else [*buffers.values()]

    def function(body: Any) -> PrimFunc:
        return PrimFunc("", (), source=function_source(name, operands, body, Names()))

    if part == "reset" and {*as_expr(code).walk()} & ({*buffers.values()} - {result}):
        raise ArgumentError("the `reset` of a tensor intrinsic sees only its outputs")
    if part == "body":
        return intrinsics.TensorIntrin(create_prim_func([*buffers]), function(code), name).instruction
    if not isinstance(total, Reduction):
        raise not_covered(f"the `{part}` of a tensor intrinsic that is no plain reduction", "its `body` alone")
    reducer = getattr(_functions, total.op)
    updated = reducer.combine(result[op.axis], total.args[0].replacing(buffers))
    axes, value = (op.axis, reducer.identity(total.type)) if part == "reset" else ([*op.axis, *total.axes], updated)
    meaning = function(nest(axes, result.vstore(op.axis, value)))
    return intrinsics.TensorIntrin(meaning, function(code), f"{name}_{part}").instruction


def decl_tensor_intrin(
    op: Operation,
    fcompute: Callable[[list[Buffer], list[Buffer]], Any],
    name: str = "tensor_intrin",
    binds: Mapping[Tensor, Buffer] | None = None,
    scalar_params: Any = None,
    default_buffer_params: Mapping[str, Any] | None = None,
) -> TensorIntrin:
    only_defaults("decl_tensor_intrin", "an input of one element", scalar_params=scalar_params)
    if not isinstance(op, Definition) or not all(map(is_input, op.input_tensors)):
        raise ArgumentError("a tensor intrinsic needs the `op` of a compute with one result, over placeholders only")
    buffers = {
        tensor: (binds or {}).get(tensor, decl_buffer(tensor.shape, tensor.dtype, **default_buffer_params or {}))
        for tensor in (*op.input_tensors, *op.outputs)
    }
    *ins, out = buffers.values()
    codes = [*_functions.as_list(fcompute(ins, [out])), None, None]
    parts = zip(("body", "reset", "update"), codes, strict=False)
    return TensorIntrin(name, *(None if c is None else _instruction(name, op, part, buffers, c) for part, c in parts))
