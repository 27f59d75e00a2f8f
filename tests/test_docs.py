"""Runs the `tn` blocks and the `tenon` commands of every page, in order, in a folder that has `examples/`.

A block whose first line is a comment with a file name is saved under that name for the page's commands; if the project
has such a file, the block must be part of it. In a `console` block, the lines after a command must be in its output,
apart from numbers and `...`, and a message that starts with `tenon:` or a place in a file means that it fails.
"""

import re
import shlex
import shutil

import pytest
from conftest import ROOT

PAGES = sorted([*ROOT.glob("README.md"), *ROOT.glob("docs/**/*.md"), *ROOT.glob("examples/**/*.md")])
MODEL = "examples/digits/digits.tflite"


def check_tn_block(tenon, page, text):
    named = re.match(r"# (\S+\.tn)\b.*\n", text)
    if named and (ROOT / named[1]).exists():
        assert text[named.end() :] in (ROOT / named[1]).read_text()
        return
    file = tenon.write(named[1] if named else "block.tn", text)
    if named and re.search(rf"^(\$ )?tenon .*\b{re.escape(named[1])}", page, re.MULTILINE):
        return
    parts = set(re.findall(r"^\w+", text, re.MULTILINE))
    if "target" in parts:
        tenon("show", MODEL, "--target", file)
    elif "replace" in parts or not parts & {"kernel", "graph"}:
        tenon("show", MODEL, "--with", file)
    elif tenon("show", file, "--stage", "lowered", status=None).returncode or "declare" in text:
        tenon("show", file, "--stage", "graph")  # Its sizes, or the user's C, come from the command line.
    else:
        tenon("verify", file)


def as_pattern(line):
    parts = (
        re.sub(r"(\\\.|\d)*\d", r"[\\d.]+", re.escape(part.strip())) for part in " ".join(line.split()).split("...")
    )
    return ".*".join(parts)


def check_commands(tenon, text):
    text = text.replace("\\\n", " ")
    for command, shown in re.findall(
        r"^(?:\$ )?(?:build/)?tenon (.*)\n((?:(?!\$ |tenon |build/).*\n)*)", text, re.MULTILINE
    ):
        shown = shown if text.startswith("$ ") else ""
        words, _, redirected = command.partition(" > ")
        result = tenon(*shlex.split(words, comments=True), status=None)
        fails = bool(re.match(r"tenon:|\S+:\d+:", shown))
        if "this machine" in result.stderr and not fails:
            continue
        assert result.returncode in ((1, 2) if fails else (0,)), f"tenon {command}\n{result.stderr}"
        if redirected:
            tenon.write(shlex.split(redirected)[0], result.stdout)
        output = " ".join((result.stdout + result.stderr).split())
        for line in shown.splitlines():
            assert re.search(as_pattern(line), output), f"tenon {command}\n{line}\n{result.stdout}{result.stderr}"


@pytest.mark.parametrize("path", PAGES, ids=lambda path: str(path.relative_to(ROOT)))
def test_page(tenon, path):
    shutil.copytree(ROOT / "examples", tenon.folder / "examples")
    page = path.read_text()
    for language, text in re.findall(r"^```(\w*)\n(.*?)^```$", page, re.MULTILINE | re.DOTALL):
        script = re.match(r"# (\S+\.py)\n@T.prim_func", text)
        if script:
            tenon.write(script[1], text)
        if language == "tn":
            check_tn_block(tenon, page, text)
        elif language in ("sh", "console"):
            check_commands(tenon, text)
    for link in re.findall(r"\]\(([^):#]+)(?:#[^)]*)?\)", re.sub(r"```.*?```|`.*?`", "", page, flags=re.DOTALL)):
        assert (path.parent / link).exists(), link
