"""python -m tests.converter.convert FOLDER [PATTERN]: writes each NAME-MODE.tflite that the folder lacks."""

import contextlib
import io
import sys
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

from .check import draw
from .models import CALIBRATED, MODELS

MODES = ["float", "dynamic", "float16", *CALIBRATED]
INT8 = tf.lite.OpsSet.TFLITE_BUILTINS_INT8
INT16 = tf.lite.OpsSet.EXPERIMENTAL_TFLITE_BUILTINS_ACTIVATIONS_INT16_WEIGHTS_INT8
FLOATS = tf.lite.OpsSet.TFLITE_BUILTINS  # for the layers that have no integer kernel


def make(name, mode):
    """Biases and statistics start as zeros and ones, which would hide mistakes."""
    keras.utils.set_random_seed(1)
    model = keras.Model(*MODELS[name](mode))
    random = np.random.default_rng(1)
    for weight in model.weights:
        if len(weight.shape) == 1:
            weight.assign(weight + random.uniform(-0.2, 0.2, weight.shape).astype(np.float32))
        elif weight.name == "embeddings":
            weight.assign(weight * 20)
    return model


def convert(model, mode):
    converter = tf.lite.TFLiteConverter.from_keras_model(model)
    if mode != "float":
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
    if mode == "float16":
        converter.target_spec.supported_types = [tf.float16]
    if mode in CALIBRATED:
        random = np.random.default_rng(2)
        cases = [{x.name: draw(random, x.shape, x.dtype) for x in model.inputs} for _ in range(16)]
        converter.representative_dataset = lambda: cases
        converter.target_spec.supported_ops = [INT16 if mode == "16x8" else INT8, FLOATS]
    if mode == "int8_io":
        converter.inference_input_type = converter.inference_output_type = tf.int8
    return converter.convert()


def convert_all(folder, pattern=""):
    for name in MODELS:
        for mode in MODES:
            path = Path(folder, f"{name}-{mode}.tflite")
            if pattern in path.stem and not path.exists():
                print(f"converting {path.stem}", flush=True)
                with contextlib.redirect_stdout(io.StringIO()):
                    path.write_bytes(convert(make(name, mode), mode))


if __name__ == "__main__":
    convert_all(*sys.argv[1:])
