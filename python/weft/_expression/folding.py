"""Computes what reads no input while a model is converted: small constants, sizes and ramps."""

from collections.abc import Callable, Sequence
from contextlib import suppress

from weft._sizes.region import Region, UndecidedError

from .ramps import simplified
from .size_folding import NotSizesError, SizeFolder
from .types import Array
from .value import Value, broadcast, constant, from_sizes, number_in, unbroadcast

LARGEST_FOLD = 1 << 16  # Larger results of constants are left to the plan, which computes them once, on the GPU.


def folded(result: Value, inputs: Sequence[Value | None], region: Region, known: Callable[[Value], Array]) -> Value:
    """A node's result in its simplest form. `known` gives the elements of a value that depends on no symbolic size."""
    if result.reads_input or result.op == "sequence":
        return result
    if not result.is_symbolic:
        is_from_literals = all(each is None or unbroadcast(each).op == "constant" for each in inputs)
        return _as_constant(result, known) if is_from_literals else result
    with suppress(NotSizesError, UndecidedError), region.unchanged():
        return from_sizes(list(SizeFolder(known).elements(result).flat), result.shape, result.dtype)
    core = unbroadcast(result)
    if core.op in ("slice", "view") and number_in(core.operands[0]) is not None:
        core = constant(unbroadcast(core.operands[0]).options["array"].flat[0], core.dtype)
    return broadcast(simplified(core) if core.is_symbolic else _as_constant(core, known), result.shape)


def _as_constant(value: Value, known: Callable[[Value], Array]) -> Value:
    # A folded `dequantize` would hide narrow weights from the kernels that read them.
    is_quantized = (value.operands[0] if value.op == "view" else value).op in ("block_dequantize", "dequantize")
    is_kept = unbroadcast(value).op == "constant" or is_quantized or value.size > LARGEST_FOLD
    return value if is_kept else constant(known(value))
