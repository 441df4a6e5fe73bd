"""Questions that several patterns ask of a value."""

from typing import Any

from .._expression.value import Value


def is_op(item: Any, op: str) -> bool:
    """`item` may be a number, or an operand that is left out."""
    return isinstance(item, Value) and item.op == op


def either_order(value: Value) -> list[tuple[Any, Any]]:
    a, b = value.operands
    return [(a, b), (b, a)]


def with_number(value: Any, op: str) -> tuple[Value, float] | None:
    """The tensor and the number, if the value is an `op` of those, which commutes."""
    if not is_op(value, op):
        return None
    return next(((a, b) for a, b in either_order(value) if not isinstance(b, Value)), None)


def scaling(value: Any) -> tuple[Value, float] | None:
    """The tensor and the factor, if the value is a product with a number or a quotient by one."""
    if is_op(value, "div") and not isinstance(divisor := value.operands[1], Value) and divisor != 0:
        return value.operands[0], 1 / divisor
    return with_number(value, "mul")


def same(a: Any, b: Any, depth: int = 3) -> bool:
    """Exporters often compute one thing twice."""
    if not (isinstance(a, Value) and isinstance(b, Value)) or a is b:
        return bool(a == b)
    return (
        depth > 0
        and len(a.operands) == len(b.operands) > 0
        and (a.op, a.shape, a.dtype, a.result, a.options) == (b.op, b.shape, b.dtype, b.result, b.options)
        and all(same(x, y, depth - 1) for x, y in zip(a.operands, b.operands, strict=True))
    )
