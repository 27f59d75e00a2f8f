"""ONNX's operators that few models have, against ONNX Runtime or ONNX's own cases."""

import numpy as np
import pytest
from onnx_builder import check_against_runtime, normal, save

from scripts.onnx_cases import DEBIAN_CASES, debian_case, run_case


def check_nodes(tenon, ports, nodes, inputs, **constants):
    outputs = ", ".join(f"float[] y{number}" for number in range(len(nodes)))
    body = " ".join(f"y{number} = {node}" for number, node in enumerate(nodes))
    check_against_runtime(
        tenon, save(tenon, f"({ports}) => ({outputs}) {{ {body} }}", **constants), inputs, "--target", "c"
    )


def test_cubic_grids(tenon):
    nodes = [
        f'GridSample<mode="cubic", padding_mode="{padding}", align_corners={corners}>(x, grid)'
        for padding, corners in (("zeros", 0), ("reflection", 0), ("reflection", 1), ("border", 1))
    ]
    check_nodes(tenon, "float[2,3,5,4] x, float[2,4,6,2] grid", nodes, [normal(2, 3, 5, 4), normal(2, 4, 6, 2)])


def test_regions(tenon):
    nodes = [
        f"RoiAlign<output_height=3, output_width=2, sampling_ratio={samples}, spatial_scale=0.5, "
        f'coordinate_transformation_mode="{mode}">(x, regions, images)'
        for samples, mode in ((2, "half_pixel"), (3, "output_half_pixel"))
    ]
    regions = np.array([[1, 2, 9, 7], [-6, -3.3, 25, 20], [4, 4, 4.5, 4.2], [9, 1, 15.1, 12.5]], np.float32)
    inputs = [normal(2, 3, 6, 7), regions, np.array([1, 0, 0, 1])]
    check_nodes(tenon, "float[2,3,6,7] x, float[4,4] regions, int64[4] images", nodes, inputs)


def test_determinants(tenon):
    x = normal(5, 4, 4)
    x[0], x[1, :, 1], x[2, 0, 0] = np.eye(4)[[2, 0, 1, 3]], 0, 0
    check_nodes(tenon, "float[5,4,4] x, float[1,1] one", ["Det(x)", "Det(one)"], [x, normal(1, 1)])


def test_runs_of_tokens(tenon):
    nodes = [
        f'TfIdfVectorizer<mode="{mode}", min_gram_length={least}, max_gram_length={most}, max_skip_count={skip}, '
        "ngram_counts=[0, 2, 8], pool_int64s=[0, 2, 0, 1, 1, 1, 2, 0, 1, 0, 2], ngram_indexes=[3, 0, 5, 1, 2, 4], "
        "weights=[0.5, 1.5, 2.0, 3.0, 4.0, 5.0]>(x)"
        for mode, least, most, skip in (("TF", 1, 3, 0), ("IDF", 2, 3, 1), ("TFIDF", 1, 2, 20))
    ]
    check_nodes(tenon, "int32[3,9] x", nodes, [np.random.default_rng(0).integers(0, 3, [3, 9], np.int32)])


@pytest.mark.parametrize(
    "name", ["adagrad_multiple", "adam", "momentum_multiple", "nesterov_momentum", "selu", "melweightmatrix"]
)
def test_node_cases(tenon, name):
    if not DEBIAN_CASES.is_dir():
        pytest.skip("libonnx-testdata is not installed")
    assert run_case(tenon.path, debian_case(DEBIAN_CASES / f"test_{name}"), tenon.folder, "--target", "c") == (
        "passed",
        "",
    )


def test_sequences_and_optionals_as_inputs_and_outputs(tenon):
    path = save(
        tenon,
        """(seq(float[N]) x, optional(float[1]) gain) => (seq(float[N]) y, bool has_gain) {
        has_gain = OptionalHasElement(gain)
        y = SequenceMap(x, two) <body = b (float[N] item, float factor) => (float[N] z) { z = Mul(item, factor) }> }""",
        two=np.float32(2),
    )
    message = tenon("show", path, status=1).stderr
    assert "--dim x.length=N" in message and "--dim gain.present=N" in message
    inputs = [normal(3), normal(5), normal(3, seed=1)]
    options = ["--target=c", "--dim=x.length=3", "--dim=N=3", "--dim=x.1.0=5"]
    for gains in [], [normal(1)]:
        *y, has_gain = tenon.run(path, inputs + gains, *options, f"--dim=gain.present={len(gains)}", outputs=4)
        np.testing.assert_equal([y, has_gain], [[2 * x for x in inputs], bool(gains)])


def test_empty_inputs_and_outputs(tenon):
    graph = """(float[2,0] none, float[3] x) => (float[2,0] y, float[0] part, float[3] rest) {
        y = Trilu(none) part, rest = Split(x, lengths) }"""
    path, inputs = save(tenon, graph, lengths=np.array([0, 3])), [normal(2, 0), normal(3)]
    for file in path, tenon.write("again.tn", tenon("show", path, "--stage", "lowered", "--target", "c").stdout):
        results = tenon.run(file, inputs, "--target", "c", outputs=3)
        assert [y.shape for y in results] == [(2, 0), (0,), (3,)]
        np.testing.assert_array_equal(results[2], inputs[1])
        tenon("verify", file, "--target", "c")
