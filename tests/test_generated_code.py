"""What `tenon build` writes, used as a programmer would use it."""

import ctypes
import json
import resource
import subprocess

import numpy as np
import pytest
from conftest import DIGITS, ROOT
from tflite_builder import Model

from scripts.tflite_writer import ModelWriter

STRICT = ["-Wall", "-Wextra", "-Werror"]
SQUARES = """
kernel squares(x: i32[64, 50]) -> (y: i32[64, 50]) { y[i, j] = x[i, j] * x[i, j] }
schedule squares { parallel(i) }
"""


def compile_strictly(tenon, name, compiler):
    flags = json.loads((tenon.folder / f"out/{name}.json").read_text())["compiler_flags"]
    tenon.tool(compiler, "-std=c99", "-O2", *STRICT, *flags, "-c", f"out/{name}.c", "-o", f"{name}.o")


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
@pytest.mark.parametrize("options", ["--target c", "--target host", "--threads 2"])
def test_compiles_without_warnings(tenon, compiler, options):
    tenon("build", DIGITS, "-o", "out", *options.split())
    compile_strictly(tenon, "digits", compiler)
    symbols = [line.split()[-2:] for line in tenon.tool("nm", "--defined-only", "digits.o").splitlines()]
    assert [name for kind, name in symbols if kind.isupper()] == ["digits_run"]
    assert "threads" in options or not [name for kind, name in symbols if kind in "bd"]


@pytest.mark.parametrize(("target", "compiler"), [("x86-64-v3", "clang"), ("cortex-m4", "arm-none-eabi-gcc")])
def test_padded_windows_and_ragged_tiles_compile_without_warnings(tenon, target, compiler):
    model = Model("int8")
    x = model.conv(model.input([2, 7, 9, 3]), [3, 1, 1, 3])
    y = model.dense(model.reshape(model.pool("AVERAGE_POOL_2D", x, (5, 4), (3, 3), "SAME"), [2, -1]), [7, 27])
    (tenon.folder / "net.tflite").write_bytes(model.bytes(y))
    tenon("build", "net.tflite", "-o", "out", "--target", target)
    compile_strictly(tenon, "net", compiler)


def test_a_tensor_may_be_called_index(tenon):
    text = "kernel f(x: f32[3], index: i32[4]) -> (y: f32[4]) { y[i] = x[index[i]] + f32(index(index[0])) }"
    x, index = np.float32([1, 10, 100]), np.int32([2, 0, 1, 1])
    printed = tenon("show", tenon.write("f.tn", text), "--stage", "lowered").stdout
    np.testing.assert_array_equal(tenon.run(tenon.write("g.tn", printed), [x, index]), x[index] + 2)


def test_description(tenon):
    tenon("build", DIGITS, "-o", "a/b", "--name", "net")
    assert sorted(contents(tenon.folder / "a/b")) == ["net.c", "net.h", "net.json"]
    description = json.loads((tenon.folder / "a/b/net.json").read_text())
    quantization = {"scales": [1 / 256], "zero_points": [-128]}
    assert description["outputs"] == [
        {"name": "scores", "dtype": "int8", "shape": [1, 10], "quantization": quantization}
    ]
    assert f"#define NET_WORKSPACE_SIZE {description['workspace_bytes']}\n" in (tenon.folder / "a/b/net.h").read_text()


def test_two_models_in_one_cpp_program(tenon):
    tenon("build", DIGITS, "-o", "out", "--name", "one", "--emit", "static")
    tenon("build", DIGITS, "-o", "out", "--name", "two", "--emit", "static", "--target", "c")
    program = """
    #include "out/one.h"
    #include "out/two.h"
    #include <cassert>
    #include <cstring>
    static_assert(ONE_OUTPUT0_ZERO_POINT == -128 && ONE_INPUT0_BYTES == 64, "");
    alignas(ONE_WORKSPACE_ALIGN) static char block[64 + ONE_WORKSPACE_SIZE + 64], other[TWO_WORKSPACE_SIZE];
    int main() {
        const int shape[ONE_INPUT0_RANK] = ONE_INPUT0_SHAPE;
        assert(shape[1] == 8 && ONE_OUTPUT0_SCALE == 1.0f / 256);
        int8_t image[65], a[11], b[10];
        for (int i = 0; i < 65; i++) image[i] = int8_t(i * 37);
        std::memset(block, 7, sizeof block);
        assert(one_run(image, a, block + 1) != 0 && one_run(image, a, nullptr) != 0);
        assert(one_run(image + 1, a + 1, block + 64) == 0 && two_run(image + 1, b, other) == 0);
        assert(std::memcmp(a + 1, b, 10) == 0);
        for (int i = 0; i < 64; i++)
            assert(block[i] == 7 && block[64 + ONE_WORKSPACE_SIZE + i] == 7 && image[i] == int8_t(i * 37));
    }
    """
    tenon.tool("c++", *STRICT, tenon.write("main.cc", program), "out/libone.a", "out/libtwo.a", "-o", "main")
    tenon.tool("./main")


def test_shared_library(tenon):
    tenon("build", tenon.write("squares.tn", SQUARES), "-o", "out", "--emit", "shared")
    x = np.arange(3200, dtype=np.int32)
    y = np.zeros_like(x)
    assert ctypes.CDLL(str(tenon.folder / "out/libsquares.so")).squares_run(x.ctypes, y.ctypes, None) == 0
    assert (y == x * x).all()


def test_names_of_any_spelling(tenon):
    names = ["mutable", "int", "a/b", "a:b", "9 é", "workspace", "*/ #error /* ??/", "errno", "M_RUN", "linux", "y1"]
    writer = ModelWriter(np.float32)
    tensors = [writer.tensor([2], name=name) for name in names]
    writer.inputs = [*tensors[:5], tensors[-1]]
    sums = [writer.call("ADD", [tensors[number], tensors[-1]], tensors[5 + number]) for number in range(5)]
    (tenon.folder / "3 odd-names.tflite").write_bytes(writer.bytes(*sums))
    tenon("build", "3 odd-names.tflite", "-o", "out")
    compile_strictly(tenon, "model_3_odd_names", "gcc")
    tenon.write("main.cc", '#include <cerrno>\n#include "out/model_3_odd_names.h"\n')
    tenon.tool("c++", *STRICT, "-fsyntax-only", "main.cc")
    description = json.loads((tenon.folder / "out/model_3_odd_names.json").read_text())
    assert [tensor["name"] for tensor in description["outputs"]] == names[5:-1]
    results = tenon.run("3 odd-names.tflite", [np.full(2, n, np.float32) for n in range(6)], "--name", "m", outputs=5)
    assert [result[0] for result in results] == [5, 6, 7, 8, 9]


@pytest.mark.parametrize(
    ("element", "values"),
    [
        ("i64", np.array([-(2**63), 2**63 - 1, 0])),
        ("u64", np.array([2**64 - 1, 1], np.uint64)),
        ("i32", np.array([-(2**31), 2**31 - 1], np.int32)),
        ("f32", np.array([1e-45, 3.4028235e38, -0.0, 16777216, 0.100000024], np.float32)),
        ("f32", np.array([np.inf, -np.inf, np.nan, 1], np.float32)),
        ("f64", np.array([5e-324, 0.1 + 0.2])),
        ("bool", np.array([True, False])),
        ("i16", np.arange(300_000).astype(np.int16)),
    ],
)
def test_constants_keep_every_bit(tenon, element, values):
    np.save(tenon.folder / "table.npy", values)
    table = f"{element}[{len(values)}]"
    source = f"""
    kernel pick(table: {table}, at: i32[{len(values)}]) -> (y: {table}) {{ y[i] = table[at[i]] }}
    graph net(at: i32[{len(values)}]) -> (y: {table}) {{
      const table = load("table.npy")
      y = pick(table, at)
    }}
    """
    at = np.arange(len(values), dtype=np.int32)
    result = tenon.run(tenon.write("net.tn", source), [at], env={"CFLAGS": " ".join(["-std=c99", *STRICT])})
    assert result.tobytes() == values.tobytes()


def test_same_bytes_from_any_folder(tenon):
    (tenon.folder / "digits.tflite").write_bytes(DIGITS.read_bytes())
    tenon("build", DIGITS, "-o", "first", "--target", "x86-64-v4")
    tenon("build", "digits.tflite", "-o", "second", "--target", "x86-64-v4", env={"LC_ALL": "de_DE.UTF-8"})
    assert contents(tenon.folder / "first") == contents(tenon.folder / "second")


def test_failed_build_leaves_earlier_output(tenon):
    tenon("build", tenon.write("squares.tn", SQUARES), "-o", "out", "--emit", "shared")
    before = contents(tenon.folder / "out")
    same_place = ["-o", "out", "--name", "squares"]
    tenon("build", tenon.write("broken.tn", SQUARES + "}"), *same_place, status=1)
    tenon("build", DIGITS, *same_place, "--emit", "shared", env={"CC": "false"}, status=1)
    full_disk = subprocess.run(
        [tenon.path, "build", DIGITS, *same_place],
        cwd=tenon.folder,
        capture_output=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096)),
    )
    assert full_disk.returncode == 1
    assert b"cannot write out/squares.c" in full_disk.stderr
    assert contents(tenon.folder / "out") == before


def test_earlier_builds_entry_points_do_not_stay_beside_a_new_model(tenon):
    tenon("build", DIGITS, "-o", "out", "--target", "cortex-m4 --executor=aot --unpacked-api=1")
    assert {"tvmgen_digits.c", "tvmgen_digits.h"} <= set(contents(tenon.folder / "out"))
    tenon("build", DIGITS, "-o", "out")
    assert not {"tvmgen_digits.c", "tvmgen_digits.h"} & set(contents(tenon.folder / "out"))
    own = tenon.write("out/tvmgen_digits.c", "int mine;")
    tenon("build", DIGITS, "-o", "out")
    assert own.read_text() == "int mine;"


def test_users_own_file_is_not_replaced(tenon):
    mine = tenon.write("squares.c", "int mine;\n")
    assert "will not replace" in tenon("build", tenon.write("squares.tn", SQUARES), "-o", ".", status=1).stderr
    assert mine.read_text() == "int mine;\n"


@pytest.mark.parametrize("threads_start", [True, False])
def test_thread_pool_under_stress(tenon, threads_start):
    tenon.write("squares.tn", SQUARES)
    refusal = {} if threads_start else {"CFLAGS": "-Dpthread_create=refuse_thread"}
    tenon("build", "squares.tn", "-o", "out", "--name", "pool", "--threads", "4", "--emit", "shared", env=refusal)
    compile_strictly(tenon, "pool", "gcc")
    tenon.tool("cc", "-O1", "-rdynamic", "-pthread", ROOT / "tests/programs/pool_stress.c", "-ldl", "-o", "stress")
    assert tenon.tool("./stress", "out/libpool.so") == "ok\n"


def test_demo(tenon):
    printed = tenon.tool(ROOT / "examples/digits/demo.sh", tenon.path, "demo")
    assert "360 of 360 results equal" in printed
    assert "workspace" in printed
