"""Turns expressions into a `weft.Graph`."""

import math
import re
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np

import weft
from weft._sizes import Shape, Size, Symbolic
from weft._sizes.bounds import most
from weft._sizes.polynomial import Symbol

from .dims import Dims, at_largest
from .lowering import lowered
from .types import F64, Array
from .value import Value, in_order
from .views import with_size

LONGEST_TEMPLATE = 1 << 20  # bytes


class _Names:
    """ONNX's names, made fit for Weft: unique, and without `::` or `#`."""

    def __init__(self) -> None:
        self._uses: dict[str, int] = {}

    def claim(self, wanted: str) -> str:
        name = stem = re.sub("::|#", "_", wanted) or "value"
        while name in self._uses:
            self._uses[stem] += 1
            name = f"{stem}.{self._uses[stem]}"
        self._uses[name] = 0
        return name


class Emitter:
    """`graph` has all the `inputs`, in order. Its outputs may be in another order than the `output_names`."""

    def __init__(
        self,
        inputs: Sequence[Value],
        outputs: Sequence[tuple[str, Value]],
        ranges: Mapping[Symbol, weft.Range] | None = None,
        allow_tf32: bool = False,
        allow_tf32_convolutions: bool = False,
    ) -> None:
        self.graph = weft.Graph(allow_tf32=allow_tf32, allow_tf32_convolutions=allow_tf32_convolutions)
        self._dims = Dims(self.graph, ranges or {})
        self._ones: dict[Size, weft.Tensor] = {}
        self._tensor_names, self._op_names = _Names(), _Names()
        self._tensors: dict[Value, weft.Tensor] = {}
        self._calls: dict[Hashable, tuple[Value, Any]] = {}  # for equal ops: the first, and what Weft returned
        self._representatives: dict[Value, Hashable] = {}

        for value in inputs:
            name = self._tensor_names.claim(value.origin)
            self._tensors[value] = self.graph.tensor(name, self._dims.of_shape(value.shape), data_type=value.dtype)
        self.output_names = [self._tensor_names.claim(name) for name, _ in outputs]
        self._add_all([value for _, value in outputs])
        for name, (_, value) in zip(self.output_names, outputs, strict=True):
            self._deliver(name, value)

    def _add_all(self, roots: Sequence[Value]) -> None:
        for value in in_order(roots):
            if value not in self._tensors:
                self._tensors[value] = self._add(value)

    def _deliver(self, name: str, value: Value) -> None:
        tensor = self._tensors[value]
        if value.op in ("cache_write", "constant", "input") or tensor.is_output:
            tensor = self.graph.cast(tensor, value.dtype)
        # Results would otherwise take the layout of their operands, where ONNX's are row-major.
        sizes = [1 if size == 0 else size for size in value.shape]
        strides = [self._dims.of(math.prod(sizes[axis + 1 :])) for axis in range(value.rank)]
        tensor.set_output().set_name(name).set_stride(strides)

    def _add(self, value: Value) -> weft.Tensor:
        if value.op == "constant":
            return self.graph.constant(value.options["array"], name=self._tensor_names.claim(value.origin))
        if value.op in ("ramp", "sizes"):
            return self._add_lowered(value)
        key = self._key(value)
        if key not in self._calls:
            self._calls[key] = value, self._call(value)
        first, returned = self._calls[key]
        self._representatives[value] = first, value.result
        tensor: weft.Tensor = returned if value.result is None else returned[value.result]
        if tensor.data_type.numpy != value.dtype:
            tensor.set_data_type(value.dtype)
        dims = self._dims.of_shape(value.shape)
        if value.op == "conv_dgrad" or tensor.dims != at_largest(value.shape):  # An op that has no choice throws.
            tensor.set_dim(dims)
        return tensor

    def _add_lowered(self, value: Value) -> weft.Tensor:
        plain = lowered(value)
        for each in in_order([plain]):
            each.origin = value.origin
        self._add_all([plain])
        self._representatives[value] = self._representatives.get(plain, plain)
        return self._tensors[plain]

    def _key(self, value: Value) -> Hashable:
        """Equal for values that one op yields. Exporters repeat a mask's arithmetic in every layer."""

        def identity(item: Any) -> Hashable:
            return self._representatives.get(item, item) if isinstance(item, Value) else repr(item)

        options = tuple((name, identity(each)) for name, each in value.options.items())
        kind = (value.shape, value.dtype) if value.result is None else None
        return value.op, kind, tuple(map(identity, value.operands)), options

    def _call(self, value: Value) -> Any:
        def encoded(item: Any) -> Any:
            if isinstance(item, tuple):
                return tuple(map(encoded, item))
            if isinstance(item, Symbolic):
                return self._dims.of(item)
            return self._tensors[item] if isinstance(item, Value) else item

        if value.op == "ones":
            return self._template(value.shape, value.origin)
        operands = [encoded(each) for each in value.operands]
        if value.op == "view":
            return self._view(operands[0], value)
        if value.op == "broadcast":
            return self._broadcast(operands[0], value)
        options = {name: encoded(each) for name, each in value.options.items()}
        if value.op == "concat":
            operands = [operands]
        elif value.op in ("cast", "quantize"):
            operands.append(value.dtype)
        elif value.op in ("gru", "lstm", "rnn"):
            operands[1:] = [[weft.RecurrentWeights(*operands[i : i + 4]) for i in range(1, len(operands), 4)]]
        elif value.op == "binary_select" and value.dtype == F64:  # Two numbers would otherwise meet in f32.
            options["compute_data_type"] = F64
        return getattr(self.graph, value.op)(*operands, **options, name=self._op_names.claim(value.origin))

    def _view(self, tensor: weft.Tensor, value: Value) -> weft.Tensor:
        shape, factors, order = value.operands[0].shape, value.options["factors"], value.options["order"]
        if list(order) != sorted(order):
            tensor = self.graph.transpose(self._reshaped(tensor, shape, factors), list(order))
            shape = tuple(factors[each] for each in order)
        return self._reshaped(tensor, shape, value.shape)

    def _reshaped(self, tensor: weft.Tensor, old: Shape, new: Shape) -> weft.Tensor:
        return tensor if old == new else self.graph.reshape(tensor, self._dims.of_shape(new))

    def _broadcast(self, tensor: weft.Tensor, value: Value) -> weft.Tensor:
        """Only pointwise ops broadcast. So each axis is stretched by choosing between the tensor and itself."""
        (source,) = value.operands
        shape = (1,) * (value.rank - source.rank) + source.shape
        tensor = self._reshaped(tensor, source.shape, shape)
        for axis, size in enumerate(value.shape):
            if shape[axis] != size:
                mask = self._template(with_size((1,) * value.rank, axis, size), f"{value.origin}.axis{axis}")
                tensor = self.graph.binary_select(tensor, tensor, mask)
        return tensor

    def _template(self, shape: Shape, name: str) -> weft.Tensor:
        """It is true everywhere. A ranged one is the start of a constant, or pads nothing if that would be long."""
        size = math.prod(shape)
        if not isinstance(size, Symbolic):
            return self.graph.constant(np.ones(shape, bool), name=self._tensor_names.claim(name))
        if size not in self._ones:
            longest, dim = most(size), self._dims.of(size)
            if longest <= LONGEST_TEMPLATE:
                self._ones[size] = self.graph.slice(self._template((longest,), "ones"), 0, 0, dim)
            else:
                self._ones[size] = self.graph.pad(self._template((0,), "ones"), [0], [dim], value=1)
        return self._reshaped(self._ones[size], (size,), shape)


def evaluate(value: Value, feeds: Mapping[Value, Array]) -> Array:
    """On the reference, so that what is folded has the meaning of what is run. `feeds` has the inputs that it needs."""
    if value.op in ("constant", "input"):
        known: Array = value.options["array"] if value.op == "constant" else feeds[value]
        return known
    result: Array = Emitter(list(feeds), [("result", value)]).graph(*feeds.values())
    return result
