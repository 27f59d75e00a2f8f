"""Relay's quantised operators, with TVM's arithmetic: a requantisation rounds once, by default with halves going up."""

import contextvars
import functools
import sys
from collections.abc import Callable
from types import SimpleNamespace as Arguments
from typing import Any

import numpy as np

from ..._errors import ArgumentError
from ..._library import choose
from ...definition import Tensor, elementwise
from ...expression import Expr, select
from .. import _functions as scalar
from .._coverage import namespace
from .._program import Fixed, builtin
from ..topi import nn
from ..transform import Scoped
from . import operators
from .operators import BY_NAME, TRANSPOSED, WINDOW, along, operator, pointwise

_CHOICES = {"rounding": ("UPWARD", "TONEAREST"), "compute_dtype": ("int64", "float32", "float64")}
_floor, _round = scalar.ON_FLOATS["floor"], scalar.ON_FLOATS["round"]


class RequantizeConfig(Scoped):
    """The defaults of the builds within it."""

    _stack = contextvars.ContextVar("requantize_configs")

    def __init__(self, rounding: str = "UPWARD", compute_dtype: str = "int64"):
        self.rounding, self.compute_dtype = rounding, compute_dtype


def _setting(name: str, given: str) -> str:
    value = getattr(RequantizeConfig.innermost() or RequantizeConfig(), name) if given == "None" else given
    return choose(f"`{name}`", value, _CHOICES[name])


def _saturated(value: Expr, dtype: str) -> Expr:
    if dtype != "int32":
        value = scalar.maximum(scalar.minimum(value, scalar.max_value(dtype)), scalar.min_value(dtype))
    return value.astype(dtype)


def _value(tensor: Tensor) -> Any:
    if not isinstance(tensor, Fixed):
        raise ArgumentError(f"a scale must be a constant, unlike `{tensor.name}`")
    return tensor.data


def _fixed_point(gain: Any) -> tuple[Any, Any]:
    """A multiplier with 31 bits after the point, and a shift to the left."""
    fractions, shifts = np.frexp(gain)
    multipliers = np.floor(fractions * 2**31 + 0.5)
    carries = multipliers == 2**31
    return np.int32(multipliers / (1 + carries)), np.int32(shifts + carries)


def _times(value: Expr, multiplier: Any, shift: Any) -> Expr:
    return scalar.q_multiply_shift(value, multiplier, 31, shift)


def _rescaled(data: Tensor, scale: Tensor, zero_point: Tensor, a: Arguments, axis: int = -1) -> Any:
    """To the output's scale and zero point, as int32: a function of elements, and the tensors that have those."""
    gain = _value(scale).astype(float) / _value(a.output_scale)
    rounding, dtype = (_setting(name, getattr(a, name, "None")) for name in _CHOICES)

    def in_floats(x: Expr, old: Expr, new: Expr, factor: Expr) -> Expr:
        value = (x.astype(dtype) - old.astype(dtype)) * factor + new.astype(dtype)
        return (_floor(value + 0.5) if rounding == "UPWARD" else _round(value)).astype("int32")

    def in_integers(x: Expr, old: Expr, new: Expr, *factor: Expr) -> Expr:
        x = x.astype("int32") - old
        scaled = _times(x, *factor)
        scaled = scaled if rounding == "UPWARD" else select(x < 0, -_times(-x.astype("int64"), *factor), scaled)
        return new + (x if (gain == 1).all() else scaled)

    function, factors = (in_integers, _fixed_point(gain)) if dtype == "int64" else (in_floats, [gain.astype(dtype)])
    return function, [data, *(along(v, data, axis) for v in (zero_point, a.output_zero_point, *map(Fixed, factors)))]


def _requantized(data: Tensor, scale: Tensor, zero_point: Tensor, a: Arguments, dtype: str, axis: int = -1) -> Tensor:
    rescale, operands = _rescaled(data, scale, zero_point, a, axis)
    return elementwise("T_cast", lambda *elements: _saturated(rescale(*elements), dtype), *operands)


def _requantize(a: Arguments) -> Tensor:
    return _requantized(a.data, a.input_scale, a.input_zero_point, a, a.out_dtype, a.axis)


def _quantize(a: Arguments) -> Tensor:
    vectors = (along(vector, a.data, a.axis) for vector in (a.output_scale, a.output_zero_point))
    return elementwise("T_cast", lambda x, s, zero: _saturated(_round(x / s) + zero, a.out_dtype), a.data, *vectors)


def _dequantize(a: Arguments) -> Tensor:
    vectors = (along(vector, a.data, a.axis) for vector in (a.input_scale, a.input_zero_point))
    return elementwise("T_multiply", lambda x, s, zero: ((x - zero) * s).astype(a.out_dtype), a.data, *vectors)


def _unary(function: Callable[[Expr], Expr], a: Arguments) -> Tensor:
    def element(q: Expr, scale: Expr, zero: Expr, new_scale: Expr, new_zero: Expr) -> Expr:
        return _saturated(_round(function((q - zero) * scale) / new_scale) + new_zero, a.x.dtype)

    return elementwise("T_take", element, *vars(a).values())


def _centred(data: Tensor, zero_point: Tensor, axis: int = -1) -> Tensor:
    """With a zero point of 0 the tensor keeps its type, so that 8-bit instructions fit."""
    if isinstance(zero_point, Fixed) and not zero_point.data.any():
        return data
    return builtin("sub", builtin("cast", data, to="i32"), along(zero_point, data, axis))


def _sum(name: str, a: Arguments) -> Tensor:
    lhs = _requantized(a.lhs, a.lhs_scale, a.lhs_zero_point, a, "int32", a.lhs_axis)
    rhs = _requantized(a.rhs, a.rhs_scale, a.rhs_zero_point, a, "int32", a.rhs_axis)
    total = builtin(name, lhs, builtin("sub", rhs, a.output_zero_point))
    return elementwise("T_cast", lambda value: _saturated(value, a.lhs.dtype), total)


def _mul(a: Arguments) -> Tensor:
    sides = _centred(a.lhs, a.lhs_zero_point, a.lhs_axis), _centred(a.rhs, a.rhs_zero_point, a.rhs_axis)
    product = builtin("mul", *(builtin("cast", side, to="i32") for side in sides))
    scale = Fixed(_value(a.lhs_scale) * _value(a.rhs_scale))
    return _requantized(product, scale, Fixed(np.int32(0)), a, a.lhs.dtype, a.lhs_axis)


def _concatenate(a: Arguments) -> Tensor:
    inputs = zip(a.data, a.input_scales, a.input_zero_points, strict=True)
    return builtin("concat", *(_requantized(*input, a, a.data[0].dtype) for input in inputs), axis=a.axis)


def _leaky_relu(a: Arguments) -> Tensor:
    rescale, operands = _rescaled(a.x, a.input_scale, a.input_zero_point, a)

    def element(q: Expr, old: Expr, new: Expr, *factors: Expr) -> Expr:
        value = rescale(q, old, new, *factors)
        leaked = _times(value, *_fixed_point(a.alpha)) + _times(new, *_fixed_point(1 - a.alpha))
        return _saturated(select(q < old, leaked, value), a.x.dtype)

    return elementwise("T_cast", element, *operands)


def _avg_pool2d(a: Arguments) -> Tensor:
    dtype, a.data = a.data.dtype, _requantized(a.data, a.input_scale, a.input_zero_point, a, "int32")
    return elementwise("T_cast", lambda value: _saturated(value, dtype), operators.pool("avg", a))


# As in TVM, the scales of a product are only for the requantisation that follows.
def _dense(a: Arguments) -> Tensor:
    operands = _centred(a.data, a.input_zero_point), _centred(a.weight, a.kernel_zero_point, 0)
    return operators.dense(*operands, a.units, a.out_dtype)


def _batch_matmul(a: Arguments) -> Tensor:
    return nn.batch_matmul(_centred(a.x, a.x_zero_point), _centred(a.y, a.y_zero_point), a.out_dtype)


def _conv2d(a: Arguments) -> Tensor:
    a.weight = _centred(a.kernel, a.kernel_zero_point, a.kernel_layout.index("O"))
    if a.input_zero_point.shape:
        a.data = _centred(a.data, a.input_zero_point, a.data_layout.index("C"))
    return operators.convolution(a, 0 if a.input_zero_point.shape else a.input_zero_point())


def _conv2d_transpose(a: Arguments) -> Tensor:
    a.data = _centred(a.data, a.input_zero_point, a.data_layout.index("C"))
    a.weight = _centred(a.weight, a.kernel_zero_point, a.kernel_layout.index("O"))
    return operators.conv2d_transpose(a)


_IN, _OUT = "input_scale, input_zero_point", "output_scale, output_zero_point"
_PAIR = f"lhs, rhs, lhs_scale, lhs_zero_point, rhs_scale, rhs_zero_point, {_OUT}, lhs_axis=-1, rhs_axis=-1"
_PRODUCT, _SUMS = "input_zero_point, kernel_zero_point, input_scale, kernel_scale", "out_dtype='int32'"
_LAYOUTS, _ROUNDING = "data_layout='NCHW', kernel_layout='OIHW', out_layout=''", "rounding='None', compute_dtype='None'"
_POOL = "pool_size, strides, padding, dilation, ceil_mode=False, count_include_pad=True, layout='NHWC', out_layout=''"
_ON_REALS = {name: scalar.ON_FLOATS[name] for name in ("tanh", "exp", "sqrt", "rsqrt", "erf", "abs", "sigmoid", "log")}
_ON_REALS["hardswish"] = lambda x: x * scalar.minimum(scalar.maximum(x + 3, 0), 6) / 6

for _name, _function in _ON_REALS.items():
    pointwise(f"qnn.{_name}", functools.partial(_unary, _function), f"x, scale, zero_point, {_OUT}")
pointwise("qnn.quantize", _quantize, f"data, {_OUT}, axis=-1, out_dtype='int8'")
pointwise("qnn.dequantize", _dequantize, f"data, {_IN}, axis=-1, out_dtype='float32'")
pointwise("qnn.requantize", _requantize, f"data, {_IN}, {_OUT}, axis=-1, {_ROUNDING}, out_dtype='int8'")
pointwise("qnn.leaky_relu", _leaky_relu, f"x, alpha, {_IN}, {_OUT}")
operator("qnn.add", functools.partial(_sum, "add"), _PAIR)
operator("qnn.subtract", functools.partial(_sum, "sub"), _PAIR)
operator("qnn.mul", _mul, _PAIR)
operator("qnn.concatenate", _concatenate, f"data, input_scales, input_zero_points, {_OUT}, axis")
operator("qnn.avg_pool2d", _avg_pool2d, f"data, {_IN}, {_OUT}, {_POOL}")
operator("qnn.dense", _dense, f"data, weight, {_PRODUCT}, units=None, {_SUMS}")
operator("qnn.batch_matmul", _batch_matmul, f"x, y, x_zero_point, y_zero_point, x_scale, y_scale, {_SUMS}")
_SIZES = "kernel_size=None, channels=None"
operator("qnn.conv2d", _conv2d, f"data, kernel, {_PRODUCT}, {_SIZES}, {WINDOW}, {_LAYOUTS}, {_SUMS}")
operator(
    "qnn.conv2d_transpose", _conv2d_transpose, f"data, weight, {_PRODUCT}, {TRANSPOSED}, output_padding=0, {_SUMS}"
)

_OPERATORS = {name.removeprefix("qnn."): function for name, function in BY_NAME.items() if name.startswith("qnn.")}
globals().update(_OPERATORS)
op, requantize_config = sys.modules[__name__], RequantizeConfig
transform = namespace(f"{__name__}.transform", **dict.fromkeys(["CanonicalizeOps", "Legalize"], operators.own_pass))
__all__ = ["op", "requantize_config", "transform", *_OPERATORS]
