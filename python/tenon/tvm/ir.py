"""Modules of functions, and memory pools."""

from __future__ import annotations

import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

from .._errors import ArgumentError
from .._library import choose
from ..model import compile
from ._coverage import Covered, namespace, not_covered
from ._expressions import FuncType, GlobalVar, TensorType, TupleType, as_function
from ._graph import graph_text
from ._program import function_text
from ._scopes import target_of
from .runtime import c_source
from .tir.function import PrimFunc


def _name(key: str | GlobalVar) -> str:
    return key if isinstance(key, str) else key.name_hint


class IRModule(Covered):
    def __init__(self, functions: Mapping[Any, Any] | None = None, attrs: Mapping[str, Any] | None = None):
        self.by_name = {_name(key): function for key, function in (functions or {}).items()}
        self.attrs = dict(attrs or {})

    @staticmethod
    def from_expr(expr: Any, functions: Mapping[Any, Any] | None = None) -> IRModule:
        if isinstance(expr, PrimFunc):
            return IRModule({**(functions or {}), expr.attrs.get("global_symbol", "main"): expr})
        return IRModule({**(functions or {}), "main": as_function(expr)})

    def __getitem__(self, key: str | GlobalVar) -> Any:
        return self.by_name[choose("function", _name(key), self.by_name)]

    def __setitem__(self, key: str | GlobalVar, function: Any) -> None:
        self.by_name[_name(key)] = function if isinstance(function, PrimFunc) else IRModule.from_expr(function)["main"]

    update_func = __setitem__

    def __contains__(self, key: str | GlobalVar) -> bool:
        return _name(key) in self.by_name

    def update(self, other: IRModule | Mapping[Any, Any]) -> None:
        self.by_name.update((other if isinstance(other, IRModule) else IRModule(other)).by_name)

    @property
    def functions(self) -> dict[GlobalVar, Any]:
        return {GlobalVar(name): function for name, function in self.by_name.items()}

    def get_global_var(self, name: str) -> GlobalVar:
        return GlobalVar(choose("function", name, self.by_name))

    def get_global_vars(self) -> list[GlobalVar]:
        return [*self.functions]

    def with_attr(self, key: str, value: Any) -> IRModule:
        return IRModule(self.by_name, {**self.attrs, key: value})

    def entry_name(self) -> str:
        if len(self.by_name) != 1 and "main" not in self.by_name:
            raise ArgumentError(f"the module has no `main`; its functions are: {', '.join(self.by_name) or 'none'}")
        return "main" if "main" in self.by_name else next(iter(self.by_name))

    def script(self, **style: Any) -> str:
        if not all(isinstance(function, PrimFunc) for function in self.by_name.values()):
            return graph_text(self[self.entry_name()], self.by_name)
        scripts = "\n".join(function.script(name) for name, function in self.by_name.items())
        body = "".join(line for line in scripts.splitlines(True) if not line.startswith(("# from ", "from ")))
        heading = "# from tvm.script import ir as I\n# from tvm.script import tir as T\n\n@I.ir_module\nclass Module:\n"
        return heading + textwrap.indent(body.lstrip("\n"), "    ")

    def astext(self, show_meta_data: bool = True) -> str:
        return self.script()

    def show(self, *style: Any, **more_style: Any) -> None:
        print(self.script())

    def __repr__(self) -> str:
        """VTA's program is its calls of the runtime, which only the C shows."""
        for name, function in self.by_name.items():
            if len(self.by_name) == 1 and isinstance(function, PrimFunc) and function.device == "vta":
                return c_source(compile(function_text(name, function), target=target_of("vta")))
        return self.script()


def make_node(type_key: str, **fields: Any) -> Any:
    if type_key not in ("relay.attrs.CallLoweredAttrs", "DictAttrs", "MemoryInfo"):
        raise not_covered(f'make_node("{type_key}")', "the keywords of the operator's own function")
    return SimpleNamespace(**fields)


@dataclass
class PoolInfoProperties:
    """All but the size describe speed, which the order of the pools says here."""

    size_hint_bytes: int = -1
    clock_frequency_hz: int = -1
    read_bandwidth_bytes_per_cycle: int = -1
    write_bandwidth_bytes_per_cycle: int = -1
    read_latency_cycles: int = 0
    write_latency_cycles: int = 0
    target_burst_bytes: Any = None


class WorkspacePoolInfo:
    def __init__(self, pool_name: str, targets: Any, pool_info_properties: PoolInfoProperties | None = None):
        self.pool_name = pool_name
        self.size_hint_bytes = pool_info_properties.size_hint_bytes if pool_info_properties else -1


class ConstantPoolInfo(WorkspacePoolInfo):
    def __init__(self, pool_name: str, targets: Any, constant_info_arr: Any = None, pool_info_properties: Any = None):
        if constant_info_arr:
            raise not_covered("`constant_info_arr` of ConstantPoolInfo", "a pool that the build fills")
        super().__init__(pool_name, targets, pool_info_properties)


@dataclass
class WorkspaceMemoryPools:
    pools: Sequence[WorkspacePoolInfo]

    def limits(self) -> dict[str, int]:
        return {pool.pool_name: max(pool.size_hint_bytes, 0) for pool in self.pools}


class ConstantMemoryPools(WorkspaceMemoryPools):
    pass


POOLS = PoolInfoProperties, WorkspacePoolInfo, ConstantPoolInfo, WorkspaceMemoryPools, ConstantMemoryPools
memory_pools = namespace(f"{__name__}.memory_pools", **{kind.__name__: kind for kind in POOLS})
module = namespace(f"{__name__}.module", IRModule=IRModule)
__all__ = ["FuncType", "GlobalVar", "IRModule", "TensorType", "TupleType", "make_node", "memory_pools", "module"]
