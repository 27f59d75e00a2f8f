"""tir.Schedule's primitives for accelerators, its traces, and what it prints."""

import json

import numpy as np
import pytest

from tenon import tvm
from tenon.tvm import te, tir

A = np.arange(6 * 10, dtype="float32").reshape(6, 10) % 7
B = np.arange(10 * 12, dtype="float32").reshape(10, 12) % 5
ARGMAX = """
@T.prim_func
def main(x: T.Buffer((6, 10), "float32"), at: T.Buffer((6,), "int32"), best: T.Buffer((6,), "float32")):
    for i, k in T.grid(6, 10):
        with T.block("argmax"):
            vi, vk = T.axis.remap("SR", [i, k])
            with T.init():
                at[vi] = -1
                best[vi] = T.min_value("float32")
            new_at: T.int32 = T.Select(best[vi] >= x[vi, vk], at[vi], vk)
            new_best: T.float32 = T.Select(best[vi] >= x[vi, vk], best[vi], x[vi, vk])
            at[vi] = new_at
            best[vi] = new_best
"""


def matmul():
    a, b, k = te.placeholder(A.shape, name="a"), te.placeholder(B.shape, name="b"), te.reduce_axis((0, 10), "k")
    return te.create_prim_func([a, b, te.compute((6, 12), lambda i, j: te.sum(a[i, k] * b[k, j], k), name="c")])


def run(sch, inputs, *outputs):
    results = [tvm.nd.empty(*output) for output in outputs]
    tvm.build(sch.mod, target="c")(*map(tvm.nd.array, inputs), *results)
    return [result.numpy() for result in results]


def for_an_accelerator(sch):
    sch.pad_einsum("c", [1, 8, 4])
    sch.decompose_padding("b_pad", sch.get_loops("b_pad")[0])
    sch.reorder_block_iter_var("c", [1, 0, 2])
    sch.transform_block_layout("c", lambda j, i, k: (j, i, k))
    sch.reindex_cache_write("c", 0, "local", lambda j, i, k: (i, j))
    j, i, _ = sch.get_loops("c")
    assert sch.get(j).extent == 16
    sch.compute_at(sch.cache_read("c", 1, "local"), j)
    sch.annotate(j, "software_pipeline_stage", [0, 1])
    sch.annotate(j, "software_pipeline_order", [1, 0])
    outer, _ = sch.split(i, sch.sample_perfect_tile(i, 2, decision=[2, 3]))
    sch.bind(outer, "threadIdx.x")
    sch.blockize([sch.get_block("a_pad"), sch.get_block("b_pad")])


def test_a_trace_prints_saves_and_replays():
    sch, from_json, from_python, resampled = (tir.Schedule(matmul()) for _ in range(4))
    for_an_accelerator(sch)
    script = sch.mod.script()
    assert 'T.thread_binding(2, thread="threadIdx.x")' in script and "in range(17)" in script
    np.testing.assert_array_equal(run(sch, [A, B], [(6, 12)])[0], A @ B)

    assert '  b0 = sch.get_block(name="c", func_name="main")\n  sch.pad_einsum(block=b0, padding=[1' in str(sch.trace)
    tir.schedule.Trace.apply_json_to_schedule(json.loads(json.dumps(sch.trace.as_json())), from_json)
    exec("\n".join(sch.trace.as_python()), {"sch": from_python})
    assert from_json.mod.script() == from_python.mod.script() == script

    (sample,) = sch.trace.decisions
    sch.trace.with_decision(sample, [3, 2], remove_postproc=True).apply_to_schedule(resampled, remove_postproc=False)
    assert "T.thread_binding(3, " in resampled.mod.script()


def test_a_parameter_s_layout_changes_the_signature():
    sch = tir.Schedule(matmul())
    i, _, _ = sch.get_loops("c")
    sch.transform_layout("c", "b", lambda k, j: (j // 4, k, j % 4))
    sch.transform_layout("c", ("write", 0), lambda i, j: (i // 4, tir.IndexMap.AXIS_SEPARATOR, j, i % 4), pad_value=9)
    sch.unroll(i)
    expected = np.pad(A @ B, [(0, 2), (0, 0)], constant_values=9).reshape(2, 4, 12).transpose(0, 2, 1)
    packed = np.ascontiguousarray(B.reshape(10, 3, 4).transpose(1, 0, 2))
    np.testing.assert_array_equal(run(sch, [A, packed], [(2, 12, 4)])[0], expected)
    with pytest.raises(tvm.TVMError, match="in the same place"):
        sch.transform_layout("c", "a", lambda i, k: (i + k,))


def test_an_argmax_keeps_its_name_and_its_first_maximum():
    sch = tir.Schedule(tvm.script.from_source(ARGMAX))
    partial = sch.rfactor(sch.split(sch.get_loops("argmax")[1], [None, 4])[1], 1)
    assert sch.get(partial).name_hint == "argmax_rf" and len(sch.get_loops("argmax")) == 2
    sch.vectorize(sch.get_loops(partial)[-1])
    at, best = run(sch, [A], [(6,), "int32"], [(6,)])
    np.testing.assert_array_equal(at, A.argmax(1))
    np.testing.assert_array_equal(best, A.max(1))


@pytest.mark.parametrize(
    ("old", "new", "reason"),
    [
        ("x[vi, vk]", "x[vi, vk + 1]", "out of bounds"),
        ("    for i, k", "    at = T.alloc_buffer(1, 'int4')\n    for i, k", "only constants can have 4 bits"),
    ],
)
def test_a_function_is_refused_where_it_is_used(old, new, reason):
    function = tvm.script.from_source(ARGMAX.replace(old, new))
    with pytest.raises(tvm.TVMError, match=reason):
        tvm.build(function)


def test_a_reducer_with_two_results_is_one_block():
    x = te.placeholder(A.shape, name="x")
    sch = tir.Schedule(te.create_prim_func([x, tvm.topi.argmax(x, axis=1)]))
    sch.rfactor(sch.split(sch.get_loops("x_red_temp")[1], [None, 4])[1], 1)
    np.testing.assert_array_equal(run(sch, [A], [(6,), "int32"])[0], A.argmax(1))


def test_a_block_of_several_stores_keeps_its_name_beside_another():
    sch = tir.Schedule(
        tvm.script.from_source(ARGMAX + '        with T.block("last"):\n            at[i] = at[i] * 1\n')
    )
    assert [sch.get(block).name_hint for block in sch.get_child_blocks("root")] == ["argmax", "last"]
    np.testing.assert_array_equal(run(sch, [A], [(6,), "int32"], [(6,)])[0], A.argmax(1))


def test_a_function_without_outputs_is_scheduled_but_not_built():
    text = "@T.prim_func\ndef main():\n    t = T.alloc_buffer(8)\n    for i in range(8):\n        t[i] = T.float32(1)\n"
    sch = tir.Schedule(tvm.script.from_source(text))
    sch.split(sch.get_loops("t")[0], [2, 4])
    assert "T.grid(2, 4)" in sch.mod.script()
    with pytest.raises(tvm.TVMError, match="writes none of its parameters"):
        run(sch, [])


def test_a_tensorized_loop_prints_as_its_call():
    def doubled(count):
        x = te.placeholder((count,), name="x")
        return x, te.compute((count,), lambda i: x[i] * 2, name="y")

    def call(ins, outs):
        return tir.call_extern("int32", "twice", 4, outs[0].access_ptr("w"), ins[0].access_ptr("r"))

    x, y = doubled(10)
    s = te.create_schedule(y.op)
    outer, inner = s[y].split(y.op.axis[0], 4)
    s[y].tensorize(inner, te.decl_tensor_intrin(doubled(4)[1].op, call))
    s[y].pragma(outer, "import_c", "int twice(int n, float *y, float *x) { while (n--) y[n] = x[n] * 2; return 0; }")
    script = tvm.lower(s, [x, y]).script()
    assert 'T.call_extern("int32", "twice", 4, T.tvm_access_ptr(T.type_annotation("float32"), y.data, ' in script
    assert "{y}" not in script and "# tensorized" not in script
