"""Temporary folders, executors, and the stand-ins for TVM's compilers."""

import os
import shlex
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
        self.temp_dir, self.path, self.remove = self._folder.name, Path(self._folder.name), self._folder.cleanup

    def relpath(self, name: FilePath) -> str:
        return str(self.path / name)

    def __truediv__(self, name: FilePath) -> Path:
        return self.path / name

    def listdir(self) -> list[str]:
        return sorted(os.listdir(self.path))

    def __enter__(self) -> "TempDirectory":
        return self

    def __exit__(self, *details: object) -> None:
        self.remove()


class CrossCompiler:
    """It links what `save` wrote into a library. Without a command, it is the usual compiler."""

    def __init__(self, compile_func: str = "", options: Sequence[str] | None = None):
        self.command = shlex.join([compile_func, *(options or ())]) if compile_func else ""

    def __call__(self, output: FilePath, objects: Any, options: Sequence[str] | None = None, cc: str = "") -> None:
        saved, *others = as_list(objects) if not isinstance(objects, str) else [objects]
        only_defaults("cc.create_shared", "the pragma import_c", objects=others)
        load_module(saved).export_library(output, self, cc, options or ())


def create_llvm(inputs: str, output: Any = None, options: Any = None) -> str:
    """The pragma import_llvm takes the C itself."""
    only_defaults("clang.create_llvm", "the environment variable CFLAGS", options=options)
    if not isinstance(inputs, str):
        raise not_covered("create_llvm of several sources", "a pragma for each")
    return Path(inputs).read_text() if os.path.isfile(inputs) else inputs


utils = namespace(f"{__name__}.utils", tempdir=TempDirectory, TempDirectory=TempDirectory)
graph_executor = graph_runtime = namespace(f"{__name__}.graph_executor", GraphModule=GraphModule)
graph_executor.create = lambda graph_json_str, libmod, device: GraphModule(libmod)
cc = namespace(f"{__name__}.cc", create_shared=CrossCompiler(), cross_compiler=CrossCompiler)
clang = namespace(f"{__name__}.clang", create_llvm=create_llvm)
pickle_memoize = namespace(f"{__name__}.pickle_memoize", memoize=lambda key, save_at_exit=False: lambda define: define)
download = absent_namespace(f"{__name__}.download")
__all__ = ["cc", "clang", "graph_executor", "utils"]
