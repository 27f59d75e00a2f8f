"""Saying what is not covered, and what comes nearest."""

import re
import sys
from collections.abc import Iterable
from types import ModuleType
from typing import Any

from .._errors import Error
from .._library import suggest

_TUNE = "meta_schedule.tune_tir and tune_relay, or `tenon tune`"
_OWN_TUNER = "the default, which gives Tenon's own"
_RUNNER = "rpc.LocalSession, or for a board `tenon run --runner COMMAND`"
_FIRMWARE = "micro.export_model_library_format, whose sources are all that firmware needs"
_CPU = 'the targets "llvm" and "c"'
_IMPORTERS = "relay.frontend.from_onnx and from_tflite"
# By the last part of TVM's name.
NEAREST = {
    **dict.fromkeys(["auto_scheduler", "dlight", "relax_integration"], _TUNE),
    **dict.fromkeys(["cost_model", "search_strategy", "task_scheduler", "measure_callback", "mutator"], _OWN_TUNER),
    **dict.fromkeys(["schedule_rule", "postproc"], "a function of a Schedule as the `space`"),
    **dict.fromkeys(["RPCRunner", "RPCConfig"], "a concurrent.futures.Executor as the `runner`"),
    **dict.fromkeys(["connect", "connect_tracker", "Session", "program_fpga", "reconfig_runtime"], _RUNNER),
    **dict.fromkeys(["generate_project", "get_microtvm_template_projects"], _FIRMWARE),
    **dict.fromkeys(["cuda", "gpu", "opencl", "rocm", "vulkan", "metal"], _CPU),
    **dict.fromkeys(["from_pytorch", "from_keras", "from_tensorflow", "from_mxnet", "from_darknet"], _IMPORTERS),
    **dict.fromkeys(["call_packed", "call_llvm_intrin", "call_llvm_pure_intrin"], "tir.call_extern of a C function"),
    **dict.fromkeys(["prim_func_pass", "stmt_functor", "hybrid"], "the primitives of tir.Schedule"),
    **dict.fromkeys(["x86", "arm_cpu"], "topi.generic, or relay.build, which schedules by the target's rules"),
    **dict.fromkeys(["register_topi_compute", "register_topi_schedule"], "autotvm.template"),
    "extern_primfunc": "call_lowered in a Relay function",
    "quantize": "relay.qnn, or a model that was quantised before it was imported",
    "relax": "relay",
    "cmsisnn": 'a target such as "c -mcpu=cortex-m4", whose own instructions Tenon uses',
    "download": "a file that you have fetched yourself",
    "create_group": "compute_at on each stage",
    **dict.fromkeys(["cblas", "mkl", "dnnl"], "te.compute with a schedule: Tenon calls no BLAS"),
}


class NotCoveredError(Error):
    """A part of TVM's interface that Tenon lacks."""


class MissingNameError(NotCoveredError, AttributeError):
    pass


def not_covered(what: str, nearest: str) -> NotCoveredError:
    return NotCoveredError(f"{what} is not covered by tenon.tvm; the nearest is {nearest}")


def missing(owner: str, name: str, choices: Iterable[str]) -> AttributeError:
    if name.startswith("__"):
        return AttributeError(name)
    public = [choice for choice in choices if not choice.startswith("_")]
    ending = f"; the nearest is {NEAREST[name]}" if name in NEAREST else suggest(name, public)
    return MissingNameError(f"{owner}.{name} is not covered by tenon.tvm{ending}")


def refusing(name: str) -> Any:
    """A function that scripts import even where they do not call it."""

    def refuse(*arguments: Any, **keywords: Any) -> None:
        raise not_covered(name, NEAREST[name.rpartition(".")[2]])

    return refuse


def only_defaults(call: str, nearest: str = "the same call without it", /, **arguments: Any) -> None:
    """Refuses each argument that is neither None, false nor empty."""
    for name, value in arguments.items():
        if value is not None and not (isinstance(value, int | float | str | list | tuple | dict) and not value):
            raise not_covered(f"`{name}` of {call}", nearest)


class Covered:
    """An object whose unknown attributes explain themselves."""

    def __getattr__(self, name: str) -> Any:
        raise missing(type(self).__name__, name, dir(self))


class Record(Covered):
    """The part of one of TVM's nodes that scripts commonly read."""

    def __init__(self, **fields: Any):
        vars(self).update(fields)


class Settings(Covered):
    """A part of TVM that Tenon has its own of. It takes the settings that change no result, and refuses others."""

    HARMLESS: tuple[str, ...] = ()

    def __init__(self, *values: Any, **named: Any):
        others = {name: value for name, value in named.items() if name not in self.HARMLESS}
        only_defaults(type(self).__name__, **others, **{"*args": values[len(self.HARMLESS) :]})

    @staticmethod
    def named(name: str, *harmless: str) -> Any:
        return type(name, (Settings,), {"HARMLESS": harmless})


def tvm_name(module_name: str) -> str:
    """Any other name is left as it is."""
    return re.sub(r"^tenon\.(tvm\.(?=vta)|(?=tvm))", "", module_name)


def explain_missing_names(module: ModuleType) -> None:
    def explain(name: str) -> Any:
        raise missing(tvm_name(module.__name__), name, vars(module).get("__all__", vars(module)))

    vars(module).setdefault("__getattr__", explain)
    vars(module).setdefault("__path__", [])  # TVM's own is often a package, and scripts import from inside it.


def namespace(name: str, /, **members: Any) -> Any:
    """One of TVM's modules that is too small here for a file. `name` is the full one."""
    module = sys.modules[name] = ModuleType(name)
    vars(module).update(members)
    return module


def absent_namespace(name: str) -> Any:
    """A module that scripts often import without using. It refuses when it is used."""

    def explain(member: str) -> Any:
        owner, _, last = tvm_name(name).rpartition(".")
        raise AttributeError(member) if member.startswith("__") else missing(owner, last, [])

    return namespace(name, __getattr__=explain)
