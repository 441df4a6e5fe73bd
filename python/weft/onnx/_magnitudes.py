"""Upper bounds on the magnitudes of values, which hold for all finite inputs.

A model's inputs have none. Bounds start at constants, norms and saturating activations, and follow the weights.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

from weft._expression.value import Value, in_order
from weft._expression.views import view_parts
from weft._sizes import Size
from weft._sizes.bounds import most

from ._types import BOOL, F16, F32, Array, is_float, limits_of

_WITHIN_ONE = {"cos", "erf", "sigmoid", "sin", "softmax", "tanh"}
_SHRINKING = {"abs", "cast", "elu", "gelu", "gelu_approx_tanh", "neg", "relu", "silu"}  # each element, by itself
_PICKING = {"avg_pool", "broadcast", "gather", "max_pool", "resize", "slice", "view"}  # from the first operand


class Bound(NamedTuple):
    peak: float  # of the elements
    length: float = math.inf  # of the rows along the last axis, in the Euclidean norm


def is_distribution(value: Value) -> bool:
    """Whether it is a softmax along the last axis, in which rows may have been cleared."""
    while value.op in ("binary_select", "cast", "view"):
        choices = value.operands[:2] if value.op == "binary_select" else value.operands
        sources = [each for each in choices if each != 0]
        if len(sources) != 1 or not isinstance(sources[0], Value) or (value.op == "view" and not keeps_rows(value)):
            return False
        value = sources[0]
    return value.op == "softmax" and value.options["axis"] == value.rank - 1


def keeps_rows(view: Value) -> bool:
    source, _, order = view_parts(view)
    return source.shape[-1:] == view.shape[-1:] and list(order) == sorted(order)


def _array_of(value: Value) -> Array | None:
    """Of a constant, or a view of one."""
    source, factors, order = view_parts(value)
    if source.op != "constant":
        return None
    array: Array = source.options["array"].reshape(factors).transpose(order).reshape(value.shape)
    return array.astype(F32, copy=False)


def _product(a: float, b: float) -> float:
    return a * b if a and b else 0


def _mean_square_under(divisor: Any) -> Value | None:
    """The mean of squares m, if this is sqrt(m + epsilon)."""
    if not isinstance(divisor, Value) or divisor.op not in ("rsqrt", "sqrt"):
        return None
    (mean,) = divisor.operands
    if mean.op == "add" and isinstance(mean.operands[1], float) and mean.operands[1] >= 0:
        mean = mean.operands[0]
    is_mean = isinstance(mean, Value) and mean.op == "reduce" and mean.options["mode"] == "mean"
    return mean if is_mean else None


def normalised_axes(value: Value) -> Sequence[int] | None:
    """If the value is some x over its own root mean square."""
    for x, other in (value.operands, value.operands[::-1]) if value.op == "mul" else (value.operands,):
        root, op = other, "sqrt" if value.op == "div" else "rsqrt"
        if value.op == "mul" and isinstance(other, Value) and other.op in ("div", "reciprocal"):
            root, op = other.operands[-1] if other.operands[:-1] in ((), (1,)) else None, "sqrt"
        if (mean := _mean_square_under(root)) is not None and root.op == op:
            square = mean.operands[0]
            if square.op == "mul" and square.operands == (x, x):
                axes: Sequence[int] = mean.options["axes"]
                return axes
    return None


class Magnitudes:
    """`assumed` gives a bound on a value that the caller vouches for, or infinity."""

    def __init__(self, roots: Sequence[Value], assumed: Callable[[Value], float]) -> None:
        self._bounds: dict[Value, Bound] = {}
        for value in in_order(roots):
            peak, length = self._of_float(value) if is_float(value.dtype) else _of_integer(value)
            peak = min(math.inf, peak, length, assumed(value))  # in this order, `min` drops a NaN
            peak = min(peak, float(ml_dtypes.finfo(F16).max)) if value.dtype == F16 else peak
            width = most(value.shape[-1]) if value.rank else 1
            self._bounds[value] = Bound(peak, min(_product(peak, math.sqrt(width)), length))

    def peak(self, operand: Any) -> float:
        """Of a value or a number. An operand that is left out is 0."""
        return self._bounds[operand].peak if isinstance(operand, Value) else abs(operand or 0)

    def _length(self, operand: Any, width: Size) -> float:
        """Once it is broadcast to rows of this width."""
        if isinstance(operand, Value) and operand.shape[-1:] == (width,):
            return self._bounds[operand].length
        return _product(self.peak(operand), math.sqrt(most(width)))

    def _of_float(self, value: Value) -> Bound:
        op, operands, options = value.op, value.operands, value.options
        if op == "constant":
            array = options["array"].astype(F32, copy=False)
            return Bound(max(float(array.max(initial=0)), -float(array.min(initial=0))))
        if op in _WITHIN_ONE or (op == "lstm" and value.result == 0):
            return Bound(1)
        if (op in _SHRINKING and (op == "silu" or abs(options.get("alpha", 0)) <= 1)) or (
            op == "view" and keeps_rows(value)
        ):
            return self._bounds[operands[0]]
        if op in _PICKING or (op == "reduce" and options["mode"] in ("max", "mean", "min")):
            return Bound(self.peak(operands[0]))
        if op in ("div", "mul") and (axes := normalised_axes(value)) is not None:
            return self._of_norm(value, axes, None, None)
        if op in ("layernorm", "rmsnorm") and value.result == 0:
            return self._of_norm(value, options["axes"], operands[1], operands[2] if op == "layernorm" else None)
        if op in ("groupnorm", "instancenorm"):
            count = most(math.prod(value.shape[1:])) / options.get("groups", most(value.shape[1]))
            return Bound(math.sqrt(count) * self.peak(operands[1]) + self.peak(operands[2]))
        return self._of_arithmetic(value) or Bound(self._of_other(value))

    def _of_norm(self, value: Value, axes: Sequence[int], scale: Value | None, bias: Value | None) -> Bound:
        peak = math.sqrt(most(math.prod(value.shape[axis] for axis in axes))) * self.peak(scale or 1)
        length = peak + self._length(bias, value.shape[-1]) if value.rank - 1 in axes else math.inf
        return Bound(peak + self.peak(bias), length)

    def _of_arithmetic(self, value: Value) -> Bound | None:
        if value.op not in ("add", "div", "mul", "sub"):
            return None
        (a, b), width = value.operands, value.shape[-1] if value.rank else 1
        if value.op in ("add", "sub"):
            return Bound(self.peak(a) + self.peak(b), self._length(a, width) + self._length(b, width))
        if value.op == "div" and (isinstance(b, Value) or b == 0):
            return None
        b = 1 / b if value.op == "div" else b
        lengths = (_product(self._length(one, width), self.peak(other)) for one, other in ((a, b), (b, a)))
        return Bound(_product(self.peak(a), self.peak(b)), min(lengths))

    def _of_other(self, value: Value) -> float:
        operands = value.operands
        match value.op:
            case "min" if isinstance(operands[0], Value) and operands[0].op == "relu" and not operands[0].options:
                return self.peak(operands[1])
            case "binary_select" | "max" | "min":
                return max(map(self.peak, operands[:2]))
            case "concat":
                return max(map(self.peak, operands))
            case "pad":
                return max(self.peak(operands[0]), self.peak(value.options["value"]))
            case "sdpa":
                return self.peak(operands[2])
            case "rotary_embedding":
                return _product(self.peak(operands[0]), self.peak(operands[1]) + self.peak(operands[2]))
            case "dequantize":
                return _product(
                    self.peak(operands[0]) + self.peak(value.options.get("zero_point")), self.peak(operands[1])
                )
            case "block_dequantize":
                return 15 * self.peak(operands[1])
            case "batchnorm_inference":
                x, scale, bias, mean, inv_variance = map(self.peak, operands)
                return _product(x + mean, scale * inv_variance) + bias
            case "matmul":
                return self._of_matmul(*operands)
            case "conv_fprop" if (weight := _array_of(operands[1])) is not None and self.peak(operands[0]) < math.inf:
                return self.peak(operands[0]) * float(abs(weight).reshape(len(weight), -1).sum(1).max(initial=0))
        return math.inf

    def _of_matmul(self, a: Value, b: Value) -> float:
        (peak, length), inner = self._bounds[a], most(a.shape[-1])
        if is_distribution(a):
            return self.peak(b)
        if peak == math.inf or b.rank < 2 or (weight := _array_of(b)) is None:
            return _product(length, math.sqrt(inner) * self.peak(b))
        sums, squares = abs(weight).sum(-2), np.einsum("...kn,...kn->...n", weight, weight)
        return min(peak * float(sums.max(initial=0)), length * math.sqrt(squares.max(initial=0)))


def _of_integer(value: Value) -> Bound:
    if value.op == "constant" and value.size == 1:
        return Bound(abs(float(value.options["array"].item())))
    return Bound(1 if value.dtype == BOOL else max(map(abs, limits_of(value.dtype))))
