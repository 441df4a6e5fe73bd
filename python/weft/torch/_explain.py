"""Which ops of a model are left to PyTorch, and what they cost."""

import dataclasses
from collections.abc import Callable
from typing import Any

import torch

from weft._plan import Plan

from ._backend import backend
from ._timing import TIMER, Timer


@dataclasses.dataclass(frozen=True)
class LeftOp:
    """The calls of one op that PyTorch runs for one reason."""

    op: str
    reason: str
    count: int
    microseconds: float
    share: float  # of the time in graphs, from 0 to 1


@dataclasses.dataclass(frozen=True)
class Explanation:
    """One call of a model. Each step was timed by itself, with its launch and a wait for the GPU."""

    graphs: int  # that the call ran. Dynamo starts a new one after code that it cannot trace
    parts: int  # of those, which Weft ran
    plans: tuple[Plan, ...]  # of the parts, with the time of each step. The reference has none
    left: tuple[LeftOp, ...]  # the slowest first
    microseconds: float  # in graphs

    def __str__(self) -> str:
        count = sum(each.count for each in self.left)
        lines = [
            f"{_counted(self.graphs, 'graph')}, {self.microseconds:.0f} us: {_counted(self.parts, 'part')} in Weft, "
            f"and {_counted(count, 'op')} left to PyTorch"
        ]
        lines += [f"{it.share:7.1%} {it.microseconds:8.0f} us {it.count:4} x {it.op}: {it.reason}" for it in self.left]
        return "\n".join(lines)


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def explain(model: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Explanation:
    """Calls a model twice without gradients, and times the second call.

    `model` is what `torch.compile` returned for this backend. Anything else is compiled with the default options.
    """
    function = getattr(model, "_compiled_call_impl", None) or model  # which `Module.compile` sets
    if not hasattr(function, "_torchdynamo_orig_callable") and not isinstance(model, torch._dynamo.OptimizedModule):
        model = torch.compile(model, backend=backend)
    with torch.no_grad():
        model(*arguments, **keywords)
        token = TIMER.set(timer := Timer())
        try:
            model(*arguments, **keywords)
        finally:
            TIMER.reset(token)

    total = sum(seconds for _, seconds in timer.parts) + sum(seconds for _, _, seconds in timer.left)
    times: dict[tuple[str, str], list[float]] = {}
    for op, reason, seconds in timer.left:
        times.setdefault((op, reason), []).append(seconds)
    left = [LeftOp(*key, len(each), sum(each) * 1e6, sum(each) / total) for key, each in times.items()]
    return Explanation(
        graphs=timer.graphs,
        parts=len(timer.parts),
        plans=tuple(plan for plan, _ in timer.parts if plan is not None),
        left=tuple(sorted(left, key=lambda each: -each.microseconds)),
        microseconds=total * 1e6,
    )
