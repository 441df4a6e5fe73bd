"""The input shapes for which one import holds: a range for each symbol, and each axis as a size in those."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import count
from typing import NoReturn, TypeAlias

from .bounds import is_periodic, least, most
from .narrowing import cut_off_failures, limit_elements, narrow_around_example, power_of_two_from
from .polynomial import (
    Floor,
    Shape,
    Size,
    Symbol,
    Symbolic,
    common_atoms,
    evaluated,
    exact_quotient,
    quotient,
    size_of,
    substituted,
    terms_of,
)

Declared: TypeAlias = tuple[int | str, ...]  # a symbolic dim is its name
Bounds: TypeAlias = Mapping[str, tuple[int, int]]

DEFAULT_HIGH = 1 << 20
TYPICAL_SIZE = 16  # stands in for an example
INNER_WEIGHT = 32  # By default a length or a side reaches this many times as far as a batch.


class RestartError(Exception):
    """Symbols were replaced, and the import cannot go on with the old ones."""


class UndecidedError(Exception):
    """The answer differs within the region, which may not be narrowed now."""


class NeedsExampleError(Exception):
    """Without inputs, the model cannot be imported."""


class Region:
    """A condition is a size that is asked not to be negative.

    Narrowing a range leaves all earlier answers true. An equation replaces a symbol, which makes the region stale: its
    answers are then only the example's, and the import must `restart`.
    """

    def __init__(self, declared: Sequence[Declared], stated: Bounds, example: Sequence[Sequence[int]] | None) -> None:
        self._declared, self._stated, self._has_example = list(declared), stated, example is not None
        self._has_gained = False  # whether an import has been repeated for the final bounds
        self.input_count = len(declared)  # The later `shapes` were declared while importing.
        self._defaults: dict[str, tuple[int, int | None]] = {}  # bounds that are not the caller's
        self._numbers = count()
        self._replaced: dict[Symbol, Size] = {}
        self._may_narrow = True
        self._has_told_bounds = False
        self.checks: set[Symbolic] = set()  # conditions that the ranges do not imply, and the graph can run without

        # Nothing makes a caller give one size to the dims of one name.
        known: dict[tuple[str, int], Size] = {}

        def size(dim: int | str, given: int) -> Size:
            if isinstance(dim, int):
                return dim
            if (dim, given) not in known:
                known[dim, given] = size_of(self._symbol(dim, given)) if given or dim in stated else 0
            return known[dim, given]

        given = [[TYPICAL_SIZE] * len(dims) for dims in declared] if example is None else example
        self.shapes: list[Shape] = [tuple(map(size, *pair)) for pair in zip(declared, given, strict=True)]
        self.restart()

    @property
    def is_stale(self) -> bool:
        return bool(self._replaced)

    @property
    def symbols(self) -> list[Symbol]:
        return sorted({symbol for _, _, size in self._axes() for symbol in size.symbols}, key=lambda it: it.key)

    def restart(self) -> None:
        """Replaces the symbols, and forgets all narrowing."""
        self.shapes = [tuple(map(self._current, shape)) for shape in self.shapes]
        self._replaced, self.checks, self._has_told_bounds = {}, set(), False
        stated = max((high for _, high in self._stated.values()), default=0)
        for symbol in self.symbols:
            symbol.low, symbol.high = 0, max(DEFAULT_HIGH, power_of_two_from(symbol.example), stated)
        for _, name, size in self._axes():
            low, high = self._stated.get(name) or self._defaults.get(name, (1, None))
            self._cut_off(size - low)
            if high is not None:
                self._cut_off(high - size)
                self.checks |= {it for it in (size - low, high - size) if isinstance(it, Symbolic) and least(it) < 0}
        self._replace_points()
        if self.is_stale:
            self.restart()

    def declare(self, name: str, example: Sequence[int], high: int | None) -> int:
        """Adds a shape for numbers that a run finds, each from 0 to `high`, and gives its index.

        The shape starts with a 1, since they are no batch sizes. One that is negative in the example stays as it is.
        """
        dims: list[int | str] = [1]
        shape: list[Size] = [1]
        for given in example:
            dim = f"{name}_{len(self._declared)}_{len(dims)}"
            self._defaults[dim] = 0, high
            symbol = self._symbol(dim, given)
            symbol.high = max(DEFAULT_HIGH, power_of_two_from(given))
            symbol.high = symbol.high if high is None else min(symbol.high, high)
            dims.append(dim if given >= 0 else given)
            shape.append(size_of(symbol) if given >= 0 else given)
        self._declared.append(tuple(dims))
        self.shapes.append(tuple(shape))
        return len(self.shapes) - 1

    def settle(self, counts: Collection[Symbolic]) -> bool:
        """Chooses the upper bounds that were not stated, for tensors with these numbers of elements.

        Returns whether another import would gain from them.
        """
        self._replace_points()
        axes = [(axis, name, size.symbols[0]) for axis, name, size in self._axes() if len(size.symbols) == 1]
        stated = {symbol for _, name, symbol in axes if name in self._stated}
        leading = {symbol for axis, _, symbol in axes if axis == 0}
        before = {symbol: symbol.high for symbol in self.symbols if symbol not in stated}
        needed = {symbol: symbol.example if self._has_example else 0 for symbol in before}
        limit_elements(counts, needed, {symbol: 1 if symbol in leading else INNER_WEIGHT for symbol in before})
        for symbol in before:
            symbol.example = min(symbol.example, symbol.high)
        return self._has_told_bounds and any(symbol.high < high for symbol, high in before.items())

    def needs_another_import(self, gains: bool) -> bool:
        """While it has a symbol to replace, which this does, and once more if `settle` has said that one `gains`."""
        if self.is_stale:
            self.restart()
            return True
        if self._has_gained or not gains:
            return False
        self._has_gained = True
        return True

    @contextmanager
    def unchanged(self) -> Iterator[None]:
        """Within it, what would narrow the region raises `UndecidedError`."""
        before, self._may_narrow = self._may_narrow, False
        try:
            yield
        finally:
            self._may_narrow = before

    def holds(self, condition: Size) -> bool:
        if isinstance(condition, int):
            return condition >= 0
        if (is_sure := least(condition) >= 0) or most(condition) < 0:
            return is_sure
        self._allow_change()
        if is_periodic(condition):
            return self.fix(condition) >= 0
        at_example = self._at_example(condition)
        answer, difference = at_example >= 0, condition - at_example
        kept = condition if answer else -condition - 1
        if at_example in (0, -1) and len(condition.symbols) > 1 and _isolated(difference):
            self._solve(difference)  # Ranges around an example on the edge of a <= b would be all but points.
        elif not self.is_stale and isinstance(kept, Symbolic):
            narrow_around_example(kept)
        return answer

    def is_zero(self, size: Symbolic) -> bool:
        if least(size) > 0 or most(size) < 0:
            return False
        if self._at_example(size) != 0:
            return self.holds(size) and self.holds(-size)
        self._solve(size)
        return True

    def fix(self, size: Size) -> int:
        if isinstance(size, int) or least(size) == most(size):
            return least(size)
        self._allow_change()
        if self._has_example:
            self._solve(size - self._at_example(size))
            return self._at_example(size)
        if not is_periodic(size):
            raise self._needs_example(size)
        while isinstance(rest := self._current(size), Symbolic):
            self._split_by_remainder(rest)
        raise RestartError

    def pin(self, symbols: Collection[Symbol]) -> NoReturn:
        """Makes them numbers in the next import."""
        for symbol in sorted(symbols, key=lambda it: it.key):
            self.fix(size_of(symbol))
        self._replace_points()
        raise RestartError

    def assume(self, condition: Symbolic) -> bool:
        """False if the example breaks it."""
        self._cut_off(condition)
        return self._at_example(condition) >= 0 and self.holds(condition)

    def assume_zero(self, size: Symbolic) -> bool:
        is_zero = self._at_example(size) == 0
        if is_zero or not self._has_example:
            self._solve(size)
            if not is_zero:
                raise RestartError
        return is_zero

    def check(self, condition: Symbolic) -> bool:
        """As `assume`, but what no range can say is left to each call."""
        self._cut_off(condition)
        if least(condition) < 0:
            self.checks.add(condition)
        return self._at_example(condition) >= 0 if self._has_example else most(condition) >= 0

    def largest(self, size: Symbolic) -> int:
        self._has_told_bounds = True
        return most(size)

    def _symbol(self, name: str, example: int) -> Symbol:
        return Symbol(name, f"s{next(self._numbers):04}", self, example)

    def _axes(self) -> Iterator[tuple[int, str, Symbolic]]:
        for dims, shape in zip(self._declared, self.shapes, strict=True):
            for axis, (name, size) in enumerate(zip(dims, shape, strict=True)):
                if isinstance(size, Symbolic):
                    yield axis, str(name), size

    def _allow_change(self) -> None:
        if not self._may_narrow:
            raise UndecidedError

    @staticmethod
    def _at_example(size: Size) -> int:
        return evaluated(size, lambda symbol: symbol.example)

    @staticmethod
    def _needs_example(size: Symbolic) -> NeedsExampleError:
        return NeedsExampleError(f'the graph depends on the size of "{size.symbols[0].name}"')

    def _current(self, size: Size) -> Size:
        return substituted(size, lambda it: self._current(self._replaced[it]) if it in self._replaced else size_of(it))

    def _cut_off(self, condition: Size) -> None:
        if isinstance(condition, int) or least(condition) >= 0:
            return
        self._allow_change()
        if self._has_example and self._at_example(condition) < 0:
            return
        for symbol in condition.symbols:
            cut_off_failures(condition, symbol)
            if not self._has_example:
                symbol.example = min(max(symbol.example, 2 * symbol.low), symbol.high)

    def _replace_points(self) -> None:
        self._replaced |= {it: it.low for it in self.symbols if it.low == it.high and it not in self._replaced}

    def _solve(self, size: Size) -> None:
        """Replaces symbols until the size is 0. The example, if there is one, stays in the region."""
        self._allow_change()
        while isinstance(size := self._current(size), Symbolic):
            if factors := [atom for atom in common_atoms(size) if self._at_example(size_of(atom))]:
                size = exact_quotient(size, size_of(*factors))
            elif solution := _isolated(size):
                self._replaced[solution[0]] = solution[1]
            elif any(isinstance(atom, Floor) for atom in size.atoms):
                self._split_by_remainder(size)
            elif self._has_example:
                self._replaced |= {symbol: symbol.example for symbol in size.symbols}
            else:
                raise self._needs_example(size)
        if size != 0:
            raise NeedsExampleError("the symbolic dims do not fit each other")

    def _split_by_remainder(self, size: Symbolic) -> None:
        """Makes an innermost division exact: each of its symbols becomes a multiple, plus the example's remainder."""
        divisor = 1
        while floor := next((atom for atom in size.atoms if isinstance(atom, Floor)), None):
            size, divisor = floor.dividend, floor.divisor
        for symbol in size.symbols:
            multiple, remainder = divmod(symbol.example, divisor) if self._has_example else (TYPICAL_SIZE, 0)
            self._replaced[symbol] = size_of(self._symbol(symbol.name, multiple)) * divisor + remainder


def _isolated(size: Size) -> tuple[Symbol, Size] | None:
    """The latest symbol for which `size` = 0 can be solved as a sum of the others, and that sum."""
    for symbol in reversed(size.symbols) if isinstance(size, Symbolic) else ():
        factor = terms_of(size).get((symbol,), 0)
        rest = quotient(size_of(symbol) * factor - size, factor)
        if isinstance(rest, Symbolic):
            if symbol not in rest.symbols and min(rest.terms.values()) > 0:
                return symbol, rest
        elif rest is not None and rest >= 0:
            return symbol, rest
    return None
