"""Reductions, softmax, running sums, and the positions of extremes."""

import math
import operator
from collections.abc import Sequence
from typing import Any

from weft._expression.math import arg_extreme, compute_type, equal, log_softmax, positions, reduce, softmax, sqrt
from weft._expression.scan import running
from weft._expression.types import BOOL, is_float
from weft._expression.value import Value, broadcast, cast, number_in, pointwise, where
from weft._expression.views import at_least_vector, axis_of, reshape
from weft._sizes import is_always_at_most

from .pointwise import element
from .registry import Call, converts, overloads

# Within these, each position adds up all those before it. That is one step, where doubling takes many.
LONGEST_DIRECT_SCAN, MOST_DIRECTLY_SCANNED = 512, 1 << 16

_MODES = {"sum": "sum", "mean": "mean", "prod": "product", "amax": "max", "amin": "min", "max": "max", "min": "min"}
_MODES |= {"any": "max", "all": "min"}


def _axes(x: Value, axes: int | Sequence[int] | None) -> list[int]:
    """None and no axes stand for all."""
    listed = [axes] if isinstance(axes, int) else list(axes or range(x.rank))
    return listed if x.rank else []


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
    rows = reshape(x, [x.size]) if axis is None else at_least_vector(x)
    return reshape(arg_extreme(call.name, rows, axis or 0), call.shape)


@converts("max.dim", "min.dim")
def extreme(call: Call, x: Value, axis: int, keep_dims: bool = False) -> list[Value]:
    found = reduce(call.name, at_least_vector(x), [axis]), arg_extreme(f"arg{call.name}", at_least_vector(x), axis)
    return [reshape(each, call.shape) for each in found]


@converts("_softmax", "_log_softmax", "_safe_softmax")
def normalised_exponentials(call: Call, x: Value, axis: int, conversion: Any = None) -> Value:
    rows = cast(at_least_vector(x), call.dtype)
    result = log_softmax(rows, [axis]) if call.name == "_log_softmax" else softmax(rows, axis)
    if call.name == "_safe_softmax":
        result = where(equal(reduce("max", rows, [axis]), -math.inf), 0, result)
    return reshape(result, x.shape)


def accumulated(terms: Value, axis: int, is_sum: bool = True) -> Value:
    """The running sum or product."""
    axis = axis_of(axis, terms.rank)
    size = terms.shape[axis]
    if is_sum and not is_float(terms.dtype) and terms.dtype != BOOL and (number := number_in(terms)) is not None:
        return broadcast(cast(positions(size, axis, terms.rank) + 1, terms.dtype) * number, terms.shape)
    if isinstance(size, int) and size <= LONGEST_DIRECT_SCAN and is_always_at_most(terms.size, MOST_DIRECTLY_SCANNED):
        spread = reshape(terms, (*terms.shape[:axis], 1, *terms.shape[axis:]))
        is_before = positions(size, axis + 1, spread.rank) <= positions(size, axis, spread.rank)
        chosen = where(is_before, spread, 0 if is_sum else 1)
        return reduce("sum" if is_sum else "product", chosen, [axis + 1], keep_dims=False)
    return running(operator.add if is_sum else operator.mul, 0 if is_sum else 1, terms, axis)


@converts("cumsum", "cumprod")
def cumulative(call: Call, x: Value, axis: int, dtype: Any = None) -> Value:
    terms = call.fold(cast(at_least_vector(x), call.dtype))
    total = reshape(accumulated(terms, axis, call.name == "cumsum"), x.shape)
    if call.name == "cumsum" and x.rank == 1:
        call.lowering.memo["terms", total] = terms
    return total
