"""A kernel being scheduled. Each method is one of the steps of docs/schedules.md."""

from __future__ import annotations

import functools
import inspect
import itertools
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Unpack

from ._errors import ArgumentError, place_text
from ._library import Context, Options, quote, valid_name
from .definition import axes_for
from .expression import Axis, Names, as_expr


class Buffer(NamedTuple):
    name: str
    dtype: str
    shape: tuple[int | str, ...]  # a symbolic size is its .tn text


class Loop:
    """It stays with its loop wherever steps move it, until one replaces it."""

    def __init__(self, schedule: Schedule, handle: Any):
        self._schedule, self._handle = schedule, handle
        self._first_name = self.name

    @property
    def name(self) -> str:
        """Empty once the loop is gone."""
        context = self._schedule._context
        return context.string(context.ask("tn_loop_name", self._handle))

    @property
    def extent(self) -> int | None:
        extent: int = self._schedule._context.ask("tn_loop_extent", self._handle)
        return extent if extent >= 0 else None

    def __repr__(self) -> str:
        return self.name or self._first_name


class Stage(NamedTuple):
    name: str
    parent: str | None  # the stage that holds it
    loops: list[Loop]  # those around it, outermost first
    reads: list[Buffer]  # in order of first use
    writes: list[Buffer]
    is_reduction: bool  # and not yet taken apart


Place = Loop | str  # a loop, or the name of a loop or a stage


IndexMap = Callable[..., Any] | str  # or as it is written in .tn


class _Verbatim(str):
    """An argument that is already .tn."""


class Schedule:
    """`kernel` is .tn text, with any instructions. A step that is refused raises `Error` and changes nothing."""

    def __init__(self, kernel: str, **options: Unpack[Options]):
        self._context = context = Context()
        self.options = options
        self._handle = context.get("TnSchedule *", "tn_schedule_begin", context.options(options), *place_text(kernel))
        self.name = context.string(context.ask("tn_kernel_name", self._handle))
        inputs, outputs = context.ffi.new("TnBuffers *"), context.ffi.new("TnBuffers *")
        context.call("tn_list_parameters", self._handle, inputs, outputs)
        self.inputs, self.outputs = self._buffers(inputs), self._buffers(outputs)

    def __str__(self) -> str:
        """The kernel as it is now."""
        return self._context.get_text("tn_print_kernel", self._handle)

    __repr__ = __str__

    @property
    def trace(self) -> str:
        """The steps so far, as a `schedule` block."""
        return self._context.get_text("tn_print_trace", self._handle)

    @property
    def source(self) -> str:
        """A .tn file with the instructions, the kernel and the steps."""
        return self._context.get_text("tn_print_source", self._handle)

    def _buffers(self, buffers: Any) -> list[Buffer]:
        string = self._context.string
        found = []
        for buffer in (buffers.items[i] for i in range(buffers.count)):
            sizes = (string(buffer.shape[i]) for i in range(buffer.rank))
            shape = tuple(int(size) if size.isdigit() else size for size in sizes)
            found.append(Buffer(string(buffer.name), string(buffer.dtype), shape))
        return found

    @property
    def stages(self) -> dict[str, Stage]:
        found, string = {}, self._context.string
        for stage in self._context.get_list("TnStageInfo", "tn_list_stages", self._handle):
            name, parent = string(stage.name), string(stage.parent) or None
            loops = [Loop(self, stage.loops[i]) for i in range(stage.loop_count)]
            reads, writes = self._buffers(stage.reads), self._buffers(stage.writes)
            found[name] = Stage(name, parent, loops, reads, writes, stage.is_reduction)
        return found

    def loop(self, name: Place) -> Loop:
        """By a name such as "i" or "y.i"."""
        if isinstance(name, Loop):
            return name
        return Loop(self, self._context.get("const TnLoop *", "tn_find_loop", self._handle, name))

    def declare(self, instructions: str) -> None:
        """Lets `tensorize` name the instructions of this .tn text."""
        self._context.call("tn_declare_instrs", self._handle, *place_text(instructions))

    def apply(self, steps: str) -> None:
        """Any number of steps as they are written in .tn. If one is refused, none is kept."""
        self._context.call("tn_apply_steps", self._handle, steps)

    def apply_rules(self) -> None:
        """The steps that the target's rules choose."""
        self._context.call("tn_apply_rules", self._handle)

    def _argument(self, value: Any) -> str:
        if isinstance(value, Loop):
            if value._schedule is not self:
                raise ArgumentError(f"the loop `{value}` belongs to another schedule")
            if not value.name:
                raise ArgumentError(f"the loop `{value}` is gone: an earlier step replaced it")
            return value.name
        if isinstance(value, str):
            is_name = all(part == valid_name(part) for part in value.split(".", 1))
            return value if is_name or isinstance(value, _Verbatim) else quote(value)
        if isinstance(value, Sequence):
            return f"[{', '.join(map(self._argument, value))}]"
        if isinstance(value, float):
            return repr(value)
        if not hasattr(value, "__index__"):
            raise ArgumentError(f"a step takes loops, names and integers, not {value!r}")
        return str(operator.index(value))

    def step(self, primitive: str, results: Sequence[str], *arguments: Any, **keywords: Any) -> list[str]:
        """Any step. Its results get names like `results` that nothing has yet. A keyword that is None is left out."""
        words = [*map(self._argument, arguments)]
        words += [f"{key}={self._argument(value)}" for key, value in keywords.items() if value is not None]
        names, is_free = Names(), functools.partial(self._context.ask, "tn_name_is_free", self._handle)
        chosen = [next(filter(is_free, map(names.claim, itertools.repeat(result)))) for result in results]
        self.apply(f"{', '.join(chosen)}{' = ' if chosen else ''}{primitive}({', '.join(words)})")
        return chosen

    def loop_step(self, primitive: str, results: Sequence[str], *arguments: Any, **keywords: Any) -> list[Loop]:
        """A step whose results are loops."""
        return [*map(self.loop, self.step(primitive, results, *arguments, **keywords))]

    def split(self, loop: Place, factor: int | None = None, *, parts: int | None = None) -> list[Loop]:
        return self.loop_step("split", _named(loop, "outer", "inner"), loop, factor=factor, parts=parts)

    def tile(self, x: Place, y: Place, x_factor: int, y_factor: int) -> list[Loop]:
        names = [name for part in ("outer", "inner") for loop in (x, y) for name in _named(loop, part)]
        return self.loop_step("tile", names, x, y, x_factor, y_factor)

    def fuse(self, first: Place, *others: Place) -> Loop:
        return self.loop_step("fuse", _named(first, "fused"), first, *others)[0]

    def merge(self, first: Place, *others: Place) -> Loop:
        return self.loop_step("merge", _named(first, "merged"), first, *others)[0]

    def reorder(self, *loops: Place) -> None:
        self.step("reorder", [], *loops)

    def unroll(self, loop: Place) -> None:
        self.step("unroll", [], loop)

    def vectorize(self, loop: Place) -> None:
        self.step("vectorize", [], loop)

    def parallel(self, loop: Place) -> None:
        self.step("parallel", [], loop)

    def bind(self, loop: Place, thread: str) -> None:
        self.step("bind", [], loop, thread)

    def roll(self, loop: Place) -> None:
        self.step("roll", [], loop)

    def interleave(self, loop: Place) -> None:
        self.step("interleave", [], loop)

    def pad(self, loop: Place) -> None:
        self.step("pad", [], loop)

    def partition(self, loop: Place, *lengths: int) -> list[Loop]:
        names = _named(loop, *(f"part{number + 1}" for number in range(len(lengths) + 1)))
        return self.loop_step("partition", names, loop, *lengths)

    def peel(self, loop: Place, *, last: int | None = None, first: int | None = None) -> Loop:
        return self.loop_step("peel", _named(loop, "head" if first else "tail"), loop, last=last, first=first)[0]

    def fission(self, loop: Place, after: Place) -> Loop:
        return self.loop_step("fission", _named(loop, "second"), loop, after)[0]

    def move(self, place: Place, *, before: Place | None = None, after: Place | None = None) -> None:
        self.step("move", [], place, before=before, after=after)

    def add_unit_loop(self, place: Place) -> Loop:
        return self.loop_step("add_unit_loop", ["unit"], place)[0]

    def pad_einsum(self, stage: str, multiples: Sequence[int]) -> None:
        self.step("pad_einsum", [], stage, [*multiples])

    def decompose_padding(self, stage: str, loop: Place) -> str:
        return self.step("decompose_padding", [f"{stage}_pad_const"], stage, loop)[0]

    def blockize(self, loop: Place, name: str = "block", last: Place | None = None) -> str:
        return self.step("blockize", [name], loop, last=last)[0]

    def decompose_reduction(self, stage: str, loop: Place | None = None, *, into: str | None = None) -> None:
        self.step("decompose_reduction", [], stage, loop=loop, into=into)

    def rfactor(self, loop: Place, name: str = "partial", dimension: int | None = None) -> str:
        return self.step("rfactor", [name], loop, dimension=dimension)[0]

    def compute_at(self, stage: str, loop: Place) -> None:
        self.step("compute_at", [], stage, loop)

    def reverse_compute_at(self, stage: str, loop: Place) -> None:
        self.step("reverse_compute_at", [], stage, loop)

    def inline(self, stage: str) -> None:
        self.step("inline", [], stage)

    def reverse_inline(self, stage: str) -> None:
        self.step("reverse_inline", [], stage)

    def cache_read(self, buffer: str, *, name: str = "", **where: Place | None) -> str:
        """`where` is any of `stage`, `at`, `memory` and `type`. Returns the name of the copy and of its stage."""
        return self.step("cache_read", [name or f"{buffer}_cache"], buffer, **where)[0]

    def cache_write(self, buffer: str, *, name: str = "", **where: Place | None) -> str:
        return self.step("cache_write", [name or f"{buffer}_cache"], buffer, **where)[0]

    def pack(self, buffer: str, loops: Sequence[Place], *, name: str = "", **where: Place | None) -> str:
        return self.step("pack", [name or f"{buffer}_packed"], buffer, loops, **where)[0]

    def reindex(self, buffer: str, stage: str, name: str = "", index_map: IndexMap | None = None) -> str:
        results = [name or f"{buffer}_reindexed"]
        return self.step("reindex", results, buffer, stage, map=index_map and map_text(index_map))[0]

    def extract(self, stage: str, part: int, loops: Sequence[Place] = (), *, name: str = "", **how: str) -> str:
        return self.step("extract", [name or f"{stage}_part"], stage, part, loops, **how)[0]

    def make_unsigned(self, buffer: str, stage: str) -> list[str]:
        return self.step("make_unsigned", [f"{buffer}_unsigned", f"{stage}_excess"], buffer, stage)

    def set_scope(self, buffer: str, memory: str) -> None:
        self.step("set_scope", [], buffer, memory)

    def storage_align(self, buffer: str, dimension: int, factor: int, offset: int = 0) -> None:
        self.step("storage_align", [], buffer, dimension, factor, offset)

    def transform_layout(self, buffer: str, index_map: IndexMap, gaps: float | None = None) -> None:
        """`index_map` is such as `lambda i, j: (j // 4, i, j % 4)`."""
        known = (item for stage in self.stages.values() for item in (*stage.reads, *stage.writes))
        rank = next((len(item.shape) for item in known if item.name == buffer), 0)
        self.step("transform_layout", [], buffer, map_text(index_map, rank), gaps=gaps)

    def remap(self, stage: str, index_map: IndexMap) -> None:
        self.step("remap", [], stage, map_text(index_map))

    def pipeline(self, loop: Place, phases: Sequence[int], order: Sequence[int] | None = None) -> None:
        self.step("pipeline", [], loop, [*phases], order=order)

    def rolling_buffer(self, buffer: str, at: Place | None = None) -> None:
        self.step("rolling_buffer", [], buffer, at=at)

    def double_buffer(self, buffer: str) -> None:
        self.step("double_buffer", [], buffer)

    def prefetch(
        self, buffer: str, loop: Place, ahead: int = 1, spread: Place | None = None, line: int | None = None
    ) -> None:
        self.step("prefetch", [], buffer, loop, ahead=ahead, spread=spread, line=line)

    def tensorize(self, place: Place, instruction: str, reset: str | None = None) -> None:
        self.step("tensorize", [], place, instruction, reset=reset)

    def offload(
        self,
        stage: str,
        tile: Sequence[int],
        panel: int = 1,
        weights: str = "stream",
        copies: int = 2,
        data: str = "pack",
    ) -> None:
        self.step("offload", [], stage, list(tile), panel=panel, weights=weights, copies=copies, data=data)

    def offload_lines(self, stage: str, tile: Sequence[int]) -> None:
        self.step("offload_lines", [], stage, list(tile))


def map_text(index_map: IndexMap, rank: int = 0) -> str:
    """A function with `*indices` takes `rank` in all. Strings among its results, TVM's separators, are left out."""
    if isinstance(index_map, str):
        return _Verbatim(index_map)
    signature, names = inspect.getfullargspec(index_map), Names()
    last = {name: Axis(name, 0, 1) for name in signature.kwonlyargs}
    count = rank - len(last) if signature.varargs else len(signature.args) - len(signature.defaults or ())
    axes = axes_for([1] * count, index_map)
    result = index_map(*axes, **last)
    sides = [*axes, *last.values()], result if isinstance(result, Sequence) else [result]
    texts = (
        ", ".join(as_expr(getattr(index, "value", index)).text(names) for index in side if not isinstance(index, str))
        for side in sides
    )
    return _Verbatim("[{}] -> [{}]".format(*texts))


def _named(loop: Place, *suffixes: str) -> list[str]:
    return [f"{str(loop).rpartition('.')[2]}_{suffix}" for suffix in suffixes]
