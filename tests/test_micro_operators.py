"""What TFLite Micro has beside the converter's operators, detectors' last steps, and models that were once refused."""

import numpy as np
import pytest
from flatbuffers import flexbuffers
from tflite_builder import Model, assert_agrees, assert_same

from scripts.litert import LiteRt
from scripts.tflite_writer import table
from tests.converter.check import difference
from tests.micro_models import MODELS, circular_buffers, compressed
from tests.signal_models import stored_digests


def test_shared_refused_models(tenon, shared):
    folder = shared / "faults/refused"
    paths = [*folder.glob("*.onnx"), *folder.glob("*.tflite")]
    assert paths
    faults = {}
    for path in paths:
        y = tenon.run(path, [np.load(path.with_suffix(".input.npy"))], "--target", "c")
        tolerance = 2e-2 if path.name.startswith("dynrange_") else 1e-4
        faults[path.name] = difference(y, np.load(path.with_suffix(".expected.npy")), tolerance)
    assert {name: fault for name, fault in faults.items() if fault} == {}


@pytest.mark.parametrize(("name", "target"), [*((name, "c") for name in MODELS), ("lstms", "host")])
def test_the_bits_of_tflite_micro(tenon, name, target):
    model = MODELS[name]()
    path = tenon.write_bytes("model.tflite", model.content())
    results = tenon.run(path, model.stacks, "--target", target, "--lstm", "micro", outputs=len(model.outputs))
    assert model.digests(results) == stored_digests()[name]


def test_refusals(tenon):
    for model, message in (compressed(20), "damaged or cut off"), (circular_buffers(2), "split the model here"):
        assert message in tenon("show", tenon.write_bytes("model.tflite", model.content()), status=1).stderr
    assert "`litert` or `micro`" in tenon("show", "model.tflite", "--lstm", "arm", status=2).stderr


@pytest.mark.parametrize(
    ("dtype", "background", "options"),
    [
        ("float32", 1, {}),
        ("uint8", 0, {"max_classes_per_detection": 2}),
        ("float32", 1, {"use_regular_nms": True, "detections_per_class": 2}),
        ("uint8", 0, {"use_regular_nms": True, "max_detections": 30}),
    ],
)
def test_detection_post_processing(tenon, dtype, background, options):
    """LiteRT leaves what follows the detections as it was."""
    options = {"max_detections": 12, "max_classes_per_detection": 1, "num_classes": 4, **options}
    options |= {"nms_score_threshold": 0.6, "nms_iou_threshold": 0.3}
    options |= {"y_scale": 10.0, "x_scale": 9.0, "h_scale": 5.0, "w_scale": 4.0}
    model, count = Model(dtype), 25
    anchors = model.random.integers([50, 50, 20, 20], [200, 200, 120, 120], [count, 4])
    scores = np.stack([model.random.permutation(top)[: count * (4 + background)] for top in (256, 160, 125)])
    if model.quantized:
        boxes = model.input([1, count, 4], scale=0.02, zero_point=128)
        operands = [boxes, model.input([1, count, 4 + background], scale=1 / 256)]
        operands.append(model.tensor([count, 4], scale=1 / 256, data=anchors))
    else:
        operands = [model.input([1, count, 4]), model.input([1, count, 4 + background])]
        operands.append(model.tensor([count, 4], data=anchors / 256))
        scores = scores / 256
    outputs = [model.tensor(dtype="float32") for _ in range(4)]
    model.call("CUSTOM", operands, outputs[0], custom="TFLite_Detection_PostProcess")
    model.operators[-1].outputs, model.operators[-1].customOptions = outputs, list(flexbuffers.Dumps(options))
    stacks = [model.values([3, 1, count, 4]), scores.astype(dtype).reshape(3, 1, count, -1)]
    content = model.bytes(*outputs)
    results, counts = tenon.run(tenon.write_bytes("model.tflite", content), stacks, outputs=4), []
    for case in range(3):
        *expected, found = LiteRt(content, reference=False).run(*(stack[case] for stack in stacks))
        assert_same(results[3][case], found)
        counts.append(int(found[0]) * options["max_classes_per_detection"])
        for ours, theirs in zip(results, expected, strict=False):
            theirs[:, counts[-1] :] = 0
            assert_same(ours[case], theirs)
    assert counts[0] > counts[1] > counts[2] == 0


def test_non_max_suppression(tenon):
    """Whole numbers make overlaps and scores that equal their limits."""
    model = Model("float32")
    operands = [model.input([60, 4]), model.input([60]), model.integers(40)]
    operands += [model.tensor(data=value) for value in (0.25, 20, 0)]
    outputs = []
    for name, used, dtypes in ("V4", 5, ["int32", "int32"]), ("V5", 6, ["int32", "float32", "int32"]):
        results = [model.tensor(dtype=dtype) for dtype in dtypes]
        model.call(f"NON_MAX_SUPPRESSION_{name}", operands[:used], results[0])
        model.operators[-1].outputs = results
        outputs += results
    corners = model.random.integers(0, 7, [60, 2])
    boxes = np.hstack([corners, corners + model.random.choice([-2, -1, 1, 2, 4], [60, 2])])
    inputs = [boxes.astype(np.float32), model.random.permutation(60).astype(np.float32)]
    content = model.bytes(*outputs)
    expected = LiteRt(content, reference=True).run(*inputs)
    assert 5 < expected[1] < 40
    for ours, theirs in zip(
        tenon.run(tenon.write_bytes("m.tflite", content), inputs, outputs=5), expected, strict=True
    ):
        assert_same(ours, theirs)


@pytest.mark.parametrize("dtype", ["float32", "int8"])
def test_sparse_tensors(tenon, dtype):
    """Three blocks of 2 x 3, in the first and the last of three rows of blocks."""
    model = Model(dtype)
    stored = model.constant([18])
    lists = {"arraySegments": table("Uint8Vector", values=[0, 2, 2, 3]), "arraySegmentsType": 3}
    lists |= {"arrayIndices": table("Uint16Vector", values=[0, 3, 1]), "arrayIndicesType": 2}
    levels = [table("DimensionMetadata", denseSize=size) for size in (3, 2, 3)]
    levels.insert(1, table("DimensionMetadata", format=1, **lists))
    sparsity = table("SparsityParameters", traversalOrder=[0, 1, 2, 3], blockMap=[0, 1], dimMetadata=levels)
    model.tensors[stored].shape, model.tensors[stored].sparsity = [6, 12], sparsity
    y = model.add(model.input([6, 12]), model.call("DENSIFY", [stored], model.like(stored)))
    assert_agrees(tenon, model, [y], "c")
    lists["arrayIndices"].values[1] = 4
    assert "is damaged" in tenon("show", tenon.write_bytes("model.tflite", model.bytes(y)), status=1).stderr
