"""Attention. A causal mask or a window that a model has made into a tensor becomes the option again."""

import functools
import math
import operator
from collections.abc import Iterator
from typing import Any

import ml_dtypes

from weft._expression.layers import sdpa
from weft._expression.masks import causal_form
from weft._expression.math import matmul, pad, softmax
from weft._expression.ramps import excess_of
from weft._expression.types import BF16, BOOL, F16, F32
from weft._expression.value import Value, broadcast, cast, number_in, unbroadcast, with_operands
from weft._expression.views import reshape, take_range, transpose_matrices, view_parts, with_rank
from weft._sizes import Shape, Size, broadcast_shapes, is_always_at_most

from .registry import Call, converts
from .shapes import reshaped

WIDEST_FLASH_HEAD = 256
FLASH_HEAD_STEP = 8
MOST_SCORES = 1 << 28  # that are written out


def _without_repeated_heads(x: Value) -> Value:
    """Undoes `repeat_kv`, which expands [batch, heads, 1, keys, head] and merges the copies into the heads."""
    if with_rank(unbroadcast(x), 4).shape[1] == 1:  # A single head is just broadcast.
        return take_range(x, 1, 0, 1)
    source, _, order = view_parts(x)
    if source.op != "broadcast" or source.rank != 5 or list(order) != sorted(order):
        return x
    batch, heads, copies, *rest = source.shape
    if unbroadcast(source).shape != (batch, heads, 1, *rest) or x.shape != (batch, heads * copies, *rest):
        return x
    return reshape(unbroadcast(source), (batch, heads, *rest))


def _without_factor(q: Value) -> tuple[Value, float]:
    """A model may scale its queries itself, which would take a step between their projection and the attention."""
    source = view_parts(q)[0]
    if source.op != "mul" or not isinstance(factor := source.operands[1], float) or not 0 < factor < math.inf:
        return q, 1.0
    return source.operands[0] if source is q else with_operands(q, source.operands[0]), factor


def _is_quicker_written_out(q: Value, k: Value) -> bool:
    """As for the single wide head of a VAE, which only matmuls run on tensor cores."""
    is_wide = q.dtype in (F16, BF16) and int(q.shape[3]) > WIDEST_FLASH_HEAD and q.shape[1] == k.shape[1]
    return (
        is_wide
        and is_always_at_most(1, k.shape[2])
        and is_always_at_most(math.prod(q.shape[:3]) * k.shape[2], MOST_SCORES)
    )


def _with_flash_head(x: Value) -> Value:
    """Zeros fill a 16-bit head up to a size that tensor cores take."""
    return pad(x, [0], [-int(x.shape[3]) % FLASH_HEAD_STEP]) if x.dtype in (F16, BF16) else x


def _conditions(mask: Value) -> Iterator[Value]:
    """The terms of a conjunction."""
    mask = unbroadcast(mask)
    if mask.op == "logical_and":
        for each in mask.operands:
            yield from _conditions(each)
    elif number_in(mask) != 1:
        yield mask


def _past_of(mask: Value) -> Size | None:
    """If it shows each query the keys up to its own position plus some number, and no others: that number."""
    if (excess := excess_of(mask)) is not None and excess.steps == (0,) * (mask.rank - 2) + (1, -1):
        return excess.offset
    if (form := causal_form(mask)) is None:
        return None
    past, seen, hidden = form
    is_causal = seen and not hidden if mask.dtype == BOOL else seen == 0 and hidden <= ml_dtypes.finfo(mask.dtype).min
    return past if is_causal else None


def _window_of(mask: Value, past: Size) -> int | None:
    """If it shows each query only so many keys before its own position, and all later ones: how many."""
    excess = excess_of(mask)
    if excess is None or excess.steps != (0,) * (mask.rank - 2) + (-1, 1):
        return None
    return window if isinstance(window := excess.offset + past, int) and window >= 0 else None


def _port_of(mask: Value) -> str:
    return "mask" if mask.dtype == BOOL else "bias"


def _options_of(mask: Value, queries: Size, keys: Size) -> dict[str, Any]:
    if mask.dtype != BOOL and number_in(mask) == 0:
        return {}
    terms = list(_conditions(mask)) if mask.dtype == BOOL else [unbroadcast(mask)]
    bands = [it for it in terms if not it.reads_input and it.shape[-2:] == (queries, keys)]
    options: dict[str, Any] = {}
    for term in bands:
        past = _past_of(term)
        # An additive mask hides nothing in a row where it is low for all keys.
        if past is not None and past in (0, keys - queries) and (mask.dtype == BOOL or past >= 0):
            options = {"use_causal_mask": True, "diagonal_alignment": "top_left" if past == 0 else "bottom_right"}
            terms.remove(term)
            if window := next(((it, left) for it in bands if (left := _window_of(it, past)) is not None), None):
                terms.remove(window[0])
                options["window_left"] = window[1]
            break
    if terms:
        options[_port_of(mask)] = functools.reduce(operator.and_, terms)
    return options


def _with_one_batch_axis(x: Value, batch: Shape) -> Value:
    x = with_rank(x, len(batch) + 3)
    if len(batch) > 1 and any(size != 1 for size in x.shape[:-3]):
        x = broadcast(x, (*batch, *x.shape[-3:]))
    return reshaped(x, (math.prod(x.shape[:-3]), *x.shape[-3:]))


@converts("scaled_dot_product_attention")
def attention(
    call: Call,
    q: Value,
    k: Value,
    v: Value,
    mask: Value | None = None,
    dropout: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
    sinks: Value | None = None,
) -> Value:
    shape = (
        *broadcast_shapes(q.shape[:-2], *((*it.shape[:-3], 1) if enable_gqa else it.shape[:-2] for it in (k, v))),
        q.shape[-2],
        v.shape[-1],
    )
    has_no_heads = q.rank == k.rank == v.rank == 3 and not enable_gqa
    if has_no_heads:  # The first axis may have a range, which heads may not.
        q, k, v = (reshaped(each, (each.shape[0], 1, *each.shape[1:])) for each in (q, k, v))
    q, k, v = (with_rank(each, max(4, q.rank, k.rank, v.rank)) for each in (q, k, v))
    batch = broadcast_shapes(*(each.shape[:-3] for each in (q, k, v)))
    if not enable_gqa:
        q = broadcast(q, (*batch, *broadcast_shapes(*(each.shape[-3:-2] for each in (q, k, v))), *q.shape[-2:]))
    q, k, v = (_with_one_batch_axis(broadcast(each, (*batch, *each.shape[-3:])), batch) for each in (q, k, v))
    if (pair := [*map(_without_repeated_heads, (k, v))])[0].shape[1] == pair[1].shape[1]:
        k, v = pair

    options: dict[str, Any] = {"use_causal_mask": True} if is_causal else {}
    options |= {"sinks": sinks} if sinks else {}
    if mask is not None:
        key = "mask", mask, q.shape[2], k.shape[2]  # Layers share a mask, which may take long to look into.
        if key not in call.lowering.memo:
            call.lowering.memo[key] = _options_of(*key[1:])
        options |= {_port_of(mask): mask} if is_causal else call.lowering.memo[key]
    for port in options.keys() & {"mask", "bias"}:
        tensor = with_rank(options[port], max(options[port].rank, 3))
        tensor = reshaped(tensor, (tensor.shape[0], 1, *tensor.shape[1:])) if has_no_heads else tensor
        options[port] = _with_one_batch_axis(tensor, batch)
    scale = 1 / math.sqrt(max(int(q.shape[-1]), 1)) if scale is None else scale
    q, factor = _without_factor(q)
    if not options and _is_quicker_written_out(q, k):
        scores = Value("matmul", (*q.shape[:3], k.shape[2]), F32, (q, transpose_matrices(k)))
        return reshape(matmul(cast(softmax(scores * (scale * factor), -1), v.dtype), v), shape)
    # PyTorch makes no promise for NaN in a hidden key, so no copy of k and v need clear those.
    options |= {"finite_keys": True} if options.keys() & {"mask", "bias"} else {}
    result = sdpa(*map(_with_flash_head, (q, k, v)), attn_scale=scale * factor, **options)
    return reshape(take_range(result, 3, 0, v.shape[3]), shape)
