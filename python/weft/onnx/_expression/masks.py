"""Constant causal masks as comparisons of indices, since Weft plans a graph without reading its constants."""

import functools
from collections.abc import Sequence

import numpy as np

from .._types import BOOL, F64, I32, is_float
from .emit import evaluate
from .value import Value, constant, in_order, where


def _indices(shape: tuple[int, int], axis: int) -> Value:
    return Value("gen_index", shape, I32, (constant(np.zeros(shape, bool)),), {"axis": axis})


def _as_indices(mask: Value) -> Value:
    """The mask or bias by index arithmetic, if it only tells the keys after each query from the others. Else itself."""
    queries, keys = mask.shape[-2:]
    array = evaluate(mask, {})
    seen, hidden = array.flat[0], array[(0,) * (mask.rank - 1)][-1]
    if seen == hidden or (mask.dtype != BOOL and not (seen == 0 and hidden < 0)):
        return mask
    for past in dict.fromkeys((0, keys - queries)):
        if (array == np.where(np.tri(queries, keys, past, bool), seen, hidden)).all():
            row, column = _indices((queries, 1), 0) + past, _indices((1, keys), 1)
            if mask.dtype == BOOL:
                return column <= row if seen else column > row
            return where(column <= row, 0.0, float(hidden.astype(F64)), mask.dtype)
    return mask


def spell_out_causal_masks(outputs: Sequence[Value]) -> None:
    """Changes, in place, the sums and selections that apply such a mask to what depends on an input."""
    varying: set[Value] = set()
    as_indices = functools.cache(_as_indices)
    for value in in_order(outputs):
        sources = [each for each in value.dependencies() if each in varying]
        if value.op == "input" or sources:
            varying.add(value)
        if value.op not in ("add", "binary_select") or all(each.shape != value.shape for each in sources):
            continue
        operands = list(value.operands)
        for port in (0, 1) if value.op == "add" else (2,):
            mask = operands[port]
            if not isinstance(mask, Value) or mask in varying or not (mask.dtype == BOOL or is_float(mask.dtype)):
                continue
            if mask.rank >= 2 and mask.size > 0 and min(mask.shape[-2:]) > 1:
                operands[port] = as_indices(mask)
                for each in in_order([operands[port]], is_new=True):
                    each.origin = f"{value.origin}.causal"
        value.operands = tuple(operands)
