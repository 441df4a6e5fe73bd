"""Arithmetic, comparisons and activations. Tensors are first cast to the type that PyTorch promotes them to."""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from weft._expression.extremes import extremes_of, lies_within
from weft._expression.math import clamp, compute_type, equal, floor_mod, log, unequal, widened
from weft._expression.transcendental import FORMULAS
from weft._expression.types import BF16, BOOL, F16, I64, DType, is_float
from weft._expression.value import Operand, Value, broadcast, cast, constant, from_sizes, full, pointwise, where
from weft._sizes import Symbolic, is_always_at_most

from .._types import UnsupportedError, dtype_of, torch_dtype
from .registry import Call, converts, overloads

LARGEST_INTEGER_POWER = 16

_UNARY = ("abs", "cos", "erf", "exp", "log", "neg", "reciprocal", "relu", "rsqrt", "sigmoid", "silu", "sin", "sqrt")
_COMPARISONS = {"eq": "cmp_eq", "ne": "cmp_neq", "lt": "cmp_lt", "le": "cmp_le", "gt": "cmp_gt", "ge": "cmp_ge"}
_POWERS: dict[float, Callable[[Value], Value]] = {
    0.5: lambda x: pointwise("sqrt", x),
    -0.5: lambda x: pointwise("rsqrt", x),
    -1: lambda x: pointwise("reciprocal", x),
    -2: lambda x: pointwise("reciprocal", x * x),
}


def operand(x: Any, dtype: DType) -> Any:
    """A number keeps the precision of the arithmetic, as it does in PyTorch's kernels."""
    if isinstance(x, Value):
        return cast(x, dtype)
    if x is None or isinstance(x, Symbolic):
        return x
    return float(x) if is_float(dtype) else int(bool(x) if dtype == BOOL else x)


def element(x: Any, dtype: DType) -> Value:
    """A number is rounded to the type."""
    if isinstance(x, Symbolic):
        return cast(from_sizes([x], (), I64), dtype)
    if isinstance(x, Value):
        return cast(x, dtype)
    with np.errstate(over="ignore"):
        return constant(np.array(x).astype(dtype))


def _operands(call: Call, *them: Any) -> list[Any]:
    """A scalar of another type is not rounded to 16 bits."""
    scalars = (
        isinstance(it, Symbolic) or (isinstance(it, Value) and it.rank == 0 and it.dtype != call.dtype) for it in them
    )
    dtype = compute_type(call.dtype) if any(scalars) else call.dtype
    return [operand(each, dtype) for each in them]


def _scaled(x: Operand, alpha: Any) -> Operand:
    scaled: Operand = x if alpha == 1 else x * alpha
    return scaled


@converts(*_UNARY, "tan", "tanh")
def unary(call: Call, x: Value) -> Value:
    return pointwise(call.name, cast(x, call.dtype))


@converts("ceil", "floor", "round")
def rounding(call: Call, x: Value) -> Value:
    return pointwise(call.name, x) if is_float(x.dtype) else x


@converts("trunc")
def trunc(call: Call, x: Value) -> Value:
    return where(x < 0, pointwise("ceil", x), pointwise("floor", x)) if is_float(x.dtype) else x


@converts("sign")
def sign(call: Call, x: Value) -> Value:
    return x if x.dtype == BOOL else where(x > 0, 1, where(x < 0, -1, 0, x.dtype))


@converts(*(name.lower() for name in FORMULAS))
def by_formula(call: Call, x: Value) -> Value:
    return FORMULAS[call.name.capitalize()](cast(x, compute_type(call.dtype)))


@converts("log2", "log10")
def logarithm(call: Call, x: Value) -> Value:
    return log(cast(x, call.dtype)) * (1 / math.log(int(call.name.removeprefix("log"))))


@converts("exp2")
def exp2(call: Call, x: Value) -> Value:
    return pointwise("pow", 2.0, cast(x, call.dtype))


@converts(*overloads("add sub", "Tensor", "Scalar"))
def add_or_sub(call: Call, a: Any, b: Any, alpha: Any = 1) -> Value:
    a, b, alpha = _operands(call, a, b, alpha)
    return pointwise(call.name, a, _scaled(b, alpha))


@converts(*overloads("rsub", "Tensor", "Scalar"))
def rsub(call: Call, a: Any, b: Any, alpha: Any = 1) -> Value:
    a, b, alpha = _operands(call, a, b, alpha)
    return pointwise("sub", b, _scaled(a, alpha))


@converts(*overloads("mul div fmod", "Tensor", "Scalar"), "maximum", "minimum", "atan2")
def binary(call: Call, a: Any, b: Any) -> Any:
    mode = {"fmod": "mod", "maximum": "max", "minimum": "min"}.get(call.name, call.name)
    a, b = _operands(call, a, b)
    return a if mode == "div" and isinstance(b, float) and b == 1 else pointwise(mode, a, b)


@converts("fmax", "fmin")
def extreme_number(call: Call, a: Value, b: Value) -> Value:
    a, b = cast(a, call.dtype), cast(b, call.dtype)
    return where(unequal(a, a), b, where(unequal(b, b), a, pointwise(call.name.removeprefix("f"), a, b)))


@converts(*overloads("remainder", "Tensor", "Scalar", "Scalar_Tensor"))
def remainder(call: Call, a: Any, b: Any) -> Value:
    return floor_mod(element(a, call.dtype), element(b, call.dtype))


@converts(*overloads("div", "Tensor_mode", "Scalar_mode"), "floor_divide")
def divide(call: Call, a: Any, b: Any, rounding_mode: str | None = "floor") -> Value:
    dtype = compute_type(call.dtype)
    a, b = element(a, dtype), element(b, dtype)
    if rounding_mode != "floor":
        return a / b if rounding_mode is None else trunc(call, cast(a / b, call.dtype))
    if lies_within(a, 0) and lies_within(b, 1):
        return pointwise("div", a, b)
    rest = pointwise("mod", a, b)
    towards_zero = pointwise("round", (a - rest) / b) if is_float(dtype) else a / b
    result = where(unequal(rest, 0) & unequal(rest < 0, b < 0), towards_zero - 1, towards_zero)
    return where(equal(b, 0), a / b, result) if is_float(dtype) else result


@converts(*overloads("pow", "Tensor_Scalar", "Tensor_Tensor", "Scalar"))
def power(call: Call, a: Any, b: Any) -> Value:
    a, b = _operands(call, a, b)
    if isinstance(b, int | float):
        if b in range(4 if is_float(call.dtype) else LARGEST_INTEGER_POWER + 1):
            product: Value = functools.reduce(operator.mul, [a] * int(b), full(a.shape, 1, a.dtype))
            return product
        if b in _POWERS and is_float(call.dtype):
            return _POWERS[b](a)
    if not is_float(call.dtype):
        raise UnsupportedError("it is a power of integers")
    return pointwise("pow", a, b)


@converts(*overloads("clamp", "default", "Tensor"), *overloads("clamp_min", "default", "Tensor"))
def clamp_between(call: Call, x: Value, low: Any = None, high: Any = None) -> Value:
    return clamp(*_operands(call, x, low, high))


@converts(*overloads("clamp_max", "default", "Tensor"))
def clamp_max(call: Call, x: Value, high: Any) -> Value:
    return clamp_between(call, x, None, high)


@converts("hardtanh")
def hardtanh(call: Call, x: Value, low: Any = -1, high: Any = 1) -> Value:
    return clamp_between(call, x, low, high)


def promoted(a: Value, b: Any) -> DType:
    def stand_in(x: Any) -> Any:
        if isinstance(x, Value):
            return torch.empty([0] * min(x.rank, 1), dtype=torch_dtype(x.dtype), device="cpu")
        return 0 if isinstance(x, Symbolic) else x

    return dtype_of(torch.result_type(stand_in(a), stand_in(b)))


def _answer_for_all(comparison: str, a: Value, b: int) -> bool | None:
    """If all the elements are known to lie on one side of the number."""
    if (extremes := extremes_of(a)) is None or abs(b) >= 1 << 31:
        return None
    least_above, most_below = b + (comparison not in ("ge", "lt")), b - (comparison not in ("le", "gt"))
    if is_always_at_most(least_above, extremes[0]):
        return comparison in ("ge", "gt", "ne")
    return comparison in ("le", "lt", "ne") if is_always_at_most(extremes[1], most_below) else None


@converts(*overloads(" ".join(_COMPARISONS), "Tensor", "Scalar"))
def compare(call: Call, a: Value, b: Any) -> Value:
    dtype = promoted(a, b)
    if type(b) is int and (answer := _answer_for_all(call.name, a, b)) is not None:
        return full(a.shape, answer, BOOL)
    return pointwise(_COMPARISONS[call.name], cast(a, dtype), element(b, dtype))


@converts("isnan")
def isnan(call: Call, x: Value) -> Value:
    return unequal(x, x)


@converts("isinf")
def isinf(call: Call, x: Value) -> Value:
    return equal(abs(x), math.inf) if is_float(x.dtype) else full(x.shape, False, BOOL)


@converts("logical_and", "logical_or", "logical_xor", "logical_not")
def logical(call: Call, *them: Any) -> Value:
    kind = call.name.rpartition("_")[2]
    return pointwise("cmp_neq" if kind == "xor" else f"logical_{kind}", *(element(each, BOOL) for each in them))


@converts(*overloads("bitwise_and bitwise_or bitwise_xor", "Tensor", "Scalar"), "bitwise_not")
def bitwise(call: Call, *them: Any) -> Value:
    if call.dtype == BOOL:
        return logical(call, *them)
    if call.name != "bitwise_not":
        raise UnsupportedError("it works on the bits of integers")
    return pointwise("sub", -1, them[0])


@converts("where.self")
def choose(call: Call, mask: Value, a: Any, b: Any) -> Value:
    return where(cast(mask, BOOL), element(a, call.dtype), element(b, call.dtype))


@converts(*overloads("masked_fill", "Scalar", "Tensor"))
def masked_fill(call: Call, x: Value, mask: Value, filler: Any) -> Value:
    return choose(call, mask, filler, x)


@converts("gelu")
def gelu(call: Call, x: Value, approximate: str = "none") -> Value:
    return pointwise("gelu" if approximate == "none" else "gelu_approx_tanh", x)


@converts("leaky_relu")
def leaky_relu(call: Call, x: Value, slope: float = 0.01) -> Value:
    return pointwise("relu", x, alpha=float(slope))


@converts("elu")
def elu(call: Call, x: Value, alpha: float = 1, scale: float = 1, input_scale: float = 1) -> Value:
    if input_scale == 1:
        return pointwise("elu", x, alpha=float(alpha)) * float(scale)
    return where(x > 0, x, FORMULAS["Expm1"](x * float(input_scale)) * float(alpha)) * float(scale)


@converts("softplus")
def softplus(call: Call, x: Value, beta: float = 1, threshold: float = 20) -> Value:
    return where(widened(x) * float(beta) > float(threshold), x, pointwise("softplus", x, alpha=float(beta)))


@converts("hardsigmoid", "hardswish")
def hard_activation(call: Call, x: Value) -> Value:
    gate = clamp(x * (1 / 6) + 0.5, 0, 1)
    return x * gate if call.name == "hardswish" else gate


def _norm_in(dtype: DType, y: Value) -> Value | None:
    """For x.float() * rsqrt(...), with or without a scale: the same product of x itself, which then has its type.

    A cast back would force a rounding, and so keep an RMS norm from its scale and from the matmuls around it.
    """
    if y.op != "mul" or not all(isinstance(each, Value) for each in y.operands):
        return None
    for data, factor in (y.operands, y.operands[::-1]):
        if data.shape == y.shape != factor.shape:
            is_widened = data.op == "cast" and data.operands[0].dtype == dtype and factor.op == "rsqrt"
            if narrow := data.operands[0] if is_widened else _norm_in(dtype, data):
                return Value("mul", y.shape, dtype, (narrow, factor))
    return None


@converts("_to_copy", "prims.convert_element_type")
def convert(call: Call, x: Value, *rest: Any, **options: Any) -> Value:
    return (call.dtype in (F16, BF16) and _norm_in(call.dtype, x)) or x


@converts("alias", "clone", "detach", "lift_fresh_copy")
def same_values(call: Call, x: Value, **options: Any) -> Value:
    return x


@converts("copy", "copy_")
def copy(call: Call, target: Value, source: Any, non_blocking: bool = False) -> Value:
    return broadcast(element(source, target.dtype), target.shape)


@converts("_assert_tensor_metadata")
def checked_by_tracing(call: Call, *arguments: Any, **options: Any) -> None:
    return None
