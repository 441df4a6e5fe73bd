"""A variant's steps, ready to run on one set of parameters."""

import copy
import operator
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch.fx.node import map_aggregate

import weft
from weft._report import has_last_resort

from ._parameters import borrowed
from ._part import Part
from ._schedule import Slot, TorchStep
from ._timing import Timer
from ._variant import Variant
from ._whole import original_of

Sizes = Mapping[str, int] | None

FREQUENT_RUNS = 100  # by when last resorts have lost about as long as compiling takes
COUNTED_SIZES = 1024


def is_capturing(device: torch.device) -> bool:
    return device.type == "cuda" and bool(torch.cuda.is_current_stream_capturing())


def getter_of(positions: Sequence[int]) -> Callable[[Sequence[Any]], Sequence[Any]]:
    """`operator.itemgetter` gives a tuple only for two positions or more."""
    if len(positions) > 1:
        return operator.itemgetter(*positions)
    return operator.itemgetter(slice(positions[0], positions[0] + 1) if positions else slice(0))


class _InTorch:
    def __init__(self, step: TorchStep) -> None:
        self.reads, self.writes = step.reads, (step.slot,)
        self._step, self._op = step, original_of(step.op)

    def run(self, slots: list[Any], sizes: Sizes) -> None:
        step = self._step
        arguments, options = map_aggregate(step.arguments, lambda it: slots[it.index] if type(it) is Slot else it)
        with torch._C._DisableAutocast():  # The graph has its casts.
            slots[step.slot] = self._op(*arguments, **options)

    def run_timed(self, slots: list[Any], sizes: Sizes, timer: Timer) -> None:
        _, seconds = timer.measure(lambda: self.run(slots, sizes))
        if self._step.reason is not None:
            timer.add_left(self._op, self._step.reason, seconds)


class _InWeft:
    def __init__(self, run: Any, part: Part, reads: Sequence[int], writes: Sequence[int]) -> None:
        self.runnable, self.reads, self.writes = run, reads, writes
        targets = {target for target, _ in part.updates}
        self._updated = {port.slot for port in part.inputs if port.value in targets}
        self._operands = getter_of(reads)

    def run(self, slots: list[Any], sizes: Sizes) -> None:
        results = self.runnable(*self._operands(slots), sizes=sizes)
        if len(self.writes) == 1:
            slots[self.writes[0]] = results
        else:
            for slot, result in zip(self.writes, results, strict=True):
                slots[slot] = result

    def run_timed(self, slots: list[Any], sizes: Sizes, timer: Timer) -> None:
        profiled = None
        if isinstance(self.runnable, weft.Plan):  # A profile counts as a run, so it gets copies of what that updates.
            operands = [slots[it].clone() if it in self._updated else slots[it] for it in self.reads]
            profiled = self.runnable.profile(*operands, sizes=sizes)
        timer.add_part(profiled, timer.measure(lambda: self.run(slots, sizes))[1])


class Program:
    def __init__(
        self,
        variant: Variant,
        device: torch.device,
        options: weft.CompileOptions,
        parameters: Mapping[int, torch.Tensor] | None = None,
    ) -> None:
        """It serves only calls that have `parameters` at these positions, in the same memory."""
        self._device, self._options = device, options.copy()
        self._names: Mapping[int, str] = {}
        if device.type == "cuda":
            self._options["device"] = device.index
            if parameters:
                self._options["constants"], self._names = borrowed(parameters, device, options)
        self._runs_at: Counter[tuple[int, ...]] = Counter()  # by sizes
        schedule = variant.schedule
        self._steps = [
            self._in_weft(it, *variant.graphs[it]) if isinstance(it, Part) else _InTorch(it) for it in schedule.steps
        ]
        self._results = getter_of(schedule.results)
        last_uses = {slot: index for index, step in enumerate(self._steps) for slot in (*step.writes, *step.reads)}
        self._runs: list[tuple[Callable[[list[Any], Sizes], None], list[int]]] = [(it.run, []) for it in self._steps]
        for slot, index in last_uses.items():
            if slot not in schedule.results and index < len(self._steps) - 1:
                self._runs[index][1].append(slot)

    def run(self, slots: list[Any], sizes: Sizes) -> Sequence[Any]:
        if sizes:
            self._count_run(sizes)
        for run, dead in self._runs:
            run(slots, sizes)
            for slot in dead:
                slots[slot] = None
        return self._results(slots)

    def run_timed(self, slots: list[Any], sizes: Sizes, timer: Timer) -> Sequence[Any]:
        timer.graphs += 1
        for step, (_, dead) in zip(self._steps, self._runs, strict=True):
            step.run_timed(slots, sizes, timer)
            for slot in dead:
                slots[slot] = None
        return self._results(slots)

    def _count_run(self, sizes: Mapping[str, int]) -> None:
        """Frequent sizes get exact plans where the general ones are slow."""
        if len(self._runs_at) > COUNTED_SIZES:
            self._runs_at.clear()
        self._runs_at[key := tuple(sizes.values())] += 1
        if self._runs_at[key] != FREQUENT_RUNS:
            return
        if is_capturing(self._device):
            self._runs_at[key] -= 1
            return
        for step in self._steps:
            plan = getattr(step, "runnable", None)
            if isinstance(plan, weft.Plan) and has_last_resort(plan._native.at(sizes)):
                plan.specialize(sizes)

    def _in_weft(self, part: Part, graph: weft.Graph, writes: Sequence[int]) -> _InWeft:
        reads = [port.slot for port in part.inputs if port.slot not in self._names]
        if self._names:
            graph = copy.copy(graph)
            for port, tensor in zip(part.inputs, graph.inputs, strict=True):
                if port.slot in self._names:
                    tensor.set_name(self._names[port.slot])
        return _InWeft(graph.compile(**self._options) if self._device.type == "cuda" else graph, part, reads, writes)
