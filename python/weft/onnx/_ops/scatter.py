"""Ops that write by index."""

import math
from dataclasses import replace

from weft._expression.math import (
    compute_type,
    equal,
    flat_index,
    floor_mod,
    gather,
    gather_elements,
    pad,
    positions,
    reduce,
)
from weft._expression.ramps import Ramp, ramp_of
from weft._expression.scatter import REDUCTIONS, scatter
from weft._expression.value import Value, broadcast, cast, constant, full, pointwise, where
from weft._expression.views import along, axis_of, move_axis, reshape, split, take, unsqueeze
from weft._sizes import Shape, Size, assume_same_shape, is_always_at_most, shortfall

from .._node import Node, converts
from .._types import BOOL, I64, is_float
from .window import Window


def _mean(data: Value, targets: Value, updates: Value) -> Value:
    """The old element counts too. Integers round down."""
    wide = compute_type(data.dtype) if is_float(data.dtype) else I64
    old, new = (pad(cast(each, wide), [0], [1], value=1) for each in (data, updates))  # The ones sum to the count.
    total, count = split(scatter(old, targets, new, "add"), 2, [data.shape[2], 1])
    return cast((total if is_float(wide) else total - floor_mod(total, count)) / count, data.dtype)


def _scatter(node: Node, data: Value, targets: Value, updates: Value) -> Value:
    reduction = node.get("reduction", "none")
    if reduction == "mean":
        return _mean(data, targets, updates)
    if reduction != "none" and reduction not in REDUCTIONS:
        raise node.refusal(f"reduction={reduction}")
    return scatter(data, targets, updates, None if reduction == "none" else reduction)


@converts("Scatter", "ScatterElements")
def scatter_elements(node: Node, data: Value, indices: Value, updates: Value) -> Value:
    axis = axis_of(node["axis"], data.rank)
    data, indices, updates = (move_axis(each, axis, -1) for each in (data, indices, updates))
    lanes, rows, count = math.prod(data.shape[:-1]), data.shape[-1], indices.shape[-1]
    # Lanes that the indices do not reach get updates for a row that does not exist.
    missing = [*map(shortfall, indices.shape[:-1], data.shape[:-1]), 0]
    if not assume_same_shape(indices.shape, updates.shape) or indices.rank != data.rank:
        raise ValueError("the data, the indices and the updates do not fit each other")
    targets = pad(flat_index([indices], [rows]), [0] * data.rank, missing, value=rows)
    result = _scatter(
        node,
        reshape(data, [lanes, rows, 1]),
        reshape(targets, [lanes, count]),
        reshape(pad(updates, [0] * data.rank, missing), [lanes, count, 1]),
    )
    return move_axis(reshape(result, data.shape), -1, axis)


def _ramp_of_rows(node: Node, indices: Value, sizes: Shape) -> Ramp | None:
    """The row-major position that each tuple of indices names, if those are evenly spaced."""
    flat = Ramp((), ()).expanded(indices.shape[:-1])
    for axis, size in enumerate(sizes):
        index = take(indices, -1, axis)
        ramp = ramp_of(index if index.is_symbolic else constant(node.scope.known(index)))
        if ramp is not None and ramp.lies_within(-size, -1):
            ramp = replace(ramp, offset=ramp.offset + size)
        if ramp is None or not ramp.lies_within(0, size - 1):
            return None
        flat = flat.times(size).plus(ramp)
    return flat


def _inverse(ramp: Ramp, rows: Size) -> Value | None:
    """For each row, the element of the ramp that names it, or else their count. None unless the ramp rises."""
    axes = [(size, step) for size, step in zip(ramp.shape, ramp.steps, strict=True) if size != 1]
    span: Size = 0
    for size, step in reversed(axes):
        if not is_always_at_most(span + 1, step):
            return None
        span += (size - 1) * step
    rest, source = positions(rows, 0, 1) - ramp.offset, constant(0, I64)
    is_named = rest >= 0
    for size, step in axes:
        index = rest / step
        rest, source, is_named = rest - index * step, source * size + index, is_named & (index < size)
    return where(is_named & equal(rest, 0), source, math.prod(ramp.shape))


@converts("ScatterND")
def scatter_nd(node: Node, data: Value, indices: Value, updates: Value) -> Value:
    depth, count = int(indices.shape[-1]), math.prod(indices.shape[:-1])
    rows, width = math.prod(data.shape[:depth]), math.prod(data.shape[depth:])
    flat = flat_index([take(indices, -1, axis) for axis in range(depth)], data.shape[:depth])
    ramp = None if flat.reads_input or updates.size == 0 else _ramp_of_rows(node, indices, data.shape[:depth])
    if ramp and node.get("reduction", "none") == "none":  # PyTorch exports an assignment to a slice so.
        if ramp.reshaped((count,)) == Ramp.along((rows,), 0):
            return reshape(updates, data.shape)
        if (source := _inverse(ramp, rows)) is not None:
            written = gather(reshape(updates, [count, width]), source, 0)
            return reshape(where(unsqueeze(source, 1) < count, written, reshape(data, [rows, width])), data.shape)
    targets = pointwise("min", flat, rows)
    result = _scatter(
        node,
        reshape(data, [1, rows, width]),
        reshape(broadcast(targets, indices.shape[:-1]), [1, count]),
        reshape(updates, [1, count, width]),
    )
    return reshape(result, data.shape)


@converts("TensorScatter")
def tensor_scatter(node: Node, cache: Value, update: Value, starts: Value | None = None) -> Value:
    axis = axis_of(node["axis"], cache.rank)
    row = positions(cache.shape[axis], axis, cache.rank)
    if starts is not None:
        row -= along(starts, 0, cache.rank)
    if node.choice("mode", {"linear": False, "circular": True}):
        row = floor_mod(row, cache.shape[axis])
    written = gather_elements(update, broadcast(row, cache.shape), axis)
    return where((row >= 0) & (row < update.shape[axis]), written, cache)


@converts("MaxUnpool")
def max_unpool(node: Node, x: Value, indices: Value, output_shape: Value | None = None) -> Value:
    spatial = x.rank - 2
    strides, pads = node.get("strides", [1] * spatial), node.get("pads", [0] * 2 * spatial)
    sizes = [
        (x.shape[2 + axis] - 1) * strides[axis] + node["kernel_shape"][axis] - pads[axis] - pads[spatial + axis]
        for axis in range(spatial)
    ]
    shape = node.sizes(output_shape) or [*x.shape[:2], *sizes]
    size = math.prod(shape)
    targets = reshape(flat_index([indices], [size]), [1, x.size])  # An index counts through the whole tensor.
    return reshape(scatter(full([1, size, 1], 0, x.dtype), targets, reshape(x, [1, x.size, 1])), shape)


@converts("Col2Im")
def columns_to_image(node: Node, x: Value, image_shape: Value, block_shape: Value) -> Value:
    """Each pixel looks up the one block, if any, that has it at each tap."""
    window = Window.of(node, tuple(node.sizes(image_shape)), tuple(node.sizes(block_shape)))
    spatial, taps, blocks = len(window.taps), math.prod(window.taps), math.prod(window.positions)
    tap, block, is_reached = constant(0, I64), constant(0, I64), full((), True, BOOL)
    for axis, (size, count) in enumerate(zip(window.sizes, window.positions, strict=True)):
        own = positions(window.taps[axis], spatial + axis, 2 * spatial)
        start = positions(size, axis, 2 * spatial) + window.before[axis] - own * window.dilation[axis]
        place = start / window.stride[axis]
        is_reached &= (start >= 0) & (place < count) & equal(place * window.stride[axis], start)
        tap, block = tap * window.taps[axis] + own, block * count + place
    columns = reshape(x, [x.shape[0], x.shape[1] // taps, taps * blocks])
    terms = gather(columns, where(is_reached, tap * blocks + block, taps * blocks), 2)
    return reduce("sum", terms, range(-spatial, 0), keep_dims=False)
