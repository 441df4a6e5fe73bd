"""What compare.py measures, as a table, as geometric means and as JSON."""

import json
import os
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from functools import partial
from pathlib import Path
from statistics import geometric_mean

MODES = ("eager", "compile", "max-autotune")
EFFORTS = ("quick", "tuned")


def ratio(numerator: float | None, denominator: float | None) -> float | None:
    return numerator / denominator if numerator and denominator else None


def baseline_of(effort: str) -> str:
    return f"baseline {effort}"


def cell(value: float | None, decimals: int = 1) -> str:
    return "-" if value is None else f"{value:.{decimals}f}"


def cpu_seconds() -> float:
    """Of all threads, and of the child processes that have ended."""
    return sum(os.times()[:4])


@dataclass
class Row:
    """One workload. The keys are contenders: PyTorch's modes, Weft's efforts, a baseline's, and "parts"."""

    name: str
    groups: list[str]
    microseconds: dict[str, float] = field(default_factory=dict)
    compile_seconds: dict[str, float] = field(default_factory=dict)
    compile_cpu_seconds: dict[str, float] = field(default_factory=dict)
    l2_errors: dict[str, float] = field(default_factory=dict)
    memory: dict[str, tuple[int, int]] = field(default_factory=dict)  # Bytes for intermediates, and peak of live ones.
    failures: dict[str, str] = field(default_factory=dict)

    @contextmanager
    def compiling(self, contender: str) -> Iterator[None]:
        wall, cpu = time.perf_counter(), cpu_seconds()
        yield
        self.compile_seconds[contender] = time.perf_counter() - wall
        self.compile_cpu_seconds[contender] = cpu_seconds() - cpu

    def speedup(self, contender: str, rivals: Sequence[str] = MODES) -> float | None:
        """Over the fastest of the rivals that ran."""
        best = min((self.microseconds[rival] for rival in rivals if rival in self.microseconds), default=None)
        return ratio(best, self.microseconds.get(contender))


def mean_line(title: str, ratios: dict[str, float | None]) -> Iterator[str]:
    """Nothing if there are none."""
    if known := {name: value for name, value in ratios.items() if value}:
        least = min(known, key=known.__getitem__)
        yield (
            f"{title}: {geometric_mean(known.values()):.3f} in geometric mean of {len(known)}; "
            f"least {known[least]:.3f} ({least})"
        )


def missing_modes(rows: Sequence[Row], modes: Sequence[str] = MODES) -> Iterator[str]:
    """A line for each mode that the best of some timed rows leaves out."""
    timed = [row for row in rows if row.microseconds]
    for mode in modes:
        if names := [row.name for row in timed if mode not in row.microseconds]:
            yield f"{mode} was not run on {'any' if len(names) == len(timed) else ', '.join(names)}."


@dataclass
class Results:
    machine: str
    parts_effort: str
    rows: list[Row] = field(default_factory=list)

    def save(self, path: Path) -> None:
        path.write_text(json.dumps(asdict(self), indent=1) + "\n")

    @staticmethod
    def load(path: Path) -> "Results":
        saved = json.loads(path.read_text())
        return Results(saved["machine"], saved["parts_effort"], [Row(**row) for row in saved["rows"]])

    def in_group(self, group: str) -> list[Row]:
        return [row for row in self.rows if group in row.groups]

    def mean_speedup(self, group: str, effort: str) -> float | None:
        speedups = [speedup for row in self.in_group(group) if (speedup := row.speedup(effort))]
        return geometric_mean(speedups) if speedups else None

    def header(self) -> str:
        times = ["eager", "compile", "max-auto", "quick", "tuned", "parts"]
        titles = [*times, "quick x", "tuned x", "vs parts", "quick s", "tuned s", "memory", "L2 error"]
        legend = (
            'Times in us. Speed-ups: "x" is over PyTorch\'s best mode, "vs parts" is the whole graph over its parts '
            f'at the same effort ({self.parts_effort}). "memory" is intermediates over the peak of live bytes.'
        )
        return f"{legend}\n{table_line('workload', titles)}"

    def line(self, row: Row) -> str:
        times = row.microseconds
        cells = [
            *(cell(times.get(contender)) for contender in (*MODES, *EFFORTS, "parts")),
            *(cell(row.speedup(effort), 2) for effort in EFFORTS),
            cell(row.speedup(self.parts_effort, ["parts"]), 2),
            *(cell(row.compile_seconds.get(effort)) for effort in EFFORTS),
            cell(max((ratio(*sizes) or 0 for sizes in row.memory.values()), default=0) or None, 2),
            f"{max(row.l2_errors.values()):.1e}" if row.l2_errors else "-",
        ]
        baselines = [
            f"  {baseline_of(effort)} {old:.1f} ({cell(ratio(old, times.get(effort)), 3)})"
            for effort in EFFORTS
            if (old := times.get(baseline_of(effort)))
        ]
        return table_line(row.name, cells) + "".join(baselines)

    def summary(self) -> Iterator[str]:
        def over(rivals: Sequence[str], contender: str) -> Callable[[Row], float | None]:
            return partial(Row.speedup, contender=contender, rivals=rivals)

        comparisons = [
            *((f"{effort} over PyTorch's best mode", over(MODES, effort)) for effort in EFFORTS),
            *((f"{effort} over the baseline", over([baseline_of(effort)], effort)) for effort in EFFORTS),
            ("quick over tuned", over(["tuned"], "quick")),
            (f"{self.parts_effort} over its parts", over(["parts"], self.parts_effort)),
        ]
        yield from mean_line(
            "first-ten, tuned over eager",
            {it.name: it.speedup("tuned", ["eager"]) for it in self.in_group("first-ten")},
        )
        for group in ("main", "held-out", "studied"):
            for title, speedup_of in comparisons:
                yield from mean_line(f"{group}, {title}", {row.name: speedup_of(row) for row in self.in_group(group)})
        yield from missing_modes(self.rows)


def table_line(name: str, cells: Iterable[str]) -> str:
    return f"{name:24}" + "".join(f"{text:>9}" for text in cells)
