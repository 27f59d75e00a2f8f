"""MetaSchedule's calls, onto Tenon's tuner."""

from .._coverage import namespace
from . import database, relay_integration, settings, tune
from .database import Database
from .relay_integration import compile_relay, is_meta_schedule_enabled, tune_relay
from .tune import TuneContext, compile_tir, tune_tasks, tune_tir

tir_integration = namespace(f"{__name__}.tir_integration", tune_tir=tune_tir, compile_tir=compile_tir)
builder = namespace(f"{__name__}.builder", LocalBuilder=settings.LocalBuilder)
runner = namespace(f"{__name__}.runner", LocalRunner=settings.LocalRunner, EvaluatorConfig=settings.EvaluatorConfig)
space_generator = namespace(
    f"{__name__}.space_generator", ScheduleFn=settings.ScheduleFn, PostOrderApply=settings.PostOrderApply
)

__all__ = [
    "Database", "TuneContext", "builder", "compile_relay", "compile_tir", "database", "is_meta_schedule_enabled",
    "relay_integration", "runner", "space_generator", "tir_integration", "tune", "tune_relay", "tune_tasks", "tune_tir",
]  # fmt: skip
