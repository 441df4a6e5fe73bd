"""Converts a graph of ATen ops to expressions, for the sizes of a region."""

import functools
import operator
from collections.abc import Mapping
from typing import Any

import torch
from torch import fx
from torch.fx.node import map_aggregate

import weft
from weft._expression.emit import evaluate
from weft._expression.folding import folded
from weft._expression.value import Value, broadcast, cast, constant, in_order, unbroadcast
from weft._expression.views import MAX_RANK
from weft._sizes import assume_same_shape
from weft._sizes.region import Region

from ._ops import Call, converter_of
from ._symbols import SCALARS, Sizes, Symbols, is_pointwise
from ._types import Traced, UnsupportedError, array_of, dtype_of, is_random
from ._updates import Rows
from ._whole import original_of

NUMBER_TYPES = {torch.SymInt: torch.int64, torch.SymFloat: torch.float64, torch.SymBool: torch.bool}
MUTATION = torch.ops.aten.copy_.default  # of an input, at the graph's end


class Lowering:
    """An op that is left to PyTorch has inputs for its results, so the ops after it are converted all the same."""

    def __init__(
        self, traced: Traced, device: torch.device, symbols: Symbols, region: Region, refused: Mapping[str, str]
    ) -> None:
        """`refused` has the reasons of the nodes, by name, whose expressions a graph did not take."""
        self.traced, self.device, self.symbols, self._region = traced, device, symbols, region
        self.sizes: Sizes = symbols.within(region)
        self.values: dict[fx.Node, Any] = {}  # a value, or a list for an op with several results
        self.left: dict[fx.Node, str] = {}  # with the reason
        self.sources: dict[Value, fx.Node] = {}  # of the inputs
        self.rows: dict[Value, Rows] = {}  # the results that differ from an input in a run of rows
        self.memo: dict[Any, Any] = {}  # for converters
        for node in traced.graph.nodes:
            if node.op == "output":
                continue
            if (
                node.op == "placeholder"
                or self.is_size(node)
                or (node.target is operator.getitem and node.args[0] in self.left)
            ):
                self._add_input(node)
                continue
            try:
                if node.name in refused:
                    raise UnsupportedError(refused[node.name])
                self.values[node] = self._converted(node)
            except (UnsupportedError, TypeError, ValueError, weft.Error) as error:
                if node.op != "get_attr":
                    self.left[node] = str(error)
                self._add_input(node)

    def is_size(self, node: fx.Node) -> bool:
        """Whether it is a number that follows from the sizes of a call."""
        value = node.meta.get("val")
        return node.op == "call_function" and isinstance(value, SCALARS) and self.symbols.are_known(value)

    def fold(self, value: Value) -> Value:
        if value.reads_input:
            return value
        core = unbroadcast(value)
        if core.op == "view" and core.operands[0].op == "constant" and not core.is_symbolic:  # It needs no graph.
            array = core.operands[0].options["array"].reshape(core.options["factors"])
            core = constant(array.transpose(core.options["order"]).reshape(core.shape))
        return broadcast(folded(core, (), self._region, lambda it: evaluate(it, {})), value.shape)

    def _add_input(self, node: fx.Node) -> None:
        try:
            self.values[node] = self._input(node)
            self.sources[self.values[node]] = node
        except UnsupportedError as error:
            self.values[node] = error

    def _input(self, node: fx.Node) -> Value:
        tensor = node.meta.get("val")
        if isinstance(tensor, SCALARS):
            return Value("input", (), dtype_of(NUMBER_TYPES[type(tensor)]), origin=node.name)
        self._check(tensor)
        if tensor.device != self.device and not (tensor.is_cpu and tensor.ndim == 0):
            raise UnsupportedError(f"it has a tensor on {tensor.device}")
        return Value("input", self.sizes.shape(tensor.shape), dtype_of(tensor.dtype), origin=node.name)

    @staticmethod
    def _check(tensor: Any) -> None:
        if not isinstance(tensor, torch.Tensor) or tensor.layout != torch.strided or tensor.is_nested:
            raise UnsupportedError("it has an operand or a result that is no strided tensor")
        if tensor.ndim > MAX_RANK:
            raise UnsupportedError(f"it has a tensor with more than {MAX_RANK} axes")
        dtype_of(tensor.dtype)

    def _operand(self, node: fx.Node, argument: Any) -> Any:
        if isinstance(argument, complex):
            raise UnsupportedError("it takes a complex number")
        if not isinstance(argument, fx.Node):
            return self.sizes.of(argument)
        if isinstance(number := argument.meta.get("val"), (*SCALARS, int, float)):
            is_input = is_pointwise(node) and isinstance(number, SCALARS) and not self.symbols.is_size(number)
            return self.values[argument] if is_input else self.sizes.of(number)
        if isinstance(value := self.values[argument], UnsupportedError):
            raise UnsupportedError(str(value))
        return value

    def _converted(self, node: fx.Node) -> Any:
        if node.op == "get_attr":
            stored = self.traced.constants[node.target]
            self._check(stored)
            return self._finished(constant(array_of(stored)), stored, node)
        if node.target is operator.getitem:
            return self._operand(node, node.args[0])[node.args[1]]
        converter = converter_of(original_of(node.target))
        if converter is None:
            raise UnsupportedError("it draws random numbers" if is_random(node.target) else "Weft has no such op")
        expected = node.meta.get("val")
        arguments, options = map_aggregate((node.args, node.kwargs), functools.partial(self._operand, node))
        result = converter(Call(node, original_of(node.target), self), *arguments, **options)
        if not isinstance(expected, list | tuple):
            return None if result is None else self._finished(result, expected, node)
        finished: list[Value | None] = [None] * len(expected)
        for index in {user.args[1] for user in node.users if user.target is operator.getitem and user.users}:
            if index >= len(result):
                raise UnsupportedError(f"Weft does not give its result {index}")
            finished[index] = self._finished(result[index], expected[index], node)
        return finished

    def _finished(self, value: Value, expected: torch.Tensor, node: fx.Node) -> Value:
        """With the type and the shape that PyTorch gives it."""
        self._check(expected)
        if expected.device != self.device and value.reads_input:
            raise UnsupportedError(f"its result is on {expected.device}")
        shape = self.sizes.shape(expected.shape)
        if not assume_same_shape(value.shape, shape):
            raise UnsupportedError(f"Weft's result would be {value}, and PyTorch's has the shape {list(shape)}")
        value = self.fold(cast(value, dtype_of(expected.dtype)))
        for each in in_order([value], is_new=True):
            each.origin = node.name
        return value
