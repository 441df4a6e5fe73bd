"""Convolutions and their transposes."""

from dataclasses import replace

from weft._expression.layers import with_padding_absorbed
from weft._expression.math import add_channel_bias, pad
from weft._expression.value import Value, common_type, constant, number_in
from weft._expression.views import along
from weft._sizes import assume_equal, fixed

from .._node import Node, converts
from .._types import F16, F32, I8, I32
from .codes import BYTES, centred
from .shapes import pad_with
from .window import Window

CHANNEL_MULTIPLE = 16  # that the 8-bit kernels need


def convolve(node: Node, x: Value, w: Value, window: Window | None = None) -> Value:
    """Sums of i8 are i32."""
    if not assume_equal(x.shape[1], w.shape[1] * node["group"]):
        raise ValueError(f"the channels do not fit the weights and {node['group']} groups")
    if window is None and (y := _on_centred_codes(node, x, w)):
        return y
    window = window or Window.sliding(node, x.shape[2:], w.shape[2:])
    dtype = I32 if common_type(x, w) == I8 else x.dtype
    shape = (x.shape[0], w.shape[0], *window.positions)
    options = {**window.options(), "groups": node["group"]}
    return with_padding_absorbed(Value("conv_fprop", shape, dtype, (x, w), options))


def padded_for(node: Node, x: Value, w: Value, filler: Value) -> tuple[Value, Window]:
    """The image with the node's padding, which is `filler`, and the window that then needs none."""
    window = Window.sliding(node, x.shape[2:], w.shape[2:])
    if number_in(filler) == 0:
        return x, window
    x, nothing = pad_with(x, window.before, window.after, filler), (0,) * len(window.taps)
    return x, replace(window, sizes=x.shape[2:], before=nothing, after=nothing)


def _runs_in_8_bits(node: Node, x: Value, w: Value) -> bool:
    """By the planner's conditions for two dequantized factors."""
    window = Window.sliding(node, x.shape[2:], w.shape[2:])
    is_padded = any(each != 0 for each in (*window.before, *window.after))
    can_pad = not (is_padded and isinstance(x.options.get("zero_point"), Value))
    return w.shape[1] % CHANNEL_MULTIPLE == 0 and "zero_point" not in w.options and can_pad


def _on_centred_codes(node: Node, x: Value, w: Value) -> Value | None:
    """f16 holds a byte less its zero point exactly. So tensor cores also take what the 8-bit kernels do not."""
    if not all(it.op == "dequantize" and it.dtype == F32 and it.operands[0].dtype in BYTES for it in (x, w)):
        return None
    x_scale, w_scale = x.operands[1], w.operands[1]
    if x_scale.rank > 0 or "block" in w.options or any(size != 1 for size in w_scale.shape[1:]):
        return None
    if _runs_in_8_bits(node, x, w):
        return None

    def factor(real: Value) -> Value:
        zero_point = real.options.get("zero_point")
        return centred(real.operands[0], constant(zero_point, I32) if isinstance(zero_point, int) else zero_point, F16)

    sums = replace(convolve(node, factor(x), factor(w)), dtype=F32)
    scale: Value = x_scale * along(w_scale, 1, x.rank)
    return sums * scale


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
