"""What is computed while importing: constants, symbolic sizes, and the values that decide a shape or a branch."""

from collections.abc import Callable, Sequence
from contextlib import suppress

import numpy as np

from weft._expression.emit import evaluate
from weft._expression.folding import folded
from weft._expression.size_folding import NotSizesError, SizeFolder
from weft._expression.value import Value, in_order
from weft._sizes import Size, fixed
from weft._sizes.region import Region

from ._errors import UnsupportedError
from ._types import Array

LARGEST_DECIDER = 64  # elements of an input that may decide a shape


class Folder:
    """`read` gives the elements of an input, and is asked only about those that decide a shape."""

    def __init__(self, region: Region, read: Callable[[Value], Array]) -> None:
        self._region, self._read = region, read

    def known(self, value: Value) -> Array:
        """The elements. The graph then holds only for those."""
        if value.is_symbolic:
            array: Array = np.array(fixed(self.sizes(value)), value.dtype).reshape(value.shape)
            return array
        return evaluate(value, {source: self._read(source) for source in _deciders_of(value)})

    def sizes(self, value: Value) -> list[Size]:
        """The elements as whole numbers, which may be symbolic."""
        if not value.is_symbolic:
            return [int(each) for each in self.known(value).flat]
        _deciders_of(value)
        with suppress(NotSizesError):
            return list(SizeFolder(self.known).elements(value).flat)
        # The reference can compute it, once the sizes are numbers.
        sizes = (size for each in in_order([value]) for size in each.own_symbolic_sizes())
        self._region.pin({symbol for size in sizes for symbol in size.symbols})

    def folded(self, result: Value, inputs: Sequence[Value | None]) -> Value:
        """A node's result in its simplest form. That narrows no region."""
        return folded(result, inputs, self._region, self.known)


def _deciders_of(value: Value) -> list[Value]:
    sources = [each for each in in_order([value]) if each.op == "input"] if value.reads_input else []
    for source in sources:
        if source.rank > 1 or source.size > LARGEST_DECIDER:
            raise UnsupportedError(f'a shape or branch that depends on the data of the input "{source.origin}"')
    return sources
