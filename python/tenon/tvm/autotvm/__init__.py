"""AutoTVM's calls, onto Tenon's tuner. A log has TVM's format; the records of a model's layers lie beside it."""

from __future__ import annotations

import contextlib
import functools
import json
import logging
import random
import shutil
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from ..._errors import Error
from ..._library import FilePath, choose
from ...model import Model
from ...tuning import LONGEST_SECONDS, Choose
from .._coverage import Covered, Record, Settings, namespace
from ..driver import build, chosen_target, lower_for
from ..meta_schedule.database import MemoryDatabase, RecordDatabase
from ..meta_schedule.relay_integration import extract_tasks
from ..meta_schedule.tune import executor_of, progress_to
from ..target import Target
from . import space
from .space import KINDS, Config, ConfigSpace

_ATTEMPTS_TO_START, _LEAST_ROUND = 256, 5
_templates: dict[str, Callable[..., Any]] = {}
_logger = logging.getLogger("autotvm")


def _records(path: FilePath) -> Iterator[tuple[str, Any]]:
    """Those that did not fail, the fastest last, each after what it is for."""
    try:
        lines = [json.loads(line) for line in Path(path).read_text().splitlines() if line.startswith("{")]
        for line in sorted(lines, key=lambda line: -sum(line["result"][0]) / len(line["result"][0])):
            if not line["result"][1]:
                yield _key(*line["input"][:3]), line
    except (OSError, ValueError, LookupError, TypeError) as error:
        raise Error(f"cannot read {path} as a log of AutoTVM: {error!r}") from None


def _key(target: Any, name: str, args: Any) -> str:
    return json.dumps([str(target).split()[0], name, args], default=str)


class History(RecordDatabase):
    needs_setting = False

    def __init__(self, records: FilePath):
        super().__init__(Path(f"{records}.db"))
        self.best = dict(_records(records))

    def overlays(self, text: str, options: Any) -> list[str]:
        if not self.path.exists():
            warnings.warn(f"there is no {self.path}, and TVM's own records of layers are not read", stacklevel=3)
        return super().overlays(text, options)

    def config(self, target: Any, name: str, args: Any) -> Config:
        found = self.best.get(_key(target, name, args))
        if not found:
            warnings.warn(f"the log has nothing for `{name}` with {args}; each knob has its first value", stacklevel=3)
        return Config(found and {name: KINDS[kind](value) for name, kind, value in found["config"]["entity"]})


def pick_best(in_file: FilePath, out_file: FilePath) -> None:
    both = [*_records(in_file), *(_records(out_file) if Path(out_file).exists() else [])]
    best = dict(sorted(both, key=lambda pair: -min(pair[1]["result"][0])))
    Path(out_file).write_text("".join(f"{json.dumps(line)}\n" for line in best.values()))
    with contextlib.suppress(FileNotFoundError, shutil.SameFileError):
        shutil.copyfile(f"{in_file}.db", f"{out_file}.db")


def template(task_name: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    def register(function: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(function)
        def configured(*args: Any) -> Any:
            history = History.innermost()
            found = history.config(chosen_target(None), task_name, args) if isinstance(history, History) else Config()
            with Config.innermost() or found:
                return function(*args)

        _templates[task_name] = configured
        return configured

    return register


class Task(Covered):
    """A template with its arguments, or else the layer `task_name` of a model."""

    def __init__(self, task_name: str, args: Any, target: Any, target_host: Any = None, model: Model | None = None):
        self.name, self.args, self.target, self.model = task_name, args, Target(target, target_host), model
        config = Config({})
        if not model:
            self.instantiate(config)
        self.config_space, self.flop = ConfigSpace(config.space_map), config.flop

    def instantiate(self, config: Config) -> Any:
        with self.target, config:
            return _templates[choose("template", self.name, _templates)](*self.args)

    def __repr__(self) -> str:
        return f"Task(func_name={self.name}, args={self.args})"


def extract_from_program(mod: Any, params: Any, target: Any, target_host: Any = None, ops: Any = None) -> list[Task]:
    layers = extract_tasks(mod, target := Target(target, target_host), params)
    return [Task(layer.task_name, (), target, model=layer._model) for layer in layers]


class LogFile(Covered):
    def __init__(self, file_out: FilePath):
        self.path = Path(file_out)
        self.path.touch()

    def __call__(self, tuner: Tuner, inputs: Sequence[Record], results: Sequence[Record]) -> None:
        for given, result in zip(inputs, results, strict=True):
            line = {
                "input": [str(given.target), given.task.name, given.task.args, {}],
                "config": {"index": -1, "code_hash": None, "entity": given.config.entities()},
                "result": [result.costs, result.error_no, 0, time.time()],
            }
            with self.path.open("a") as file:
                print(json.dumps(line | {"version": 0.2}, default=str), file=file)


def progress_bar(total: int, prefix: str = "", si_prefix: str = "G") -> Callable[..., None]:
    return lambda tuner, *_: print(f"{prefix} Progress: ({tuner.trials}/{total}) | best {tuner.best_cost:.3g}")


class Tuner(Covered):
    """Each of TVM's. Knobs may change the kernel too; each kernel then has a search of its own, and they take turns."""

    def __init__(self, task: Task, **search_settings: Any):
        self.task, self.trials, self.best_cost, self.best_config = task, 0, 1e9, Config()
        self._scratch, self._kernels = MemoryDatabase(), set[str]()
        self._path = self._scratch.path

    def _measured(self, config: Config, cost: float) -> None:
        result = Record(costs=[cost / 1e6 if cost >= 0 else 1e9], error_no=4 * (cost < 0))
        self.trials += 1
        if result.costs[0] < self.best_cost:
            self.best_cost, self.best_config = result.costs[0], config
        for callback in self._callbacks:
            callback(self, [Record(target=self.task.target, task=self.task, config=config)], [result])

    def _function(self, config: Config) -> Any:
        return lower_for(self.task.target, *self.task.instantiate(config))["main"]

    def _start(self) -> Config:
        configs, errors = self.task.config_space, []
        for index in 0, *random.Random(0).sample(range(len(configs)), min(len(configs), _ATTEMPTS_TO_START)):
            try:
                build(self._function(configs.get(index)), target=self.task.target)
                return configs.get(index)
            except Error as error:
                errors.append(error)
        raise errors[0]

    def _round(self, start: Config, trials: int, is_first: bool) -> list[Config]:
        """Searches the schedules of one kernel. Returns a config for each new kernel that it comes across."""
        function, found = self._function(start), []
        kernel, model = function.text_of("instr", "kernel"), build(function, target=self.task.target).model()
        around = functools.partial(self.task.config_space.around, start)
        self._kernels.add(kernel)

        def steps(pick: Choose) -> str:
            other = self._function(config := around(lambda count: pick(range(count))))
            if (text := other.text_of("instr", "kernel")) == kernel:
                return str(other.steps)
            found.extend([] if text in self._kernels else [config])
            self._kernels.add(text)
            raise Error("it is another kernel")

        def measured(picks: list[int], cost: float) -> None:
            self._measured(around(lambda count: picks.pop(0)), cost)

        if is_first:
            self._measured(start, model.bench(seconds=0.1).cost)
        self._search(model, trials - is_first, space=steps, on_trial=measured)
        return found

    def _search(self, model: Model, trials: int, **search: Any) -> None:
        if trials > 0:
            model.tune(self._path, LONGEST_SECONDS, trials, progress_to(_logger), executor=self._executor, **search)

    def tune(
        self, n_trial: int, measure_option: Any, early_stopping: Any = None, callbacks: Any = (), si_prefix: str = "G"
    ) -> None:
        self._callbacks, self._executor, end = callbacks, measure_option, self.trials + n_trial
        if self.task.model:
            self._path = next((Path(f"{log.path}.db") for log in callbacks if isinstance(log, LogFile)), self._path)
            search = {"layers": [self.task.name], "on_trial": lambda picks, cost: self._measured(Config({}), cost)}
            return self._search(self.task.model, n_trial, **search)
        turns = [(self._start(), True)]
        while turns and (before := self.trials) < end:
            start, is_first = turns.pop(0)
            try:
                found = self._round(start, min(end - before, max(n_trial // 8, _LEAST_ROUND)), is_first)
                turns += [(config, True) for config in found] + [(start, False)] * (self.trials > before)
            except Error as error:
                if not self.trials:
                    raise
                _logger.warning(f"{start} cannot be tuned: {error.reason}")


def get_config() -> Config:
    return Config.innermost() or Config()


apply_history_best, measure_option = History, executor_of
LocalBuilder = Settings.named("LocalBuilder", "timeout", "n_parallel", "do_fork")
LocalRunner = Settings.named("LocalRunner", "timeout", "number", "repeat", "min_repeat_ms", "enable_cpu_cache_flush")
task = namespace(f"{__name__}.task", create=Task, extract_from_program=extract_from_program, space=space)
tuner = namespace(f"{__name__}.tuner", RandomTuner=Tuner, GridSearchTuner=Tuner, GATuner=Tuner, XGBTuner=Tuner)
callback = namespace(f"{__name__}.callback", log_to_file=LogFile, progress_bar=progress_bar)
tophub = namespace(f"{__name__}.tophub", context=lambda target, extra_files=None: contextlib.nullcontext())
record = namespace(f"{__name__}.record", pick_best=pick_best)
__all__ = ["LocalBuilder", "LocalRunner", "apply_history_best", "callback", "get_config", "record", "task", "tuner"]
