"""te.Schedule. A primitive only records its request, with the user's line; `lowering` replays them."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from ..._errors import ArgumentError, Site, user_site
from ...definition import Definition, Operation, Tensor, defined_by, numbered_axes, producers_first
from ...expression import Axis, Load
from .._coverage import Covered, not_covered, only_defaults
from .._functions import as_list
from .._scopes import memory_of
from ..tir.function import check_pragma
from .operations import Scan, ThreadAxis, changed

ACCELERATOR_PRAGMAS = "dma_copy", "alu"
_MARKS = "vectorize", "unroll", "parallel", "tensorize"  # A loop has one, the latest.


class Request(NamedTuple):
    primitive: str
    axes: Sequence[Axis]
    results: Sequence[Axis]
    details: dict[str, Any]
    site: Site


def _is_superseded(request: Request, source: str) -> bool:
    if request.details.get("type") != "import_llvm":
        return False
    old, new = ({*re.findall(r"(\w+)\s*\([^;()]*\)\s*\{", text)} for text in (request.details["value"], source))
    return bool(old) and old <= new


class Stage(Covered):
    def __init__(self, op: Operation):
        self.op = self.origin_op = op
        self.leaf_iter_vars = [*op.axis, *op.reduce_axis]
        self.requests: list[Request] = []
        self.attachment: Request | None = None
        self.scope = ""

    def _leaf(self, axis: Any) -> Axis:
        if isinstance(axis, Sequence) and len(axis) == 1:
            axis = axis[0]
        if isinstance(axis, Axis) and any(axis is leaf for leaf in self.leaf_iter_vars):
            return axis
        leaves = ", ".join(leaf.name for leaf in self.leaf_iter_vars) or "none"
        what = f"`{axis.name}`" if isinstance(axis, Axis) else axis
        raise ArgumentError(f"{what} is not one loop of `{self.op.name}`, whose loops are now: {leaves}")

    def record(self, primitive: str, axes: Sequence[Any], results: Sequence[Axis] = (), **details: Any) -> None:
        request = Request(primitive, [*map(self._leaf, axes)], results, details, user_site())
        if primitive in _MARKS:
            self.requests = [old for old in self.requests if old.primitive not in _MARKS or old.axes != request.axes]
        self.requests.append(request)

    def _position(self, axis: Any) -> int:
        return self.leaf_iter_vars.index(self._leaf(axis))

    def split(
        self, parent: Any, factor: Any = None, nparts: Any = None, disable_predication: bool = False
    ) -> tuple[Axis, Axis]:
        if (factor is None) == (nparts is None):
            raise ArgumentError("split takes either `factor` or `nparts`")
        parent = self._leaf(parent)
        given = nparts if factor is None else factor
        if isinstance(given, int) and given < 1:
            raise ArgumentError(f"cannot split `{parent.name}` by {given}")
        rest = (parent.end - parent.begin + given - 1) // given
        extents = {"outer": rest, "inner": given} if nparts is None else {"outer": given, "inner": rest}
        outer, inner = (Axis(f"{parent.name}.{n}", 0, size, parent.is_reduction) for n, size in extents.items())
        self.record("split", [parent], [outer, inner], factor=factor, parts=nparts)
        position = self._position(parent)
        self.leaf_iter_vars[position : position + 1] = outer, inner
        return outer, inner

    def tile(self, x_parent: Any, y_parent: Any, x_factor: int, y_factor: int) -> tuple[Axis, Axis, Axis, Axis]:
        (x_outer, x_inner), (y_outer, y_inner) = self.split(x_parent, x_factor), self.split(y_parent, y_factor)
        self.reorder(x_outer, y_outer, x_inner, y_inner)
        return x_outer, y_outer, x_inner, y_inner

    def fuse(self, *args: Any) -> Axis:
        positions = sorted(map(self._position, args))
        axes = [self.leaf_iter_vars[position] for position in positions]
        if len(axes) == 1:
            return axes[0]
        if not axes or positions != [*range(positions[0], positions[-1] + 1)]:
            raise ArgumentError("fuse takes loops that stand directly inside each other; reorder them first")
        extent = axes[0].end - axes[0].begin
        for axis in axes[1:]:
            extent *= axis.end - axis.begin
        fused = Axis(".".join([*(axis.name for axis in axes), "fused"]), 0, extent, axes[0].is_reduction)
        self.record("fuse", axes, [fused])
        self.leaf_iter_vars[positions[0] : positions[-1] + 1] = [fused]
        return fused

    def reorder(self, *args: Any) -> None:
        axes = [*map(self._leaf, args)]
        if len({*axes}) != len(axes):
            raise ArgumentError("reorder names a loop twice")
        if len(axes) > 1:
            self.record("reorder", axes)
        for position, axis in zip(sorted(map(self._position, axes)), axes, strict=True):
            self.leaf_iter_vars[position] = axis

    def compute_at(self, parent: Stage, scope: Any) -> None:
        if not isinstance(parent, Stage):
            raise ArgumentError("compute_at takes a stage, such as s[C], and one of its loops")
        self.attachment = Request("compute_at", [parent._leaf(scope)], (), {"parent": parent}, user_site())

    def compute_inline(self) -> None:
        self.attachment = Request("inline", (), (), {}, user_site())

    def compute_root(self) -> None:
        self.attachment = None

    def vectorize(self, var: Any) -> None:
        self.record("vectorize", [var])

    def unroll(self, var: Any) -> None:
        self.record("unroll", [var])

    def parallel(self, var: Any) -> None:
        self.record("parallel", [var])

    def bind(self, ivar: Any, thread_ivar: ThreadAxis) -> None:
        if not isinstance(thread_ivar, ThreadAxis):
            raise ArgumentError("bind takes a result of te.thread_axis")
        if thread_ivar.name.startswith(("cthread", "vthread")):
            self.record("interleave", [ivar])
        else:
            self.record("bind", [ivar], thread=thread_ivar.name)

    def set_scope(self, scope: str) -> None:
        memory_of(scope)
        self.scope = scope

    def storage_align(self, axis: Axis, factor: int, offset: int) -> None:
        if axis not in self.op.axis:
            raise ArgumentError(f"storage_align takes one of the axes of `{self.op.name}` as it was defined")
        self.record("storage_align", [], dimension=self.op.axis.index(axis), factor=factor, offset=offset)

    def double_buffer(self) -> None:
        self.record("double_buffer", [])

    def rolling_buffer(self) -> None:
        self.record("rolling_buffer", [])

    def pragma(self, var: Any, pragma_type: str, pragma_value: Any = None) -> None:
        pragma_type = pragma_type.removeprefix("skip_")  # of VTA's `env.mock`
        check_pragma(pragma_type, pragma_value, also=ACCELERATOR_PRAGMAS)
        if pragma_type == "import_llvm":  # As when LLVM links, a function's later definition wins.
            self.requests = [old for old in self.requests if not _is_superseded(old, pragma_value)]
        self.record("pragma", [var], type=pragma_type, value=pragma_value)

    def prefetch(self, tensor: Tensor, var: Any, offset: Any) -> None:
        """Only a hint, which is left to the processor."""
        self._leaf(var)

    def tensorize(self, var: Any, tensor_intrin: Any) -> None:
        if not hasattr(tensor_intrin, "update"):
            raise ArgumentError("tensorize takes a result of te.decl_tensor_intrin")
        self.record("tensorize", [var], intrinsic=tensor_intrin)


class Partial(Operation):
    """The partial results of `rfactor`. It has no definition here: Tenon's step of that name makes it."""

    factored: list[Axis]

    @property
    def reduce_axis(self) -> list[Axis]:
        return self.factored


class Schedule(Covered):
    def __init__(self, ops: Any):
        self.outputs: list[Operation] = [op.op if isinstance(op, Tensor) else op for op in as_list(ops)]
        self.stage_map = {op: Stage(op) for op in producers_first(self.outputs, lambda op: op.input_tensors)}

    def __getitem__(self, key: Tensor | Operation) -> Stage:
        op = key.op if isinstance(key, Tensor) else key
        stage = self.stage_map.get(op.outputs[0].op) if isinstance(op, Operation) else None
        if not stage and any(op in other.parts for other in self.stage_map if isinstance(other, Scan)):
            raise not_covered("scheduling the parts of a scan", "tir.Schedule on te.create_prim_func")
        if not stage:
            raise ArgumentError(f"`{getattr(op, 'name', op)}` is no part of this schedule")
        return stage

    @property
    def stages(self) -> list[Stage]:
        return [*self.stage_map.values()]

    def normalize(self) -> Schedule:
        return self

    def _add(self, tensor: Tensor, scope: str) -> Tensor:
        self.stage_map[tensor.op] = Stage(tensor.op)
        self[tensor].set_scope(scope)
        return tensor

    def cache_read(self, tensor: Tensor, scope: str, readers: Any) -> Tensor:
        axes = numbered_axes(tensor.shape)
        cache = defined_by(f"{tensor.name}.{scope}", axes, tensor(*axes))
        for reader in as_list(readers):
            stage = self[reader]
            # What `rfactor` made is computed by the definition that it came from.
            while isinstance(stage.op, Partial):
                stage = next(s for s in self.stages if any(r.details.get("partial") is stage for r in s.requests))
            if tensor not in stage.op.input_tensors:
                raise ArgumentError(f"`{stage.op.name}` does not read `{tensor.name}`")
            stage.op = changed(stage.op, {tensor: cache})
        return self._add(cache, scope)

    def cache_write(self, tensor: Any, scope: str) -> Tensor:
        (tensor, *others) = as_list(tensor)
        stage = self[tensor]
        if others or not isinstance(stage.op, Definition) or stage.requests:
            raise not_covered(
                f"cache_write of `{tensor.name}`, which has several results or has been scheduled,",
                "cache_write of a compute with one result, before its other primitives",
            )
        axes = [Axis(f"{axis.name}.c", axis.begin, axis.end) for axis in stage.op.axis]
        value = stage.op.body[0].replacing(dict(zip(stage.op.axis, axes, strict=True)))
        cache = defined_by(f"{tensor.name}.{scope}", axes, value)
        stage.op = changed(stage.op, {})
        stage.op.body = [Load(cache, stage.op.axis)]
        stage.leaf_iter_vars = [*stage.op.axis]
        return self._add(cache, scope)

    def rfactor(self, tensor: Tensor, axis: Axis, factor_axis: int = 0) -> Tensor:
        stage = self[tensor]
        axis = stage._leaf(axis)
        only_defaults("rfactor", "rfactor of a plain sum, product, min or max", results=stage.op.outputs[1:])
        if not axis.is_reduction or not -tensor.ndim - 1 <= factor_axis <= tensor.ndim:
            raise ArgumentError("rfactor takes a reduction's loop, and a place for it among the result's dimensions")
        if any(leaf not in stage.op.axis for leaf in stage.leaf_iter_vars if not leaf.is_reduction):
            raise not_covered("rfactor after a spatial loop was split or fused", "rfactor first")
        partial = Partial(f"{tensor.name}.rf")
        own = {old: Axis(old.name, old.begin, old.end) for old in (*stage.op.axis, axis)}
        partial.axis = [own[old] for old in stage.op.axis]
        partial.axis.insert(factor_axis % (tensor.ndim + 1), own[axis])
        partial.factored = [leaf for leaf in stage.leaf_iter_vars if leaf.is_reduction and leaf is not axis]
        result = self._add(Tensor(partial, [item.end for item in partial.axis], tensor.dtype), "")
        combining = Axis(f"{axis.name}.v", axis.begin, axis.end, is_reduction=True)
        stage.record(
            "rfactor", [axis], [combining], partial=self[result], own=own, order=[*self[result].leaf_iter_vars]
        )
        stage.op = Combination(stage.op, combining)
        stage.leaf_iter_vars = [*stage.op.axis, combining]
        return result


class ByRules(Schedule):
    """One that the target's rules finish, with each elementwise stage moved into the one that feeds it."""


class Combination(Definition):
    """A reduction after `rfactor`: its definition is as it was, but scripts see the axis that combines the parts."""

    def __init__(self, op: Operation, combining: Axis):
        vars(self).update(vars(op))
        self.combining = combining

    @property
    def reduce_axis(self) -> list[Axis]:
        return [self.combining]
