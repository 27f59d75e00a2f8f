"""Tenon: a tensor compiler that writes plain C. See docs/python.md."""

from ._errors import ArgumentError, Error
from ._library import targets, version
from .definition import Tensor, compute, define, instruction, placeholder
from .expression import Expr, call, reduce, reduce_axis, select, size
from .model import Measurement, Model, build, compile, load
from .quantizing import LayerError, Quantized, quantize
from .schedule import Buffer, Loop, Schedule, Stage
from .tuning import use_runners

__all__ = [
    "ArgumentError",
    "Buffer",
    "Error",
    "Expr",
    "LayerError",
    "Loop",
    "Measurement",
    "Model",
    "Quantized",
    "Schedule",
    "Stage",
    "Tensor",
    "build",
    "call",
    "compile",
    "compute",
    "define",
    "instruction",
    "load",
    "placeholder",
    "quantize",
    "reduce",
    "reduce_axis",
    "select",
    "size",
    "targets",
    "use_runners",
    "version",
]
