"""A task is a function, or a layer of a model; `tune_tasks` gives each to Tenon's tuner."""

from __future__ import annotations

import dataclasses
import logging
import operator
import random
from collections.abc import Callable, Sequence
from typing import Any

from ..._errors import UNPLACED, ArgumentError, Error
from ..._library import FilePath
from ..._parts import Part, parts_of
from ...model import Model
from ...tuning import LONGEST_SECONDS, Choose, Search
from .._coverage import Covered, NotCoveredError, not_covered
from .._program import function_text
from ..driver import build_options, chosen_target
from ..ir import IRModule
from ..tir.function import PrimFunc, Steps
from ..tir.schedule import Schedule
from .database import Database, JSONDatabase, RecordDatabase, Workload, function_of
from .settings import check_parts, executor_of, schedule_function_of

_ATTEMPTS_TO_START = 64
_logger = logging.getLogger("tvm.meta_schedule")


class TuneContext(Covered):
    """`model` is set if the task is its layer `task_name`."""

    def __init__(
        self,
        mod: Any = None,
        *,
        target: Any = None,
        space_generator: Any = "post-order-apply",
        search_strategy: Any = "evolutionary",
        task_name: str = "main",
        rand_state: int | None = -1,
        num_threads: Any = "physical",
        logger: Any = None,
        model: Model | None = None,
    ):
        check_parts(strategy=search_strategy)
        self.mod, self.target, self.task_name, self.model = mod, chosen_target(target), task_name, model
        self.seed, self.space = max(rand_state or 0, 0), schedule_function_of(space_generator)
        if model and self.space:
            raise not_covered("a function as the `space` of a model", "a ScheduleFnDatabase, or tune_tir of a kernel")

    def clone(self) -> TuneContext:
        return self


def _steps_of(parts: Sequence[Part]) -> str:
    return next((part.body for part in parts if part.kind == "schedule"), "")


def _without_schedule(function: PrimFunc) -> PrimFunc:
    return dataclasses.replace(function, text=function.text_of("instr", "kernel"), source=None, specialise=None)


def _flattened(function: PrimFunc) -> PrimFunc:
    """The steps that it has had become part of its kernel, so that the rules go on from there."""
    has_steps = _steps_of(function.parts())
    return _without_schedule(function.with_kernel(str(function.schedule())) if has_steps else function)


class _Space:
    """The user's function, whose `sample_*` calls the tuner answers. Its first answers are some that it accepts."""

    def __init__(self, function: PrimFunc, schedule_function: Callable[[Schedule], Any], seed: int):
        self._function, self._schedule_function, self._turns = function, schedule_function, list[int]()
        rng, first_error = random.Random(seed), None
        for _ in range(_ATTEMPTS_TO_START):
            self._asked = 0
            try:
                self.start = self._apply(operator.itemgetter(0))
                return
            except Error as error:
                first_error = first_error or error
                if isinstance(error, NotCoveredError) or not self._asked:
                    break
                self._turns = [rng.getrandbits(16) for _ in range(max(self._asked, len(self._turns)))]
        assert first_error
        raise first_error

    def _apply(self, choose: Choose) -> PrimFunc:
        def turned(values: Sequence[int]) -> int:
            turn = self._turns[self._asked] % len(values) if self._asked < len(self._turns) else 0
            self._asked += 1
            return choose([*values[turn:], *values[:turn]])

        self._asked = 0
        schedule = Schedule(self._function)
        schedule._choose = turned
        result = self._schedule_function(schedule) or schedule
        chosen = result[turned(range(len(result)))] if isinstance(result, list | tuple) else result
        if not isinstance(chosen, Schedule):
            raise ArgumentError(f"a `space` returns None, a Schedule or a list of them, not {chosen!r}")
        return function_of(chosen.mod)

    def __call__(self, choose: Choose) -> str:
        return _steps_of(self._apply(choose).parts())


class _Run:
    def __init__(self, database: RecordDatabase, search: Search):
        self.database, self._search, self.trials = database, search, 0

    def _progress(self, line: str) -> None:
        self.trials += line.startswith("trial ")
        _logger.log(logging.WARNING if line.startswith("warning") or "cannot be tuned" in line else logging.INFO, line)

    def tune(self, model: Model, trials: int, search: Search) -> Model:
        seconds = LONGEST_SECONDS if trials > 0 else 0
        return model.tune(self.database.path, seconds, max(trials, 0), self._progress, **self._search | search)

    def tune_function(self, task: TuneContext, trials: int) -> None:
        given = function_of(task.mod)
        if given.is_symbolic:
            raise not_covered(f"tuning `{task.task_name}`, which has symbolic sizes,", "constant sizes")
        space = _Space(given, task.space, task.seed) if task.space else None
        start = space.start if space else _flattened(given)
        options = build_options(task.target, start.device, "tuned")
        search: Search = {"seed": task.seed, "space": space} if space else {"seed": task.seed}
        tuned = self.tune(Model(UNPLACED, function_text("main", start), options), trials, search)
        steps = Steps(dataclasses.replace(_without_schedule(start), machine=task.target.machine()))
        steps.native.apply(_steps_of(parts_of(tuned.show("scheduled"), options["target"])))
        cost = tuned.bench(seconds=0.1)
        self.database.keep(
            Workload(given),
            task.target.machine(),
            steps.function(),
            cost.latency_us or cost.instructions or cost.cycles,
        )


def _database_of(database: Any, work_dir: FilePath) -> RecordDatabase:
    if isinstance(database, str):
        database = JSONDatabase(work_dir=work_dir) if database == "json" else Database.create(database)
    if not isinstance(database, RecordDatabase):
        raise not_covered(f"tuning into a {type(database).__name__}", 'the `database` "json" or "memory"')
    database.path.parent.mkdir(parents=True, exist_ok=True)
    return database


def tune_tasks(
    *,
    tasks: Sequence[TuneContext],
    task_weights: Sequence[float],
    work_dir: FilePath,
    max_trials_global: int,
    max_trials_per_task: int | None = None,
    num_trials_per_iter: int = 64,
    builder: Any = "local",
    runner: Any = "local",
    database: Any = "json",
    cost_model: Any = "xgb",
    measure_callbacks: Any = "default",
    task_scheduler: Any = "gradient",
    module_equality: str = "structural",
) -> RecordDatabase:
    if not tasks or len(tasks) != len(task_weights):
        raise ArgumentError(f"there must be tasks, and a weight for each, not {len(tasks)} and {len(task_weights)}")
    check_parts(
        cost_model=cost_model,
        measure_callbacks=measure_callbacks,
        task_scheduler=task_scheduler,
        module_equality=module_equality,
    )
    total = operator.index(max_trials_global)
    each = total if max_trials_per_task is None else operator.index(max_trials_per_task)
    if min(total, each) < 0:
        raise ArgumentError("`max_trials_global` and `max_trials_per_task` cannot be negative")
    search: Search = {"executor": executor_of(builder, runner), "trials_per_layer": each}
    run = _Run(_database_of(database, work_dir), search)
    groups: dict[Model | TuneContext, list[TuneContext]] = {}  # a model's layers share one search
    for task in tasks:
        groups.setdefault(task.model or task, []).append(task)
    left = len(tasks)
    for subject, group in groups.items():
        share = -(-(total - run.trials) * len(group) // left) if each else 0
        left -= len(group)
        if isinstance(subject, Model):
            run.tune(subject, share, {"seed": group[0].seed, "layers": [task.task_name for task in group]})
        else:
            run.tune_function(subject, share)
    return run.database


def tune_tir(
    mod: PrimFunc | IRModule,
    target: Any,
    work_dir: FilePath,
    max_trials_global: int,
    *,
    space: Any = "post-order-apply",
    strategy: Any = "evolutionary",
    num_tuning_cores: Any = "physical",
    seed: int | None = None,
    special_space: dict[str, Any] | None = None,
    **settings: Any,
) -> RecordDatabase:
    """`settings` are those of `tune_tasks`."""
    functions = mod.by_name if isinstance(mod, IRModule) else {"main": mod}
    spaces = {name: space for name in sorted(functions)} | (special_space or {})
    for name in spaces.keys() - functions.keys():
        raise ArgumentError(f"`special_space` has `{name}`, but the functions are: {', '.join(functions)}")
    tasks = [
        TuneContext(
            function_of(functions[name]),
            target=target,
            space_generator=own_space,
            search_strategy=strategy,
            task_name=name,
            rand_state=seed,
        )
        for name, own_space in spaces.items()
        if own_space is not None
    ]
    return tune_tasks(
        tasks=tasks, task_weights=[1] * len(tasks), work_dir=work_dir, max_trials_global=max_trials_global, **settings
    )


def compile_tir(database: Database, mod: PrimFunc | IRModule, target: Any) -> Schedule | None:
    return database.query_schedule(mod, target, "main")


__all__ = ["tune_tasks"]
