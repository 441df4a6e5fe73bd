"""Weights of 2 to 8 bits, with a scale for each block of neighbours."""

import math

import numpy as np

from weft._expression.emit import evaluate
from weft._expression.math import flip, gather, pad
from weft._expression.rows import matmul_in_source_order
from weft._expression.value import Value, cast, constant, full, pointwise
from weft._expression.views import axis_of, reshape, take_range, transpose_matrices, unsqueeze

from ..._node import Node, converts_contrib
from ..._types import F32, I32, U8, is_float
from ..codes import PACKED_BLOCK, dequantized, packed_weight
from .layers import plus

_FP4 = [0, 1 / 192, 2 / 3, 1, 1 / 3, 1 / 2, 1 / 6, 1 / 4]
# The quantiles of a normal distribution that QLoRA's NF4 has.
_NF4 = [
    *(-1.0, -0.6961928009986877, -0.5250730514526367, -0.39491748809814453, -0.28444138169288635),
    *(-0.18477343022823334, -0.09105003625154495, 0.0, 0.07958029955625534, 0.16093020141124725),
    *(0.24611230194568634, 0.33791524171829224, 0.44070982933044434, 0.5626170039176941, 0.7229568362236023, 1.0),
]
CODE_BOOKS = {0: [*_FP4, *(-each for each in _FP4)], 1: _NF4}


def _fields(packed: Value, bits: int) -> Value:
    """The fields of each byte along a new last axis, from the low one on."""
    powers = constant([1 << shift for shift in range(0, 8, bits)], I32)
    return cast(pointwise("mod", unsqueeze(cast(packed, I32), -1) / powers, 1 << bits), U8)


def _unpacked(packed: Value, bits: int, count: int) -> Value:
    """The first `count` codes of each row."""
    if bits < 8:
        packed = reshape(_fields(packed, bits), [*packed.shape[:-1], packed.shape[-1] * (8 // bits)])
    return take_range(packed, -1, 0, count)


def _bits(node: Node) -> int:
    return node.choice("bits", {2: 2, 4: 4, 8: 8})


@converts_contrib("MatMulNBits", K=None, N=None, bits=4, block_size=None, accuracy_level=0, weight_prepacked=0)
def matmul_n_bits(
    node: Node,
    x: Value,
    packed: Value,
    scales: Value,
    zero_points: Value | None = None,
    groups: Value | None = None,
    bias: Value | None = None,
) -> Value:
    node.refuse_given(weight_prepacked=node["weight_prepacked"])
    inner, width, block, bits = node["K"], node["N"], node["block_size"], _bits(node)
    blocks = math.ceil(inner / block)
    scales, rows = reshape(scales, [width, blocks]), (width, blocks * block * bits // 8)
    if zero_points is None:
        offsets = full([width, blocks], 1 << (bits - 1), U8)
    else:
        offsets = reshape(zero_points, [width, -1])
        offsets = offsets if is_float(offsets.dtype) else _unpacked(offsets, bits, blocks)

    if groups is not None or is_float(offsets.dtype):
        groups = take_range(groups, 0, 0, inner) if groups else constant(np.arange(inner) // block)
        codes = cast(_unpacked(reshape(packed, rows), bits, inner), F32)
        weight = cast((codes - gather(cast(offsets, F32), groups, 1)) * gather(cast(scales, F32), groups, 1), x.dtype)
    elif bits == 4 and block % PACKED_BLOCK == 0 and packed.op == "constant" and not offsets.reads_input:
        # Less 8, codes and zero points are in two's complement.
        signed_offsets = zero_points and evaluate(offsets, {}).astype(np.int8) - 8
        weight = packed_weight(packed.options["array"].reshape(rows) ^ 0x88, scales, signed_offsets)
        weight = take_range(weight, 1, 0, inner)
    else:
        weight = dequantized(_unpacked(reshape(packed, rows), bits, inner), scales, offsets, x.dtype, (1, block))
    return plus(matmul_in_source_order(x, transpose_matrices(weight)), bias)


@converts_contrib("MatMulBnb4", K=None, N=None, block_size=None, quant_type=None, training_mode=0, transB=1)
def matmul_bnb4(node: Node, x: Value, packed: Value, scales: Value) -> Value:
    """Its blocks run through the flattened weight, and a byte has its first code in the high half."""
    book, count = constant(node.choice("quant_type", CODE_BOOKS), F32), node["N"] * node["K"]
    pairs = gather(book, flip(cast(_fields(constant(range(256), U8), 4), I32), 1), 0)
    levels = reshape(gather(pairs, cast(packed, I32), 0), [2 * packed.size])
    whole = pad(levels, [0], [scales.size * node["block_size"] - levels.size])
    weights = reshape(whole, [scales.size, -1]) * reshape(cast(scales, F32), [scales.size, 1])
    weight = reshape(cast(take_range(reshape(weights, [-1]), 0, 0, count), x.dtype), [node["N"], node["K"]])
    return matmul_in_source_order(x, transpose_matrices(weight) if node["transB"] else weight)


@converts_contrib("GatherBlockQuantized", bits=4, block_size=128, gather_axis=0, quantize_axis=1)
def gather_block_quantized(
    node: Node, table: Value, indices: Value, scales: Value, zero_points: Value | None = None
) -> Value:
    """It looks up the codes, and dequantizes only those."""
    axis, quantized_axis = (axis_of(node[name], table.rank) for name in ("gather_axis", "quantize_axis"))
    is_packed = table.dtype == U8
    node.refuse_given(**{"float data": is_float(table.dtype), "blocks along the gathered axis": axis == quantized_axis})
    codes, own_scales = gather(table, indices, axis), gather(scales, indices, axis)
    offsets = zero_points and gather(zero_points, indices, axis)
    if is_packed:
        node.refuse_given(**{"blocks along another axis than the last": quantized_axis != table.rank - 1})
        bits = _bits(node)
        codes = _unpacked(codes, bits, int(codes.shape[-1]) * 8 // bits)
        offsets = _unpacked(offsets, bits, int(scales.shape[-1])) if offsets else full((), 1 << (bits - 1), U8)
    quantized_axis += indices.rank - 1 if quantized_axis > axis else 0
    return dequantized(codes, own_scales, offsets, scales.dtype, (quantized_axis, node["block_size"]))
