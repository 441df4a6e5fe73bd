"""Branches and loops. A Weft graph has neither, so a branch is chosen and a loop is unrolled while importing."""

from collections.abc import Sequence

from weft._expression.value import Value, constant
from weft._expression.views import axis_of, stack, take

from .._node import Node, converts
from .._types import I64

MAX_ITERATIONS = 10_000


@converts("If")
def branch(node: Node, condition: Value) -> list[Value]:
    return node.scope.call(node["then_branch" if node.integer(condition) else "else_branch"], [])


def _by_output(node: Node, iterations: list[list[Value]], count: int) -> list[Sequence[Value]]:
    if count > 0 and not iterations:
        raise node.limit("no iteration, which leaves the shapes of its outputs unknown")
    return list(zip(*iterations, strict=True))


@converts("Loop")
def loop(node: Node, limit: Value | None = None, condition: Value | None = None, *initial: Value) -> list[Value]:
    count = None if limit is None else node.integer(limit)
    goes_on, states = condition or constant(True), list(initial)
    iterations: list[list[Value]] = []
    while (count is None or len(iterations) < count) and (condition is None or node.integer(goes_on)):
        if len(iterations) == MAX_ITERATIONS:
            raise node.limit(f"more than {MAX_ITERATIONS} iterations")
        arguments = [constant(len(iterations), I64), constant(True), *states]
        goes_on, *outputs = node.scope.call(node["body"], arguments)
        states = outputs[: len(states)]
        iterations.append(outputs[len(states) :])
    return [*states, *(stack(each, 0) for each in _by_output(node, iterations, len(node.outputs) - len(states)))]


def _scan(node: Node, operands: Sequence[Value]) -> list[Value]:
    count = node["num_scan_inputs"]
    states, inputs = list(operands[:-count]), operands[-count:]
    axes = [axis_of(axis, x.rank) for axis, x in zip(node.get("scan_input_axes", [0] * count), inputs, strict=True)]
    reversals = node.get("scan_input_directions") or node.get("directions", [0] * count)
    length = int(inputs[0].shape[axes[0]])
    if length > MAX_ITERATIONS:
        raise node.limit(f"more than {MAX_ITERATIONS} iterations")

    iterations = []
    for time in range(length):
        sources = zip(inputs, axes, reversals, strict=True)
        elements = [take(x, axis, length - 1 - time if is_reversed else time) for x, axis, is_reversed in sources]
        outputs = node.scope.call(node["body"], [*states, *elements])
        states = outputs[: len(states)]
        iterations.append(outputs[len(states) :])

    columns = _by_output(node, iterations, len(node.outputs) - len(states))
    axes, reversals = (node.get(f"scan_output_{name}", [0] * len(columns)) for name in ("axes", "directions"))
    targets = zip(columns, axes, reversals, strict=True)
    return [*states, *(stack(each[::-1] if is_reversed else each, axis) for each, axis, is_reversed in targets)]


@converts("Scan")
def scan(node: Node, *operands: Value) -> list[Value]:
    if node.version >= 9:
        return _scan(node, operands)
    # In opset 8 every operand has a batch axis.
    lengths, *batched = operands
    if lengths is not None:
        raise node.refusal("sequence_lens")
    entries = [_scan(node, [take(each, 0, entry) for each in batched]) for entry in range(batched[0].shape[0])]
    return [stack(each, 0) for each in zip(*entries, strict=True)]
