"""Inverse trigonometric and hyperbolic functions, by formulas that neither cancel near 0 nor overflow early."""

import math
from collections.abc import Callable

from .._expression.math import equal, exp, log, sqrt, widened
from .._expression.value import Value, cast, pointwise, where
from .._node import Node, converts


def _log1p(x: Value) -> Value:
    """The quotient undoes the rounding of 1 + x."""
    y = x + 1
    return where(equal(y, 1), x, where(x > 1, log(y), log(y) * (x / (y - 1))))


def _cosh(x: Value) -> Value:
    root = exp(abs(x) * 0.5)
    return root * 0.5 * root + 0.5 / (root * root)


def _asinh(x: Value) -> Value:
    a = abs(x)
    magnitude = where(a > 1e9, log(a) + math.log(2), _log1p(a + a * a / (sqrt(a * a + 1) + 1)))
    return where(x < 0, -magnitude, magnitude)


def _acosh(x: Value) -> Value:
    return where(x > 1e9, log(x) + math.log(2), _log1p(x - 1 + sqrt(x - 1) * sqrt(x + 1)))


FORMULAS: dict[str, Callable[[Value], Value]] = {
    "Acos": lambda x: pointwise("atan2", sqrt((1 - x) * (1 + x)), x),
    "Acosh": _acosh,
    "Asin": lambda x: pointwise("atan2", x, sqrt((1 - x) * (1 + x))),
    "Asinh": _asinh,
    "Atan": lambda x: pointwise("atan2", x, 1),
    "Atanh": lambda x: (_log1p(x) - _log1p(-x)) * 0.5,
    "Cosh": _cosh,
    "Sinh": lambda x: pointwise("tanh", x) * _cosh(x),
}


@converts(*FORMULAS)
def by_formula(node: Node, x: Value) -> Value:
    return cast(FORMULAS[node.op](widened(x)), x.dtype)
