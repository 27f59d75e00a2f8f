"""An installed Tenon, as outside projects use it."""

import os
import re
import shutil
import tomllib

import numpy as np
import pytest
from conftest import ROOT

GRAPH = """kernel scale(x: i32[2], s: i32[2]) -> (y: i32[2]) { y[i] = x[i] * s[i] }
graph net(x: i32[2]) -> (y: i32[2]) { const s = load("the scales.npy")  y = scale(x, s) }"""
MAIN = """#include "net.h"
#include <stdio.h>
#include <tenon.h>
int main(void) {
    int32_t x[2] = {1, 2}, y[2];
    return net_run(x, y, NULL) || printf("%d %d %s", y[0], y[1], tn_version()) < 0;
}"""


@pytest.fixture
def prefix(tenon):
    tenon.tool("cmake", "--install", tenon.path.parent, "--prefix", "installed")
    return tenon.folder / "installed"


def configure(tenon, prefix, lines, *options):
    tenon.write("CMakeLists.txt", f"cmake_minimum_required(VERSION 3.20)\nproject(outside C)\n{lines}")
    tenon.tool("cmake", "-S", ".", "-B", "b", f"-DCMAKE_PREFIX_PATH={prefix}", *options)


def write_model(tenon, scales):
    path = tenon.folder / "the scales.npy"
    existed = path.exists()
    np.save(path, np.array(scales, np.int32))
    if existed:  # newer than what was built, on any file system's clock
        os.utime(path, (path.stat().st_mtime + 2,) * 2)
    else:
        tenon.write("net.tn", GRAPH)
        tenon.write("main.c", MAIN)


@pytest.mark.parametrize(("generator", "library"), [("Unix Makefiles", "library"), ("Ninja", "static_library")])
def test_a_cmake_project_builds_a_model_and_follows_its_constants(tenon, prefix, generator, library):
    write_model(tenon, [3, 4])
    lines = f"""find_package(tenon 0.1 REQUIRED)
        tenon_add_model(net net.tn --threads=2)
        add_executable(main main.c)
        target_link_libraries(main PRIVATE net tenon::{library})"""
    configure(tenon, prefix, lines, "-G", generator)
    tenon.tool("cmake", "--build", "b")
    assert tenon.tool("b/main").startswith("3 8 0.")
    assert not re.search("Configuring|Building", tenon.tool("cmake", "--build", "b"))
    write_model(tenon, [5, 6])
    tenon.tool("cmake", "--build", "b")
    assert tenon.tool("b/main").startswith("5 12 0.")


def test_firmware_cross_compiles_a_model_with_its_own_abi(tenon, prefix):
    shutil.copy(ROOT / "examples/digits/digits.tflite", tenon.folder)
    tenon.write("main.c", '#include "digits.h"\nint main(void) { return digits_run(0, 0, 0); }')
    options = [
        "-Werror=dev",
        "-DCMAKE_SYSTEM_NAME=Generic",
        "-DCMAKE_C_COMPILER=arm-none-eabi-gcc",
        "-DCMAKE_C_FLAGS=-mcpu=cortex-m7 -mfloat-abi=softfp --specs=nosys.specs",
    ]
    lines = """find_package(tenon REQUIRED)
        tenon_add_model(digits digits.tflite %s)
        add_executable(main main.c)
        target_link_libraries(main PRIVATE digits)"""
    with pytest.raises(AssertionError, match="when cross-compiling"):
        configure(tenon, prefix, lines % "", *options)
    configure(tenon, prefix, lines % "--target cortex-m4", *options)
    tenon.tool("cmake", "--build", "b")
    assert "smlad" in tenon.tool("arm-none-eabi-objdump", "-d", "b/main")


def test_a_model_for_an_accelerator_finds_its_headers(tenon, prefix):
    tenon.write(
        "k.tn",
        "kernel k(a: i8[16, 16], b: i8[16, 16]) -> (c: i32[16, 16]) {"
        "  c[i, j] = sum[r < 16](i32(a[i, r]) * i32(b[r, j])) }",
    )
    models = "".join(f"tenon_add_model({target} k.tn --target {target})\n" for target in ["vta", "gemmini"])
    configure(tenon, prefix, f"find_package(tenon REQUIRED)\n{models}")
    tenon.tool("cmake", "--build", "b")
    assert "VTASynchronize" in tenon.tool("nm", "--undefined-only", "b/tenon/vta.build/libvta.a")


def test_a_makefile_follows_the_files_that_were_read(tenon, prefix):
    write_model(tenon, [3, 4])
    tenon.write("Makefile", f"out/net.c:\n\t{prefix}/bin/tenon build net.tn -o out --depfile net.d\n-include net.d\n")
    assert "tenon build" in tenon.tool("make")
    assert "tenon build" not in tenon.tool("make")
    write_model(tenon, [5, 6])
    assert "tenon build" in tenon.tool("make")
    (tenon.folder / "the scales.npy").rename(tenon.folder / "moved.npy")
    tenon.write("net.tn", GRAPH.replace("the scales", "moved"))
    assert "tenon build" in tenon.tool("make")


@pytest.mark.parametrize("static", [False, True])
def test_pkg_config(tenon, prefix, static):
    (description,) = prefix.rglob("tenon.pc")
    flags = tenon.tool("pkg-config", "--cflags", "--libs", *["--static"] * static, description).split()
    folder = description.parent.parent
    source = ROOT / "examples/api/schedule.c"
    own_names = tenon.write("own.c", "int file_read, cx_create, embedded_files;")
    tenon.tool("cc", source, own_names, "-static" if static else f"-Wl,-rpath,{folder}", *flags)
    assert "It agrees with the interpreter" in tenon.tool("./a.out")


def test_a_missing_library_is_named_as_a_package(tenon):
    tenon.write("pkg-config", f'#!/bin/sh\ncase "$*" in *isl*) exit 1;; esac\nexec {shutil.which("pkg-config")} "$@"')
    (tenon.folder / "pkg-config").chmod(0o755)
    tenon.env["PATH"] = f"{tenon.folder}:{os.environ['PATH']}"
    with pytest.raises(AssertionError, match=r"sudo apt install libisl-dev\n"):
        tenon.tool("cmake", "-S", ROOT, "-B", "b")


def test_pip_names_every_package_that_the_build_needs():
    settings = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["scikit-build"]
    named = re.findall(r"[\w-]+", settings["messages"]["after-failure"].partition("apt install")[2])
    assert named == re.findall(r"(?m)^build +(\S+)", (ROOT / "scripts/require.sh").read_text())


def test_the_manual_has_every_option(tenon, prefix):
    page = (prefix / "share/man/man1/tenon.1").read_text().replace("\\-", "-")
    for command in ["build", "run", "verify", "bench", "show", "tune", "report", "targets"]:
        assert f".B tenon {command}" in page
        for line in tenon(command, "--help").stdout.splitlines():
            assert not line.startswith("  -") or page.count(f"\n.B {line.split('  ')[1]}\n") == 1


def test_completion(tenon, prefix):
    script = f"""source {prefix}/share/bash-completion/completions/tenon
        COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1)); _tenon "$1"; echo "${{COMPREPLY[*]}}" """
    expectations = {
        "ver": "verify",
        "run --inp": "--input",
        "run --target ho": "host",
        "show --stage lo": "loops lowered",
        "run some": "",
    }
    for line, expected in expectations.items():
        assert tenon.tool("bash", "-c", script, "bash", prefix / "bin/tenon", *line.split()).strip() == expected


def test_the_debian_package(tenon):
    tenon.tool("cpack", "--config", tenon.path.parent / "CPackConfig.cmake", "-D", "CPACK_DEBIAN_COMPRESSION_TYPE=gzip")
    (package,) = tenon.folder.glob("tenon_*.deb")
    depends = tenon.tool("dpkg-deb", "--field", package, "Depends")
    assert all(name in depends for name in ["libisl", "libjansson", "libsqlite3", "libprotobuf-c", "libarchive"])
    tenon.tool("dpkg-deb", "--extract", package, "root")
    for name in ["libtenon.so", "libtenon.a", "tenon.h", "tenon.pc", "tenon-config.cmake", "tenon.1"]:
        assert len(list((tenon.folder / "root/usr").rglob(name))) == 1
    assert tenon.tool("root/usr/bin/tenon", "--version") == tenon("--version").stdout
