"""Log-softmax, whose plain formula loses the logarithm of a probability that is close to 1."""

from typing import Any

from .._expression.math import log_softmax
from .._expression.value import Value
from .matching import is_op


def _is_reduction(item: Any, mode: str) -> bool:
    return is_op(item, "reduce") and item.options["mode"] == mode


def shifted_log_softmax(difference: Value) -> Value | None:
    """s - log(sum(exp(s))), where s is x - max(x)."""
    shifted, logarithm = difference.operands
    if not (is_op(shifted, "sub") and is_op(logarithm, "log")):
        return None
    (x, largest), (total,) = shifted.operands, logarithm.operands
    if not (_is_reduction(largest, "max") and _is_reduction(total, "sum")):
        return None
    (terms,), axes = total.operands, total.options["axes"]
    fits = is_op(terms, "exp") and terms.operands[0] is shifted and largest.operands[0] is x
    return log_softmax(x, axes) if fits and largest.options["axes"] == axes else None
