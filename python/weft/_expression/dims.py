"""Sizes as the `Dim`s of a graph."""

import functools
import math
import operator
from collections.abc import Mapping
from typing import Any

import weft
from weft._sizes import Shape, Size, Symbolic, quotient
from weft._sizes.polynomial import Atom, Symbol, common_atoms, evaluated, exact_quotient, ordered_terms, size_of


def at_largest(shape: Shape) -> tuple[int, ...]:
    return tuple(evaluated(size, lambda symbol: symbol.high) for size in shape)


def _product(factors: list[Any]) -> Any:
    kept = [each for each in factors if not isinstance(each, int) or each != 1]
    return functools.reduce(operator.mul, kept or [1])


class Dims:
    """A size is written as a product of those before it where it is one, which a planner can take apart again."""

    def __init__(self, graph: weft.Graph, ranges: Mapping[Symbol, weft.Range]) -> None:
        self._dims: dict[Size, weft.Dim] = {size_of(symbol): graph.range(*each) for symbol, each in ranges.items()}
        self._sums: list[Symbolic] = []

    def of_shape(self, shape: Shape) -> list[int | weft.Dim]:
        return [self.of(size) for size in shape]

    def of(self, size: Size) -> int | weft.Dim:
        if isinstance(size, int):
            return size
        if size not in self._dims:
            self._dims[size] = self._factored(size)
        return self._dims[size]

    def _atom(self, atom: Atom) -> Any:
        return self.of(size_of(atom)) if isinstance(atom, Symbol) else self.of(atom.dividend) // atom.divisor

    def _factored(self, size: Symbolic) -> Any:
        atoms, number = common_atoms(size), math.gcd(*size.terms.values())
        rest = exact_quotient(size, size_of(*atoms) * number)
        if rest != size:
            return _product([*map(self._atom, atoms), self.of(rest), number])
        for known in self._sums:
            if (other := quotient(size, known)) is not None:
                return _product([self.of(known), self.of(other)])
        self._sums.append(size)
        total: Any = None
        for monomial, factor in sorted(ordered_terms(size), key=lambda term: term[1] < 0):
            term = _product([*map(self._atom, monomial), factor if total is None else abs(factor)])
            total = term if total is None else total + term if factor > 0 else total - term
        return total
