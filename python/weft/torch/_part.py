"""The share of a graph that Weft runs between two of PyTorch's ops."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch

import weft
from weft._expression.emit import Emitter
from weft._expression.types import BOOL, F32
from weft._expression.value import Value, in_order
from weft._sizes import Shape, Symbolic
from weft._sizes.polynomial import Symbol

from ._updates import is_written_in_place


class RefusedError(Exception):
    """A graph did not take the expression of this node."""

    def __init__(self, node: str, reason: str) -> None:
        super().__init__(node, reason)
        self.node, self.reason = node, reason


def dense_strides(shape: Shape, order: Sequence[int]) -> Shape:
    """`order` has the axes, the outermost first."""
    sizes = [1 if shape[axis] == 0 else shape[axis] for axis in order]
    return tuple(math.prod(sizes[order.index(axis) + 1 :]) for axis in range(len(shape)))


@dataclass(eq=False)
class Port:
    """An input or an output."""

    value: Value
    slot: int
    strides: Shape | None  # None is row-major


@dataclass(eq=False)
class Part:
    inputs: list[Port] = field(default_factory=list)
    outputs: list[Port] = field(default_factory=list)
    updates: list[tuple[Value, Value]] = field(default_factory=list)  # an input, and its new values

    def emitted(self, ranges: Mapping[Symbol, weft.Range]) -> tuple[weft.Graph, list[int]]:
        """The graph, and the slots of its outputs in their order."""
        emitter = _Emitter(self, ranges)
        slots = dict(zip(emitter.output_names, (port.slot for port in self.outputs), strict=True))
        return emitter.graph, [slots[tensor.name] for tensor in emitter.graph.outputs]

    @property
    def roots(self) -> list[Value]:
        return [*(port.value for port in self.outputs), *(value for _, value in self.updates)]

    def _cut(self) -> dict[Value, Value]:
        """Its expressions, with an input in the place of each result of an earlier part."""
        inputs = {
            it.value: Value("input", it.value.shape, it.value.dtype, origin=it.value.origin) for it in self.inputs
        }
        cut = {old: new for old, new in inputs.items() if old.op != "input"}

        def own(item: Any) -> Any:
            return cut.get(item, item) if isinstance(item, Value) else item

        for value in in_order(self.roots) if cut else ():
            if value not in cut and any(each in cut for each in value.dependencies()):
                options = {name: own(each) for name, each in value.options.items()}
                cut[value] = replace(value, operands=tuple(map(own, value.operands)), options=options)
        return cut


def anchor() -> Value:
    """An input that nothing reads. It tells a call with no other input its framework and its device."""
    return Value("input", (2,), BOOL, origin="anchor")


def _copied(value: Value) -> Value:
    return Value("identity", value.shape, value.dtype, (value,), origin=value.origin)


def _tf32_options(part: Part) -> dict[str, bool]:
    """As PyTorch's settings are now. A graph cannot allow it for matmuls alone."""
    convolves = any(each.op.startswith("conv_") and each.dtype == F32 for each in in_order(part.roots))
    in_convolutions = convolves and torch.backends.cudnn.conv.fp32_precision == "tf32"
    in_matmuls = torch.backends.cuda.matmul.fp32_precision == "tf32"
    return {"allow_tf32": in_matmuls and in_convolutions == convolves, "allow_tf32_convolutions": in_convolutions}


class _Emitter(Emitter):
    def __init__(self, part: Part, ranges: Mapping[Symbol, weft.Range]) -> None:
        cut = part._cut()
        inputs, outputs = ([cut.get(it.value, it.value) for it in ports] for ports in (part.inputs, part.outputs))
        named = [(f"{it.origin}.result", _copied(it) if it.op == "cache_write" else it) for it in outputs]
        super().__init__(inputs, named, ranges, **_tf32_options(part))

        tensors = [*map(self._tensors.get, inputs), *map(self.graph.find, self.output_names)]
        for tensor, port in zip(tensors, (*part.inputs, *part.outputs), strict=True):
            if tensor is not None and port.strides is not None:
                tensor.set_stride(self._dims.of_shape(port.strides))

        # No op may read an input after its update, so all the new values come first.
        updates = [(target, cut.get(value, value)) for target, value in part.updates]
        updates = [(target, _copied(value) if value.op == "input" else value) for target, value in updates]
        self._add_all([value for _, value in updates])
        for target, value in updates:
            if not is_written_in_place(target, value):
                self.graph.assign(self._tensors[target], self._tensors[value])

    def _add(self, value: Value) -> weft.Tensor:
        try:
            return super()._add(value)
        except weft.Error as error:
            raise RefusedError(value.origin, str(error).partition(": ")[2]) from error


def element_counts(parts: Sequence[Part]) -> list[Symbolic]:
    values = in_order([root for part in parts for root in part.roots])
    return [size for size in {math.prod(shape) for shape in {it.shape for it in values}} if isinstance(size, Symbolic)]
