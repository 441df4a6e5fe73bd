"""Lends a plan's memory and stream to the framework in which a custom op is written."""

import contextlib
import ctypes
import importlib
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from weft import _native
from weft._data_type import data_type
from weft._error import Error
from weft._frameworks import HOST, span_of

_ALLOCATED = "it allocated GPU memory, which the CUDA graph that is being captured would not keep. Use the workspace"


class Memory(NamedTuple):
    """A tensor of one call."""

    address: int  # 0 if it has no elements
    element: str  # a `data_type`
    dims: Sequence[int]
    strides: Sequence[int]

    @property
    def dtype(self) -> Any:
        return data_type(self.element).numpy


def copy_in(memory: Memory, is_writable: bool) -> Any:
    """A NumPy array with the values of dense host memory. Unlike that, it may outlive the call, as in a traceback."""
    array = np.empty(memory.dims, memory.dtype)
    if math.prod(memory.dims):
        ctypes.memmove(array.ctypes.data, memory.address, array.nbytes)
    array.flags.writeable = is_writable
    return array


def copy_out(array: Any, memory: Memory) -> None:
    if count := math.prod(memory.dims):
        ctypes.memmove(memory.address, array.ctypes.data, count * memory.dtype.itemsize)


class Borrower(Protocol):
    def array(self, memory: Memory, device: int) -> Any:
        """The framework's array on that memory, with no copy."""

    def on_stream(self, stream: int, device: int) -> contextlib.AbstractContextManager[None]:
        """Puts the framework's work in the order of `stream`.

        In a capture that the framework does not know of, an allocation raises: that memory would go to others later.
        """


class TorchBorrower:
    def __init__(self) -> None:
        self._torch = importlib.import_module("torch")

    def array(self, memory: Memory, device: int) -> Any:
        torch, dtype = self._torch, memory.dtype
        element = getattr(torch, dtype.name)
        if not memory.address:
            return torch.empty(memory.dims, dtype=element, device="cpu" if device == HOST else f"cuda:{device}")
        capsule = _native.capsule_of_memory(memory.address, 8 * dtype.itemsize, memory.dims, memory.strides, device)
        return torch.from_dlpack(capsule).view(element)

    @contextlib.contextmanager
    def on_stream(self, stream: int, device: int) -> Iterator[None]:
        cuda = self._torch.cuda
        own = cuda.current_stream(device)
        if own.cuda_stream == stream:
            yield
            return
        lent = cuda.ExternalStream(stream, device) if stream else cuda.default_stream(device)  # 0 would make a new one
        with cuda.stream(lent):
            if cuda.is_current_stream_capturing():
                before = self._allocations(device)
                yield
                # The count has those of other threads too, but they have other streams.
                if self._allocations(device) != before and any(it["stream"] == stream for it in cuda.memory_snapshot()):
                    raise Error(_ALLOCATED)
                return
        # The allocator keeps any stream that it has allocated for, but a profile's is soon destroyed.
        own.wait_stream(lent)
        try:
            yield
        finally:
            lent.wait_stream(own)

    def _allocations(self, device: int) -> int:
        return int(self._torch.cuda.memory_stats(device).get("allocation.all.allocated", 0))


def _refuse_allocation(_size: int) -> None:
    raise Error(_ALLOCATED)


class CuPyBorrower:
    def __init__(self) -> None:
        self._cupy = importlib.import_module("cupy")

    def array(self, memory: Memory, device: int) -> Any:
        cuda, dtype = self._cupy.cuda, memory.dtype
        size = span_of(memory.dims, memory.strides) * dtype.itemsize
        pointer = cuda.MemoryPointer(cuda.UnownedMemory(memory.address, size, None, device), 0)
        steps = tuple(stride * dtype.itemsize for stride in memory.strides)
        return self._cupy.ndarray(tuple(memory.dims), dtype, pointer, steps)

    @contextlib.contextmanager
    def on_stream(self, stream: int, device: int) -> Iterator[None]:
        cuda = self._cupy.cuda
        with contextlib.ExitStack() as scopes:
            if cuda.get_current_stream(device).ptr != stream:
                lent = scopes.enter_context(cuda.ExternalStream(stream, device))
                if lent.is_capturing():
                    scopes.enter_context(cuda.using_allocator(_refuse_allocation))
            yield


BORROWERS: dict[str, Callable[[], Borrower]] = {"torch": TorchBorrower, "cupy": CuPyBorrower}
