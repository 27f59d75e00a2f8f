"""Inputs, outputs and constants as `.npy`, `.npz` and raw bytes."""

import io
import zipfile

import numpy as np
import pytest
from onnx_builder import save

SUBTRACT = """
kernel subtract(a: i32[2, 3], b: i32[2, 3]) -> (difference: i32[2, 3], total: i32) {
  difference[i, j] = a[i, j] - b[i, j]
  total = sum[r < 2, c < 3](a[r, c])
}
"""
A = np.arange(6, dtype=np.int32).reshape(2, 3) * 1000
B = np.arange(6, dtype=np.int32).reshape(2, 3)


@pytest.fixture(autouse=True)
def in_folder(tenon, monkeypatch):
    monkeypatch.chdir(tenon.folder)
    tenon.write("k.tn", SUBTRACT)
    np.save("a.npy", A)
    np.save("b.npy", B)


def check_difference(tenon, *inputs, expected=A - B):
    result = tenon("run", "k.tn", "--input", *inputs, "--output", "difference=d.npy")
    np.testing.assert_array_equal(np.load("d.npy"), expected, strict=True)
    return result


def refusal(tenon, *inputs):
    return tenon("run", "k.tn", "--input", *inputs, status=1).stderr


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
@pytest.mark.parametrize("array", [np.asfortranarray(A), A.astype(">i4"), np.asfortranarray(A.astype(">i4"))])
def test_any_order_of_elements_and_bytes(tenon, array, version):
    with open("A.NPY", "wb") as file:
        np.lib.format.write_array(file, array, version)
    check_difference(tenon, "A.NPY", "b.npy")


@pytest.mark.parametrize("savez", [np.savez, np.savez_compressed])
def test_an_archive_gives_inputs_by_name_or_in_order(tenon, savez):
    savez("named.npz", labels=np.array(["unread", None]), b=B, a=np.asfortranarray(A))
    check_difference(tenon, "named.npz")
    check_difference(tenon, "named.npz", "b=a.npy", expected=A - A)
    savez("unnamed.npz", A, B)
    check_difference(tenon, "unnamed.npz")
    savez("one.npz", anything=B)
    check_difference(tenon, "a.npy", "one.npz")
    (tenon.folder / "one.npz").rename("misnamed.npy")
    check_difference(tenon, "a.npy", "misnamed.npy")


@pytest.mark.parametrize(
    ("arrays", "inputs", "message"),
    [
        ({"a": A}, ["x.npz"], "x.npz has no array named `b`"),
        ({"a": A, "bb": B}, ["x.npz"], "the choices are a, bb"),
        ({"anything": A}, ["x.npz"], "has no array named `a`"),
        ({"b": B}, ["x.npz", "a.npy"], "has no array named `a`"),
        ({"arr_0": A, "arr_1": B, "arr_2": B}, ["x.npz"], "has no array named `a`"),
        ({"a": A, "b": B.T}, ["x.npz"], "but `b` in x.npz holds i32[3, 2]"),
        ({}, ["x.npz"], "without arrays"),
    ],
)
def test_an_archive_is_never_guessed_at(tenon, arrays, inputs, message):
    np.savez("x.npz", **arrays)
    assert message in refusal(tenon, *inputs)


@pytest.mark.parametrize("savez", [np.savez, np.savez_compressed])
def test_a_damaged_archive_is_refused_or_right(tenon, savez):
    savez("x.npz", a=A, b=B)
    whole = (tenon.folder / "x.npz").read_bytes()
    for length in range(8, len(whole), 37):
        (tenon.folder / "x.npz").write_bytes(whole[:length])
        assert "cut off" in refusal(tenon, "x.npz")
    right = tenon("run", "k.tn", "--input", "a.npy", "b.npy").stdout
    for position in range(0, len(whole), 11):
        (tenon.folder / "x.npz").write_bytes(whole[:position] + b"\xff" + whole[position + 1 :])
        result = tenon("run", "k.tn", "--input", "x.npz", status=None)
        assert (result.returncode, result.stdout) in [(0, right), (1, "")]


def test_an_archive_may_be_compressed_otherwise_and_have_any_names(tenon):
    with zipfile.ZipFile("x.npz", "w", zipfile.ZIP_BZIP2) as archive:
        archive.write("b.npy", "größe.npy")
        archive.write("a.npy")
    check_difference(tenon, "x.npz", "b.npy")
    assert "größe" in refusal(tenon, "x.npz")


def test_outputs_go_into_one_archive_or_raw(tenon):
    tenon("run", "k.tn", "--input", "a.npy", "b.npy", "--output", "all.npz")
    with np.load("all.npz") as outputs:
        assert outputs.zip.testzip() is None and list(outputs) == ["difference", "total"]
        np.testing.assert_array_equal(outputs["difference"], A - B, strict=True)
        assert outputs["total"] == A.sum()
    tenon("run", "k.tn", "--input", "a.npy", "b.npy", "--output", "d.npz", "t.BIN")
    assert np.fromfile("t.BIN", "<i4").tolist() == [A.sum()]
    check_difference(tenon, "d.npz", "b.npy", expected=A - 2 * B)


def test_raw_bytes_take_the_type_and_shape_of_their_input(tenon):
    A.tofile("a.bin")
    B.tofile("b.RAW")
    assert check_difference(tenon, "a.bin", "b.RAW").stderr == ""
    np.stack([A, 2 * A]).tofile("a.bin")
    assert "if it holds that many cases, add --cases 2" in refusal(tenon, "a.bin", "b.npy")
    assert "add --cases 2" in refusal(tenon, "a.bin", "b.npy", "--cases", 3)
    check_difference(tenon, "a.bin", "b.RAW", "--cases", 2, expected=[A - B, 2 * A - B])
    assert "no input holds that many" in refusal(tenon, "a.npy", "b.RAW", "--cases", 2)
    (tenon.folder / "a.npy").rename("a.bin")
    check_difference(tenon, "a.bin", "b.npy")
    A.astype(np.int8).tofile("a.bin")
    assert "has 6 bytes, but `a` is i32[2, 3], which takes 24" in refusal(tenon, "a.bin", "b.npy")
    A.tofile("a.dat")
    assert "name raw elements *.bin" in refusal(tenon, "a.dat", "b.npy")


@pytest.mark.parametrize("file", ["weights.npz", "b.bin"])
def test_constants_come_from_the_same_files(tenon, file):
    np.savez_compressed("weights.npz", other=A, b=B)
    B.tofile("b.bin")
    check_difference(tenon, "a.npy", "--const", f"b={file}")
    model = save(tenon, "(int32[2, 3] a, int32[2, 3] b) => (int32[2, 3] y) { y = Sub(a, b) }")
    assert (tenon.run(model, [A], "--const", f"b={file}") == A - B).all()
    graph = f'graph g(a: i32[2, 3]) -> (d: i32[2, 3]) {{ const b: i32[2, 3] = load("{file}")  d, t = subtract(a, b) }}'
    assert (tenon.run(tenon.write("g.tn", SUBTRACT + graph), [A]) == A - B).all()
    tenon("build", "g.tn", "-o", "out", "--depfile", "g.d")
    assert file in (tenon.folder / "g.d").read_text()


def test_a_cut_off_array_says_so(tenon):
    stream = io.BytesIO()
    np.save(stream, A)
    for length in [9, 50, 130]:
        (tenon.folder / "a.npy").write_bytes(stream.getvalue()[:length])
        assert "cut off" in refusal(tenon, "a.npy", "b.npy")


def test_float16_is_read_drawn_and_printed_as_numbers(tenon):
    model = save(tenon, "(float16[2] x) => (float16[2] y) { y = Neg(x) }")
    np.array([1.5, -0.25], np.float16).tofile("x.bin")
    assert "\n  -1.5 0.25\n" in tenon("run", model, "--input", "x.bin").stdout
    tenon("run", model, "--output", "y.npy")
    assert (abs(np.load("y.npy")) < 1).all()
