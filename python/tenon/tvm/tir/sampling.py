"""The `sample_*` calls of tir.Schedule. They give plain numbers: the tuner's if it is asking, or else random ones."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence

from ..._errors import ArgumentError, Error
from .navigation import BlockRV, LoopRV, Navigation
from .trace import ExprRV

_USUAL_FACTOR = 16


class Location(LoopRV):
    """What `sample_compute_location` gives that is no loop."""

    def __init__(self, function: str, inlines: bool):
        super().__init__(function)
        self.inlines = inlines


def _divisors(number: int) -> list[int]:
    """The likeliest first."""
    small = [factor for factor in range(1, math.isqrt(number) + 1) if number % factor == 0]
    return sorted({*small, *(number // f for f in small)}, key=lambda f: (f > _USUAL_FACTOR, abs(f - _USUAL_FACTOR)))


class Sampling(Navigation):
    def seed(self, seed: int) -> None:
        self._random.seed(seed)

    def fork_seed(self) -> int:
        return self._random.randrange(1, 2**31 - 1)

    def _sample(self, values: Sequence[int], decision: int | None, weights: Sequence[float] | None = None) -> int:
        """For the tuner, a `decision` is only where to start."""
        if self._choose:
            return self._choose(sorted(values, key=lambda value: value != decision))
        return self._random.choices(values, weights)[0] if decision is None else decision

    def _factors(self, extent: int, n: int, most_innermost: int, decision: Sequence[int] | None) -> list[int]:
        if n < 1 or (decision and (len(decision) != n or math.prod(decision) != extent)):
            raise ArgumentError(f"{extent} cannot be cut into {n} factors{f' as {[*decision]}' if decision else ''}")
        factors: list[int] = []
        for position in reversed(range(1, n)):
            most = most_innermost if not factors and most_innermost > 0 else extent
            values = [factor for factor in _divisors(extent) if factor <= most]
            if factors:  # A middle level starts small, which leaves the outer ones something to do.
                values.sort()
            factors.insert(0, self._sample(values, operator.index(decision[position]) if decision else None))
            extent //= factors[0]
        return [extent, *factors]

    def _decided(self, factors: list[int]) -> list[int]:
        self._decision = factors
        return [*map(ExprRV, factors)]

    def sample_perfect_tile(
        self, loop: LoopRV, n: int, max_innermost_factor: int = 16, decision: Sequence[int] | None = None
    ) -> list[int]:
        return self._decided(
            self._factors(self._extent(loop, "sample_perfect_tile"), n, max_innermost_factor, decision)
        )

    def sample_partitioned_tile(
        self,
        loop: LoopRV,
        n: int,
        partition_pos: int = 0,
        innerpart_factor: int = 1,
        decision: Sequence[int] | None = None,
    ) -> list[int]:
        extent = self._extent(loop, "sample_partitioned_tile")
        inner_parts = [part for part in _divisors(extent) if part % max(innerpart_factor, 1) == 0]
        if not inner_parts or not 0 <= partition_pos < n:
            raise Error(
                f"{extent} has no {n} factors of which those from {partition_pos} make a multiple of {innerpart_factor}"
            )
        if partition_pos == 0:
            return self._decided(self._factors(extent, n, 0, decision))
        outer, inner = (decision[:partition_pos], decision[partition_pos:]) if decision else (None, None)
        part = self._sample(inner_parts, math.prod(inner) if inner else None)
        if inner and part != math.prod(inner):
            outer = inner = None
        first = self._factors(extent // part, partition_pos, 0, outer)
        return self._decided(first + self._factors(part, n - partition_pos, 0, inner))

    def sample_categorical(self, candidates: Sequence[int], probs: Sequence[float], decision: int | None = None) -> int:
        if len(candidates) != len(probs) or not any(probs) or not 0 <= (decision or 0) < len(candidates):
            raise ArgumentError(
                "each candidate needs a probability, not all 0, and `decision` is a position among them"
            )
        likely = sorted(
            ((operator.index(c), p) for c, p in zip(candidates, probs, strict=True) if p), key=lambda x: -x[1]
        )
        values, weights = zip(*likely, strict=True)
        value = self._sample(values, None if decision is None else operator.index(candidates[decision]), weights)
        self._decision = [*map(operator.index, candidates)].index(value)
        return ExprRV(value)

    def sample_compute_location(self, block: BlockRV, decision: int | None = None) -> LoopRV:
        """As in TVM, -1 is the root and -2 inlines; the others count the loops of the block's consumer."""
        consumers = self.get_consumers(block)
        loops = self.get_loops(consumers[0]) if len(consumers) == 1 else []
        can_inline = consumers and not self._stage(block).is_reduction
        position = self._decision = self._sample([-1, *range(len(loops)), *[-2] * bool(can_inline)], decision)
        if not -2 <= position < len(loops):
            raise ArgumentError(
                f"`decision` is {position}, but there are {len(loops)} loops to compute `{block.stage}` at"
            )
        return loops[position] if position >= 0 else Location(block.function, position == -2)
