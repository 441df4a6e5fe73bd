"""Ops that select elements by their values, so that a run must count the results."""

import math
from collections.abc import Hashable

from weft._expression.math import clamp, equal, gather, pad, positions, reduce, unequal
from weft._expression.value import Value, cast, full, pointwise, results, where
from weft._expression.views import axis_of, chunks, concat, move_axis, reshape, stack, take, take_range, with_size
from weft._sizes import assume_at_most, assume_same_shape

from .._node import Node, converts
from .._types import BOOL, I32, I64, is_float

WIDEST_UNIQUE = 64  # elements of a slice, each of which takes a sort


def _sorted_by_truth(mask: Value) -> list[Value]:
    """The results of a stable counting sort of a vector of bools, in which the true ones come first."""
    kinds = [((1,), I32), (mask.shape, I32), (mask.shape, I32), ((mask.size, 1), I32)]
    return results("sort_by_expert", kinds, (reshape(cast(~mask, I32), [mask.size, 1]), 1))


def where_true(node: Node, mask: Value, identity: Hashable) -> Value:
    """The row-major positions, as i64. Masks with one `identity` are equal."""
    if mask.size == 0:
        return full([0], 0, I64)
    counts, _, sources, _ = _sorted_by_truth(reshape(mask, [mask.size]))
    count = node.scope.count(counts, mask.size, (node.op, identity))
    return cast(gather(sources, positions(count, 0, 1), 0), I64)


@converts("NonZero")
def non_zero(node: Node, x: Value) -> Value:
    flat, shape = where_true(node, x if x.dtype == BOOL else unequal(x, 0), x), x.shape or (1,)
    return stack([pointwise("mod", flat / math.prod(shape[axis + 1 :]), size) for axis, size in enumerate(shape)], 0)


@converts("Compress")
def compress(node: Node, x: Value, condition: Value) -> Value:
    x, axis = (reshape(x, [x.size]), 0) if node.get("axis") is None else (x, axis_of(node["axis"], x.rank))
    size = x.shape[axis]
    within = condition if assume_at_most(condition.size, size) else take_range(condition, 0, 0, size)
    return gather(x, where_true(node, within, (condition, within.shape)), axis)


@converts("NonMaxSuppression")
def non_max_suppression(
    node: Node,
    boxes: Value,
    scores: Value,
    max_boxes: Value | None = None,
    iou_threshold: Value | None = None,
    score_threshold: Value | None = None,
) -> Value:
    batch, classes, count = scores.shape
    if not assume_same_shape(boxes.shape, (batch, count, 4)):
        raise ValueError("the boxes do not fit the scores")
    if node["center_point_box"]:
        centre, sides = chunks(boxes, 2, 2)
        sides = clamp(sides, 0, None)  # Corners may come in any order, but a negative side leaves no area.
        boxes = concat([centre - sides * 0.5, centre + sides * 0.5], 2)
    given = {"max_boxes": max_boxes, "iou_threshold": iou_threshold, "score_threshold": score_threshold}
    options = {"max_boxes": 0, "iou_threshold": 0.0}
    options |= {name: node.scope.known(each).item() for name, each in given.items() if each and each.size != 0}
    if options["max_boxes"] <= 0:
        return full([0, 3], 0, I64)
    picked = reshape(Value("non_max_suppression", scores.shape, I32, (boxes, scores), options), [scores.size])
    flat = where_true(node, picked >= 0, picked)
    row = flat / count
    return stack([row / classes, pointwise("mod", row, classes), cast(gather(picked, flat, 0), I64)], 1)


def _ascending(keys: Value) -> Value:
    """The order of a stable sort."""
    return results("top_k", [(keys.shape, keys.dtype), (keys.shape, I64)], (keys, keys.size), axis=0, largest=False)[1]


@converts("Unique")
def unique(node: Node, x: Value) -> list[Value]:
    x, axis = (reshape(x, [x.size]), 0) if node.get("axis") is None else (x, axis_of(node["axis"], x.rank))
    count, width = x.shape[axis], int(math.prod(with_size(x.shape, axis, 1)))
    if width > WIDEST_UNIQUE:
        raise node.limit(f"slices of more than {WIDEST_UNIQUE} elements")
    if count == 0:
        return [x, *[full([0], 0, I64)] * 3]
    rows, order = reshape(move_axis(x, axis, 0), [count, width]), positions(count, 0, 1)
    for column in reversed(range(width)):
        order = gather(order, _ascending(gather(take(rows, 1, column), order, 0)), 0)

    here, before = gather(rows, order, 0), gather(rows, gather(order, positions(count, 0, 1) - 1, 0), 0)
    differs = unequal(here, before)
    if is_float(x.dtype):
        differs &= equal(here, here) | equal(before, before)  # All NaNs count as one.
    is_first = reduce("max", differs, [1], keep_dims=False) | equal(positions(count, 0, 1), 0)
    starts = where_true(node, is_first, is_first)
    firsts, sizes = gather(order, starts, 0), take_range(pad(starts, [0], [1]), 0, 1, starts.size + 1)
    sizes = where(equal(sizes, 0), count, sizes, I64) - starts

    # A first row's place in the counting sort is its group. Each other row has the rest of its position before it.
    place = cast(reshape(_sorted_by_truth(is_first)[3], [count]), I64)
    groups = where(is_first, place, positions(count, 0, 1) - (place - starts.size) - 1)
    inverse = gather(groups, _ascending(order), 0)
    if not node["sorted"]:
        by_first = _ascending(firsts)
        firsts, sizes = gather(firsts, by_first, 0), gather(sizes, by_first, 0)
        inverse = gather(_ascending(by_first), inverse, 0)
    return [gather(x, firsts, axis), firsts, inverse, sizes]
