"""Three single operators. Both compilers get the same definition and layout, with the weights as an input."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from bench.common import HERE, aligned_copy
from bench.contest import KERNEL_TOLERANCE, Case

Sizes = tuple[int, ...]


@dataclass
class Operator:
    inputs: tuple[Sizes, Sizes]
    output: Sizes
    terms: Sizes
    term: Callable[..., Any]  # of the two inputs, the output's indices and the sum's
    answer: Callable[[NDArray[Any], NDArray[Any]], Any]


def windows(x: NDArray[Any]) -> NDArray[Any]:
    return sliding_window_view(x, (3, 3), axis=(0, 1))


OPERATORS = {
    "matmul": Operator(
        ((512, 512), (512, 512)), (512, 512), (512,), lambda a, b, i, j, k: a[i, k] * b[k, j], np.matmul
    ),
    "convolution": Operator(
        ((30, 30, 128), (3, 3, 128, 128)),
        (28, 28, 128),
        (3, 3, 128),
        lambda x, w, h, v, o, r, s, c: x[h + r, v + s, c] * w[r, s, c, o],
        lambda x, w: np.einsum("hvcrs,rsco->hvo", windows(x), w, optimize=True),
    ),
    "depthwise": Operator(
        ((30, 30, 192), (3, 3, 192)),
        (28, 28, 192),
        (3, 3),
        lambda x, w, h, v, c, r, s: x[h + r, v + s, c] * w[r, s, c],
        lambda x, w: np.einsum("hvcrs,rsc->hvc", windows(x), w),
    ),
}


def make_case(name: str) -> Case:
    operator, random = OPERATORS[name], np.random.default_rng(0)
    inputs = [aligned_copy(random.uniform(-1, 1, shape).astype(np.float32)) for shape in operator.inputs]
    expected = operator.answer(*(array.astype(np.float64) for array in inputs)).astype(np.float32)
    macs = math.prod(operator.output + operator.terms)
    return Case(name, HERE / "operators.tn", macs, inputs, [expected], KERNEL_TOLERANCE, options=[f"--entry={name}"])
