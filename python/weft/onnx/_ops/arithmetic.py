"""Elementwise arithmetic, comparisons and logic."""

import functools
import math
import operator

from weft._expression.math import clamp, equal, floor_mod, unequal, widened
from weft._expression.rows import add_before_view
from weft._expression.value import Value, cast, full, number_in, pointwise, where
from weft._expression.views import reshape

from .._node import Node, converts
from .._types import BOOL, F64, I64, is_float

UNARY = {
    "Abs": "abs",
    "Ceil": "ceil",
    "Cos": "cos",
    "Erf": "erf",
    "Exp": "exp",
    "Floor": "floor",
    "Log": "log",
    "Neg": "neg",
    "Not": "logical_not",
    "Reciprocal": "reciprocal",
    "Relu": "relu",
    "Round": "round",
    "Sigmoid": "sigmoid",
    "Sin": "sin",
    "Softplus": "softplus",
    "Sqrt": "sqrt",
    "Tan": "tan",
    "Tanh": "tanh",
}
BINARY = {
    "And": "logical_and",
    "Div": "div",
    "Equal": "cmp_eq",
    "Greater": "cmp_gt",
    "GreaterOrEqual": "cmp_ge",
    "Less": "cmp_lt",
    "LessOrEqual": "cmp_le",
    "Mul": "mul",
    "Or": "logical_or",
    "Sub": "sub",
    "Xor": "cmp_neq",
}
VARIADIC = {"Max": "max", "Min": "min", "Sum": "add"}


def _aligned(node: Node, a: Value, b: Value) -> Value:
    """Before opset 7, `axis` says where the axes of b lie among those of a."""
    if not node.get("broadcast") or node.get("axis") is None:
        return b
    return reshape(b, b.shape + (1,) * (a.rank - node["axis"] % a.rank - b.rank))


@converts(*UNARY)
def unary(node: Node, x: Value) -> Value:
    return pointwise(UNARY[node.op], x)


@converts(*BINARY)
def binary(node: Node, a: Value, b: Value) -> Value:
    return pointwise(BINARY[node.op], a, _aligned(node, a, b))


@converts("Add")
def add(node: Node, a: Value, b: Value) -> Value:
    return add_before_view(a, _aligned(node, a, b))


@converts(*VARIADIC)
def variadic(node: Node, *operands: Value) -> Value:
    return functools.reduce(functools.partial(pointwise, VARIADIC[node.op]), operands)


@converts("Mean")
def mean(node: Node, *operands: Value) -> Value:
    total: Value = functools.reduce(operator.add, map(widened, operands))
    return cast(total / len(operands), operands[0].dtype)


@converts("Mod")
def mod(node: Node, a: Value, b: Value) -> Value:
    if node["fmod"]:
        return pointwise("mod", a, b)
    if a.is_symbolic and not (a.reads_input or is_float(a.dtype)) and 0 < (number_in(b) or 0) < 1 << 30:
        return pointwise("mod", pointwise("mod", a, b) + b, b)  # With no comparison, a size stays one polynomial.
    rest = floor_mod(a, b)
    return where(equal(rest, 0), where(b < 0, -0.0, 0.0, a.dtype), rest) if is_float(a.dtype) else rest


@converts("Pow")
def power(node: Node, base: Value, exponent: Value) -> Value:
    exponent = _aligned(node, base, exponent)
    number = number_in(exponent)
    if number in (1, 2, 3) and exponent.size == 1 and exponent.rank <= base.rank:
        return base if number == 1 else base * base if number == 2 else base * base * base
    if base.dtype == exponent.dtype and is_float(base.dtype):
        return pointwise("pow", base, exponent)
    if is_float(base.dtype):
        base_type, base = base.dtype, widened(base)
        return cast(pointwise("pow", base, cast(exponent, base.dtype)), base_type)
    whole = _integer_power(base, cast(exponent, I64))
    if not is_float(exponent.dtype):
        return whole
    # pow may fall just short of a whole result, which would then be truncated.
    real = cast(pointwise("pow", cast(base, F64), cast(exponent, F64)), base.dtype)
    return where(equal(pointwise("floor", exponent), exponent), whole, real)


def _integer_power(base: Value, exponent: Value) -> Value:
    """By repeated squaring. Past 63, and below 0, only bases of 1, 0 and -1 have a result."""
    is_odd = abs(pointwise("mod", exponent, 2))
    bits = where((exponent < 0) | (exponent > 63), is_odd + 62, exponent)
    product, square = full((), 1, base.dtype), base
    for bit in range(6):
        product = where(equal(pointwise("mod", bits / (1 << bit), 2), 1), product * square, product)
        square = square * square
    return where((exponent < 0) & unequal(abs(base), 1), 0, product)


@converts("Sign")
def sign(node: Node, x: Value) -> Value:
    return where(x > 0, 1, where(x < 0, -1, x))


@converts("Clip")
def clip(node: Node, x: Value, low: Value | None = None, high: Value | None = None) -> Value:
    if node.version < 11:
        return clamp(x, node.get("min"), node.get("max"))
    return clamp(x, 0 if number_in(low) == 0 else low, high)


@converts("IsNaN")
def is_nan(node: Node, x: Value) -> Value:
    return unequal(x, x)


@converts("IsInf")
def is_inf(node: Node, x: Value) -> Value:
    found = full(x.shape, False, BOOL)
    if node["detect_positive"]:
        found |= equal(x, math.inf)
    if node["detect_negative"]:
        found |= equal(x, -math.inf)
    return found


@converts("Where")
def select(node: Node, mask: Value, a: Value, b: Value) -> Value:
    return where(mask, a, b)
