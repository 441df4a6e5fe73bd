"""Lets a linear layer read its rows as they lie, and moves their transposition behind it.

`torch.nn.MultiheadAttention` swaps batch and length before each of its projections, and swaps them back afterwards.
Moved behind the layer and its bias, each swap meets the other and vanishes.
"""

from .._expression.math import matmul
from .._expression.value import Value, with_operands
from .._expression.views import aligned_parts, reshape, transpose, view
from .matching import either_order, is_op


def rows_in_source_order(product: Value) -> Value | None:
    x, weight = product.operands
    if x.op != "view" or weight.rank != 2 or (parts := aligned_parts(x)) is None:
        return None
    source, factors, (*row_groups, inner) = parts
    rows = [factor for group in row_groups for factor in group]
    natural = sorted(rows)
    if rows == natural:
        return None
    y = matmul(view(source, factors, natural + inner, (*(factors[each] for each in natural), x.shape[-1])), weight)
    return reshape(transpose(y, [*map(natural.index, rows), len(rows)]), product.shape)


def bias_before_view(total: Value) -> Value | None:
    for y, bias in either_order(total):
        if not (is_op(y, "view") and is_op(product := y.operands[0], "matmul") and isinstance(bias, Value)):
            continue
        if y.shape != total.shape or not (bias.size,) == bias.shape[-1:] == y.shape[-1:] == product.shape[-1:]:
            continue
        if (parts := aligned_parts(y)) is not None:
            _, factors, (*_, columns) = parts
            if columns == list(range(len(factors) - len(columns), len(factors))):
                return with_operands(y, product + reshape(bias, [bias.size]))
    return None
