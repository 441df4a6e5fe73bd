"""Casts, and the ops on 8-bit data."""

import math

from onnx import TensorProto

from weft._expression.math import add_channel_bias, clamp, matmul, pick, widened
from weft._expression.value import Value, cast, number_in, pointwise, where
from weft._expression.views import along, axis_of, reshape, unsqueeze

from .._node import Node, converts
from .._types import F8_E4M3, F8_E5M2, F32, F64, I8, I32, DType, dtype_of, is_float
from .convolution import convolve

LARGEST_E5M2 = 57344
# Halfway from the largest finite number to the next power's. The first tie rounds down, and the second up.
OVERFLOW_E4M3, OVERFLOW_E5M2 = 464, 61440


def _converted(x: Value, dtype: DType, saturate: bool) -> Value:
    """Weft's conversions to FP8 always saturate, but keep the infinities of e5m2."""
    if x.dtype != dtype and dtype in (F8_E4M3, F8_E5M2):
        x = widened(x) if is_float(x.dtype) else cast(x, F32)
        if dtype == F8_E5M2:
            x = clamp(x, -LARGEST_E5M2, LARGEST_E5M2) if saturate else where(abs(x) >= OVERFLOW_E5M2, x * math.inf, x)
        elif not saturate:
            x = where(abs(x) > OVERFLOW_E4M3, math.nan, x)
    return cast(x, dtype)


@converts("Cast")
def cast_op(node: Node, x: Value) -> Value:
    code = TensorProto.DataType.Value(node["to"]) if node.version == 1 else node["to"]
    return _converted(x, dtype_of(code), node.get("saturate", True))


@converts("CastLike")
def cast_like(node: Node, x: Value, model: Value) -> Value:
    return _converted(x, model.dtype, node.get("saturate", True))


def _is_zero(zero_point: Value | None) -> bool:
    return zero_point is None or number_in(zero_point) == 0


def _spread(node: Node, parameter: Value, x: Value) -> Value:
    """A scale or zero point for the tensor, for an axis or for blocks, in a shape that broadcasts to x."""
    if parameter.size == 1:
        return reshape(parameter, ())
    axis = axis_of(node["axis"], x.rank)
    if block := node.get("block_size"):
        return pick(parameter, axis, [position // block for position in range(x.shape[axis])])
    return along(parameter, axis, x.rank)


def _scaled(op: str, x: Value, scale: Value, dtype: DType) -> Value:
    """Weft's own `quantize` or `dequantize`, which lets the products beside it run in 8 bits."""
    return Value(op, x.shape, dtype, (x, scale), {"axis": 0} if scale.rank == 1 else {})


def _rounded_to_i8(x: Value, zero_point: Value | None) -> Value:
    """The conversion saturates."""
    rounded = pointwise("round", x)
    return cast(rounded if zero_point is None else rounded + cast(zero_point, x.dtype), I8)


@converts("QuantizeLinear")
def quantize_linear(node: Node, x: Value, scale: Value, zero_point: Value | None = None) -> Value:
    dtype = dtype_of(node.get("output_dtype") or TensorProto.UINT8) if zero_point is None else zero_point.dtype
    saturate, scale = node.get("saturate", True), cast(_spread(node, scale, x), F32)
    x = x if is_float(x.dtype) else cast(x, F32)
    if _is_zero(zero_point) and (dtype == I8 or (dtype == F8_E4M3 and saturate)):
        return _scaled("quantize", x, scale, dtype)
    steps, offset = cast(x, F32) / scale, zero_point and cast(_spread(node, zero_point, x), F32)
    if dtype == I8:
        return _rounded_to_i8(steps, offset)
    return _converted(steps if offset is None else steps + offset, dtype, saturate)


@converts("DequantizeLinear")
def dequantize_linear(node: Node, x: Value, scale: Value, zero_point: Value | None = None) -> Value:
    dtype = dtype_of(node["output_dtype"]) if node.get("output_dtype") else scale.dtype
    scale = cast(_spread(node, scale, x), F32)
    if zero_point is None or _is_zero(zero_point):
        return _scaled("dequantize", x, scale, dtype)
    return cast((cast(x, F32) - cast(_spread(node, zero_point, x), F32)) * scale, dtype)


def _centred(x: Value, zero_point: Value | None, dtype: DType) -> Value:
    return cast(x, dtype) if zero_point is None else cast(x, dtype) - cast(zero_point, dtype)


def _by_rows(parameter: Value) -> Value:
    """A vector for the left factor has an entry for each row."""
    return unsqueeze(parameter, 1) if parameter.rank == 1 and parameter.size > 1 else parameter


@converts("MatMulInteger")
def matmul_integer(node: Node, a: Value, b: Value, a_zero: Value | None = None, b_zero: Value | None = None) -> Value:
    if a.dtype != I8 or b.dtype != I8:
        raise node.refusal("FP8 operands")
    if _is_zero(a_zero) and _is_zero(b_zero):
        return matmul(a, b)
    return matmul(_centred(a, a_zero and _by_rows(a_zero), I32), _centred(b, b_zero, I32))


@converts("ConvInteger")
def conv_integer(node: Node, x: Value, w: Value, x_zero: Value | None = None, w_zero: Value | None = None) -> Value:
    if _is_zero(x_zero) and _is_zero(w_zero):
        return convolve(node, x, w)
    # The differences do not fit i8. In f64 their sums are exact.
    sums = convolve(node, _centred(x, x_zero, F64), _centred(w, w_zero and along(w_zero, 0, w.rank), F64))
    return cast(pointwise("round", sums), I32)


@converts("QLinearMatMul")
def qlinear_matmul(node: Node, *operands: Value) -> Value:
    a, a_scale, a_zero, b, b_scale, b_zero, y_scale, y_zero = operands
    if y_zero.dtype != I8:
        raise node.refusal("an FP8 result")
    scale = widened(_by_rows(a_scale)) * widened(b_scale) / widened(y_scale)
    return _rounded_to_i8(cast(matmul_integer(node, a, b, a_zero, b_zero), F32) * scale, y_zero)


@converts("QLinearConv")
def qlinear_conv(node: Node, *operands: Value) -> Value:
    x, x_scale, x_zero, w, w_scale, w_zero, y_scale, y_zero, *bias = operands
    sums = add_channel_bias(conv_integer(node, x, w, x_zero, w_zero), bias[0] if bias else None)
    return _rounded_to_i8(cast(sums, F32) * (x_scale * along(w_scale, 1, x.rank) / y_scale), y_zero)
