"""The tensors and sizes of a graph that is being described."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, SupportsIndex, TypeAlias

from weft import _data_type, _native
from weft._error import graph_error
from weft._frameworks import Array

if TYPE_CHECKING:
    from weft._builder import Builder


def _may_be_negative(formula: object) -> bool:
    if isinstance(formula, tuple):
        return formula[0] == "-" or any(map(_may_be_negative, formula[1:]))
    return isinstance(formula, int) and formula < 0


class Dim:
    """The size of an axis: a range, an axis of `Tensor.shape`, or `+`, `-`, `*` and `//` on those and on integers.

    Unlike a number, it follows the sizes with which the graph is called. A divisor is positive.
    """

    __slots__ = ("_builder", "_formula")

    def __init__(self, builder: Builder, formula: tuple[object, ...]) -> None:
        self._builder = builder
        self._formula = formula  # as python/src/arguments.cpp reads it

    @property
    def size(self) -> int:
        """As the graph was described, with each range at its largest."""
        self._builder._description.note(("size", self._formula))
        return self._builder._graph.size_of(self._formula)[0]

    @property
    def is_ranged(self) -> bool:
        return self._builder._graph.size_of(self._formula)[1]

    def __index__(self) -> int:
        if self.is_ranged:
            raise graph_error("a ranged dim is not one number: `size` is its largest")
        return self.size

    def __eq__(self, other: object) -> bool:
        if isinstance(other, Dim) and (self.is_ranged or other.is_ranged):
            return self._builder is other._builder and self._formula == other._formula
        if self.is_ranged:
            return False
        if isinstance(other, Dim) and other._builder is not self._builder:
            other = other.size
        if not isinstance(other, Dim) and not (isinstance(other, int) and 0 <= other < 1 << 48):
            return self.size == other
        difference = (self - other)._formula
        self._builder._description.note(("is zero", difference))
        return self._builder._graph.size_of(difference)[0] == 0

    def __bool__(self) -> bool:
        return self != 0

    def __hash__(self) -> int:
        return hash(self.size)

    def __repr__(self) -> str:
        size, is_ranged = self._builder._graph.size_of(self._formula)
        return f"Dim(up to {size})" if is_ranged else f"Dim({size})"

    def _combine(self, operation: str, left: Size, right: Size) -> Dim:
        sides = [side if isinstance(side, Dim) else operator.index(side) for side in (left, right)]
        dim = Dim(self._builder, (operation, *(self._builder._encode(side, "Dim", "a size") for side in sides)))
        self._builder._graph.size_of(dim._formula)  # raises here if it overflows or divides by 0
        return dim

    def _floor_divide(self, left: Size, right: Size) -> Dim:
        """The library's division truncates, so a dividend that may be negative is first raised by a multiple."""
        quotient = self._combine("/", left, right)
        if not _may_be_negative(quotient._formula):
            return quotient
        raised_by = self._combine("/", 1 << 60, right)
        return self._combine("/", raised_by * right + left, right) - raised_by

    def __add__(self, other: Size) -> Dim:
        return self._combine("+", self, other)

    def __radd__(self, other: Size) -> Dim:
        return self._combine("+", other, self)

    def __sub__(self, other: Size) -> Dim:
        return self._combine("-", self, other)

    def __rsub__(self, other: Size) -> Dim:
        return self._combine("-", other, self)

    def __mul__(self, other: Size) -> Dim:
        return self._combine("*", self, other)

    def __rmul__(self, other: Size) -> Dim:
        return self._combine("*", other, self)

    def __floordiv__(self, other: Size) -> Dim:
        return self._floor_divide(self, other)

    def __rfloordiv__(self, other: Size) -> Dim:
        return self._floor_divide(other, self)

    def __neg__(self) -> Dim:
        return self._combine("-", 0, self)


Size: TypeAlias = Dim | SupportsIndex
Shape: TypeAlias = Sequence[Size]


class Tensor:
    """An input of a graph, or an op's result. Each setter returns the tensor."""

    __slots__ = ("_builder", "_id")

    def __init__(self, builder: Builder, tensor_id: int) -> None:
        self._builder = builder
        self._id = tensor_id

    @property
    def _measured(self) -> _native.Tensor:
        """For what gives sizes away as numbers."""
        self._builder._description.note(("dims", self._id))
        return self._native

    @property
    def _native(self) -> _native.Tensor:
        return self._builder._graph.tensor(self._id)

    @property
    def name(self) -> str:
        """The name that was set, or else the port that yields it, as in "conv1::Y"."""
        return self._native.name

    @property
    def data_type(self) -> _data_type.data_type:
        return _data_type.data_type(self._native.data_type)

    @property
    def rank(self) -> int:
        return len(self._native.dims)

    @property
    def dims(self) -> tuple[int, ...]:
        """As the graph was described, with each range at its largest. So are `strides` and `size_in_bytes`.

        Ops that are added later may depend on these numbers, so a call that changes them is refused: see `shape`.
        """
        return tuple(self._measured.dims)

    @property
    def shape(self) -> tuple[Any, ...]:
        """A `Dim` for each axis, which follows the sizes of each call.

        In a `weft.function`, an axis that has no range is a plain number.
        """
        if not self._builder._is_resizable:
            axes = enumerate(itertools.zip_longest(self.dims, self._native.labels))
            return tuple(Dim(self._builder, ("axis", self._id, axis)) if label else dim for axis, (dim, label) in axes)
        self._builder._description.uses_dims = True
        return tuple(Dim(self._builder, ("axis", self._id, axis)) for axis in range(self.rank))

    @property
    def strides(self) -> tuple[int, ...]:
        """In elements."""
        return tuple(self._measured.strides)

    @property
    def alignment(self) -> int:
        return self._native.alignment

    @property
    def is_output(self) -> bool:
        return self._native.is_output

    @property
    def size_in_bytes(self) -> int:
        """From the first element to the end of the last."""
        return self._measured.size_in_bytes

    def set_output(self, is_output: bool = True) -> Tensor:
        """A call returns the outputs. Every other result is virtual."""
        return self._set("set_output", is_output)

    def set_name(self, name: str) -> Tensor:
        """Names it for dicts and messages."""
        return self._set("set_name", name)

    def set_data_type(self, data_type: DataType) -> Tensor:
        """On a result this forces a rounding, even if the tensor stays virtual."""
        return self._set("set_data_type", self._builder._encode(data_type, "set_data_type", "data_type"))

    def set_dim(self, dim: Shape) -> Tensor:
        """Picks the shape where the op allows several, as a strided `conv_dgrad` does."""
        return self._set("set_dim", dim)

    def set_stride(self, stride: Shape) -> Tensor:
        """Lays out an input or an output, in elements."""
        return self._set("set_stride", stride)

    def set_alignment(self, alignment: int) -> Tensor:
        """What a saved graph or plan may take for granted of the address, in bytes. A call finds out for itself."""
        return self._set("set_alignment", alignment)

    def _set(self, setter: str, value: object) -> Tensor:
        self._builder._add(setter, {"tensor": self, "value": value})
        return self

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Tensor) and self._builder is other._builder and self._id == other._id

    def __hash__(self) -> int:
        return hash(self._id)

    def __repr__(self) -> str:
        return f"<weft.Tensor {self.name} {self._native.type_and_dims}>"


# A `weft.data_type`, or a framework's dtype.
DataType: TypeAlias = Any
# An array stands for an input with its type, dims and strides.
TensorLike: TypeAlias = Tensor | Array
# A number is fixed in the plan.
Operand: TypeAlias = Tensor | Array | float | Dim
# An entry for each axis, or one for all.
Ints: TypeAlias = Size | Sequence[Size]
