"""Where a build finds schedules: in Tenon's tuning database, or by asking the user's function."""

from __future__ import annotations

import contextlib
import contextvars
import dataclasses
import json
import shutil
import tempfile
import warnings
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ..._errors import ArgumentError, Error
from ..._library import Context, FilePath, choose
from ...expression import Names
from .._coverage import Covered, Record
from ..driver import chosen_target
from ..ir import IRModule
from ..tir.function import PrimFunc
from ..tir.navigation import Trace
from ..tir.schedule import Schedule
from ..transform import PassContext, Scoped

_KEPT = "text", "prototypes", "imports", "device", "machine"
# Beside the library's own tables: what each `tune_tir` ended with, whether or not that beat where it began.
_FUNCTIONS = "CREATE TABLE IF NOT EXISTS functions (workload TEXT, target TEXT, function TEXT, cost REAL)"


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


class Database(Scoped):
    _stack = contextvars.ContextVar("databases")

    @staticmethod
    def current() -> Database | None:
        return Database.innermost()

    @staticmethod
    def create(kind: Any = "json", *args: Any, **kwargs: Any) -> Database:
        if callable(kind):
            return ScheduleFnDatabase(kind, *args, **kwargs)
        kinds: dict[str, Callable[..., Database]] = {"json": JSONDatabase, "memory": MemoryDatabase}
        return kinds[choose("kind of database", kind, kinds)](*args, **kwargs)

    @staticmethod
    def of_build() -> Database | None:
        database = Database.innermost()
        if database is not None and not PassContext.current().config.get("relay.backend.use_meta_schedule"):
            raise ArgumentError(
                f'a {type(database).__name__} needs PassContext(config={{"relay.backend.use_meta_schedule": True}})'
            )
        return database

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

    def keep(self, workload: Workload, machine: str, function: PrimFunc, cost: float) -> None:
        kept = json.dumps({field: getattr(function, field) for field in _KEPT})
        self._rows("INSERT INTO functions VALUES (?, ?, ?, ?)", workload.key, machine, kept, cost)

    def _records(self, workload: Workload, machine: str | None = None) -> list[Record]:
        """The latest first, as it has met those before it."""
        rows = self._rows("SELECT * FROM functions WHERE workload = ? ORDER BY rowid DESC", workload.key)
        records = []
        for _, target, kept, cost in rows:
            if machine in (None, target):
                function = dataclasses.replace(workload.function, source=None, specialise=None, **json.loads(kept))
                try:
                    schedule = Schedule(function)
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
        trials = [_record(Trace(script), cost) for script, cost in self._rows("SELECT script, cost FROM trials")]
        results = self._rows("SELECT function, cost FROM functions")
        texts = (("".join(json.loads(kept)["text"].rpartition("schedule ")[1:]), cost) for kept, cost in results)
        return trials + [_record(Trace(text), cost) for text, cost in texts]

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

    def query_schedule(self, mod: Any, target: Any, workload_name: str) -> Schedule | None:
        schedule = Schedule(IRModule({"main": function_of(mod)}, {"task_name": workload_name}))
        answer = self.schedule_fn(schedule)
        if not isinstance(answer, bool):
            raise ArgumentError(
                f"the schedule function must return True or False, but for {workload_name} it returned {answer}"
            )
        return schedule if answer else None


class Tasks:
    """Those of one build, which are offered to the user's function."""

    def __init__(self, database: ScheduleFnDatabase, links_constants: bool):
        self._database, self.links_constants, self._names = database, links_constants, Names()

    def name(self, operators: str) -> str:
        return self._names.claim(f"fused_{operators}")

    def offer(self, name: str, function: PrimFunc) -> PrimFunc | None:
        module = self._database.query_ir_module(function, None, name)
        return function_of(module) if module else None


create = Database.create
__all__ = ["Database", "JSONDatabase", "MemoryDatabase", "ScheduleFnDatabase", "Workload", "create"]
