"""Convolutions and their transposes."""

import operator
from collections.abc import Sequence

from weft._expression.math import add_channel_bias
from weft._expression.value import Value, cast, common_type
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
    return add_channel_bias(y, bias and cast(bias, y.dtype))
