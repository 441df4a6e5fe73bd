"""The `Weights` that all graphs of a model share. It borrows the parameters where PyTorch has them."""

import threading
import weakref
from collections import Counter
from collections.abc import Hashable, Mapping
from typing import Any

import torch

import weft
from weft._frameworks import see

_LOCK = threading.Lock()


class _Lender:
    """A name stands for a place in memory, so it serves whichever tensor lies there."""

    def __init__(self, device: torch.device, options: weft.CompileOptions) -> None:
        memory: dict[str, Any] = {"allocator": options.get("allocator"), "cache": options.get("cache")}
        self.weights = weft.Weights(device=device.index, **memory)
        self._names: dict[Hashable, str] = {}

    def name_of(self, tensor: torch.Tensor, counts: Counter[Hashable]) -> str:
        """Two inputs of one graph cannot share a name, so `counts` numbers equal tensors."""
        place = tensor.data_ptr(), tensor.shape, tensor.stride(), tensor.dtype
        counts[place] += 1
        if (key := (place, counts[place])) not in self._names:
            name = f"parameter.{len(self._names)}"
            if tensor.is_neg():
                raise weft.Error("the values of a parameter are not those in its memory", "unsupported")
            self.weights._native.borrow(name, see(tensor, "a parameter")[1])
            self._names[key] = name
        return self._names[key]


_lenders: weakref.WeakKeyDictionary[torch.UntypedStorage, _Lender] = weakref.WeakKeyDictionary()


def borrowed(
    parameters: Mapping[int, torch.Tensor], device: torch.device, options: weft.CompileOptions
) -> tuple[weft.Weights, dict[int, str]]:
    """Their model's `Weights`, and the name that each has there. It keeps none of them alive."""
    storages = [each.untyped_storage() for each in parameters.values()]
    with _LOCK:
        lender = next(filter(None, map(_lenders.get, storages)), None) or _Lender(device, options)
        _lenders.update(dict.fromkeys(storages, lender))
        counts: Counter[Hashable] = Counter()
        return lender.weights, {position: lender.name_of(each, counts) for position, each in parameters.items()}
