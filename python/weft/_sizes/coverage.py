"""A settled region, as a graph's ranges and as the test of a call's shapes."""

import re
from collections.abc import Sequence

import weft

from .polynomial import Size, Symbol, Symbolic, evaluated
from .region import Region


class Coverage:
    def __init__(self, region: Region) -> None:
        self._shapes, self._checks = region.shapes, region.checks
        # Each symbol is read from an axis that is `scale * symbol + offset`.
        self._sources: dict[Symbol, tuple[int, int, int, int]] = {}

        def cost(source: tuple[int, int, int, int]) -> tuple[int, ...]:
            return max(source[0], region.input_count - 1), *source[2:]

        for index, shape in enumerate(region.shapes):
            for axis, size in enumerate(shape):
                if isinstance(size, Symbolic) and set(size.terms) - {()} == {(symbol := size.symbols[0],)}:
                    source = index, axis, size.terms[symbol,], size.terms.get((), 0)
                    self._sources[symbol] = min(self._sources.get(symbol, source), source, key=cost)

        self.ranges: dict[Symbol, weft.Range] = {}
        for symbol in region.symbols:
            name = _range_name(symbol.name, self._sources[symbol][2])
            while any(name == other.name for other in self.ranges.values()):
                name += "_"
            self.ranges[symbol] = weft.Range(name, symbol.low, symbol.high)
        self.are_ranges_axes = all(source[2:] == (1, 0) for source in self._sources.values())

    def source_of(self, symbol: Symbol) -> int:
        """The index of the shape from which it is read."""
        return self._sources[symbol][0]

    def sizes(self, shapes: Sequence[Sequence[int] | None]) -> dict[str, int] | None:
        """Of the ranges, or None if the region does not hold these shapes. One that is not known yet is None."""
        pairs = [(own, given) for own, given in zip(self._shapes, shapes, strict=True) if given is not None]
        if any(len(own) != len(given) for own, given in pairs):
            return None
        found = {}
        for symbol, (index, axis, scale, offset) in self._sources.items():
            if (shape := shapes[index]) is not None:
                found[symbol] = (shape[axis] - offset) // scale
                if not symbol.low <= found[symbol] <= symbol.high:
                    return None

        def is_known(size: Size) -> bool:
            return isinstance(size, int) or all(symbol in found for symbol in size.symbols)

        axes = (axis for own, given in pairs for axis in zip(own, given, strict=True))
        if any(is_known(size) and evaluated(size, found.__getitem__) != number for size, number in axes):
            return None
        if any(is_known(check) and evaluated(check, found.__getitem__) < 0 for check in self._checks):
            return None
        return {each.name: found[symbol] for symbol, each in self.ranges.items() if symbol in found}


def _range_name(dim: str, scale: int) -> str:
    name = re.sub(r"\W+", "_", dim, flags=re.ASCII)
    return ("_" if name[0].isdigit() else "") + name + (f"_by_{scale}" if scale > 1 else "")
