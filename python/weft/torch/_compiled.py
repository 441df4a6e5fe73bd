"""One of Dynamo's graphs, as the function that runs it."""

import threading
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils._python_dispatch import _disable_current_modes

import weft

from ._binding import Binder
from ._symbols import SCALARS, Numbers, Symbols
from ._timing import TIMER
from ._types import Traced
from ._variant import Source

KEPT_SIZES = 1024  # that need not be worked out again
KEPT_VARIANTS = 32


@dataclass(frozen=True)
class _Sized:
    """What a call's sizes decide."""

    binder: Binder
    sizes: dict[str, int] | None  # of the ranges
    slots: list[Any]  # after those of the arguments


class CompiledGraph:
    """It is lowered at its first call, which has the real tensors and the final guards."""

    _boxed_call = True  # It takes its arguments as one list.

    def __init__(
        self, traced: Traced, device: torch.device, held: Collection[int], options: weft.CompileOptions
    ) -> None:
        """`held` has the identities of the parameters and buffers of the first call."""
        self._traced, self._device, self._held, self._options = traced, device, held, options
        self._source: Source | None = None
        self._lock = threading.RLock()
        self._binders: list[Binder] = []  # the last used first
        self._sized: dict[Numbers, _Sized] = {}

    def __call__(self, arguments: Sequence[Any]) -> Sequence[Any]:
        if torch._C._len_torch_dispatch_stack():  # AOTAutograd looks at the custom ops of a first call with a mode.
            with _disable_current_modes():
                return self(arguments)
        if torch.is_grad_enabled():  # Parameters may require gradients, which the graph has turned off itself.
            with torch.no_grad():
                return self(arguments)
        source = self._source or self._start(arguments)
        numbers = source.symbols.read(arguments)
        sized = self._sized.get(numbers) or self._add_sizes(source, numbers, len(arguments))
        program, slots = sized.binder.program_for(arguments), [*arguments, *sized.slots]
        timer = TIMER.get()
        return program.run(slots, sized.sizes) if timer is None else program.run_timed(slots, sized.sizes, timer)

    def _start(self, arguments: Sequence[Any]) -> Source:
        with self._lock:
            if self._source is None:
                held = [position for position, each in enumerate(arguments) if id(each) in self._held]
                symbols = Symbols(self._traced.graph)
                self._source = Source(self._traced, self._device, symbols, held)
            return self._source

    def _add_sizes(self, source: Source, numbers: Numbers, first_slot: int) -> _Sized:
        with self._lock:
            shapes = source.symbols.as_shapes(numbers)
            binder = next((it for it in self._binders if it.variant.coverage.sizes(shapes) is not None), None)
            binder = binder or Binder(source.variant_for(numbers), self._device, self._options)
            self._binders = [binder, *(it for it in self._binders if it is not binder)][:KEPT_VARIANTS]

            schedule = binder.variant.schedule
            stored = map(schedule.stored.get, range(first_slot, schedule.slot_count))
            slots = [source.symbols.evaluate(it, numbers) if isinstance(it, SCALARS) else it for it in stored]
            sized = _Sized(binder, binder.variant.coverage.sizes(shapes) or None, slots)
            kept = [it for it in self._sized.items() if it[1].binder in self._binders][1 - KEPT_SIZES :]
            self._sized = dict([*kept, (numbers, sized)])
            return sized
