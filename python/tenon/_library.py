"""libtenon, through cffi. It is loaded at first use, and tenon.h is the only statement of its interface."""

import functools
import itertools
import os
import re
import threading
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypedDict, TypeVar, get_type_hints

from ._errors import ArgumentError, Error, place_text

FilePath = str | os.PathLike[str]
Fields = TypeVar("Fields")


def native_file(name: str, folder_in_checkout: str) -> Path:
    package = Path(__file__).resolve().parent
    for path in package / "native" / name, package.parents[1] / folder_in_checkout / name:
        if path.exists():
            return path
    raise Error(f"{name} is missing: install the package with pip, or in a checkout run `make test-build`")


@functools.cache
def _load() -> tuple[Any, Any]:
    import cffi

    header = native_file("tenon.h", "include").read_text()
    ffi = cffi.FFI()
    ffi.cdef(re.sub(r"^#ifdef .*?^#endif|^#[^\n]*", "", header, flags=re.DOTALL | re.MULTILINE))
    return ffi, ffi.dlopen(str(native_file("libtenon.so", "build")))


class Options(TypedDict, total=False):
    """The command line's common options."""

    target: FilePath
    name: str
    threads: int
    entry: str
    strict_fp: bool
    requantize: str
    lstm: str
    weights: str
    io_in_workspace: bool
    workspace_limit: int
    dims: Mapping[str, int | tuple[int, int]]  # a pair is the least and the most of a size that stays open
    state: Mapping[str, str]  # outputs, each with the input that it is fed back as
    constants: Mapping[str, FilePath]  # inputs to fix, each with its .npy file
    overlays: Sequence[FilePath]  # a `str` is .tn text
    links: Sequence[FilePath]
    runner: str
    compiler: str  # the command, in place of CC
    database: FilePath
    constant_section: str
    workspace_section: str
    pools: Mapping[str, int]  # each one's limit in bytes, or 0
    constant_pools: Mapping[str, int]
    tvm: Mapping[str, str]  # options of TVM's executor and runtime


_DICT_OPTIONS = {
    "dims": "tn_bind_dim",
    "state": "tn_add_state",
    "constants": "tn_fix_input",
    "pools": "tn_add_pool",
    "constant_pools": "tn_add_constant_pool",
    "tvm": "tn_set_tvm_option",
}


def encode(argument: Any) -> Any:
    if not isinstance(argument, str | os.PathLike):
        return argument
    encoded = os.fsencode(argument)
    if b"\0" in encoded:
        raise ArgumentError("text for the compiler cannot hold a NUL character")
    return encoded


def receiver(take: Callable[[str], object]) -> Any:
    """A TnReport, which lasts as long as the result."""
    ffi, _ = _load()

    def receive(_user: Any, message: Any) -> None:
        take(os.fsdecode(ffi.string(message)))

    return ffi.callback("void(void *, const char *)", receive)


class Context:
    """Owns a TnContext. Whatever holds one of its handles must hold it too."""

    def __init__(self) -> None:
        self.ffi, self.lib = _load()
        pointer = self.lib.tn_context_create()
        if not pointer:
            raise MemoryError
        self.pointer = self.ffi.gc(pointer, self.lib.tn_context_destroy)
        self.lock = threading.RLock()
        pending: list[str] = []
        self._warnings = pending
        self._on_warning = receiver(pending.append)
        self.lib.tn_on_warning(self.pointer, self._on_warning, self.ffi.NULL)

    def string(self, pointer: Any) -> str:
        return os.fsdecode(self.ffi.string(pointer)) if pointer else ""

    def strings(self, pointer: Any) -> list[str]:
        """From a list that ends with NULL."""
        items = (pointer[i] for i in itertools.count()) if pointer else ()
        return [*map(self.string, itertools.takewhile(bool, items))]

    def record(self, kind: type[Fields], struct: Any) -> Fields:
        """A NamedTuple of a structure's fields of the same names."""
        readers: dict[Any, Callable[[Any], Any]] = {str: self.string, list[str]: self.strings}
        fields = get_type_hints(kind).items()
        return kind(*(readers.get(hint, hint)(getattr(struct, name)) for name, hint in fields))

    def c_strings(self, strings: Iterable[str]) -> list[Any]:
        return [*(self.ffi.new("char[]", encode(string)) for string in strings), self.ffi.NULL]

    def ask(self, function: str, *arguments: Any) -> Any:
        """Calls a quick function that has no status."""
        with self.lock:
            return getattr(self.lib, function)(*map(encode, arguments))

    def call(self, function: str, *arguments: Any) -> None:
        with self.lock:
            status = self._interruptibly(getattr(self.lib, function), [*map(encode, arguments)])
            while self._warnings:
                warnings.warn(self._warnings.pop(0), stacklevel=2)
            if status != self.lib.TN_OK:
                kind = ArgumentError if status == self.lib.TN_BAD_ARGUMENT else Error
                raise kind(self.string(self.lib.tn_error(self.pointer)))

    def get(self, result_type: str, function: str, *arguments: Any) -> Any:
        """Calls a function whose last parameter takes its result."""
        result = self.ffi.new(result_type + " *")
        self.call(function, *arguments, result)
        return result[0]

    def get_text(self, function: str, *arguments: Any) -> str:
        return self.string(self.get("const char *", function, *arguments))

    def get_list(self, item_type: str, function: str, *arguments: Any) -> list[Any]:
        items = self.ffi.new(f"const {item_type} **")
        count = self.get("int", function, *arguments, items)
        return [items[0][i] for i in range(count)]

    def _interruptibly(self, function: Any, arguments: list[Any]) -> int:
        """Python runs signal handlers only between its own steps, so the call gets a thread while this one waits."""
        outcome: list[Any] = []
        done = threading.Event()

        def work() -> None:
            try:
                outcome.append(function(*arguments))
            except (TypeError, OverflowError) as error:
                outcome.append(error)
            finally:
                done.set()

        threading.Thread(target=work).start()
        try:
            done.wait()
        except BaseException:
            self.lib.tn_interrupt(self.pointer)
            done.wait()
            self.lib.tn_clear_interrupt(self.pointer)
            raise
        if isinstance(outcome[0], Exception):
            raise ArgumentError(f"an argument has the wrong type or size: {outcome[0]}")
        return int(outcome[0])

    def options(self, options: Options) -> Any:
        for key in options:
            choose("option", key, Options.__annotations__)
        handle = self.ask("tn_options_create", self.pointer)
        for key, value in options.items():
            if key in _DICT_OPTIONS and isinstance(value, Mapping):
                for name, item in value.items():
                    if key == "dims" and isinstance(item, tuple | list):
                        self.call("tn_open_dim", handle, name, *item)
                    else:
                        self.call(_DICT_OPTIONS[key], handle, name, item)
            elif key not in (*_DICT_OPTIONS, "overlays", "links"):
                self.call(f"tn_set_{key}", handle, value)
            elif key in _DICT_OPTIONS or isinstance(value, str | os.PathLike):
                raise ArgumentError(f"`{key}` takes a {'dict' if key in _DICT_OPTIONS else 'list'}")
        for overlay in options.get("overlays", ()):
            if isinstance(overlay, str):
                self.call("tn_add_overlay_text", handle, *place_text(overlay))
            else:
                self.call("tn_add_overlay", handle, overlay)
        for link in options.get("links", ()):
            self.call("tn_add_link", handle, link)
        return handle


def version() -> str:
    context = Context()
    return context.string(context.ask("tn_version"))


def targets() -> dict[str, str]:
    """The built-in targets, each with its summary."""
    context = Context()
    found = context.get_list("TnTargetInfo", "tn_list_targets", context.pointer)
    return {context.string(target.name): context.string(target.summary) for target in found}


@functools.cache
def valid_name(text: str) -> str:
    context = Context()
    return context.string(context.ask("tn_valid_name", context.pointer, text))


def suggest(word: object, choices: Iterable[str]) -> str:
    """The end of a message about an unknown word: "; did you mean `split`?", or else the choices."""
    context = Context()
    words = context.c_strings(choices)
    return context.string(context.ask("tn_suggest", context.pointer, str(word), words, len(words) - 1))


def choose(what: str, word: Any, choices: Iterable[str]) -> str:
    """`word`, if it is one of the choices."""
    choices = [*choices]
    if word not in choices:
        raise ArgumentError(f"unknown {what} `{word}`{suggest(word, choices)}")
    return str(word)


def quote(text: str) -> str:
    """As a string of .tn."""
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n") + '"'
