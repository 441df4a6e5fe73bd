"""Finds Weft's fused ops in the plain ones into which exporters take them apart.

A pattern is shown each new value of one op, and may return a value with the same meaning to take its place. The plain
ops remain for any other reader.
"""

from collections.abc import Callable

from .._expression.value import Value
from .activations import gated_activation
from .attention import attention
from .norms import norm, norm_parameter
from .rows import bias_before_view, rows_in_source_order
from .softmax import shifted_log_softmax

_PATTERNS: dict[str, list[Callable[[Value], Value | None]]] = {
    "add": [norm_parameter, bias_before_view],
    "div": [norm],
    "matmul": [attention, rows_in_source_order],
    "mul": [gated_activation, norm, norm_parameter],
    "sub": [shifted_log_softmax],
}


def recognized(value: Value) -> Value:
    for pattern in _PATTERNS.get(value.op, []):
        if (better := pattern(value)) is not None:
            return better
    return value
