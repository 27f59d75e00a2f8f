"""Float convolutions that skip their padding in place of copying it, against NumPy in double precision."""

import numpy as np
import pytest


def convolve(x, w, stride, dilation, padding):
    top, left, bottom, right = padding
    padded = np.pad(x.astype(np.float64), [(0, 0), (top, bottom), (left, right), (0, 0)])
    spans = [(taps - 1) * dilation + 1 for taps in w.shape[1:3]]
    windows = np.lib.stride_tricks.sliding_window_view(padded, spans, axis=(1, 2))
    windows = windows[:, ::stride, ::stride, :, ::dilation, ::dilation]
    groups = x.shape[3] // w.shape[3]
    pairs = zip(np.split(windows, groups, axis=3), np.split(w.astype(np.float64), groups), strict=True)
    return np.concatenate([np.einsum("nhvcrs,orsc->nhvo", *pair) for pair in pairs], axis=3)


def write_model(tenon, shape, weights, stride, dilation, padding):
    random = np.random.default_rng(0)
    x, w = (random.standard_normal(sizes, dtype=np.float32) for sizes in (shape, weights))
    np.save(tenon.folder / "w.npy", w)
    expected = convolve(x, w, stride, dilation, padding)
    tenon.write(
        "net.tn",
        f"""graph net(x: f32{list(shape)}) -> (y: f32{list(expected.shape)}) {{
          const w = load("w.npy")
          y = conv(x, w, stride={stride}, dilation={dilation}, padding={padding})
        }}""",
    )
    return x, expected


def copies_padding(tenon, *options):
    return "padded" in tenon("show", "net.tn", "--stage", "loops", "--target", "x86-64-v3", *options).stdout


@pytest.mark.parametrize(
    ("shape", "weights", "stride", "dilation", "padding"),
    [
        ((2, 17, 23, 3), (20, 3, 3, 3), 2, 1, [0, 1, 1, 0]),
        ((1, 9, 13, 24), (24, 3, 3, 8), 1, 1, [1, 1, 1, 1]),
        ((1, 70, 61, 24), (24, 3, 3, 4), 2, 1, [1, 1, 1, 1]),
        ((1, 11, 19, 10), (70, 3, 3, 10), 1, 7, [7, 7, 7, 7]),
        ((1, 1, 40, 6), (9, 1, 11, 6), 3, 2, [0, 20, 0, 0]),
        ((1, 3, 4, 5), (11, 2, 2, 5), 1, 1, [3, 4, 2, 5]),  # some windows lie wholly outside
    ],
)
def test_it_agrees_with_the_padded_sum(tenon, shape, weights, stride, dilation, padding):
    x, expected = write_model(tenon, shape, weights, stride, dilation, padding)
    assert not copies_padding(tenon)
    assert copies_padding(tenon, "--strict-fp")
    assert np.abs(tenon.run("net.tn", [x]) - expected).max() < 5e-6 * np.abs(expected).max()


@pytest.mark.parametrize(
    ("shape", "weights"),
    [((1, 28, 28, 8), (64, 5, 5, 8)), ((1, 4, 4, 8), (8, 5, 5, 8)), ((1, 28, 28, 2), (1, 5, 5, 2))],
    ids=["much reuse", "a narrow image", "one output"],
)
def test_the_copy_stays_where_it_is_faster(tenon, shape, weights):
    write_model(tenon, shape, weights, 1, 1, [2, 2, 2, 2])
    assert copies_padding(tenon)
