"""MetaSchedule: a kernel by the rules, a kernel in a space of its own, and a graph."""

import tempfile

import numpy as np
import tvm
from tvm import meta_schedule as ms
from tvm import relay, te
from tvm.contrib import graph_executor

target = tvm.target.Target("llvm --num-cores=1")
random = np.random.default_rng(0)
a, b = (random.integers(-9, 9, shape).astype("float32") for shape in ((8, 12), (12, 32)))

left, right = te.placeholder(a.shape, name="A"), te.placeholder(b.shape, name="B")
k = te.reduce_axis((0, 12), name="k")
product = te.compute((8, 32), lambda i, j: te.sum(left[i, k] * right[k, j], axis=k), name="C")
matmul = te.create_prim_func([left, right, product])


def space(sch):
    i, j, k = sch.get_loops(sch.get_block("C"))
    outer, inner = sch.split(j, sch.sample_perfect_tile(j, n=2, max_innermost_factor=8))
    sch.reorder(i, outer, k, inner)
    sch.vectorize(inner)
    sch.annotate(i, "pragma_auto_unroll_max_step", sch.sample_categorical([0, 16], [0.5, 0.5]))


for how in "post-order-apply", ms.space_generator.ScheduleFn(space):
    with tempfile.TemporaryDirectory() as work_dir:
        ms.tune_tir(mod=matmul, target=target, work_dir=work_dir, max_trials_global=1, num_trials_per_iter=1, space=how)
        database = ms.database.JSONDatabase(work_dir=work_dir)
        assert len(database) == 2
        sch = ms.tir_integration.compile_tir(database, matmul, target)
    assert "vectorize" in str(sch.trace) and ("j_0, j_1 = split" in str(sch.trace)) == (how != "post-order-apply")
    result = tvm.nd.empty((8, 32))
    tvm.build(sch.mod, target=target)(tvm.nd.array(a), tvm.nd.array(b), result)
    np.testing.assert_array_equal(result.numpy(), a @ b)

x, w = relay.var("x", shape=a.shape), relay.var("w", shape=b.T.shape)
mod, params = tvm.IRModule.from_expr(relay.Function([x, w], relay.nn.relu(relay.nn.dense(x, w)))), {"w": b.T}
with tempfile.TemporaryDirectory() as work_dir:
    database = ms.relay_integration.tune_relay(mod, params, target, work_dir, max_trials_global=1)
    lib = ms.relay_integration.compile_relay(database, mod, target, params)
module = graph_executor.GraphModule(lib["default"](tvm.cpu()))
module.run(x=a)
np.testing.assert_array_equal(module.get_output(0).numpy(), np.maximum(a @ b, 0))
print("ok")
