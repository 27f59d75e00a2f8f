"""The primitives of tir.Schedule. Each is one of Tenon's steps, or a few."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

from ..._errors import ArgumentError, Error
from ..._library import choose, valid_name
from .._coverage import not_covered, only_defaults
from .function import IMPORT_PRAGMAS, check_pragma
from .intrinsics import instruction_named
from .navigation import BlockRV, LoopRV
from .sampling import Location, Sampling


class Schedule(Sampling):
    def _fill_in(self, loop: LoopRV, factors: Sequence[int | None], rest: Callable[[int, list[int]], int]) -> list[int]:
        given = [operator.index(factor) for factor in factors if factor is not None]
        if len(given) < len(factors) - 1 or min(given, default=1) < 1 or not factors:
            raise ArgumentError(f"the factors must be positive, and at most one may be None: {factors}")
        return [operator.index(f or rest(self._extent(loop, "a factor of None"), given)) for f in factors]

    def split(
        self,
        loop: LoopRV,
        factors: Sequence[int | None],
        preserve_unit_iters: bool = True,
        disable_predication: bool = False,
    ) -> list[LoopRV]:
        extent, stem = self._loop(loop).extent, self._stem(loop)
        is_open = extent is None and [*factors[:1]] == [None]
        sizes = self._fill_in(
            loop, [1, *factors[1:]] if is_open else factors, lambda n, given: -(-n // math.prod(given))
        )
        if not is_open and math.prod(sizes) < self._extent(loop, "a first factor"):
            raise Error(f"the factors {sizes} multiply to less than {extent}, the extent of `{stem}`")
        loops = [loop]
        for number in range(1, len(sizes)):
            names = f"{stem}_{number - 1}", f"{stem}_{number}" + "_rest" * (number < len(sizes) - 1)
            loops[-1:] = self._step("split", names, loops[-1], factor=math.prod(sizes[number:]))
        return loops

    def loop_partition(
        self, loop: LoopRV, factors: Sequence[int | None], preserve_unit_iters: bool = True
    ) -> list[LoopRV]:
        lengths = self._fill_in(loop, factors, lambda extent, given: extent - sum(given))
        lengths = lengths[:-1] if sum(lengths) == self._loop(loop).extent else lengths
        names = [f"{self._stem(loop)}{number}" for number in range(len(lengths) + 1)]
        return self._step("partition", names, loop, lengths=lengths)

    def fuse(self, *loops: LoopRV, preserve_unit_iters: bool = True) -> LoopRV:
        if len(loops) == 1:
            return loops[0]
        wanted = [self._loop(loop).name for loop in loops]
        dropped = {self._loops[loop].name: loop for loop in self._dropped}
        chain = [*loops]
        for nest in ([loop.name for loop in stage.loops] for stage in self._native(loops[0]).stages.values()):
            between = nest[nest.index(wanted[0]) : nest.index(wanted[-1]) + 1] if {*wanted} <= {*nest} else []
            if [name for name in between if name not in dropped] == wanted:
                chain = [dropped.get(name) or loops[wanted.index(name)] for name in between]
        return self._step("fuse", ["_".join([*map(self._stem, loops), "fused"])], *chain)[0]

    def merge(self, *loops: LoopRV) -> LoopRV:
        return self._step("merge", [f"{self._stem(loops[0])}_m"], *loops)[0]

    def reorder(self, *ordered_loops: LoopRV) -> None:
        if len(ordered_loops) > 1:
            self._step("reorder", [], *ordered_loops)

    def add_unit_loop(self, block_or_loop: BlockRV | LoopRV) -> LoopRV:
        return self._step("add_unit_loop", ["u"], block_or_loop)[0]

    def parallel(self, loop: LoopRV) -> None:
        self._step("parallel", [], loop)

    def vectorize(self, loop: LoopRV) -> None:
        self._step("vectorize", [], loop)

    def unroll(self, loop: LoopRV) -> None:
        self._step("unroll", [], loop)

    def bind(self, loop: LoopRV, thread_axis: str) -> None:
        if thread_axis.startswith(("vthread", "cthread")):
            self._step("interleave", [], loop)
        else:
            self._step("bind", [], loop, thread=thread_axis)

    def _buffer(self, block: BlockRV, buffer: Any) -> str:
        """From a name, a buffer, or ("read" or "write", position)."""
        stage = self._stage(block)
        if isinstance(buffer, str) or hasattr(buffer, "name"):
            names = [item.name for item in (*stage.reads, *stage.writes)]
            return choose("buffer", valid_name(getattr(buffer, "name", buffer)), dict.fromkeys(names))
        side, position = buffer
        if not isinstance(position, int):
            return self._buffer(block, position)
        listed = stage.reads if choose("side", side, ("read", "write")) == "read" else stage.writes
        if not 0 <= position < len(listed):
            names = [item.name for item in listed]
            raise ArgumentError(f"`{block.stage}` has no {side} number {position}; it {side}s {', '.join(names)}")
        return listed[position].name

    def _copy(
        self, side: str, block: BlockRV | str, index: Any, scope: str, at: LoopRV | None, stage: str | None
    ) -> BlockRV:
        block = self._block(block)
        buffer, memory = self._buffer(block, (side, index)), self._memory(block, scope)
        parent = self._stage(block).parent
        schedule, wanted = self._native(block), f"{buffer}_{scope}"
        within = self._loop(at) if at else next(reversed(schedule.stages[parent].loops), None) if parent else None
        (name,) = schedule.step(f"cache_{side}", [wanted], buffer, stage=stage, at=within, memory=memory)
        return BlockRV(block.function, name) if side == "read" else self._called(block.function, f"{name}_store", name)

    def _called(self, function: str, stage: str, alias: str) -> BlockRV:
        self._aliases[BlockRV(function, stage)] = alias
        return BlockRV(function, stage)

    def cache_read(
        self,
        block: BlockRV | str,
        read_buffer_index: Any,
        storage_scope: str,
        consumer_blocks: Sequence[Any] | None = None,
    ) -> BlockRV:
        block = self._block(block)
        stages = [self._block(consumer).stage for consumer in consumer_blocks or []]
        only_defaults("cache_read", "one consumer, or all of them", consumer_blocks=stages[1:])
        stage = stages[0] if stages else None
        return self._copy("read", block, read_buffer_index, storage_scope, None, stage)

    def cache_write(
        self,
        block: BlockRV | str,
        write_buffer_index: Any,
        storage_scope: str,
        consumer_blocks: Sequence[Any] | None = None,
    ) -> BlockRV:
        only_defaults("cache_write", consumer_blocks=consumer_blocks)
        block = self._block(block)
        buffer = self._buffer(block, ("write", write_buffer_index))
        writers = self._blocks(block, lambda s: buffer in (item.name for item in s.writes) and not s.parent)
        return self._copy("write", block, buffer, storage_scope, None, writers[0].stage if len(writers) == 1 else None)

    def read_at(self, loop: LoopRV, block: BlockRV | str, read_buffer_index: int, storage_scope: str) -> BlockRV:
        return self._copy("read", block, read_buffer_index, storage_scope, loop, None)

    def write_at(self, loop: LoopRV, block: BlockRV | str, write_buffer_index: int, storage_scope: str) -> BlockRV:
        return self._copy("write", block, write_buffer_index, storage_scope, loop, None)

    def reindex(self, block: BlockRV | str, buffer: Any) -> BlockRV:
        block = self._block(block)
        schedule, source = self._native(block), self._buffer(block, buffer)
        name = schedule.reindex(source, block.stage, f"{source}_reindex")
        is_write = f"{name}_store" in schedule.stages
        return self._called(block.function, f"{name}_store", name) if is_write else BlockRV(block.function, name)

    def _move(self, primitive: str, block: BlockRV | str, loop: LoopRV, preserve_unit_loops: bool) -> None:
        if isinstance(loop, Location):
            if loop.inlines:
                (self.compute_inline if primitive == "compute_at" else self.reverse_compute_inline)(block)
            return
        own = self.get_loops(block)
        self._step(primitive, [], block, loop)
        self._dropped += [item for item in own if self._loops[item].extent == 1 and not preserve_unit_loops]

    def compute_at(
        self, block: BlockRV | str, loop: LoopRV, preserve_unit_loops: bool = False, index: int = -1
    ) -> None:
        self._move("compute_at", block, loop, preserve_unit_loops)

    def reverse_compute_at(
        self, block: BlockRV | str, loop: LoopRV, preserve_unit_loops: bool = False, index: int = -1
    ) -> None:
        self._move("reverse_compute_at", block, loop, preserve_unit_loops)

    def _inline(self, primitive: str, block: BlockRV | str, into: Sequence[BlockRV]) -> None:
        self._step(primitive, [], block)
        for other in into:  # TVM derives their reads again.
            self._steps[other.function].orders.pop(other.stage, None)

    def compute_inline(self, block: BlockRV | str) -> None:
        self._inline("inline", block, self.get_consumers(block))

    def reverse_compute_inline(self, block: BlockRV | str) -> None:
        self._inline("reverse_inline", block, self.get_producers(block))

    def decompose_reduction(self, block: BlockRV | str, loop: LoopRV) -> BlockRV:
        block = self._block(block)
        before = self._native(block).stages
        self._step("decompose_reduction", [], block, loop, into="target")
        name = self._aliases.get(block, block.stage)
        self._called(block.function, block.stage, f"{name}_update")
        (init, *_) = self._blocks(block, lambda stage: stage.name not in before)
        inner = {self._stem(item) for child in self.get_child_blocks(block) for item in self.get_loops(child)}
        for item in self.get_loops(init):
            if self._stem(item) in inner:  # The init of a blockized reduction is blockized too.
                return self._called(block.function, self.blockize(item).stage, f"{name}_init")
        return self._called(block.function, init.stage, f"{name}_init")

    def rfactor(self, loop: LoopRV, factor_axis: int) -> BlockRV:
        name = self.get_child_blocks(loop)[0].stage
        return BlockRV(loop.function, self._steps[loop.function].rfactor(name, self._loop(loop), f"{name}_rf"))

    def storage_align(self, block: BlockRV | str, buffer_index: int, axis: int, factor: int, offset: int) -> None:
        block = self._block(block)
        buffer = self._buffer(block, ("write", buffer_index))
        rank = len(self._stage(block).writes[buffer_index].shape)
        self._native(block).storage_align(buffer, axis + rank if axis < 0 else axis, factor, offset)

    def set_scope(self, block: BlockRV | str, buffer_index: Any, storage_scope: str) -> None:
        block = self._block(block)
        buffer, memory = self._buffer(block, ("write", buffer_index)), self._memory(block, storage_scope)
        if memory:
            self._native(block).set_scope(buffer, memory)

    def rolling_buffer(self, block: BlockRV | str, write_buffer_index: int) -> None:
        block = self._block(block)
        self._native(block).rolling_buffer(self._buffer(block, ("write", write_buffer_index)))

    def transform_layout(
        self,
        block: BlockRV | str,
        buffer: Any,
        index_map: Callable[..., Sequence[Any]],
        pad_value: Any = None,
        *,
        assume_injective_transform: bool = False,
    ) -> None:
        block = self._block(block)
        name = self._buffer(block, buffer)
        if name in self._steps[block.function].start.parameters:
            raise not_covered(f"changing the layout of the parameter `{name}`", "cache_read it, and transform the copy")
        self._native(block).transform_layout(name, index_map)

    def blockize(self, target: LoopRV, preserve_unit_iters: bool = True) -> BlockRV:
        if not isinstance(target, LoopRV):
            raise not_covered("blockize of a list of blocks", "blockize of a loop")
        inner = self.get_child_blocks(target)[-1]
        name = self._native(target).blockize(self._loop(target), f"{self._aliases.get(inner, inner.stage)}_o")
        return BlockRV(target.function, name)

    def tensorize(
        self, block_or_loop: BlockRV | LoopRV | str, tensor_intrin: str, preserve_unit_iters: bool = True
    ) -> None:
        place = block_or_loop if isinstance(block_or_loop, LoopRV) else self._block(block_or_loop)
        instruction = instruction_named(tensor_intrin)
        self._use_device(place.function, instruction.device)
        self._steps[place.function].tensorize(self._place(place), instruction)

    def annotate(self, block_or_loop: BlockRV | LoopRV | str, ann_key: str, ann_val: Any) -> None:
        place = block_or_loop if isinstance(block_or_loop, LoopRV) else self._block(block_or_loop)
        if ann_key == "double_buffer_scope" and isinstance(place, BlockRV):
            self._native(place).double_buffer(self._buffer(place, ("write", ann_val)))
            return
        if not ann_key.startswith("pragma_"):
            raise not_covered(f"the annotation `{ann_key}`", "`double_buffer_scope` or `pragma_import_c`")
        check_pragma(ann_key.removeprefix("pragma_"), ann_val)
        if ann_key.removeprefix("pragma_") in IMPORT_PRAGMAS:
            self._steps[place.function].imports.append(ann_val)
