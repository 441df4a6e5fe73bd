#!/usr/bin/env python3
"""Checks Weft against PyTorch on each workload, and then times both in the same way on the same tensors.

The contenders are PyTorch's modes, Weft's efforts, and "parts": the same graph as a caller would split it, with a plan
for each big op and its pointwise followers. Each is captured ten times into a CUDA graph. The graphs are replayed in
turns, in an order that rotates, because a card that has just run big matmuls is slower.

Exits with 1 if anything failed.
"""

import argparse
import faulthandler
import gc
import multiprocessing
import statistics
import sys
import time
import traceback
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from functools import partial
from itertools import product
from pathlib import Path

import torch
import weft_library
from held_out_workloads import HELD_OUT, STUDIED
from problem import MismatchError, Problem
from results import Results, Row, baseline_of
from torch_workloads import MODES, WORKLOADS, Replay, Workload, in_mode
from weft_library import Program, WeftError

EVERY_WORKLOAD = WORKLOADS | HELD_OUT | STUDIED
GROUPS = {
    "first-ten": list(WORKLOADS)[:10],
    "main": list(WORKLOADS),
    "held-out": list(HELD_OUT),
    "studied": list(STUDIED),
}
EFFORTS = ("quick", "tuned")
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
    add("--modes", type=subset_of(MODES), default="eager,compile", help="PyTorch's, or none (default: %(default)s)")
    add("--efforts", type=subset_of(EFFORTS), default="quick,tuned", help="Weft's (default: %(default)s)")
    add("--parts", choices=[*EFFORTS, "none"], default="quick", help="the effort for the parts (default: %(default)s)")
    add("--rounds", type=int, default=5, help=f"each of {REPLAYS_PER_ROUND} replays (default: %(default)s)")
    add("--json", type=Path, metavar="FILE", help="write the results there, for chart.py")
    add("--plans", type=Path, metavar="FILE", help="write each plan there, with the time of each step")
    add("--cache", type=Path, metavar="FOLDER", help="for Weft's cache; without one, every graph is planned anew")
    add("--plan-ahead", type=int, metavar="PROCESSES", help="only fill --cache, in processes that share the GPU")
    add("--variants", action="store_true", help="only check, with f32 norm scales and with NCHW inputs")
    add(
        "--warm", action="store_true", help="only fill Inductor's disk cache; it tunes by timing, so keep the GPU quiet"
    )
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
    if options.plan_ahead is not None and (options.plan_ahead < 1 or not options.cache or options.device != "cuda"):
        parser.error("--plan-ahead needs at least 1 process, --cache and a GPU")
    if options.baseline_library and not options.baseline_library.is_file():
        parser.error(f"there is no {options.baseline_library}")
    options.library = options.library or weft_library.newest_build()
    if not options.warm and not (options.library and options.library.is_file()):
        parser.error(
            "libweft_workloads.so was not found: build the target weft_workloads, or give its path as --library"
        )
    if options.device == "cuda" and not torch.cuda.is_available():
        parser.error("PyTorch sees no GPU; --device cpu checks the graphs without one")
    options.is_timed = options.device == "cuda" and not options.variants
    return options


def make_workload(name: str, device: str) -> Workload:
    # Workloads share functions, and Dynamo runs one eagerly once it has compiled it a few times.
    torch.compiler.reset()
    gc.collect()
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


@contextmanager
def compilation_timed(row: Row, contender: str) -> Iterator[None]:
    torch.cuda.synchronize()
    started = time.perf_counter()
    yield
    torch.cuda.synchronize()
    row.compile_seconds[contender] = time.perf_counter() - started


def time_in_turns(replays: dict[str, Replay], rounds: int, per_round: int = REPLAYS_PER_ROUND) -> dict[str, float]:
    """Each contender's median time for one call, in microseconds."""
    order = list(replays)
    samples: dict[str, list[float]] = {contender: [] for contender in order}
    for _ in range(rounds):
        for contender in order:
            samples[contender].append(replays[contender].microseconds(per_round))
        order = order[1:] + order[:1]
    return {contender: statistics.median(times) for contender, times in samples.items()}


class Contest:
    """All contenders on one problem. One that fails drops out, and the others go on."""

    def __init__(self, name: str, problem: Problem, row: Row, options: argparse.Namespace) -> None:
        self._name = name
        self._problem, self._row, self._options = problem, row, options
        self._replays: dict[str, Replay] = {}

    def hold(self) -> None:
        options = self._options
        efforts = {effort: effort for effort in (options.efforts if options.device == "cuda" else ["reference"])}
        if options.parts != "none" and not options.variants:
            efforts["parts"] = options.parts
        for contender, effort in efforts.items():
            with failure_noted(self._row, contender):
                self._enter_weft(contender, effort)
        if options.is_timed:
            for effort in options.efforts if options.baseline_library else ():
                with failure_noted(self._row, baseline_of(effort)):
                    self._enter_baseline(effort)
            for mode in options.modes:
                with failure_noted(self._row, mode):
                    self._enter_pytorch(mode)
            self._row.microseconds = time_in_turns(self._replays, options.rounds)

    def _new_program(self, library: Path, in_parts: bool = False) -> Program:
        return Program(weft_library.load(library), self._name, self._problem.tensors, self._problem.constants, in_parts)

    def _enter_weft(self, contender: str, effort: str) -> None:
        program = self._new_program(self._options.library, in_parts=contender == "parts")
        if self._options.device == "cuda":
            with compilation_timed(self._row, contender):
                program.compile(effort, self._options.cache)
            if contender != "parts":
                self._row.memory[contender] = program.memory()
            self._write_plan(contender, program)
        self._row.l2_errors[contender] = self._problem.check(program)
        if self._options.is_timed:
            self._replays[contender] = Replay(program.run)

    def _enter_baseline(self, effort: str) -> None:
        program = self._new_program(self._options.baseline_library)
        with compilation_timed(self._row, baseline_of(effort)):
            program.compile(effort, weft_library.baseline_path(self._options.cache))
        self._write_plan(baseline_of(effort), program)
        program.run()
        self._replays[baseline_of(effort)] = Replay(program.run)

    def _write_plan(self, contender: str, program: Program) -> None:
        if self._options.plans:
            with failure_noted(self._row, f"{contender} profile"), self._options.plans.open("a") as plans:
                plans.write(f"## {self._row.name}, {contender}\n{program.profile()}\n")

    def _enter_pytorch(self, mode: str) -> None:
        call = partial(in_mode(self._problem.function, mode), *self._problem.inputs.values())
        with compilation_timed(self._row, mode):
            call()
        call()
        self._replays[mode] = Replay(call)


def run_contests(options: argparse.Namespace) -> Iterator[Row]:
    for name in options.names:
        for variant in VARIANTS if options.variants else [""]:
            row = Row(f"{name} {variant}".strip(), [group for group, members in GROUPS.items() if name in members])
            with failure_noted(row, "all"):
                problem = Problem(make_workload(name, options.device), variant)
                if variant and not problem.has_variant:
                    continue
                Contest(name, problem, row, options).hold()
            yield row


def check_line(row: Row) -> str:
    errors = ", ".join(f"{contender} {error:.1e}" for contender, error in row.l2_errors.items())
    return f"{row.name:36}{'FAILED' if row.failures else 'ok':8}L2 error: {errors or '-'}"


def compare(options: argparse.Namespace) -> list[Row]:
    library = weft_library.load(options.library)
    device = torch.cuda.get_device_name() if options.device == "cuda" else "CPU"
    machine = f"{device}, PyTorch {torch.__version__}, cuDNN {library.weft_cudnn_version()}"
    results = Results(machine, effort="tuned" if "tuned" in options.efforts else "quick", parts_effort=options.parts)
    print(f"{machine}\n{results.header()}" if options.is_timed else machine, flush=True)
    if options.plans:
        options.plans.write_text(f"# {machine}\n")
    for row in run_contests(options):
        results.rows.append(row)
        print(results.line(row) if options.is_timed else check_line(row), flush=True)
        if options.json:
            results.save(options.json)
    for line in results.summary():
        print(line)
    return results.rows


def warm(name: str, options: argparse.Namespace) -> Row:
    row = Row(name, groups=[])
    with failure_noted(row, "warm"):
        function, inputs = make_workload(name, options.device)
        started = time.perf_counter()
        for mode in options.modes:
            if mode != "eager":
                in_mode(function, mode)(*inputs)
        print(f"{name}: compiled in {time.perf_counter() - started:.1f} s", flush=True)
    return row


def set_up(options: argparse.Namespace) -> None:
    faulthandler.enable()
    gc.disable()  # A collection would be timed. so garbage is collected between workloads.
    torch.set_grad_enabled(False)
    torch.backends.cudnn.benchmark = not (options.variants or options.plan_ahead)
    if options.device == "cuda":
        torch.cuda.set_stream(torch.cuda.Stream())  # The default stream cannot be captured.


def plan(name: str, options: argparse.Namespace) -> Row:
    row = Row(name, groups=[])
    with failure_noted(row, "plan"):
        problem = Problem(make_workload(name, options.device))
        started = time.perf_counter()
        builds = [(options.library, options.cache)]
        if options.baseline_library:
            builds.append((options.baseline_library, weft_library.baseline_path(options.cache)))
        for (library, cache), effort in product(builds, options.efforts):
            Program(weft_library.load(library), name, problem.tensors, problem.constants, False).compile(effort, cache)
        print(f"{name}: planned in {time.perf_counter() - started:.1f} s", flush=True)
    return row


def plan_ahead(options: argparse.Namespace) -> list[Row]:
    with ProcessPoolExecutor(options.plan_ahead, multiprocessing.get_context("spawn"), set_up, (options,)) as pool:
        return list(pool.map(partial(plan, options=options), options.names))


def main() -> int:
    options = parse_options()
    set_up(options)
    if options.plan_ahead:
        rows = plan_ahead(options)
    elif options.warm:
        rows = [warm(name, options) for name in options.names]
    else:
        rows = compare(options)
    if failed := [f"{row.name} ({', '.join(row.failures)})" for row in rows if row.failures]:
        print(f"Failed: {'; '.join(failed)}")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
