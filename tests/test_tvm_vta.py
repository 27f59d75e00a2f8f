"""The `vta` package: designs, packed operators, whole graphs, and objects for a board's CPU."""

import warnings

import numpy as np
import pytest

from tenon import tvm
from tenon.tvm import relay, te, topi, vta

RNG = np.random.default_rng(0)
MAIN = """
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
int32_t gemm_run(const void *x, const void *w, void *y, void *workspace);
int main(void) {
    static int8_t x[%d], w[%d], y[%d];
    FILE *file = fopen("operands", "rb");
    if (!fread(x, sizeof x, 1, file) || !fread(w, sizeof w, 1, file) || gemm_run(x, w, y, aligned_alloc(256, 1 << 16)))
        return 1;
    for (size_t i = 0; i < sizeof y; i++)
        printf("%%d ", y[i]);
}
"""


def product(env, tensorizes=True):
    x = te.placeholder((2, 3, env.BATCH, env.BLOCK_IN), env.inp_dtype, "x")
    w = te.placeholder((4, 3, env.BLOCK_OUT, env.BLOCK_IN), env.wgt_dtype, "w")
    total = vta.top.dense_packed(x, w)
    y = topi.cast(total, env.out_dtype)
    s, (tile, lane) = te.create_schedule(y.op), total.op.reduce_axis
    s[total].set_scope(env.acc_scope)
    for tensor, scope in (x, env.inp_scope), (w, env.wgt_scope):
        staged = s.cache_read(tensor, scope, [total])
        s[staged].compute_at(s[total], tile)
        s[staged].pragma(staged.op.axis[0], env.dma_copy)
    s[y].pragma(y.op.axis[0], env.dma_copy)
    s[total].reorder(tile, *total.op.axis, lane)
    if tensorizes:
        s[total].tensorize(total.op.axis[2], env.gemm)
    xs, ws = (RNG.integers(-128, 128, tensor.shape, "int8") for tensor in (x, w))
    return s, [x, w, y], [xs, ws], np.einsum("rtbl,ctol->rcbo", xs, ws, dtype=int).astype("int8")


def check(module, inputs, expected):
    vta.testing.simulator.clear_stats()
    module(*inputs, result := np.empty_like(expected))
    np.testing.assert_array_equal(result, expected)
    assert vta.testing.simulator.stats()["gemm_counter"]


def test_an_object_for_a_pynq_links_with_the_runtime(tenon):
    with vta.Environment(vta.get_env().cfg_dict | {"TARGET": "pynq"}) as env:
        s, tensors, inputs, expected = product(env)
        module = vta.build(s, tensors, tvm.target.Target("ext_dev", host=env.target_host), name="gemm")
        module.save(tenon.folder / "gemm.o")
        module.export_library(tenon.folder / "gemm.so")
        module.model().build(tenon.folder)
    assert " U VTALoadBuffer2D" in tenon.tool("arm-linux-gnueabihf-nm", "-D", "gemm.so")
    (tenon.folder / "operands").write_bytes(b"".join(array.tobytes() for array in inputs))
    tenon.write("main.c", MAIN % (*(array.size for array in inputs), expected.size))
    runtime = [path for part in ("runtime", "simulator") for path in tenon.folder.glob(f"runtime/vta/{part}/*.c")]
    tenon.tool("arm-linux-gnueabihf-gcc", "-static", "-Iruntime", "-Iruntime/vta/include", "main.c", "gemm.o", *runtime)
    assert [*map(int, tenon.tool("qemu-arm", "a.out").split())] == [*expected.flat]


def test_a_cpus_library_is_for_its_triple(tenon):
    y = relay.nn.relu(relay.var("x", shape=(4,)))
    relay.build(y, "llvm -mtriple=armv7l-linux-gnueabihf").export_library(tenon.folder / "triple.so")
    compiler = tvm.contrib.cc.cross_compiler("arm-linux-gnueabihf-gcc", ["-marm"])
    relay.build(y, "c").export_library(tenon.folder / "named.so", compiler)
    tvm.contrib.cc.create_shared(tenon.folder / "again.so", [tenon.folder / "triple.so"])
    for name in "triple.so", "named.so", "again.so":
        assert "v7" in tenon.tool("arm-linux-gnueabihf-readelf", "-A", name)


def test_an_environment_holds_for_its_builds_and_their_files(tmp_path):
    with vta.Environment(vta.get_env().cfg_dict | {"LOG_BATCH": 1}):
        s, tensors, inputs, expected = product(vta.get_env())
        vta.build(s, tensors, "ext_dev").save(tmp_path / "gemm.o")
    assert (vta.get_env().BATCH, expected.shape[2]) == (1, 2)
    check(tvm.runtime.load_module(tmp_path / "gemm.o"), inputs, expected)
    with pytest.raises(tvm.TVMError, match="LOG_BLOCK must be"):
        vta.Environment(vta.get_env().cfg_dict | {"LOG_BLOCK": 9})


def test_only_a_finished_schedule_warns_of_plain_lowering():
    with warnings.catch_warnings(action="error"):
        tvm.lower(*product(vta.get_env(), tensorizes=False)[:2])
    with pytest.warns(UserWarning, match="skips nothing"):
        s, tensors, inputs, expected = product(vta.get_env().mock)
    with pytest.warns(UserWarning, match="use vta.lower"):
        tvm.lower(s, tensors)
    check(vta.build(s, tensors, "ext_dev"), inputs, expected)


IMAGE, FILTERS = (RNG.integers(-128, 128, shape, "int8") for shape in ((1, 32, 5, 6), (32, 32, 3, 3)))


def layer(filters):
    return (topi.testing.conv2d_nchw_python(IMAGE.astype(int), filters, (2, 1), 1) >> 11).clip(0, 127).astype("int8")


@pytest.mark.parametrize("groups", [1, 2])
def test_packed_convolution(groups):
    def packed(array):
        rows, columns = (min(size, 16) for size in array.shape[:2])
        return (
            array.reshape(-1, rows, array.shape[1] // 16, columns, *array.shape[2:]).transpose(0, 2, 4, 5, 1, 3).copy()
        )

    blocks = np.kron(np.eye(groups, dtype="int8"), np.ones((32 // groups,) * 2, "int8"))[..., None, None]
    inputs = [packed(IMAGE), packed(FILTERS[blocks[..., 0, 0] == 1].reshape(32, -1, 3, 3))]
    x, w = (te.placeholder(array.shape, "int8") for array in inputs)
    total = vta.top.group_conv2d_packed(x, w, (2, 1), 1, (1, 1), groups, "int32")
    y = topi.cast(topi.clip(topi.right_shift(total, 11), 0, 127), "int8")
    module = vta.build(vta.top.schedule_group_conv2d_packed([y]), [x, w, y], "ext_dev")
    check(module, inputs, packed(layer(FILTERS * blocks)))


def test_a_packed_graph_runs_on_the_device():
    x, env = relay.var("x", shape=IMAGE.shape, dtype="int8"), vta.get_env()
    total = relay.nn.conv2d(x, relay.const(FILTERS), (2, 1), 1, out_dtype="int32")
    y = relay.clip(relay.right_shift(total, relay.const(11)), 0, 127).astype("int8")
    packed = vta.top.graph_pack(relay.Function([x], y), env.BATCH, env.BLOCK_OUT, env.WGT_WIDTH, start_name=None)
    run = relay.create_executor("graph", target=env.target).evaluate(packed)
    check(lambda image, result: np.copyto(result, run(image).numpy()), [IMAGE], layer(FILTERS))
    with pytest.raises(tvm.TVMError, match=r"those of the design: \(1, 16, 8\)"):
        vta.top.graph_pack(packed, 2, 16, 8)
