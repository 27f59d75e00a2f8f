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
}
UNITS_IN_LAST_PLACE = {"exp": 2, "tanh": 2, "erf": 3, "expm1": 3, "erfc": 6}


@pytest.mark.parametrize("name", EXACT)
def test_error(tenon, name):
    sizes = np.concatenate([np.linspace(0, 5, 100_000), np.linspace(5, 90, 50_000), np.logspace(-37, 38, 10_000)])
    x = np.concatenate([sizes, -sizes, [np.inf, -np.inf, np.nan]]).astype(np.float32)
    file = tenon.write("f.tn", f"kernel f(x: f32[{len(x)}]) -> (y: f32[{len(x)}]) {{ y[i] = {name}(x[i]) }}")
    with np.errstate(over="ignore"):
        exact = EXACT[name](x.astype(np.float64))
        exact[exact > np.finfo(np.float32).max] = np.inf
    y = tenon.run(file, [x])
    tiny = np.abs(exact) < 1.7e-38
    np.testing.assert_allclose(y[~tiny], exact[~tiny], rtol=UNITS_IN_LAST_PLACE[name] * 1.2e-7)
    if name in ("tanh", "erf"):
        assert np.all(np.abs(y[np.abs(x) > 10]) == 1) and np.nanmax(np.abs(y)) == 1
    assert np.all(np.abs(y[tiny]) < 1.7e-38)
    tenon("build", file, "-o", "strict", "--strict-fp")
    assert "fast_" not in (tenon.folder / "strict/f.c").read_text()
