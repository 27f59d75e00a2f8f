"""A graph whose edges are `te` tensors, and putting it together with its kernels as one .tn file."""

import base64
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from .._compiled import describe_tensor, wrap_arrays
from .._errors import ArgumentError
from .._library import Context, quote
from .._parts import Part
from ..definition import Operation, Tensor, placeholder
from ..expression import TYPES, Const, Expr, Names
from .tir.function import PrimFunc


class Fixed(Tensor):
    """A constant. One of a single element is a number in the definitions that read it."""

    def __init__(self, data: Any, name: str = "constant"):
        self.data = np.asarray(data)
        super().__init__(Operation(name), self.data.shape, self.data.dtype)

    def __call__(self, *indices: Any) -> Expr:
        return Const(self.data.item(), self.dtype) if self.data.size == 1 else super().__call__(*indices)


class Layer(Operation):
    """A call in the graph: of a kernel, or else of Tenon's operator `name`."""

    def __init__(self, name: str, inputs: Sequence[Tensor], kernel: PrimFunc | None = None, keywords: str = ""):
        super().__init__(name)
        self.inputs, self.kernel, self.keywords = inputs, kernel, keywords


def builtin(operator: str, /, *inputs: Tensor, **attributes: Any) -> Tensor:
    """The result of an operator of docs/operators.md."""
    keywords = ", ".join(f"{key}={np.asarray(value).tolist()}".lower() for key, value in attributes.items())
    keywords = keywords.replace("'", "")
    context, arrays = Context(), [np.broadcast_to(np.zeros((), tensor.dtype), tensor.shape) for tensor in inputs]
    call = f"{operator}({keywords})", wrap_arrays(context, arrays), len(arrays)
    result = describe_tensor(context, context.get("const TnTensor *", "tn_infer_operator", context.pointer, *call))
    return Tensor(Layer(operator, inputs, None, keywords), result.shape, result.dtype)


class Program:
    def __init__(self) -> None:
        self.device = ""
        self._names = Names()
        self._instructions: dict[str, Part] = {}
        self._declarations: dict[str, None] = {}
        self._kernels: list[str] = []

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

    def kernels_text(self) -> str:
        """Every instruction declares all the imported C, which is written once."""
        instructions = (part.whole([*part.declarations, *self._declarations]) for part in self._instructions.values())
        return "\n".join([*instructions, *self._kernels])

    def _call(self, layer: Layer) -> tuple[str, Sequence[Tensor]]:
        """The callee and its arguments. A kernel's own constants join those of the layer."""
        if not layer.kernel:
            return layer.name, layer.inputs
        rest, own = iter(layer.inputs), layer.kernel.constants
        inputs = (Fixed(own[b.name], b.name) if b.name in own else next(rest) for b in layer.kernel.signature[0])
        return self.add_kernel(layer.name, layer.kernel), [*inputs]

    def text(self, inputs: Sequence[Tensor], layers: Sequence[Layer], outputs: Mapping[Tensor, str]) -> str:
        self._names.taken = {"model", *(layer.name for layer in layers if not layer.kernel)}
        names, lines = Names(), []
        names.given = {tensor: tensor.name for tensor in inputs} | {**outputs}
        names.taken = {*names.given.values()}

        def listed(tensors: Iterable[Tensor], typed: bool = False) -> str:
            return ", ".join(quote(names.of(t)) + f": {TYPES[t.dtype]}{[*t.shape] or ''}" * typed for t in tensors)

        for layer in layers:
            callee, arguments = self._call(layer)
            for tensor in (item for item in arguments if isinstance(item, Fixed) and item not in names.given):
                data = base64.b64encode(tensor.data.astype(tensor.data.dtype.newbyteorder("<")).tobytes())
                lines.append(f'const {listed([tensor], True)} = base64("{data.decode()}")')
            keywords = layer.keywords and f", {layer.keywords}"
            lines.append(f"{listed(layer.outputs)} = {callee}({listed(arguments)}{keywords})")
        body = "".join(f"  {line}\n" for line in lines)
        return f"{self.kernels_text()}\ngraph model({listed(inputs, True)}) -> ({listed(outputs, True)}) {{\n{body}}}\n"


def kernel_layer(name: str, kernel: PrimFunc, inputs: Sequence[Tensor]) -> Layer:
    layer = Layer(name, inputs, kernel)
    for buffer in kernel.signature[1]:
        Tensor(layer, buffer.shape, buffer.dtype, buffer.name)
    return layer


def function_text(name: str, function: PrimFunc) -> str:
    """A file for one function, whose tensors keep their names."""
    program = Program()
    if not function.constants:
        program.add_kernel(name, function)
        return program.kernels_text()
    layer = kernel_layer(name, function, [placeholder(item.shape, item.dtype, item.name) for item in function.inputs])
    return program.text(layer.inputs, [layer], {tensor: tensor.name for tensor in layer.outputs})
