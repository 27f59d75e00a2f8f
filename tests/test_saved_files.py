"""Files as people save them, failed downloads, and writing that fails."""

import json
import os
import re
import resource
import shutil
import signal
import subprocess
import time

import numpy as np
import onnx
import pytest
from conftest import DIGITS, ROOT
from onnx_builder import parse

KERNEL = """# Größe
kernel k(a: i8[16, 32], b: i8[32, 16]) -> (c: i32[16, 16]) {
    c[i, j] = sum[r < 32](i32(a[i, r]) * i32(b[r, j]))
}
"""
VTA = {"LOG_INP_WIDTH": 3, "LOG_WGT_WIDTH": 3, "LOG_ACC_WIDTH": 5, "LOG_BATCH": 0, "LOG_BLOCK": 5}
VTA |= {f"LOG_{name}_BUFF_SIZE": size for name, size in [("UOP", 15), ("INP", 15), ("WGT", 18), ("ACC", 17)]}

# The extension, the text, and the options that read the file.
TEXTS = {
    "kernel": (".tn", KERNEL, "{} --target c"),
    "overlay": (".tn", "schedule k {\n    io, ii = split(i, 4)\n    reorder(io, j, ii)\n}\n", "k.tn --with {}"),
    "script": (".py", (ROOT / "tests/fuzz/inputs/blocks.tvmscript").read_text(), "{} --target c"),
    "description": (".tn", (ROOT / "examples/accelerator/wren.tn").read_text(), "k.tn --target {}"),
    "json": (".json", json.dumps(VTA, indent=4), "k.tn --target vta:{}"),
    "header": (".h", (ROOT / "runtime/gemmini/include/gemmini_params.h").read_text(), "k.tn --target gemmini:{}"),
}
SAVINGS = {
    "CRLF and a mark": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "CR": lambda text: text.replace("\n", "\r").encode(),
    "UTF-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "big-endian UTF-16": lambda text: f"\ufeff{text}".encode("utf-16-be"),
    "Latin-1": lambda text: text.encode("latin-1"),
    "tabs": lambda text: text.replace("    ", "\t").replace(" (", "\t(").replace("#define ", "#define\t").encode(),
    "non-breaking spaces": lambda text: text.replace(" ", "\u00a0").encode(),
    "figure spaces": lambda text: text.replace(" ", "\u2007").encode(),
}
AWKWARD = 'Zoë\'s "new" $models, (1) #2'
STAND_INS = {
    "git lfs pull": b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n",
    "web page": b"\n\n<!doctype html>\n<title>404</title>",
    "failed download": b'<?xml version="1.0"?><Error><Code>AccessDenied</Code></Error>',
}


@pytest.fixture(autouse=True)
def kernel(tenon):
    tenon.write("k.tn", KERNEL)


def show(tenon, options, path, status=0):
    return tenon("show", *(word.format(path) for word in options.split()), status=status)


@pytest.mark.parametrize("kind", TEXTS)
def test_text_reads_the_same_however_it_is_saved(tenon, kind):
    extension, text, options = TEXTS[kind]
    path = tenon.folder / AWKWARD / f"FILE{extension.upper()}"
    path.parent.mkdir()

    def steps(file):
        return re.sub(r"(?m)^#.*", "", show(tenon, options, file).stdout)

    clean = steps(tenon.write(f"file{extension}", text))
    for name, saving in SAVINGS.items():
        path.write_bytes(saving(text))
        assert steps(path) == clean, name


def test_an_encoding_is_not_guessed(tenon):
    (tenon.folder / "k.tn").write_bytes(KERNEL.encode("utf-16-le"))
    assert "not a text file in UTF-8" in show(tenon, "{}", "k.tn", status=1).stderr


@pytest.mark.parametrize(("phrase", "content"), STAND_INS.items(), ids=STAND_INS)
def test_what_a_download_left_is_named(tenon, phrase, content):
    for extension, _, options in [*TEXTS.values(), (".ONNX", "", "{}"), (".npy", "", "k.tn --const a={}")]:
        (tenon.folder / f"file{extension}").write_bytes(content)
        assert phrase in show(tenon, options, f"file{extension}", status=1).stderr


@pytest.mark.parametrize("content", ['{\n  "message": "Gone"\n}', "Invalid username or password.", "\x1c", "'open"])
def test_any_other_text_in_place_of_a_model_is_named(tenon, content):
    assert "a download may have failed" in show(tenon, "{}", tenon.write("m.tflite", content), status=1).stderr


def test_an_empty_file_is_named(tenon):
    for name, options in [("m.onnx", "{}"), ("a.npz", "k.tn --const a={}"), ("a.bin", "k.tn --const a={}")]:
        assert "is empty" in show(tenon, options, tenon.write(name, ""), status=1).stderr
    assert "is empty" in show(tenon, "k.tn --with {}", tenon.write("o.tn", "")).stderr
    assert "unfinished download" in show(tenon, "{}", tenon.write("m.tflite", "\0" * 99), status=1).stderr


def onnx_model():
    return parse("(float[300] x) => (float[300] y) { y = Add(x, w) }", w=np.arange(300, dtype=np.float32))


def test_a_cut_off_onnx_model_says_so(tenon):
    content = onnx_model().SerializeToString()
    for length in [1, 2, *range(3, len(content) - 40, 97)]:
        (tenon.folder / "M.ONNX").write_bytes(content[:length])
        assert "cut off" in show(tenon, "{}", "M.ONNX", status=1).stderr, length


def test_external_data_that_was_not_fetched(tenon):
    onnx.save(onnx_model(), tenon.folder / "m.onnx", save_as_external_data=True, location="m.data")
    for phrase, content in [*STAND_INS.items(), ("cut off", b"\1" * 1000)]:
        (tenon.folder / "m.data").write_bytes(content)
        assert phrase in show(tenon, "{}", "m.onnx", status=1).stderr


@pytest.mark.parametrize("name", ["m.tflite", "m.onnx", "m.tn", "M.PY", "m"])
def test_a_model_is_known_under_any_extension(tenon, name):
    models = {"conv": DIGITS.read_bytes(), "add": onnx_model().SerializeToString(), "kernel k": KERNEL.encode()}
    for word, content in models.items():
        (tenon.folder / name).write_bytes(content)
        assert word in tenon("show", name, "--stage", "graph").stdout


@pytest.mark.parametrize("target", ["host", "cortex-m4"])
def test_every_path_may_be_awkward(tenon, target):
    folder = tenon.folder / AWKWARD
    folder.mkdir()
    size = 300000 if target == "host" else 8  # enough for a file of constants, which the assembler must find
    np.savez(folder / "é.npz", x=np.ones(size, np.int32), w=np.arange(size, dtype=np.int32))
    (folder / "Ä B.TN").write_text(f"""
        instr add(y: i32[4], a: i32[4], b: i32[4]) {{
          does {{ y[i] = a[i] + b[i] }}
          declare "void mine(int32_t *, const int32_t *, const int32_t *);"
          emit "mine({{y}}, {{a}}, {{b}});"
        }}
        kernel k(x: i32[N], w: i32[N]) -> (y: i32[N]) {{ y[i] = x[i] + w[i] }}
        schedule k {{ io, ii = split(i, 4)  tensorize(ii, add) }}
        graph g(x: i32[{size}]) -> (y: i32[{size}]) {{ const w = load("é.npz")  y = k(x, w) }}""")
    (folder / "MINE.C").write_text(
        "#include <stdint.h>\n"
        "void mine(int32_t *y, const int32_t *a, const int32_t *b) { for (int i = 0; i < 4; i++) y[i] = a[i] + b[i]; }"
    )
    options = ["--link", folder / "MINE.C", "--input", folder / "é.npz", "--output", folder / "Y.NPY"]
    places = {"TMPDIR": str(folder), "TENON_CACHE_DIR": str(folder)}
    tenon("run", folder / "Ä B.TN", "--target", target, *options, env=places)
    assert (np.load(folder / "Y.NPY") == np.arange(size) + 1).all()


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


WRITERS = [
    "build k.tn --target c -o out",
    "build k.tn --target c -o out --emit mlf",
    "run k.tn --target c --output out/c.npz",
    "report k.tn --target c --seconds 0 -o out/page.html",
    "tune k.tn --target c --db k.db --trials 1 --export out/best.tn",
]


@pytest.mark.parametrize("line", WRITERS)
def test_a_full_disk_keeps_the_earlier_output(tenon, line):
    """A limit on the size of files stands for the disk. It also strikes the temporary files and the cache."""
    out = tenon.folder / "out"
    out.mkdir()
    tenon(*line.split())
    before = snapshot(out)
    limit = max(map(len, before.values())) // 2
    result = subprocess.run(
        [tenon.path, *line.split()],
        cwd=tenon.folder,
        env=tenon.env,
        capture_output=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit)),
    )
    assert result.returncode == 1 and re.search(b"cannot|I/O", result.stderr), result.stderr
    assert snapshot(out) == before


def test_a_full_device_is_reported(tenon):
    assert "No space left" in tenon("run", "k.tn", "--target", "c", "--output", "/dev/full", status=1).stderr


@pytest.mark.parametrize("line", ["build k.tn --emit shared -o out", *WRITERS[2:4]])
def test_an_interrupt_leaves_the_output_and_the_cache_as_they_were(tenon, line):
    out, places = tenon.folder / "out", tenon.folder / "places"
    out.mkdir()
    places.mkdir()
    tenon("build", "k.tn", "-o", "out", "--target", "cortex-m0")
    for name in ["libk.so", "c.npz", "page.html"]:
        (out / name).touch()
    before = snapshot(out)
    tenon.write("slow-cc", "#!/bin/sh\ntouch started\nexec sleep 600\n").chmod(0o755)
    env = {**os.environ, "CC": "./slow-cc", "TMPDIR": str(places), "TENON_CACHE_DIR": str(places)}
    with subprocess.Popen([tenon.path, *line.split()], cwd=tenon.folder, env=env) as process:
        while not (tenon.folder / "started").exists() and process.poll() is None:
            time.sleep(0.01)
        process.terminate()
        assert process.wait(60) == -signal.SIGTERM
    assert snapshot(out) == before
    assert set(places.rglob("*")) <= {places / "programs"}


def test_a_cache_that_lost_files_is_filled_again(tenon):
    env = {"TENON_CACHE_DIR": str(tenon.folder / "cache")}
    first = tenon("run", "k.tn", "--target", "c", env=env).stdout
    (program,) = tenon.folder.glob("cache/programs/*/program")
    program.unlink()
    assert tenon("run", "k.tn", "--target", "c", env=env).stdout == first


def test_two_builds_can_share_a_folder(tenon):
    tenon("build", DIGITS, "-o", "out")
    alone = snapshot(tenon.folder / "out")
    shutil.rmtree(tenon.folder / "out")
    builds = [subprocess.Popen([tenon.path, "build", DIGITS, "-o", "out"], cwd=tenon.folder) for _ in range(2)]
    assert [build.wait() for build in builds] == [0, 0]
    assert snapshot(tenon.folder / "out") == alone
