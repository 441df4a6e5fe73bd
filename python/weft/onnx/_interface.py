"""A model's inputs as it declares them, and the check of a caller's arrays against those."""

import functools
import operator
import sys
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx

from weft._expression.value import Value, cast
from weft._sizes import Shape
from weft._sizes.region import Bounds, Declared, NeedsExampleError

from ._errors import invalid_argument
from ._types import CARRIERS, DType, carrier_of, dtype_of

LARGEST_BOUND = 1 << 48


@functools.cache
def _name_of(dtype: Any) -> str:
    """For the type of any framework's array. They agree on the names."""
    return dtype.name if isinstance(dtype, np.dtype) else str(dtype).removeprefix("torch.")


def in_type(array: Any, dtype: DType) -> Any:
    """A copy by the array's own framework, for the types that Weft lacks."""
    if not hasattr(array, "to"):
        return array.astype(dtype)
    if not hasattr(torch := sys.modules["torch"], dtype.name):
        raise invalid_argument(f"an output is {dtype}, which PyTorch does not have")
    return array.to(getattr(torch, dtype.name))


def _declared_shape(port: onnx.ValueInfoProto) -> Declared | None:
    """None if even the rank is open. A symbolic dim with no name, or with "?" for one, is called as in "x_0"."""

    def size(axis: int, dim: onnx.TensorShapeProto.Dimension) -> int | str:
        if dim.HasField("dim_value") and dim.dim_value >= 0:
            return int(dim.dim_value)
        return f"{port.name}_{axis}" if dim.dim_param in ("", "?") else str(dim.dim_param)

    tensor = port.type.tensor_type
    return tuple(size(*each) for each in enumerate(tensor.shape.dim)) if tensor.HasField("shape") else None


def _checked_ranges(ranges: Any, dims: Sequence[str]) -> Bounds:
    try:
        checked = {name: (operator.index(low), operator.index(high)) for name, (low, high) in ranges.items()}
    except (AttributeError, TypeError, ValueError):
        raise invalid_argument(f"ranges must map the names of dims to pairs of integers, not be {ranges!r}") from None
    for name, (low, high) in checked.items():
        if name not in dims:
            raise invalid_argument(f'ranges: no input has the symbolic dim "{name}"; there are {list(dims)}')
        if not 0 <= low <= high <= LARGEST_BOUND:
            raise invalid_argument(f'ranges: "{name}" needs 0 <= min <= max <= 2^48, not {low} and {high}')
    return checked


class Interface:
    def __init__(self, graph: onnx.GraphProto, ranges: Bounds | None) -> None:
        constants = {each.name for each in graph.initializer}
        ports = [each for each in graph.input if each.name not in constants]
        self.names = [each.name for each in ports]
        self._shapes = [_declared_shape(each) for each in ports]
        self._types = [dtype_of(each.type.tensor_type.elem_type) for each in ports]
        dims = dict.fromkeys(dim for shape in self._shapes for dim in shape or () if isinstance(dim, str))
        self.ranges = _checked_ranges({} if ranges is None else ranges, list(dims))

    def declared(self, example: Sequence[Sequence[int]] | None) -> list[Declared]:
        """An input whose rank is open has that of the example."""
        shapes = []
        for index, (name, shape) in enumerate(zip(self.names, self._shapes, strict=True)):
            if shape is not None:
                shapes.append(shape)
            elif example is not None:
                shapes.append(tuple(f"{name}_{axis}" for axis in range(len(example[index]))))
            else:
                raise NeedsExampleError(f'the model leaves the rank of "{name}" open')
        return shapes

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

    def carried(self, arrays: Sequence[Any]) -> Sequence[Any]:
        """Checks their types, and gives them in those of the graph."""
        for name, array, dtype in zip(self.names, arrays, self._types, strict=True):
            if (given := _name_of(array.dtype)) != _name_of(dtype):
                raise invalid_argument(f'the input "{name}" is {given}, but the model takes {dtype}')
        pairs = zip(arrays, self._types, strict=True)
        return [in_type(array, CARRIERS[dtype]) if dtype in CARRIERS else array for array, dtype in pairs]

    def check_shapes(self, shapes: Sequence[Sequence[int]]) -> None:
        for name, declared, shape in zip(self.names, self.declared(shapes), shapes, strict=True):
            axes = list(zip(declared, shape, strict=False))
            if len(declared) != len(shape) or any(dim != size for dim, size in axes if isinstance(dim, int)):
                raise invalid_argument(f'the input "{name}" is {list(shape)}, but the model takes {list(declared)}')
            for dim, size in axes:
                low, high = self.ranges.get(dim, (size, size)) if isinstance(dim, str) else (size, size)
                if not low <= size <= high:
                    raise invalid_argument(
                        f'the input "{name}" is {list(shape)}, but "{dim}" needs a size from {low} to {high}'
                    )

    def values(self, shapes: Sequence[Shape]) -> list[Value]:
        ports = zip(self.names, shapes, self._types, strict=True)
        return [Value("input", shape, carrier_of(dtype), origin=name) for name, shape, dtype in ports]

    def typed(self, values: Sequence[Value]) -> dict[str, Value]:
        """The `values` by name, in the types that the model declares."""
        return {each.origin: cast(each, dtype) for each, dtype in zip(values, self._types, strict=True)}
