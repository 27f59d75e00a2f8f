"""TVMScript files, through the command line."""

import textwrap

import numpy as np
import pytest

RNG = np.random.default_rng(0)
FLOATS = 'A: T.Buffer((8,), "float32"), B: T.Buffer((8,), "float32")'


def function(parameters, body, name="main"):
    return f"@T.prim_func\ndef {name}({parameters}):\n" + textwrap.indent(textwrap.dedent(body).strip(), "    ") + "\n"


def run(tenon, text, inputs, *options, **more):
    return tenon.run(tenon.write("kernel.py", text), inputs, "--target", "c", *options, **more)


def shown(tenon, text, *options):
    return tenon("show", tenon.write("kernel.py", text), "--stage", "graph", *options).stdout


def integers(shape, dtype="int8"):
    return RNG.integers(-128, 128, shape).astype(dtype)


MATMUL = """\
# from tvm.script import ir as I
# from tvm.script import tir as T

@I.ir_module
class Module:
    @T.prim_func
    def main(x: T.Buffer((T.int64(5), T.int64(7)), "int8"), y: T.Buffer((T.int64(5), T.int64(2)), "int32")):
        T.func_attr({"global_symbol": "main", "tir.noalias": T.bool(True)})
        # with T.block("root"):
        stored = T.allocate_const([1, -2, 3, -4, 5, -6, 7, -8, 9, -10, 11, -12, 13, -128], "int8", [7, 2])
        for k_0, i, j, k_1 in T.grid(2, T.int64(5), T.int64(2), 4):
            with T.block("product"):
                vi, vj = T.axis.remap("SS", [i, j])
                vk = T.axis.reduce(T.int64(7), k_0 * 4 + k_1)
                T.where(k_0 * 4 + k_1 < T.int64(7))
                w = T.Buffer((7, 2), "int8", data=stored)
                T.reads(x[vi, vk], w[vk, vj])
                T.writes(y[vi, vj])
                with T.init():
                    y[vi, vj] = 0
                y[vi, vj] = y[vi, vj] + T.Cast("int32", x[vi, vk]) * T.Cast("int32", w[vk, vj])
"""
WEIGHTS = np.array([1, -2, 3, -4, 5, -6, 7, -8, 9, -10, 11, -12, 13, -128]).reshape(7, 2)


def test_constants_are_built_in_and_the_reduction_can_be_scheduled(tenon):
    x = integers((5, 7))
    overlay = tenon.write("own.tn", "schedule main { reorder(j, k_1, i, k_0) unroll(product.k_1) }")
    np.testing.assert_array_equal(run(tenon, MATMUL, [x], "--with", overlay), x @ WEIGHTS)
    printed = tenon.write("printed.tn", shown(tenon, MATMUL))
    assert "sum[k_0, k_1]" in printed.read_text()
    np.testing.assert_array_equal(tenon.run(printed, [x]), x @ WEIGHTS)


@pytest.mark.parametrize(
    "change",
    [
        lambda text: text.replace("T.block", "T.sblock").replace("T.prim_func", "T.prim_func(s_tir=True)"),
        lambda text: "from tvm.script import tir as X\n" + text.replace("T.", "X."),
        lambda text: text.replace('"int8"', "“int8”").replace('"int32"', "\u2018int32\u2019"),
        lambda text: text.replace("    ", "\t").replace("\n", "\r\n"),
        lambda text: f"```python\n{textwrap.indent(text, '  ')}```\n",
        lambda text: text.replace('T.Cast("int32", x[vi, vk])', 'T.cast(x[vi, vk], dtype="int32")'),
        lambda text: text.replace('T.Cast("int32", x[vi, vk])', 'x[vi, vk].astype("int32")'),
        lambda text: text.replace("w = T.Buffer(", "w = T.buffer_decl(").replace("= y[vi, vj] +", "+="),
        lambda text: text.replace('T.Buffer((T.int64(5), T.int64(7)), "int8")', 'T.Buffer[(5, 7), "int8"]'),
        lambda text: text.replace("(7, 2), ", "shape, ") + "rows, cols = 7, 1 + 1\nshape = (rows, cols)\n",
    ],
)
def test_other_spellings_mean_the_same(tenon, change):
    assert change(MATMUL) != MATMUL
    assert shown(tenon, change(MATMUL)) == shown(tenon, MATMUL)


def test_a_script_is_recognised_by_its_content(tenon):
    assert "product:" in tenon("show", tenon.write("pasted.txt", MATMUL), "--stage", "graph").stdout
    tenon("show", tenon.write("own.py", "# @T.prim_func\nkernel k(a: i8[2]) -> (b: i8[2]) { b[i] = a[i] }"))


def test_entry_and_symbolic_flattened_buffers(tenon):
    transpose = function(
        "a: T.handle, b: T.handle, scale: T.float32",
        """
        m, n = T.int32(), T.int64()
        A = T.match_buffer(a, (m, n), strides=("stride", "stride"), buffer_type="auto")
        B = T.match_buffer(b, (n, m))
        for i, j in T.grid(m, n):
            cse_var_1: T.int64 = j * m
            A_1 = T.Buffer((m * n,), data=A.data)
            B_1 = T.decl_buffer((m * n,), data=B.data)
            B_1[cse_var_1 + i] = A_1[i * A.strides[0] + j * A.strides[1]] * scale
        """,
        "transpose",
    )
    text = function(FLOATS, "B[0:8] = A[0:8]", "copy") + transpose
    assert "--entry: copy, transpose" in tenon("show", tenon.write("two.py", text), status=1).stderr
    assert "B[j, i] = A[i, j] * scale" in shown(tenon, text, "--entry", "transpose")
    a = integers((3, 5), "float32")
    result = run(tenon, text, [a, np.float32(2)], "--entry", "transpose", "--dim", "m=3", "--dim", "n=5")
    np.testing.assert_array_equal(result, 2 * a.T)


def test_vectors_are_read_before_they_are_stored(tenon):
    body = """
        t = T.allocate([2], "float32x4", "global")
        t_1 = T.Buffer((2,), "float32x4", data=t)
        for i in T.unroll(2):
            part: T.float32x4 = A[T.Ramp(i, 2, 4)] * T.Broadcast(T.float32(3), 4)
            t_1[i] = part + T.Cast("float32x4", T.Ramp(0, 1, 4))
        t_2 = T.Buffer((8,), data=t)
        B[0:8] = t_2[0:8]
        B[1:8] = B[0:7]
        B[0:8:4] = T.Broadcast(T.float32("-inf"), 2)
    """
    a = integers(8, "float32")
    expected = (3 * a.reshape(4, 2).T + np.arange(4)).ravel()[[0, 0, 1, 2, 3, 4, 5, 6]]
    expected[::4] = -np.inf
    np.testing.assert_array_equal(run(tenon, function(FLOATS, body), [a]), expected)


def test_integer_functions(tenon):
    body = """
        for i in range(64):
            with T.LetStmt(A[i]) as x:
                B[0, i] = T.q_multiply_shift(x, 1395864320, 31, -3, dtype="int32")
                B[1, i] = T.q_multiply_shift_per_axis(x, 1395864320, 2, 1, 31, T.bool(True), T.bool(True))
                B[2, i] = T.truncmod(x, 7) + T.Div(x, 7) * 10 + x // 7 * 1000 + x % 7 * 100000
                B[3, i] = T.Select(0 <= x < 50, T.ceildiv(x, 3), T.shift_right(x, 2)) + A[T.bitwise_and(i, 7)]
                B[4, i] = A[x % 64]
    """
    a = integers(64, "int32")
    x = a.astype("int64")
    expected = [
        (x * 1395864320 + 2**33) >> 34,
        (x * 4 * 1395864320 + 2**31) >> 32,
        np.fmod(x, 7) + np.trunc(x / 7) * 10 + x // 7 * 1000 + x % 7 * 100000,
        np.where((x >= 0) & (x < 50), -(-x // 3), x >> 2) + x[np.arange(64) & 7],
        x[x % 64],
    ]
    result = run(tenon, function('A: T.Buffer(64, "int32"), B: T.Buffer((5, 64), "int32")', body), [a])
    np.testing.assert_array_equal(result, expected)


def test_real_functions(tenon):
    cases = {
        "T.sigmoid(x)": lambda x: 1 / (1 + np.exp(-x)),
        "T.rsqrt(T.fabs(x))": lambda x: abs(x) ** -0.5,
        "T.log2(x * x) + T.log10(x * x)": lambda x: np.log2(x * x) + np.log10(x * x),
        "T.exp2(x) + T.exp10(x)": lambda x: 2**x + 10**x,
        "T.sinh(x) + 2 * T.cosh(x) + T.tan(x)": lambda x: np.sinh(x) + 2 * np.cosh(x) + np.tan(x),
        "T.trunc(x) + T.fmod(x, 0.4) + x // 0.3": lambda x: np.trunc(x) + np.fmod(x, 0.4) + x // 0.3,
        "T.round(x) + 10 * T.nearbyint(x)": lambda x: np.trunc(x + np.sign(x) / 2) + 10 * np.rint(x),
        'T.max(x, T.min_value("float32")) if T.isfinite(x) else 1 / 2': lambda x: x,
    }
    lines = "".join(f"\n    B[{row}, i] = {text}" for row, text in enumerate(cases))
    text = function(f"A: T.Buffer((4,)), B: T.Buffer(({len(cases)}, 4))", f"for i in range(4):\n    x = A[i]{lines}")
    a = np.array([-2.5, -0.7, 0.5, 1.3], "float32")
    np.testing.assert_allclose(run(tenon, text, [a]), [case(a) for case in cases.values()], rtol=1e-5)


def test_round_follows_the_release(tenon):
    text = function(FLOATS, "B[0:8] = T.round(A[0:8])")
    assert "= round(" in shown(tenon, text)
    assert "= rint(" in shown(tenon, "# from tvm.script import tirx as T\n" + text)


def test_an_init_that_is_not_one_reduction(tenon):
    body = """
        best = T.alloc_buffer((), "float32")
        for k in range(8):
            with T.block("argmax"):
                vk = T.axis.R(8, k)
                with T.init():
                    B[0] = -1
                    best[()] = T.min_value("float32")
                B[0] = T.if_then_else(A[vk] > best[()], vk, B[0])
                best[()] = T.max(best[()], A[vk])
        for k in range(8):
            with T.block("running"):
                vk = T.axis.reduce(8, k)
                with T.init():
                    B[1] = 0
                B[1] += vk
            B[2 + k] = B[1]
        for k in range(8):
            with T.block("restarted"):
                vk = T.axis.reduce(4, k % 4)
                with T.init():
                    B[10] = 0
                B[10] += vk
    """
    a = integers(8, "float32")
    result = run(tenon, function('A: T.Buffer((8,)), B: T.Buffer((11,), "int32")', body), [a])
    np.testing.assert_array_equal(result, [a.argmax(), 28, *np.arange(8).cumsum(), 6])


def test_a_parameter_that_is_updated_is_also_an_input(tenon):
    text = function(FLOATS, "for i in range(1, 8, 2):\n    B[i] += A[i]")
    a, b = integers((2, 8), "float32")
    np.testing.assert_array_equal(run(tenon, text, [a, b]), b + a * (np.arange(8) % 2))


def test_an_iterator_keeps_the_value_that_it_was_bound_to(tenon):
    body = """
        B[0:8] = A[0:8]
        with T.block("moved"):
            v = T.axis.opaque(8, T.Cast("int32", B[0]))
            B[0] = 3
            B[v] = 9
    """
    a = np.full(8, 5, "float32")
    np.testing.assert_array_equal(run(tenon, function(FLOATS, body), [a]), [3, 5, 5, 5, 5, 9, 5, 5])


def test_each_thread_gets_its_own_tile(tenon):
    body = """
        staged = T.alloc_buffer((8,), scope="local")
        for half in T.parallel(2):
            for i in range(4):
                staged[i] = A[half * 4 + i]
            for i in T.vectorized(4):
                B[half * 4 + i] = staged[3 - i]
    """
    assert "    let staged: f32[4]" in shown(tenon, function(FLOATS, body))
    a = integers(8, "float32")
    np.testing.assert_array_equal(run(tenon, function(FLOATS, body), [a]), a.reshape(2, 4)[:, ::-1].ravel())


TILE_SOURCE = """#include <stdint.h>
int32_t twice(int32_t *to, int8_t *from, int32_t to_step, int32_t from_step) {
    for (int e = 0; e < 8; e++) to[e / 4 * to_step + e % 4] = 2 * from[e / 4 * from_step + e % 4];
    return 0;
}"""
TILES = """
    for i, j in T.grid(2, 2):
        with T.block("tile"):
            vi, vj = T.axis.remap("SS", [i, j])
            T.reads(A[vi * 2 : vi * 2 + 2, vj * 4 : vj * 4 + 4])
            T.writes(B[vi * 2 : vi * 2 + 2, vj * 4 : vj * 4 + 4])
            a = T.match_buffer(A[vi * 2 : vi * 2 + 2, vj * 4 : vj * 4 + 4], (2, 4), "int8", strides=("s", 1))
            b = T.match_buffer(B[vi * 2 : vi * 2 + 2, vj * 4 : vj * 4 + 4], (2, 4), "int32", offset_factor=1)
            T.call_extern("int32", "twice", b.access_ptr("w"),
                T.tvm_access_ptr(T.type_annotation("int8"), a.data, a.elem_offset, s * 2, 1), b.strides[0], s)
"""


def test_external_calls_on_regions(tenon):
    parameters = 'A: T.Buffer((4, 8), "int8"), B: T.Buffer((4, 8), "int32")'
    a, link = integers((4, 8)), ("--link", tenon.write("twice.c", TILE_SOURCE))
    expected = 2 * a.astype("int32")
    np.testing.assert_array_equal(run(tenon, function(parameters, TILES), [a], *link), expected)
    assert "not what it computes" in tenon("verify", "kernel.py", *link, status=1).stderr
    imported = function(parameters, f'\n    T.attr(0, "pragma_import_c", {TILE_SOURCE!r}){TILES}')
    printed = tenon.write("printed.tn", shown(tenon, imported))
    np.testing.assert_array_equal(tenon.run(printed, [a]), expected)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (MATMUL.replace("\n", " "), "line breaks of this script seem to have been lost"),
        (" ".join(MATMUL.splitlines()[3:]), "line breaks of this script seem to have been lost"),
        (function(FLOATS, "for i in range(8): for j in range(1): B[i] = A[i]"), "line breaks"),
        (MATMUL.replace("    ", ""), "indentation was lost"),
        (MATMUL.replace("9, -10, 11, -12, 13, -128", "..."), "needs 14 values, but this list has 8; it seems"),
        (MATMUL.replace(", 13, -128", ""), "needs 14 values, but this list has 12"),
        (MATMUL[: MATMUL.index(", 9, -10")], "never closed: the text ends after 8"),
        (MATMUL.replace("-128", "128"), "128 does not fit in i8"),
        (MATMUL + "sch = tvm.tir.Schedule(Module)\n", "kernel.py:22:1: this line would have to be run"),
        (function(FLOATS, "while A[0] > 0:\n    B[0] = 1"), "kernel.py:3:5: `while` is outside the subset"),
        (function(FLOATS, "B[0] = T.popcount(A[0])"), "kernel.py:3:12: `T.popcount` is outside the subset"),
        (function(FLOATS, 'with T.launch_thread("x", 8) as i:\n    B[i] = 0'), "`T.launch_thread` is outside"),
        (function(FLOATS, "B[0:8] = T.int2(0)"), "`T.int2` is outside"),
        (function(FLOATS.replace("32", "8"), "B[0] = 0"), "no type `float8`"),
        (function(FLOATS, "B[0:8] = A[0:4]"), "this has 4 lanes, but the rest of the statement has 8"),
        (function(FLOATS, "for index in range(8):\n    B[indx] = 0"), "did you mean `index`?"),
        (function(FLOATS, "for i in range(8):\n    B[i] = A[i + 1]"), "out of bounds"),
        (function(FLOATS, "x = 0\nfor i in range(8):\n    x = x + 1"), "a variable cannot change"),
        (function(FLOATS, 'C = T.alloc_buffer((8,), scop="local")'), "did you mean `scope`?"),
        (function(FLOATS, 'T.call_extern("int32", "f", B.data)'), "nothing says whether the call reads or writes `B`"),
        (function(FLOATS, 'T.call_extern("int32", "f(); g", B.access_ptr("w"))'), "cannot name a C function"),
        (function(FLOATS, 'C = T.Buffer((8,), "int32", data=A.data)'), "does not reinterpret memory"),
        (function(FLOATS, "B[0] = " + "(" * 999 + "1" + ")" * 999), "nested over 200 deep"),
        (function(FLOATS, "B[0] = " + "(0 < " * 60 + "1" + " < 2)" * 60), "chain of comparisons"),
        ("n = n + 1\n" + function(FLOATS, "B[0] = n"), "in terms of itself"),
        ("@main = primfn(A_1: handle) -> ()", "older text format"),
    ],
    ids=lambda value: value[-30:],
)
def test_refusals(tenon, text, message):
    error = tenon("show", tenon.write("kernel.py", text), status=1).stderr
    assert message in error
    assert error.splitlines()[2].endswith("^")


def test_an_assertion_is_checked_once_it_can_be(tenon):
    body = """
    assert n % 4 == 0, "whole quads"
    for i in range(n):
        assert A[i] != 0
        B[i] = 12 // A[i]
    """
    text = function(
        'A: T.Buffer(("n",), "int32"), B: T.Buffer(("n",), "int32")', "n = T.int32()\n" + textwrap.dedent(body)
    )
    assert list(run(tenon, text, [np.int32([1, 2, 3, 4])], "--dim", "n=4")) == [12, 6, 4, 3]
    np.save(tenon.folder / "zeros.npy", np.zeros(4, np.int32))
    assert "assert" in tenon("run", "kernel.py", "--dim", "n=4", "--input", "zeros.npy", status=1).stderr
    tenon.write("kernel.py", text.replace("assert A[i] != 0", "pass"))
    assert "assertion is false" in tenon("build", "kernel.py", "--dim", "n=6", "-o", "out", status=1).stderr
