"""tvm.lower and tvm.build."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from .._errors import ArgumentError
from .._library import Options, choose, valid_name
from ._coverage import only_defaults
from .ir import IRModule
from .runtime import Function, Module
from .target import Target
from .te.lowering import lower_schedule
from .te.schedule import Schedule
from .tir.function import PrimFunc
from .transform import PassContext


class Setting:
    """An Executor or a Runtime."""

    KEYS: Mapping[str, Sequence[str]]

    def __init__(self, name: str, options: Mapping[str, Any] | None = None):
        self.kind = type(self).__name__.lower()
        self.name, self.options = choose(self.kind, name, self.KEYS), dict(options or {})
        for key in self.options:
            choose(f"option of the {name} {self.kind}", key, self.KEYS[name])

    def __getitem__(self, key: str) -> Any:
        return self.options[key]

    def __contains__(self, key: str) -> bool:
        return key in self.options

    def __repr__(self) -> str:
        return self.name

    def native(self) -> dict[str, str]:
        """The graph executor is a way of calling a model from Python, and asks nothing of the C."""
        chosen = {} if self.name == "graph" else {self.kind: self.name, **self.options}
        return {key: str(int(value) if isinstance(value, bool) else value) for key, value in chosen.items()}


class Executor(Setting):
    KEYS = {  # noqa: RUF012
        "aot": ("interface-api", "unpacked-api", "link-params", "workspace-byte-alignment", "constant-byte-alignment"),
        "graph": ("link-params",),
    }


class Runtime(Setting):
    KEYS = dict.fromkeys(["crt", "cpp"], ("system-lib",))


def build_options(target: Target, device: str, name: str, *settings: Setting | None) -> Options:
    interface = {key: value for setting in settings if setting for key, value in setting.native().items()}
    if target.native(device).startswith("vta:"):  # A target with a file has no options.
        keys = "executor", "runtime", *Executor.KEYS["aot"], *Runtime.KEYS["crt"]
        interface = {key: value for key, value in target.attrs.items() if key in keys} | interface
    if interface == {"runtime": "cpp"}:
        interface = {}
    options: Options = {"target": target.native(device), "name": name, "tvm": interface}
    is_for_this_machine = target.kind.name == "llvm" and not (device or "mtriple" in target.attrs)
    if is_for_this_machine and "executor" not in (*interface, *target.attrs):
        cores = os.environ.get("TVM_NUM_THREADS") or target.attrs.get("num-cores") or len(os.sched_getaffinity(0))
        options["threads"] = int(cores)
    if PassContext.current().config.get("tir.usmp.use_workspace_io"):
        options["io_in_workspace"] = True
    return options


def chosen_target(target: Any, target_host: Any = None) -> Target:
    return Target(target or Target.current() or "llvm", target_host).of_code()


def lower(
    inp: Schedule | PrimFunc | IRModule,
    args: Sequence[Any] | None = None,
    name: str = "main",
    binds: Any = None,
    simple_mode: bool = False,
) -> IRModule:
    only_defaults("tvm.lower and tvm.build", "dense tensors, which need no buffer", binds=binds)
    if isinstance(inp, IRModule):
        return inp
    if isinstance(inp, PrimFunc):
        return IRModule({name: inp})
    if not isinstance(inp, Schedule) or args is None:
        raise ArgumentError("expected a te.Schedule and its arguments, a PrimFunc, or an IRModule such as `sch.mod`")
    config = PassContext.current().config
    function = lower_schedule(inp, args, bool(config.get("vta.lower")))
    return IRModule({name: function.with_attr("tir.noalias", config.get("tir.noalias", True))})


def lower_for(target: Target, *arguments: Any) -> IRModule:
    for_vta = {"vta.lower": True} if target.kind.name in ("ext_dev", "vta") else {}
    with PassContext(config=PassContext.current().config | for_vta):
        return lower(*arguments)


def build(
    inputs: Any,
    args: Sequence[Any] | None = None,
    target: Any = None,
    target_host: Any = None,
    runtime: Runtime | None = None,
    name: str = "default_function",
    binds: Any = None,
) -> Module:
    if isinstance(inputs, Mapping) and len(inputs) == 1:
        ((target, inputs),) = inputs.items()
    if isinstance(args, str | Target):  # In TVM this is taken for the arguments, and the target is then ignored.
        args, target = None, args
    target = chosen_target(target, target_host)
    module = IRModule()
    for part in inputs if isinstance(inputs, list | tuple) else [inputs]:
        symbol = part.attrs.get("global_symbol") if isinstance(part, PrimFunc) and name == "default_function" else None
        lowered = lower_for(target, part, args, symbol or name, binds)
        module.update(lowered)
        module.attrs.update(lowered.attrs)
    functions = {}
    for own_name, function in module.by_name.items():
        if not isinstance(function, PrimFunc):
            raise ArgumentError(f"`{own_name}` is a graph, which needs relay.build")
        symbol = function.attrs.get("global_symbol", own_name)
        c_name = "default" if symbol in ("main", "default_function") else valid_name(symbol)
        options = build_options(target, function.device, c_name, module.attrs.get("executor"), runtime)
        functions[own_name] = functions[symbol] = Function(symbol, function, options)
    return Module(functions, target.cross_compiler(any(item.function.device for item in functions.values())))
