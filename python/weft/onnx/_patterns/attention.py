"""softmax(q k^T * scale + bias) v, with the scale on q, k or the scores, and with a mask in place of the bias."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .._expression.emit import evaluate
from .._expression.layers import sdpa
from .._expression.math import widened
from .._expression.value import Value, in_order, where, with_operands
from .._expression.views import reshape, transpose_matrices, view_parts, with_rank
from .._types import BF16, BOOL, F16, F32, F64, DType
from .matching import either_order, is_op, scaling

FLOATS = (BF16, F16, F32, F64)
HIDING_BIAS = -65504  # The least f16. Models use their type's least number for minus infinity.


@dataclass(frozen=True)
class _Scores:
    product: Value
    scale: float = 1
    bias: Value | None = None
    mask: Value | None = None


def _uncast(value: Any) -> Any:
    """A fused kernel has no use for the conversions around a softmax."""
    while is_op(value, "cast") and value.dtype in FLOATS and value.operands[0].dtype in FLOATS:
        value = value.operands[0]
    return value


def _softmax_in(weights: Value) -> Value | None:
    weights = _uncast(weights)
    if weights.op == "binary_select":  # PyTorch zeroes the NaNs of a row that sees no key, as `sdpa` does.
        zero, weights, is_nan = weights.operands
        if zero != 0 or is_nan.op != "cmp_neq" or is_nan.operands != (weights, weights):
            return None
        weights = _uncast(weights)
    return weights if weights.op == "softmax" and weights.options["axis"] == weights.rank - 1 else None


def _is_causal(term: Value, queries: int, keys: int, hiding: float = HIDING_BIAS) -> bool:
    """Whether a bias or mask is a constant that hides just the keys after each query."""
    if term.shape[-2:] != (queries, keys) or any(each.op == "input" for each in in_order([term])):
        return False
    array, visible = evaluate(term, {}), np.tri(queries, keys, dtype=bool)
    if term.dtype == BOOL:
        return bool((array == visible).all())
    return bool(np.where(visible, array == 0, array.astype(F64) <= hiding).all())


def _masked(selection: Value, depth: int) -> _Scores | None:
    a, b, mask = selection.operands
    kept, filler, mask = (a, b, mask) if isinstance(a, Value) else (b, a, ~mask)
    if isinstance(filler, Value) or (inner := _scores(kept, selection.shape, depth)) is None:
        return None
    if filler == -math.inf:
        return replace(inner, mask=mask if inner.mask is None else inner.mask & mask)
    if not (filler <= HIDING_BIAS and _is_causal(mask, *selection.shape[-2:])):
        return None
    # A finite filler is a bias and no mask: its keys are seen in a row where other terms hide the rest.
    if inner.bias is not None and inner.bias.dtype != selection.dtype:
        return None
    bias = where(mask, inner.bias or 0, filler, selection.dtype)
    return replace(inner, bias=bias, mask=inner.mask and inner.mask | ~mask)


def _scores(value: Any, shape: tuple[int, ...], depth: int = 5) -> _Scores | None:
    value = _uncast(value)
    if not isinstance(value, Value) or value.shape != shape or depth == 0:
        return None
    if value.op == "matmul":
        return _Scores(value)
    if value.op == "binary_select":
        return _masked(value, depth - 1)
    if (scaled := scaling(value)) and (inner := _scores(scaled[0], shape, depth - 1)):
        return replace(inner, scale=inner.scale * scaled[1]) if inner.bias is inner.mask is None else None
    for term, bias in either_order(value) if value.op == "add" else []:
        if isinstance(bias, Value) and (inner := _scores(term, shape, depth - 1)):
            if inner.bias is None:
                return replace(inner, bias=bias)
            a, b = (inner.bias, bias) if inner.bias.dtype == bias.dtype else (widened(inner.bias), widened(bias))
            return replace(inner, bias=a + b) if a.dtype == b.dtype else None
    return None


def _unscaled(x: Value) -> tuple[Value, float]:
    source, _, _ = view_parts(x)
    if (scaled := scaling(source)) is None:
        return x, 1
    return scaled[0] if source is x else with_operands(x, scaled[0]), scaled[1]


def _in_type(x: Value, dtype: DType) -> Value:
    """In that type, if it can be had there without rounding."""
    if x.op == "binary_select" and x.dtype != dtype:
        a, b, mask = x.operands
        with np.errstate(over="ignore"):
            if all(not isinstance(each, Value) and float(dtype.type(each)) == each for each in (a, b)):
                return where(mask, a, b, dtype)
    return x.operands[0] if x.op == "cast" and x.dtype == F32 and x.operands[0].dtype == dtype else x


def _without_repeats(x: Value) -> Value:
    """Grouped-query models repeat each head of k and v, by way of [batch, heads, copies, length, head]."""
    source, _, order = view_parts(x)
    if source.op == "broadcast" and source.rank == 5 and list(order) == sorted(order):
        batch, heads, copies, *rest = source.shape
        if source.operands[0].shape == (batch, heads, 1, *rest) and x.shape == (batch, heads * copies, *rest):
            return reshape(source.operands[0], [batch, heads, *rest])
    return x


def attention(result: Value) -> Value | None:
    weights, v = result.operands
    if result.dtype not in FLOATS or result.rank not in (3, 4) or (softmax := _softmax_in(weights)) is None:
        return None
    if (scores := _scores(softmax.operands[0], softmax.shape)) is None:
        return None
    (q, q_scale), (k, k_scale) = map(_unscaled, scores.product.operands)
    if any(each.shape[:-2] != result.shape[:-2] for each in (q, k, v)):
        return None
    q, k = _in_type(q, result.dtype), transpose_matrices(_in_type(k, result.dtype))
    if not q.dtype == k.dtype == result.dtype:
        return None

    options: dict[str, Any] = {"attn_scale": scores.scale * q_scale * k_scale}
    hiding = HIDING_BIAS if scores.mask is None else -math.inf  # A mask may leave a row only its later keys.
    for name, term in (("bias", scores.bias), ("mask", scores.mask)):
        if term is not None and _is_causal(term, q.shape[-2], k.shape[-2], hiding):
            options["use_causal_mask"] = True
        elif term is not None:
            options[name] = _in_type(term, result.dtype) if name == "bias" else term
    k, v = (_without_repeats(with_rank(each, 4)) for each in (k, v))
    return reshape(sdpa(with_rank(q, 4), k, v, **options), result.shape)
