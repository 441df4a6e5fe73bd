"""Activations that have attributes or need a formula, and the softmax family."""

import math

from weft._expression.math import arg_extreme, clamp, equal, log_softmax, positions, softmax
from weft._expression.value import Value, cast, pointwise, where
from weft._expression.views import along, axis_of, reshape

from .._magnitudes import keeps_rows
from .._node import Node, converts

WITH_ALPHA = {"Elu": "elu", "LeakyRelu": "relu", "Swish": "silu"}


@converts(*WITH_ALPHA)
def with_alpha(node: Node, x: Value) -> Value:
    return pointwise(WITH_ALPHA[node.op], x, alpha=node["alpha"])


@converts("Gelu")
def gelu(node: Node, x: Value) -> Value:
    return pointwise(node.choice("approximate", {"none": "gelu", "tanh": "gelu_approx_tanh"}), x)


@converts("Selu")
def selu(node: Node, x: Value) -> Value:
    return pointwise("elu", x, alpha=node["alpha"]) * float(node["gamma"])


@converts("Celu")
def celu(node: Node, x: Value) -> Value:
    alpha: float = node["alpha"]
    return pointwise("elu", x / alpha) * alpha


@converts("HardSigmoid")
def hard_sigmoid(node: Node, x: Value) -> Value:
    return clamp(x * node["alpha"] + node["beta"], 0, 1)


@converts("HardSwish")
def hard_swish(node: Node, x: Value) -> Value:
    return x * clamp(x * (1 / 6) + 0.5, 0, 1)


@converts("Mish")
def mish(node: Node, x: Value) -> Value:
    """ONNX's function computes in f64."""
    return x * pointwise("tanh", pointwise("softplus", x))


@converts("PRelu")
def prelu(node: Node, x: Value, slope: Value) -> Value:
    if node.version < 7 and slope.rank == 1 and x.rank > 1:
        slope = along(slope, 1, x.rank)
    return where(x < 0, x * slope, x)


@converts("ThresholdedRelu")
def thresholded_relu(node: Node, x: Value) -> Value:
    return where(x > node["alpha"], x, 0)


@converts("Shrink")
def shrink(node: Node, x: Value) -> Value:
    return where(x < -node["lambd"], x + node["bias"], where(x > node["lambd"], x - node["bias"], 0))


@converts("Softsign")
def softsign(node: Node, x: Value) -> Value:
    return x / (abs(x) + 1)


def _log_softmax(x: Value, axis: int) -> Value:
    return log_softmax(x, [axis])


def _hardmax(x: Value, axis: int) -> Value:
    return cast(equal(positions(x.shape[axis], axis, x.rank), arg_extreme("argmax", x, axis)), x.dtype)


OVER_AN_AXIS = {"Hardmax": _hardmax, "LogSoftmax": _log_softmax, "Softmax": softmax}


@converts(*OVER_AN_AXIS)
def over_an_axis(node: Node, x: Value) -> Value:
    axis = axis_of(node["axis"], x.rank)
    rows = x
    if node.version < 13:  # It is over all axes from that one on.
        rows = reshape(x, [*x.shape[:axis], math.prod(x.shape[axis:])])
    if rows.rank == 2 and axis == 1 and rows.op == "view" and keeps_rows(rows) and rows.operands[0].rank > 2:
        # ONNX's version converter flattens the scores of attention so, which would hide it from the planner.
        (rows,) = rows.operands
        axis = rows.rank - 1
    return reshape(OVER_AN_AXIS[node.op](rows, axis), x.shape)
