"""Numbers that decide a shape or a branch, and that only a run can find, such as the count of a `NonZero`.

A size becomes a symbol, so that one graph serves all its values. Anything else holds only for the value that was found.
"""

import re
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from weft._expression.value import Value, cast
from weft._expression.views import reshape
from weft._sizes import Size
from weft._sizes.region import TYPICAL_SIZE, Region

from ._errors import LimitError
from ._types import I64, Array

LONGEST_MEASURED = 64  # elements

Found: TypeAlias = Mapping[Hashable, list[Any]]  # by the key of a measurement


@dataclass(frozen=True)
class Measurement:
    key: Hashable  # the same in each import that takes the same branches
    node: str
    value: Value  # a vector
    shape_index: int | None = None  # among the region's shapes, if its elements are symbols
    expected: list[Any] | None = None  # else its elements, if they are known


class UnmeasuredError(Exception):
    """The import cannot go on before a run has made its last measurement."""


class Measurer:
    """With `has_symbols` sizes are symbolic. With `may_guess` a typical size stands in for one that is not found."""

    def __init__(self, region: Region, found: Found, has_symbols: bool, may_guess: bool) -> None:
        self._region, self._found, self._has_symbols, self._may_guess = region, found, has_symbols, may_guess
        self._indices: dict[Hashable, int] = {}
        self.restart()

    def restart(self) -> None:
        self.made: list[Measurement] = []
        self._alike: dict[Hashable, list[Size]] = {}

    def elements(self, key: Hashable, node: str, value: Value) -> Array:
        self.made.append(Measurement(key, node, _vector(node, value), expected=self._found.get(key)))
        if key not in self._found:
            raise UnmeasuredError
        return np.array(self._found[key], value.dtype).reshape(value.shape)

    def sizes(self, key: Hashable, node: str, value: Value, high: int | None, identity: Hashable) -> list[Size]:
        """None is above `high`. Measurements with one `identity` are known to be equal."""
        if identity in self._alike and key not in self._indices:
            return self._alike[identity]
        vector = _vector(node, cast(value, I64))
        if not (self._has_symbols and (self._may_guess or key in self._found)):
            return self._alike.setdefault(identity, self.elements(key, node, vector).tolist())
        if key not in self._indices:
            guess = [TYPICAL_SIZE if high is None else min(TYPICAL_SIZE, high)] * int(vector.size)
            name = re.split(r"[/.]", node)[-1] or "size"
            self._indices[key] = self._region.declare(name, self._found.get(key, guess), high)
        self.made.append(Measurement(key, node, vector, self._indices[key]))
        return self._alike.setdefault(identity, list(self._region.shapes[self._indices[key]][1:]))


def _vector(node: str, value: Value) -> Value:
    if value.size > LONGEST_MEASURED:
        raise LimitError(f'more than {LONGEST_MEASURED} computed numbers that decide what "{node}" does')
    return reshape(value, [int(value.size)])
