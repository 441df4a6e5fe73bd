"""Products of complex numbers, as rotary embeddings use them, in real arithmetic. Weft has no complex types."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import fx
from torch._dispatch.python import enable_python_dispatcher
from torch.fx.node import map_arg

from ._recording import erase_unused

aten = torch.ops.aten

# They apply to the real and the imaginary parts alike. Their tensors are their first argument.
_MOVES = {aten.alias, aten.cat, aten.clone, aten.detach, aten.expand, aten.index, aten.permute, aten.select, aten.slice}
_MOVES |= {aten.squeeze, aten.transpose, aten.unsqueeze, aten.view, aten._unsafe_view}


class _Parts(NamedTuple):
    real: Any
    imaginary: Any  # None for a real number or tensor


def _tensor_of(argument: Any) -> Any:
    return argument.meta.get("val") if isinstance(argument, fx.Node) else argument


def _is_complex(argument: Any) -> bool:
    return isinstance(tensor := _tensor_of(argument), torch.Tensor) and tensor.is_complex()


class _Splitter:
    """It adds its nodes at the graph's point of insertion."""

    def __init__(self, graph: fx.Graph) -> None:
        self._graph = graph
        self.parts_of = functools.cache(self._parts_of)

    def add(self, op: Any, *arguments: Any, **options: Any) -> fx.Node:
        node = self._graph.create_node("call_function", op)
        node.args, node.kwargs = arguments, options
        node.meta["val"] = op(*map_arg(arguments, _tensor_of), **options)
        return node

    def _parts_of(self, node: Any) -> _Parts:
        if not _is_complex(node):
            return _Parts(node, None)
        op = node.target
        if op is aten.view_as_complex.default:
            return self._unpacked(node.args[0])
        if op is aten.polar.default:
            radius, angle = node.args
            turned = (self.add(each, angle) for each in (aten.cos.default, aten.sin.default))
            return _Parts(*(self._product(each, radius) for each in turned))
        if _is_product(node):
            return self._multiplied(*map(self.parts_of, node.args))
        if getattr(op, "overloadpacket", None) in _MOVES and op is not aten.view.dtype:
            sources, *rest = node.args
            listed = sources if isinstance(sources, Sequence) else [sources]
            if all(map(_is_complex, listed)):
                halves = zip(*map(self.parts_of, listed), strict=True)
                op = aten.view_copy.default if op.overloadpacket in (aten.view, aten._unsafe_view) else op
                return _Parts(*(self.add(op, [*it] if listed is sources else it[0], *rest) for it in halves))
        return self._unpacked(self.add(aten.view_as_real.default, node))

    def _unpacked(self, pairs: fx.Node) -> _Parts:
        return _Parts(*(self.add(aten.select.int, pairs, -1, index) for index in (0, 1)))

    def _product(self, a: Any, b: Any) -> fx.Node:
        return self.add(aten.mul.Tensor, a, b)

    def _multiplied(self, a: _Parts, b: _Parts) -> _Parts:
        if a.imaginary is None:
            a, b = b, a
        real, imaginary = (self._product(each, b.real) for each in a)
        if b.imaginary is None:
            return _Parts(real, imaginary)
        real = self.add(aten.sub.Tensor, real, self._product(a.imaginary, b.imaginary))
        return _Parts(real, self.add(aten.add.Tensor, imaginary, self._product(a.real, b.imaginary)))


def _is_product(node: fx.Node) -> bool:
    """Of complex tensors, or of one and something real."""
    if node.target is not aten.mul.Tensor or not any(map(_is_complex, node.args)):
        return False
    return not any(isinstance(each, complex) for each in node.args)


def split_complex_products(graph: fx.Graph) -> None:
    """Changes the products that are only read as real pairs. PyTorch runs what else is complex."""
    views = graph.find_nodes(op="call_function", target=aten.view_as_real.default)
    views = [each for each in views if _is_product(each.args[0]) and len(each.args[0].users) == 1]
    if not views or any(_is_complex(it) and _tensor_of(it).is_conj() for it in graph.nodes):
        return
    splitter = _Splitter(graph)
    with _tensor_of(views[0]).fake_mode, enable_python_dispatcher():
        for view in views:
            with graph.inserting_before(view):
                pairs = splitter.add(aten.stack.default, list(splitter.parts_of(view.args[0])), -1)
            pairs.meta["val"] = view.meta["val"]
            view.replace_all_uses_with(pairs)
    erase_unused(graph)
