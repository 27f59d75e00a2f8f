"""Tenon against its peers, case by case: every answer is checked, and then all are raced."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bench import avx2, machine, results
from bench.common import Bench, Contestant, Model, aligned_array, race, require, time_beside

# Of the largest output.
KERNEL_TOLERANCE = 1e-5
MODEL_TOLERANCE = 2e-4
QUANTISED_TOLERANCE = 0.1  # peers round in their own ways in every layer, and a softmax magnifies that
# Threads spin for a while after their work, and would take a core from the next contestant.
THREADS_SETTLE_SECONDS = 0.1
LITTER = 0x5A

Arrays = list[NDArray[Any]]


@dataclass
class Case:
    name: str
    file: Path
    macs: int
    inputs: Arrays
    expected: Arrays
    tolerance: float = 0
    is_quantised: bool = False
    threads: int = 1
    of_errors: Callable[..., Any] = np.max  # the measure that `tolerance` bounds, for Tenon
    options: list[str] = field(default_factory=list)  # of `tenon build`
    constants: Arrays = field(default_factory=list)
    more_examples: list[tuple[Arrays, Arrays]] = field(default_factory=list)  # inputs and answers, for Tenon alone

    @cached_property
    def outputs(self) -> Arrays:
        """For all who can be told where to write, so that none is luckier in the caches."""
        return [aligned_array(answer.shape, answer.dtype) for answer in self.expected]

    def run_afresh(self, contestant: Contestant) -> None:
        for output in self.outputs:
            output.reshape(-1).view(np.uint8)[...] = LITTER
        contestant(1)

    def build(self, bench: Bench, compiler: str, *options: str) -> Model:
        return Model(bench, self.file, compiler, f"--threads={self.threads}", *self.options, *options)


def agrees(outputs: Arrays, expected: Arrays, tolerance: float, of_errors: Callable[..., Any] = np.max) -> bool:
    answers = [answer.astype(np.float64) for answer in expected]
    return all(
        of_errors(np.abs(output.reshape(answer.shape) - answer)) <= tolerance * np.abs(answer).max()
        for output, answer in zip(outputs, answers, strict=True)
    )


@dataclass
class Entry:
    run: Contestant
    outputs: Callable[[], Arrays]  # of the last run
    about: list[str]  # the version, and then the kernels that it chose
    idle: Contestant | None = None  # a call with no work in it, whose time is taken off


# Readies a peer for a case, or raises an exception that says why it cannot.
Peer = Callable[[Bench, Case], Entry]


def checked_entry(model: Model, case: Case) -> Entry:
    sizes = [[output.nbytes for output in outputs] for outputs in (model.outputs, case.outputs)]
    require(sizes[0] == sizes[1], f"Tenon's outputs have the wrong sizes for {case.name}")
    model.outputs = case.outputs
    for inputs, expected in [*case.more_examples, (case.inputs, case.expected)]:
        model.inputs = inputs
        case.run_afresh(model)
        is_right = agrees(model.outputs, expected, case.tolerance, case.of_errors)
        require(is_right, f"Tenon gave the wrong answer for {case.name}")
    return Entry(model, lambda: model.outputs, [])


class Contest:
    """One table, printed as it grows, and kept under `key`."""

    def __init__(
        self, bench: Bench, key: str, title: str, note: str, peers: Mapping[str, Peer], ours: Sequence[str] = ()
    ) -> None:
        self._bench, self._peers = bench, peers
        self._peaks = machine.Peaks(bench)
        if bench.held_to_avx2:
            key, title = f"avx2-{key}", f"{title}, AVX2"
        self._path = bench.stored("results") / f"{key}.json"
        note = f"{note} Target `{self._peaks.target}`."
        self._table = results.Table(title, note, machine.describe(bench), list(ours or bench.compilers), list(peers))
        print(f"\n## {title}\n\n{note}\n\n{self._table.markdown_head()}", flush=True)

    def add(self, case: Case, models: Sequence[Model] = ()) -> None:
        """By default the case is built with each compiler."""
        models = models or [case.build(self._bench, compiler) for compiler in self._bench.compilers]
        entries = {name: checked_entry(model, case) for name, model in zip(self._table.ours, models, strict=True)}
        entries |= {name: entry for name in self._peers if (entry := self._admit(name, case))}
        row = results.Row(case.name, self._race(entries, case), self._seconds_at_peak(case))
        self._table.rows.append(row)
        print(self._table.markdown_row(row), flush=True)

    def finish(self) -> None:
        table = self._table
        if not table.rows:
            return
        print(f"{table.markdown_means()}\n\n{table.markdown_about()}")
        if table.peaks:
            print(f"- The peak of a core: {table.markdown_peaks()}.")
        results.save(table, self._path)

    def _admit(self, name: str, case: Case) -> Entry | None:
        try:
            entry = self._peers[name](self._bench, case)
            case.run_afresh(entry.run)
            limit = (QUANTISED_TOLERANCE, np.mean) if case.is_quantised else (case.tolerance, np.max)
            if not agrees(entry.outputs(), case.expected, *limit):
                raise ValueError(f"the wrong answer for {case.name}")
        except Exception as error:  # whatever is wrong with a peer, the others still run
            self._remark(name, [f"left out: {(str(error).strip() or repr(error)).splitlines()[-1].rstrip('.')}"])
            return None
        if entry.about:
            self._table.versions[name] = entry.about[0]
        self._remark(name, entry.about[1:])
        return entry

    def _remark(self, name: str, facts: list[str]) -> None:
        for fact in facts:
            if fact not in self._table.about.setdefault(name, []):
                self._table.about[name].append(fact)

    def _race(self, entries: dict[str, Entry], case: Case) -> dict[str, float]:
        idlers = {name: entry.idle for name, entry in entries.items() if entry.idle}
        contestants = [*(entry.run for entry in entries.values()), *idlers.values()]
        with avx2.checked(self._bench):
            times = race(contestants, self._bench.seconds, THREADS_SETTLE_SECONDS if case.threads > 1 else 0)
        rounds = dict(zip(entries, times, strict=False))
        for name, overheads in zip(idlers, times[len(entries) :], strict=True):
            # A model that is hardly slower than the idle one must not seem to take no time.
            rounds[name] = [max(whole - idle, whole / 10) for whole, idle in zip(rounds[name], overheads, strict=True)]
        return {name: time_beside(times[0], own) for name, own in rounds.items()}

    def _seconds_at_peak(self, case: Case) -> float | None:
        """Measured beside each case, as the clock of a shared machine wanders."""
        kind = "f32" if case.inputs[0].dtype.kind == "f" and not case.is_quantised else "int8"
        peak = self._peaks.measure(kind)
        if not peak:
            return None
        self._table.peaks[kind] = max(peak, self._table.peaks.get(kind, 0))
        return 2 * case.macs / (self._table.peaks[kind] * case.threads)
