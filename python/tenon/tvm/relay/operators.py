"""Relay's operators. Each is a function from tensors to a definition, with Relay's parameters and defaults."""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

from ..._errors import ArgumentError
from ...definition import Tensor, defined_by, elementwise, numbered_axes
from .. import _functions as scalar
from .._coverage import not_covered
from .._expressions import Call, Expr, Op, Tuple
from ..topi import nn, tensors

BY_NAME: dict[str, Callable[..., Call]] = {}


def operator(name: str, pattern: str = "elementwise") -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """The parameters that take expressions come first; the others are attributes."""

    def register(define: Callable[..., Any]) -> Callable[..., Any]:
        Op.by_name[name] = op = Op(name, define, pattern)

        def call(*arguments: Any, **keywords: Any) -> Call:
            try:
                given = inspect.signature(define).bind(*arguments, **keywords).arguments
            except TypeError as error:
                raise ArgumentError(f"relay.{name}: {error}") from None
            given = {key: Tuple(value) if _holds_expressions(value) else value for key, value in given.items()}
            inputs = [
                given.pop(key) for key, value in [*given.items()] if isinstance(value, Expr) or key in ("lhs", "rhs")
            ]
            return Call(op, inputs, given)

        BY_NAME[name] = call
        return define

    return register


def _holds_expressions(value: Any) -> bool:
    return isinstance(value, list | tuple) and any(isinstance(item, Expr) for item in value)


def _binary(name: str, lhs: Tensor, rhs: Tensor) -> Tensor:
    if lhs.dtype != rhs.dtype:
        raise ArgumentError(f"its operands are {lhs.dtype} and {rhs.dtype}; cast one of them")
    return tensors.BY_NAME[name](lhs, rhs)


def _unary(name: str, data: Tensor) -> Tensor:
    return elementwise(f"T_{name}", tensors.UNARY[name], data)


def _reduction(name: str, data: Tensor, axis: Any = None, keepdims: bool = False, exclude: bool = False) -> Tensor:
    if exclude and axis is not None:
        axis = sorted({*range(data.ndim)} - {tensors.position(item, data.ndim) for item in scalar.as_list(axis)})
    return tensors.BY_NAME[name](data, axis, keepdims)


def _check_attributes(tensor: Tensor, **pairs: tuple[Any, Any]) -> None:
    for name, (given, actual) in pairs.items():
        if given not in (None, "") and (nn.pair(given) != actual if isinstance(actual, tuple) else given != actual):
            raise ArgumentError(f"`{name}` is {given}, but for {tensor} it must be {actual}")


def _pool(
    kind: str,
    data: Tensor,
    pool_size: Any = 1,
    strides: Any = 1,
    dilation: Any = 1,
    padding: Any = 0,
    layout: str = "NCHW",
    out_layout: str = "",
    ceil_mode: bool = False,
    count_include_pad: bool = False,
) -> Tensor:
    _check_attributes(data, out_layout=(out_layout, layout))
    return nn.pool2d(data, pool_size, strides, dilation, padding, kind, ceil_mode, layout, count_include_pad)


def _global_pool(kind: str, data: Tensor, layout: str = "NCHW") -> Tensor:
    return nn.global_pool(data, kind, layout)


for _name in tensors.BINARY:
    operator(_name)(functools.partial(_binary, _name))
for _name in tensors.UNARY:
    operator(_name)(functools.partial(_unary, _name))
for _name in "sum", "min", "max", "prod", "mean":
    operator(_name, "anchor")(functools.partial(_reduction, _name))
for _name in "max", "avg":
    operator(f"nn.{_name}_pool2d", "anchor")(functools.partial(_pool, _name))
    operator(f"nn.global_{_name}_pool2d", "anchor")(functools.partial(_global_pool, _name))

operator("cast")(lambda data, dtype: tensors.cast(data, dtype))
operator("clip")(lambda a, a_min, a_max: tensors.clip(a, a_min, a_max))
operator("where")(tensors.where)
operator("transpose", "opaque")(lambda data, axes=None: tensors.transpose(data, axes))
operator("concatenate", "opaque")(lambda data, axis: tensors.concatenate(data, axis))
operator("take", "opaque")(lambda data, indices, axis: tensors.take(data, indices, axis))
operator("strided_slice", "opaque")(
    lambda data, begin, end, strides=None, axes=None: tensors.strided_slice(data, begin, end, strides, axes)
)
operator("reshape", "view")(lambda data, newshape: tensors.reshape(data, newshape))
operator("expand_dims", "view")(lambda data, axis, num_newaxis=1: tensors.expand_dims(data, axis, num_newaxis))
operator("squeeze", "view")(lambda data, axis=None: tensors.squeeze(data, axis))
operator("nn.batch_flatten", "view")(nn.flatten)
operator("nn.relu")(lambda data: nn.relu(data, "T_relu"))
operator("nn.leaky_relu")(lambda data, alpha=0.01: nn.leaky_relu(data, alpha))
operator("nn.bias_add")(nn.bias_add)
operator("nn.softmax", "anchor")(lambda data, axis=-1: nn.softmax(data, axis))
operator("nn.log_softmax", "anchor")(lambda data, axis=-1: nn.log_softmax(data, axis))
operator("nn.batch_matmul", "anchor")(nn.batch_matmul)
BY_NAME["nn.dropout"] = lambda data, rate=0.5: data  # As at inference.


@operator("nn.matmul", "anchor")
def matmul(
    tensor_a: Tensor,
    tensor_b: Tensor,
    units: Any = None,
    out_dtype: str = "",
    transpose_a: bool = False,
    transpose_b: bool = False,
) -> Tensor:
    result = nn.matmul(tensor_a, tensor_b, None, out_dtype, transpose_a, transpose_b)
    _check_attributes(tensor_b, units=(units, result.shape[-1]))
    return result


@operator("nn.dense", "anchor")
def dense(data: Tensor, weight: Tensor, units: Any = None, out_dtype: str = "") -> Any:
    return matmul(data, weight, units, out_dtype, transpose_b=True)


@operator("nn.conv2d", "anchor")
def conv2d(
    data: Tensor,
    weight: Tensor,
    strides: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
    channels: Any = None,
    kernel_size: Any = None,
    data_layout: str = "NCHW",
    kernel_layout: str = "OIHW",
    out_layout: str = "",
    out_dtype: str = "",
) -> Tensor:
    result = nn.conv2d(data, weight, strides, padding, dilation, data_layout, kernel_layout, out_dtype, groups)
    _check_attributes(
        weight,
        channels=(channels, result.shape[data_layout.index("C")]),
        kernel_size=(kernel_size, tuple(weight.shape[kernel_layout.index(d)] for d in "HW")),
        out_layout=(out_layout, data_layout),
    )
    return result


@operator("nn.pad", "opaque")
def pad(data: Tensor, pad_value: Any = 0, *, pad_width: Sequence[Sequence[int]], pad_mode: str = "constant") -> Tensor:
    if pad_mode != "constant":
        raise not_covered(f"the pad_mode `{pad_mode}`", '"constant"')
    before, after = zip(*pad_width, strict=True)
    return nn.pad(data, before, after, pad_value, "T_pad")


_pad = BY_NAME["nn.pad"]
BY_NAME["nn.pad"] = lambda data, pad_width, *rest, **named: _pad(
    data, pad_width=pad_width, **dict(zip(("pad_value", "pad_mode"), rest, strict=False)), **named
)


@operator("nn.batch_norm")
def batch_norm(
    data: Tensor,
    gamma: Tensor,
    beta: Tensor,
    moving_mean: Tensor,
    moving_var: Tensor,
    axis: int = 1,
    epsilon: float = 1e-5,
    center: bool = True,
    scale: bool = True,
) -> Tensor:
    axes = numbered_axes(data.shape)
    gain, offset, mean, variance = (
        nn.along(vector, data, axis, axes) for vector in (gamma, beta, moving_mean, moving_var)
    )
    normal = (data(*axes) - mean) / scalar.ON_FLOATS["sqrt"](variance + epsilon)
    return defined_by("T_batch_norm", axes, normal * (gain if scale else 1) + (offset if center else 0))


_batch_norm = BY_NAME["nn.batch_norm"]


def _with_statistics(
    data: Expr, gamma: Expr, beta: Expr, moving_mean: Expr, moving_var: Expr, *rest: Any, **named: Any
) -> Any:
    return Tuple([_batch_norm(data, gamma, beta, moving_mean, moving_var, *rest, **named), moving_mean, moving_var])


BY_NAME["nn.batch_norm"] = _with_statistics
