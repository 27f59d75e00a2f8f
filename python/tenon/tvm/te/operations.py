"""TVM's ways to define a tensor."""

import contextlib
import copy
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from ... import definition
from ..._errors import ArgumentError
from ..._parts import Part, parts_of
from ..._script import read_kernel
from ...definition import Definition, Operation, Tensor, as_shape, axes_for, numbered_axes, sizes_of
from ...expression import Axis, Expr, Load, Names, Var, as_data, cast
from .._coverage import not_covered, only_defaults
from .._functions import Fold, as_list
from ..tir.statements import Buffer, function_source, nest, sequence


def placeholder(shape: Any, dtype: str | None = None, name: str = "placeholder") -> Tensor:
    return definition.placeholder(shape, dtype or "float32", name)


def reduce_axis(dom: Sequence[Any], name: str = "rv") -> Axis:
    begin, end = as_shape(dom)
    return Axis(name, begin, end, is_reduction=True)


def nest_text(axes: Sequence[Axis], names: Names, body: Callable[[], str]) -> str:
    return "".join(f"for {axis.range_text(names)} {{ " for axis in axes) + body() + " }" * len(axes)


class Several(Operation):
    """Several results from one nest."""

    def _targets(self, names: Names) -> list[str]:
        return [Load(tensor, self.axis).text(names) for tensor in self.outputs]

    def _stores(self, names: Names) -> str:
        return "; ".join(f"{t} = {value.text(names)}" for t, value in zip(self._targets(names), self.body, strict=True))

    def text(self, names: Names) -> str:
        return nest_text(self.axis, names, lambda: self._stores(names))


class Folding(Several):
    @property
    def reduce_axis(self) -> list[Axis]:
        return [*getattr(self.body[0], "axes", [])]

    def _stores(self, names: Names) -> str:
        fold = self.body[0]
        assert isinstance(fold, Fold)
        terms, starts, where = fold.args[: fold.count], fold.args[fold.count : -1], fold.args[-1]
        targets, so_far = self._targets(names), [Load(tensor, self.axis) for tensor in self.outputs]
        results = as_list(fold.reducer.combine(*((so_far, terms) if fold.count > 1 else (so_far[0], terms[0]))))
        nexts, block = [names.claim("next") for _ in targets], names.given.get(self, "")
        labels = [names.claim(f"{tensor.name}_init") for tensor in self.outputs]

        def update() -> str:
            values = (cast(as_data(result), term.type).text(names) for result, term in zip(results, terms, strict=True))
            lets = [f"let {name} = {value}" for name, value in zip(nexts, values, strict=True)]
            stores = [f"{block}{target} = {name}" for target, name in zip(targets, nexts, strict=True)]
            return f"if {where.text(names)} {{ {'; '.join([*lets, *stores])} }}"

        inits = (f"{label}: {t} = {s.text(names)}; " for label, t, s in zip(labels, targets, starts, strict=True))
        return "".join(inits) + nest_text(fold.axes, names, update)


def compute(
    shape: Any,
    fcompute: Callable[..., Any],
    name: str = "compute",
    tag: str = "",
    attrs: Mapping[str, Any] | None = None,
    varargs_names: Sequence[str] | None = None,
) -> Any:
    axes = axes_for(as_shape(shape), fcompute)
    for axis, given in zip(reversed(axes), reversed(varargs_names or []), strict=False):
        axis.name = given
    results = results_of(name, axes, [as_data(value) for value in as_list(fcompute(*axes))])
    results[0].op.tag, results[0].op.attrs = tag, dict(attrs or {})
    return results[0] if len(results) == 1 else tuple(results)


def results_of(name: str, axes: list[Axis], body: list[Expr]) -> list[Tensor]:
    folds = [node for value in body for node in value.walk() if isinstance(node, Fold)]
    if folds and not (all(isinstance(value, Fold) for value in body) and len(body) == len(folds) == folds[0].count):
        raise ArgumentError("a reduction by a comm_reducer must be the whole body, with all of its results")
    op = (Folding if folds else Several if len(body) > 1 else Definition)(name)
    op.axis, op.body, shape = axes, body, [axis.end for axis in axes]
    return [Tensor(op, shape, value.type, name + f".v{n}" * (len(body) > 1)) for n, value in enumerate(body)]


def changed(op: Operation, changes: Mapping[Any, Any]) -> Operation:
    """With other tensors or variables in place of some. Its outputs stay the same tensors."""
    other = copy.copy(op)
    other.body = [value.replacing(changes) for value in op.body]
    if isinstance(other, Extern):
        other.tensors = {buffer: changes.get(tensor, tensor) for buffer, tensor in other.tensors.items()}
    return other


class Extern(Operation):
    """Its body is one statement."""

    tensors: dict[Buffer, Tensor]

    @property
    def input_tensors(self) -> list[Tensor]:
        return [tensor for tensor in self.tensors.values() if tensor not in self.outputs]

    def parts(self, names: Names) -> list[Part]:
        """An instruction for each call, and then a kernel. An output starts as zeros if its old elements matter."""
        names.given.update({buffer: names.of(tensor) for buffer, tensor in self.tensors.items()})
        sizes = {*sizes_of(self.tensors.values())}
        scalars = [thing for thing in names.given if type(thing) is Var and thing not in sizes]
        outputs = {buffer: numbered_axes(buffer.shape) for buffer, t in self.tensors.items() if t in self.outputs}
        for start in [], [nest(axes, buffer.vstore(axes, 0)) for buffer, axes in outputs.items()]:
            source = function_source(self.name, [*self.tensors], sequence(*start, *self.body), names.scope(), scalars)
            kernel = read_kernel(source, "main")
            if len({*kernel.positions}) == len(kernel.positions):
                return parts_of(kernel.text, name=names.of(self.outputs[0]))
        raise ArgumentError(f"`{self.name}` writes one of its inputs")


def extern(
    shape: Any,
    inputs: Sequence[Tensor],
    fcompute: Callable[[list[Buffer], list[Buffer]], Any],
    name: str = "extern",
    dtype: Any = None,
    in_buffers: Any = None,
    out_buffers: Any = None,
    tag: str = "",
    attrs: Mapping[str, Any] | None = None,
) -> Any:
    only_defaults("te.extern", in_buffers=in_buffers, out_buffers=out_buffers)
    shapes = shape if isinstance(shape, Sequence) and shape and isinstance(shape[0], Sequence) else [shape]
    if dtype is None and len({tensor.dtype for tensor in inputs}) != 1:
        raise ArgumentError("te.extern needs `dtype`, unless all of its inputs have one type")
    dtype = dtype or inputs[0].dtype
    op = Extern(name, tag)
    for number, (sizes, type) in enumerate(
        zip(shapes, [dtype] * len(shapes) if isinstance(dtype, str) else dtype, strict=True)
    ):
        Tensor(op, sizes, type, f"{name}.v{number}" if len(shapes) > 1 else name)
    op.tensors = {Buffer(t.shape, t.dtype, t.name, mask="r" * (t in inputs)): t for t in (*inputs, *op.outputs)}
    buffers = [*op.tensors]
    op.body = [sequence(fcompute(buffers[: len(inputs)], buffers[len(inputs) :]))]
    return op.outputs if len(shapes) > 1 else op.outputs[0]


class Scan(Operation):
    """Its body is the first rows, then the rest, each over the axes of its own definition."""

    parts: list[Operation]

    @property
    def input_tensors(self) -> list[Tensor]:
        return [tensor for tensor in super().input_tensors if tensor not in self.outputs]

    def text(self, names: Names) -> str:
        lines = []
        first, rest = self.parts
        for part, value, label in zip(self.parts, self.body, (f"{self.name}_init", ""), strict=True):
            time, *others = part.axis
            loop = Axis(time.name, first.axis[0].end if part is rest else 0, time.end)
            value = value.replacing({time: loop})
            store = f"{Load(self.outputs[0], [loop, *others]).text(names)} = {value.text(names)}"
            lines.append(
                nest_text([loop, *others], names, (f"{names.claim(label)}: {store}" if label else store).strip)
            )
        return "\n".join(lines)


def scan(init: Tensor, update: Tensor, state_placeholder: Tensor, inputs: Any = None, name: str = "scan") -> Tensor:
    is_plain = all(isinstance(part, Tensor) and isinstance(part.op, Definition) for part in (init, update))
    earlier = definition.producers_first([update.op], lambda op: op.input_tensors)[:-1] if is_plain else []
    if not is_plain or any(state_placeholder in op.input_tensors for op in earlier):
        raise not_covered("a scan with several states or stages", "te.extern with ir_builder loops")
    op = Scan(name)
    result = Tensor(op, update.shape, update.dtype)
    op.parts = [init.op, update.op]
    op.body = [part.body[0].replacing({state_placeholder: result}) for part in op.parts]
    return result


@contextlib.contextmanager
def tag_scope(tag: str) -> Iterator[None]:
    yield


class ThreadAxis(Var):
    pass


def thread_axis(dom: Any = None, tag: str = "", name: str = "") -> ThreadAxis:
    return ThreadAxis(dom if isinstance(dom, str) else tag)
