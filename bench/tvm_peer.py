"""Apache TVM, tuned by MetaSchedule on one core with its evolutionary search and default cost model.

`search` leaves a library and a note of what the search took, and `entry` loads them."""

import json
import logging
import shutil
import time
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from bench.common import Bench, timed_in_python
from bench.contest import Case, Entry
from bench.operators import OPERATORS, Operator

TRIALS_IN_A_BATCH = 64
# A model has dozens of tasks, and each must have had a batch before any has a schedule.
TRIALS_IN_A_BATCH_OF_A_MODEL = 16
# Breeding the default, 512, for every task of a convolutional network takes one core half an hour or more.
POPULATION_OF_A_MODEL = 64
# The default, 100, would spend much of a short search on timing.
MILLISECONDS_OF_A_TRIAL = 20
TIME_IS_UP = "the time is up"


def folder_of(bench: Bench, case: Case) -> Path:
    return bench.store / "tvm" / case.name


def define_operator(operator: Operator) -> Any:
    from tvm import te

    inputs = [te.placeholder(shape, "float32", name) for shape, name in zip(operator.inputs, "xw", strict=True)]
    axes = [te.reduce_axis((0, extent), f"k{index}") for index, extent in enumerate(operator.terms)]
    output = te.compute(operator.output, lambda *at: te.sum(operator.term(*inputs, *at, *axes), axes), "y")
    return te.create_prim_func([*inputs, output])


def import_model(path: Path) -> Any:
    """As its `static_shape_tuning` pipeline has it, with weights that may be packed."""
    from tvm import relax, transform
    from tvm.relax.frontend.onnx import from_onnx

    steps = [relax.transform.DecomposeOpsForInference(), relax.transform.CanonicalizeBindings()]
    steps += [relax.get_pipeline("zero"), relax.transform.AttachAttrLayoutFreeBuffers()]
    return transform.Sequential(steps)(from_onnx(onnx.load(path)))


def tune_for(seconds: float, tasks: list[Any], weights: list[float], batch: int, folder: Path) -> tuple[Any, str]:
    """It stops only between batches, and only once every task has had one, so it runs over its time."""
    from tvm.ir.utils import derived_object
    from tvm.s_tir import meta_schedule as ms

    start, measured = time.monotonic(), set()

    @derived_object
    class Deadline(ms.measure_callback.PyMeasureCallback):  # type: ignore[misc]
        def apply(self, _scheduler: Any, task: int, *_: Any) -> None:
            measured.add(task)
            if len(measured) == len(tasks) and time.monotonic() - start > seconds:
                raise RuntimeError(TIME_IS_UP)

    def build(module: Any, target: Any, _: Any) -> Any:
        """As its own builder does, which first spends 20 s of every batch on loading intrinsics for other machines."""
        import tvm

        return tvm.driver.build(tvm.s_tir.transform.RemoveWeightLayoutRewriteBlock(True)(module), target=target)

    database = ms.database.JSONDatabase(work_dir=str(folder))
    timing = ms.runner.EvaluatorConfig(min_repeat_ms=MILLISECONDS_OF_A_TRIAL)
    try:
        ms.tune_tasks(
            tasks=tasks,
            task_weights=weights,
            work_dir=str(folder),
            max_trials_global=10**6,
            num_trials_per_iter=batch,
            builder=ms.builder.LocalBuilder(max_workers=1, f_build=build),
            runner=ms.runner.LocalRunner(evaluator_config=timing),
            database=database,
            measure_callbacks=[*ms.MeasureCallback.create("default"), Deadline()],
        )
    except RuntimeError as error:  # its C++ keeps no class of ours
        if TIME_IS_UP not in str(error):
            raise
    return database, f"{len(database)} trials in {time.monotonic() - start:.0f} s"


def search(case: Case, seconds: float, bench: Bench) -> None:
    import tvm
    from tvm.s_tir import meta_schedule as ms

    folder = folder_of(bench, case)
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    logging.disable(logging.INFO)
    target = tvm.target.Target({"kind": "llvm", "mcpu": tvm.target.codegen.llvm_get_system_cpu(), "num-cores": 1})
    if case.file.suffix == ".onnx":
        with target:
            module = import_model(case.file)
        extracted = ms.relax_integration.extract_tasks(module, target)
        strategy = ms.search_strategy.EvolutionarySearch(
            population_size=POPULATION_OF_A_MODEL, init_min_unmeasured=TRIALS_IN_A_BATCH_OF_A_MODEL
        )
        tasks, weights = ms.relax_integration.extracted_tasks_to_tune_contexts(
            extracted, str(folder), strategy=strategy, num_threads=1
        )
        database, effort = tune_for(seconds, tasks, weights, TRIALS_IN_A_BATCH_OF_A_MODEL, folder)
        passes = tvm.relax.transform
        with target, database:
            steps = [passes.MetaScheduleApplyDatabase(), passes.SplitLayoutRewritePreproc(), passes.FoldConstant()]
            tuned = tvm.transform.Sequential(steps)(module)
    else:
        function = define_operator(OPERATORS[case.name])
        task = ms.TuneContext(
            function, target=target, space_generator="post-order-apply", search_strategy="evolutionary", num_threads=1
        )
        database, effort = tune_for(seconds, [task], [1.0], TRIALS_IN_A_BATCH, folder)
        tuned = ms.tir_integration.compile_tir(database, function, target).mod
    tvm.compile(tuned, target).export_library(str(folder / "tuned.so"))
    about = [version("apache-tvm"), f"for `{target.attrs['mcpu']}`", f"{case.name} tuned with {effort}"]
    (folder / "about.json").write_text(json.dumps(about))


def entry(bench: Bench, case: Case) -> Entry:
    folder = folder_of(bench, case)
    if not (folder / "about.json").exists():
        raise FileNotFoundError(f"not tuned for {case.name}")
    import tvm

    module, cpu = tvm.runtime.load_module(str(folder / "tuned.so")), tvm.cpu()
    tensors = [tvm.runtime.tensor(array) for array in case.inputs]
    if case.file.suffix == ".onnx":
        machine = tvm.relax.VirtualMachine(module, cpu)
        run = timed_in_python(lambda: machine["main"](*tensors))
        result = machine["main"](*tensors)
        results = [result] if len(case.expected) == 1 else list(result)
    else:
        results = [tvm.runtime.tensor(np.zeros_like(case.expected[0]))]

        def run(calls: int, /) -> float:
            return float(module.time_evaluator("main", cpu, number=calls)(*tensors, *results).mean * calls)

    return Entry(run, lambda: [tensor.numpy() for tensor in results], json.loads((folder / "about.json").read_text()))
