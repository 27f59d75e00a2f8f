"""`tenon tune`, on a target that models cycles, so that nothing here depends on a clock."""

import json
import signal
import sqlite3
import subprocess
import sys

import pytest
from tflite_builder import Model

import tenon as tn
from tenon._compiled import Compiled

KERNEL = "kernel total(a: i32[48, 8], b: i32[8]) -> (c: i32[48]) { c[i] = sum[k < 8](a[i, k] * b[k]) }\n"
# The untuned choice keeps its sums in memory; unrolling by the others is cheaper.
SAMPLED = (
    KERNEL + "schedule total { f = sample_categorical([48, 2, 4])  io, ii = split(i, f)  reorder(k, ii)  unroll(ii) }"
)
ON_M4 = "--target", "cortex-m4"
QEMU_OPTIONS = "-M mps2-an386 -icount shift=0 -semihosting -display none -serial null -monitor none"


def cycles(tenon, *arguments):
    return json.loads(tenon("bench", *arguments, *ON_M4, "--json").stdout)["cycles"]


def rows(tenon, table):
    with sqlite3.connect(tenon.folder / "t.db") as database:
        return database.execute(f"SELECT script, cost FROM {table}").fetchall()


def change(tenon, statement):
    with sqlite3.connect(tenon.folder / "t.db") as database:
        database.execute(statement)


def test_a_search_improves_resumes_and_exports(tenon):
    tenon.write("k.tn", SAMPLED)
    tenon("tune", "k.tn", *ON_M4, "--db", "t.db", "--trials", 1)
    assert len(rows(tenon, "trials")) == 1
    said = tenon("tune", "k.tn", *ON_M4, "--db", "t.db", "--export", "best.tn").stderr
    assert "trial 1," in said and "trial 2," not in said, "only one candidate was left"
    assert rows(tenon, "winners") == [min(rows(tenon, "trials"), key=lambda row: row[1])]

    tuned = cycles(tenon, "k.tn", "--db", "t.db")
    assert tuned < cycles(tenon, "k.tn")
    assert tuned == cycles(tenon, "k.tn", "--with", "best.tn")
    tenon("verify", "k.tn", *ON_M4, "--db", "t.db")
    assert "split(i, 48)" in tenon("show", "k.tn", "--target", "c", "--db", "t.db").stdout, "records are per target"

    change(tenon, "UPDATE winners SET script = 'split(gone, 2)'")
    stale = tenon("show", "k.tn", *ON_M4, "--db", "t.db")
    assert "warning" in stale.stderr and "stale" in stale.stderr and "split(i, 48)" in stale.stdout

    change(tenon, "PRAGMA user_version = 2")
    assert "format version 2" in tenon("show", "k.tn", "--db", "t.db", status=1).stderr


def test_a_wrong_crashing_or_hanging_candidate_costs_only_itself(tenon):
    tenon.write(
        "k.tn",
        """
        instr twice(y: i32[n], x: i32[n]) {
          does { y[i] = x[i] * 2 }
          declare "int pause(void);"
          emit "if ({n} == 8) __builtin_trap();
                if ({n} == 2) pause();
                for (int e = 0; e < {n}; e++) {y}[e] = {n} == 16 ? 0 : (int32_t)({x}[e] * 2u);"
        }
        kernel k(a: i32[32]) -> (b: i32[32]) { b[i] = a[i] * 2 }
        schedule k { f = sample_categorical([4, 8, 16, 2, 32])  io, ii = split(i, f)  tensorize(ii, twice) }
        """,
    )
    said = tenon("tune", "k.tn", "--target", "c", "--db", "t.db").stderr
    assert "differs from the untuned" in said and "signal" in said and "still running" in said
    assert ["split(i, 32)" in script for script, cost in rows(tenon, "trials") if cost > 0] == [True]
    assert len(rows(tenon, "trials")) == 4


IDLE = """
instr twice(y: i32[n], x: i32[n]) {
  does { y[i] = x[i] * 2 }
  emit "for (int e = 0; e < {n} && {n} != 8; e++) {y}[e] = (int32_t)({x}[e] * 2u);"
}
kernel k(a: i32[32]) -> (b: i32[32]) { b[i] = a[i] * 2 }
schedule k { f = sample_categorical(CHOICES)  io, ii = split(i, f)  tensorize(ii, twice) }
"""


@pytest.mark.parametrize(
    ("choices", "verdict"), [("[4, 8]", "dropped (it differs"), ("[8, 4]", "cannot be tuned: it differs from its def")]
)
def test_writing_nothing_is_no_way_to_win(tenon, choices, verdict):
    tenon.write("k.tn", IDLE.replace("CHOICES", choices))
    assert verdict in tenon("tune", "k.tn", *ON_M4, "--db", "t.db").stderr
    assert not rows(tenon, "winners")


def graph_of(*sizes):
    """A layer of `total` for each size."""
    kernel = SAMPLED.replace("48, 8", "N, 8").replace("i32[48]", "i32[N]")
    inputs = "".join(f"a{number}: i32[{size}, 8], " for number, size in enumerate(sizes))
    outputs = ", ".join(f"c{number}: i32[{size}]" for number, size in enumerate(sizes))
    calls = "".join(f"c{number} = total(a{number}, b) as layer{number}\n" for number in range(len(sizes)))
    return f"{kernel}\ngraph g({inputs}b: i32[8]) -> ({outputs}) {{\n{calls}}}"


def test_time_goes_where_there_is_most_to_gain_and_records_serve_other_models(tenon):
    tenon.write("g.tn", graph_of(96, 48, 48, 48, 48))
    said = tenon("tune", "g.tn", *ON_M4, "--db", "t.db", "--trials", 2).stderr
    assert said.startswith("trial 1, layer1:") and "1 of 2 distinct layers" in said
    tenon.write("other.tn", graph_of(48, 144))
    shown = tenon("show", "other.tn", *ON_M4, "--db", "t.db").stdout
    assert shown.count("split(i, 48)") == 1


def test_a_winner_that_loses_in_the_whole_model_is_dropped(tenon):
    tenon.write("k.tn", SAMPLED)
    tenon("tune", "k.tn", *ON_M4, "--db", "t.db")
    ((best, _),) = rows(tenon, "winners")
    change(tenon, "UPDATE winners SET script = 'reorder(k, i)', cost = 1")
    assert "keeps its untuned schedule" in tenon("tune", "k.tn", *ON_M4, "--db", "t.db", "--seconds", 0).stderr
    assert not rows(tenon, "winners")
    assert not tenon("show", "k.tn", *ON_M4, "--db", "t.db").stderr

    change(tenon, "INSERT INTO winners SELECT key, 'split(gone, 2)', '', 1 FROM trials LIMIT 1")
    said = tenon("tune", "k.tn", *ON_M4, "--db", "t.db").stderr
    assert "is stale" in said and "trial 1," not in said
    assert rows(tenon, "winners")[0][0] == best, "the best trial has won its place again"


def test_the_export_of_fused_kernels_and_of_operators_builds_the_same(tenon):
    tenon.write(
        "fused.tn",
        KERNEL + "kernel lift(c: i32[48]) -> (d: i32[48]) { d[i] = max(c[i], 3) }\n"
        "graph g(a: i32[48, 8], b: i32[8]) -> (d: i32[48]) { c = total(a, b)  d = lift(c) }",
    )
    model = Model("int8")
    (tenon.folder / "model.tflite").write_bytes(model.bytes(model.dense(model.input([6, 40]), [10, 40], "RELU")))
    for file in "fused.tn", "model.tflite":
        tenon("tune", file, *ON_M4, "--db", "t.db", "--trials", 1)
        change(tenon, "INSERT OR REPLACE INTO winners SELECT * FROM trials")
        tuned = Compiled(tenon.folder / file, None, {"target": "cortex-m4", "database": tenon.folder / "t.db"})
        tenon.write("best.tn", tuned.tuned_schedules())
        exported = tenon("show", file, *ON_M4, "--stage", "lowered", "--with", "best.tn").stdout
        assert exported == tuned.text() != tenon("show", file, *ON_M4, "--stage", "lowered").stdout


def test_it_tunes_for_modelled_cycles(tenon):
    tenon.write(
        "k.tn",
        "kernel k(a: i8[160, 256], b: i8[16, 256]) -> (c: i8[160, 16]) "
        "{ c[i, j] = i8(sum[k < 256](i32(a[i, k]) * i32(b[j, k]))) }",
    )
    said = tenon("tune", "k.tn", "--target", "vta", "--db", "t.db", "--trials", 1).stderr
    cycles = json.loads(tenon("bench", "k.tn", "--target", "vta", "--db", "t.db", "--json").stdout)["cycles"]
    assert f"the model takes {cycles} modelled cycles" in said
    assert [script.partition("(")[0] for script, cost in rows(tenon, "trials") if cost > 0] == ["offload_lines"]

    change(tenon, "INSERT OR REPLACE INTO winners SELECT key, 'offload(c, [160, 1, 16])', '', 1 FROM trials")
    assert "is stale" in tenon("build", "k.tn", "-o", "out", "--target", "vta", "--db", "t.db").stderr


def test_it_tunes_for_what_a_runner_measures(tenon):
    """The board here is one that gets every cost the wrong way round."""
    tenon.write(
        "board.py",
        """import struct, subprocess, sys
subprocess.run(["qemu-system-arm", *QEMU, "-kernel", sys.argv[1]], check=True, cwd=sys.argv[1].rpartition("/")[0])
_, _, is_timed, layers = struct.unpack_from("<4q", open(sys.argv[2], "rb").read())
if is_timed:
    response = open(sys.argv[3], "rb").read()
    _, stack, *costs = struct.unpack(f"<{layers + 3}q", response[-8 * (layers + 3) :])
    costs = struct.pack(f"<{layers + 3}q", 2, stack, *(10**6 - cost for cost in costs))
    open(sys.argv[3], "wb").write(response[: -len(costs)] + costs)
""".replace("QEMU", repr(QEMU_OPTIONS.split())),
    )
    tenon.write("k.tn", SAMPLED.replace("48, 2, 4", "2, 48, 4"))
    runner = f"{sys.executable} -S {tenon.folder}/board.py"
    assert " cycles; best" in tenon("tune", "k.tn", *ON_M4, "--db", "t.db", "--runner", runner).stderr
    tuned, plain = (json.loads(tenon("bench", "k.tn", *ON_M4, "--json", *db).stdout) for db in (["--db", "t.db"], []))
    assert tuned["instructions"] > plain["instructions"]  # which is what that board counts


@pytest.mark.parametrize(("j", "reason"), [("j", "more layers would"), ("4087 - j", "the workspace does not fit")])
def test_a_candidate_that_breaks_the_workspace_limit_is_dropped(tenon, j, reason):
    tenon.write(
        "k.tn",
        """kernel k(a: i32[4096]) -> (b: i32[4088]) {
          let t: i32[4096]  t[i] = a[i] * a[i] / 7  b[j] = t[J] + t[J + 8] }
        schedule k { f = sample_categorical([1, 4088])  jo, ji = split(j, f)  compute_at(t, jo) }""".replace("J", j),
    )
    said = tenon("tune", "k.tn", *ON_M4, "--db", "t.db", "--workspace-limit", 64).stderr
    assert f"dropped ({reason}" in said and not rows(tenon, "winners")


def test_a_layer_in_strips_is_tuned(tenon):
    tenon.write(
        "k.tn",
        """kernel k(a: i32[64, 48]) -> (b: i32[63, 48]) {
          let t: i32[64, 48]  t[h, w] = a[h, w] * a[h, w]  b[i, j] = t[i, j] + t[i + 1, j] }
        schedule k { f = sample_categorical([1, 16])  jo, ji = split(j, f)  unroll(ji) }""",
    )
    limit = "--workspace-limit", 2000
    said = tenon("tune", "k.tn", *ON_M4, *limit, "--db", "t.db", "--export", "best.tn").stderr
    assert "1 of 1 distinct layers have a faster" in said and "is for a strip, and is not exported" in said
    assert cycles(tenon, "k.tn", *limit, "--db", "t.db") < cycles(tenon, "k.tn", *limit)
    assert not tenon("verify", "k.tn", *ON_M4, *limit, "--db", "t.db").stderr


def test_a_model_that_outgrows_the_caches_is_tuned_with_them_swept(tenon):
    model = Model("float32")
    hidden = model.dense(model.input([4, 64]), [64, 64], "RELU")
    (tenon.folder / "model.tflite").write_bytes(model.bytes(model.dense(hidden, [4200, 64])))
    compiler = tenon.write(
        "cc.sh", 'for a; do case $a in *.c) grep -l tenon_flushed $a >>seen;; esac; done; exec cc "$@"'
    )
    tn_model = tn.load(tenon.folder / "model.tflite")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tenon.folder)
        patch.setenv("CC", f"sh {compiler}")
        tn_model.tune("t.db", trials=2, layers=["dense_0"], progress=None)
    assert (tenon.folder / "seen").read_text() and [cost > 0 for _, cost in rows(tenon, "trials")] == [True] * 2


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_two_tuners_share_a_file_and_a_stop_loses_nothing(tenon, how):
    endless = f"g = sample_categorical({[*range(1, 1000)]})  split(io, g)"  # so that neither ends before its signal
    tenon.write("k.tn", SAMPLED.replace("[48, 2, 4]", str([*range(1, 48)])).replace("unroll(ii)", endless))
    command = [tenon.path, "tune", "k.tn", "--target", "c", "--db", "t.db", "--export", "best.tn", "--seconds", "500"]
    environment = {**tenon.env, "TMPDIR": str(tenon.folder)}
    tuners = [
        subprocess.Popen(command, cwd=tenon.folder, env=environment, stderr=subprocess.PIPE, text=True)
        for _ in range(2)
    ]
    for tuner in tuners:
        with tuner:
            assert any(line.startswith("trial 1,") for line in iter(tuner.stderr.readline, ""))
            tuner.send_signal(how)
            assert ("stopped after" in tuner.stderr.read()) == (how == signal.SIGINT)
    assert rows(tenon, "trials")
    assert (tenon.folder / "best.tn").exists() == (how == signal.SIGINT)
    tenon("verify", "k.tn", "--target", "c", "--db", "t.db")


def test_a_perfect_tile_divides_its_loop(tenon):
    tenon.write("k.tn", KERNEL + "schedule total { p, q, r = sample_perfect_tile(i)  tile(i, k, r, q) }")
    assert "tile(i, k, 16, 3)" in tenon("show", "k.tn").stdout
    tenon.write("k.tn", KERNEL + "schedule total { f = sample_categorical(4) }")
    assert "one list of integers" in tenon("show", "k.tn", status=1).stderr


def test_other_files_are_refused_and_left_alone(tenon):
    source = tenon.write("k.tn", KERNEL * 20)
    tenon.write("one.tn", KERNEL)
    assert "not a tuning database" in tenon("tune", "one.tn", "--db", "k.tn", status=1).stderr
    assert source.read_text() == KERNEL * 20
    assert "`tenon tune` makes one" in tenon("show", "one.tn", "--db", "absent.db", status=1).stderr
    assert "--db" in tenon("tune", "one.tn", status=2).stderr
    for path in "one.tn", "t.db":
        assert path in tenon("tune", "one.tn", "--db", "t.db", "--export", path, status=2).stderr
    assert "cannot write" in tenon("tune", "one.tn", "--db", "t.db", "--export", "absent/best.tn", status=1).stderr

    change(tenon, "CREATE TABLE accounts (name)")
    before = (tenon.folder / "t.db").read_bytes()
    assert "not a tuning database" in tenon("tune", "one.tn", "--db", "t.db", status=1).stderr
    assert (tenon.folder / "t.db").read_bytes() == before


def test_a_database_of_version_1_opens_and_a_damaged_one_is_refused(tenon):
    tenon.write("k.tn", KERNEL)
    tenon.write("t.db", "")
    tenon("show", "k.tn", "--db", "t.db")
    columns = "key TEXT NOT NULL, script TEXT NOT NULL, picks TEXT NOT NULL, cost REAL NOT NULL"
    kernel = "kernel layer(a: i32[48, 8], b: i32[8]) -> (c: i32[48]) {\n  c[i] = sum[k < 8](a[i, k] * b[k])\n}\n"
    change(tenon, f"CREATE TABLE trials ({columns}, PRIMARY KEY (key, script))")
    change(tenon, f"CREATE TABLE winners ({columns}, PRIMARY KEY (key))")
    change(tenon, f"INSERT INTO winners VALUES ('c threads=1 inputs=vv\n{kernel}', 'p, q = split(i, 7)', '3 1', 9)")
    change(tenon, "PRAGMA application_id = 0x54656e6f")
    change(tenon, "PRAGMA user_version = 1")
    assert "split(i, 7)" in tenon("show", "k.tn", "--target", "c", "--db", "t.db").stdout
    assert "none of the tuning records" in tenon("show", "k.tn", *ON_M4, "--db", "t.db").stderr

    whole = (tenon.folder / "t.db").read_bytes()
    for damaged in whole[:5000], whole[:4096] + b"\xff" * (len(whole) - 4096):
        (tenon.folder / "t.db").write_bytes(damaged)
        for command in "show", "tune":
            assert "t.db is damaged" in tenon(command, "k.tn", "--db", "t.db", status=1).stderr
        assert (tenon.folder / "t.db").read_bytes() == damaged


def test_from_python(tenon):
    model, lines, database = tn.compile(SAMPLED, target="cortex-m4"), [], tenon.folder / "t.db"
    tuned = model.tune(database, progress=lines.append)
    assert lines[0].startswith("trial 1,") and tuned.bench().cycles < model.bench().cycles
    tuned.report(tenon.folder / "page.html")
    assert "split(i, 4)" in (tenon.folder / "page.html").read_text()
    change(tenon, "UPDATE winners SET script = 'split(gone, 2)'")
    with pytest.warns(UserWarning, match="stale"):
        tn.compile(SAMPLED, target="cortex-m4", database=database)
