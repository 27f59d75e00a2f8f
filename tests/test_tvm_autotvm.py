"""AutoTVM's templates and logs, on targets that count."""

import json

import numpy as np
import pytest

from tenon import tvm
from tenon.tvm import autotvm, relay, te

M4 = "c -mcpu=cortex-m4"


@autotvm.template("sums")
def sums(rows):
    a, k = te.placeholder((rows, 8), "int32", name="a"), te.reduce_axis((0, 8), name="k")
    total = te.compute((rows,), lambda i: te.sum(a[i, k], axis=k), name="total")
    s, cfg = te.create_schedule(total.op), autotvm.get_config()
    cfg.define_knob("staged", ["refused", False, True])
    cfg.define_split("k", k, num_outputs=2, filter=lambda split: split.size[-1] != 2)
    cfg.define_knob("one", [1])
    if cfg["staged"].val == "refused":
        s[total].parallel(s[total].op.axis[0])
        s[total].compute_inline()
    elif cfg["staged"].val:
        s.cache_read(a, "local", [total])
    s[total].unroll(cfg["k"].apply(s, total, k)[1])
    return s, [a, total]


def cycles(schedule, tensors):
    return tvm.build(schedule, tensors, M4).model().bench().cycles


def tune(task, log, trials):
    option = autotvm.measure_option(autotvm.LocalBuilder(), autotvm.LocalRunner(number=1))
    autotvm.tuner.XGBTuner(task, loss_type="rank").tune(trials, option, callbacks=[autotvm.callback.log_to_file(log)])
    return [json.loads(line) for line in log.read_text().splitlines()]


def test_every_valid_config_is_tried_once_and_the_best_applied(tmp_path):
    task = autotvm.task.create("sums", args=(64,), target=M4)
    lines = tune(task, tmp_path / "all.log", len(task.config_space))
    tried = [tuple(str(value) for _, _, value in line["config"]["entity"][:2]) for line in lines]
    assert sorted(tried) == [(staged, f"[-1, {inner}]") for staged in ("False", "True") for inner in (1, 4, 8)]
    autotvm.record.pick_best(tmp_path / "all.log", tmp_path / "best.log")
    assert len((tmp_path / "best.log").read_text().splitlines()) == 1
    by_hand = [cycles(*task.instantiate(task.config_space.get(index))) for index in (1, 7, 8)]
    with autotvm.apply_history_best(tmp_path / "best.log"), tvm.target.Target(M4):
        assert cycles(*sums(64)) == min(by_hand) < max(by_hand)
        with pytest.warns(UserWarning, match="nothing for `sums`"):
            sums(65)


def test_a_log_of_tvms_chooses_each_kind_of_knob(tmp_path):
    @autotvm.template("kinds")
    def doubled():
        x = te.placeholder((6, 10), name="x")
        y = te.compute(x.shape, lambda i, j: 2 * x[i, j], name="y")
        s, cfg = te.create_schedule(y.op), autotvm.get_config()
        parts = cfg.define_split("j", y.op.axis[1], "verbose", num_outputs=2, max_factor=5)
        cfg.define_reorder("order", [cfg.axis(y.op.axis[0]), *parts], "all")
        cfg.define_annotate("marks", parts, "try_unroll_vec")
        assert [len(entities) for entities in cfg.space_map.values()] == [4, 6, 8]
        if cfg.is_fallback:
            cfg.fallback_split("j", [-1, 3])
        cfg["marks"].apply(s, y, cfg["order"].apply(s, y, [y.op.axis[0], *cfg["j"].apply(s, y, y.op.axis[1])])[1:])
        return s, [x, y]

    def line(inner, cost, error=0):
        entity = [["j", "sp", [-1, inner]], ["order", "re", [1, 0, 2]], ["marks", "an", ["unroll", "vec"]]]
        record = {"input": ["llvm -keys=cpu ", "kinds", [], {}], "config": {"entity": entity}}
        return json.dumps(record | {"result": [[cost], error, 1, 2]}) + "\n"

    assert "T.grid(6, 5, 2)" in tvm.lower(*doubled()).script()
    (tmp_path / "log").write_text(line(2, 0.2) + line(4, 0.1) + line(5, 0.01, 4) + line(1, 0.3))
    with autotvm.apply_history_best(tmp_path / "log"):
        s, tensors = doubled()
    script = tvm.lower(s, tensors).script()
    assert "T.unroll(6)" in script and "T.vectorized(4)" in script
    tvm.build(s, tensors)(data := np.arange(60, dtype="float32").reshape(6, 10), result := np.empty_like(data))
    np.testing.assert_array_equal(result, 2 * data)
    (tmp_path / "log").write_text("{}\n")
    with pytest.raises(tvm.TVMError, match="as a log of AutoTVM"):
        autotvm.apply_history_best(tmp_path / "log")


def test_the_layers_of_a_graph_are_tasks(tmp_path):
    y = relay.nn.dense(relay.var("x", shape=(6, 24), dtype="int32"), relay.const(np.ones((8, 24), "int32")))
    (task,) = autotvm.task.extract_from_program(y, {}, M4)
    costs = [line["result"][0][0] * 1e6 for line in tune(task, tmp_path / "log", 4)]
    untuned = relay.build(y, M4).model().bench().cycles
    with autotvm.apply_history_best(tmp_path / "log"):
        tuned = relay.build(y, M4).model().bench().cycles
    assert len(costs) == 4 and tuned < untuned
