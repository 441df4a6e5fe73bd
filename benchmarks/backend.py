#!/usr/bin/env python3
"""Checks and times `torch.compile(model, backend="weft")` on unmodified public architectures, beside PyTorch's modes.

Weft has default settings, and is called as a user calls it. So is eager PyTorch. Inductor's modes freeze the weights,
and are replayed as CUDA graphs. Weft's error against f32 may be at most twice eager's.

It needs the Python package, transformers, timm, torchvision and diffusers. Exits with 1 if anything failed.
"""

import argparse
import copy
import json
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass, field
from functools import partial
from pathlib import Path

import torch
import workers
from compare import failure_noted, rounds_of, subset_of, time_in_turns
from gpu_lock import GpuLock
from launches import LAUNCHES, rolled
from problem import Deviation, MismatchError
from public_models import CORE, HELD_OUT, MODELS, Inputs, make
from results import MODES, Row, cell, mean_line, missing_modes, ratio, table_line
from torch import Tensor
from torch._dynamo.utils import counters
from torch.utils._pytree import tree_leaves
from torch_workloads import Replay, in_mode

import weft
import weft.torch

GROUPS = {"all": list(MODELS), "core": list(CORE), "held-out": list(HELD_OUT)}
WARM_UP_CALLS = 30  # by which Weft replays a CUDA graph
CALLS_PER_ROUND = 4
LATER_SIZES = 2

Model = Callable[..., object]


@dataclass
class ModelRow(Row):
    """The contenders are "weft" and PyTorch's modes."""

    steps: int | None = None
    left_to_pytorch: dict[str, int] | None = None  # calls, by op
    later_compilations: int | None = None  # at the sizes after the second
    cached: list[str] = field(default_factory=list)  # the contenders whose first call was not cold

    def cold_ratio(self, seconds: dict[str, float]) -> float | None:
        """Inductor's first call over Weft's."""
        return None if {"weft", "compile"} & set(self.cached) else ratio(seconds.get("compile"), seconds.get("weft"))


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("names", nargs="*", metavar="NAME", help=f"all unless given: {', '.join([*GROUPS, *MODELS])}")
    add("--modes", type=subset_of(MODES), default=list(MODES), help="PyTorch's; max-autotune is for the core models")
    add("--sizes", action="store_true", help="check other batch sizes and lengths, and count what they compile")
    add("--rounds", type=int, default=7, help=f"each of {CALLS_PER_ROUND} calls (default: %(default)s)")
    add("--json", type=Path, metavar="FILE", help="write the results there")
    add("--plans", type=Path, metavar="FILE", help="write each plan there, with the time of each step")
    add("--device", choices=["cuda", "cpu"], default="cuda", help="cpu only checks, with Weft's reference")
    workers.add_options(parser)
    options = parser.parse_args()
    options.names = list(dict.fromkeys(it for name in options.names or MODELS for it in GROUPS.get(name, [name])))
    if unknown := [name for name in options.names if name not in MODELS]:
        parser.error(f"no model or group is named {', '.join(unknown)}")
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")
    if options.device == "cuda" and not torch.cuda.is_available():
        parser.error("PyTorch sees no GPU; --device cpu checks the models without one")
    return options


def float_outputs(result: object) -> list[Tensor]:
    return [leaf for leaf in tree_leaves(result) if isinstance(leaf, Tensor) and leaf.is_floating_point()]


class Answer:
    """A model's outputs in f32 for some inputs, and eager PyTorch's errors."""

    def __init__(self, module: torch.nn.Module, in_f32: torch.nn.Module, inputs: Inputs) -> None:
        widened = {key: x.float() if x.is_floating_point() else x for key, x in inputs.items()}
        self.exact = float_outputs(in_f32(**widened))
        self.eager_errors = self.errors(module(**inputs))
        if not all(error < 0.1 for error in self.eager_errors):
            raise MismatchError(f"eager PyTorch is off by {self.eager_errors}, so the check would tell nothing")

    def errors(self, result: object) -> list[float]:
        return [Deviation.between(*pair).l2 for pair in zip(float_outputs(result), self.exact, strict=True)]

    def accepts(self, result: object) -> bool:
        return all(error <= 2 * own for error, own in zip(self.errors(result), self.eager_errors, strict=True))

    def check(self, result: object) -> None:
        if not self.accepts(result):
            raise MismatchError(f"the outputs are off by {self.errors(result)}, and eager's by {self.eager_errors}")


class Calls:
    """Calls back to back. An untimed one goes first, so that the host works ahead as it does in a loop."""

    def __init__(self, call: Callable[[], object]) -> None:
        self._call = call

    def microseconds(self, calls: int) -> float:
        events = [torch.cuda.Event(enable_timing=True) for _ in range(calls + 1)]
        for event in events:
            self._call()
            event.record()
        events[-1].synchronize()
        return float(events[0].elapsed_time(events[-1]) * 1000 / calls)


def compilations() -> int:
    """Grows whenever Dynamo or Weft compiles, also from a cache."""
    lookups = weft.Cache.shared().statistics()
    return int(counters["stats"]["unique_graphs"]) + lookups.hits + lookups.misses


class Contest:
    """All contenders on one model. One that fails drops out, and the others go on."""

    def __init__(self, row: ModelRow, options: argparse.Namespace, gpu: GpuLock) -> None:
        self._row, self._options, self._gpu = row, options, gpu
        self._is_timed = options.device == "cuda"
        self._calls: dict[str, Calls] = {}
        with gpu.shared():
            self._example = make(row.name, options.device)
            self._module, self._inputs = self._example.module, self._example.inputs(0)
            self._in_f32 = copy.deepcopy(self._module).float()
            self._answers = []
            for launch in range(LAUNCHES):
                with rolled(self._inputs.items(), launch):
                    self._answers.append(Answer(self._module, self._in_f32, self._inputs))
            if self._answers[0].accepts(self._answers[1].exact):
                raise MismatchError("the outputs hardly depend on the inputs, so the check would tell nothing")
        row.l2_errors["eager"] = max(self._answers[0].eager_errors)
        self._weft = torch.compile(self._module, backend="weft", options={"reference": not self._is_timed})

    def hold(self) -> Iterator[ModelRow]:
        """Yields the row after each stage."""
        row, options = self._row, self._options
        with failure_noted(row, "weft"):
            self._enter_weft()
        with failure_noted(row, "explain"):
            if "weft" in row.compile_seconds:
                self._explain()
        yield row
        modes = [mode for mode in options.modes if mode != "max-autotune" or row.name in CORE]
        for entering in rounds_of(modes) if self._is_timed else ():
            for mode in entering:
                with failure_noted(row, mode):
                    self._enter_pytorch(mode)
            with self._gpu.owned():
                row.microseconds = time_in_turns(self._calls, options.rounds, CALLS_PER_ROUND)
            yield row
        with failure_noted(row, "sizes"):
            if options.sizes and "weft" not in row.failures:
                self._try_other_sizes()

    def _enter_weft(self) -> None:
        call = partial(self._weft, **self._inputs)
        if weft.Cache.shared().entries():
            self._row.cached.append("weft")
        with self._row.compiling("weft"):
            result = call()
        self._row.l2_errors["weft"] = max(self._answers[0].errors(result))
        self._answers[0].check(result)
        del result
        if not self._is_timed:
            return
        for _ in range(WARM_UP_CALLS):
            call()
        # A kernel that reads too early finds the last call's values, which are right if the inputs are unchanged.
        for launch in reversed(range(LAUNCHES)):
            with rolled(self._inputs.items(), launch):
                self._answers[launch].check(call())
        self._calls["weft"] = Calls(call)

    def _explain(self) -> None:
        explanation = weft.torch.explain(self._weft, **self._inputs)
        self._row.steps = sum(len(plan.steps) for plan in explanation.plans)
        self._row.left_to_pytorch = {}
        for each in explanation.left:
            self._row.left_to_pytorch[each.op] = self._row.left_to_pytorch.get(each.op, 0) + each.count
        if self._options.plans:
            parts = [f"## {self._row.name}", explanation, *explanation.plans, ""]
            workers.append(self._options.plans, "\n".join(map(str, parts)))

    def _enter_pytorch(self, mode: str) -> None:
        if mode == "eager":
            self._calls[mode] = Calls(partial(self._module, **self._inputs))
            return
        call = partial(in_mode(copy.deepcopy(self._module), mode), **self._inputs)
        hits = counters["inductor"]["fxgraph_cache_hit"]
        with self._row.compiling(mode):
            call()
        if counters["inductor"]["fxgraph_cache_hit"] > hits:
            self._row.cached.append(mode)
        self._row.l2_errors[mode] = max(self._answers[0].errors(call()))
        self._calls[mode] = Calls(Replay(call, calls=1).launch)

    def _try_other_sizes(self) -> None:
        counts = []
        for step in range(1, 2 + LATER_SIZES):
            inputs = self._example.inputs(step)
            with self._gpu.shared():
                answer = Answer(self._module, self._in_f32, inputs)
            before = compilations()
            with self._row.compiling(f"weft at size {step + 1}"):
                result = self._weft(**inputs)
            counts.append(compilations() > before)
            answer.check(result)
        self._row.later_compilations = sum(counts[1:])


def run_contest(name: str, options: argparse.Namespace, gpu: GpuLock) -> Iterator[ModelRow]:
    row = ModelRow(name, [group for group, members in GROUPS.items() if name in members])
    torch.backends.cudnn.benchmark = True
    with failure_noted(row, "all"):
        yield from Contest(row, options, gpu).hold()
    yield row


LEGEND = """Times are in us. Weft's speed-ups are "vs comp" over compile, and "vs best" over the best mode.
"error" is its L2 error over eager's, "left" the calls left to PyTorch, and "later" the sizes after the second that
compiled. First calls are in seconds, and * was not cold."""
TITLES = ("eager", "compile", "max-auto", "weft", "vs comp", "vs best", "error", "steps", "left", "later")


def line(row: ModelRow) -> str:
    left = row.left_to_pytorch
    cells = [
        *(cell(row.microseconds.get(contender), 0) for contender in (*MODES, "weft")),
        *(cell(row.speedup("weft", rivals), 2) for rivals in (["compile"], MODES)),
        cell(ratio(row.l2_errors.get("weft"), row.l2_errors.get("eager")), 2),
        *(
            cell(count, 0)
            for count in (row.steps, None if left is None else sum(left.values()), row.later_compilations)
        ),
        *(cell(row.compile_seconds.get(it)) + "*" * (it in row.cached) for it in ("weft", "compile")),
    ]
    return table_line(row.name, cells)


def summary(rows: Sequence[ModelRow]) -> Iterator[str]:
    def mean_of(group: str, title: str, ratio_of: Callable[[ModelRow], float | None]) -> Iterator[str]:
        return mean_line(f"{group}, {title}", {row.name: ratio_of(row) for row in rows if group in row.groups})

    yield from mean_of("all", "Weft over compile", lambda row: row.speedup("weft", ["compile"]))
    yield from mean_of("held-out", "Weft over compile", lambda row: row.speedup("weft", ["compile"]))
    yield from mean_of("core", "Weft over the best mode", lambda row: row.speedup("weft"))
    yield from missing_modes([row for row in rows if "core" in row.groups])
    yield from mean_of("all", "compile's first call over Weft's", lambda row: row.cold_ratio(row.compile_seconds))
    yield from mean_of("all", "the same in CPU time", lambda row: row.cold_ratio(row.compile_cpu_seconds))
    right = [row for row in rows if "weft" in row.l2_errors and "weft" not in row.failures]
    whole = [row for row in right if row.left_to_pytorch == {}]
    yield f"Of {len(rows)} models {len(right)} are right, and {len(whole)} of those leave no op to PyTorch."
    if sized := [row.later_compilations for row in rows if row.later_compilations is not None]:
        yield f"Of {len(sized)} that ran at other sizes, {sized.count(0)} compiled nothing after the second."


def main() -> int:
    options = parse_options()
    device = torch.cuda.get_device_name() if options.device == "cuda" else "CPU"
    machine = f"{device}, PyTorch {torch.__version__}, {options.processes} processes side by side"
    print(f"{machine}\n{LEGEND}\n{table_line('model', [*TITLES, 'weft s', 'comp s'])}", flush=True)
    if options.plans:
        options.plans.write_text(f"# {machine}\n")
    rows: list[ModelRow] = []
    for rows, ended in workers.run(run_contest, options.names, options, ModelRow):
        if options.json:
            options.json.write_text(json.dumps({"machine": machine, "rows": [*map(asdict, rows)]}, indent=1) + "\n")
        if ended:
            print(line(ended), flush=True)
    print("\n".join(summary(rows)))
    return workers.exit_status(rows)


if __name__ == "__main__":
    sys.exit(main())
