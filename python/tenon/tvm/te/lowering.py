"""A te.Schedule becomes a kernel, and its requests become Tenon's steps.

Stages are taken consumers first. Each is moved to where it is attached, which settles its extents, and only then are
its own loops transformed. Marks, pragmas and tensorize come last, when every loop has its final shape."""

import contextlib
import dataclasses
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from ... import schedule as native
from ..._errors import ArgumentError, Error, Site
from ...definition import Operation, Tensor, body_text, is_input, kernel_heading, placeholder, producers_first, sizes_of
from ...expression import INDEX, Axis, Expr, Names, Var
from .._scopes import memory_of
from ..tir.function import IMPORT_PRAGMAS, PrimFunc, Steps
from .in_place import operands_to_overwrite
from .operations import Extern, changed
from .schedule import ACCELERATOR_PRAGMAS, ByRules, Request, Schedule, Stage

_RESHAPING = "split", "fuse", "reorder", "rfactor"
_LAST = (
    ("storage_align", "vectorize", "unroll", "parallel", "bind"),
    ("tensorize", "pragma"),
    ("double_buffer", "interleave"),
)


class Kernel:
    """The text of some definitions, and the names in it."""

    def __init__(
        self,
        args: Sequence[Any],
        current: Mapping[Operation, Operation],
        outputs: Sequence[Operation] = (),
        overwrites: Mapping[Tensor, Tensor] | None = None,
    ):
        """`current` has the definitions that a schedule changed. `overwrites` has the tensors computed in place."""
        if not all(isinstance(arg, Tensor | Var) for arg in args) or len({*args}) != len(args):
            raise ArgumentError("the arguments of a kernel are tensors and variables, each given once")
        self.names, self._current, self.overwrites = Names(), current, overwrites or {}
        self.scopes: dict[Operation, Names] = {}
        self.labels: dict[Operation, str] = {}
        self._instructions: list[str] = []
        tensors = [arg for arg in args if isinstance(arg, Tensor)]
        roots = [*outputs, *(tensor.op for tensor in tensors)]
        self.ops = producers_first(roots, lambda op: current.get(op, op).input_tensors)
        for scalar in [arg for arg in args if isinstance(arg, Var) and arg not in {*sizes_of(tensors)}]:
            tensors.append(placeholder((), scalar.dtype, scalar.name))
            self.names.given[scalar] = self.names.of(tensors[-1])
            self._current = {op: _with_data(self._current.get(op, op), scalar, tensors[-1]) for op in self.ops}
        for op in self.ops:
            if op.outputs[0] in self.overwrites:
                self.names.given[op.outputs[0]] = self.names.of(self.overwrites[op.outputs[0]])
                self.labels[op] = self.names.claim(op.name)
            elif len(op.outputs) > 1 and not outputs:  # In a PrimFunc, a reduction's results are one block.
                self.names.given[op] = f"{self.names.claim(op.name)}: "
        body = body_text(tensors, self.ops, self.names, self._statements)
        self.text = "".join(self._instructions) + kernel_heading("main", tensors, self.names) + body
        self.parameters = tuple(self.names.of(arg) for arg in args)

    def _statements(self, op: Operation) -> str:
        self.scopes[op] = self.names.scope()
        own, current = self.names.of(op.outputs[0]), self._current.get(op, op)
        if isinstance(current, Extern):
            *calls, kernel = current.parts(self.scopes[op])
            self._instructions += [call.whole() for call in calls]
        text = kernel.body if isinstance(current, Extern) else current.text(self.scopes[op])
        return text if self.labels.setdefault(op, own) == own else f"{self.labels[op]}: {text}"


def _with_data(op: Operation, scalar: Var, tensor: Tensor) -> Operation:
    """An integer parameter that is in no shape is data, which must be converted before it can be an index."""
    converts = scalar.type == INDEX and not isinstance(op, Extern)
    return changed(op, {scalar: Expr("index", INDEX, tensor())}) if converts else op


def create_prim_func(ops: Sequence[Any], index_dtype_override: str | None = None) -> PrimFunc:
    kernel = Kernel(ops, {})
    return PrimFunc(kernel.text, kernel.parameters)


@contextlib.contextmanager
def _blaming(site: Site) -> Iterator[None]:
    try:
        yield
    except Error as error:
        error.site = site
        raise


class Replay:
    def __init__(self, kernel: Kernel, stages: Sequence[Stage], device: str, sizes: Mapping[str, int]):
        self.steps = Steps(PrimFunc(kernel.text, kernel.parameters, device=device), sizes)
        self.native, self.on_device = self.steps.native, bool(device)
        self.overwritten = {*kernel.overwrites.values()}  # These move with the last stage that writes their buffer.
        self.labels: dict[Stage, str] = {}
        self.loops: dict[tuple[Stage, Axis], native.Loop] = {}
        for stage in stages:
            names = kernel.scopes[stage.origin_op]
            self.labels[stage] = label = kernel.labels[stage.origin_op]
            for axis in (thing for thing in names.given if isinstance(thing, Axis)):
                with contextlib.suppress(Error):  # Loops that the user wrote by hand are not the stage's own.
                    self.loops[stage, axis] = self.native.loop(f"{label}.{names.of(axis)}")
        for stage in reversed(stages):
            self._place(stage)
        for stage, label in self.labels.items():
            memory = memory_of(stage.scope)
            if memory and self.on_device and not _is_inlined(stage) and stage.op.outputs[0] not in kernel.overwrites:
                self.native.set_scope(label, memory.name)
        for primitives in _LAST:
            for stage in self.labels:
                self._apply_all(stage, primitives)

    def loop(self, stage: Stage, axis: Axis) -> native.Loop:
        loop = self.loops.get((stage, axis))
        if loop is None or not loop.name:
            raise ArgumentError(
                f"`{stage.op.name}` no longer has the loop `{axis.name}`: a later primitive replaced it"
            )
        return loop

    def _place(self, stage: Stage) -> None:
        if stage.attachment and stage.op.outputs[0] not in self.overwritten:
            with _blaming(stage.attachment.site):
                loops = [self.loop(stage.attachment.details["parent"], axis) for axis in stage.attachment.axes]
                self.native.step(stage.attachment.primitive, [], self.labels[stage], *loops)
        self._apply_all(stage, ["rolling_buffer"])
        self._apply_all(stage, _RESHAPING)
        for request in stage.requests:
            if request.primitive == "rfactor":
                self._place(request.details["partial"])

    def _apply_all(self, stage: Stage, primitives: Sequence[str]) -> None:
        for request in stage.requests:
            if request.primitive in primitives and not _is_inlined(stage):
                with _blaming(request.site):
                    self._apply(stage, request, [self.loop(stage, axis) for axis in request.axes])

    def _apply(self, stage: Stage, request: Request, loops: list[native.Loop]) -> None:
        if request.primitive == "rfactor":
            self._rfactor(stage, request, loops[0])
        elif request.primitive == "tensorize":
            self._tensorize(stage, request, loops[0])
        elif request.primitive == "pragma":
            if request.details["type"] in IMPORT_PRAGMAS:
                self.steps.imports.append(str(request.details["value"]))
        else:
            names = [axis.name for axis in request.results]
            places: Sequence[native.Place] = loops if loops else [self.labels[stage]]
            made = self.native.loop_step(request.primitive, names, *places, **request.details)
            self.loops.update({(stage, axis): loop for axis, loop in zip(request.results, made, strict=True)})

    def _rfactor(self, stage: Stage, request: Request, loop: native.Loop) -> None:
        partial: Stage = request.details["partial"]
        self.labels[partial] = self.native.rfactor(loop, partial.op.name, dimension=0)
        for (owner, axis), handle in [*self.loops.items()]:
            if owner is stage:
                self.loops[partial, request.details["own"].get(axis, axis)] = handle
        if len(request.details["order"]) > 1:
            self.native.reorder(*(self.loop(partial, axis) for axis in request.details["order"]))
        axes = [*stage.op.axis, *request.results]
        combining = self.native.stages[self.labels[stage]].loops[-len(axes) :]
        self.loops.update({(stage, axis): handle for axis, handle in zip(axes, combining, strict=True)})

    def _tensorize(self, stage: Stage, request: Request, loop: native.Loop) -> None:
        intrinsic = request.details["intrinsic"]
        outside = stage.leaf_iter_vars[: stage.leaf_iter_vars.index(request.axes[0])]
        is_whole = not any(axis.is_reduction for axis in outside)
        if (intrinsic.body or intrinsic.update).device and not self.on_device:
            return
        if is_whole and intrinsic.body:
            self.steps.tensorize(loop, intrinsic.body)
        elif intrinsic.update:
            self.steps.tensorize(loop, intrinsic.update, intrinsic.reset)
        else:
            raise ArgumentError(
                f"a reduction's loop stands outside `{request.axes[0].name}`, so the intrinsic `{intrinsic.name}` must "
                "return (body, reset, update)"
            )


def _is_inlined(stage: Stage) -> bool:
    return bool(stage.attachment and stage.attachment.primitive == "inline")


def _accelerator(stages: Sequence[Stage]) -> tuple[str, list[str]]:
    """The target that the scopes need, and the pragmas that only `vta.lower` carries out."""
    targets = {memory.target for stage in stages if (memory := memory_of(stage.scope))}
    types = {request.details.get("type") for stage in stages for request in stage.requests}
    pragmas = [pragma for pragma in ACCELERATOR_PRAGMAS if pragma in types]
    return min(targets, default="vta" if pragmas else ""), pragmas


def lower_schedule(schedule: Schedule, args: Sequence[Any], for_vta: bool) -> PrimFunc:
    if all(is_input(arg) for arg in args if isinstance(arg, Tensor)):  # as scripts do, only to print it
        args = [*args, *(tensor for op in schedule.outputs for tensor in op.outputs)]
    frozen = _snapshot(schedule)
    device, pragmas = _accelerator([*frozen.values()])
    overwrites = operands_to_overwrite(frozen) if pragmas and for_vta else {}
    kernel = Kernel(args, {op: stage.op for op, stage in frozen.items()}, schedule.outputs, overwrites)
    stages = [frozen[op] for op in kernel.ops if op in frozen and not is_input(op.outputs[0])]
    device = "" if pragmas and not for_vta else device or "vta" * for_vta * isinstance(schedule, ByRules)
    # Scripts print a schedule that so far only moves data, on the way to one that computes.
    if (
        pragmas
        and not for_vta
        and any(r.primitive == "tensorize" or "alu" in pragmas for s in stages for r in s.requests)
    ):
        warnings.warn(
            f"tvm.lower leaves the accelerator's pragmas ({', '.join(pragmas)}) in place, as plain loops for the CPU; "
            "use vta.lower or vta.build",
            stacklevel=3,
        )

    def specialise(sizes: Mapping[str, int]) -> PrimFunc:
        steps = Replay(kernel, stages, device, sizes).steps
        if isinstance(schedule, ByRules):
            for stage in stages[1:]:
                with contextlib.suppress(Error):
                    steps.native.reverse_inline(kernel.labels[stage.origin_op])
            steps.native.apply_rules()
        return steps.function()

    plain = PrimFunc(kernel.text, kernel.parameters, device=device)
    if not plain.is_symbolic:
        return specialise({})
    try:
        return dataclasses.replace(specialise({}), specialise=specialise)
    except ArgumentError:
        raise
    except Error as error:  # Some steps need constant extents, which they will have when it is called.
        return dataclasses.replace(plain, specialise=specialise, postponed=error)


def _snapshot(schedule: Schedule) -> dict[Operation, Stage]:
    """Copies of the stages, which the script's later primitives do not reach."""
    copies = {stage: Stage(stage.origin_op) for stage in schedule.stages}

    def copied(request: Request) -> Request:
        details = {key: copies[value] if isinstance(value, Stage) else value for key, value in request.details.items()}
        return request._replace(details=details)

    for stage, copy in copies.items():
        copy.op, copy.scope, copy.leaf_iter_vars = stage.op, stage.scope, [*stage.leaf_iter_vars]
        copy.requests = [*map(copied, stage.requests)]
        copy.attachment = stage.attachment and copied(stage.attachment)
    return {op: copies[stage] for op, stage in schedule.stage_map.items()}
