"""The library searches; this hands its jobs to an Executor, and its results back. See docs/tuning.md."""

from __future__ import annotations

import contextlib
import os
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, TypedDict

from ._compiled import Compiled
from ._errors import ArgumentError, Error
from ._library import Context, FilePath, choose, encode

if TYPE_CHECKING:
    from concurrent.futures import Executor, Future

LONGEST_SECONDS = 30 * 86400
Choose = Callable[[Sequence[int]], int]  # gives one of these numbers; untuned, the first


class Search(TypedDict, total=False):
    """The keywords of `Model.tune`."""

    executor: Executor | None
    workers: int  # how many jobs to keep out; by default as many as the executor has workers
    job_seconds: float  # a job that has been out for longer is given up, and sent again
    export: FilePath
    seed: int
    trials_per_layer: int
    layers: Sequence[str]  # the only ones to tune, with those that are like them
    space: Callable[[Choose], str]  # makes the steps of a lone kernel, in place of the rules
    on_trial: Callable[[list[int], float], object]  # gets the positions that a candidate chose, and its cost


class _Boards:
    """The runners of this process. Each serves one job at a time."""

    def __init__(self) -> None:
        self.own: Sequence[str] = ()
        self._busy: set[str] = set()
        self._changed = threading.Condition()

    @contextlib.contextmanager
    def borrow(self, usual: str | None) -> Iterator[str | None]:
        runners = self.own or [*filter(None, [os.environ.get("TENON_RUNNER") or usual])]
        if not runners:
            yield None
            return
        with self._changed:
            runner = self._changed.wait_for(lambda: next((r for r in runners if r not in self._busy), ""))
            self._busy.add(runner)
            self.own = sorted(self.own, key=runner.__eq__)  # so that they take turns
        try:
            yield runner
        finally:
            with self._changed:
                self._busy.remove(runner)
                self._changed.notify_all()


_boards = _Boards()


def use_runners(*commands: str) -> None:
    """In a worker: the runners of its own boards, which its tuning jobs use in place of the model's `runner`."""
    if not all(isinstance(command, str) and command.strip() for command in commands):
        raise ArgumentError("each runner is a command, as a string")
    _boards.own = commands


def run_job(job: bytes, usual_runner: str | None) -> bytes:
    """What a worker does."""
    context = Context()
    result = context.ffi.new("const void **")
    with _boards.borrow(usual_runner) as runner:
        given = context.ffi.from_buffer(job)
        size = context.get("size_t", "tn_job_run", context.pointer, given, len(job), runner or context.ffi.NULL, result)
    return bytes(context.ffi.buffer(result[0], size))


def _count_workers(executor: Any) -> int:
    """`Executor` has no way to ask, so this knows the standard pools and Dask's."""
    client = getattr(executor, "_client", None)
    return max(sum(client.nthreads().values()) if client else getattr(executor, "_max_workers", 1), 1)


class _Farm:
    def __init__(self, context: Context, tuner: Any, executor: Executor, runner: str | None, search: Search):
        self._context, self._tuner, self._executor, self._runner = context, tuner, executor, runner
        self._workers, self._job_seconds = search.get("workers"), search.get("job_seconds", 1800)
        self._out: dict[Future[bytes], tuple[int, float]] = {}  # each job's number, and when it is due

    def run(self) -> None:
        from concurrent.futures import FIRST_COMPLETED, wait

        try:
            while self._hand_out():
                # Not for long, as a future that is cancelled may wake nobody, and workers may have joined.
                wait(self._out, 1, FIRST_COMPLETED)
                for future, (number, due) in [*self._out.items()]:
                    if future.done() or time.monotonic() > due:
                        del self._out[future]
                        self._tell(number, future)
        finally:
            for future in self._out:
                future.cancel()

    def _hand_out(self) -> bool:
        """False when the search is over."""
        context, workers = self._context, self._workers or _count_workers(self._executor)
        while len(self._out) < workers and (job := context.get("const TnJob *", "tn_tuner_ask", self._tuner)):
            serialized = bytes(context.ffi.buffer(job.bytes, job.size_bytes))
            future = self._executor.submit(run_job, serialized, self._runner)
            self._out[future] = job.number, time.monotonic() + self._job_seconds
        return bool(self._out)

    def _tell(self, number: int, future: Future[bytes]) -> None:
        if not future.done():
            future.cancel()
            reason = f"it was not back after {self._job_seconds} seconds"
        elif future.cancelled():
            reason = "it was cancelled"
        elif error := future.exception():
            reason = f"{type(error).__name__}: {error}"
        else:
            result = future.result()
            self._context.call("tn_tuner_tell", self._tuner, number, self._context.ffi.from_buffer(result), len(result))
            return
        self._context.call("tn_tuner_lose", self._tuner, number, reason)


class _Callbacks:
    """An exception cannot pass through C, so it interrupts the search, and is raised after that."""

    def __init__(self, context: Context, progress: Callable[[str], object] | None, search: Search):
        self._context, self._progress, self._search = context, progress, search
        self.error: BaseException | None = None
        self.report = context.ffi.callback("void(void *, const char *)", self._report, onerror=self._stop)
        self.space = context.ffi.callback("const char *(void *, TnChoices *)", self._space, onerror=self._stop)
        self.trial = context.ffi.callback("void(void *, const int *, int, double)", self._trial, onerror=self._stop)

    def _stop(self, _kind: Any, error: BaseException, _traceback: Any) -> None:
        self.error = self.error or error
        self._context.lib.tn_interrupt(self._context.pointer)

    def _report(self, _user: Any, line: Any) -> None:
        if self._progress and not self.error:
            self._progress(self._context.string(line))

    def _trial(self, _user: Any, picks: Any, count: int, cost: float) -> None:
        self._search["on_trial"]([picks[i] for i in range(count)], cost)

    def _space(self, _user: Any, choices: Any) -> Any:
        def pick(values: Sequence[int]) -> int:
            return values[int(self._context.lib.tn_choose(choices, [*values], len(values)))]

        try:
            self._steps = self._context.ffi.new("char[]", encode(self._search["space"](pick)))
        except Error:
            return self._context.ffi.NULL
        return self._steps


def _check(search: Search) -> None:
    for key in search:
        choose("keyword", key, Search.__annotations__)
    executor = search.get("executor")
    if executor is None and search.keys() & {"workers", "job_seconds"}:
        raise ArgumentError("`workers` and `job_seconds` are about an `executor`, but there is none")
    if executor is not None and (not hasattr(executor, "submit") or hasattr(executor, "get_executor")):
        raise ArgumentError("`executor` takes a concurrent.futures.Executor; Dask's is `client.get_executor()`")
    if isinstance(search.get("layers"), str):
        raise ArgumentError("`layers` takes a list")
    if search.get("workers", 1) < 1 or not search.get("job_seconds", 1) > 0:
        raise ArgumentError("`workers` and `job_seconds` must be positive")


def tune(
    compiled: Compiled,
    runner: str | None,
    database: FilePath,
    seconds: float,
    trials: int,
    progress: Callable[[str], object] | None,
    search: Search,
) -> None:
    _check(search)
    context, ffi, executor = compiled.context, compiled.context.ffi, search.get("executor")
    callbacks = _Callbacks(context, progress, search)
    layers = context.c_strings(search.get("layers", ()))
    fields = {
        "database_path": ffi.new("char[]", encode(database)),
        "export_path": ffi.new("char[]", encode(search["export"])) if "export" in search else ffi.NULL,
        "seconds": seconds,
        "most_trials": trials,
        "most_trials_per_layer": search.get("trials_per_layer", 0),
        "seed": search.get("seed", 0) % 2**64,
        "layers": ffi.new("const char *[]", layers) if "layers" in search else ffi.NULL,
        "report": callbacks.report,
        "space": callbacks.space if "space" in search else ffi.NULL,
        "on_trial": callbacks.trial if "on_trial" in search else ffi.NULL,
    }
    tuning = ffi.new("TnTuning *", fields)
    try:
        if executor is None:
            context.call("tn_model_tune", compiled.handle, tuning)
        else:
            tuner = context.get("TnTuner *", "tn_tuner_begin", compiled.handle, tuning)
            try:
                _Farm(context, tuner, executor, runner, search).run()
            except KeyboardInterrupt:
                context.call("tn_tuner_end", tuner)
                raise
            context.call("tn_tuner_end", tuner)
    finally:
        if callbacks.error:
            raise callbacks.error from None
