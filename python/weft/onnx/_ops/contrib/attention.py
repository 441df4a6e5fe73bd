"""ONNX Runtime's forms of attention and of the rotary embedding. Each is one `sdpa`."""

import math
from dataclasses import replace
from typing import Any

from weft._expression.layers import sdpa
from weft._expression.math import positions
from weft._expression.rows import matmul_in_source_order
from weft._expression.value import Value, cast, where
from weft._expression.views import along, chunks, concat, reshape, split, stack, take, unsqueeze
from weft._sizes import Size, assume_equal

from ..._node import Node, converts_contrib
from ..._types import I64, DType
from ..attention import KeyBounds, merge_heads, rotary_embedding, split_heads
from .layers import plus

ATTENTION: dict[str, Any] = {"mask_filter_value": -10000.0, "num_heads": None, "scale": 0.0, "unidirectional": 0}
PROJECTED: dict[str, Any] = {
    **ATTENTION,
    "do_rotary": 0,
    "rotary_embedding_dim": 0,
    "past_present_share_buffer": 0,
    "qkv_hidden_sizes": (),
}


def scale_of(node: Node, q: Value) -> float:
    return float(node["scale"]) or 1 / math.sqrt(int(q.shape[3]))


def _padding_bias(node: Node, mask: Value, batch: Size, keys: Size, dtype: DType) -> Value:
    """From flags for keys or for scores, from the lengths, or from the ends and then the starts."""
    key = positions(keys, 3, 4)
    if mask.rank in (2, 3):
        is_seen = unsqueeze(mask, *range(1, 5 - mask.rank)) > 0
    elif mask.rank == 1 and assume_equal(mask.size, batch):
        is_seen = key < along(cast(mask, I64), 0, 4)
    elif mask.rank == 1 and assume_equal(mask.size, 2 * batch):
        end, start = (along(each, 0, 4) for each in chunks(cast(mask, I64), 0, 2))
        is_seen = (key >= start) & (key < end)
    else:
        raise node.limit("a mask of rank 4, or of cumulative lengths")
    return where(is_seen, 0.0, node["mask_filter_value"], dtype)


def _attend(node: Node, q: Value, k: Value, v: Value, past: Size, mask: Value | None, bias: Value | None) -> Value:
    """The keys and values include the `past` ones."""
    if mask is not None:
        bias = plus(_padding_bias(node, mask, q.shape[0], k.shape[2], q.dtype), bias)
    is_causal = node["unidirectional"] and q.shape[2] != 1
    bounds = KeyBounds(q.shape[2], k.shape[2], past, None, None, 0 if is_causal else None)
    options = bounds.options() or {"mask": bounds.mask()}
    return merge_heads(sdpa(q, k, v, attn_scale=scale_of(node, q), bias=bias, **options))


def attend_to_projection(
    node: Node, projected: Value, mask: Value | None, past: Value | None, bias: Value | None = None
) -> list[Value]:
    """`projected` has q, k and v side by side. The past and the present keys and values are stacked."""
    node.refuse_given(**{name: node[name] for name in ("do_rotary", "past_present_share_buffer")})
    parts = split(projected, 2, node["qkv_hidden_sizes"]) if node["qkv_hidden_sizes"] else chunks(projected, 2, 3)
    q, k, v = (split_heads(each, node["num_heads"]) for each in parts)
    if past is not None:
        k, v = concat([take(past, 0, 0), k], 2), concat([take(past, 0, 1), v], 2)
    y = _attend(node, q, k, v, 0 if past is None else past.shape[3], mask, bias)
    return [y, stack([k, v], 0)] if node.wants(1) else [y]


@converts_contrib("Attention", **PROJECTED)
def attention(
    node: Node,
    x: Value,
    weight: Value,
    bias: Value | None = None,
    mask: Value | None = None,
    past: Value | None = None,
    score_bias: Value | None = None,
) -> list[Value]:
    return attend_to_projection(node, plus(matmul_in_source_order(x, weight), bias), mask, past, score_bias)


@converts_contrib("MultiHeadAttention", **ATTENTION)
def multi_head_attention(
    node: Node,
    q: Value,
    k: Value | None = None,
    v: Value | None = None,
    bias: Value | None = None,
    mask: Value | None = None,
    score_bias: Value | None = None,
    past_key: Value | None = None,
    past_value: Value | None = None,
) -> list[Value]:
    def unpacked(x: Value) -> list[Value]:
        """From [batch, length, heads, parts, head]."""
        batch, length, heads, parts, head = x.shape
        return [reshape(take(x, 3, part), [batch, length, heads * head]) for part in range(parts)]

    operands = unpacked(q) if k is None else [q, *unpacked(k)] if v is None else [q, k, v]
    width = operands[0].shape[2]
    biases = [None] * 3 if bias is None else split(bias, 0, [width, width, bias.size - 2 * width])
    # Keys and values of rank 4 were projected by an earlier call.
    q, k, v = (
        x if x.rank == 4 else split_heads(plus(x, own), node["num_heads"])
        for x, own in zip(operands, biases, strict=True)
    )
    if past_key is not None and past_value is not None:
        k, v = concat([past_key, k], 2), concat([past_value, v], 2)
    return [_attend(node, q, k, v, 0 if past_key is None else past_key.shape[2], mask, score_bias), k, v]


def turned(node: Node, x: Value, cos: Value, sin: Value, places: Value, is_interleaved: bool) -> Value:
    """x is [batch, heads, length, head]. The tables say how much of a head turns."""
    attributes = {"rotary_embedding_dim": 2 * cos.shape[1], "interleaved": is_interleaved}
    return rotary_embedding(replace(node, attributes=attributes), x, cos, sin, places)


@converts_contrib(
    "RotaryEmbedding", interleaved=0, num_heads=0, rotary_embedding_dim=0, scale=1.0, is_packed_batching=0
)
def rotary(node: Node, x: Value, places: Value, cos: Value, sin: Value) -> Value:
    node.refuse_given(is_packed_batching=node["is_packed_batching"], scale=node["scale"] != 1)
    heads = x if x.rank == 4 else split_heads(x, node["num_heads"] or int(x.shape[2] // (2 * cos.shape[1])))
    if places.rank < 2:  # the first position
        places = positions(heads.shape[2], 1, 2) + reshape(places, ())
    if node["rotary_embedding_dim"] not in (0, 2 * cos.shape[1]):  # ONNX Runtime then mixes the rows of a table.
        raise node.refusal("tables that are wider than rotary_embedding_dim")
    y = turned(node, heads, cos, sin, places, node["interleaved"])
    return y if x.rank == 4 else merge_heads(y)
