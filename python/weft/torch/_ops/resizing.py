"""Resizing, and sampling at a grid."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from weft._expression.grid_sample import Sampling, grid_sample
from weft._expression.math import gather, positions, reduce, widened
from weft._expression.types import F32, F64, I64
from weft._expression.value import Value, cast, constant, pointwise, where
from weft._sizes import quotient

from .._types import array_of, torch_dtype
from .pointwise import element
from .registry import Call, converts

_RANKS = (1, 2, 3)


@converts(*(f"{op}{rank}d.vec" for op in ("upsample_nearest", "_upsample_nearest_exact") for rank in _RANKS))
def nearest(call: Call, x: Value, sizes: Any, factors: Sequence[float] | None) -> Value:
    pairs = list(zip(x.shape[2:], call.shape[2:], strict=True))
    are_multiples = all(isinstance(quotient(new, old), int) for old, new in pairs)
    if are_multiples and all(float(factor).is_integer() for factor in factors or ()):
        return (
            x
            if x.shape == call.shape
            else Value("resize", call.shape, x.dtype, (x, call.shape[2:]), {"mode": "nearest"})
        )
    for axis, (old, new) in enumerate(pairs):  # PyTorch rounds the places in f32.
        scale = element(1 / factors[axis], F64) if factors else call.fold(element(old, F64) / element(new, F64))
        places = (cast(positions(new, 0, 1), F32) + 0.5 * ("exact" in call.name)) * cast(scale, F32)
        x = gather(x, call.fold(pointwise("min", cast(places, I64), old - 1)), axis + 2)
    return x


@converts("upsample_linear1d.vec", "upsample_bilinear2d.vec", "upsample_trilinear3d.vec")
def linear(call: Call, x: Value, sizes: Any, align_corners: bool, factors: Any) -> Value:
    options = {"mode": "linear", "coordinates": "align_corners" if align_corners else "half_pixel"}
    return x if x.shape == call.shape else Value("resize", call.shape, x.dtype, (x, call.shape[2:]), options)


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
