"""Ways to narrow the ranges of symbols. A condition is a size that must not be negative."""

from collections.abc import Callable, Collection, Mapping

from .bounds import least, most
from .polynomial import Symbol, Symbolic, evaluated

# Kernels use 32-bit indices while each tensor has under 2^31 elements. A plan may pad or join tensors.
MOST_ELEMENTS = 1 << 30


def _furthest(start: int, end: int, holds: Callable[[int], bool]) -> int:
    """By bisection, from a number that is taken to hold. It gives that one, or one that was seen to hold."""
    step = 1 if end > start else -1
    while start != end:
        middle = end - step * (abs(end - start) // 2)
        start, end = (middle, end) if holds(middle) else (start, middle - step)
    return start


def cut_off_failures(condition: Symbolic, symbol: Symbol) -> None:
    """Removes the ends of the symbol's range at which the condition fails, whatever the other symbols are."""
    low, high = symbol.low, symbol.high

    def fails(first: int, last: int) -> bool:
        symbol.low, symbol.high = first, last
        return most(condition) < 0

    first = _furthest(low, high, lambda end: fails(low, end - 1))
    symbol.low, symbol.high = first, _furthest(high, first, lambda end: fails(end + 1, high))


def narrow_around_example(condition: Symbolic) -> None:
    """To ranges in all of which the condition holds, as it does at the example.

    Symbols that compete, as in a + b <= 1024, share the room in proportion to their examples.
    """
    limits = {(symbol, end): getattr(symbol, end) for symbol in condition.symbols for end in ("low", "high")}
    for symbol in condition.symbols:
        symbol.low = symbol.high = symbol.example
    for (symbol, end), limit in list(limits.items()):
        setattr(symbol, end, limit)
        if least(condition) >= 0:
            del limits[symbol, end]
        else:
            setattr(symbol, end, symbol.example)
    if not limits:
        return
    heaviest = max(symbol.example for symbol, _ in limits) + 1

    def holds(reach: int) -> bool:
        for (symbol, end), limit in limits.items():
            distance = min(reach * (symbol.example + 1) // heaviest, abs(limit - symbol.example))
            setattr(symbol, end, symbol.example + (distance if end == "high" else -distance))
        return least(condition) >= 0

    holds(_furthest(0, max(abs(limit - symbol.example) for (symbol, _), limit in limits.items()) * heaviest, holds))


def power_of_two_from(number: int) -> int:
    return 1 << max(number - 1, 0).bit_length()


def limit_elements(counts: Collection[Symbolic], needed: Mapping[Symbol, int], weights: Mapping[Symbol, int]) -> None:
    """Lowers upper bounds until no count passes `MOST_ELEMENTS`, but none below what is `needed` of it.

    They double in turns from there, and so end in the proportion of their `weights`.
    """
    limits = {symbol: symbol.high for symbol in needed}
    for symbol, size in needed.items():
        symbol.high = min(symbol.high, power_of_two_from(max(size, symbol.low + 1)))
    while growing := [symbol for symbol, limit in limits.items() if symbol.high < limit]:
        symbol = min(growing, key=lambda each: (each.high / weights[each], weights[each]))
        before, symbol.high = symbol.high, min(2 * symbol.high, limits[symbol])
        if any(evaluated(count, lambda it: it.high) > MOST_ELEMENTS for count in counts if symbol in count.symbols):
            symbol.high = limits[symbol] = before
