"""Divides a graph between Weft and PyTorch. Weft computes a value when PyTorch first needs it, or at the end.

Steps pass tensors and numbers through slots, of which the first hold the call's arguments.
"""

import functools
import itertools
import operator
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import fx
from torch.fx.node import map_aggregate
from torch.utils._pytree import tree_leaves

from weft._expression.masks import spell_out_causal_masks
from weft._expression.value import Value, in_order
from weft._sizes import Shape, Symbolic

from ._lowering import MUTATION, NUMBER_TYPES, Lowering
from ._part import Part, Port, anchor, dense_strides
from ._symbols import SCALARS
from ._types import is_random
from ._updates import is_written_in_place, write_rows_in_place

aten = torch.ops.aten

_FREE = ("broadcast", "slice", "view")  # A part reads their source, and takes the view again.


@dataclass(frozen=True)
class Slot:
    index: int


@dataclass(frozen=True)
class TorchStep:
    op: Any
    arguments: tuple[Any, dict[str, Any]]  # with a `Slot` for what each call decides
    reads: tuple[int, ...]
    slot: int
    reason: str | None  # None for a view, for arithmetic on numbers, and for a constant on the host


def _is_work(node: fx.Node) -> bool:
    """Whether it computes on tensors, or needs one that has been computed."""
    if _base_of(node).op == "placeholder":
        return False
    if node.target in (aten.sym_size.int, aten.sym_stride.int, aten.sym_numel.default):
        return False
    items = tree_leaves([each.meta.get("val") for each in (node, *node.all_input_nodes)])
    return any(isinstance(each, torch.Tensor) for each in items)


def _deferred(left: Collection[fx.Node], mutated: Collection[fx.Node]) -> list[fx.Node]:
    """Assertions, and draws that nothing reads, as for layer drop. At the end they neither divide nor delay a plan."""
    draws = [node for node in left if is_random(node.target)]
    nodes = [node for node in left if node.target in (aten._assert_async.default, aten._assert_async.msg)]
    nodes += [] if any(node.users for node in draws) else draws
    is_too_late = any(_base_of(each) in mutated for node in nodes for each in node.all_input_nodes)
    return [] if is_too_late else nodes


def _is_view(node: fx.Node) -> bool:
    if node.target is operator.getitem:
        return _is_view(node.args[0])
    return isinstance(node.target, torch._ops.OpOverload) and node.target.is_view


def _base_of(node: fx.Node) -> fx.Node:
    while _is_view(node):
        node = node.args[0]
    return node


def _dim_order(tensor: torch.Tensor) -> list[int] | None:
    """The outermost axis first, unless there are gaps or overlaps. It adds no guard."""
    sizes, strides = ([it if type(it) is int else it.node.hint for it in each] for each in _layout(tensor))
    if not all(type(it) is int for it in (*sizes, *strides)):
        return None
    order = sorted(range(tensor.ndim), key=lambda axis: (-strides[axis], sizes[axis] == 1))
    dense = dense_strides(tuple(sizes), order)
    return order if all(size == 1 or a == b for size, a, b in zip(sizes, strides, dense, strict=True)) else None


def _layout(tensor: torch.Tensor) -> tuple[Sequence[Any], Sequence[Any]]:
    return tensor.shape, tensor.stride()


class Schedule:
    def __init__(self, lowering: Lowering, held: Collection[int]) -> None:
        """`held` has the positions of the parameters and buffers among the arguments."""
        self._lowering, graph = lowering, lowering.traced.graph
        placeholders = graph.find_nodes(op="placeholder")
        self.steps: list[Part | TorchStep] = []
        self.stored: dict[int, Any] = {}  # the slots that hold constants, and symbolic numbers to evaluate
        self._slots: dict[fx.Node, int] = {node: position for position, node in enumerate(placeholders)}
        self._counter = itertools.count(len(placeholders))
        self._makers: dict[Value, Part] = {}
        self._ports: dict[Value, Port] = {}  # the outputs of the parts so far
        self._nodes = {value: node for node, value in reversed(lowering.values.items()) if isinstance(value, Value)}

        output, mutations = graph.output_node(), graph.find_nodes(op="call_function", target=MUTATION)
        mutated = {node.args[0] for node in mutations}
        # A plan cannot update an input while it reads a view of it that PyTorch has made.
        is_left = any(node in mutations or (_is_view(node) and _base_of(node) in mutated) for node in lowering.left)
        left_mutations = mutations if is_left else []
        updates = [] if is_left else self._updates(mutations, output)
        read = {each for node in (*lowering.left, *left_mutations, output) for each in node.all_input_nodes}
        self._aliases = Counter(map(_base_of, read))
        self._fixed = {placeholders[position] for position in held} - mutated
        self._varying = self._varying_values()

        last = [*_deferred(lowering.left, mutated), *left_mutations]
        for node in lowering.left:
            if node not in last:
                self._provide(node.all_input_nodes)
                self._add_torch_step(node, lowering.left[node] if _is_work(node) else None)
        self._provide([each for node in (output, *last) for each in node.all_input_nodes], updates)
        for node in last:
            self._add_torch_step(node, lowering.left.get(node, "PyTorch updates an input, or has a view of one"))
        self.results = [self._slot_of(each) for each in output.args[0]]
        self.slot_count = next(self._counter)
        spell_out_causal_masks([root for part in self.parts for root in part.roots])

    @property
    def parts(self) -> list[Part]:
        return [step for step in self.steps if isinstance(step, Part)]

    @functools.cached_property
    def parameters(self) -> list[int]:
        """The positions of the arguments that plans may borrow as weights: only they read them."""
        ports = (port for part in self.parts for port in part.inputs)
        shared = {slot for step in self.steps if isinstance(step, TorchStep) for slot in step.reads}
        return sorted({port.slot for port in ports if self._is_fixed(port.value)} - shared)

    def _updates(self, mutations: Sequence[fx.Node], output: fx.Node) -> list[tuple[Value, Value]]:
        """Each updated input, and its new values."""
        lowering = self._lowering
        updates = [(lowering.values[node.args[0]], lowering.values[node]) for node in mutations]
        taken = {each for node in lowering.left for each in node.all_input_nodes}
        taken |= {each for each in output.all_input_nodes if _base_of(each).op != "placeholder"}
        values = (lowering.values.get(each) for node in taken for each in (node, _base_of(node)))
        write_rows_in_place(updates, lowering.rows, [each for each in values if isinstance(each, Value)])
        return updates

    def _is_fixed(self, value: Value) -> bool:
        node = self._lowering.sources.get(value)
        if node is None or node not in self._fixed or node.meta["val"].device != self._lowering.device:
            return False
        return not isinstance(value.size, Symbolic) and value.size > 0

    def _varying_values(self) -> set[Value]:
        """Those that depend on more than parameters. Each part computes the others for itself, ahead of its runs."""
        varying: set[Value] = set()
        for value in in_order(list(self._nodes)) if self._lowering.left else ():
            if not self._is_fixed(value) if value.op == "input" else not varying.isdisjoint(value.dependencies()):
                varying.add(value)
        return varying

    def _store(self, item: Any) -> int:
        self.stored[slot := next(self._counter)] = item
        return slot

    def _slot_of(self, argument: Any) -> int:
        if not isinstance(argument, fx.Node):
            return self._store(argument)
        return self._slots[argument.args[0] if argument.target is MUTATION else argument]

    def _provide(self, nodes: Iterable[fx.Node], updates: Sequence[tuple[Value, Value]] = ()) -> None:
        """Adds the steps that put the results of these nodes into slots."""
        lowering = self._lowering
        computed: dict[fx.Node, None] = {}
        repeated: dict[fx.Node, None] = {}

        def visit(node: fx.Node) -> None:
            if node in self._slots or node in repeated or node.target is MUTATION:
                return
            if node.op == "get_attr":
                self._slots[node] = self._store(lowering.traced.constants[node.target])
            elif lowering.is_size(node):
                self._slots[node] = self._store(node.meta["val"])
            elif self._is_repeated_in_torch(node):
                for each in node.all_input_nodes:
                    visit(each)
                repeated[node] = None
            else:
                computed[node] = None

        for node in nodes:
            visit(node)
        pending = [it for it in updates if not (is_written_in_place(*it) and it[1] in self._makers)]
        if computed or pending:
            self._add_part(list(computed), pending)
        for node in repeated:
            self._add_torch_step(node, None)

    def _is_repeated_in_torch(self, node: fx.Node) -> bool:
        """Views share memory as they do in eager PyTorch. Weft writes one itself if that cannot show."""
        lowering, tensor = self._lowering, node.meta["val"]
        if node.target is operator.getitem and node.args[0] in lowering.left:
            return True
        if not isinstance(tensor, torch.Tensor) or tensor.device != lowering.device:
            return True
        if not _is_view(node):
            return False
        base = _base_of(node)
        source = lowering.values[base]
        is_whole = isinstance(source, Value) and source.size == lowering.values[node].size
        is_alone = self._aliases[base] == 1 and base not in self._slots and lowering.sources.get(source) is not base
        return not (is_whole and is_alone and _dim_order(tensor) is not None)

    def _add_torch_step(self, node: fx.Node, reason: str | None) -> None:
        reads: list[int] = []

        def placed(argument: Any) -> Any:
            if not isinstance(argument, (fx.Node, *SCALARS)):
                return argument
            reads.append(self._slot_of(argument))
            return Slot(reads[-1])

        arguments = map_aggregate((node.args, node.kwargs), placed)
        self._slots[node] = next(self._counter)
        self.steps.append(TorchStep(node.target, arguments, tuple(reads), self._slots[node], reason))
        for user in node.users:  # At once, so that the list of results keeps none of them longer.
            if user.target is operator.getitem and node in self._lowering.left:
                self._add_torch_step(user, None)

    def _add_part(self, nodes: Sequence[fx.Node], updates: list[tuple[Value, Value]]) -> None:
        part = Part(updates=updates)
        for node in nodes:
            self._slots[node] = self._add_output(part, self._lowering.values[node], node).slot
        seen: set[Value] = set()
        stack = [*part.roots, *(target for target, _ in updates)][::-1]
        while stack:
            if (value := stack.pop()) in seen:
                continue
            seen.add(value)
            if value.op == "input":
                part.inputs.append(self._input(value))
            elif value in self._makers:
                if value not in self._ports:
                    self._ports[value] = self._add_output(self._makers[value], value, self._nodes.get(value))
                part.inputs.append(self._ports[value])
            else:
                stack += reversed([*value.dependencies()])
        kept = {value for value in seen if value in self._varying and value.op not in ("input", *_FREE)}
        self._makers = dict.fromkeys(kept, part) | self._makers
        self._ports = {port.value: port for port in part.outputs} | self._ports
        if not any(self._is_placed(port.value) for port in part.inputs):
            marker = torch.empty(2, dtype=torch.bool, device=self._lowering.device)
            part.inputs.append(Port(anchor(), self._store(marker), None))
        self.steps.append(part)

    def _input(self, value: Value) -> Port:
        node = self._lowering.sources[value]
        self._provide([node])
        if (dtype := NUMBER_TYPES.get(type(node.meta["val"]))) is None:
            return Port(value, self._slots[node], self._strides(node, value.shape))
        arguments = ((), Slot(self._slots[node])), {"dtype": dtype, "device": self._lowering.device}
        self.steps.append(TorchStep(torch.full, arguments, (self._slots[node],), slot := next(self._counter), None))
        return Port(value, slot, None)

    def _is_placed(self, value: Value) -> bool:
        """Whether this input is always an argument of a plan's call, on its device."""
        node = self._lowering.sources.get(value)
        device = self._lowering.device
        return node is None or (node not in self._fixed and getattr(node.meta["val"], "device", device) == device)

    def _add_output(self, part: Part, value: Value, node: fx.Node | None) -> Port:
        order = None if node is None else _dim_order(node.meta["val"])
        part.outputs.append(Port(value, next(self._counter), dense_strides(value.shape, order) if order else None))
        return part.outputs[-1]

    def _strides(self, node: fx.Node, shape: Shape) -> Shape | None:
        """Of an input. A plan takes others too, and compiles for them."""
        tensor = node.meta["val"]
        if (order := _dim_order(tensor)) is not None:
            return None if order == sorted(order) else dense_strides(shape, order)
        return tensor.stride() if all(type(it) is int for each in _layout(tensor) for it in each) else None
