"""Tells a number that the caller's code spells out from one that it may have computed from an array's sizes."""

import dis
import functools
import math
import sys
from collections.abc import Iterable
from types import CodeType, FrameType

from weft._error import is_own

_SIZE_ATTRIBUTES = frozenset({"shape", "size", "numel"})


def _first_size_read(code: CodeType) -> float:
    """The offset of the first instruction that may ask an array for a size."""
    if _SIZE_ATTRIBUTES.isdisjoint(code.co_names) or is_own(code):
        return math.inf
    # Code that Dynamo has generated may hold constants that have no hash.
    return _first_read_in(code.replace(co_consts=(None,) * len(code.co_consts)))


@functools.lru_cache(maxsize=1024)
def _first_read_in(code: CodeType) -> float:
    reads = (it for it in dis.get_instructions(code) if it.opcode in dis.hasname and it.argval in _SIZE_ATTRIBUTES)
    return next((it.offset for it in reads), math.inf)  # The compiler keeps the names of code that it drops.


def _spells(constant: object, number: float) -> bool:
    if isinstance(constant, tuple):
        return any(_spells(it, number) for it in constant)
    return isinstance(constant, int | float) and constant == number


def computed_after_size_read(numbers: Iterable[float]) -> list[float]:
    """Those of `numbers` that are no literal in the calls from one that has read a size down to this one."""
    unspelt, computed = [it for it in numbers if abs(it) not in (0, 1) and math.isfinite(it)], []
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and unspelt:
        unspelt = [it for it in unspelt if not _spells(frame.f_code.co_consts, it)]
        if frame.f_lasti > _first_size_read(frame.f_code):
            computed = unspelt
        frame = frame.f_back
    return computed
