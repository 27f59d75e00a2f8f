"""The loops and branches of TFLite and ONNX models, against LiteRT and ONNX Runtime."""

import numpy as np
import onnx_builder
import pytest
from ai_edge_litert import schema_py_generated as schema
from onnx_builder import check_against_runtime, normal
from tflite_builder import Model, assert_same

from scripts.litert import LiteRt
from scripts.tflite_writer import table

COUNTER = {"shape": [], "dtype": "int32"}


def subgraph(model, parameters, body):
    """Adds one whose inputs are declared by `parameters`, and whose results are those of `body`. Returns its number."""
    outer = model.tensors, model.operators
    model.tensors, model.operators = [], []
    inputs = [model.tensor(**parameter) for parameter in parameters]
    outputs = body(*inputs)
    graph = table("SubGraph", tensors=model.tensors, operators=model.operators, inputs=inputs, outputs=outputs)
    model.subgraphs.append(graph)
    model.tensors, model.operators = outer
    return len(model.subgraphs)


def several(model, name, inputs, parameters, **options):
    results = [model.tensor(**parameter) for parameter in parameters]
    model.call(name, inputs, results[0], **options)
    model.operators[-1].outputs = results
    return results


def loop(model, initial, parameters, condition, body):
    condition, body = subgraph(model, parameters, condition), subgraph(model, parameters, body)
    return several(model, "WHILE", initial, parameters, condSubgraphIndex=condition, bodySubgraphIndex=body)


def integer(model, name, *inputs, shape=(), **options):
    return model.call(name, inputs, model.tensor(shape, "int32"), **options)


def less(model, a, b):
    return model.call("LESS", [a, b], model.tensor(dtype="bool"))


def starting_with(model, first, rest):
    first = integer(model, "RESHAPE", first, model.integers([1]), shape=[1])
    return integer(model, "CONCATENATION", first, model.integers(rest), shape=[1 + len(rest)])


def write_by_slices(model, rows, row, t, after):
    head = model.call("SLICE", [rows, model.integers([0, 0, 0]), starting_with(model, t, [-1, -1])], model.like(row))
    tail = model.call("SLICE", [rows, starting_with(model, after, [0, 0]), model.integers([-1] * 3)], model.like(row))
    return model.call("CONCATENATION", [head, row, tail], model.like(row))


def write_by_update(model, rows, row, t, after):
    return model.call("DYNAMIC_UPDATE_SLICE", [rows, row, starting_with(model, t, [0, 0])], model.like(row))


def recurrent_layer(write, quantized=False):
    """As the converter writes one. It leaves a loop's values as floats, and quantises them within each step."""
    model, steps, scale = Model("float32"), 5, {"scale": 0.01, "zero_point": 3}
    parameters = [COUNTER, {"shape": [steps, 2, 6]}, {"shape": [2, 6]}, {"shape": [steps, 2, 3]}]

    def body(t, rows, h, x):
        after = integer(model, "ADD", t, model.integers(1))
        given = model.dense(model.call("GATHER", [x, t], model.tensor()), [6, 3])
        h = model.apply("TANH", model.add(given, model.dense(h, [6, 6])))
        row = model.reshape(h, [1, 2, 6])
        if not quantized:
            return [after, write(model, rows, row, t, after), h, x]
        model.dtype = np.dtype("int8")
        rows, row = (model.call("QUANTIZE", [each], model.tensor(**scale)) for each in (rows, row))
        rows, model.dtype = write(model, rows, row, t, after), np.dtype("float32")
        return [after, model.call("DEQUANTIZE", [rows], model.tensor()), h, x]

    initial = [model.integers(0), model.constant([steps, 2, 6]), model.constant([2, 6]), model.input([steps, 2, 3])]
    return model, loop(model, initial, parameters, lambda t, *_: [less(model, t, model.integers(steps))], body)[1]


def check(tenon, model, y, cases, *options):
    """Returns the graph's text."""
    path = tenon.folder / "model.tflite"
    path.write_bytes(model.bytes(y))
    assert_same(tenon.run(path, [cases], *options), LiteRt(path.read_bytes(), reference=True).run_stack(cases))
    return tenon("show", path, "--stage", "scheduled", *options).stdout


@pytest.mark.parametrize(("write", "quantized"), [(write_by_slices, 0), (write_by_update, 0), (write_by_slices, 1)])
def test_a_recurrent_layer_writes_its_rows_in_place(tenon, write, quantized):
    model, y = recurrent_layer(write, quantized)
    text = check(tenon, model, y, normal(2, 5, 2, 3), "--target", "c")
    body = text.split(" for step < 5 (")[1].split("yield")[0]
    assert "# used: x in place\nkernel update_0" in text
    assert "while" not in body and "check" not in body and "dequantize" not in body


def test_a_state_whose_two_scales_differ_goes_through_a_table(tenon):
    model, parameters = Model("float32"), [COUNTER, {"shape": [1, 64]}]

    def body(t, h):
        h = model.call("QUANTIZE", [h], model.tensor(dtype="int8", scale=0.013, zero_point=-7))
        h = model.call("LOGISTIC", [h], model.tensor(dtype="int8", scale=1 / 256, zero_point=-128))
        return [integer(model, "ADD", t, model.integers(1)), model.call("DEQUANTIZE", [h], model.tensor())]

    initial = [model.integers(0), model.input([1, 64])]
    _, y = loop(model, initial, parameters, lambda t, _: [less(model, t, model.integers(4))], body)
    text = check(tenon, model, y, normal(2, 1, 64), "--target", "c")
    assert "f32" not in text.split(" for step < 4 (")[1].split("yield")[0]


def test_slices_that_are_no_update_are_refused(tenon):
    model, y = recurrent_layer(lambda model, rows, row, t, after: write_by_slices(model, rows, row, t, t))
    (tenon.folder / "model.tflite").write_bytes(model.bytes(y))
    lines = tenon("show", "model.tflite", status=1).stderr.splitlines()
    assert len(lines) == 2 and "of subgraph 2): " in lines[1] and "a slice whose size depends on data" in lines[1]


def test_a_loop_and_a_branch_on_data(tenon):
    model, row = Model("float32"), {"shape": [4]}

    def number(value):
        return model.tensor(data=value)

    def first(x):
        return model.move("SLICE", x, [0], [1])

    def body(x):
        sides = [subgraph(model, [row], lambda x, k=k: [model.apply("MUL", x, number(k))]) for k in (3, 1.25)]
        is_small = less(model, first(x), number(2))
        return several(model, "IF", [is_small, x], [row], thenSubgraphIndex=sides[0], elseSubgraphIndex=sides[1])

    (y,) = loop(model, [model.input([4])], [row], lambda x: [less(model, first(x), number(9))], body)
    check(tenon, model, y, np.float32([[10, 1, 2, 3], [0.1, 1, 2, 3], [3, 1, 2, 3]]), "--target", "c")


def test_slices_that_move_and_a_variable_that_a_loop_assigns(tenon):
    model = Model("float32")

    def handle():
        result = model.tensor(dtype="int32")
        model.tensors[result].type = schema.TensorType.RESOURCE
        return model.call("VAR_HANDLE", [], result, container="", sharedName="total")

    def assign(value):
        model.call("ASSIGN_VARIABLE", [handle(), value], -1)
        return []

    def body(t, x):
        def packed(a, b):
            return integer(model, "PACK", a, b, shape=[2], valuesCount=2)

        start, end = (integer(model, "ADD", t, model.integers(offset)) for offset in (-6, -3))
        bounds = [packed(start, t), packed(end, t), model.integers([2, 1])]
        column = model.call("STRIDED_SLICE", [x, *bounds], model.tensor(), shrinkAxisMask=2)
        block = model.call("SLICE", [x, packed(t, model.integers(1)), model.integers([2, 2])], model.tensor())
        assign(model.add(model.add(column, block), model.call("READ_VARIABLE", [handle()], model.tensor([2, 2]))))
        return [integer(model, "SUB", t, model.integers(1)), x]

    model.call("CALL_ONCE", [], -1, initSubgraphIndex=subgraph(model, [], lambda: assign(model.constant([2, 2]))))
    initial, parameters = [model.integers(2), model.input([7, 3])], [COUNTER, {"shape": [7, 3]}]
    loop(model, initial, parameters, lambda t, x: [less(model, model.integers(-1), t)], body)
    y = model.call("READ_VARIABLE", [handle()], model.tensor([2, 2]))
    assert " for step < 3 (" in check(tenon, model, y, normal(3, 7, 3), "--target", "c")


def test_an_empty_part_that_nothing_reads(tenon):
    model = Model("float32")
    inputs = [model.input([1, 4]), model.integers([3, 1, -1]), model.integers(1)]
    a, b, _ = several(model, "SPLIT_V", inputs, [{}] * 3, numSplits=3)
    check(tenon, model, model.add(a, b), normal(2, 1, 4), "--target", "c")


def test_a_subgraph_that_calls_itself(tenon):
    model = Model("float32")
    options = {"thenSubgraphIndex": 0, "elseSubgraphIndex": 0}
    condition = model.input([], dtype="bool")
    (y,) = several(model, "IF", [condition, condition], [{"dtype": "bool"}], **options)
    (tenon.folder / "model.tflite").write_bytes(model.bytes(y))
    assert "nest more than 64 deep" in tenon("show", "model.tflite", status=1).stderr


@pytest.mark.parametrize("name", ["while_lstm", "while_bilstm", "stateful_lstm"])
def test_what_the_converter_wrote(tenon, shared, name):
    path = shared / "faults/refused" / name
    x, expected = (np.load(path.with_suffix(f".{part}.npy")) for part in ("input", "expected"))
    assert_same(tenon.run(path.with_suffix(".tflite"), [x], "--target", "c"), expected)


BODY = "body = b (int64 i, bool c, float[2,3] s) => (bool d, float[2,3] t"
LIST = "body = b (int64 i, bool c, seq(float[2,3]) s) => (bool d, seq(float[2,3]) t"
WINDOW = (
    f'y = Loop(two, "", x) <{BODY}) {{ d = Identity(c) j = Mul(i, STRIDE) f = Reshape(j, ones) e = Add(f, two) '
    "w = Slice(x, f, e, ones) m = ReduceMax<keepdims=0>(w) p = Sin(s) t = Add(p, m) }> z = Neg(y)"
)
ONNX = {
    "window": WINDOW.replace("STRIDE", "one"),
    "appends": f'q = SplitToSequence<keepdims=0>(x, one) e = SequenceConstruct(x) l = Loop(two, "", e) <{LIST}) {{ '
    "d = Identity(c) r = SequenceAt(q, i) u = Mul(x, r) v = SequenceInsert(s, u) w = Sin(u) "
    "t = SequenceInsert(v, w) }> y = ConcatFromSequence<axis=1>(l) z = SequenceAt(l, n)",
    "stacks": f'e = SequenceEmpty() l = Loop(four, "", e) <{LIST}) {{ d = Identity(c) f = Cast<to=1>(i) u = Mul(x, f) '
    "t = SequenceInsert(s, u) }> y = ConcatFromSequence<axis=-1>(l) z = ConcatFromSequence<axis=1, new_axis=1>(l)",
    "branch appends": f'e = SequenceEmpty() l = Loop(four, "", e) <{LIST}) {{ d = Identity(c) k = Less(i, n) '
    "t = If(k) <then_branch = p () => (seq(float[2,3]) u) { u = SequenceInsert(s, x) }, else_branch = r () => "
    "(seq(float[2,3]) o) { g = Cos(x) o = SequenceInsert(s, g) }> }> y = ConcatFromSequence<axis=0>(l) z = Neg(y)",
    "counted": f"y, z = Loop(four, yes, x) <{BODY}, float[3] r) {{ d = Identity(c) u = Sin(s) t = Add(u, x) "
    "k = Mod(i, two) r = Gather(t, k) }>",
    "count is data": f'y = Loop(n, "", x) <{BODY}) {{ d = Identity(c) f = Cast<to=1>(i) t = Add(s, f) }}> z = Neg(y)',
    "condition is data": f"y = Loop(most, yes, x) <{BODY}) {{ t = Add(s, s) m = ReduceMax<keepdims=0>(t) "
    "d = Less(m, limit) }> z = Neg(y)",
    "nested": f'y = Loop(n, "", x) <{BODY}) {{ d = Identity(c) d2 = Less(i, two) t = If(d2) <'
    'then_branch = p () => (float[2,3] u) { u = Loop(two, "", s) <body = q (int64 j, bool e, float[2,3] v) => '
    "(bool f, float[2,3] w) { f = Identity(e) w = Mul(v, x) }> }, else_branch = r () => (float[2,3] o) { o = Cos(s) }>"
    "}> z = Neg(y)",
    "scan": "y, z = Scan<num_scan_inputs=2, scan_input_axes=[1,1], scan_input_directions=[1,0], scan_output_axes=[1], "
    "scan_output_directions=[1], body = b (float[2] s, float[2] p, float[2] q) => (float[2] t, float[2] r) "
    "{ u = Mul(s, p) t = Sub(u, q) r = Neg(t) }>(start, x, x)",
}
UNROLLED = {
    "shape grows": 'y = Loop(two, "", x) <body = b (int64 i, bool c, float[?,3] s) => (bool d, float[?,3] t) '
    "{ d = Identity(c) t = Concat<axis=0>(s, x) }> z = Neg(y)",
    "sequence is read": f'e = SequenceConstruct(x) l = Loop(two, "", e) <{LIST}) {{ d = Identity(c) '
    "v = SequenceAt(s, i) u = Sin(v) t = SequenceInsert(s, u) }> y = ConcatFromSequence<axis=0>(l) z = Neg(y)",
    "last slice is short": WINDOW.replace("STRIDE", "two"),
    "gives a start": 'u, f = Loop(two, "", x, ones) <body = b (int64 i, bool c, float[2,3] s, int64[1] a) => '
    "(bool d, float[2,3] t, int64[1] g) { d = Identity(c) t = Sin(s) g = Add(a, i) }> e = Add(f, two) "
    "y = Slice(u, f, e, ones) z = Neg(y)",
    "gives a shape": 'y, k = Loop(two, "", x, sizes) <body = b (int64 i, bool c, float[2,3] s, int64[2] a) => '
    "(bool d, float[2,3] t, int64[2] e) { d = Identity(c) t = Sin(s) e = Add(a, i) }> z = Reshape(y, k)",
}
CONSTANTS = {"two": np.int64(2), "four": np.int64(4), "most": np.int64(2**63 - 1), "yes": True, "sizes": [2, 1]}
CONSTANTS |= {"one": np.int64(1), "ones": [1], "limit": np.float32(20), "start": np.float32([1, -2])}


def onnx_model(tenon, nodes):
    used = {name: value for name, value in CONSTANTS.items() if name in nodes}
    return onnx_builder.save(tenon, f"(float[2,3] x, int64 n) => (float[] y, float[] z) {{ {nodes} }}", **used)


@pytest.mark.parametrize("name", [*ONNX, *UNROLLED])
def test_onnx(tenon, name):
    path = onnx_model(tenon, (ONNX | UNROLLED)[name])
    for n in [0, 3] if "Loop(n" in ONNX.get(name, "") else [1]:
        check_against_runtime(tenon, path, [normal(2, 3), np.array(n)], "--target", "c")
    text = tenon("show", path, "--stage", "graph").stdout
    assert (" = for " in text) == (name in ONNX) == ("# not used: a loop: " not in text)


def test_an_onnx_stack_whose_length_is_data(tenon):
    nodes = (
        f"y, z = Loop(four, yes, x) <{BODY}, float r) {{ t = Sin(s) r = ReduceMax<keepdims=0>(t) d = Less(r, limit) }}>"
    )
    lines = tenon("show", onnx_model(tenon, nodes), status=1).stderr.splitlines()
    assert len(lines) == 2 and "the length of its stacked output depends on data" in lines[1]


def test_an_onnx_slice_that_starts_at_an_input(tenon):
    path = onnx_model(tenon, "f = Reshape(n, ones) e = Add(f, two) y = Slice(x, f, e, ones) z = Neg(y)")
    for n in [-3, 1]:
        check_against_runtime(tenon, path, [normal(2, 3), np.array(n)], "--target", "c")
    np.save(tenon.folder / "x.npy", normal(2, 3))
    for n in [-2, -1, 2]:  # the model's slice would be shorter
        np.save(tenon.folder / "n.npy", np.array(n))
        files = ["--input=x.npy", "--input=n.npy", "--output=y.npy", "--output=z.npy"]
        assert "outside its tensor" in tenon("run", path, *files, "--target", "c", status=1).stderr


OPEN = {
    "scan": "y, z = Scan<num_scan_inputs=1, scan_input_directions=[1], scan_output_directions=[1], body = b "
    "(float[2,3] s, float[2,3] p) => (float[2,3] t, float[2,3] r) { u = Sin(s) t = Add(u, p) r = Neg(t) }>(first, x)",
    "sequence": "q = SplitToSequence<keepdims=0>(x) k = SequenceLength(q) e = SequenceEmpty() "
    f"l = Loop(k, yes, e) <{LIST}) {{ d = Identity(c) r = SequenceAt(q, i) u = Mul(r, first) "
    "t = SequenceInsert(s, u) }> y = ConcatFromSequence<axis=1>(l) z = ConcatFromSequence<axis=1, new_axis=1>(l)",
    "lstm": 'y, z = LSTM<hidden_size=2, direction="bidirectional">(x, weights, recurrent)',
}


@pytest.mark.parametrize("name", OPEN)
def test_a_length_that_is_open(tenon, name):
    constants = {"first": normal(2, 3), "yes": True}
    constants |= {"weights": normal(2, 8, 3), "recurrent": normal(2, 8, 2)}
    used = {key: value for key, value in constants.items() if key in OPEN[name]}
    path = onnx_builder.save(tenon, f"(float[T,2,3] x) => (float[] y, float[] z) {{ {OPEN[name]} }}", **used)
    for length in [1, 4]:
        check_against_runtime(tenon, path, [normal(length, 2, 3)], "--dim", "T=1..6", "--target", "c")


def test_a_loop_that_must_be_unrolled_names_the_input_that_gives_its_length(tenon):
    nodes = WINDOW.replace("STRIDE", "one").replace("Loop(two", "Loop(n").replace("Add(f, two)", "Add(f, f)")
    assert "--const n=FILE.npy" in tenon("show", onnx_model(tenon, nodes), status=1).stderr


def test_branches_that_end_in_a_copy_or_a_cheap_function(tenon):
    graph = """(float[4, 8] x, bool c) => (float[8, 4] y) {
        y = If <then_branch = a () => (float[8, 4] t) { t = Transpose(x) },
                else_branch = b () => (float[8, 4] e) { u = Transpose(x) e = Neg(u) }> (c)
    }"""
    for taken in True, False:
        check_against_runtime(tenon, onnx_builder.save(tenon, graph), [normal(4, 8), np.array(taken)])
