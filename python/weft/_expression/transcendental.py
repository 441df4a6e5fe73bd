"""Transcendental functions that Weft has no op for, by formulas that neither cancel near 0 nor overflow early."""

import math
from collections.abc import Callable

from .math import exp, log, log1p, sqrt
from .value import Value, pointwise, where


def _expm1(x: Value) -> Value:
    """Up to 0 it is Weft's `elu`, which does not cancel. Above, exp(x) - 1 is -exp(x) * (exp(-x) - 1)."""
    below = pointwise("elu", where(x > 0, -x, x))
    return where(x > 0, -exp(x) * below, below)


def _cosh(x: Value) -> Value:
    root = exp(abs(x) * 0.5)
    return root * 0.5 * root + 0.5 / (root * root)


def _asinh(x: Value) -> Value:
    a = abs(x)
    magnitude = where(a > 1e9, log(a) + math.log(2), log1p(a + a * a / (sqrt(a * a + 1) + 1)))
    return where(x < 0, -magnitude, magnitude)


def _acosh(x: Value) -> Value:
    return where(x > 1e9, log(x) + math.log(2), log1p(x - 1 + sqrt(x - 1) * sqrt(x + 1)))


FORMULAS: dict[str, Callable[[Value], Value]] = {
    "Acos": lambda x: pointwise("atan2", sqrt((1 - x) * (1 + x)), x),
    "Acosh": _acosh,
    "Asin": lambda x: pointwise("atan2", x, sqrt((1 - x) * (1 + x))),
    "Asinh": _asinh,
    "Atan": lambda x: pointwise("atan2", x, 1),
    "Atanh": lambda x: (log1p(x) - log1p(-x)) * 0.5,
    "Cosh": _cosh,
    "Expm1": _expm1,
    "Log1p": log1p,
    "Sinh": lambda x: pointwise("tanh", x) * _cosh(x),
}
