"""Putting functions, constants and calls together as one .tn file."""

import base64
import dataclasses
from collections.abc import Iterable, Sequence

from .._arrays import Array
from .._errors import ArgumentError
from .._library import quote
from .._parts import Part
from ..expression import TYPES, Names
from ._expressions import TensorType
from .tir.function import PrimFunc


@dataclasses.dataclass(eq=False)
class Value:
    """A tensor of the graph."""

    name: str
    type: TensorType
    data: Array | None = None

    def declaration(self) -> str:
        shape = f"[{', '.join(map(str, self.type.shape))}]" if self.type.shape else ""
        return f"{quote(self.name)}: {TYPES[self.type.dtype]}{shape}"


def constant(name: str, data: Array) -> Value:
    return Value(name, TensorType(data.shape, data.dtype.name), data)


class Program:
    def __init__(self) -> None:
        self.device = ""
        self._names = Names()
        self._names.taken = {"reshape", "model"}
        self._instructions: dict[str, Part] = {}
        self._declarations: dict[str, None] = {}
        self._kernels: list[str] = []
        self._calls: list[tuple[Sequence[Value], str, Sequence[Value], str]] = []

    def add_kernel(self, wanted: str, function: PrimFunc) -> str:
        name = self._names.claim(wanted)
        for part in function.parts(name):
            if part.kind != "instr":
                self._kernels.append(part.text)
            elif self._instructions.setdefault(part.name, part) != part:
                raise ArgumentError(f"two kernels have different instructions called `{part.name}`")
        self._declarations.update(dict.fromkeys(function.declarations()))
        self.device = self.device or function.device
        return name

    def call(self, wanted: str, function: PrimFunc, inputs: Sequence[Value], outputs: Sequence[Value]) -> None:
        """`inputs` leaves out the function's own constants."""
        rest = iter(inputs)
        own = {name: constant(name, data) for name, data in function.constants.items()}
        arguments = [own.get(buffer.name) or next(rest) for buffer in function.signature[0]]
        self._calls.append((outputs, self.add_kernel(wanted, function), arguments, ""))

    def reshape(self, source: Value, result: Value) -> None:
        self._calls.append(([result], "reshape", [source], f", shape={[*result.type.shape]}"))

    def kernels_text(self) -> str:
        """Every instruction declares all the imported C, which is written once."""
        instructions = (part.whole([*part.declarations, *self._declarations]) for part in self._instructions.values())
        return "\n".join([*instructions, *self._kernels])

    def text(self, inputs: Sequence[Value], outputs: Sequence[Value]) -> str:
        """The values that are neither inputs nor outputs get distinct names here."""
        names = Names()
        names.taken = {value.name for value in (*inputs, *outputs)}
        inner = {value: None for results, _, arguments, _ in self._calls for value in (*arguments, *results)}
        lines = []
        for value in (value for value in inner if value not in (*inputs, *outputs)):
            value.name = names.claim(value.name)
            if value.data is not None:
                data = value.data.astype(value.data.dtype.newbyteorder("<")).tobytes()
                lines.append(f'const {value.declaration()} = base64("{base64.b64encode(data).decode()}")')
        lines += [f"{_names(results)} = {callee}({_names(args)}{more})" for results, callee, args, more in self._calls]
        sides = (", ".join(value.declaration() for value in side) for side in (inputs, outputs))
        body = "".join(f"  {line}\n" for line in lines)
        return "{}\ngraph model({}) -> ({}) {{\n{}}}\n".format(self.kernels_text(), *sides, body)


def _names(values: Iterable[Value]) -> str:
    return ", ".join(quote(value.name) for value in values)


def function_text(name: str, function: PrimFunc) -> str:
    """A file for one function, whose tensors keep their names."""
    program = Program()
    if not function.constants:
        program.add_kernel(name, function)
        return program.kernels_text()
    inputs, outputs = (
        [
            Value(buffer.name, TensorType(buffer.shape, buffer.dtype))
            for buffer in side
            if buffer.name not in function.constants
        ]
        for side in function.signature
    )
    program.call(name, function, inputs, outputs)
    return program.text(inputs, outputs)
