"""ONNX's ops on quantized data."""

import numpy as np
from onnx import TensorProto

from weft._expression.math import add_channel_bias, matmul, pick, reduce, widened
from weft._expression.value import Value, cast, constant, full, number_in, pointwise
from weft._expression.views import along, axis_of, reshape, transpose_matrices, unsqueeze

from .._node import Node, converts, converts_contrib
from .._types import F8_E4M3, F32, I8, I32, U8, dtype_of, is_float, limits_of
from .casts import converted
from .codes import (
    BYTES,
    PACKED_BLOCK,
    Blocks,
    by_columns,
    centred,
    dequantized,
    dynamically_quantized,
    is_zero,
    packed_weight,
    quantized,
    real_product,
    real_sums,
    steps_of,
)
from .convolution import convolve, padded_for


def _parameters(
    node: Node, x: Value, scale: Value, zero_point: Value | None
) -> tuple[Value, Value | None, Blocks | None]:
    """A scale and a zero point are for the tensor, for an axis or for blocks."""
    if block := node.get("block_size"):
        return scale, zero_point, (axis_of(node["axis"], x.rank), block)

    def placed(parameter: Value) -> Value:
        return reshape(parameter, ()) if parameter.size == 1 else along(parameter, node["axis"], x.rank)

    return placed(scale), zero_point and placed(zero_point), None


@converts("QuantizeLinear")
@converts_contrib("QuantizeLinear", axis=1)
def quantize_linear(node: Node, x: Value, scale: Value, zero_point: Value | None = None) -> Value:
    dtype = dtype_of(node.get("output_dtype") or TensorProto.UINT8) if zero_point is None else zero_point.dtype
    scale, zero_point, blocks = _parameters(node, x, scale, zero_point)
    if not is_float(dtype) or (dtype == F8_E4M3 and node.get("saturate", True) and is_zero(zero_point)):
        return quantized(x, scale, zero_point, dtype, blocks)
    return converted(node, steps_of(x, scale, zero_point, blocks, is_whole=False), dtype)


def _packed(x: Value, scale: Value, zero_point: Value | None, axis: int, block: int) -> Value | None:
    """For a matrix of 4-bit weights with whole blocks along `axis`."""
    are_constants = all(each is None or each.op == "constant" for each in (x, scale, zero_point))
    if not are_constants or x.rank != 2 or is_float(x.dtype) or block % PACKED_BLOCK or x.shape[axis] % block:
        return None
    low, high = limits_of(x.dtype)
    if high - low != 15 or scale.shape[axis] != x.shape[axis] // block or scale.dtype.itemsize == 1:
        return None
    zeros = constant(np.zeros(scale.shape, I8)) if zero_point is None else zero_point
    codes, offsets = (each.options["array"].astype(I8).swapaxes(axis, 1) - (low + 8) for each in (x, zeros))
    nibbles = codes.view(U8) & 15
    scales = constant(scale.options["array"].swapaxes(axis, 1))
    weight = packed_weight((nibbles[:, ::2] | nibbles[:, 1::2] << 4).copy("C"), scales, offsets)
    return weight if axis == 1 else transpose_matrices(weight)


@converts("DequantizeLinear")
@converts_contrib("DequantizeLinear", axis=1)
def dequantize_linear(node: Node, x: Value, scale: Value, zero_point: Value | None = None) -> Value:
    dtype = dtype_of(node["output_dtype"]) if node.get("output_dtype") else scale.dtype
    scale, zero_point, blocks = _parameters(node, x, scale, zero_point)
    if blocks and dtype == scale.dtype and (weight := _packed(x, scale, zero_point, *blocks)):
        return weight
    return dequantized(x, scale, zero_point, dtype, blocks)


@converts("DynamicQuantizeLinear")
def dynamic_quantize_linear(node: Node, x: Value) -> list[Value]:
    return dynamically_quantized(x)


def by_rows(parameter: Value) -> Value:
    """A vector for the left factor has an entry for each row."""
    return unsqueeze(parameter, 1) if parameter.rank == 1 and parameter.size > 1 else parameter


@converts("MatMulInteger")
def matmul_integer(node: Node, a: Value, b: Value, a_zero: Value | None = None, b_zero: Value | None = None) -> Value:
    if a.dtype not in BYTES or b.dtype not in BYTES:
        raise node.refusal("FP8 operands")
    if is_zero(a_zero) and is_zero(b_zero) and a.dtype == b.dtype:
        return matmul(a, b)
    a_zero = a_zero and by_rows(a_zero)
    sums = matmul(centred(a, a_zero, I32), centred(b, b_zero, I32))
    node.scope.real_forms[sums] = real_product(a, b, a_zero, b_zero)
    return sums


def _signed(codes: Value, zero_point: Value | None) -> tuple[Value, Value]:
    """With the zero point as i32."""
    shift = 0 if codes.dtype == I8 else -128
    codes = cast(cast(codes, I32) + shift, I8) if shift else codes
    if zero_point is None or number_in(zero_point) is not None:
        return codes, constant((number_in(zero_point) or 0) + shift, I32)
    return codes, cast(zero_point, I32) + shift


def _real_convolution(node: Node, x: Value, w: Value, x_zero: Value | None, w_zero: Value | None) -> Value:
    one = constant(1, F32)
    return convolve(node, dequantized(x, one, x_zero), dequantized(w, one, w_zero and along(w_zero, 0, w.rank)))


@converts("ConvInteger")
def conv_integer(node: Node, x: Value, w: Value, x_zero: Value | None = None, w_zero: Value | None = None) -> Value:
    sums = _exact_convolution(node, x, w, x_zero, w_zero)
    node.scope.real_forms[sums] = _real_convolution(node, x, w, x_zero, w_zero)
    return sums


def _exact_convolution(node: Node, x: Value, w: Value, x_zero: Value | None, w_zero: Value | None) -> Value:
    """Convolutions of i8 take no zero points. So the product of the two differences is multiplied out."""
    (x, x_offset), (w, w_offset) = _signed(x, x_zero), _signed(w, w_zero)
    x, window = padded_for(node, x, w, reshape(cast(x_offset, I8), ()))
    sums, w_offset = convolve(node, x, w, window), along(w_offset, 0, w.rank)
    if not is_zero(x_offset):
        totals = reduce("sum", cast(w, I32) - w_offset, range(1, w.rank))
        sums -= along(totals, 1, x.rank) * reshape(x_offset, ())
    if not is_zero(w_offset):
        groups = node["group"]
        totals = convolve(node, x, full((groups, *w.shape[1:]), 1, I8), window)
        if groups > 1:
            totals = pick(totals, 1, [each * groups // int(w.shape[0]) for each in range(w.shape[0])])
        sums -= totals * along(w_offset, 1, x.rank)
    return sums


def _requantized(steps: Value, zero_point: Value) -> Value:
    """The conversion saturates."""
    return cast(pointwise("round", steps) + cast(zero_point, F32), zero_point.dtype)


@converts("QLinearMatMul")
def qlinear_matmul(node: Node, *operands: Value) -> Value:
    a, a_scale, a_zero, b, b_scale, b_zero, y_scale, y_zero = operands
    if y_zero.dtype not in BYTES:
        raise node.refusal("an FP8 result")
    scale = widened(by_rows(a_scale)) * widened(by_columns(b_scale, a)) / widened(y_scale)
    sums = real_sums(matmul_integer(node, a, b, a_zero, b_zero), node.scope.real_forms)
    return _requantized(cast(sums, F32) * scale, y_zero)


@converts("QLinearConv")
def qlinear_conv(node: Node, *operands: Value) -> Value:
    x, x_scale, x_zero, w, w_scale, w_zero, y_scale, y_zero, *bias = operands
    sums = _real_convolution(node, x, w, x_zero, w_zero)
    sums = add_channel_bias(sums, cast(bias[0], F32) if bias and bias[0] else None)
    return _requantized(sums * (x_scale * along(w_scale, 1, x.rank) / y_scale), y_zero)
