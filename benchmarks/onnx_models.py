#!/usr/bin/env python3
"""Exports whole models to ONNX in f16, checks weft.onnx on them against PyTorch, and times both. It needs no network.

prepare  Exports, compiles, tunes and checks each model, which fills Weft's cache and Inductor's.
time     Takes all from those caches, checks again, and times Weft beside eager and compiled PyTorch, in CUDA graphs.

The models have processes of their own. These run side by side, but take turns for whatever times a kernel.
With `--device cpu`, `prepare` only exports and checks, on Weft's reference at batch 1. Exits with 1 if anything failed.
"""

import argparse
import copy
import faulthandler
import fcntl
import gc
import multiprocessing
import os
import sys
import time
import traceback
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch
from compare import time_in_turns
from exported_models import MODELS, make
from launches import check_launches
from problem import Deviation, Expectation
from results import cell, ratio, table_line
from torch import Tensor
from torch_workloads import Replay

import weft
import weft.onnx

CONTENDERS = ("eager", "compile", "quick", "tuned")


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("phase", choices=["prepare", "time"])
    add("--only", action="append", choices=list(MODELS), help="may be repeated; all unless given")
    add("--device", choices=["cuda", "cpu"], default="cuda")
    add("--batch", type=int, help="for prepare: 32 on the GPU and 1 on the CPU, unless given")
    add("--time-budget", type=float, default=50, help="for prepare: seconds for tuning a model (default: %(default)s)")
    add("--rounds", type=int, default=5, help="for time: each of 5 replays (default: %(default)s)")
    add("--work", type=Path, default=Path("build/onnx_models"), help="for models and plans (default: %(default)s)")
    add("--timeout", type=float, default=900, help="seconds until a process prints its stack and ends")
    options = parser.parse_args()
    if options.device == "cpu" and options.phase == "time":
        parser.error("only a GPU is timed")
    if options.device == "cuda" and not (torch.cuda.is_available() and weft.has_gpu()):
        parser.error("PyTorch or Weft sees no GPU; `prepare --device cpu` checks the models without one")
    options.only = list(dict.fromkeys(options.only or MODELS))
    options.batch = options.batch or (32 if options.device == "cuda" else 1)
    options.threads = max(1, len(os.sched_getaffinity(0)) // len(options.only))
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
        return self.expected.check("the result", actual)


class Job:
    """One process's work on one model."""

    def __init__(self, name: str, options: argparse.Namespace) -> None:
        self.name, self.options = name, options
        self.has_failed = False
        self._started = time.perf_counter()
        self._gpu_lock = (options.work / "gpu.lock").open("w")  # The system frees it even if the process crashes.

    def path(self, ending: str) -> Path:
        return Path(self.options.work, self.name + ending)

    def say(self, text: str) -> None:
        print(f"[{time.perf_counter() - self._started:3.0f} s] {self.name}: {text}", file=sys.stderr, flush=True)

    def share_gpu(self) -> None:
        fcntl.flock(self._gpu_lock, fcntl.LOCK_SH)

    def own_gpu(self) -> None:
        """Waits until no other job uses the GPU. They then wait until this one ends."""
        fcntl.flock(self._gpu_lock, fcntl.LOCK_EX)

    @contextmanager
    def attempt(self, what: str) -> Iterator[None]:
        """A failure is printed, and the job goes on."""
        try:
            yield
        except Exception:
            self.has_failed = True
            self.say(f"FAILED {what}\n{traceback.format_exc()}")


def export(module: torch.nn.Module, inputs: tuple[Tensor, ...], path: Path) -> None:
    """Without the fused attention op, which has no ONNX form."""
    torch.backends.mha.set_fastpath_enabled(False)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(module, inputs, path, dynamo=True, external_data=False, verbose=False)
    torch.backends.mha.set_fastpath_enabled(True)


def compiled(job: Job, module: torch.nn.Module) -> Any:
    """With Inductor, as by default. A first run picks kernels by timing them, so it waits for its turn."""

    def backend(graph: torch.fx.GraphModule, examples: list[Tensor]) -> Any:
        function = torch._dynamo.lookup_backend("inductor")(graph, examples)
        job.own_gpu()
        return function

    return torch.compile(module, backend=backend, dynamic=False)


def check_weft(job: Job, case: Case, label: str, **settings: Any) -> None:
    with job.attempt(label):
        model = weft.onnx.prepare(job.path(".onnx"), job.options.device.upper(), **settings)
        job.path(".graph.txt").write_text(f"{model.graph()}\n")
        if job.options.device == "cuda":
            job.path(f".{label}.txt").write_text(f"{model.plan()}\n")
        job.say(f"{label} is off by {case.check(model.run(case.inputs)[0])}; allowed: {case.expected.limit}")


def prepare_weft(job: Job) -> None:
    device = job.options.device
    job.path(".pt").unlink(missing_ok=True)
    module, inputs = make(job.name, job.options.batch)
    export(module, inputs, job.path(".onnx"))
    job.say("exported")

    job.share_gpu()
    case = Case.of(module.to(device), tuple(x.to(device) for x in inputs))
    is_tuned = device == "cuda" and job.options.time_budget > 0
    torch.save((vars(case), is_tuned), job.path(".pt"))
    check_weft(job, case, "quick" if device == "cuda" else "reference")
    if job.has_failed and device == "cuda":  # This tells whose fault it is.
        for engine in ("cublaslt", "cudnn"):
            check_weft(job, case, f"without_{engine}", excluded_engines=[engine])
    elif is_tuned:
        job.own_gpu()
        job.say("tuning")
        check_weft(job, case, "tuned", effort="tuned", time_budget=job.options.time_budget)


def prepare_pytorch(job: Job) -> None:
    module, inputs = make(job.name, job.options.batch)
    compiled(job, module.to(job.options.device))(*(x.to(job.options.device) for x in inputs))
    job.say("compiled by PyTorch")


def checked_replay(model: weft.onnx.Model, case: Case) -> tuple[Replay, Deviation]:
    """The deviation is the largest of any launch."""
    deviations = []
    check_launches(
        lambda: [model.run(case.inputs)[0]],
        {str(index): x for index, x in enumerate(case.inputs)},
        lambda results: deviations.append(Case.of(case.module, case.inputs).check(results[0])),
    )
    return Replay(partial(model.run, case.inputs)), max(deviations, key=lambda each: each.l2)


def measure(job: Job) -> None:
    job.share_gpu()
    fields, is_tuned = torch.load(job.path(".pt"), weights_only=False)
    case, models = Case(**fields), {}
    for effort in ("quick", "tuned") if is_tuned else ("quick",):
        with job.attempt(effort):
            # With no time to spend, tuning keeps what the cache knows.
            model = weft.onnx.prepare(job.path(".onnx"), "CUDA", effort=effort, time_budget=0)
            model.plan()
            models[effort] = model

    torch.backends.cudnn.benchmark = True
    gc.disable()  # A collection would be timed.
    replays, errors = {}, []
    for mode, module in (("compile", compiled(job, case.module)), ("eager", case.module)):
        with job.attempt(mode):
            module(*case.inputs)
            replays[mode] = Replay(partial(module, *case.inputs))
        job.own_gpu()
    for effort, model in models.items():
        with job.attempt(effort):
            replays[effort], deviation = checked_replay(model, case)
            errors.append(deviation.l2)

    times = time_in_turns(replays, job.options.rounds)
    speedup = ratio(times.get("compile"), times.get("tuned" if is_tuned else "quick"))
    cells = [*(cell(times.get(each)) for each in CONTENDERS), cell(speedup, 2), f"{max(errors):.1e}" if errors else "-"]
    print(table_line(f"{job.name}, batch {len(case.inputs[0])}", cells), flush=True)
    for effort, model in models.items():
        job.path(f".{effort}.txt").write_text(f"{model.plan().profile(*case.inputs)}\n")


def in_child(work: Callable[[Job], None], name: str, options: argparse.Namespace) -> None:
    faulthandler.enable()
    faulthandler.dump_traceback_later(options.timeout, exit=True)
    torch.set_grad_enabled(False)
    torch.set_num_threads(options.threads)
    job = Job(name, options)
    with job.attempt(work.__name__):
        if options.device == "cuda":
            torch.cuda.set_stream(torch.cuda.Stream())  # The default stream cannot be captured.
        work(job)
    sys.exit(job.has_failed)


def main() -> int:
    options = parse_options()
    options.work.mkdir(parents=True, exist_ok=True)
    os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", str(options.threads))
    if options.phase == "time":
        print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}, cuDNN {torch.backends.cudnn.version()}")
        print("Times are in us. The speed-up is that of Weft's last column over compile.")
        print(table_line("model", [*CONTENDERS, "speed-up", "L2 error"]), flush=True)
        works = [measure]
    else:
        works = [prepare_weft, prepare_pytorch] if options.device == "cuda" else [prepare_weft]
    children = [
        multiprocessing.get_context("spawn").Process(None, in_child, f"{work.__name__} {name}", (work, name, options))
        for work in works
        for name in options.only
    ]
    for child in children:
        child.start()
    for child in children:
        child.join()
    if failed := [f"{child.name} (status {child.exitcode})" for child in children if child.exitcode != 0]:
        print(f"Failed: {', '.join(failed)}")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
