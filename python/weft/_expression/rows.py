"""Lets a linear layer read its rows as they lie, and moves their transposition behind it.

`torch.nn.MultiheadAttention` swaps batch and length before each of its projections, and swaps them back afterwards.
Moved behind the layer and its bias, each swap meets the other and vanishes.
"""

from .math import matmul
from .value import Value, with_operands
from .views import aligned_parts, reshape, transpose, view


def matmul_in_source_order(x: Value, weight: Value) -> Value:
    product = matmul(x, weight)
    if x.op != "view" or weight.rank != 2 or (parts := aligned_parts(x)) is None:
        return product
    source, factors, (*row_groups, inner) = parts
    rows = [factor for group in row_groups for factor in group]
    natural = sorted(rows)
    is_merged = any(list(group) != list(range(group[0], group[0] + len(group))) for group in row_groups if group)
    if rows == natural or is_merged:  # Rows that interleave need a copy, which is mostly smaller before the layer.
        return product
    y = matmul(view(source, factors, natural + inner, (*(factors[each] for each in natural), x.shape[-1])), weight)
    return reshape(transpose(y, [*map(natural.index, rows), len(rows)]), product.shape)


def add_before_view(a: Value, b: Value) -> Value:
    """a + b. If one is a view of a product and the other has an entry for each column, the sum is viewed."""
    total = a + b
    for y, bias in (total.operands, total.operands[::-1]) if total.op == "add" else ():
        if not (isinstance(y, Value) and isinstance(bias, Value) and y.op == "view" and y.shape == total.shape):
            continue
        (product,) = y.operands
        if product.op != "matmul" or not (bias.size,) == bias.shape[-1:] == y.shape[-1:] == product.shape[-1:]:
            continue
        if (parts := aligned_parts(y)) is not None:
            _, factors, (*_, columns) = parts
            if columns == list(range(len(factors) - len(columns), len(factors))):
                return with_operands(y, product + reshape(bias, [bias.size]))
    return total
