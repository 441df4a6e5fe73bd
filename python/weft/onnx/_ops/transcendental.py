"""Transcendental functions that Weft has no op for."""

from weft._expression.math import widened
from weft._expression.transcendental import FORMULAS
from weft._expression.value import Value, cast

from .._node import Node, converts


@converts(*FORMULAS)
def by_formula(node: Node, x: Value) -> Value:
    return cast(FORMULAS[node.op](widened(x)), x.dtype)
