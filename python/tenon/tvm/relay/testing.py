"""Networks with random weights, in the shapes that TVM's have."""

import contextlib
import itertools
import math
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np

from ..._errors import ArgumentError
from ..._library import choose
from .. import nd
from .._coverage import namespace
from .._expressions import Expr, as_function, var
from .._graph import type_of
from ..ir import IRModule
from .operators import BY_NAME

_nn = SimpleNamespace(**{name.removeprefix("nn."): function for name, function in BY_NAME.items()})
_STAGES = {18: (2, 2, 2, 2), 34: (3, 4, 6, 3), 50: (3, 4, 6, 3), 101: (3, 4, 23, 3), 152: (3, 8, 36, 3)}


def create_workload(net: Expr, initializer: Any = None, seed: int = 0) -> tuple[IRModule, dict[str, nd.NDArray]]:
    """Each parameter but `data` gets a value, by the ending of its name."""
    function, rng, params = as_function(net), np.random.default_rng(seed), {}
    for parameter, type in zip(function.params, type_of(function).arg_types, strict=True):
        name = parameter.name_hint
        value = np.full(type.shape, name.endswith(("gamma", "var")), type.dtype)
        if name.endswith("weight"):
            value[...] = rng.uniform(-1, 1, type.shape) * math.sqrt(3 * max(type.shape) / value.size)
        if name != "data":
            params[name] = nd.array(initializer(name, value) or value if initializer else value)
    return IRModule.from_expr(function), params


def run_infer_type(expr: Expr) -> Expr:
    type_of(expr)
    return expr


def conv2d(data: Expr, weight: Any = None, *, name: str, **others: Any) -> Any:
    return _nn.conv2d(data, weight or var(f"{name}_weight"), **others)


def batch_norm_infer(data: Expr, *, name: str, **others: Any) -> Any:
    vectors = {part: var(f"{name}_{part}") for part in ("gamma", "beta", "moving_mean", "moving_var")}
    return _nn.batch_norm(data, **vectors | others)[0]


def dense_add_bias(data: Expr, weight: Any = None, bias: Any = None, units: Any = None, *, name: str) -> Any:
    return _nn.bias_add(_nn.dense(data, weight or var(f"{name}_weight"), units), bias or var(f"{name}_bias"), -1)


def _conv(x: Expr, name: str, layout: str, channels: int, size: int, stride: int = 1, **others: Any) -> Any:
    layouts: dict[str, Any] = {"data_layout": layout, "kernel_layout": "OIHW" if layout == "NCHW" else "HWIO"}
    window = {"kernel_size": size, "strides": stride, "padding": size // 2}
    return conv2d(x, name=name, channels=channels, **layouts | window | others)


def _activated(x: Expr, name: str, layout: str, epsilon: float = 2e-5) -> Any:
    return _nn.relu(batch_norm_infer(x, name=name, axis=layout.index("C"), epsilon=epsilon))


def _classified(x: Expr, name: str, layout: str, classes: int) -> Any:
    return _nn.softmax(dense_add_bias(_nn.batch_flatten(_nn.global_avg_pool2d(x, layout)), units=classes, name=name))


def _mlp(batch_size: int, num_classes: int = 10, image_shape: Any = (1, 28, 28), dtype: str = "float32") -> Any:
    x = _nn.batch_flatten(var("data", shape=(batch_size, *image_shape), dtype=dtype))
    for name, units in ("fc1", 128), ("fc2", 64):
        x = _nn.relu(dense_add_bias(x, units=units, name=name))
    return _nn.softmax(dense_add_bias(x, units=num_classes, name="fc3"))


def _dqn(
    batch_size: int, num_actions: int = 18, image_shape: Any = (4, 84, 84), dtype: str = "float32", layout: str = "NCHW"
) -> Any:
    x: Expr = var("data", shape=(batch_size, *image_shape), dtype=dtype)
    for name, *sizes in ("conv1", 32, 8, 4), ("conv2", 64, 4, 2), ("conv3", 64, 3, 1):
        x = _nn.relu(_nn.bias_add(_conv(x, name, layout, *sizes, padding=0), var(f"{name}_bias"), layout.index("C")))
    x = _nn.relu(dense_add_bias(_nn.batch_flatten(x), units=512, name="dense1"))
    return dense_add_bias(x, units=num_actions, name="dense2")


def _mobilenet(
    batch_size: int = 1,
    num_classes: int = 1000,
    image_shape: Any = (3, 224, 224),
    dtype: str = "float32",
    layout: str = "NCHW",
) -> Any:
    x = _conv(var("data", shape=(batch_size, *image_shape), dtype=dtype), "conv_block_1_conv", layout, 32, 3, 2)
    x, widths = _activated(x, "conv_block_1_bn", layout, 1e-5), [32, 64, 128, 128, 256, 256, *[512] * 6, 1024, 1024]
    for number, (before, after) in enumerate(itertools.pairwise(widths), 1):
        name = f"separable_conv_block_{number}"
        x = _conv(x, name, layout, before, 3, 1 + (64 <= before < after), groups=before)
        x = _conv(_activated(x, f"{name}_bn1", layout, 1e-5), f"{name}_conv2", layout, after, 1)
        x = _activated(x, f"{name}_bn2", layout, 1e-5)
    return _classified(x, "fc", layout, num_classes)


def _residual_unit(x: Expr, name: str, layout: str, convolutions: Sequence[tuple[int, int]], stride: int) -> Any:
    """A stride of 0 stands for 1, in a unit whose shortcut is its input."""
    y = first = _activated(x, f"{name}_bn1", layout)
    for number, sizes in enumerate(convolutions, 1):
        y = _activated(y, f"{name}_bn{number}", layout) if number > 1 else y
        y = _conv(y, f"{name}_conv{number}", layout, *sizes, stride if number == 1 and stride else 1)
    return y + (_conv(first, f"{name}_sc", layout, convolutions[-1][0], 1, stride) if stride else x)


def _resnet(
    batch_size: int = 1,
    num_classes: int = 1000,
    num_layers: int = 18,
    image_shape: Any = (3, 224, 224),
    layout: str = "NCHW",
    dtype: str = "float32",
) -> Any:
    height = image_shape[layout.index("H") - 1]
    if num_layers not in (range(8, 164, 6) if height <= 28 else _STAGES):
        raise ArgumentError(f"there is no ResNet of {num_layers} layers for images of {height} rows")
    width, stages = (16, [num_layers // 6] * 3) if height <= 28 else (64, _STAGES[num_layers])
    x = var("data", shape=(batch_size, *image_shape), dtype=dtype)
    x = batch_norm_infer(x, name="bn_data", axis=layout.index("C"), epsilon=2e-5, scale=False)
    x = _conv(x, "conv0", layout, width, *((3, 1) if height <= 32 else (7, 2)))
    x = x if height <= 32 else _nn.max_pool2d(_activated(x, "bn0", layout), 3, 2, padding=1, layout=layout)
    for stage, units in enumerate(stages):
        c = width << stage
        sizes = [(c, 1), (c, 3), (4 * c, 1)] if num_layers >= 50 and height > 28 else [(c, 3), (c, 3)]
        for unit in range(units):
            x = _residual_unit(x, f"stage{stage + 1}_unit{unit + 1}", layout, sizes, 0 if unit else 1 + (stage > 0))
    return _classified(_activated(x, "bn1", layout), "fc1", layout, num_classes)


def _network(define: Any) -> Any:
    def get_net(*arguments: Any, **keywords: Any) -> Expr:
        return as_function(define(*arguments, **keywords))

    def get_workload(*arguments: Any, **keywords: Any) -> Any:
        return create_workload(define(*arguments, **keywords))

    return namespace(f"{__name__}.{define.__name__[1:]}", get_net=get_net, get_workload=get_workload)


def TempOpAttr(op_name: str, attr_key: str, attr_value: Any) -> Any:
    """Only for the hooks that choose among TVM's ways to the same result."""
    choose("attribute of an operator", attr_key, ("FTVMQnnLegalize", "FTVMLegalize", "FTVMAlterOpLayout"))
    return contextlib.nullcontext()


mlp, dqn, mobilenet, resnet = map(_network, (_mlp, _dqn, _mobilenet, _resnet))
layers = namespace(
    f"{__name__}.layers", conv2d=conv2d, batch_norm_infer=batch_norm_infer, dense_add_bias=dense_add_bias
)
init = namespace(f"{__name__}.init", create_workload=create_workload)
temp_op_attr = namespace(f"{__name__}.temp_op_attr", TempOpAttr=TempOpAttr)
__all__ = ["create_workload", "dqn", "init", "layers", "mlp", "mobilenet", "resnet", "run_infer_type"]
