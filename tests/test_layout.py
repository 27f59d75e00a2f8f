"""The folders of src/ depend one way, in the order of the table in docs/architecture.md."""

import re
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent


def documented_order():
    table = (ROOT / "docs/architecture.md").read_text().partition("## Folders")[2].partition("\n## ")[0]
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
