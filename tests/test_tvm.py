"""tenon.tvm's kernels and schedules, against NumPy."""

import sys

import numpy as np
import pytest

from tenon import tvm
from tenon.tvm import te, tir, topi
from tenon.tvm.script import ir as I
from tenon.tvm.script import tir as T

RNG = np.random.default_rng(0)
X, W = (RNG.integers(-9, 9, shape).astype("float32") for shape in ((12, 8), (8, 20)))


def call(module, *inputs, shape, dtype="float32"):
    result = tvm.nd.empty(shape, dtype)
    module(*map(tvm.nd.array, inputs), result)
    return result.numpy()


def layer():
    x, w, k = te.placeholder(X.shape, name="X"), te.placeholder(W.shape, name="W"), te.reduce_axis((0, 8), "k")
    twice = te.compute(x.shape, lambda i, j: x[i, j] * 2, "twice")
    y = te.compute((12, 20), lambda i, j: te.sum(twice[i, k] * w[k, j], axis=k), "Y")
    return x, w, twice, y, te.compute(y.shape, lambda i, j: te.max(y[i, j], 0), "Z")


def check_layer(module):
    np.testing.assert_array_equal(call(module, X, W, shape=(12, 20)), np.maximum(2 * X @ W, 0))


def tiles_and_epilogue(sch, i, j, k):
    io, im, ii = sch.split(i, [None, 2, 2])
    jo, ji = sch.split(j, [3, None])
    assert [sch.get(loop).extent for loop in (io, im, ii, jo, ji)] == [3, 2, 2, 3, 7]
    sch.reorder(io, jo, im, k, ii, ji)
    sch.reverse_compute_at("Z", jo)
    sch.compute_at("twice", io)
    assert sch.get(sch.decompose_reduction("Y", k)).name_hint == "Y_init"
    sch.vectorize(sch.get_loops("Y_update")[-1])
    sch.parallel(io)
    sch.annotate(io, "pragma_auto_unroll_max_step", 16)


def copies(sch, i, j, k):
    staged = sch.cache_read("Y", 1, "local")
    assert sch.get_block("W_local") == staged
    sch.compute_at(staged, j)
    assert len(sch.get_loops(staged)) == 3, "a loop of one iteration is dropped"
    sch.reverse_compute_at(sch.cache_write("Y", 0, "global"), i)
    assert [sch.get(block).name_hint for block in sch.get_consumers("Y")] == ["Y_global"]
    sch.compute_inline("twice")


def blocks(sch, i, j, k):
    (jo, ji), (ko, ki) = sch.split(j, [None, 4]), sch.split(k, [None, 4])
    sch.reorder(jo, ko, ji, ki)
    outer = sch.blockize(ji)
    assert (len(sch.get_loops(outer)), len(sch.get_loops("Y"))) == (3, 2)
    init = sch.decompose_reduction(outer, ko)
    sch.unroll(sch.get_loops(sch.get_child_blocks(init)[0])[-1])


def layouts(sch, i, j, k):
    sch.transform_layout("Y", ("read", 0), lambda i, j: (i // 4, j, i % 4))
    sch.storage_align("Y", 0, -2, 16, 1)
    sch.reindex("Y", ("read", 1))


def independent_copy(sch, i, j, k):
    other = sch.copy()
    other.unroll(other.split(k, other.sample_perfect_tile(k, 2, 4))[1])
    assert "unroll" in str(other.trace) and "unroll" not in str(sch.trace)
    sch.loop_partition(sch.fuse(i, j), [100, None])


@pytest.mark.parametrize(
    "steps",
    [
        tiles_and_epilogue,
        copies,
        blocks,
        layouts,
        independent_copy,
        lambda sch, i, j, k: sch.vectorize(sch.get_loops(sch.rfactor(sch.split(k, [2, 4])[1], 0))[-1]),
        lambda sch, i, j, k: (sch.reverse_compute_inline("Z"), sch.read_at(i, "Y", 0, "local")),
    ],
)
def test_tir_schedule(steps):
    x, w, _, _, z = layer()
    sch = tir.Schedule(te.create_prim_func([x, w, z]))
    steps(sch, *sch.get_loops(sch.get_block("Y")))
    check_layer(tvm.build(sch.mod, target="llvm"))
    check_layer(tvm.build(tvm.script.from_source(sch.mod.script()), target="c"))


def test_te_requests_are_replayed_in_tvms_order():
    x, w, twice, y, z = layer()
    s = te.create_schedule(z.op)
    staged = s.cache_read(w, "local", [y])
    inner = s[y].split(y.op.axis[1], 2)[1]
    s[y].parallel(inner)
    s[y].unroll(inner)
    s[y].reorder(y.op.reduce_axis[0], inner)
    s[staged].compute_at(s[y], y.op.reduce_axis[0])
    s[staged].double_buffer()
    s[y].bind(y.op.axis[0], te.thread_axis("threadIdx.x"))
    s[twice].compute_inline()
    io, jo, _, _ = s[z].tile(*z.op.axis, 5, 8)
    s[y].compute_at(s[z], s[z].fuse(io, jo))
    check_layer(tvm.build(s, [x, w, z]))


def test_te_refusal_points_at_the_primitive():
    x, w, _, y, z = layer()
    s = te.create_schedule(z.op)
    s[y].parallel(y.op.reduce_axis[0])
    with pytest.raises(tvm.TVMError, match=rf"test_tvm.py:{sys._getframe().f_lineno - 1}: cannot parallel"):
        tvm.lower(s, [x, w, z])


def test_arguments_in_any_order_and_scalars():
    n, scale, shift = te.var("n"), te.var("scale", "float32"), te.var("shift")
    x = te.placeholder((n,), name="x")
    y = te.compute((n,), lambda i: x[i] * scale + (shift + i), "y")
    result = tvm.nd.empty((8,))
    tvm.build(te.create_schedule(y.op), [y, scale, x, n, shift])(result, 0.5, tvm.nd.array(X[0]), 8, -3)
    np.testing.assert_array_equal(result.numpy(), X[0] / 2 - 3 + np.arange(8))


@pytest.mark.parametrize(
    ("define", "expected"),
    [
        (lambda v, i: v // 3 + v % 3, lambda v, i: v // 3 + v % 3),
        (lambda v, i: te.truncdiv(v, 4) * te.truncmod(v, -5), lambda v, i: np.trunc(v / 4) * np.fmod(v, -5)),
        (lambda v, i: v * 100 + (i << 2 ^ 5), lambda v, i: v * 100 + (i << 2 ^ 5)),
        (lambda v, i: v * v, lambda v, i: (v * v).astype("int8")),
        (
            lambda v, i: te.if_then_else(te.any(v < -9, ~(i != 3)), 1, 2),
            lambda v, i: np.where((v < -9) | (i == 3), 1, 2),
        ),
        (lambda v, i: te.floor(te.sqrt(te.abs(v * 1.0))), lambda v, i: np.floor(np.sqrt(np.abs(v)))),
        (lambda v, i: tir.call_pure_extern("float32", "ceilf", v / 4.0), lambda v, i: np.ceil(v / 4)),
        (lambda v, i: tir.q_multiply_shift(v, 1 << 30, 31, 0), lambda v, i: (v + 1) >> 1),
        (lambda v, i: (v > 0).astype("int8") + sum(i + n for n in range(150)), lambda v, i: (v > 0) + 150 * i + 11175),
    ],
)
def test_expressions(define, expected):
    data = RNG.integers(-128, 128, 40, "int8")
    x = te.placeholder((40,), "int8", "in")
    y = te.compute((40,), lambda i: define(x[i], i), "i")
    result = call(tvm.build(te.create_schedule(y.op), [x, y], "c"), data, shape=40, dtype=y.dtype)
    np.testing.assert_array_equal(result, expected(data.astype(int), np.arange(40)))


def test_extern_with_a_builder():
    def running_maximum(ins, outs):
        builder = tir.ir_builder.create()
        source, result, best = builder.buffer_ptr(ins[0]), builder.buffer_ptr(outs[0]), builder.allocate("float32", 1)
        best[0] = -100
        with builder.for_range(0, X.size) as i:
            with builder.if_scope(source[i] > best[0]):
                best[0] = source[i]
            with builder.else_scope():
                best[0] = best[0] + 0
            result[i] = best[0]
        return builder.get()

    x = te.placeholder(X.shape)
    y = te.extern(X.shape, [x], running_maximum) + x
    result = call(tvm.build(te.create_schedule(y.op), [x, y]), X, shape=X.shape)
    np.testing.assert_array_equal(result, np.maximum.accumulate(X.ravel()).reshape(X.shape) + X)


def test_intrinsic_written_with_a_builder():
    def statements(ins, outs):
        builder = tir.ir_builder.create()
        with builder.for_range(0, 2) as i, builder.for_range(0, 4) as j:
            builder.emit(
                outs[0].vstore((i, j), te.max(ins[0].vload((i, j)) * 2, -100) + ((j - 2) // 3).astype("float32"))
            )
        return builder.get()

    def doubled(shape):
        x = te.placeholder(shape)
        return x, te.compute(shape, lambda i, j: x[i, j] * 2)

    binds = {t: tir.decl_buffer(t.shape, strides=[te.var("step"), 1], offset_factor=1) for t in doubled((2, 4))}
    x, y = doubled(X.shape)
    s = te.create_schedule(y.op)
    s[y].tensorize(s[y].tile(*y.op.axis, 2, 4)[2], te.decl_tensor_intrin([*binds][1].op, statements, binds=binds))
    np.testing.assert_array_equal(call(tvm.build(s, [x, y]), X, shape=X.shape), 2 * X + [-1, -1, 0, 0] * 2)


def test_an_intrinsics_buffers_are_checked():
    x, k = te.placeholder((4, 4)), te.reduce_axis((0, 4))
    op = te.compute((4,), lambda i: te.sum(x[i, k], k)).op

    def calls(ins, outs):
        return [tir.call_extern("void", "sums", ins[0].data, outs[0].data)] * 3

    with pytest.raises(tvm.TVMError, match="sees only its outputs"):
        te.decl_tensor_intrin(op, calls)
    with pytest.raises(tvm.TVMError, match="`wide` must have the type and shape"):
        te.decl_tensor_intrin(op, calls, binds={x: tir.decl_buffer((4, 5), name="wide")})


def test_one_part_of_an_intrinsic_may_import_the_others_c():
    def sums(length):
        x, k = te.placeholder((length,)), te.reduce_axis((0, length))
        return x, te.compute((1,), lambda i: te.sum(x[k], k))

    def parts(ins, outs):
        update = tir.ir_builder.create()
        update.scope_attr(0, "pragma_import_c", "static void clear(void *total) { *(float *)total = 0; }")
        update.emit(outs[0].vstore(0, outs[0][0] + ins[0][0] + ins[0][1]))
        return None, tir.call_extern("int32", "clear", outs[0].data), update.get()

    x, y = sums(8)
    s = te.create_schedule(y.op)
    outer, _ = s[y].split(y.op.reduce_axis[0], 2)
    s[y].reorder(outer, y.op.axis[0])
    s[y].tensorize(y.op.axis[0], te.decl_tensor_intrin(sums(2)[1].op, parts))
    assert call(tvm.build(s, [x, y]), X[0], shape=1) == X[0].sum()


def test_script_sees_the_python_around_it():
    shape, amounts = X.shape, {"step": -1.5}

    @I.ir_module
    class Module:
        @T.prim_func
        def shift(data: T.Buffer(shape, "float32")):
            for i, j in T.grid(shape[0], X.shape[1]):
                with T.block("data"):
                    vi, vj = T.axis.remap("SS", [i, j])
                    data[vi, vj] = data[vi, vj] - amounts["step"]

    array = tvm.nd.array(X)
    tvm.build(Module, target="llvm")["shift"](array)
    np.testing.assert_array_equal(array.numpy(), X + 1.5)


def test_tagged_global_scopes_are_main_memory():
    x, w, _, _, z = layer()
    sch = tir.Schedule(te.create_prim_func([x, w, z]))
    sch.reverse_compute_at(sch.cache_write("Y", 0, "global.accumulator"), sch.get_loops("Y")[0])
    check_layer(tvm.build(sch.mod, target="c"))


@pytest.mark.parametrize("last", [False, True])
def test_topi_finds_positions(last):
    x = te.placeholder(X.shape)
    y = topi.argmax(x, 1, select_last_index=last) + 100 * topi.argmin(x)
    expected = 7 - X[:, ::-1].argmax(1) if last else X.argmax(1)
    result = call(tvm.build(te.create_schedule(y.op), [x, y]), X, shape=12, dtype="int32")
    np.testing.assert_array_equal(result, expected + 100 * X.argmin())


def test_topi_with_a_schedule():
    image, weights = (RNG.integers(-4, 4, shape).astype("float32") for shape in ((1, 3, 9, 8), (4, 3, 3, 2)))
    x, w = te.placeholder(image.shape), te.placeholder(weights.shape)
    y = topi.nn.conv2d_nchw(x, w, 2, "SAME", 1)
    s = te.create_schedule(y.op)
    s[y.op.input_tensors[0]].compute_at(s[y], y.op.axis[2])
    result = call(tvm.build(s, [x, w, y]), image, weights, shape=topi.utils.get_const_tuple(y.shape))
    np.testing.assert_array_equal(result, topi.testing.conv2d_nchw_python(image, weights, 2, "SAME"))


@pytest.mark.parametrize(
    ("use", "words"),
    [
        (lambda s, y: tvm.target.Target("cuda"), '`cuda` is not covered.*"llvm"'),
        (lambda s, y: tvm.target.Target("c -mcpu=cortex-m44"), "cortex-m44"),
        (lambda s, y: tvm.auto_scheduler.SearchTask, "tvm.auto_scheduler is not covered.*tenon tune"),
        (lambda s, y: te.compte, "did you mean `compute`"),
        (lambda s, y: tvm.topi.x86, "topi.x86 is not covered.*nearest is topi.generic"),
        (lambda s, y: tvm.relay.quantize, "relay.quantize is not covered.*nearest is relay.qnn"),
        (lambda s, y: s.create_group, "create_group is not covered.*compute_at"),
        (lambda s, y: s[y].pragma(y.op.axis[0], "debug_skip_region"), "pragma `debug_skip_region`"),
        (lambda s, y: s[y].set_scope("texture"), "scope `texture`"),
        (lambda s, y: s[y].unroll(y.op.axis), "not one loop of `Y`"),
        (lambda s, y: tvm.lower(s, [y]), "`X` is read, but is not among the parameters"),
        (lambda s, y: te.compute((2,), lambda i: 1 if i > 0 else 2), "te.if_then_else"),
        (lambda s, y: tvm.transform.PassContext(config={"tir.disable_vectorise": 1}), "`tir.disable_vectorize`"),
        (lambda s, y: tvm.transform.PassContext(config={"tir.add_lower_pass": [(1, id)]}), "add_lower_pass"),
        (lambda s, y: tvm.relay.backend.Executor("aot", {"unpacked": 1}), "unpacked-api"),
        (lambda s, y: tvm.register_func("my.function", id), "registering `my.function`"),
        (
            lambda s, y: tvm.register_func("tvm.info.mem.local.accumulator")(
                lambda: tvm.ir.make_node("MemoryInfo", unit_bits=32)
            ),
            "`unit_bits` than 512",
        ),
        (lambda s, y: tvm.runtime.load_module(__file__), "did not save"),
    ],
)
def test_refusals(use, words):
    *_, y, z = layer()
    with pytest.raises(tvm.TVMError, match=words):
        use(te.create_schedule(z.op), y)


ROW_FUNCTIONS = """
extern "C" void reverse(const float *from, float *to, int n) { while (n--) *to++ = from[n]; }
static float twice(float x, const char *word) { return word[1] == '{' ? 2 * x : 0; }
"""


@pytest.mark.parametrize("rows", [12, te.var("rows")], ids=["constant", "symbolic"])
def test_extern_calls_c(rows):
    def reversed_rows(width, ins, outs):
        builder = tir.ir_builder.create()
        builder.scope_attr(0, "pragma_import_c", ROW_FUNCTIONS)
        with builder.for_range(0, rows) as i:
            source, result = ins[0].access_ptr("r", offset=8 * i), outs[0].access_ptr("w", offset=8 * i, extent=width)
            builder.emit(tir.call_extern("void", "reverse", source, result, width))
        return builder.get()

    x = te.placeholder((rows, 8))
    y = te.extern(x.shape, [x], lambda *buffers: reversed_rows(8, *buffers)) + 1
    z = te.extern(x.shape, [y], lambda *buffers: reversed_rows(3, *buffers))
    result = call(tvm.build(te.create_schedule(z.op), [x, z]), X, shape=X.shape)
    np.testing.assert_array_equal(result, np.pad(X[:, 5:] + 1, [(0, 0), (0, 5)]))


def test_an_intrinsic_uses_results_of_calls():
    def statements(ins, outs):
        builder = tir.ir_builder.create()
        builder.scope_attr(0, "pragma_import_c", ROW_FUNCTIONS)
        with builder.for_range(0, 4) as i:
            builder.emit(outs[0].vstore(i, tir.call_extern("float32", "twice", te.floor(te.abs(ins[0][i])), '"{i}')))
        return builder.get()

    def doubled(length):
        x = te.placeholder((length,))
        return x, te.compute(x.shape, lambda i: te.floor(te.abs(x[i])) * 2)

    x, y = doubled(8)
    s = te.create_schedule(y.op)
    s[y].tensorize(s[y].split(y.op.axis[0], 4)[1], te.decl_tensor_intrin(doubled(4)[1].op, statements))
    np.testing.assert_array_equal(call(tvm.build(s, [x, y]), X[0] / 2, shape=8), abs(X[0]) // 2 * 2)
