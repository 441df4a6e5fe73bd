#!/usr/bin/env python3
"""Exports whole models to ONNX in f16, checks weft.onnx on them against PyTorch, and times both. It needs no network.

prepare  Exports each model, checks Weft's quick plan, and fills Inductor's cache. Others may use the GPU meanwhile.
time     Tunes, checks and times each model, beside eager and compiled PyTorch in CUDA graphs. It needs a quiet GPU.

Each model has a process of its own. In `time` they start side by side, and then take the GPU in turns.
With `--device cpu`, `prepare` only checks, on Weft's reference at batch 1. Exits with 1 if anything failed.
"""

import argparse
import copy
import faulthandler
import functools
import gc
import multiprocessing
import os
import sys
import time
import warnings
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Any

import torch
import weft
import weft.onnx
from compare import time_in_turns
from exported_models import MODELS, make
from problem import Deviation, Expectation, MismatchError
from results import cell, ratio, table_line
from torch import Tensor
from torch_workloads import Replay

CONTENDERS = ("eager", "compile", "quick", "tuned")


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("phase", choices=["prepare", "time"])
    add("--only", action="append", choices=list(MODELS), help="may be repeated; all unless given")
    add("--device", choices=["cuda", "cpu"], default="cuda")
    add("--batch", type=int, help="for prepare: 32 on the GPU and 1 on the CPU, unless given")
    add("--exporter", choices=["dynamo", "torchscript"], default="dynamo", help="(default: %(default)s)")
    add("--work", type=Path, default=Path("build/onnx_models"), help="for the models (default: %(default)s)")
    add("--plans", type=Path, metavar="FOLDER", help="write each plan there, with the time of each step")
    add("--time-budget", type=float, default=50, help="seconds for tuning one model; 0 for none (default: %(default)s)")
    add("--rounds", type=int, default=3, help="each of 5 replays (default: %(default)s)")
    options = parser.parse_args()
    if options.device == "cpu" and options.phase == "time":
        parser.error("only a GPU is timed")
    if options.device == "cuda" and not (torch.cuda.is_available() and weft.has_gpu()):
        parser.error("PyTorch or Weft sees no GPU; `prepare --device cpu` checks the models without one")
    options.only = list(dict.fromkeys(options.only or MODELS))
    options.batch = options.batch or (32 if options.device == "cuda" else 1)
    if options.phase == "time" and not all((options.work / f"{name}.pt").is_file() for name in options.only):
        parser.error(f"{options.work} lacks a model: run `prepare` first")
    return options


@dataclass
class Case:
    """A model on its device, and what it should give."""

    module: torch.nn.Module
    inputs: tuple[Tensor, ...]
    expected: Expectation

    @staticmethod
    def of(module: torch.nn.Module, inputs: tuple[Tensor, ...]) -> "Case":
        with torch.backends.cudnn.flags(enabled=True, benchmark=False, allow_tf32=False):
            exact = copy.deepcopy(module).float()(*(x.float() if x.is_floating_point() else x for x in inputs))
            return Case(module, inputs, Expectation.of(exact, module(*inputs)))

    def check(self, actual: Tensor) -> Deviation:
        deviation = Deviation.between(actual, self.expected.values)
        if not deviation.within(self.expected.limit):
            raise MismatchError(f"Weft is off by {deviation}; allowed: {self.expected.limit}")
        return deviation


def export(module: torch.nn.Module, inputs: tuple[Tensor, ...], path: Path, exporter: str) -> None:
    """Without the fused attention op, which has no ONNX form."""
    torch.backends.mha.set_fastpath_enabled(False)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(module, inputs, path, dynamo=exporter == "dynamo", external_data=False, verbose=False)
    torch.backends.mha.set_fastpath_enabled(True)


def write_plan(name: str, model: weft.onnx.Model, case: Case, options: argparse.Namespace) -> None:
    if options.plans and options.device == "cuda":
        options.plans.mkdir(parents=True, exist_ok=True)
        (options.plans / f"onnx_{name}.txt").write_text(f"{model.plan().profile(*case.inputs)}\n")


def prepare(name: str, options: argparse.Namespace) -> None:
    started = time.perf_counter()
    module, inputs = make(name, options.batch)
    case = Case.of(module.to(options.device), tuple(x.to(options.device) for x in inputs))
    export(case.module, case.inputs, options.work / f"{name}.onnx", options.exporter)
    torch.save(vars(case), options.work / f"{name}.pt")
    exported = time.perf_counter()

    model = weft.onnx.prepare(options.work / f"{name}.onnx", options.device.upper())
    deviation = case.check(model.run(case.inputs)[0])
    seconds = f"exported in {exported - started:.0f} s, imported and run in {time.perf_counter() - exported:.0f} s"
    print(f"{name}: off by {deviation}; allowed: {case.expected.limit}; {seconds}", flush=True)
    write_plan(f"{name}_quick", model, case, options)


def inductor(graph: torch.fx.GraphModule, examples: list[Tensor]) -> Any:
    """The default backend of `torch.compile`."""
    return torch._dynamo.lookup_backend("inductor")(graph, examples)


def warm(name: str, options: argparse.Namespace) -> None:
    """Compiles, but does not run: a first run picks kernels by timing them, and Inductor would remember its picks."""

    def backend(graph: torch.fx.GraphModule, examples: list[Tensor]) -> Any:
        inductor(graph, examples)
        return graph.forward

    module, inputs = make(name, options.batch)
    torch.compile(module.to(options.device), backend=backend, dynamic=False)(*(x.to(options.device) for x in inputs))


def checked_replay(model: weft.onnx.Model, case: Case) -> tuple[Replay, Deviation]:
    """Branches can race in a captured graph that never meet in a stream, so what will be timed is checked too."""
    outputs = [model.run(case.inputs)[0]]
    case.check(outputs[0])

    def call() -> None:
        outputs[0] = model.run(case.inputs)[0]

    replay = Replay(call)
    outputs[0].fill_(torch.nan)
    replay.graph.replay()
    return replay, case.check(outputs[0])


def measure(name: str, options: argparse.Namespace, parent: Connection) -> None:
    case = Case(**torch.load(options.work / f"{name}.pt", weights_only=False))
    path = options.work / f"{name}.onnx"
    models = {"quick": weft.onnx.prepare(path, "CUDA")}
    if options.time_budget > 0:
        models["tuned"] = weft.onnx.prepare(path, "CUDA", effort="tuned", time_budget=options.time_budget)
    models["quick"].run(case.inputs)

    @functools.cache
    def wait_for_turn() -> None:
        torch.cuda.synchronize()
        parent.send("ready")
        parent.recv()

    def backend(graph: torch.fx.GraphModule, examples: list[Tensor]) -> Any:
        """PyTorch's first run picks kernels by timing them, so the GPU must be quiet from then on."""
        compiled = inductor(graph, examples)
        wait_for_turn()
        return compiled

    contenders = {"compile": torch.compile(case.module, backend=backend, dynamic=False), "eager": case.module}
    calls = {mode: functools.partial(module, *case.inputs) for mode, module in contenders.items()}
    for call in calls.values():
        call()
    wait_for_turn()  # in case nothing was compiled

    started, replays = time.perf_counter(), {}
    for effort, model in models.items():
        replays[effort], deviation = checked_replay(model, case)
    tuning_seconds = time.perf_counter() - started
    for mode, call in calls.items():
        call()
        replays[mode] = Replay(call)
    times = time_in_turns(replays, options.rounds)
    speedup = ratio(times["compile"], times[effort])
    cells = [*(cell(times.get(each)) for each in CONTENDERS), cell(speedup, 2), cell(tuning_seconds)]
    print(table_line(f"{name}, batch {len(case.inputs[0])}", [*cells, f"{deviation.l2:.1e}"]), flush=True)
    write_plan(f"{name}_{effort}", model, case, options)


def in_child(job: Callable[..., None], name: str, options: argparse.Namespace, *more: Connection) -> None:
    faulthandler.enable()
    torch.set_grad_enabled(False)
    torch.set_num_threads(threads_for_each(options))
    torch.backends.cudnn.benchmark = True
    if options.device == "cuda":
        torch.cuda.set_stream(torch.cuda.Stream())  # The default stream cannot be captured.
    if job is measure:
        gc.disable()  # Freeing a plan in the middle of a capture would spoil it.
    job(name, options, *more)


def threads_for_each(options: argparse.Namespace) -> int:
    return max(1, len(os.sched_getaffinity(0)) // len(options.only))


def start(job: Callable[..., None], name: str, options: argparse.Namespace, *more: Connection) -> BaseProcess:
    context = multiprocessing.get_context("spawn")
    child = context.Process(target=in_child, args=(job, name, options, *more), name=f"{job.__name__} {name}")
    child.start()
    return child


def measure_in_turns(options: argparse.Namespace) -> list[BaseProcess]:
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}. Times in us; the speed-up is over compile.")
    print(table_line("model", [*CONTENDERS, "speed-up", "tuning s", "L2 error"]), flush=True)
    children = {}
    for name in options.only:
        ours, theirs = multiprocessing.Pipe()
        with theirs:  # Once only the child has it, the pipe closes if the child fails.
            children[start(measure, name, options, theirs)] = ours
    for pipe in children.values():
        with suppress(EOFError):
            pipe.recv()
    for child, pipe in children.items():
        with suppress(OSError):
            pipe.send("go")
        child.join()
    return list(children)


def main() -> int:
    options = parse_options()
    options.work.mkdir(parents=True, exist_ok=True)
    os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", str(threads_for_each(options)))
    if options.phase == "time":
        children = measure_in_turns(options)
    else:
        jobs = [prepare, warm] if options.device == "cuda" else [prepare]
        children = [start(job, name, options) for job in jobs for name in options.only]
    for child in children:
        child.join()
    if failed := [child.name for child in children if child.exitcode != 0]:
        print(f"Failed: {', '.join(failed)}")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
