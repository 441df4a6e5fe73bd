"""The one op that `torch.nn.TransformerEncoderLayer` calls in inference."""

from weft._expression.layers import layer_norm
from weft._expression.types import BOOL
from weft._expression.value import Value, cast, pointwise
from weft._expression.views import chunks, reshape, transpose

from .attention import attention
from .products import linear
from .registry import Call, aten, converts, ensure_fake
from .shapes import reshaped

KEY_PADDING = 1  # the type of a mask [batch, keys]

ensure_fake(aten._transformer_encoder_layer_fwd.default, lambda x, *rest, **options: x.new_empty(x.shape))


@converts("_transformer_encoder_layer_fwd")
def encoder_layer(
    call: Call,
    x: Value,
    width: int,
    heads: int,
    qkv_weight: Value,
    qkv_bias: Value,
    out_weight: Value,
    out_bias: Value,
    is_gelu: bool,
    is_norm_first: bool,
    epsilon: float,
    first_scale: Value,
    first_bias: Value,
    second_scale: Value,
    second_bias: Value,
    up_weight: Value,
    up_bias: Value,
    down_weight: Value,
    down_bias: Value,
    mask: Value | None = None,
    mask_type: int | None = None,
) -> Value:
    """Any element of the mask but 0 hides its key."""
    batch, length, _ = x.shape
    if mask is not None:
        mask = call.fold(~cast(reshaped(mask, (batch, 1, 1, length)) if mask_type == KEY_PADDING else mask, BOOL))

    def attend(y: Value) -> Value:
        parts = chunks(linear(call, y, qkv_weight, qkv_bias), 2, 3)
        q, k, v = (transpose(reshape(it, [batch, length, heads, width // heads]), [0, 2, 1, 3]) for it in parts)
        return linear(
            call, reshape(transpose(attention(call, q, k, v, mask), [0, 2, 1, 3]), y.shape), out_weight, out_bias
        )

    def feed_forward(y: Value) -> Value:
        hidden = pointwise("gelu" if is_gelu else "relu", linear(call, y, up_weight, up_bias))
        return linear(call, hidden, down_weight, down_bias)

    for block, scale, bias in ((attend, first_scale, first_bias), (feed_forward, second_scale, second_bias)):
        if is_norm_first:
            x = x + block(layer_norm(x, scale, bias, [2], epsilon)[0])
        else:
            x = layer_norm(x + block(x), scale, bias, [2], epsilon)[0]
    return x
