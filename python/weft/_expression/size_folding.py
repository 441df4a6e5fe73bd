"""Evaluates shape arithmetic on symbolic sizes. Its small tensors are NumPy arrays of objects."""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from weft._sizes import Size, Symbolic, is_always_at_most, is_equal

from .ramps import Ramp
from .types import BOOL, F32, F64, I32, I64, Array, DType, is_float
from .value import Value, number_in

LONGEST = 64  # elements
_LARGEST_NUMERATOR = 64  # A larger one would be exact only in a small region.

# Up to these, a type holds whole numbers exactly, and a float tells a whole quotient from all others.
_EXACT = {BOOL: 1, I32: (1 << 31) - 1, I64: (1 << 63) - 1, F32: 1 << 23, F64: 1 << 52}


class NotSizesError(Exception):
    """The value is no polynomial in the sizes."""


def _truncated(a: Size, b: Size) -> Size:
    if not b:
        raise NotSizesError
    return a // b if b == 1 or (a >= 0) == (b > 0) else -(-a // b)


def _larger(a: Size, b: Size) -> Size:
    """Of `a >= b` and `b >= a`, one may hold everywhere though the other holds only where they are equal."""
    return a if is_always_at_most(b, a) else b if b >= a else a


_ELEMENTWISE: dict[str, Callable[..., Size]] = {
    "abs": lambda a: _larger(a, -a),
    "add": operator.add,
    "binary_select": lambda a, b, mask: a if mask else b,
    "cmp_eq": is_equal,
    "cmp_ge": operator.ge,
    "cmp_gt": operator.gt,
    "cmp_le": operator.le,
    "cmp_lt": operator.lt,
    "cmp_neq": lambda a, b: not is_equal(a, b),
    "logical_and": lambda a, b: a and b,
    "logical_not": operator.not_,
    "logical_or": lambda a, b: a or b,
    "max": _larger,
    "min": lambda a, b: a + b - _larger(a, b),
    "mod": lambda a, b: a - _truncated(a, b) * b,
    "mul": operator.mul,
    "neg": operator.neg,
    "relu": lambda a: _larger(a, 0),
    "sub": operator.sub,
}
_ROUNDINGS: dict[str, Callable[[Size, Size], Size]] = {
    "cast": _truncated,
    "ceil": lambda a, b: -(-a // b),
    "floor": operator.floordiv,
}
_REDUCTIONS: dict[str, Callable[[Size, Size], Size]] = {
    "max": _larger,
    "min": _ELEMENTWISE["min"],
    "product": operator.mul,
    "sum": operator.add,
}


def _mapped(function: Callable[..., Any], *arrays: Any) -> Array:
    result: Array = np.asarray(np.frompyfunc(function, len(arrays), 1)(*arrays), object)
    return result


def _whole(number: Any) -> Size:
    if isinstance(number, Symbolic):
        return number
    if not float(number).is_integer():
        raise NotSizesError
    return int(number)


def _is_exact(array: Array, dtype: DType) -> bool:
    return all(-_EXACT[dtype] - 1 <= each <= _EXACT[dtype] for each in array.flat)


class SizeFolder:
    """`known` gives the elements of a value that depends on no symbolic size."""

    def __init__(self, known: Callable[[Value], Array]) -> None:
        self._known = known
        self._folded: dict[Value, Array] = {}

    def elements(self, value: Any) -> Array:
        """Whole numbers and sizes, also for a float type."""
        if not isinstance(value, Value):
            return _mapped(_whole, value)
        if value not in self._folded:
            if isinstance(value.size, Symbolic) or value.size > LONGEST or value.dtype not in _EXACT:
                raise NotSizesError
            array = _mapped(_whole, self._computed(value) if value.is_symbolic else self._known(value))
            if value.is_symbolic and not _is_exact(array, value.dtype):
                raise NotSizesError
            self._folded[value] = array.reshape(value.shape)
        return self._folded[value]

    def _computed(self, value: Value) -> Array:
        op, options = value.op, value.options
        if op == "sizes":
            return np.array(options["sizes"], object)
        if op == "ramp":
            return Ramp(value.shape, options["steps"], options["offset"]).elements(object)
        if op in ("ceil", "floor") or (op == "cast" and value.dtype in (I32, I64)):
            return _mapped(_ROUNDINGS[op], *self._fraction(value.operands[0]))
        if op == "logical_and" and 0 in map(number_in, value.operands):  # The other operand may be undecided.
            return np.zeros(value.shape, object)
        if op == "slice":
            source, axis, start, stop = value.operands
            return self.elements(source).take(range(start, stop, options["step"]), axis)
        if op not in (*_ELEMENTWISE, "broadcast", "cast", "concat", "div", "gather", "reduce", "view"):
            raise NotSizesError
        operands = [self.elements(each) for each in value.operands]
        match op:
            case "broadcast":
                return np.broadcast_to(operands[0], value.shape)
            case "cast":
                return _mapped(bool, operands[0]) if value.dtype == BOOL else operands[0]
            case "concat":
                return np.concatenate(operands, options["axis"])
            case "div" if not is_float(value.dtype):
                return _mapped(_truncated, *operands)
            case "gather":
                indices, size = _mapped(int, operands[1]).astype(I64), operands[0].shape[options["axis"]]
                if ((-size <= indices) & (indices < size)).all():
                    return np.asarray(operands[0].take(indices, options["axis"]), object)
            case "reduce" if options["mode"] in _REDUCTIONS and operands[0].size > 0:
                reduction = np.frompyfunc(_REDUCTIONS[options["mode"]], 2, 1)
                for axis in options["axes"]:
                    operands[0] = reduction.reduce(operands[0], axis, keepdims=True)
                return operands[0]
            case "view":
                return operands[0].reshape(options["factors"]).transpose(options["order"])
            case _ if op in _ELEMENTWISE and not options:
                return _mapped(_ELEMENTWISE[op], *operands)
        raise NotSizesError

    def _fraction(self, value: Value) -> tuple[Array, Any]:
        """The numerators and the denominators of a value that is about to be rounded."""
        if value.is_symbolic and value.dtype in (F32, F64):
            if value.op == "div" and all((divisors := self.elements(value.operands[1])).flat):
                return self.elements(value.operands[0]), divisors
            numbers = [each for each in value.operands if isinstance(each, float) and math.isfinite(each)]
            if value.op == "mul" and numbers:
                numerator, denominator = numbers[0].as_integer_ratio()
                scaled = _mapped(operator.mul, self.elements(next(value.dependencies())), numerator)
                if abs(numerator) <= _LARGEST_NUMERATOR and _is_exact(scaled, value.dtype):
                    return scaled, denominator
        return self.elements(value), 1
