"""Views, concatenation and padding."""

from collections.abc import Sequence
from typing import Any

from weft._expression import views
from weft._expression.math import flip, gather, pad, positions
from weft._expression.types import I64
from weft._expression.value import Value, broadcast, cast, number_in, unbroadcast, where
from weft._expression.views import axis_of, move_axis, reshape, take_range, with_size
from weft._sizes import Size, Symbolic, is_always_at_most, is_equal

from .._types import UnsupportedError
from .pointwise import element
from .registry import Call, converts, overloads
from .scores import sum_without_views

NO_END = (1 << 63) - 1  # the stop of a slice that has none


def reshaped(x: Value, shape: Sequence[Size]) -> Value:
    """A broadcast stays the last op where only axes of size 1 come and go, so that its readers see the small source."""
    kept = [axis for axis, size in enumerate(x.shape) if size != 1]
    if (
        x.op != "broadcast"
        or x.shape == tuple(shape)
        or [x.shape[axis] for axis in kept] != [size for size in shape if size != 1]
    ):
        return reshape(x, shape)
    source = views.with_rank(unbroadcast(x), x.rank)
    sizes = iter(source.shape[axis] for axis in kept)
    return broadcast(reshape(source, [1 if size == 1 else next(sizes) for size in shape]), shape)


def permuted(x: Value, order: Sequence[int]) -> Value:
    source = views.with_rank(unbroadcast(x), x.rank)
    return broadcast(views.transpose(source, order), [x.shape[axis] for axis in order])


@converts("view", "view_copy", "_unsafe_view", "unsqueeze", *overloads("squeeze", "default", "dim", "dims"))
def view(call: Call, x: Value, *arguments: Any) -> Value:
    return sum_without_views(x, call.shape) or reshaped(x, call.shape)


@converts("as_strided")
def as_strided(call: Call, x: Value, *layout: Any) -> Value:
    """PyTorch's own ops use it to choose the strides of axes of size 1. Any other use depends on the memory."""
    source, result = call.node.args[0].meta["val"], call.node.meta["val"]
    old, new = ([each.storage_offset(), *each.stride()] for each in (source, result))
    places = zip((0, *x.shape), *map(call.lowering.sizes.shape, (old, new)), strict=False)
    if call.shape != x.shape or any(a != b for size, a, b in places if size != 1):
        raise UnsupportedError("it reads memory in another layout")
    return x


@converts("expand")
def expand(call: Call, x: Value, *arguments: Any, **options: Any) -> Value:
    return broadcast(x, call.shape)


@converts("permute")
def permute(call: Call, x: Value, order: Sequence[int]) -> Value:
    return permuted(x, [axis_of(axis, x.rank) for axis in order])


@converts("transpose.int", "t")
def transpose(call: Call, x: Value, first: int = 0, second: int = -1) -> Value:
    order = list(range(x.rank))
    if order:
        order[first], order[second] = order[second], order[first]
    return permuted(x, order)


def _position(position: Size | None, default: Size, size: Size) -> Size:
    """As a slice reads it."""
    if position is None or position == NO_END:
        return default if position is None else size
    position = position + size if position < 0 else position
    if is_always_at_most(size, position):
        return size
    return 0 if position < 0 else position if position <= size else size


def _bounds(size: Size, start: Size | None, stop: Size | None) -> tuple[Size, Size]:
    first, end = _position(start, 0, size), _position(stop, size, size)
    return first, end if first <= end else first


@converts("slice.Tensor")
def slice_of(call: Call, x: Value, axis: int = 0, start: Any = None, stop: Any = None, step: Size = 1) -> Value:
    return take_range(x, axis, *_bounds(x.shape[axis], start, stop), int(step))


@converts("select.int")
def select(call: Call, x: Value, axis: int, index: Size) -> Value:
    index = index + x.shape[axis] if index < 0 else index
    return reshaped(take_range(x, axis, index, index + 1), call.shape)


@converts("split.Tensor", "split_with_sizes", "unsafe_split.Tensor")
def split(call: Call, x: Value, sizes: Any, axis: int = 0) -> list[Value]:
    return views.split(x, axis, [call.lowering.sizes.of(each.shape[axis]) for each in call.node.meta["val"]])


@converts("unbind.int")
def unbind(call: Call, x: Value, axis: int = 0) -> list[Value]:
    return [views.take(x, axis, index) for index in range(x.shape[axis])]


@converts("unfold")
def unfold(call: Call, x: Value, axis: int, size: Size, step: Size) -> Value:
    x = views.at_least_vector(x)
    axis = axis_of(axis, x.rank)
    count = (x.shape[axis] - size) // step + 1
    places = call.fold(positions(count, 0, 2) * step + positions(size, 1, 2))
    return reshape(move_axis(gather(x, places, axis), axis + 1, -1), call.shape)


@converts("diagonal")
def diagonal(call: Call, x: Value, offset: int = 0, first: int = 0, second: int = 1) -> Value:
    axes = views.axes_of([first, second], x.rank)
    x = views.transpose(x, [*(axis for axis in range(x.rank) if axis not in axes), *axes])
    *others, rows, columns = x.shape
    start = offset if offset >= 0 else -offset * columns
    places = call.fold(positions(call.shape[-1], 0, 1) * (columns + 1) + start)
    return gather(reshape(x, [*others, rows * columns]), places, -1)


@converts("cat")
def cat(call: Call, parts: Sequence[Value], axis: int = 0) -> Value:
    """An empty vector may stand beside tensors of any shape."""
    return views.concat([cast(each, call.dtype) for each in [it for it in parts if it.shape != (0,)] or parts], axis)


@converts("stack")
def stack(call: Call, parts: Sequence[Value], axis: int = 0) -> Value:
    return views.stack([cast(each, call.dtype) for each in parts], axis)


@converts("repeat")
def repeat(call: Call, x: Value, counts: Sequence[Size]) -> Value:
    x = views.with_rank(x, len(counts))
    for axis, count in enumerate(counts):
        size = x.shape[axis]
        if size == 1:
            x = broadcast(x, with_size(x.shape, axis, count))
        elif count != 1:
            copies = broadcast(views.unsqueeze(x, axis), with_size(x.shape, axis, count, size))
            x = reshape(copies, with_size(x.shape, axis, count * size))
    return x


@converts("flip")
def flipped(call: Call, x: Value, axes: Sequence[int]) -> Value:
    for axis in axes if x.rank else ():
        x = flip(x, axis)
    return x


@converts("slice_scatter")
def slice_scatter(
    call: Call, x: Value, part: Value, axis: int = 0, start: Any = None, stop: Any = None, step: Size = 1
) -> Value:
    axis, part = axis_of(axis, x.rank), cast(part, x.dtype)
    first, end = _bounds(x.shape[axis], start, stop)
    if is_equal(step, 1) or part.shape[axis] == 0:
        whole = views.concat([take_range(x, axis, 0, first), part, take_range(x, axis, end, x.shape[axis])], axis)
        return call.with_rows(whole, x, part, element(first, I64), axis)
    distance = positions(x.shape[axis], 0, 1) - first
    index = distance / step
    is_written = call.fold((distance >= 0) & (distance < end - first) & (index * step >= distance))
    places = call.fold(where(is_written, index, 0))
    return where(views.along(is_written, axis, x.rank), gather(part, places, axis), x)


@converts("select_scatter")
def select_scatter(call: Call, x: Value, part: Value, axis: int, index: Size) -> Value:
    index = index + x.shape[axis] if index < 0 else index
    return slice_scatter(call, x, views.unsqueeze(part, axis), axis, index, index + 1)


@converts("constant_pad_nd")
@converts(*(f"{kind}_pad{rank}d" for kind in ("reflection", "replication") for rank in (1, 2, 3)))
def padded(call: Call, x: Value, amounts: Sequence[Size], filler: Any = 0) -> Value:
    """The amounts start at the last axis, and negative ones crop."""
    mode = {"constant": "constant", "reflection": "reflect", "replication": "edge"}[call.name.partition("_")[0]]
    before, after = amounts[-2::-2], amounts[::-2]
    filler = number_in(element(filler, x.dtype)) if not isinstance(filler, Symbolic) else filler
    x = pad(x, [it if it >= 0 else 0 for it in before], [it if it >= 0 else 0 for it in after], mode, filler)
    for axis, first, last in zip(range(-len(before), 0), before, after, strict=True):
        x = take_range(x, axis, 0 if first >= 0 else -first, x.shape[axis] + (0 if last >= 0 else last))
    return x
