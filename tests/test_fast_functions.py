"""The vector forms of exp and its relatives keep the error that docs/language.md gives."""

import math

import numpy as np
import pytest

EXACT = {
    "exp": np.exp,
    "tanh": np.tanh,
    "erf": np.vectorize(math.erf),
    "expm1": np.expm1,
    "erfc": np.vectorize(math.erfc),
    "log": np.log,
    "log1p": np.log1p,
    "sin": np.sin,
    "cos": np.cos,
}
UNITS_IN_LAST_PLACE = {"exp": 2, "tanh": 2, "erf": 3, "expm1": 2, "erfc": 6, "log": 2, "log1p": 2, "sin": 3, "cos": 3}


@pytest.mark.parametrize("name", EXACT)
def test_error(tenon, name):
    sizes = np.concatenate([np.linspace(0, 5, 100_000), np.linspace(5, 90, 50_000), np.logspace(-44, 38, 10_000)])
    sizes = np.concatenate([sizes, np.arange(20_000) * np.pi / 2])
    x = np.concatenate([sizes, -sizes, [-1, np.inf, -np.inf, np.nan]]).astype(np.float32)
    file = tenon.write("f.tn", f"kernel f(x: f32[{len(x)}]) -> (y: f32[{len(x)}]) {{ y[i] = {name}(x[i]) }}")
    with np.errstate(all="ignore"):
        exact = EXACT[name](x.astype(np.float64))
        exact[exact > np.finfo(np.float32).max] = np.inf
    y = tenon.run(file, [x])
    tiny = np.abs(exact) < 1.7e-38
    units = UNITS_IN_LAST_PLACE[name] + (3 * np.nan_to_num(x).clip(0, 10) ** 2 if name == "erfc" else 0)
    assert np.isclose(y, exact, rtol=units * 1.2e-7, atol=0, equal_nan=True)[~tiny].all()
    if name in ("tanh", "erf"):
        assert np.all(np.abs(y[np.abs(x) > 10]) == 1) and np.nanmax(np.abs(y)) == 1
    assert np.all(np.abs(y[tiny]) < 1.7e-38)
    tenon("build", file, "-o", "fast", "--target", "x86-64-v3")
    assert f"f32x8_fast_{name}(" in (tenon.folder / "fast/f.c").read_text()
    tenon("build", file, "-o", "strict", "--strict-fp")
    assert "fast_" not in (tenon.folder / "strict/f.c").read_text()


@pytest.mark.parametrize("length", [24, 91, 128, 1000])
def test_rows_that_are_taken_in_turn_keep_their_own_nan(tenon, length):
    rows = f"f32[{2 * length}, {length}]"
    file = tenon.write("f.tn", f"graph f(x: {rows}) -> (y: {rows}) {{ y = softmax(x) }}")
    x = np.random.default_rng(0).normal(0, 30, (2 * length, length)).astype(np.float32)
    x[2 * np.arange(length), np.arange(length)] = np.nan
    powers = np.exp(x - x.max(1, keepdims=True).astype(np.float64))
    np.testing.assert_allclose(tenon.run(file, [x]), powers / powers.sum(1, keepdims=True), rtol=1e-5, atol=1e-30)
    schedule = tenon("show", file, "--stage", "scheduled", "--target", "x86-64-v3").stdout
    assert ("fission(" in schedule) == (length < 1000)
