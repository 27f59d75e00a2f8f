"""The libraries, from outside."""

import re

import pytest
from conftest import ROOT


@pytest.mark.parametrize(("library", "which"), [("libtenon.so", "--dynamic"), ("libtenon.a", "--extern-only")])
def test_exports_exactly_what_the_header_declares(tenon, library, which):
    symbols = tenon.tool("nm", which, "--defined-only", "--print-file-name", tenon.path.parent / library)
    declared = set(re.findall(r"\b(tn_\w+)\(", (ROOT / "include/tenon.h").read_text()))
    assert {line.split()[-1] for line in symbols.splitlines()} == declared


def test_header_is_valid_cpp(tenon):
    assert tenon.tool("c++", "-Wall", "-Wextra", "-Werror", "-fsyntax-only", "-xc++", ROOT / "include/tenon.h") == ""


def test_example(tenon):
    build = tenon.path.parent
    source = ROOT / "examples/api/schedule.c"
    tenon.tool("cc", "-Wall", "-Werror", "-I", ROOT / "include", source, "-L", build, "-ltenon", f"-Wl,-rpath,{build}")
    printed = tenon.tool("./a.out")
    assert "cannot parallel(k)" in printed
    assert "vectorize(j_inner)" in printed
    assert "It agrees with the interpreter" in printed
