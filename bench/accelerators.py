"""VTA and Gemmini, in their simulators' cycle models: nothing here is measured on hardware."""

import json
import math
import re
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bench.common import HERE, Bench, print_heading, print_row, require

BLOCK = 16  # the side of both arrays
VTA_BUS_BYTES = 8
VTA_EPILOGUE_CYCLES = 4 * 2  # for each block of the output: shift, add, max and min, at two cycles each


@dataclass(frozen=True)
class Convolution:
    side: int
    inputs: int
    outputs: int
    taps: int
    stride: int

    @property
    def output_side(self) -> int:
        return self.side // self.stride

    def source(self) -> str:
        side, pad, taps, stride = self.side, self.taps // 2, self.taps, self.stride
        outputs, out_side = self.outputs, self.output_side
        inside = f"h >= {pad} and h < {side + pad} and v >= {pad} and v < {side + pad}"
        product = f"i32(padded[{stride} * h + r, {stride} * v + s, c]) * i32(w[o, r, s, c])"
        return f"""
            kernel layer(x: i8[{side}, {side}, {self.inputs}], w: i8[{outputs}, {taps}, {taps}, {self.inputs}],
                         bias: i32[{outputs}]) -> (y: i8[{out_side}, {out_side}, {outputs}]) {{
              let padded: i8[{side + 2 * pad}, {side + 2 * pad}, {self.inputs}]
              padded[h, v, c] = if {inside} then x[h - {pad}, v - {pad}, c] else 0
              y[h, v, o] = i8(min(max(
                (sum[r < {taps}, s < {taps}, c < {self.inputs}]({product}) >> 8) + bias[o], 0), 127))
            }}"""

    def expected(self, x: NDArray[np.int8], w: NDArray[np.int8], bias: NDArray[np.int32]) -> NDArray[np.int64]:
        pad = self.taps // 2
        padded = np.pad(x, [(pad, pad), (pad, pad), (0, 0)]).astype(np.float64)
        windows = np.lib.stride_tricks.sliding_window_view(padded, (self.taps, self.taps), axis=(0, 1))
        sums = np.tensordot(windows[:: self.stride, :: self.stride], w, axes=([3, 4, 2], [1, 2, 3]))
        return np.clip((sums.astype(np.int64) >> 8) + bias, 0, 127)

    def least_cycles(self) -> dict[str, int]:
        """What each of VTA's stages needs, whatever the schedule."""
        output_blocks = self.output_side**2 * self.outputs // BLOCK
        gemm_steps = output_blocks * self.taps**2 * self.inputs // BLOCK
        needed_side = self.side if self.taps >= self.stride else self.output_side * self.taps
        return {
            "compute": gemm_steps + output_blocks * (1 + VTA_EPILOGUE_CYCLES),
            "load": (needed_side**2 + self.outputs * self.taps**2) * self.inputs // VTA_BUS_BYTES,
            "store": output_blocks * BLOCK // VTA_BUS_BYTES,
        }


RESNET18 = {
    "C2": Convolution(56, 64, 64, 3, 1),
    "C3": Convolution(56, 64, 128, 3, 2),
    "C4": Convolution(56, 64, 128, 1, 2),
    "C5": Convolution(28, 128, 128, 3, 1),
    "C6": Convolution(28, 128, 256, 3, 2),
    "C7": Convolution(28, 128, 256, 1, 2),
    "C8": Convolution(14, 256, 256, 3, 1),
    "C9": Convolution(14, 256, 512, 3, 2),
    "C10": Convolution(14, 256, 512, 1, 2),
    "C11": Convolution(7, 512, 512, 3, 1),
}

# Four cubes, and the shapes of ResNet-50 in Exo's Gemmini benchmark.
GEMMINI_SHAPES = [
    *((side, side, side) for side in (64, 256, 512, 1024)),
    (12544, 256, 64),
    (12544, 64, 256),
    (3136, 512, 128),
    (3136, 128, 512),
    (784, 1024, 256),
]


def modelled_cycles(
    bench: Bench, target: str, source: str, inputs: list[NDArray[np.integer]], expected: NDArray[np.integer]
) -> tuple[int, int]:
    """The system's and the device's, of a kernel that must give the expected result, wholly on the device."""
    kernel, output = bench.folder / "layer.tn", bench.folder / "output.npy"
    kernel.write_text(source)
    words: list[str | Path] = [kernel, "--target", target]
    for number, array in enumerate(inputs):
        np.save(bench.folder / f"input{number}.npy", array)
        words += ["--input", bench.folder / f"input{number}.npy"]
    subprocess.run([bench.tenon, "run", *words, "--output", output], check=True)
    require(np.array_equal(np.load(output), expected), f"{target} gave the wrong answer for\n{source}")
    figures = json.loads(subprocess.check_output([bench.tenon, "bench", *words, "--json"]))
    require(figures["offloaded_macs"] == figures["macs"], f"{target} left work to the CPU in\n{source}")
    return int(figures["cycles"]), int(figures["device_cycles"])


def random_int8(random: np.random.Generator, limit: int, *shape: int) -> NDArray[np.int8]:
    return random.integers(-limit, limit, shape, np.int8)


def vta_against_bound(bench: Bench) -> None:
    note = (
        "Modelled cycles (L = 32, P = 7, a 64-bit bus), with a shift, a bias and a clip to int8. The bound is the"
        " largest of the least cycles to compute, to load each needed input and weight once, and to store."
        " The last column has the CPU too, which here copies the weights in, as they are inputs."
    )
    print_heading(
        "VTA: ResNet-18's layers", note, ["", "bound", "set by", "device cycles", "times the bound", "cycles"]
    )
    random = np.random.default_rng(0)
    for name, layer in RESNET18.items():
        x = random_int8(random, 128, layer.side, layer.side, layer.inputs)
        w = random_int8(random, 8, layer.outputs, layer.taps, layer.taps, layer.inputs)
        bias = random.integers(0, 128, layer.outputs, np.int32)
        cycles, device = modelled_cycles(bench, "vta", layer.source(), [x, w, bias], layer.expected(x, w, bias))
        stage, bound = max(layer.least_cycles().items(), key=lambda item: item[1])
        print_row([name, f"{bound:,}", stage, f"{device:,}", f"{device / bound:.2f}", f"{cycles:,}"])


def least_layer_cycles(signature: str, macs: int) -> int:
    """The same bound for a layer of a model, from its kernel's tensors. A layer of floats, or one that only moves
    elements, is the CPU's, and gets none. Weights of two bytes count as if they had one."""
    name = signature.partition("(")[0]
    shapes = [[*map(int, sizes.split(", "))] for sizes in re.findall(r"\bi(?:8|16)\[([\d, ]+)\]", signature)]
    if not re.match("conv|depthwise|dense|add|mean|(max|average)_pool", name) or not shapes:
        return 0
    *inputs, outputs = map(math.prod, shapes)
    blocks, terms = math.ceil(outputs / BLOCK), macs // outputs
    if macs:
        steps = terms if name.startswith("depthwise") else math.ceil(terms / BLOCK)
        compute = blocks * (steps + 1 + VTA_EPILOGUE_CYCLES)
        inputs[0] = min(inputs[0], outputs // shapes[-1][-1] * terms) if name.startswith("conv") else inputs[0]
    else:
        compute = sum(inputs) // BLOCK * (4 if name.startswith("max") else 1) + blocks * (1 + VTA_EPILOGUE_CYCLES)
    return max(compute, sum(inputs) // VTA_BUS_BYTES, outputs // VTA_BUS_BYTES)


def native_against_bound(tenon: Path, model: Path) -> tuple[dict[str, Any], int]:
    """What `bench` gives for the model on VTA, and the sum of its layers' bounds."""
    words: list[str | Path] = [model, "--target", "vta", "--requantize", "native"]
    figures = json.loads(subprocess.check_output([tenon, "bench", *words, "--json"]))
    macs = {kernel["name"]: kernel.get("macs", 0) for kernel in figures["kernels"]}
    loops = subprocess.check_output([tenon, "show", *words, "--stage", "loops"], text=True)
    kernels = re.findall(r"^kernel ((\w+)\(.*)", loops, re.MULTILINE)
    return figures, sum(least_layer_cycles(line, macs[name]) for line, name in kernels)


def vta_models_against_bound(bench: Bench) -> None:
    note = "System cycles with `--requantize native`, against the sum of the layers' bounds."
    print_heading(
        "VTA: whole models", note, ["", "bound", "cycles", "times the bound", "MACs for each CPU instruction"]
    )
    for model in bench.models:
        figures, bound = native_against_bound(bench.tenon, model)
        cycles = figures["cycles"]
        ratios = f"{cycles / bound:.2f}", f"{figures['macs'] / figures['cpu_instructions']:,.0f}"
        print_row([model.stem, f"{bound:,}", f"{cycles:,}", *ratios])


def matmul_source(i: int, j: int, k: int) -> str:
    return f"""
        kernel layer(a: i8[{i}, {k}], b: i8[{k}, {j}]) -> (c: i8[{i}, {j}]) {{
          c[i, j] = i8(min(max(sum[k < {k}](i32(a[i, k]) * i32(b[k, j])), -128), 127))
        }}"""


def gemmini_against_library(bench: Bench) -> None:
    note = (
        "Modelled cycles (L = 32) of int8 matmuls with an int8 result. The library's are those of `tiled_matmul_auto`'s"
        " calls, without the CPU's time to choose its tiles. The last column has Tenon's CPU too."
    )
    columns = ["I x J x K", "library", "utilisation", "device cycles", "utilisation", "cycles"]
    print_heading("Gemmini: matmuls", note, columns)
    runtime, baseline = HERE.parent / "runtime", bench.folder / "gemmini_baseline"
    sources = [HERE / "gemmini_baseline.c", *sorted(runtime.glob("gemmini/simulator/*.c"))]
    subprocess.run(["cc", "-O2", "-I", runtime, "-I", runtime / "gemmini", *sources, "-o", baseline], check=True)
    random = np.random.default_rng(0)
    for i, j, k in GEMMINI_SHAPES:
        a, b = random_int8(random, 3, i, k), random_int8(random, 2, k, j) | 1
        expected = np.clip(a.astype(np.float32) @ b, -128, 127).astype(np.int8)
        library = json.loads(subprocess.check_output([baseline, str(i), str(j), str(k)]))["cycles"]
        system, ours = modelled_cycles(bench, "gemmini", matmul_source(i, j, k), [a, b], expected)
        cells = [cell for cycles in (library, ours) for cell in (f"{cycles:,}", f"{i * j * k / BLOCK**2 / cycles:.1%}")]
        print_row([f"{i} x {j} x {k}", *cells, f"{system:,}"])
