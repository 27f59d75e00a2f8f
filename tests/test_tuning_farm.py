"""Tuning through an Executor. Instructions are counted, so every way of measuring must come to the same winner."""

import functools
import multiprocessing
import platform
import signal
import sqlite3
import threading
from concurrent.futures import Executor, Future, ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import pytest
from test_tuning import KERNEL, SAMPLED

import tenon as tn

# Two batches' worth, with one clear winner.
WIDE = SAMPLED.replace("[48, 2, 4]", "[16, 1, 2, 3, 8, 5, 4]")


def tune(database, source=WIDE, options=None, **search):
    """Returns what was reported, the trials that were measured, and the winners."""
    lines = []
    tn.compile(source, **options or {"target": "cortex-m4"}).tune(database, **{"progress": lines.append} | search)
    with sqlite3.connect(database) as connection:
        costs = dict(connection.execute("SELECT script, cost FROM trials"))
        winners = [script for (script,) in connection.execute("SELECT script FROM winners")]
    return "\n".join(lines), {script for script, cost in costs.items() if cost > 0}, winners


@pytest.fixture(scope="module")
def alone(tmp_path_factory):
    _, trials, winners = tune(tmp_path_factory.mktemp("alone") / "t.db")
    assert len(trials) == 6 and len(winners) == 1
    return trials, winners


class Inline(Executor):
    """`meddle(number, run)` stands between each job and its result."""

    def __init__(self, meddle):
        self.meddle, self.jobs = meddle, 0

    def submit(self, function, job, *others):
        future, self.jobs = Future(), self.jobs + 1
        try:
            if result := self.meddle(self.jobs, lambda change=bytes: function(change(job), *others)):
                future.set_result(result)
        except OSError as error:
            future.set_exception(error)
        return future


def test_a_pool_of_processes(tmp_path, alone):
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        assert tune(tmp_path / "t.db", executor=pool)[1:] == alone


def test_dask_with_a_worker_killed_midway(tmp_path, alone, monkeypatch):
    from distributed import Client, LocalCluster

    # The first worker to compile a batch dies in the middle of it.
    compiler = tmp_path / "cc.sh"
    compiler.write_text(
        f'case "$*" in *workload*) mkdir {tmp_path}/killed 2>/dev/null && kill -9 $PPID;; esac\n'
        'exec arm-none-eabi-gcc "$@"'
    )
    monkeypatch.setenv("CROSS_CC", f"sh {compiler}")
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    where = {"host": "127.0.0.1", "dashboard_address": None, "local_directory": str(tmp_path)}
    where["scheduler_kwargs"] = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=2, threads_per_worker=1, **where) as cluster, Client(cluster) as client:
        with pytest.raises(tn.ArgumentError, match="get_executor"):
            tune(tmp_path / "t.db", executor=client)
        assert tune(tmp_path / "t.db", executor=client.get_executor())[1:] == alone
    assert (tmp_path / "killed").exists()


def test_jobs_that_are_lost_late_or_damaged_are_sent_again(tmp_path, alone):
    def meddle(number, run):
        if number == 1:
            raise OSError("the cable is out")
        if number == 3:
            return run(lambda job: job[:-20] + b"?" + job[-19:])
        if number == 4:
            return run(lambda job: job.replace(b"Tenon ", b"Tenon 9", 1))
        return None if number == 5 else b"nonsense" if number == 6 else run()

    said, *found = tune(tmp_path / "t.db", executor=Inline(meddle), job_seconds=0.01)
    assert tuple(found) == alone
    for reason in "the cable is out", "job was damaged", "no job of Tenon", "not back after", "no result of Tenon":
        assert reason in said


def test_a_farm_that_can_do_nothing_says_why(tmp_path):
    with ThreadPoolExecutor(1) as pool, pytest.raises(tn.Error, match=r"on .*cannot find the runner `absent`"):
        tune(tmp_path / "t.db", options={"target": "c", "runner": "absent"}, executor=pool)


def test_a_worker_that_is_not_like_the_host_refuses(tmp_path):
    def field(text):
        return len(text).to_bytes(8, "little") + text.encode()

    def as_from_another_host(job):
        other = "x86-64-v3" if platform.machine() == "aarch64" else "aarch64"
        body = job[:-8].replace(field(tn.targets()["host"].rpartition(" ")[2]), field(other), 1)
        fnv = functools.reduce(lambda hash, byte: (hash ^ byte) * 0x100000001B3 % 2**64, body, 0xCBF29CE484222325)
        return body + fnv.to_bytes(8, "little")

    with pytest.raises(tn.Error, match="where the search runs, but this machine lacks"):
        tune(tmp_path / "t.db", options={"target": "host"}, executor=Inline(lambda _, run: run(as_from_another_host)))


def test_a_job_carries_its_files(tmp_path):
    home = tmp_path / "home"
    (home / "lib").mkdir(parents=True)
    (home / "base.tn").write_text('target "base" { extends "cortex-m4" }')
    (home / "mine.tn").write_text('target "mine" { extends "./base.tn" }')
    (home / "lib/factor.h").write_text("#define FACTOR 2u")
    (home / "twice.h").write_text('#include "lib/factor.h"\nvoid twice(int32_t *y, const int32_t *x, int n);')
    (home / "twice.c").write_text(
        '#include <stdint.h>\n#include "twice.h"\n'
        "void twice(int32_t *y, const int32_t *x, int n) { while (n--) y[n] = x[n] * FACTOR; }"
    )
    source = r"""
        instr double_it(y: i32[n], x: i32[n]) {
          does { y[i] = x[i] * 2 }
          declare "#include \"twice.h\""
          emit "twice({y}, {x}, {n});"
        }
        kernel k(a: i32[32]) -> (b: i32[32]) { b[i] = a[i] * 2 }
        schedule k { f = sample_categorical([2, 32])  io, ii = split(i, f)  tensorize(ii, double_it) }"""

    def far_from_home(number, run):
        home.rename(tmp_path / "hidden")
        result = run()
        (tmp_path / "hidden").rename(home)
        return result

    options = {"target": home / "mine.tn", "links": [home / "twice.c"]}
    said, _, winners = tune(tmp_path / "t.db", source, options, executor=Inline(far_from_home))
    assert len(winners) == 1 and "warning" not in said


def test_each_board_serves_one_job_at_a_time(tmp_path):
    board = tmp_path / "board.sh"
    board.write_text('mkdir $1.busy || exit 1; echo >>$1.log; own=$1; shift; "$@" && rmdir $own.busy')
    tn.use_runners(*(f"sh {board} {tmp_path}/{name}" for name in "ab"))
    try:
        with ThreadPoolExecutor(3) as pool:
            options = {"target": "c", "runner": "absent"}
            said, trials, _ = tune(tmp_path / "t.db", KERNEL, options, executor=pool, trials=6)
    finally:
        tn.use_runners()
    assert len(trials) == 6 and "warning" not in said
    assert (tmp_path / "a.log").exists() and (tmp_path / "b.log").exists()


@pytest.mark.parametrize("uses_executor", [False, True])
def test_ctrl_c_and_an_error_in_a_callback_stop_it(tmp_path, uses_executor):
    def interrupt(line):
        if line.startswith("trial 1,"):
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    with ThreadPoolExecutor(1) as pool:
        search = {"executor": pool if uses_executor else None, "export": tmp_path / "best.tn"}
        with pytest.raises(KeyboardInterrupt):
            tune(tmp_path / "t.db", progress=interrupt, **search)
        assert "schedule total" in (tmp_path / "best.tn").read_text()
        with pytest.raises(ZeroDivisionError):
            tune(tmp_path / "t.db", progress=lambda line: 1 / 0, **search)


def test_keywords_are_checked(tmp_path):
    for search, complaint in [
        ({"executer": None}, "did you mean `executor`"),
        ({"workers": 2}, "there is none"),
        ({"layers": ["totl"]}, "did you mean `total`"),
        ({"layers": []}, "no layer"),
    ]:
        with pytest.raises(tn.ArgumentError, match=complaint):
            tune(tmp_path / "t.db", **search)


def test_open_sizes_and_small_weights_reach_the_workers(tmp_path):
    np.save(tmp_path / "w.npy", np.random.default_rng(0).standard_normal((20, 32), np.float32))
    path, x = tmp_path / "net.tn", np.ones((7, 32), np.float32)
    path.write_text('graph net(x: f32[N, 32]) -> (y: f32[N, 20]) { const w = load("w.npy"); y = dense(x, w) }')
    model, lines = tn.load(path, target="cortex-m4", dims={"N": (1, 12)}, weights="f16"), []
    tuned = model.tune(tmp_path / "t.db", trials=6, progress=lines.append, executor=Inline(lambda _, run: run()))
    assert "1 of 1 distinct layers have a faster schedule" in lines[-1]
    assert tuned.show() != model.show()
    np.testing.assert_allclose(tuned(x), model(x), atol=1e-4)
