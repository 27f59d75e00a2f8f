"""Loops and branches in graphs."""

import json

import numpy as np
import pytest
from random_flow import COLUMNS, ROWS, random_graph

RECURRENT = """
graph net(x: f32[6, 1, 4], w: f32[8, 4], u: f32[8, 8]) -> (all: f32[6, 1, 8]) {
  const empty: f32[6, 1, 8] = ZEROS_48
  const start: f32[1, 8] = ZEROS_8
  last, all = for t < 6 (h = start, rows = empty) {
    row = gather(x, t, axis=0)
    given = dense(row, w)
    kept = dense(h, u)
    total = add(given, kept)
    next = tanh(total)
    tall = reshape(next, shape=[1, 1, 8])
    more = update(rows, tall, t, axes=[0])
    yield next, more
  }
}
""".replace("ZEROS_48", str([0] * 48)).replace("ZEROS_8", str([0] * 8))

COLLATZ = """
kernel tests(n: i32) -> (goes_on: bool, is_odd: bool) { goes_on = n > 1; is_odd = n % 2 == 1 }
kernel up(n: i32) -> (y: i32) { y = 3 * n + 1 }
kernel down(n: i32) -> (y: i32) { y = n / 2 }
graph collatz(start: i32) -> (steps: i32) {
  const zero: i32 = 0
  const one: i32 = 1
  end, steps = for (n = start, count = zero) {
    goes_on, is_odd = tests(n)
    while goes_on
    next = if is_odd { a = up(n); yield a } else { b = down(n); yield b }
    more = add(count, one)
    yield next, more
  }
}
"""


def recurrent_case():
    random = np.random.default_rng(0)
    x, w, u = (random.normal(size=shape).astype("f4") / 2 for shape in [(6, 1, 4), (8, 4), (8, 8)])
    rows = [np.zeros((1, 8), "f4")]
    for row in x:
        rows.append(np.tanh(row @ w.T + rows[-1] @ u.T))
    return [x, w, u], np.stack(rows[1:])


@pytest.mark.parametrize("stage", ["graph", "loops", "scheduled", "lowered"])
def test_each_stage_builds_again(tenon, stage):
    inputs, expected = recurrent_case()
    text = tenon("show", tenon.write("net.tn", RECURRENT), "--stage", stage, "--target", "c").stdout
    assert " = for t < 6 (h = start, rows = empty) {" in text
    np.testing.assert_allclose(tenon.run(tenon.write("again.tn", text), inputs, "--target", "c"), expected, atol=1e-5)


def test_a_step_copies_no_more_than_its_row(tenon):
    tenon("build", tenon.write("net.tn", RECURRENT), "--target", "c", "-o", ".")
    tenon.tool("cc", "-O2", "-Wall", "-Wextra", "-Werror", "-c", "net.c")
    run = (tenon.folder / "net.c").read_text().split("int32_t net_run")[1]
    assert "memset(all, 0, 192);" in run and "for (int32_t step = 0; step < 6; step++) {" in run
    assert "192" not in run.split("for (")[1].split("return 0")[0] and "return -2" not in run
    assert json.loads((tenon.folder / "net.json").read_text())["workspace_bytes"] < 6 * 64


def test_bench_and_report_count_every_step(tenon):
    path = tenon.write("net.tn", RECURRENT)
    figures = json.loads(tenon("bench", path, "--target", "cortex-m4", "--json").stdout)
    assert figures["macs"] == 6 * 8 * (4 + 8)
    assert 0.8 < sum(kernel["instructions"] for kernel in figures["kernels"]) / figures["instructions"] < 1.2
    tenon("report", path, "--target", "cortex-m4", "-o", "page.html")
    assert "loop_end" in (tenon.folder / "page.html").read_text()


def test_steps_that_depend_on_data(tenon):
    path = tenon.write("collatz.tn", COLLATZ)
    assert tenon.run(path, [np.int32([1, 2, 6, 27])], "--target", "c").tolist() == [0, 1, 8, 111]
    tenon("verify", path, "--target", "c")


@pytest.mark.parametrize(
    ("first", "options"),
    [(0, ["--target", "c"]), (20, ["--target", "cortex-m4"]), (40, ["--target", "c", "--io-in-workspace"])],
)
def test_random_loops_and_branches(tenon, first, options):
    text, model = random_graph(range(first, first + 20))
    a, b = np.random.default_rng(first).integers(-(2**31), 2**31, (2, 12, ROWS, COLUMNS), np.int32)
    path = tenon.write("net.tn", text)
    expected = np.stack([model(*case) for case in zip(a, b, strict=True)], axis=1)
    np.testing.assert_array_equal(tenon.run(path, [a, b], *options, outputs=20), expected)
    tenon("verify", path, *options)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("y = for (a = x) { yield a }", "this loop would never end"),
        ("y = for t < 0 (a = x) { yield a }", "from 1 to 2^31 - 1 steps"),
        ("y = for t < 2 (a = x) { yield t }", "`t` is i32, but it stands for `a`, which is f32[2]"),
        ("y = for t < 2 (a = x) { b = relu(a) }", "must end by yielding 1 tensor, not 0"),
        ("y = for t < 2 (a = x, b = x) { yield a, b }", "a result for each tensor that it carries: 2, not 1"),
        ("z = for t < 2 (a = x) { b = relu(a); yield b }; y = relu(b)", "`b` has a value only within its loop"),
        ("z = if c { b = relu(x); yield b } else { yield b }", "`b` has a value only within its loop or branch"),
        ("z = if c { y = relu(x); yield x } else { yield x }", "must get its value outside all loops"),
        ("y = if x { yield x } else { yield x }", "a condition must be one bool, but `x` is f32[2]"),
        ("y = if c { while c; yield x } else { yield x }", "`while` stands directly in a loop"),
        ("y = if c { yield x; b = relu(x) } else { yield x }", "`yield` must come last"),
    ],
)
def test_refusals(tenon, body, message):
    path = tenon.write("net.tn", f"graph net(x: f32[2], c: bool) -> (y: f32[2]) {{ {body} }}")
    assert message in tenon("show", path, status=1).stderr
