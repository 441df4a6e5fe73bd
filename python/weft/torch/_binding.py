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

from ._program import Program, getter_of, is_capturing
from ._variant import Variant

BOUND_AT_ONCE = 2  # sets of parameters. More than that may mean new ones in each call.
WORTHWHILE_CALLS = 1000  # by when a bound program would have saved about as long as compiling it takes
KEPT_BINDINGS = 256

_Addresses = tuple[int, ...]
_address_of = torch.Tensor.data_ptr


@dataclass
class _Binding:
    storages: list[weakref.ref[torch.UntypedStorage]]  # It ends when one of them is freed.
    wait: int  # calls until it gets a program
    program: Program | None = None


class Binder:
    """Dynamo runs one graph for all modules of a kind, so there is a binding for each set of parameters.

    Its guards hold their types and layouts, and plans follow their values. That leaves only the addresses to check.
    """

    def __init__(self, variant: Variant, device: torch.device, options: weft.CompileOptions) -> None:
        self.variant, self._device, self._options = variant, device, options
        self._positions = variant.schedule.parameters
        self._parameters = getter_of(self._positions)
        self._bindings: dict[_Addresses, _Binding] = {}
        self._sets_seen = 0
        self._lock = threading.RLock()

    def program_for(self, arguments: Sequence[Any]) -> Program:
        addresses = tuple(map(_address_of, self._parameters(arguments)))
        binding = self._bindings.get(addresses)
        if binding is not None and binding.program is not None:
            return binding.program
        with self._lock:
            binding = self._bindings.get(addresses) or self._add(addresses, self._parameters(arguments))
            binding.wait -= 1
            if binding.program is None and binding.wait <= 0 and not is_capturing(self._device):
                binding.program = self._bound({position: arguments[position] for position in self._positions})
            return binding.program or self._unbound

    @functools.cached_property
    def _unbound(self) -> Program:
        return Program(self.variant, self._device, self._options)

    def _add(self, addresses: _Addresses, parameters: Sequence[torch.Tensor]) -> _Binding:
        for oldest in list(self._bindings)[: 1 - KEPT_BINDINGS]:
            self._bindings.pop(oldest, None)
        end = functools.partial(_end, weakref.ref(self), addresses)
        storages = [weakref.ref(each.untyped_storage(), end) for each in parameters]
        self._sets_seen += 1
        binding = _Binding(storages, 0 if self._sets_seen <= BOUND_AT_ONCE else WORTHWHILE_CALLS)
        self._bindings[addresses] = binding
        return binding

    def _bound(self, parameters: dict[int, torch.Tensor]) -> Program:
        if not parameters:
            return self._unbound
        try:
            return Program(self.variant, self._device, self._options, parameters)
        except weft.Error as error:  # as when the GPU has no room for what is derived from them
            unbound = self._unbound
            warnings.warn(f"Weft prepares nothing from these parameters, and so is slower: {error}", stacklevel=1)
            return unbound


def _end(reference: weakref.ref[Binder], addresses: _Addresses, _storage: object) -> None:
    if binder := reference():
        binder._bindings.pop(addresses, None)
