"""A .tn text as its instructions, kernels and schedules, through the library's parser."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from ._library import Context, FilePath, quote


class Part(NamedTuple):
    """As TnPart in tenon.h."""

    kind: str
    name: str
    text: str
    body: str
    declarations: list[str]
    memories: list[str]
    writes_main_memory: bool

    def whole(self, declarations: Iterable[str] | None = None, queue: str = "") -> str:
        """Its text. An instruction gets its own declarations, or else these."""
        if self.kind != "instr":
            return self.text
        clauses = [f"declare {quote(text)}" for text in (self.declarations if declarations is None else declarations)]
        clauses += [f"queue {queue}"] if queue else []
        return self.text.removesuffix("}\n") + "".join(f"  {clause}\n" for clause in clauses) + "}\n"


def parts_of(text: str, target: FilePath = "c", name: str = "", moves: Mapping[str, str] | None = None) -> list[Part]:
    context = Context()
    pairs = context.c_strings(memory for move in (moves or {}).items() for memory in move)
    options = context.options({"target": target})
    found = context.get_list("TnPart", "tn_list_parts", options, text, name or context.ffi.NULL, pairs)
    return [context.record(Part, part) for part in found]
