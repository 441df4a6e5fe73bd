"""GridSample, as one lookup of every tap and a weighted sum."""

import math

from weft._expression.math import clamp, floor_mod, gather, positions, reduce, widened
from weft._expression.value import Value, cast, constant, full, pointwise, where
from weft._expression.views import move_axis, reshape, take_range, unsqueeze
from weft._sizes import assume_equal, fixed

from .._node import Node, converts
from .._types import I64, is_float

TAPS = {"nearest": 1, "linear": 2, "bilinear": 2, "cubic": 4, "bicubic": 4}
CUBIC_COEFFICIENT = -0.75


def _confined(node: Node, place: Value, size: int) -> Value:
    """Where `padding_mode` reads for a place outside the image."""
    if node["padding_mode"] == "zeros":
        return place
    low, span = (0.0, size - 1) if node["align_corners"] else (-0.5, size)
    if node["padding_mode"] == "reflection" and span > 0:
        place = (span + low) - abs(floor_mod(place - low, 2 * span) - span)
    return clamp(place, 0, size - 1)


def _taps(node: Node, coordinate: Value, size: int) -> tuple[Value, Value]:
    """From [batch, points, 1], the indices and their weights as [batch, points, taps]."""
    count, a = node.choice("mode", TAPS), CUBIC_COEFFICIENT
    place = (coordinate + 1) / 2 * (size - 1) if node["align_corners"] else ((coordinate + 1) * size - 1) / 2
    if count < 4:  # As in PyTorch, a cubic confines only its taps.
        place = _confined(node, place, size)
    if count == 1:
        index, weight = pointwise("round", place), full(place.shape, 1, place.dtype)
    else:
        index = pointwise("floor", place) + constant(range(1 - count // 2, 1 + count // 2), place.dtype)
        d = abs(index - place)
        weight = (
            1 - d if count == 2 else where(d <= 1, ((a + 2) * d - (a + 3)) * d * d + 1, a * (d - 1) * (d - 2) * (d - 2))
        )
    index = _confined(node, index, size)
    return cast(clamp(index, 0, size - 1), I64), where((index >= 0) & (index < size), weight, 0)


@converts("GridSample")
def grid_sample(node: Node, x: Value, grid: Value) -> Value:
    if not is_float(x.dtype):
        raise node.refusal("integer data")
    (batch, channels), sizes, points = x.shape[:2], fixed(x.shape[2:]), math.prod(grid.shape[1:-1])
    if not assume_equal(batch, grid.shape[0]):
        raise ValueError("the batches differ")
    coordinates = reshape(widened(grid), [batch, points, len(sizes)])
    pixels = reshape(move_axis(widened(x), 1, -1), [batch * math.prod(sizes), channels])

    indices, weights = positions(batch, 0, 3), full([1, 1, 1], 1, coordinates.dtype)
    for axis, size in enumerate(sizes):
        last = len(sizes) - axis  # The grid lists the innermost axis first.
        index, weight = _taps(node, take_range(coordinates, 2, last - 1, last), size)
        indices = reshape(unsqueeze(indices, 3) * size + unsqueeze(index, 2), [batch, points, -1])
        weights = reshape(unsqueeze(weights, 3) * unsqueeze(weight, 2), [batch, points, -1])
    terms = gather(pixels, indices, 0) * cast(unsqueeze(weights, 3), pixels.dtype)
    samples = reshape(reduce("sum", terms, [2]), [*grid.shape[:-1], channels])
    return cast(move_axis(samples, -1, 1), x.dtype)
