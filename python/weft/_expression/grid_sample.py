"""Samples images at the points of a grid, as a weighted sum of lookups that each take all the channels of a pixel."""

import functools
import itertools
import math
import operator
from dataclasses import dataclass
from typing import Literal

from weft._sizes import assume_equal

from .math import clamp, equal, floor_mod, gather, positions, widened
from .types import I64
from .value import Value, cast, from_sizes, full, pointwise, where
from .views import move_axis, reshape, take, unsqueeze

CUBIC_COEFFICIENT = -0.75


@dataclass(frozen=True)
class Sampling:
    mode: Literal["nearest", "linear", "cubic"]
    padding: Literal["zeros", "border", "reflection"]
    align_corners: bool

    def confined(self, place: Value, size: Value) -> Value:
        """Where the padding reads for a place outside the image."""
        if self.padding == "zeros":
            return place
        if self.padding == "reflection":
            low, span = (0.0, size - 1) if self.align_corners else (-0.5, size)
            place = where(equal(span, 0), 0, span + low - abs(floor_mod(place - low, span * 2) - span))
        return clamp(place, 0, size - 1)

    def taps(self, coordinate: Value, size: Value) -> list[tuple[Value, Value]]:
        """The positions on one axis, as floats, and their weights."""
        place = (coordinate + 1) * 0.5 * (size - 1) if self.align_corners else ((coordinate + 1) * size - 1) * 0.5
        if self.mode != "cubic":  # As in PyTorch, a cubic confines only its taps.
            place = self.confined(place, size)
        if self.mode == "nearest":
            return [(pointwise("round", place), full((), 1, place.dtype))]
        first = pointwise("floor", place)
        t, a = place - first, CUBIC_COEFFICIENT
        if self.mode == "linear":
            return [(first, 1 - t), (first + 1, t)]
        near = [((a + 2) * d - (a + 3)) * d * d + 1 for d in (t, 1 - t)]
        far = [a * (d - 1) * (d - 2) * (d - 2) for d in (t + 1, 2 - t)]
        return [(self.confined(first + step, size), it) for step, it in enumerate((far[0], *near, far[1]), -1)]


def grid_sample(x: Value, grid: Value, sampling: Sampling) -> Value:
    """x: [batch, channels, sizes...], grid: [batch, points..., axes], with the innermost axis first."""
    batch, channels, *sizes = x.shape
    if not assume_equal(batch, grid.shape[0]):
        raise ValueError("the batches differ")
    coordinates, count = widened(grid), batch * math.prod(sizes)
    pixels = reshape(move_axis(x, 1, -1), [count, channels])
    limits = [cast(from_sizes([size], (), I64), coordinates.dtype) for size in sizes]
    taps = [sampling.taps(take(coordinates, -1, len(sizes) - 1 - axis), it) for axis, it in enumerate(limits)]

    terms = []
    for corner in itertools.product(*taps):
        index, is_inside = positions(batch, 0, grid.rank - 1), []
        for (place, _), size, limit in zip(corner, sizes, limits, strict=True):
            index = index * size + cast(place, I64)
            is_inside += [place >= 0, place < limit]
        inside = functools.reduce(operator.and_, is_inside)
        weight = where(inside, functools.reduce(operator.mul, (weight for _, weight in corner)), 0)
        pixel = widened(gather(pixels, where(inside, index, count), 0))  # zeros past the end
        terms.append(pixel * cast(unsqueeze(weight, -1), pixel.dtype))
    return move_axis(cast(functools.reduce(operator.add, terms), x.dtype), -1, 1)
