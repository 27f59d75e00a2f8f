"""TensorIntrin: a description and an implementation in TVMScript become an instruction."""

from __future__ import annotations

import functools
from typing import ClassVar

from ... import _script
from ..._errors import ArgumentError
from ..._library import suggest
from ..._parts import parts_of
from .._scopes import with_memories
from .function import Instruction, PrimFunc


class TensorIntrin:
    _registered: ClassVar[dict[str, TensorIntrin]] = {}

    def __init__(self, desc: PrimFunc, impl: PrimFunc, name: str = "intrinsic"):
        self.desc, self.impl, self.name = desc, impl, name
        if not isinstance(desc, PrimFunc) or not isinstance(impl, PrimFunc) or not impl.source:
            raise ArgumentError("a TensorIntrin takes two functions, the second written in TVMScript")

    @functools.cached_property
    def instruction(self) -> Instruction:
        """It is read when it is first used, so that a file may register some that Tenon refuses."""
        texts = (half.source or _script.Text("<description>", half.script()) for half in (self.desc, self.impl))
        text, device = with_memories(_script.read_instruction(self.name, *texts))
        (part,) = parts_of(text)
        # Prototypes are set aside, since C that is imported later may declare the function in its own way.
        guarded = [c for c in part.declarations if c.startswith("#ifndef ") and c.count("\n") == 2]
        prototypes = {c.split()[1]: c.splitlines()[1] for c in guarded}
        imports = [c for c in part.declarations if c not in guarded]
        return Instruction.named(self.name, part.whole(imports), prototypes, imports, device)

    @classmethod
    def register(cls, name: str, desc: PrimFunc, impl: PrimFunc, override: bool = False) -> None:
        if name in cls._registered and not override:
            raise ArgumentError(f"the intrinsic `{name}` is registered already; pass override=True to replace it")
        cls._registered[name] = cls(desc, impl, name)

    @classmethod
    def get(cls, name: str, allow_missing: bool = False) -> TensorIntrin | None:
        if name not in cls._registered and not allow_missing:
            raise ArgumentError(f"no intrinsic `{name}` is registered{suggest(name, cls._registered)}")
        return cls._registered.get(name)


def instruction_named(name: str) -> Instruction:
    """One that the user registered, or else one of an accelerator's own, such as "gemmini.matmul"."""
    target, _, own = name.partition(".")
    intrinsic = TensorIntrin.get(name, allow_missing=target in ("gemmini", "vta") and bool(own))
    return intrinsic.instruction if intrinsic else Instruction(own, "", device=target)
