"""A position outside its tensor is an error: when building if it is constant, else when the model runs."""

import ctypes

import numpy as np
import pytest
from onnx_builder import check_against_runtime, normal, save
from tflite_builder import Model, assert_same, reference

OUTSIDE = "outside its tensor"
EMBED = """kernel embed(ids: i32[6], table: f32[10, 16]) -> (y: f32[6, 16]) { y[i, j] = table[ids[i], j] }"""
TABLE = normal(10, 16)


def failure(tenon, file, inputs, *options):
    arguments = []
    for number, array in enumerate(inputs):
        np.save(tenon.folder / f"x{number}.npy", array)
        arguments += ["--input", f"x{number}.npy"]
    message = tenon("run", file, *arguments, "--output", "y.npy", *options, status=1).stderr
    assert not (tenon.folder / "y.npy").exists()
    return message


@pytest.mark.parametrize("options", ["--threads 2", "--io-in-workspace", "--target cortex-m4", "--target gemmini"])
def test_a_kernel(tenon, options):
    file, ids = tenon.write("embed.tn", EMBED), np.int32([0, 9, 3, 3, 1, 2])
    np.testing.assert_array_equal(tenon.run(file, [ids, TABLE], *options.split()), TABLE[ids])
    assert f"{OUTSIDE} in case 1" in failure(tenon, file, [np.stack([ids, ids + 1]), TABLE], *options.split())
    assert OUTSIDE in failure(tenon, file, [ids - 1, TABLE], *options.split())


def test_the_generated_function_returns_a_negative_value(tenon):
    tenon("build", tenon.write("embed.tn", EMBED), "-o", "out", "--emit", "shared", "--target", "c")
    run = ctypes.CDLL(str(tenon.folder / "out/libembed.so")).embed_run
    y, memory = np.zeros((6, 16), np.float32), np.zeros(1024, np.uint8)
    for position, status in [(2**31 - 1, -2), (9, 0)]:
        arrays = [np.full(6, position, np.int32), TABLE, y, memory[-memory.ctypes.data % 64 :]]
        assert run(*(ctypes.c_void_p(array.ctypes.data) for array in arrays)) == status


@pytest.mark.parametrize(
    ("body", "good", "bad"),
    [
        ("y[i] = if p[i] > 99 then 0 else t[p[i]]", [100, 4, 2**40], [99, 4, 0]),
        ("y[i] = t[t[p[i]]]", [0, 1, 2], [0, 1, 3]),
        ("y[i] = t[sum[k < 3](p[k])]", [9, -9, 4], [2, 2, 1]),
        ("y[i] = sum[k < 3](t[p[k] + i64(i)])", [0, 1, 2], [0, 1, 3]),
        ("y[i] = 0; for k < 3 { y[p[k]] += 1 }", [2, 2, 0], [2, 3, 0]),
        ("let at: i64 = 0; for i < 3 { y[i] = t[at]; at = at + p[i] }", [2, 2, 50], [2, 3, 0]),
        ("y[i] = p[i] * 2; for k < 3 { y[k] = t[y[k]] }", [0, 1, 2], [0, 1, 3]),
    ],
)
def test_only_positions_that_are_used_count(tenon, body, good, bad):
    file = tenon.write("k.tn", f"kernel k(p: i64[3], t: i64[5]) -> (y: i64[3]) {{ {body} }}")
    t = np.int64([0, 2, 4, 6, 8])
    assert f"{OUTSIDE} in case 1" in failure(tenon, file, [np.int64([good, bad]), t], "--target", "c")


def test_positions_that_cannot_be_outside_cost_nothing(tenon):
    body = "y[i] = t[x[i]] + t[min(max(i32(x[i]) * 2, 0), 255)]"
    file = tenon.write("k.tn", f"kernel k(x: u8[9], t: f32[256]) -> (y: f32[9]) {{ {body} }}")
    assert "check" not in tenon("show", file, "--stage", "loops").stdout


NODES = {
    "Gather": ("Gather <axis=1> (x, p)", [[-4, 3]], [[0, 4]]),
    "Gather from the end": ("Gather <axis=1> (x, p)", [[-4, 3]], [[-5, 0]]),
    "GatherElements": ("GatherElements <axis=1> (x, p)", [[-4, 3]], [[0, 4]]),
    "GatherND": ("GatherND(x, p)", [[2, -1]], [[0, 4]]),
    "ScatterElements": ("ScatterElements <axis=1> (x, p, pair)", [[-4, 3]], [[0, 4]]),
    "ScatterND": ("ScatterND(x, p, one)", [[2, -1]], [[0, 4]]),
}


@pytest.mark.parametrize(("call", "good", "bad"), NODES.values(), ids=NODES)
def test_onnx(tenon, call, good, bad):
    x, updates = normal(3, 4), {"pair": normal(1, 2), "one": normal(1)}
    nodes = f"picked = {call} y = Relu(picked)"
    path = save(tenon, f"(float[3, 4] x, int64[1, 2] p) => (float[] y) {{ {nodes} }}", **updates)
    check_against_runtime(tenon, path, [x, np.int64(good)], "--target", "c")
    assert OUTSIDE in failure(tenon, path, [x, np.int64(bad)], "--target", "c")
    path = save(tenon, f"(float[3, 4] x) => (float[] y) {{ {nodes} }}", p=np.int64(bad), **updates)
    assert "is outside an axis of 4 elements" in tenon("build", path, "-o", "out", status=1).stderr


@pytest.mark.parametrize(
    ("call", "kind"), [("RNN <hidden_size=2> (x, w, w, bias, p)", "int32"), ("ReverseSequence(x, p)", "int64")]
)
def test_the_length_of_a_sequence(tenon, call, kind):
    graph, x = f"(float[3, 2, 2] x, {kind}[2] p) => (float[] y) {{ y = {call} }}", normal(3, 2, 2)
    path = save(tenon, graph, w=normal(1, 2, 2), bias=normal(1, 4))
    check_against_runtime(tenon, path, [x, np.array([3, 1], kind)], "--target", "c")
    for length in 4, -1:
        assert failure(tenon, path, [x, np.array([3, length], kind)], "--target", "c").endswith(f"{OUTSIDE}\n")
    tenon("verify", path, "--target", "c")


def test_a_branch_that_is_not_taken(tenon):
    graph = """(float[3] x, int64 p) => (float y) {
        fits = Less(p, size)
        y = If <then_branch = a () => (float u) { u = Gather(x, p) },
                else_branch = b () => (float v) { v = ReduceSum <keepdims=0> (x) }> (fits)
    }"""
    path, x = save(tenon, graph, size=np.int64(3)), np.float32([1, 2, 4])
    assert list(tenon.run(path, [x, np.int64([1, 50])], "--target", "c")) == [2, 7]
    assert OUTSIDE in failure(tenon, path, [x, np.int64(-4)], "--target", "c")


@pytest.mark.parametrize("name", ["GATHER", "EMBEDDING_LOOKUP"])
def test_tflite(tenon, name):
    model = Model(np.int8)
    operands = [model.constant([7, 3]), model.input([2], dtype=np.int32)]
    content = model.bytes(model.call(name, operands[:: 1 if name == "GATHER" else -1], model.like(operands[0])))
    (tenon.folder / "m.tflite").write_bytes(content)
    ids = np.int32([6, 0])
    assert_same(tenon.run("m.tflite", [ids], "--target", "c"), reference(content, [ids])[0])
    assert f"{OUTSIDE} in case 0" in failure(tenon, "m.tflite", [np.int32([[-1, 0]])], "--target", "c")


@pytest.mark.parametrize("stage", ["graph", "loops", "scheduled", "lowered"])
def test_printed_stages(tenon, stage):
    text = f"""{EMBED}
    graph g(ids: i32[6], table: f32[10, 16]) -> (y: f32[6, 3]) {{
      const columns: i32[3] = [15, 0, 7]
      rows = embed(ids, table)
      y = gather(rows, columns, axis=1)
    }}"""
    file = tenon.write("again.tn", tenon("show", tenon.write("g.tn", text), "--stage", stage, "--target", "c").stdout)
    ids = np.int32([0, 9, 3, 3, 1, 2])
    np.testing.assert_array_equal(tenon.run(file, [ids, TABLE], "--target", "c"), TABLE[ids][:, [15, 0, 7]])
    assert OUTSIDE in failure(tenon, file, [ids + 1, TABLE], "--target", "c")


def test_random_inputs_are_valid_positions(tenon):
    file = tenon.write("embed.tn", EMBED)
    tenon("verify", file, "--target", "c")
    tenon("bench", file, "--target", "c", "--seconds", "0")
    np.save(tenon.folder / "ids.npy", np.full(6, 10, np.int32))
    np.save(tenon.folder / "table.npy", TABLE)
    arguments = ["--input", "ids.npy", "--input", "table.npy", "--target", "c"]
    assert OUTSIDE in tenon("verify", file, *arguments, status=1).stderr
