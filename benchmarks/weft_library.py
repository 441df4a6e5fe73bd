"""Runs the graphs of workloads/ on PyTorch's tensors, through libweft_workloads.so."""

import ctypes
import functools
from collections.abc import Collection, Mapping, Sequence
from ctypes import CFUNCTYPE, POINTER, byref, c_bool, c_char_p, c_size_t, c_void_p
from pathlib import Path

# PyTorch comes before the library is loaded, so that both use the cuDNN that PyTorch ships.
import torch
from torch import Tensor


class WeftError(Exception):
    pass


class NamedArgument(ctypes.Structure):
    _fields_ = (("name", c_char_p), ("tensor", c_void_p), ("is_constant", c_bool))


Allocate = CFUNCTYPE(c_void_p, c_size_t)

PARAMETERS: dict[str, list[type]] = {
    "weft_create": [c_char_p, POINTER(NamedArgument), c_size_t, Allocate, c_bool, POINTER(c_void_p)],
    "weft_run_reference": [c_void_p],
    "weft_create_handle": [c_void_p],
    "weft_compile": [c_void_p, c_bool, c_char_p, c_void_p],
    "weft_save": [c_void_p, c_char_p],
    "weft_restore": [c_void_p, c_char_p, c_void_p],
    "weft_execute": [c_void_p, c_void_p],
    "weft_profile": [c_void_p, c_void_p, POINTER(c_char_p)],
    "weft_memory": [c_void_p, POINTER(c_size_t), POINTER(c_size_t)],
}


def raise_error(message: bytes | None) -> None:
    if message is not None:
        raise WeftError(message.decode(errors="replace"))


def newest_build() -> Path | None:
    built = Path(__file__).resolve().parent.parent.glob("build/*/benchmarks/libweft_workloads.so")
    return max(built, key=lambda path: path.stat().st_mtime, default=None)


def baseline_path(path: Path | None) -> Path | None:
    """Where a second build keeps its cache or its saved plan, so that neither finds the other's."""
    return path and path.with_name(f"{path.name}.baseline")


@functools.cache
def load(path: Path) -> ctypes.CDLL:
    library = ctypes.CDLL(str(path.resolve()))
    for name, parameters in PARAMETERS.items():
        function = getattr(library, name)
        function.argtypes, function.restype = parameters, c_char_p
    library.weft_destroy.argtypes, library.weft_destroy.restype = [c_void_p], None
    library.weft_cudnn_version.restype = c_size_t
    return library


def dlpack_address(capsule: object) -> int:
    """The address of the capsule's DLManagedTensor, whose first member is the DLTensor."""
    pointer_of = ctypes.PYFUNCTYPE(c_void_p, ctypes.py_object, c_char_p)(("PyCapsule_GetPointer", ctypes.pythonapi))
    return int(pointer_of(capsule, b"dltensor"))


def current_stream() -> int:
    return int(torch.cuda.current_stream().cuda_stream)


class Program:
    """A workload bound to its tensors. On the CPU it runs Weft's reference; on a GPU, `compile` it first."""

    def __init__(
        self, library: ctypes.CDLL, name: str, tensors: Mapping[str, Tensor], constants: Collection[str], in_parts: bool
    ) -> None:
        self._library = library
        self._program = c_void_p()
        self._capsules = {key: torch.utils.dlpack.to_dlpack(tensor) for key, tensor in tensors.items()}
        self._outputs = [tensor for key, tensor in tensors.items() if key.startswith("output.")]
        self._device = device = next(iter(tensors.values())).device
        scratch: list[Tensor] = []

        def allocate(size: int) -> int:
            scratch.append(torch.empty(size, dtype=torch.uint8, device=device))
            return int(scratch[-1].data_ptr())

        self._scratch, self._allocate = scratch, Allocate(allocate)
        arguments = (NamedArgument * len(tensors))(
            *(NamedArgument(key.encode(), dlpack_address(it), key in constants) for key, it in self._capsules.items())
        )
        raise_error(
            library.weft_create(name.encode(), arguments, len(tensors), self._allocate, in_parts, byref(self._program))
        )

    def __del__(self) -> None:
        self._library.weft_destroy(self._program)

    def compile(self, effort: str, cache: Path | None = None) -> None:
        """With no folder for the cache, everything is planned anew."""
        folder = bytes(cache) if cache else None
        raise_error(self._library.weft_compile(self._program, effort == "tuned", folder, current_stream()))

    def save(self, path: Path) -> None:
        raise_error(self._library.weft_save(self._program, bytes(path)))

    def restore(self, path: Path) -> None:
        """In place of `compile`."""
        raise_error(self._library.weft_restore(self._program, bytes(path), current_stream()))

    def run(self) -> Sequence[Tensor]:
        """Returns the outputs. On a GPU, it enqueues one run on PyTorch's current stream."""
        if self._device.type == "cpu":
            raise_error(self._library.weft_run_reference(self._program))
        else:
            raise_error(self._library.weft_execute(self._program, current_stream()))
        return self._outputs

    def poison_scratch(self) -> None:
        """Fills the workspace, and the tensors between parts, with what is NaN in every float type."""
        for memory in self._scratch:
            memory.fill_(0xFF)

    def profile(self) -> str:
        plans = c_char_p()
        raise_error(self._library.weft_profile(self._program, current_stream(), byref(plans)))
        return (plans.value or b"").decode()

    def memory(self) -> tuple[int, int]:
        """The bytes that a whole graph's plan has for intermediates, and the peak of live bytes."""
        intermediates, peak_live = c_size_t(), c_size_t()
        raise_error(self._library.weft_memory(self._program, byref(intermediates), byref(peak_live)))
        return intermediates.value, peak_live.value
