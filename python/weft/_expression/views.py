"""Reshapes, transposes, slices and concatenations.

Any chain of reshapes and transposes is kept as one "view": the source's axes are split into `factors`, those are put in
`order`, and neighbours are merged into the shape. Exporters write chains whose links would each need a copy, though
strides can express the whole, or which do nothing at all.
"""

import math
from collections.abc import Iterable, Sequence
from itertools import accumulate, pairwise
from operator import mul

from weft._sizes import Shape, Size, assume_at_most, assume_equal, assume_same_shape, quotient
from weft._sizes.polynomial import exact_quotient

from .value import Value, broadcast, common_type, unbroadcast

MAX_RANK = 8


def axis_of(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise ValueError(f"axis {axis} is out of range for rank {rank}")
    return axis % rank


def axes_of(axes: Iterable[int], rank: int) -> list[int]:
    found = [axis_of(axis, rank) for axis in axes]
    if len(set(found)) < len(found):
        raise ValueError(f"the axes {found} repeat")
    return found


def with_size(shape: Shape, axis: int, *sizes: Size) -> Shape:
    """`sizes` in the place of the axis."""
    axis = axis_of(axis, len(shape))
    return (*shape[:axis], *sizes, *shape[axis + 1 :])


def view_parts(value: Value) -> tuple[Value, Shape, tuple[int, ...]]:
    """The source, factors and order of any value."""
    if value.op == "view":
        return value.operands[0], value.options["factors"], value.options["order"]
    return value, value.shape, tuple(range(value.rank))


def view(source: Value, factors: Shape, order: Sequence[int], shape: Shape) -> Value:
    moved = [axis for axis in order if factors[axis] != 1]
    if moved == sorted(moved):
        if shape == source.shape:
            return source
        factors, order = source.shape, range(source.rank)
    return Value("view", shape, source.dtype, (source,), {"factors": factors, "order": tuple(order)})


def reshape(value: Value, shape: Sequence[Size]) -> Value:
    """One size may be -1."""
    shape = tuple(shape)
    if shape.count(-1) == 1 and (rest := -math.prod(shape)) > 0:
        shape = with_size(shape, shape.index(-1), value.size // rest)
    if any(size < 0 for size in shape) or not assume_equal(math.prod(shape), value.size):
        raise ValueError(f"{value} cannot be reshaped to {list(shape)}")
    return view(*view_parts(value), shape)


def transpose(value: Value, permutation: Sequence[int]) -> Value:
    if sorted(permutation) != list(range(value.rank)):
        raise ValueError(f"{list(permutation)} is no permutation of the axes of {value}")
    shape = tuple(value.shape[axis] for axis in permutation)
    if (aligned := aligned_parts(value)) is None:
        return view(value, value.shape, permutation, shape)
    source, factors, groups = aligned
    return view(source, factors, [factor for axis in permutation for factor in groups[axis]], shape)


def _divisor_chain(first: Sequence[Size], second: Sequence[Size]) -> list[Size] | None:
    """The sizes of two lists in which each divides the next, as one such list. None if there is none."""
    chain: list[Size] = [1]
    a, b = list(first), list(second)
    while a or b:
        size = (a if not b or (a and quotient(b[0], a[0]) is not None) else b).pop(0)
        if quotient(size, chain[-1]) is None:
            return None
        chain += [size] if size != chain[-1] else []
    return chain


def aligned_parts(value: Value) -> tuple[Value, Shape, list[list[int]]] | None:
    """The source, its factors, and those that make up each axis of the value. None if an axis ends inside a factor."""
    if value.size == 0:
        return None
    source, factors, order = view_parts(value)
    factor_ends = list(accumulate((factors[factor] for factor in order), mul))
    axis_ends = list(accumulate(value.shape, mul))
    cuts = _divisor_chain(factor_ends, axis_ends)
    if cuts is None or len(cuts) - 1 > MAX_RANK or factor_ends[-1:] not in ([], [value.size]):
        return None

    # Piece i lies between the cuts i and i + 1.
    def factor_of(piece: int) -> int:
        return next(factor for factor, end in zip(order, factor_ends, strict=True) if piece < cuts.index(end))

    pieces = sorted(range(len(cuts) - 1), key=factor_of)
    groups = [[*map(pieces.index, range(low, high))] for low, high in pairwise([0, *map(cuts.index, axis_ends)])]
    return source, tuple(exact_quotient(cuts[piece + 1], cuts[piece]) for piece in pieces), groups


def move_axis(value: Value, source: int, target: int) -> Value:
    order = list(range(value.rank))
    order.insert(axis_of(target, value.rank), order.pop(axis_of(source, value.rank)))
    return transpose(value, order)


def transpose_matrices(value: Value) -> Value:
    return move_axis(value, -1, -2)


def unsqueeze(value: Value, *axes: int) -> Value:
    shape = list(value.shape)
    for axis in sorted(axes_of(axes, value.rank + len(axes))):
        shape.insert(axis, 1)
    return reshape(value, shape)


def squeeze(value: Value, *axes: int) -> Value:
    dropped = axes_of(axes, value.rank)
    if not all(assume_equal(value.shape[axis], 1) for axis in dropped):
        raise ValueError(f"the axes {dropped} of {value} are not all of size 1")
    return reshape(value, [size for axis, size in enumerate(value.shape) if axis not in dropped])


def with_rank(value: Value, rank: int) -> Value:
    """With leading axes of size 1."""
    return reshape(value, (1,) * (rank - value.rank) + value.shape)


def at_least_vector(value: Value) -> Value:
    return with_rank(value, max(value.rank, 1))


def along(vector: Value, axis: int, rank: int) -> Value:
    """The elements on one axis, for broadcasting."""
    return reshape(vector, with_size((1,) * rank, axis, vector.size))


def count_of(start: Size, stop: Size, step: int) -> Size:
    """The length of `range(start, stop, step)`."""
    distance = stop - start if step > 0 else start - stop
    return -(-distance // abs(step)) if distance >= 0 else 0


def take_range(value: Value, axis: int, start: Size, stop: Size, step: int = 1) -> Value:
    axis = axis_of(axis, value.rank)
    if not (assume_at_most(0, start) and assume_at_most(stop, value.shape[axis])):
        raise ValueError(f"{value} has no positions {start} to {stop} on axis {axis}")
    count = count_of(start, stop, step)
    if count == value.shape[axis]:
        return value
    shape = with_size(value.shape, axis, count)
    source = with_rank(unbroadcast(value), value.rank)
    if count != 0 and source.shape[axis] == 1:
        return broadcast(source, shape)
    if isinstance(count, int):
        stop, step = start + max(0, (count - 1) * step + 1), step if count > 1 else 1
    return Value("slice", shape, value.dtype, (value, axis, start, stop), {"step": step})


def take(value: Value, axis: int, position: Size) -> Value:
    return squeeze(take_range(value, axis, position, position + 1), axis)


def split(value: Value, axis: int, sizes: Sequence[Size]) -> list[Value]:
    if not assume_equal(sum(sizes), value.shape[axis]) or not all(assume_at_most(0, size) for size in sizes):
        raise ValueError(f"the sizes {list(sizes)} do not make up axis {axis} of {value}")
    return [take_range(value, axis, start, stop) for start, stop in pairwise([0, *accumulate(sizes)])]


def chunks(value: Value, axis: int, count: int) -> list[Value]:
    return split(value, axis, [value.shape[axis] // count] * count)


def concat(values: Sequence[Value], axis: int) -> Value:
    first = values[0]
    axis = axis_of(axis, first.rank)
    if not all(assume_same_shape(with_size(each.shape, axis, 1), with_size(first.shape, axis, 1)) for each in values):
        raise ValueError(f"{list(values)} differ on an axis other than {axis}")
    filled = [each for each in values if each.shape[axis] != 0] or [first]
    if len(filled) == 1:
        return filled[0]
    shape = with_size(first.shape, axis, sum(each.shape[axis] for each in filled))
    return Value("concat", shape, common_type(*values), tuple(filled), {"axis": axis})


def stack(values: Sequence[Value], axis: int) -> Value:
    return concat([unsqueeze(each, axis) for each in values], axis)
