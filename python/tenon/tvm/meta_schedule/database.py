"""Where a build finds schedules: in Tenon's tuning database, or by asking the user's function."""

from __future__ import annotations

import contextlib
import dataclasses
import json
import shutil
import tempfile
import warnings
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ..._compiled import Compiled
from ..._errors import UNPLACED, ArgumentError, Error
from ..._library import Context, FilePath, Options, choose
from .._coverage import Covered, Record
from .._graph import Tasks
from ..driver import chosen_target
from ..ir import IRModule
from ..relay.build_module import Schedules
from ..tir.function import PrimFunc
from ..tir.intrinsics import TensorIntrin
from ..tir.schedule import Schedule
from ..tir.trace import Trace

_KEPT = "text", "prototypes", "imports", "device", "machine"
# Beside the library's own tables: what each `tune_tir` ended with, whether or not that beat where it began.
_FUNCTIONS = "CREATE TABLE IF NOT EXISTS functions (workload TEXT, target TEXT, function TEXT, cost REAL)"
_kept_here: set[str] = set()  # the C of the records that this process has made


def _c_of(function: PrimFunc) -> set[str]:
    """Whole instructions count, as their C is trusted to do what they say. A device's description holds C too."""
    instructions = (part.whole() for part in function.parts() if part.kind == "instr")
    return {*instructions, *function.prototypes.values(), *function.imports, function.device} - {""}


def _kernel_of(function: PrimFunc) -> str:
    return next(part.text for part in function.parts("main") if part.kind == "kernel")


def _check_record(recorded: PrimFunc, given: PrimFunc) -> None:
    """A database may be a stranger's. A record's steps are checked as they are replayed, but they must start from the
    function itself, and use only C that the program has."""
    known = _kept_here | _c_of(given)
    for intrinsic in TensorIntrin._registered.values():
        with contextlib.suppress(Error):
            own = intrinsic.instruction
            known |= _c_of(PrimFunc(own.text, (), prototypes=own.prototypes, device=own.device)) | {*own.imports}
    if not _c_of(recorded) <= known:
        raise Error("it holds C, or a meaning for it, that is neither in the function nor in a registered intrinsic")
    schedule = given.schedule()
    starts = dataclasses.replace(given, text=schedule.source), given.with_kernel(str(schedule))
    if _kernel_of(recorded) not in map(_kernel_of, starts) or not _c_of(starts[0]) <= _c_of(recorded):
        raise Error("it is of another function")


def function_of(mod: Any) -> PrimFunc:
    function = mod[mod.entry_name()] if isinstance(mod, IRModule) else mod
    if not isinstance(function, PrimFunc):
        raise ArgumentError("expected a PrimFunc, or an IRModule that holds one; for Relay use `relay_integration`")
    return function


class Workload(Covered):
    def __init__(self, mod: Any):
        self.function = function_of(mod)
        self.mod = IRModule({"main": self.function})
        schedule = self.function.schedule()
        self.key = str(schedule).replace(f"kernel {schedule.name}(", "kernel main(", 1)


def _record(trace: Trace, cost: float, **others: Any) -> Record:
    """TVM's time for a failure is 1e10."""
    return Record(trace=trace, run_secs=[cost / 1e6 if cost >= 0 else 1e10], **others)


class Database(Schedules):
    @staticmethod
    def current() -> Database | None:
        return Database.innermost()

    @staticmethod
    def create(kind: Any = "json", *args: Any, **kwargs: Any) -> Database:
        if callable(kind):
            return ScheduleFnDatabase(kind, *args, **kwargs)
        kinds: dict[str, Callable[..., Database]] = {"json": JSONDatabase, "memory": MemoryDatabase}
        return kinds[choose("kind of database", kind, kinds)](*args, **kwargs)

    def query_schedule(self, mod: Any, target: Any, workload_name: str) -> Schedule | None:
        raise NotImplementedError

    def query_ir_module(self, mod: Any, target: Any, workload_name: str) -> IRModule | None:
        schedule = self.query_schedule(mod, target, workload_name)
        return schedule.mod if schedule else None

    def query(self, mod: Any, target: Any, *, workload_name: str = "main", kind: str = "schedule") -> Any:
        kinds = {"schedule": "schedule", "ir_module": "ir_module", "record": "tuning_record"}
        return getattr(self, f"query_{kinds[choose('kind', kind, kinds)]}")(mod, target, workload_name)


class RecordDatabase(Database):
    def __init__(self, path: Path):
        self.path = path.absolute()
        self._rows("SELECT 1")

    def _rows(self, statement: str, *parameters: Any) -> list[Any]:
        import sqlite3

        if not self.path.exists() or not self.path.stat().st_size:
            return []
        Context().options({"database": self.path})  # which refuses a file that is not Tenon's
        try:
            with contextlib.closing(sqlite3.connect(self.path, timeout=30)) as connection, connection:
                tables = connection.execute("SELECT name FROM sqlite_master").fetchall()
                if statement.startswith("INSERT"):
                    connection.execute(_FUNCTIONS)
                elif "FROM functions" in statement and ("functions",) not in tables:
                    return []
                return connection.execute(statement, parameters).fetchall()
        except sqlite3.Error as error:
            raise Error(f"cannot use the tuning database {self.path}: {error}") from None

    def overlays(self, text: str, options: Options) -> list[str]:
        tuned: Options = {**options, "database": self.path}
        return [Compiled(UNPLACED, text, tuned).tuned_schedules()] if self.path.exists() else []

    def keep(self, workload: Workload, machine: str, function: PrimFunc, cost: float) -> None:
        kept = json.dumps({field: getattr(function, field) for field in _KEPT})
        _kept_here.update(_c_of(function))
        self._rows("INSERT INTO functions VALUES (?, ?, ?, ?)", workload.key, machine, kept, cost)

    def _records(self, workload: Workload, machine: str | None = None) -> list[Record]:
        """The latest first, as it has met those before it."""
        rows = self._rows("SELECT * FROM functions WHERE workload = ? ORDER BY rowid DESC", workload.key)
        records = []
        for _, target, kept, cost in rows:
            if machine in (None, target):
                fields = {field: json.loads(kept)[field] for field in _KEPT}
                function = dataclasses.replace(workload.function, source=None, specialise=None, **fields)
                try:
                    function = dataclasses.replace(function, text=function.schedule().source)
                    _check_record(function, workload.function)
                    schedule = Schedule(dataclasses.replace(function, text=function.text_of("instr", "kernel")))
                    schedule.apply_steps(function.steps)
                except Error as error:
                    warnings.warn(f"a record of {self.path} is stale, and was skipped: {error.reason}", stacklevel=2)
                    continue
                records.append(_record(schedule.trace, cost, workload=workload, schedule=schedule))
        return records

    def commit_workload(self, mod: Any) -> Workload:
        return Workload(mod)

    def has_workload(self, mod: Any) -> bool:
        return bool(self._records(Workload(mod)))

    def get_top_k(self, workload: Workload, top_k: int) -> list[Record]:
        return sorted(self._records(workload), key=lambda record: record.run_secs)[:top_k]

    def get_all_tuning_records(self) -> list[Record]:
        trials = [
            _record(Trace.of_steps(script), cost) for script, cost in self._rows("SELECT script, cost FROM trials")
        ]
        results = self._rows("SELECT function, cost FROM functions")
        functions = ((PrimFunc(parameters=(), **json.loads(kept)), cost) for kept, cost in results)
        return trials + [_record(Trace.of_steps(function.steps), cost) for function, cost in functions]

    def __len__(self) -> int:
        return len(self.get_all_tuning_records())

    def query_tuning_record(self, mod: Any, target: Any, workload_name: str) -> Record | None:
        return next(iter(self._records(Workload(mod), chosen_target(target).machine())), None)

    def query_schedule(self, mod: Any, target: Any, workload_name: str) -> Schedule | None:
        record = self.query_tuning_record(mod, target, workload_name)
        return record.schedule if record else None


class JSONDatabase(RecordDatabase):
    """One SQLite file, named like `path_tuning_record` but for its ending."""

    def __init__(
        self,
        path_workload: FilePath | None = None,
        path_tuning_record: FilePath | None = None,
        *,
        work_dir: FilePath | None = None,
        allow_missing: bool = True,
        module_equality: str = "structural",
    ):
        if work_dir is None and not (path_workload and path_tuning_record):
            raise ArgumentError("a JSONDatabase needs `work_dir`, or else `path_workload` and `path_tuning_record`")
        self.path_workload = str(path_workload or Path(work_dir or "", "database_workload.json"))
        self.path_tuning_record = str(path_tuning_record or Path(work_dir or "", "database_tuning_record.json"))
        path = Path(self.path_tuning_record).with_suffix(".db")
        if not path.exists() and not allow_missing:
            raise Error(f"there is no tuning database {path}")
        if not path.exists() and Path(self.path_tuning_record).exists():
            warnings.warn(f"TVM's records in {self.path_tuning_record} are not read; tune again", stacklevel=2)
        super().__init__(path)


class MemoryDatabase(RecordDatabase):
    def __init__(self, module_equality: str = "structural"):
        folder = tempfile.mkdtemp(prefix="tenon-")
        weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
        super().__init__(Path(folder, "records.db"))


class ScheduleFnDatabase(Database):
    def __init__(self, schedule_fn: Callable[[Schedule], Any], module_equality: str = "structural"):
        self.schedule_fn = schedule_fn

    def tasks(self, links_constants: bool) -> Tasks:
        def offer(name: str, function: PrimFunc) -> PrimFunc | None:
            module = self.query_ir_module(function, None, name)
            return function_of(module) if module else None

        return Tasks(offer, links_constants)

    def query_schedule(self, mod: Any, target: Any, workload_name: str) -> Schedule | None:
        schedule = Schedule(IRModule({"main": function_of(mod)}, {"task_name": workload_name}))
        answer = self.schedule_fn(schedule)
        if not isinstance(answer, bool):
            raise ArgumentError(f"the schedule function must return True or False, not {answer} for {workload_name}")
        return schedule if answer else None


create = Database.create
__all__ = ["Database", "JSONDatabase", "MemoryDatabase", "ScheduleFnDatabase", "Workload", "create"]
