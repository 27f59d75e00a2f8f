"""Model Library Format."""

from pathlib import Path
from typing import Any

from .._errors import ArgumentError
from .._library import FilePath
from ._coverage import namespace, not_covered
from ._functions import as_list
from ._saving import write_built
from .runtime import Factory, Saveable
from .target import Target
from .target import micro as micro_target


def export_model_library_format(mods: Any, file_name: FilePath) -> Path:
    module, *others = as_list(mods)
    if others:
        raise not_covered(
            "one archive of several modules", "an archive for each `mod_name`; they link into one program"
        )
    if not isinstance(module, Saveable):
        raise ArgumentError("export_model_library_format takes the result of relay.build or tvm.build")
    if isinstance(module, Factory) and module.wants_graph_executor:
        raise not_covered("exporting for the graph executor", 'Executor("aot")')
    write_built(file_name, module.model(), "mlf", ".tar")
    return Path(file_name)


def get_target(platform: str, board: str | None = None) -> Target:
    if platform != "crt":
        raise not_covered(f"the boards of `{platform}`", "tvm.target.micro(MODEL)")
    return micro_target("host")


testing = namespace(f"{__name__}.testing", get_target=get_target)
model_library_format = namespace(
    f"{__name__}.model_library_format", export_model_library_format=export_model_library_format
)
__all__ = ["export_model_library_format", "testing"]
