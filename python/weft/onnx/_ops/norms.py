"""Normalisations."""

import math

from weft._expression.layers import layer_norm, rms_norm
from weft._expression.math import equal, pick, reduce, widened
from weft._expression.value import Value, cast, pointwise, results, where
from weft._expression.views import axis_of, reshape
from weft._sizes import assume_equal

from .._node import Node, converts
from .._types import dtype_of
from .pooling import pool
from .window import Window


def _require_channels(x: Value, parameter: Value) -> None:
    if not assume_equal(x.shape[1], parameter.size):
        raise ValueError(f"{parameter} does not have an entry for each channel")


@converts("LayerNormalization")
def layer_normalization(node: Node, x: Value, scale: Value, bias: Value | None = None) -> list[Value]:
    y, *statistics = layer_norm(x, scale, bias, range(axis_of(node["axis"], x.rank), x.rank), node["epsilon"])
    return [y, *(cast(each, dtype_of(node["stash_type"])) for each in statistics)]


@converts("RMSNormalization")
def rms_normalization(node: Node, x: Value, scale: Value) -> Value:
    return cast(rms_norm(x, scale, range(axis_of(node["axis"], x.rank), x.rank), node["epsilon"]), scale.dtype)


@converts("BatchNormalization")
def batch_normalization(node: Node, x: Value, scale: Value, bias: Value, mean: Value, variance: Value) -> list[Value]:
    if not node.get("spatial", 1):
        raise node.refusal("spatial=0")
    if node.version < 14 and any(node.outputs[1:]):
        raise node.refusal("the training outputs of opsets before 14")
    data = x if x.rank > 1 else reshape(x, [x.size, 1])
    _require_channels(data, scale)
    running = []
    if node.get("training_mode"):
        # Weft's batchnorm keeps an unbiased running variance, and ONNX a biased one.
        axes, wide, momentum = [0, *range(2, data.rank)], widened(data), float(node["momentum"])
        centre = reduce("mean", wide, axes)
        spread = reduce("mean", (wide - centre) * (wide - centre), axes)
        batch = [reshape(each, mean.shape) for each in (centre, spread)]
        for old, new in zip((mean, variance), batch, strict=True):
            running.append(cast(cast(old, new.dtype) * momentum + new * (1 - momentum), old.dtype))
        mean, variance = batch
    inv_variance = pointwise("rsqrt", widened(variance) + node["epsilon"])
    y = Value("batchnorm_inference", data.shape, x.dtype, (data, scale, bias, mean, inv_variance))
    return [reshape(y, x.shape), *running]


@converts("GroupNormalization", "InstanceNormalization")
def group_normalization(node: Node, x: Value, scale: Value, bias: Value) -> Value:
    if node.op == "GroupNormalization" and node.version < 21:  # The parameters are for each group.
        channels = int(x.shape[1])
        spread = [channel * node["num_groups"] // channels for channel in range(channels)]
        scale, bias = pick(scale, 0, spread), pick(bias, 0, spread)
    _require_channels(x, scale)
    if node.op == "InstanceNormalization":
        return results("instancenorm", [(x.shape, x.dtype)], (x, scale, bias), epsilon=node["epsilon"])[0]
    groups = node["num_groups"]
    return results("groupnorm", [(x.shape, x.dtype)], (x, scale, bias), groups=groups, epsilon=node["epsilon"])[0]


@converts("LpNormalization")
def lp_normalization(node: Node, x: Value) -> Value:
    wide = widened(x)
    norm = reduce(node.choice("p", {1: "norm1", 2: "norm2"}), wide, [node["axis"]])
    return cast(where(equal(norm, 0), 0, wide / norm), x.dtype)


@converts("LRN")
def local_response_normalization(node: Node, x: Value) -> Value:
    wide, size = widened(x), node["size"]
    image = reshape(wide * wide, [x.shape[0], 1, x.shape[1], math.prod(x.shape[2:])])
    window = Window(image.shape[2:], (size, 1), (1, 1), (1, 1), before=((size - 1) // 2, 0), after=(size // 2, 0))
    mean_square = reshape(pool("avg_pool", image, window, count_padding=True), x.shape)
    return cast(wide / pointwise("pow", mean_square * node["alpha"] + node["bias"], node["beta"]), x.dtype)
