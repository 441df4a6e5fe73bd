"""Functions of one attention score, written with Python's operators. docs/flex-attention.md has their rules."""

from __future__ import annotations

import numbers
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, NoReturn, TypeAlias

from weft import _data_type
from weft._error import graph_error
from weft._generated.enums import pointwise_mode
from weft._tensor import DataType, Tensor, TensorLike

# PyTorch's names for the modes that it spells otherwise, and for the operators that are no single mode.
_MODES = {"maximum": "max", "minimum": "min", "clamp_min": "max", "clamp_max": "min", "negative": "neg"}
_MODES |= {"eq": "cmp_eq", "ne": "cmp_neq", "gt": "cmp_gt", "ge": "cmp_ge", "lt": "cmp_lt", "le": "cmp_le"}
_MODES |= {"and": "logical_and", "or": "logical_or", "bitwise_and": "logical_and", "bitwise_or": "logical_or"}
_OPERATORS = {"div": "truediv", "truediv": "truediv", "floor_divide": "floordiv", "floordiv": "floordiv"}
_OPERATORS |= {"remainder": "mod", "mod": "mod"}


def _binary(mode: str, reflected: bool = False) -> Callable[[ScoreValue, Any], ScoreValue]:
    return lambda a, b: ScoreValue.apply(mode, b, a) if reflected else ScoreValue.apply(mode, a, b)


def _remainder(a: Any, b: Any) -> ScoreValue:
    """With the sign of b, as in Python."""
    rest = ScoreValue.apply("mod", a, b)
    return ScoreValue.where((rest != 0) & ((rest < 0) != (b < 0)), rest + b, rest)


def _from_start(index: Any, size: int) -> Any:
    """A negative index counts from the end, as in PyTorch."""
    if isinstance(index, numbers.Integral):
        return int(index) + size * (int(index) < 0)
    if hasattr(index, "shape"):
        index = ScoreValue.load(index)
    if not isinstance(index, ScoreValue) or isinstance(index._statement, int):  # No position is negative.
        return index
    return ScoreValue.where(index < 0, index + size, index)


class ScoreValue:
    """One element inside a `score_mod` or a `mask_mod`.

    It has the arithmetic and comparison operators, and `&`, `|` and `~` for bools. PyTorch's functions for the
    pointwise modes take it too, and a PyTorch tensor that is indexed with it gives a `load`.
    """

    __slots__ = ("_operands", "_statement")
    __array_ufunc__ = None  # so that a NumPy scalar on the left defers to it

    def __init__(self, statement: Statement | int, operands: Sequence[Any] = ()) -> None:
        self._statement = statement  # an argument has its position here
        self._operands = [it if isinstance(it, ScoreValue | numbers.Real) else ScoreValue.load(it) for it in operands]

    @staticmethod
    def apply(mode: pointwise_mode | str, *operands: Any, alpha: float | None = None) -> ScoreValue:
        """Any pointwise op, as in `ScoreValue.apply("tanh", score)`."""
        return ScoreValue(Statement(str(mode), alpha=alpha), operands)

    @staticmethod
    def load(table: TensorLike, *indices: ScoreValue | int) -> ScoreValue:
        """An element of a tensor of the attention's graph. Each axis takes an integer, and clamps it."""
        return ScoreValue(Statement("load", table=table), indices)

    @staticmethod
    def where(condition: ScoreValue, a: ScoreValue | float, b: ScoreValue | float) -> ScoreValue:
        return ScoreValue.apply("binary_select", a, b, condition)

    def cast(self, data_type: DataType) -> ScoreValue:
        return ScoreValue(Statement("identity", data_type=_data_type.data_type.of(data_type).value), [self])

    def new_zeros(self, _size: Sequence[int] = (), dtype: DataType = "i32") -> ScoreValue:
        """With `new_ones`, what PyTorch's `or_masks` and `and_masks` start from."""
        return ScoreValue.apply("cmp_lt", self, self).cast(dtype)

    def new_ones(self, _size: Sequence[int] = (), dtype: DataType = "i32") -> ScoreValue:
        return (~self.new_zeros(dtype="bool")).cast(dtype)

    __add__, __radd__ = _binary("add"), _binary("add", True)
    __sub__, __rsub__ = _binary("sub"), _binary("sub", True)
    __mul__, __rmul__ = _binary("mul"), _binary("mul", True)
    __pow__, __rpow__ = _binary("pow"), _binary("pow", True)
    __and__ = __rand__ = _binary("logical_and")
    __or__ = __ror__ = _binary("logical_or")
    __lt__, __le__, __gt__, __ge__ = _binary("cmp_lt"), _binary("cmp_le"), _binary("cmp_gt"), _binary("cmp_ge")

    def __eq__(self, other: object) -> ScoreValue:  # type: ignore[override]
        return ScoreValue.apply("cmp_eq", self, other)

    def __ne__(self, other: object) -> ScoreValue:  # type: ignore[override]
        return ScoreValue.apply("cmp_neq", self, other)

    __hash__ = None  # type: ignore[assignment]

    def __truediv__(self, other: Any) -> ScoreValue:
        return ScoreValue.apply("div", self * 1.0, other)

    def __rtruediv__(self, other: Any) -> ScoreValue:
        return ScoreValue.apply("div", other, self * 1.0)

    def __mod__(self, other: Any) -> ScoreValue:
        return _remainder(self, other)

    def __rmod__(self, other: Any) -> ScoreValue:
        return _remainder(other, self)

    def __floordiv__(self, other: Any) -> ScoreValue:
        return ScoreValue.apply("round", ScoreValue.apply("div", self - self % other, other))

    def __rfloordiv__(self, other: Any) -> ScoreValue:
        return ScoreValue.apply("round", ScoreValue.apply("div", other - other % self, self))

    def __neg__(self) -> ScoreValue:
        return ScoreValue.apply("neg", self)

    def __abs__(self) -> ScoreValue:
        return ScoreValue.apply("abs", self)

    def __invert__(self) -> ScoreValue:
        return ScoreValue.apply("logical_not", self)

    def __bool__(self) -> NoReturn:
        raise graph_error("a score function cannot branch on its values: use &, |, ~ and ScoreValue.where")

    @classmethod
    def __torch_function__(
        cls, function: Any, _types: object, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        name = function.__name__.strip("_")
        if name == "getitem":
            indices = args[1] if isinstance(args[1], tuple) else (args[1],)
            if len(indices) == args[0].ndim:  # or else `load` refuses them
                indices = tuple(map(_from_start, indices, args[0].shape))
            return cls.load(args[0], *indices)
        if all(value is None or value is False for value in (kwargs or {}).values()):
            if name == "where":
                return cls.where(*args)
            if name in _OPERATORS:
                left = args[0] if isinstance(args[0], cls) else cls.load(args[0])
                return getattr(left, f"__{_OPERATORS[name]}__")(args[1])
            if (mode := _MODES.get(name, name)) in list(pointwise_mode):
                return cls.apply(mode, *args)
        raise graph_error(f"a score function cannot call {function.__name__} with these arguments")


class Statement(NamedTuple):
    """As python/src/score_function.cpp reads it. An operand is a number, or the place of a value in a list of one."""

    op: str
    table: Any = None
    alpha: float | None = None
    data_type: str | None = None
    operands: Sequence[object] = ()


class Statements(list[Statement]):
    """A traced function."""

    def with_tables(self, replace: Callable[[Any], object]) -> Statements:
        return Statements(it._replace(table=replace(it.table)) if it.op == "load" else it for it in self)


# Takes the score, the batch entry, the head, the query and the key.
ScoreMod: TypeAlias = Callable[[Any, Any, Any, Any, Any], Any]
# Takes the last four of those.
MaskMod: TypeAlias = Callable[[Any, Any, Any, Any], Any]

_ARGUMENTS = [ScoreValue(position) for position in range(5)]


def trace(function: ScoreMod | MaskMod | Statements | None, option: str) -> Statements | None:
    """The statements of a "score_mod" or a "mask_mod". Their values follow the five arguments."""
    if function is None or isinstance(function, Statements):
        return function
    if not callable(function):
        raise graph_error(f"{option} must be a function, not {type(function).__name__}")
    result = function(*_ARGUMENTS[option == "mask_mod" :])
    if not isinstance(result, ScoreValue):
        raise graph_error(f"{option} must return a value that depends on its arguments, not {type(result).__name__}")
    statements = Statements()
    places: dict[int, int] = {}  # by a value's `id`

    def place_of(value: ScoreValue) -> int:
        if isinstance(value._statement, int):
            return value._statement
        if id(value) not in places:
            operands = tuple((place_of(it),) if isinstance(it, ScoreValue) else it for it in value._operands)
            places[id(value)] = len(_ARGUMENTS) + len(statements)
            statements.append(value._statement._replace(operands=operands))
        return places[id(value)]

    place_of(ScoreValue.apply("identity", result) if isinstance(result._statement, int) else result)
    return statements


def interval_mask(starts: TensorLike, ends: TensorLike) -> MaskMod:
    """The `mask_mod` with which a query sees the keys from each of its `starts` up to the matching one of its `ends`.

    Both are integers [batch, heads, queries, intervals]. The heads are q's. The first two axes may be 1, or be
    left out.
    """
    dims, other = (tuple(it._native.dims if isinstance(it, Tensor) else it.shape) for it in (starts, ends))
    if dims != other or not 2 <= len(dims) <= 4 or not 0 < dims[-1] <= 21:
        raise graph_error(f"interval_mask: {dims} and {other} must both be [batch, heads, queries, 1 to 21 intervals]")

    def is_seen(batch: ScoreValue, head: ScoreValue, query: ScoreValue, key: ScoreValue) -> ScoreValue | None:
        seen = None
        for interval in range(dims[-1]):
            place = (batch, head, query, interval)[-len(dims) :]
            is_inside = (key >= ScoreValue.load(starts, *place)) & (key < ScoreValue.load(ends, *place))
            seen = is_inside if seen is None else seen | is_inside
        return seen

    return is_seen
