"""Apache TVM 0.18's Python interface, translated onto Tenon. See docs/tvm-migration.md."""

import sys
from typing import Any

import numpy as np

from .._errors import Error as TVMError
from . import (
    autotvm,
    contrib,
    ir,
    meta_schedule,
    micro,
    nd,
    relay,
    rpc,
    runtime,
    script,
    target,
    te,
    tir,
    topi,
    transform,
    vta,
)
from ._coverage import NotCoveredError, absent_namespace, explain_missing_names, namespace
from ._functions import const
from ._scopes import register_func
from .driver import build, lower
from .ir import IRModule
from .nd import cpu, device, ext_dev
from .tir.navigation import BlockRV, LoopRV
from .tir.schedule import Schedule
from .tir.trace import Instruction, InstructionKind, Trace

__version__ = "0.18.0"


def _assert_allclose(actual: Any, desired: Any, rtol: float = 1e-7, atol: float = 1e-7) -> None:
    np.testing.assert_equal(np.shape(actual), np.shape(desired))
    np.testing.assert_allclose(actual, desired, rtol=rtol, atol=atol)


testing = namespace(f"{__name__}.testing", assert_allclose=_assert_allclose, device_enabled=runtime.enabled)
testing.enabled_targets = lambda: [("llvm", cpu())]
error = namespace(f"{__name__}.error", TVMError=TVMError)
auto_scheduler, relax = (absent_namespace(f"{__name__}.{name}") for name in ("auto_scheduler", "relax"))

# These names refer upward, which the modules that TVM keeps them in cannot do here.
for _module in tir, tir.schedule:
    vars(_module).update(Schedule=Schedule, ScheduleError=TVMError, BlockRV=BlockRV, LoopRV=LoopRV)
vars(tir.schedule).update(Trace=Trace, Instruction=Instruction, InstructionKind=InstructionKind, schedule=tir.schedule)
vars(ir).update(transform=transform, **{pool.__name__: pool for pool in ir.POOLS})
vars(runtime).update(const=const, convert=lambda value: value)
globals().update({pool.__name__: pool for pool in ir.POOLS})

__all__ = [
    "IRModule", "NotCoveredError", "TVMError", "autotvm", "build", "contrib", "cpu", "device", "ext_dev", "ir", "lower",
    "meta_schedule", "micro", "nd", "register_func", "relay", "rpc", "runtime", "script", "target", "te", "testing",
    "tir", "topi", "transform", "vta",
]  # fmt: skip

for _name, _module in [*sys.modules.items()]:
    if f"{_name}.".startswith(f"{__name__}."):
        explain_missing_names(_module)
