"""A task is a function, or a layer of a model; `tune_tasks` gives each to Tenon's tuner."""

from __future__ import annotations

import dataclasses
import functools
import logging
import operator
import random
import warnings
from collections.abc import Callable, Sequence
from typing import Any

from ..._errors import UNPLACED, ArgumentError, Error
from ..._library import FilePath, choose
from ...model import Model
from ...tuning import LONGEST_SECONDS, Choose, Search
from .._coverage import Covered, NotCoveredError, Settings, not_covered, only_defaults
from .._program import function_text
from ..driver import build_options, chosen_target
from ..ir import IRModule
from ..tir.function import PrimFunc, Steps
from ..tir.schedule import Schedule
from .database import Database, JSONDatabase, RecordDatabase, Workload, function_of

_ATTEMPTS_TO_START = 64
# TVM's names for each part of its tuner, its default first.
_PARTS = {
    "cost_model": ("xgb", "mlp", "random", "none"),
    "strategy": ("evolutionary", "replay-trace", "replay-func"),
    "task_scheduler": ("gradient", "round-robin"),
    "measure_callbacks": ("default",),
    "module_equality": ("structural", "ignore-ndarray", "anchor-block"),
}
# The keywords of the `tune_` functions that are for a TuneContext, and its own names for them.
SEARCH = dict(space="space_generator", strategy="search_strategy", num_tuning_cores="num_threads", seed="rand_state")
_logger = logging.getLogger("tvm.meta_schedule")


def check_parts(**parts: Any) -> None:
    for part, value in parts.items():
        names = _PARTS[choose("keyword", part, _PARTS)]
        if not isinstance(value, str):
            raise not_covered(f"an object as `{part}`", f'"{names[0]}", which gives Tenon\'s own')
        if choose(f"`{part}`", value, names) != names[0]:
            warnings.warn(f'`{part}="{value}"` has no effect: Tenon\'s tuner has its own', stacklevel=3)


def executor_of(builder: Any, runner: Any) -> Any:
    """Beyond TVM's kinds, a runner may be a concurrent.futures.Executor."""
    if builder != "local" and not isinstance(builder, Settings):
        raise not_covered(f"the `builder` {builder!r}", '"local"')
    if runner != "local" and not isinstance(runner, Settings) and not hasattr(runner, "submit"):
        raise not_covered(f"the `runner` {runner!r}", "a concurrent.futures.Executor, with tenon.use_runners")
    return None if isinstance(runner, str | Settings) else runner


def progress_to(logger: logging.Logger) -> Callable[[str], None]:
    return lambda line: logger.log(logging.WARNING if line.startswith("warning: ") else logging.INFO, line)


class ScheduleFn(Covered):
    """Without a function, the target's rules."""

    def __init__(self, sch_fn: Any, *rules: Any, **named_rules: Any):
        given = dict(zip(("sch_rules", "postprocs", "mutator_probs"), rules, strict=False)) | named_rules
        only_defaults(type(self).__name__, **{name: value for name, value in given.items() if value != "from-target"})
        self.sch_fn = sch_fn


class PostOrderApply(ScheduleFn):
    def __init__(self, f_block_filter: Any = None, *rules: Any, **named_rules: Any):
        super().__init__(None, *rules, f_block_filter=f_block_filter, **named_rules)


class TuneContext(Covered):
    """If `mod` is a Model, the task is its layer `task_name`."""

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
    ):
        check_parts(strategy=search_strategy)
        self.mod, self.target, self.task_name = mod, chosen_target(target), task_name
        self.seed, space = max(rand_state or 0, 0), getattr(space_generator, "sch_fn", space_generator)
        self.space = None if space == "post-order-apply" else space
        if self.space and not callable(self.space):
            raise not_covered(f"the `space` {self.space!r}", '"post-order-apply", or a function of a Schedule')
        if self.space and isinstance(mod, Model):
            raise not_covered("a function as the `space` of a model", "a ScheduleFnDatabase, or tune_tir of a kernel")

    @staticmethod
    def of(mod: Any, target: Any, name: str, *search: Any, **named_search: Any) -> TuneContext:
        given = dict(zip(SEARCH, search, strict=False)) | named_search
        return TuneContext(mod, target=target, task_name=name, **{SEARCH[key]: given[key] for key in given})

    def clone(self) -> TuneContext:
        return self


def _without_schedule(function: PrimFunc) -> PrimFunc:
    return dataclasses.replace(function, text=function.text_of("instr", "kernel"), source=None, specialise=None)


def _flattened(function: PrimFunc) -> PrimFunc:
    """The steps that it has had become part of its kernel, so that the rules go on from there."""
    return _without_schedule(function.with_kernel(str(function.schedule())) if function.steps else function)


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
        return self._apply(choose).steps


def _tune_function(task: TuneContext, database: RecordDatabase, tune: Callable[..., Model]) -> None:
    given = function_of(task.mod)
    if given.is_symbolic:
        raise not_covered(f"tuning `{task.task_name}`, which has symbolic sizes,", "constant sizes")
    space = _Space(given, task.space, task.seed) if task.space else None
    start = space.start if space else _flattened(given)
    options = build_options(task.target, start.device, "tuned")
    tuned = tune(Model(UNPLACED, function_text("main", start), options), **{"space": space} if space else {})
    steps = Steps(dataclasses.replace(_without_schedule(start), machine=task.target.machine()))
    steps.native.apply(dataclasses.replace(steps.start, text=tuned.show("scheduled")).steps)
    database.keep(Workload(given), task.target.machine(), steps.function(), tuned.bench(seconds=0.1).cost)


def tune_tasks(
    tasks: Sequence[TuneContext],
    task_weights: Sequence[float],
    work_dir: FilePath,
    max_trials_global: int,
    max_trials_per_task: int | None = None,
    num_trials_per_iter: int = 64,
    builder: Any = "local",
    runner: Any = "local",
    database: Any = "json",
    **parts: Any,
) -> RecordDatabase:
    if not tasks or len(tasks) != len(task_weights):
        raise ArgumentError(f"there must be tasks, and a weight for each, not {len(tasks)} and {len(task_weights)}")
    check_parts(**parts)
    each = max_trials_global if max_trials_per_task is None else max_trials_per_task
    if min(max_trials_global, each) < 0:
        raise ArgumentError("`max_trials_global` and `max_trials_per_task` cannot be negative")
    if isinstance(database, str):
        database = JSONDatabase(work_dir=work_dir) if database == "json" else Database.create(database)
    if not isinstance(database, RecordDatabase):
        raise not_covered(f"tuning into a {type(database).__name__}", 'the `database` "json" or "memory"')
    database.path.parent.mkdir(parents=True, exist_ok=True)
    groups: dict[Any, list[TuneContext]] = {}  # a model's layers share one search
    for task in tasks:
        groups.setdefault(task.mod if isinstance(task.mod, Model) else task, []).append(task)
    left, costs = len(tasks), list[float]()
    search: Search = {"executor": executor_of(builder, runner), "trials_per_layer": each}
    search["on_trial"] = lambda picks, cost: costs.append(cost)
    for subject, group in groups.items():
        share = max(-(-(max_trials_global - len(costs)) * len(group) // left), 0) if each else 0
        left -= len(group)
        limits: dict[str, Any] = {"seconds": LONGEST_SECONDS * bool(share), "trials": share, "seed": group[0].seed}
        tune: Any = functools.partial(
            Model.tune, database=database.path, progress=progress_to(_logger), **limits, **search
        )
        if isinstance(subject, Model):
            tune(subject, layers=[task.task_name for task in group])
        else:
            _tune_function(subject, database, tune)
    return database


def tune_tir(
    mod: Any, target: Any, work_dir: FilePath, max_trials_global: int, *, special_space: Any = None, **settings: Any
) -> RecordDatabase:
    functions = mod.by_name if isinstance(mod, IRModule) else {"main": mod}
    search = {key: settings.pop(key) for key in SEARCH if key in settings}
    spaces = dict.fromkeys(sorted(functions), search.pop("space", "post-order-apply")) | (special_space or {})
    for name in spaces.keys() - functions.keys():
        raise ArgumentError(f"`special_space` has `{name}`, but the functions are: {', '.join(functions)}")
    wanted = {name: space for name, space in spaces.items() if space is not None}
    tasks = [TuneContext.of(function_of(functions[name]), target, name, wanted[name], **search) for name in wanted]
    return tune_tasks(tasks, [1] * len(tasks), work_dir, max_trials_global, **settings)


def compile_tir(database: Database, mod: PrimFunc | IRModule, target: Any) -> Schedule | None:
    return database.query_schedule(mod, target, "main")


__all__ = ["tune_tasks"]
