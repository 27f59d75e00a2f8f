"""Operators as definitions, with the names that TVM gives to their blocks."""

from .._coverage import namespace
from ..te.schedule import Schedule
from . import nn, testing
from .tensors import BY_NAME


def get_const_tuple(in_tuple: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(int(size) if isinstance(size, int) else size for size in in_tuple)


globals().update(BY_NAME)
utils = namespace(f"{__name__}.utils", get_const_tuple=get_const_tuple, get_const_int=int)
tag = namespace(f"{__name__}.tag", ELEMWISE="elemwise", BROADCAST="broadcast", INJECTIVE="injective")
_PLAIN = "injective", "reduce", "softmax", "dense", "conv2d_nchw", "conv2d_nhwc"
generic = namespace(f"{__name__}.generic", **{f"schedule_{name}": Schedule for name in _PLAIN})

__all__ = ["generic", "nn", "testing", "utils", *BY_NAME]
