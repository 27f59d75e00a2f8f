"""Outputs that are fed back as state, with --state or a graph's own statements."""

import ctypes
import json

import numpy as np
import pytest
from onnx_builder import normal, save
from test_open_sizes import DECODER, DECODER_CONSTANTS, decoder_inputs

import tenon as tn
from scripts.onnx_tools import runtime_session

# Four heads of queries share two of keys and values.
ATTENTION = """
graph step(x: f32[N, 32], past_k: f32[2, P, 8], past_v: f32[2, P, 8])
    -> (y: f32[4, N, 8], present_k: f32[2, P + N, 8], present_v: f32[2, P + N, 8]) {
  q = strided(x, shape=[4, N, 8], strides=[8, 32, 1])
  k = strided(x, shape=[2, N, 8], strides=[8, 32, 1])
  v = strided(x, shape=[2, N, 8], strides=[8, 32, 1], offset=16)
  present_k = concat(past_k, k, axis=1)
  present_v = concat(past_v, v, axis=1)
  k2 = strided(present_k, shape=[2, 2, P + N, 8], strides=[8 * (P + N), 0, 8, 1])
  v2 = strided(present_v, shape=[2, 2, P + N, 8], strides=[8 * (P + N), 0, 8, 1])
  k3 = reshape(k2, shape=[4, P + N, 8])
  v3 = reshape(v2, shape=[4, P + N, 8])
  const scale: f32 = 0.25
  k4 = mul(k3, scale)
  k5 = transpose(k4, order=[0, 2, 1])
  scores = matmul(q, k5)
  shares = softmax(scores)
  y = matmul(shares, v3)
}
"""
CACHE = ["--state", "present_*=past_*", "--dim", "P=0..30", "--dim", "N=1..9"]


def attention(steps):
    seen = np.zeros([0, 4, 8], np.float32)
    for x in steps:
        q = x.reshape(-1, 4, 8)
        seen = np.concatenate([seen, q])
        powers = np.exp(np.einsum("nhd,thd->hnt", q, seen[:, [0, 0, 1, 1]]) / 4)
        yield np.einsum("hnt,thd->hnd", powers / powers.sum(-1, keepdims=True), seen[:, [2, 2, 3, 3]])


class Library:
    """The generated C, called as a program would."""

    def __init__(self, tenon, path, *options):
        tenon("build", path, *options, "--name", "net", "--emit", "shared", "-o", "out")
        self.facts = json.loads((tenon.folder / "out/net.json").read_text())
        self.code = ctypes.CDLL(str(tenon.folder / "out/libnet.so"))
        self.memory = np.full(self.facts["workspace_bytes"] + 64, 0x7F, np.uint8)
        self.workspace = ctypes.c_void_p(self.memory.ctypes.data + -self.memory.ctypes.data % 64)

    def reset(self):
        self.code.net_reset(self.workspace)

    def run(self, *arguments):
        passed = (ctypes.c_void_p(a.ctypes.data) if isinstance(a, np.ndarray) else a for a in arguments)
        return self.code.net_run(*passed, self.workspace)


def test_a_cache_grows_by_any_steps_until_it_is_full(tenon):
    net = Library(tenon, tenon.write("step.tn", ATTENTION), *CACHE, "--target", "c")
    assert [[item["name"] for item in net.facts[key]] for key in ("inputs", "outputs", "sizes")] == [
        ["x"],
        ["y"],
        ["N"],
    ]
    y = np.zeros([4, 9, 8], np.float32)
    assert net.run(normal(1, 32), y, 1) == -3  # never reset
    for counts in [9, 1, 1, 5, 9, 5, 9], [1, 2]:
        net.reset()
        steps = [normal(count, 32, seed=i) for i, count in enumerate(counts)]
        for x, expected in zip(steps, attention(steps), strict=True):
            y = np.zeros(expected.shape, np.float32)
            assert net.run(x, y, 10) == -3
            assert net.run(x, y, len(x)) == 0
            np.testing.assert_allclose(y, expected, atol=1e-5)
        before = net.memory.copy()
        if sum(counts) > 30:
            assert net.run(normal(1, 32), y, 1) == -3
            assert np.array_equal(net.memory, before)


def test_a_cache_is_neither_copied_nor_turned(tenon):
    path = tenon.write("step.tn", ATTENTION)
    text = tenon("show", path, *CACHE, "--stage", "scheduled", "--target", "cortex-m55").stdout
    assert text.count("state that grows in place, x0 in place") == 2
    assert "past_k: f32[2, 8, 39], past_v: f32[2, 39, 8]" in text
    assert "present_k, present_v, N=N" in text  # both go straight into attention


@pytest.mark.parametrize(
    ("stage", "options"),
    [
        ("graph", ["--target", "c", "--strict-fp", "--io-in-workspace"]),
        ("loops", ["--target", "c", "--pool", "fast=2500", "--pool", "slow"]),
        ("lowered", ["--target", "c"]),
    ],
)
def test_a_stack_is_one_stream_and_each_stage_keeps_its_state(tenon, stage, options):
    text = tenon("show", tenon.write("step.tn", ATTENTION), *CACHE, "--stage", stage, *options).stdout
    path, steps = tenon.write("again.tn", text), normal(11, 3, 32)
    np.testing.assert_allclose(tenon.run(path, [steps], *options), [*attention(steps)], atol=1e-5)
    if stage == "loops":
        tenon("verify", path, *options, "--cases", 3)
        tenon("bench", path, *options, "--seconds", 0.01)


# Each gives the sum of all that its state holds, which NumPy's side has as `held`.
GROWING = {
    "read flat": ("s = concat(p, x, axis=1); f = reshape(s, shape=[2 * (P + 1)]); y = reduce_sum(f)", "strides"),
    "put first": ("s = concat(x, p, axis=1); y = reduce_sum(s)", "not the old state with more after it"),
    "read late": (
        "s = concat(p, x, axis=1); a = reduce_sum(x); b = reduce_sum(p); y = add(a, b)",
        "old elements are read again",
    ),
}


@pytest.mark.parametrize("case", GROWING)
def test_state_that_must_be_copied_is_right_and_says_why(tenon, case):
    body, reason = GROWING[case]
    header = "size P in 0..4\ngraph g(x: f32[2, 1], p: f32[2, P]) -> (y: f32, s: f32[2, P + 1])"
    path, steps = tenon.write("g.tn", f"{header} {{ state s -> p; {body} }}"), normal(5, 2, 1)
    np.testing.assert_allclose(tenon.run(path, [steps], "--target", "c"), steps.sum((1, 2)).cumsum(), atol=1e-5)
    assert reason in tenon("show", path, "--stage", "scheduled").stdout
    np.save(tenon.folder / "six.npy", normal(6, 2, 1))
    assert "the state is full" in tenon("run", path, "--input", "six.npy", "--output", "y.npy", status=1).stderr


def test_a_run_that_fails_or_changes_the_batch_leaves_the_state(tenon):
    text = """graph g(x: f32[B], at: i32[1], total: f32[B]) -> (y: f32[1], next: f32[B]) {
      next = add(total, x)
      const table: f32[2] = [1, 10]
      factor = gather(table, at)
      sum = reduce_sum(next, keep_dims=true)
      y = mul(sum, factor)
    }"""
    net = Library(tenon, tenon.write("g.tn", text), "--state", "next=total", "--dim", "B=1..4", "--target", "c")
    x, y = np.ones(4, np.float32), np.zeros(1, np.float32)
    net.reset()
    calls = [(0, 3), (2, 3), (0, 2), (1, 3)]
    assert [(net.run(x, np.int32([at]), y, batch), y[0]) for at, batch in calls] == [(0, 3), (-2, 3), (-3, 3), (0, 60)]


def test_states_of_fixed_shape_start_from_constants_and_are_written_in_place(tenon):
    text = """graph g(x: i32[1], window: i32[3], a: i32[1], b: i32[1])
        -> (y: i32, rest: i32[3], a2: i32[1], b2: i32[1]) {
      const first: i32[3] = [5, 6, 7]
      state rest -> window from first
      state a2 -> a
      state b2 -> b
      all = concat(window, x, axis=0)
      rest = strided(all, shape=[3], strides=[1], offset=1)
      a2 = add(b, x)
      b2 = sub(a, x)
      each = mul(all, a2)
      y = reduce_sum(each)
    }"""
    steps, window, a, b, expected = np.int32([[3], [-1], [4], [1], [5]]), [5, 6, 7], 0, 0, []
    for (x,) in steps:
        window, a, b = [*window[-3:], x], b + x, a - x
        expected.append(sum(window) * a)
    path = tenon.write("g.tn", text)
    again = tenon.write("again.tn", tenon("show", path, "--stage", "lowered", "--target", "c").stdout)
    for file, target in (path, "riscv64-v"), (again, "c"):  # Clang without an operating system is the strictest
        assert tenon.run(file, [steps], "--target", target).tolist() == expected


@pytest.mark.parametrize(
    ("options", "status", "phrase"),
    [
        ("--state present_k", 2, "takes an output and an input"),
        ("--state present_*=past_k", 2, "one `*` on each side"),
        ("--state presnt_k=past_k --dim P=0..4", 1, "did you mean `present_k`"),
        ("--state next_*=past_* --dim P=0..4", 1, "no output of the model matches"),
        ("--state present_*=old_* --dim P=0..4", 1, "no input `old_k`"),
        ("--state present_k=past_k --state present_v=past_k --dim P=0..4", 1, "is state already"),
        ("--state present_*=past_* --dim P=4", 1, "needs a size with a range"),
        ("--state present_*=past_* --dim P=1..4", 1, "--dim P=0..4"),
        ("--state present_k=x --dim P=0..4", 1, "cannot be fed back"),
    ],
)
def test_refusals(tenon, options, status, phrase):
    path = tenon.write("step.tn", ATTENTION)
    assert phrase in tenon("show", path, "--dim", "N=1", *options.split(), status=status).stderr


def test_python_calls_keep_state_until_reset(tenon, monkeypatch):
    monkeypatch.setenv("TENON_CACHE_DIR", tenon.env["TENON_CACHE_DIR"])
    model = tn.compile(ATTENTION, state={"present_*": "past_*"}, dims={"P": (0, 8), "N": (1, 9)}, target="c")
    assert (model.sizes, model.outputs[0].shape) == ({"N": (1, 9)}, (4, "N", 8))
    steps = [normal(count, 32, seed=i) for i, count in enumerate([5, 1, 1, 3])]
    for _ in range(2):
        for x, expected in zip(steps, attention(steps), strict=True):
            with pytest.raises(tn.ArgumentError, match="make `N` 10"):
                model(normal(10, 32))
            np.testing.assert_allclose(model(x), expected, atol=1e-5)
        with pytest.raises(tn.Error, match="state is full"):
            model(steps[1])
        model.reset()


def test_python_keeps_the_state_of_a_model_that_runs_in_another_process(tenon, monkeypatch):
    monkeypatch.setenv("TENON_CACHE_DIR", tenon.env["TENON_CACHE_DIR"])
    text = "graph g(x: i32[2], h: i32[2]) -> (y: i32[2], n: i32[2]) { state n -> h; n = add(x, h); y = mul(n, x) }"
    model = tn.compile(text, target="c", io_in_workspace=True)
    assert [model(np.int32([1, x])).tolist() for x in (2, 3, 4)] == [[1, 4], [2, 15], [3, 36]]
    model.reset()
    assert model(np.int32([5, 6])).tolist() == [25, 36]


def small_decoder(tenon):
    """Two layers in the style of Llama, whose positions come from the cache's length."""
    layers = "".join(
        f"""
        a{n} = RMSNormalization(x{n}, gain)  q{n} = MatMul(a{n}, wq)  k{n} = MatMul(a{n}, wk)  v{n} = MatMul(a{n}, wv)
        rq{n} = RotaryEmbedding<num_heads=4>(q{n}, cosines, sines, positions)
        rk{n} = RotaryEmbedding<num_heads=2>(k{n}, cosines, sines, positions)
        m{n}, present_k{n}, present_v{n} =
            Attention<q_num_heads=4, kv_num_heads=2, is_causal=1>(rq{n}, rk{n}, v{n}, , past_k{n}, past_v{n})
        o{n} = MatMul(m{n}, wq)  x{n + 1} = Add(x{n}, o{n})"""
        for n in range(2)
    )
    caches = ", ".join(f"float[1,2,P,8] past_{kind}{n}" for n in range(2) for kind in "kv")
    grown = caches.replace("past", "present").replace("P", "?")
    graph = f"""(int64[1,N] ids, {caches}) => (float[1,N,20] logits, {grown}) {{
        lengths = Shape(past_k0)  start = Gather(lengths, two)  shape = Shape(ids)  count = Gather(shape, one)
        end = Add(start, count)  range = Range(start, end, one)  positions = Unsqueeze(range, zeros)
        x0 = Gather(table, ids) {layers}
        logits = MatMul(x2, head)
    }}"""
    angles = np.outer(np.arange(32), 100.0 ** -np.arange(0, 1, 0.25)).astype(np.float32)
    weights = {name: normal(32, width, seed=i) / 6 for i, (name, width) in enumerate(WIDTHS.items())}
    constants = dict(one=1, two=2, zeros=[0], gain=normal(32), table=normal(20, 32), **weights)
    return save(tenon, graph, 23, cosines=np.cos(angles), sines=np.sin(angles), **constants)


WIDTHS = {"wq": 32, "wk": 16, "wv": 16, "head": 20}


def fed_by_hand(path, steps):
    """ONNX Runtime's first output at each step. The others go back in as the last inputs."""
    session = runtime_session(path)
    state = [np.zeros([1, 2, 0, 8], np.float32)] * (len(session.get_outputs()) - 1)
    for step in steps:
        y, *state = session.run(
            None, {port.name: a for port, a in zip(session.get_inputs(), [*step, *state], strict=True)}
        )
        yield y


def test_a_decoder_runs_with_its_cache_on_a_cortex_m55(tenon):
    path, ids = small_decoder(tenon), np.random.default_rng(0).integers(20, size=[12, 1, 1])
    options = ["--state", "present_*=past_*", "--dim", "P=0..15", "--dim", "N=1..16", "--target", "cortex-m55"]
    np.testing.assert_allclose(tenon.run(path, [ids], *options), [*fed_by_hand(path, ids[:, None])], atol=1e-4)
    text = tenon("show", path, *options, "--stage", "scheduled").stdout
    assert text.count("state that grows in place, x0 in place") == 4
    assert "reading the state where it lies" not in text


def test_a_mask_keeps_its_size_which_must_follow_the_cache(tenon):
    path = save(tenon, DECODER, **DECODER_CONSTANTS)
    options = ["--state=key=past_key", "--state=value=past_value", "--target=c", "--dim=B=1..2"]
    options += ["--dim=S=1..24", "--dim=P=0..23", "--dim=T=1..24"]
    net = Library(tenon, path, *options)
    assert [size["name"] for size in net.facts["sizes"]] == ["B", "S", "T"]
    steps = [decoder_inputs(1, new, past)[:2] for new, past in [(7, 0), (1, 7), (16, 8)]]
    y = np.zeros([1, 16], np.float32)
    net.reset()
    for (ids, mask), expected in zip(steps, fed_by_hand(path, steps), strict=True):
        assert net.run(ids, mask, y, 1, ids.size, mask.size - 1) == -3
        assert net.run(ids, mask, y, 1, ids.size, mask.size) == 0
        np.testing.assert_allclose(y, expected, atol=1e-4)
    np.savez(tenon.folder / "late.npz", ids=steps[1][0], mask=steps[1][1])
    given = ["--input", "late.npz", "--input", "late.npz", "--output", "y.npy"]
    assert "the state starts empty" in tenon("run", path, *options, *given, status=1).stderr


def test_python_follows_a_length_that_only_an_output_shows():
    text = """size P in 0..3
    graph g(x: i32[1], p: i32[P]) -> (y: i32[P + 1], s: i32[P + 1]) { s = concat(p, x, axis=0); y = mul(s, x) }"""
    model = tn.compile(text, state={"s": "p"}, target="c")
    assert [model(np.int32([x])).tolist() for x in (1, 2, 3)] == [[1], [2, 4], [3, 6, 9]]
    model.reset()
    assert model(np.int32([5])).tolist() == [25]
