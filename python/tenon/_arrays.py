"""The user's tensors, as NumPy arrays over the same memory."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._errors import ArgumentError
from .schedule import Buffer

Array = NDArray[Any]


def as_array(tensor: Any, name: str) -> Array:
    if isinstance(tensor, np.ndarray | np.generic):
        return np.asarray(tensor)
    if not hasattr(tensor, "__dlpack__"):
        raise ArgumentError(f"`{name}` must be a NumPy array or a DLPack tensor, not {type(tensor).__name__}")
    try:
        return np.from_dlpack(tensor)
    except (BufferError, RuntimeError) as error:
        raise ArgumentError(f"`{name}` cannot be shared through DLPack: {error}") from None


def aligned_empty(shape: Any, dtype: str, alignment: int = 64) -> Array:
    size = int(np.prod(shape, dtype=np.int64)) * np.dtype(dtype).itemsize
    block = np.empty(size + alignment, np.uint8)
    return block[-block.ctypes.data % alignment :][:size].view(dtype).reshape(shape)


def as_dense(array: Array) -> Array:
    """As the library reads it: row-major, aligned, and in this machine's byte order."""
    return np.require(array, array.dtype.newbyteorder("="), ["C", "A"])


def check(array: Array, declared: Buffer) -> None:
    if array.dtype != declared.dtype or array.shape != declared.shape:
        raise ArgumentError(
            f"`{declared.name}` must be {declared.dtype}{[*declared.shape]}, not {array.dtype}{[*array.shape]}"
        )


def as_output(tensor: Any, declared: Buffer) -> Array:
    array = as_array(tensor, declared.name)
    check(array, declared)
    if not array.flags.c_contiguous or not array.flags.aligned:
        raise ArgumentError(f"the output `{declared.name}` must be dense, row-major and aligned")
    if not array.flags.writeable:
        raise ArgumentError(f"the output `{declared.name}` is read-only, or was shared through DLPack before 1.0")
    return array


def apart_from(array: Array, outputs: Sequence[Array]) -> Array:
    """The array itself if generated code can read it where it is, or else a copy."""
    is_usable = array.flags.c_contiguous and array.flags.aligned
    return array if is_usable and not any(np.may_share_memory(array, o) for o in outputs) else array.copy(order="C")


def bind_sizes(declared: Sequence[Buffer], shapes: Iterable[Sequence[int]]) -> dict[str, int]:
    """The values that these shapes give to symbolic sizes. The first use of a size decides it."""
    sizes: dict[str, int] = {}
    for buffer, shape in zip(declared, shapes, strict=False):
        if len(shape) != len(buffer.shape):
            raise ArgumentError(f"`{buffer.name}` must have {len(buffer.shape)} dimensions, not the shape {[*shape]}")
        for size, value in zip(buffer.shape, shape, strict=True):
            if isinstance(size, str) and size.isidentifier():
                sizes.setdefault(size, value)
    return sizes
