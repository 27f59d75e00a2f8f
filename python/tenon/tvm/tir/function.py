"""A PrimFunc is .tn text, with what TVM knows about a function besides."""

from __future__ import annotations

import dataclasses
import functools
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ... import _script
from ... import schedule as native
from ..._arrays import Array, bind_sizes
from ..._errors import Error
from ...expression import Names
from .._coverage import Covered, not_covered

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
        rest = text.partition("(")[2]
        if device:
            rest = rest.replace("\n  emit ", f"\n  queue {_queue_of(rest, device)}\n  emit ")
        name = _instruction_name(f"own_{wanted}" if device else wanted, rest)  # apart from the target's
        return Instruction(name, f"instr {name}({rest}", prototypes, imports, device)


def _queue_of(text: str, device: str) -> str:
    """TVM has no word for it, so it follows from which way the data moves."""
    heading, _, body = text.partition("\n")
    operands = re.findall(r"(\w+): \w+\[[^\]]*\](?: stride \[[^\]]*\])?( in \w+)?", heading)
    outside = [name for name, memory in operands if not memory]
    if any(re.search(rf"\b{name}\[[^\]]*\] \S*= ", body) for name in outside):
        return "store"
    return "load" if outside or len(operands) == 1 else "execute" if device == "gemmini" else "compute"


_instruction_names = Names()


@functools.cache
def _instruction_name(wanted: str, text: str) -> str:
    return _instruction_names.claim(wanted)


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

    def schedule(self, sizes: Mapping[str, int] | None = None) -> native.Schedule:
        if self.postponed and not self.text:
            raise self.postponed
        return native.Schedule(self.text, target=self.device or self.machine or "c", dims=sizes or {})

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
        text = _script.print_script(self.schedule(), [*self.buffer_map], self.constants)
        for instruction, code in re.findall(r'^instr (\w+)\(.*?^  emit "(.*?)"$', self.text, re.M | re.S):
            text = text.replace(f"# tensorized with {instruction}\n", f"# tensorized with {instruction}: {code}\n")
        return note + re.sub(r"^def \w+\(", f"def {name}(", text, count=1, flags=re.M)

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

    def tensorize(self, place: native.Place, *instructions: Instruction | None) -> None:
        """The instruction, and perhaps its reset."""
        given = [instruction for instruction in instructions if instruction]
        for instruction in given:
            if instruction.text and f"instr {instruction.name}(" not in self.native.source:
                self.native.declare(instruction.text)
        self.native.tensorize(place, *(instruction.name for instruction in given))
        for instruction in given:
            self.prototypes.update(instruction.prototypes)
            self.imports += instruction.imports

    def rfactor(self, stage: str, loop: native.Loop, name: str) -> str:
        """TVM's partial results are a nest of their own, which Tenon's are if the loop is outermost."""
        stages = self.native.stages
        shared = {item.name for other in stages.values() if other.name != stage for item in other.loops}
        own = [item for item in stages[stage].loops if item.name not in shared]
        if loop.name in shared or len(own) < 2:
            return self.native.rfactor(loop, name)
        self.native.reorder(loop, *(item for item in own if item.name != loop.name))
        partial = self.native.rfactor(loop, name)
        self.native.reorder(*own)
        factor, *spatial = self.native.stages[stage].loops[len(stages[stage].loops) - len(own) :]
        if spatial:
            self.native.reorder(*spatial, factor)
        return partial

    def function(self) -> PrimFunc:
        return dataclasses.replace(
            self.start,
            text=self.native.source,
            prototypes=dict(self.prototypes),
            imports=tuple(self.imports),
            source=None,
            specialise=None,
            postponed=None,
        )


def bound_to(function: PrimFunc, shapes: Sequence[Sequence[int]]) -> PrimFunc:
    """For inputs of these shapes."""
    return function.for_sizes(bind_sizes(function.inputs, shapes))


def parts_of(text: str) -> Iterable[str]:
    """The instructions, kernels and schedules of printed .tn, each of which starts a line."""
    return filter(str.strip, re.split(r"^(?=(?:instr|kernel|schedule) )", text, flags=re.M))
