"""Targets. The library reads the string, checks every option, and chooses one of its own targets."""

from __future__ import annotations

import contextvars
import os
import platform
import re
import sys
from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any

from .._library import Context
from ._coverage import NEAREST, not_covered
from ._scopes import target_of
from .transform import Scoped

_OF_MACHINE = {"mcpu", "march", "mtriple", "mattr"}


def _option(key: str, value: Any) -> str:
    return f"-{key}={','.join(value) if isinstance(value, list | tuple) else int(value) if value is True else value}"


class Target(Scoped):
    _stack = contextvars.ContextVar("targets")

    def __init__(self, target: Any, host: Any = None):
        if isinstance(target, Mapping):
            host = host or target.get("host")
            options = (_option(key, value) for key, value in target.items() if key not in ("kind", "host"))
            target = " ".join([target["kind"], *options])
        host = host or getattr(target, "host", None)
        self.host: Target | None = Target(host) if host else None
        self._text = " ".join(str(target).split())
        kind, _, self._options = self._text.partition(" ")
        if kind in NEAREST:
            raise not_covered(f"the target `{kind}`", NEAREST[kind])
        self.kind = SimpleNamespace(name=kind)
        self.attrs = {key: value or "1" for key, value in re.findall(r"-+([\w-]+)(?:=(\S*))?", self._options)}
        self.mcpu, self.model = self.attrs.get("mcpu", ""), self.attrs.get("model", "unknown")
        self.device_name, self.keys = self.attrs.get("device", ""), self.attrs.get("keys", "cpu").split(",")
        Context().options({"target": self.native()})

    def native(self, device: str = "") -> str:
        """As the library takes it. An accelerator's program is the same C for every host."""
        device = device or ("vta" if self.kind.name == "ext_dev" else "")
        if device and (":" in self.kind.name or self.kind.name.endswith(".tn")):
            raise not_covered(f"an accelerator's scopes on `{self.kind.name}`", "VTA_HW_PATH, or `tenon build`")
        device = device or self.kind.name * (self.kind.name == "vta")
        if target_of(device) != device:
            return target_of(device)
        if not device or device == self.kind.name:
            return self._text
        of_host = r"-+(mcpu|march|mtriple|mattr|mfloat-abi|mabi|model)[= ]\S*"
        return f"{device} {re.sub(of_host, '', self._options)}".strip()

    def of_code(self) -> Target:
        """TVM compiles the functions of a CPU for the target's host."""
        is_plain = self.kind.name in ("llvm", "c") and not self.attrs.keys() & _OF_MACHINE
        has_host = is_plain and self.host and self.host.attrs.keys() & _OF_MACHINE
        return Target({"kind": self.kind.name, **self.attrs, **self.host.attrs}) if has_host and self.host else self

    def machine(self) -> str:
        """The name of Tenon's target."""
        context = Context()
        return context.string(context.ask("tn_target_name", context.options({"target": self.native()})))

    def cross_compiler(self, has_accelerator: bool) -> str:
        """GCC's for the triple of another machine, where neither $CC nor Tenon's target names one."""
        cpu, *system = (self.host or self).attrs.get("mtriple", platform.machine()).split("-")
        if "CC" in os.environ or cpu == platform.machine() or not (has_accelerator or self.machine() in ("c", "vta")):
            return ""
        cpu = "aarch64" if cpu == "arm64" else "arm" if cpu.startswith(("arm", "thumb")) else cpu
        return "-".join([cpu, *system[-2:], "gcc"])

    @staticmethod
    def current(allow_none: bool = True) -> Target | None:
        return Target.innermost()

    def with_host(self, host: Any = None) -> Target:
        return Target(self._text, host)

    def __repr__(self) -> str:
        return self._text


def _preset(text: str, options: Any) -> Target:
    return Target(" ".join([text, *([options] if isinstance(options, str) else options or [])]))


def micro(model: str = "unknown", options: Any = None) -> Target:
    return _preset(f"c -model={model}", options)


def vta(model: str = "unknown", options: Any = None) -> Target:
    return _preset(f"ext_dev -device=vta -keys=vta,cpu -model={model}", options)


target = sys.modules[__name__]
__all__ = ["Target", "micro", "target", "vta"]
