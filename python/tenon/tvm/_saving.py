"""Objects and libraries. Each ends with the module's source, as JSON, from which `load_module` builds it again."""

import json
import os
import tarfile
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from .._errors import UNPLACED, Error
from .._library import Context, FilePath, Options
from ..model import Model
from ._coverage import not_covered

_HEADING = {"what": "A module saved by tenon.tvm; load it with tvm.runtime.load_module"}
_OPENING = json.dumps(_HEADING)[:-1].encode()
_NOTHING = "kernel nothing(x: u8) -> (y: u8) { y = x }"


def _is_earlier_output(path: Path) -> bool:
    """An object, a library or an archive of ours. The library itself knows its texts."""
    if not path.is_file() or not os.access(path, os.R_OK):
        return False
    content = path.read_bytes()
    if content.startswith(b"\x7fELF") or content.startswith(_OPENING):
        return _OPENING in content
    if not tarfile.is_tarfile(path):
        return False
    with tarfile.open(path) as archive:
        names = [os.path.normpath(name) for name in archive.getnames()]
    return _OPENING in content if names == ["lib0.o"] else "metadata.json" in names and b"Tenon" in content


def publish(built: Path, path: FilePath) -> None:
    context = Context()
    context.call("tn_publish_file", context.pointer, built, path, _is_earlier_output(Path(path)))


def _linked(folder: Path, kind: str, models: Sequence[Model], compiler: str) -> Path:
    """A library for another machine leaves an accelerator's runtime to that machine."""
    nothing = Model(UNPLACED, _NOTHING, {"name": "tenon_no_code", "target": "c"})
    *others, last = [*models, nothing] if not models or (compiler and kind == "shared") else models
    given: Options = {"compiler": compiler} if compiler else {}
    links: Options = {"links": [folder / f"{model.name}.o" for model in others]} if others else {}
    for model, emit, options in [*((model, "object", given) for model in others), (last, kind, given | links)]:
        (Model(UNPLACED, model._text, model._options | options) if options else model).build(folder, emit)
    return folder / (f"lib{last.name}.so" if kind == "shared" else f"{last.name}.o")


def write_compiled(
    path: FilePath, kind: str, models: Sequence[Model], source: Mapping[str, Any], compiler: str
) -> None:
    """`kind` is "object", "shared", or "tar" for an archive of the first."""
    with tempfile.TemporaryDirectory(prefix="tenon-") as folder:
        made = _linked(Path(folder), "shared" if kind == "shared" else "object", models, compiler)
        made.write_bytes(made.read_bytes() + json.dumps(_HEADING | {**source, "compiler": compiler}).encode())
        if kind == "tar":
            with tarfile.open(Path(folder, "lib.tar"), "w") as archive:
                archive.add(made, "lib0.o")
        publish(Path(folder, "lib.tar") if kind == "tar" else made, path)


def write_built(path: FilePath, model: Model, kind: str, suffix: str) -> None:
    with tempfile.TemporaryDirectory(prefix="tenon-") as folder:
        model.build(folder, kind)
        publish(Path(folder, model.name + suffix), path)


def read_saved(path: FilePath) -> Any:
    try:
        content = Path(path).read_bytes()
        start = content.rindex(_OPENING)
        return json.JSONDecoder().raw_decode(content[start:].decode("latin-1"))[0]
    except OSError as error:
        raise Error(f"cannot read {path}: {error.strerror}") from None
    except ValueError:
        raise not_covered(
            f"loading {path}, which tenon.tvm did not save,", "building it again from its script"
        ) from None
