"""A model's inputs as it declares them, and the check of a caller's arrays against those."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx

import weft

from ._errors import invalid_argument
from ._expression.value import Value
from ._types import Shape, dtype_of

Declared = tuple[int | str, ...]  # a symbolic size is its name, and "?" without one


def _declared_shape(port: onnx.ValueInfoProto) -> Declared:
    dims = port.type.tensor_type.shape.dim
    return tuple(
        dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else dim.dim_param or "?" for dim in dims
    )


class Interface:
    def __init__(self, graph: onnx.GraphProto) -> None:
        constants = {each.name for each in graph.initializer}
        ports = [each for each in graph.input if each.name not in constants]
        self.names = [each.name for each in ports]
        self._shapes = [_declared_shape(each) for each in ports]
        self._types = [dtype_of(each.type.tensor_type.elem_type) for each in ports]

    def first_without_fixed_shape(self) -> str | None:
        ports = zip(self.names, self._shapes, strict=True)
        return next((name for name, shape in ports if any(isinstance(size, str) for size in shape)), None)

    def fixed_shapes(self) -> tuple[Shape, ...]:
        return tuple(tuple(map(int, shape)) for shape in self._shapes)

    def ordered(self, inputs: Any) -> list[Any]:
        """From a list, a dict by name, or the only array."""
        if not isinstance(inputs, list | tuple):
            if not isinstance(inputs, Mapping):
                inputs = [inputs]
            elif set(inputs) == set(self.names):
                inputs = [inputs[name] for name in self.names]
            else:
                raise invalid_argument(f"the model takes the inputs {self.names}, but was given {list(inputs)}")
        if len(inputs) != len(self.names):
            raise invalid_argument(f"the model takes the inputs {self.names}, but was given {len(inputs)}")
        return [each if hasattr(each, "__dlpack__") else self._array(index, each) for index, each in enumerate(inputs)]

    def _array(self, index: int, item: Any) -> Any:
        if not isinstance(item, np.generic):
            raise invalid_argument(f'the input "{self.names[index]}" is a {type(item).__name__}, not an array')
        return np.asarray(item)

    def values(self, shapes: Sequence[Shape], arrays: Sequence[Any] | None) -> list[Value]:
        for index, (name, declared, shape) in enumerate(zip(self.names, self._shapes, shapes, strict=True)):
            if len(declared) != len(shape) or any(
                a != b for a, b in zip(declared, shape, strict=True) if isinstance(a, int)
            ):
                raise invalid_argument(f'the input "{name}" is {list(shape)}, but the model takes {list(declared)}')
            if arrays is not None and (given := weft.data_type.of(arrays[index].dtype).numpy) != self._types[index]:
                raise invalid_argument(f'the input "{name}" is {given}, but the model takes {self._types[index]}')
        ports = zip(self.names, shapes, self._types, strict=True)
        return [Value("input", shape, dtype, origin=name) for name, shape, dtype in ports]
