"""Pooling and resizing."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from weft._expression.math import gather, pad, reduce, widened
from weft._expression.types import F32, I64
from weft._expression.value import Value, constant, where
from weft._expression.views import reshape, with_rank, with_size
from weft._sizes import Shape, assume_at_most, quotient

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
    rank = _spatial_rank(call)
    old, new = tuple(map(int, x.shape[-rank:])), tuple(map(int, call.shape[-rank:]))
    if old == new:
        return x
    if 0 in new:
        raise UnsupportedError("its result is empty")
    if not any(a % b for a, b in zip(old, new, strict=True)):
        return _pooled(call, "avg_pool", x, {"window": tuple(a // b for a, b in zip(old, new, strict=True))})
    y = widened(x)
    for axis, size, count in zip(range(x.rank - rank, x.rank), old, new, strict=True):
        starts, ends = np.arange(count)[:, None] * size // count, -(-np.arange(1, count + 1)[:, None] * size // count)
        places = starts + np.arange((ends - starts).max())
        rest = (1,) * (x.rank - axis - 1)
        taps = gather(y, constant(np.minimum(places, size - 1), I64), axis)
        terms = where(constant((places < ends).reshape(places.shape + rest)), taps, 0)
        total = reduce("sum", terms, [axis + 1], keep_dims=False)
        y = total / constant((ends - starts).reshape(count, *rest), y.dtype)
    return y


@converts(*(f"upsample_nearest{rank}d.vec" for rank in (1, 2, 3)))
def nearest(call: Call, x: Value, sizes: Any, factors: Sequence[float] | None) -> Value:
    pairs = list(zip(x.shape[2:], call.shape[2:], strict=True))
    are_multiples = all(isinstance(quotient(new, old), int) for old, new in pairs)
    if are_multiples and all(float(factor).is_integer() for factor in factors or ()):
        return Value("resize", call.shape, x.dtype, (x, call.shape[2:]), {"mode": "nearest"})
    for axis, (old, new) in enumerate((int(old), int(new)) for old, new in pairs):  # PyTorch rounds the places in f32.
        scale = F32.type(1 / factors[axis]) if factors else F32.type(old) / F32.type(new)
        places = np.minimum(np.arange(new, dtype=F32) * scale, old - 1).astype(I64)
        x = reshape(gather(x, constant(places), axis + 2), with_size(x.shape, axis + 2, new))
    return x


@converts("upsample_linear1d.vec", "upsample_bilinear2d.vec", "upsample_trilinear3d.vec")
def linear(call: Call, x: Value, sizes: Any, align_corners: bool, factors: Any) -> Value:
    options = {"mode": "linear", "coordinates": "align_corners" if align_corners else "half_pixel"}
    return Value("resize", call.shape, x.dtype, (x, call.shape[2:]), options)
