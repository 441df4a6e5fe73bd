"""What plans tell the caller."""

import dataclasses
from typing import Any

from weft import _native


@dataclasses.dataclass(frozen=True)
class CandidateInfo:
    """One way to run a step. The compile option `forced` takes it."""

    step: str  # equal for steps that one kernel can serve
    engine: str
    variant: str
    microseconds: float | None  # if tuning timed it
    failure: str  # why it was dropped, if it was


@dataclasses.dataclass(frozen=True)
class StepInfo:
    """One step of a plan: the ops that an engine runs together."""

    ops: tuple[str, ...]  # the names of the graph's ops that it computes, wholly or in part
    summary: str
    engine: str  # "cudnn", "cublaslt", "generated" or "custom"
    variant: str
    cut: str  # why the step ends where it does
    wave: int  # the steps of one wave may run side by side
    flops: float
    bytes: float
    microseconds: float | None  # measured by tuning or by `Plan.profile`
    candidates: tuple[CandidateInfo, ...]  # its own and its rivals, the most promising first
    is_last_resort: bool  # no fast kernel takes it, so expect many times its roofline


def steps_of(plan: "_native.Plan") -> tuple[StepInfo, ...]:
    steps = []
    for ops, *fields, candidates, is_last_resort in plan.steps():
        row: list[Any] = [tuple(ops), *fields, tuple(CandidateInfo(*it) for it in candidates), is_last_resort]
        steps.append(StepInfo(*row))
    return tuple(steps)


def has_last_resort(plan: "_native.Plan") -> bool:
    return any(step.is_last_resort for step in steps_of(plan))


@dataclasses.dataclass(frozen=True)
class MemoryInfo:
    """In bytes."""

    workspace: int  # all that a run borrows
    intermediates: int  # the part of it that holds tensors between steps
    peak_live: int  # the most that those take during one step
    constants: int  # that its runs read: its own, or shared ones


@dataclasses.dataclass(frozen=True)
class Support:
    """The answer of `Graph.query_support`. It is true if a fast kernel takes the op whole."""

    is_fused: bool
    engine: str  # the one that is expected to be best
    reason: str  # why not

    def __bool__(self) -> bool:
        return self.is_fused
