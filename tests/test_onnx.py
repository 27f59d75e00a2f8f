"""The ONNX importer, against ONNX Runtime and ONNX's own cases."""

import ctypes
import random
import subprocess

import numpy as np
import onnx
import pytest
from onnx_builder import check_against_runtime, layer_names, normal, parse, save

from scripts.onnx_cases import DEBIAN_CASES, debian_case, run_case
from scripts.onnx_tools import with_weights


@pytest.mark.parametrize("seed", range(8))
def test_a_sample_of_the_node_cases(tenon, seed):
    """`python -m scripts.onnx_cases` runs them all."""
    if not DEBIAN_CASES.is_dir():
        pytest.skip("libonnx-testdata is not installed")
    folders = random.Random(seed).sample(sorted(DEBIAN_CASES.iterdir()), 8)
    results = {path.name: run_case(tenon.path, debian_case(path), tenon.folder, "--target", "c") for path in folders}
    verdicts = [verdict for verdict, _ in results.values()]
    assert verdicts.count("passed") >= 4 and not {"wrong", "crashed"} & set(verdicts), results


@pytest.mark.parametrize("name", ["mobilenet_v2", "encoder6"])
def test_whole_models(tenon, shared, name):
    path = with_weights(shared / "models" / f"{name}.skeleton", tenon.folder)
    sizes = onnx.load(path).graph.input[0].type.tensor_type.shape.dim
    check_against_runtime(tenon, path, [normal(*(size.dim_value for size in sizes))])


def test_padding_never_wins(tenon):
    path = save(tenon, "(float[1,1,4,4] x) => (float[] y) { y = MaxPool<kernel_shape=[2,2], pads=[0,1,0,1]>(x) }")
    y = tenon.run(path, [-1 - np.arange(16, dtype=np.float32).reshape(1, 1, 4, 4)])
    np.testing.assert_array_equal(y[0, 0], -np.array([[1, 1, 2, 3, 4], [5, 5, 6, 7, 8], [9, 9, 10, 11, 12]]))


def random_window(rng, number, rank):
    """A node that reads `x`, and its constants."""
    kind = rng.choice(["Conv", "ConvTranspose", "MaxPool", "AveragePool"])
    taps, strides, dilations = (
        [rng.randint(least, most) for _ in range(rank)] for least, most in ((2, 3), (1, 2), (1, 2))
    )
    settings = f"kernel_shape={taps}, strides={strides}"
    if rng.random() < 0.3:
        settings += f', auto_pad="{rng.choice(["SAME_UPPER", "SAME_LOWER", "VALID"])}"'
    else:
        settings += f", dilations={dilations}, pads={[rng.randint(0, 1) for _ in range(2 * rank)]}"
        settings += f", ceil_mode={rng.randint(0, 1)}" if "Pool" in kind else ""
    if "Pool" in kind:
        settings += f", count_include_pad={rng.randint(0, 1)}" if kind == "AveragePool" else ""
        return f"y{number} = {kind}<{settings}>(x)", {}
    groups = rng.choice([1, 2, 4])
    w = normal(8, 4 // groups, *taps) if kind == "Conv" else normal(4, 8 // groups, *taps)
    return f"y{number} = {kind}<{settings}, group={groups}>(x, w{number}, bias)", {f"w{number}": w, "bias": normal(8)}


@pytest.mark.parametrize("rank", [1, 2, 3])
def test_windows(tenon, rank):
    rng, shape = random.Random(rank), [2, 4, 7, 6, 5][: 2 + rank]
    nodes, constants = zip(*(random_window(rng, number, rank) for number in range(12)), strict=True)
    outputs = ", ".join(f"float[] y{number}" for number in range(len(nodes)))
    merged = {name: array for some in constants for name, array in some.items()}
    path = save(tenon, f"(float{shape} x) => ({outputs}) {{ {' '.join(nodes)} }}", **merged)
    check_against_runtime(tenon, path, [normal(*shape)], "--target", "c")


def test_strided_transposed_convolutions(tenon):
    graph = """(float[2,3,5,4] x) => (float[] a, float[] b, float[] c) {
        a = ConvTranspose<strides=[2,2]>(x, w, bias)
        b = ConvTranspose<strides=[3,2], pads=[1,0,2,1], output_padding=[2,1]>(x, w, bias)
        c = ConvTranspose<strides=[1,3], auto_pad="SAME_LOWER">(x, w)
    }"""
    check_against_runtime(tenon, save(tenon, graph, w=normal(3, 5, 4, 3), bias=normal(5)), [normal(2, 3, 5, 4)])


def random_rearrangement(rng, array, name):
    """A node from `name` to `name_`, its constants, and what it gives."""
    axis, result = rng.randrange(array.ndim), f"{name}_"
    kind = rng.choice(["Transpose", "Reshape", "Slice", "Tile", "Concat", "Add", "ReduceMax"])
    if kind == "Transpose":
        order = rng.sample(range(array.ndim), array.ndim)
        return f"{result} = Transpose<perm={order}>({name})", [], array.transpose(order)
    if kind == "Reshape":
        first = rng.choice([size for size in range(1, array.size + 1) if array.size % size == 0])
        shape = rng.sample([first, 1, -1], 3) if array.size // first % 2 else rng.sample([first, 2, -1], 3)
        return f"{result} = Reshape({name}, {name}0)", [shape], array.reshape(shape)
    if kind == "Slice":
        step = rng.choice([-1, -2, 2])
        limits = [[0], [99]] if step > 0 else [[-1], [-99]]
        taken = np.take(array, range(array.shape[axis])[limits[0][0] : limits[1][0] : step], axis)
        return f"{result} = Slice({name}, {name}0, {name}1, {name}2, {name}3)", [*limits, [axis], [step]], taken
    if kind == "Tile":
        repeats = [1 + (other == axis) for other in range(array.ndim)]
        return f"{result} = Tile({name}, {name}0)", [repeats], np.tile(array, repeats)
    if kind == "Concat":
        return f"{result} = Concat<axis={axis}>({name}, {name})", [], np.concatenate([array, array], axis)
    if kind == "ReduceMax":
        return f"{result} = ReduceMax({name}, {name}0)", [[axis]], array.max(axis, keepdims=True)
    addend = normal(*array.shape[axis:])
    return f"{result} = Add({name}, {name}0)", [addend], array + addend


@pytest.mark.parametrize("seed", range(3))
def test_chains_of_views(tenon, seed):
    rng, x = random.Random(seed), normal(2, 3, 4, 6)
    nodes, constants, expected = [], {}, {}
    for chain in range(12):
        name, array = f"c{chain}_", x
        nodes.append(f"{name} = Identity(x)")
        for _ in range(6):
            node, operands, array = random_rearrangement(rng, array, name)
            nodes.append(node)
            constants |= {f"{name}{number}": operand for number, operand in enumerate(operands)}
            name += "_"
        expected[name] = array
    outputs = ", ".join(f"float[] {name}" for name in expected)
    path = save(tenon, f"(float[2,3,4,6] x) => ({outputs}) {{ {' '.join(nodes)} }}", **constants)
    for ours, array in zip(tenon.run(path, [x], outputs=len(expected)), expected.values(), strict=True):
        np.testing.assert_array_equal(ours, array, strict=True)


def test_transposes_cancel_and_batch_norm_folds(tenon):
    graph = """(float[1,3,8,8] x) => (float[] y) {
        a = Conv<pads=[1,1,1,1]>(x, w)
        b = BatchNormalization(a, scale, shift, shift, scale)
        c = Sigmoid(b)
        d = Mul(b, c)
        e = Resize<mode="linear">(d, , scales)
        f = Concat<axis=1>(e, e)
        g = Conv<group=8>(f, v)
        y = GlobalAveragePool(g)
    }"""
    constants = {"w": normal(4, 3, 3, 3), "v": normal(8, 1, 3, 3), "scale": 1 + normal(4) ** 2, "shift": normal(4)}
    path = save(tenon, graph, scales=np.float32([1, 1, 1, 2]), **constants)
    check_against_runtime(tenon, path, [normal(1, 3, 8, 8)])
    assert layer_names(tenon, path) == ["transpose_0", "conv_0", "resize_0", "concat_0", "depthwise_0", "mean_0"]
    assert tenon("show", path, "--stage", "graph").stdout.count("= mul(") == 1
    assert tenon("show", path, "--stage", "graph", "--strict-fp").stdout.count("= mul(") == 2


def test_layer_norm_and_gelu_in_steps_become_one_layer_each(tenon):
    graph = """(float[2,5,24] x) => (float[] y) {
        mean = ReduceMean<axes=[-1]>(x)
        d = Sub(x, mean)
        s = Pow(d, two)
        v = ReduceMean<axes=[-1]>(s)
        e = Add(v, epsilon)
        r = Sqrt(e)
        n = Div(d, r)
        m = Mul(n, gain)
        p = MatMul(m, w)
        q = Add(gain, p)
        h = Div(q, two)
        f = Erf(h)
        g = Add(f, two)
        y = Mul(q, g)
    }"""
    path = save(tenon, graph, 11, two=np.float32(2), epsilon=np.float32(1e-5), gain=normal(24), w=normal(24, 24))
    check_against_runtime(tenon, path, [normal(2, 5, 24)])
    assert layer_names(tenon, path) == ["layer_norm_0", "dense_0"]
    for stage in ("graph", "scheduled"):
        printed = tenon.write(f"{stage}.tn", tenon("show", path, "--stage", stage).stdout)
        np.testing.assert_array_equal(tenon.run(printed, [normal(2, 5, 24)]), tenon.run(path, [normal(2, 5, 24)]))


@pytest.mark.parametrize(
    ("kind", "gates", "settings", "more"),
    [
        ("RNN", 1, 'activations=["Relu", "LeakyRelu"], activation_alpha=[0.3]', ""),
        ("GRU", 3, "linear_before_reset=0", ""),
        ("GRU", 3, "linear_before_reset=1, clip=1.5", ""),
        ("LSTM", 4, "input_forget=0", ", h, peepholes"),
        ("LSTM", 4, "input_forget=1, clip=1.5", ""),
    ],
)
def test_recurrent_layers(tenon, kind, gates, settings, more):
    results = ["y", "last", "cell"][: 2 + (kind == "LSTM")]
    graph = f"""(float[5,3,4] x, int32[3] lengths, float[2,3,6] h) => ({", ".join(f"float[] {r}" for r in results)}) {{
        {", ".join(results)} = {kind}<hidden_size=6, direction="bidirectional", {settings}>(x,w,r,b,lengths,h{more})
    }}"""
    weights = {"w": normal(2, 6 * gates, 4), "r": normal(2, 6 * gates, 6), "b": normal(2, 12 * gates)}
    path = save(tenon, graph, peepholes=normal(2, 18), **weights)
    check_against_runtime(tenon, path, [normal(5, 3, 4), np.int32([5, 2, 4]), normal(2, 3, 6)])


def test_every_float16_survives_and_rounding_is_numpys(tenon):
    graph = "(float16[65536] h, float[N] x) => (float[] wide, float16[] same, float16[] narrow) {"
    path = save(tenon, graph + "wide = Cast<to=1>(h) same = Identity(h) narrow = Cast<to=10>(x) }")
    halves = np.arange(65536, dtype=np.uint16).view(np.float16)
    finite = np.sort(halves[np.isfinite(halves)]).astype(np.float32)
    ties = (finite[1:] + finite[:-1]) / 2
    x = np.concatenate([ties, np.nextafter(ties, 0), np.float32([65519, 65520, -1e30, np.inf, -np.inf, np.nan])])
    wide, same, narrow = tenon.run(path, [halves, x], "--dim", f"N={len(x)}", outputs=3)
    np.testing.assert_array_equal(wide, halves.astype(np.float32), strict=True)
    np.testing.assert_array_equal(same, halves, strict=True)
    with np.errstate(over="ignore"):
        np.testing.assert_array_equal(narrow, x.astype(np.float16), strict=True)


def test_an_input_with_a_default_may_be_data(tenon):
    graph = "(float[3,4] x, int64 k, float ratio) => (float[] y) { t = Trilu(x, k) y = Dropout(t, ratio) }"
    y = tenon.run(save(tenon, graph), [normal(3, 4), np.int64(-1), np.float32(0.5)])
    np.testing.assert_array_equal(y, np.triu(normal(3, 4), -1))


def test_functions_take_attributes_and_omitted_inputs(tenon):
    functions = """<domain: "local", opset_import: ["": 21]> leak<slope>(a, limit) => (b) {
        c = LeakyRelu<alpha: float = @slope>(a)
        b = Clip(c, , limit)
    }"""
    graph = "(float[9] x) => (float[] y) { t = local.leak<slope=0.5>(x, one) y = local.leak(t) }"
    x = normal(9)
    y = tenon.run(save(tenon, graph, 21, functions, one=np.float32(0.25)), [x])
    np.testing.assert_allclose(y, np.where(x < 0, 0.005 * x, np.minimum(x, 0.25)), rtol=1e-6)


@pytest.mark.parametrize(
    ("body", "message"), [("b = local.f(a)", "nest more than 64 deep"), ("c = local.f(a) b = local.f(c)", "expand to")]
)
def test_recursion_is_bounded(tenon, body, message):
    functions = f'<domain: "local", opset_import: ["local": 1]> f(a) => (b) {{ {body} }}'
    path = save(tenon, "(float[1] x) => (float[] y) { y = local.f(x) }", 21, functions)
    assert message in tenon("build", path, "-o", "out", status=1).stderr


def test_sizes_and_constants_come_from_the_command_line(tenon):
    path = save(tenon, "(float[batch,?] x, int64[2] shape) => (float[] y) { y = Reshape(x, shape) }")
    np.save(tenon.folder / "shape.npy", np.int64([4, -1]))
    sizes = ["--dim", "batch=2", "--dim", "x.1=6"]
    np.testing.assert_array_equal(
        tenon.run(path, [normal(2, 6)], *sizes, "--const", "shape=shape.npy"), normal(2, 6).reshape(4, 3)
    )
    assert "did you mean `shape`" in tenon("build", path, "-o", "out", "--const", "shap=shape.npy", status=1).stderr
    assert "but shape.npy holds i64[2]" in tenon("build", path, "-o", "out", "--const", "x=shape.npy", status=1).stderr


def test_all_problems_are_listed_at_once(tenon):
    graph = """(float[batch,4] x, int64[2] shape) => (float[] y) {
        [first] a = MaxRoiPool(x)
        [second] b = MaxRoiPool(a)
        [pad] c = Pad<mode="mirror">(b, pads)
        [find] d = ConstantOfShape(c)
        [fold] e = Reshape(d, shape)
        [act] y = Relu<leak=1>(e)
    }"""
    message = tenon("build", save(tenon, graph, pads=[0, 1, 0, 1]), "-o", "out", status=1).stderr
    for part in (
        "input (tensor `x`): its shape is not fixed; bind it with --dim batch=N",
        "MaxRoiPool (nodes `first`, `second`): this operator is not supported; write it as `kernel MaxRoiPool`",
        "Pad (node `pad`): its attribute mode=mirror is not supported; the choices are constant,",
        "ConstantOfShape (node `find`): its input `shape` must be known when building",
        "--const shape=FILE.npy",
        "Relu (node `act`): its attribute `leak` is not supported",
    ):
        assert part in message
    assert not (tenon.folder / "out").exists()


def test_a_kernel_stands_for_an_unknown_operator(tenon):
    path = save(tenon, "(float[3,8] x) => (float[] y) { t = local.Head<gain=2.5, K=5>(x) y = Relu(t) }")
    text = "kernel Head(x: f32[M, N], gain: f32) -> (y: f32[M, K]) { y[i, j] = gain * x[i, j % N] }"
    own = tenon.write("own.tn", text + "\nschedule Head { unroll(j) }")
    y = tenon.run(path, [normal(3, 8)], "--with", own)
    np.testing.assert_array_equal(y, np.maximum(2.5 * normal(3, 8)[:, :5], 0))


@pytest.mark.parametrize(
    ("location", "message"),
    [
        ("data/w.bin", None),
        ("../outside.bin", "only files inside the model's folder"),
        ("link.bin", "only files inside the model's folder"),
        ("ABSOLUTE", "only files inside the model's folder"),
        ("absent.bin", "keep that file beside the model"),
        ("short.bin", "cut off"),
    ],
)
def test_external_data(tenon, location, message):
    folder, outside, w = tenon.folder / "model", tenon.folder / "outside.bin", normal(4)
    (folder / "data").mkdir(parents=True)
    for path in (folder / "data/w.bin", outside):
        path.write_bytes(bytes(3) + w.tobytes())
    (folder / "short.bin").write_bytes(bytes(10))
    (folder / "link.bin").symlink_to(outside)
    model = parse("(float[4] x) => (float[] y) { y = Mul(x, w) }", w=w)
    stored = model.graph.initializer[0]
    stored.ClearField("raw_data")
    stored.data_location = onnx.TensorProto.EXTERNAL
    stored.external_data.add(key="location", value=location.replace("ABSOLUTE", str(outside)))
    stored.external_data.add(key="offset", value="3")
    (folder / "m.onnx").write_bytes(model.SerializeToString())
    if message:
        assert message in tenon("build", folder / "m.onnx", "-o", "out", status=1).stderr
    else:
        np.testing.assert_array_equal(tenon.run(folder / "m.onnx", [w]), w * w)


def test_damaged_files_are_refused_without_a_crash(tenon):
    graph = """(float[1,2,5,5] x) => (float[] y) {
        a = Conv<pads=[1,1,1,1], strides=[2,1]>(x, w)
        b = MaxPool<kernel_shape=[2,2], ceil_mode=1>(a)
        c = Transpose<perm=[0,2,1,3]>(b)
        d, e = Split<axis=3, num_outputs=2>(c)
        f = Einsum<equation="...ij,...kj->...ik">(d, e)
        y = Reshape(f, shape)
    }"""
    whole, rng = parse(graph, w=normal(2, 2, 1, 1), shape=[0, -1]).SerializeToString(), random.Random(0)
    path = tenon.folder / "damaged.onnx"
    path.write_bytes(whole[:100])
    assert "damaged or cut off" in tenon("show", path, "--stage", "loops", status=1).stderr
    for _ in range(200):
        damaged = bytearray(whole)
        damaged[rng.randrange(len(whole))] = rng.choice([0, 1, 2, 3, 7, 127, 255])
        path.write_bytes(damaged)
        result = subprocess.run([tenon.path, "show", path, "--stage", "loops"], capture_output=True, check=False)
        assert result.returncode in (0, 1) and b"Sanitizer" not in result.stderr, result.stderr


def test_large_constants_compile_from_any_folder(tenon):
    w, x = normal(600, 500), normal(1, 600)
    path = save(tenon, "(float[1,600] x) => (float[] y) { y = MatMul(x, w) }", w=w)
    np.testing.assert_allclose(tenon.run(path, [x]), x @ w, atol=1e-3)
    for folder in ("a b", "again"):
        tenon("build", path, "-o", folder)
    for name in ("model.c", "model.c.bin"):
        assert (tenon.folder / "a b" / name).read_bytes() == (tenon.folder / "again" / name).read_bytes()
    assert (tenon.folder / "again/model.c").stat().st_size < 100_000
    for compiler in ("gcc", "clang"):
        tenon.tool(compiler, "-march=native", "-Wall", "-Wextra", "-Werror", "-c", "a b/model.c")
        assert (tenon.folder / "model.o").stat().st_size > w.nbytes
    path = save(tenon, "(float[1,600] x) => (float[] y) { y = MatMul(x, w) }", w=-w)
    np.testing.assert_allclose(tenon.run(path, [x]), -x @ w, atol=1e-3)  # The cache tells the weights apart.
    tenon("build", path, "-o", "negated")
    (tenon.folder / "negated/model.c.bin").write_bytes((tenon.folder / "again/model.c.bin").read_bytes())
    tenon.tool("cc", "-shared", "-fPIC", "negated/model.c", "-o", "mixed.so", "-lm")
    memory = np.zeros(1 << 20, np.uint8)
    aligned = ctypes.c_void_p(memory.ctypes.data + -memory.ctypes.data % 64)
    assert ctypes.CDLL(str(tenon.folder / "mixed.so")).model_run(aligned, aligned, aligned) == -3


def test_a_transposed_volume_multiplies_no_inserted_zeros(tenon):
    graph = "(float[1,4,3,5,5] x) => (float[] y) { y = ConvTranspose<strides=[2,2,2]>(x, w, bias) }"
    path = save(tenon, graph, w=normal(4, 6, 2, 2, 2), bias=normal(6))
    check_against_runtime(tenon, path, [normal(1, 4, 3, 5, 5)], "--target", "c")
    lines = tenon("show", path, "--stage", "graph").stdout.splitlines()
    assert [line.split(": ")[1].split(" =")[0] for line in lines if " = conv(" in line] == ["f32[3, 5, 5, 24]"] * 2
