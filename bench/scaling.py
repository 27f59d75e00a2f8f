"""How the cost of `tenon build` grows with a model's layers and with its weights."""

import base64
import shutil
import subprocess
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

from bench.common import Bench, print_heading, print_row
from scripts.tflite_writer import ModelWriter

LAYER_COUNTS = (500, 5000)
WEIGHT_MEGABYTES = (100, 1000)
QUANTIZED_COUNTS = (100, 1000)
NARROW = 16
WIDE = 2500  # a square layer of 25 MB


@dataclass
class Network:
    """Fully-connected layers in a row. Tensor 0 is the input, and layer n gives tensor n + 1."""

    widths: list[int]  # of each tensor
    skips: dict[int, int]  # the layers that instead add an earlier tensor to the latest

    def layers(self) -> Iterator[tuple[int, NDArray[np.float32] | None]]:
        random = np.random.default_rng(0)
        for n in range(len(self.widths) - 1):
            shape = self.widths[n + 1], self.widths[n]
            yield n, None if n in self.skips else random.random(shape, np.float32) - np.float32(0.5)


def alike(count: int) -> Network:
    return Network([NARROW] * (count + 1), {})


def all_different(count: int) -> Network:
    random = np.random.default_rng(0)
    widths, seen = [NARROW], set()
    while len(widths) <= count:
        shape = widths[-1], int(random.integers(2, 100))
        if shape not in seen:
            seen.add(shape)
            widths.append(shape[1])
    return Network(widths, {})


def nested_skips(count: int) -> Network:
    """As in a U-Net, so that a quarter of all tensors are alive in the middle."""
    return Network([NARROW] * (count + 1), {n: count - n for n in range(count // 2 + 1, count, 2)})


def heavy(megabytes: int) -> Network:
    return Network([WIDE] * (megabytes * 10**6 // (4 * WIDE**2) + 1), {})


def write_tn(network: Network, folder: Path) -> Path:
    last = len(network.widths) - 1
    lines = [f"graph net(t0: f32[1, {network.widths[0]}]) -> (t{last}: f32[1, {network.widths[-1]}]) {{"]
    for n, weights in network.layers():
        if weights is None:
            lines.append(f"t{n + 1} = add(t{n}, t{network.skips[n]})")
            continue
        if weights.size < WIDE**2:
            digits = base64.b64encode(weights.tobytes()).decode()
            lines.append(f'const w{n}: f32{list(weights.shape)} = base64("{digits}")')
        else:
            np.save(folder / f"w{n}.npy", weights)
            lines.append(f'const w{n} = load("w{n}.npy")')
        lines.append(f"t{n + 1} = dense(t{n}, w{n})")
    (folder / "net.tn").write_text("\n".join([*lines, "}"]))
    return folder / "net.tn"


def write_tflite(network: Network, folder: Path) -> Path:
    model = ModelWriter(np.float32)
    tensors = [model.tensor([1, width]) for width in network.widths]
    model.inputs.append(tensors[0])
    for n, weights in network.layers():
        if weights is None:
            model.call("ADD", [tensors[n], tensors[network.skips[n]]], tensors[n + 1])
        else:
            model.call("FULLY_CONNECTED", [tensors[n], model.tensor(weights.shape, data=weights)], tensors[n + 1])
    (folder / "net.tflite").write_bytes(model.bytes(tensors[-1]))
    return folder / "net.tflite"


def write_onnx(network: Network, folder: Path) -> Path:
    first, last = (
        helper.make_tensor_value_info(f"t{n}", TensorProto.FLOAT, [1, network.widths[n]])
        for n in (0, len(network.widths) - 1)
    )
    model = helper.make_model(
        helper.make_graph([], "net", [first], [last]), opset_imports=[helper.make_opsetid("", 17)]
    )
    for n, weights in network.layers():
        if weights is None:
            model.graph.node.append(helper.make_node("Add", [f"t{n}", f"t{network.skips[n]}"], [f"t{n + 1}"]))
        else:
            model.graph.initializer.append(numpy_helper.from_array(weights, f"w{n}"))
            model.graph.node.append(helper.make_node("Gemm", [f"t{n}", f"w{n}"], [f"t{n + 1}"], transB=1))
    (folder / "net.onnx").write_bytes(model.SerializeToString())
    return folder / "net.onnx"


def write_quantized(network: Network, folder: Path) -> Path:
    """Each layer has scales and zero points of its own."""
    model, random = ModelWriter(np.int8), np.random.default_rng(0)
    tensors = [
        model.tensor([1, width], scale=random.uniform(0.02, 0.06), zero_point=int(random.integers(-60, 60)))
        for width in network.widths
    ]
    model.inputs.append(tensors[0])
    for n in range(len(tensors) - 1):
        shape = network.widths[n + 1], network.widths[n]
        weights = model.tensor(
            shape, scale=random.uniform(0.002, 0.006), data=random.integers(-127, 128, shape, np.int8)
        )
        model.call("FULLY_CONNECTED", [tensors[n], weights], tensors[n + 1])
    (folder / "net.tflite").write_bytes(model.bytes(tensors[-1]))
    return folder / "net.tflite"


Writer = Callable[[Network, Path], Path]
WRITERS: dict[str, Writer] = {"`.tn`": write_tn, "TFLite": write_tflite, "ONNX": write_onnx}


def cost(bench: Bench, network: Network, write: Writer) -> tuple[float, float]:
    """CPU seconds and peak megabytes. A child's peak starts from its parent's, so the parent is a small program."""
    folder = bench.folder / "scaling"
    folder.mkdir()
    command, output = bench.build_command(write(network, folder))
    report = subprocess.run(["time", "--format=%U %S %M", *command], stderr=subprocess.PIPE, check=True).stderr
    shutil.rmtree(folder)
    shutil.rmtree(output)
    user, system, kilobytes = map(float, report.split()[-3:])
    return user + system, kilobytes * 1024 / 1e6


def print_growth(bench: Bench, name: str, networks: list[Network], writers: dict[str, Writer] = WRITERS) -> None:
    for kind, write in writers.items():
        (small_seconds, small_peak), (large_seconds, large_peak) = (cost(bench, each, write) for each in networks)
        seconds = f"{small_seconds:.2f}", f"{large_seconds:.2f}"
        print_row([f"{name}, {kind}", *seconds, f"{small_peak:.0f}", f"{large_peak:.0f}"])


def cost_against_size(bench: Bench) -> None:
    note = "`tenon build`, to C, of fully-connected f32 layers: CPU seconds and peak memory, of one run."
    print_heading("Many layers", note, ["", *(f"{n:,} layers, {unit}" for unit in ("s", "MB") for n in LAYER_COUNTS)])
    for name, make in ("one shape", alike), ("no shape twice", all_different), ("nested skips", nested_skips):
        print_growth(bench, name, [make(count) for count in LAYER_COUNTS])
    columns = [f"{n:,} layers, {unit}" for unit in ("s", "MB") for n in QUANTIZED_COUNTS]
    print_heading("Quantised layers", note.replace("f32", "int8"), ["", *columns])
    print_growth(bench, "no scale twice", [alike(count) for count in QUANTIZED_COUNTS], {"TFLite": write_quantized})
    columns = [f"{n:,} MB of weights, {unit}" for unit in ("s", "MB") for n in WEIGHT_MEGABYTES]
    print_heading("Large weights", note, ["", *columns])
    print_growth(bench, "layers of 25 MB", [heavy(megabytes) for megabytes in WEIGHT_MEGABYTES])
