"""Reshapes, transposes, slices and concatenations.

Any chain of reshapes and transposes is kept as one "view": the source's axes are split into `factors`, those are put in
`order`, and neighbours are merged into the shape. Exporters write chains whose links would each need a copy, though
strides can express the whole, or which do nothing at all.
"""

import math
from collections.abc import Iterable, Sequence
from itertools import accumulate, pairwise
from operator import mul

from .._types import Shape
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


def with_size(shape: Shape, axis: int, *sizes: int) -> Shape:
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


def reshape(value: Value, shape: Sequence[int]) -> Value:
    """One size may be -1."""
    shape = tuple(shape)
    if shape.count(-1) == 1 and (rest := -math.prod(shape)) > 0 and value.size % rest == 0:
        shape = with_size(shape, shape.index(-1), value.size // rest)
    if math.prod(shape) != value.size or any(size < 0 for size in shape):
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


def aligned_parts(value: Value) -> tuple[Value, Shape, list[list[int]]] | None:
    """The source, its factors, and those that make up each axis of the value. None if an axis ends inside a factor."""
    if value.size == 0:
        return None
    source, factors, order = view_parts(value)
    starts = [1, *accumulate((factors[factor] for factor in order), mul)]
    axis_starts = [1, *accumulate(value.shape, mul)]
    spans = list(pairwise(sorted({*starts, *axis_starts})))
    if len(spans) > MAX_RANK or any(stop % start for start, stop in spans):
        return None

    def place_in_source(span: tuple[int, int]) -> tuple[int, int]:
        return next(factor for factor, stop in zip(order, starts[1:], strict=True) if span[1] <= stop), span[0]

    pieces = sorted(spans, key=place_in_source)
    groups = [[pieces.index(span) for span in spans if low < span[1] <= high] for low, high in pairwise(axis_starts)]
    return source, tuple(stop // start for start, stop in pieces), groups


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
    return reshape(value, [size for axis, size in enumerate(value.shape) if axis not in dropped])


def with_rank(value: Value, rank: int) -> Value:
    """With leading axes of size 1."""
    return reshape(value, (1,) * (rank - value.rank) + value.shape)


def along(vector: Value, axis: int, rank: int) -> Value:
    """The elements on one axis, for broadcasting."""
    return reshape(vector, with_size((1,) * rank, axis, vector.size))


def take_range(value: Value, axis: int, start: int, stop: int, step: int = 1) -> Value:
    axis = axis_of(axis, value.rank)
    count = len(range(start, stop, step))
    if start < 0 or stop > value.shape[axis]:
        raise ValueError(f"{value} has no positions {start} to {stop} on axis {axis}")
    if count == value.shape[axis]:
        return value
    shape = with_size(value.shape, axis, count)
    source = with_rank(unbroadcast(value), value.rank)
    if count > 0 and source.shape[axis] == 1:
        return broadcast(source, shape)
    stop = start + max(0, (count - 1) * step + 1)
    return Value("slice", shape, value.dtype, (value, axis, start, stop), {"step": step if count > 1 else 1})


def take(value: Value, axis: int, position: int) -> Value:
    return squeeze(take_range(value, axis, position, position + 1), axis)


def split(value: Value, axis: int, sizes: Sequence[int]) -> list[Value]:
    if sum(sizes) != value.shape[axis] or any(size < 0 for size in sizes):
        raise ValueError(f"the sizes {list(sizes)} do not make up axis {axis} of {value}")
    return [take_range(value, axis, start, stop) for start, stop in pairwise([0, *accumulate(sizes)])]


def chunks(value: Value, axis: int, count: int) -> list[Value]:
    return split(value, axis, [value.shape[axis] // count] * count)


def concat(values: Sequence[Value], axis: int) -> Value:
    first = values[0]
    axis = axis_of(axis, first.rank)
    if any(with_size(each.shape, axis, 1) != with_size(first.shape, axis, 1) for each in values):
        raise ValueError(f"{list(values)} differ on an axis other than {axis}")
    filled = [each for each in values if each.shape[axis] > 0] or [first]
    if len(filled) == 1:
        return filled[0]
    shape = with_size(first.shape, axis, sum(each.shape[axis] for each in filled))
    return Value("concat", shape, common_type(*values), tuple(filled), {"axis": axis})


def stack(values: Sequence[Value], axis: int) -> Value:
    return concat([unsqueeze(each, axis) for each in values], axis)
