"""A tensor, as the op that yields it."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

import numpy as np

from weft._sizes import Shape, Size, Symbolic, assume_same_shape, broadcast_shapes

from .types import BOOL, Array, DType, is_float

Number: TypeAlias = int | float

_PREDICATES = ("cmp_", "logical_")
_NEUTRAL = {"add": 0, "mul": 1, "logical_and": True, "logical_or": False}  # on either side
LARGEST_SEARCHED = 1 << 16  # Larger constants are weights, and are not searched for a pattern.


@dataclass(eq=False, repr=False)
class Value:
    """`op` is a method of `weft.Graph`, or "input", "constant", "view", "broadcast" or "sequence".

    What would be a constant for fixed shapes may also be "sizes", which lists its elements, a "ramp" or "ones".
    """

    op: str
    shape: Shape
    dtype: DType
    operands: tuple[Any, ...] = ()  # values, numbers, and None for one that is left out
    options: Mapping[str, Any] = field(default_factory=dict)
    result: int | None = None  # which one, of an op that returns several
    origin: str = ""  # the name of the ONNX node, initialiser or input
    reads_input: bool = field(init=False)
    is_symbolic: bool = field(init=False)  # whether it depends on a symbolic size

    def __post_init__(self) -> None:
        sources = list(self.dependencies())
        self.reads_input = self.op == "input" or any(each.reads_input for each in sources)
        self.is_symbolic = any(each.is_symbolic for each in sources) or bool(self.own_symbolic_sizes())

    def own_symbolic_sizes(self) -> list[Symbolic]:
        groups = (self.shape, *self.operands, *self.options.values())
        items = (item for group in groups for item in (group if isinstance(group, tuple) else (group,)))
        return [item for item in items if isinstance(item, Symbolic)]

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Size:
        return math.prod(self.shape)

    def dependencies(self) -> Iterator[Value]:
        return (each for each in (*self.operands, *self.options.values()) if isinstance(each, Value))

    def __repr__(self) -> str:
        return f"{self.dtype}{list(self.shape)}"

    def __add__(self, other: Operand) -> Value:
        return pointwise("add", self, other)

    def __radd__(self, other: Number | Symbolic) -> Value:
        return pointwise("add", self, other)

    def __sub__(self, other: Operand) -> Value:
        return pointwise("sub", self, other)

    def __rsub__(self, other: Number | Symbolic) -> Value:
        return pointwise("sub", other, self)

    def __mul__(self, other: Operand) -> Value:
        return pointwise("mul", self, other)

    def __rmul__(self, other: Number | Symbolic) -> Value:
        return pointwise("mul", self, other)

    def __truediv__(self, other: Operand) -> Value:
        return pointwise("div", self, other)

    def __rtruediv__(self, other: Number | Symbolic) -> Value:
        return pointwise("div", other, self)

    def __neg__(self) -> Value:
        return pointwise("neg", self)

    def __abs__(self) -> Value:
        return pointwise("abs", self)

    def __lt__(self, other: Operand) -> Value:
        return pointwise("cmp_lt", self, other)

    def __le__(self, other: Operand) -> Value:
        return pointwise("cmp_le", self, other)

    def __gt__(self, other: Operand) -> Value:
        return pointwise("cmp_gt", self, other)

    def __ge__(self, other: Operand) -> Value:
        return pointwise("cmp_ge", self, other)

    def __and__(self, other: Value) -> Value:
        return pointwise("logical_and", self, other)

    def __or__(self, other: Value) -> Value:
        return pointwise("logical_or", self, other)

    def __invert__(self) -> Value:
        return pointwise("logical_not", self)


Operand: TypeAlias = Value | Number | Symbolic


def in_order(roots: Sequence[Value], is_new: bool = False) -> list[Value]:
    """The roots and all that they depend on, dependencies first. With `is_new`, only those that have no origin yet."""
    ordered: dict[Value, None] = {}
    stack = [(root, False) for root in reversed(roots)]
    while stack:
        value, is_ready = stack.pop()
        if is_ready:
            ordered[value] = None
        elif value not in ordered and not (is_new and value.origin):
            stack.append((value, True))
            stack.extend((each, False) for each in reversed([*value.dependencies()]))
    return list(ordered)


def results(op: str, kinds: Sequence[tuple[Shape, DType]], operands: tuple[Any, ...], **options: Any) -> list[Value]:
    """The results of an op that returns several, with these shapes and types."""
    return [Value(op, shape, dtype, operands, options, index) for index, (shape, dtype) in enumerate(kinds)]


def constant(data: Any, dtype: DType | None = None) -> Value:
    """Row-major, since a saved graph declares the strides that its saved weights must have."""
    array: Array = np.asarray(data, dtype, order="C")
    return Value("constant", array.shape, array.dtype, options={"array": array})


def from_sizes(sizes: Sequence[Size], shape: Shape, dtype: DType) -> Value:
    if any(isinstance(each, Symbolic) for each in sizes):
        return Value("sizes", shape, dtype, options={"sizes": tuple(sizes)})
    return constant(np.array(sizes, dtype).reshape(shape))


def number_in(value: Operand | None) -> Number | None:
    """The number that fills a constant, if one does."""
    if not isinstance(value, Value):
        return None if isinstance(value, Symbolic) else value
    value = unbroadcast(value)
    if value.op != "constant" or not 0 < value.size <= LARGEST_SEARCHED:
        return None
    array = value.options["array"]
    first = array.flat[0]
    if value.size > 1 and array.tobytes() != first.tobytes() * array.size:  # 0.0 is not -0.0
        return None
    return float(first) if is_float(value.dtype) else int(first)


def broadcast(value: Value, shape: Sequence[Size]) -> Value:
    shape = tuple(shape)
    if not assume_same_shape(broadcast_shapes(shape, value.shape), shape):
        raise ValueError(f"{value} does not broadcast to {list(shape)}")
    return value if value.shape == shape else Value("broadcast", shape, value.dtype, (unbroadcast(value),))


def unbroadcast(value: Value) -> Value:
    source: Value = value.operands[0] if value.op == "broadcast" else value
    return source


def full(shape: Sequence[Size], number: Number, dtype: DType) -> Value:
    return broadcast(constant(number, dtype), shape)


def common_type(*operands: Operand | None) -> DType:
    tensors = [each for each in operands if isinstance(each, Value)]
    if any(each.dtype != tensors[0].dtype for each in tensors):
        raise ValueError(f"the types of {' and '.join(map(str, tensors))} differ")
    return tensors[0].dtype


def pointwise(mode: str, *operands: Operand, **options: float) -> Value:
    dtype = common_type(*operands)
    shape = _common_shape(operands)
    if mode in _NEUTRAL:
        for kept, other in (operands, operands[::-1]):
            if isinstance(kept, Value) and number_in(other) == _NEUTRAL[mode]:
                return broadcast(kept, shape)
    simple = [_simplest(each, dtype) for each in operands]
    if not any(isinstance(each, Value) for each in simple):
        simple[0] = constant(simple[0], dtype)
    result_type = BOOL if mode.startswith(_PREDICATES) else dtype
    return broadcast(Value(mode, _common_shape(simple), result_type, tuple(simple), options), shape)


def where(mask: Value, a: Operand, b: Operand, dtype: DType | None = None) -> Value:
    """`dtype` is needed if both choices are numbers."""
    dtype = common_type(a, b) if dtype is None else dtype
    shape = _common_shape((mask, a, b))
    if (always := number_in(mask)) is not None:
        chosen = _as_tensor_or_number(a if always else b, dtype)
        return broadcast(chosen if isinstance(chosen, Value) else constant(chosen, dtype), shape)
    simple = (_simplest(a, dtype), _simplest(b, dtype), unbroadcast(mask))
    return broadcast(Value("binary_select", _common_shape(simple), dtype, simple), shape)


def cast(value: Value, dtype: DType) -> Value:
    if value.dtype == dtype:
        return value
    source = unbroadcast(value)
    return broadcast(Value("cast", source.shape, dtype, (source,)), value.shape)


def with_operands(value: Value, *operands: Any) -> Value:
    return replace(value, operands=operands, origin="")


def _common_shape(operands: Sequence[Operand]) -> Shape:
    return broadcast_shapes((), *dict.fromkeys(each.shape for each in operands if isinstance(each, Value)))


def _as_tensor_or_number(operand: Operand, dtype: DType) -> Value | Number:
    return from_sizes([operand], (), dtype) if isinstance(operand, Symbolic) else operand


def _simplest(operand: Operand, dtype: DType) -> Value | Number:
    """Pointwise ops broadcast by themselves, and a number costs a kernel no load."""
    if not isinstance(operand, Value):
        return _as_tensor_or_number(operand, dtype)
    number = number_in(operand) if operand.dtype != BOOL else None
    return unbroadcast(operand) if number is None else number
