"""Attention and rotary embedding."""

import math
from dataclasses import dataclass
from typing import Any

from weft._expression.layers import sdpa
from weft._expression.math import equal, gather, matmul, pad, pick, positions, reduce, softmax, widened
from weft._expression.value import Value, cast, full, pointwise, where
from weft._expression.views import along, concat, reshape, split, transpose, transpose_matrices, unsqueeze
from weft._sizes import Size, assume_equal, broadcast_shapes, shortfall

from .._node import Node, converts
from .._types import BOOL, I32


def split_heads(x: Value, heads: int) -> Value:
    """[batch, length, heads * head] as [batch, heads, length, head]."""
    return transpose(reshape(x, [*x.shape[:2], heads, x.shape[2] // heads]), [0, 2, 1, 3])


def merge_heads(x: Value) -> Value:
    batch, heads, length, head = x.shape
    return reshape(transpose(x, [0, 2, 1, 3]), [batch, length, heads * head])


@dataclass(frozen=True)
class KeyBounds:
    """Which keys a query sees by its position alone."""

    queries: Size
    keys: Size
    past: Size  # keys before the first query
    lengths: Value | None  # [batch]: with these, the last query lies at the last key of its sequence
    left: int | None
    right: int | None

    def mask(self) -> Value:
        key, query = positions(self.keys, 3, 4), positions(self.queries, 2, 4) + self.past
        sees = full((), True, BOOL)
        if self.lengths is not None:
            length = along(self.lengths, 0, 4)
            query, sees = query + length - self.queries, key < length
        if self.left is not None:
            sees &= key >= query - self.left
        if self.right is not None:
            sees &= key <= query + self.right
        return sees

    def options(self) -> dict[str, Any] | None:
        """For `sdpa`, if the first or the last query lies on the diagonal."""
        options: dict[str, Any] = {"seq_len_kv": self.lengths and cast(self.lengths, I32)}
        if self.left is None and self.right is None:
            return options
        if self.past not in (0, self.keys - self.queries):
            return None
        if self.past != 0 or self.lengths is not None:
            options["diagonal_alignment"] = "bottom_right"
        return options | {
            "use_causal_mask": self.right == 0,
            "window_left": self.left,
            "window_right": self.right or None,
        }


def _scores(node: Node, q: Value, k: Value, scale: float, bias: Value | None, mask: Value) -> Value:
    """The op's fourth output, which a fused kernel never holds."""
    stage, heads = node["qk_matmul_output_mode"], int(q.shape[1])
    k = pick(k, 1, [head * int(k.shape[1]) // heads for head in range(heads)])
    scores = matmul(widened(q), transpose_matrices(widened(k))) * scale
    if stage >= 1 and node["softcap"] > 0:
        scores = pointwise("tanh", scores / node["softcap"]) * node["softcap"]
    if stage >= 2:
        scores = where(mask, scores if bias is None else scores + cast(bias, scores.dtype), -math.inf)
    if stage == 3:
        scores = where(equal(reduce("max", scores, [3]), -math.inf), 0, softmax(scores, 3))
    return cast(scores, q.dtype)


@converts("Attention")
def attention(
    node: Node,
    q: Value,
    k: Value,
    v: Value,
    attn_mask: Value | None = None,
    past_key: Value | None = None,
    past_value: Value | None = None,
    lengths: Value | None = None,
) -> list[Value]:
    has_merged_heads = q.rank == 3
    if has_merged_heads:
        q, k, v = split_heads(q, node["q_num_heads"]), *(split_heads(each, node["kv_num_heads"]) for each in (k, v))
    if past_key is not None and past_value is not None:
        k, v = concat([past_key, k], 2), concat([past_value, v], 2)

    if lengths is not None and not assume_equal(lengths.size, q.shape[0]):
        raise ValueError("the lengths do not fit the batch")

    bias, mask = None, full((), True, BOOL)
    if attn_mask is not None:
        is_bias = attn_mask.dtype != BOOL
        attn_mask = pad(attn_mask, [0], [shortfall(attn_mask.shape[-1], k.shape[2])], value=-math.inf if is_bias else 0)
        bias, mask = (attn_mask, mask) if is_bias else (None, attn_mask)

    left, right = (size if (size := node.get(f"{side}_window_size", -1)) >= 0 else None for side in ("left", "right"))
    past = 0 if past_key is None else past_key.shape[2]
    bounds = KeyBounds(q.shape[2], k.shape[2], past, lengths, left, 0 if node["is_causal"] else right)
    options = bounds.options()
    if options is None:
        options = {"mask": mask & bounds.mask()}
    elif attn_mask is mask:
        options["mask"] = mask

    scale = node.get("scale", 1 / math.sqrt(int(q.shape[3])))
    wide_v = cast(v, q.dtype)
    y = sdpa(q, k, wide_v, attn_scale=scale, bias=bias, soft_cap=max(node["softcap"], 0) or None, **options)
    outputs = [merge_heads(y) if has_merged_heads else y, k, v]
    return [*outputs, _scores(node, q, k, scale, bias, mask & bounds.mask())] if node.wants(3) else outputs


@converts("RotaryEmbedding")
def rotary_embedding(node: Node, x: Value, cos: Value, sin: Value, position_ids: Value | None = None) -> Value:
    heads = split_heads(x, node["num_heads"]) if x.rank == 3 else x
    if position_ids is not None:
        cos, sin = gather(cos, position_ids, 0), gather(sin, position_ids, 0)
    width = node["rotary_embedding_dim"] or heads.shape[3]
    turned, kept = split(heads, 3, [width, heads.shape[3] - width])
    broadcast_shapes((turned.shape[0], turned.shape[2], width // 2), cos.shape, sin.shape)  # relates symbolic dims
    operands = (turned, unsqueeze(cos, 1), unsqueeze(sin, 1))
    turned = Value("rotary_embedding", turned.shape, x.dtype, operands, {"interleaved": bool(node["interleaved"])})
    y = concat([turned, kept], 3)
    return merge_heads(y) if x.rank == 3 else y
