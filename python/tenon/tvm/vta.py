"""The `vta` package, on the simulator."""

import copy
import warnings
from collections.abc import Mapping
from typing import Any

from .._errors import ArgumentError
from ..definition import Tensor, defined_by, numbered_axes
from ..expression import Axis, reduce
from . import driver, rpc
from ._coverage import namespace, only_defaults, refusing
from ._scopes import Design, vta_design
from .ir import IRModule
from .runtime import SIMULATOR_COUNTS, Module
from .target import Target, vta
from .te.intrinsics import TensorIntrin
from .te.schedule import ByRules
from .tir.function import Instruction
from .topi import nn
from .transform import PassContext

_ARM = "llvm -mtriple=armv7-none-linux-gnueabihf"
_HOSTS = {"pynq": _ARM, "de10nano": _ARM, "ultra96": "llvm -mtriple=aarch64-linux-gnu"}


class Environment(Design):
    inp_dtype, wgt_dtype, acc_dtype, out_dtype = "int8", "int8", "int32", "int8"
    inp_scope, wgt_scope, acc_scope = "local.inp_buffer", "local.wgt_buffer", "local.acc_buffer"
    dma_copy, alu, mock_mode = "dma_copy", "alu", False
    gemm = TensorIntrin("gemm", None, Instruction("reset", "", device="vta"), Instruction("gemm", "", device="vta"))

    def __init__(self, cfg: Mapping[str, Any]):
        super().__init__(cfg)
        with self:
            self.cfg_dict = design = vta_design()
        design |= dict.fromkeys(["LOG_BLOCK_IN", "LOG_BLOCK_OUT"], design["LOG_BLOCK"])
        design |= {"LOG_OUT_WIDTH": 3, "LOG_OUT_BUFF_SIZE": design["LOG_ACC_BUFF_SIZE"] - 2}
        sizes = {name[4:]: 1 << value for name, value in design.items() if name.startswith("LOG_")}
        buffers = "_".join(str(design[f"LOG_{memory}_BUFF_SIZE"]) for memory in ("UOP", "INP", "WGT", "ACC"))
        self.MODEL = f"{design['TARGET']}_{sizes['BATCH']}x{sizes['BLOCK']}_i8w8a32_{buffers}"
        self.target_host = _HOSTS.get(design["TARGET"], "llvm")
        for memory in "INP", "WGT", "ACC", "OUT":
            elements = sizes["BLOCK" if memory == "WGT" else "BATCH"] * sizes["BLOCK"]
            sizes[f"{memory}_ELEM_BITS"] = bits = elements * sizes[f"{memory}_WIDTH"]
            sizes[f"{memory}_ELEM_BYTES"] = bits // 8
        vars(self).update(design | sizes)

    @property
    def target(self) -> Target:
        return vta()

    @property
    def target_vta_cpu(self) -> Target:
        return Target(self.target_host)

    @property
    def mock(self) -> "Environment":
        warnings.warn("Tenon skips nothing for env.mock: times and counts are those of the whole program", stacklevel=2)
        other = copy.copy(self)
        other.dma_copy, other.alu, other.mock_mode = "skip_dma_copy", "skip_alu", True
        return other


def get_env() -> Environment:
    return Environment(vta_design())


def build_config(debug_flag: int = 0, **settings: Any) -> PassContext:
    return PassContext(**{**settings, "config": {**settings.get("config", {}), "vta.lower": True}})


def lower(*arguments: Any, **keywords: Any) -> IRModule:
    with build_config():
        return driver.lower(*arguments, **keywords)


def build(*arguments: Any, **keywords: Any) -> Module:
    with build_config():
        return driver.build(*arguments, **keywords)


# TVM's names for the simulator's counters.
_STATISTICS = {
    **{f"{memory}_load_nbytes": f"{memory}_load_bytes" for memory in ("inp", "wgt", "acc", "uop")},
    "out_store_nbytes": "store_bytes",
    "gemm_counter": "gemm_steps",
    "alu_counter": "alu_steps",
}


def _stats() -> dict[str, int]:
    return {name: SIMULATOR_COUNTS[own] for name, own in _STATISTICS.items()}


_simulator = namespace(
    f"{__name__}.testing.simulator", stats=_stats, clear_stats=SIMULATOR_COUNTS.clear, enabled=lambda: True
)
testing = namespace(f"{__name__}.testing", simulator=_simulator, run=lambda test: test(get_env(), rpc.LocalSession()))


def graph_pack(expr: Any, bfactor: int, cfactor: int, weight_bits: int, *part: Any, **named_part: Any) -> Any:
    """A build for VTA lays out the tensors of each layer that it offloads, wherever in the graph that is."""
    env = get_env()
    if (bfactor, cfactor, weight_bits) != (wanted := (env.BATCH, env.BLOCK_OUT, env.WGT_WIDTH)):
        raise ArgumentError(f"`bfactor`, `cfactor` and `weight_bits` must be those of the design: {wanted}")
    return expr


def _packed(data: Tensor, weight: Tensor, strides: Any, out_dtype: str, groups: int = 1) -> Tensor:
    """Each tensor is an image of any rank, between blocks of its two other dimensions and the places in a block."""
    window = zip(data.shape[2:-2], weight.shape[2:-2], strides, strict=True)
    sizes = [(size - taps) // stride + 1 for size, taps, stride in window]
    axes = numbered_axes([data.shape[0], weight.shape[0], *sizes, data.shape[-2], weight.shape[-2]])
    over = [Axis(f"k{d}", 0, size, True) for d, size in enumerate([*weight.shape[1:-2], weight.shape[-1]])]
    (n, o, *at, n_inner, o_inner), (c, *taps, c_inner) = axes, over
    place = (position * stride + tap for position, stride, tap in zip(at, strides, taps, strict=True))
    element = data(n, o // (weight.shape[0] // groups) * weight.shape[1] + c, *place, n_inner, c_inner)
    term = element.astype(out_dtype) * weight(o, c, *taps, o_inner, c_inner).astype(out_dtype)
    return defined_by("res", axes, reduce("sum", term, over))


def group_conv2d_packed(
    data: Tensor, kernel: Tensor, strides: Any, padding: Any, dilation: Any, group: int, out_dtype: str
) -> Tensor:
    only_defaults("a packed convolution", dilation=nn.each(dilation, 2) != [1, 1])
    top, left, bottom, right = sides = nn.padding_of(padding, kernel.shape[2:4])
    data = nn.pad(data, [0, 0, top, left, 0, 0], [0, 0, bottom, right, 0, 0], 0, "pad_data") if any(sides) else data
    return _packed(data, kernel, nn.each(strides, 2), out_dtype, group)


def conv2d_packed(
    data: Tensor, kernel: Tensor, strides: Any, padding: Any, dilation: Any, layout: str, out_dtype: str
) -> Tensor:
    return group_conv2d_packed(data, kernel, strides, padding, dilation, 1, out_dtype)


def dense_packed(data: Tensor, weight: Tensor, bias: Any = None, out_dtype: str = "int32") -> Tensor:
    only_defaults("dense_packed", "topi.add", bias=bias)
    return _packed(data, weight, (), out_dtype)


_OPERATORS = {operator.__name__: operator for operator in (conv2d_packed, group_conv2d_packed, dense_packed)}
_SCHEDULES = {f"schedule_{name}": ByRules for name in _OPERATORS}
top = namespace(f"{__name__}.top", graph_pack=graph_pack, **_OPERATORS, **_SCHEDULES)
program_fpga, reconfig_runtime = (refusing(f"vta.{name}") for name in ("program_fpga", "reconfig_runtime"))
__all__ = ["Environment", "build", "build_config", "get_env", "lower", "testing", "top"]
