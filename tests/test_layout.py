"""The folders of src/ depend one way, in the order of the table in docs/architecture.md. So do the Python modules."""

import ast
import graphlib
import re
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent


def documented_order(heading="## Folders"):
    table = (ROOT / "docs/architecture.md").read_text().partition(heading)[2].partition("\n#")[0]
    return [name for cell in re.findall(r"^\| (`.*?) \|", table, re.MULTILINE) for name in re.findall(r"`(\w+)`", cell)]


def test_each_folder_includes_only_those_above_it():
    order = documented_order()
    assert sorted(order) == sorted(folder.name for folder in (ROOT / "src").iterdir())
    wrong = []
    for position, folder in enumerate(order):
        allowed = [folder] if folder == "cli" else order[: position + 1]
        for file in sorted((ROOT / "src" / folder).rglob("*.[ch]")):
            included = re.findall(r'^#include "([^"/]+)/', file.read_text(), re.MULTILINE)
            wrong += [f"{file.relative_to(ROOT)} includes {other}/" for other in included if other not in allowed]
    assert wrong == []


def test_so_does_each_folder_of_the_schedules():
    order, top = documented_order("### Inside `schedule`"), ROOT / "src/schedule"
    assert sorted(order) == sorted(folder.name for folder in top.iterdir() if folder.is_dir())
    for position, folder in enumerate(order):
        for file in (top / folder).iterdir():
            included = re.findall(r'^#include "schedule/(\w+)/', file.read_text(), re.MULTILINE)
            assert set(included) <= set(order[: position + 1]), file


def modules_imported_by(file):
    """With the packages that Python runs on the way to them, and wherever in the file the import stands."""
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.ImportFrom) and node.level:
            base = file.parents[node.level - 1].joinpath(*(node.module or "").split("."))
            for path in base, *(base / alias.name for alias in node.names):
                packages = (folder for folder in (path, *path.parents) if folder not in file.parents)
                candidates = path.with_suffix(".py"), *(folder / "__init__.py" for folder in packages)
                yield from filter(Path.exists, candidates)


def test_the_python_package_has_no_import_cycle():
    imports = {file: {*modules_imported_by(file)} for file in (ROOT / "python/tenon").rglob("*.py")}
    assert ROOT / "python/tenon/tvm/tir/__init__.py" in imports[ROOT / "python/tenon/tvm/ir.py"]
    graphlib.TopologicalSorter(imports).prepare()
