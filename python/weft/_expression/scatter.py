"""Writing by index, in linear time and in a fixed order.

Weft has no op that does it into a new tensor. So the updates are sorted by their target, together with the rows that
they go to. Each row then ends a segment that holds its updates, and gathers its result from there.
"""

import math
from dataclasses import dataclass

import numpy as np

from weft._sizes import Size, largest

from .math import equal, gather, pad, positions, reduce, widened
from .types import BOOL, I32, I64, is_float
from .value import Value, broadcast, cast, pointwise, results, where
from .views import concat, reshape, stack, take_range, unsqueeze

REDUCTIONS = {"add": "sum", "mul": "product", "max": "max", "min": "min"}  # by pointwise mode
FEW_UPDATES = 16  # Up to this many in a lane, each row compares itself with all of them, which needs no sort.
DIGIT_BITS = 8


def scatter(data: Value, targets: Value, updates: Value, mode: str | None = None) -> Value:
    """data: [lanes, rows, width], targets: [lanes, count], updates: [lanes, count, width].

    A target is a row, or `rows` for none. The pointwise `mode` combines a row with its updates. Else the last wins.
    """
    if updates.size == 0 or data.size == 0:
        return data
    (lanes, _, width), count = data.shape, targets.shape[1]
    are_few = largest(count) <= FEW_UPDATES
    if mode is not None:
        combined = _combined_by_comparing if are_few else _combined_by_sorting
        return cast(combined(widened(data), targets, widened(updates), mode), data.dtype)
    last = (_last_by_comparing if are_few else _last_by_sorting)(targets, data.shape[1])
    written = gather(reshape(updates, [lanes * count, width]), positions(lanes, 0, 2) * count + last, 0)
    return where(unsqueeze(last, 2) >= 0, written, data)


def _hits(targets: Value, rows: Size) -> Value:
    """[lanes, rows, count]"""
    return equal(positions(rows, 1, 3), unsqueeze(targets, 1))


def _last_by_comparing(targets: Value, rows: Size) -> Value:
    """[lanes, rows]: the position of each row's last update in its lane, or -1."""
    return reduce("max", where(_hits(targets, rows), positions(targets.shape[1], 2, 3), -1, I64), [2], keep_dims=False)


def _combined_by_comparing(data: Value, targets: Value, updates: Value, mode: str) -> Value:
    if is_float(data.dtype):
        low, high = -math.inf, math.inf
    else:
        low, high = (0, 1) if data.dtype == BOOL else (np.iinfo(data.dtype).min, np.iinfo(data.dtype).max)
    neutral = {"add": 0, "mul": 1, "max": low, "min": high}[mode]
    terms = where(unsqueeze(_hits(targets, data.shape[1]), 3), unsqueeze(updates, 1), neutral)
    return pointwise(mode, data, reduce(REDUCTIONS[mode], terms, [2], keep_dims=False))


@dataclass(frozen=True)
class _Segments:
    """A stable sort of the entries [lanes, count + rows]: a lane's updates, and then its rows."""

    keys: Value  # sorted; equal within a segment, and only there
    entries: Value  # sorted; the position of each before the sort
    ends: Value  # [lanes, rows]: where each row went

    @staticmethod
    def of(targets: Value, rows: Size) -> "_Segments":
        """A radix sort by target, whose pass is the counting sort of `sort_by_expert`. Lanes stay in their order."""
        lanes, count = targets.shape
        size, bits = lanes * (count + rows), largest(rows).bit_length()
        passes = math.ceil(bits / DIGIT_BITS)
        radix = 1 << math.ceil(bits / passes)
        listed = concat([targets, broadcast(positions(rows, 1, 2), [lanes, rows])], 1)
        keys = reshape(listed + positions(lanes, 0, 2) * radix**passes, [size])
        kinds = [((radix,), I32), ((size,), I32), ((size,), I32), ((size, 1), I32)]
        for digit in range(passes):
            digits = reshape(pointwise("mod", keys / radix**digit, radix), [size, 1])
            _, _, sources, places = results("sort_by_expert", kinds, (digits, radix))
            keys = gather(keys, sources, 0)
            if digit == 0:
                entries, ends = sources, take_range(reshape(places, [lanes, count + rows]), 1, count, count + rows)
            else:
                entries, ends = gather(entries, sources, 0), gather(reshape(places, [size]), ends, 0)
        return _Segments(keys, entries, ends)


def _last_by_sorting(targets: Value, rows: Size) -> Value:
    segments = _Segments.of(targets, rows)
    before = segments.ends - 1  # -1 is the last entry, which is in another segment
    is_written = equal(gather(segments.keys, before, 0), gather(segments.keys, segments.ends, 0))
    position = pointwise("mod", cast(gather(segments.entries, before, 0), I64), targets.shape[1] + rows)
    return where(is_written, position, -1)


def _combined_by_sorting(data: Value, targets: Value, updates: Value, mode: str) -> Value:
    segments = _Segments.of(targets, data.shape[1])
    terms = gather(reshape(concat([updates, data], 1), [-1, data.shape[2]]), segments.entries, 0)
    scanned = _segmented_scan(mode, unsqueeze(segments.keys, 1), terms, largest(targets.shape[1]) + 1)
    return gather(scanned, segments.ends, 0)


def _segmented_scan(mode: str, keys: Value, terms: Value, longest: int) -> Value:
    """Combines each of the `terms` [size, width] with those before it that have its key, by Brent and Kung's scan.

    No segment is longer than `longest`. The work halves with each level.
    """
    size, width = terms.shape
    if longest == 1 or size == 1:
        return terms

    def pairs(x: Value) -> list[Value]:
        whole = pad(x, [0, 0], [size % 2, 0])
        return [take_range(whole, 0, first, whole.shape[0], 2) for first in (0, 1)]

    def shifted(x: Value, filler: int) -> Value:
        return take_range(pad(x, [1, 0], [0, 0], value=filler), 0, 0, x.shape[0])

    (even_keys, odd_keys), (even, odd) = pairs(keys), pairs(terms)
    odd = where(equal(even_keys, odd_keys), pointwise(mode, even, odd), odd)
    odd = _segmented_scan(mode, odd_keys, odd, math.ceil(longest / 2))
    even = where(equal(shifted(odd_keys, -1), even_keys), pointwise(mode, shifted(odd, 0), even), even)
    return take_range(reshape(stack([even, odd], 1), [-1, width]), 0, 0, size)
