"""Top-k, sorting, counting and searching.

A mixture of experts sorts its tokens' choices, counts them, and inverts the order. All three are one `sort_by_expert`.
"""

from typing import Any

from weft._expression.extremes import extremes_of, lies_within
from weft._expression.math import compute_type, equal, gather, positions, reduce
from weft._expression.types import BOOL, I32, I64, is_float
from weft._expression.value import Value, cast, pointwise, results
from weft._expression.views import at_least_vector, axis_of, reshape, unsqueeze, view_parts
from weft._sizes import Size, is_always_at_most

from .._types import UnsupportedError
from .pointwise import element, promoted
from .registry import Call, converts

MOST_COMPARED = 1024  # bins or boundaries, of which each is compared with every element
LONGEST_SORT = 1024  # Sorting is a top-k of everything, which suits only short axes.
MOST_KEYS = 1 << 16  # of a counting sort

_COUNTS, _PERMUTATION, _INVERSE = 0, 2, 3  # results of `sort_by_expert`


def _counting_sort(x: Value, keys: int) -> list[Value]:
    kinds = [((keys,), I32), ((x.size,), I32), ((x.size,), I32), ((x.size, 1), I32)]
    return results("sort_by_expert", kinds, (reshape(x, [x.size, 1]), keys))


def _sort_behind(permutation: Value) -> list[Value] | None:
    """The results of the counting sort whose order this is."""
    source = permutation.operands[0] if permutation.op == "cast" and permutation.dtype == I64 else permutation
    return _counting_sort(*source.operands) if (source.op, source.result) == ("sort_by_expert", _PERMUTATION) else None


def inverse_of(permutation: Value) -> Value | None:
    """None unless it is known to be one."""
    found = _sort_behind(permutation)
    return None if found is None else reshape(found[_INVERSE], permutation.shape)


@converts("topk")
def top_k(call: Call, x: Value, count: Size, axis: int = -1, is_largest: bool = True, is_sorted: bool = True) -> Any:
    if x.rank == 0:
        return [x, element(0, I64)]
    kinds = [(call.shape, x.dtype), (call.shape, I64)]
    return results("top_k", kinds, (x, int(count)), axis=axis_of(axis, x.rank), largest=is_largest)


@converts("sort", "sort.stable")
def sort(call: Call, x: Value, dim: int = -1, descending: bool = False, stable: bool | None = None) -> Any:
    if x.rank == 1 and x.size != 0 and x.dtype != BOOL and not descending:
        if inverse := inverse_of(x):
            return [positions(x.size, 0, 1), inverse]
        if lies_within(x, 0, MOST_KEYS - 1) and (extremes := extremes_of(x)) and isinstance(extremes[1], int):
            order = _counting_sort(x, extremes[1] + 1)[_PERMUTATION]
            return [gather(x, order, 0), order]
    size = at_least_vector(x).shape[dim]
    if not isinstance(size, int) or size > LONGEST_SORT:
        raise UnsupportedError(f"it sorts an axis that may be longer than {LONGEST_SORT}")
    return top_k(call, x, size, dim, descending)


def _counts_of_sort(x: Value, keys: int) -> Value | None:
    """If `x` is the result of a counting sort with so many keys."""
    if x.op == "cast" and compute_type(x.dtype) == x.dtype != BOOL:
        x = x.operands[0]
    if x.op != "gather" or x.operands[0].rank != 1 or (found := _sort_behind(x.operands[1])) is None:
        return None
    choices, own_keys = found[_COUNTS].operands
    return found[_COUNTS] if own_keys == keys and view_parts(choices)[0] is view_parts(x.operands[0])[0] else None


@converts("histc")
def histogram(call: Call, x: Value, bins: int = 100, low: Any = 0, high: Any = 0) -> Value:
    if 0 == low < high == bins - 1 and (counts := _counts_of_sort(x, bins)):
        return counts
    if low == high or bins > MOST_COMPARED:
        raise UnsupportedError(f"it has no bounds, or more than {MOST_COMPARED} bins")
    x = cast(reshape(x, [1, x.size]), compute_type(x.dtype) if is_float(x.dtype) else I64)
    low, high = element(low, x.dtype), element(high, x.dtype)
    place = pointwise("min", cast((x - low) * bins / call.fold(high - low), I64), bins - 1)
    is_counted = (x >= low) & (x <= high) & equal(place, positions(bins, 0, 2))
    return reduce("sum", cast(is_counted, I64), [1], keep_dims=False)


@converts("searchsorted.Tensor")
def search(
    call: Call, boundaries: Value, x: Value, right: bool = False, side: str | None = None, **options: Any
) -> Any:
    """It counts the boundaries before each element, so their order does not matter. NaN comes last."""
    if not is_always_at_most(boundaries.shape[-1], MOST_COMPARED):
        raise UnsupportedError(f"it may search more than {MOST_COMPARED} boundaries")
    dtype = promoted(boundaries, x)
    boundaries, x = unsqueeze(cast(boundaries, dtype), -2), unsqueeze(cast(x, dtype), -1)
    is_before = ~(boundaries > x) if right or side == "right" else ~(boundaries >= x)
    return reshape(reduce("sum", cast(is_before & equal(boundaries, boundaries), I64), [-1]), call.shape)


@converts("bucketize.Tensor")
def bucketize(call: Call, x: Value, boundaries: Value, **options: Any) -> Any:
    return search(call, boundaries, x, **options)
