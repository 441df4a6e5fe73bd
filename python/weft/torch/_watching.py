"""Notices writes to the memory of parameters, at the cost of reading a flag.

A tensor's version misses a write through `.data`, and an inference tensor has none. So its storage is made
copy-on-write, with no second owner. PyTorch ends that state, and copies nothing, when it hands out a pointer for
writing through any alias. Some readers ask for such a pointer too, so a checksum then tells whether anything changed.

CUDA's `_foreach_` and fused optimizer kernels write through a pointer for reading. Versions show the first, and a hook
on all optimizers the second.
"""

import functools
import operator
import threading
import weakref
from collections.abc import Iterable, Sequence
from typing import Any, Protocol

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook

is_untouched = torch._C._is_cow_tensor
_version_of = operator.attrgetter("_version")

LOCK = threading.RLock()
_CHUNK = 1 << 22  # words


class Dependant(Protocol):
    def invalidate(self) -> None: ...


class Watch:
    """One storage, from when it had some contents until it changes or is freed."""

    def __init__(self, storage: torch.UntypedStorage, checksum: list[int]) -> None:
        self.checksum, self._key = checksum, storage._cdata
        self.dependants: weakref.WeakSet[Dependant] = weakref.WeakSet()
        self._storage: weakref.ref[Any] | None = weakref.ref(storage, lambda _: self.end())

    def end(self) -> None:
        self._storage = None
        _watches.pop(self._key, None)
        for each in list(self.dependants):
            each.invalidate()


_watches: dict[int, Watch] = {}  # by storage


def versions_of(tensors: Sequence[torch.Tensor]) -> tuple[int, ...]:
    try:
        return tuple(map(_version_of, tensors))
    except RuntimeError:  # An inference tensor has none.
        return tuple([each._version for each in tensors if not each.is_inference()])


def touch(tensors: Iterable[torch.Tensor]) -> None:
    """So that their checksums are taken again."""
    for each in tensors:
        each.data_ptr()


def _after_step(optimizer: torch.optim.Optimizer, *arguments: Any) -> None:
    if _watches and not torch.compiler.is_compiling():
        stepped = (each for group in optimizer.param_groups for each in group["params"])
        plain = (each for each in stepped if type(each) in (torch.Tensor, torch.nn.Parameter) and not each.is_sparse)
        touch(filter(is_untouched, plain))


register_optimizer_step_post_hook(_after_step)


def watches_of(tensors: Sequence[torch.Tensor]) -> list[Watch]:
    """Of their storages as they are now. It ends those that have changed, and waits for the GPU if any was touched.

    Hold `LOCK`, and `arm` the tensors before letting go.
    """
    storages = [tensor.untyped_storage() for tensor in tensors]
    pairs = zip(tensors, storages, strict=True)
    touched = {it._cdata: it for tensor, it in pairs if it._cdata not in _watches or not is_untouched(tensor)}
    for (key, storage), checksum in zip(touched.items(), _checksums(list(touched.values())), strict=True):
        if key in _watches and _watches[key].checksum != checksum:
            _watches[key].end()
        if key not in _watches:
            _watches[key] = Watch(storage, checksum)
    return [_watches[storage._cdata] for storage in storages]


def arm(tensors: Iterable[torch.Tensor]) -> bool:
    """False if PyTorch does not own the memory of one, which then cannot be watched."""
    try:
        for tensor in tensors:
            torch._lazy_clone(tensor.detach())
    except RuntimeError:
        return False
    return True


def _checksums(storages: Sequence[torch.UntypedStorage]) -> list[list[int]]:
    """The sums of each chunk's words times random factors, modulo 2^64."""
    longest = min(max((storage.nbytes() for storage in storages), default=0), _CHUNK)

    @functools.cache
    def factors(device: torch.device) -> torch.Tensor:
        """A mix of each position's bits, since a generator's numbers may depend on how many are drawn."""
        mixed = torch.arange(1, longest + 1, device=device)
        for multiplier in (0x5851F42D4C957F2D, 0x2545F4914F6CDD1D):
            mixed *= multiplier
            mixed ^= mixed >> 29
        return mixed | 1

    def sums(storage: torch.UntypedStorage) -> list[torch.Tensor]:
        dtype = torch.uint8 if storage.nbytes() % 4 else torch.int32
        words = torch.empty(0, dtype=dtype, device=storage.device).set_(storage)
        return [(chunk * factors(chunk.device)[: len(chunk)]).sum() for chunk in words.split(_CHUNK)]

    pending = list(map(sums, storages))
    numbers = iter(torch.stack([it for each in pending for it in each]).tolist() if pending else ())
    return [[next(numbers) for _ in each] for each in pending]
