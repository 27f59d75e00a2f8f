"""The C compiler, the cache, and what becomes of faults in the user's own C."""

import os
import shutil
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

SCALE = """
instr scale8(out: i32[8], p: i32[8]) {
  does { for n < 8 { out[n] = p[n] * 3 } }
  declare "void scale(int32_t *, const int32_t *);"
  emit "scale({out}, {p});"
}
kernel bump(x: i32[16]) -> (y: i32[16]) { y[i] = x[i] + 1 }
kernel triple(x: i32[16]) -> (y: i32[16]) { y[i] = x[i] * 3 }
schedule triple {
  io, ii = split(i, 8)
  tensorize(ii, scale8)
}
graph net(x: i32[16]) -> (y: i32[16], bumped: i32[16]) {
  bumped = bump(x)
  y = triple(bumped)
}
"""
X = np.arange(16, dtype=np.int32)
HONEST = "out[n] = (int32_t)((uint32_t)p[n] * 3);"


def write_scale(tenon, body, preamble=""):
    tenon.write("net.tn", SCALE)
    function = f"void scale(int32_t *out, const int32_t *p) {{ for (int n = 0; n < 8; n++) {{ {body} }} }}"
    tenon.write("scale.c", f"#include <stdint.h>\n{preamble}\n{function}\n")


def factor(tenon, **env):
    return tenon.run("net.tn", [X], "--link", "scale.c", outputs=2, env=env)[0][0]


@pytest.fixture
def counted_cc(tenon):
    """An environment with a compiler that adds a line to `calls` each time, and with an empty cache."""
    script = tenon.write("my cc", f'#!/bin/sh\necho >> "{tenon.folder}/calls"\nexec cc "$@"\n')
    script.chmod(0o755)
    return {"CC": f'"{script}" -w', "TENON_CACHE_DIR": str(tenon.folder / "cache")}


def test_second_run_needs_no_compiler(tenon, counted_cc):
    write_scale(tenon, HONEST)
    assert factor(tenon, **counted_cc) == 3
    (tenon.folder / "calls").unlink()
    assert factor(tenon, **counted_cc) == 3
    tenon("bench", "net.tn", "--link", "scale.c", "--seconds", "0", env=counted_cc)
    assert not (tenon.folder / "calls").exists()


def test_cache_sees_every_change(tenon, counted_cc):
    write_scale(tenon, "out[n] = p[n] * FACTOR;", '#include "my factor.h"')
    tenon.write("my factor.h", "#define FACTOR 4\n")
    assert factor(tenon, **counted_cc) == 4
    tenon.write("my factor.h", "#ifndef FACTOR\n#define FACTOR 5\n#endif\n")
    assert factor(tenon, **counted_cc) == 5
    assert factor(tenon, **counted_cc, CFLAGS="-O1 '-DFACTOR=(3 + 3)'") == 6
    tenon.write("my cc", '#!/bin/sh\nexec cc -DFACTOR=7 "$@"\n')
    assert factor(tenon, **counted_cc) == 7
    write_scale(tenon, "out[n] = p[n] * 8;")
    assert factor(tenon, **counted_cc) == 8


@pytest.mark.parametrize("way", ["-isystem", "-I", "-idirafter", "@", "C_INCLUDE_PATH", "CPATH"])
def test_cache_sees_headers_change_and_shadow_one_another(tenon, way):
    write_scale(tenon, "out[n] = p[n] * FACTOR;", "#include <my/factor.h>")
    tenon.write("flags", "-Ifirst -Isecond")
    env = {way: "first:second"} if "PATH" in way else {"CFLAGS": "@flags" if way == "@" else f"{way}first {way} second"}
    for value, folder in enumerate(["second", "second", "first"], start=4):
        (tenon.folder / folder / "my").mkdir(parents=True, exist_ok=True)
        tenon.write(f"{folder}/my/factor.h", f"#define FACTOR {value}\n")
        assert factor(tenon, **env) == value


@pytest.mark.parametrize(
    "env", [{"CFLAGS": "-Lfirst -L second -lfactor"}, {"CFLAGS": "-lfactor", "LIBRARY_PATH": "first:second"}]
)
def test_cache_sees_libraries_change_and_shadow_one_another(tenon, env):
    write_scale(tenon, "out[n] = p[n] * factor;", "extern int factor;")
    for value, folder in enumerate(["second", "second", "first"], start=4):
        (tenon.folder / folder).mkdir(exist_ok=True)
        tenon.tool("cc", "-c", tenon.write("factor.c", f"int factor = {value};"))
        tenon.tool("ar", "rcs", f"{folder}/libfactor.a", "factor.o")
        assert factor(tenon, **env) == value


@pytest.mark.parametrize("part", ["program", ".", ".."])
@pytest.mark.parametrize("exposure", ["mode", "owner"])
def test_a_cached_program_that_others_could_change_is_not_run(tenon, counted_cc, part, exposure):
    if exposure == "owner" and os.geteuid() != 0:
        pytest.skip("only root can give a file away")
    write_scale(tenon, HONEST)
    factor(tenon, **counted_cc)
    (program,) = tenon.folder.glob("cache/programs/*/program")
    program.write_text("#!/bin/sh\nexit 1\n")
    if exposure == "owner":
        os.chown(program.parent / part, 65534, -1)
    else:
        os.chmod(program.parent / part, 0o770)
    assert factor(tenon, **counted_cc) == 3


def test_processes_share_the_cache(tenon, counted_cc):
    write_scale(tenon, HONEST)
    with ThreadPoolExecutor() as pool:
        assert list(pool.map(lambda _: factor(tenon, **counted_cc), range(4))) == [3] * 4
    assert len(list((tenon.folder / "cache/programs").iterdir())) == 2  # one program, and its list of headers


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can run as another user")
def test_users_share_the_cache(tenon):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        shutil.copy(tenon.path, folder / "tenon")
        (folder / "k.tn").write_text("kernel k(x: i32[4]) -> (y: i32[4]) { y[i] = x[i] }")
        for path in [folder, *folder.iterdir()]:
            path.chmod(0o1777)
        env = {**os.environ, "TENON_CACHE_DIR": name, "TMPDIR": name}
        runs = [
            subprocess.check_output(["./tenon", "run", "k.tn"], cwd=name, env=env, user=user) for user in (0, 65534)
        ]
        assert len(list(folder.glob("programs*/*/program"))) == 2
    assert runs[0] == runs[1]


@pytest.mark.parametrize("above", [".", "a", "a/b"])
def test_nothing_is_cached_where_another_user_could_swap_it(tenon, above):
    write_scale(tenon, HONEST)
    cache = tenon.folder / "open/a/b"
    cache.mkdir(parents=True)
    (tenon.folder / "open" / above).chmod(0o777)
    assert (
        "nothing is cached" in tenon("run", "net.tn", "--link", "scale.c", env={"TENON_CACHE_DIR": str(cache)}).stderr
    )
    assert not os.listdir(cache)


def test_cache_drops_only_its_own_old_entries(tenon, counted_cc):
    write_scale(tenon, HONEST)
    old, other = (tenon.folder / "cache/programs" / name for name in ["tenon-" + "0a" * 32, "tenon-notes"])
    old.parent.mkdir(0o700, parents=True)
    for folder in old, other:
        folder.mkdir()
        os.utime(folder, (0, 0))
    factor(tenon, **counted_cc)
    assert (old.exists(), other.exists()) == (False, True)


def test_runs_without_a_place_for_the_cache(tenon):
    write_scale(tenon, HONEST)
    (tenon.folder / "tmp").mkdir()
    home, temporary = str(tenon.folder / "net.tn"), str(tenon.folder / "tmp")
    assert factor(tenon, TENON_CACHE_DIR="", XDG_CACHE_HOME="", HOME=home, TMPDIR=temporary) == 3
    assert not os.listdir(temporary)


def test_flags_reach_no_shell(tenon):
    write_scale(tenon, HONEST)
    assert factor(tenon, CFLAGS="'-DA=$(touch made)' -DB=;") == 3
    assert not (tenon.folder / "made").exists()


def test_compiler_trouble_is_explained(tenon):
    write_scale(tenon, "out[n] = mistake;")
    link = ["--link", "scale.c"]
    assert "C compiler `no-such-cc`" in tenon("run", "net.tn", *link, env={"CC": "no-such-cc"}, status=1).stderr
    assert "with --link" in tenon("run", "net.tn", status=1).stderr
    assert "absent.c" in tenon("run", "net.tn", "--link", "absent.c", status=1).stderr
    assert "mistake" in tenon("run", "net.tn", *link, status=1).stderr


@pytest.mark.parametrize(
    ("body", "message"),
    [("abort();", "ended by signal 6"), ("exit(3);", "exited with status 3"), ("exit(0);", "before it had given")],
)
def test_a_model_that_stops_is_reported(tenon, body, message):
    write_scale(tenon, body, "#include <stdlib.h>")
    assert message in tenon("run", "net.tn", "--link", "scale.c", status=1).stderr


def test_sanitizer_sees_an_overrun(tenon):
    write_scale(tenon, "out[n + 1] = p[n];")
    result = tenon("run", "net.tn", "--link", "scale.c", env={"CFLAGS": "-fsanitize=address,undefined"}, status=1)
    assert "heap-buffer-overflow" in result.stderr


def test_verify_names_the_kernel_and_the_element(tenon):
    write_scale(tenon, HONEST)
    assert tenon("verify", "net.tn", "--link", "scale.c").stdout.startswith("ok: 2 kernels agree")

    # Wrong on one value alone, which a test of the instruction by itself does not meet.
    write_scale(tenon, HONEST + "out[n] += p[n] == 123456790;")
    np.save(tenon.folder / "x.npy", np.stack([X, np.where(X == 11, 123456789, X)]))
    message = tenon("verify", "net.tn", "--link", "scale.c", "--input", "x.npy", status=1).stderr
    assert "differs from its definition in case 1: y[11] is 370370371, but should be 370370370" in message
    assert "`bump" not in message


@pytest.mark.parametrize("options", [[], ["--strict-fp"]])
def test_verify_accepts_long_float_sums(tenon, options):
    tenon.write("dot.tn", "kernel dot(a: f32[50000], b: f32[50000]) -> (c: f32) { c = sum[k < 50000](a[k] * b[k]) }")
    assert tenon("verify", "dot.tn", "--cases", "8", *options).stdout.startswith("ok")


def test_target_for_another_machine_builds_but_does_not_run(tenon):
    tenon.write("k.tn", "kernel k(x: i32[4]) -> (y: i32[4]) { y[i] = x[i] }")
    tenon.write("other.tn", 'target "other" { extends "c" architecture "pdp11" }')
    tenon("build", "k.tn", "-o", "out", "--target", "other.tn")
    assert "lacks pdp11" in tenon("run", "k.tn", "--target", "other.tn", status=1).stderr
