"""Relay's operators. Each is a function of tensors, with Relay's parameters and defaults.

Most call Tenon's operators. Those that a schedule function may be offered are `topi`'s definitions, whose blocks and
loops it knows by name, and say which of Tenon's operators stands in for them otherwise."""

import functools
import inspect
import itertools
import math
from collections.abc import Callable, Sequence
from types import SimpleNamespace as Arguments
from typing import Any

import numpy as np

from ..._errors import ArgumentError
from ..._library import choose
from ...definition import Tensor, elementwise
from ...expression import TYPES
from .._expressions import Call, Expr, Op, Tuple
from .._functions import as_list
from .._graph import Untyped
from .._program import Fixed, builtin
from ..topi import nn, tensors

BY_NAME: dict[str, Callable[..., Any]] = {}


def operator(name: str, define: Callable[..., Any], parameters: str = "", **properties: bool) -> None:
    """`define` has the operator's parameters, or else gets those of `parameters` as the fields of one argument.

    Expressions reach it as tensors."""
    signature = inspect.signature(eval(f"lambda {parameters}: None") if parameters else define)

    def with_fields(*arguments: Any, **keywords: Any) -> Any:
        given = signature.bind(*arguments, **keywords)
        given.apply_defaults()
        return define(Arguments(**given.arguments))

    def call(*arguments: Any, **keywords: Any) -> Call:
        try:
            given = signature.bind(*arguments, **keywords).arguments
        except TypeError as error:
            raise ArgumentError(f"relay.{name}: {error}") from None
        given = {key: Tuple(value) if _holds_expressions(value) else value for key, value in given.items()}
        keys = [key for key, value in given.items() if isinstance(value, Expr) or key in ("data", "lhs", "rhs")]
        return Call(Op.get(name), [given.pop(key) for key in keys], given, keywords=keys)

    Op.by_name[name], BY_NAME[name] = Op(name, with_fields if parameters else define, **properties), call


def own_pass(*settings: Any, **named_settings: Any) -> Callable[[Any], Any]:
    """One of TVM's optimisations, which every build does in Tenon's own way."""
    return lambda module: module


def _holds_expressions(value: Any) -> bool:
    return isinstance(value, list | tuple) and any(isinstance(item, Expr) for item in value)


def _or_builtin(definition: Tensor, fits: Any, make: Callable[[], Tensor]) -> Tensor:
    definition.op.attrs |= {"builtin": make} if fits and definition.dtype.startswith("float") else {}
    return definition


def reshaped(data: Tensor, shape: Sequence[int]) -> Tensor:
    return (
        Fixed(data.data.reshape(shape), data.name) if isinstance(data, Fixed) else builtin("reshape", data, shape=shape)
    )


def along(vector: Tensor, data: Tensor, axis: int) -> Tensor:
    """A scalar, or a vector with a value for each position on an axis, in a shape that broadcasts so."""
    if math.prod(vector.shape) == 1:
        return reshaped(vector, []) if vector.shape else vector
    at = tensors.position(axis, data.ndim)
    if vector.shape != (data.shape[at],):
        raise ArgumentError(f"{vector} does not run along axis {axis} of {data}")
    return vector if at == data.ndim - 1 else reshaped(vector, [-1, *[1] * (data.ndim - at - 1)])


def moved(data: Tensor, layout: str, wanted: str) -> Tensor:
    if sorted(layout) != sorted(wanted):
        raise ArgumentError(f"the layout `{layout}` is no order of {wanted}")
    order = [layout.index(letter) for letter in wanted]
    if isinstance(data, Fixed):
        return Fixed(data.data.transpose(order), data.name)
    return data if layout == wanted else builtin("transpose", data, order=order)


def weights(weight: Tensor, like: Tensor, *shape: Any) -> Tensor:
    """Gives it this shape if it has no type. A size of None is not known."""
    if isinstance(weight, Untyped) and None not in shape:
        vars(weight).update(shape=tuple(map(int, shape)), dtype=like.dtype)
        weight.__class__ = Tensor  # type: ignore[assignment]
    if len(shape) != weight.ndim or any(size not in (None, own) for size, own in zip(shape, weight.shape, strict=True)):
        sizes = ", ".join("?" if size is None else str(size) for size in shape)
        actual = "has no type" if isinstance(weight, Untyped) else f"is {[*weight.shape]}"
        raise ArgumentError(f"`{weight.name}` {actual}, but the data and the attributes call for [{sizes}]")
    return weight


def _binary(name: str, lhs: Tensor, rhs: Tensor) -> Tensor:
    if lhs.dtype != rhs.dtype:
        raise ArgumentError(f"its operands are {lhs.dtype} and {rhs.dtype}; cast one of them")
    return tensors.BY_NAME[name](lhs, rhs)


def _unary(name: str, data: Tensor) -> Tensor:
    return elementwise(f"T_{name}", tensors.UNARY[name], data)


def _axes(a: Arguments) -> list[int]:
    given = [tensors.position(d, a.data.ndim) for d in (range(a.data.ndim) if a.axis is None else as_list(a.axis))]
    return [d for d in range(a.data.ndim) if (d in given) != (a.exclude and a.axis is not None)]


def _reduction(name: str, a: Arguments) -> Tensor:
    return tensors.BY_NAME[name](a.data, _axes(a), a.keepdims)


def _arg(name: str, a: Arguments) -> Tensor:
    over = _axes(a)
    order = sorted(range(a.data.ndim), key=over.__contains__)
    rows = a.data if order == sorted(order) else builtin("transpose", a.data, order=order)
    rows = reshaped(rows, [-1, math.prod(a.data.shape[d] for d in over)])
    return reshaped(builtin(name, rows, last=bool(a.select_last_index), to="i32"), _reduction("max", a).shape)


def _view(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return functools.wraps(function)(lambda data, **attributes: reshaped(data, function(data, **attributes).shape))


def _piece(data: Tensor, cuts: Any, axis: int, number: int) -> Tensor:
    size = data.shape[tensors.position(axis, data.ndim)]
    if isinstance(cuts, int) and size % cuts:
        raise ArgumentError(f"{size} elements cannot be split into {cuts} equal sections")
    ends = [*range(0, size + 1, size // cuts)] if isinstance(cuts, int) else [0, *cuts, size]
    return tensors.strided_slice(data, [ends[number]], [ends[number + 1]], None, [axis])


def split(data: Expr, indices_or_sections: Any, axis: int = 0) -> Tuple:
    cuts = np.asarray(indices_or_sections).tolist()
    numbers = range(cuts if isinstance(cuts, int) else len(cuts) + 1)
    return Tuple([Call(Op("split", _piece), [data], {"cuts": cuts, "axis": axis, "number": n}) for n in numbers])


def _take(data: Tensor, indices: Tensor, axis: int | None = None, *, mode: str = "clip") -> Tensor:
    positions = {"clip": "clamped", "fast": "from_start"}[choose("mode", mode, ("clip", "fast"))]
    data = reshaped(data, [-1]) if axis is None else data
    indices = indices if indices.dtype == "int32" else builtin("cast", indices, to="i64")
    return builtin("gather", data, indices, axis=axis or 0, positions=positions)


def _pad(data: Tensor, pad_width: Sequence[Sequence[int]], pad_value: Any = 0, pad_mode: str = "constant") -> Tensor:
    before, after = zip(*pad_width, strict=True)
    if pad_mode == "constant":
        return nn.pad(data, before, after, pad_value, "T_pad")
    return builtin("pad", data, axes=range(data.ndim), before=before, after=after, mode=pad_mode)


def _upsampling(a: Arguments) -> Tensor:
    filters = {"nearest_neighbor": "nearest", "bilinear": "linear"}
    grid, rounding = ("align_corners", "round_prefer_ceil") if a.align_corners else ("asymmetric", "floor")
    options = {"filter": filters[choose("method", a.method, filters)], "grid": grid, "rounding": rounding}
    result: Tensor = a.data
    for axis, scale in (a.layout.index("H"), a.scale_h), (a.layout.index("W"), a.scale_w):
        result = builtin("resize", result, axis=axis, size=int(result.shape[axis] * scale + 0.5), **options)
    return result


def _on_images(name: str, data: Tensor, layout: str, *others: Tensor, **attributes: Any) -> Tensor:
    return moved(builtin(name, moved(data, layout, "NHWC"), *others, **attributes), "NHWC", layout)


def pool(kind: str, a: Arguments) -> Tensor:
    window = {"stride": a.strides, "dilation": a.dilation, "padding": nn.padding_of(a.padding, a.data.shape[2:])}
    counts_padding = kind == "avg" and a.count_include_pad
    result = nn.pool2d(
        a.data, a.pool_size, a.strides, a.dilation, a.padding, kind, a.ceil_mode, a.layout, counts_padding
    )
    is_inside = not a.ceil_mode and max(window["padding"]) < (1 if counts_padding else min(as_list(a.pool_size)))
    name = "max_pool" if kind == "max" else "average_pool"
    make = functools.partial(_on_images, name, a.data, a.layout, window=a.pool_size, **window)
    return moved(_or_builtin(result, is_inside and a.data.ndim == 4, make), a.layout, a.out_layout or a.layout)


def _global_pool(kind: str, data: Tensor, layout: str = "NCHW", out_layout: str = "") -> Any:
    size = [data.shape[layout.index(d)] for d in "HW"]
    return Op.get(f"nn.{kind}_pool2d").define(data, size, layout=layout, out_layout=out_layout)


def _matmul(a: Arguments) -> Tensor:
    weights(a.tensor_b, a.tensor_a, *[a.tensor_a.shape[-1 - a.transpose_a], a.units][:: -1 if a.transpose_b else 1])
    return nn.matmul(a.tensor_a, a.tensor_b, None, a.out_dtype, a.transpose_a, a.transpose_b)


def dense(data: Tensor, weight: Tensor, units: Any = None, out_dtype: str = "") -> Tensor:
    return nn.dense(data, weights(weight, data, units, data.shape[-1]), None, out_dtype)


def convolution(a: Arguments, zero_point: Any = 0) -> Tensor:
    layout, letters = a.data_layout, nn.spatial_letters(a.data)
    depth = nn.by_letter(a.data, layout, f"NC{letters}")["C"]
    sizes, is_depthwise = dict(zip(letters, nn.each(a.kernel_size, len(letters)), strict=True)), 1 < a.groups == depth
    sizes |= {} if is_depthwise and not isinstance(a.weight, Untyped) else {"O": a.channels, "I": depth // a.groups}
    weights(a.weight, a.data, *map(sizes.get, a.kernel_layout))
    window = {"stride": a.strides, "padding": nn.padding_of(a.padding, a.data.shape[2:]), "dilation": a.dilation}
    result = nn.conv(
        a.data, a.weight, a.strides, a.padding, a.dilation, layout, a.kernel_layout, a.out_dtype, a.groups, zero_point
    )
    if a.channels not in (None, result.shape[layout.index("C")]):
        raise ArgumentError(f"`channels` is {a.channels}, but the weights give {result.shape[layout.index('C')]}")

    def make() -> Tensor:
        taps = moved(a.weight, a.kernel_layout, "HWOI" if is_depthwise else "OHWI")
        taps = reshaped(taps, [1, *taps.shape[:2], -1]) if is_depthwise else taps
        return _on_images("depthwise" if is_depthwise else "conv", a.data, layout, taps, **window)

    fits = letters == "HW" and a.data.dtype == a.weight.dtype == result.dtype
    return moved(_or_builtin(result, fits, make), layout, a.out_layout or layout)


def conv2d_transpose(a: Arguments) -> Tensor:
    """Tenon's operator takes floats, and float64 holds every total of integers exactly."""
    image, dtype = nn.by_letter(a.data, a.data_layout, "NCHW"), a.out_dtype or a.data.dtype
    sizes = image["C"], a.channels and a.channels // a.groups, *nn.each(a.kernel_size, 2)
    w = moved(weights(a.weight, a.data, *(sizes["IOHW".index(d)] for d in a.kernel_layout)), a.kernel_layout, "IOHW")
    w = moved(reshaped(w, [a.groups, -1, *w.shape[1:]]), "GIOHW", "GOHWI")
    w, sides = reshaped(w, [-1, *w.shape[2:]]), np.reshape(nn.padding_of(a.padding, (1, 1)), (2, 2))
    spread = np.subtract([image["H"], image["W"]], 1) * a.strides + np.subtract(w.shape[1:3], 1) * a.dilation + 1
    window = {"stride": a.strides, "dilation": a.dilation, "size": spread - sides.sum(0) + a.output_padding}
    x, w = (builtin("cast", t, to=TYPES[dtype if dtype.startswith("float") else "float64"]) for t in (a.data, w))
    total = _on_images("conv_transpose", x, a.data_layout, w, crop=sides[0], **window)
    return moved(builtin("cast", total, to=TYPES[dtype]), a.data_layout, a.out_layout or a.data_layout)


def _bias_add(data: Tensor, bias: Tensor, axis: int = 1) -> Tensor:
    return nn.bias_add(data, weights(bias, data, data.shape[tensors.position(axis, data.ndim)]), axis)


def _batch_norm(a: Arguments) -> Tensor:
    for vector in a.gamma, a.beta, a.moving_mean, a.moving_var:
        weights(vector, a.data, a.data.shape[tensors.position(a.axis, a.data.ndim)])
    root = builtin("rsqrt", a.moving_var + a.epsilon)
    gain = builtin("mul", a.gamma, root) if a.scale else root
    offset = builtin("sub", a.beta * int(a.center), a.moving_mean * gain)
    vectors = (along(vector, a.data, a.axis) for vector in (gain, offset))
    return elementwise("T_batch_norm", lambda x, gain, offset: x * gain + offset, a.data, *vectors)


def _with_statistics(*arguments: Any, **keywords: Any) -> Tuple:
    normal = _normalised(*arguments, **keywords)
    return Tuple([normal, *normal.args[3:]])


def _softmax(data: Tensor, axis: int = -1) -> Tensor:
    return _or_builtin(nn.softmax(data, axis), axis in (-1, data.ndim - 1), lambda: builtin("softmax", data))


WINDOW = "strides=1, padding=0, dilation=1, groups=1"
_SIZED = f"{WINDOW}, channels=None, kernel_size=None"
TRANSPOSED = f"{_SIZED}, data_layout='NCHW', kernel_layout='IOHW', out_layout=''"
_REDUCTION = "data, axis=None, keepdims=False, exclude=False"
pointwise = functools.partial(operator, is_elementwise=True)
with_weights = functools.partial(operator, shapes_weights=True)

for _name in tensors.BINARY:
    pointwise(_name, functools.partial(_binary, _name))
for _name in tensors.UNARY:
    pointwise(_name, functools.partial(_unary, _name))
for _name in "tan", "asin", "acos", "atan", "sinh", "cosh", "asinh", "acosh", "atanh", "logical_not":
    operator(_name, functools.partial(lambda name, data: builtin(name, data), _name))
for _name in "sum", "min", "max", "prod", "mean":
    operator(_name, functools.partial(_reduction, _name), _REDUCTION)
for _name, _image in itertools.product(("max", "avg"), ("W", "HW", "DHW")):
    _window = f"pool_size=1, strides=1, dilation=1, padding=0, layout='NC{_image}', out_layout='', ceil_mode=False"
    operator(f"nn.{_name}_pool{len(_image)}d", functools.partial(pool, _name), f"data, {_window}, count_include_pad=0")
for _name in "max", "min":
    operator(f"arg{_name}", functools.partial(_arg, f"arg_{_name}"), f"{_REDUCTION}, select_last_index=False")
for _image in "W", "HW", "DHW":
    _layouts = f"data_layout='NC{_image}', kernel_layout='OI{_image}', out_layout='', out_dtype=''"
    with_weights(f"nn.conv{len(_image)}d", convolution, f"data, weight, {_SIZED}, {_layouts}")

pointwise("cast", lambda data, dtype: tensors.cast(data, dtype))
pointwise("clip", lambda a, a_min, a_max: tensors.clip(a, a_min, a_max))
pointwise("where", tensors.where)
pointwise("nn.relu", lambda data: nn.relu(data, "T_relu"))
pointwise("nn.leaky_relu", lambda data, alpha=0.01: nn.leaky_relu(data, alpha))
pointwise("nn.bias_add", _bias_add, shapes_weights=True)
_VECTORS = "gamma, beta, moving_mean, moving_var, axis=1, epsilon=1e-5"
with_weights("nn.batch_norm", _batch_norm, f"data, {_VECTORS}, center=True, scale=True", is_elementwise=True)
with_weights("nn.dense", dense)
with_weights("nn.matmul", _matmul, "tensor_a, tensor_b, units=None, out_dtype='', transpose_a=False, transpose_b=False")
with_weights("nn.conv2d_transpose", conv2d_transpose, f"data, weight, {TRANSPOSED}, output_padding=0, out_dtype=''")
operator("transpose", lambda data, axes=None: tensors.transpose(data, axes))
operator("concatenate", lambda data, axis: builtin("concat", *data, axis=axis))
operator("take", _take)
operator("layout_transform", lambda data, src_layout, dst_layout: moved(data, src_layout, dst_layout))
operator(
    "strided_slice", lambda a: tensors.strided_slice(*vars(a).values()), "data, begin, end, strides=None, axes=None"
)
operator("reshape", _view(lambda data, newshape: tensors.reshape(data, newshape)))
operator("expand_dims", _view(lambda data, axis, num_newaxis=1: tensors.expand_dims(data, axis, num_newaxis)))
operator("squeeze", _view(lambda data, axis=None: tensors.squeeze(data, axis)))
operator("nn.batch_flatten", _view(nn.flatten))
operator("nn.global_max_pool2d", functools.partial(_global_pool, "max"))
operator("nn.global_avg_pool2d", functools.partial(_global_pool, "avg"))
operator("nn.softmax", _softmax)
operator("nn.log_softmax", lambda data, axis=-1: nn.log_softmax(data, axis))
operator("nn.batch_matmul", nn.batch_matmul)
operator("nn.pad", _pad)
_SCALES = "scale_h=1, scale_w=1, layout='NCHW'"
operator("nn.upsampling", _upsampling, f"data, {_SCALES}, method='nearest_neighbor', align_corners=False")
_normalised = BY_NAME["nn.batch_norm"]
BY_NAME |= {"split": split, "nn.batch_norm": _with_statistics, "nn.dropout": lambda data, rate=0.5: data}
