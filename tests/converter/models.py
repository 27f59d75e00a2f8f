"""Small Keras models of the kinds that people deploy. Each function gives a model's inputs and outputs for a mode."""

import keras
import tensorflow as tf
from keras import layers, ops

from .check import VOCABULARY

MODELS = {}
CALIBRATED = ["int8", "int8_io", "16x8"]


def model(function):
    MODELS[function.__name__] = function
    return function


def data(*shape, dtype="float32"):
    return keras.Input(shape, batch_size=1, dtype=dtype)


def tokens(count):
    return data(count, dtype="int32")


class Lookup(layers.Embedding):
    def call(self, inputs):
        return tf.gather(self.embeddings, inputs)


def embedding(width, mode, mask_zero=False):
    """For 16x8 the converter cannot calibrate the integer arithmetic that Keras does on tokens."""
    return Lookup(VOCABULARY, width) if mode == "16x8" else layers.Embedding(VOCABULARY, width, mask_zero=mask_zero)


def unrolls(mode):
    """The converter crashes when it calibrates the loop of a recurrent layer."""
    return mode in CALIBRATED


def normalized(x, activation="relu"):
    return layers.Activation(activation)(layers.BatchNormalization()(x))


@model
def classifier(mode):
    x = data(20, 20, 1)
    y = layers.MaxPooling2D()(layers.Conv2D(12, 3, activation="relu")(layers.Rescaling(0.5, -0.1)(x)))
    y = layers.AveragePooling2D(2)(layers.Conv2D(16, 3, activation="elu")(y))
    y = layers.Dropout(0.2)(layers.Dense(24, activation="relu")(layers.Flatten()(y)))
    return x, layers.Dense(10, activation="softmax")(y)


@model
def mobile(mode):
    """Inverted residuals with squeeze and excitation."""
    x = data(16, 16, 3)
    y = normalized(layers.Conv2D(16, 3, 2, use_bias=False)(layers.ZeroPadding2D(((0, 1), (0, 1)))(x)), "hard_swish")
    z = normalized(layers.Conv2D(72, 1)(y), "relu6")
    z = normalized(layers.DepthwiseConv2D(5, padding="same")(z), "swish")
    gate = layers.Conv2D(8, 1, activation="relu")(layers.GlobalAveragePooling2D(keepdims=True)(z))
    z = z * layers.Conv2D(72, 1, activation="hard_sigmoid")(gate)
    y = y + layers.BatchNormalization()(layers.Conv2D(16, 1)(z))
    return x, layers.Dense(7)(layers.GlobalAveragePooling2D()(y))


@model
def shuffle(mode):
    """Split, grouped and separable convolutions, and a shuffle of channels."""
    x = data(10, 10, 4)
    left, right = ops.split(layers.Conv2D(32, 3, padding="same", activation="relu")(x), 2, -1)
    right = layers.SeparableConv2D(16, 3, padding="same", depth_multiplier=2, activation="selu")(right)
    y = layers.Reshape((10, 10, 2, 16))(layers.Concatenate()([left, right]))
    y = layers.Reshape((10, 10, 32))(layers.Permute((1, 2, 4, 3))(y))
    y = layers.Conv2D(16, 3, groups=2, activation="softplus")(y)
    return x, layers.Dense(5, activation="log_softmax")(layers.GlobalMaxPooling2D()(y))


@model
def unet(mode):
    x = data(16, 16, 3)
    top = layers.Conv2D(8, 3, padding="same", activation="relu")(x)
    middle = layers.Conv2D(16, 3, padding="same", activation="relu")(layers.MaxPooling2D()(top))
    bottom = layers.Conv2D(24, 3, padding="same", activation="relu")(layers.MaxPooling2D()(middle))
    y = layers.Concatenate()([layers.Conv2DTranspose(16, 2, 2)(bottom), middle])
    y = layers.UpSampling2D()(layers.Conv2D(8, 3, padding="same", activation="relu")(y))
    y = layers.Cropping2D(1)(layers.Concatenate()([y, top]))
    return x, layers.Conv2D(1, 1, activation="sigmoid")(y)


@model
def segmenter(mode):
    """Dilated branches, bilinear resizing, and each pixel's class."""
    x = data(12, 12, 3)
    y = layers.Conv2D(16, 3, 2, padding="same", activation="relu")(x)
    branches = [layers.Conv2D(8, 3, padding="same", dilation_rate=rate, activation="relu")(y) for rate in (1, 2)]
    branches.append(layers.DepthwiseConv2D(3, padding="same", dilation_rate=3)(y))
    scores = layers.Resizing(12, 12)(layers.Conv2D(4, 1)(layers.Concatenate()(branches)))
    return x, [scores, layers.Lambda(lambda t: tf.argmax(t, -1))(scores)]


@model
def upscaler(mode):
    """Reflected borders, instance normalisation, PReLU and a shuffle of pixels."""
    x = data(8, 8, 3)
    y = layers.Conv2D(16, 3)(ops.pad(x, [[0, 0], [1, 1], [1, 1], [0, 0]], "reflect"))
    y = layers.PReLU(keras.initializers.RandomUniform(0, 0.4), shared_axes=[1, 2])(layers.GroupNormalization(16)(y))
    y = layers.Conv2D(12, 3, padding="same", activation="tanh")(y)
    return x, layers.Lambda(lambda t: tf.nn.depth_to_space(t, 2))(y)


@model
def generator(mode):
    x = data(16)
    y = layers.LeakyReLU(0.2)(layers.Reshape((3, 3, 24))(layers.Dense(216)(x)))
    y = layers.LeakyReLU(0.2)(layers.BatchNormalization()(layers.Conv2DTranspose(12, 4, 2, "same")(y)))
    return x, layers.Conv2DTranspose(1, 3, 2, "same", activation="tanh")(y)


@model
def autoencoder(mode):
    """A variational one, which also gives its error and whether that is an anomaly."""
    x, noise = data(40), data(6)
    y = layers.Dense(32, activation="mish")(layers.Normalization(mean=0.1, variance=0.4)(x))
    code = layers.Dense(6)(y) + ops.exp(0.5 * layers.Dense(6)(y)) * noise
    restored = layers.Dense(40)(layers.Dense(32, activation="leaky_relu")(code))
    error = ops.sqrt(ops.mean(ops.square(restored - x), -1))
    return [x, noise], [restored, error, ops.greater(ops.max(ops.abs(x), -1), 0.97)]


@model
def transformer(mode):
    x = tokens(8)
    y = embedding(32, mode)(x)
    y = layers.LayerNormalization()(y + layers.MultiHeadAttention(2, 16)(y, y, use_causal_mask=True))
    y = layers.LayerNormalization()(y + layers.Dense(32)(layers.Dense(48, activation="gelu")(y)))
    return x, layers.Dense(VOCABULARY, activation="softmax")(y[:, -1])


@model
def vision_transformer(mode):
    x = data(12, 12, 3)
    y = layers.Reshape((9, 32))(layers.Conv2D(32, 4, 4)(x))
    z = layers.RMSNormalization()(y)
    y = y + layers.GroupQueryAttention(16, 4, 2)(z, z)
    gate = ops.gelu(layers.Dense(40)(y), approximate=True)
    y = y + layers.Dense(32)(gate * layers.Dense(40)(y))
    return x, layers.Dense(6)(layers.GlobalAveragePooling1D()(y))


@model
def cross_attention(mode):
    queries, values = data(5, 40), data(7, 40)
    q, v = layers.Dense(32)(queries), layers.Dense(32)(values)
    y = layers.Average()([layers.Attention()([q, v]), layers.AdditiveAttention()([q, v])])
    return [queries, values], layers.EinsumDense("abc,cde->abde", (5, 2, 4), bias_axes="de")(y)


@model
def text_lstm(mode):
    x = tokens(6)
    y = embedding(24, mode, mask_zero=True)(x)
    y = layers.Bidirectional(layers.LSTM(16, unroll=unrolls(mode)))(y)
    return x, layers.Dense(1, activation="sigmoid")(y)


@model
def sensor_gru(mode):
    x = data(12, 6)
    y = layers.MaxPooling1D()(layers.Conv1D(24, 3, activation="relu")(x))
    y = layers.SimpleRNN(12, unroll=unrolls(mode))(layers.GRU(20, return_sequences=True, unroll=unrolls(mode))(y))
    return x, layers.Dense(4, activation="softmax")(y)


@model
def forecaster(mode):
    x = data(5, 3)
    y = layers.RepeatVector(3)(layers.LSTM(20, unroll=unrolls(mode))(x))
    y = layers.GRU(12, return_sequences=True, unroll=True)(y)
    return x, layers.TimeDistributed(layers.Dense(2))(y)


@model
def denoiser(mode):
    """Recurrent layers that keep their states from one frame to the next."""
    x = data(3, 6)
    options = {"stateful": True, "return_sequences": True, "unroll": unrolls(mode)}
    y = layers.GRU(20, reset_after=False, **options)(layers.LSTM(20, **options)(x))
    return x, layers.Dense(6, activation="sigmoid")(layers.SimpleRNN(8, **options)(y)) * x


@model
def wavenet(mode):
    """Causal dilated convolutions with gates."""
    x = data(32, 1)
    y = layers.Conv1D(24, 2, padding="causal")(x)
    for rate in (2, 4):
        a, b = (
            layers.Conv1D(24, 2, padding="causal", dilation_rate=rate, activation=f)(y) for f in ("tanh", "sigmoid")
        )
        y = y + layers.Conv1D(24, 1)(a * b)
    y = layers.AveragePooling1D(4)(layers.SeparableConv1D(8, 3, padding="same")(y))
    return x, layers.Conv1DTranspose(2, 3, 2, "same")(layers.UpSampling1D()(y))


@model
def speaker(mode):
    """Logarithms of a spectrum, pooled statistics, and an embedding of unit length."""
    x = data(20, 16)
    y = normalized(layers.Conv1D(32, 5)(ops.log(ops.abs(x) + 0.1)))
    y = layers.Concatenate()([ops.mean(y, 1), ops.std(y, 1), ops.min(y, 1) + ops.max(y, 1)])
    return x, layers.Lambda(lambda t: tf.math.l2_normalize(t, -1))(layers.Dense(16)(y))


@model
def recommender(mode):
    user, items = tokens(1), tokens(6)
    taste = layers.UnitNormalization()(layers.Flatten()(embedding(24, mode)(user)))
    scores = layers.Dot((2, 1))([embedding(24, mode)(items), taste])
    counts = layers.Dense(6)(ops.sum(ops.one_hot(items, VOCABULARY), 1))
    return [user, items], ops.cumsum(scores + counts, 1)


@model
def yolo(mode):
    """A head that decodes its boxes, and blanks those of little confidence."""
    x = data(16, 16, 3)
    y = normalized(layers.Conv2D(16, 3, 1, "same")(layers.Lambda(lambda t: tf.nn.space_to_depth(t, 2))(x)), "silu")
    y = layers.Concatenate()([y, layers.MaxPooling2D(5, 1, "same")(y)])
    y = layers.Reshape((32, 8))(layers.Conv2D(16, 3, 2, "same")(y))
    centres, sizes, scores = ops.sigmoid(y[..., :2]) * 2 - 0.5, ops.exp(y[..., 2:4]) * 0.3, ops.sigmoid(y[..., 4:])
    boxes = ops.clip(ops.concatenate([centres - sizes / 2, centres + sizes / 2], -1), 0, 1)
    return x, [boxes, ops.where(scores > 0.3, scores, 0.0)]


@model
def keypoints(mode):
    """The peaks of a heat map, the best of them, and their offsets."""
    x = data(12, 12, 3)
    y = layers.Conv2D(16, 3, 2, "same", activation="relu")(x)
    heat = layers.Conv2D(1, 3, padding="same", activation="sigmoid")(y)
    peaks = heat * ops.cast(ops.equal(heat, layers.MaxPooling2D(3, 1, "same")(heat)), "float32")
    scores, places = ops.top_k(layers.Flatten()(peaks), 2)
    offsets = layers.Reshape((36, 2))(layers.Conv2D(2, 1)(y))
    chosen = layers.Lambda(lambda t: tf.gather(t[0], t[1], batch_dims=1), output_shape=(2, 2))([offsets, places])
    return x, [scores, chosen, ops.stack([places // 6, places % 6], -1)]


@model
def video(mode):
    x = data(4, 8, 8, 2)
    y = layers.Conv3D(8, 3, padding="same", activation="relu")(x)
    y = layers.Conv3DTranspose(6, (1, 2, 2), (1, 2, 2))(layers.Conv3D(16, (2, 3, 3), (1, 2, 2))(y))
    return x, layers.Dense(3)(layers.GlobalAveragePooling3D()(y))


@model
def tabular(mode):
    """Numbers and categories, with crossed features and a choice between experts."""
    numbers, category = data(12), tokens(1)
    features = [ops.sign(numbers) * ops.log1p(ops.abs(numbers)), ops.sin(numbers), ops.power(numbers, 3)]
    y = layers.Concatenate()([*features, layers.Flatten()(embedding(4, mode)(category))])
    y = y * layers.Dense(40)(y) + y
    experts = ops.stack([layers.Dense(8, activation=f)(y) for f in ("relu", "celu", "hard_tanh")], 1)
    mixed = ops.sum(experts * ops.expand_dims(layers.Dense(3, activation="softmax")(y), -1), 1)
    return [numbers, category], layers.Maximum()([mixed, ops.flip(mixed, 1)]) / (1.5 + ops.tanh(mixed))


@model
def point_cloud(mode):
    x = data(24, 3)
    turn = layers.Reshape((3, 3))(layers.Dense(9)(layers.GlobalMaxPooling1D()(layers.Conv1D(16, 1)(x))))
    y = normalized(layers.Conv1D(40, 1)(ops.matmul(x, turn)))
    whole = ops.tile(ops.max(y, 1, keepdims=True), [1, 24, 1])
    return x, layers.Softmax(axis=1)(layers.Conv1D(16, 1)(layers.Concatenate()([y, whole])))
