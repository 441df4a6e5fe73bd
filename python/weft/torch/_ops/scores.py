"""Restates the scores of attention that a model writes out, in the form that the planner recognises.

That has one batch axis and the heads from the first bias or mask on, no scale but a number, and the softmax in
the shape in which it meets the values. Attention with sinks has no such form, and is recognised here.
"""

import math
from itertools import pairwise
from typing import Any, NamedTuple

from weft._expression.math import matmul, softmax
from weft._expression.value import Value, broadcast, cast, unbroadcast
from weft._expression.views import reshape, view_parts, with_rank
from weft._sizes import Shape

_STEPS = ("add", "binary_select", "cast", "div", "mul")
_DEEPEST = 8


def sum_without_views(x: Value, shape: Shape) -> Value | None:
    """Windowed attention splits the batch of its scores to add a mask, and merges it again. The views would hide it."""
    if x.op != "add" or x.rank != len(shape) + 1 or x.shape[2:] != shape[1:]:
        return None
    split, addend = x.operands
    if not (isinstance(split, Value) and isinstance(addend, Value)):
        return None
    source, _, order = view_parts(split)
    scores = source if source.shape == shape and list(order) == sorted(order) else sum_without_views(split, shape)
    rest = with_rank(addend, x.rank).shape[2:]
    if scores is None or split.shape != x.shape or rest == shape[1:]:
        return None
    return scores + reshape(broadcast(addend, (*x.shape[:2], *rest)), (shape[0], *rest))


def _is_batch_view(x: Value) -> bool:
    source, _, order = view_parts(x)
    return x.op == "view" and source.shape[-2:] == x.shape[-2:] and list(order) == sorted(order)


def _path_to_product(x: Value, depth: int = _DEEPEST) -> list[Value] | None:
    """From a product of batches up to `x`, through pointwise ops and reshapes of the batch."""
    if x.op == "matmul":
        return [x] if min(each.rank for each in x.operands) > 2 else None
    if depth == 0 or not (x.op in _STEPS or _is_batch_view(x)):
        return None
    paths = (_path_to_product(each, depth - 1) for each in x.dependencies() if each.size == x.size)
    return next(([*path, x] for path in paths if path), None)


def _term_in(term: Any, old: Shape, new: Shape) -> Any:
    """An operand of an op on the shape `old`, for the same op on `new`. None if it would have to be expanded."""
    if not isinstance(term, Value) or old == new:
        return term
    own = with_rank(term, len(old)).shape
    if own[:-2] == old[:-2]:
        return reshape(term, (*new[:-2], *own[-2:]))
    is_shared = math.prod(own[:-3]) == 1 and (own[-3] == 1 or old[-3] == new[-3])
    return reshape(term, own[-3:]) if is_shared else None


def _scale_of_heads(product: Value, step: Value) -> Value | None:
    """As the temperature in cosine attention."""
    factors = [each for each in step.dependencies() if each is not product] if step.op == "mul" else []
    return next((each for each in factors if math.prod(each.shape[-2:]) == 1 and step.shape == product.shape), None)


def _restated_scores(x: Value) -> Value:
    """Its batch axes may be merged."""
    if x.rank < 4 or (path := _path_to_product(x)) is None or len(path) == 1:
        return x
    scores, steps = path[0], list(pairwise(path))
    if scale := _scale_of_heads(*steps[0]):
        scores, steps = matmul(scores.operands[0] * scale, scores.operands[1]), steps[1:]
    elif not any(each.op == "view" for each in path):
        return x
    scores = reshape(scores, (math.prod(x.shape[:-3]), *x.shape[-3:]))
    for before, step in steps:
        if step.op != "view":
            operands = [scores if it is before else _term_in(it, step.shape, scores.shape) for it in step.operands]
            if any(each is None for each in operands):
                return x
            scores = Value(step.op, scores.shape, step.dtype, tuple(operands), step.options)
    return scores


def restated_weights(x: Value, shape: Shape) -> Value | None:
    """If `x` is a softmax over the keys, but for casts and views: the same in this shape, with no view after it."""
    if x.op == "softmax" and x.options["axis"] == x.rank - 1:
        return softmax(reshape(_restated_scores(x.operands[0]), shape), -1)
    weights = restated_weights(x.operands[0], shape) if x.op == "cast" or _is_batch_view(x) else None
    return weights and cast(weights, x.dtype)


class SinkAttention(NamedTuple):
    q: Value
    k: Value  # [batch, heads, head, keys]
    scale: float
    bias: Value | None
    sinks: Value  # [heads]


def _operand_of_softmax(x: Value) -> Value | None:
    """Of one over the keys, and without a shift by each row's maximum, which changes nothing."""
    if x.op != "softmax" or x.options["axis"] != 3:
        return None
    scores: Value = x.operands[0]
    unshifted, shift = scores.operands if scores.op == "sub" else (scores, None)
    if not isinstance(shift, Value) or shift.op != "reduce" or shift.operands[0] is not unshifted:
        return scores
    return unshifted if shift.options == {"mode": "max", "axes": (3,)} else scores


def sink_attention(weights: Value) -> SinkAttention | None:
    """If they are a softmax of scores and one more column with a number for each head, which is then dropped."""
    if weights.rank != 4 or weights.op != "slice" or weights.operands[1:] != (3, 0, weights.shape[3]):
        return None
    if (joined := _operand_of_softmax(weights.operands[0])) is None or joined.op != "concat":
        return None
    if [each.shape for each in joined.operands] != [weights.shape, (*weights.shape[:3], 1)]:
        return None
    scores, sinks, bias, scale = joined.operands[0], with_rank(unbroadcast(joined.operands[1]), 4), None, 1.0
    if scores.op == "add" and all(isinstance(each, Value) for each in scores.operands):
        scores, bias = scores.operands
    if scores.op == "mul" and isinstance(scores.operands[0], Value) and isinstance(scores.operands[1], float):
        scores, scale = scores.operands
    if scores.op != "matmul" or scores.shape != weights.shape or sinks.shape != (1, weights.shape[1], 1, 1):
        return None
    q, k = scores.operands
    return SinkAttention(q, k, scale, bias, reshape(sinks, [sinks.size])) if k.rank == 4 else None
