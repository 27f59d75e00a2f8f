"""Elementwise operators, reductions and changes of shape."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

from ..._errors import ArgumentError
from ...definition import Tensor, defined_by, elementwise, numbered_axes
from ...expression import Axis, Expr, as_expr, binary, reduce, select
from .. import _functions as scalar
from .._functions import as_list, maximum, minimum
from ..te.operations import results_of

_SYMBOLS = {
    "add": "+", "subtract": "-", "multiply": "*", "floor_divide": "//", "floor_mod": "%", "left_shift": "<<",
    "right_shift": ">>", "bitwise_and": "&", "bitwise_or": "|", "bitwise_xor": "^", "logical_and": "&",
    "logical_or": "|", "equal": "==", "not_equal": "!=", "less": "<", "less_equal": "<=", "greater": ">",
    "greater_equal": ">=",
}  # fmt: skip
BINARY: dict[str, Callable[..., Any]] = {
    **{name: functools.partial(binary, symbol) for name, symbol in _SYMBOLS.items()},
    "divide": scalar.div,
    "maximum": maximum,
    "minimum": minimum,
    "power": scalar.SHARED["pow"],
}
UNARY: dict[str, Callable[..., Any]] = {**scalar.ON_FLOATS, "negative": lambda x: -x, "identity": as_expr}


def position(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise ArgumentError(f"there is no axis {axis} among {rank} dimensions")
    return axis % rank


def cast(x: Tensor, dtype: str) -> Tensor:
    return elementwise("T_cast", lambda value: value.astype(dtype), x)


def clip(x: Tensor, a_min: Any, a_max: Any) -> Tensor:
    if not x.dtype.startswith("float"):
        least, most = (getattr(limit(x.dtype), "value", 0) for limit in (scalar.min_value, scalar.max_value))
        a_min, a_max = max(a_min, least), min(a_max, most)
    low, high = (scalar.const(limit, x.dtype) for limit in (a_min, a_max))
    return elementwise("compute", lambda value: maximum(minimum(value, high), low), x)


def elemwise_sum(xs: Sequence[Tensor]) -> Tensor:
    return elementwise("T_elemwise_sum", lambda first, *others: sum(others, first), *xs)


def where(condition: Tensor, x: Tensor, y: Tensor) -> Tensor:
    return elementwise("T_where", select, condition, x, y)


def _reducing(data: Tensor, axis: Any, keepdims: bool) -> tuple[list[Axis], Expr, list[Axis]]:
    """The result's axes, an element of the data, and the axes to reduce over."""
    reduced = range(data.ndim) if axis is None else [position(item, data.ndim) for item in as_list(axis)]
    over = {d: Axis(f"k{d}", 0, data.shape[d], is_reduction=True) for d in sorted(reduced)}
    kept = [d for d in range(data.ndim) if keepdims or d not in over]
    axes = dict(zip(kept, numbered_axes(1 if d in over else data.shape[d] for d in kept), strict=True))
    return [*axes.values()], data(*(over[d] if d in over else axes[d] for d in range(data.ndim))), [*over.values()]


def _reduction(kind: str, data: Tensor, axis: Any = None, keepdims: bool = False, dtype: str = "") -> Tensor:
    axes, element, over = _reducing(data, axis, keepdims)
    element = element.astype(dtype or data.dtype)
    return defined_by(f"{data.name}_red", axes, reduce(kind, element, over) if over else element)


def _arg(sign: int, data: Tensor, axis: Any = None, keepdims: bool = False, select_last_index: bool = False) -> Tensor:
    def combine(a: Any, b: Any) -> Any:
        is_better, is_tie = binary("><"[sign < 0], a[1], b[1]), a[1] == b[1]
        wins = is_better | (is_tie & binary("<>"[select_last_index], a[0], b[0]))
        return select(wins, a[0], b[0]), select(wins, a[1], b[1])

    axes, element, over = _reducing(data, axis, keepdims)
    flat = functools.reduce(lambda flat, k: flat * k.end + k, over, as_expr(0))
    worst = (
        -sign * math.inf if "float" in data.dtype else (scalar.min_value if sign > 0 else scalar.max_value)(data.dtype)
    )
    folds = scalar.Reducer(combine, lambda *types: (-1 if select_last_index else 2**31 - 1, worst))(
        (flat, element), over
    )
    positions, _ = results_of(f"{data.name}_red_temp", axes, [*folds])
    return elementwise(f"{data.name}_red", as_expr, positions)


def sum_type(dtype: str) -> str:
    """For an average. TVM sums in the data's own type, which wraps."""
    return "int32" if dtype.endswith(("int8", "int16")) else dtype


def mean(data: Tensor, axis: Any = None, keepdims: bool = False) -> Tensor:
    total = _reduction("sum", data, axis, keepdims, sum_type(data.dtype))
    count = scalar.const(math.prod(data.shape) // math.prod(total.shape), total.dtype)
    return elementwise("T_divide", lambda value: scalar.div(value, count).astype(data.dtype), total)


def transpose(a: Tensor, axes: Sequence[int] | None = None) -> Tensor:
    order = [position(axis, a.ndim) for axis in axes or reversed(range(a.ndim))]
    if sorted(order) != [*range(a.ndim)]:
        raise ArgumentError(f"{axes} is not an order of {a.ndim} dimensions")
    loops = numbered_axes(a.shape[d] for d in order)
    return defined_by("T_transpose", loops, a(*(loops[order.index(d)] for d in range(a.ndim))))


def reshape(a: Tensor, newshape: Sequence[int]) -> Tensor:
    """A size of 0 is copied from the input, and one of -1 takes what is left."""
    shape = [a.shape[d] if size == 0 else size for d, size in enumerate(as_list(newshape))]
    shape = [math.prod(a.shape) // -math.prod(shape) if size == -1 else size for size in shape]
    if math.prod(shape) != math.prod(a.shape) or min(shape, default=1) < 1:
        raise ArgumentError(f"cannot reshape {[*a.shape]} to {newshape}; the special sizes are 0 and one -1")
    loops, flat = numbered_axes(shape), as_expr(0)
    for loop, size in zip(loops, shape, strict=True):
        flat = flat * size + loop
    return defined_by("T_reshape", loops, a(*(flat // math.prod(a.shape[d + 1 :]) % n for d, n in enumerate(a.shape))))


def expand_dims(a: Tensor, axis: int, num_newaxis: int = 1) -> Tensor:
    at = position(axis, a.ndim + 1)
    return reshape(a, [*a.shape[:at], *[1] * num_newaxis, *a.shape[at:]])


def squeeze(a: Tensor, axis: Any = None) -> Tensor:
    gone = (
        [d for d in range(a.ndim) if a.shape[d] == 1] if axis is None else [position(d, a.ndim) for d in as_list(axis)]
    )
    return reshape(a, [size for d, size in enumerate(a.shape) if d not in gone])


def concatenate(a_tuple: Sequence[Tensor], axis: int = 0) -> Tensor:
    first = a_tuple[0]
    at = position(axis, first.ndim)
    if len({(part.dtype, part.shape[:at], part.shape[at + 1 :]) for part in a_tuple}) > 1:
        raise ArgumentError(f"cannot concatenate {[*a_tuple]} along axis {axis}")
    start = sum(part.shape[at] for part in a_tuple)
    loops = numbered_axes([*first.shape[:at], start, *first.shape[at + 1 :]])
    value: Expr | None = None
    for part in reversed(a_tuple):
        end, start = start, start - part.shape[at]
        element = part(*loops[:at], loops[at] - start, *loops[at + 1 :])
        value = element if value is None else select(loops[at] < end, element, value)
    return defined_by("T_concat", loops, value)


def strided_slice(a: Tensor, begin: Sequence[int], end: Sequence[int], strides: Any = None, axes: Any = None) -> Tensor:
    ranges = [range(size) for size in a.shape]
    for n, axis in enumerate(axes or range(len(begin))):
        ranges[axis] = ranges[axis][begin[n] : end[n] : strides[n] if n < len(strides or ()) else 1]
    loops = numbered_axes(map(len, ranges))
    return defined_by("T_strided_slice", loops, a(*(r.start + r.step * i for r, i in zip(ranges, loops, strict=True))))


def take(a: Tensor, indices: Tensor, axis: int) -> Tensor:
    """Indices are clipped, as in TVM's default mode."""
    at = position(axis, a.ndim)
    loops = numbered_axes([*a.shape[:at], *indices.shape, *a.shape[at + 1 :]])
    index = minimum(maximum(indices(*loops[at : at + indices.ndim]), 0), a.shape[at] - 1)
    return defined_by("T_take", loops, a(*loops[:at], index, *loops[at + indices.ndim :]))


def product(name: str, a: Tensor, b: Tensor, transpose_a: bool, transpose_b: bool, dtype: str | None) -> Tensor:
    """Of matrices. The leading dimensions of `a` are a batch, and those of `b` too if it has any."""
    if min(a.ndim, b.ndim) < 2 or b.ndim not in (2, a.ndim):
        raise ArgumentError(f"cannot multiply {a} and {b} as matrices")
    (rows, depth), (other_depth, columns) = (
        t.shape[-2:][:: -1 if flip else 1] for t, flip in ((a, transpose_a), (b, transpose_b))
    )
    if str(depth) != str(other_depth):
        raise ArgumentError(f"cannot multiply {a} and {b}: the sum would run over {depth} and {other_depth} elements")
    *batch, i, j = loops = numbered_axes([*a.shape[:-2], rows, columns], "i")
    k = Axis("k", 0, depth, is_reduction=True)
    own_batch = [0 if str(size) == "1" else axis for axis, size in zip(batch, b.shape[:-2], strict=False)]
    left, right = a(*batch, *((k, i) if transpose_a else (i, k))), b(*own_batch, *((j, k) if transpose_b else (k, j)))
    return defined_by(name, loops, reduce("sum", left.astype(dtype or a.dtype) * right.astype(dtype or a.dtype), k))


def matmul(a: Tensor, b: Tensor, transp_a: bool = False, transp_b: bool = False) -> Tensor:
    return product("T_matmul", a, b, transp_a, transp_b, None)


_OTHERS: list[Callable[..., Tensor]] = [
    cast, clip, elemwise_sum, where, mean, transpose, reshape, expand_dims, squeeze, concatenate, strided_slice, take,
    matmul,
]  # fmt: skip
BY_NAME: dict[str, Callable[..., Tensor]] = {
    **{name: functools.partial(elementwise, f"T_{name}", function) for name, function in BINARY.items()},
    **{name: functools.partial(elementwise, "compute", function) for name, function in UNARY.items()},
    **{name: functools.partial(_reduction, name) for name in ("sum", "min", "max")},
    **{name: functools.partial(_arg, sign) for name, sign in (("argmax", 1), ("argmin", -1))},
    "prod": functools.partial(_reduction, "product"),
    **{function.__name__: function for function in _OTHERS},
}
