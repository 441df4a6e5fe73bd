"""Reductions, running sums and products, and the positions of extremes."""

import math
import operator
from collections.abc import Callable

from weft._expression.math import arg_extreme, exp, flip, gather, log, pad, positions, reduce, widened
from weft._expression.value import Value, cast, number_in, pointwise, results, where
from weft._expression.views import along, axes_of, axis_of, squeeze, take_range, with_size
from weft._sizes import Symbolic, assume_at_most, largest

from .._node import Node, converts
from .._types import F64, I64, is_float

MODES = {
    "ReduceL1": "norm1",
    "ReduceL2": "norm2",
    "ReduceMax": "max",
    "ReduceMean": "mean",
    "ReduceMin": "min",
    "ReduceProd": "product",
    "ReduceSum": "sum",
}


def _log_sum_exp(x: Value, axes: list[int]) -> Value:
    peak = reduce("max", x, axes)
    shift = where(abs(peak) < math.inf, peak, 0)
    return log(reduce("sum", exp(x - shift), axes)) + shift


def _reduced(op: str, x: Value, axes: list[int]) -> Value:
    if op == "ReduceSumSquare":
        return reduce("sum", widened(x) * widened(x), axes)
    if op in ("ReduceLogSum", "ReduceLogSumExp"):
        real = widened(x) if is_float(x.dtype) else cast(x, F64)
        return log(reduce("sum", real, axes)) if op == "ReduceLogSum" else _log_sum_exp(real, axes)
    if op == "ReduceMean" and not is_float(x.dtype):
        return reduce("sum", cast(x, I64), axes) / math.prod(x.shape[axis] for axis in axes)
    return reduce(MODES[op], cast(x, F64) if op == "ReduceL2" and not is_float(x.dtype) else x, axes)


@converts(*MODES, "ReduceLogSum", "ReduceLogSumExp", "ReduceSumSquare")
def reduction(node: Node, x: Value, axes: Value | None = None) -> Value:
    listed = axes_of(node.integers(axes, "axes"), x.rank)
    if not listed and not node.get("noop_with_empty_axes"):
        listed = list(range(x.rank))
    result = cast(_reduced(node.op, x, listed), x.dtype)
    return result if node["keepdims"] else squeeze(result, *listed)


def _running(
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


@converts("CumProd", "CumSum")
def cumulative(node: Node, x: Value, axis: Value) -> Value:
    combine, neutral = (operator.add, 0) if node.op == "CumSum" else (operator.mul, 1)
    return _running(combine, neutral, x, node.integer(axis), bool(node["exclusive"]), bool(node["reverse"]))


def _log_add_exp(a: Value, b: Value) -> Value:
    larger = pointwise("max", a, b)
    return where(abs(larger) < math.inf, larger + pointwise("softplus", -abs(a - b)), larger)


@converts("LogCumSumExp")
def log_cumulative_sum_exp(node: Node, x: Value) -> Value:
    return _running(_log_add_exp, -math.inf, x, node["axis"])


@converts("ArgMax", "ArgMin")
def arg_extreme_op(node: Node, x: Value) -> Value:
    op, axis = node.op.lower(), axis_of(node["axis"], x.rank)
    if node.get("select_last_index"):
        index = x.shape[axis] - 1 - arg_extreme(op, flip(x, axis), axis)
    else:
        index = arg_extreme(op, x, axis)
    return index if node["keepdims"] else squeeze(index, axis)


@converts("TopK")
def top_k(node: Node, x: Value, k: Value | None = None) -> list[Value]:
    axis, count = axis_of(node["axis"], x.rank), node["k"] if k is None else node.size(k)
    if not (assume_at_most(0, count) and assume_at_most(count, x.shape[axis])):
        raise ValueError(f"axis {axis} has no {count} elements")
    shape = with_size(x.shape, axis, count)
    kinds = [(shape, x.dtype), (shape, I64)]
    return results("top_k", kinds, (x, count), axis=axis, largest=bool(node.get("largest", True)))
