"""Records the ATen ops of Dynamo's graph in one pass over its fake tensors, in a fraction of AOTAutograd's time.

It serves the graphs that models usually have. An in-place op becomes its functional form, whose result is written back
through the views of its operand. For anything else it gives up, and AOTAutograd traces the graph.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import fx
from torch._dispatch.python import enable_python_dispatcher
from torch._subclasses import FakeTensor
from torch.fx.experimental.symbolic_shapes import has_free_unbacked_symbols
from torch.fx.node import map_aggregate
from torch.utils._python_dispatch import TorchDispatchMode

from ._ops import converter_of
from ._types import Traced

aten = torch.ops.aten

_RESHAPES = (aten.view, aten.unsqueeze, aten.squeeze, aten.alias, aten.detach)
_SCATTERS = {aten.slice.Tensor: aten.slice_scatter.default, aten.select.int: aten.select_scatter.default}


@dataclass(eq=False)
class _Tracked:
    """A tensor, and the node that has its values. A view's node is out of date after a write to its base."""

    tensor: torch.Tensor
    node: fx.Node
    parent: _Tracked | None = None
    view: tuple[Any, tuple[Any, ...], Mapping[str, Any], int | None] | None = None  # op, arguments, and which result
    writes: int = 0  # to the base: all of them, or for a view those before its node

    @property
    def base(self) -> _Tracked:
        return self if self.parent is None else self.parent.base


class _Recorder(TorchDispatchMode):
    supports_higher_order_operators = True

    def __init__(self, inputs: Sequence[Any], decompositions: Mapping[Any, Callable[..., Any]]) -> None:
        super().__init__()
        self.graph = fx.Graph()
        self.constants: dict[str, torch.Tensor] = {}
        self.has_given_up = False  # It goes on all the same, so that the graph leaves the contexts that it entered.
        self._decompositions = decompositions
        self._tracked: dict[int, _Tracked] = {}
        self._inputs: dict[_Tracked, fx.Node] = {}
        for position, each in enumerate(inputs):
            node = self.graph.placeholder(f"argument_{position}")
            node.meta["val"] = each
            if isinstance(each, torch.Tensor):
                self.has_given_up |= id(each) in self._tracked
                self._tracked[id(each)] = tracked = _Tracked(each, node)
                self._inputs[tracked] = node

    def __torch_dispatch__(self, op: Any, types: Any, arguments: Any = (), options: Any = None) -> Any:
        options = options or {}
        self.has_given_up |= not isinstance(op, torch._ops.OpOverload)
        if self.has_given_up or op.namespace == "prim":
            return op(*arguments, **options)
        if converter_of(op) is None and _functional_form(op) is None:
            with self:
                result = self._decompositions.get(op, op.decompose)(*arguments, **options)
            if result is not NotImplemented:
                return result
        if op._schema.is_mutable:
            return self._record_in_place(op, arguments, options)
        if op is aten.lift_fresh.default:
            return self._record_constant(arguments[0])
        result = op(*arguments, **options)
        if torch.Tag.data_dependent_output in op.tags or torch.Tag.dynamic_output_shape in op.tags:
            self.has_given_up |= not isinstance(result, torch.Tensor) or has_free_unbacked_symbols(result)
        self._record(op, arguments, options, result)
        return result

    def finish(self, results: Sequence[Any]) -> list[int]:
        """Adds the updates of the inputs, and the output. Returns the positions of the updated tensors."""
        outputs = [self._output(each) for each in results]
        updated = {placeholder: each for each, placeholder in self._inputs.items() if each.writes}
        for placeholder, each in updated.items():
            self._add(aten.copy_.default, (placeholder, each.node), {}, each.tensor)
        self.graph.output(tuple(outputs))
        return [index for index, node in enumerate(self.graph.find_nodes(op="placeholder")) if node in updated]

    def _output(self, result: Any) -> Any:
        if (tracked := self._tracked.get(id(result))) is not None and tracked.base in self._inputs:
            if tracked in self._inputs:
                return self._inputs[tracked]
            self.has_given_up |= tracked.base.writes > 0
        return self._argument(result)

    def _argument(self, argument: Any) -> Any:
        if isinstance(argument, torch.SymFloat):  # As a node, it can be an input of a plan.
            node = self.graph.create_node("call_function", torch.sym_float)
            node.meta["val"] = argument
            return node
        if not isinstance(argument, torch.Tensor):
            return argument
        if (tracked := self._tracked.get(id(argument))) is None:
            self.has_given_up = True
            return None
        return self._read(tracked)

    def _read(self, tracked: _Tracked) -> fx.Node:
        if tracked.parent is not None and tracked.view is not None and tracked.writes != tracked.base.writes:
            op, rest, options, index = tracked.view
            result = op(tracked.parent.tensor, *rest, **options)
            tracked.node = self._add(op, (self._read(tracked.parent), *rest), options, result)
            if index is not None:
                tracked.node = self._add(operator.getitem, (tracked.node, index), {}, result[index])
            tracked.writes = tracked.base.writes
        return tracked.node

    def _add(self, op: Any, arguments: Any, options: Any, result: Any) -> fx.Node:
        arguments, options = map_aggregate((arguments, options), self._argument)
        node = self.graph.create_node("call_function", op)
        node.args, node.kwargs = tuple(arguments), dict(options)  # `create_node` warns of symbolic integers among them.
        node.meta["val"] = result
        return node

    def _record(self, op: Any, arguments: Any, options: Any, result: Any) -> None:
        listed: dict[int | None, Any] = dict(enumerate(result)) if isinstance(result, list | tuple) else {None: result}
        tensors = {index: each for index, each in listed.items() if isinstance(each, torch.Tensor)}
        if not tensors:
            self.has_given_up |= op.namespace != "aten"
            if op._schema.returns:  # a question about sizes or strides
                return
        node = self._add(op, arguments, options, result)
        parent = self._tracked.get(id(arguments[0])) if op.is_view else None
        for index, tensor in tensors.items():
            self.has_given_up |= id(tensor) in self._tracked or tensor.is_conj() or tensor.is_neg()
            item = node if index is None else self._add(operator.getitem, (node, index), {}, tensor)
            view = op, tuple(arguments[1:]), options, index
            self._tracked[id(tensor)] = _Tracked(tensor, item, parent, view, parent.base.writes if parent else 0)

    def _record_constant(self, tensor: torch.Tensor) -> Any:
        result = aten.lift_fresh.default(tensor)
        self.has_given_up |= isinstance(tensor, FakeTensor)
        self.constants[name := f"constant_{len(self.constants)}"] = tensor
        stored = self.graph.create_node("get_attr", name)
        stored.meta["val"] = result
        self._tracked[id(result)] = _Tracked(result, self._add(aten.lift_fresh_copy.default, (stored,), {}, result))
        return result

    def _record_in_place(self, op: Any, arguments: Any, options: Any) -> Any:
        functional, target = _functional_form(op), arguments[0]
        tracked = self._tracked.get(id(target))
        if functional is None or tracked is None:
            self.has_given_up = True
        elif torch.Tag.inplace_view in op.tags:
            self.has_given_up |= tracked in self._inputs or not functional.is_view
            # The op changes this fake tensor, so what has been recorded gets another.
            self._read(tracked).meta["val"] = tracked.tensor = before = target.detach()
            self._tracked[id(before)] = self._tracked.pop(id(target))
            self._record(functional, (before, *arguments[1:]), options, op(*arguments, **options))
            return target
        else:
            defaults = [each.default_value for each in op._schema.arguments[len(arguments) :] if not each.kwarg_only]
            with self:  # The two ops may differ in their defaults.
                result = functional(*arguments, *defaults, **options)
            self._write(tracked, self._argument(result))
            return target
        return op(*arguments, **options)

    def _write(self, tracked: _Tracked, values: fx.Node | None) -> None:
        if self.has_given_up or values is None:
            return
        tensor, new = tracked.tensor, values.meta["val"]
        is_new = not getattr(values.target, "is_view", False) and not values.users and values.op != "placeholder"
        if not (is_new and new.dtype == tensor.dtype and _has_layout_of(new, tensor)):
            values = self._add(aten.copy.default, (self._read(tracked), values), {}, tensor.detach())
        if tracked.parent is None or tracked.view is None:
            tracked.node, tracked.writes = values, tracked.writes + 1
            return
        (op, rest, options, _), whole = tracked.view, tracked.parent.tensor
        if op in _SCATTERS:
            written = self._add(_SCATTERS[op], (self._read(tracked.parent), values, *rest), options, whole.detach())
        else:
            self.has_given_up |= op.overloadpacket not in _RESHAPES or whole.dtype != tensor.dtype
            written = self._add(aten.view_copy.default, (values, list(whole.shape)), {}, whole.new_empty(whole.shape))
        self._write(tracked.parent, written)


@functools.cache
def _functional_form(op: Any) -> Any:
    """The op of the same name without its last `_`, if that takes the same arguments."""
    name, parameters = op.overloadpacket.__name__, op._schema.arguments
    if op.namespace != "aten" or not name.endswith("_") or any(each.is_write for each in parameters[1:]):
        return None
    packet = getattr(aten, name.removesuffix("_"), None)
    overloads = [getattr(packet, each) for each in packet.overloads()] if packet else []
    kinds = [(each.name, str(each.type)) for each in parameters]
    return next(
        (it for it in overloads if [(each.name, str(each.type)) for each in it._schema.arguments] == kinds), None
    )


def _has_layout_of(a: torch.Tensor, b: torch.Tensor) -> bool:
    """It adds no guard."""
    return str((a.shape, a.stride())) == str((b.shape, b.stride()))


def _hints(numbers: Sequence[Any]) -> tuple[int, ...]:
    return tuple(each if type(each) is int else each.node.hint for each in numbers)


def _is_plain(module: fx.GraphModule, fakes: Sequence[Any], arguments: Sequence[Any]) -> bool:
    """Whether it has only calls on ordinary tensors that keep their layouts, and no numbers but their sizes."""
    for node in module.graph.nodes:
        if node.op in ("get_attr", "call_module") or isinstance(node.target, torch._ops.HigherOrderOperator):
            return False
        if node.meta.get("unbacked_bindings") or (node.target == "item" and node.op == "call_method"):
            return False
    tensors = [(fake, real) for fake, real in zip(fakes, arguments, strict=True) if not isinstance(fake, torch.SymInt)]
    for fake, real in tensors:
        if type(real) not in (torch.Tensor, torch.nn.Parameter) or real.layout != torch.strided or real.is_nested:
            return False
        if (_hints(fake.shape), _hints(fake.stride())) != (real.shape, real.stride()) or real.is_neg():
            return False
    sizes = {size.node.expr for fake, _ in tensors for size in fake.shape if type(size) is not int}
    numbers = (each.node.expr for each in fakes if isinstance(each, torch.SymInt))
    return bool(tensors) and all(each.is_Integer or each in sizes for each in numbers)


@contextmanager
def _without_cached_casts() -> Iterator[None]:
    """Autocast would hand out the casts of Dynamo's own pass."""
    was_enabled = torch.is_autocast_cache_enabled()
    torch.set_autocast_cache_enabled(False)
    try:
        yield
    finally:
        torch.set_autocast_cache_enabled(was_enabled)


def erase_unused(graph: fx.Graph) -> None:
    """An op without a result, such as an assertion, stays."""
    for node in reversed(graph.nodes):
        if not node.users and not node.is_impure() and node.meta.get("val") is not None:
            graph.erase_node(node)


def recorded(
    module: fx.GraphModule, arguments: Sequence[Any], decompositions: Mapping[Any, Callable[..., Any]]
) -> Traced | None:
    """None if it takes AOTAutograd."""
    fakes = [node.meta.get("example_value") for node in module.graph.find_nodes(op="placeholder")]
    if not _is_plain(module, fakes, arguments):
        return None
    fake_mode = next(each for each in fakes if isinstance(each, FakeTensor)).fake_mode
    recorder, records_gradients = _Recorder(fakes, decompositions), torch.is_grad_enabled()
    with torch.inference_mode(False), torch.set_grad_enabled(records_gradients), _without_cached_casts():
        with fake_mode, fake_mode.shape_env.ignore_fresh_unbacked_symbols(), enable_python_dispatcher():
            with recorder:
                results = module.forward(*fakes)
            updated = recorder.finish(results)
        if recorder.has_given_up or torch.is_grad_enabled() != records_gradients:
            return None
    storages = [each.untyped_storage()._cdata if isinstance(each, torch.Tensor) else None for each in arguments]
    if any(storages.count(storages[position]) > 1 for position in updated):
        return None
    erase_unused(recorder.graph)
    return Traced(recorder.graph, recorder.constants)
