"""Listing, printing and timing the passes of the pipeline."""

import numpy as np
import pytest
from test_memory import Network, bottleneck_network


def passes(tenon):
    return dict(line.split()[:2] for line in tenon("passes").stdout.splitlines())


def test_the_last_pass_of_a_stage_prints_that_stage(tenon):
    net = Network(tenon, bottleneck_network)
    last = {stage: name for name, stage in passes(tenon).items()}
    assert list(last) == ["graph", "loops", "scheduled", "lowered"]
    for stage, name in last.items():
        assert tenon("show", net.path, "--after", name).stdout == tenon("show", net.path, "--stage", stage).stdout


@pytest.mark.parametrize("target", ["c", "gemmini"])
def test_what_each_pass_leaves_builds_again(tenon, target):
    x = np.arange(-32, 32, dtype=np.int8).reshape(4, 16)
    w = np.random.default_rng(0).integers(-9, 9, (16, 16), dtype=np.int8)
    np.save(tenon.folder / "w.npy", w)
    tenon.write(
        "net.tn",
        """kernel product(x: i8[4, 16], w: i8[16, 16]) -> (y: i32[4, 16]) {
          y[n, o] = sum[c < 16](i32(x[n, c]) * i32(w[o, c])) }
        graph net(x: i8[4, 16]) -> (y: i32[4, 16]) {
          const w = load("w.npy")
          t = product(x, w)
          y = add(t, t)
        }""",
    )
    texts = {tenon("show", "net.tn", "--after", name, "--target", target).stdout for name in passes(tenon)}
    assert len(texts) > 5
    for text in texts:
        actual = tenon.run(tenon.write("again.tn", text), [x], "--target", target)
        np.testing.assert_array_equal(actual, 2 * x.astype(int) @ w.T)


def test_every_pass_is_timed(tenon):
    net = Network(tenon, bottleneck_network)
    lines = [line.split() for line in tenon("build", net.path, "-o", "out", "--time-passes").stderr.splitlines()]
    assert [name for name, _, _ in lines] == list(passes(tenon))
    assert sum(float(time) for _, time, _ in lines) > 0


def test_a_wrong_name_lists_the_right_ones(tenon):
    assert ", ".join(passes(tenon)) in tenon("show", "net.tn", "--after", "fusion", status=2).stderr
    assert "either" in tenon("show", "net.tn", "--after", "fuse", "--stage", "loops", status=2).stderr
