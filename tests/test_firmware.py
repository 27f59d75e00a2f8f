"""What a firmware project gets: freestanding C, sections, pools, and the files of its build system."""

import json
import re

import numpy as np
import pytest
from conftest import DIGITS
from tflite_builder import assert_same, residual_network

STRICT = ["-std=c99", "-O2", "-Wall", "-Wextra", "-Werror"]
ARM_TARGETS = ["cortex-m0", "cortex-m4", "cortex-m55"]


def description(tenon, name, folder="out"):
    return json.loads((tenon.folder / folder / f"{name}.json").read_text())


@pytest.fixture
def net(tenon):
    """Writes net.tflite, and gives inputs for it."""
    model, y = residual_network("int8")
    (tenon.folder / "net.tflite").write_bytes(model.bytes(model.softmax(y)))
    return model.random_inputs()


def arm_clang(tenon):
    """Clang has no C library of its own for a bare CPU, so it borrows the headers that GCC finds."""
    tenon.write("probe.c", "#include <string.h>\n")
    folder = re.search(r"(\S+)/string\.h", tenon.tool("arm-none-eabi-gcc", "-M", "probe.c"))[1]
    return ["clang", "--target=arm-none-eabi", "-isystem", folder]


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
@pytest.mark.parametrize("target", ARM_TARGETS)
def test_int8_code_is_freestanding_and_keeps_its_stack_bound(tenon, net, target, compiler):
    tenon("build", "net.tflite", "-o", "out", "--target", target)
    facts = description(tenon, "net")
    command = arm_clang(tenon) if compiler == "clang" else ["arm-none-eabi-gcc"]
    tenon.tool(*command, *STRICT, *facts["compiler_flags"], "-fstack-usage", "-c", "out/net.c")

    symbols = [line.split()[-2:] for line in tenon.tool("arm-none-eabi-nm", "net.o").splitlines()]
    needed = [name for kind, name in symbols if kind == "U"]
    assert [name for name in needed if not re.fullmatch(r"mem(cpy|move|set)|__aeabi_\w+|__clzsi2", name)] == []
    assert [name for kind, name in symbols if kind not in "Utr"] == ["net_run"]

    frames = [line.split("\t") for line in (tenon.folder / "net.su").read_text().splitlines()]
    assert {kind for _, _, kind in frames} == {"static"}
    entry = sum(int(size) for name, size, _ in frames if name.endswith(":net_run"))
    assert entry + max(int(size) for _, size, _ in frames) <= facts["stack_bytes"] <= 2048
    assert f"#define NET_STACK_SIZE {facts['stack_bytes']} " in (tenon.folder / "out/net.h").read_text()


@pytest.mark.parametrize("target", [*ARM_TARGETS, "riscv32", "riscv64"])
@pytest.mark.parametrize("dtype", ["int8", "float32"])
def test_measured_stack_is_within_the_bound(tenon, dtype, target):
    model, y = residual_network(dtype)
    (tenon.folder / "net.tflite").write_bytes(model.bytes(model.softmax(y)))
    tenon("build", "net.tflite", "-o", "out", "--target", target)
    report = json.loads(tenon("bench", "net.tflite", "--target", target, "--json", "--seconds", "0").stdout)
    assert 0 < report["stack_bytes"] <= description(tenon, "net")["stack_bytes"]
    assert report["static_data_bytes"] == 0


def test_two_models_link_into_one_image_from_cpp(tenon, net):
    tenon(
        "build", "net.tflite", "-o", "out", "--target", "cortex-m4", "--emit", "static", "--workspace-section", ".fast"
    )
    tenon("build", DIGITS, "-o", "out", "--target", "cortex-m4", "--emit", "static", "--constant-section", ".external")
    tenon.write(
        "main.cpp",
        """#include "out/net.h"
        #include "out/digits.h"
        alignas(DIGITS_WORKSPACE_ALIGN) static uint8_t workspace[DIGITS_WORKSPACE_SIZE];
        static int8_t x[999], y[99];
        int main() { return net_run(x, y, net_workspace) + digits_run(x, y, workspace); }""",
    )
    flags = [*description(tenon, "net")["compiler_flags"], *STRICT[1:], "--specs=nosys.specs"]
    tenon.tool("arm-none-eabi-gcc", *flags, "-fno-exceptions", "main.cpp", "-Lout", "-lnet", "-ldigits", "-o", "image")
    sizes = dict(line.split()[:2] for line in tenon.tool("arm-none-eabi-size", "-A", "image").splitlines() if line)
    assert int(sizes[".fast"]) == description(tenon, "net")["workspace_bytes"]
    assert int(sizes[".external"]) == pytest.approx(description(tenon, "digits")["constant_bytes"], abs=200)


@pytest.mark.parametrize("target", [*ARM_TARGETS, "riscv32", "aarch64"])
def test_same_bytes_from_any_folder_and_locale(tenon, net, target):
    options = ["--target", target, "--emit", "mlf", "--project", "cmake"]
    tenon("build", "net.tflite", "-o", "first", *options)
    tenon("build", tenon.folder / "net.tflite", "-o", "a/b", *options, env={"LC_ALL": "tr_TR.UTF-8", "TZ": "UTC-9"})
    first, second = (
        {path.name: path.read_bytes() for path in (tenon.folder / at).iterdir()} for at in ("first", "a/b")
    )
    assert first == second


POOLS = ["--pool", "fast=400", "--pool", "slow", "--constant-pool", "tcm=700"]


@pytest.mark.parametrize("options", [[], ["--io-in-workspace"]])
@pytest.mark.parametrize("target", ["host", "cortex-m4"])
def test_pools_keep_the_answer(tenon, net, target, options):
    expected = tenon.run("net.tflite", net, "--target", "c")
    assert_same(tenon.run("net.tflite", net, "--target", target, *POOLS, *options), expected)


def test_pools_are_separate_blocks_of_the_stated_sizes(tenon, net):
    expected = tenon.run("net.tflite", net, "--target", "c")
    tenon("build", "net.tflite", "-o", "out", "--target", "c", *POOLS)
    pools = {pool["name"]: pool["bytes"] for pool in description(tenon, "net")["pools"]}
    assert 0 < pools["fast"] <= 400 and 0 < pools["tcm"] <= 700 and pools["slow"] > 0
    tenon.write(
        "main.c",
        f"""#include "out/net.h"
        #include <stdio.h>
        _Alignas(NET_FAST_POOL_ALIGN) static char fast[NET_FAST_POOL_SIZE];
        _Alignas(NET_SLOW_POOL_ALIGN) static char slow[NET_SLOW_POOL_SIZE];
        _Alignas(NET_TCM_POOL_ALIGN) static const uint8_t tcm[NET_TCM_POOL_SIZE] = {{NET_TCM_POOL_DATA}};
        int8_t x[] = {{{", ".join(map(str, net[0].flat))}}}, y[NET_OUTPUT0_ELEMENTS];
        int main(void) {{
            if (net_run(x, y, fast, slow + 1, tcm) != -1 || net_run(x, y, fast, slow, 0) != -1) return 1;
            if (net_run(x, y, fast, slow, tcm)) return 2;
            for (int i = 0; i < NET_OUTPUT0_ELEMENTS; i++) printf("%d ", y[i]);
        }}""",
    )
    tenon.tool("cc", "-fsanitize=address", "-Wall", "-Werror", "main.c", "out/net.c", "-o", "app")
    np.testing.assert_array_equal([int(word) for word in tenon.tool("./app").split()], expected.flat)


@pytest.mark.parametrize(
    ("options", "status", "phrase"),
    [
        ("--pool fast=16 --pool slow=32", 1, "the last, `slow`, has 32 bytes and needs"),
        ("--pool fast --pool slow", 2, "would leave nothing for `slow`"),
        ("--pool a=9 --constant-pool A", 2, "given twice"),
        ("--pool a=0", 2, "could hold nothing"),
        ("--pool a=-4", 2, "cannot have -4 bytes"),
        ("--pool a-b=4", 2, "cannot be a pool's name"),
        ("--pool a --workspace-section .x", 1, "leave out --workspace-section"),
        ('--constant-section a")', 2, "cannot be a section's name"),
        ("--constant-section .x --workspace-section .x", 2, "cannot share"),
        ("--project make", 2, "did you mean `cmake`"),
    ],
)
def test_refusals(tenon, options, status, phrase):
    assert phrase in tenon("build", DIGITS, "-o", "out", *options.split(), status=status).stderr
    assert not (tenon.folder / "out").exists()


def test_cmake_project_is_a_library_of_the_users_project(tenon):
    tenon("build", DIGITS, "-o", "digits", "--project", "cmake")
    tenon.write("main.c", '#include "digits.h"\nint main(void) { return digits_run(0, 0, 0) != -1; }\n')
    tenon.write(
        "CMakeLists.txt",
        "cmake_minimum_required(VERSION 3.13)\nproject(app C)\nadd_subdirectory(digits)\n"
        "add_executable(app main.c)\ntarget_link_libraries(app PRIVATE digits)\n",
    )
    tenon.tool("cmake", "-S", ".", "-B", "build")
    tenon.tool("cmake", "--build", "build")
    tenon.tool("build/app")
    assert "will not replace" in tenon("build", DIGITS, "-o", ".", "--project", "cmake", status=1).stderr


@pytest.mark.parametrize(("flags", "cpu"), [("", "v7E-M"), ("-mcpu=cortex-m33", "v8-M.mainline")])
def test_cmake_project_cross_compiles_with_the_firmwares_flags(tenon, flags, cpu):
    tenon("build", DIGITS, "-o", "out", "--project", "cmake", "--target", "cortex-m4")
    settings = ["-DCMAKE_SYSTEM_NAME=Generic", "-DCMAKE_C_COMPILER=arm-none-eabi-gcc", f"-DCMAKE_C_FLAGS={flags}"]
    tenon.tool("cmake", "-S", "out", "-B", "build", *settings)
    tenon.tool("cmake", "--build", "build")
    assert f"Tag_CPU_arch: {cpu}" in tenon.tool("arm-none-eabi-readelf", "-A", "build/libdigits.a")


@pytest.mark.parametrize(
    ("kind", "file", "line"),
    [
        ("zephyr", "zephyr/module.yml", "name: tenon_digits"),
        ("zephyr", "CMakeLists.txt", "  zephyr_library_sources(digits.c)"),
        ("zephyr", "Kconfig", "config TENON_DIGITS"),
        ("arduino", "library.properties", "includes=digits.h"),
    ],
)
def test_other_projects_name_the_model(tenon, kind, file, line):
    for _ in range(2):
        tenon("build", DIGITS, "-o", "out", "--project", kind, "--target", "cortex-m0")
    assert line in (tenon.folder / "out" / file).read_text().splitlines()
