"""The values of a graph's constant."""

import dataclasses
import zlib
from collections.abc import Hashable
from typing import Any, Self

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
        """Whether they have one type and layout, and the same bits."""
        if self is other:
            return True
        if self._layout != other._layout:
            return False
        a, b = self._bytes(), other._bytes()
        return bool(a.ctypes.data == b.ctypes.data or np.array_equal(a, b))

    def fingerprint(self) -> Hashable:
        """Equal for those that are the same, and came from one framework and device. It reads all the values."""
        return self.framework, self.device, self._layout, zlib.crc32(self._bytes())

    @property
    def _layout(self) -> Hashable:
        view = self.view()
        return view.data_type, *view.dims, *view.strides

    def _bytes(self) -> Any:
        return self.framework.bytes_of(self.values)
