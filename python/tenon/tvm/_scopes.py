"""TVM's storage scopes, as memories of Tenon's targets."""

import contextvars
import functools
import json
import os
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from .._library import Context
from .._parts import parts_of
from ._coverage import not_covered
from .transform import Scoped


class Memory(NamedTuple):
    target: str
    name: str
    element_bits: int = 8

    @property
    def row_elements(self) -> int:
        """The unit of its addresses."""
        if self.target != "vta":
            return 16
        design = vta_design()
        return int(1 << design["LOG_BLOCK"] + design["LOG_BLOCK" if self.name == "wgt" else "LOG_BATCH"])


_SCRATCHPAD = Memory("gemmini", "scratchpad")
# By the part of the scope after its last dot.
_MEMORIES = {
    "inp_buffer": Memory("vta", "inp"),
    "wgt_buffer": Memory("vta", "wgt"),
    "acc_buffer": Memory("vta", "acc", 32),
    **dict.fromkeys(["scratchpad", "scratchpad_weight", "spad"], _SCRATCHPAD),
    "accumulator": Memory("gemmini", "accumulator", 32),
}
_STOCK_VTA: dict[str, Any] = {
    "TARGET": "sim", "HW_VER": "0.0.2", "LOG_INP_WIDTH": 3, "LOG_WGT_WIDTH": 3, "LOG_ACC_WIDTH": 5, "LOG_BATCH": 0,
    "LOG_BLOCK": 4, "LOG_UOP_BUFF_SIZE": 15, "LOG_INP_BUFF_SIZE": 15, "LOG_WGT_BUFF_SIZE": 18, "LOG_ACC_BUFF_SIZE": 17,
}  # fmt: skip
_folder = functools.cache(lambda: tempfile.TemporaryDirectory(prefix="tenon-"))


class Design(Scoped):
    """A VTA's configuration, which `with` makes that of the builds within it."""

    _stack = contextvars.ContextVar("designs")

    def __init__(self, cfg: Mapping[str, Any]):
        text = json.dumps(dict(cfg))
        self.path = Path(_folder().name, f"vta_config_{abs(hash(text))}.json")
        self.path.write_text(text)
        Context().options({"target": f"vta:{self.path}"})  # which refuses a bad design, by its key


def target_of(device: str) -> str:
    """As in TVM, VTA's design is in VTA_HW_PATH, or else in TVM's own tree."""
    usual = Path(os.environ.get("TVM_HOME", os.devnull), "3rdparty/vta-hw")
    folder, design = os.environ.get("VTA_HW_PATH") or ((usual / "config").is_dir() and usual), Design.innermost()
    path = design.path if design else folder and Path(folder, "config/vta_config.json").absolute()
    return f"vta:{path}" if device == "vta" and path else device


def vta_design() -> dict[str, Any]:
    target = target_of("vta")
    Context().options({"target": target})
    given = json.loads(Path(target.removeprefix("vta:")).read_bytes()) if target != "vta" else {}
    return given | {key: type(usual)(given.get(key, usual)) for key, usual in _STOCK_VTA.items()}


def memory_of(scope: str) -> Memory | None:
    """None for the CPU's memory, where Tenon chooses between registers, the stack and the workspace."""
    if scope in ("", "global", "local", "shared", "shared.dyn", "warp") or scope.startswith(("global.", "wmma.")):
        return None
    tag = scope.rpartition(".")[2]
    if tag not in _MEMORIES:
        raise not_covered(f"the scope `{scope}`", f"one of global, local, {', '.join(f'local.{n}' for n in _MEMORIES)}")
    return _MEMORIES[tag]


def with_memories(text: str) -> tuple[str, str]:
    """.tn text from TVMScript with memories in place of its scopes, and the target that has them, or ""."""
    memories = {scope: memory_of(scope) for part in parts_of(text) for scope in part.memories if scope}
    moves = {scope: memory.name if memory else "" for scope, memory in memories.items()}
    device = max((memory.target for memory in memories.values() if memory), default="")
    return "\n".join(part.whole() for part in parts_of(text, moves=moves)), device


def register_func(func_name: Any, f: Callable[[], Any] | None = None, override: bool = False) -> Any:
    """Only for "tvm.info.mem.SCOPE", whose unit of addresses must be the target's."""
    scope = str(func_name).removeprefix("tvm.info.mem.")
    memory = memory_of(scope) if scope != str(func_name) else None
    if memory is None:
        raise not_covered(
            f"registering `{getattr(func_name, '__name__', func_name)}`", "tir.call_extern of a C function"
        )
    row_bits = memory.row_elements * memory.element_bits

    def register(describe: Callable[[], Any]) -> Callable[[], Any]:
        if describe().unit_bits != row_bits:
            raise not_covered(f"`{scope}` with other `unit_bits` than {row_bits}, one row,", "a target of your own")
        return describe

    return register(f) if f else register
