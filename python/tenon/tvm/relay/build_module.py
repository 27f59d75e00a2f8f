"""relay.build."""

import contextvars
from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any

from ..._compiled import Compiled
from ..._errors import UNPLACED, ArgumentError
from ..._library import Options
from .. import nd
from .._coverage import only_defaults
from .._expressions import Function, Imported
from .._graph import Graph, Tasks
from .._program import Program, function_text
from ..driver import Executor, Runtime, build_options, chosen_target
from ..ir import IRModule, WorkspaceMemoryPools
from ..runtime import Factory, GraphModule
from ..tir.function import PrimFunc
from ..transform import PassContext, Scoped

# For each of Tenon's operators that is offered to a schedule function: TVM's names for it and for its block.
_TASKS = {
    "dense": ("nn_dense", "T_matmul_NT"),
    "matmul": ("nn_matmul", "T_matmul_NN"),
    "conv": ("nn_conv2d", "conv2d_nhwc"),
    "depthwise": ("nn_conv2d", "DepthwiseConv2d"),
}


class Schedules(Scoped):
    """What a build asks of the current database."""

    _stack = contextvars.ContextVar("databases")
    needs_setting = True

    def tasks(self, links_constants: bool) -> Tasks | None:
        return None

    def overlays(self, text: str, options: Options) -> list[str]:
        return []


def _with_schedules(text: str, tasks: Tasks) -> tuple[str, str]:
    """Offers the sum of each layer of an imported model. One that is taken replaces the layer's own."""
    model, program, replacements = Compiled(UNPLACED, text, {"target": "c"}, "loops"), Program(), []
    for layer, operator in model.layers():
        kernel = model.layer_sum(layer, _TASKS[operator][1]) if operator in _TASKS else ""
        if not kernel:
            continue
        name = tasks.name(_TASKS[operator][0])
        parameters = tuple(buffer.name for side in PrimFunc(kernel, ()).signature for buffer in side)
        if scheduled := tasks.offer(name, PrimFunc(kernel, parameters)):
            replacements.append(f"replace {layer} with {program.add_kernel(name, scheduled)}\n")
    return "\n".join([program.kernels_text(), text, *replacements]), program.device


def _source(module: IRModule, params: Mapping[str, Any], tasks: Tasks | None) -> tuple[str, str]:
    """The .tn text, and the accelerator that its kernels need, if any."""
    main = module[module.entry_name()]
    if not isinstance(main, PrimFunc | Imported):
        return Graph(module.by_name, main, params).write(tasks, main.attrs.get("output_tensor_names"))
    only_defaults("relay.build for a kernel or an imported model", params=params)
    if isinstance(main, PrimFunc):
        return function_text("main", main.for_sizes({})), main.device
    return _with_schedules(main.text, tasks) if tasks else (main.text, "")


def build(
    ir_mod: Any,
    target: Any = None,
    target_host: Any = None,
    executor: Executor | None = None,
    runtime: Runtime | None = None,
    workspace_memory_pools: WorkspaceMemoryPools | None = None,
    constant_memory_pools: WorkspaceMemoryPools | None = None,
    params: Mapping[str, Any] | None = None,
    mod_name: str = "default",
) -> Factory:
    module = ir_mod if isinstance(ir_mod, IRModule) else IRModule.from_expr(ir_mod)
    target, executor = chosen_target(target, target_host), executor or module.attrs.get("executor")
    links_constants = executor is not None and bool(executor.options.get("link-params", executor.name == "aot"))
    database = Schedules.innermost()
    is_enabled = PassContext.current().config.get("relay.backend.use_meta_schedule")
    if database is not None and database.needs_setting and not is_enabled:
        raise ArgumentError(
            f'a {type(database).__name__} needs PassContext(config={{"relay.backend.use_meta_schedule": True}})'
        )
    tasks = None if database is None else database.tasks(links_constants)
    text, device = _source(module, params or {}, tasks)
    options = build_options(target, device, mod_name, executor, runtime)
    if workspace_memory_pools:
        options["pools"] = workspace_memory_pools.limits()
    if constant_memory_pools:
        options["constant_pools"] = constant_memory_pools.limits()
    if database is not None:  # which the result may well outlive
        options["overlays"] = database.overlays(text, options)
    built = Factory(text, options, [*(params or {})])
    built.compiler = target.cross_compiler(bool(device))
    built.wants_graph_executor = executor is not None and executor.name == "graph"
    return built


def create_executor(
    kind: str = "debug", mod: Any = None, device: Any = None, target: Any = "llvm", params: Any = None
) -> Any:
    """Every kind compiles the model."""

    def evaluate(expr: Any = None) -> Any:
        module = mod if expr is None else IRModule.from_expr(expr, mod.by_name if mod else None)
        runner = GraphModule(build(module, target, params=params))

        def call(*inputs: Any, **named: Any) -> Any:
            if len(inputs) + len(named) != runner.get_num_inputs():
                raise ArgumentError(f"the function takes {runner.get_num_inputs()} inputs")
            for number, value in enumerate(inputs):
                runner.set_input(number, value)
            runner.run(**named)
            results = [nd.array(runner.get_output(number)) for number in range(runner.get_num_outputs())]
            return results if len(results) > 1 else results[0]

        return call if expr is None or isinstance(expr, Function) or runner.get_num_inputs() else call()

    return SimpleNamespace(evaluate=evaluate)
