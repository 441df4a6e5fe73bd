"""Weft's fused layers."""

import operator
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from weft._sizes import assume_same_shape, fixed

from .math import compute_type
from .value import Value, broadcast, common_type, results, unbroadcast
from .views import with_rank


def _parameter(parameter: Value | None, x: Value) -> Value | None:
    """In the input's rank, since Weft may take a vector for one that is per channel."""
    return None if parameter is None else with_rank(unbroadcast(broadcast(parameter, x.shape)), x.rank)


def layer_norm(x: Value, scale: Value | None, bias: Value | None, axes: Iterable[int], epsilon: float) -> list[Value]:
    """The result, the mean and the inverse of the deviation."""
    axes = tuple(axes)
    statistic = tuple(1 if axis in axes else size for axis, size in enumerate(x.shape)), compute_type(x.dtype)
    operands = (x, _parameter(scale, x), _parameter(bias, x))
    return results("layernorm", [(x.shape, x.dtype), statistic, statistic], operands, axes=axes, epsilon=epsilon)


def rms_norm(x: Value, scale: Value | None, axes: Iterable[int], epsilon: float) -> Value:
    return results("rmsnorm", [(x.shape, x.dtype)], (x, _parameter(scale, x)), axes=tuple(axes), epsilon=epsilon)[0]


def sdpa(q: Value, k: Value, v: Value, **options: Any) -> Value:
    """q, k and v are [batch, heads, length, head]. Options that are None are left out."""
    if not (assume_same_shape(k.shape[:3], v.shape[:3]) and assume_same_shape(q.shape[::3], k.shape[::3])):
        raise ValueError(f"the queries {q}, the keys {k} and the values {v} do not fit each other")
    fixed((q.shape[1], k.shape[1]))  # One must divide the other.
    for name in ("bias", "mask"):
        options[name] = options.get(name) and broadcast(options[name], (*q.shape[:3], k.shape[2]))
        options[name] = options[name] and unbroadcast(options[name])
    given = {name: each for name, each in options.items() if each is not None}
    return results("sdpa", [((*q.shape[:-1], v.shape[-1]), common_type(q, k, v))], (q, k, v), **given)[0]


def with_padding_absorbed(convolution: Value) -> Value:
    """A convolution takes the place of a `pad` with zeros before it, as for "same" padding, and so saves a copy."""
    (image, weight), options = convolution.operands, convolution.options
    if convolution.op != "conv_fprop" or image.op != "pad" or image.options != {"mode": "constant", "value": 0}:
        return convolution
    source, *added = image.operands
    before, after = ((0,) * (image.rank - len(each)) + each for each in added)
    if not all(isinstance(each, int) for each in before + after) or any(before[:2] + after[:2]):
        return convolution
    padding = tuple(map(operator.add, options["padding"], before[2:]))
    post_padding = tuple(map(operator.add, options.get("post_padding", options["padding"]), after[2:]))
    reaches = [dilation * (taps - 1) for dilation, taps in zip(options["dilation"], weight.shape[2:], strict=True)]
    if any(map(operator.gt, padding + post_padding, reaches * 2)):  # Fast kernels need data in every window.
        return convolution
    options = {**options, "padding": padding, "post_padding": post_padding}
    return replace(convolution, operands=(source, weight), options=options)
