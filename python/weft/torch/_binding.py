"""Chooses the program for a call's parameters: one on Weft's copy of them, or one that reads them in place."""

import functools
import weakref
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import torch

from ._copies import Copy
from ._program import Program, getter_of
from ._settings import Settings
from ._timing import TIMER
from ._variant import Variant
from ._watching import LOCK, Watch, arm, is_untouched, touch, versions_of, watches_of

WORTHWHILE_CALLS = 1000  # by when a copy has saved about as long as compiling for it takes
SURE_STREAK = 4  # After so many calls on one binding, the next is expected to take it too.
SPARE_MEMORY = 2  # A copy is made only if this many times its size is free.


class _Binding:
    """A program on a copy. It removes itself when that is out of date."""

    def __init__(self, binder: "Binder", key: Hashable, program: Program) -> None:
        self.program, self.calls = program, 0
        self.versions: tuple[int, ...] = ()
        self._binder, self._key = weakref.ref(binder), key

    def invalidate(self) -> None:
        if binder := self._binder():
            binder.drop(self._key)


class Binder:
    """Dynamo runs one graph for all modules of a kind, so there is a binding for each set of parameters."""

    def __init__(self, variant: Variant, device: torch.device, settings: Settings) -> None:
        self.variant, self._device, self._settings = variant, device, settings
        self._positions = [] if settings.parameters == "live" else variant.schedule.parameters
        self._parameters = getter_of(self._positions)
        self._is_watching = settings.parameters == "watched"
        self._is_capturing = torch._C._cuda_isCurrentStreamCapturing if device.type == "cuda" else lambda: False
        self._bindings: dict[Hashable, _Binding] = {}
        self._is_pure = variant.schedule.is_pure
        self._last: _Binding | None = None
        self._streak = 0  # calls in a row that took it
        self._losses = 0  # copies in a row that were out of date before they had paid
        self._delay = 0  # calls until the next copy is made

    def run(self, arguments: Sequence[Any], run: Callable[[Program], Sequence[Any]]) -> Sequence[Any]:
        # A replay of the caller's CUDA graph runs no check, and must see later changes all the same.
        if not self._positions or (self._is_watching and self._is_capturing()):
            return run(self._live)
        # A run that only makes new tensors can be thrown away, so the GPU need not wait for the check.
        guess = self._last if self._streak >= SURE_STREAK and self._is_pure and TIMER.get() is None else None
        results = run(guess.program) if guess is not None else ()
        binding = self._binding_for(self._parameters(arguments))
        self._last, self._streak = binding, self._streak + 1 if binding is self._last else 0
        if binding is None:
            return run(self._live)
        binding.calls += 1
        return results if binding is guess else run(binding.program)

    def _binding_for(self, parameters: Sequence[torch.Tensor]) -> _Binding | None:
        """A storage has one Python object for all its life, and a binding ends with it."""
        key = (*map(id, map(torch.Tensor.untyped_storage, parameters)), *map(torch.Tensor.storage_offset, parameters))
        binding = self._bindings.get(key)
        if binding is not None and not self._is_watching:
            return binding
        versions = versions_of(parameters)
        if binding is not None and binding.versions == versions and all(map(is_untouched, parameters)):
            return binding
        if binding is None or binding.versions != versions:
            touch(parameters)
        if binding := self._renewed(key, parameters):
            binding.versions = versions
        return binding

    def drop(self, key: Hashable) -> None:
        """After two losses in a row, each makes the wait for the next copy four times as long."""
        if binding := self._bindings.pop(key, None):
            self._last = None
            self._losses = 1 + (self._losses if binding.calls < WORTHWHILE_CALLS else 0)
            self._delay = 4 ** (self._losses + 1) if self._losses > 1 else 0

    @functools.cached_property
    def _live(self) -> Program:
        return Program(self.variant, self._device, self._settings.options)

    def _renewed(self, key: Hashable, parameters: Sequence[torch.Tensor]) -> _Binding | None:
        if key not in self._bindings and (self._delay or self._is_capturing()):
            self._delay = max(self._delay - 1, 0)
            return None
        with LOCK:
            watches = watches_of(parameters)
            if key not in self._bindings and not self._delay and arm(parameters):
                self._bind(key, parameters, watches)
            if key not in self._bindings:
                self._delay = self._delay or WORTHWHILE_CALLS
                return None
            arm(parameters)
            return self._bindings.get(key)

    def _bind(self, key: Hashable, parameters: Sequence[torch.Tensor], watches: Sequence[Watch]) -> None:
        held = Copy.among(watches) or Copy(self._device, self._settings.options)
        needed = SPARE_MEMORY * held.missing_bytes(parameters, watches)
        if self._device.type == "cuda" and needed > torch.cuda.mem_get_info(self._device)[0]:
            return
        names = dict(zip(self._positions, held.add(parameters, watches), strict=True))
        binding = _Binding(self, key, Program(self.variant, self._device, self._settings.options, held, names))
        held.dependants.add(binding)
        self._bindings[key] = binding
