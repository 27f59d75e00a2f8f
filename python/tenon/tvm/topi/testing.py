"""NumPy's answers, for scripts to compare with."""

from typing import Any

import numpy as np

from ..._arrays import Array
from .nn import each, padding_of


def conv2d_nchw_python(a_np: Array, w_np: Array, stride: Any, padding: Any) -> Array:
    top, left, bottom, right = padding_of(padding, w_np.shape[2:])
    padded = np.pad(a_np, [(0, 0), (0, 0), (top, bottom), (left, right)])
    down, across = each(stride, 2)
    windows = np.lib.stride_tricks.sliding_window_view(padded, w_np.shape[2:], (2, 3))[:, :, ::down, ::across]
    return np.asarray(np.einsum("nchwrs,ocrs->nohw", windows, w_np, optimize=True), a_np.dtype)


def conv2d_nhwc_python(a_np: Array, w_np: Array, stride: Any, padding: Any) -> Array:
    planar = conv2d_nchw_python(a_np.transpose(0, 3, 1, 2), w_np.transpose(3, 2, 0, 1), stride, padding)
    return planar.transpose(0, 2, 3, 1)


__all__ = ["conv2d_nchw_python", "conv2d_nhwc_python"]
