"""Tensors that are made from numbers."""

from typing import Any

import torch

from weft._expression.math import compute_type, equal, positions
from weft._expression.ramps import Ramp
from weft._expression.types import is_float
from weft._expression.value import Value, broadcast, cast, constant
from weft._sizes import Symbolic

from .._types import array_of, torch_dtype
from .pointwise import element, operand
from .registry import Call, converts, overloads


def _filled(call: Call, filler: Any) -> Value:
    return broadcast(element(filler, call.dtype), call.shape)


@converts("zeros", "zeros_like", "new_zeros", "zero", "ones", "ones_like", "new_ones")
@converts("empty.memory_format", "empty_like", "new_empty", "empty_strided", "empty_permuted")
def zeros_or_ones(call: Call, *arguments: Any, **options: Any) -> Value:
    return _filled(call, int("ones" in call.name))


@converts("full", "full_like", "new_full", "scalar_tensor", *overloads("fill", "Scalar", "Tensor"))
def filled(call: Call, *arguments: Any, **options: Any) -> Value:
    return _filled(call, arguments[-1])


@converts(*overloads("eye", "default", "m"))
def eye(call: Call, *sizes: Any, **options: Any) -> Value:
    return equal(*(positions(size, axis, 2) for axis, size in enumerate(call.shape)))


@converts(*overloads("arange", "default", "start", "start_step"))
def arange(call: Call, *bounds: Any, **options: Any) -> Value:
    if not any(isinstance(each, Symbolic) for each in bounds):
        return constant(array_of(torch.arange(*bounds, dtype=torch_dtype(call.dtype), device="cpu")))
    start, _, step, *_ = (0, *bounds, 1) if len(bounds) == 1 else (*bounds, 1)
    return _evenly_spaced(call, start, step)


@converts("prims.iota")
def iota(call: Call, length: Any, *, start: Any, step: Any, **options: Any) -> Value:
    return _evenly_spaced(call, start, step)


def _evenly_spaced(call: Call, start: Any, step: Any) -> Value:
    if not is_float(call.dtype):
        return Ramp.along(call.shape, 0, operand(step, call.dtype), operand(start, call.dtype)).as_value(call.dtype)
    wide = compute_type(call.dtype)
    return cast(positions(call.shape[0], 0, 1), wide) * element(step, wide) + element(start, wide)
