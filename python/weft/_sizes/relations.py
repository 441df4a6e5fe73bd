"""What converters ask and state about sizes. An `assume_` or a `check_` gives False if the example breaks it."""

from collections.abc import Iterable, Sequence
from itertools import zip_longest

from .polynomial import Shape, Size, Symbolic


def fixed(sizes: Iterable[Size]) -> tuple[int, ...]:
    return tuple(map(int, sizes))


def is_equal(a: Size, b: Size) -> bool:
    return not a - b


def largest(size: Size) -> int:
    """An upper bound, for ops whose number depends on it."""
    return size.region.largest(size) if isinstance(size, Symbolic) else size


def assume_equal(a: Size, b: Size) -> bool:
    difference = a - b
    return difference.region.assume_zero(difference) if isinstance(difference, Symbolic) else difference == 0


def assume_same_shape(a: Sequence[Size], b: Sequence[Size]) -> bool:
    return len(a) == len(b) and all(map(assume_equal, a, b))


def assume_at_most(a: Size, b: Size) -> bool:
    room = b - a
    return room.region.assume(room) if isinstance(room, Symbolic) else room >= 0


def check_at_most(a: Size, b: Size) -> bool:
    """For what a model needs and its graph does not. It keeps whole ranges where it can."""
    room = b - a
    return room.region.check(room) if isinstance(room, Symbolic) else room >= 0


def shortfall(part: Size, whole: Size) -> Size:
    """whole - part, for sizes that are usually equal."""
    return 0 if assume_equal(part, whole) else whole - part


def _broadcast_size(a: Size, b: Size) -> Size | None:
    if a == 1 or b == 1 or a == b:
        return b if a == 1 else a
    if assume_equal(a, b):
        return a
    for one, other in ((a, b), (b, a)):
        if assume_equal(one, 1):
            return other
    return None


def broadcast_shapes(first: Sequence[Size], *others: Sequence[Size]) -> Shape:
    """A symbolic size is repeated only where the region has it as 1."""
    shape = tuple(first)
    for other in others:
        sizes = [_broadcast_size(a, b) for a, b in zip_longest(shape[::-1], other[::-1], fillvalue=1)]
        if None in sizes:
            raise ValueError(f"the shapes {list(shape)} and {list(other)} do not broadcast")
        shape = tuple(size for size in reversed(sizes) if size is not None)
    return shape
