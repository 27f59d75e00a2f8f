"""TVMScript, through the library's reader and printer."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ._arrays import Array
from ._compiled import describe_tensor, tensor_data, wrap_arrays
from ._library import Context
from .schedule import Schedule


class Text(NamedTuple):
    path: str
    text: str


class Kernel(NamedTuple):
    text: str  # .tn
    arguments: list[str]
    positions: list[int]  # for each input and then output, its place among `arguments`, or -1
    constants: list[Array]  # of the last inputs
    blocks: dict[str, tuple[list[str], list[str]]]  # what each reads and writes, in TVM's order
    attrs: dict[str, Any]


def function_names(source: Text) -> list[str]:
    context = Context()
    return [*map(context.string, context.get_list("char *const", "tn_script_functions", context.pointer, *source))]


def read_kernel(source: Text, function: str) -> Kernel:
    context = Context()
    found = context.get("const TnScriptKernel *", "tn_script_kernel", context.pointer, *source, function)
    tensors = [found.constants[i] for i in range(found.constant_count)]
    blocks = (found.blocks[i] for i in reversed(range(found.block_count)))
    return Kernel(
        context.string(found.text),
        [context.string(found.arguments[i]) for i in range(found.argument_count)],
        [found.positions[i] for i in range(found.parameter_count)],
        [tensor_data(context, tensor, describe_tensor(context, tensor)).copy() for tensor in tensors],
        {context.string(b.name): (context.strings(b.reads), context.strings(b.writes)) for b in blocks},
        {"global_symbol": context.string(found.symbol) or function, "tir.noalias": found.has_noalias},
    )


def read_instruction(name: str, description: Text, implementation: Text) -> str:
    context = Context()
    return context.get_text("tn_script_instr", context.pointer, name, *description, *implementation)


def print_script(schedule: Schedule, order: Sequence[str], constants: Mapping[str, Array]) -> str:
    context = schedule._context
    arrays = [np.asarray(array, order="C") for array in constants.values()]
    names, tensors = map(context.c_strings, (order, constants)), wrap_arrays(context, arrays)
    return context.get_text("tn_print_script", schedule._handle, *names, tensors, len(tensors))


def print_in_place(schedule: Schedule, input: str, output: str) -> str:
    return schedule._context.get_text("tn_print_in_place", schedule._handle, input, output)


def print_with_parameter(schedule: Schedule, parameter: str, copy: str) -> str:
    return schedule._context.get_text("tn_print_with_parameter", schedule._handle, parameter, copy)
