"""Sequences of tensors inside a model. They exist only while importing."""

from collections.abc import Iterable

from weft._expression.value import Value, constant
from weft._expression.views import axis_of, concat, split, squeeze, stack

from .._node import Node, converts
from .._types import F32, I64


def _sequence(items: Iterable[Value]) -> Value:
    return Value("sequence", (), F32, tuple(items))


def _position(node: Node, position: Value, sequence: Value, past_the_end: int = 0) -> int:
    index, length = node.integer(position), len(sequence.operands)
    if not -length <= index < length + past_the_end:
        raise ValueError(f"position {index} is outside a sequence of {length}")
    return index + length if index < 0 else index


@converts("SequenceConstruct", "SequenceEmpty")
def construct(node: Node, *items: Value) -> Value:
    return _sequence(items)


@converts("SequenceAt")
def item_at(node: Node, sequence: Value, position: Value) -> Value:
    item: Value = sequence.operands[_position(node, position, sequence)]
    return item


@converts("SequenceLength")
def length_of(node: Node, sequence: Value) -> Value:
    return constant(len(sequence.operands), I64)


@converts("SequenceInsert")
def insert(node: Node, sequence: Value, item: Value, position: Value | None = None) -> Value:
    items = list(sequence.operands)
    items.insert(len(items) if position is None else _position(node, position, sequence, past_the_end=1), item)
    return _sequence(items)


@converts("SequenceErase")
def erase(node: Node, sequence: Value, position: Value | None = None) -> Value:
    items = list(sequence.operands)
    del items[-1 if position is None else _position(node, position, sequence)]
    return _sequence(items)


@converts("SplitToSequence")
def split_to_sequence(node: Node, x: Value, sizes: Value | None = None) -> Value:
    axis = axis_of(node["axis"], x.rank)
    if sizes is not None and sizes.rank == 1:
        return _sequence(split(x, axis, node.sizes(sizes)))
    most = 1 if sizes is None else node.integer(sizes)
    parts = split(x, axis, [min(most, x.shape[axis] - start) for start in range(0, x.shape[axis], most)])
    return _sequence(parts if sizes is not None or node["keepdims"] else (squeeze(part, axis) for part in parts))


@converts("ConcatFromSequence")
def concat_from_sequence(node: Node, sequence: Value) -> Value:
    return (stack if node["new_axis"] else concat)(sequence.operands, node["axis"])
