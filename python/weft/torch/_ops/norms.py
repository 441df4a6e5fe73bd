"""Normalisations."""

from collections.abc import Sequence
from typing import Any

import torch

from weft._expression.layers import layer_norm, rms_norm
from weft._expression.math import compute_type, widened
from weft._expression.value import Value, pointwise, results
from weft._expression.views import along, reshape

from .._types import UnsupportedError, torch_dtype
from .registry import Call, converts


def _last_axes(x: Value, shape: Sequence[Any]) -> range:
    return range(x.rank - len(shape), x.rank)


@converts("native_layer_norm")
def layer_normalization(call: Call, x: Value, shape: Any, scale: Any, bias: Any, epsilon: float) -> list[Value]:
    return layer_norm(x, scale, bias, _last_axes(x, shape), epsilon)


@converts("rms_norm")
def rms_normalization(call: Call, x: Value, shape: Any, scale: Any = None, epsilon: float | None = None) -> Value:
    epsilon = torch.finfo(torch_dtype(compute_type(x.dtype))).eps if epsilon is None else epsilon
    return rms_norm(x, scale, _last_axes(x, shape), epsilon)


@converts("native_group_norm")
def group_normalization(call: Call, x: Value, scale: Any, bias: Any, *sizes: Any) -> list[Value]:
    *_, groups, epsilon = sizes
    image = x if x.rank > 2 else reshape(x, [*x.shape, 1])
    y = results("groupnorm", [(image.shape, x.dtype)], (image, scale, bias), groups=int(groups), epsilon=epsilon)[0]
    return [reshape(y, x.shape)]


@converts("_native_batch_norm_legit_no_training", "_batch_norm_no_update")
def batch_normalization(
    call: Call, x: Value, scale: Any, bias: Any, mean: Value, variance: Value, momentum: float, epsilon: float
) -> list[Value]:
    inv_variance = pointwise("rsqrt", widened(variance) + epsilon)
    return [Value("batchnorm_inference", x.shape, x.dtype, (x, scale, bias, mean, inv_variance))]


@converts("_native_batch_norm_legit.no_stats")
def normalization_by_the_batch(
    call: Call, x: Value, scale: Any, bias: Any, is_training: bool, momentum: float, epsilon: float
) -> list[Value]:
    """An instance norm arrives as this, with its samples among the channels."""
    if not is_training:
        raise UnsupportedError("it has no statistics")
    scale, bias = (each and along(each, 1, x.rank) for each in (scale, bias))
    return layer_norm(x, scale, bias, [0, *range(2, x.rank)], epsilon)[:1]
