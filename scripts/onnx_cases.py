"""Runs ONNX's own node tests through `tenon run`, and counts those that pass, are refused, or go wrong.

python -m scripts.onnx_cases [--package] [PATTERN ...]

The cases are those of Debian's libonnx-testdata, or with --package those that the `onnx` package generates."""

import argparse
import collections
import fnmatch
import re
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper

DEBIAN_CASES = Path("/usr/share/libonnx-testdata/data/node")

# ONNX Runtime, or where it lacks the operator ONNX's own evaluator, does not give their recorded answers either.
SET_ASIDE = (
    "test_maxunpool_export_with_output_shape",
    "test_resize_downsample_scales_*_align_corners",
    "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True",
    "test_adam_multiple",  # its answers are for an epsilon that the model lacks
    "test_cast_FLOAT_to_BFLOAT16",  # Debian's answers are cut off, not rounded
    "test_castlike_*BFLOAT16*",  # in Debian's, an input is not of its declared shape
)


@dataclass
class Case:
    name: str
    model: onnx.ModelProto
    inputs: list[Any]
    outputs: list[Any]


def read_value(content: bytes, kind: onnx.TypeProto) -> Any:
    """A sequence is a list, and an empty optional is None."""
    if kind.HasField("sequence_type"):
        return numpy_helper.to_list(onnx.SequenceProto.FromString(content))
    if kind.HasField("optional_type"):
        return numpy_helper.to_optional(onnx.OptionalProto.FromString(content))
    return onnx.load_tensor_from_string(content)


def debian_case(folder: Path) -> Case:
    model = onnx.load(folder / "model.onnx")

    def read(kind: str, ports: Any) -> list[Any]:
        paths = [folder / "test_data_set_0" / f"{kind}_{number}.pb" for number in range(len(ports))]
        return [read_value(path.read_bytes(), port.type) for port, path in zip(ports, paths, strict=True)]

    return Case(folder.name, model, read("input", model.graph.input), read("output", model.graph.output))


def package_cases() -> Iterator[Case]:
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        generated: list[Any] = collect_testcases(None)
    for case in generated:
        yield Case(case.name, case.model, *map(list, case.data_sets[0]))


def as_array(value: Any) -> Any:
    """What has no `.npy` form becomes a stand-in: Tenon must refuse such a model before it reads that."""
    if isinstance(value, onnx.TensorProto):
        try:
            value = numpy_helper.to_array(value)
        except ValueError:
            value = None
    if isinstance(value, np.ndarray) and value.dtype.name == "bfloat16":
        return value.view(np.uint16)
    plain = isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biuf" and value.dtype.isbuiltin == 1
    return np.asarray(value) if plain else np.zeros(1)


def agrees(ours: Any, expected: Any) -> bool:
    if ours.dtype != expected.dtype or ours.shape != expected.shape:
        return False
    if expected.dtype.kind != "f":
        return bool(np.array_equal(ours, expected))
    return bool(np.allclose(ours, expected, rtol=1e-3, atol=1e-5, equal_nan=True))


def is_bfloat16(kind: onnx.TypeProto, array: Any) -> bool:
    return bool(kind.tensor_type.elem_type == onnx.TensorProto.BFLOAT16 and array.dtype == np.uint16)


def tensors_of(name: str, value: Any) -> dict[str, Any]:
    if isinstance(value, list):
        return {f"{name}.{number}": as_array(item) for number, item in enumerate(value)}
    return {} if value is None else {name: as_array(value)}


def run_case(tenon: Path, case: Case, folder: Path, *options: str) -> tuple[str, str]:
    """The verdict, and a message. Inputs become constants and sizes are bound only as Tenon asks for that."""
    (folder / "model.onnx").write_bytes(case.model.SerializeToString())
    files: dict[str, str] = {}
    sizes: dict[str, int] = {}
    for port, value in zip(case.model.graph.input, case.inputs, strict=False):
        kind = port.type.optional_type.elem_type if port.type.HasField("optional_type") else port.type
        sizes[f"{port.name}.present"] = int(value is not None)
        if isinstance(value, list):
            kind, sizes[f"{port.name}.length"] = kind.sequence_type.elem_type, len(value)
        for name, array in tensors_of(port.name, value).items():
            files[name] = f"input{len(files)}.npy"
            np.save(folder / files[name], array.view("V2") if is_bfloat16(kind, array) else array)
            if not kind.tensor_type.HasField("shape"):
                options += tuple(f"--dim={name}.{axis}={actual}" for axis, actual in enumerate(array.shape))
            for axis, (size, actual) in enumerate(zip(kind.tensor_type.shape.dim, array.shape, strict=False)):
                if name == port.name:
                    sizes[size.dim_param or f"{name}.{axis}"] = actual
                elif not size.HasField("dim_value"):
                    options += (f"--dim={name}.{axis}={actual}",)
    arrays = [array for value in case.outputs for array in tensors_of("", value).values()]
    outputs = [f"output{number}.npy" for number in range(len(arrays))]
    command = [str(tenon), "run", "model.onnx", *options, *(word for path in outputs for word in ("--output", path))]
    while True:
        inputs = [word for path in files.values() for word in ("--input", path)]
        result = subprocess.run(command + inputs, cwd=folder, capture_output=True, text=True, check=False)
        asked = re.findall(r"--const (\S+)=FILE", result.stderr)
        more = [f"--const={name}={files.pop(name)}" for name in asked if name in files]
        asked = re.findall(r"--dim (\S+)=N", result.stderr)
        more += [f"--dim={name}={sizes.pop(name)}" for name in asked if name in sizes]
        if not more:
            break
        command += more
    if result.returncode == 1 and "cannot compile model.onnx:\n" in result.stderr:
        return "refused", result.stderr.splitlines()[1].strip()
    set_aside = any(fnmatch.fnmatch(case.name, pattern) for pattern in SET_ASIDE)
    if result.returncode == 1 and set_aside:
        return "set aside", result.stderr.strip()
    if result.returncode:
        return "crashed", f"exit status {result.returncode}: {result.stderr}"
    for path, expected in zip(outputs, arrays, strict=True):
        ours = np.load(folder / path)
        ours = ours.view(np.uint16) if ours.dtype == "V2" else ours
        if not agrees(ours, expected):
            return "set aside" if set_aside else "wrong", f"{path}: {ours!r:.300} for {expected!r:.300}"
    return "passed", ""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("patterns", nargs="*", default=["*"])
    parser.add_argument("--package", action="store_true")
    parser.add_argument("--target", default="c")
    parser.add_argument("--tenon", type=Path, default=Path(__file__).parent.parent / "build/tenon")
    options = parser.parse_args()
    counts: collections.Counter[str] = collections.Counter()
    for case in package_cases() if options.package else map(debian_case, sorted(DEBIAN_CASES.iterdir())):
        if not any(fnmatch.fnmatch(case.name, pattern) for pattern in options.patterns):
            continue
        with tempfile.TemporaryDirectory() as folder:
            verdict, message = run_case(options.tenon.resolve(), case, Path(folder), "--target", options.target)
        counts[verdict] += 1
        if message:
            print(f"{verdict} {case.name}: {message}", flush=True)
    print(f"{counts.total()} cases: " + ", ".join(f"{count} {verdict}" for verdict, count in counts.most_common()))
    sys.exit(1 if counts["wrong"] or counts["crashed"] else 0)


if __name__ == "__main__":
    main()
