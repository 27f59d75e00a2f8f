"""What users stored with release 0.1.0 still opens, and gives the same answers.

Nothing in fixtures/0.1.0 is ever refreshed. Its archive holds what that release printed (MODEL.STAGE.TARGET.tn), copies
of its descriptions, and its tuning database. The float answers are ONNX Runtime's, and the quantised ones its own.
"""

import re
import shutil
import tarfile

import numpy as np
import pytest
from conftest import DIGITS, ROOT

FIXTURES = ROOT / "tests/fixtures/0.1.0"
with tarfile.open(FIXTURES / "stored.tar.xz") as archive:
    STORED = {member.name: archive.extractfile(member).read() for member in archive}
STAGES = [name for name in STORED if re.search(r"\.(graph|loops|scheduled|lowered)\.", name)]
DESCRIPTIONS = [name for name in STORED if name.startswith("copy-of-")]
DESCRIPTIONS += ["wren.tn", "wren_mocked.tn", "every_cpu_setting.tn", "every_board_setting.tn"]
TUNED = {"cortex-m4": DIGITS, "vta": DIGITS, "x86-64-v3": DIGITS, "cortex-m55": "float.onnx"}


@pytest.fixture(autouse=True)
def stored(tenon):
    shutil.copytree(FIXTURES, tenon.folder, dirs_exist_ok=True)
    for name, content in STORED.items():
        (tenon.folder / name).write_bytes(content)


def check(tenon, file, target, *options):
    """Runs it, and compares with the expected outputs of the model that it is a form of."""
    machine = "x86-64-v3" if target == "every_cpu_setting.tn" else target.removeprefix("copy-of-").removesuffix(".tn")
    if re.search(rf"(?m)^{machine} .*this machine lacks", tenon("targets").stdout):
        tenon("build", file, "--target", target, *options, "-o", "out")
        pytest.skip(f"it builds, but this machine cannot run {machine}")
    stem = DIGITS.with_suffix("") if file == DIGITS else tenon.folder / file.split(".")[0]
    inputs, expected = (np.load(f"{stem}.{kind}.npy")[:6] for kind in ["input", "expected"])
    result = tenon.run(file, [inputs], "--target", target, *options)
    assert (result.dtype, result.shape) == (expected.dtype, expected.shape)
    np.testing.assert_allclose(result, expected, rtol=0, atol=2e-5)


@pytest.mark.parametrize("name", STAGES)
def test_every_stage(tenon, name):
    check(tenon, name, "host" if ".graph." in name else name.split(".")[2])


@pytest.mark.parametrize("description", DESCRIPTIONS)
def test_descriptions(tenon, description):
    check(tenon, "quantized.graph.tn", description)


@pytest.mark.parametrize(
    ("description", "instruction"),
    [
        ("every_cpu_setting.tn", "pairs"),
        ("copy-of-cortex-m4.tn", "dot2x2_i16_i8"),
        ("copy-of-vta.tn", "fence"),
        ("copy-of-gemmini.tn", "fence"),
        ("wren.tn", "mac"),
    ],
)
def test_the_instructions_of_a_description_are_still_used(tenon, description, instruction):
    assert f" {instruction}(" in tenon("show", DIGITS, "--target", description, "--stage", "lowered").stdout


@pytest.mark.parametrize("target", ["c", "x86-64-v3", "cortex-m4"])
def test_schedules_and_a_replacement_for_imported_layers(tenon, target):
    check(tenon, DIGITS, target, "--with", "schedules.tn")


def test_schedules_for_imported_float_layers(tenon):
    check(tenon, "float.onnx", "x86-64-v3", "--with", "float_schedules.tn")


def schedules(text):
    return dict(re.findall(r"(?ms)^schedule (\w+) \{\n(.*?)^\}", text))


@pytest.mark.parametrize("target", TUNED)
def test_the_database_and_its_export_give_the_schedules_that_were_found(tenon, target):
    model, export = TUNED[target], f"export.{target}.tn"
    found = schedules((FIXTURES / export).read_text()).items()
    assert found
    for options in [["--db", "tuning.db"], ["--with", export]]:
        shown = tenon("show", model, "--target", target, *options)
        assert found <= schedules(shown.stdout).items() and not shown.stderr
    check(tenon, model, target, "--db", "tuning.db")
