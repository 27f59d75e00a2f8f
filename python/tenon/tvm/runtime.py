"""What a build returns: functions to call, measure and save."""

from __future__ import annotations

import collections
import contextlib
import json
import operator
import re
import shlex
import statistics
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from .. import _arrays
from .._errors import UNPLACED, ArgumentError
from .._library import FilePath, Options, choose
from ..model import Model
from . import nd
from ._coverage import Covered, namespace, not_covered, only_defaults
from ._program import function_text
from ._saving import read_saved, write_built, write_compiled
from ._scopes import Design, target_of, vta_design
from .tir.function import PrimFunc

SIMULATOR_COUNTS: collections.Counter[str] = collections.Counter()  # of every call since it was cleared


def _counting(run: Callable[[], dict[str, int]]) -> Callable[[], None]:
    return lambda: SIMULATOR_COUNTS.update(run())


class BenchmarkResult:
    """In seconds."""

    def __init__(self, results: Sequence[float]):
        self.results, self.std = results, statistics.pstdev(results)
        self.mean, self.median = statistics.mean(results), statistics.median(results)
        self.min, self.max = min(results), max(results)

    def __repr__(self) -> str:
        figures = (f"{name} {1e3 * getattr(self, name):.4f}" for name in ("mean", "median", "max", "min", "std"))
        return f"Execution time in ms: {', '.join(figures)}"


def measure(call: Callable[[], Any], number: int, repeat: int, min_repeat_ms: float) -> BenchmarkResult:
    """Times whole calls from Python, after one that compiles the code."""
    call()
    results: list[float] = []
    while len(results) < repeat:
        start = time.perf_counter()
        for _ in range(number):
            call()
        elapsed = time.perf_counter() - start
        if elapsed * 1e3 < min_repeat_ms:
            number *= 2
        else:
            results.append(elapsed / number)
    return BenchmarkResult(results)


def c_source(model: Model) -> str:
    with tempfile.TemporaryDirectory(prefix="tenon-") as folder:
        model.build(folder)
        return Path(folder, f"{model.name}.c").read_text()


class Function:
    """It takes its outputs as arguments, and is compiled for each set of sizes that it meets."""

    def __init__(self, name: str, function: PrimFunc, options: Options):
        self.name, self.function, self.options = name, function, options
        self._models: dict[Any, Model] = {}
        self._design = vta_design() if str(options["target"]).startswith("vta:") else None
        if not function.is_symbolic:
            self.model()

    def model(self, sizes: Mapping[str, int] | None = None, aliases: Sequence[tuple[str, str]] = ()) -> Model:
        if not sizes and self.function.is_symbolic:
            raise not_covered(f"C for the symbolic sizes of `{self.name}`", "calling it, or constant sizes")
        key = *(sizes or {}).items(), *aliases
        if key not in self._models:
            function = self.function.for_sizes(sizes or {})
            for input, output in aliases:
                function = function.in_place(input, output)
            self._models[key] = Model(UNPLACED, function_text(self.name, function), self.options)
        return self._models[key]

    def _aliases(self, arrays: Mapping[str, _arrays.Array]) -> list[tuple[str, str]]:
        """The inputs that are also outputs, in a function whose reads must then see its writes."""
        outputs = [buffer.name for buffer in self.function.signature[1]]
        pairs = ((input, output) for input in arrays if input not in outputs for output in outputs)
        found = [(a, b) for a, b in pairs if np.shares_memory(arrays[a], arrays[b])]
        for input, output in found:
            if (arrays[input].ctypes.data, arrays[input].strides) != (
                arrays[output].ctypes.data,
                arrays[output].strides,
            ):
                raise not_covered(f"a call in which `{input}` overlaps a part of `{output}`", "a copy of the first")
        return found

    def bind(self, *arguments: Any) -> Callable[[], None]:
        names, buffers = self.function.parameters, self.function.buffer_map
        if len(arguments) != len(names):
            raise ArgumentError(
                f"`{self.name}` takes {len(names)} arguments ({', '.join(names)}), not {len(arguments)}"
            )
        given = dict(zip(names, arguments, strict=True))
        sizes = {name: operator.index(given.pop(name)) for name in names if name not in buffers}
        for name, value in given.items():
            is_number = isinstance(value, int | float) and not buffers[name].shape
            given[name] = np.array(value, buffers[name].dtype) if is_number else value
        arrays = {name: _arrays.as_array(value, name) for name, value in given.items()}
        sizes = _arrays.bind_sizes([*buffers.values()], (array.shape for array in arrays.values())) | sizes
        model = self.model(sizes, () if self.function.attrs.get("tir.noalias", True) else self._aliases(arrays))
        inputs = [given[self.function.updated.get(tensor.name, tensor.name)] for tensor in model.inputs]
        return _counting(model.bind(inputs, [given[tensor.name] for tensor in model.outputs]))

    def __call__(self, *arguments: Any) -> None:
        self.bind(*arguments)()

    def as_json(self) -> dict[str, Any]:
        function = self.function
        if function.postponed:
            raise function.postponed
        kept = {
            field: getattr(function, field)
            for field in ("text", "parameters", "updated", "prototypes", "imports", "device", "machine")
        }
        constants = {name: [array.tolist(), array.dtype.name] for name, array in function.constants.items()}
        attrs = {"tir.noalias": bool(function.attrs.get("tir.noalias", True))}
        design = {"design": self._design} if self._design else {}
        return {"options": self.options, "constants": constants, "attrs": attrs, **kept, **design}

    @staticmethod
    def from_json(name: str, saved: dict[str, Any]) -> Function:
        options = saved.pop("options")
        constants = {name: np.array(*array) for name, array in saved.pop("constants").items()}
        with Design(saved.pop("design")) if "design" in saved else contextlib.nullcontext() as design:
            options |= {"target": target_of("vta")} if design else {}
            return Function(name, PrimFunc(**saved, constants=constants), options)


class Saveable(Covered):
    compiler = ""  # for the target's CPU, unless that is the usual one

    def model(self) -> Model:
        raise NotImplementedError

    def models(self) -> list[Model]:
        return [self.model()]

    def as_json(self) -> dict[str, Any]:
        raise NotImplementedError

    def get_source(self, fmt: str = "") -> str:
        if fmt not in ("", "c"):
            raise not_covered(f"source in the format `{fmt}`", "get_source(), which gives C")
        return c_source(self.model())

    def save(self, file_name: FilePath, fmt: str = "") -> None:
        fmt = fmt or Path(file_name).suffix[1:]
        if fmt == "c":
            write_built(file_name, self.model(), "c", ".c")
        elif fmt in ("o", "obj"):
            write_compiled(file_name, "object", self.models(), self.as_json(), self.compiler)
        else:
            raise not_covered(f"saving in the format `{fmt}`", "`c`, `o`, or export_library")

    def export_library(
        self, file_name: FilePath, fcompile: Any = None, cc: str = "", options: Sequence[str] = ()
    ) -> None:
        """`fcompile` is a result of cc.cross_compiler, or cc.create_shared."""
        only_defaults("export_library", "cc.cross_compiler", fcompile=fcompile and not hasattr(fcompile, "command"))
        compiler = fcompile.command if fcompile and fcompile.command else cc or self.compiler
        only_defaults("export_library without `cc`", "the variable CFLAGS", options=not compiler and options)
        compiler = shlex.join([*shlex.split(compiler), *options])
        kind = {".o": "object", ".tar": "tar"}.get(Path(file_name).suffix, "shared")
        if Path(file_name).suffix == ".c":
            self.save(file_name)
        else:
            write_compiled(file_name, kind, self.models(), self.as_json(), compiler)


class Module(Saveable):
    entry_name = "__tvm_main__"
    type_key = "c"
    imported_modules = ()

    def __init__(self, functions: Mapping[str, Function], compiler: str = ""):
        if not functions:
            raise ArgumentError("there is no function to build")
        self._functions, self.compiler = functions, compiler
        self.entry_func = functions.get("main") or next(iter(functions.values()))

    def get_function(self, name: str, query_imports: bool = False) -> Function:
        return (
            self.entry_func if name == self.entry_name else self._functions[choose("function", name, self._functions)]
        )

    __getitem__ = get_function

    def __call__(self, *arguments: Any) -> None:
        self.entry_func(*arguments)

    def model(self) -> Model:
        if len({*self._functions.values()}) > 1:
            raise not_covered(
                "one C file for several separate functions", "a build of each, or a graph that calls them"
            )
        return self.entry_func.model()

    def models(self) -> list[Model]:
        functions = dict.fromkeys(self._functions.values())
        for name in (item.name for item in functions if item.function.is_symbolic):
            warnings.warn(
                f"`{name}` has symbolic sizes, so it is saved for load_module alone, as no code", stacklevel=2
            )
        return [item.model() for item in functions if not item.function.is_symbolic]

    def as_json(self) -> dict[str, Any]:
        return {"functions": {name: function.as_json() for name, function in self._functions.items()}}

    def time_evaluator(
        self, func_name: str, dev: nd.Device, number: int = 10, repeat: int = 1, min_repeat_ms: float = 0, **others: Any
    ) -> Callable[..., BenchmarkResult]:
        only_defaults("time_evaluator", **others)
        function = self.get_function(func_name)
        return lambda *arguments: measure(function.bind(*arguments), number, repeat, min_repeat_ms)


class GraphModule(Covered):
    """Both of TVM's executors, as Python sees them."""

    def __init__(self, module: GraphModule | Factory):
        self._factory: Factory = module._factory if isinstance(module, GraphModule) else module
        self._model = self._factory.model()
        self._inputs, self._outputs = (
            {tensor.name: nd.array(np.zeros([*map(int, tensor.shape)], tensor.dtype)) for tensor in side}
            for side in (self._model.inputs, self._model.outputs)
        )
        self._run = _counting(self._model.bind([*self._inputs.values()], [*self._outputs.values()]))

    def get_input(self, index: int | str) -> nd.NDArray:
        return self._inputs[choose("input", index, self._inputs) if isinstance(index, str) else [*self._inputs][index]]

    def get_input_index(self, name: str) -> int:
        return [*self._inputs].index(name) if name in self._inputs else -1

    def set_input(self, key: int | str | None = None, value: Any = None, **params: Any) -> None:
        """As in TVM, `params` may have those that the build took as constants."""
        others = [(name, array) for name, array in params.items() if name not in self._factory.constants]
        for name, array in [*([] if key is None else [(key, value)]), *others]:
            self.get_input(name).copyfrom(array)

    def run(self, **input_dict: Any) -> None:
        self.set_input(**input_dict)
        self._run()

    def get_output(self, index: int, out: nd.NDArray | None = None) -> nd.NDArray:
        result = [*self._outputs.values()][index]
        return out.copyfrom(result) if out else result

    def get_num_inputs(self) -> int:
        return len(self._inputs)

    def get_num_outputs(self) -> int:
        return len(self._outputs)

    def benchmark(
        self, device: nd.Device, repeat: int = 5, number: int = 5, min_repeat_ms: float = 0, **inputs: Any
    ) -> BenchmarkResult:
        self.set_input(**inputs)
        return measure(self._run, number, repeat, min_repeat_ms)

    @property
    def module(self) -> GraphModule:
        return self

    def time_evaluator(
        self, func_name: str, dev: nd.Device, number: int = 10, repeat: int = 1, min_repeat_ms: float = 0
    ) -> Callable[[], BenchmarkResult]:
        choose("function", func_name, ["run"])
        return lambda: measure(self._run, number, repeat, min_repeat_ms)


class Factory(Saveable):
    """What relay.build returns. Its weights are always part of the code."""

    def __init__(self, text: str, options: Options, constants: Sequence[str] = ()):
        self._text, self._options, self.wants_graph_executor = text, options, False
        self._model, self.libmod_name, self.constants = Model(UNPLACED, text, options), options["name"], constants

    def model(self) -> Model:
        return self._model

    def as_json(self) -> dict[str, Any]:
        return {"text": self._text, "options": self._options, "constants": self.constants}

    def __getitem__(self, name: str) -> Callable[..., GraphModule]:
        choose("module", name, [self.libmod_name])
        return lambda *devices: GraphModule(self)

    def __iter__(self) -> Iterator[Any]:
        return iter((self.get_graph_json(), self, self.get_params()))

    def get_graph_json(self) -> str:
        """Only names, as the graph is part of the code."""
        return json.dumps({"inputs": [tensor.name for tensor in self._model.inputs], "module": self.libmod_name})

    def get_lib(self) -> Factory:
        return self

    def get_params(self) -> dict[str, nd.NDArray]:
        return {}

    lib = module = property(get_lib)
    params, graph_json = property(get_params), property(get_graph_json)


def load_module(path: FilePath, fmt: str = "") -> Module | Factory:
    saved = read_saved(path)
    functions = {name: Function.from_json(name, function) for name, function in saved.get("functions", {}).items()}
    loaded = Module(functions) if functions else Factory(saved["text"], saved["options"], saved.get("constants", ()))
    loaded.compiler = "".join(re.findall(r"\A\w[\w.-]*-gcc\Z", saved.get("compiler", "")))  # and no other command
    return loaded


def enabled(target: str) -> bool:
    return target.partition(" ")[0] in ("llvm", "c", "cpu", "ext_dev", "rpc")


NDArray, Device, cpu, device, ndarray = nd.NDArray, nd.Device, nd.cpu, nd.device, nd
executor = namespace(f"{__name__}.executor", AotModule=GraphModule)
__all__ = ["Device", "Module", "NDArray", "cpu", "device", "enabled", "load_module", "ndarray"]
