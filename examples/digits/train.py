"""Trains the demo's network with NumPy, quantises it to int8, and writes it with its test images and right answers.
The float network, and some training images to calibrate on, are for `tenon quantize`.

    .venv/bin/python -m examples.digits.train

The images are the digits that scikit-learn ships: part of "Optical Recognition of Handwritten Digits", by E. Alpaydin
and C. Kaynak, from the UCI Machine Learning Repository.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from sklearn.datasets import load_digits

from scripts.litert import LiteRt
from scripts.tflite_writer import ModelWriter

Array = NDArray[Any]

HERE = Path(__file__).resolve().parent
TEST_IMAGES, CALIBRATION_IMAGES = 360, 100
EPOCHS, BATCH, LEARNING_RATE, MOMENTUM = 40, 32, 0.05, 0.9
# conv1 and conv2 are 3 x 3, each with a ReLU; 2 x 2 max pooling follows, then the dense layer.
WEIGHT_SHAPES = {"conv1": (16, 3, 3, 1), "conv2": (32, 3, 3, 16), "dense": (10, 4 * 4 * 32)}


def patches(images: Array) -> Array:
    """For each pixel, its 3 x 3 surroundings as one row."""
    windows = sliding_window_view(np.pad(images, [(0, 0), (1, 1), (1, 1), (0, 0)]), (3, 3), axis=(1, 2))
    return windows.transpose(0, 1, 2, 4, 5, 3).reshape(*images.shape[:3], -1)


def convolve(images: Array, weights: Array) -> Array:
    return np.asarray(patches(images) @ weights.reshape(len(weights), -1).T)


class Network:
    def __init__(self, random: np.random.Generator) -> None:
        self.weights = {
            name: random.normal(0, np.sqrt(2 / np.prod(shape[1:])), shape) for name, shape in WEIGHT_SHAPES.items()
        }
        self.biases = {name: np.zeros(shape[0]) for name, shape in WEIGHT_SHAPES.items()}

    def forward(self, images: Array) -> dict[str, Array]:
        conv1 = np.maximum(0, convolve(images, self.weights["conv1"]) + self.biases["conv1"])
        conv2 = np.maximum(0, convolve(conv1, self.weights["conv2"]) + self.biases["conv2"])
        pool = conv2.reshape(-1, 4, 2, 4, 2, 32).max(axis=(2, 4))
        dense = pool.reshape(len(images), -1) @ self.weights["dense"].T + self.biases["dense"]
        return {"image": images, "conv1": conv1, "conv2": conv2, "pool": pool, "dense": dense}

    def parameters(self) -> list[Array]:
        return [*self.weights.values(), *self.biases.values()]

    def gradients(self, images: Array, labels: Array) -> list[Array]:
        """Of the mean cross-entropy, in the order of `parameters`."""
        values = self.forward(images)
        odds = np.exp(values["dense"] - values["dense"].max(axis=1, keepdims=True))
        dense = (odds / odds.sum(axis=1, keepdims=True) - np.eye(10)[labels]) / len(labels)
        pool = (dense @ self.weights["dense"]).reshape(values["pool"].shape)
        spread, largest = (array.repeat(2, axis=1).repeat(2, axis=2) for array in (pool, values["pool"]))
        conv2 = spread * (values["conv2"] == largest) * (values["conv2"] > 0)
        conv1 = convolve(conv2, self.weights["conv2"][:, ::-1, ::-1].transpose(3, 1, 2, 0)) * (values["conv1"] > 0)

        layers = [(conv1, patches(images)), (conv2, patches(values["conv1"])), (dense, values["pool"])]
        weights, biases = [], []
        for (outer, inputs), shape in zip(layers, WEIGHT_SHAPES.values(), strict=True):
            rows = outer.reshape(-1, shape[0])
            weights.append((rows.T @ inputs.reshape(len(rows), -1)).reshape(shape))
            biases.append(rows.sum(axis=0))
        return weights + biases


def train(images: Array, labels: Array, random: np.random.Generator) -> Network:
    network = Network(random)
    velocities = [np.zeros_like(parameter) for parameter in network.parameters()]
    for epoch in range(EPOCHS):
        for batch in np.array_split(random.permutation(len(images)), len(images) // BATCH):
            gradients = network.gradients(images[batch], labels[batch])
            for parameter, velocity, gradient in zip(network.parameters(), velocities, gradients, strict=True):
                velocity[...] = MOMENTUM * velocity + gradient
                parameter -= LEARNING_RATE * (1 - epoch / EPOCHS) * velocity
    return network


def quantization_of(values: Array) -> tuple[float, int]:
    """The scale and zero point with which int8 spans these values and 0."""
    least, largest = min(values.min(), 0), max(values.max(), 0)
    scale = float(np.float32((largest - least) / 255))
    return scale, round(-128 - least / scale)


def write_layers(
    writer: ModelWriter, tensors: dict[str, int], operands: Callable[[str, str], list[int]], scores: int
) -> bytes:
    writer.inputs = [tensors["image"]]
    for source, layer in [("image", "conv1"), ("conv1", "conv2")]:
        inputs = operands(source, layer)
        writer.call("CONV_2D", inputs, tensors[layer], padding="SAME", strideH=1, strideW=1, activation="RELU")
    window: dict[str, Any] = {"filterHeight": 2, "filterWidth": 2, "strideH": 2, "strideW": 2, "padding": "VALID"}
    writer.call("MAX_POOL_2D", [tensors["conv2"]], tensors["pool"], **window)
    writer.call("FULLY_CONNECTED", operands("pool", "dense"), tensors["dense"])
    return writer.bytes(writer.call("SOFTMAX", [tensors["dense"]], scores, beta=1.0))


def export(network: Network, samples: Array) -> bytes:
    writer = ModelWriter(np.int8)
    values = network.forward(samples)
    quantization = {name: quantization_of(value) for name, value in values.items()}
    quantization["pool"] = quantization["conv2"]
    tensors = {
        name: writer.tensor((1, *value.shape[1:]), np.int8, *quantization[name], name=name)
        for name, value in values.items()
    }
    scores = writer.tensor((1, 10), np.int8, 1 / 256, -128, name="scores")

    def operands(source: str, layer: str) -> list[int]:
        weights = network.weights[layer]
        largest = np.abs(weights).max(axis=(1, 2, 3) if weights.ndim == 4 else None, keepdims=True)
        scales = (largest / 127).astype(np.float32)
        bias_scales = scales.reshape(-1) * quantization[source][0]
        biases = np.round(network.biases[layer] / bias_scales).astype(np.int32)
        return [
            tensors[source],
            writer.tensor(weights.shape, np.int8, scales, data=np.round(weights / scales), name=f"{layer}/weights"),
            writer.tensor(biases.shape, np.int32, bias_scales, data=biases, name=f"{layer}/bias"),
        ]

    return write_layers(writer, tensors, operands, scores)


def export_floats(network: Network) -> bytes:
    writer = ModelWriter(np.float32)
    values = network.forward(np.zeros((1, 8, 8, 1)))
    tensors = {name: writer.tensor(value.shape, name=name) for name, value in values.items()}

    def operands(source: str, layer: str) -> list[int]:
        arrays = {"weights": network.weights[layer], "bias": network.biases[layer]}
        return [tensors[source], *(writer.tensor(a.shape, data=a, name=f"{layer}/{key}") for key, a in arrays.items())]

    return write_layers(writer, tensors, operands, writer.tensor((1, 10), name="scores"))


def main() -> None:
    random = np.random.default_rng(0)
    digits = load_digits()
    images, labels = digits.images[..., np.newaxis] / 16, digits.target
    test, training = np.split(random.permutation(len(images)), [TEST_IMAGES])
    network = train(images[training], labels[training], random)
    model = export(network, images[training])

    scale, zero_point = quantization_of(images[training])
    inputs = np.clip(np.round(images[test, np.newaxis] / scale) + zero_point, -128, 127).astype(np.int8)
    expected = LiteRt(model, reference=True).run_stack(inputs)
    (HERE / "digits.tflite").write_bytes(model)
    (HERE / "digits_float.tflite").write_bytes(export_floats(network))
    np.save(HERE / "digits_float.calibration.npy", images[training[:CALIBRATION_IMAGES]].astype(np.float32))
    np.save(HERE / "digits.input.npy", inputs)
    np.save(HERE / "digits.expected.npy", expected)
    np.save(HERE / "digits.labels.npy", labels[test].astype(np.uint8))
    right = np.sum(expected[:, 0].argmax(axis=1) == labels[test])
    print(f"{len(model)} bytes; {right} of {TEST_IMAGES} held-out images are read correctly")


if __name__ == "__main__":
    main()
