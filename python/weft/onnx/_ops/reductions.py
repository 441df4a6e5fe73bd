"""Reductions, running sums and products, and the positions of extremes."""

import math
import operator

from weft._expression.math import arg_extreme, exp, flip, log, reduce, widened
from weft._expression.scan import running
from weft._expression.value import Value, cast, pointwise, results, where
from weft._expression.views import axes_of, axis_of, squeeze, with_size
from weft._sizes import assume_at_most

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


@converts("CumProd", "CumSum")
def cumulative(node: Node, x: Value, axis: Value) -> Value:
    combine, neutral = (operator.add, 0) if node.op == "CumSum" else (operator.mul, 1)
    return running(combine, neutral, x, node.integer(axis), bool(node["exclusive"]), bool(node["reverse"]))


def _log_add_exp(a: Value, b: Value) -> Value:
    larger = pointwise("max", a, b)
    return where(abs(larger) < math.inf, larger + pointwise("softplus", -abs(a - b)), larger)


@converts("LogCumSumExp")
def log_cumulative_sum_exp(node: Node, x: Value) -> Value:
    return running(_log_add_exp, -math.inf, x, node["axis"])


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
