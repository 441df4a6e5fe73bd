"""One copy of the constants on a GPU, for all the plans of a graph, a function or a model.

A plan for fixed sizes is fastest with a copy of its own, into which it folds what it can. So the first keeps one until
there is a second plan. It is then compiled again, and both read a frozen `Weights`.
"""

import dataclasses
import math
import threading
import weakref
from collections.abc import Collection, Mapping
from typing import Any, Protocol

from weft import _native
from weft._constant import Constant


class Reader(Protocol):
    """What compiles one graph."""

    def release(self, device: int) -> bool:
        """Lets go of its plan, unless compiling could not give that back."""

    def declared(self, device: int) -> "_native.Plan": ...


@dataclasses.dataclass(eq=False)
class DeviceCopy:
    """Of some constants. Its readers keep it."""

    device: int
    constants: Mapping[str, Constant]
    first_reader: "weakref.ref[Reader]"
    weights: "_native.Weights | None" = None  # None while that one's plan has the copy to itself

    def names_among(self, constants: Mapping[str, Constant]) -> set[str]:
        return {name for name, it in constants.items() if name in self.constants and it.is_same(self.constants[name])}

    def share(self, options: Mapping[str, Any]) -> Reader | None:
        """Makes the `weights`. Returns the first reader, if that now has no plan."""
        first = self.first_reader()
        is_released = first is not None and first.release(self.device)
        weights = _native.Weights.create(self.device, True, dict(options))
        for name, constant in self.constants.items():
            weights.set(name, constant.view(), 0)
        self.weights = weights
        return first if is_released else None


def _elements(constants: Mapping[str, Constant], names: Collection[str]) -> int:
    return sum(math.prod(constants[name].values.shape) for name in names)


class Sharing:
    """Hold its lock to compile. With `from_the_first`, no plan has a copy of its own."""

    def __init__(self, from_the_first: bool = False) -> None:
        self.from_the_first = from_the_first
        self.lock = threading.RLock()
        self._copies: list[weakref.ref[DeviceCopy]] = []

    def find(self, constants: Mapping[str, Constant], inputs: Collection[str], device: int) -> DeviceCopy | None:
        """A copy with at least half of the constants. Weights go by name, so it has no name of the other `inputs`."""
        copies = [copy for it in self._copies if (copy := it())]
        self._copies = list(map(weakref.ref, copies))
        fitting = (it for it in copies if it.device == device and it.constants.keys().isdisjoint(inputs))
        half = _elements(constants, constants) / 2
        return next((it for it in fitting if _elements(constants, it.names_among(constants)) >= half), None)

    def add(self, constants: Mapping[str, Constant], device: int, first_reader: Reader) -> DeviceCopy:
        copy = DeviceCopy(device, constants, weakref.ref(first_reader))
        self._copies.append(weakref.ref(copy))
        return copy
