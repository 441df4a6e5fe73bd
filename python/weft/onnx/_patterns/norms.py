"""Layer norm and RMS norm, and the scale and bias that follow them."""

from typing import Any

from .._expression.layers import layer_norm, rms_norm
from .._expression.value import Value, with_operands
from .._expression.views import with_rank
from .._types import is_float
from .matching import either_order, is_op, same, with_number


def _is_mean(value: Any) -> bool:
    return is_op(value, "reduce") and value.options["mode"] == "mean"


def _quotients(value: Value) -> list[tuple[Any, Any]]:
    """Each way to read the value as a quotient."""
    if value.op == "div":
        return [(value.operands[0], value.operands[1])]
    return [
        (a, b.operands[-1])
        for a, b in either_order(value)
        if is_op(b, "reciprocal") or (is_op(b, "div") and b.operands[0] == 1)
    ]


def norm(value: Value) -> Value | None:
    """d / sqrt(mean(d * d) + epsilon), where d is x, or x less its mean."""
    for d, root in _quotients(value) if is_float(value.dtype) else []:
        if not is_op(root, "sqrt") or not (shifted := with_number(root.operands[0], "add")):
            continue
        mean_square, epsilon = shifted
        if not _is_mean(mean_square) or not is_op(square := mean_square.operands[0], "mul") or epsilon < 0:
            continue
        if not all(same(factor, d) for factor in square.operands):
            continue
        axes = mean_square.options["axes"]
        if d.op == "sub" and _is_mean(mean := d.operands[1]):
            x = d.operands[0]
            if mean.options["axes"] == axes and same(mean.operands[0], x):
                return layer_norm(x, None, None, axes, epsilon)[0]
        return rms_norm(d, None, axes, epsilon)
    return None


def norm_parameter(value: Value) -> Value | None:
    port = 1 if value.op == "mul" else 2  # the scale's or the bias's
    for y, parameter in either_order(value):
        if not (is_op(y, "layernorm") or is_op(y, "rmsnorm")) or y.result != 0 or not isinstance(parameter, Value):
            continue
        is_free = port < len(y.operands) and all(each is None for each in y.operands[port:])
        normalised = tuple(size if axis in y.options["axes"] else 1 for axis, size in enumerate(y.shape))
        if is_free and (aligned := with_rank(parameter, y.rank)).shape == normalised:
            return with_operands(y, *y.operands[:port], aligned, *y.operands[port + 1 :])
    return None
