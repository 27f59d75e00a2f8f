"""MetaSchedule's calls, onto Tenon's tuner."""

from .._coverage import Settings, namespace
from . import database, relay_integration, tune
from .database import Database
from .relay_integration import compile_relay, is_meta_schedule_enabled, tune_relay
from .tune import PostOrderApply, ScheduleFn, TuneContext, compile_tir, tune_tasks, tune_tir

_builder = Settings.named("LocalBuilder", "max_workers", "timeout_sec")
_runner = Settings.named("LocalRunner", "timeout_sec", "evaluator_config", "alloc_repeat")
_evaluator = Settings.named("EvaluatorConfig", "number", "repeat", "min_repeat_ms", "enable_cpu_cache_flush")
builder = namespace(f"{__name__}.builder", LocalBuilder=_builder)
runner = namespace(f"{__name__}.runner", LocalRunner=_runner, EvaluatorConfig=_evaluator)
tir_integration = namespace(f"{__name__}.tir_integration", tune_tir=tune_tir, compile_tir=compile_tir)
space_generator = namespace(f"{__name__}.space_generator", ScheduleFn=ScheduleFn, PostOrderApply=PostOrderApply)

__all__ = [
    "Database", "TuneContext", "builder", "compile_relay", "compile_tir", "database", "is_meta_schedule_enabled",
    "relay_integration", "runner", "space_generator", "tir_integration", "tune", "tune_relay", "tune_tasks", "tune_tir",
]  # fmt: skip
