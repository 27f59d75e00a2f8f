"""A template's knobs, and the values that they have while it runs."""

from __future__ import annotations

import contextvars
import itertools
import math
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from ..._errors import ArgumentError, Error
from ..._library import choose
from ...definition import as_shape
from ...expression import Axis
from .._coverage import Covered
from ..transform import Scoped


class OtherOptionEntity(NamedTuple):
    val: Any


class SplitEntity(NamedTuple):
    size: Sequence[int]

    def apply(self, sch: Any, op: Any, axis: Axis) -> list[Axis]:
        axes = [axis]
        for position in range(1, len(self.size)):
            axes[-1:] = sch[op].split(axes[-1], math.prod(self.size[position:]))
        return axes


class ReorderEntity(NamedTuple):
    perm: Sequence[int]

    def apply(self, sch: Any, op: Any, axes: Sequence[Axis]) -> list[Axis]:
        order = [axes[position] for position in self.perm if position < len(axes)]
        sch[op].reorder(*order)
        return order


class AnnotateEntity(NamedTuple):
    anns: Sequence[str]

    def apply(self, sch: Any, op: Any, axes: Any, axis_lens: Any = (), max_unroll: int = 0, cfg: Any = None) -> Any:
        for position, mark in enumerate(self.anns):
            if mark == "unroll" and max_unroll and axis_lens[position] > max_unroll:
                raise Error(f"`{axes[position].name}` is longer than `max_unroll`")
            if mark != "none":
                (sch[op].vectorize if mark == "vec" else sch[op].unroll)(axes[position])
        return axes


KINDS: dict[str, Any] = {"ot": OtherOptionEntity, "sp": SplitEntity, "re": ReorderEntity, "an": AnnotateEntity}


class Config(Scoped):
    """Each knob has the value that was given for it, or else its first."""

    _stack = contextvars.ContextVar("configs")
    axis = reduce_axis = staticmethod(lambda axis: axis if isinstance(axis, Axis) else Axis("axis", 0, axis))

    def __init__(self, values: Mapping[str, Any] | None = None):
        self.values, self.is_fallback, self.flop = dict(values or {}), values is None, 0
        self.space_map: dict[str, list[Any]] = {}

    def _define(self, name: str, entities: Iterable[Any]) -> Any:
        self.space_map[name] = [*entities]
        if not self.space_map[name]:
            raise ArgumentError(f"the knob `{name}` has no values")
        return self.values.setdefault(name, self.space_map[name][0])

    def define_knob(self, name: str, candidate: Iterable[Any]) -> None:
        self._define(name, map(OtherOptionEntity, candidate))

    def define_split(self, name: str, axis: Any, policy: str = "factors", *, num_outputs: int, **limits: Any) -> Any:
        for key in limits:
            choose("keyword of define_split", key, ("max_factor", "filter", "no_tail", "candidate"))
        (extent,) = as_shape([self.axis(axis).end - self.axis(axis).begin])
        divisors = {factor for factor in range(1, extent + 1) if extent % factor == 0}
        powers = {1 << bits for bits in range(extent.bit_length())}
        pools = {"factors": divisors, "power2": powers, "verbose": divisors | powers, "candidate": set[int]()}
        factors = sorted(f for f in pools[choose("policy", policy, pools)] if f <= limits.get("max_factor", extent))
        products = divisors if limits.get("no_tail", policy == "factors") else range(extent + 1)
        sizes = ([-1, *s[::-1]] for s in itertools.product(factors, repeat=num_outputs - 1) if math.prod(s) in products)
        entities = map(SplitEntity, limits["candidate"] if policy == "candidate" else sizes)
        return [*map(self.axis, self._define(name, filter(limits.get("filter"), entities)).size)]

    def define_reorder(self, name: str, axes: Sequence[Any], policy: str, candidate: Any = ()) -> None:
        positions = range(len(axes))
        listed = ([[*map(id, axes)].index(id(axis)) for axis in order] for order in candidate)
        orders: dict[str, Any] = {
            "identity": [positions],
            "all": itertools.permutations(positions),
            "candidate": listed,
        }
        self._define(name, (ReorderEntity([*order]) for order in orders[choose("policy", policy, orders)]))

    def define_annotate(self, name: str, axes: Sequence[Any], policy: str) -> None:
        marks = choose("policy", policy, ("try_unroll", "try_vec", "try_unroll_vec")).split("_")[1:]
        choices = itertools.product(["none", *marks], repeat=len(axes))
        self._define(name, (AnnotateEntity([*anns]) for anns in choices if anns.count("vec") < 2))

    def fallback_split(self, name: str, constraints: Sequence[int]) -> None:
        """The largest factors within these limits, from the innermost. A limit of -1 is none."""
        limits = [math.inf if limit < 0 else limit for limit in constraints]
        fitting = (entity for entity in self.space_map[name] if all(map(operator.le, entity.size, limits)))
        self[name] = max(fitting, key=lambda entity: entity.size[::-1])

    def add_flop(self, flop: int) -> None:
        self.flop += flop

    def raise_error(self, msg: str) -> None:
        raise Error(msg)

    def __getitem__(self, name: str) -> Any:
        return self.values[choose("knob", name, self.values)]

    def __setitem__(self, name: str, entity: Any) -> None:
        self.values[name] = entity

    def __contains__(self, name: str) -> bool:
        return name in self.values

    def entities(self) -> list[list[Any]]:
        """As a log has them."""
        tags = {kind: tag for tag, kind in KINDS.items()}
        return [[name, tags[type(entity)], *entity] for name, entity in self.values.items()]

    def __repr__(self) -> str:
        return str([(name, value) for name, _, value in self.entities()])


class ConfigSpace(Covered):
    def __init__(self, space_map: Mapping[str, Sequence[Any]]):
        self.space_map = space_map

    def __len__(self) -> int:
        return math.prod(map(len, self.space_map.values()))

    def get(self, index: int) -> Config:
        values = {}
        for name, entities in self.space_map.items():
            index, position = divmod(index, len(entities))
            values[name] = entities[position]
        return Config(values)

    def around(self, start: Config, pick: Callable[[int], int]) -> Config:
        """For each knob that has several values, `pick` says how many places after that of `start` to take."""
        values = dict(start.values)
        for name, entities in self.space_map.items():
            if len(entities) > 1:
                values[name] = entities[(entities.index(start[name]) + pick(len(entities))) % len(entities)]
        return Config(values)

    def __repr__(self) -> str:
        knobs = ", ".join(f"{name}: {len(entities)}" for name, entities in self.space_map.items())
        return f"ConfigSpace (len={len(self)}, {knobs})"
