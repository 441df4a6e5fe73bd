"""Pooling."""

import math
from typing import Any

import numpy as np

from weft._expression.math import gather, pad, reduce, widened
from weft._expression.types import I64
from weft._expression.value import Value, constant, where
from weft._expression.views import reshape, with_rank
from weft._sizes import Shape, assume_at_most, fixed

from .._types import UnsupportedError
from .convolution import per_axis
from .registry import Call, converts


def _spatial_rank(call: Call) -> int:
    return int(next(each for each in call.name if each.isdigit()))


def _window(call: Call, x: Value, taps: Any, stride: Any, padding: Any, dilation: Any, ceil_mode: bool) -> Any:
    """The options. With `ceil_mode`, the padding at the end reaches as far as the last window does."""
    rank = _spatial_rank(call)
    given = {"window": taps, "stride": stride or taps, "padding": padding, "dilation": dilation}
    options = {name: per_axis(each, rank) for name, each in given.items()}
    after = []
    for size, count, *geometry in zip(x.shape[-rank:], call.shape[-rank:], *options.values(), strict=True):
        window, step, before, spacing = geometry
        assume_at_most(1, count)
        reach = (count - 1) * step + (window - 1) * spacing + 1 - before - size
        after.append(max(before, int(reach)) if ceil_mode else before)
    return options | {"post_padding": tuple(after)}


def _pooled(call: Call, op: str, x: Value, options: dict[str, Any]) -> Value:
    """The batch may be left out."""
    x = with_rank(x, len(options["window"]) + 2)
    return reshape(Value(op, (*x.shape[:2], *call.shape[2 - x.rank :]), x.dtype, (x,), options), call.shape)


@converts("max_pool2d_with_indices", "max_pool3d_with_indices")
def max_pool(
    call: Call,
    x: Value,
    taps: Any,
    stride: Any = (),
    padding: Any = (0,),
    dilation: Any = (1,),
    ceil_mode: bool = False,
) -> list[Value]:
    return [_pooled(call, "max_pool", x, _window(call, x, taps, stride, padding, dilation, ceil_mode))]


@converts("avg_pool2d", "avg_pool3d")
def avg_pool(
    call: Call,
    x: Value,
    taps: Any,
    stride: Any = (),
    padding: Any = (0,),
    ceil_mode: bool = False,
    counts_padding: bool = True,
    divisor: int | None = None,
) -> Value:
    options = _window(call, x, taps, stride, padding, (1,), ceil_mode)
    if divisor is not None:
        area: int = math.prod(options["window"])
        return _pooled(call, "avg_pool", x, options | {"count_padding": True}) * (area / divisor)
    before, after = options["padding"], options["post_padding"]
    if not counts_padding or before == after:
        return _pooled(call, "avg_pool", x, options | {"count_padding": counts_padding})
    # What `ceil_mode` adds is no padding, and never counts.
    added = tuple(whole - part for whole, part in zip(after, before, strict=True))
    return _pooled(call, "avg_pool", pad(x, before, before), options | {"padding": (0,), "post_padding": added})


@converts("_adaptive_avg_pool2d", "_adaptive_avg_pool3d")
def adaptive_avg_pool(call: Call, x: Value, sizes: Shape) -> Value:
    return _adaptive_pool(call, x, is_average=True)


@converts("adaptive_max_pool2d", "adaptive_max_pool3d")
def adaptive_max_pool(call: Call, x: Value, sizes: Shape) -> list[Value]:
    return [_adaptive_pool(call, x, is_average=False)]


def _adaptive_pool(call: Call, x: Value, is_average: bool) -> Value:
    axes = range(x.rank - _spatial_rank(call), x.rank)
    if 0 in call.shape[axes.start :]:
        raise UnsupportedError("its result is empty")
    changed = [axis for axis in axes if x.shape[axis] != call.shape[axis]]
    if all(call.shape[axis] == 1 for axis in changed):
        return reduce("mean" if is_average else "max", x, changed) if changed else x
    old, new = fixed(x.shape[axes.start :]), fixed(call.shape[axes.start :])
    if not any(a % b for a, b in zip(old, new, strict=True)):
        window = tuple(a // b for a, b in zip(old, new, strict=True))
        return _pooled(call, "avg_pool" if is_average else "max_pool", x, {"window": window})
    y = widened(x) if is_average else x
    for axis, size, count in zip(axes, old, new, strict=True):
        starts, ends = np.arange(count)[:, None] * size // count, -(-np.arange(1, count + 1)[:, None] * size // count)
        places = starts + np.arange((ends - starts).max())
        taps = gather(y, constant(np.minimum(places, ends - 1), I64), axis)
        if is_average:
            rest = (1,) * (x.rank - axis - 1)
            terms = where(constant((places < ends).reshape(places.shape + rest)), taps, 0)
            y = reduce("sum", terms, [axis + 1], False) / constant((ends - starts).reshape(count, *rest), y.dtype)
        else:
            y = reduce("max", taps, [axis + 1], False)
    return y
