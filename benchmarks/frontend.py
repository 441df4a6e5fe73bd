"""Compare two builds of frontend.cpp: one on Weft and one on cudnn-frontend. Fails if their outputs differ.

The two programs stay alive and take turns on each graph, so that both meet the same state of the GPU.
"""

import argparse
import math
import statistics
import subprocess
import sys
from dataclasses import dataclass


@dataclass(frozen=True)
class Measurement:
    gpu: float
    host: float
    outputs: list[list[float]]


class Program:
    def __init__(self, path: str, group: str) -> None:
        self._process = subprocess.Popen([path, group], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)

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
        (gpu, host), *outputs = ([float(word) for word in part.split()] for part in self._line().split("|"))
        return Measurement(gpu, host, outputs)


def difference(ours: Measurement, theirs: Measurement) -> float:
    """The largest, over each output's largest magnitude. NaN counts as infinite."""
    errors = [
        abs(a - b) / max(map(abs, expected))
        for actual, expected in zip(ours.outputs, theirs.outputs, strict=True)
        for a, b in zip(actual, expected, strict=True)
    ]
    return math.inf if any(map(math.isnan, errors)) else max(errors)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("weft", help="frontend.cpp, built on Weft")
    parser.add_argument("frontend", help="frontend.cpp, built on cudnn-frontend")
    parser.add_argument("--group", choices=["supported", "composed", "without an engine"], default="")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    weft, frontend = (Program(path, arguments.group) for path in (arguments.weft, arguments.frontend))

    print("| Graph | Frontend, us | Weft, us | Speed-up | Frontend's host, us | Weft's host, us | Difference |")
    print("|---|---:|---:|---:|---:|---:|---:|")
    ratios: list[tuple[float, float]] = []
    is_right = True
    for index, ((group, name, ours), (*_, theirs)) in enumerate(zip(weft.graphs(), frontend.graphs(), strict=True)):
        if ours or theirs:
            print(f"| {name} ({group}) | {theirs[:60] or 'builds'} | {ours or 'builds'} |", flush=True)
            is_right &= not ours
            continue
        rounds = [(frontend.measure(index), weft.measure(index)) for _ in range(arguments.rounds)]
        gpu = [statistics.median(pair[side].gpu for pair in rounds) for side in (0, 1)]
        host = [statistics.median(pair[side].host for pair in rounds) for side in (0, 1)]
        error = difference(rounds[-1][1], rounds[-1][0])
        is_right &= error <= (0.125 if name == "attention in FP8" else 0.02)  # a step of E4M3 is up to an eighth
        if group == "supported":
            ratios.append((gpu[0] / gpu[1], host[0] / host[1]))
        else:
            name += f" ({group})"
        times = f"{gpu[0]:.1f} | {gpu[1]:.1f} | {gpu[0] / gpu[1]:.2f} | {host[0]:.1f} | {host[1]:.1f}"
        print(f"| {name} | {times} | {error:.0e} |", flush=True)

    for where, column in zip(("GPU", "Host"), zip(*ratios, strict=True), strict=False):
        mean = statistics.geometric_mean(column)
        print(f"{where} speed-up on {len(column)} graphs: {mean:.2f} in geometric mean, {min(column):.2f} at least")
    print("All outputs agree" if is_right else "Some outputs differ, or Weft refused a graph")
    return 0 if is_right else 1


if __name__ == "__main__":
    sys.exit(main())
