"""`GroupQueryAttention`, which the decoders of ONNX Runtime's model builder use, and its three kinds of cache."""

from dataclasses import dataclass
from typing import Any

from weft._expression.layers import rms_norm, sdpa
from weft._expression.math import clamp, equal, gather, pad, positions
from weft._expression.value import Value, cast, constant, pointwise, where
from weft._expression.views import along, reshape, split, take_range, unsqueeze, with_size
from weft._sizes import Size, assume_at_most, assume_equal, assume_same_shape, check_at_most

from ..._node import Node, converts_contrib
from ..._types import I32, I64
from ..attention import merge_heads, split_heads
from .attention import scale_of, turned


@dataclass(frozen=True)
class _Cache:
    """Keys or values."""

    seen: Value  # what attention reads
    present: Value


def _rows(x: Value, row: Value, is_kept: Value) -> Value:
    """Of each head of x, the rows `row` [batch, 1, rows], or zeros."""
    batch, heads, length, head = x.shape
    first, count = (positions(batch, 0, 3) * heads + positions(heads, 1, 3)) * length, batch * heads * length
    return gather(reshape(x, [count, head]), where(is_kept, first + row, count), 0)


def _copied(past: Value | None, new: Value, start: Value, capacity: Size) -> Value:
    """A cache with each sequence's `new` rows from its `start` [batch] on, and zeros after them."""
    row = positions(capacity, 2, 3) - along(start, 0, 3)
    rows = _rows(new, row, (row >= 0) & (row < new.shape[2]))
    if past is None or past.shape[2] == 0:
        return rows
    return where(unsqueeze(row, 3) < 0, pad(past, [0, 0], [capacity - past.shape[2], 0]), rows)


def _whole(node: Node, past: Value | None, new: Value, start: Value, total: Value) -> _Cache:
    """It grows by the new rows, or is a buffer that has room for them."""
    room, length = 0 if past is None else past.shape[2], new.shape[2]
    if node.scope.shares_caches:
        if past is None or past.op != "input":
            raise ValueError("past_present_share_buffer needs caches that are inputs of the model")
        room = int(room)  # One graph then serves all lengths up to it.
        if not (assume_at_most(length, room) and (total.reads_input or check_at_most(node.size(total), room))):
            raise ValueError("past_present_share_buffer needs caches that have room for the whole sequence")
        cache = Value("cache_write", past.shape, past.dtype, (past, new, start), {"axis": 2})
    else:
        # As an input, the total changes with each token. So it is read as a size, and not as a number.
        size = node.scope.count(total, None, total) if total.reads_input else node.size(total)
        cache = _copied(past, new, start, size if assume_equal(size, room + length) or size > room else room)
    return _Cache(cache, cache)


def _resident(node: Node, count: Value, capacity: Size) -> Value:
    """How many of `count` tokens a sliding cache holds. When it is full, it drops all that have left the window."""
    dropped: Size = capacity - node["local_window_size"] + 1
    return count - (clamp(count - capacity, 0, None) + (dropped - 1)) / dropped * dropped


def _sliding(node: Node, past: Value, new: Value, held: Value, added: Value, end: Value) -> _Cache:
    """`added` of the new rows follow the `held` ones, and the latest rows move to the front."""
    capacity = past.shape[2]
    seen, row = _copied(past, new, held, capacity + new.shape[2]), positions(capacity, 2, 3)
    kept = _resident(node, end, capacity)
    return _Cache(seen, _rows(seen, row + along(held + added - kept, 0, 3), row < along(kept, 0, 3)))


def _normalised(node: Node, x: Value, gain: Value | None, name: str) -> Value:
    epsilon = node[f"{name}_norm_epsilon"] or node["qk_norm_epsilon"]
    return x if gain is None else rms_norm(x, gain, [3], epsilon)


def _places(node: Node, given: Value | None, start: Value, length: Size, total: Value | None, table: Size) -> Value:
    """Of the queries in the rotary tables. `total` is None where it is only a bound."""
    steps = positions(length, 1, 2)
    if given is None:
        if total is not None and not total.reads_input and not check_at_most(node.size(total), table):
            raise ValueError("the sequence is longer than the rotary tables")
        return steps + unsqueeze(start, 1)
    if total is None:
        return given
    first = take_range(take_range(given, 0, 0, 1), 1, 0, 1)  # A first prompt counts on from this one.
    return where(equal(reshape(total, ()), length), first + steps, given)


def _require_fit(node: Node, q: Value, k: Value, pasts: list[Value | None]) -> None:
    node.refuse_given(**{"a quantized cache": any(each and each.dtype != q.dtype for each in pasts)})
    if not assume_equal(k.shape[2], q.shape[2]):
        raise node.refusal("keys of another length than the queries")
    for past in filter(None, pasts):
        if not (pasts[0] and pasts[1] and assume_same_shape(pasts[0].shape, pasts[1].shape)):
            raise ValueError("the two caches differ")
        if not assume_same_shape(with_size(past.shape, 2, k.shape[2]), k.shape):
            raise ValueError("the cache does not fit the keys")


@converts_contrib(
    "GroupQueryAttention",
    num_heads=None,
    kv_num_heads=None,
    scale=0.0,
    causal=1,
    softcap=0.0,
    smooth_softmax=-1,
    local_window_size=-1,
    sliding_window_cache=0,
    do_rotary=0,
    rotary_interleaved=0,
    qk_norm_epsilon=1e-6,
    q_norm_epsilon=None,
    k_norm_epsilon=None,
    qk_output=0,
    k_quant_type="NONE",
    v_quant_type="NONE",
    kv_cache_bit_width=None,
)
def group_query_attention(
    node: Node,
    q: Value,
    k: Value | None,
    v: Value | None,
    past_key: Value | None,
    past_value: Value | None,
    last_keys: Value,
    total: Value,
    cos: Value | None = None,
    sin: Value | None = None,
    places: Value | None = None,
    bias: Value | None = None,
    sinks: Value | None = None,
    k_scale: Value | None = None,
    v_scale: Value | None = None,
    q_gain: Value | None = None,
    k_gain: Value | None = None,
    query_counts: Value | None = None,
) -> list[Value]:
    is_quantized = k_scale or v_scale or {node["k_quant_type"], node["v_quant_type"]} != {"NONE"}
    node.refuse_given(**{"a quantized cache": is_quantized})
    counts = [node["num_heads"], node["kv_num_heads"], node["kv_num_heads"]]
    if k is None or v is None:
        q, k, v = split(q, 2, [q.shape[2] // sum(counts) * count for count in counts])
    q, k, v = map(split_heads, (q, k, v), counts)
    _require_fit(node, q, k, [past_key, past_value])
    q, k = _normalised(node, q, q_gain, "q"), _normalised(node, k, k_gain, "k")

    # The queries may be padded on the right, and are then more than the keys that they add.
    (batch, _, length, _), window = q.shape, node["local_window_size"]
    end = cast(reshape(last_keys, [batch]), I64) + 1
    added = pointwise("min", end, length) if query_counts is None else cast(reshape(query_counts, [batch]), I64)
    start = end - added
    if node["do_rotary"]:
        if cos is None or sin is None:
            raise ValueError("do_rotary needs the tables")
        places = _places(node, places, start, length, None if query_counts else total, cos.shape[0])
        q, k = (turned(node, each, cos, sin, places, node["rotary_interleaved"]) for each in (q, k))

    if node["sliding_window_cache"]:
        node.refuse_given(**{"a bias and a sliding cache": bias})
        if past_key is None or past_value is None or window < 1 or not assume_at_most(window, past_key.shape[2]):
            raise ValueError("a sliding cache must have room for the window")
        start = _resident(node, start, past_key.shape[2])
        keys, values = (_sliding(node, *each, start, added, end) for each in ((past_key, k), (past_value, v)))
    else:
        keys, values = _whole(node, past_key, k, start, total), _whole(node, past_value, v, start, total)

    options: dict[str, Any] = {
        "seq_len_kv": cast(start + length if node["causal"] else end, I32),
        "soft_cap": node["softcap"] or None,
        "bias": bias and pad(bias, [0], [keys.seen.shape[2] - bias.shape[3]]),
        "sinks": sinks or (constant([0] * counts[0], q.dtype) if node["smooth_softmax"] == 1 else None),
    }
    if node["causal"]:
        options |= {"use_causal_mask": True, "diagonal_alignment": "bottom_right"}
        options["window_left"] = window - 1 if window > 0 else None
    elif window > 0:
        raise ValueError("a window needs the causal mask")
    y = sdpa(q, keys.seen, values.seen, attn_scale=scale_of(node, q), **options)
    return [merge_heads(y), keys.present, values.present]
