"""The values of a graph's constant."""

import dataclasses
from typing import Self

import numpy as np

from weft import _native
from weft._error import Error
from weft._frameworks import HOST, Array, Framework, see


@dataclasses.dataclass(frozen=True, eq=False)
class Constant:
    """A copy of an array as it was, to which nothing writes. It is on the host, so that only plans take GPU memory."""

    values: Array
    framework: Framework  # of the array
    device: int  # likewise

    @classmethod
    def of(cls, array: object, what: str) -> Self:
        """`what` names the array in an error."""
        framework, view = see(array, what)
        device = view.device
        assert device is not None, "`see` refuses other devices"
        if device != HOST and not _native.wait_for_stream(device, framework.stream(device)()):
            raise Error(f"{what} cannot be copied while a CUDA graph is being captured")
        return cls(framework.copy(array, device, HOST), framework, device)

    def view(self) -> _native.View:
        return see(self.values, "a constant")[1]

    def array(self) -> Array:
        """A copy like the array that was given."""
        copy: Array = self.framework.copy(self.values, HOST, self.device)
        return copy

    def is_same(self, other: "Constant") -> bool:
        """It may miss that two have equal values, but never that they differ."""
        a, b = self.values, other.values
        if a is b or not (isinstance(a, np.ndarray) and isinstance(b, np.ndarray)):
            return a is b
        is_alike = (a.dtype, a.shape, a.strides) == (b.dtype, b.shape, b.strides)
        return is_alike and (a.ctypes.data == b.ctypes.data or a.tobytes("A") == b.tobytes("A"))
