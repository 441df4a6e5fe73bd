#!/usr/bin/env python3
"""Fits the cost model of engines/cost_model.hpp to the times in tools/kernel_times.csv.

It writes engines/fitted_costs.hpp. To measure anew, compile with WEFT_LOG_INFO=1 and empty caches on a quiet GPU, and
give the logs to --collect. A kind of which they have too few times keeps its old ones.
"""

import argparse
import csv
import math
import re
import statistics
import sys
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parent.parent
DATA = ROOT / "tools/kernel_times.csv"
HEADER = ROOT / "include/weft/engines/fitted_costs.hpp"
LOG_LINE = re.compile(r": ([\d.]+) us \(([^;()]+); step (\w+); expected ([\d.]+) us; built in ([\d.]+) s\)$")
LEAST_SAMPLES = 8  # of a kind; one with fewer is left to the model's default
# A kind may have only a few small samples. These keep its line and its confidence sensible for other steps.
LEAST_FACTOR, MOST_FACTOR, LEAST_SPREAD = 0.9, 3, 0.08
RACE_SECONDS = 0.03  # the least that a candidate costs: 2 ms on the GPU, for which 16 cores wait
MOST_STEPS, MOST_RIVALS = 30, 3  # kept of each kind, and of those for each step


class Sample(NamedTuple):
    kind: str
    step: str
    expected: float
    measured: float
    build_seconds: float


class Line(NamedTuple):
    latency: float
    factor: float

    def residual(self, sample: Sample) -> float:
        return math.log(sample.measured / (self.latency + self.factor * sample.expected))


def collect(logs: Iterable[Path]) -> list[Sample]:
    """The first few rivals of each kind for a step, on steps that are spread evenly over its range of times."""
    rivals: dict[str, dict[str, list[Sample]]] = defaultdict(lambda: defaultdict(list))
    for log in logs:
        for match in filter(None, map(LOG_LINE.search, log.read_text(errors="replace").splitlines())):
            measured, kind, step, expected, build_seconds = match.groups()
            rivals[kind][step].append(Sample(kind, step[:6], float(expected), float(measured), float(build_seconds)))
    samples = []
    for _, by_step in sorted(rivals.items()):
        steps = sorted(by_step.values(), key=lambda own: own[0].expected)
        count = min(len(steps), MOST_STEPS)
        for index in range(count):
            samples += steps[index * len(steps) // count][:MOST_RIVALS]
    return samples


def renewed(old: Sequence[Sample], new: Sequence[Sample]) -> list[Sample]:
    kinds = {kind for kind, count in Counter(each.kind for each in new).items() if count >= LEAST_SAMPLES}
    kept = [each for each in old if each.kind not in kinds] + [each for each in new if each.kind in kinds]
    return sorted(kept, key=lambda each: each.kind)


def fit_line(samples: Sequence[Sample]) -> Line:
    """The least absolute error in the logarithm, so that a cliff does not pull it. It refines a grid of powers of 2."""
    best = Line(2, 1)
    for octaves in (1, 1 / 4, 1 / 16):
        powers = [2 ** (octaves * step) for step in range(-3, 4)]
        grid = [
            Line(best.latency * a, min(max(best.factor * b, LEAST_FACTOR), MOST_FACTOR)) for a in powers for b in powers
        ]
        best = min(grid, key=lambda line: round(sum(abs(line.residual(each)) for each in samples), 9))
    return best


def fit(samples: Sequence[Sample]) -> dict[str, tuple[Line, float, float]]:
    """Each kind's line, its spread, and its time to build."""
    kinds: dict[str, list[Sample]] = defaultdict(list)
    for sample in samples:
        kinds[sample.kind].append(sample)
    lines = {kind: fit_line(own) for kind, own in sorted(kinds.items()) if len(own) >= LEAST_SAMPLES}

    # What all the rivals for a step have in common does not change their order.
    steps: dict[str, list[Sample]] = defaultdict(list)
    for sample in samples:
        if sample.kind in lines:
            steps[sample.step].append(sample)
    squares: dict[str, list[float]] = defaultdict(list)
    for rivals in steps.values():
        residuals = [lines[each.kind].residual(each) for each in rivals]
        for each, residual in zip(rivals, residuals, strict=True):
            if len(rivals) > 1:
                squares[each.kind].append((residual - statistics.fmean(residuals)) ** 2 / (1 - 1 / len(rivals)))

    def spread(kind: str) -> float:
        return math.sqrt(statistics.fmean(squares[kind] or [lines[kind].residual(each) ** 2 for each in kinds[kind]]))

    def build_seconds(kind: str) -> float:
        """The upper quartile, since the budget matters in large batches, where builds slow each other down."""
        return max(statistics.quantiles((each.build_seconds for each in kinds[kind]), n=4)[2], RACE_SECONDS)

    return {kind: (line, max(spread(kind), LEAST_SPREAD), build_seconds(kind)) for kind, line in lines.items()}


def header_for(samples: Sequence[Sample]) -> str:
    rows = "".join(
        f'    {{"{kind}", {line.latency:.2f}, {line.factor:.2f}, {spread:.2f}, {seconds:.2f}}},\n'
        for kind, (line, spread, seconds) in fit(samples).items()
    )
    return (
        "// Written by tools/fit_costs.py from tools/kernel_times.csv, which is of an H100 and an H200. Do not edit.\n"
        '#pragma once\n\n#include "weft/engines/cost_model.hpp"\n\nnamespace weft::detail {\n\n'
        f"inline constexpr KernelCosts fitted_costs[] = {{\n{rows}}};\n\n}}  // namespace weft::detail\n"
    )


def read_samples() -> list[Sample]:
    with DATA.open(newline="") as file:
        rows = list(csv.reader(file))[1:]
    return [Sample(kind, step, *map(float, numbers)) for kind, step, *numbers in rows]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--collect", nargs="+", type=Path, metavar="LOG", help="first replace the times with theirs")
    parser.add_argument("--check", action="store_true", help="write nothing, and fail if the header is stale")
    options = parser.parse_args()
    if options.collect:
        samples = renewed(read_samples(), collect(options.collect))
        with DATA.open("w", newline="") as file:
            csv.writer(file, lineterminator="\n").writerows([Sample._fields, *samples])
    header = header_for(read_samples())
    if not options.check:
        HEADER.write_text(header)
    elif HEADER.read_text() != header:
        sys.exit(f"{HEADER.relative_to(ROOT)} does not match the times: run tools/fit_costs.py")
    return 0


if __name__ == "__main__":
    sys.exit(main())
