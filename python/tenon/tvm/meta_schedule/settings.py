"""The parts that TVM's tuner is put together from. Tenon has its own, so most of these only check their arguments."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

from ..._library import choose
from .._coverage import Covered, not_covered, only_defaults
from ..tir.schedule import Schedule

# TVM's names for each part, its default first.
_PARTS = {
    "cost_model": ("xgb", "mlp", "random", "none"),
    "strategy": ("evolutionary", "replay-trace", "replay-func"),
    "task_scheduler": ("gradient", "round-robin"),
    "measure_callbacks": ("default",),
    "module_equality": ("structural", "ignore-ndarray", "anchor-block"),
}


def check_parts(**parts: Any) -> None:
    for part, value in parts.items():
        if not isinstance(value, str):
            raise not_covered(f"an object as `{part}`", f'"{_PARTS[part][0]}", which gives Tenon\'s own')
        if choose(f"`{part}`", value, _PARTS[part]) != _PARTS[part][0]:
            warnings.warn(f'`{part}="{value}"` has no effect: Tenon\'s tuner has its own', stacklevel=3)


class EvaluatorConfig(NamedTuple):
    number: int = 3
    repeat: int = 1
    min_repeat_ms: int = 100
    enable_cpu_cache_flush: bool = False


class LocalBuilder(Covered):
    def __init__(self, *, max_workers: int | None = None, timeout_sec: float = 30.0, **hooks: Any):
        only_defaults("LocalBuilder", **hooks)


class LocalRunner(Covered):
    def __init__(
        self,
        timeout_sec: float = 30,
        evaluator_config: EvaluatorConfig | None = None,
        cooldown_sec: float = 0.0,
        alloc_repeat: int = 1,
        **hooks: Any,
    ):
        only_defaults("LocalRunner", cooldown_sec=cooldown_sec or None, **hooks)


def executor_of(builder: Any, runner: Any) -> Any:
    """Beyond TVM's kinds, a runner may be a concurrent.futures.Executor."""
    if builder != "local" and not isinstance(builder, LocalBuilder):
        raise not_covered(f"the `builder` {builder!r}", '"local"')
    if runner == "local" or isinstance(runner, LocalRunner):
        return None
    if not hasattr(runner, "submit"):
        raise not_covered(f"the `runner` {runner!r}", "a concurrent.futures.Executor, with tenon.use_runners")
    return runner


class PostOrderApply(Covered):
    """The target's rules."""

    def __init__(self, f_block_filter: Any = None, sch_rules: Any = "from-target", *others: Any, **named: Any):
        nearest = "a ScheduleFn, or the default, which gives the target's rules"
        only_defaults("PostOrderApply", nearest, f_block_filter=f_block_filter, sch_rules=sch_rules != "from-target")
        _check_rules("PostOrderApply", "from-target", *others, **named)


class ScheduleFn(Covered):
    def __init__(self, sch_fn: Callable[[Schedule], Any], *rules: Any, **named_rules: Any):
        _check_rules("ScheduleFn", *rules, **named_rules)
        self.sch_fn = sch_fn


def _check_rules(
    call: str, sch_rules: Any = "from-target", postprocs: Any = "from-target", mutator_probs: Any = "from-target"
) -> None:
    given = {"sch_rules": sch_rules, "postprocs": postprocs, "mutator_probs": mutator_probs}
    only_defaults(call, **{name: value for name, value in given.items() if value != "from-target"})


def schedule_function_of(space: Any) -> Callable[[Schedule], Any] | None:
    """None for the target's rules."""
    if space == "post-order-apply" or isinstance(space, PostOrderApply):
        return None
    if isinstance(space, ScheduleFn):
        return space.sch_fn
    if not callable(space):
        raise not_covered(f"the `space` {space!r}", '"post-order-apply", or a function of a Schedule')
    return space  # type: ignore[no-any-return]
