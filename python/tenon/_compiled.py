"""A model whose sizes are all fixed or bounded, and the ways to run it."""

import functools
import json
import tempfile
import threading
import weakref
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ._arrays import Array, aligned_empty
from ._errors import ArgumentError, Error
from ._library import Context, FilePath, Options, choose
from .schedule import Buffer

STAGES = "graph", "loops", "scheduled", "lowered"
Run = Callable[[], dict[str, int]]  # It returns what an accelerator's simulator counted.
FAILURES = {
    -2: "a position, such as a token id, is outside its tensor, or an assertion is false",
    -3: "the state is full, or these inputs' sizes do not follow from it; reset() starts afresh",
}


class Signature(NamedTuple):
    """The tensors of one call, and the values that they give to the open sizes."""

    inputs: list[Buffer]
    outputs: list[Buffer]
    sizes: list[int]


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


def write_model(context: Context, model: Any, folder: FilePath, emit: str) -> None:
    kinds = {name[len("TN_EMIT_") :].lower(): name for name in dir(context.lib) if name.startswith("TN_EMIT_")}
    context.call("tn_model_build", model, getattr(context.lib, kinds[choose("kind of output", emit, kinds)]), folder)


class Compiled:
    """Without `text`, it reads the file."""

    def __init__(
        self, path: FilePath, text: str | None, options: Options, stage: str = "lowered", context: Context | None = None
    ):
        self.context = context = context or Context()
        last = getattr(context.lib, "TN_STAGE_" + choose("stage", stage, STAGES).upper())
        function, source = ("tn_compile_file", [path]) if text is None else ("tn_compile_text", [path, text])
        self.handle = context.get("TnModel *", function, context.options(options), *source, last)
        self.name = context.string(context.ask("tn_model_name", self.handle))
        self.inputs, self.outputs = self._declared("tn_model_inputs"), self._declared("tn_model_outputs")
        self.sizes = {
            context.string(size.name): (size.min, size.max)
            for size in context.get_list("TnSize", "tn_list_sizes", self.handle)
        }
        self.is_loadable: bool = context.ask("tn_model_is_loadable", self.handle)
        self.keeps_state: bool = context.ask("tn_model_keeps_state", self.handle)
        # State that the user did not declare is kept between calls only once they have called reset().
        self._is_streaming = text is not None or "state" in options or str(path).endswith(".tn")
        self._stream: list[list[Array]] = []  # the inputs since the last reset, if they must be run again
        self._has_run = False
        self._stream_lock = threading.Lock()
        self._signatures: dict[object, Signature] = {}
        self._latest_sizes: tuple[int, ...] = ()  # of the last run since a reset

    def _declared(self, function: str) -> list[Buffer]:
        count = self.context.ffi.new("int *")
        tensors = self.context.ask(function, self.handle, count)
        return [self._with_open_sizes(tensors[i]) for i in range(count[0])]

    def _with_open_sizes(self, tensor: Any) -> Buffer:
        context, declared = self.context, describe_tensor(self.context, tensor)
        texts = (context.ask("tn_model_size_text", self.handle, tensor, axis) for axis in range(len(declared.shape)))
        return declared._replace(
            shape=tuple(int(t) if t.lstrip("-").isdigit() else t for t in map(context.string, texts))
        )

    def signature(self, arrays: Sequence[Array]) -> Signature:
        """For the inputs, which the outputs may follow."""
        if not self.sizes:
            return Signature(self.inputs, self.outputs, [])
        key = self._latest_sizes, *(array.shape for array in arrays)
        if key not in self._signatures:
            context, inputs = self.context, len(self.inputs)
            values = context.ffi.new("const int64_t **")
            forms = [np.broadcast_to(np.zeros((), array.dtype), array.shape) for array in arrays]  # these are aligned
            arguments = self.handle, key[0] or context.ffi.NULL, wrap_arrays(context, forms), len(arrays), values
            found = context.get("const TnTensor *const *", "tn_model_find_sizes", *arguments)
            declared = [describe_tensor(context, found[i]) for i in range(inputs + len(self.outputs))]
            self._signatures[key] = Signature(declared[:inputs], declared[inputs:], [*values[0][0 : len(self.sizes)]])
        return self._signatures[key]

    def reset(self) -> None:
        with self._stream_lock:
            self._is_streaming, self._has_run, self._stream, self._latest_sizes = True, False, [], ()

    def text(self) -> str:
        return self.context.get_text("tn_model_print", self.handle)

    def build(self, folder: FilePath, emit: str) -> None:
        write_model(self.context, self.handle, folder, emit)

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

    def bind(self, inputs: Sequence[Array], outputs: Sequence[Array], sizes: Sequence[int]) -> Run:
        """The arrays are dense, of the declared types and shapes, and apart."""
        if self.is_loadable:
            return self._loaded([*inputs, *outputs], sizes)
        return functools.partial(self._run_again if self.keeps_state else self._run_apart, inputs, outputs)

    def _run_apart(self, inputs: Sequence[Array], outputs: Sequence[Array]) -> dict[str, int]:
        """Of a stack of cases, the outputs are the last one's."""
        context = self.context
        with context.lock:
            given = wrap_arrays(context, inputs)
            results = context.get("const TnTensor *const *", "tn_model_run", self.handle, given, len(inputs))
            for i, output in enumerate(outputs):
                result = tensor_data(context, results[i], describe_tensor(context, results[i]))
                output[...] = result[-1] if result.ndim > output.ndim else result
            counters = context.get_list("TnCounter", "tn_list_counters", self.handle)
        return {context.string(counter.name): counter.value for counter in counters}

    def _run_again(self, inputs: Sequence[Array], outputs: Sequence[Array]) -> dict[str, int]:
        """Another process keeps nothing, so it gets the whole stream so far."""
        with self._stream_lock:
            stream = [*self._stream, [array.copy() for array in inputs]]
            if any(first.shape != array.shape for first, array in zip(stream[0], inputs, strict=True)):
                raise ArgumentError(
                    "this model runs in another process, so its inputs must keep their shapes until reset()"
                )
            if self._stream and not inputs:
                raise ArgumentError("this model runs in another process, where a stream needs an input")
            counters = self._run_apart([*map(np.stack, zip(*stream, strict=True))], outputs)
            self._stream = stream if self._is_streaming else []
        return counters

    @functools.cached_property
    def _loaded(self) -> Callable[[Sequence[Array], Sequence[int]], Run]:
        import cffi

        ffi: Any = cffi.FFI()
        parameters = "void *, " * (len(self.inputs) + len(self.outputs)) + "int32_t, " * len(self.sizes)
        ffi.cdef(f"int32_t {self.name}_run({parameters}void *); void {self.name}_reset(void *);")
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

        def run(arguments: Sequence[Any]) -> dict[str, int]:
            try:
                workspace = idle_workspaces.pop()
            except IndexError:
                workspace = ffi.from_buffer(aligned_empty(size, "uint8", alignment))
            if self.keeps_state and not self._has_run:
                getattr(library, f"{self.name}_reset")(workspace)
                self._has_run = self._is_streaming
            status = function(*arguments, workspace)
            idle_workspaces.append(workspace)
            if status:
                raise Error(FAILURES.get(status, f"`{self.name}` returned {status}"))
            return {}

        def run_in_turn(arguments: Sequence[Any]) -> dict[str, int]:
            with self._stream_lock:  # so there is only ever one workspace
                counters = run(arguments)
                self._latest_sizes = tuple(arguments[len(arguments) - len(self.sizes) :])
            return counters

        chosen = run_in_turn if self.keeps_state else run
        return lambda arrays, sizes: functools.partial(chosen, [*map(ffi.from_buffer, arrays), *sizes])
