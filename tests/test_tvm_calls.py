"""What tenon.tvm must not ignore: shared arrays, a block's own order, VTA's design, and the kind of file asked for."""

import ctypes
import functools
import json

import numpy as np
import pytest
from test_accelerators import VTA

from tenon import tvm
from tenon.tvm import relay, te, tir, vta
from tenon.tvm.script import from_source

SHIFT = """
@T.prim_func
def shift(a: T.Buffer((9,), "int32"), b: T.Buffer((9,), "int32")):
    T.func_attr({})
    b[0] = a[0]
    for i in range(8):
        b[i + 1] = a[i] + 1
"""


@pytest.mark.parametrize("attrs", ["{}", '{"tir.noalias": False}', '{"tir.noalias": T.bool(True)}'])
def test_one_array_twice(attrs, tmp_path):
    data = np.arange(9, dtype="int32") * 10
    copied, chained = [0, *data[:-1] + 1], range(9)
    tvm.build(from_source(SHIFT.replace("{}", attrs))).save(tmp_path / "shift.o")
    module = tvm.runtime.load_module(tmp_path / "shift.o")
    a, b = tvm.nd.array(data), tvm.nd.array(data)
    module(a, b)
    module(a, a)
    assert [*b.numpy()] == copied
    assert [*a.numpy()] == [*(copied if "True" in attrs else chained)]


def test_other_overlaps_are_refused():
    data = np.zeros(10, "int32")
    with pytest.raises(tvm.TVMError, match="`a` overlaps a part of `b`"):
        tvm.build(from_source(SHIFT))(data[:9], data[1:])
    x, k = te.placeholder((4, 4), name="x"), te.reduce_axis((0, 4))
    y = te.compute((4, 4), lambda i, j: te.sum(x[i, k] * x[k, j], k), "y")
    with tvm.transform.PassContext(config={"tir.noalias": False}):
        square = tvm.build(te.create_schedule(y.op), [x, y])
    with pytest.raises(tvm.TVMError, match="would overwrite its own terms"):
        square(*[tvm.nd.empty((4, 4))] * 2)


BLOCK = """
@T.prim_func
def f(A: T.Buffer((4, 4), "int32"), B: T.Buffer((4, 4), "int32"), C: T.Buffer((4,), "int32")):
    for i, k in T.grid(4, 4):
        with T.block("sum"):
            vi, vk = T.axis.remap("SR", [i, k])
            READS
"""
INIT = "\n            with T.init():\n                C[vi] = 0\n            C[vi] = C[vi] + A[vi, vk] * B[vi, vk]"


@pytest.mark.parametrize(
    ("body", "order"),
    [
        ("T.reads(B[vi, vk], A[vi, vk])" + INIT, "BA"),
        ("T.reads([C[vi], B[vi, vk], A[vi, vk]])" + INIT, "CBA"),
        (INIT, "AB"),
        ("C[vi] = B[vi, vk] * A[vi, vk] + C[vi]", "BAC"),
    ],
    ids=["declared", "with-result", "derived", "update"],
)
def test_reads_are_numbered_as_in_tvm(body, order):
    sch = tir.Schedule(from_source(BLOCK.replace("READS", body)))
    for name in "BA":
        sch = tir.Schedule(sch.mod)
        assert sch.get(sch.cache_read("sum", order.index(name), "local")).name_hint == f"{name}_local"
    assert "".join(region.buffer.name[0] for region in sch.get(sch.get_block("sum")).reads) == order


def test_vta_hw_path_has_the_design(tmp_path, monkeypatch):
    monkeypatch.setenv("VTA_HW_PATH", str(tmp_path))
    with pytest.raises(tvm.TVMError, match="config/vta_config"):
        vta.get_env()
    (tmp_path / "config").mkdir()
    design = VTA | {"LOG_BATCH": 1, "LOG_BLOCK": 5.0, "LOG_INP_BUFF_SIZE": 16}
    (tmp_path / "config/vta_config.json").write_text(json.dumps(design))
    env = vta.get_env()
    assert (env.BATCH, env.BLOCK_OUT, env.INP_BUFF_SIZE, env.ACC_ELEM_BYTES) == (2, 32, 1 << 16, 256)
    x = te.placeholder((3, env.BATCH, env.BLOCK_OUT), "int32", "x")
    held = te.compute(x.shape, lambda *i: x(*i), "held")
    shifted = te.compute(x.shape, lambda *i: held(*i) >> 2, "shifted")
    y = te.compute(x.shape, lambda *i: shifted(*i).astype("int8"), "y")
    s = te.create_schedule(y.op)
    for tensor, pragma in (held, env.dma_copy), (shifted, env.alu):
        s[tensor].set_scope(env.acc_scope)
        s[tensor].pragma(tensor.op.axis[0], pragma)
    module, data = vta.build(s, [x, y], env.target), np.arange(192, dtype="int32").reshape(3, 2, 32)
    assert "VTA_LOG_BATCH != 1 || VTA_LOG_BLOCK != 5" in module.get_source()
    module(data, result := np.empty(data.shape, "int8"))
    np.testing.assert_array_equal(result, data >> 2)
    with pytest.raises(tvm.NotCoveredError, match="VTA_HW_PATH"):
        vta.build(s, [x, y], f"vta:{tmp_path}/config/vta_config.json")


def adding(number, length=8):
    x = te.placeholder((length,), "int32", "x")
    y = te.compute(x.shape, lambda i: x[i] + number, "y")
    return tvm.lower(te.create_schedule(y.op), [x, y], f"add{number}")


def test_objects_and_libraries_are_real(tenon):
    module = tvm.build([adding(1), adding(2)], target="c")
    files = [tenon.folder / name for name in ("m.o", "m.so", "m.tar", "again.so")]
    module.save(files[0])
    for file in files[1:3]:
        module.export_library(file)
    tvm.contrib.cc.create_shared(files[3], [files[0]])
    tenon.tool("cc", "-shared", "m.o", "-o", "linked.so")
    assert tenon.tool("tar", "tf", "m.tar") == "lib0.o\n"
    for number in 1, 2:
        for name in "m.so", "again.so", "linked.so":
            x, y = (ctypes.c_int32 * 8)(*range(8)), (ctypes.c_int32 * 8)()
            assert ctypes.CDLL(tenon.folder / name)[f"add{number}_run"](x, y, None) == 0
            assert [*y] == [*range(number, number + 8)]
    for file in files[::2]:
        tvm.runtime.load_module(file)["add2"](np.ones(8, "int32"), y := np.empty(8, "int32"))
        assert [*y] == [3] * 8
    with pytest.raises(tvm.NotCoveredError, match="the format `ll`"):
        module.save(tenon.folder / "m.ll")


@pytest.mark.parametrize("host", [False, True])
def test_an_object_is_for_the_targets_cpu(tenon, host):
    target = tvm.target.Target("c", host="c -mcpu=cortex-m4") if host else "c -mcpu=cortex-m4"
    tvm.build(adding(1), target=target).save(tenon.folder / "m.o")
    assert " T add1_run" in tenon.tool("arm-none-eabi-nm", "m.o")
    assert "v7E-M" in tenon.tool("arm-none-eabi-readelf", "-A", "m.o")


def test_symbolic_sizes_and_older_files_still_load(tmp_path):
    module = tvm.build(adding(1, te.var("n")))
    with pytest.warns(UserWarning, match="saved for load_module alone"):
        module.save(tmp_path / "new.o")
    saved = module.as_json()
    del saved["functions"]["add1"]["attrs"]
    what = "A module saved by tenon.tvm; load it with tvm.runtime.load_module"
    (tmp_path / "old.o").write_text(json.dumps({"what": what, **saved}))
    for name in "new.o", "old.o":
        tvm.runtime.load_module(tmp_path / name)(np.ones(3, "int32"), y := np.empty(3, "int32"))
        assert [*y] == [2] * 3


def test_averages_of_bytes_do_not_wrap_and_take_clips():
    data = np.random.default_rng(0).integers(60, 128, (1, 2, 12, 12)).astype("int8") * np.int8([1, -1])[:, None, None]
    x, at = relay.var("x", shape=data.shape, dtype="int8"), relay.var("at", shape=(3,), dtype="int32")
    results = [relay.nn.avg_pool2d(x, (2, 2), (2, 2)), relay.nn.global_avg_pool2d(x), relay.mean(x, 3)]
    function = relay.Function([x, at], relay.Tuple([*results, relay.take(x, at, 3)]))
    actual = relay.create_executor().evaluate(function)(data, positions := np.int32([-5, 3, 99]))
    means = data.reshape(1, 2, 6, 2, 6, 2).mean((3, 5)), data.mean((2, 3), keepdims=True), data.mean(3)
    for result, expected in zip(actual, [*map(np.trunc, means), data.take(positions, 3, mode="clip")], strict=True):
        assert result.dtype == "int8"
        np.testing.assert_array_equal(result.numpy(), expected)


DIVIDE = """
@T.prim_func
def divide(A: T.Buffer((2,), "int32"), B: T.Buffer((2,), "int32")):
    for i in range(2):
        assert A[i] != 0
        B[i] = 12 // A[i]
"""


def test_an_assertion_holds_in_the_printed_script_too():
    divide = from_source(DIVIDE)
    for function in divide, from_source(divide.script()):
        built, result = tvm.build(function, target="c"), tvm.nd.empty((2,), "int32")
        built(tvm.nd.array(np.int32([3, 4])), result)
        assert list(result.numpy()) == [4, 3]
        with pytest.raises(tvm.TVMError, match="assertion is false"):
            built(tvm.nd.array(np.int32([3, 0])), result)


def test_positions_stay_checked_in_place_and_after_tuning(tmp_path):
    function = from_source(DIVIDE.replace("assert A[i] != 0", "pass").replace("12 // A[i]", "A[A[i]]"))
    schedule = tir.Schedule(function)
    schedule.unroll(*schedule.get_loops("B"))
    tuned = tvm.meta_schedule.compile_tir(tvm.meta_schedule.tune_tir(schedule.mod, "c", tmp_path, 0), schedule.mod, "c")
    both, other = (tvm.nd.array(np.int32([0, 2])) for _ in range(2))
    for mod, result, message in (
        (function, both, "outside"),
        (schedule.mod, both, "overlap"),
        (tuned.mod, other, "outside"),
    ):
        with pytest.raises(tvm.TVMError, match=message):
            tvm.build(mod, target="c")(both, result)


@pytest.mark.parametrize("is_scheduled", [False, True])
def test_positions_stay_checked_in_printed_kernels(is_scheduled):
    schedule = tir.Schedule(from_source(DIVIDE.replace("assert A[i] != 0", "pass").replace("12 // A[i]", "A[A[i]]")))
    if is_scheduled:
        schedule.unroll(*schedule.get_loops("B"))
    function = schedule.mod["main"]
    for printed in from_source(function.script()), function.with_kernel(str(function.schedule())):
        built, result = tvm.build(printed, target="c"), tvm.nd.empty((2,), "int32")
        built(tvm.nd.array(np.int32([1, 0])), result)
        assert list(result.numpy()) == [0, 1]
        with pytest.raises(tvm.TVMError, match="outside"):
            built(tvm.nd.array(np.int32([0, 2])), result)


@pytest.mark.parametrize("name", ["mine.c", "mine.o", "mine.so", "mine.tar", "mlf.tar"])
def test_saving_replaces_only_what_was_saved(name, tmp_path):
    module, path = tvm.build(from_source(DIVIDE), target="c"), tmp_path / name
    save = functools.partial(tvm.micro.export_model_library_format, module) if "mlf" in name else module.export_library
    path.touch(0o600)
    save(path)
    save(path)
    assert path.stat().st_size and path.stat().st_mode & 0o777 == 0o600
    for content in [b"int mine;\n", *([b"int mine;\n" + path.read_bytes()] if name == "mine.c" else [])]:
        path.write_bytes(content)
        with pytest.raises(tvm.TVMError, match="will not replace"):
            save(path)
        assert path.read_bytes() == content
