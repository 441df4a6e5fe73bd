"""Compare two builds of frontend.cpp: one on Weft and one on cudnn-frontend. Fails if their outputs differ.

The two programs stay alive and take turns on each graph, so that both meet the same state of the GPU.
"""

import argparse
import math
import statistics
import subprocess
import sys
from dataclasses import dataclass
from typing import NamedTuple


class Times(NamedTuple):
    """Of one call, in microseconds. The `moving` ones have a new address for an output each time."""

    gpu: float
    moving_host: float
    moving_stream: float
    host: float
    stream: float


@dataclass(frozen=True)
class Measurement:
    times: Times
    outputs: list[list[float]]


class Program:
    def __init__(self, path: str, group: str, builders: int) -> None:
        self._process = subprocess.Popen(
            [path, group, str(builders)], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )

    def _line(self) -> str:
        assert self._process.stdout is not None
        line: str = self._process.stdout.readline()
        if not line:
            sys.exit(f"{self._process.args!r} has ended")
        return line.rstrip("\n")

    def graphs(self) -> list[list[str]]:
        """The group, the name and the refusal of each."""
        return [line.split("\t", 2) for line in iter(self._line, "")]

    def measure(self, index: int) -> Measurement:
        print(index, file=self._process.stdin, flush=True)
        times, *outputs = ([float(word) for word in part.split()] for part in self._line().split("|"))
        return Measurement(Times(*times), outputs)


def difference(ours: Measurement, theirs: Measurement) -> float:
    """The largest, over each output's largest magnitude. NaN counts as infinite."""
    errors = [
        abs(a - b) / max(map(abs, expected))
        for actual, expected in zip(ours.outputs, theirs.outputs, strict=True)
        for a, b in zip(actual, expected, strict=True)
    ]
    return math.inf if any(map(math.isnan, errors)) else max(errors)


def median_times(weft: Program, frontend: Program, index: int, rounds: int) -> list[Times]:
    """The two go first in turn, since a GPU that has been busy for longer runs at a lower clock."""
    times: dict[Program, list[Times]] = {weft: [], frontend: []}
    for number in range(rounds):
        for program in (weft, frontend) if number % 2 else (frontend, weft):
            times[program].append(program.measure(index).times)
    return [Times(*map(statistics.median, zip(*each, strict=True))) for each in times.values()]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("weft", help="frontend.cpp, built on Weft")
    parser.add_argument("frontend", help="frontend.cpp, built on cudnn-frontend")
    parser.add_argument("--group", choices=["supported", "composed", "without an engine"], default="")
    parser.add_argument("--rounds", type=int, default=6)
    arguments = parser.parse_args()
    weft = Program(arguments.weft, arguments.group, builders=8)
    # Built side by side, the frontend's layer norms got other kernels from run to run, some of them far slower.
    frontend = Program(arguments.frontend, arguments.group, builders=1)

    print("Times are in us. A pair is the frontend's and Weft's.\n")
    print("| Graph | GPU | Speed-up | Host | On a stream | Host, moving | On a stream, moving | Difference |")
    print("|---|---:|---:|---:|---:|---:|---:|---:|")
    ratios: list[Times] = []
    is_right = True
    for index, ((group, name, refusal), (*_, their_refusal)) in enumerate(
        zip(weft.graphs(), frontend.graphs(), strict=True)
    ):
        if refusal or their_refusal:
            print(f"| {name} ({group}) | {their_refusal[:60] or 'builds'} | {refusal or 'builds'} |", flush=True)
            is_right &= not refusal
            continue
        error = difference(weft.measure(index), frontend.measure(index))
        ours, theirs = median_times(weft, frontend, index, arguments.rounds)
        is_right &= error <= (0.125 if name == "attention in FP8" else 0.02)  # a step of E4M3 is up to an eighth
        if group == "supported":
            ratios.append(Times(*(a / b for a, b in zip(theirs, ours, strict=True))))
        else:
            name += f" ({group})"
        gpu, moving_host, moving_stream, host, stream = (f"{a:.1f}, {b:.1f}" for a, b in zip(theirs, ours, strict=True))
        cells = [name, gpu, f"{theirs.gpu / ours.gpu:.2f}", host, stream, moving_host, moving_stream, f"{error:.0e}"]
        print(f"| {' | '.join(cells)} |", flush=True)

    print()
    for kind, column in zip(Times._fields, zip(*ratios, strict=True), strict=False):
        summary = f"{statistics.geometric_mean(column):.2f} in geometric mean, {min(column):.2f} at least"
        print(f"- Speed-up on {len(column)} graphs, {kind.replace('_', ' ')}: {summary}")
    print("All outputs agree" if is_right else "Some outputs differ, or Weft refused a graph")
    return 0 if is_right else 1


if __name__ == "__main__":
    sys.exit(main())
