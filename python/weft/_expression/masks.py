"""Causal masks that read no input as comparisons of indices, since Weft plans a graph without reading its constants."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from weft._sizes import Size

from .emit import evaluate
from .lowering import indices
from .ramps import excess_of
from .types import BOOL, F64, is_float
from .value import Value, constant, in_order, unbroadcast, where
from .views import view_parts

# Exporters build a mask from a comparison of positions with these.
_ELEMENTWISE = {"add", "binary_select", "cast", "cmp_eq", "cmp_neq", "logical_and", "logical_not", "mul", "sub"}
_DEEPEST = 12


@dataclass(frozen=True)
class _Causal:
    """A tensor that only tells the keys up to `past` after each query from the later ones."""

    past: Size
    pair: Value  # the element for a key that is seen, and that for one that is hidden


def _of_constant(mask: Value) -> _Causal | None:
    queries, keys = mask.shape[-2:]
    if mask.size == 0 or queries == 1 or keys == 1:
        return None
    array = evaluate(mask, {})
    seen, hidden = array.flat[0], array[(0,) * (mask.rank - 1)][-1]
    for past in dict.fromkeys((0, keys - queries)):
        if seen != hidden and (array == np.where(np.tri(queries, keys, past, bool), seen, hidden)).all():
            return _Causal(past, constant([seen, hidden], mask.dtype))
    return None


def _of_comparison(mask: Value) -> _Causal | None:
    excess = excess_of(mask)
    if excess is None or any(step != 0 for step in excess.steps[:-2]):
        return None
    if excess.steps[-2:] == (1, -1):
        return _Causal(excess.offset, constant([True, False]))
    return _Causal(-excess.offset - 1, constant([False, True])) if excess.steps[-2:] == (-1, 1) else None


def _of_elementwise(mask: Value, depth: int) -> _Causal | None:
    pasts, operands = set(), []
    for operand in mask.operands:
        if not isinstance(operand, Value):
            operands.append(operand)
        elif operand.op == "constant" and operand.size == 1:
            operands.append(constant(operand.options["array"].ravel()))
        elif operand.shape[-2:] == mask.shape[-2:] and (causal := _causal(operand, depth)):
            operands.append(causal.pair)
            pasts.add(causal.past)
        else:
            return None
    return _Causal(pasts.pop(), replace(mask, shape=(2,), operands=tuple(operands))) if len(pasts) == 1 else None


def _causal(mask: Value, depth: int = _DEEPEST) -> _Causal | None:
    if mask.rank < 2 or depth == 0:
        return None
    if not mask.is_symbolic:
        return _of_constant(mask)
    if mask.op in _ELEMENTWISE:
        return _of_elementwise(mask, depth - 1)
    if mask.op == "slice" and mask.options["step"] == 1 and (causal := _causal(mask.operands[0], depth - 1)):
        _, axis, start, _ = mask.operands
        return replace(causal, past=causal.past + {mask.rank - 2: start, mask.rank - 1: -start}.get(axis, 0))
    if mask.op in ("broadcast", "view"):
        source, _, order = view_parts(mask)
        source = unbroadcast(mask) if mask.op == "broadcast" else source
        is_same_matrix = source.shape[-2:] == mask.shape[-2:] and list(order) == sorted(order)
        return _causal(source, depth - 1) if is_same_matrix else None
    return _of_comparison(mask)


def causal_form(mask: Value) -> tuple[Size, Any, Any] | None:
    """How many keys after its own position a query sees, and the elements for a seen key and for a hidden one."""
    if (causal := _causal(mask)) is None:
        return None
    seen, hidden = evaluate(causal.pair, {})
    return causal.past, seen, hidden


def _as_indices(mask: Value) -> Value:
    """The mask or bias by index arithmetic, if its diagonal starts or ends in a corner. Else itself."""
    if (form := causal_form(mask)) is None:
        return mask
    (past, seen, hidden), (queries, keys) = form, mask.shape[-2:]
    if past not in (0, keys - queries) or seen == hidden:
        return mask
    row, column = indices((queries, 1), 0) + past, indices((1, keys), 1)
    if mask.dtype == BOOL:
        return column <= row if seen else column > row
    return where(column <= row, 0.0, float(hidden.astype(F64)), mask.dtype) if seen == 0 and hidden < 0 else mask


def spell_out_causal_masks(outputs: Sequence[Value]) -> None:
    """Changes, in place, the sums and selections that apply such a mask to what depends on an input."""
    as_indices = functools.cache(_as_indices)
    for value in in_order(outputs):
        if value.op not in ("add", "binary_select"):
            continue
        if not any(each.reads_input and each.shape == value.shape for each in value.dependencies()):
            continue
        operands = list(value.operands)
        for port in (0, 1) if value.op == "add" else (2,):
            mask = operands[port]
            if isinstance(mask, Value) and not mask.reads_input and (mask.dtype == BOOL or is_float(mask.dtype)):
                operands[port] = as_indices(mask)
                for each in in_order([operands[port]], is_new=True):
                    each.origin = f"{value.origin}.causal"
        value.operands = tuple(operands)
