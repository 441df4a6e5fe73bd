"""Reading and writing by index."""

import math
from collections.abc import Sequence
from typing import Any

from weft._expression.math import flat_index, floor_mod, gather, gather_elements, pad, positions, widened, without_rows
from weft._expression.ramps import Ramp, ramp_of
from weft._expression.scatter import FEW_UPDATES, scatter
from weft._expression.types import BOOL, I32, I64
from weft._expression.value import Value, broadcast, cast, constant, pointwise, unbroadcast, where
from weft._expression.views import (
    along,
    at_least_vector,
    axis_of,
    move_axis,
    reshape,
    take_range,
    transpose,
    with_rank,
    with_size,
)
from weft._sizes import Size, broadcast_shapes, is_always_at_most, shortfall

from .._types import UnsupportedError
from .pointwise import element, operand
from .reductions import accumulated
from .registry import Call, converts, overloads
from .sorting import inverse_of

MOST_SORTED_TERMS = 1 << 20  # Weft sums by index with a sort and a scan. Beyond this, PyTorch's atomics suit better.


def _check_few_terms(count: Size, terms: Size) -> None:
    if not is_always_at_most(count, FEW_UPDATES) and not is_always_at_most(terms, MOST_SORTED_TERMS):
        raise UnsupportedError(f"it may sum more than {MOST_SORTED_TERMS} terms by index")


def _taken(call: Call, x: Value, indices: Value, axis: int) -> Value:
    """Equal indices are looked up once, and the result is broadcast."""
    axis = axis_of(axis, x.rank)
    distinct = call.fold(with_rank(unbroadcast(indices), indices.rank))
    return broadcast(gather(x, distinct, axis), with_size(x.shape, axis, *indices.shape))


@converts("embedding")
def embedding(call: Call, table: Value, indices: Value, *for_gradients: Any) -> Value:
    return _taken(call, table, indices, 0)


@converts("index_select")
def index_select(call: Call, x: Value, axis: int, indices: Value) -> Value:
    return reshape(_taken(call, at_least_vector(x), at_least_vector(indices), axis), call.shape)


@converts("gather")
def gather_along(call: Call, x: Value, axis: int, indices: Value, sparse_grad: bool = False) -> Value:
    x, indices = at_least_vector(x), at_least_vector(indices)
    if indices.size == 0:
        return broadcast(constant(0, x.dtype), call.shape)
    axis = axis_of(axis, x.rank)
    if any(size == 1 and whole != 1 for size, whole in zip(x.shape, indices.shape, strict=True)):
        return reshape(gather_elements(x, indices, axis), call.shape)
    distinct = with_rank(unbroadcast(indices), x.rank)
    if distinct.size == distinct.shape[axis]:  # the same indices for all other axes
        for other in set(range(x.rank)) - {axis}:
            x = take_range(x, other, 0, indices.shape[other])
        listed = broadcast(reshape(distinct, [distinct.size]), [indices.shape[axis]])
        return reshape(_taken(call, x, listed, axis), call.shape)
    return reshape(gather_elements(x, indices, axis), call.shape)


def _indexed_axes(indices: Sequence[Value | None]) -> tuple[list[int], list[Value]]:
    given = {axis: each for axis, each in enumerate(indices) if each is not None}
    if any(each.dtype == BOOL for each in given.values()):
        raise UnsupportedError("it is indexed by a mask")
    return list(given), list(given.values())


def _place_of(axes: Sequence[int]) -> int:
    """Where the indices' dims go. As in NumPy, they come first if their axes are not neighbours."""
    return axes[0] if axes[-1] - axes[0] < len(axes) else 0


@converts("index.Tensor", "_unsafe_index.Tensor")
def index(call: Call, x: Value, indices: Sequence[Value | None]) -> Value:
    axes, given = _indexed_axes(indices)
    if len(axes) == 1:
        return _taken(call, x, given[0], axes[0])
    place, sizes = _place_of(axes), [x.shape[axis] for axis in axes]
    others = [axis for axis in range(x.rank) if axis not in axes]
    x = transpose(x, [*others[:place], *axes, *others[place:]])
    merged = reshape(x, [*x.shape[:place], math.prod(sizes), *x.shape[place + len(axes) :]])
    return _taken(call, merged, flat_index(given, sizes), place)


@converts("roll")
def roll(call: Call, x: Value, shifts: Sequence[Size], axes: Sequence[int] = ()) -> Value:
    """Neighbouring axes take one lookup."""
    if x.size == 0 or x.rank == 0:
        return x
    if not axes:
        return reshape(roll(call, reshape(x, [x.size]), shifts, [0]), x.shape)
    moves: dict[int, Size] = {}
    for axis, shift in zip(axes, shifts, strict=True):
        moves[axis % x.rank] = moves.get(axis % x.rank, 0) + shift
    listed = sorted(moves)
    for group in [listed] if listed[-1] - listed[0] < len(listed) else [[axis] for axis in listed]:
        indices: list[Value | None] = [None] * group[0]
        for place, axis in enumerate(group):
            size = element(x.shape[axis], I64)
            indices.append(call.fold(floor_mod(positions(x.shape[axis], place, len(group)) - moves[axis], size)))
        x = index(call, x, indices)
    return x


def _with_run(call: Call, x: Value, axis: int, first: Value, values: Value) -> Value:
    """With the rows of `values` from the position `first` on."""
    rows = call.fold(positions(x.shape[axis], 0, 1) - cast(first, I64))
    is_written = call.fold((rows >= 0) & (rows < values.shape[axis]))
    spread = values if values.shape[axis] == 1 else gather(values, call.fold(where(is_written, rows, 0)), axis)
    return call.with_rows(where(along(is_written, axis, x.rank), spread, x), x, values, first, axis)


@converts("index_put", "_unsafe_index_put")
def index_put(call: Call, x: Value, indices: Sequence[Value | None], values: Value, accumulate: bool = False) -> Value:
    values = cast(values, x.dtype)
    if len(indices) == 1 and (mask := indices[0]) is not None and mask.dtype == BOOL and values.size == 1:
        mask, filler = reshape(mask, mask.shape + (1,) * (x.rank - mask.rank)), reshape(values, ())
        return where(mask, x + filler if accumulate else filler, x)
    axes, given = _indexed_axes(indices)
    if [each.shape for each in given] == [(1,)] and not accumulate and values.rank <= x.rank:
        (axis,), (row,) = axes, given
        row = call.fold(where(row < 0, row + x.shape[axis], row))
        return _with_run(call, x, axis, row, broadcast(values, with_size(x.shape, axis, 1)))
    is_whole = [each.shape for each in given] == [(x.shape[axes[0]],)] and values.shape == x.shape
    if is_whole and not accumulate and (inverse := inverse_of(given[0])):
        is_identity = x.rank == 1 and ramp_of(values) == Ramp.along(x.shape, 0)
        return inverse if is_identity else gather(values, inverse, axes[0])
    place, sizes = _place_of(axes), [x.shape[axis] for axis in axes]
    order = [*axes, *(axis for axis in range(x.rank) if axis not in axes)]
    listed = broadcast_shapes(*(each.shape for each in given))
    data = transpose(x, order)
    rest = data.shape[len(axes) :]
    rows, count, width = math.prod(sizes), math.prod(listed), math.prod(rest)

    shape = (*rest[:place], *listed, *rest[place:])
    values = broadcast(reshape(values, values.shape[max(values.rank - len(shape), 0) :]), shape)
    values = move_axis(reshape(values, (*rest[:place], count, *rest[place:])), place, 0)
    targets = call.fold(reshape(pointwise("min", flat_index(given, sizes), rows), [1, count]))
    mode = "add" if accumulate else None
    result = scatter(reshape(data, [1, rows, width]), targets, reshape(values, [1, count, width]), mode)
    return transpose(reshape(result, data.shape), [order.index(axis) for axis in range(x.rank)])


def _first_of_run(indices: Value) -> Value | None:
    """The first of the indices, if each of the others is one more than that before it."""
    if indices.size == 1:
        return reshape(indices, [1])
    terms = indices.operands if indices.op == "add" else (indices, 0)
    for counted, start in (terms, terms[::-1]):
        is_scalar = not isinstance(start, Value) or start.size == 1
        if is_scalar and (ramp := ramp_of(counted)) is not None and ramp.steps == (1,):
            return reshape(element(start, indices.dtype) + ramp.offset, [1])
    return None


@converts("index_copy")
def index_copy(call: Call, x: Value, axis: int, indices: Value, values: Value) -> Value:
    if x.rank == values.rank > 0 and values.size != 0 and (first := _first_of_run(indices)):
        return _with_run(call, x, axis_of(axis, x.rank), first, values)
    data = at_least_vector(x)
    listed = [*[None] * axis_of(axis, data.rank), at_least_vector(indices)]
    return reshape(index_put(call, data, listed, at_least_vector(values)), x.shape)


@converts("index_add")
def index_add(call: Call, x: Value, axis: int, indices: Value, values: Value, alpha: Any = 1) -> Value:
    _check_few_terms(indices.size, values.size)
    data = at_least_vector(x)
    listed = [*[None] * axis_of(axis, data.rank), at_least_vector(indices)]
    terms = widened(at_least_vector(values)) * operand(alpha, x.dtype)
    return reshape(index_put(call, widened(data), listed, terms, accumulate=True), x.shape)


def _scattered(x: Value, axis: int, indices: Value, values: Any, mode: str | None) -> Value:
    if indices.size == 0:
        return x
    data, indices = at_least_vector(x), at_least_vector(indices)
    axis = axis_of(axis, data.rank)
    if mode is not None:
        _check_few_terms(indices.shape[axis], indices.size)
    if isinstance(values, Value) and values.rank > 0:
        for each in range(data.rank):
            values = take_range(values, each, 0, indices.shape[each])
    values = broadcast(element(values, x.dtype), indices.shape)
    indices = without_rows(indices, data.shape, axis)
    last = indices.rank - 1
    data, indices, values = (move_axis(each, axis, last) for each in (data, indices, values))
    lanes, rows, width = math.prod(data.shape[:last]), data.shape[last], math.prod(data.shape[last + 1 :])
    # Lanes that the indices do not reach get updates for a row that does not exist.
    nothing, missing = [0] * indices.rank, [*map(shortfall, indices.shape[:last], data.shape[:last]), 0]
    targets = reshape(pad(flat_index([indices], [rows]), nothing, missing, value=rows), [lanes, indices.shape[last]])
    updates = pad(reshape(values, [*indices.shape, width]), [*nothing, 0], [*missing, 0])
    result = scatter(reshape(data, [lanes, rows, width]), targets, reshape(updates, [*targets.shape, width]), mode)
    return reshape(move_axis(reshape(result, data.shape), last, axis), x.shape)


@converts(*overloads("scatter", "src", "value", "reduce", "value_reduce"), "scatter_add")
def scatter_along(call: Call, x: Value, axis: int, indices: Value, values: Any, reduce: str | None = None) -> Value:
    mode = "add" if call.name == "scatter_add" else {"multiply": "mul"}.get(reduce or "", reduce)
    return _scattered(x, axis, indices, values, mode)


@converts("masked_scatter")
def masked_scatter(call: Call, x: Value, mask: Value, source: Value) -> Value:
    """A mask that is broadcast on the last axes, as for the tokens of an image among those of a text, takes rows."""
    x = broadcast(x, call.shape)
    mask = without_rows(broadcast(mask, x.shape), x.shape, -1)
    row = x.shape[mask.rank :]
    if x.size == 0 or (count := source.size // math.prod(row)) == 0:
        return x
    rows = reshape(take_range(reshape(source, [source.size]), 0, 0, count * math.prod(row)), [count, *row])
    places = accumulated(cast(reshape(mask, [mask.size]), I32), 0) - 1
    return where(reshape(mask, mask.shape + (1,) * len(row)), gather(rows, reshape(places, mask.shape), 0), x)
