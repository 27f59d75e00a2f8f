"""The layers of neural networks. A layout is any order of N, C, H and W, or for weights of O, I, H and W."""

import functools
from collections.abc import Sequence
from typing import Any

from ..._errors import ArgumentError
from ..._library import choose
from ...definition import Tensor, defined_by, elementwise, numbered_axes
from ...expression import Axis, Expr, reduce, select
from .. import _functions as scalar
from .._coverage import not_covered
from .._functions import as_list, const, maximum, minimum
from .tensors import position, product, reshape, sum_type

_AXES = {"D": "z", "H": "y", "W": "x"}


def each(value: Any, count: int) -> list[Any]:
    """One for each of a window's dimensions."""
    values = as_list(value)
    if len(values) not in (1, count):
        raise ArgumentError(f"expected one number or {count}, not {value}")
    return values * (count // len(values))


def padding_of(padding: Any, kernel: Sequence[int]) -> tuple[int, ...]:
    """That before each dimension, then that after each: top, left, bottom and right."""
    if padding == "SAME":
        return *(size // 2 for size in kernel), *((size - 1) // 2 for size in kernel)
    values = as_list(0 if padding == "VALID" else padding)
    if len(values) not in (1, len(kernel), 2 * len(kernel)) or isinstance(values[0], str):
        raise ArgumentError(
            f'padding is 1, {len(kernel)} or {2 * len(kernel)} numbers, "SAME" or "VALID", not {padding}'
        )
    return tuple(values * (2 * len(kernel) // len(values)))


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


def by_letter(tensor: Tensor, layout: str, letters: str) -> dict[str, Any]:
    if sorted(layout) != sorted(letters):
        raise not_covered(f"the layout `{layout}`", f"any order of {letters}")
    if tensor.ndim != len(layout):
        raise ArgumentError(f"{tensor} does not have the layout {layout}")
    return dict(zip(layout, tensor.shape, strict=True))


class _Window:
    """A window that slides over a padded image. With `ceil_mode`, the last one may reach beyond the padding."""

    def __init__(
        self, data: Tensor, layout: str, kernel: Any, strides: Any, padding: Any, dilation: Any, ceil_mode: bool
    ):
        letters = spatial_letters(data)
        self.data, self.layout, self.sizes = data, layout, by_letter(data, layout, f"NC{letters}")
        self.kernel, self.strides, self.dilation = (
            dict(zip(letters, each(value, len(letters)), strict=True)) for value in (kernel, strides, dilation)
        )
        self.taps = {d: Axis(f"r{_AXES[d]}", 0, size, is_reduction=True) for d, size in self.kernel.items()}
        spans = {d: (size - 1) * self.dilation[d] + 1 for d, size in self.kernel.items()}
        sides = padding_of(padding, [*spans.values()])
        self.before, self.after = (dict(zip(letters, side, strict=False)) for side in (sides, sides[len(letters) :]))
        self.axes = {"N": Axis("nn", 0, self.sizes["N"]), "C": Axis("ff", 0, self.sizes["C"])}
        self.beyond = {d: self.after[d] + (self.strides[d] - 1) * ceil_mode for d in letters}
        for d, span in spans.items():
            length = self.sizes[d] + self.before[d] + self.beyond[d]
            self.axes[d] = Axis(_AXES[d] * 2, 0, (length - span) // self.strides[d] + 1)

    def tap(self, channel: Any, name: str, fill: Any = 0) -> Expr:
        before, after = ([side.get(d, 0) for d in self.layout] for side in (self.before, self.beyond))
        padded = pad(self.data, before, after, fill, name)
        at = {d: self.axes[d] * self.strides[d] + tap * self.dilation[d] for d, tap in self.taps.items()}
        return padded(*({"N": self.axes["N"], "C": channel, **at}[d] for d in self.layout))

    def define(self, name: str, value: Any) -> Tensor:
        return defined_by(name, [self.axes[d] for d in self.layout], value)


def spatial_letters(data: Tensor) -> str:
    return "DHW"[5 - data.ndim :]


def conv(
    input: Tensor,
    filter: Tensor,
    strides: Any,
    padding: Any,
    dilation: Any,
    data_layout: str = "NCHW",
    kernel_layout: str = "",
    out_dtype: str | None = None,
    groups: int = 1,
    zero_point: Any = 0,
) -> Tensor:
    """Of any rank."""
    kernel_layout = kernel_layout or ("OIHW" if data_layout == "NCHW" else "HWIO")
    sizes, dtype = by_letter(filter, kernel_layout, f"OI{spatial_letters(input)}"), out_dtype or input.dtype
    window = _Window(input, data_layout, [sizes[d] for d in spatial_letters(input)], strides, padding, dilation, False)
    channels = window.sizes["C"]
    is_depthwise = groups > 1 and groups == channels == sizes["O"]  # and then "I" is the multiplier
    is_grouped = groups > 1 and sizes["I"] * groups == channels and sizes["O"] % groups == 0
    if not (is_depthwise or is_grouped or (groups == 1 and str(sizes["I"]) == str(channels))):
        raise ArgumentError(f"the weights {filter} ({kernel_layout}) do not suit {input} in {groups} group(s)")
    out = window.axes["C"] = Axis("ff", 0, sizes["O"] * sizes["I"] if is_depthwise else sizes["O"])
    inner = Axis("rc", 0, sizes["I"], is_reduction=True)
    taps = [*window.taps.values()]
    if is_depthwise:
        name, at = "DepthwiseConv2d", {"O": out // sizes["I"], "I": out % sizes["I"]}
        element = window.tap(at["O"], "PaddedInput", zero_point)
    else:
        name, at = f"{'group_' * is_grouped}conv{len(taps)}d_{data_layout.lower()}", {"O": out, "I": inner}
        channel = out // (sizes["O"] // groups) * sizes["I"] + inner if is_grouped else inner
        element = window.tap(channel, "pad_temp", zero_point)
        taps = [*taps, inner] if data_layout.endswith("C") else [inner, *taps]
    weight = filter(*({**at, **window.taps}[d] for d in kernel_layout))
    centred = element.astype(dtype) - scalar.convert(dtype, zero_point)
    return window.define(name, reduce("sum", centred * weight.astype(dtype), taps))


def _in_layouts(layout: str, kernel_layout: str, is_depthwise: bool = False, usual_dtype: Any = None) -> Any:
    def define(
        Input: Tensor, Filter: Tensor, stride: Any, padding: Any, dilation: Any, out_dtype: Any = usual_dtype
    ) -> Any:
        groups = Input.shape[layout.index("C")] if is_depthwise else 1
        return conv(Input, Filter, stride, padding, dilation, layout, kernel_layout, out_dtype, groups)

    return define


conv2d_nchw, conv2d_nhwc = _in_layouts("NCHW", "OIHW"), _in_layouts("NHWC", "HWIO", usual_dtype="float32")
depthwise_conv2d_nchw, depthwise_conv2d_nhwc = _in_layouts("NCHW", "OIHW", True), _in_layouts("NHWC", "HWOI", True)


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
    """Of any rank."""
    window = _Window(data, layout, kernel, stride, padding, dilation, ceil_mode)
    taps, channel, dtype = [*window.taps.values()], window.axes["C"], sum_type(data.dtype)
    if choose("kind of pool", pool_type, ("max", "avg")) == "max":
        element = window.tap(channel, "pad_temp", scalar.min_value(data.dtype))
        return window.define("pool_max", reduce("max", element, taps))
    total = window.define("pool_sum", reduce("sum", window.tap(channel, "pad_temp").astype(dtype), taps))
    axes = numbered_axes(total.shape)
    count: Any = 1
    for d, size in window.kernel.items():
        uncounted, step = 0 if count_include_pad else window.before[d], window.dilation[d]
        length = window.sizes[d] + (window.before[d] + window.after[d]) * count_include_pad
        first = axes[layout.index(d)] * window.strides[d] - uncounted
        inside = minimum((length - first + step - 1) // step, size) - maximum((step - 1 - first) // step, 0)
        is_whole = not ceil_mode and (count_include_pad or not (window.before[d] or window.after[d]))
        count *= size if is_whole else maximum(inside, 1)
    return defined_by("pool_avg", axes, scalar.div(total(*axes), scalar.convert(dtype, count)).astype(data.dtype))


def global_pool(data: Tensor, pool_type: str, layout: str = "NCHW") -> Tensor:
    return pool2d(data, [by_letter(data, layout, "NCHW")[d] for d in "HW"], 1, 1, 0, pool_type, layout=layout)


def bias_add(data: Tensor, bias: Tensor, axis: int = 1) -> Tensor:
    axes = numbered_axes(data.shape)
    return defined_by("T_add", axes, data(*axes) + bias(axes[position(axis, data.ndim)]))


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
    name = f"T_batch_matmul_{'NT'[transpose_a]}{'NT'[transpose_b]}"
    return product(name, tensor_a, tensor_b, transpose_a, transpose_b, out_dtype)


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
conv2d, get_pad_tuple = conv, padding_of
__all__ = [
    "batch_matmul", "bias_add", "conv2d", "conv2d_nchw", "conv2d_nhwc", "dense", "depthwise_conv2d_nchw",
    "depthwise_conv2d_nhwc", "flatten", "get_pad_tuple", "global_pool", "leaky_relu", "log_softmax", "matmul", "pad",
    "pool2d", "relu", "softmax",
]  # fmt: skip
