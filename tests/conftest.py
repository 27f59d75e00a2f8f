"""Fixtures for the end-to-end tests, which drive the built command."""

import json
import os
import signal
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).resolve().parent.parent
DIGITS = ROOT / "examples/digits/digits.tflite"
SHARED = Path(os.environ.get("TENON_SHARED", ROOT.parent / "shared")).resolve()
COMMAND = Path(os.environ.get("TENON", ROOT / "build" / "tenon")).resolve()


def pytest_configure(config):
    """A shell starts a background job with Ctrl-C ignored, which Python and the command would then both respect."""
    signal.signal(signal.SIGINT, signal.default_int_handler)
    if not hasattr(config, "workerinput") and COMMAND.exists():
        precompile_intrinsics(ROOT / "build/precompiled")


def precompile_intrinsics(folder):
    """GCC would spend half a second of each compilation on <immintrin.h>. It passes over a form that does not suit."""
    forms = folder / "immintrin.h.gch"
    if not forms.exists():
        forms.mkdir(parents=True)
        subprocess.run([COMMAND, "build", DIGITS, "-o", folder / "digits"], check=True, capture_output=True)
        flags = json.loads((folder / "digits/digits.json").read_text())["compiler_flags"]
        # Naming the macro keeps the forms from builds with sanitizers, where they would crash GCC 12.
        (folder / "intrinsics.h").write_text("#ifndef __SANITIZE_ADDRESS__\n#include <immintrin.h>\n#endif\n")
        for name, more in {"plain": [], "shared": ["-fPIC"], "threaded": ["-pthread"]}.items():
            command = ["cc", "-O2", "-ffp-contract=off", *flags, *more, folder / "intrinsics.h", "-o", forms / name]
            subprocess.run(command, capture_output=True)  # other machines have no such header
    os.environ["CPATH"] = os.pathsep.join(filter(None, [os.environ.get("CPATH"), str(folder)]))


class Tenon:
    """The command, run in a test's own folder."""

    def __init__(self, folder, cache):
        self.path = COMMAND
        self.folder = folder
        self.env = {**os.environ, "TENON_CACHE_DIR": str(cache)}

    def __call__(self, *arguments, status=0, env=None):
        """Runs it and checks its exit status, unless `status` is None. The result has `stdout` and `stderr`."""
        return self._execute([self.path, *arguments], status, env)

    def tool(self, *words):
        """Runs another program, which must succeed, in the same folder. Returns what it printed."""
        return self._execute(words, 0, None).stdout

    def _execute(self, words, status, env):
        command = [*map(str, words)]
        environment = {**self.env, **(env or {})}
        result = subprocess.run(command, cwd=self.folder, env=environment, capture_output=True, text=True, timeout=600)
        assert status in (None, result.returncode), f"exit status {result.returncode}\n{result.stdout}{result.stderr}"
        return result

    def write(self, name, text):
        path = self.folder / name
        path.write_text(text)
        return path

    def write_bytes(self, name, content):
        path = self.folder / name
        path.write_bytes(content)
        return path

    def run(self, file, inputs, *options, outputs=1, env=None):
        """`tenon run` on a list of arrays. Returns the output, or a list if there are several."""
        folder = Path(tempfile.mkdtemp(dir=self.folder))
        arguments = []
        for number, array in enumerate(inputs):
            np.save(folder / f"input{number}.npy", array)
            arguments += ["--input", folder / f"input{number}.npy"]
        paths = [folder / f"output{number}.npy" for number in range(outputs)]
        for path in paths:
            arguments += ["--output", path]
        self("run", file, *arguments, *options, env=env)
        results = [np.load(path) for path in paths]
        return results[0] if outputs == 1 else results


@pytest.fixture
def tenon(tmp_path, tmp_path_factory):
    base = tmp_path_factory.getbasetemp()
    return Tenon(tmp_path, (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "cache")


@pytest.fixture(scope="session")
def shared():
    """The folder of outside models and cases, which is no part of the project."""
    if not SHARED.is_dir():
        stop = pytest.fail if os.environ.get("CI") else pytest.skip
        stop(f"no test data at {SHARED}; set TENON_SHARED to its folder")
    return SHARED
