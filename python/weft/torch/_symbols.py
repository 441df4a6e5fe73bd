"""Dynamo's symbolic integers, as the sizes of a region."""

import functools
import math
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import sympy
import torch
from torch import fx
from torch.fx.experimental.symbolic_shapes import free_symbols
from torch.utils._sympy import functions

from weft._sizes import Shape, Size, Symbolic, assume_at_most, assume_equal, is_always_at_most, quotient
from weft._sizes.polynomial import size_of
from weft._sizes.region import Region, RestartError

from ._types import UnsupportedError

SCALARS = (torch.SymInt, torch.SymFloat, torch.SymBool)

Numbers = tuple[int, ...]  # one for each symbol


def _larger(a: Size, b: Size) -> Size:
    return a if is_always_at_most(b, a) else b if b >= a else a


def _quotient(dividend: Size, divisor: Size) -> Size:
    """Dynamo may know that two symbols are equal only from a guard, and so divide one by the other."""
    if isinstance(dividend, Symbolic) and isinstance(divisor, Symbolic) and quotient(dividend, divisor) is None:
        for below in (each for each in divisor.symbols if each not in dividend.symbols):
            if above := next((each for each in dividend.symbols if each.example == below.example), None):
                assume_equal(size_of(above), size_of(below))
                raise RestartError
    return dividend // divisor


_OPERATIONS: dict[type, Callable[[Size, Size], Size]] = {
    sympy.Add: operator.add,
    sympy.Mul: operator.mul,
    functions.FloorDiv: _quotient,
    functions.Mod: operator.mod,
    functions.PythonMod: operator.mod,
    functions.Max: _larger,
    functions.Min: lambda a, b: a + b - _larger(a, b),
}
_OPERATIONS |= {functions.CleanDiv: _quotient, sympy.Max: _larger, sympy.Min: _OPERATIONS[functions.Min]}


class Symbols:
    """Those that a call's arguments decide, and that decide a shape or a position. Any other is just a number."""

    def __init__(self, graph: fx.Graph) -> None:
        self._readers: dict[sympy.Symbol, Callable[[Sequence[Any]], int]] = {}
        self._bounds: dict[sympy.Symbol, Any] = {}
        self._leading: set[sympy.Symbol] = set()
        inputs = {node: node.meta.get("val") for node in graph.find_nodes(op="placeholder")}
        in_shapes = free_symbols([each.shape for each in inputs.values() if isinstance(each, torch.Tensor)])
        for position, (node, value) in enumerate(inputs.items()):
            if isinstance(value, torch.SymInt) and (value.node.expr in in_shapes or _is_structural(node)):
                self._add(value, operator.itemgetter(position))
            elif isinstance(value, torch.Tensor) and not value.is_nested:
                for axis, size in enumerate(value.shape):
                    self._add(size, functools.partial(_size_of_axis, position, axis), axis == 0)

    def _add(self, size: Any, reader: Callable[[Sequence[Any]], int], is_leading: bool = False) -> None:
        if isinstance(size, torch.SymInt) and isinstance(symbol := size.node.expr, sympy.Symbol):
            self._readers.setdefault(symbol, reader)
            self._bounds[symbol] = size.node.shape_env.var_to_range[symbol]
            if is_leading:
                self._leading.add(symbol)

    def read(self, arguments: Sequence[Any]) -> Numbers:
        return tuple([reader(arguments) for reader in self._readers.values()])

    def are_known(self, scalar: Any) -> bool:
        return bool(scalar.node.expr.free_symbols <= self._readers.keys())

    def is_size(self, scalar: Any) -> bool:
        """Whether a plan for ranges can compute it. Any other is passed to each run, if its op takes a tensor."""
        return self.are_known(scalar) and (isinstance(scalar, torch.SymInt) or not scalar.node.expr.free_symbols)

    def evaluate(self, scalar: Any, numbers: Numbers) -> Any:
        return _at(scalar, dict(zip(self._readers, numbers, strict=True)))

    def as_shapes(self, numbers: Iterable[Any]) -> tuple[tuple[Any, ...], ...]:
        """A region takes inputs, and lets one's first axis reach less far than the others. So each symbol is one."""
        return tuple((it,) if key in self._leading else (1, it) for key, it in zip(self._readers, numbers, strict=True))

    def region_around(self, numbers: Numbers) -> Region:
        dims = (str(symbol) if number > 0 else number for symbol, number in zip(self._readers, numbers, strict=True))
        return Region(self.as_shapes(dims), {}, self.as_shapes(numbers))

    def region_at(self, numbers: Numbers) -> Region:
        return Region(self.as_shapes(numbers), {}, self.as_shapes(numbers))

    def within(self, region: Region) -> "Sizes":
        """It narrows the region to what Dynamo lets through."""
        sizes = {symbol: shape[-1] for symbol, shape in zip(self._readers, region.shapes, strict=True)}
        for symbol, size in sizes.items():
            low, high = self._bounds[symbol].lower, self._bounds[symbol].upper
            if isinstance(low, sympy.Integer):
                assume_at_most(int(low), size)
            if isinstance(high, sympy.Integer):
                assume_at_most(size, int(high))
        return Sizes(sizes)


def is_pointwise(node: fx.Node) -> bool:
    """Whether its numbers could as well be tensors."""
    return (
        torch.Tag.pointwise in getattr(node.target, "tags", ()) or node.target is torch.ops.aten.scalar_tensor.default
    )


def _is_structural(number: fx.Node) -> bool:
    return any(
        _is_structural(user) if isinstance(user.meta.get("val"), SCALARS) else not is_pointwise(user)
        for user in number.users
    )


def _size_of_axis(position: int, axis: int, arguments: Sequence[Any]) -> int:
    size: int = arguments[position].shape[axis]
    return size


def _at(scalar: Any, numbers: Mapping[sympy.Symbol, int]) -> Any:
    return scalar.node.pytype(scalar.node.expr.xreplace({key: sympy.Integer(it) for key, it in numbers.items()}))


class Sizes:
    """What is no polynomial becomes a number, which leaves the region one size of its symbols."""

    def __init__(self, symbols: Mapping[sympy.Symbol, Size]) -> None:
        self._symbols = symbols
        self._known: dict[sympy.Expr, Size] = dict(symbols)

    def of(self, scalar: Any) -> Any:
        """For a number, symbolic or not."""
        if not isinstance(scalar, SCALARS):
            return scalar
        expression = scalar.node.expr
        if expression in self._known:
            return self._known[expression]
        if not expression.free_symbols <= self._symbols.keys():
            raise UnsupportedError("it takes a size or a number that is known only when it runs")
        if isinstance(scalar, torch.SymInt):
            return self._converted(expression)
        return _at(scalar, {symbol: int(self._symbols[symbol]) for symbol in expression.free_symbols})

    def shape(self, sizes: Iterable[Any]) -> Shape:
        return tuple([size if type(size) is int else self.of(size) for size in sizes])

    def _converted(self, expression: sympy.Expr) -> Size:
        if expression not in self._known:
            self._known[expression] = self._computed(expression)
        return self._known[expression]

    def _computed(self, expression: sympy.Expr) -> Size:
        if expression.is_Integer:
            return int(expression)
        if type(expression) in _OPERATIONS and all(each.is_integer for each in expression.args):
            return functools.reduce(_OPERATIONS[type(expression)], map(self._converted, expression.args))
        if expression.is_Pow and expression.exp.is_Integer and expression.exp > 0:
            return math.prod([self._converted(expression.base)] * int(expression.exp))
        numbers = {symbol: sympy.Integer(int(self._symbols[symbol])) for symbol in expression.free_symbols}
        return int(expression.xreplace(numbers))
