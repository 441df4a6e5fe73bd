"""Chooses the program for a call's parameters: one that is bound to their addresses, or one that takes any."""

import functools
import threading
import warnings
import weakref
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch

import weft
from weft import _native

from ._program import Program, getter_of, is_capturing
from ._variant import Variant

BOUND_AT_ONCE = 2  # sets of parameters. More than that may mean new ones in each call.
WORTHWHILE_CALLS = 1000  # by when a bound program would have saved about as long as compiling it takes
KEPT_BINDINGS = 256


@dataclass
class _Binding:
    storages: list[weakref.ref[torch.UntypedStorage]]  # It ends when one of them is freed.
    wait: int  # calls until it gets a program
    program: Program | None = None


class Binder:
    """Dynamo runs one graph for all modules of a kind, so there is a binding for each set of parameters.

    Plans follow their values, so each call checks only their places: the addresses, types and layouts. In PyTorch 2.11
    Dynamo skips its own guards on a parameter whose `.data` is replaced.
    """

    def __init__(self, variant: Variant, device: torch.device, options: weft.CompileOptions) -> None:
        self.variant, self._device, self._options = variant, device, options
        self._positions = variant.schedule.parameters
        self._parameters = getter_of(self._positions)
        self._bindings: dict[bytes, _Binding] = {}
        self._sets_seen = 0
        self._traced: list[tuple[torch.dtype, torch.Size]] = []  # of the first set
        self._lock = threading.RLock()

    def program_for(self, arguments: Sequence[Any]) -> Program:
        if (places := _native.places(tuple(self._parameters(arguments)))) is None:
            return self._unbound
        binding = self._bindings.get(places)
        if binding is not None and binding.program is not None:
            return binding.program
        with self._lock:
            binding = self._bindings.get(places) or self._add(places, self._parameters(arguments))
            binding.wait -= 1
            if binding.program is None and binding.wait <= 0 and not is_capturing(self._device):
                binding.program = self._bound({position: arguments[position] for position in self._positions})
            return binding.program or self._unbound

    @functools.cached_property
    def _unbound(self) -> Program:
        return Program(self.variant, self._device, self._options)

    def _add(self, places: bytes, parameters: Sequence[torch.Tensor]) -> _Binding:
        self._require_as_traced([(each.dtype, each.shape) for each in parameters])
        for oldest in list(self._bindings)[: 1 - KEPT_BINDINGS]:
            self._bindings.pop(oldest, None)
        end = functools.partial(_end, weakref.ref(self), places)
        storages = [weakref.ref(each.untyped_storage(), end) for each in parameters]
        self._sets_seen += 1
        binding = _Binding(storages, 0 if self._sets_seen <= BOUND_AT_ONCE else WORTHWHILE_CALLS)
        self._bindings[places] = binding
        return binding

    def _require_as_traced(self, found: list[tuple[torch.dtype, torch.Size]]) -> None:
        self._traced = self._traced or found
        for (dtype, shape), traced in zip(found, self._traced, strict=True):
            if (dtype, shape) != traced:
                raise weft.Error(
                    f"a parameter was {traced[0]} {list(traced[1])} when the model was traced, and is now {dtype} "
                    f"{list(shape)}. Dynamo does not notice that in its `.data`: call torch.compiler.reset()"
                )

    def _bound(self, parameters: dict[int, torch.Tensor]) -> Program:
        if not parameters:
            return self._unbound
        try:
            return Program(self.variant, self._device, self._options, parameters)
        except weft.Error as error:  # as when the GPU has no room for what is derived from them
            unbound = self._unbound
            warnings.warn(f"Weft prepares nothing from these parameters, and so is slower: {error}", stacklevel=1)
            return unbound


def _end(reference: weakref.ref[Binder], places: bytes, _storage: object) -> None:
    if binder := reference():
        binder._bindings.pop(places, None)
