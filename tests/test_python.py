"""The `tenon` package, over the library in build/."""

import gc
import os
import re
import signal
import subprocess
import sys
import threading
import time

import numpy as np
import pytest
from conftest import ROOT

import tenon as tn

MATMUL = """
kernel matmul(a: f32[M, K], b: f32[K, N]) -> (c: f32[M, N]) {
  c[i, j] = sum[k < K](a[i, k] * b[k, j])
}
"""
SIZES = {"M": 12, "K": 8, "N": 20}
DOUBLE = "kernel double(x: i32[6]) -> (y: i32[6]) { y[i] = x[i] * 2 }"
RNG = np.random.default_rng(0)
A, B = (RNG.integers(-9, 9, shape).astype("float32") for shape in ((12, 8), (8, 20)))


@pytest.fixture(autouse=True)
def own_cache(tenon, monkeypatch):
    monkeypatch.setenv("TENON_CACHE_DIR", tenon.env["TENON_CACHE_DIR"])


@pytest.fixture(scope="module")
def double():
    return tn.compile(DOUBLE)


def test_workspace_options():
    x = np.arange(6, dtype=np.int32)
    assert (tn.compile(DOUBLE, io_in_workspace=True, workspace_limit=128)(x) == 2 * x).all()
    with pytest.raises(tn.Error, match="does not fit in 8 bytes"):
        tn.compile(DOUBLE, io_in_workspace=True, workspace_limit=8)


def test_scheduled_kernel(tmp_path):
    schedule = tn.Schedule(MATMUL, dims=SIZES)
    io, jo, ii, ji = schedule.tile("i", "j", 4, 8)
    schedule.reorder(io, jo, "k", ii, ji)
    schedule.pack("b", [jo, "k", ji])
    schedule.unroll(ii)
    schedule.vectorize(ji)
    assert "vector for j_inner < 8" in str(schedule)
    assert [loop.extent for loop in schedule.stages["c"].loops] == [3, 3, 8, 4, 8]
    model = tn.compile(schedule, name="product")
    del schedule
    gc.collect()
    np.testing.assert_array_equal(model(A, b=B), A @ B)
    model.verify()
    assert model.bench(seconds=0).macs == 12 * 8 * 20
    model.build(tmp_path)
    assert "product_run" in (tmp_path / "product.h").read_text()
    assert "vectorize(j_inner)" in model.show()


@pytest.mark.parametrize(
    "steps",
    [
        lambda s: s.parallel(s.fuse("i", "j")),
        lambda s: (s.partition("i", 3, 4), s.add_unit_loop("c")),
        lambda s: s.peel("j", first=2),
        lambda s: (s.decompose_reduction("c", into="target"), s.merge("j", s.fission("j", "c_init"))),
        lambda s: s.rfactor(s.split("k", parts=2)[0]),
        lambda s: (s.compute_at(s.cache_read("a"), "i"), s.double_buffer("a_cache"), s.set_scope("a_cache", "stack")),
        lambda s: s.reverse_compute_at(s.cache_write("c") + "_store", "i"),
        lambda s: s.reverse_inline(s.cache_write("c") + "_store"),
        lambda s: s.inline(s.reindex("b", "c")),
        lambda s: (s.storage_align(s.cache_read("b"), 0, 16, 1), s.blockize("j")),
        lambda s: s.transform_layout("b", lambda k, j: (j // 4, k, j % 4)),
        lambda s: (s.cache_read("a"), s.cache_read("b"), s.move("b_cache", before="a_cache")),
        lambda s: s.interleave(s.split("i", 2)[1]),
        lambda s: s.pad(s.split("k", 3)[1]),
        lambda s: s.apply_rules(),
    ],
)
def test_steps(steps):
    schedule = tn.Schedule(MATMUL, dims=SIZES)
    before = str(schedule)
    steps(schedule)
    assert schedule.trace.count("\n") > 2, before
    np.testing.assert_array_equal(tn.compile(schedule)(A, B), A @ B)


def test_sizes_are_bound_at_each_call():
    model = tn.compile(MATMUL)
    assert model.inputs[0].shape == ("M", "K")
    for a in A, A[:5]:
        np.testing.assert_array_equal(model(a, B), a @ B)
    with pytest.raises(tn.ArgumentError, match=r"`b` must be float32\[8, 20\], not float32\[7, 20\]"):
        model(A, B[:7])


def test_definitions_and_instructions():
    x, k = tn.placeholder((tn.size("n"), 8), "int8", "x"), tn.reduce_axis(8)
    total = tn.compute(x.shape[:1], lambda i: tn.reduce("sum", x[i, k] * 3, k), "total")
    y = tn.compute(total.shape, lambda i: tn.select(i % 2 == 0, tn.call("max", total[i], 0), -total[i]) / 2.0, "y")
    schedule = tn.Schedule(tn.define("rows", [x, y]))
    row = tn.placeholder(8, "int8", "row")
    out = tn.compute((), lambda: tn.reduce("sum", row[k] * 3, k), "out")
    schedule.declare(
        tn.instruction("add8", [out, row], "*{out} = 0; for (int e = 0; e < 8; e++) *{out} += 3 * {row}[e];")
    )
    schedule.tensorize("k", "add8")
    assert "as add8" in str(schedule)
    data = RNG.integers(-128, 128, (5, 8), "int8")
    sums = data.astype(int).sum(1) * 3
    np.testing.assert_array_equal(tn.compile(schedule)(data), np.where(np.arange(5) % 2, -sums, sums.clip(0)) / 2)
    with pytest.raises(tn.Error, match="already an instruction `add8`"):
        schedule.declare(tn.instruction("add8", [out, row], ";"))


@pytest.mark.parametrize(
    ("dtype", "value"),
    [("float64", 0.1), ("int64", -(2**63)), ("uint64", 2**64 - 1), ("float32", -np.inf), ("bool", 1)],
)
def test_constants_keep_their_values(dtype, value):
    x = tn.placeholder(1, dtype)
    y = tn.compute(2, lambda i: tn.select(i < 1, x[0], tn.expression.as_expr(value).astype(dtype)))
    assert tn.compile(tn.define("constant", [x, y]))(np.zeros(1, dtype))[1] == value


def test_model_with_overlay():
    digits = ROOT / "examples/digits/digits"
    model = tn.load(f"{digits}.tflite", overlays=['schedule "dense*" { unroll(c) }'])
    assert "unroll(c)" in model.show()
    np.testing.assert_array_equal(model(np.load(f"{digits}.input.npy")[0]), np.load(f"{digits}.expected.npy")[0])


class Foreign:
    def __init__(self, array):
        self.array = array

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()


def test_tensors_are_shared(double):
    x, y = np.arange(6, dtype="int32"), np.zeros(6, "int32")
    double(Foreign(x), out=Foreign(y))
    np.testing.assert_array_equal(y, 2 * x)
    np.testing.assert_array_equal(double(x[::-1]), 2 * x[::-1])
    assert double(y, out=y) is y
    np.testing.assert_array_equal(y, 4 * x)
    both = np.arange(7, dtype="int32")
    run = double.bind([both[:6]], [both[1:]])
    for expected in [0, 0, 2, 4, 6, 8, 10], [0, 0, 0, 4, 8, 12, 16]:
        run()
        assert [*both] == expected


@pytest.mark.parametrize(
    ("use", "words"),
    [
        (lambda model, x: model(x.astype("int64")), "must be int32"),
        (lambda model, x: model(x.astype(">i4")), "must be int32"),
        (lambda model, x: model([1] * 6), "not list"),
        (lambda model, x: model(x, x), "inputs once"),
        (lambda model, x: model(z=x), "unknown input `z`"),
        (lambda model, x: model(x, out=np.zeros(12, "int32")[::2]), "dense"),
        (lambda model, x: model(x, out=np.frombuffer(bytes(24), "int32")), "read-only"),
        (lambda model, x: model.show("lowerd"), "did you mean `lowered`"),
        (lambda model, x: tn.compile(DOUBLE, thread=2), "did you mean `threads`"),
        (lambda model, x: tn.compile(DOUBLE, threads="2"), "wrong type"),
        (lambda model, x: tn.compile("model.tflite"), "`load` takes a file"),
        (lambda model, x: tn.Schedule(DOUBLE).unroll(tn.Schedule(DOUBLE).loop("i")), "another schedule"),
    ],
)
def test_bad_arguments(double, use, words):
    with pytest.raises(tn.ArgumentError, match=words):
        use(double, np.zeros(6, "int32"))


def test_refusals_name_the_users_line():
    schedule = tn.Schedule(MATMUL)
    with pytest.raises(tn.Error, match=rf"test_python.py:{sys._getframe().f_lineno + 1}: cannot parallel\(k\)"):
        schedule.parallel("k")
    with pytest.raises(tn.Error, match=rf"test_python.py:{sys._getframe().f_lineno + 2}:\d+: .*`z`"):
        tn.compile("""kernel wrong(x: f32[2]) -> (y: f32[2]) {
          y[i] = z[i]
        }""")


def test_a_missing_function_is_named():
    instruction = """instr twice(y: i32[6], x: i32[6]) { does { y[i] = x[i] * 2 }
      declare "void my_twice(int32_t *, const int32_t *);" emit "my_twice({y}, {x});" }"""
    with pytest.raises(tn.Error, match="my_twice"):
        tn.compile(instruction + DOUBLE + "schedule double { tensorize(i, twice) }")(np.zeros(6, "int32"))


def test_long_calls_let_threads_run_and_stop_on_ctrl_c(double):
    threading.Timer(0.5, os.kill, (os.getpid(), signal.SIGINT)).start()
    start = time.monotonic()
    with pytest.raises(KeyboardInterrupt):
        double.bench(seconds=600)
    assert time.monotonic() - start < 300
    double.verify()


def test_documented_examples(tmp_path, monkeypatch):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    monkeypatch.chdir(tmp_path)
    exec("".join(re.findall(r"^```python\n(.*?)^```$", (ROOT / "docs/python.md").read_text(), re.M | re.S)), {})
    assert (tmp_path / "out/digits.c").exists()


def test_command():
    environment = {**os.environ, "PYTHONPATH": str(ROOT / "python")}
    printed = subprocess.check_output([sys.executable, "-m", "tenon", "--version"], env=environment, text=True)
    assert tn.version() in printed
    assert "host" in tn.targets()


def test_a_position_outside_its_tensor_raises():
    model = tn.compile("kernel pick(table: f32[3], at: i32[2]) -> (y: f32[2]) { y[i] = table[at[i]] }")
    table = np.float32([1, 2, 4])
    with pytest.raises(tn.Error, match="outside its tensor"):
        model(table, np.int32([0, 3]))
    assert list(model(table, np.int32([2, 0]))) == [4, 1]
