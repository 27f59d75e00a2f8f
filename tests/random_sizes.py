"""Random ONNX graphs over two open sizes. Each is built once, and run at every pair of them under the sanitizers.

`python -m tests.random_sizes 0..500` prints a line for each seed.
"""

import itertools
import json
import random
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnxruntime

from tests.conftest import Tenon
from tests.onnx_builder import normal, save

UNWRITTEN = 0xA5

# For each case it reads the sizes, the bytes of each tensor and the inputs, and writes the status and the outputs.
DRIVER = """
#include "model.h"
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

int main(void)
{
    for (int64_t n[SIZES + TENSORS], *bytes = n + SIZES; fread(n, sizeof n, 1, stdin);) {
        void *t[TENSORS], *workspace;
        if (posix_memalign(&workspace, 64, MODEL_WORKSPACE_SIZE))
            return 1;
        memset(workspace, 0xff, MODEL_WORKSPACE_SIZE);
        for (int i = 0; i < TENSORS; i++) {
            t[i] = memset(malloc(bytes[i]), UNWRITTEN, bytes[i]);
            if (i < INPUTS && fread(t[i], 1, bytes[i], stdin) != (size_t)bytes[i])
                return 1;
        }
        int32_t status = model_run(ARGUMENTS, workspace);
        for (size_t i = 0; status == -3 && i < MODEL_WORKSPACE_SIZE; i++)
            if (((unsigned char *)workspace)[i] != 0xff)
                return 1;
        fwrite(&status, sizeof status, 1, stdout);
        for (int i = 0; i < TENSORS; i++) {
            fwrite(t[i], 1, i < INPUTS ? 0 : bytes[i], stdout);
            free(t[i]);
        }
        free(workspace);
    }
}
"""


def run_sanitized(tenon, path, options, cases):
    """A case is the sizes, the inputs, and arrays like the outputs. Gives the status and the outputs of each."""
    folder = Path(tempfile.mkdtemp(dir=tenon.folder))
    tenon("build", path, "--name", "model", "-o", folder, *options)
    facts = json.loads((folder / "model.json").read_text())
    sizes, inputs, outputs = (len(facts[key]) for key in ("sizes", "inputs", "outputs"))
    arguments = [*(f"t[{i}]" for i in range(inputs + outputs)), *(f"n[{i}]" for i in range(sizes))]
    macros = dict(
        SIZES=sizes, INPUTS=inputs, TENSORS=inputs + outputs, UNWRITTEN=UNWRITTEN, ARGUMENTS=",".join(arguments)
    )
    (folder / "driver.c").write_text(DRIVER)
    flags = ["-fsanitize=address,undefined", "-fno-sanitize-recover", "-pthread", *facts["compiler_flags"]]
    flags += [f"-D{name}={value}" for name, value in macros.items()]
    tenon.tool(
        "cc",
        "-Wall",
        "-Werror",
        "-Wno-memset-transposed-args",
        *flags,
        *folder.glob("*.c"),
        "-lm",
        "-o",
        folder / "driver",
    )
    sent = b"".join(
        np.array([*at, *(a.nbytes for a in (*given, *like))], np.int64).tobytes() + b"".join(a.tobytes() for a in given)
        for at, given, like in cases
    )
    ended = subprocess.run([folder / "driver"], input=sent, capture_output=True)
    assert not ended.returncode, ended.stderr.decode()[:2000]
    offset, results = 0, []
    for _, _, like in cases:
        arrays = []
        for array in (np.int32(0), *like):
            arrays.append(np.frombuffer(ended.stdout, array.dtype, array.size, offset).reshape(array.shape))
            offset += array.nbytes
        results.append((int(arrays[0]), arrays[1:]))
    return results


def check_at_sizes(tenon, path, options, inputs_by_sizes, refused=(), oracle=None):
    """Against ONNX Runtime, unless there is an `oracle`. The sizes in `refused` must write nothing."""
    if not oracle:
        settings = onnxruntime.SessionOptions()  # its optimiser gets some of these graphs wrong
        settings.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        session = onnxruntime.InferenceSession(path, settings)
        names = [port.name for port in session.get_inputs()]

        def oracle(*inputs):
            return session.run(None, dict(zip(names, inputs, strict=True)))

    cases = [(sizes, inputs, oracle(*inputs)) for sizes, inputs in inputs_by_sizes.items()]
    results = run_sanitized(tenon, path, options, [*cases, *((sizes, *cases[-1][1:]) for sizes in refused)])
    for (sizes, _, expected), (status, outputs) in zip(cases, results, strict=False):
        assert status == 0, sizes
        for ours, theirs in zip(outputs, expected, strict=True):
            largest = np.abs(theirs[np.isfinite(theirs)]).max(initial=1)
            np.testing.assert_allclose(ours, theirs, rtol=0, atol=3e-5 * largest, err_msg=f"at {sizes}")
    for status, outputs in results[len(cases) :]:
        assert status == -3 and all(set(output.tobytes()) <= {UNWRITTEN} for output in outputs)


class Drawing:
    """A chain of nodes. `shape` is that of its end, with None for an open size."""

    def __init__(self, rng, shape, may_be_empty):
        self.rng, self.shape, self.may_be_empty = rng, shape, may_be_empty
        self.x, self.nodes, self.constants = "x", [], {}

    def node(self, op, *inputs):
        names = [item if isinstance(item, str) else f"c{len(self.nodes)}_{i}" for i, item in enumerate(inputs)]
        self.constants |= {name: item for name, item in zip(names, inputs, strict=True) if name is not item}
        self.nodes.append(f"t{len(self.nodes)} = {op}({', '.join(names)})")
        return f"t{len(self.nodes) - 1}"

    def size(self, axis):
        return self.node("Gather", self.node("Shape", self.x), [axis])

    def transpose(self, axis):
        order = self.rng.sample(range(len(self.shape)), len(self.shape))
        self.shape = [self.shape[i] for i in order]
        return self.node(f"Transpose<perm={order}>", self.x)

    def merge(self, axis):
        if len(self.shape) < 3 or not axis:
            return self.node("Tanh", self.x)
        sizes, (a, b) = [*map(self.size, range(len(self.shape)))], self.shape[axis - 1 : axis + 1]
        sizes[axis - 1 : axis + 1] = [self.node("Mul", sizes[axis - 1], sizes[axis])]
        self.shape[axis - 1 : axis + 1] = [a and b and a * b]
        return self.node("Reshape<allowzero=1>", self.x, self.node("Concat<axis=0>", *sizes))

    def slice(self, axis):
        start, end, step = self.rng.choice([(1, 2**63 - 1, 1), (0, -1, 1), (0, 99, 2), (-1, -(2**63), -1), (-2, 99, 1)])
        size = self.shape[axis]
        if size and not range(size)[start:end:step]:
            return self.x
        self.shape[axis] = size and len(range(size)[start:end:step])
        self.may_be_empty |= not size
        return self.node("Slice", self.x, [start], [end], [axis], [step])

    def concat(self, axis):
        self.shape[axis] = self.shape[axis] and 2 * self.shape[axis]
        return self.node(f"Concat<axis={axis}>", self.x, self.node("Neg", self.x))

    def expand(self, axis):
        if len(self.shape) > 3:
            return self.node("Relu", self.x)
        shape = self.node("Concat<axis=0>", self.size(axis), [1] * len(self.shape))
        self.shape.insert(0, self.shape[axis])
        return self.node("Expand", self.x, shape)

    def pad(self, axis):
        pads = [self.rng.randint(0, 2), self.rng.randint(0, 2)]
        self.shape[axis] = self.shape[axis] and self.shape[axis] + sum(pads)
        return self.node("Pad", self.x, pads, np.float32(0.5), [axis])

    def reduce(self, axis):
        kind = self.rng.choice(["ReduceSum"] + ["ReduceMax", "ReduceMean"] * (not self.may_be_empty))
        reduced = self.node(kind, self.x, [axis])
        if self.rng.random() < 0.6:
            return self.node("Sub", self.x, reduced)
        self.shape[axis] = 1
        return reduced

    def along(self, axis):
        if self.rng.random() < 0.3:
            return self.node(f"CumSum<reverse={self.rng.randint(0, 1)}>", self.x, axis)
        return self.node(f"Softmax<axis={axis}>", self.node("Tanh", self.x))

    def positions(self, axis):
        steps = self.node("Range", 0, self.node("Squeeze", self.size(-1)), 1)
        scale = self.node("Cast<to=1>", self.node("Add", self.size(axis), [1]))
        return self.node("Add", self.x, self.node("Div", self.node("Cast<to=1>", steps), scale))

    def triangle(self, axis):
        return self.node(f"Trilu<upper={axis % 2}>", self.x)

    def dense(self, axis):
        if not self.shape[-1]:
            return self.transpose(axis)
        depth, self.shape[-1] = self.shape[-1], self.rng.choice([3, 16, 35])
        return self.node("MatMul", self.x, normal(depth, self.shape[-1]) / np.float32(depth**0.5))

    def window(self, axis):
        if self.may_be_empty or not self.shape[1] or len(self.shape) < 3:
            return self.transpose(axis)
        count, stride = len(self.shape) - 2, self.rng.randint(1, 2)
        settings = f"<kernel_shape={[3] * count}, strides={[stride] * count}, pads={[1] * 2 * count}>"
        self.shape[2:] = [size and (size - 1) // stride + 1 for size in self.shape[2:]]
        if axis == 0:
            return self.node(self.rng.choice(["MaxPool", "AveragePool"]) + settings, self.x)
        depth, self.shape[1] = self.shape[1], self.rng.choice([2, 16])
        return self.node("Conv" + settings, self.x, normal(self.shape[1], depth, *[3] * count) / np.float32(depth))

    def product(self, axis):
        rank, x = len(self.shape), self.node("Tanh", self.x)
        other = self.node(f"Transpose<perm={[*range(rank - 2), rank - 1, rank - 2]}>", x)
        scores = self.node("MatMul", x, other)
        if axis % 2:
            return self.node("MatMul", self.node("Softmax", scores), x)
        self.shape[-1] = self.shape[-2]
        return scores


STEPS = [step for name, step in vars(Drawing).items() if callable(step) and name not in ("__init__", "node", "size")]


def check_seed(tenon, seed):
    rng = random.Random(seed)
    ranges = {"N": range(rng.choice([0, 1, 3]), rng.choice([6, 20, 38])), "M": range(rng.randint(0, 1), 4)}
    declared = rng.sample(["N", "M", rng.choice([1, 5, 16, 24])], 3)
    shape = [None if size in ranges else size for size in declared]
    drawing = Drawing(rng, shape, any(0 in values for values in ranges.values()))
    for _ in range(rng.randint(2, 5)):
        drawing.x = rng.choice(STEPS)(drawing, rng.randrange(len(drawing.shape)))
    edges = f"(float[{','.join(map(str, declared))}] x) => (float[] y)"
    path = save(tenon, f"{edges} {{ {' '.join(drawing.nodes)} y = Identity({drawing.x}) }}", **drawing.constants)
    options = [f"--dim={name}={values[0]}..{values[-1]}" for name, values in ranges.items()]
    options += rng.choice([["--target", "c"], ["--target", "c"], [], ["--threads", "2"], ["--strict-fp"]])
    inputs = {
        (n, m): [normal(*({"N": n, "M": m}.get(size, size) for size in declared))]
        for n, m in itertools.product(*ranges.values())
    }
    outside = [(ranges["N"].start - 1, 1), (ranges["N"].stop, 1), (3, 4), (-(2**31), 2**31 - 1)]
    check_at_sizes(tenon, path, options, inputs, outside)


if __name__ == "__main__":
    failures = 0
    for seed in range(*map(int, sys.argv[1].split(".."))):
        with tempfile.TemporaryDirectory() as folder:
            try:
                check_seed(Tenon(Path(folder), Path(folder, "cache")), seed)
                print(seed, "ok", flush=True)
            except AssertionError as error:
                failures += 1
                print(seed, "failed:", str(error)[:1000], flush=True)
    sys.exit(failures > 0)
