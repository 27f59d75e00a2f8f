"""Each elementwise function keeps the bound that docs/operators.md gives, over the whole range of f32."""

import math

import numpy as np
import pytest
from onnx_builder import save

UNITS_IN_LAST_PLACE = 6
NEGLIGIBLE = 1e-35


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def softplus(x):
    return np.logaddexp(0, x)


def elu(x, alpha=1):
    return np.where(x > 0, x, np.float32(alpha) * np.expm1(x))


EXACT = {
    "Acos": np.arccos,
    "Acosh": np.arccosh,
    "Asin": np.arcsin,
    "Asinh": np.arcsinh,
    "Atan": np.arctan,
    "Atanh": np.arctanh,
    "Celu <alpha=0.5>": lambda x: np.where(x > 0, x, np.expm1(2 * x) / 2),
    "Celu <alpha=-256.0>": lambda x: np.where(x > 0, x, np.expm1(x / -256) * -256),
    "Cos": np.cos,
    "Cosh": np.cosh,
    "Elu": elu,
    "Erf": np.vectorize(math.erf),
    "Exp": np.exp,
    "Gelu": lambda x: x * np.vectorize(math.erfc)(-x / np.sqrt(2)) / 2,
    'Gelu <approximate="tanh">': lambda x: x * sigmoid(np.sqrt(8 / np.pi) * (x + 0.044715 * x**3)),
    "HardSigmoid <alpha=0.25>": lambda x: np.clip(x / 4 + 0.5, 0, 1),
    "HardSwish": lambda x: x * np.clip((x + 3) / 6, 0, 1),
    "LeakyRelu <alpha=0.25>": lambda x: np.where(x > 0, x, x / 4),
    "Log": np.log,
    "Mish": lambda x: x * np.tanh(softplus(x)),
    "Reciprocal": lambda x: 1 / x,
    "Relu": lambda x: np.maximum(x, 0),
    "Selu": lambda x: np.float32(1.050701) * elu(x, 1.6732632),
    "Sigmoid": sigmoid,
    "Sign": np.sign,
    "Sin": np.sin,
    "Sinh": np.sinh,
    "Softplus": softplus,
    "Softsign": lambda x: x / (1 + np.abs(x)),
    "Sqrt": np.sqrt,
    "Swish": lambda x: x * sigmoid(x),
    "Tan": np.tan,
    "Tanh": np.tanh,
}


def whole_range(count):
    random = np.random.default_rng(0)
    anywhere = random.integers(0, 0x7F800000, count, np.uint32).view(np.float32)
    near_one = 1 + np.arange(-64, 64) * 2.0**-24
    sizes = np.concatenate([anywhere, *(random.uniform(0, end, count) for end in (1, 6, 110)), near_one, 3 * near_one])
    return np.concatenate([sizes, -sizes, [0, np.inf, -np.inf, np.nan]]).astype(np.float32)


@pytest.mark.parametrize("target", ["c", "host", "x86-64-v3", "aarch64", "cortex-m55"])
def test_functions(tenon, target):
    x = whole_range(10_000 if target in ("c", "host") else 1000)
    if target == "cortex-m55":  # Helium takes subnormals as 0, and newlib's tangent is less exact for huge angles
        x = x[~((np.abs(x) < 1.2e-38) | (np.abs(x) > 1e15)) | np.isinf(x)]
    outputs = ", ".join(f"float[{len(x)}] y{i}" for i in range(len(EXACT)))
    nodes = " ".join(f"y{i} = {name} (x)" for i, name in enumerate(EXACT))
    path = save(tenon, f"(float[{len(x)}] x) => ({outputs}) {{ {nodes} }}", 24)
    results = tenon.run(path, [x], "--target", target, outputs=len(EXACT))
    wrong = {}
    for (name, function), y in zip(EXACT.items(), results, strict=True):
        with np.errstate(all="ignore"):
            exact = function(x.astype(np.float64))
            rounded = exact.astype(np.float32)
            allowed = UNITS_IN_LAST_PLACE + (3 * np.minimum(x, 0).clip(-15) ** 2 if "Gelu" in name else 0)
            close = np.abs(y - exact) <= np.maximum(allowed * np.spacing(np.abs(rounded)), NEGLIGIBLE)
        bad = ~(close | (y == rounded) | (np.isnan(y) & np.isnan(exact)))
        if bad.any():
            wrong[name] = (x[bad][:3], y[bad][:3], exact[bad][:3])
    assert not wrong, str(wrong)


def test_logarithms_of_sums_keep_small_shares(tenon):
    graph = """(float[5, 3] x) => (float[5, 3] y, float[5] z) {
        y = LogSoftmax(x)
        z = ReduceLogSumExp <keepdims=0> (x, axes)
    }"""
    x = np.float32([[0, -20, -30], [3.4e38, 0, 3.3e38], [2, 2, -np.inf], [-np.inf] * 3, [1, np.nan, 2]])
    y, z = tenon.run(save(tenon, graph, axes=[1]), [x], outputs=2)
    with np.errstate(invalid="ignore"):
        sums = np.logaddexp.reduce(x.astype(np.float64), axis=1)
        np.testing.assert_allclose(y, x - sums[:, None], rtol=1e-6)
    np.testing.assert_allclose(z, sums, rtol=1e-6)
