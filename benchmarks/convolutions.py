#!/usr/bin/env python3
"""Times single convolutions and their gradients at default effort, beside eager PyTorch. It needs the Python package.

The file of shapes is JSON: {"sets": [{"network": true, "shapes": [row, ...]}, ...]}. A row has the groups, the
channels in and out, and for each axis [size, taps, stride, dilation, padding, post_padding]. Each row gives six cases:
three passes in two layouts. The seed draws their batch, their type and their order, so a run that is cut short is a
fair sample. The processes disturb each other, so a case that seems slow is timed again at the end, alone.

Exits with 1 if a result is wrong, or if Weft takes over 1.25 times eager's time and over 2 microseconds more.
"""

import argparse
import contextlib
import json
import math
import multiprocessing
import random
import statistics
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from multiprocessing.synchronize import Lock
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

import weft

PASSES = ("fprop", "dgrad", "wgrad")
TYPES = {"f16": torch.float16, "bf16": torch.bfloat16, "f32": torch.float32}
TOLERANCES = {"f16": 3e-3, "bf16": 1.5e-2, "f32": 1e-4}  # of the error's norm over the result's
MOST_ELEMENTS = 2**27  # of an image or a response; a larger case gets a batch of 1, or else is left out
SLOWEST_RATIO, SLACK = 1.25, 2.0
CALLS, ROUNDS = 10, 5

gpu_lock: Lock  # The processes compile at once, and take turns to time.


class Axis(NamedTuple):
    size: int
    taps: int
    stride: int
    dilation: int
    padding: int
    post_padding: int

    def positions(self, post_padding: int) -> int:
        return (self.size + self.padding + post_padding - (self.taps - 1) * self.dilation - 1) // self.stride + 1

    @property
    def is_symmetric(self) -> bool:
        """Whether the same padding at both ends gives the same windows."""
        return self.positions(self.padding) == self.positions(self.post_padding)


@dataclass(frozen=True)
class Case:
    groups: int
    channels: int
    filters: int
    axes: tuple[Axis, ...]
    kind: str
    channels_last: bool
    dtype: str
    batch: int

    def dims(self) -> tuple[list[int], list[int], list[int]]:
        """Of the image, the weight and the response."""
        return (
            [self.batch, self.channels, *(axis.size for axis in self.axes)],
            [self.filters, self.channels // self.groups, *(axis.taps for axis in self.axes)],
            [self.batch, self.filters, *(axis.positions(axis.post_padding) for axis in self.axes)],
        )

    def fits(self) -> bool:
        return max(math.prod(dims) for dims in self.dims()) <= MOST_ELEMENTS

    def __str__(self) -> str:
        row = [self.groups, self.channels, self.filters, [list(axis) for axis in self.axes]]
        layout = "channels-last" if self.channels_last else "planar"
        return f"{self.kind} {self.dtype} {layout}, batch {self.batch}, {json.dumps(row, separators=(',', ':'))}"


@dataclass(frozen=True)
class Outcome:
    case: Case
    ours: float = math.nan
    theirs: float = math.nan
    plan: str = ""
    failure: str = ""

    @property
    def is_slow(self) -> bool:
        return self.ours > max(SLOWEST_RATIO * self.theirs, self.theirs + SLACK)

    def __str__(self) -> str:
        if self.failure:
            return f"| FAILED | {self.case} | | | {self.failure} |"
        verdict = "SLOW" if self.is_slow else "ok"
        return f"| {verdict} | {self.case} | {self.ours:.1f} | {self.theirs:.1f} | {self.plan} |"


def cases_of(options: argparse.Namespace) -> Iterator[Case]:
    draw = random.Random(options.seed)
    sets = json.loads(options.shapes.read_text())["sets"]
    rows = [row for each in sets if each.get("network") or not options.networks for row in each["shapes"]]
    picks = [(row, kind, last) for row in rows for kind in options.passes for last in (False, True)]
    draw.shuffle(picks)
    for (groups, channels, filters, axes), kind, last in picks:
        shape = (groups, channels, filters, tuple(Axis(*axis) for axis in axes))
        dtype, batch = draw.choice(options.types), draw.choice(options.batches)
        choices = (Case(*shape, kind, last, dtype, size) for size in (batch, 1))
        if case := next((each for each in choices if each.fits()), None):
            yield case


def operand(case: Case, dims: list[int], device: str) -> Tensor:
    if case.channels_last:
        return torch.randn([dims[0], *dims[2:], dims[1]], dtype=TYPES[case.dtype], device=device).movedim(-1, 1)
    return torch.randn(dims, dtype=TYPES[case.dtype], device=device)


def eager(case: Case, image: Tensor, weight: Tensor, response: Tensor) -> Tensor:
    """PyTorch has only symmetric padding, so any other is a copy of the image, or a view of its gradient."""
    ends = [(0, 0) if axis.is_symmetric else (axis.padding, axis.post_padding) for axis in case.axes]
    if not all(axis.is_symmetric for axis in case.axes):
        if case.kind == "dgrad":  # which reads only the image's dims and layout
            sizes = [axis.size + sum(end) for axis, end in zip(case.axes, ends, strict=True)]
            image = image.new_empty([case.batch, *sizes, case.channels]).movedim(-1, 1)
            image = image if case.channels_last else image.new_empty(image.shape)
        else:
            image = torch.nn.functional.pad(image, [amount for end in reversed(ends) for amount in end])
    padding = [axis.padding if axis.is_symmetric else 0 for axis in case.axes]
    stride, dilation = [axis.stride for axis in case.axes], [axis.dilation for axis in case.axes]
    window = (stride, padding, dilation, False, [0] * len(case.axes), case.groups)
    if case.kind == "fprop":
        return torch.convolution(image, weight, None, *window)
    wanted = [case.kind == "dgrad", case.kind == "wgrad", False]
    result: Tensor = torch.ops.aten.convolution_backward(response, image, weight, None, *window, wanted)[wanted[1]]
    for index, axis in enumerate(case.axes if case.kind == "dgrad" else ()):
        result = result.narrow(2 + index, ends[index][0], axis.size)
    return result


def graph_call(case: Case, tensors: Sequence[Tensor]) -> tuple[weft.Graph, dict[str, Tensor]]:
    """The graph and its pack. It writes into the one of the image, the weight and the response that it computes."""
    first, second, result = {"fprop": (0, 1, 2), "dgrad": (2, 1, 0), "wgrad": (0, 2, 1)}[case.kind]
    pack = {"first": tensors[first], "second": tensors[second], "result": torch.empty_like(tensors[result])}
    with weft.Graph(io_data_type=case.dtype) as graph:
        output = getattr(graph, f"conv_{case.kind}")(
            *(graph.tensor_like(pack[name], name=name) for name in ("first", "second")),
            padding=[axis.padding for axis in case.axes],
            post_padding=[axis.post_padding for axis in case.axes],
            stride=[axis.stride for axis in case.axes],
            dilation=[axis.dilation for axis in case.axes],
            groups=case.groups,
        )
        output.set_dim(list(pack["result"].shape)).set_stride(list(pack["result"].stride()))
        output.set_name("result").set_output()
    return graph, pack


def error_of(actual: Tensor, expected: Tensor) -> float:
    return float((actual.double() - expected).norm() / expected.double().norm().clamp(min=1e-30))


class Timed:
    """Calls between two events in one CUDA graph, so that neither a busy host nor a wait for the GPU counts."""

    def __init__(self, call: Callable[[], object]) -> None:
        self._graph = torch.cuda.CUDAGraph()
        self._start, self._stop = (torch.cuda.Event(enable_timing=True, external=True) for _ in range(2))
        self._graph.capture_begin()
        self._start.record()
        for _ in range(CALLS):
            call()
        self._stop.record()
        self._graph.capture_end()

    def microseconds(self) -> float:
        self._graph.replay()
        torch.cuda.synchronize()
        return float(self._start.elapsed_time(self._stop)) * 1000 / CALLS


def least_times(contenders: Sequence[Timed], rounds: int) -> list[float]:
    """The least, since the other processes' compilations use the GPU too."""
    with gpu_lock:
        samples = [[each.microseconds() for each in contenders] for _ in range(rounds)]
    return [min(own) for own in zip(*samples, strict=True)]


def contest(case: Case, device: str) -> Outcome:
    tensors = [operand(case, dims, device) for dims in case.dims()]
    graph, pack = graph_call(case, tensors)
    run = graph.compile() if device == "cuda" else graph
    pack["result"].fill_(torch.nan)
    run(pack)
    error = error_of(pack["result"], eager(case, *tensors))
    if not error <= TOLERANCES[case.dtype]:  # The error may be PyTorch's.
        error = error_of(pack["result"], eager(case, *(each.double() for each in tensors)))
    if not error <= TOLERANCES[case.dtype]:
        return Outcome(case, failure=f"the result is off by {error:.1e}")
    if not isinstance(run, weft.Plan):
        return Outcome(case)
    plan = "; ".join(f"{step.engine} {step.variant}" for step in run.steps)
    contenders = [Timed(lambda: run(pack)), Timed(lambda: eager(case, *tensors))]
    ours, theirs = least_times(contenders, ROUNDS)
    if Outcome(case, ours, theirs).is_slow:
        ours, theirs = map(min, (ours, theirs), least_times(contenders, ROUNDS))
    return Outcome(case, ours, theirs, plan)


def set_up(lock: Lock, device: str) -> None:
    global gpu_lock
    gpu_lock = lock
    torch.set_num_threads(1)
    torch.manual_seed(0)
    torch.backends.cudnn.allow_tf32 = False  # as in Weft
    if device == "cuda":
        torch.cuda.set_stream(torch.cuda.Stream())  # The default stream cannot be captured.


def attempt(work: tuple[Case, str]) -> Outcome:
    try:
        return contest(*work)
    except (weft.Error, RuntimeError) as error:
        return Outcome(work[0], failure=str(error).partition("\n")[0])


def summary(title: str, outcomes: Sequence[Outcome]) -> str:
    ratios = [each.ours / each.theirs for each in outcomes if each.theirs > 0]
    counts = f"{sum(bool(each.failure) for each in outcomes)} failed, {sum(each.is_slow for each in outcomes)} slow"
    times = f"{statistics.geometric_mean(ratios):.2f} of eager's time in geometric mean" if ratios else "none timed"
    return f"{title}: {len(outcomes)} cases, {counts}; {times}"


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("shapes", type=Path, help="the file of shapes")
    add("--networks", action="store_true", help="take only the sets that are of a real network")
    add("--passes", nargs="+", choices=PASSES, default=PASSES)
    add("--types", nargs="+", choices=TYPES, default=["f16", "f32"])
    add("--batches", nargs="+", type=int, default=[1, 8, 32])
    add("--seed", type=int, default=0)
    add("--shard", nargs=2, type=int, default=[0, 1], metavar=("INDEX", "COUNT"), help="take every COUNT-th case")
    add("--cases", type=int, help="stop after so many")
    add("--seconds", type=float, default=math.inf, help="after so long, go on to the cases that seemed slow")
    add("--processes", type=int, default=8, help="(default: %(default)s)")
    add("--device", choices=["cuda", "cpu"], default="cuda", help="cpu only checks, with Weft's reference")
    return parser.parse_args()


def outcomes_of(cases: Sequence[Case], device: str, processes: int, seconds: float) -> Iterator[Outcome]:
    deadline = time.monotonic() + seconds
    context = multiprocessing.get_context("fork")  # before any use of CUDA, so that no worker imports PyTorch again
    left = len(cases)
    with context.Pool(processes, set_up, (context.Lock(), device)) as pool:
        results = pool.imap_unordered(attempt, [(case, device) for case in cases])
        while left > 0 and time.monotonic() < deadline:
            with contextlib.suppress(multiprocessing.TimeoutError):
                yield results.next(timeout=0.2)
                left -= 1


def settled_outcomes(cases: Sequence[Case], options: argparse.Namespace) -> Iterator[Outcome]:
    suspects = []
    for outcome in outcomes_of(cases, options.device, options.processes, options.seconds):
        if outcome.is_slow:
            print(f"To be timed again: {outcome}", file=sys.stderr, flush=True)
            suspects.append(outcome.case)
        else:
            yield outcome
    yield from outcomes_of(suspects, options.device, 1, math.inf)


def main() -> int:
    options = parse_options()
    cases = list(cases_of(options))[options.shard[0] :: options.shard[1]][: options.cases]
    outcomes: list[Outcome] = []
    print("| | Case | Weft, µs | Eager | Plan |\n|---|---|---|---|---|", flush=True)
    for outcome in settled_outcomes(cases, options):
        outcomes.append(outcome)
        print(outcome, flush=True)
    print()
    for kind in options.passes:
        print(summary(kind, [each for each in outcomes if each.case.kind == kind]))
    print(summary(f"Of {len(cases)}", outcomes))
    return int(any(each.failure or each.is_slow for each in outcomes))


if __name__ == "__main__":
    sys.exit(main())
