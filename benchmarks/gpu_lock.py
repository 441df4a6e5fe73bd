"""Lets processes compile side by side on one GPU, and take turns for everything that times a kernel."""

import fcntl
import functools
import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any

import torch


class GpuLock:
    """A lock on a file, which the system frees even if the process crashes.

    Weft takes it by itself to tune or profile, so neither may be done while it is held here.
    """

    def __init__(self, path: Path) -> None:
        self._path, self._file = path, path.open("a")
        self._held = fcntl.LOCK_UN

    @contextmanager
    def shared(self) -> Iterator[None]:
        """For work that would disturb a timing.

        cuDNN makes no search here. PyTorch remembers its choices by `allow_tf32`, so these do not outlast the block.
        """
        with self._holding(fcntl.LOCK_SH), torch.backends.cudnn.flags(enabled=True, benchmark=False, allow_tf32=False):
            yield

    def owned(self) -> AbstractContextManager[None]:
        """For a timing."""
        return self._holding(fcntl.LOCK_EX)

    def guard_tuning(self) -> None:
        """Makes Weft, Inductor and cuDNN own the GPU whenever they choose a kernel by its time."""
        from torch._inductor.kernel.conv import aten_convolution
        from torch._inductor.runtime.benchmarking import benchmarker
        from torch._inductor.select_algorithm import extern_kernels

        os.environ["WEFT_TIMING_LOCK"] = str(self._path)
        benchmarker.benchmark_gpu = self._owning(benchmarker.benchmark_gpu)
        setattr(extern_kernels, aten_convolution.name, self._owning_at_first(aten_convolution.to_callable()))

    def _owning(self, function: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            with self.owned():
                return function(*args, **kwargs)

        return call

    def _owning_at_first(self, convolution: Callable[..., Any]) -> Callable[..., Any]:
        """cuDNN searches when it first meets a shape."""
        met: set[object] = set()
        searching = self._owning(convolution)

        @functools.wraps(convolution)
        def call(x: torch.Tensor, weight: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
            shape = (x.shape, x.stride(), weight.shape, weight.stride(), str(kwargs.get("stride")))
            function = convolution if shape in met else searching
            met.add(shape)
            return function(x, weight, *args, **kwargs)

        return call

    @contextmanager
    def _holding(self, kind: int) -> Iterator[None]:
        before = self._held
        self._take(before if before == fcntl.LOCK_EX else kind)
        try:
            yield
        finally:
            if torch.cuda.is_initialized() and before != fcntl.LOCK_EX:
                torch.cuda.synchronize()
            self._take(before)

    def _take(self, kind: int) -> None:
        fcntl.flock(self._file, kind)
        self._held = kind
