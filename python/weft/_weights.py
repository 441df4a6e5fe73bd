"""Constants that any number of plans share."""

import os
from collections.abc import Callable
from typing import NoReturn

from weft import _data_type, _native
from weft._cache import Cache
from weft._devices import device_or_current
from weft._error import Error, checked_path, checked_text
from weft._frameworks import HOST, Array, see
from weft._options import Allocator, encode_options
from weft._tensor import DataType


class Weights:
    """Constants by name, held once on one GPU for any number of graphs, plans and sizes. Threads may share it.

    Give it to `compile` as `constants`: each input whose name it has is then a constant. Plans keep it alive.
    """

    def __init__(
        self,
        *,
        frozen: bool = False,
        device: int | None = None,
        allocator: Allocator | None = None,
        cache: Cache | None = None,
    ) -> None:
        """
        Args:
            frozen: The values never change, so plans may fold batch norms and other scales into them.
            device: The GPU's number; the current one unless given.
            allocator: For the weights and what plans derive from them. It gives memory that no enqueued work uses.
            cache: For the one kernel that changes a tensor's layout.
        """
        options = encode_options({"device": device, "allocator": allocator, "cache": cache}, "Weights")
        self._device = device_or_current(device)
        self._native = _native.Weights.create(self._device, bool(frozen), options)

    @property
    def device(self) -> int:
        return self._device

    @property
    def names(self) -> list[str]:
        """In alphabetical order."""
        return self._native.names()

    @property
    def size_in_bytes(self) -> int:
        """The device memory that it holds, with what its plans have derived from it."""
        return self._native.size_in_bytes()

    def __contains__(self, name: object) -> bool:
        return name in self.names

    def set(self, name: str, value: Array) -> None:
        """Adds a copy of an array, which may be on the host or on a GPU, and have any strides. It waits for that."""
        self._native.set(name, *self._source(name, value)[:2])

    def load(
        self,
        path: str | os.PathLike[str],
        *,
        data_type: DataType | None = None,
        rename: Callable[[str], str | None] | None = None,
    ) -> None:
        """Adds the tensors of a checkpoint in the safetensors format, one at a time.

        Args:
            path: One file, an index of shards, or a folder with model.safetensors or model.safetensors.index.json.
            data_type: To which floats of 16 bits or more are converted.
            rename: Gives the name for a stored tensor, or None to leave it out.
        """
        if rename is not None and not callable(rename):
            raise Error(f"load: rename must be a function, not {type(rename).__name__}")

        def renamed(stored: str) -> str:
            name = stored if rename is None else rename(stored)
            return "" if name is None else checked_text(name, "what rename returns")

        values = {"data_type": None if data_type is None else _data_type.data_type.of(data_type).value}
        self._native.load(checked_path(path), values, renamed)

    def update(self, name: str, value: Array) -> None:
        """Changes a tensor's values, for the later runs of every plan and CUDA graph.

        An array of PyTorch or CuPy on this GPU is copied on its framework's current stream, and the call returns at
        once. Any other is copied on the default stream, and the call waits. Runs on other streams must be ordered
        before or after it.
        """
        view, stream, is_ordered = self._source(name, value)
        self._native.update(name, view, stream)
        if not is_ordered:
            _native.wait_for_stream(self._device, stream)

    def __reduce__(self) -> NoReturn:
        raise Error("a Weights lives on its GPU, and cannot be copied or pickled", "unsupported")

    def _source(self, name: str, value: Array) -> tuple[_native.View, int, bool]:
        """With the stream on which it is ready, and whether its framework keeps it for the work on that stream."""
        what = f'the weight "{checked_text(name, "the name of a weight")}"'
        framework, view = see(value, what)
        device = view.device
        if device == self._device:
            return view, framework.stream(device)(), framework.shares_stream
        if device is not None and device != HOST and not _native.wait_for_stream(device, framework.stream(device)()):
            raise Error(f"{what} cannot be copied while a CUDA graph is being captured")
        return view, 0, False
