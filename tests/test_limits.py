"""Input past each limit of docs/limits.md is refused within a cap on memory, stack and time; so is a lack of memory."""

import resource
import shutil
import struct
import subprocess
from pathlib import Path

import numpy as np
import onnx_builder
import pytest
from onnx import helper
from tflite_builder import Model

MEGABYTE = 1 << 20
INPUTS = Path(__file__).parent / "fuzz" / "inputs"


def build_capped(tenon, path, *options, target="c", megabytes=1000):
    def set_caps():
        resource.setrlimit(resource.RLIMIT_AS, (int(megabytes * MEGABYTE),) * 2)
        resource.setrlimit(resource.RLIMIT_STACK, (2 * MEGABYTE,) * 2)
        resource.setrlimit(resource.RLIMIT_CPU, (20, 20))

    if b"__asan_init" in tenon.path.read_bytes():
        pytest.skip("ASan needs terabytes of address space")
    command = [tenon.path, "build", path, "-o", "out", "--target", target, *options]
    return subprocess.run(command, cwd=tenon.folder, env=tenon.env, preexec_fn=set_caps, capture_output=True, text=True)


def assert_refused(tenon, path, phrase, *options):
    result = build_capped(tenon, path, *options)
    assert result.returncode == 1
    assert phrase in result.stderr
    assert len(result.stderr) < 100_000


def each(count, pattern, separator="\n"):
    """`#` is the number, and `@` the next."""
    return separator.join(pattern.replace("#", str(i)).replace("@", str(i + 1)) for i in range(count))


def kernel(body, size=8, steps=""):
    return f"kernel k(x: f32[{size}]) -> (y: f32[{size}]) {{\n{body}\n}}\n" + (steps and f"schedule k {{ {steps} }}")


def graph(body, last):
    return f"graph g(t0: f32[8]) -> (t{last}: f32[8]) {{\n{body}\n}}"


def script(body, before=""):
    lines = "".join(f"    {line}\n" for line in body.splitlines())
    return f'{before}\n@T.prim_func\ndef main(x: T.Buffer((8,), "int32"), y: T.Buffer((8,), "int32")):\n{lines}'


def balanced_sum(depth):
    return "x[i]" if depth == 0 else "({0} + {0})".format(balanced_sum(depth - 1))


REDUCTION_BLOCK = """for k in range(8):
    with T.block("b#"):
        v = T.axis.reduce(8, k)
        with T.init():
            y[0] = 0
        y[0] = y[0] + x[v]"""

PAST_A_LIMIT = {
    "rank": (lambda: kernel(f"let t: f32[{each(13, '1', ', ')}]"), "the most is 12"),
    "bytes": (lambda: kernel("y[i] = x[i]", size=1 << 39), "2^40"),
    "layers": (lambda: graph(each(100_001, "t@ = relu(t#)"), 100_001), "at most 100000 layers"),
    "edges": (lambda: f"graph g({each(10_001, 'x#: f32', ', ')}) -> (y: f32) {{}}", "at most 10000 inputs and outputs"),
    "operands": (lambda: graph(f"t1 = concat({each(4097, 't0', ', ')}, axis=0)", 1), "4096"),
    "names": (lambda: kernel(each(8200, "let a# = 0")), "at most 8192 names"),
    "reductions": (lambda: kernel(each(1001, "y[0] = sum[k < 8](x[k])")), "at most 1000 reductions"),
    "expression size": (lambda: kernel(f"y[i] = {balanced_sum(17)}"), "expression is too large"),
    "expression height": (lambda: kernel(f"y[i] = {each(5000, 'x[i]', ' * ')}"), "expression is too large"),
    "iterations": (lambda: kernel("y[i] = sum[a < 1 << 30, b < 1 << 30](x[i])"), "at most 10^17"),
    "brackets": (lambda: kernel("y[i] = " + "(" * 100_000), "nested more than 200 deep"),
    "blocks": (lambda: kernel(each(100_000, "if x[0] > # {")), "nested more than 200 deep"),
    "lists": (lambda: graph("const c: f32 = " + "[" * 100_000, 1), "nested more than 200 deep"),
    "loops": (lambda: kernel(f"y[i] = sum[{each(100_000, 'k# < 1', ', ')}](x[i])"), "nested at most 200 deep"),
    "scheduled depth": (lambda: kernel("y[a0] = x[a0]", steps=each(99, "b#, a@ = split(a#, 8)")), "more than 96 deep"),
    "copies": (lambda: kernel("y[i] = x[i]", 4097, "unroll(i)"), "more than 4096 copies"),
    "statements": (
        lambda: kernel("y[i] = 0; unrolled for a < 1 << 30 { y[0] += x[0] }"),
        "more than 200000 statements",
    ),
    "races": (lambda: kernel(f"y[i] = 0; vector for j < 8 {{ {each(1100, 'y[j] += #')} }}"), "too many places"),
    "coverage": (lambda: kernel("y[0] = 0\n" + each(2000, "y[@] = y[#]"), 2001), "too many places"),
    "solver": (
        lambda: kernel(f"y[i] = sum[{each(170, 'k# < 2', ', ')}](x[{each(170, 'k#', ' + ')}])"),
        "cannot prove",
    ),
    "folding": (
        lambda: (
            "kernel slow(c: i32) -> (d: i32) { d = sum[k < 1 << 40](c + i32(k)) }\n"
            "graph g(x: i32) -> (y: i32) { const c: i32 = 1; d = slow(c); y = add(x, d) }"
        ),
        "too long when building",
    ),
    "script brackets": (lambda: script("y[0] = " + "(" * 100_000), "nested over 200 deep"),
    "script height": (lambda: script(f"y[0] = {each(5000, 'x[0]', ' + ')}"), "over 600 operations deep"),
    "script loops": (
        lambda: script(f"for {each(101, 'k#', ', ')} in T.grid({each(101, '1', ', ')}): pass"),
        "100 deep",
    ),
    "script names": (lambda: script(each(8200, "a# = 0")), "at most 8192 names"),
    "script reductions": (lambda: script(each(1001, REDUCTION_BLOCK)), "at most 1000 reductions"),
    "script cycle": (lambda: script("y[0] = a", before="a = b\nb = a"), "in terms of itself"),
    "script expansion": (lambda: script("y[0] = a0", before=each(60, "a# = a@ & a@") + "\na60 = 1"), "expand to over"),
}


@pytest.mark.parametrize("name", PAST_A_LIMIT)
def test_text_past_a_limit(tenon, name):
    text, phrase = PAST_A_LIMIT[name]
    assert_refused(tenon, tenon.write("input.txt", text()), phrase)


WITHIN_THE_LIMITS = {
    "expression": lambda: kernel(f"y[i] = {each(990, 'x[i]', ' * ')}"),
    "blocks": lambda: kernel("y[i] = 0\n" + each(190, "if x[0] > # {") + "y[0] = 1" + "}" * 190),
    "script": lambda: script(f"for i in range(8): y[i] = {each(590, 'x[i]', ' * ')}"),
    "layers": lambda: graph(each(5000, "t@ = softmax(t#)"), 5000),
    "namesakes": lambda: kernel("y[i] = 0; unrolled for a < 2000 { let t: f32[32]; t[i] = x[0]; y[0] += t[a % 32] }"),
}


@pytest.mark.parametrize("name", WITHIN_THE_LIMITS)
def test_text_within_the_limits(tenon, name):
    result = build_capped(tenon, tenon.write("input.txt", WITHIN_THE_LIMITS[name]()))
    assert (result.returncode, result.stderr) == (0, "")


def test_a_huge_kernel_is_built_as_written_with_a_warning(tenon):
    path = tenon.write("huge.tn", kernel("y[i] = 0\n" + each(1000, "y[i] += x[i]")))
    result = build_capped(tenon, path)
    assert result.returncode == 0
    assert "more than 1000 assignments, so it is not scheduled" in result.stderr


def test_too_many_turns_of_an_accelerators_queues(tenon):
    text = "kernel k(a: i8[N, N], b: i8[N, N]) -> (c: i32[N, N]) { c[i, j] = sum[k < N](i32(a[i, k]) * i32(b[k, j])) }"
    result = build_capped(tenon, tenon.write("k.tn", text), "--dim", "N=400000", target="gemmini", megabytes=300)
    assert result.returncode == 1
    assert "take turns more than" in result.stderr


def test_a_target_that_extends_itself(tenon):
    tenon.write("loop.tn", 'target "loop" { extends "loop.tn" }')
    assert "extends itself" in tenon("build", INPUTS / "stages.tn", "-o", "out", "--target", "loop.tn", status=1).stderr


def test_an_endless_file(tenon):
    result = build_capped(tenon, "/dev/zero", megabytes=200)
    assert result.returncode == 1
    assert "out of memory" in result.stderr


ONNX_PAST_A_LIMIT = {
    "recursion": ("y = local.Again(x)", "nest more than 64 deep"),
    "loop": (
        'e = SequenceConstruct(x) l = Loop(many, "", e) <body = b (int64 i, bool c, seq(float[1]) s) => '
        "(bool d, seq(float[1]) t) { d = Identity(c) u = SequenceAt(s, zero) t = SequenceInsert(s, u) }> "
        "y = SequenceAt(l, zero)",
        "at most 4096 tensors",
    ),
    "folding": ("c = ConstantOfShape(square) y = CumSum(c, zero)", "too long when building"),
}


@pytest.mark.parametrize("name", ONNX_PAST_A_LIMIT)
def test_onnx_past_a_limit(tenon, name):
    body, phrase = ONNX_PAST_A_LIMIT[name]
    again = '<domain: "local", opset_import: ["": 21, "local": 1]> Again (a) => (b) { b = local.Again(a) }'
    path = onnx_builder.save(
        tenon,
        f"(float[1] x) => (float[1] y) {{ {body} }}",
        21,
        again,
        many=np.int64(1 << 40),
        square=[1 << 17] * 2,
        zero=0,
    )
    assert_refused(tenon, path, phrase)


def test_the_list_of_a_models_problems_has_an_end(tenon):
    model = onnx_builder.parse("(float[1] x) => (float[1] y) { y = Relu(x) }")
    model.graph.node.extend(helper.make_node(f"Unknown{i}", ["x"], [f"t{i}"]) for i in range(5000))
    (tenon.folder / "model.onnx").write_bytes(model.SerializeToString())
    assert_refused(tenon, "model.onnx", "and there are more")


def test_tflite_operators_that_share_one_long_list(tenon):
    model = Model(np.float32)
    x, count = model.input([1]), 50_000
    model.call("RELU", [x], x)
    model.operators[0].outputs = np.full(count, x, np.int32)
    content = bytearray(model.bytes(x))
    root = struct.unpack_from("<I", content)[0]

    def field(table, number):
        vtable = table - struct.unpack_from("<i", content, table)[0]
        return table + struct.unpack_from("<H", content, vtable + 4 + 2 * number)[0]

    def follow(position):
        return position + struct.unpack_from("<I", content, position)[0]

    # References point forwards, so the new list goes before a second copy of the model, and into that.
    operators = field(follow(follow(field(root, 2)) + 4), 3)
    operator, start = follow(follow(operators) + 4), len(content)
    references = operator + 4 * np.arange(count, 0, -1, dtype=np.uint32)
    content += struct.pack("<I", count) + references.tobytes() + content
    struct.pack_into("<I", content, operators, start - operators)
    (tenon.folder / "model.tflite").write_bytes(content)
    assert_refused(tenon, "model.tflite", "damaged")


@pytest.mark.parametrize("name", ["stages.tn", "dense.onnx"])
def test_any_cap_on_memory_gives_the_same_files_or_a_refusal(tenon, name):
    def outcome(megabytes):
        shutil.rmtree(tenon.folder / "out", ignore_errors=True)
        result = build_capped(tenon, INPUTS / name, megabytes=megabytes)
        return result, {path.name: path.read_bytes() for path in tenon.folder.glob("out/*")}

    expected, refusals = outcome(1000)[1], 0
    for quarters in range(48, 400):
        result, files = outcome(quarters / 4)
        if result.returncode == 0:
            break
        if result.returncode != 127:  # the system could not even load the program
            assert (result.returncode, files) == (1, {})
            assert "out of memory" in result.stderr
            refusals += 1
    assert refusals
    assert files == expected
