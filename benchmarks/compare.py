#!/usr/bin/env python3
"""Checks Weft against PyTorch on each workload, and then times both in the same way on the same tensors.

The contenders are PyTorch's modes, Weft's efforts, and "parts": the same graph as a caller would split it, with a plan
for each big op and its pointwise followers. Each is captured ten times into a CUDA graph. The graphs are replayed in
turns, in an order that rotates, because a card that has just run big matmuls is slower.

Each workload has a process of its own. max-autotune takes minutes, so the others are timed once before it joins them.
Exits with 1 if anything failed.
"""

import argparse
import statistics
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import Protocol

import torch
import weft_library
import workers
from gpu_lock import GpuLock
from held_out_workloads import HELD_OUT, STUDIED
from problem import MismatchError, Problem
from results import EFFORTS, MODES, Results, Row, baseline_of
from torch_workloads import WORKLOADS, Replay, Workload, in_mode
from weft_library import Program, WeftError

EVERY_WORKLOAD = WORKLOADS | HELD_OUT | STUDIED
GROUPS = {
    "first-ten": list(WORKLOADS)[:10],
    "main": list(WORKLOADS),
    "held-out": list(HELD_OUT),
    "studied": list(STUDIED),
}
VARIANTS = ("f32-scales", "nchw")
REPLAYS_PER_ROUND = 5


def subset_of(choices: tuple[str, ...]) -> Callable[[str], list[str]]:
    def parse(text: str) -> list[str]:
        chosen = set(text.split(",")) - {"", "none"}
        if not chosen <= set(choices):
            raise argparse.ArgumentTypeError(f"choose from {', '.join(choices)}, or none")
        return [choice for choice in choices if choice in chosen]

    return parse


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("names", nargs="*", metavar="NAME", help=f"all unless given: {', '.join([*GROUPS, *EVERY_WORKLOAD])}")
    add("--library", type=Path, help="libweft_workloads.so; the newest under build/ unless given")
    add("--baseline-library", type=Path, metavar="LIBRARY", help="another build, to time beside it without a check")
    add("--modes", type=subset_of(MODES), default=list(MODES), help="PyTorch's, or none; all unless given")
    add("--efforts", type=subset_of(EFFORTS), default="quick,tuned", help="Weft's (default: %(default)s)")
    add("--parts", choices=[*EFFORTS, "none"], default="quick", help="the effort for the parts (default: %(default)s)")
    add("--rounds", type=int, default=5, help=f"each of {REPLAYS_PER_ROUND} replays (default: %(default)s)")
    add("--json", type=Path, metavar="FILE", help="write the results there, for chart.py")
    add("--plans", type=Path, metavar="FILE", help="write each plan there, with the time of each step")
    add("--variants", action="store_true", help="only check, with f32 norm scales and with NCHW inputs")
    workers.add_options(parser)
    add(
        "--device",
        choices=["cuda", "cpu"],
        default="cuda",
        help="cpu only checks, with Weft's reference, at small sizes",
    )
    options = parser.parse_args()

    names = options.names or (["first-ten"] if options.variants else EVERY_WORKLOAD)
    options.names = list(dict.fromkeys(member for name in names for member in GROUPS.get(name, [name])))
    if unknown := [name for name in options.names if name not in EVERY_WORKLOAD]:
        parser.error(f"no workload or group is named {', '.join(unknown)}")
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")
    if options.baseline_library and not options.baseline_library.is_file():
        parser.error(f"there is no {options.baseline_library}")
    options.library = options.library or weft_library.newest_build()
    if not (options.library and options.library.is_file()):
        parser.error(
            "libweft_workloads.so was not found: build the target weft_workloads, or give its path as --library"
        )
    if options.device == "cuda" and not torch.cuda.is_available():
        parser.error("PyTorch sees no GPU; --device cpu checks the graphs without one")
    options.is_timed = options.device == "cuda" and not options.variants
    return options


def make_workload(name: str, device: str) -> Workload:
    torch.manual_seed(0)
    with torch.device(device):
        return EVERY_WORKLOAD[name]()


@contextmanager
def failure_noted(row: Row, contender: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        row.failures[contender] = f"{type(error).__name__}: {error}"
        print(f"FAILED {row.name}, {contender}: {row.failures[contender]}", flush=True)
        if not isinstance(error, MismatchError | WeftError):
            traceback.print_exc(limit=-4)


class Timed(Protocol):
    def microseconds(self, repeats: int, /) -> float: ...


def time_in_turns(replays: Mapping[str, Timed], rounds: int, per_round: int = REPLAYS_PER_ROUND) -> dict[str, float]:
    """Each contender's median time for one call, in microseconds."""
    order = list(replays)
    samples: dict[str, list[float]] = {contender: [] for contender in order}
    for _ in range(rounds):
        for contender in order:
            samples[contender].append(replays[contender].microseconds(per_round))
        order = order[1:] + order[:1]
    return {contender: statistics.median(times) for contender, times in samples.items()}


def rounds_of(modes: list[str]) -> list[list[str]]:
    """The modes that enter before each timing."""
    first = [mode for mode in modes if mode != "max-autotune"]
    return [first] if first == modes else [first, ["max-autotune"]]


class Contest:
    """All contenders on one problem. One that fails drops out, and the others go on."""

    def __init__(self, name: str, problem: Problem, row: Row, options: argparse.Namespace, gpu: GpuLock) -> None:
        self._name = name
        self._problem, self._row, self._options, self._gpu = problem, row, options, gpu
        self._replays: dict[str, Replay] = {}
        self._cache = options.cache and options.cache / "weft" / row.name

    def hold(self) -> Iterator[Row]:
        """Yields the row after each timing."""
        options = self._options
        efforts = {effort: effort for effort in (options.efforts if options.device == "cuda" else ["reference"])}
        if options.parts != "none" and not options.variants:
            efforts["parts"] = options.parts
        for contender, effort in efforts.items():
            with failure_noted(self._row, contender):
                self._enter_weft(contender, effort)
        if not options.is_timed:
            return
        for effort in options.efforts if options.baseline_library else ():
            with failure_noted(self._row, baseline_of(effort)):
                self._enter_baseline(effort)
        for modes in rounds_of(options.modes):
            for mode in modes:
                with failure_noted(self._row, mode):
                    self._enter_pytorch(mode)
            with self._gpu.owned():
                self._row.microseconds = time_in_turns(self._replays, options.rounds)
            yield self._row

    def _new_program(self, library: Path, in_parts: bool = False) -> Program:
        return Program(weft_library.load(library), self._name, self._problem.tensors, self._problem.constants, in_parts)

    def _enter_weft(self, contender: str, effort: str) -> None:
        program = self._new_program(self._options.library, in_parts=contender == "parts")
        if self._options.device == "cuda":
            with self._row.compiling(contender):
                program.compile(effort, self._cache)
            if contender != "parts":
                self._row.memory[contender] = program.memory()
            self._keep_plan(contender, program)
        with self._gpu.shared():
            self._row.l2_errors[contender] = self._problem.check(program)
        if self._options.is_timed:
            self._replays[contender] = Replay(program.run)

    def _enter_baseline(self, effort: str) -> None:
        program = self._new_program(self._options.baseline_library)
        with self._row.compiling(baseline_of(effort)):
            program.compile(effort, weft_library.baseline_path(self._cache))
        self._keep_plan(baseline_of(effort), program)
        program.run()
        self._replays[baseline_of(effort)] = Replay(program.run)

    def _keep_plan(self, contender: str, program: Program) -> None:
        if self._options.plans:
            with failure_noted(self._row, f"{contender} profile"):
                workers.append(self._options.plans, f"## {self._row.name}, {contender}\n{program.profile()}\n")

    def _enter_pytorch(self, mode: str) -> None:
        call = partial(in_mode(self._problem.function, mode), *self._problem.inputs.values())
        with self._row.compiling(mode), self._gpu.owned() if mode == "eager" else nullcontext():
            call()
        call()
        self._replays[mode] = Replay(call)


def run_contest(title: str, options: argparse.Namespace, gpu: GpuLock) -> Iterator[Row]:
    """`title` is a workload's name, and after it any variant's."""
    name, _, variant = title.partition(" ")
    row = Row(title, [group for group, members in GROUPS.items() if name in members])
    torch.backends.cudnn.benchmark = options.is_timed
    with failure_noted(row, "all"):
        with gpu.shared():
            problem = Problem(make_workload(name, options.device), variant)
        if variant and not problem.has_variant:
            return
        yield from Contest(name, problem, row, options, gpu).hold()
    yield row


def check_line(row: Row) -> str:
    errors = ", ".join(f"{contender} {error:.1e}" for contender, error in row.l2_errors.items())
    return f"{row.name:36}{'FAILED' if row.failures else 'ok':8}L2 error: {errors or '-'}"


def main() -> int:
    options = parse_options()
    device = torch.cuda.get_device_name() if options.device == "cuda" else "CPU"
    machine = f"{device}, PyTorch {torch.__version__}, cuDNN {weft_library.load(options.library).weft_cudnn_version()}"
    results = Results(machine, parts_effort=options.parts)
    print(f"{machine}\n{results.header()}" if options.is_timed else machine, flush=True)
    if options.plans:
        options.plans.write_text(f"# {machine}\n")

    titles = (
        [f"{name} {variant}" for name in options.names for variant in VARIANTS] if options.variants else options.names
    )
    for rows, ended in workers.run(run_contest, titles, options, Row):
        results.rows = rows
        if options.json:
            results.save(options.json)
        if ended:
            print(results.line(ended) if options.is_timed else check_line(ended), flush=True)
    for line in results.summary():
        print(line)
    return workers.exit_status(results.rows)


if __name__ == "__main__":
    sys.exit(main())
