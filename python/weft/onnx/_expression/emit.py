"""Turns expressions into a `weft.Graph`."""

import re
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np

import weft

from .._types import F64, Array
from .value import Value, constant, in_order
from .views import with_size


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

    def __init__(self, inputs: Sequence[Value], outputs: Sequence[tuple[str, Value]], allow_tf32: bool = False) -> None:
        self.graph = weft.Graph(allow_tf32=allow_tf32)
        self._tensor_names, self._op_names = _Names(), _Names()
        self._tensors: dict[Value, weft.Tensor] = {}
        self._calls: dict[Hashable, tuple[Value, Any]] = {}  # for equal ops: the first, and what Weft returned
        self._representatives: dict[Value, Hashable] = {}

        for value in inputs:
            name = self._tensor_names.claim(value.origin)
            self._tensors[value] = self.graph.tensor(name, list(value.shape), data_type=value.dtype)
        self.output_names = [self._tensor_names.claim(name) for name, _ in outputs]
        for value in in_order([value for _, value in outputs]):
            if value not in self._tensors:
                self._tensors[value] = self._add(value)
        for name, (_, value) in zip(self.output_names, outputs, strict=True):
            self._deliver(name, value)

    def _deliver(self, name: str, value: Value) -> None:
        tensor = self._tensors[value]
        if value.op in ("input", "constant") or tensor.is_output:
            tensor = self.graph.cast(tensor, value.dtype)
        # Results would otherwise take the layout of their operands, where ONNX's are row-major.
        strides = [int(np.prod([max(size, 1) for size in value.shape[axis + 1 :]])) for axis in range(value.rank)]
        tensor.set_output().set_name(name).set_stride(strides)

    def _add(self, value: Value) -> weft.Tensor:
        if value.op == "constant":
            return self.graph.constant(value.options["array"], name=self._tensor_names.claim(value.origin))
        key = self._key(value)
        if key not in self._calls:
            self._calls[key] = value, self._call(value)
        first, returned = self._calls[key]
        self._representatives[value] = first, value.result
        tensor: weft.Tensor = returned if value.result is None else returned[value.result]
        if tensor.data_type.numpy != value.dtype:
            tensor.set_data_type(value.dtype)
        if tensor.dims != value.shape:  # Only a convolution's gradient has a choice; any other op throws.
            tensor.set_dim(list(value.shape))
        return tensor

    def _key(self, value: Value) -> Hashable:
        """Equal for values that one op yields. Exporters repeat a mask's arithmetic in every layer."""

        def identity(item: Any) -> Hashable:
            return self._representatives.get(item, item) if isinstance(item, Value) else repr(item)

        options = tuple((name, identity(each)) for name, each in value.options.items())
        kind = (value.shape, value.dtype) if value.result is None else None
        return value.op, kind, tuple(map(identity, value.operands)), options

    def _call(self, value: Value) -> Any:
        def tensor_or_self(item: Any) -> Any:
            return self._tensors[item] if isinstance(item, Value) else item

        operands = [tensor_or_self(each) for each in value.operands]
        options = {name: tensor_or_self(each) for name, each in value.options.items()}
        if value.op == "view":
            return self._view(operands[0], value)
        if value.op == "broadcast":
            return self._broadcast(operands[0], value)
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
        factors, order = value.options["factors"], value.options["order"]
        if list(order) != sorted(order):
            tensor = self.graph.transpose(self._reshaped(tensor, factors), list(order))
        return self._reshaped(tensor, value.shape)

    def _reshaped(self, tensor: weft.Tensor, shape: Sequence[int]) -> weft.Tensor:
        return tensor if tensor.dims == tuple(shape) else self.graph.reshape(tensor, list(shape))

    def _broadcast(self, tensor: weft.Tensor, value: Value) -> weft.Tensor:
        """Only pointwise ops broadcast. So each axis is stretched by choosing between the tensor and itself."""
        tensor = self._reshaped(tensor, (1,) * (value.rank - tensor.rank) + tensor.dims)
        for axis, size in enumerate(value.shape):
            if tensor.dims[axis] != size:
                mask = constant(np.ones(with_size((1,) * value.rank, axis, size), bool))
                mask.origin = f"{value.origin}.axis{axis}"
                tensor = self.graph.binary_select(tensor, tensor, self._add(mask))
        return tensor


def evaluate(value: Value, feeds: Mapping[Value, Array]) -> Array:
    """On the reference, so that what is folded has the meaning of what is run. `feeds` has the inputs that it needs."""
    if value.op in ("constant", "input"):
        known: Array = value.options["array"] if value.op == "constant" else feeds[value]
        return known
    result: Array = Emitter(list(feeds), [("result", value)]).graph(*feeds.values())
    return result
