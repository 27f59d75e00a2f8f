"""The layers of neural networks. A layout is any order of N, C, H and W, or for weights of O, I, H and W."""

import functools
from collections.abc import Sequence
from typing import Any

from ..._errors import ArgumentError
from ...definition import Tensor, defined_by, elementwise, numbered_axes
from ...expression import Axis, Expr, reduce, select
from .. import _functions as scalar
from .._coverage import not_covered
from .._functions import as_list, const, maximum, minimum
from .tensors import position, product, reshape, sum_type


def pair(value: Any) -> tuple[int, int]:
    values = as_list(value)
    return values[0], values[-1]


def padding_of(padding: Any, kernel: Sequence[int]) -> tuple[int, int, int, int]:
    """Top, left, bottom and right."""
    if padding == "SAME":
        return kernel[0] // 2, kernel[1] // 2, (kernel[0] - 1) // 2, (kernel[1] - 1) // 2
    values = as_list(0 if padding == "VALID" else padding)
    if len(values) not in (1, 2, 4) or isinstance(values[0], str):
        raise ArgumentError(f'padding is 1, 2 or 4 numbers, "SAME" or "VALID", not {padding}')
    top, left, bottom, right = values * (4 // len(values))
    return top, left, bottom, right


get_pad_tuple = padding_of


def pad(
    data: Tensor,
    pad_before: Sequence[Any],
    pad_after: Sequence[Any] | None = None,
    pad_value: Any = 0.0,
    name: str = "PadInput",
) -> Tensor:
    pad_after = pad_after or pad_before
    if not len(pad_before) == len(pad_after) == data.ndim:
        raise ArgumentError(f"padding {data} takes {data.ndim} numbers on each side")
    sides = [*zip(data.shape, pad_before, pad_after, strict=True)]
    axes = numbered_axes((size + before + after for size, before, after in sides), "i")
    tests = [axis >= before for axis, (_, before, _) in zip(axes, sides, strict=True) if str(before) != "0"]
    tests += [
        axis < size + before for axis, (size, before, after) in zip(axes, sides, strict=True) if str(after) != "0"
    ]
    element = data(*(axis - before for axis, before in zip(axes, pad_before, strict=True)))
    value = (
        const(pad_value, data.dtype) if isinstance(pad_value, int | float) else scalar.convert(data.dtype, pad_value)
    )
    return defined_by(name, axes, select(scalar.all(*tests), element, value) if tests else element)


def _by_letter(tensor: Tensor, layout: str, letters: str) -> dict[str, Any]:
    if sorted(layout) != sorted(letters):
        raise not_covered(f"the layout `{layout}`", f"any order of {letters}")
    if tensor.ndim != len(layout):
        raise ArgumentError(f"{tensor} does not have the layout {layout}")
    return dict(zip(layout, tensor.shape, strict=True))


class _Window:
    """A window that slides over a padded image."""

    def __init__(self, data: Tensor, layout: str, kernel: Sequence[int], strides: Any, padding: Any, dilation: Any):
        self.data, self.layout, self.sizes = data, layout, _by_letter(data, layout, "NCHW")
        self.strides, self.dilation = (dict(zip("HW", pair(value), strict=True)) for value in (strides, dilation))
        self.taps = {
            d: Axis(name, 0, size, is_reduction=True) for d, name, size in zip("HW", ("ry", "rx"), kernel, strict=True)
        }
        spans = [(size - 1) * self.dilation[d] + 1 for d, size in zip("HW", kernel, strict=True)]
        top, left, bottom, right = padding_of(padding, spans)
        self.before, self.after = {"H": top, "W": left}, {"H": bottom, "W": right}
        self.axes = {"N": Axis("nn", 0, self.sizes["N"]), "C": Axis("ff", 0, self.sizes["C"])}
        for d, name, span in zip("HW", ("yy", "xx"), spans, strict=True):
            self.axes[d] = Axis(name, 0, (self.sizes[d] + self.before[d] + self.after[d] - span) // self.strides[d] + 1)

    def tap(self, channel: Any, name: str, fill: Any = 0) -> Expr:
        before, after = ([side.get(d, 0) for d in self.layout] for side in (self.before, self.after))
        padded = pad(self.data, before, after, fill, name)
        at = {d: self.axes[d] * self.strides[d] + self.taps[d] * self.dilation[d] for d in "HW"}
        return padded(*({"N": self.axes["N"], "C": channel, **at}[d] for d in self.layout))

    def define(self, name: str, value: Any) -> Tensor:
        return defined_by(name, [self.axes[d] for d in self.layout], value)


def conv2d(
    input: Tensor,
    filter: Tensor,
    strides: Any,
    padding: Any,
    dilation: Any,
    data_layout: str = "NCHW",
    kernel_layout: str = "",
    out_dtype: str | None = None,
    groups: int = 1,
) -> Tensor:
    kernel_layout = kernel_layout or ("OIHW" if data_layout == "NCHW" else "HWIO")
    sizes, dtype = _by_letter(filter, kernel_layout, "OIHW"), out_dtype or input.dtype
    window = _Window(input, data_layout, (sizes["H"], sizes["W"]), strides, padding, dilation)
    channels = window.sizes["C"]
    is_depthwise = groups > 1 and groups == channels == sizes["O"]  # and then "I" is the multiplier
    if not is_depthwise and (
        str(sizes["I"] * groups if groups > 1 else sizes["I"]) != str(channels) or (groups > 1 and sizes["O"] % groups)
    ):
        raise ArgumentError(
            f"the weights {filter} ({kernel_layout}) do not suit {input} ({data_layout}) in {groups} group(s)"
        )
    out = window.axes["C"] = Axis("ff", 0, sizes["O"] * sizes["I"] if is_depthwise else sizes["O"])
    inner = Axis("rc", 0, sizes["I"], is_reduction=True)
    taps = [*window.taps.values()]
    if is_depthwise:
        name, at = "DepthwiseConv2d", {"O": out // sizes["I"], "I": out % sizes["I"]}
        element = window.tap(at["O"], "PaddedInput")
    else:
        name, at = f"{'group_' * (groups > 1)}conv2d_{data_layout.lower()}", {"O": out, "I": inner}
        element = window.tap(out // (sizes["O"] // groups) * sizes["I"] + inner if groups > 1 else inner, "pad_temp")
        taps = [*taps, inner] if data_layout.endswith("C") else [inner, *taps]
    weight = filter(*({**at, **window.taps}[d] for d in kernel_layout))
    return window.define(name, reduce("sum", element.astype(dtype) * weight.astype(dtype), taps))


def conv2d_nchw(
    Input: Tensor, Filter: Tensor, stride: Any, padding: Any, dilation: Any, out_dtype: str | None = None
) -> Tensor:
    return conv2d(Input, Filter, stride, padding, dilation, "NCHW", "OIHW", out_dtype)


def conv2d_nhwc(
    Input: Tensor, Filter: Tensor, stride: Any, padding: Any, dilation: Any, out_dtype: str = "float32"
) -> Tensor:
    return conv2d(Input, Filter, stride, padding, dilation, "NHWC", "HWIO", out_dtype)


def depthwise_conv2d_nchw(
    Input: Tensor, Filter: Tensor, stride: Any, padding: Any, dilation: Any, out_dtype: str | None = None
) -> Tensor:
    return conv2d(Input, Filter, stride, padding, dilation, "NCHW", "OIHW", out_dtype, Input.shape[1])


def depthwise_conv2d_nhwc(
    Input: Tensor, Filter: Tensor, stride: Any, padding: Any, dilation: Any, out_dtype: str | None = None
) -> Tensor:
    return conv2d(Input, Filter, stride, padding, dilation, "NHWC", "HWOI", out_dtype, Input.shape[3])


def pool2d(
    data: Tensor,
    kernel: Any,
    stride: Any,
    dilation: Any,
    padding: Any,
    pool_type: str,
    ceil_mode: bool = False,
    layout: str = "NCHW",
    count_include_pad: bool = True,
) -> Tensor:
    if ceil_mode or pool_type not in ("max", "avg"):
        raise not_covered("pooling with `ceil_mode`, or other than max and avg,", "more padding at the end")
    window = _Window(data, layout, pair(kernel), stride, padding, dilation)
    taps = [*window.taps.values()]
    if pool_type == "max":
        return window.define(
            "pool_max", reduce("max", window.tap(window.axes["C"], "pad_temp", scalar.min_value(data.dtype)), taps)
        )
    dtype = sum_type(data.dtype)
    total = window.define("pool_sum", reduce("sum", window.tap(window.axes["C"], "pad_temp").astype(dtype), taps))
    axes = numbered_axes(total.shape)
    count: Any = 1
    for d, size in zip("HW", pair(kernel), strict=True):
        first, step = axes[layout.index(d)] * window.strides[d] - window.before[d], window.dilation[d]
        inside = minimum((window.sizes[d] - first + step - 1) // step, size) - maximum((step - 1 - first) // step, 0)
        count *= size if count_include_pad or not (window.before[d] or window.after[d]) else maximum(inside, 1)
    return defined_by("pool_avg", axes, scalar.div(total(*axes), scalar.convert(dtype, count)).astype(data.dtype))


def global_pool(data: Tensor, pool_type: str, layout: str = "NCHW") -> Tensor:
    sizes = _by_letter(data, layout, "NCHW")
    return pool2d(data, (sizes["H"], sizes["W"]), 1, 1, 0, pool_type, layout=layout)


def along(vector: Tensor, data: Tensor, axis: int, axes: Sequence[Axis]) -> Expr:
    """The element of a vector with one value for each position on an axis, or of a scalar."""
    at = position(axis, data.ndim)
    if vector.shape not in ((), (1,), (data.shape[at],)):
        raise ArgumentError(f"{vector} does not run along axis {axis} of {data}")
    return vector(*(axes[at] if size > 1 else 0 for size in vector.shape))


def bias_add(data: Tensor, bias: Tensor, axis: int = 1) -> Tensor:
    axes = numbered_axes(data.shape)
    return defined_by("T_add", axes, data(*axes) + along(bias, data, axis, axes))


def matmul(
    tensor_a: Tensor,
    tensor_b: Tensor,
    bias: Tensor | None = None,
    out_dtype: str | None = None,
    transpose_a: bool = False,
    transpose_b: bool = False,
) -> Tensor:
    name = f"T_matmul_{'NT'[transpose_a]}{'NT'[transpose_b]}"
    result = product(name, tensor_a, tensor_b, transpose_a, transpose_b, out_dtype)
    return result if bias is None else elementwise("compute", lambda x, b: x + b.astype(x.dtype), result, bias)


def dense(data: Tensor, weight: Tensor, bias: Tensor | None = None, out_dtype: str | None = None) -> Tensor:
    return matmul(data, weight, bias, out_dtype, transpose_b=True)


def batch_matmul(
    tensor_a: Tensor,
    tensor_b: Tensor,
    out_dtype: str | None = None,
    transpose_a: bool = False,
    transpose_b: bool = True,
) -> Tensor:
    return product(
        f"T_batch_matmul_{'NT'[transpose_a]}{'NT'[transpose_b]}",
        tensor_a,
        tensor_b,
        transpose_a,
        transpose_b,
        out_dtype,
    )


def relu(x: Tensor, name: str = "compute") -> Tensor:
    return elementwise(name, lambda value: maximum(value, const(0, x.dtype)), x)


def leaky_relu(x: Tensor, alpha: float) -> Tensor:
    return elementwise("compute", lambda value: select(value > 0, value, value * const(alpha, x.dtype)), x)


def flatten(data: Tensor) -> Tensor:
    return reshape(data, [0, -1])


def _softmax(is_log: bool, x: Tensor, axis: int = -1) -> Tensor:
    at, exp = position(axis, x.ndim), scalar.ON_FLOATS["exp"]

    def across(name: str, kind: str, tensor: Tensor) -> Tensor:
        rows, k = numbered_axes([*x.shape[:at], *x.shape[at + 1 :]], "i"), Axis("k", 0, x.shape[at], is_reduction=True)
        return defined_by(name, rows, reduce(kind, tensor(*rows[:at], k, *rows[at:]), k))

    axes = numbered_axes(x.shape, "i")
    row = [*axes[:at], *axes[at + 1 :]]
    shifted = x(*axes) - across("T_softmax_maxelem", "max", x)(*row)
    powers = defined_by("T_softmax_exp", axes, exp(shifted))
    total = across("T_softmax_expsum", "sum", powers)(*row)
    return defined_by(
        "T_softmax_norm", axes, shifted - scalar.ON_FLOATS["log"](total) if is_log else powers(*axes) / total
    )


softmax, log_softmax = functools.partial(_softmax, False), functools.partial(_softmax, True)
__all__ = [
    "batch_matmul", "bias_add", "conv2d", "conv2d_nchw", "conv2d_nhwc", "dense", "depthwise_conv2d_nchw",
    "depthwise_conv2d_nhwc", "flatten", "get_pad_tuple", "global_pool", "leaky_relu", "log_softmax", "matmul", "pad",
    "pool2d", "relu", "softmax",
]  # fmt: skip
