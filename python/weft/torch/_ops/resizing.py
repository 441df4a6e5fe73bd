"""Resizing, and sampling at a grid."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch

from weft._expression.grid_sample import Sampling, grid_sample
from weft._expression.math import gather, positions, reduce, widened
from weft._expression.types import F32, F64, I64
from weft._expression.value import Value, cast, constant, pointwise, where
from weft._expression.views import along
from weft._sizes import Size, quotient

from .._types import array_of, torch_dtype
from .pointwise import element
from .registry import Call, aten, converts, ensure_fake

ensure_fake(aten.cudnn_grid_sampler.default, lambda x, grid: x.new_empty((*x.shape[:2], *grid.shape[1:3])))


def _resized(call: Call, x: Value, **options: str) -> Value:
    return Value("resize", call.shape, x.dtype, (x, call.shape[2:]), options)


def _scales(call: Call, x: Value, factors: Sequence[float] | None) -> Iterator[tuple[int, Value]]:
    """Each spatial axis, and how far apart the places of its results are in `x`."""
    for axis in range(2, x.rank):
        old, new = element(x.shape[axis], F64), element(call.shape[axis], F64)
        yield axis, element(1 / factors[axis - 2], F64) if factors else call.fold(old / new)


@converts(*(f"{op}{rank}d.vec" for op in ("upsample_nearest", "_upsample_nearest_exact") for rank in (1, 2, 3)))
def nearest(call: Call, x: Value, sizes: Any, factors: Sequence[float] | None) -> Value:
    if x.shape == call.shape:
        return x
    are_multiples = all(isinstance(each, int) for each in map(quotient, call.shape[2:], x.shape[2:]))
    if are_multiples and all(float(factor).is_integer() for factor in factors or ()):
        return _resized(call, x, mode="nearest")
    for axis, scale in _scales(call, x, factors):  # PyTorch rounds the places in f32.
        places = (cast(positions(call.shape[axis], 0, 1), F32) + 0.5 * ("exact" in call.name)) * cast(scale, F32)
        x = gather(x, call.fold(pointwise("min", cast(places, I64), x.shape[axis] - 1)), axis)
    return x


def _is_exact(old: Size, new: Size, factor: float) -> bool:
    numerator, denominator = float(factor).as_integer_ratio()
    return old * numerator == new * denominator


@converts("upsample_linear1d.vec", "upsample_bilinear2d.vec", "upsample_trilinear3d.vec")
def linear(call: Call, x: Value, sizes: Any, align_corners: bool, factors: Sequence[float] | None) -> Value:
    if x.shape == call.shape:
        return x
    if align_corners or all(map(_is_exact, x.shape[2:], call.shape[2:], factors or ())):
        return _resized(call, x, mode="linear", coordinates="align_corners" if align_corners else "half_pixel")
    y = widened(x)  # The factors, and not the rounded sizes, decide the places.
    for axis, scale in _scales(call, x, factors):
        centres = (cast(positions(call.shape[axis], 0, 1), y.dtype) + 0.5) * cast(scale, y.dtype)
        places = call.fold(pointwise("max", centres - 0.5, 0))
        below = pointwise("floor", places)
        taps = (call.fold(pointwise("min", cast(below, I64) + step, x.shape[axis] - 1)) for step in (0, 1))
        (first, second), share = (gather(y, each, axis) for each in taps), along(places - below, axis, x.rank)
        y = first * call.fold(1 - share) + second * call.fold(share)
    return y


@converts("_upsample_bilinear2d_aa", "_upsample_bicubic2d_aa")
def antialiased(call: Call, x: Value, sizes: Any, align_corners: bool, *scales: float | None) -> Value:
    """One axis after the other. PyTorch's own op, run on the rows of an identity matrix, gives the weights."""
    y = widened(x)
    for axis, scale in reversed([*zip((2, 3), (*scales, None, None), strict=False)]):
        old, new = int(x.shape[axis]), int(call.shape[axis])
        identity = torch.eye(old, dtype=torch_dtype(y.dtype), device="cpu")[:, None, None]
        weights = array_of(call.op(identity, [1, new], align_corners, None, scale)).reshape(old, new).T
        places = np.argsort(weights == 0, axis=1, kind="stable")[:, : np.count_nonzero(weights, axis=1).max()]
        factors = np.take_along_axis(weights, places, 1).reshape(places.shape + (1,) * (3 - axis))
        terms = where(constant(factors != 0), gather(y, constant(places, I64), axis) * constant(factors), 0)
        y = reduce("sum", terms, [axis + 1], keep_dims=False)
    return y


@converts("grid_sampler_2d", "grid_sampler_3d", "cudnn_grid_sampler")
def sampled(call: Call, x: Value, grid: Value, mode: int = 0, padding: int = 0, align_corners: bool = True) -> Value:
    sampling = Sampling(("linear", "nearest", "cubic")[mode], ("zeros", "border", "reflection")[padding], align_corners)
    return grid_sample(x, grid, sampling)
