"""Matrix products."""

from typing import Any

from torch import fx

from weft._expression.math import matmul, pad
from weft._expression.rows import add_before_view, matmul_in_source_order
from weft._expression.value import Value, broadcast
from weft._expression.views import reshape, take_range, transpose_matrices, view_parts

from .._types import UnsupportedError
from .attention import attention
from .pointwise import operand
from .registry import Call, aten, converts
from .scores import restated_weights, sink_attention
from .shapes import permuted

MOST_STEPS_FROM_SOFTMAX = 12  # views, casts and copies


def _unflattened(x: Value) -> Value:
    """The rows in the rank that they had, where the layers around a product of matrices can be fused with it."""
    source, _, order = view_parts(x)
    is_flattened = x.rank == 2 < source.rank and list(order) == sorted(order) and source.shape[-1] == x.shape[-1]
    return source if is_flattened else x


def _is_only_reader_of_softmax(node: fx.Node) -> bool:
    """Through the first operands of the ops between them."""
    for _ in range(MOST_STEPS_FROM_SOFTMAX):
        if not node.args or not isinstance(node := node.args[0], fx.Node) or len(node.users) > 1:
            return False
        if node.target is aten._softmax.default:
            return True
    return False


@converts("matmul", "mm", "bmm", "mv", "dot")
def product(call: Call, a: Value, b: Value) -> Value:
    if min(a.rank, b.rank) > 1 and a.shape[-1] == 1:  # an outer product, as of positions and frequencies
        return a * b
    if min(a.rank, b.rank) > 2 and _is_only_reader_of_softmax(call.node):
        if found := sink_attention(a):
            k = permuted(found.k, [0, 1, 3, 2])
            return attention(call, found.q, k, b, found.bias, scale=found.scale, sinks=found.sinks)
        a = restated_weights(a, a.shape) or a
    return reshape(matmul_in_source_order(_unflattened(a) if b.rank == 2 else a, b), call.shape)


@converts("linear")
def linear(call: Call, x: Value, weight: Value, bias: Value | None = None) -> Value:
    y = matmul_in_source_order(x, transpose_matrices(weight) if weight.rank > 1 else weight)
    return y if bias is None else add_before_view(y, operand(bias, y.dtype))


@converts("addmm", "baddbmm", "addmv")
def product_and_sum(call: Call, addend: Value, a: Value, b: Value, beta: Any = 1, alpha: Any = 1) -> Value:
    y = matmul(_unflattened(a) if addend.rank < 2 == b.rank else a, b) * operand(alpha, call.dtype)
    if beta != 0:  # Otherwise the addend may hold anything.
        y += operand(addend, call.dtype) * operand(beta, call.dtype)
    return broadcast(y, call.shape) if y.rank == len(call.shape) else reshape(y, call.shape)


@converts("_grouped_mm")
def grouped_product(
    call: Call, rows: Value, weight: Value, ends: Any = None, bias: Any = None, dtype: Any = None
) -> Value:
    if (rows.rank, weight.rank) != (2, 3) or bias is not None or call.dtype != rows.dtype:
        raise UnsupportedError("it is not a product of groups of rows and a matrix for each")
    counts = call.lowering.memo.get(("terms", ends)) or ends - take_range(pad(ends, [1], [0]), 0, 0, ends.size)
    return Value("grouped_matmul", call.shape, rows.dtype, (rows, weight, counts))
