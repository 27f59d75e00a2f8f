"""PassContext. Tenon has its own passes, so most settings have nothing to steer."""

from __future__ import annotations

import contextvars
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, Self

from .._library import choose
from ._coverage import Covered, only_defaults

HONOURED = "relay.backend.use_meta_schedule", "tir.noalias", "tir.usmp.use_workspace_io", "vta.lower"
HARMLESS = (
    "tir.disable_vectorize",
    "tir.disable_assert",
    "tir.disable_cse_tir",
    "tir.disable_storage_rewrite",
    "tir.LoopPartition",
    "tir.UnrollLoop",
    "tir.usmp.enable",
    "tir.usmp.algorithm",
    "relay.FuseOps.max_depth",
    "relay.FuseOps.link_params",
    "relay.backend.tir_converter",
    "relay.backend.use_meta_schedule_dispatch",
)


class Scoped(Covered):
    """Something that `with` makes current. Each subclass has its own `_stack`."""

    _stack: ClassVar[contextvars.ContextVar[tuple[Any, ...]]]

    def __enter__(self) -> Self:
        self._stack.set((*self._stack.get(()), self))
        return self

    def __exit__(self, *details: object) -> None:
        self._stack.set(self._stack.get()[:-1])

    @classmethod
    def innermost(cls) -> Self | None:
        return next(reversed(cls._stack.get(())), None)


class PassContext(Scoped):
    _stack = contextvars.ContextVar("pass_contexts")

    def __init__(
        self,
        opt_level: int = 2,
        required_pass: Any = None,
        disabled_pass: Any = None,
        instruments: Any = None,
        config: Mapping[str, Any] | None = None,
    ):
        self.opt_level, self.config = opt_level, dict(config or {})
        own_code = {key: self.config.pop(key, None) for key in ("tir.add_lower_pass", "tir.usmp.custom_algorithm")}
        only_defaults("PassContext", "a schedule, or `tenon show`", instruments=instruments, **own_code)
        for key in self.config:
            choose("setting of PassContext", key, (*HONOURED, *HARMLESS))

    @staticmethod
    def current() -> PassContext:
        return PassContext.innermost() or PassContext()


class Sequential:
    def __init__(self, passes: Sequence[Callable[[Any], Any]] = (), opt_level: int = 0, name: str = "sequential"):
        self.passes = passes

    def __call__(self, mod: Any) -> Any:
        for apply in self.passes:
            mod = apply(mod)
        return mod


__all__ = ["PassContext", "Sequential"]
