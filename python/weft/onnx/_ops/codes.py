"""Quantized data, in the forms that Weft's 8-bit and 4-bit kernels take."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from weft._expression.math import clamp, matmul, pick, reduce
from weft._expression.value import Number, Value, broadcast, cast, constant, number_in, pointwise, where
from weft._expression.views import reshape, take, view_parts, with_rank, with_size

from .._types import F8_E4M3, F8_E5M2, F32, I8, I32, U8, Array, DType, carrier_of, is_float, limits_of

BYTES = (I8, U8)
PACKED_BLOCK = 32  # A block of a weight that stays in 4 bits is a multiple of this.

Blocks = tuple[int, int]  # an axis, and how many neighbours along it share a scale


def _common_number(zero_point: Value) -> Number | None:
    """Also after it was placed on its axis. Quantizers write a vector of zeros for symmetric weights."""
    return number_in(view_parts(zero_point)[0])


def is_zero(zero_point: Value | None) -> bool:
    return zero_point is None or _common_number(zero_point) == 0


def _spread(parameter: Value, x: Value, blocks: Blocks | None) -> Value:
    """As f32, in a shape that broadcasts to x."""
    if blocks is None or parameter.size == 1:
        return cast(parameter, F32)
    axis, block = blocks
    return pick(cast(parameter, F32), axis, np.arange(int(x.shape[axis])) // block)


def _scaled(op: str, x: Value, scale: Value, zero_point: Value | None, dtype: DType, blocks: Blocks | None) -> Value:
    """Weft's own `quantize` or `dequantize`, which lets the products beside it run in 8 bits."""
    options: dict[str, Any] = {}
    scale = reshape(scale, ()) if scale.size == 1 else with_rank(scale, x.rank)
    if zero_point is not None and not is_zero(zero_point):
        if (number := _common_number(zero_point)) is not None:
            options["zero_point"] = number
        elif zero_point.size == 1:
            options["zero_point"] = reshape(zero_point, ())
        else:
            options["zero_point"] = with_rank(zero_point, x.rank)
            scale = broadcast(scale, options["zero_point"].shape)
    if blocks is not None and scale.rank > 0:
        options["block"] = with_size((1,) * x.rank, *blocks)
    elif scale.rank == 1:
        options["axis"] = 0
    return Value(op, x.shape, dtype, (x, cast(scale, F32)), options)


def dequantized(
    x: Value, scale: Value, zero_point: Value | None, dtype: DType = F32, blocks: Blocks | None = None
) -> Value:
    """Without `blocks`, the scale and the zero point broadcast to x."""
    if x.op == "quantize" and (number := number_in(zero_point)) == x.options.get("zero_point") in (-128, 128):
        # The other type of byte has the same range with no zero point.
        options = {name: each for name, each in x.options.items() if name != "zero_point"}
        x, zero_point = replace(x, dtype=I8 if number == 128 else U8, options=options, origin=""), None
    carrier = carrier_of(x.dtype)
    if carrier in BYTES or (x.dtype in (F8_E4M3, F8_E5M2, I32) and is_zero(zero_point)):
        return _scaled("dequantize", cast(x, carrier), scale, zero_point and cast(zero_point, carrier), dtype, blocks)
    real = cast(x, F32) if zero_point is None else cast(x, F32) - _spread(zero_point, x, blocks)
    return cast(real * _spread(scale, x, blocks), dtype)


def steps_of(x: Value, scale: Value, zero_point: Value | None, blocks: Blocks | None, is_whole: bool) -> Value:
    """x / scale + zero point, in f32. The quotient is rounded if it `is_whole`."""
    steps = cast(x, F32) / _spread(scale, x, blocks)
    steps = pointwise("round", steps) if is_whole else steps
    return steps if zero_point is None else steps + _spread(zero_point, x, blocks)


def quantized(
    x: Value, scale: Value, zero_point: Value | None, dtype: DType | None = None, blocks: Blocks | None = None
) -> Value:
    """To an integer type, or to e4m3 with saturation. Without a `dtype` it is that of the zero point, or else u8."""
    dtype = dtype if dtype is not None else U8 if zero_point is None else zero_point.dtype
    if dtype in (*BYTES, F8_E4M3):
        return _scaled("quantize", x if is_float(x.dtype) else cast(x, F32), scale, zero_point, dtype, blocks)
    return cast(clamp(steps_of(x, scale, zero_point, blocks, is_whole=True), *limits_of(dtype)), dtype)


def _rounded(x: Value) -> Value:
    """Weft might keep it wider, and then decide a tie in another way than ONNX Runtime."""
    return Value("cast", x.shape, F32, (x,))


def dynamically_quantized(x: Value) -> list[Value]:
    """The u8 codes, their scale and their zero point, for the range of x with 0 in it."""
    low = clamp(reduce("min", x, range(x.rank), keep_dims=False), None, 0)
    span = _rounded(clamp(reduce("max", x, range(x.rank), keep_dims=False), 0, None) - low)
    scale = _rounded(where(span > 0, span / 255, 1))
    zero_point = cast(pointwise("round", _rounded(-low / scale)), U8)
    return [quantized(x, scale, zero_point), scale, zero_point]


def centred(codes: Value, zero_point: Value | None, dtype: DType) -> Value:
    """Their difference, which i32 and f16 hold exactly."""
    return cast(codes, dtype) if zero_point is None else cast(cast(codes, I32) - cast(zero_point, I32), dtype)


def real_product(a: Value, b: Value, a_zero: Value | None, b_zero: Value | None) -> Value:
    """The sums of the centred factors in f32, in the form that tensor cores take."""
    one = constant(1, F32)
    return matmul(dequantized(a, one, a_zero), dequantized(b, one, b_zero))


def by_columns(scale: Value, left: Value) -> Value:
    """The right factor's scale, for the product. That has no axis of rows if the left factor is a vector."""
    return take(scale, -2, 0) if left.rank == 1 and scale.rank > 1 else scale


def real_sums(x: Value, forms: Mapping[Value, Value]) -> Value:
    """Integer sums, with or without a bias, in their form for tensor cores. Anything else stays."""
    if x.op == "add" and x.operands[0] in forms and isinstance(bias := x.operands[1], Value):
        return forms[x.operands[0]] + cast(bias, F32)
    return forms.get(x, x)


def packed_weight(pairs: Array, scales: Value, zero_points: Array | None) -> Value:
    """A weight [out, in] that stays in 4 bits. Each byte of `pairs` has two signed codes, the first in its low half."""
    options = {} if zero_points is None or not zero_points.any() else {"zero_points": constant(zero_points, I8)}
    operands = (constant(pairs.view(I8)), scales, "int4")
    return Value("block_dequantize", (len(pairs), 2 * pairs.shape[1]), scales.dtype, operands, options)
