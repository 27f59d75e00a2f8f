"""A user's own kernels get the rewrites that operators get, in any spelling, and keep their answers."""

import re

import numpy as np
import pytest
from test_convolution_edges import convolve

X86 = ["--target", "x86-64-v3"]
INSIDE = "h + r >= 1 and h + r <= {0} and v + s >= 1 and v + s <= {1}"
# Each is over x[1, H, W, C] and weights in the order given, and is followed by a bias and a ReLU.
SPELLINGS = {
    "a padded copy": (
        "orsc",
        """let padded: f32[1, {H} + 2, {W} + 2, {C}]
        padded[n, h, v, c] = if h >= 1 and h <= {H} and v >= 1 and v <= {W} then x[n, h - 1, v - 1, c] else 0
        y[n, h, v, o] = max(b[o] + sum[r < 3, s < 3, c < {C}](padded[n, h + r, v + s, c] * w[o, r, s, c]), 0)""",
    ),
    "a wider copy, by what is outside": (
        "rsco",
        """let mixed: f32[{H} + 4, {W} + 4, {C}]
        mixed[i, j, k] = if i < 2 or i > {H} + 1 or j < 2 or j > {W} + 1 then 0 else x[0, i - 2, j - 2, k]
        y[n, h, v, o] = max(sum[c < {C}, s < 3, r < 3](w[r, s, c, o] * mixed[r + h + 1, v + s + 1, c]) + b[o], 0)""",
    ),
    "a guarded term": (
        "ocrs",
        """y[n, h, v, o] = max(b[o] + sum[r < 3, s < 3, c < {C}](
          if {inside} then x[n, h + r - 1, v + s - 1, c] * w[o, c, r, s] else 0), 0)""",
    ),
    "loops that add to a scalar": (
        "orsc",
        """for h < {H} {{ for v < {W} {{ for o < 40 {{
          let t = b[o]
          for r < 3 {{ for s < 3 {{ for c < {C} {{
            t = t + (if {inside} then x[0, h + r - 1, v + s - 1, c] else 0) * w[o, r, s, c] }} }} }}
          y[0, h, v, o] = max(t, 0) }} }} }}""",
    ),
    "three stages in place": (
        "rsco",
        """y[n, i, j, k] = b[k]
        for r < 3 {{ for s < 3 {{ for c < {C} {{
          y[n, h, v, o] += if {inside} then x[n, h + r - 1, v + s - 1, c] * w[r, s, c, o] else 0 }} }} }}
        y[n, i, j, k] max= 0""",
    ),
    "a guarded element": (
        "orsc",
        """y[n, h, v, o] = max(b[o] + sum[r < 3, s < 3, c < {C}](
          (if {inside} then x[n, h + r - 1, v + s - 1, c] else 0) * w[o, r, s, c]), 0)""",
    ),
}


def write_graph(tenon, body, x, constants, y):
    """A kernel of the user's with that body, and a graph that calls it."""

    def spelt(array):
        return f"{array.dtype.kind}{8 * array.itemsize}{list(array.shape)}"

    for name, array in constants.items():
        np.save(tenon.folder / f"{name}.npy", array)
    params = "".join(f", {name}: {spelt(array)}" for name, array in constants.items())
    loads = "".join(f'const {name} = load("{name}.npy")\n' for name in constants)
    return tenon.write(
        "net.tn",
        f"""kernel own(x: {spelt(x)}{params}) -> (y: {spelt(y)}) {{ {body} }}
        graph net(x: {spelt(x)}) -> (y: {spelt(y)}) {{ {loads} y = own({", ".join(["x", *constants])}) }}
        """,
    )


def write_convolution(tenon, spelling, channels, outputs):
    order, body = SPELLINGS[spelling]
    random = np.random.default_rng(0)
    shapes = (1, 14, 17, channels), (outputs, 3, 3, channels), (outputs,)
    x, w, b = (random.standard_normal(shape, dtype=np.float32) for shape in shapes)
    y = np.maximum(convolve(x, w, 1, 1, [1] * 4) + b, 0).astype(np.float32)
    body = body.format(H=14, W=17, C=channels, inside=INSIDE.format(14, 17))
    write_graph(tenon, body, x, {"w": np.einsum(f"orsc->{order}", w).copy(), "b": b}, y)
    return x, y


def remarks(tenon, *options):
    return "\n".join(re.findall("^# .*", tenon("show", "net.tn", *options).stdout, re.MULTILINE))


def assert_close(tenon, x, y, *options):
    assert np.abs(tenon.run("net.tn", [x], *options) - y).max() < 5e-6 * np.abs(y).max()


@pytest.mark.parametrize("spelling", SPELLINGS)
@pytest.mark.parametrize(("channels", "form"), [(48, "Winograd's algorithm"), (5, "skipping the padding")])
def test_a_convolution_gets_the_fast_forms(tenon, spelling, channels, form):
    x, y = write_convolution(tenon, spelling, channels, 40)
    assert re.search(f"^# used: .*{form}", remarks(tenon, *X86), re.MULTILINE)
    assert form not in remarks(tenon, *X86, "--strict-fp")
    assert_close(tenon, x, y)


@pytest.mark.parametrize(
    ("old", "new", "mask"),
    [("h + r >= 1", "h + r >= 2", np.s_[:, 0]), ("v + s <= 17", "v + s <= 15", np.s_[:, :, 15:])],
)
def test_a_guard_that_drops_more_than_the_padding_is_kept(tenon, old, new, mask):
    x, _ = write_convolution(tenon, "a guarded term", 48, 40)
    tenon.write("net.tn", (tenon.folder / "net.tn").read_text().replace(old, new))
    kept = x.copy()
    kept[mask] = 0
    w, b = (np.load(tenon.folder / name) for name in ("w.npy", "b.npy"))
    assert_close(tenon, x, np.maximum(convolve(kept, w.transpose(0, 2, 3, 1), 1, 1, [1] * 4) + b, 0))


def test_padding_that_is_not_zero_is_kept(tenon):
    x, _ = write_convolution(tenon, "a padded copy", 48, 40)
    tenon.write("net.tn", (tenon.folder / "net.tn").read_text().replace("else 0", "else 2"))
    padded = np.pad(x, [(0, 0), (1, 1), (1, 1), (0, 0)], constant_values=2)
    w, b = (np.load(tenon.folder / name) for name in ("w.npy", "b.npy"))
    assert_close(tenon, x, np.maximum(convolve(padded, w, 1, 1, [0] * 4) + b, 0))


def test_a_schedule_is_for_the_kernel_as_written_unless_it_asks(tenon):
    x, y = write_convolution(tenon, "a padded copy", 48, 40)
    tenon.write("plain.tn", "schedule own { unroll(r) }")
    tenon.write("fast.tn", "schedule own { rewrite(); vectorize(y.o); unroll(band) }")
    assert "Winograd" not in remarks(tenon, *X86, "--with", "plain.tn")
    assert "Winograd" in remarks(tenon, *X86, "--with", "fast.tn")
    assert_close(tenon, x, y, "--with", "plain.tn")


def test_verify_accepts_the_rewritten_kernel(tenon):
    write_convolution(tenon, "loops that add to a scalar", 48, 40)
    assert "ok" in tenon("verify", "net.tn", "--cases", 1).stdout


def test_every_printed_stage_builds_again(tenon):
    x, y = write_convolution(tenon, "a wider copy, by what is outside", 48, 40)
    printed = [tenon("show", "net.tn", "--stage", stage).stdout for stage in ("loops", "scheduled")]
    for text in printed:
        tenon.write("net.tn", text)
        assert_close(tenon, x, y)


QUANTISED = {
    "a guarded term": """y[n, h, v, o] = b[o] + sum[r < 3, s < 3, c < 8](
        if {inside} then (i32(x[n, h + r - 1, v + s - 1, c]) - 7) * i32(w[o, r, s, c]) else 0)""",
    "a copy of the zero point": """let p: i8[1, 8, 11, 8]
        p[n, h, v, c] = if h >= 1 and h <= 6 and v >= 1 and v <= 9 then x[n, h - 1, v - 1, c] else 7
        y[n, h, v, o] = sum[r < 3, s < 3, c < 8](i32(w[o, r, s, c]) * (i32(p[n, h + r, v + s, c]) + -7)) + b[o]""",
    "a centred copy": """let p: i32[1, 8, 11, 8]
        p[n, h, v, c] = if h >= 1 and h <= 6 and v >= 1 and v <= 9 then i32(x[n, h - 1, v - 1, c]) - 7 else 0
        y[n, h, v, o] = b[o] - 1 + 1 + sum[r < 3, s < 3, c < 8](p[n, h + r, v + s, c] * i32(w[o, r, s, c]))""",
}


@pytest.mark.parametrize("spelling", QUANTISED)
def test_a_quantised_convolution_gets_the_dot_product(tenon, spelling):
    random = np.random.default_rng(0)
    x, w = (random.integers(-128, 128, shape, dtype=np.int8) for shape in [(1, 6, 9, 8), (16, 3, 3, 8)])
    b = random.integers(-1000, 1000, 16, dtype=np.int32)
    y = (convolve(x - 7.0, w, 1, 1, [1] * 4) + b).astype(np.int32)
    write_graph(tenon, QUANTISED[spelling].format(inside=INSIDE.format(6, 9)), x, {"w": w, "b": b}, y)
    for target in "x86-64-v4-vnni", "cortex-m4":
        assert "tensorize(" in tenon("show", "net.tn", "--target", target).stdout
    for target in "host", "c":
        np.testing.assert_array_equal(tenon.run("net.tn", [x], "--target", target), y)


SOFTMAXES = {
    "whole stages": """let m: f32[3, 5]; m[b, i] = max[j < 70](x[b, i, j])
        let e: f32[3, 5, 70]; e[b, i, j] = exp(x[b, i, j] - m[b, i])
        let s: f32[3, 5]; s[b, i] = sum[j < 70](e[b, i, j])
        y[b, i, j] = e[b, i, j] / s[b, i]""",
    "powers computed twice": """let m: f32[3, 5]; m[b, i] = max[j < 70](x[b, i, j])
        let s: f32[3, 5]; s[b, i] = sum[j < 70](exp(x[b, i, j] - m[b, i]))
        y[b, i, j] = exp(x[b, i, j] - m[b, i]) / s[b, i]""",
    "a sum for each element": """let e: f32[3, 5, 70]; e[b, i, j] = exp(x[b, i, j] - max[k < 70](x[b, i, k]))
        y[b, i, j] = e[b, i, j] / sum[k < 70](e[b, i, k])""",
}


@pytest.mark.parametrize("spelling", SOFTMAXES)
def test_a_softmax_goes_one_row_at_a_time(tenon, spelling):
    x = np.random.default_rng(0).standard_normal((3, 5, 70), dtype=np.float32)
    y = np.exp(x) / np.exp(x).sum(axis=2, keepdims=True)
    write_graph(tenon, SOFTMAXES[spelling], x, {}, y)
    loops = tenon("show", "net.tn", "--stage", "loops").stdout
    assert loops.count("exp(") == 1
    assert re.findall(r"let \w+: f32(\[.*\])", loops) == ["[70]"]
    assert_close(tenon, x, y)


def test_stages_that_read_other_rows_stay_apart(tenon):
    x = np.random.default_rng(0).standard_normal((6, 40), dtype=np.float32)
    y = x - x.max(axis=1, keepdims=True)[::-1]
    write_graph(tenon, "let m: f32[6]; m[i] = max[j < 40](x[i, j]); y[i, j] = x[i, j] - m[5 - i]", x, {}, y)
    np.testing.assert_array_equal(tenon.run("net.tn", [x]), y)


@pytest.mark.parametrize(
    ("body", "answer"),
    [
        ("y[i, j] = 1; for i < 5 { for j < 6 { for k < 6 { y[i, j] += x[i, k] } } }", "1 + [s[:5], 0]"),
        ("y[i, j] = x[i, j]; for i < 6 { for k < 6 { y[i, i] += x[i, k] } }", "x + diag(s)"),
        ("let t: i32[6]; t[i] = sum[k < 6](x[i, k]); y[i, j] = t[i] + t[j]", "s + s.T"),
        ("y[i, j] = sum[k < 6](x[i, k] * x[j, k]); for i < 6 { for j < 6 { y[j, i] = y[i, j] + 1 } }", "in turn"),
    ],
    ids=lambda value: value if "=" not in value else "",
)
def test_steps_that_are_no_one_reduction_keep_their_answer(tenon, body, answer):
    x = np.random.default_rng(0).integers(-9, 9, (6, 6), dtype=np.int32)
    totals, turned = x.sum(axis=1, dtype=np.int32), x @ x.T
    for i, j in np.ndindex(6, 6):
        turned[j, i] = turned[i, j] + 1
    y = {
        "1 + [s[:5], 0]": np.repeat(1 + np.int32([*totals[:5], 0])[:, None], 6, axis=1),
        "x + diag(s)": x + np.diag(totals),
        "s + s.T": totals[:, None] + totals,
        "in turn": turned,
    }[answer]
    write_graph(tenon, body, x, {}, y)
    np.testing.assert_array_equal(tenon.run("net.tn", [x], "--target", "c"), y)


WINDOW = "if i + r >= 1 and i + r <= {} then (i32({}[i + r - 1]) - 5) * i32(w[{}]) else 0"


@pytest.mark.parametrize(
    ("body", "x", "w", "y"),
    [
        (
            f"let t: i8[3]; t[i] = x[i]; y[i] = sum[r < 3]({WINDOW.format(3, 't', 'r')})",
            [6, 7, 9],
            [1, 2, 3],
            [8, 17, 10],
        ),
        (f"y[i] = sum[r < 3]({WINDOW.format(1, 'x', 'r - 1')})", [9], [3], [12]),
    ],
    ids=["around a plain copy", "that the weights need too"],
)
def test_a_guard_is_kept(tenon, body, x, w, y):
    write_graph(tenon, body, np.int8(x), {"w": np.int8(w)}, np.int32(y))
    for target in "x86-64-v4-vnni", "c":
        tenon.write("again.tn", tenon("show", "net.tn", "--stage", "loops", "--target", target).stdout)
        np.testing.assert_array_equal(tenon.run("again.tn", [np.int8(x)], "--target", "c"), y)


def test_a_term_that_is_also_outside_its_sum(tenon):
    x = np.float32([0.5, 1])
    y = np.repeat(3 * np.exp(x[:1]) ** 2, 2)
    write_graph(tenon, "let t = sum[j < 2](exp(x[0])) + exp(x[0]); y[j] = exp(x[0]) * t", x, {}, y)
    assert_close(tenon, x, y, "--target", "c")


def test_winograd_reads_no_more_than_the_sum_does(tenon):
    random = np.random.default_rng(0)
    x, w = (random.standard_normal(shape, dtype=np.float32) for shape in [(1, 20, 20, 32), (40, 3, 3, 32)])
    y = convolve(x[:, :15, :17], w, 1, 1, [0] * 4).astype(np.float32)
    x[:, 15:] = x[:, :, 17:] = np.nan
    write_graph(
        tenon, "y[n, h, v, o] = sum[r < 3, s < 3, c < 32](x[n, h + r, v + s, c] * w[o, r, s, c])", x, {"w": w}, y
    )
    assert "used: Winograd" in remarks(tenon, *X86)
    assert_close(tenon, x, y)


def test_a_softmax_divides_once_for_each_row(tenon):
    kernel = """kernel k(x: f32[6, 40]) -> (y: f32[6, 40]) {
        let total: f32[6]
        total[i] = sum[j < 40](exp(x[i, j]))
        y[i, j] = exp(x[i, j]) / total[i] }"""
    file = tenon.write("k.tn", kernel)
    x = np.float32(np.random.default_rng(0).uniform(-2, 2, (6, 40)) + np.linspace(-80, 80, 6)[:, None])
    powers = np.exp(x.astype(np.float64))
    np.testing.assert_allclose(tenon.run(file, [x]), powers / powers.sum(1, keepdims=True), rtol=2e-6)
    assert "1.0 / total" in tenon("show", file, "--stage", "loops").stdout
    assert "1.0 / total" not in tenon("show", file, "--stage", "loops", "--strict-fp").stdout
