"""What is computed while importing: constants, symbolic sizes, and the values that decide a shape or a branch."""

from collections.abc import Callable, Sequence
from contextlib import suppress

import numpy as np

from weft._expression.emit import evaluate
from weft._expression.ramps import simplified
from weft._expression.size_folding import NotSizesError, SizeFolder
from weft._expression.value import Value, broadcast, constant, from_sizes, in_order, number_in, unbroadcast
from weft._sizes import Size, fixed
from weft._sizes.region import Region, UndecidedError

from ._errors import UnsupportedError
from ._types import Array

LARGEST_DECIDER = 64  # elements of an input that may decide a shape
LARGEST_FOLD = 1 << 16  # Larger results of constants are left to the plan, which computes them once, on the GPU.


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
        if result.reads_input or result.op == "sequence":
            return result
        if not result.is_symbolic:
            is_from_literals = all(each is None or unbroadcast(each).op == "constant" for each in inputs)
            return _as_constant(result) if is_from_literals else result
        with suppress(NotSizesError, UndecidedError), self._region.unchanged():
            return from_sizes(list(SizeFolder(self.known).elements(result).flat), result.shape, result.dtype)
        core = unbroadcast(result)
        if core.op in ("slice", "view") and number_in(core.operands[0]) is not None:
            core = constant(unbroadcast(core.operands[0]).options["array"].flat[0], core.dtype)
        return broadcast(simplified(core) if core.is_symbolic else _as_constant(core), result.shape)


def _deciders_of(value: Value) -> list[Value]:
    sources = [each for each in in_order([value]) if each.op == "input"] if value.reads_input else []
    for source in sources:
        if source.rank > 1 or source.size > LARGEST_DECIDER:
            raise UnsupportedError(f'a shape or branch that depends on the data of the input "{source.origin}"')
    return sources


def _as_constant(value: Value) -> Value:
    # A folded `dequantize` would hide 8-bit weights from the kernels that read them.
    is_kept = unbroadcast(value).op == "constant" or value.op == "dequantize" or value.size > LARGEST_FOLD
    return value if is_kept else constant(evaluate(value, {}))
