"""Bounds of a size over the ranges of its symbols. They always hold, and may be loose."""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping
from fractions import Fraction
from typing import TypeAlias

from .polynomial import Atom, Floor, Monomial, Size, Symbol, Symbolic, joined, terms_of

_Terms: TypeAlias = Mapping[Monomial, int | Fraction]


def _expanded(terms: _Terms, replacement: Callable[[Atom], _Terms]) -> _Terms:
    total: dict[Monomial, int | Fraction] = defaultdict(int)
    for monomial, factor in terms.items():
        parts: list[tuple[Monomial, int | Fraction]] = [((), factor)]
        for atom in monomial:
            parts = [(joined(m, n), a * b) for n, b in replacement(atom).items() for m, a in parts]
        for each, part in parts:
            total[each] += part
    return total


def _least_of(terms: _Terms, interval: Callable[[Atom], tuple[int, int]]) -> int:
    """Each atom is counted from its low end, so that terms which cancel there do so in the bound."""
    intervals = {atom: interval(atom) for atom in {atom for monomial in terms for atom in monomial}}
    shifted = _expanded(terms, lambda atom: {(atom,): 1, (): intervals[atom][0]})
    widths = {atom: high - low for atom, (low, high) in intervals.items()}
    falling = {monomial: factor for monomial, factor in shifted.items() if factor < 0 or not monomial}
    return math.ceil(sum(factor * math.prod(widths[atom] for atom in each) for each, factor in falling.items()))


def _interval(atom: Atom) -> tuple[int, int]:
    if isinstance(atom, Symbol):
        return atom.low, atom.high
    return least(atom.dividend) // atom.divisor, most(atom.dividend) // atom.divisor


def _with_remainders(size: Size) -> _Terms:
    """x // d as (x - r) / d. In the result a `Floor` stands for its remainder r."""

    def exact(atom: Atom) -> _Terms:
        if isinstance(atom, Symbol):
            return {(atom,): 1}
        terms = {**_with_remainders(atom.dividend), (atom,): -1}
        return {monomial: Fraction(factor, atom.divisor) for monomial, factor in terms.items()}

    return _expanded(terms_of(size), exact)


def _interval_of_remainder(atom: Atom) -> tuple[int, int]:
    return (0, atom.divisor - 1) if isinstance(atom, Floor) else (atom.low, atom.high)


def least(size: Size) -> int:
    if isinstance(size, int):
        return size
    bound = _least_of(size.terms, _interval)
    if all(isinstance(atom, Symbol) for atom in size.atoms):
        return bound
    return max(bound, _least_of(_with_remainders(size), _interval_of_remainder))


def most(size: Size) -> int:
    return -least(-size)


def is_always_at_most(a: Size, b: Size) -> bool:
    """It narrows nothing, so False says nothing."""
    return least(b - a) >= 0


def is_periodic(size: Symbolic) -> bool:
    """Whether only remainders change it."""
    varying = (monomial for monomial, factor in _with_remainders(size).items() if factor)
    return all(isinstance(atom, Floor) for monomial in varying for atom in monomial)
