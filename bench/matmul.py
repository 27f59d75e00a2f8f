"""Matrix products against OpenBLAS, MKL and oneDNN."""

import math
import os
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bench import libraries
from bench.common import HERE, Bench, aligned_copy
from bench.contest import KERNEL_TOLERANCE, Case, Contest, Peer

Shape = tuple[int, int, int]  # M, N, K

SQUARE = [(n, n, n) for n in (48, 128, 256, 512, 1024, 2048)]
SKINNY = [(48, 2048, 512), (2048, 48, 512), (1024, 1024, 48), (64, 64, 2048)]
PRIME = [(97, 97, 97), (251, 257, 263), (1021, 509, 769)]
SHAPES = SQUARE + SKINNY + PRIME

ONEDNN: dict[str, Peer] = {"oneDNN gemm": libraries.onednn_gemm, "oneDNN matmul": libraries.onednn_matmul}
PACKING: dict[str, Peer] = {"MKL": libraries.mkl, "oneDNN matmul": libraries.onednn_matmul}


def random_operands(a_type: str, shape: Shape) -> tuple[NDArray[Any], NDArray[Any]]:
    m, n, k = shape
    random = np.random.default_rng(0)
    if a_type == "f32":
        return random.uniform(-1, 1, (m, k)).astype(np.float32), random.uniform(-1, 1, (k, n)).astype(np.float32)
    # Without VNNI the peers saturate on weights of eight bits.
    a = random.integers(0, 256, (m, k), np.uint8)
    return a if a_type == "u8" else a.view(np.int8), random.integers(-64, 64, (k, n), np.int8)


def make_case(bench: Bench, types: tuple[str, str], shape: Shape, is_constant: bool = False) -> Case:
    a, b = map(aligned_copy, random_operands(types[0], shape))
    is_float = a.dtype == np.float32
    expected = (a.astype(np.float64) @ b.astype(np.float64)).astype(np.float32 if is_float else np.int32)
    name, tolerance = " x ".join(map(str, shape)), KERNEL_TOLERANCE if is_float else 0
    case = Case(name, HERE / "matmul.tn", math.prod(shape), [a, b], [expected], tolerance)
    case.options = [f"--dim={dim}={size}" for dim, size in zip("MNK", shape, strict=True)]
    case.options.append(f"--entry={'_by_'.join(types)}")
    if is_constant:
        case.inputs, case.constants = [a], [b]
        np.save(bench.folder / "b.npy", b)
        case.options.append(f"--const=b={bench.folder / 'b.npy'}")
    return case


def compare(bench: Bench, types: tuple[str, str], peers: Mapping[str, Peer], *, is_constant: bool = False) -> None:
    if hasattr(os, "sched_setaffinity"):  # oneDNN starts a thread for each core that it may use
        os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
    key = f"matmul-{types[0]}"
    title = "Matmul, f32" if types[0] == "f32" else f"Matmul, {' x '.join(types)}"
    note = "M x N x K on one thread."
    if is_constant:
        key, title, note = f"{key}-packed", f"{title}, constant B", f"{note} All pack B beforehand."
    contest = Contest(bench, key, title, note, peers)
    for shape in bench.shapes:
        contest.add(make_case(bench, types, shape, is_constant))
    contest.finish()


def of_floats(bench: Bench) -> None:
    compare(bench, ("f32", "f32"), {"OpenBLAS": libraries.openblas, "MKL": libraries.mkl, **ONEDNN})


def of_bytes(bench: Bench) -> None:
    """OpenBLAS has no integer product, and MKL no signed one."""
    compare(bench, ("u8", "i8"), {"MKL": libraries.mkl, **ONEDNN})
    compare(bench, ("i8", "i8"), ONEDNN)


def by_constants(bench: Bench) -> None:
    compare(bench, ("f32", "f32"), PACKING, is_constant=True)
    compare(bench, ("u8", "i8"), PACKING, is_constant=True)
