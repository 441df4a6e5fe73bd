"""Ops on the bits of integers, by arithmetic in i64, which wraps."""

from weft._expression.math import equal, gather, reduce
from weft._expression.value import Value, cast, common_type, constant, pointwise, where
from weft._expression.views import unsqueeze

from .._emulation import SIGN_BIT
from .._node import Node, converts
from .._types import I64, U64

_POWERS = [*(1 << bit for bit in range(63)), SIGN_BIT]


def _without_sign(x: Value) -> Value:
    return where(x < 0, x + SIGN_BIT, x)


def _shared_bits(a: Value, b: Value, width: int) -> Value:
    """a & b, of which the low `width` bits are right."""
    powers = constant(_POWERS[: min(width, 63)], I64)
    first, second = (pointwise("mod", unsqueeze(_without_sign(x), -1) / powers, 2) for x in (a, b))
    low = reduce("sum", first * second * powers, [-1], keep_dims=False)
    return where((a < 0) & (b < 0), low + SIGN_BIT, low)


@converts("BitwiseAnd", "BitwiseOr", "BitwiseXor")
def bitwise(node: Node, a: Value, b: Value) -> Value:
    dtype, a, b = common_type(a, b), cast(a, I64), cast(b, I64)
    shared = _shared_bits(a, b, 8 * dtype.itemsize)
    return cast(shared if node.op == "BitwiseAnd" else a + b - shared * (1 if node.op == "BitwiseOr" else 2), dtype)


@converts("BitwiseNot")
def bitwise_not(node: Node, x: Value) -> Value:
    return cast(-1 - cast(x, I64), x.dtype)


@converts("BitShift")
def bit_shift(node: Node, x: Value, distance: Value) -> Value:
    dtype, x, distance = common_type(x, distance), cast(x, I64), cast(distance, I64)
    powers = constant(_POWERS, I64)
    distance = where((distance >= 0) & (distance < 8 * dtype.itemsize), distance, len(_POWERS))
    power = gather(powers, distance, 0)  # 0 past the width
    if node.choice("direction", {"LEFT": True, "RIGHT": False}):
        return cast(x * power, dtype)
    # Of the low 63 bits nothing is left where the power is the sign bit, or 0.
    low = _without_sign(x) / power
    sign = where(equal(power, 0), 0, gather(powers, 63 - distance, 0))  # where the sign bit goes
    return cast(where(x < 0, low + sign if dtype == U64 else where(equal(power, 0), -1, low - sign), low), dtype)
