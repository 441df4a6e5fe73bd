"""GELU in both forms, and SiLU: x times a gate on a polynomial in x, with the factors in any order."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.polynomial import polynomial

from .._expression.value import Value, pointwise
from .._types import BF16, F16, F32, F64, Array
from .matching import is_op, scaling, with_number

ERF_ARGUMENT = [0, math.sqrt(0.5)]
TANH_ARGUMENT = [0, math.sqrt(2 / math.pi), 0, 0.044715 * math.sqrt(2 / math.pi)]
# How far a model's coefficients may be from those: their rounding, and in f32 the digits that people write.
TOLERANCE = {BF16: 2**-7, F16: 2**-10, F32: 1e-6, F64: 1e-14}


def _parts(product: Any, depth: int = 2) -> Iterator[Value]:
    """The factors, and the factors of those."""
    if is_op(product, "mul") and depth > 0:
        for operand in product.dependencies():
            yield operand
            yield from _parts(operand, depth - 1)


def _factors(product: Any, x: Value, depth: int = 2) -> list[Any]:
    if product is x or depth == 0 or not is_op(product, "mul"):
        return [product]
    return [factor for operand in product.operands for factor in _factors(operand, x, depth - 1)]


def _coefficients(value: Any, x: Value, depth: int = 6) -> Array | None:
    """From the constant term up, if the value is a polynomial in x."""
    if value is x or not isinstance(value, Value):
        return np.array([0.0, 1.0] if value is x else [value])
    scaled = scaling(value)
    if depth == 0 or not (scaled or value.op in ("add", "mul")):
        return None
    a, b = (_coefficients(operand, x, depth - 1) for operand in scaled or value.operands)
    if a is None or b is None:
        return None
    return (polynomial.polyadd if value.op == "add" else polynomial.polymul)(a, b)


def _is_of(gate: Value, op: str, x: Value, wanted: list[float]) -> bool:
    found = _coefficients(gate.operands[0], x) if gate.op == op else None
    return found is not None and len(found) == len(wanted) and np.allclose(found, wanted, TOLERANCE[x.dtype], 0)


def _activation(x: Value, gate: Value, factor: float) -> Value | None:
    if gate.op == "sigmoid" and factor == 1:
        slope = _coefficients(gate.operands[0], x)
        if slope is not None and len(slope) == 2 and slope[0] == 0:
            return pointwise("silu", x, alpha=float(slope[1]))
    if factor == 0.5 and (shifted := with_number(gate, "add")) and shifted[1] == 1:
        if _is_of(shifted[0], "erf", x, ERF_ARGUMENT):
            return pointwise("gelu", x)
        if _is_of(shifted[0], "tanh", x, TANH_ARGUMENT):
            return pointwise("gelu_approx_tanh", x)
    return None


def gated_activation(product: Value) -> Value | None:
    for x in _parts(product) if product.dtype in TOLERANCE else []:
        factors = _factors(product, x)
        tensors = [each for each in factors if isinstance(each, Value)]
        if len(tensors) == 2 and x in tensors:
            tensors.remove(x)
            factor = math.prod(each for each in factors if not isinstance(each, Value))
            if found := _activation(x, tensors[0], factor):
                return found
    return None
