"""decl_tensor_intrin: a definition and the statements that carry it out become up to three instructions."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ..._errors import ArgumentError
from ...definition import Definition, Operation, Tensor, instruction_text, is_input, sizes_of
from ...expression import REDUCTIONS, Expr, Load, Names, Reduction, Var, as_expr
from .._coverage import Covered, not_covered, only_defaults
from .._functions import NEUTRAL
from .._scopes import memory_of
from ..tir.c_text import CText
from ..tir.function import Instruction
from ..tir.statements import Address, Buffer, as_statement, decl_buffer
from .operations import nest_text


class TensorIntrin(Covered):
    """`reset` and `update` are for a reduction whose loops are not all inside the tensorized one."""

    def __init__(self, name: str, body: Instruction | None, reset: Instruction | None, update: Instruction | None):
        self.name, self.body, self.reset, self.update = name, body, reset, update


def _operand_text(tensor: Tensor, buffer: Buffer, names: Names) -> str:
    if (buffer.dtype, str(buffer.shape)) != (tensor.dtype, str(tensor.shape)):
        raise ArgumentError(f"the buffer `{buffer.name}` must have the type and shape of {tensor}")
    text, memory = tensor.declaration(names), memory_of(buffer.scope())
    if buffer.strides:
        text += f" stride [{', '.join(as_expr(stride).text(names) for stride in buffer.strides)}]"
    return f"{text} in {memory.name}" if memory else text


def _meaning(op: Operation, part: str, names: Names) -> str:
    if part == "body":
        return op.text(names)
    total, target = op.body[0], Load(op.outputs[0], op.axis).text(names)
    if not isinstance(total, Reduction):
        raise not_covered(f"the `{part}` of a tensor intrinsic that is no plain reduction", "its `body` alone")
    if part == "reset":
        return f"{target} = {NEUTRAL[total.op](total.type).text(names)}"
    update = f"{target} {REDUCTIONS[total.op]}= "
    return nest_text([*op.axis, *total.axes], names, lambda: update + total.args[0].text(names))


def _instruction(name: str, op: Operation, part: str, buffers: Mapping[Tensor, Buffer], code: Any) -> Instruction:
    statement = as_statement(code)
    tensors = op.outputs if part == "reset" else [*buffers]
    strides: list[Expr] = [stride for t in tensors for stride in buffers[t].strides if isinstance(stride, Var)]
    names = Names()
    operands = {buffers[t]: names.of(t) for t in tensors} | {
        size: names.of(size) for size in (*sizes_of(tensors), *strides)
    }
    if any(
        isinstance(node, Address) and node.buffer in set(buffers.values()) - set(operands) for node in statement.nodes()
    ):
        raise ArgumentError("the `reset` of a tensor intrinsic sees only its outputs")
    writer = CText(operands)
    emit = writer.statement(statement)
    heading = [_operand_text(tensor, buffers[tensor], names) for tensor in tensors]
    does = f"{{ {_meaning(op, part, names)} }}"
    devices = {memory.target for buffer in buffers.values() if (memory := memory_of(buffer.scope()))}
    return Instruction.named(
        name if part == "body" else f"{name}_{part}",
        instruction_text(name, heading, does, emit or ";", ()),
        writer.prototypes,
        writer.imports,
        min(devices, default=""),
    )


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
        tensor: (binds or {}).get(tensor)
        or decl_buffer(tensor.shape, tensor.dtype, tensor.name, **default_buffer_params or {})
        for tensor in (*op.input_tensors, *op.outputs)
    }
    *ins, out = buffers.values()
    codes = fcompute(ins, [out])
    codes = [*codes, None, None][:3] if isinstance(codes, Sequence) else [codes, None, None]
    parts = zip(("body", "reset", "update"), codes, strict=True)
    return TensorIntrin(
        name, *(None if code is None else _instruction(name, op, p, buffers, code) for p, code in parts)
    )
