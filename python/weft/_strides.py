"""Strides as numbers, and as formulas that follow a tensor's ranged axes."""

import itertools
from collections.abc import Sequence
from typing import TypeAlias

from weft import _native

# A number, or a `Dim` as python/src/arguments.cpp reads it.
Formula: TypeAlias = int | tuple[object, ...]


def dense_strides(dims: Sequence[int], order: Sequence[int]) -> list[int]:
    """`order` has the axes from the outermost to the innermost."""
    strides, stride = [0] * len(dims), 1
    for axis in reversed(order):
        strides[axis] = stride
        stride *= max(dims[axis], 1)
    return strides


def same_strides(dims: Sequence[int], a: Sequence[int], b: Sequence[int]) -> bool:
    """The stride of a size-1 dim means nothing, nor does any stride of an empty tensor."""
    return 0 in dims or all(dim == 1 or x == y for dim, x, y in zip(dims, a, b, strict=True))


def is_row_major(dims: Sequence[int], strides: Sequence[int]) -> bool:
    return same_strides(dims, strides, dense_strides(dims, range(len(dims))))


def strides_at(sized: _native.Sized, graph: _native.Graph, tensor_id: int) -> list[int]:
    """A graph keeps no formula for the stride of a size-1 dim, but frameworks show it, and Dynamo recompiles for it.

    So one that spans another axis at the largest sizes does at these too.
    """
    largest, dims, strides = graph.tensor(tensor_id), sized.dims(tensor_id), sized.strides(tensor_id)
    axes = list(zip(largest.dims, largest.strides, dims, strides, strict=True))
    spans = {most * step: max(dim, 1) * stride for most, step, dim, stride in axes if most > 1}
    return [spans.get(step, stride) if most == 1 else stride for most, step, _, stride in axes]


def times(a: Formula, b: Formula) -> Formula:
    if isinstance(a, int) and isinstance(b, int):
        return a * b
    return b if a == 1 else a if b == 1 else ("*", a, b)


def _extents(graph: _native.Graph, tensor_id: int) -> list[Formula]:
    tensor = graph.tensor(tensor_id)
    axes = enumerate(itertools.zip_longest(tensor.dims, tensor.labels))
    return [("axis", tensor_id, axis) if label else max(dim, 1) for axis, (dim, label) in axes]


def dense_formulas(graph: _native.Graph, tensor_id: int, order: Sequence[int]) -> list[Formula]:
    """`dense_strides` at all sizes of a tensor."""
    extents = _extents(graph, tensor_id)
    formulas: list[Formula] = [0] * len(extents)
    formula: Formula = 1
    for axis in reversed(order):
        formulas[axis], formula = formula, times(formula, extents[axis])
    return formulas


def _order_of(view: _native.View) -> list[int]:
    """Axes that do not move through memory go where row-major or channels-last has them, if the others fit that."""
    dims, strides, axes = view.dims, view.strides, [*range(len(view.dims))]
    moving = [axis for axis in axes if dims[axis] > 1 and strides[axis] > 0 and 0 not in dims]
    falling = sorted(moving, key=lambda axis: -strides[axis])
    for order in (axes, [*axes[:1], *axes[2:], *axes[1:2]]):
        if [axis for axis in order if axis in moving] == falling:
            return order
    return [falling.pop(0) if axis in moving else axis for axis in axes]


def guessed_formulas(
    graph: _native.Graph, tensor_id: int, view: _native.View, *, gaps_grow: bool
) -> tuple[tuple[Formula, ...], bool]:
    """An array's strides as they may be at all sizes of its tensor, and whether they leave gaps.

    One array does not show whether the stride after a gap stays, as in `cache[:, :length]`, or is a multiple of the
    dense one, as in `x[::2]`. `gaps_grow` takes the second.
    """
    dims, strides, extents = view.dims, view.strides, _extents(graph, tensor_id)
    formulas: list[Formula] = [0] * len(dims)
    formula: Formula = 1
    dense, has_gaps = 1, False
    for axis in reversed(_order_of(view)):
        stride = strides[axis] if dims[axis] > 1 and 0 not in dims else dense
        if stride == 0:
            continue
        if stride != dense:
            has_gaps = True
            formula = times(formula, stride // dense) if gaps_grow and stride % dense == 0 else stride
        formulas[axis], formula, dense = formula, times(formula, extents[axis]), stride * max(dims[axis], 1)
    return tuple(formulas), has_gaps
