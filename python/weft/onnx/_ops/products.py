"""Matrix products."""

import functools
import math
import string

from weft._expression.math import gather, matmul, reduce
from weft._expression.rows import add_before_view, matmul_in_source_order
from weft._expression.value import Value, broadcast, cast, common_type, full, results
from weft._expression.views import reshape, take_range, transpose, transpose_matrices
from weft._sizes import assume_same_shape

from .._node import Node, converts
from .._types import I32

Term = tuple[Value, list[str]]  # a tensor, and a label for each of its axes


@converts("MatMul")
def matmul_op(node: Node, a: Value, b: Value) -> Value:
    return matmul_in_source_order(a, b)


@converts("Gemm")
def gemm(node: Node, a: Value, b: Value, c: Value | None = None) -> Value:
    alpha, beta = float(node["alpha"]), float(node["beta"])
    a = transpose_matrices(a) if node["transA"] and a.rank > 1 else a
    b = transpose_matrices(b) if node["transB"] else b
    product = matmul_in_source_order(a, b) * alpha
    return product if c is None or beta == 0 else add_before_view(product, broadcast(c * beta, product.shape))


@converts("GroupedMatMul")
def grouped_matmul(node: Node, x: Value, weights: Value, choices: Value, bias: Value | None = None) -> Value:
    weights = transpose_matrices(weights) if node["transB"] else weights
    (groups, inner, width), dtype = weights.shape, common_type(x, weights)
    if choices.rank != 2 or not assume_same_shape(x.shape, (choices.shape[0], inner)):
        raise ValueError("the input, the weights and the indices do not fit each other")
    if choices.size == 0:
        return full((*choices.shape, width), 0, dtype)
    kinds = [(shape, I32) for shape in ((groups,), (choices.size,), (choices.size,), choices.shape)]
    counts, tokens, _, inverse = results("sort_by_expert", kinds, (choices, int(groups)))
    rows = Value("grouped_matmul", (choices.size, width), dtype, (gather(x, tokens, 0), weights, counts))
    y = gather(rows, inverse, 0)
    return y if bias is None else y + gather(bias, choices, 0)


def _labels(subscripts: str, rank: int) -> list[str]:
    """The axes of an ellipsis are numbered from its end, as broadcasting aligns them."""
    before, ellipsis, after = subscripts.partition("...")
    count = rank - len(before) - len(after)
    if count < 0 or (count > 0 and not ellipsis) or not set(before + after) <= set(string.ascii_letters):
        raise ValueError(f'the subscripts "{subscripts}" do not fit rank {rank}')
    return [*before, *map(str, reversed(range(count))), *after]


def _arranged(term: Term, labels: list[str]) -> Value:
    return transpose(term[0], [term[1].index(label) for label in labels])


def _diagonals(term: Term) -> Term:
    value, labels = term
    for label in sorted(set(labels)):
        while labels.count(label) > 1:
            first = labels.index(label)
            second = labels.index(label, first + 1)
            size, others = int(value.shape[first]), [axis for axis in range(value.rank) if axis not in (first, second)]
            squares = reshape(transpose(value, [*others, first, second]), [*(value.shape[i] for i in others), size**2])
            value, labels = take_range(squares, -1, 0, size**2, size + 1), [*(labels[i] for i in others), label]
    return value, labels


def _summed(term: Term, kept: set[str]) -> Term:
    value, labels = term
    axes = [axis for axis, label in enumerate(labels) if label not in kept]
    return reduce("sum", value, axes, keep_dims=False) if axes else value, [label for label in labels if label in kept]


def _contracted(left: Term, right: Term, kept: set[str]) -> Term:
    left, right = _summed(left, kept | set(right[1])), _summed(right, kept | set(left[1]))
    sizes = dict(zip(left[1], left[0].shape, strict=True))
    sizes |= {label: size for label, size in zip(right[1], right[0].shape, strict=True) if sizes.get(label, 1) == 1}
    batch = [label for label in left[1] if label in right[1] and label in kept]
    inner = [label for label in left[1] if label not in kept]
    rows, columns = (
        [label for label in one[1] if label not in other[1]] for one, other in ((left, right), (right, left))
    )

    def matrices(term: Term, *groups: list[str]) -> Value:
        labels = functools.reduce(list.__add__, groups, batch)
        whole = broadcast(_arranged(term, labels), [sizes[label] for label in labels])
        return reshape(
            whole, [*whole.shape[: len(batch)], *(math.prod(map(sizes.__getitem__, each)) for each in groups)]
        )

    product = cast(matmul(matrices(left, rows, inner), matrices(right, inner, columns)), left[0].dtype)
    labels = batch + rows + columns
    return reshape(product, [sizes[label] for label in labels]), labels


@converts("Einsum")
def einsum(node: Node, *operands: Value) -> Value:
    """Contracts the operands from left to right."""
    inputs, arrow, output = node["equation"].replace(" ", "").partition("->")
    terms = [(each, _labels(text, each.rank)) for each, text in zip(operands, inputs.split(","), strict=True)]
    every = [label for _, labels in terms for label in labels]
    if not arrow:
        output = "..." + "".join(sorted(label for label in every if label.isalpha() and every.count(label) == 1))
    ellipsis = len({label for label in every if label.isdigit()}) if "..." in output else 0
    wanted = _labels(output, len(output.replace("...", "")) + ellipsis)

    result, *rest = map(_diagonals, terms)
    while rest:
        term, *rest = rest
        result = _contracted(result, term, {*wanted, *(label for _, labels in rest for label in labels)})
    return _arranged(_summed(result, set(wanted)), wanted)
