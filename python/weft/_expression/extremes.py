"""What the ops behind a tensor of integers tell of its elements, as that those of a top-k's indices lie on its axis."""

from weft._sizes import Size, is_always_at_most

from .ramps import ramp_of
from .types import BOOL, I32, I64
from .value import Operand, Value

Extremes = tuple[Size, Size]  # No element is less than the first, or larger than the second.

_DEEPEST = 12


def _of_positions(value: Value) -> Extremes | None:
    if value.op in ("argmax", "argmin") or (value.op, value.result) == ("top_k", 1):
        return 0, value.operands[0].shape[value.options["axis"]] - 1
    if value.op == "sort_by_expert" and value.result != 0:
        return 0, value.operands[0].size - 1
    return None


def _of_operand(value: Value, depth: int) -> Extremes | None:
    source, *rest = value.operands
    if (extremes := extremes_of(source, depth)) is None:
        return None
    low, high = extremes
    if value.op == "gather":  # An index that is out of range gives 0.
        return (0, high) if is_always_at_most(0, low) and is_always_at_most(0, high) else None
    if value.op == "div":
        is_floor = isinstance(rest[0], int) and rest[0] > 0 and is_always_at_most(0, low)
        return (low // rest[0], high // rest[0]) if is_floor else None
    may_wrap = value.dtype == I32 and not (
        is_always_at_most(-(1 << 31), low) and is_always_at_most(high, (1 << 31) - 1)
    )
    return None if may_wrap else extremes


def extremes_of(value: Operand, depth: int = _DEEPEST) -> Extremes | None:
    if not isinstance(value, Value):
        return None if isinstance(value, float) else (value, value)
    if value.dtype not in (I32, I64) or depth == 0:
        return (0, 1) if value.dtype == BOOL else None
    if value.op == "constant" and value.size > 0:
        return int(value.options["array"].min()), int(value.options["array"].max())
    if (ramp := ramp_of(value)) is not None:
        return ramp.extremes()
    if value.op in ("broadcast", "cast", "div", "gather", "slice", "view"):
        return _of_operand(value, depth - 1)
    return _of_positions(value)


def lies_within(value: Operand, low: Size, high: Size | None = None) -> bool:
    """False if that is not known."""
    if (extremes := extremes_of(value)) is None:
        return False
    return is_always_at_most(low, extremes[0]) and (high is None or is_always_at_most(extremes[1], high))
