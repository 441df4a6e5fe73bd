"""Running sums, products and their kin."""

from collections.abc import Callable

from weft._sizes import Symbolic, largest

from .math import gather, pad, positions, widened
from .value import Value, cast, number_in, where
from .views import along, axis_of, take_range, with_size


def running(
    combine: Callable[[Value, Value], Value],
    neutral: float,
    x: Value,
    axis: int,
    is_exclusive: bool = False,
    is_reversed: bool = False,
) -> Value:
    """Each round doubles the number of elements that a position has taken in."""
    axis = axis_of(axis, x.rank)
    size = x.shape[axis]

    def shifted(value: Value, distance: int) -> Value:
        if isinstance(size, Symbolic):  # The distance may be longer than the axis.
            source = positions(size, 0, 1) + (distance if is_reversed else -distance)
            is_inside = along(source < size if is_reversed else source >= 0, axis, x.rank)
            return where(is_inside, gather(value, source, axis), neutral)
        amounts, nothing = with_size((0,) * x.rank, axis, distance), (0,) * x.rank
        if is_reversed:
            return pad(take_range(value, axis, distance, size), nothing, amounts, value=neutral)
        return pad(take_range(value, axis, 0, size - distance), amounts, nothing, value=neutral)

    if size == 0 or number_in(x) == neutral:
        return x
    total = shifted(widened(x), 1) if is_exclusive else widened(x)
    for level in range((largest(size) - 1).bit_length()):
        total = combine(total, shifted(total, 1 << level))
    return cast(total, x.dtype)
