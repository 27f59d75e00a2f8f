"""The calls that a tir.Schedule has had, in TVM's two spellings, and making them again on another."""

from __future__ import annotations

import dataclasses
import inspect
import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar

from ..._library import choose
from .._coverage import Covered, Record, only_defaults

# The parameters that TVM counts as inputs; the others are attributes. A list takes all the inputs that are left.
_LISTS = "loops", "ordered_loops", "factors"
_INPUTS = *_LISTS, "block", "loop", "block_or_loop", "target", "scope_block", "consumer_blocks", "ann_val"


class Node(Record):
    def __eq__(self, other: object) -> bool:
        return isinstance(other, Node) and vars(self) == vars(other)

    same_as = __eq__


class Handle:
    def same_as(self, other: object) -> bool:
        return self is other


class ExprRV(int):
    """A sampled number, which a trace follows by its identity."""


class InstructionKind(Node):
    _known: ClassVar[dict[str, InstructionKind]] = {}

    def __init__(self, method: Callable[..., Any]):
        self.method, self.parameters = method.__name__, [*inspect.signature(method).parameters.values()][1:]
        self.name = {"rfactor": "RFactor", "reindex": "ReIndex"}.get(self.method, self.method.title().replace("_", ""))
        self.is_pure, self._known[self.name] = self.name.startswith(("Get", "Sample")), self

    @classmethod
    def get(cls, name: str) -> InstructionKind:
        return cls._known[choose("instruction", name, cls._known)]

    def instruction(self, arguments: Mapping[str, Any], result: Any) -> Instruction:
        inputs = [
            x for key in arguments if key in _INPUTS for x in (arguments[key] if key in _LISTS else [arguments[key]])
        ]
        attrs = [value for key, value in arguments.items() if key not in (*_INPUTS, "decision")]
        return Instruction(self, inputs, attrs, _listed(result))

    def arguments(self, inputs: Sequence[Any], attrs: Sequence[Any], decision: Any) -> tuple[list[Any], dict[str, Any]]:
        inputs, attrs, spread, keywords = [*inputs], [*attrs], [], {}
        for parameter in self.parameters:
            source = inputs if parameter.name in _INPUTS else attrs
            if parameter.kind == parameter.VAR_POSITIONAL:
                spread = inputs
            elif source or (parameter.name == "decision" and decision is not None):
                keywords[parameter.name] = inputs if parameter.name in _LISTS else source.pop(0) if source else decision
        return spread, keywords


def _listed(result: Any) -> list[Any]:
    return [] if result is None else [*result] if isinstance(result, list) else [result]


def _mapped(value: Any, change: Callable[[Any], Any]) -> Any:
    """Numbers that were written as expressions become plain."""
    if isinstance(value, list | tuple):
        return [_mapped(item, change) for item in value]
    return change(value if isinstance(value, ExprRV) else getattr(value, "value", value))


class _Name(str):
    __repr__ = str.__str__


def _literal(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False) if type(value) is str else repr(value)


@dataclasses.dataclass(eq=False)
class Instruction(Handle):
    kind: InstructionKind
    inputs: Sequence[Any]
    attrs: Sequence[Any]
    outputs: Sequence[Any]

    def __repr__(self) -> str:
        return self.text({id(x): _Name("_") for x in (*self.inputs, *self.outputs) if hasattr(x, "letter")})

    def named(self, names: dict[int, str]) -> list[Any]:
        """Its inputs, attributes and outputs, with a name for each block, loop and sampled number."""
        for output in self.outputs:
            names.setdefault(id(output), _Name(f"{getattr(output, 'letter', 'v')}{len(names)}"))
        inputs, outputs = (_mapped(side, lambda x: names.get(id(x), x)) for side in (self.inputs, self.outputs))
        return [inputs, _mapped(self.attrs, lambda x: x), outputs]

    def text(self, names: dict[int, str], decision: Any = None) -> str:
        inputs, attrs, outputs = self.named(names)
        spread, keywords = self.kind.arguments(inputs, attrs, decision)
        words = ", ".join([*spread, *(f"{key}={_literal(value)}" for key, value in keywords.items())])
        results = ", ".join(outputs) + "," * (len(outputs) == 1 and self.kind.method.endswith(("s", "tile", "split")))
        return f"{results}{' = ' * bool(outputs)}sch.{self.kind.method}({words})"


class Trace(Covered):
    def __init__(self, insts: Sequence[Instruction], decisions: Mapping[Instruction, Any]):
        self.insts, self.decisions = [*insts], dict(decisions)

    @staticmethod
    def of_steps(steps: str) -> Trace:
        return Trace([Instruction(InstructionKind.get("ApplySteps"), [], [steps], [])], {})

    def _kept(self, remove_postproc: bool) -> list[Instruction]:
        ends = [at for at, inst in enumerate(self.insts) if remove_postproc and inst.kind.name == "EnterPostproc"]
        return self.insts[: min(ends, default=None)]

    def get_decision(self, inst: Instruction) -> Any:
        return self.decisions.get(inst)

    def with_decision(self, inst: Instruction, decision: Any, remove_postproc: bool) -> Trace:
        return Trace(self._kept(remove_postproc), {**self.decisions, inst: decision})

    def append(self, inst: Instruction, decision: Any = None) -> None:
        self.insts.append(inst)
        self.decisions |= {} if decision is None else {inst: decision}

    def pop(self) -> Instruction | None:
        return self.insts.pop() if self.insts else None

    def simplified(self, remove_postproc: bool) -> Trace:
        kept: list[Instruction] = []
        used: set[int] = set()
        for inst in reversed(self._kept(remove_postproc)):
            if not inst.kind.is_pure or used & {*map(id, inst.outputs)}:
                kept.insert(0, inst)
                _mapped(inst.inputs, lambda value: used.add(id(value)))
        return Trace(kept, self.decisions)

    def as_python(self, remove_postproc: bool = False) -> list[str]:
        names: dict[int, str] = {}
        return [inst.text(names, self.get_decision(inst)) for inst in self._kept(remove_postproc)]

    def as_json(self, remove_postproc: bool = False) -> list[Any]:
        names: dict[int, str] = {}
        rows, kept = [], self._kept(remove_postproc)
        for inst in kept:
            inputs, attrs, outputs = inst.named(names)
            rows.append([inst.kind.name, _mapped(inputs, lambda x: f'"{x}"' if type(x) is str else x), attrs, outputs])
        return [rows, [[at, self.decisions[inst]] for at, inst in enumerate(kept) if inst in self.decisions]]

    @staticmethod
    def apply_json_to_schedule(json_obj: Sequence[Any], sch: Any) -> None:
        values: dict[str, Any] = {}
        decisions = dict(json_obj[1])
        for at, (name, inputs, attrs, outputs) in enumerate(json_obj[0]):
            kind = InstructionKind.get(name)
            inputs = _mapped(inputs, lambda x: values.get(x, x[1:-1]) if isinstance(x, str) else x)
            spread, keywords = kind.arguments(inputs, attrs, decisions.get(at))
            values.update(zip(outputs, _listed(getattr(sch, kind.method)(*spread, **keywords)), strict=False))

    def apply_to_schedule(self, sch: Any, remove_postproc: bool, decision_provider: None = None) -> None:
        only_defaults("apply_to_schedule", "with_decision", decision_provider=decision_provider)
        self.apply_json_to_schedule(self.as_json(remove_postproc), sch)

    def __repr__(self) -> str:
        heading = "# from tvm import tir\ndef apply_trace(sch: tir.Schedule) -> None:"
        return "\n  ".join([heading, *(self.as_python() or ["pass"])])

    def show(self, *style: Any, **more_style: Any) -> None:
        print(self)
