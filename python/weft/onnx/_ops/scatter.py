"""Ops that write by index. Weft has none that yields a new tensor, so each position looks for its updates instead."""

import math

import numpy as np

from .._expression.math import (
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
from .._expression.value import Value, broadcast, cast, full, pointwise, where
from .._expression.views import along, axis_of, move_axis, reshape, take, unsqueeze
from .._node import Node, converts
from .._types import I64, is_float

# The pointwise mode and the reduction.
COMBINATIONS = {"add": "sum", "mul": "product", "max": "max", "min": "min"}


def _combined(mode: str, data: Value, hits: Value, updates: Value) -> Value:
    low, high = (-math.inf, math.inf) if is_float(data.dtype) else (np.iinfo(data.dtype).min, np.iinfo(data.dtype).max)
    neutral = {"add": 0, "mul": 1, "max": low, "min": high}[mode]
    terms = where(unsqueeze(hits, 3), unsqueeze(updates, 1), neutral)
    return pointwise(mode, data, reduce(COMBINATIONS[mode], terms, [2], keep_dims=False))


def _mean(data: Value, hits: Value, updates: Value) -> Value:
    """The old element counts too. Integers round down."""
    wide = compute_type(data.dtype) if is_float(data.dtype) else I64
    total = _combined("add", cast(data, wide), hits, cast(updates, wide))
    count = reduce("sum", cast(hits, wide), [2]) + 1
    return cast((total if is_float(wide) else total - floor_mod(total, count)) / count, data.dtype)


def _scatter(data: Value, targets: Value, updates: Value, reduction: str = "none") -> Value:
    """data: [lanes, rows, width], targets: [lanes, count], updates: [lanes, count, width]."""
    (lanes, rows, width), count = data.shape, targets.shape[1]
    if updates.size == 0:
        return data
    hits = equal(positions(rows, 1, 3), unsqueeze(targets, 1))  # [lanes, rows, count]
    if reduction == "mean":
        return _mean(data, hits, updates)
    if reduction != "none":
        return _combined(reduction, data, hits, updates)
    last = reduce("max", where(hits, positions(count, 2, 3), -1), [2], keep_dims=False)
    written = gather(reshape(updates, [lanes * count, width]), positions(lanes, 0, 2) * count + last, 0)
    return where(unsqueeze(last, 2) >= 0, written, data)


@converts("Scatter", "ScatterElements")
def scatter_elements(node: Node, data: Value, indices: Value, updates: Value) -> Value:
    axis = axis_of(node["axis"], data.rank)
    data, indices, updates = (move_axis(each, axis, -1) for each in (data, indices, updates))
    lanes, rows, count = math.prod(data.shape[:-1]), data.shape[-1], indices.shape[-1]
    # Lanes that the indices do not reach get updates for a row that does not exist.
    missing = [*(whole - part for whole, part in zip(data.shape[:-1], indices.shape[:-1], strict=True)), 0]
    targets = pad(flat_index([indices], [rows]), [0] * data.rank, missing, value=rows)
    result = _scatter(
        reshape(data, [lanes, rows, 1]),
        reshape(targets, [lanes, count]),
        reshape(pad(updates, [0] * data.rank, missing), [lanes, count, 1]),
        node.get("reduction", "none"),
    )
    return move_axis(reshape(result, data.shape), -1, axis)


@converts("ScatterND")
def scatter_nd(node: Node, data: Value, indices: Value, updates: Value) -> Value:
    depth, count = indices.shape[-1], math.prod(indices.shape[:-1])
    rows, width = math.prod(data.shape[:depth]), math.prod(data.shape[depth:])
    targets = flat_index([take(indices, -1, axis) for axis in range(depth)], data.shape[:depth])
    result = _scatter(
        reshape(data, [1, rows, width]),
        reshape(broadcast(targets, indices.shape[:-1]), [1, count]),
        reshape(updates, [1, count, width]),
        node.get("reduction", "none"),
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
    shape = node.integers(output_shape) or [*x.shape[:2], *sizes]
    planes, area = math.prod(x.shape[:2]), math.prod(shape[2:])
    # An index counts through the whole tensor, and lies in the plane of its element.
    targets = reshape(indices, [planes, -1]) - positions(planes, 0, 2) * area
    result = _scatter(full([planes, area, 1], 0, x.dtype), targets, reshape(x, [planes, -1, 1]))
    return reshape(result, shape)
