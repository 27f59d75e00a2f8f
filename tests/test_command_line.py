"""The command as a user meets it: its options, its files, and what it says when it refuses."""

import json
import re

import numpy as np
import pytest

SUBTRACT = """
kernel subtract(a: i32[2, 3], b: i32[2, 3]) -> (difference: i32[2, 3], total: i32) {
  difference[i, j] = a[i, j] - b[i, j]
  total = sum[r < 2, c < 3](a[r, c])
}
"""
A = np.arange(6, dtype=np.int32).reshape(2, 3) * 10
B = np.arange(6, dtype=np.int32).reshape(2, 3)


@pytest.fixture(autouse=True)
def files(tenon):
    tenon.write("k.tn", SUBTRACT)
    np.save(tenon.folder / "a.npy", A)
    np.save(tenon.folder / "b.npy", B)


def test_help_and_version(tenon):
    assert re.fullmatch(r"tenon \d+\.\d+\.\d+\n", tenon("--version").stdout)
    overview = tenon("--help").stdout
    for command in ["build", "run", "verify", "bench", "show", "targets"]:
        assert command in overview
        assert f"Usage: tenon {command}" in tenon(command, "--help").stdout
    assert "--emit" in tenon("help", "build").stdout
    assert "--emit" not in tenon("run", "-h").stdout


def test_targets(tenon):
    names = [line.split()[0] for line in tenon("targets").stdout.splitlines()]
    assert names[0] == "host"
    assert {"c", "x86-64-v3", "x86-64-v4"} <= set(names)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("", "no command"),
        ("biuld k.tn", "did you mean `build`?"),
        ("--verison", "did you mean `--version`?"),
        ("build k.tn -o out --traget c", "did you mean `--target`?"),
        ("build k.tn -o out --target x86-64-v33", "did you mean `x86-64-v3`?"),
        ("build k.tn -o out --emit sharde", "did you mean `shared`?"),
        ("show k.tn --stage=lowerd", "did you mean `lowered`?"),
        ("build k.tn -o out --name my-net", "did you mean `my_net`?"),
        ("build k.tn", "no folder"),
        ("build -o out", "no file"),
        ("build k.tn k.tn -o out", "unexpected argument"),
        ("targets k.tn", "unexpected argument"),
        ("build k.tn -o", "-o needs a value"),
        ("build k.tn -o out --json", "--json does not apply to `tenon build`, only to: bench"),
        ("run k.tn -o y.npy", "did you mean `--output`?"),
        ("build k.tn -o out --link mine.c", "--emit c links nothing"),
        ("build k.tn -o out --target c --target host", "given twice"),
        ("build k.tn -o out --strict-fp=no", "takes no value"),
        ("build k.tn -o out --threads 0", "from 1 to"),
        ("build k.tn -o out --threads two", "whole number"),
        ("build k.tn -o out --threads 99999999999999999999", "out of range"),
        ("build k.tn -o out --dim N", "as in --dim N=4"),
        ("build k.tn -o out --dim N=-1", "at least 0"),
        ("build k.tn -o out --dim N=1 --dim N=2", "given twice"),
        ("run k.tn --input a.npy b.npy --seed 3", "cannot go with --input"),
        ("run k.tn --input a=a.npy --input bb=b.npy", "no input `bb`; did you mean `b`?"),
        ("run k.tn --input a=a.npy --input a=b.npy", "given twice"),
        ("run k.tn --output y.npy y.npy", "cannot both be written"),
        ("report k.tn -o ./k.tn", "would overwrite the input k.tn"),
        ("verify k.tn --cases 0", "at least 1"),
        ("bench k.tn --seconds soon", "takes a number"),
    ],
)
def test_wrong_command_line(tenon, line, message):
    result = tenon(*line.split(), status=2)
    assert message in result.stderr
    assert result.stdout == ""
    assert not (tenon.folder / "out").exists()


@pytest.mark.parametrize(
    "line",
    [
        "k.tn --input a.npy --input b.npy --output d.npy --output t.npy",
        "k.tn --input a.npy b.npy --output d.npy t.npy",
        "--input a.npy b.npy k.tn --output=total=t.npy --output difference=d.npy",
        "k.tn --input b=b.npy a.npy --output total=t.npy d.npy",
    ],
)
def test_files_go_by_order_or_by_name(tenon, line):
    result = tenon("run", *line.split())
    assert result.stdout == result.stderr == ""
    np.testing.assert_array_equal(np.load(tenon.folder / "d.npy"), A - B, strict=True)
    np.testing.assert_array_equal(np.load(tenon.folder / "t.npy"), A.sum(dtype=np.int32), strict=True)


def test_stacks_of_cases(tenon):
    stack = np.stack([A, A + 1, -A])
    for b in [B, np.stack([B, 2 * B, 3 * B])]:
        difference, total = tenon.run("k.tn", [stack, b], outputs=2)
        np.testing.assert_array_equal(difference, stack - b, strict=True)
        assert total.tolist() == [150, 156, -150]


@pytest.mark.parametrize(
    ("a", "b", "message"),
    [
        (A.T, B, "wrong shape: the input `a` is i32[2, 3], but a.npy holds i32[3, 2]"),
        (A, B.astype(np.float64), "wrong type: the input `b` is i32[2, 3], but b.npy holds f64[2, 3]"),
        (np.stack([A, A]), np.stack([B, B, B]), "a.npy has 2 cases, but b.npy has 3"),
        (np.zeros((0, 2, 3), np.int32), B, "no cases"),
    ],
)
def test_wrong_input_is_named(tenon, a, b, message):
    np.save(tenon.folder / "a.npy", a)
    np.save(tenon.folder / "b.npy", b)
    assert message in tenon("run", "k.tn", "--input", "a.npy", "b.npy", status=1).stderr


def test_missing_input_lists_them_all(tenon):
    assert "2 inputs:\n  a: i32[2, 3]\n  b: i32[2, 3]" in tenon("run", "k.tn", "--input", "a.npy", status=1).stderr


def test_outputs_without_files_are_summarised(tenon):
    printed = tenon("run", "k.tn", "--input", "a.npy", "b.npy").stdout
    assert "difference: i32[2, 3]\n  0 9 18 27 36 45\n  least 0, mean 22.5, largest 45 at element 5\n" in printed
    assert printed.endswith("total: i32\n  150\n")


def test_random_inputs_are_announced_and_seeded(tenon):
    first = tenon("run", "k.tn")
    assert "random (seed 0)" in first.stderr
    assert tenon("run", "k.tn").stdout == first.stdout != tenon("run", "k.tn", "--seed", "1").stdout


def test_no_output_is_written_unless_all_can_be(tenon):
    tenon.write("d.npy", "earlier")
    assert "nowhere/t.npy" in tenon("run", "k.tn", "--output", "d.npy", "nowhere/t.npy", status=1).stderr
    assert (tenon.folder / "d.npy").read_text() == "earlier"
    assert not list(tenon.folder.glob(".tenon*"))


def test_mistake_in_source_is_pointed_at(tenon):
    tenon.write("bad.tn", "kernel k(x: f32[4]) -> (y: f32[4]) {\n  y[i] = z[i]\n}\n")
    lines = tenon("build", "bad.tn", "-o", "out", status=1).stderr.splitlines()
    assert lines[0].startswith("bad.tn:2:10: ")
    assert "`z`" in lines[0]
    assert lines[1][lines[2].index("^") :] == "z[i]"


def test_access_out_of_bounds_is_refused_with_an_index(tenon):
    tenon.write("bad.tn", "kernel k(x: f32[4]) -> (y: f32[4]) {\n  y[i] = x[i + 1]\n}\n")
    message = tenon("build", "bad.tn", "-o", "out", status=1).stderr
    assert message.startswith("bad.tn:2:")
    assert "x[4]" in message


@pytest.mark.parametrize("stage", ["graph", "loops", "scheduled", "lowered"])
def test_each_stage_shown_runs_to_the_same_result(tenon, stage):
    tenon.write("shown.tn", tenon("show", "k.tn", "--stage", stage).stdout)
    difference, total = tenon.run("shown.tn", [A, B], outputs=2)
    assert (difference == A - B).all()
    assert total == 150


def test_bench(tenon):
    tenon.write("m.tn", "kernel m(a: f32[32, 64], b: f32[64]) -> (c: f32[32]) { c[i] = sum[k < 64](a[i, k] * b[k]) }")
    report = json.loads(tenon("bench", "m.tn", "--json", "--seconds", "0.01").stdout)
    assert set(report) == {"latency_us", "macs", "kernels"} | {
        f"{what}_bytes" for what in ("workspace", "constant", "code", "static_data")
    }
    assert report["latency_us"] > 0
    assert report["code_bytes"] > 0
    assert report["macs"] == 2048
    assert [(kernel["name"], kernel["macs"]) for kernel in report["kernels"]] == [("m", 2048)]
    assert re.search(r"^total .* 2048 ", tenon("bench", "m.tn", "--seconds", "0").stdout, re.MULTILINE)


def test_the_users_own_json_is_not_replaced(tenon):
    labels = tenon.write("k.json", '["cat", "dog"]')
    assert "will not replace ./k.json" in tenon("build", "k.tn", "-o", ".", status=1).stderr
    assert json.loads(labels.read_text()) == ["cat", "dog"]


def test_a_rebuild_takes_json_that_a_tool_has_sorted_and_drops_old_constants(tenon):
    np.save(tenon.folder / "w.npy", np.arange(300_000, dtype=np.int32))
    tenon.write("m.tn", "kernel m(x: i32[300000], w: i32[300000]) -> (y: i32[300000]) { y[i] = x[i] + w[i] }")
    build = ["build", "m.tn", "-o", "out", "--const", "w=w.npy", "--target"]
    tenon(*build, "x86-64-v3")
    assert (tenon.folder / "out/m.c.bin").exists()
    described = tenon.folder / "out/m.json"
    described.write_text(json.dumps({**json.loads(described.read_text()), "labels": ["a"] * 1000}, sort_keys=True))
    for _ in range(2):
        tenon(*build, "c")
    assert json.loads(described.read_text())["labels"] == ["a"] * 1000
    assert sorted(path.name for path in (tenon.folder / "out").iterdir()) == ["m.c", "m.h", "m.json"]


def test_a_name_that_hides_a_system_header_gets_a_warning(tenon):
    assert "<features.h>" in tenon("build", "k.tn", "-o", "out", "--name", "features").stderr
    assert not tenon("build", "k.tn", "-o", "out", "--name", "feature").stderr


def test_an_output_in_a_folder_with_an_equals_sign(tenon):
    (tenon.folder / "rate=3").mkdir()
    tenon("run", "k.tn", "--output", "rate=3/y.npz")
    assert len(np.load(tenon.folder / "rate=3/y.npz")) == 2
