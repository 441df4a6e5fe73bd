"""Computes in the types that Weft lacks. Each is held in a wider one, and its results wrap into its own range."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from weft._expression.emit import evaluate
from weft._expression.math import clamp, floor_mod
from weft._expression.value import Value, cast, constant, where

from ._errors import UnsupportedError
from ._rewriting import rewritten
from ._types import BOOL, CARRIERS, F64, I64, U64, Array, DType, carrier_of, is_float, limits_of

SIGN_BIT = -(1 << 63)  # Adding it to a u64 gives an i64 of the same rank.

_COPYING = {"binary_select", "broadcast", "cmp_eq", "cmp_neq", "concat", "gather", "pad", "resize", "slice", "view"}
_ORDERING = {"argmax", "argmin", "cmp_ge", "cmp_gt", "cmp_le", "cmp_lt", "max", "min", "top_k"}
_MODULAR = {"add", "matmul", "mul", "neg", "product", "sub", "sum"}  # Their bits do not depend on the signs.


def with_native_types(roots: Sequence[Value]) -> list[Value]:
    return rewritten(roots, _native)


def evaluated(value: Value, feeds: Mapping[Value, Array]) -> Array:
    """The elements of a value of any type."""
    if value.op == "constant":
        return evaluate(value, feeds)
    return evaluate(with_native_types([value])[0], feeds).astype(value.dtype, copy=False)


def _native(old: Value, new: Value) -> Value:
    types = {old.dtype, *(each.dtype for each in old.dependencies())}
    if types.isdisjoint(CARRIERS):
        return new
    if old.op == "constant":
        return constant(old.options["array"].astype(carrier_of(old.dtype)))
    if old.op == "cast":
        return _converted(new.operands[0], old.operands[0].dtype, old.dtype)
    new = replace(new, dtype=carrier_of(old.dtype))
    op = old.options["mode"] if old.op == "reduce" else old.op
    if U64 in types:
        return _unsigned(op, new, is_number=old.dtype == U64)
    if old.dtype not in CARRIERS or op in _COPYING:
        return new
    if is_float(old.dtype):
        raise UnsupportedError(f"arithmetic on {old.dtype}")
    if op in _ORDERING:
        return clamp(new, *limits_of(old.dtype)) if old.op == "reduce" else new  # for an empty axis
    return _wrapped(new, old.dtype)


def _wrapped(x: Value, dtype: DType) -> Value:
    low, high = limits_of(dtype)
    return floor_mod(x + -low, high - low + 1) + low


def _converted(x: Value, source: DType, target: DType) -> Value:
    """A converter has rounded what becomes a small float."""
    if source == U64 and is_float(target):
        low = floor_mod(x, 1 << 32)
        x = cast(floor_mod((x - low) / (1 << 32), 1 << 32), F64) * 2.0**32 + cast(low, F64)
    if target == U64 and is_float(source):
        x = cast(x, F64)
        return where(x >= 2.0**63, cast(x - 2.0**63, I64) + SIGN_BIT, cast(x, I64))
    if target == U64 or target not in CARRIERS or is_float(target) or source == BOOL:
        return cast(x, carrier_of(target))
    return cast(_wrapped(cast(x, I64), target), carrier_of(target))


def _unsigned(op: str, value: Value, is_number: bool) -> Value:
    """An op on u64, whose operands are now i64. Its result is a u64 too if it `is_number`."""

    def signed(item: Any) -> Any:
        return item - (1 << 64) if isinstance(item, int) and item >= 1 << 63 else item

    options = {name: signed(each) for name, each in value.options.items()}
    value = replace(value, operands=tuple(map(signed, value.operands)), options=options)
    if op in _COPYING or op in _MODULAR:
        return value
    if op in ("abs", "relu"):
        source: Value = value.operands[0]
        return source
    count = 1 if op == "top_k" else 2
    tensors = [each if isinstance(each, Value) else constant(each, I64) for each in value.operands[:count]]
    if op in _ORDERING:
        ordered = replace(value, operands=(*(each + SIGN_BIT for each in tensors), *value.operands[count:]))
        return ordered + SIGN_BIT if is_number else ordered
    if op not in ("div", "mod"):
        raise UnsupportedError(f"{op} on UINT64")
    a, b = tensors
    half = where(a < 0, (a + SIGN_BIT) / 2 + (1 << 62), a / 2)
    quotient = where(b < 0, 0, half / b * 2)  # at most 1 too small
    quotient += cast(a - quotient * b + SIGN_BIT >= b + SIGN_BIT, I64)
    return quotient if op == "div" else a - quotient * b
