"""Temporary folders, executors, and the stand-ins for TVM's compilers."""

import os
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from .._library import FilePath
from ._coverage import Covered, absent_namespace, namespace, not_covered, only_defaults
from ._functions import as_list
from .runtime import GraphModule, load_module


class TempDirectory(Covered):
    def __init__(self) -> None:
        self._folder = tempfile.TemporaryDirectory(prefix="tenon-")
        self.temp_dir = self._folder.name
        self.path = Path(self.temp_dir)

    def relpath(self, name: FilePath) -> str:
        return str(self.path / name)

    def __truediv__(self, name: FilePath) -> Path:
        return self.path / name

    def listdir(self) -> list[str]:
        return sorted(os.listdir(self.path))

    def remove(self) -> None:
        self._folder.cleanup()

    def __enter__(self) -> "TempDirectory":
        return self

    def __exit__(self, *details: object) -> None:
        self.remove()


def create_shared(output: FilePath, objects: Sequence[FilePath], options: Any = None) -> None:
    saved, *others = as_list(objects) if not isinstance(objects, str) else [objects]
    only_defaults("cc.create_shared", "the pragma import_c", options=options, objects=others)
    load_module(saved).export_library(output)


def create_llvm(inputs: str, output: Any = None, options: Any = None) -> str:
    """The pragma import_llvm takes the C itself."""
    only_defaults("clang.create_llvm", "the environment variable CFLAGS", options=options)
    if not isinstance(inputs, str):
        raise not_covered("create_llvm of several sources", "a pragma for each")
    return Path(inputs).read_text() if os.path.isfile(inputs) else inputs


utils = namespace(f"{__name__}.utils", tempdir=TempDirectory, TempDirectory=TempDirectory)
graph_executor = namespace(f"{__name__}.graph_executor", GraphModule=GraphModule)
cc = namespace(f"{__name__}.cc", create_shared=create_shared)
clang = namespace(f"{__name__}.clang", create_llvm=create_llvm)
download = absent_namespace(f"{__name__}.download")
__all__ = ["cc", "clang", "graph_executor", "utils"]
