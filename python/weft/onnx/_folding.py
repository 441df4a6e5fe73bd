"""What is computed while importing: constants, symbolic sizes, and the values that decide a shape or a branch."""

from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from contextlib import contextmanager, suppress

import numpy as np

from weft._expression.folding import folded
from weft._expression.size_folding import NotSizesError, SizeFolder
from weft._expression.value import Value, in_order
from weft._sizes import Size, fixed
from weft._sizes.region import Region

from ._emulation import evaluated
from ._measuring import Measurer
from ._types import Array

LARGEST_DECIDER = 64  # elements of an input that may decide a shape


class Folder:
    """`read` gives the elements of one of the `inputs`, and is asked only about small ones that decide a shape."""

    def __init__(
        self, region: Region, inputs: Collection[Value], read: Callable[[Value], Array], measurer: Measurer
    ) -> None:
        self._region, self._inputs, self._read, self._measurer = region, inputs, read, measurer
        self.node_count = 0  # of those whose conversion has begun
        self._nodes: list[tuple[str, Sequence[Value | None]]] = []  # those being converted, the innermost last

    @contextmanager
    def converting(self, name: str, inputs: Sequence[Value | None]) -> Iterator[None]:
        self.node_count += 1
        self._nodes.append((name, inputs))
        try:
            yield
        finally:
            self._nodes.pop()

    def is_known(self, value: Value) -> bool:
        return self._deciders_of(value) is not None

    def known(self, value: Value) -> Array:
        """The elements. The graph then holds only for those."""
        if (deciders := self._deciders_of(value)) is None:
            return self._measurer.elements(self._key_of(value), self._nodes[-1][0], value)
        if value.is_symbolic:
            array: Array = np.array(fixed(self.sizes(value)), value.dtype).reshape(value.shape)
            return array
        return evaluated(value, {source: self._read(source) for source in deciders})

    def sizes(self, value: Value, key: Hashable = None) -> list[Size]:
        """The elements as whole numbers, which may be symbolic."""
        if self._deciders_of(value) is None:
            key = key or self._key_of(value)
            if value.op == "concat" and value.rank == 1:
                return [size for index, part in enumerate(value.operands) for size in self.sizes(part, (key, index))]
            if value.op == "view" and value.size == 1:
                return self.sizes(value.operands[0], key)
            return self._measurer.sizes(key, self._nodes[-1][0], value, None, value)
        if not value.is_symbolic:
            return [int(each) for each in self.known(value).flat]
        with suppress(NotSizesError):
            return list(SizeFolder(self.known).elements(value).flat)
        # The reference can compute it, once the sizes are numbers.
        sizes = (size for each in in_order([value]) for size in each.own_symbolic_sizes())
        self._region.pin({symbol for size in sizes for symbol in size.symbols})

    def count(self, value: Value, most: Size | None, identity: Hashable) -> Size:
        """A size that a node computes from data. Unlike one of `sizes`, it never reads an input on the host."""
        if not (value.reads_input or value.is_symbolic):
            return int(evaluated(value, {}).item())
        high = most if isinstance(most, int) else None
        return self._measurer.sizes((self._key_of(value), "count"), self._nodes[-1][0], value, high, identity)[0]

    def folded(self, result: Value, inputs: Sequence[Value | None]) -> Value:
        """A node's result in its simplest form. That narrows no region."""
        return folded(result, inputs, self._region, self.known)

    def _key_of(self, value: Value) -> Hashable:
        _, inputs = self._nodes[-1]
        return self.node_count, len(self._nodes), inputs.index(value) if value in inputs else None

    def _deciders_of(self, value: Value) -> list[Value] | None:
        """The inputs that it reads. None if one of them is data, so that only a run can find the value."""
        sources = [each for each in in_order([value]) if each.op == "input"] if value.reads_input else []
        if any(each.rank > 1 or each not in self._inputs for each in sources):
            return None
        return None if any(each.size > LARGEST_DECIDER for each in sources) else sources
