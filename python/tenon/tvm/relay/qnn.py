"""Relay's quantised operators, with TVM's arithmetic: a requantisation rounds once, with halves going up."""

import sys
from typing import Any

import numpy as np

from ..._errors import ArgumentError
from ...definition import Tensor, defined_by, numbered_axes
from ...expression import Expr as Scalar
from .. import _functions as scalar
from .._coverage import not_covered
from .._expressions import Call, Constant, Expr, Op, const
from ..topi.nn import along
from .operators import BY_NAME, operator


def _saturated(value: Scalar, dtype: str) -> Scalar:
    if dtype != "int32":
        value = scalar.maximum(scalar.minimum(value, scalar.max_value(dtype)), scalar.min_value(dtype))
    return value.astype(dtype)


@operator("qnn.quantize")
def _quantize(
    data: Tensor, output_scale: Tensor, output_zero_point: Tensor, axis: int = -1, out_dtype: str = "int8"
) -> Tensor:
    axes = numbered_axes(data.shape)
    scale, zero_point = (along(vector, data, axis, axes) for vector in (output_scale, output_zero_point))
    return defined_by(
        "T_cast", axes, _saturated(scalar.ON_FLOATS["round"](data(*axes) / scale) + zero_point, out_dtype)
    )


@operator("qnn.dequantize")
def _dequantize(data: Tensor, input_scale: Tensor, input_zero_point: Tensor, axis: int = -1) -> Tensor:
    axes = numbered_axes(data.shape)
    scale, zero_point = (along(vector, data, axis, axes) for vector in (input_scale, input_zero_point))
    return defined_by("T_multiply", axes, (data(*axes).astype("int32") - zero_point) * scale)


@operator("qnn.requantize")
def _requantize(
    data: Tensor, before: Tensor, multipliers: Tensor, shifts: Tensor, after: Tensor, axis: int, out_dtype: str
) -> Tensor:
    axes = numbered_axes(data.shape)
    old, multiplier, shift, new = (along(vector, data, axis, axes) for vector in (before, multipliers, shifts, after))
    scaled = scalar.q_multiply_shift(data(*axes).astype("int32") - old, multiplier, 31, shift)
    return defined_by("T_cast", axes, _saturated(scaled + new, out_dtype))


def _value(expr: Expr, what: str) -> Any:
    if not isinstance(expr, Constant):
        raise ArgumentError(f"`{what}` must be a relay.const")
    return expr.data


def requantize(
    data: Expr,
    input_scale: Expr,
    input_zero_point: Expr,
    output_scale: Expr,
    output_zero_point: Expr,
    axis: int = -1,
    rounding: str = "None",
    compute_dtype: str = "None",
    out_dtype: str = "int8",
) -> Call:
    if rounding not in ("None", "UPWARD") or compute_dtype not in ("None", "int64"):
        raise not_covered(f"requantize with `{rounding}` rounding in `{compute_dtype}`", '"UPWARD" in "int64"')
    fractions, shifts = np.frexp(
        _value(input_scale, "input_scale").astype(float) / _value(output_scale, "output_scale")
    )
    multipliers = np.floor(fractions * 2**31 + 0.5)
    carries = multipliers == 2**31
    fixed = const(multipliers / (1 + carries), "int32"), const(shifts + carries, "int32")
    operands = [data, input_zero_point, *fixed, output_zero_point]
    return Call(Op.get("qnn.requantize"), operands, {"axis": axis, "out_dtype": out_dtype})


def _centred(tensor: Expr, zero_point: Expr) -> Expr:
    """With a zero point of 0 the tensor keeps its type, so that 8-bit instructions fit."""
    value = _value(zero_point, "a zero point")
    if value.min() != value.max():
        raise not_covered("a zero point for each channel", "one for the whole tensor")
    return tensor.astype("int32") - const(int(value.min())) if value.any() else tensor


def dense(
    data: Expr,
    weight: Expr,
    input_zero_point: Expr,
    kernel_zero_point: Expr,
    input_scale: Expr,
    kernel_scale: Expr,
    units: Any = None,
    out_dtype: str = "int32",
) -> Call:
    """As in TVM, the scales are only for the requantisation that follows."""
    return BY_NAME["nn.dense"](_centred(data, input_zero_point), _centred(weight, kernel_zero_point), units, out_dtype)


def conv2d(
    data: Expr,
    kernel: Expr,
    input_zero_point: Expr,
    kernel_zero_point: Expr,
    input_scale: Expr,
    kernel_scale: Expr,
    kernel_size: Any = None,
    channels: Any = None,
    *window: Any,
    **others: Any,
) -> Call:
    operands = _centred(data, input_zero_point), _centred(kernel, kernel_zero_point)
    return BY_NAME["nn.conv2d"](
        *operands, *window, channels=channels, kernel_size=kernel_size, **{"out_dtype": "int32", **others}
    )


quantize, dequantize = BY_NAME["qnn.quantize"], BY_NAME["qnn.dequantize"]
op = sys.modules[__name__]
__all__ = ["conv2d", "dense", "dequantize", "op", "quantize", "requantize"]
