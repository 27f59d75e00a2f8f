"""MetaSchedule's calls, on a target that models cycles. tvm_scripts/meta_schedule.py has them on the host."""

import dataclasses
import math
import sqlite3

import numpy as np
import pytest

from tenon import tvm
from tenon.tvm import meta_schedule as ms
from tenon.tvm import relay, te

M4 = "c -mcpu=cortex-m4"


def sums(rows=12):
    a, k = te.placeholder((rows, 8), "int32", name="a"), te.reduce_axis((0, 8), name="k")
    doubled = te.compute(a.shape, lambda i, j: a[i, j] * 2, name="doubled")
    return te.create_prim_func([a, te.compute((rows,), lambda i: te.sum(doubled[i, k], axis=k), name="total")])


def cycles(built):
    return built.model().bench().cycles


def test_a_space_is_searched_to_its_best_even_if_its_first_choice_is_refused(tmp_path):
    def space(sch, location=None, factor=None):
        _, k = sch.get_loops("total")
        factor = factor or sch.sample_categorical([0, 1, 8, 3], [0.4, 0.3, 0.3, 0])
        sch.compute_at("doubled", sch.sample_compute_location("doubled", location))
        sch.unroll(sch.split(k, [None, factor])[1])

    database = ms.tune_tir(sums(), M4, tmp_path / "new", 100, space=space)
    best = ms.tir_integration.compile_tir(database, sums(), M4)
    by_hand = tvm.tir.Schedule(sums())
    space(by_hand, -2, 8)
    assert cycles(tvm.build(best.mod, target=M4)) <= cycles(tvm.build(by_hand.mod, target=M4))
    records = database.get_all_tuning_records()
    assert len(records) == 2 * 4 and not any("factor=3" in str(record.trace) for record in records)
    (top,) = database.get_top_k(database.commit_workload(sums()), 1)
    assert str(top.trace) == str(best.trace)
    assert ms.tir_integration.compile_tir(database, sums(13), M4) is None
    assert ms.tir_integration.compile_tir(database, sums(), "c") is None


def test_the_rules_may_use_the_targets_instructions(tmp_path):
    a, b = te.placeholder((4, 16), "int8", name="a"), te.placeholder((8, 16), "int8", name="b")
    k = te.reduce_axis((0, 16), name="k")
    c = te.compute((4, 8), lambda i, j: te.sum(a[i, k].astype("int32") * b[j, k].astype("int32"), axis=k), name="c")
    function = te.create_prim_func([a, b, c])
    sch = ms.compile_tir(ms.tune_tir(function, M4, tmp_path, 0, database="memory"), function, M4)
    assert "tensorize" in str(sch.trace) and "def main" in sch.mod.script()
    tvm.build(sch.mod, target=M4).model().verify()


def test_chosen_tasks_of_a_graph_are_tuned_and_the_build_outlives_its_database(tmp_path):
    x = relay.var("x", shape=(6, 8), dtype="int32")
    y = x
    for size in 8, 8, 3:
        y = relay.nn.relu(relay.nn.dense(y, relay.const(np.ones((size, 8), "int32"))))
    mod = tvm.IRModule.from_expr(y)
    extracted = ms.relay_integration.extract_tasks(mod, M4, {})
    assert [task.weight for task in extracted] == [2, 1]
    tasks, weights = ms.relay_integration.extracted_tasks_to_tune_contexts(extracted[:1], tmp_path)
    database = ms.tune.tune_tasks(
        tasks=tasks, task_weights=weights, work_dir=tmp_path, max_trials_global=99, max_trials_per_task=2
    )
    assert len(database) == 2
    with sqlite3.connect(database.path) as connection:
        connection.execute("INSERT OR REPLACE INTO winners SELECT * FROM trials")
    with database, tvm.transform.PassContext(config={"relay.backend.use_meta_schedule": True}):
        built = relay.build(mod, M4)
    built.export_library(tmp_path / "built.tar")
    database.path.unlink()
    assert tvm.runtime.load_module(tmp_path / "built.tar").get_source() == built.get_source()
    assert built.get_source() != relay.build(mod, M4).get_source()


def test_samples_are_valid_without_a_tuner():
    sch = tvm.tir.Schedule(sums(96), seed=1)
    i, _ = sch.get_loops("total")
    for _ in range(20):
        perfect, parted = sch.sample_perfect_tile(i, 3, 4), sch.sample_partitioned_tile(i, 4, 2, 8)
        assert math.prod(perfect) == math.prod(parted) == 96 and perfect[2] <= 4 and math.prod(parted[2:]) % 8 == 0
    assert sch.sample_perfect_tile(i, 2, decision=[3, 32]) == [3, 32]
    assert sch.sample_categorical([5, 7], [1, 0], decision=1) == 7
    with pytest.raises(tvm.TVMError, match="96 cannot be cut"):
        sch.sample_perfect_tile(i, 2, decision=[5, 5])


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        ({"runner": "rpc"}, "`runner` 'rpc' is not covered.*Executor"),
        ({"cost_model": object()}, "an object as `cost_model`"),
        ({"strategy": "evolutionery"}, "did you mean `evolutionary`"),
        ({"space": "union"}, "`space` 'union'"),
        ({"space": lambda sch: sch.get_block("totl")}, "did you mean `total`"),
        ({"special_space": {"other": None}}, "`special_space` has `other`"),
        ({"database": ms.database.ScheduleFnDatabase(print)}, "tuning into a ScheduleFnDatabase"),
    ],
)
def test_what_is_not_honoured_is_refused_by_name(tmp_path, settings, complaint):
    with pytest.raises(tvm.TVMError, match=complaint):
        ms.tune_tir(sums(), M4, tmp_path, 1, **settings)


def test_tvms_own_records_are_left_alone(tmp_path):
    (tmp_path / "database_tuning_record.json").write_text("[0, []]\n")
    with pytest.warns(UserWarning, match="are not read"):
        assert len(ms.database.JSONDatabase(work_dir=tmp_path)) == 0
    with pytest.raises(tvm.TVMError, match="no tuning database"):
        ms.database.JSONDatabase(work_dir=tmp_path, allow_missing=False)


@pytest.mark.parametrize(
    "change",
    [
        """'$.imports', json('["void mine(void);"]')""",
        """'$.text', 'instr x(a: i8[1]) { does nothing emit "mine();" }' || json_extract(function, '$.text')""",
    ],
)
def test_a_record_cannot_bring_c(tmp_path, change):
    database = ms.tune_tir(sums(), M4, tmp_path, 0)
    assert ms.compile_tir(database, sums(), M4)
    with sqlite3.connect(database.path) as connection:
        connection.execute(f"UPDATE functions SET function = json_set(function, {change})")
    connection.close()
    with pytest.warns(UserWarning, match="it holds C"):
        assert ms.compile_tir(database, sums(), M4) is None


def test_a_record_cannot_change_the_kernel(tmp_path):
    split = tvm.tir.Schedule(sums())
    split.split(split.get_loops("total")[0], [None, 4])
    for function in sums(), split.mod:
        database = ms.tune_tir(function, M4, tmp_path, 0)
        assert ms.compile_tir(database, function, M4)
    with sqlite3.connect(database.path) as connection:
        connection.execute("UPDATE functions SET function = replace(function, '] * 2', '] * 3')")
    connection.close()
    for function in sums(), split.mod:
        with pytest.warns(UserWarning, match="of another function"):
            assert ms.compile_tir(database, function, M4) is None


def test_a_record_cannot_change_what_an_instruction_does(tmp_path):
    instruction = 'instr twice(a: i32[4], y: i32[4]) { does { y[i] = a[i] * 2 } emit "twice({a}, {y});" }\n'
    function = sums()
    function = dataclasses.replace(function, text=instruction + function.text, source=None, specialise=None)
    database = ms.tune_tir(function, M4, tmp_path, 0)
    assert ms.compile_tir(database, function, M4)
    with sqlite3.connect(database.path) as connection:
        connection.execute("UPDATE functions SET function = replace(function, 'a[i] * 2', 'a[i] * 3')")
    connection.close()
    with pytest.warns(UserWarning, match="or a meaning for it"):
        assert ms.compile_tir(database, function, M4) is None
