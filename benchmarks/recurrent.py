#!/usr/bin/env python3
"""Times Weft's LSTM and GRU against torch.nn's, in f16.

Every result is first checked against the same module in f32. PyTorch runs eagerly and inside a CUDA graph, and the
faster counts. Timing is as in compare.py.

Exits with 1 if anything failed.
"""

import argparse
import copy
import ctypes
import statistics
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import command_line
import torch
from compare import failure_noted, time_in_turns
from launches import check_launches
from problem import Expectation
from results import EFFORTS, Row
from torch import Tensor
from torch_workloads import Replay
from weft_library import Program

ROUNDS, CALLS = 5, 3


@dataclass(frozen=True)
class Network:
    cell: str
    layers: int
    batch: int
    steps: int
    width: int
    bidirectional: bool = False

    def __str__(self) -> str:
        ways = " both ways" if self.bidirectional else ""
        return f"{self.cell}{ways}, {self.layers} x {self.width}, batch {self.batch}, {self.steps} steps"


NETWORKS = {
    "cuda": [Network("lstm", 2, 64, 128, 1024), Network("gru", 2, 32, 128, 512, True), Network("lstm", 1, 1, 64, 128)],
    "cpu": [Network("lstm", 2, 4, 9, 32), Network("gru", 2, 3, 7, 16, True)],
}


class Eager(Replay):
    """Calls that are timed as a replay is, but launched one by one."""

    def __init__(self, call: Callable[[], object]) -> None:
        self._call = call

    def microseconds(self, replays: int = 15) -> float:
        samples: list[float] = []
        for _ in range(replays):
            start, stop = (torch.cuda.Event(enable_timing=True) for _ in range(2))
            start.record()
            for _ in range(CALLS):
                self._call()
            stop.record()
            stop.synchronize()
            samples.append(start.elapsed_time(stop) * 1000 / CALLS)
        return statistics.median(samples)


def results_of(module: torch.nn.Module, x: Tensor) -> list[Tensor]:
    y, states = module(x)
    return [y, *states] if isinstance(states, tuple) else [y, states]


class Case:
    def __init__(self, library: ctypes.CDLL, network: Network, device: str) -> None:
        self._library, self._network = library, network
        self._module = getattr(torch.nn, network.cell.upper())(
            network.width, network.width, network.layers, bidirectional=network.bidirectional, device=device
        ).half()
        self._module.eval().flatten_parameters()
        self._x = torch.randn(network.steps, network.batch, network.width, dtype=torch.float16, device=device)

    def _check(self, results: Sequence[Tensor]) -> None:
        with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
            exact = results_of(copy.deepcopy(self._module).float(), self._x.float())
        for index, expected in enumerate(map(Expectation.of, exact, results_of(self._module, self._x))):
            expected.check(f"output.{index}", results[index])

    def checked_program(self, effort: str) -> Program:
        weights = self._module.state_dict()
        outputs = {
            f"output.{index}": torch.empty_like(like) for index, like in enumerate(results_of(self._module, self._x))
        }
        program = Program(self._library, self._network.cell, {"x": self._x} | weights | outputs, weights, False)
        if effort != "reference":
            program.compile(effort)
        check_launches(program.run, {"x": self._x}, self._check, program.poison_scratch)
        return program

    def race(self, row: Row) -> str:
        module = partial(self._module, self._x)
        replays: dict[str, Replay] = {"eager": Eager(module)}
        programs: dict[str, Program] = {}
        with failure_noted(row, "graph"):
            replays["graph"] = Replay(module, CALLS)
        for effort in EFFORTS:
            with failure_noted(row, effort):
                programs[effort] = self.checked_program(effort)
                replays[effort] = Replay(programs[effort].run, CALLS)
        times = time_in_turns(replays, ROUNDS)
        rival = min(time for name, time in times.items() if name not in EFFORTS)
        line = "  ".join(
            f"{name} {time:.0f}" + (f" ({time / rival:.3f})" if name in EFFORTS else "") for name, time in times.items()
        )
        return "\n".join([line, *(program.profile() for program in programs.values())])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    options, library = command_line.start(parser)
    torch.set_grad_enabled(False)
    if options.device == "cuda":
        print("µs, and Weft over the faster way to run PyTorch", flush=True)
    rows = []
    for network in NETWORKS[options.device]:
        rows.append(row := Row(str(network), groups=[]))
        with failure_noted(row, "all"):
            case = Case(library, network, options.device)
            if options.device == "cuda":
                print(f"{network}: {case.race(row)}", flush=True)
            else:
                case.checked_program("reference")
                print(f"{network}: right", flush=True)
    return 1 if any(row.failures for row in rows) else 0


if __name__ == "__main__":
    sys.exit(main())
