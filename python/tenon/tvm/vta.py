"""The `vta` package, on the simulator."""

from typing import Any

from . import driver, rpc
from ._coverage import Covered, namespace
from ._scopes import vta_design
from .ir import IRModule
from .runtime import SIMULATOR_COUNTS, Module
from .target import Target, vta
from .te.intrinsics import TensorIntrin
from .tir.function import Instruction
from .transform import PassContext


class Environment(Covered):
    inp_dtype, wgt_dtype, acc_dtype, out_dtype = "int8", "int8", "int32", "int8"
    inp_scope, wgt_scope, acc_scope = "local.inp_buffer", "local.wgt_buffer", "local.acc_buffer"
    dma_copy, alu, target_host = "dma_copy", "alu", "llvm"
    gemm = TensorIntrin("gemm", None, Instruction("reset", "", device="vta"), Instruction("gemm", "", device="vta"))

    def __init__(self) -> None:
        design = vta_design()
        design |= dict.fromkeys(["LOG_BLOCK_IN", "LOG_BLOCK_OUT"], design["LOG_BLOCK"])
        design |= {"LOG_OUT_WIDTH": 3, "LOG_OUT_BUFF_SIZE": design["LOG_ACC_BUFF_SIZE"] - 2}
        sizes = {name[4:]: 1 << value for name, value in design.items() if name.startswith("LOG_")}
        buffers = "_".join(str(design[f"LOG_{memory}_BUFF_SIZE"]) for memory in ("UOP", "INP", "WGT", "ACC"))
        self.MODEL = f"{design['TARGET']}_{sizes['BATCH']}x{sizes['BLOCK']}_i8w8a32_{buffers}"
        rows = {"INP": ("BATCH", "BLOCK_IN"), "WGT": ("BLOCK_OUT", "BLOCK_IN")}
        for memory in "INP", "WGT", "ACC", "OUT":
            height, width = rows.get(memory, ("BATCH", "BLOCK_OUT"))
            sizes[f"{memory}_ELEM_BITS"] = bits = sizes[height] * sizes[width] * sizes[f"{memory}_WIDTH"]
            sizes[f"{memory}_ELEM_BYTES"] = bits // 8
        vars(self).update(design | sizes)

    @property
    def target(self) -> Target:
        return vta()


def get_env() -> Environment:
    return Environment()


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
top = namespace(f"{__name__}.top")
__all__ = ["Environment", "build", "build_config", "get_env", "lower", "testing"]
