"""A PrimFunc is .tn text, with what TVM knows about a function besides."""

from __future__ import annotations

import dataclasses
import functools
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ... import _script
from ... import schedule as native
from ..._arrays import Array, bind_sizes
from ..._errors import Error
from ..._library import valid_name
from ..._parts import Part, parts_of
from ...expression import Names
from .._coverage import Covered, not_covered
from .._scopes import target_of

IMPORT_PRAGMAS = "import_c", "import_llvm"
# They steer how TVM's own passes unroll, partition and launch loops, and cannot change a result.
_HINTS = (
    "auto_unroll_max_step",
    "unroll_explicit",
    "loop_partition_hint",
    "parallel_launch_point",
    "parallel_stride_pattern",
)


def check_pragma(kind: str, value: Any, also: Sequence[str] = ()) -> None:
    known = (*IMPORT_PRAGMAS, *also, *_HINTS)
    if kind not in known:
        raise not_covered(f"the pragma `{kind}`", f"one of {', '.join(known)}")
    if kind in IMPORT_PRAGMAS and (not isinstance(value, str) or re.search(r"^(define|target triple) ", value, re.M)):
        raise not_covered(f"`{kind}` of anything but C source", "import_c")


@dataclass(frozen=True)
class Instruction:
    name: str
    text: str  # empty for one of the target's own
    prototypes: Mapping[str, str] = field(default_factory=dict)  # of the C functions that it calls
    imports: Sequence[str] = ()
    device: str = ""  # the target whose memories it needs

    @staticmethod
    def named(
        wanted: str, text: str, prototypes: Mapping[str, str], imports: Sequence[str], device: str
    ) -> Instruction:
        """Instructions that differ get different names, so that any of them can meet in one model."""
        wanted = valid_name(f"own_{wanted}" if device else wanted)  # apart from the target's
        name = _instruction_name(wanted, parts_of(text, name=wanted)[0].whole())
        (part,) = parts_of(text, name=name)
        return Instruction(name, part.whole(queue=device and _queue_of(part, device)), prototypes, imports, device)


def _queue_of(instruction: Part, device: str) -> str:
    """TVM has no word for it, so it follows from which way the data moves."""
    if instruction.writes_main_memory:
        return "store"
    is_load = "" in instruction.memories or len(instruction.memories) == 1
    return "load" if is_load else "execute" if device == "gemmini" else "compute"


_instruction_names = Names()


@functools.cache
def _instruction_name(wanted: str, text: str) -> str:
    return _instruction_names.claim(wanted)


def _buffers_of(stage: native.Stage) -> list[native.Buffer]:
    return [*(buffer for buffer in stage.reads if buffer not in stage.writes), *stage.writes]


class AccessOrder:
    """TVM's numbering of a block's reads and writes. It goes by position, as a copy may take a buffer's place."""

    def __init__(self, stage: native.Stage, reads: Sequence[str], writes: Sequence[str]):
        self._names, self._sides = [buffer.name for buffer in _buffers_of(stage)], (reads, writes)

    def of(self, stage: native.Stage) -> native.Stage:
        if len(_buffers_of(stage)) != len(self._names):
            return stage
        now = dict(zip(self._names, _buffers_of(stage), strict=True))
        reads, writes = ([now.get(name, native.Buffer(name, "", ())) for name in side] for side in self._sides)
        return stage._replace(
            reads=[buffer for buffer in stage.reads if buffer not in reads] + reads, writes=writes or stage.writes
        )


@dataclass(frozen=True, repr=False, eq=False)
class PrimFunc(Covered):
    text: str  # instructions, one kernel, and perhaps its schedule
    parameters: tuple[str, ...]  # in TVM's order
    attrs: Mapping[str, Any] = field(default_factory=dict)
    constants: Mapping[str, Array] = field(default_factory=dict)  # inputs that are built in
    updated: Mapping[str, str] = field(default_factory=dict)  # input -> the parameter whose old value it is
    prototypes: Mapping[str, str] = field(default_factory=dict)
    imports: tuple[str, ...] = ()
    device: str = ""
    machine: str = ""  # the target whose instructions its steps may name
    source: _script.Text | None = None  # the TVMScript that it came from
    specialise: Callable[[Mapping[str, int]], PrimFunc] | None = None  # for a schedule that is replayed for each size
    postponed: Error | None = None  # why `text` lacks its schedule, or is empty
    orders: Mapping[str, AccessOrder] = field(default_factory=dict)  # by stage

    @property
    def _target(self) -> str:
        return target_of(self.device) or self.machine or "c"

    def parts(self, name: str = "") -> list[Part]:
        return parts_of(self.text, self._target, name)

    def text_of(self, *kinds: str) -> str:
        return "\n".join(part.whole() for part in self.parts() if part.kind in kinds)

    @property
    def steps(self) -> str:
        return next((part.body for part in self.parts() if part.kind == "schedule"), "")

    def with_kernel(self, kernel: str) -> PrimFunc:
        """In place of its own kernel and steps."""
        return dataclasses.replace(self, text=self.text_of("instr") + kernel, source=None, specialise=None)

    def schedule(self, sizes: Mapping[str, int] | None = None) -> native.Schedule:
        if self.postponed and not self.text:
            raise self.postponed
        return native.Schedule(self.text, target=self._target, dims=sizes or {})

    @functools.cached_property
    def signature(self) -> tuple[list[native.Buffer], list[native.Buffer]]:
        schedule = self.schedule()
        return schedule.inputs, schedule.outputs

    @property
    def is_symbolic(self) -> bool:
        return any(isinstance(size, str) for side in self.signature for buffer in side for size in buffer.shape)

    def for_sizes(self, sizes: Mapping[str, int]) -> PrimFunc:
        """With its schedule, even if that has no steps, so that the target's rules leave it alone."""
        return self.specialise(sizes) if self.specialise else Steps(self, sizes).function()

    def in_place(self, input: str, output: str) -> PrimFunc:
        """For a call that passes one array as both."""
        return self.with_kernel(_script.print_in_place(self.schedule(), input, output)).for_sizes({})

    @property
    def inputs(self) -> list[native.Buffer]:
        """Those that a caller gives."""
        return [buffer for buffer in self.signature[0] if buffer.name not in self.constants]

    @property
    def params(self) -> list[str]:
        return [*self.parameters]

    @property
    def buffer_map(self) -> dict[str, native.Buffer]:
        buffers = {buffer.name: buffer for side in self.signature for buffer in side}
        return {name: buffers[name] for name in self.parameters if name in buffers}

    def with_attr(self, key: str | Mapping[str, Any], value: Any = None) -> PrimFunc:
        return dataclasses.replace(self, attrs={**self.attrs, **({key: value} if isinstance(key, str) else key)})

    def script(self, name: str = "main", **style: Any) -> str:
        if self.source and (not self.text or self.updated):
            return self.source.text.strip("\n") + "\n"
        note = (
            f"# Its schedule waits for the sizes: {self.postponed.reason.splitlines()[0]}\n" if self.postponed else ""
        )
        schedule = self.schedule()
        text = _script.print_script(schedule, [*self.buffer_map], self.constants)
        if not self.attrs.get("tir.noalias", True):
            text = text.replace('"tir.noalias": T.bool(True)', '"tir.noalias": T.bool(False)', 1)
        return note + text.replace(f"def {schedule.name}(", f"def {name}(", 1)

    def show(self, *style: Any, **more_style: Any) -> None:
        print(self.script())

    def __repr__(self) -> str:
        return self.script()

    def declarations(self) -> list[str]:
        """The C that its instructions need: what was imported, and prototypes for the functions that are not there."""
        imports = [re.sub(r'extern\s+"C"(?!\s*\{)\s*', "", text) for text in dict.fromkeys(self.imports)]
        joined = "\n".join(imports)
        if self.device or re.search(r'#\s*include\s*("|<(?!std|math|string))', joined):
            return imports  # A header may declare them in its own way, or as macros.
        return imports + [text for name, text in self.prototypes.items() if not re.search(rf"\b{name}\b", joined)]


class Steps:
    """A function being scheduled."""

    def __init__(self, function: PrimFunc, sizes: Mapping[str, int] | None = None):
        self.start, self.native = function, function.schedule(sizes)
        self.prototypes, self.imports = dict(function.prototypes), [*function.imports]
        self.orders = dict(function.orders)

    def tensorize(self, place: native.Place, *instructions: Instruction | None) -> None:
        """The instruction, and perhaps its reset."""
        given = [instruction for instruction in instructions if instruction]
        for instruction in given:
            if instruction.text and instruction.name not in (part.name for part in self.function().parts()):
                self.native.declare(instruction.text)
        self.native.tensorize(place, *(instruction.name for instruction in given))
        for instruction in given:
            self.prototypes.update(instruction.prototypes)
            self.imports += instruction.imports

    def function(self) -> PrimFunc:
        return dataclasses.replace(
            self.start,
            text=self.native.source,
            prototypes=dict(self.prototypes),
            imports=tuple(self.imports),
            orders=dict(self.orders),
            source=None,
            specialise=None,
            postponed=None,
        )


def bound_to(function: PrimFunc, shapes: Sequence[Sequence[int]]) -> PrimFunc:
    """For inputs of these shapes."""
    return function.for_sizes(bind_sizes(function.inputs, shapes))
