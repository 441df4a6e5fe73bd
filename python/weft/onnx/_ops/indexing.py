"""Ops that read by index."""

from weft._expression.math import equal, flat_index, gather, gather_elements, positions
from weft._expression.ramps import ramp_of
from weft._expression.value import Value, broadcast, cast, full, where
from weft._expression.views import along, axis_of, reshape, take, unsqueeze
from weft._sizes import check_at_most

from .._node import Node, converts
from .._types import I64


def look_up(data: Value, indices: Value, axis: int) -> Value:
    """Indices that follow from sizes, as positions do, are checked."""
    size = data.shape[axis_of(axis, data.rank)]
    extremes = indices.is_symbolic and (ramp := ramp_of(indices)) and ramp.extremes()
    if extremes and not (check_at_most(-size, extremes[0]) and check_at_most(extremes[1], size - 1)):
        raise ValueError(f"an index is out of range for axis {axis} of {data}")
    return gather(data, indices, axis)


@converts("Gather")
def gather_op(node: Node, data: Value, indices: Value) -> Value:
    return look_up(data, indices, node["axis"])


@converts("GatherElements")
def gather_elements_op(node: Node, data: Value, indices: Value) -> Value:
    return gather_elements(data, indices, node["axis"])


@converts("GatherND")
def gather_nd(node: Node, data: Value, indices: Value) -> Value:
    every = [positions(data.shape[axis], axis, indices.rank - 1) for axis in range(node.get("batch_dims", 0))]
    every += [take(indices, -1, axis) for axis in range(indices.shape[-1])]
    rows = reshape(data, [-1, *data.shape[len(every) :]])
    return gather(rows, flat_index(every, data.shape[: len(every)]), 0)


@converts("OneHot")
def one_hot(node: Node, indices: Value, depth: Value, values: Value) -> Value:
    count, axis = node.size(depth), axis_of(node["axis"], indices.rank + 1)
    hot = unsqueeze(flat_index([indices], [count]), axis)
    return where(equal(positions(count, axis, hot.rank), hot), take(values, 0, 1), take(values, 0, 0))


@converts("Trilu")
def trilu(node: Node, x: Value, k: Value | None = None) -> Value:
    diagonal = positions(x.shape[-1], 1, 2) - positions(x.shape[-2], 0, 2)
    bound = 0 if k is None else reshape(k, ())
    return where(diagonal >= bound if node["upper"] else diagonal <= bound, x, full((), 0, x.dtype))


@converts("ReverseSequence")
def reverse_sequence(node: Node, x: Value, lengths: Value) -> Value:
    axis = node["time_axis"]
    length, time = along(cast(lengths, I64), node["batch_axis"], x.rank), positions(x.shape[axis], axis, x.rank)
    return gather_elements(x, broadcast(where(time < length, length - 1 - time, time), x.shape), axis)
