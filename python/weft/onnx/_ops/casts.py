"""Conversions between types."""

import functools
import math

import ml_dtypes
from onnx import TensorProto

from weft._expression.math import clamp, equal, widened
from weft._expression.value import Value, cast, constant, full, pointwise, where

from .._magnitudes import normalised_axes
from .._node import Node, converts
from .._rewriting import with_dependencies
from .._types import CARRIERS, F8_E4M3, F8_E5M2, F16, F32, F64, DType, dtype_of, is_float
from .codes import real_sums

LARGEST_E5M2 = 57344
# Halfway from the largest finite number to the next power's. The first tie rounds down, and the second up.
OVERFLOW_E4M3, OVERFLOW_E5M2 = 464, 61440


def converted(node: Node, x: Value, dtype: DType) -> Value:
    """Weft's conversions to FP8 always saturate, but keep the infinities of e5m2."""
    saturate = node.get("saturate", True)
    if x.dtype != dtype and dtype in (F8_E4M3, F8_E5M2):
        x = widened(x) if is_float(x.dtype) else cast(x, F32)
        if dtype == F8_E5M2:
            x = clamp(x, -LARGEST_E5M2, LARGEST_E5M2) if saturate else where(abs(x) >= OVERFLOW_E5M2, x * math.inf, x)
        elif not saturate:
            x = where(abs(x) > OVERFLOW_E4M3, math.nan, x)
    elif x.dtype != dtype and dtype in CARRIERS and is_float(dtype):
        is_power = ml_dtypes.finfo(dtype).nmant == 0
        x = _power_of_two(node, cast(x, F64)) if is_power else _nearest(cast(x, F64), dtype, saturate)
    return cast(x, dtype)


def _binade(magnitude: Value, least: int, most: int) -> Value:
    """The largest power of two up to the magnitude, by bisection over the exponents from `least` to `most` or more."""
    power = full((), 2.0**least, F64)
    for bit in reversed(range((most - least).bit_length())):
        higher = power * 2.0 ** (1 << bit)
        power = where(magnitude >= higher, higher, power)
    return power


def _nearest(x: Value, dtype: DType, saturate: bool) -> Value:
    """For a small float with no infinity. One of 8 bits has a NaN in the place of -0, and a smaller one has no NaN."""
    limits = ml_dtypes.finfo(dtype)
    largest, step = float(limits.max), _binade(abs(x), limits.minexp, limits.maxexp) * 2.0**-limits.nmant
    rounded = pointwise("round", x / step) * step
    if limits.bits < 8:
        return where(equal(x, x), clamp(rounded, -largest, largest), 0)
    rounded = where(equal(rounded, 0), 0, rounded)
    return clamp(rounded, -largest, largest) if saturate else where(abs(rounded) > largest, math.nan, rounded)


def _power_of_two(node: Node, x: Value) -> Value:
    """For E8M0, which has no sign."""
    least, largest, magnitude = 2.0**-127, 2.0**127, abs(x)
    below = _binade(magnitude, -127, 127)
    rises = {"up": magnitude > below, "nearest": magnitude >= below * 1.5, "down": magnitude < 0}
    power = where(rises[node.get("round_mode", "up")], below * 2, below)
    if node.get("saturate", True):
        return where(equal(x, x), clamp(power, None, largest), x)
    return where((magnitude >= least) & (power <= largest), power, math.nan)


def _norm_in_f32(y: Value) -> Value | None:
    """PyTorch's exporter widens an f16 layer norm to f64, the type of its epsilon. f32 is ample for an f16 result."""

    @functools.cache
    def in_f32(value: Value) -> Value:
        if value.op == "constant":
            return constant(value.options["array"], F32)
        return cast(value.operands[0], F32) if value.op == "cast" else with_dependencies(value, in_f32, dtype=F32)

    norm = y
    for op in ("add", "mul"):  # the bias and the scale
        data = [each for each in norm.dependencies() if each.op != "constant"]
        norm = data[0] if norm.op == op and len(data) == 1 else norm
    if norm.op != "div" or normalised_axes(norm) is None:
        return None
    x = norm.operands[0]
    return in_f32(y) if x.op == "cast" and x.operands[0].dtype == F16 else None


@converts("Cast")
def cast_op(node: Node, x: Value) -> Value:
    dtype = dtype_of(TensorProto.DataType.Value(node["to"]) if node.version == 1 else node["to"])
    if is_float(dtype) and dtype != F64:
        x = (dtype == F16 and x.dtype == F64 and _norm_in_f32(x)) or real_sums(x, node.scope.real_forms)
    return converted(node, x, dtype)


@converts("CastLike")
def cast_like(node: Node, x: Value, model: Value) -> Value:
    return converted(node, x, model.dtype)
