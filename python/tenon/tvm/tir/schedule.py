"""The primitives of tir.Schedule. Each is one of Tenon's steps, or a few."""

from __future__ import annotations

import contextlib
import inspect
import math
import operator
from collections.abc import Sequence
from typing import Any

from ..._errors import ArgumentError, Error
from ..._library import choose, valid_name
from ..._script import print_with_parameter
from ...schedule import IndexMap, map_text
from .._coverage import not_covered
from .function import IMPORT_PRAGMAS, check_pragma
from .intrinsics import instruction_named
from .navigation import BlockRV, LoopRV, traced
from .sampling import Location, Sampling

_PIPELINE = "software_pipeline_stage", "software_pipeline_order"


class Schedule(Sampling):
    def _fill_in(self, factors: Sequence[int | None], rest: int) -> list[int]:
        given = [operator.index(factor) for factor in factors if factor is not None]
        if len(given) < len(factors) - 1 or min(given, default=1) < 1 or not factors:
            raise ArgumentError(f"the factors must be positive, and at most one may be None: {factors}")
        return [rest if factor is None else operator.index(factor) for factor in factors]

    def split(
        self,
        loop: LoopRV,
        factors: Sequence[int | None],
        preserve_unit_iters: bool = True,
        disable_predication: bool = False,
    ) -> list[LoopRV]:
        extent, stem = self._loop(loop).extent, self._stem(loop)
        given = self._fill_in(factors, -(-(extent or 1) // math.prod(self._fill_in(factors, 1))))
        unknown = [number for number, factor in enumerate(factors) if factor is None]
        if not unknown and math.prod(given) < self._extent(loop, "a split without None"):
            raise Error(f"the factors {given} multiply to less than {extent}, the extent of `{stem}`")
        loops, parts = [loop], unknown[0] if extent is None else 0
        for number in range(1, len(given)):
            names = f"{stem}_{number - 1}", f"{stem}_{number}" + "_rest" * (number < len(given) - 1)
            how = {"parts": given[number - 1]} if number <= parts else {"factor": math.prod(given[number:])}
            loops[-1:] = self._step("split", names, loops[-1], **how)
        return loops

    def loop_partition(
        self, loop: LoopRV, factors: Sequence[int | None], preserve_unit_iters: bool = True
    ) -> list[LoopRV]:
        extent = self._extent(loop, "a factor of None") if any(factor is None for factor in factors) else 0
        lengths, blocks = self._fill_in(factors, extent - sum(self._fill_in(factors, 0))), self.get_child_blocks(loop)
        lengths = lengths[:-1] if sum(lengths) == self._loop(loop).extent else lengths
        names = [f"{self._stem(loop)}{number}" for number in range(len(lengths) + 1)]
        pieces, stems = self._step("partition", names, loop, lengths=lengths), [*map(self._name, blocks)]
        for name, piece in zip(names, pieces, strict=True):
            for stem, block in zip(stems, self.get_child_blocks(piece), strict=False):
                self._aliases[block] = f"{stem}_{name}"
        return pieces

    def fuse(self, *loops: LoopRV, preserve_unit_iters: bool = True) -> LoopRV:
        if len(loops) == 1:
            return loops[0]
        return self._step("fuse", ["_".join([*map(self._stem, loops), "fused"])], *loops)[0]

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

    def _copy(self, side: str, block: BlockRV, index: Any, scope: str, at: LoopRV | None, **which: Any) -> BlockRV:
        buffer, memory = self._buffer(block, (side, index)), self._memory(block, scope)
        parent, schedule = self._stage(block).parent, self._native(block)
        within = self._loop(at) if at else next(reversed(schedule.stages[parent].loops), None) if parent else None
        (name,) = schedule.step(f"cache_{side}", [f"{buffer}_{scope}"], buffer, at=within, memory=memory, **which)
        return self._copier(block, name)

    def _copier(self, like: BlockRV, copy: str) -> BlockRV:
        """TVM's block for a copy of a result is the one that stores it."""
        is_write = f"{copy}_store" in self._native(like).stages
        return self._called(like.function, f"{copy}_store", copy) if is_write else BlockRV(like.function, copy)

    def _called(self, function: str, stage: str, alias: str) -> BlockRV:
        self._aliases[BlockRV(function, stage)] = alias
        return BlockRV(function, stage)

    def cache_read(
        self, block: BlockRV, read_buffer_index: Any, storage_scope: str, consumer_blocks: Sequence[Any] | None = None
    ) -> BlockRV:
        readers = [self._block(consumer).stage for consumer in consumer_blocks or []]
        return self._copy("read", block, read_buffer_index, storage_scope, None, readers=readers or None)

    def cache_write(
        self, block: BlockRV, write_buffer_index: Any, storage_scope: str, consumer_blocks: Sequence[Any] | None = None
    ) -> BlockRV:
        readers = [self._block(consumer).stage for consumer in consumer_blocks or []]
        buffer = self._buffer(block, ("write", write_buffer_index))
        writers = self._blocks(block, lambda s: buffer in (item.name for item in s.writes) and not s.parent)
        stage = writers[0].stage if len(writers) == 1 else None
        return self._copy("write", block, buffer, storage_scope, None, stage=stage, readers=readers or None)

    def read_at(self, loop: LoopRV, block: BlockRV, read_buffer_index: int, storage_scope: str) -> BlockRV:
        return self._copy("read", block, read_buffer_index, storage_scope, loop)

    def write_at(self, loop: LoopRV, block: BlockRV, write_buffer_index: int, storage_scope: str) -> BlockRV:
        return self._copy("write", block, write_buffer_index, storage_scope, loop)

    def _map(self, index_map: IndexMap, rank: int, order: Sequence[int] = ()) -> str:
        """`order` has the loop that each of its indices stands for."""
        self._last_map = str(map_text(index_map, rank))
        indices, _, subscripts = self._last_map.removeprefix("[").partition("]")
        by_loop = sorted(zip(order, indices.split(", "), strict=False))
        return map_text(f"[{', '.join(index for _, index in by_loop) or indices}]{subscripts}")

    def _loop_map(self, block: BlockRV, index_map: IndexMap) -> str:
        return self._map(index_map, len(self.get_loops(block)), self._iterators.get(block, ()))

    def _reindex(self, block: BlockRV, buffer: Any, scope: str = "", index_map: IndexMap = "") -> BlockRV:
        source, memory = self._buffer(block, buffer), self._memory(block, scope)
        how = {"map": self._loop_map(block, index_map) if index_map else None, "memory": memory}
        (name,) = self._native(block).step("reindex", [f"{source}_{scope or 'reindex'}"], source, block.stage, **how)
        return self._copier(block, name)

    def reindex(self, block: BlockRV, buffer: Any) -> BlockRV:
        return self._reindex(block, buffer)

    def reindex_cache_read(self, block: BlockRV, read_buffer_index: int, storage_scope: str, index_map: Any) -> BlockRV:
        return self._reindex(block, ("read", read_buffer_index), storage_scope, index_map)

    def reindex_cache_write(
        self, block: BlockRV, write_buffer_index: int, storage_scope: str, index_map: Any
    ) -> BlockRV:
        return self._reindex(block, ("write", write_buffer_index), storage_scope, index_map)

    def transform_block_layout(self, block: BlockRV, index_map: IndexMap) -> None:
        self._step("remap", [], block, map=self._loop_map(block, index_map))
        self._iterators.pop(block, None)

    def reorder_block_iter_var(self, block: BlockRV, new_order: Sequence[int]) -> None:
        order = self._iterators.get(block, range(len(self.get_loops(block))))
        if sorted(new_order) != sorted(order):
            raise ArgumentError(f"`new_order` must hold each of 0 to {len(order) - 1} once")
        self._iterators[block] = [order[position] for position in new_order]

    def pad_einsum(self, block: BlockRV, padding: Sequence[int]) -> None:
        self._step("pad_einsum", [], block, multiples=[*padding])

    def decompose_padding(self, block: BlockRV, loop: LoopRV) -> BlockRV:
        return BlockRV(block.function, self._native(block).decompose_padding(block.stage, self._loop(loop)))

    def can_decompose_padding(self, block: BlockRV, loop: LoopRV) -> bool:
        with contextlib.suppress(Error):
            return bool(self.copy().decompose_padding(block, loop))
        return False

    def _move(self, primitive: str, block: BlockRV, loop: LoopRV, preserve_unit_loops: bool) -> None:
        if isinstance(loop, Location):
            if loop.inlines:
                (self.compute_inline if primitive == "compute_at" else self.reverse_compute_inline)(block)
            return
        own = self.get_loops(block)
        self._step(primitive, [], block, loop)
        self._dropped += [item for item in own if self._loops[item].extent == 1 and not preserve_unit_loops]

    def compute_at(self, block: BlockRV, loop: LoopRV, preserve_unit_loops: bool = False, index: int = -1) -> None:
        self._move("compute_at", block, loop, preserve_unit_loops)

    def reverse_compute_at(
        self, block: BlockRV, loop: LoopRV, preserve_unit_loops: bool = False, index: int = -1
    ) -> None:
        self._move("reverse_compute_at", block, loop, preserve_unit_loops)

    def _inline(self, primitive: str, block: BlockRV, into: Sequence[BlockRV]) -> None:
        self._step(primitive, [], block)
        for other in into:  # TVM derives their reads again.
            self._steps[other.function].orders.pop(other.stage, None)

    def compute_inline(self, block: BlockRV) -> None:
        self._inline("inline", block, self.get_consumers(block))

    def reverse_compute_inline(self, block: BlockRV) -> None:
        self._inline("reverse_inline", block, self.get_producers(block))

    def decompose_reduction(self, block: BlockRV, loop: LoopRV) -> BlockRV:
        before = {name: len(stage.loops) for name, stage in self._native(block).stages.items()}
        self._step("decompose_reduction", [], block, loop, into="target")
        name = self._name(block)
        self._called(block.function, block.stage, f"{name}_update")
        (init, *_) = self._blocks(block, lambda stage: before.get(stage.name) != len(stage.loops))
        inner = {self._stem(item) for child in self.get_child_blocks(block) for item in self.get_loops(child)}
        for item in self.get_loops(init):
            if self._stem(item) in inner:  # The init of a blockized reduction is blockized too.
                return self._called(block.function, self.blockize(item).stage, f"{name}_init")
        return self._called(block.function, init.stage, f"{name}_init")

    def rfactor(self, loop: LoopRV, factor_axis: int) -> BlockRV:
        block = self.get_child_blocks(loop)[-1]
        rank = max((len(buffer.shape) for buffer in self._stage(block).writes), default=0)
        if not -rank - 1 <= factor_axis <= rank:
            raise ArgumentError(f"`factor_axis` must be from {-rank - 1} to {rank}")
        name = self._native(loop).rfactor(self._loop(loop), f"{self._name(block)}_rf", factor_axis)
        return BlockRV(loop.function, name)

    def storage_align(self, block: BlockRV, buffer_index: int, axis: int, factor: int, offset: int) -> None:
        buffer = self._buffer(block, ("write", buffer_index))
        rank = len(self._stage(block).writes[buffer_index].shape)
        self._native(block).storage_align(buffer, axis + rank if axis < 0 else axis, factor, offset)

    def set_scope(self, block: BlockRV, buffer_index: Any, storage_scope: str) -> None:
        buffer, memory = self._buffer(block, ("write", buffer_index)), self._memory(block, storage_scope)
        if memory or buffer in self._steps[block.function].start.parameters:
            self._native(block).set_scope(buffer, memory or "workspace")

    def rolling_buffer(self, block: BlockRV, write_buffer_index: int) -> None:
        self._native(block).rolling_buffer(self._buffer(block, ("write", write_buffer_index)))

    def transform_layout(
        self,
        block: BlockRV,
        buffer: Any,
        index_map: IndexMap,
        pad_value: Any = None,
        *,
        assume_injective_transform: bool = False,
    ) -> None:
        name, stage, steps = self._buffer(block, buffer), self._stage(block), self._steps[block.function]
        layout = self._map(index_map, next(len(b.shape) for b in (*stage.reads, *stage.writes) if b.name == name))
        if name not in steps.start.parameters:
            return steps.native.transform_layout(name, layout)
        if callable(pad_value) and name in (output.name for output in steps.native.outputs):
            raise not_covered("a function as the `pad_value` of an output", "a number")
        for parameter in name, *(old for old, new in steps.start.updated.items() if new == name):
            gaps = 0 if callable(pad_value) else getattr(pad_value, "value", pad_value) or 0
            (copy,) = steps.native.step("transform_layout", [f"{parameter}_layout"], parameter, layout, gaps)
            self._restart(
                block.function, steps.function().with_kernel(print_with_parameter(steps.native, parameter, copy))
            )
            steps = self._steps[block.function]

    def set_axis_separator(self, block: BlockRV, buffer: Any, axis_separators: Sequence[int] | None) -> None:
        """All memory is flat."""
        self._buffer(block, buffer)

    def blockize(self, target: LoopRV | Sequence[BlockRV], preserve_unit_iters: bool = True) -> BlockRV:
        if isinstance(target, LoopRV):
            name = f"{self._name(self.get_child_blocks(target)[-1])}_o"
            return BlockRV(target.function, self._native(target).blockize(self._loop(target), name))
        blocks = [*map(self._block, target)]
        name, last = f"outer_{'_'.join(map(self._name, blocks))}_", blocks[-1].stage if blocks[1:] else None
        return BlockRV(blocks[0].function, self._native(blocks[0]).blockize(blocks[0].stage, name, last))

    def tensorize(self, block_or_loop: BlockRV | LoopRV, tensor_intrin: str, preserve_unit_iters: bool = True) -> None:
        place, instruction = block_or_loop, instruction_named(tensor_intrin)
        self._use_device(place.function, instruction.device)
        self._steps[place.function].tensorize(self._place(place), instruction)

    def annotate(self, block_or_loop: BlockRV | LoopRV, ann_key: str, ann_val: Any) -> None:
        place, kind = block_or_loop, ann_key.removeprefix("pragma_")
        key = str(self._place(place))
        pipeline = [{**self._notes, (key, ann_key): ann_val}.get((key, part)) for part in _PIPELINE]
        if ann_key == "double_buffer_scope" and isinstance(place, BlockRV):
            self._native(place).double_buffer(self._buffer(place, ("write", ann_val)))
        elif ann_key in _PIPELINE and all(pipeline):
            self._step("pipeline", [], place, phases=pipeline[0], order=pipeline[1])
        elif kind != ann_key:
            check_pragma(kind, ann_val)
            self._steps[place.function].imports += [ann_val] * (kind in IMPORT_PRAGMAS)
        self._notes[key, ann_key] = ann_val

    def unannotate(self, block_or_loop: BlockRV | LoopRV, ann_key: str) -> None:
        if ann_key in (*_PIPELINE, "double_buffer_scope") or ann_key.removeprefix("pragma_") in IMPORT_PRAGMAS:
            raise not_covered(f"taking back `{ann_key}`, which is a step,", "leaving it out")
        if self._notes.pop((str(self._place(block_or_loop)), ann_key), None) is None:
            raise ArgumentError(f"there is no annotation `{ann_key}` there")

    def enter_postproc(self) -> None:
        """Only marks the trace."""

    def apply_steps(self, steps: str) -> None:
        """Tenon's own, as they are written in .tn."""
        self._steps[choose("function", self._current, self._steps)].native.apply(steps)


_UNTRACED = "show", "work_on", "copy", "get", "get_sref", "seed", "fork_seed", "can_decompose_padding"
for _name, _method in inspect.getmembers(Schedule, inspect.isfunction):
    if not _name.startswith("_") and _name not in _UNTRACED:
        setattr(Schedule, _name, traced(_method))
