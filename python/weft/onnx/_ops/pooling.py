"""Pooling."""

import math
from dataclasses import replace

import numpy as np

from weft._expression.math import arg_extreme, gather, pad, positions, reduce, widened
from weft._expression.value import Value, cast, constant, pointwise
from weft._expression.views import reshape
from weft._sizes import Symbolic, fixed

from .._node import Node, converts
from .._types import F32, I64, is_float
from .window import Window


def _window(node: Node, x: Value) -> Window:
    return Window.sliding(node, x.shape[2:], tuple(node["kernel_shape"]))


def _rounded_up(node: Node, window: Window) -> Window:
    """With the padding for the last window of `ceil_mode`, which must start before the image ends."""
    if not node.get("ceil_mode") or node["auto_pad"].startswith("SAME"):
        return window
    after = list(window.after)
    for axis, (slack, stride) in enumerate(zip(window.slack, window.stride, strict=True)):
        # Where the last window always starts in time, the most that any size lacks suits them all.
        suits_all = isinstance(slack, Symbolic) and after[axis] + stride <= window.spans[axis]
        missing = stride - 1 if suits_all else int(-slack % stride)
        if slack + missing < window.before[axis] + window.sizes[axis]:
            after[axis] += missing
    return replace(window, after=tuple(after))


def pool(op: str, x: Value, window: Window, **options: bool) -> Value:
    shape = (*x.shape[:2], *window.positions)
    return Value(op, shape, x.dtype, (x,), {"window": window.taps, **window.options(), **options})


@converts("AveragePool")
def average_pool(node: Node, x: Value) -> Value:
    given = _window(node, x)
    window, counts_padding = _rounded_up(node, given), bool(node.get("count_include_pad"))
    if not counts_padding or window == given:
        return pool("avg_pool", x, window, count_padding=counts_padding)
    # What `ceil_mode` adds is no padding, and never counts.
    x = pad(x, given.before, given.after)
    added = tuple(whole - part for whole, part in zip(window.after, given.after, strict=True))
    return pool("avg_pool", x, replace(window, sizes=x.shape[2:], before=(0,) * len(added), after=added))


@converts("MaxPool")
def max_pool(node: Node, x: Value) -> list[Value]:
    window = _rounded_up(node, _window(node, x))
    largest = cast(pool("max_pool", x if is_float(x.dtype) else cast(x, F32), window), x.dtype)
    return [largest, _indices_of_maxima(x, window, bool(node["storage_order"]))] if node.wants(1) else [largest]


def _indices_of_maxima(x: Value, window: Window, is_column_major: bool) -> Value:
    window = replace(window, sizes=fixed(window.sizes))
    rank, count, area = x.rank - 2, math.prod(window.positions), math.prod(window.sizes)
    starts = np.indices(window.positions).reshape(rank, count, 1)
    taps = np.indices(window.taps).reshape(rank, 1, -1)
    stride, dilation, before, sizes = (
        np.reshape(each, (rank, 1, 1)) for each in (window.stride, window.dilation, window.before, window.sizes)
    )
    places = starts * stride + taps * dilation - before  # [axes, positions, taps]
    # A tap on the padding reads the window's first element instead.
    is_inside = ((places >= 0) & (places < sizes)).all(axis=0)
    places = np.where(is_inside, places, np.take_along_axis(places, is_inside.argmax(axis=1).reshape(1, -1, 1), 2))
    read, reported = (
        np.ravel_multi_index(tuple(places), window.sizes, mode="clip", order=order)
        for order in ("C", "F" if is_column_major else "C")
    )
    tap = arg_extreme("argmax", gather(reshape(x, [-1, area]), constant(read, I64), 1), 2)  # [planes, positions, 1]
    within = gather(constant(reported.ravel(), I64), positions(count, 1, 3) * read.shape[1] + tap, 0)
    return reshape(within + positions(tap.shape[0], 0, 3) * area, [*x.shape[:2], *window.positions])


@converts("LpPool")
def lp_pool(node: Node, x: Value) -> Value:
    window = _rounded_up(node, _window(node, x))
    mean = pool("avg_pool", pointwise("pow", abs(widened(x)), node["p"]), window, count_padding=True)
    return cast(pointwise("pow", mean * math.prod(window.taps), 1 / node["p"]), x.dtype)


@converts("GlobalAveragePool", "GlobalMaxPool")
def global_pool(node: Node, x: Value) -> Value:
    return reduce("max" if node.op == "GlobalMaxPool" else "mean", x, range(2, x.rank))


@converts("GlobalLpPool")
def global_lp_pool(node: Node, x: Value) -> Value:
    total = reduce("sum", pointwise("pow", abs(widened(x)), node["p"]), range(2, x.rank))
    return cast(pointwise("pow", total, 1 / node["p"]), x.dtype)
