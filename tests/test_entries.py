"""Several entries in one library, with one set of weights."""

import ctypes
import json

import numpy as np
import pytest
from onnx_builder import normal

from tenon import build, load

GRAPHS = {
    "whole": 'graph whole(x: f32[N, {0}]) -> (y: f32[N, {0}]) {{ const w = load("w.npy"); y = dense(x, w) }}',
    "step": """graph step(x: f32[N, {0}], h: f32[N, {0}]) -> (y: f32[N, {0}], next: f32[N, {0}]) {{
      const same = load("w.npy"); const other = load("v.npy")
      next = add(h, x); t = dense(next, same); y = dense(t, other)
    }}""",
}


@pytest.mark.parametrize(
    ("width", "words"),
    [(16, "both.tn --entry whole --entry step --target c"), (512, "whole.tn step.tn --name both")],
)
def test_entries_store_equal_weights_once(tenon, width, words):
    w, v, x = normal(width, width), normal(width, width, seed=1) / width, normal(1, width)
    np.save(tenon.folder / "w.npy", w)
    np.save(tenon.folder / "v.npy", v)
    for name, text in {**GRAPHS, "both": "\n".join(GRAPHS.values())}.items():
        tenon.write(f"{name}.tn", text.format(width))
    options = ["--dim", "N=1", "--state", "step:next=h", "--emit", "shared", "--depfile", "both.d"]
    tenon("build", *words.split(), *options, "-o", "out")
    facts = json.loads((tenon.folder / "out/both.json").read_text())
    assert [entry["constant_bytes"] // w.nbytes for entry in facts["entries"]] == [1, 2]
    assert facts["constant_bytes"] // w.nbytes == 2
    assert "v.npy" in (tenon.folder / "both.d").read_text()
    if width == 512:
        assert (tenon.folder / "out/both.c.bin").stat().st_size // w.nbytes == 2
    tenon.write("main.c", '#include "out/both.h"\nchar a[BOTH_WHOLE_INPUT0_BYTES], b[BOTH_STEP_WORKSPACE_SIZE];')
    tenon.tool("cc", "-fsyntax-only", "-Wall", "-Werror", "main.c")

    library, y = ctypes.CDLL(str(tenon.folder / "out/libboth.so")), np.zeros_like(x)
    memory = np.zeros(max(entry["workspace_bytes"] for entry in facts["entries"]) + 64, np.uint8)
    addresses = x.ctypes.data, y.ctypes.data, memory.ctypes.data + -memory.ctypes.data % 64
    arguments = [*map(ctypes.c_void_p, addresses)]
    assert library.both_whole_run(*arguments) == 0
    np.testing.assert_allclose(y, x @ w.T, atol=1e-3)
    library.both_step_reset(arguments[-1])
    for times in 1, 2:
        assert library.both_step_run(*arguments) == 0
        np.testing.assert_allclose(y, times * x @ w.T @ v.T, atol=1e-3)


@pytest.mark.parametrize(
    ("words", "status", "phrase"),
    [
        ("build k.tn --entry a --entry a", 2, "two entries are called `a`"),
        ("build k.tn k.tn --name n --entry a", 2, "within one file"),
        ("build k.tn --entry a --entry b --emit mlf", 1, "TVM's interfaces have only one"),
        ("build k.tn --entry a --entry b --dim b:M=2", 1, "no size `M`"),
        ("report k.tn --entry a --entry b", 2, "given twice"),
    ],
)
def test_refusals(tenon, words, status, phrase):
    tenon.write("k.tn", "".join(f"kernel {name}(x: i32[2]) -> (y: i32[2]) {{ y[i] = x[i] }}\n" for name in "ab"))
    assert phrase in tenon(*words.split(), "-o", "out", status=status).stderr


def test_from_python(tmp_path):
    w = normal(16, 16)
    np.save(tmp_path / "w.npy", w)
    (tmp_path / "whole.tn").write_text(GRAPHS["whole"].format(16))
    models = {name: load(tmp_path / "whole.tn", dims={"N": 1}, target="c") for name in "ab"}
    build(models, tmp_path, "both", "shared")
    assert json.loads((tmp_path / "both.json").read_text())["constant_bytes"] == w.nbytes
    x, y, workspace = normal(1, 16), normal(1, 16), np.zeros(4096)
    addresses = [ctypes.c_void_p(array.ctypes.data) for array in (x, y, workspace)]
    assert ctypes.CDLL(str(tmp_path / "libboth.so")).both_b_run(*addresses) == 0
    np.testing.assert_allclose(y, x @ w.T, atol=1e-4)
