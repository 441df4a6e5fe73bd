"""Times the steps of compiled graphs while `explain` runs a model."""

import time
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

import torch
from torch import fx


class Timer:
    def __init__(self) -> None:
        self.graphs = 0
        self.parts: list[tuple[Any, float]] = []  # a profiled plan, or None on the reference, and seconds
        self.left: list[tuple[str, str, float]] = []  # an op, the reason, and seconds

    @staticmethod
    def measure(work: Callable[[], Any]) -> tuple[Any, float]:
        """Its result and its seconds, from an idle GPU to an idle GPU."""
        wait = torch.cuda.synchronize if torch.cuda.is_initialized() else lambda: None
        wait()
        start = time.perf_counter()
        result = work()
        wait()
        return result, time.perf_counter() - start

    def add_part(self, plan: Any, seconds: float) -> None:
        self.parts.append((plan, seconds))

    def add_left(self, op: Any, reason: str, seconds: float) -> None:
        is_named = isinstance(op, str | torch._ops.OperatorBase)
        self.left.append((str(op) if is_named else op.__name__, reason, seconds))


TIMER: ContextVar[Timer | None] = ContextVar("timer", default=None)


def timed_whole(module: fx.GraphModule, reason: str) -> Callable[..., Any]:
    """Runs a graph in PyTorch, as it is."""

    def run(*arguments: Any) -> Any:
        if (timer := TIMER.get()) is None:
            return module.forward(*arguments)
        result, seconds = timer.measure(lambda: module.forward(*arguments))
        timer.graphs += 1
        timer.add_left("a whole graph", reason, seconds)
        return result

    return run
