"""`tenon quantize`: see docs/quantize.md."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Unpack

from ._arrays import as_array, as_dense
from ._compiled import Compiled, wrap_arrays
from ._library import FilePath, Options, choose


class LayerError(NamedTuple):
    """Root mean squares, relative to those of the float values."""

    name: str
    precision: str
    why_float: str
    weight_error: float
    rounding_error: float
    total_error: float


class Quantized(NamedTuple):
    text: str
    layers: list[LayerError]


def quantize(
    path: FilePath,
    *calibration: Any,
    keep: Mapping[str, str] | None = None,
    io: str = "same",
    **options: Unpack[Options],
) -> Quantized:
    """Takes a stack of cases for each input. The result's `text` is for `tenon.compile`, or a .tn file."""
    model = Compiled(path, None, options, "graph")
    context, ffi = model.context, model.context.ffi
    arrays = [as_dense(as_array(stack, "calibration")) for stack in calibration]
    stacks = ffi.new("const TnTensor *[]", wrap_arrays(context, arrays))
    pairs = [context.c_strings(pair)[:2] for pair in (keep or {}).items()]
    kept = ffi.new("TnKeep[]", pairs)
    has_int8_io = choose("io", io, ["same", "int8"]) == "int8"
    quantizing = ffi.new("TnQuantizing *", [stacks, len(arrays), kept, len(pairs), has_int8_io])
    found = context.get("const TnQuantized *", "tn_model_quantize", model.handle, quantizing)
    layers = [context.record(LayerError, found.layers[i]) for i in range(found.layer_count)]
    return Quantized(context.string(found.text), layers)
