"""Runs many built models as one program, because starting a compiler or QEMU costs more than a small model does.

All their tensors and workspaces lie in one array of random bytes. That is the input of a kernel whose one instruction
calls each model in turn, so `tenon run` does the compiling and the emulating. What comes back shows stray writes."""

import functools
import json
import re
import subprocess

import numpy as np

GAP_BYTES = 64
STATUS_BYTES = 4

KERNEL = """instr run_models(after: u8[{size}], before: u8[{size}]) {{
  does opaque {{ for i < {size} {{ after[i] = before[i] }} }}
  declare "void run_all(void *after, const void *before);"
  emit "run_all({{after}}, {{before}});"
}}
kernel batch(before: u8[{size}]) -> (after: u8[{size}]) {{ run_models(after[0], before[0]) }}
"""

DRIVER = """#include <string.h>
{includes}
void run_all(void *after, const void *before)
{{
    static _Alignas(64) uint8_t memory[{size}];
    int32_t status;
    memcpy(memory, before, sizeof memory);
{calls}
    memcpy(after, memory, sizeof memory);
}}
"""

# Clang has no C library of its own for these, so it borrows the headers that GCC finds.
CROSS_COMPILERS = {
    "cortex-m": ("arm-none-eabi", "arm-none-eabi-gcc"),
    "riscv32": ("riscv32-unknown-elf", "riscv64-unknown-elf-gcc --specs=picolibc.specs"),
    "riscv64": ("riscv64-unknown-elf", "riscv64-unknown-elf-gcc --specs=picolibc.specs"),
    "aarch64": ("aarch64-linux-gnu", "aarch64-linux-gnu-gcc"),
}


class Placement:
    """Where one model's memory lies. Nothing has more alignment than the model asks for."""

    def __init__(self, folder, inputs, start):
        self.folder, self.name, self.arrays = folder, folder.name, inputs
        self.facts = json.loads((folder / f"{self.name}.json").read_text())
        self.start = self.end = start
        self.writable, self.declarations = [], []
        self.status = self.reserve(STATUS_BYTES, 1)
        whole = {"name": None, "holds": "workspace"}
        whole |= {"bytes": self.facts["workspace_bytes"], "align": self.facts["workspace_align"]}
        pools = self.facts.get("pools", [])
        pools = pools if any(pool["holds"] == "workspace" for pool in pools) else [whole, *pools]
        self.pools = {p["name"]: self.reserve(p["bytes"], p["align"]) for p in pools if p["holds"] == "workspace"}
        self.arguments = []
        self.inputs = [self.place(tensor, writable=False) for tensor in self.facts["inputs"]]
        self.outputs = [self.place(tensor, writable=True) for tensor in self.facts["outputs"]]
        self.arguments += [self.pool_argument(pool) for pool in pools]

    def reserve(self, size, alignment, writable=True):
        start = -(-self.end // GAP_BYTES) * GAP_BYTES + GAP_BYTES + alignment
        self.end = start + size + GAP_BYTES
        if writable:
            self.writable.append(slice(start, start + size))
        return start

    def place(self, tensor, writable):
        element_bytes = np.dtype(tensor["dtype"]).itemsize
        size = element_bytes * int(np.prod(tensor["shape"]))
        if "offset" in tensor:
            start = self.pools[tensor.get("pool")] + tensor["offset"]
        else:
            start = self.reserve(size, element_bytes, writable)
            self.arguments.append(f"(void *)(memory + {start})")
        return slice(start, start + size)

    def pool_argument(self, pool):
        if pool["holds"] == "workspace":
            return f"memory + {self.pools[pool['name']]}"
        name = f"{self.name}_{pool['name']}"
        self.declarations.append(
            f"static _Alignas({pool['align']}) const uint8_t {name}[] = {{{name.upper()}_POOL_DATA}};"
        )
        return name

    def call(self):
        call = f"status = {self.name}_run({', '.join(self.arguments)});"
        return " ".join([*self.declarations, call, f"memcpy(memory + {self.status}, &status, sizeof status);"])

    def write_inputs(self, memory):
        for where, array in zip(self.inputs, self.arrays, strict=True):
            memory[where] = np.frombuffer(array.tobytes(), np.uint8)

    def read_outputs(self, memory):
        tensors = zip(self.outputs, self.facts["outputs"], strict=True)
        return [memory[where].copy().view(tensor["dtype"]).reshape(tensor["shape"]) for where, tensor in tensors]

    def complaint(self, before, after):
        if after[self.status : self.status + STATUS_BYTES].any():
            return "it returned an error"
        changed = before[self.start : self.end] != after[self.start : self.end]
        for where in self.writable:
            changed[where.start - self.start : where.stop - self.start] = False
        return f"it wrote to byte {self.start + changed.argmax()}, which is not its own" if changed.any() else None


def included(placement):
    """Its C, with the names at file scope made its own. So a header of intrinsics is parsed once for all models."""
    source = placement.folder / f"{placement.name}.c"
    text, names = source.read_text(), set()
    for line in re.findall(r"^(?:TENON_|__attribute__|static |typedef |enum |\} ).*", text, re.MULTILINE):
        line = re.sub(r"__attribute__\(\(.*?\)\)+|TENON_\w+\(.*?\)|/\*.*", "", line)
        names.update(re.findall(r"\b([A-Za-z]\w*) *[(\[=;,]", re.match(r"[^(\[]*.?", line)[0]))
    macros = set(re.findall(r"^#define (\w+)", text, re.MULTILINE))
    lines = [f"#define {name} {placement.name}_{name}" for name in sorted(names)]
    return "\n".join([*lines, f'#include "{source}"', *(f"#undef {name}" for name in sorted(names | macros)), ""])


@functools.cache
def cross_clang(target):
    """None if the target's own compiler will do."""
    if target.endswith("-v"):
        return None
    for prefix, (triple, gcc) in CROSS_COMPILERS.items():
        if target.startswith(prefix):
            rule = subprocess.check_output([*gcc.split(), "-M", "-xc", "-"], input="#include <string.h>\n", text=True)
            return ["clang", f"--target={triple}", "-isystem", re.search(r"(\S+)/string\.h", rule)[1]]
    return None


def run(shell, toolchain, placements, folder):
    """Returns the memory before the run and after it."""
    size = placements[-1].end
    before = np.random.default_rng(0).integers(0, 256, size, np.uint8)
    for placement in placements:
        placement.write_inputs(before)
    np.save(folder / "before.npy", before)
    (folder / "batch.tn").write_text(KERNEL.format(size=size))
    includes = "\n".join(f'#include "{each.folder}/{each.name}.h"' for each in placements)
    calls = "\n".join(f"    {placement.call()}" for placement in placements)
    (folder / "driver.c").write_text(DRIVER.format(includes=includes, calls=calls, size=size))
    models = placements[0].folder / f"{placements[0].name}.c"
    if len(placements) > 1:
        models = folder / "models.c"
        models.write_text("".join(map(included, placements)))

    clang = cross_clang(toolchain.target) if toolchain.compiler == "clang" else None
    if clang:  # GCC links it
        flags = ["-ffp-contract=off", *placements[0].facts["compiler_flags"], *toolchain.flags]
        shell.run(*clang, *flags, "-c", models, "-o", folder / "models.o")
        models = folder / "models.o"
    flags = " ".join(toolchain.flags + ["-pthread"] * any(each.facts["threads"] > 1 for each in placements))
    variables = {"CC": toolchain.compiler, "CFLAGS": flags, "CROSS_CFLAGS": flags, "TENON_CACHE_DIR": str(folder)}
    files = ["--link", models, "--link", folder / "driver.c", "--input", folder / "before.npy"]
    files += ["--output", folder / "after.npy"]
    shell.tenon("run", folder / "batch.tn", "--target", toolchain.target, *files, variables=variables)
    return before, np.load(folder / "after.npy")
