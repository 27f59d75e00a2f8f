"""Tuning a Relay function or an imported model. Its tasks are Tenon's layers, after fusion."""

from collections.abc import Sequence
from typing import Any

from ..._library import FilePath
from .._coverage import Record, only_defaults
from ..driver import chosen_target
from ..relay import build
from ..runtime import Factory
from ..transform import PassContext
from .database import Database, RecordDatabase
from .tune import SEARCH, TuneContext, check_parts, tune_tasks

_USES_DATABASE = "relay.backend.use_meta_schedule"


def _build(
    mod: Any,
    target: Any,
    params: Any,
    pass_config: Any = None,
    executor: Any = None,
    runtime: Any = None,
    **passes: Any,
) -> Factory:
    """`passes` are the settings of a PassContext."""
    with PassContext(**passes, config={_USES_DATABASE: True, **(pass_config or {})}):
        return build(mod, target, executor=executor, runtime=runtime, params=params)


def extract_tasks(mod: Any, target: Any, params: Any, *, module_equality: str = "structural", **settings: Any) -> Any:
    check_parts(module_equality=module_equality)
    model = _build(mod, target, params, **settings).model()
    tasks = model._compiled().tuning_tasks()
    return [Record(task_name=name, weight=uses, target=chosen_target(target), _model=model) for name, uses in tasks]


def extracted_tasks_to_tune_contexts(
    extracted_tasks: Sequence[Record], work_dir: FilePath, *search: Any, **named_search: Any
) -> tuple[list[TuneContext], list[float]]:
    tasks = [TuneContext.of(t._model, t.target, t.task_name, *search, **named_search) for t in extracted_tasks]
    return tasks, [task.weight for task in extracted_tasks]


def tune_relay(
    mod: Any, params: Any, target: Any, work_dir: FilePath, max_trials_global: int, **settings: Any
) -> RecordDatabase:
    passes = {key: settings.pop(key) for key in ("opt_level", "disabled_pass", "instruments") if key in settings}
    search = {key: settings.pop(key) for key in SEARCH if key in settings}
    tasks, weights = extracted_tasks_to_tune_contexts(extract_tasks(mod, target, params, **passes), work_dir, **search)
    return tune_tasks(tasks, weights, work_dir, max_trials_global, **settings)


def compile_relay(
    database: Database, mod: Any, target: Any, params: Any, *, backend: str = "graph", **settings: Any
) -> Factory:
    only_defaults("compile_relay", '"graph", with an Executor if you want "aot"', backend=backend != "graph")
    with database:
        return _build(mod, target, params, **settings)


def is_meta_schedule_enabled() -> bool:
    return bool(PassContext.current().config.get(_USES_DATABASE))


__all__ = ["compile_relay", "extract_tasks", "extracted_tasks_to_tune_contexts", "tune_relay"]
