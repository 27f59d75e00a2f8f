"""The peers for a matrix product. Given a constant right-hand side, those that can pack it do so beforehand."""

import ctypes
import os
import sys
from ctypes import byref, c_char_p, c_float, c_int, c_int64, c_size_t, c_void_p
from functools import cache
from importlib.metadata import files
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bench.common import Bench, Contestant, aligned_array, pointer, timed_in_c
from bench.contest import Case, Entry

CBLAS_ROW_MAJOR, CBLAS_PLAIN, CBLAS_PACKED, CBLAS_B_MATRIX = 101, 111, 151, 162

DNNL_CPU = DNNL_IN_ORDER = 1
DNNL_TYPES = {"float32": 3, "int32": 4, "int8": 5, "uint8": 6}
DNNL_ANY_LAYOUT, DNNL_ROW_MAJOR = 1, 3
DNNL_SOURCE, DNNL_DESTINATION, DNNL_WEIGHTS = 1, 17, 33
DNNL_QUERY_IMPLEMENTATION, DNNL_QUERY_WEIGHTS = 8, 131
DNNL_ALLOCATE = c_void_p(-1)


class Product:
    def __init__(self, case: Case) -> None:
        self.a, self.b = *case.inputs, *case.constants
        self.c = case.outputs[0]
        self.sizes = (*self.c.shape, len(self.b))  # M, N, K
        self.is_float = self.c.dtype == np.float32

    def operands(self, packed: NDArray[Any] | None = None) -> tuple[object, ...]:
        return *self.sizes, pointer(self.a), pointer(self.b if packed is None else packed), pointer(self.c)

    def entry(self, run: Contestant, *about: str) -> Entry:
        return Entry(run, lambda: [self.c], list(about))


def load_with_neighbours(path: Path) -> ctypes.CDLL:
    """Intel's libraries do not look beside themselves for those that they need."""
    while True:
        try:
            return ctypes.CDLL(str(path))
        except OSError as error:
            needed = path.with_name(Path(str(error).partition(": cannot open")[0]).name)
            if needed == path or not needed.exists():
                raise
            load_with_neighbours(needed)


@cache
def load(package: str, pattern: str) -> ctypes.CDLL:
    """The library with the longest name, which is the one that no other release overwrites."""
    paths = [Path(str(file.locate())) for file in files(package) or [] if file.match(pattern)]
    return load_with_neighbours(max(paths, key=lambda path: len(path.name)))


def call(library: ctypes.CDLL, name: str, result: Any, *arguments: object) -> Any:
    function = library[name]
    function.restype = result
    return function(*arguments)


def openblas(_: Bench, case: Case) -> Entry:
    library, product = load("scipy-openblas32", "libscipy_openblas*"), Product(case)
    version = call(library, "scipy_openblas_get_config", c_char_p).decode().split()[1]
    core = call(library, "scipy_openblas_get_corename", c_char_p).decode()
    run = timed_in_c("time_blas_f32", library.scipy_cblas_sgemm, *product.operands())
    return product.entry(run, version, f"its {core} kernels")


@cache
def describe_mkl(library: ctypes.CDLL) -> tuple[str, str]:
    """Only its log names the code that it has chosen."""
    with TemporaryFile() as log:
        sys.stdout.flush()
        output = os.dup(1)
        os.dup2(log.fileno(), 1)
        library.MKL_Verbose(1)
        library.cblas_sscal(1, c_float(1), byref(c_float(1)), 1)
        library.MKL_Verbose(0)
        ctypes.CDLL(None).fflush(None)
        os.dup2(output, 1)
        os.close(output)
        log.seek(0)
        banner = log.readline().decode()
    version, _, code = banner.removeprefix("MKL_VERBOSE oneMKL ").partition(" Product build")
    return version, f'its code for "{code.partition(" architecture ")[2].rpartition(", Lnx")[0]}"'


def mkl(_: Bench, case: Case) -> Entry:
    library, product = load("mkl", "libmkl_rt.so*"), Product(case)
    gemm = "cblas_sgemm" if product.is_float else "cblas_gemm_s8u8s32"
    about, packed = describe_mkl(library), None
    if case.constants:
        size = call(library, f"{gemm}_pack_get_size", c_size_t, CBLAS_B_MATRIX, *product.sizes)
        packed = aligned_array([size], np.uint8)
        scale = [c_float(1)] if product.is_float else []
        source = pointer(product.b), product.b.shape[1]
        library[f"{gemm}_pack"](
            CBLAS_ROW_MAJOR, CBLAS_B_MATRIX, CBLAS_PLAIN, *product.sizes, *scale, *source, pointer(packed)
        )
        gemm += "_compute"
    if product.is_float:
        loop = "time_packed_f32" if case.constants else "time_blas_f32"
        return product.entry(timed_in_c(loop, library[gemm], *product.operands(packed)), *about)
    form = CBLAS_PACKED if case.constants else CBLAS_PLAIN
    return product.entry(timed_in_c("time_blas_int8", library[gemm], form, *product.operands(packed)), *about)


def describe_onednn(library: ctypes.CDLL) -> str:
    return ".".join(map(str, call(library, "dnnl_version", ctypes.POINTER(c_int))[:3]))


def onednn_gemm(_: Bench, case: Case) -> Entry:
    library, product = load("onednn", "libdnnl.so*"), Product(case)
    name = {"float32": "dnnl_sgemm", "uint8": "dnnl_gemm_u8s8s32", "int8": "dnnl_gemm_s8s8s32"}[product.a.dtype.name]
    run = timed_in_c("time_onednn_f32" if product.is_float else "time_onednn_int8", library[name], *product.operands())
    return product.entry(run, describe_onednn(library), f"`{name}`")


class OneDnnArgument(ctypes.Structure):
    _fields_ = (("role", c_int), ("memory", c_void_p))


class OneDnn:
    """Its C interface. Nothing is freed: a section's process is short-lived."""

    def __init__(self) -> None:
        self.library = load("onednn-cpu-gomp", "libdnnl.so*")
        self.engine = self.create("engine_create", DNNL_CPU, c_size_t(0))
        self.stream = self.create("stream_create", self.engine, DNNL_IN_ORDER)

    def create(self, function: str, *arguments: object) -> c_void_p:
        made = c_void_p()
        if status := self.library[f"dnnl_{function}"](byref(made), *arguments):
            raise RuntimeError(f"dnnl_{function} gave the status {status}")
        return made

    def layout(self, array: NDArray[Any], tag: int = DNNL_ROW_MAJOR) -> c_void_p:
        sizes = (c_int64 * 12)(*array.shape)
        return self.create("memory_desc_create_with_tag", array.ndim, sizes, DNNL_TYPES[array.dtype.name], tag)

    def memory(self, array: NDArray[Any]) -> c_void_p:
        return self.create("memory_create", self.layout(array), self.engine, pointer(array))

    def bind(self, plan: c_void_p, memories: dict[int, c_void_p]) -> Contestant:
        arguments = (OneDnnArgument * len(memories))(*(OneDnnArgument(*pair) for pair in memories.items()))
        primitive, execute = self.create("primitive_create", plan), self.library.dnnl_primitive_execute
        return timed_in_c("time_onednn_primitive", execute, primitive, self.stream, len(memories), arguments)

    def pack_weights(self, plan: c_void_p, weights: NDArray[Any]) -> c_void_p:
        layout = c_void_p(call(self.library, "dnnl_primitive_desc_query_md", c_void_p, plan, DNNL_QUERY_WEIGHTS, 0))
        packed = self.create("memory_create", layout, self.engine, DNNL_ALLOCATE)
        copy = self.create(
            "reorder_primitive_desc_create", self.layout(weights), self.engine, layout, self.engine, None
        )
        self.bind(copy, {DNNL_SOURCE: self.memory(weights), DNNL_DESTINATION: packed})(1)
        return packed


def onednn_matmul(_: Bench, case: Case) -> Entry:
    dnn, product = OneDnn(), Product(case)
    b_layout = dnn.layout(product.b, DNNL_ANY_LAYOUT if case.constants else DNNL_ROW_MAJOR)
    layouts = dnn.layout(product.a), b_layout, None, dnn.layout(product.c)
    plan = dnn.create("matmul_primitive_desc_create", dnn.engine, *layouts, None)
    b = dnn.pack_weights(plan, product.b) if case.constants else dnn.memory(product.b)
    run = dnn.bind(plan, {DNNL_SOURCE: dnn.memory(product.a), DNNL_WEIGHTS: b, DNNL_DESTINATION: dnn.memory(product.c)})
    implementation = c_char_p()
    dnn.library.dnnl_primitive_desc_query(plan, DNNL_QUERY_IMPLEMENTATION, 0, byref(implementation))
    return product.entry(run, describe_onednn(dnn.library), f"`{(implementation.value or b'').decode()}`")
