"""The state of a tir.Schedule, and finding its blocks and loops. A block is one of Tenon's stages."""

from __future__ import annotations

import copy
import dataclasses
import functools
import inspect
import operator
import random
from collections.abc import Callable, Sequence
from typing import Any, Self

from ... import schedule as native
from ..._errors import ArgumentError, Error
from ..._library import choose, valid_name
from ...definition import Extent
from .._coverage import Covered
from .._scopes import memory_of
from ..ir import IRModule
from .function import PrimFunc, Steps
from .trace import Handle, InstructionKind, Node, Trace


@dataclasses.dataclass(frozen=True)
class BlockRV(Handle):
    function: str = "main"
    stage: str = ""
    letter = "b"


@dataclasses.dataclass(eq=False)
class LoopRV(Handle):
    """Each copy of a schedule has its own loop for it."""

    function: str = "main"
    letter = "l"


def _plain(name: str, value: Any, schedule: Navigation) -> Any:
    """As a trace keeps it."""
    if callable(value):
        return schedule._last_map if name == "index_map" else None
    is_buffer = hasattr(value, "shape") and hasattr(value, "name")
    return value.name if is_buffer else [*value] if isinstance(value, list) else value


def traced(method: Callable[..., Any]) -> Callable[..., Any]:
    """The method gets handles where its caller names blocks, and its calls go into the trace."""
    kind, signature = InstructionKind(method), inspect.signature(method)

    @functools.wraps(method)
    def call(self: Navigation, *arguments: Any, **keywords: Any) -> Any:
        if self._is_in_call:
            return method(self, *arguments, **keywords)
        bound = signature.bind(self, *arguments, **keywords)
        bound.apply_defaults()
        for name in {"block", "block_or_loop", "scope_block"} & {*bound.arguments}:
            if name == "block" or not isinstance(bound.arguments[name], LoopRV):
                bound.arguments[name] = self._block(bound.arguments[name])
        self._is_in_call, self._decision = True, None
        try:
            result = method(*bound.args, **bound.kwargs)
        finally:
            self._is_in_call = False
        given = {name: _plain(name, value, self) for name, value in bound.arguments.items() if name != "self"}
        given |= {"func_name": result.function} if "func_name" in given else {}
        self._trace.append(kind.instruction(given, result), self._decision)
        return result

    return call


class Navigation(Covered):
    def __init__(
        self,
        mod: PrimFunc | IRModule,
        *,
        seed: int | None = None,
        debug_mask: Any = "none",
        error_render_level: str = "detail",
        enable_check: bool = True,
    ):
        if not isinstance(mod, PrimFunc | IRModule):
            raise ArgumentError("tir.Schedule takes a PrimFunc, such as te.create_prim_func makes, or an IRModule")
        self._module = IRModule({"main": mod}) if isinstance(mod, PrimFunc) else IRModule(mod.by_name, mod.attrs)
        self._steps = {name: Steps(f) for name, f in self._module.by_name.items() if isinstance(f, PrimFunc)}
        self._current = next(iter(self._steps)) if len(self._steps) == 1 else "main"
        self._loops: dict[LoopRV, native.Loop] = {}
        self._dropped: list[LoopRV] = []  # of one iteration, which TVM would have removed
        self._aliases: dict[BlockRV, str] = {}  # TVM's names for stages, where Tenon's differ
        self._notes: dict[tuple[Any, str], Any] = {}  # annotations, by place and key
        self._iterators: dict[BlockRV, Sequence[int]] = {}  # their order in a block's maps, if that is not its loops'
        self._trace, self._is_in_call, self._last_map = Trace([], {}), False, ""
        self._decision: Any = None  # of the call that is under way
        self._random = random.Random(seed or 0)
        self._choose: Callable[[Sequence[int]], int] | None = None  # the tuner's, which answers `sample_*`

    @property
    def mod(self) -> IRModule:
        changed = {name: steps.function() for name, steps in self._steps.items()}
        return IRModule({**self._module.by_name, **changed}, self._module.attrs)

    @property
    def trace(self) -> Trace:
        return Trace(self._trace.insts, self._trace.decisions)

    def show(self, *style: Any, **more_style: Any) -> None:
        print(self.mod, self.trace, sep="\n")

    def work_on(self, func_name: str) -> None:
        self._current = choose("function", func_name, self._steps)

    def _restart(self, function: str, start: PrimFunc) -> None:
        """Goes on from a function with the same stages, in a schedule of its own."""
        old, self._steps[function] = self._steps[function].native.stages, Steps(start)
        nests = ((old[name].loops, stage.loops) for name, stage in self._steps[function].native.stages.items())
        new = {before.name: after for nest in nests for before, after in zip(*nest, strict=True)}
        self._loops |= {rv: new.get(loop.name, loop) for rv, loop in self._loops.items() if rv.function == function}

    def copy(self) -> Self:
        other = copy.copy(self)
        vars(other).update({name: copy.copy(value) for name, value in vars(self).items()})
        other._trace = self.trace
        for function, steps in self._steps.items():
            other._restart(function, steps.function())
        return other

    def _use_device(self, function: str, device: str) -> None:
        if device and device != self._steps[function].start.device:
            self._restart(function, dataclasses.replace(self._steps[function].function(), device=device))

    def _memory(self, block: BlockRV, scope: str) -> str | None:
        memory = memory_of(scope)
        self._use_device(block.function, memory.target if memory else "")
        return memory.name if memory else None

    def _native(self, handle: BlockRV | LoopRV) -> native.Schedule:
        return self._steps[handle.function].native

    def _handle(self, function: str, loop: native.Loop) -> LoopRV:
        handle = LoopRV(function)
        self._loops[handle] = loop
        return handle

    def _loop(self, loop: LoopRV) -> native.Loop:
        if not isinstance(loop, LoopRV) or loop not in self._loops:
            raise ArgumentError(f"expected one of this schedule's loops, not {loop!r}")
        return self._loops[loop]

    def _extent(self, loop: LoopRV, purpose: str) -> int:
        extent = self._loop(loop).extent
        if extent is None:
            raise Error(f"{purpose} needs the extent of `{self._loop(loop)}`, which is not constant, or is gone")
        return extent

    def _block(self, block: BlockRV | str) -> BlockRV:
        if not isinstance(block, BlockRV | str):
            raise ArgumentError(f"expected a block or its name, not {type(block).__name__}")
        return self.get_block(block) if isinstance(block, str) else block

    def _place(self, handle: BlockRV | LoopRV) -> native.Place:
        return handle.stage if isinstance(handle, BlockRV) else self._loop(handle)

    def _stage(self, block: BlockRV) -> native.Stage:
        stages = self._native(block).stages
        stage, order = stages[choose("block", block.stage, stages)], self._steps[block.function].orders.get(block.stage)
        return order.of(stage) if order else stage

    def _step(self, primitive: str, results: Sequence[str], *handles: Any, **keywords: Any) -> list[LoopRV]:
        places = [*map(self._place, handles)]
        made = self._native(handles[0]).loop_step(primitive, results, *places, **keywords)
        return [self._handle(handles[0].function, loop) for loop in made]

    def _stem(self, loop: LoopRV) -> str:
        return str(self._loop(loop)).rpartition(".")[2]

    def _name(self, block: BlockRV) -> str:
        return self._aliases.get(block, block.stage)

    def get_block(self, name: str, func_name: str | None = None) -> BlockRV:
        function = choose("function", func_name or self._current, self._steps)
        if name == "root":
            return BlockRV(function, "")
        names = {stage: stage for stage in self._steps[function].native.stages}
        names |= {alias: block.stage for block, alias in self._aliases.items() if block.function == function}
        return BlockRV(function, names[choose("block", valid_name(name), names)])

    def get_loops(self, block: BlockRV) -> list[LoopRV]:
        if not block.stage:
            return []
        stage = self._stage(block)
        outside = len(self._stage(BlockRV(block.function, stage.parent)).loops) if stage.parent else 0
        dropped = {self._loops[loop].name for loop in self._dropped if loop.function == block.function}
        return [self._handle(block.function, loop) for loop in stage.loops[outside:] if loop.name not in dropped]

    def _blocks(self, like: BlockRV | LoopRV, keep: Callable[[native.Stage], Any]) -> list[BlockRV]:
        return [BlockRV(like.function, name) for name, stage in self._native(like).stages.items() if keep(stage)]

    def get_child_blocks(self, block_or_loop: BlockRV | LoopRV) -> list[BlockRV]:
        if not isinstance(block_or_loop, LoopRV):
            return self._blocks(block_or_loop, lambda stage: (stage.parent or "") == block_or_loop.stage)
        name = self._loop(block_or_loop).name
        inside = self._blocks(block_or_loop, lambda stage: name in (loop.name for loop in stage.loops))
        return [block for block in inside if BlockRV(block.function, self._stage(block).parent or "") not in inside]

    def _neighbours(self, block: BlockRV, side: int) -> list[BlockRV]:
        own, order = self._stage(block), [*self._native(block).stages]

        def is_neighbour(other: native.Stage) -> bool:
            first, second = (other, own)[::side]
            is_ordered = order.index(first.name) < order.index(second.name) and other.parent == own.parent
            return is_ordered and bool({*first.writes} & {*second.reads})

        return self._blocks(block, is_neighbour)

    def get_producers(self, block: BlockRV) -> list[BlockRV]:
        return self._neighbours(block, 1)

    def get_consumers(self, block: BlockRV) -> list[BlockRV]:
        return self._neighbours(block, -1)

    def get_output_blocks(self, scope_block: BlockRV) -> list[BlockRV]:
        outputs = {*self._native(scope_block).outputs}
        children = [block for block in self.get_child_blocks(scope_block) if outputs & {*self._stage(block).writes}]
        return [block for child in children for block in (child, *self.get_output_blocks(child))]

    def get(self, rand_var_or_sref: Any) -> Any:
        thing = rand_var_or_sref
        if isinstance(thing, LoopRV):
            extent = self._loop(thing).extent
            return Node(min=Extent(0), extent=extent and Extent(extent), loop_var=Node(name=self._stem(thing)))
        if not isinstance(thing, BlockRV):
            return operator.index(thing)
        stage = self._stage(thing)
        reads, writes = ([Node(buffer=buffer) for buffer in side] for side in (stage.reads, stage.writes))
        return Node(name_hint=self._name(thing), reads=reads, writes=writes)

    def get_sref(self, rand_var_or_stmt: Any) -> Node:
        return Node(stmt=self.get(rand_var_or_stmt))
