"""Convolutions and their transposes."""

from dataclasses import replace

from weft._expression.math import add_channel_bias, pad
from weft._expression.value import Value, common_type
from weft._sizes import assume_equal, fixed

from .._node import Node, converts
from .._types import I8, I32
from .window import Window


def convolve(node: Node, x: Value, w: Value) -> Value:
    """Sums of i8 are i32."""
    if not assume_equal(x.shape[1], w.shape[1] * node["group"]):
        raise ValueError(f"the channels do not fit the weights and {node['group']} groups")
    window = Window.sliding(node, x.shape[2:], w.shape[2:])
    dtype = I32 if common_type(x, w) == I8 else x.dtype
    shape = (x.shape[0], w.shape[0], *window.positions)
    return Value("conv_fprop", shape, dtype, (x, w), {**window.options(), "groups": node["group"]})


@converts("Conv")
def conv(node: Node, x: Value, w: Value, bias: Value | None = None) -> Value:
    return add_channel_bias(convolve(node, x, w), bias)


@converts("ConvTranspose")
def conv_transpose(node: Node, x: Value, w: Value, bias: Value | None = None) -> Value:
    if not assume_equal(x.shape[1], w.shape[0]):
        raise ValueError("the channels do not fit the weights")
    window = Window.of(node, x.shape[2:], w.shape[2:])
    axes = range(x.rank - 2)
    extra = node.get("output_padding") or [0 for _ in axes]
    reached = [(window.sizes[i] - 1) * window.stride[i] + window.spans[i] for i in axes]
    wanted = node.get("output_shape", [])[-len(axes) :]
    if not wanted and node["auto_pad"].startswith("SAME"):
        wanted = [window.sizes[i] * window.stride[i] for i in axes]
    if wanted:
        window = window.sharing(node, [max(0, reached[i] + extra[i] - wanted[i]) for i in axes])
    else:
        wanted = [reached[i] + extra[i] - window.before[i] - window.after[i] for i in axes]

    # The gradient may run up to a stride past the last position that a tap reaches. Zeros make up the rest.
    sizes = [min(wanted[i], reached[i] - window.before[i] + window.stride[i] - 1) for i in axes]
    window = replace(window, after=fixed(max(0, reached[i] - window.before[i] - sizes[i]) for i in axes))
    shape = (x.shape[0], w.shape[1] * node["group"], *sizes)
    y = Value("conv_dgrad", shape, common_type(x, w), (x, w), {**window.options(), "groups": node["group"]})
    return add_channel_bias(pad(y, [0 for _ in axes], [wanted[i] - sizes[i] for i in axes]), bias)
