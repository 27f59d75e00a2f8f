"""A model whose sizes are all known, and the ways to run it."""

import functools
import json
import tempfile
import weakref
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ._arrays import Array, aligned_empty
from ._errors import Error
from ._library import Context, FilePath, Options, choose
from .schedule import Buffer

STAGES = "graph", "loops", "scheduled", "lowered"
Run = Callable[[], dict[str, int]]  # It returns what an accelerator's simulator counted.


def describe_tensor(context: Context, tensor: Any) -> Buffer:
    name, dtype, rank, shape = (context.ask(f"tn_tensor_{part}", tensor) for part in ("name", "dtype", "rank", "shape"))
    return Buffer(context.string(name), context.string(dtype), tuple(shape[i] for i in range(rank)))


def tensor_data(context: Context, tensor: Any, declared: Buffer) -> Array:
    """It lasts as long as the context."""
    size = context.ask("tn_tensor_elements", tensor) * np.dtype(declared.dtype).itemsize
    data = context.ffi.buffer(context.ask("tn_tensor_data", tensor), size)
    return np.frombuffer(data, declared.dtype).reshape([*map(int, declared.shape)])


def wrap_arrays(context: Context, arrays: Sequence[Array]) -> list[Any]:
    """Handles that last as long as the arrays do."""
    pointers = (context.ffi.cast("void *", array.ctypes.data) for array in arrays)
    return [
        context.get("const TnTensor *", "tn_tensor_wrap", context.pointer, a.dtype.name, a.ndim, a.shape, pointer)
        for a, pointer in zip(arrays, pointers, strict=True)
    ]


class Compiled:
    """Without `text`, it reads the file."""

    def __init__(self, path: FilePath, text: str | None, options: Options, stage: str = "lowered"):
        self.context = context = Context()
        last = getattr(context.lib, "TN_STAGE_" + choose("stage", stage, STAGES).upper())
        function, source = ("tn_compile_file", [path]) if text is None else ("tn_compile_text", [path, text])
        self.handle = context.get("TnModel *", function, context.options(options), *source, last)
        self.name = context.string(context.ask("tn_model_name", self.handle))
        self.inputs, self.outputs = self._declared("tn_model_inputs"), self._declared("tn_model_outputs")
        self.is_native: bool = context.ask("tn_model_is_native", self.handle)

    def _declared(self, function: str) -> list[Buffer]:
        count = self.context.ffi.new("int *")
        tensors = self.context.ask(function, self.handle, count)
        return [describe_tensor(self.context, tensors[i]) for i in range(count[0])]

    def text(self) -> str:
        return self.context.get_text("tn_model_print", self.handle)

    def build(self, folder: FilePath, emit: str) -> None:
        kinds = {name[len("TN_EMIT_") :].lower(): name for name in dir(self.context.lib) if name.startswith("TN_EMIT_")}
        kind = getattr(self.context.lib, kinds[choose("kind of output", emit, kinds)])
        self.context.call("tn_model_build", self.handle, kind, folder)

    def layers(self) -> list[tuple[str, str]]:
        """The name of each, and its operator or ""."""
        found = self.context.get_list("TnLayerInfo", "tn_list_layers", self.handle)
        return [(self.context.string(layer.name), self.context.string(layer.op)) for layer in found]

    def layer_sum(self, layer: str, result_name: str) -> str:
        return self.context.get_text("tn_print_layer_sum", self.handle, layer, result_name)

    def tuning_tasks(self) -> list[tuple[str, int]]:
        """The name of each distinct layer, and how often the like of it occurs."""
        found = self.context.get_list("TnTuningTask", "tn_list_tuning_tasks", self.handle)
        return [(self.context.string(task.name), task.uses) for task in found]

    def tuned_schedules(self) -> str:
        return self.context.get_text("tn_print_tuned_schedules", self.handle)

    def random_inputs(self, cases: int, seed: int) -> Any:
        return self.context.get("const TnTensor *const *", "tn_model_random_inputs", self.handle, cases, seed)

    def bind(self, inputs: Sequence[Array], outputs: Sequence[Array]) -> Run:
        """The arrays are dense, of the declared types and shapes, and apart."""
        return self._loaded([*inputs, *outputs]) if self.is_native else lambda: self._run_apart(inputs, outputs)

    def _run_apart(self, inputs: Sequence[Array], outputs: Sequence[Array]) -> dict[str, int]:
        context = self.context
        with context.lock:
            given = wrap_arrays(context, inputs)
            results = context.get("const TnTensor *const *", "tn_model_run", self.handle, given, len(inputs))
            for i, output in enumerate(outputs):
                output[...] = tensor_data(context, results[i], self.outputs[i])
            counters = context.get_list("TnCounter", "tn_list_counters", self.handle)
        return {context.string(counter.name): counter.value for counter in counters}

    @functools.cached_property
    def _loaded(self) -> Callable[[Sequence[Array]], Run]:
        import cffi

        ffi: Any = cffi.FFI()
        ffi.cdef(f"int32_t {self.name}_run({'void *, ' * (len(self.inputs) + len(self.outputs))}void *);")
        with tempfile.TemporaryDirectory(prefix="tenon-") as folder:
            self.build(folder, "shared")
            facts = json.loads(Path(folder, f"{self.name}.json").read_text())
            try:
                library = ffi.dlopen(f"{folder}/lib{self.name}.so", ffi.RTLD_NOW)
            except OSError as error:
                reason = str(error).partition(".so: ")[2].partition(".  Additionally")[0]
                raise Error(f"cannot load the compiled model: {reason}; give its C in `links`") from None
        weakref.finalize(self, ffi.dlclose, library).atexit = False
        function = getattr(library, f"{self.name}_run")
        size, alignment = facts["workspace_bytes"], facts["workspace_align"]
        idle_workspaces: list[Any] = []

        def run(pointers: Sequence[Any]) -> dict[str, int]:
            try:
                workspace = idle_workspaces.pop()
            except IndexError:
                workspace = ffi.from_buffer(aligned_empty(size, "uint8", alignment))
            status = function(*pointers, workspace)
            idle_workspaces.append(workspace)
            if status == -2:
                raise Error("a position, such as a token id, is outside its tensor, or an assertion is false")
            if status:
                raise Error(f"`{self.name}` returned {status}")
            return {}

        return lambda arrays: functools.partial(run, [*map(ffi.from_buffer, arrays)])
