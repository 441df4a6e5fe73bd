"""Convolutions, their transposes, and the sum of overlapping blocks."""

import functools
import math
import operator
from collections.abc import Sequence
from typing import Any

from weft._expression.layers import with_padding_absorbed
from weft._expression.math import add_channel_bias, equal, gather, positions, widened
from weft._expression.value import Value, cast, common_type, pointwise, where
from weft._expression.views import along, reshape, take
from weft._sizes import Size, assume_at_most, fixed

from .._types import UnsupportedError
from .registry import Call, converts


def per_axis(numbers: Sequence[Size], rank: int) -> tuple[int, ...]:
    """One number stands for all axes."""
    return fixed(numbers) * (rank if len(numbers) == 1 else 1)


@converts("convolution")
def convolution(
    call: Call,
    x: Value,
    weight: Value,
    bias: Value | None,
    stride: Sequence[Size],
    padding: Sequence[Size],
    dilation: Sequence[Size],
    is_transposed: bool,
    output_padding: Sequence[Size],
    groups: Size,
) -> Value:
    given = {"stride": stride, "padding": padding, "dilation": dilation}
    options = {name: per_axis(each, x.rank - 2) for name, each in given.items()}
    if is_transposed and any(map(operator.ge, per_axis(output_padding, x.rank - 2), options["stride"])):
        raise UnsupportedError("its output padding is no less than its stride")
    fixed((x.shape[1], *weight.shape))
    for size in call.shape[2:]:
        assume_at_most(1, size)
    op = "conv_dgrad" if is_transposed else "conv_fprop"
    y = Value(op, call.shape, common_type(x, weight), (x, weight), {**options, "groups": int(groups)})
    return add_channel_bias(with_padding_absorbed(y), bias and cast(bias, y.dtype))


@converts("col2im")
def fold(call: Call, x: Value, sizes: Any, *geometry: Sequence[Size]) -> Value:
    """Each pixel looks up the blocks that cover it, along one axis after the other. So nothing is scattered."""
    axes = list(zip(call.shape[-2:], *(per_axis(each, 2) for each in geometry), strict=True))
    counts = [
        (size + 2 * padding - dilation * (taps - 1) - 1) // step + 1 for size, taps, dilation, padding, step in axes
    ]
    y = reshape(widened(x), [math.prod(call.shape[:-2]), axes[0][1], axes[1][1], *counts])
    for axis, (size, taps, dilation, padding, stride), count in zip((-2, -1), axes, counts, strict=True):
        terms = []
        for tap in range(taps):
            distance = positions(size, 0, 1) + (padding - tap * dilation)
            is_covered = (distance >= 0) & (distance < count * stride) & equal(pointwise("mod", distance, stride), 0)
            blocks = gather(take(y, 1, tap), call.fold(where(is_covered, distance / stride, 0)), axis)
            terms.append(where(call.fold(along(is_covered, axis, 2)), blocks, 0))
        y = functools.reduce(operator.add, terms)
    return reshape(y, call.shape)
