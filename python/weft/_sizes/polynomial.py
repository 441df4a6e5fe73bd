"""Integer polynomials over symbols and floor divisions, in a normal form."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, TypeAlias

if TYPE_CHECKING:
    from .region import Region


@dataclass(eq=False)
class Symbol:
    """It lies from `low` to `high`, which its region narrows. No symbol is negative."""

    name: str
    key: str  # unique in the region
    region: Region
    example: int
    low: int = 0
    high: int = 0


@dataclass(frozen=True)
class Floor:
    """The dividend's coefficients lie between 0 and the divisor."""

    dividend: Symbolic
    divisor: int

    @cached_property
    def key(self) -> str:
        return f"({self.dividend})//{self.divisor}"


Atom: TypeAlias = Symbol | Floor
Monomial: TypeAlias = tuple[Atom, ...]  # sorted by key


class Symbolic:
    """A polynomial that is not a number."""

    def __init__(self, terms: Mapping[Monomial, int]) -> None:
        self.terms = terms

    @cached_property
    def atoms(self) -> list[Atom]:
        return sorted({atom for monomial in self.terms for atom in monomial}, key=_key)

    @cached_property
    def symbols(self) -> list[Symbol]:
        nested = ([atom] if isinstance(atom, Symbol) else atom.dividend.symbols for atom in self.atoms)
        return sorted({symbol for each in nested for symbol in each}, key=_key)

    @property
    def region(self) -> Region:
        return self.symbols[0].region

    def __repr__(self) -> str:
        return " + ".join("*".join([str(factor), *map(_key, monomial)]) for monomial, factor in ordered_terms(self))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Symbolic) and self.terms == other.terms

    def __hash__(self) -> int:
        return hash(frozenset(self.terms.items()))

    def __add__(self, other: Size) -> Size:
        if not isinstance(other, int | Symbolic):
            return NotImplemented
        return polynomial([*self.terms.items(), *terms_of(other).items()])

    def __mul__(self, other: Size) -> Size:
        if not isinstance(other, int | Symbolic):
            return NotImplemented
        return polynomial((joined(m, n), a * b) for m, a in self.terms.items() for n, b in terms_of(other).items())

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> Size:
        return self * -1

    def __sub__(self, other: Size) -> Size:
        return self + -other if isinstance(other, int | Symbolic) else NotImplemented

    def __rsub__(self, other: int) -> Size:
        return -self + other

    def __floordiv__(self, other: Size) -> Size:
        if not other:
            raise ZeroDivisionError("a size is divided by 0")
        exact = quotient(self, other)
        return _floor(self, int(other)) if exact is None else exact

    def __rfloordiv__(self, other: int) -> Size:
        return other // int(self)

    def __mod__(self, other: Size) -> Size:
        return self - self // other * other

    def __rmod__(self, other: int) -> Size:
        return other % int(self)

    def __ge__(self, other: Size) -> bool:
        return self.region.holds(self - other) if isinstance(other, int | Symbolic) else NotImplemented

    def __le__(self, other: Size) -> bool:
        return self.region.holds(other - self) if isinstance(other, int | Symbolic) else NotImplemented

    def __gt__(self, other: Size) -> bool:
        return self >= other + 1

    def __lt__(self, other: Size) -> bool:
        return self <= other - 1

    def __bool__(self) -> bool:
        return not self.region.is_zero(self)

    def __index__(self) -> int:
        return self.region.fix(self)


Size: TypeAlias = int | Symbolic
Shape: TypeAlias = tuple[Size, ...]


def _key(atom: Atom) -> str:
    return atom.key


def joined(a: Monomial, b: Monomial) -> Monomial:
    return tuple(sorted(a + b, key=_key))


def terms_of(size: Size) -> Mapping[Monomial, int]:
    return size.terms if isinstance(size, Symbolic) else {(): size}


def ordered_terms(size: Size) -> list[tuple[Monomial, int]]:
    """The highest degree first, in an order that multiplication keeps."""
    return sorted(terms_of(size).items(), key=lambda term: (-len(term[0]), [*map(_key, term[0])]))


def polynomial(terms: Iterable[tuple[Monomial, int]]) -> Size:
    sums: dict[Monomial, int] = {}
    for monomial, factor in terms:
        sums[monomial] = sums.get(monomial, 0) + factor
    kept = {monomial: factor for monomial, factor in sums.items() if factor}
    return Symbolic(kept) if any(kept) else kept.get((), 0)


def size_of(*atoms: Atom) -> Size:
    """Their product."""
    return polynomial([(joined(atoms, ()), 1)])


def common_atoms(size: Symbolic) -> Monomial:
    """Those that divide each term."""
    first, *others = map(Counter, size.terms)
    for other in others:
        first &= other
    return tuple(first.elements())


def quotient(dividend: Size, divisor: Size) -> Size | None:
    """None unless the polynomials divide without a remainder."""
    if divisor == 0:
        return None
    if isinstance(dividend, int) and isinstance(divisor, int):
        return None if dividend % divisor else dividend // divisor
    (leading, coefficient), *_ = ordered_terms(divisor)
    result: Size = 0
    while dividend != 0:
        (monomial, factor), *_ = ordered_terms(dividend)
        if factor % coefficient or not Counter(leading) <= Counter(monomial):
            return None
        term = size_of(*(Counter(monomial) - Counter(leading)).elements()) * (factor // coefficient)
        result, dividend = result + term, dividend - term * divisor
    return result


def exact_quotient(dividend: Size, divisor: Size) -> Size:
    result = quotient(dividend, divisor)
    assert result is not None, "the caller knows a factor"
    return result


def _floor(dividend: Size, divisor: int) -> Size:
    if isinstance(dividend, int):
        return dividend // divisor
    if divisor < 0:
        return _floor(-dividend, -divisor)
    uneven = [factor for monomial, factor in dividend.terms.items() if monomial and factor % divisor]
    if uneven and max(uneven) < 0:  # So both ways to round up have one form.
        return -_floor(divisor - 1 - dividend, divisor)
    whole = polynomial((monomial, factor // divisor) for monomial, factor in dividend.terms.items())
    rest = dividend - whole * divisor
    if isinstance(rest, int):
        return whole
    if (common := math.gcd(divisor, *uneven)) > 1:
        reduced = polynomial((monomial, factor // common) for monomial, factor in rest.terms.items())
        return whole + _floor(reduced, divisor // common)
    for atom in rest.atoms:
        if isinstance(atom, Floor) and rest.terms.get((atom,)) == 1:  # (x // a + y) // b is (x + a * y) // (a * b).
            return whole + _floor(atom.dividend + (rest - size_of(atom)) * atom.divisor, atom.divisor * divisor)
    return whole + size_of(Floor(rest, divisor))


def substituted(size: Size, replacement: Callable[[Symbol], Size]) -> Size:
    if isinstance(size, int):
        return size
    total: Size = 0
    for monomial, factor in size.terms.items():
        term: Size = factor
        for atom in monomial:
            if isinstance(atom, Symbol):
                term *= replacement(atom)
            else:
                term *= _floor(substituted(atom.dividend, replacement), atom.divisor)
        total += term
    return total


def evaluated(size: Size, number: Callable[[Symbol], int]) -> int:
    return int(substituted(size, number))
