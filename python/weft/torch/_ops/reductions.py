"""Reductions, softmax, running sums, and the positions of extremes."""

import math
import operator
from collections.abc import Sequence
from typing import Any

from weft._expression.math import arg_extreme, compute_type, equal, log_softmax, positions, reduce, softmax, sqrt
from weft._expression.scan import running
from weft._expression.types import BOOL, I64, is_float
from weft._expression.value import Value, broadcast, cast, number_in, pointwise, results, where
from weft._expression.views import axis_of, reshape, with_rank
from weft._sizes import Size, is_always_at_most

from .._types import UnsupportedError
from .pointwise import element
from .registry import Call, converts, overloads

MOST_BINS = 1024  # Each is compared with every element.
LONGEST_SORT = 1024  # Sorting is a top-k of everything, which suits only short axes.
# Within these, each position adds up all those before it. That is one step, where doubling takes many.
LONGEST_DIRECT_SCAN, MOST_DIRECTLY_SCANNED = 512, 1 << 16

_MODES = {"sum": "sum", "mean": "mean", "prod": "product", "amax": "max", "amin": "min", "max": "max", "min": "min"}
_MODES |= {"any": "max", "all": "min"}


def _axes(x: Value, axes: int | Sequence[int] | None) -> list[int]:
    """None and no axes stand for all."""
    listed = [axes] if isinstance(axes, int) else list(axes or range(x.rank))
    return listed if x.rank else []


def _vector(x: Value) -> Value:
    return with_rank(x, max(x.rank, 1))


@converts(*overloads("sum", "default", "dim_IntList"), *overloads("mean", "default", "dim"))
@converts(*overloads("prod", "default", "dim_int"), "amax", "amin", "max", "min")
@converts(*overloads("any all", "default", "dim", "dims"))
def reduction(call: Call, x: Value, axes: Any = None, keep_dims: bool = False, dtype: Any = None) -> Value:
    is_nothing = call.name in ("any", "all") and axes is not None and not isinstance(axes, int) and not axes
    return reshape(reduce(_MODES[call.name], cast(x, call.dtype), [] if is_nothing else _axes(x, axes)), call.shape)


@converts(*overloads("var std var_mean std_mean", "correction"))
def variance(call: Call, x: Value, axes: Any = None, correction: Any = None, keepdim: bool = False) -> Any:
    axes, wide = _axes(x, axes), cast(x, compute_type(x.dtype))
    mean = reduce("mean", wide, axes)
    spread = reduce("mean", (wide - mean) * (wide - mean), axes)
    if correction != 0:
        count = element(math.prod(x.shape[axis] for axis in axes), wide.dtype)
        freedom = pointwise("max", count - element(1 if correction is None else correction, wide.dtype), 0)
        spread *= call.fold(count / freedom)
    spread = reshape(sqrt(spread) if call.name.startswith("std") else spread, call.shape)
    return [spread, reshape(mean, call.shape)] if call.name.endswith("mean") else spread


@converts("argmax", "argmin")
def position_of_extreme(call: Call, x: Value, axis: int | None = None, keep_dims: bool = False) -> Value:
    rows = reshape(x, [x.size]) if axis is None else _vector(x)
    return reshape(arg_extreme(call.name, rows, axis or 0), call.shape)


@converts("max.dim", "min.dim")
def extreme(call: Call, x: Value, axis: int, keep_dims: bool = False) -> list[Value]:
    found = reduce(call.name, _vector(x), [axis]), arg_extreme(f"arg{call.name}", _vector(x), axis)
    return [reshape(each, call.shape) for each in found]


@converts("topk")
def top_k(call: Call, x: Value, count: Size, axis: int = -1, is_largest: bool = True, is_sorted: bool = True) -> Any:
    if x.rank == 0:
        return [x, element(0, I64)]
    kinds = [(call.shape, x.dtype), (call.shape, I64)]
    return results("top_k", kinds, (x, int(count)), axis=axis_of(axis, x.rank), largest=is_largest)


@converts("sort", "sort.stable")
def sort(call: Call, x: Value, dim: int = -1, descending: bool = False, stable: bool | None = None) -> Any:
    size = _vector(x).shape[dim]
    if not isinstance(size, int) or size > LONGEST_SORT:
        raise UnsupportedError(f"it sorts an axis that may be longer than {LONGEST_SORT}")
    return top_k(call, x, size, dim, descending)


@converts("_softmax", "_log_softmax", "_safe_softmax")
def normalised_exponentials(call: Call, x: Value, axis: int, conversion: Any = None) -> Value:
    rows = cast(_vector(x), call.dtype)
    result = log_softmax(rows, [axis]) if call.name == "_log_softmax" else softmax(rows, axis)
    if call.name == "_safe_softmax":
        result = where(equal(reduce("max", rows, [axis]), -math.inf), 0, result)
    return reshape(result, x.shape)


@converts("cumsum", "cumprod")
def cumulative(call: Call, x: Value, axis: int, dtype: Any = None) -> Value:
    terms, is_sum = cast(_vector(x), call.dtype), call.name == "cumsum"
    axis, terms = axis_of(axis, terms.rank), call.fold(terms)
    size = terms.shape[axis]
    if is_sum and not is_float(terms.dtype) and terms.dtype != BOOL and (number := number_in(terms)) is not None:
        return reshape(
            broadcast(cast(positions(size, axis, terms.rank) + 1, terms.dtype) * number, terms.shape), x.shape
        )
    if isinstance(size, int) and size <= LONGEST_DIRECT_SCAN and is_always_at_most(terms.size, MOST_DIRECTLY_SCANNED):
        spread = reshape(terms, (*terms.shape[:axis], 1, *terms.shape[axis:]))
        is_before = positions(size, axis + 1, spread.rank) <= positions(size, axis, spread.rank)
        chosen = where(is_before, spread, 0 if is_sum else 1)
        return reshape(reduce("sum" if is_sum else "product", chosen, [axis + 1]), x.shape)
    return reshape(running(operator.add if is_sum else operator.mul, 0 if is_sum else 1, terms, axis), x.shape)


@converts("histc")
def histogram(call: Call, x: Value, bins: int = 100, low: Any = 0, high: Any = 0) -> Value:
    if low == high or bins > MOST_BINS:
        raise UnsupportedError(f"it has no bounds, or more than {MOST_BINS} bins")
    x = cast(reshape(x, [1, x.size]), compute_type(x.dtype) if is_float(x.dtype) else I64)
    low, high = element(low, x.dtype), element(high, x.dtype)
    place = pointwise("min", cast((x - low) * bins / call.fold(high - low), I64), bins - 1)
    is_counted = (x >= low) & (x <= high) & equal(place, positions(bins, 0, 2))
    return reduce("sum", cast(is_counted, I64), [1], keep_dims=False)
