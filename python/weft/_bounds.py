"""Generous bounds for the ranges of a graph that was described without any."""

import math
from collections.abc import Callable, Sequence

# Kernels use 32-bit indices while every tensor stays well below 2^31 elements.
_ROOMY_ELEMENTS = 1 << 30
# A range ends at this, or at so many times the largest size that was seen, unless the graph needs less.
_GENEROUS_SIZE = 1 << 16
_GENEROUS_FACTOR = 64


def _farthest(holds: Callable[[int], bool], start: int, goal: int) -> int:
    """The number nearest to `goal` that holds, given that `start` does, and that all between them do."""
    if start == goal or holds(goal):
        return goal
    while abs(goal - start) > 1:
        middle = (start + goal) // 2
        start, goal = (middle, goal) if holds(middle) else (start, middle)
    return start


def widened(
    lows: Sequence[int], highs: Sequence[int], elements_at: Callable[[Sequence[int]], float]
) -> tuple[list[int], list[int]]:
    """The least and the largest sizes, from those that were seen.

    `elements_at` counts the largest tensor with each range at some size, and is infinite if the graph is not valid.
    """

    def farthest_valid(sizes: Sequence[int], at: int, goal: int) -> int:
        return _farthest(lambda size: elements_at([*sizes[:at], size, *sizes[at + 1 :]]) < math.inf, sizes[at], goal)

    least = list(lows)
    for at in range(len(least)):
        least[at] = farthest_valid(least, at, 1)
    alone = [farthest_valid(highs, at, max(_GENEROUS_SIZE, _GENEROUS_FACTOR * high)) for at, high in enumerate(highs)]

    def doubled(times: int) -> list[int]:
        return [min(high << times, most) for high, most in zip(highs, alone, strict=True)]

    doublings = _farthest(lambda times: elements_at(doubled(times)) <= _ROOMY_ELEMENTS, 0, _GENEROUS_SIZE.bit_length())
    return least, doubled(doublings)
