"""Compiling a kernel or a model, and using the result."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, NamedTuple, Unpack

import numpy as np

from . import _arrays
from ._arrays import Array
from ._compiled import Compiled, Run, wrap_arrays, write_model
from ._errors import UNPLACED, ArgumentError, place_text
from ._library import Context, FilePath, Options, choose
from .schedule import Buffer, Schedule
from .tuning import Search, tune


class LayerTime(NamedTuple):
    name: str
    latency_us: float
    instructions: int
    cycles: int
    macs: int
    device_cycles: int = 0
    cpu_instructions: int = 0


@dataclass(frozen=True)
class Measurement:
    """Times are the best seen. A target measures one of time, instructions and cycles, and the others are 0.

    A Cortex-M4, M7 or M33 gives modelled `cycles` beside its instructions.
    With a simulated accelerator, `cycles` is the whole system's, and `device_cycles` that were the CPU free.
    """

    latency_us: float
    instructions: int
    cycles: int
    macs: int
    workspace_bytes: int
    constant_bytes: int
    code_bytes: int
    stack_bytes: int
    is_emulated: bool
    offloaded_macs: int
    layers: list[LayerTime]
    device_cycles: int = 0
    cpu_instructions: int = 0

    @property
    def cost(self) -> float:
        """Whichever the target measures."""
        return self.latency_us or self.instructions or self.cycles


class Model:
    """What `compile` and `load` return. A kernel with symbolic sizes is compiled for each set that it meets."""

    def __init__(self, path: FilePath, text: str | None, options: Options):
        self._path, self._text, self._options = path, text, options
        self._by_sizes: dict[tuple[tuple[str, int], ...], Compiled] = {}
        graph = Compiled(path, text, options, "graph")
        self.name, self.inputs, self.outputs = graph.name, graph.inputs, graph.outputs
        self.sizes = graph.sizes
        self._is_symbolic = any(-1 in tensor.shape for tensor in (*graph.inputs, *graph.outputs))
        if self._is_symbolic:
            kernel = Schedule(graph.text(), target=options.get("target", "host"))
            self.inputs, self.outputs = kernel.inputs, kernel.outputs
        else:
            self._compiled()

    def _compiled(self, arrays: Sequence[Array] = ()) -> Compiled:
        sizes = (
            _arrays.bind_sizes([*self.inputs, *self.outputs], (a.shape for a in arrays)) if self._is_symbolic else {}
        )
        sizes = {name: value for name, value in sizes.items() if name not in self.sizes}
        key = tuple(sizes.items())
        if key not in self._by_sizes:
            options: Options = {**self._options, "dims": {**self._options.get("dims", {}), **sizes}}
            self._by_sizes[key] = Compiled(self._path, self._text, options)
        return self._by_sizes[key]

    def show(self, stage: str = "scheduled") -> str:
        """The "graph", "loops", "scheduled" or "lowered" stage, as .tn."""
        return Compiled(self._path, self._text, self._options, stage).text()

    def __str__(self) -> str:
        return self.show("graph")

    def build(self, folder: FilePath, emit: str = "c") -> None:
        """Writes the C, and with "static" or "shared" a library too."""
        self._compiled().build(folder, emit)

    def _gather(self, inputs: Sequence[Any], named: Mapping[str, Any]) -> list[Array]:
        names = [tensor.name for tensor in self.inputs]
        given = dict(zip(names, inputs, strict=False))
        for name, tensor in named.items():
            given[choose("input", name, names)] = tensor
        if not len(inputs) + len(named) == len(given) == len(names):
            raise ArgumentError(f"`{self.name}` takes each of these inputs once: {', '.join(names) or 'none'}")
        return [_arrays.as_array(given[name], name) for name in names]

    def __call__(self, /, *inputs: Any, out: Any = None, **named: Any) -> Any:
        """Returns the output, or a tuple if there are several. `out` gives tensors to write them to."""
        arrays = self._gather(inputs, named)
        given = [] if out is None else [*out] if isinstance(out, tuple | list) else [out]
        results = [*map(_empty, self._compiled(arrays).signature(arrays).outputs)] if out is None else given
        self.bind(arrays, results)()
        return results[0] if len(results) == 1 else tuple(results)

    def bind(self, inputs: Sequence[Any], outputs: Sequence[Any]) -> Run:
        """A function that runs the model on these tensors, checked only once, and returns a simulator's counters."""
        arrays = self._gather(inputs, {})
        if len(outputs) != len(self.outputs):
            raise ArgumentError(f"`{self.name}` has {len(self.outputs)} outputs, not {len(outputs)}")
        tensors = [*arrays, *(_arrays.as_array(tensor, "out") for tensor in outputs)]
        compiled = self._compiled(tensors)
        signature = compiled.signature(tensors)
        for array, declared in zip(arrays, signature.inputs, strict=True):
            _arrays.check(array, declared)
        results = [*map(_arrays.as_output, outputs, signature.outputs)]
        if any(np.may_share_memory(*pair) for pair in itertools.combinations(results, 2)):
            raise ArgumentError("the outputs overlap")
        usable = [_arrays.apart_from(array, results) for array in arrays]
        stale = [(copy, array) for copy, array in zip(usable, arrays, strict=True) if copy is not array]
        run = compiled.bind(usable, results, signature.sizes)

        def copy_and_run() -> dict[str, int]:
            for copy, array in stale:
                copy[...] = array
            return run()

        return copy_and_run if stale else run

    def reset(self) -> None:
        """Starts the state afresh. Calls then carry it on."""
        for compiled in self._by_sizes.values():
            compiled.reset()

    def _cases(self, inputs: Sequence[Any], cases: int, seed: int) -> tuple[Compiled, Any, list[Array]]:
        """The handles last as long as the arrays, which come last."""
        arrays = [*map(_arrays.as_dense, self._gather(inputs, {}))] if inputs else []
        compiled = self._compiled(arrays)
        handles = wrap_arrays(compiled.context, arrays) if arrays else compiled.random_inputs(cases, seed)
        return compiled, handles, arrays

    def verify(self, *inputs: Any, cases: int = 2, seed: int = 0) -> None:
        """Raises unless the code agrees with the reference interpreter, on these inputs or else on random ones."""
        compiled, tensors, _kept = self._cases(inputs, cases, seed)
        compiled.context.call("tn_model_verify", compiled.handle, tensors, len(self.inputs))

    def bench(self, *inputs: Any, seconds: float = 1.0) -> Measurement:
        compiled, tensors, _kept = self._cases(inputs, 1, 0)
        context = compiled.context
        found = context.get(
            "const TnMeasurement *", "tn_model_bench", compiled.handle, tensors, len(self.inputs), seconds
        )
        totals = {field.name: getattr(found, field.name) for field in fields(Measurement) if field.name != "layers"}
        times = [context.record(LayerTime, found.layers[i]) for i in range(found.layer_count)]
        return Measurement(**totals, layers=times)

    def report(self, page: FilePath, *inputs: Any, seconds: float = 1.0) -> None:
        """Writes the HTML page of `tenon report`."""
        compiled, tensors, _kept = self._cases(inputs, 1, 0)
        compiled.context.call("tn_model_report", compiled.handle, tensors, len(self.inputs), seconds, page)

    def tune(
        self,
        database: FilePath,
        seconds: float = 60,
        trials: int = 0,
        progress: Callable[[str], object] | None = print,
        **search: Unpack[Search],
    ) -> Model:
        """Searches as `tenon tune` does, and returns the model with the schedules that `database` then holds."""
        options = self._options.copy()
        options.pop("database", None)
        compiled = Compiled(self._path, self._text, options)
        tune(compiled, options.get("runner"), database, seconds, trials, progress, search)
        return Model(self._path, self._text, {**options, "database": database})


def _empty(declared: Buffer) -> Array:
    return np.empty([*map(int, declared.shape)], declared.dtype)


def compile(source: str | Schedule, **options: Unpack[Options]) -> Model:
    """From .tn text, or from a schedule as it is now, whose options are the defaults."""
    if isinstance(source, Schedule):
        kept: Any = {key: value for key, value in source.options.items() if key not in ("dims", "entry", "overlays")}
        return Model(UNPLACED, source.source, {"name": "model", **kept, **options})
    if not isinstance(source, str) or "{" not in source:
        raise ArgumentError(f"`compile` takes .tn text or a Schedule, not {source!r}; `load` takes a file")
    return Model(*place_text(source), {"name": "model", **options})


def load(path: FilePath, **options: Unpack[Options]) -> Model:
    """From any file that the `tenon` command takes."""
    return Model(path, None, options)


def build(entries: Mapping[str, Model], folder: FilePath, name: str, emit: str = "c") -> None:
    """Writes one library with `NAME_ENTRY_run` for each of the models, which share their equal constants."""
    if not entries:
        raise ArgumentError("`build` needs at least one model")
    context = Context()
    handles = [
        Compiled(model._path, model._text, {**model._options, "name": entry}, context=context).handle
        for entry, model in entries.items()
    ]
    write_model(context, context.get("TnModel *", "tn_join_models", handles, len(handles), name), folder, emit)
