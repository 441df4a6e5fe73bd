"""Weft's copy of a model's parameters, which all of its graphs share."""

import weakref
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import torch

import weft

from ._watching import Dependant, Watch


class Copy:
    """It is frozen, so that plans fold scales into it. When one of its parameters changes, all of it goes."""

    def __init__(self, device: torch.device, options: weft.CompileOptions) -> None:
        self.dependants: weakref.WeakSet[Dependant] = weakref.WeakSet()
        self.is_valid = True
        self._names: dict[Hashable, str] = {}
        self._on_host: dict[str, torch.Tensor] = {}  # for the reference
        self._weights: weft.Weights | None = None
        if device.type == "cuda":
            memory: dict[str, Any] = {"allocator": options.get("allocator"), "cache": options.get("cache")}
            self._weights = weft.Weights(frozen=True, device=device.index, **memory)

    @classmethod
    def among(cls, watches: Sequence[Watch]) -> "Copy | None":
        """The one that has the most of these."""
        counts = Counter(it for watch in watches for it in watch.dependants if isinstance(it, cls) and it.is_valid)
        return counts.most_common(1)[0][0] if counts else None

    def invalidate(self) -> None:
        self.is_valid = False
        for each in list(self.dependants):
            each.invalidate()

    def missing_bytes(self, tensors: Sequence[torch.Tensor], watches: Sequence[Watch]) -> int:
        return sum(
            it.nbytes for it, key in zip(tensors, _keys(tensors, watches), strict=True) if key not in self._names
        )

    def add(self, tensors: Sequence[torch.Tensor], watches: Sequence[Watch]) -> list[str]:
        """Copies those that it lacks, and returns the names of all."""
        keys = _keys(tensors, watches)
        for tensor, watch, key in zip(tensors, watches, keys, strict=True):
            if key not in self._names:
                name = f"parameter.{len(self._names)}"
                if self._weights is None:
                    self._on_host[name] = tensor.detach().clone()
                else:
                    self._weights.set(name, tensor)
                self._names[key] = name
                watch.dependants.add(self)
        return [self._names[key] for key in keys]

    def bound(self, graph: weft.Graph, options: weft.CompileOptions) -> Callable[..., Any]:
        """Runs the graph, and takes the inputs that have no name of this copy's."""
        if self._weights is not None:
            with_weights: weft.CompileOptions = {**options, "constants": self._weights}
            return graph.compile(**with_weights)
        held = [self._on_host.get(tensor.name) for tensor in graph.inputs]

        def run(*arguments: torch.Tensor, sizes: Any) -> Any:
            given = iter(arguments)
            return graph(*[next(given) if each is None else each for each in held], sizes=sizes)

        return run


def _keys(tensors: Sequence[torch.Tensor], watches: Sequence[Watch]) -> list[Hashable]:
    """Two inputs of one graph cannot share a name, so equal tensors are numbered."""
    counts: Counter[Hashable] = Counter()
    keys: list[Hashable] = []
    for tensor, watch in zip(tensors, watches, strict=True):
        key = watch, tensor.storage_offset(), tensor.shape, tensor.stride(), tensor.dtype
        counts[key] += 1
        keys.append((key, counts[key]))
    return keys
