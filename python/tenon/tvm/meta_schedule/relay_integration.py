"""Tuning a Relay function or an imported model. Its tasks are Tenon's layers, after fusion."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from ..._library import FilePath
from .._coverage import Record, not_covered
from ..driver import Executor, Runtime, chosen_target
from ..relay import build
from ..runtime import Factory
from ..transform import PassContext
from .database import Database, RecordDatabase
from .settings import check_parts
from .tune import TuneContext, tune_tasks

Params = Mapping[str, Any] | None
_USES_DATABASE = "relay.backend.use_meta_schedule"


def _build(
    mod: Any, target: Any, params: Params, config: Params, instruments: Any, executor: Any, runtime: Any
) -> Factory:
    with PassContext(instruments=instruments, config={_USES_DATABASE: True, **(config or {})}):
        return build(mod, target, executor=executor, runtime=runtime, params=params)


def extract_tasks(
    mod: Any,
    target: Any,
    params: Params,
    *,
    opt_level: int = 3,
    pass_config: Params = None,
    executor: Executor | None = None,
    runtime: Runtime | None = None,
    module_equality: str = "structural",
    disabled_pass: Any = None,
    instruments: Any = None,
) -> list[Record]:
    check_parts(module_equality=module_equality)
    model = _build(mod, target, params, pass_config, instruments, executor, runtime).model()
    return [
        Record(task_name=name, weight=uses, target=chosen_target(target), _model=model)
        for name, uses in model._compiled().tuning_tasks()
    ]


def extracted_tasks_to_tune_contexts(
    extracted_tasks: Sequence[Record],
    work_dir: FilePath,
    space: Any = "post-order-apply",
    strategy: Any = "evolutionary",
    num_tuning_cores: Any = "physical",
    seed: int | None = None,
) -> tuple[list[TuneContext], list[float]]:
    shared = {"space_generator": space, "search_strategy": strategy, "rand_state": seed}
    tasks = [TuneContext(target=t.target, task_name=t.task_name, model=t._model, **shared) for t in extracted_tasks]
    return tasks, [task.weight for task in extracted_tasks]


def tune_relay(
    mod: Any,
    params: Params,
    target: Any,
    work_dir: FilePath,
    max_trials_global: int,
    *,
    space: Any = "post-order-apply",
    strategy: Any = "evolutionary",
    seed: int | None = None,
    num_tuning_cores: Any = "physical",
    opt_level: int = 3,
    disabled_pass: Any = None,
    instruments: Any = None,
    **settings: Any,
) -> RecordDatabase:
    """`settings` are those of `tune_tasks`."""
    extracted = extract_tasks(mod, target, params, instruments=instruments)
    tasks, weights = extracted_tasks_to_tune_contexts(extracted, work_dir, space, strategy, seed=seed)
    return tune_tasks(
        tasks=tasks, task_weights=weights, work_dir=work_dir, max_trials_global=max_trials_global, **settings
    )


def compile_relay(
    database: Database,
    mod: Any,
    target: Any,
    params: Params,
    *,
    backend: str = "graph",
    opt_level: int = 3,
    pass_config: Params = None,
    executor: Executor | None = None,
    disabled_pass: Any = None,
    runtime: Runtime | None = None,
    instruments: Any = None,
) -> Factory:
    if backend != "graph":
        raise not_covered(f'the `backend` "{backend}"', '"graph", with an Executor if you want "aot"')
    with database:
        return _build(mod, target, params, pass_config, instruments, executor, runtime)


def is_meta_schedule_enabled() -> bool:
    return bool(PassContext.current().config.get(_USES_DATABASE))


__all__ = [
    "compile_relay",
    "extract_tasks",
    "extracted_tasks_to_tune_contexts",
    "is_meta_schedule_enabled",
    "tune_relay",
]
