"""Static int8 ONNX models, against each form that ONNX Runtime's quantiser gives them."""

import logging
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import onnxruntime
from onnxruntime import quantization

from bench import cases, models, runtimes
from bench.common import Bench, aligned_copy
from bench.contest import QUANTISED_TOLERANCE, Case, Entry, Peer
from scripts.onnx_tools import runtime_session

MODELS = ["resnet18", "efficientnet_b0", "unet", "vit_tiny"]
# Tenon compiles the first, which is the quantiser's default.
FORMS = {"QDQ i8": ("QDQ", "QInt8"), "QDQ u8": ("QDQ", "QUInt8"), "QOperator u8": ("QOperator", "QUInt8")}
CALIBRATION_CASES = 2


class RandomImages(quantization.CalibrationDataReader):  # type: ignore[misc]
    def __init__(self, path: Path) -> None:
        (port,) = runtime_session(path).get_inputs()
        images = np.random.default_rng(0).standard_normal((CALIBRATION_CASES, *port.shape), np.float32)
        self._feeds = iter({port.name: image} for image in images)

    def get_next(self) -> object:
        return next(self._feeds, None)


def in_form(bench: Bench, name: str, form: str) -> Path:
    """With weights of seven bits, since without VNNI the runtime's products saturate on eight."""
    layout, data = FORMS[form]
    prepared, path = bench.folder / f"{name}.onnx", bench.folder / f"{name}-{layout}-{data}.onnx"
    if not prepared.exists():
        quantization.quant_pre_process(bench.stored("models") / prepared.name, prepared, skip_symbolic_shape=True)
    if not path.exists():
        settings = {"per_channel": True, "reduce_range": True, "activation_type": quantization.QuantType[data]}
        quantization.quantize_static(
            prepared, path, RandomImages(prepared), quantization.QuantFormat[layout], **settings
        )
    return path


def make_case(bench: Bench, floats: Path) -> Case:
    """The answer is that of the model as it is defined, without the runtime's integer kernels.

    Each layer may be a step off, which random weights magnify, so Tenon is held to the same mean error as its peers."""
    path = in_form(bench, floats.stem, next(iter(FORMS)))
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(str(path), options)
    (port,) = session.get_inputs()
    image = aligned_copy(np.random.default_rng(0).standard_normal(port.shape, np.float32))
    expected = session.run(None, {port.name: image})
    macs = cases.count_macs(bench, floats)
    return Case(floats.stem, path, macs, [image], expected, QUANTISED_TOLERANCE, is_quantised=True, of_errors=np.mean)


def runtime_on(form: str, bench: Bench, case: Case) -> Entry:
    return runtimes.onnx_runtime(bench, replace(case, file=in_form(bench, case.name, form)))


def against_onnx_runtime(bench: Bench) -> None:
    logging.disable(logging.WARNING)
    peers: dict[str, Peer] = {f"ONNX Runtime, {form}": partial(runtime_on, form) for form in FORMS}
    made = (make_case(bench, path) for path in cases.vision_files(bench, bench.quantised))
    note = "One thread, one image of 224 x 224, random weights with a scale for each channel."
    models.compare(bench, "onnx-int8", "Static int8 ONNX models", note, peers, made)
