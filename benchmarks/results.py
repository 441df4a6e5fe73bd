"""What compare.py measures, as a table, as geometric means and as JSON."""

import json
from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from statistics import geometric_mean

# Microseconds in (compile, max-autotune) mode, from `torch_workloads.py --mode MODE` on an H100 80GB HBM3 with
# PyTorch 2.11, CUDA 13.0 and cuDNN 9.19. max-autotune takes eight minutes to compile these. Where it is not run,
# compile mode's time is scaled by their ratio, which is taken as 1 for a workload that is not listed.
RECORDED = {
    "conv_bn_relu_pool": (37.9, 34.1),
    "conv_relu_twice": (71.6, 65.2),
    "residual": (79.8, 72.6),
    "inception": (65.3, 49.8),
    "resnet_block_layernorm": (41.6, 34.5),
    "mlp": (168.1, 156.7),
    "transformer_block": (305.6, 314.9),
    "transformer_block_small": (32.8, 35.3),
    "rmsnorm_silu": (100.0, 99.9),
    "add_layernorm": (181.6, 182.3),
    "llama_prefill": (3177, 3170),
    "llama_decode": (230.5, 230.2),
    "resnet50_batch32": (1536, 1570),
}

SCALED = "max-autotune (scaled)"
SCALED_NOTE = "* max-autotune was not run: this is compile mode's time, scaled by the ratio recorded in results.py."


def ratio(numerator: float | None, denominator: float | None) -> float | None:
    return numerator / denominator if numerator and denominator else None


def baseline_of(effort: str) -> str:
    return f"baseline {effort}"


def cell(value: float | None, decimals: int = 1) -> str:
    return "-" if value is None else f"{value:.{decimals}f}"


@dataclass
class Row:
    """One workload. The keys are contenders: PyTorch's modes, Weft's efforts, a baseline's, and "parts"."""

    name: str
    groups: list[str]
    microseconds: dict[str, float] = field(default_factory=dict)
    compile_seconds: dict[str, float] = field(default_factory=dict)
    l2_errors: dict[str, float] = field(default_factory=dict)
    memory: dict[str, tuple[int, int]] = field(default_factory=dict)  # Bytes for intermediates, and peak of live ones.
    failures: dict[str, str] = field(default_factory=dict)

    def pytorch_times(self) -> dict[str, float]:
        times = {mode: us for mode, us in self.microseconds.items() if mode in ("eager", "compile", "max-autotune")}
        if "compile" in times and "max-autotune" not in times:
            compiled, autotuned = RECORDED.get(self.name, (1, 1))
            times[SCALED] = times["compile"] * autotuned / compiled
        return times

    def pytorch_best(self) -> float | None:
        return min(self.pytorch_times().values(), default=None)

    def best_is_scaled(self) -> bool:
        times = self.pytorch_times()
        return bool(times) and min(times, key=times.__getitem__) == SCALED


@dataclass
class Results:
    machine: str
    effort: str  # The one whose time stands for Weft's.
    parts_effort: str
    rows: list[Row] = field(default_factory=list)

    def save(self, path: Path) -> None:
        path.write_text(json.dumps(asdict(self), indent=1) + "\n")

    @staticmethod
    def load(path: Path) -> "Results":
        saved = json.loads(path.read_text())
        return Results(**saved | {"rows": [Row(**row) for row in saved["rows"]]})

    def speedup(self, row: Row) -> float | None:
        """Over PyTorch's best mode."""
        return ratio(row.pytorch_best(), row.microseconds.get(self.effort))

    def in_group(self, group: str) -> list[Row]:
        return [row for row in self.rows if group in row.groups]

    def mean_speedup(self, group: str) -> float | None:
        speedups = [speedup for speedup in map(self.speedup, self.in_group(group)) if speedup]
        return geometric_mean(speedups) if speedups else None

    def header(self) -> str:
        titles = [
            "eager",
            "compile",
            "max-auto",
            "quick",
            "tuned",
            "parts",
            "vs best",
            "vs parts",
            "quick s",
            "tuned s",
        ]
        legend = (
            f'Times in us. Speed-ups: "vs best" is {self.effort} over PyTorch, "vs parts" is the whole graph over its '
            f'parts at the same effort ({self.parts_effort}). "memory" is intermediates over the peak of live bytes.'
        )
        return f"{legend}\n{table_line('workload', [*titles, 'memory', 'L2 error'])}"

    def line(self, row: Row) -> str:
        times, scaled = row.microseconds, row.pytorch_times().get(SCALED)
        intermediates, peak_live = row.memory.get(self.effort, (0, 0))
        cells = [
            *(cell(times.get(mode)) for mode in ("eager", "compile")),
            f"{scaled:.1f}*" if scaled else cell(times.get("max-autotune")),
            *(cell(times.get(contender)) for contender in ("quick", "tuned", "parts")),
            cell(self.speedup(row), 2),
            cell(ratio(times.get("parts"), times.get(self.parts_effort)), 2),
            *(cell(row.compile_seconds.get(effort)) for effort in ("quick", "tuned")),
            cell(ratio(intermediates, peak_live), 2),
            f"{max(row.l2_errors.values()):.1e}" if row.l2_errors else "-",
        ]
        baselines = [
            f"  {baseline_of(effort)} {old:.1f} ({cell(ratio(old, times.get(effort)), 3)})"
            for effort in ("quick", "tuned")
            if (old := times.get(baseline_of(effort)))
        ]
        return table_line(row.name, cells) + "".join(baselines)

    def summary(self) -> Iterable[str]:
        def between(slower: str, faster: str) -> Callable[[Row], float | None]:
            return lambda row: ratio(row.microseconds.get(slower), row.microseconds.get(faster))

        comparisons = [
            ("first-ten", f"{self.effort} over eager", between("eager", self.effort)),
            ("main", f"{self.effort} over PyTorch's best mode", self.speedup),
            ("main", f"{self.parts_effort} over its parts", between("parts", self.parts_effort)),
            ("main", "tuned over quick", between("quick", "tuned")),
            ("held-out", f"{self.effort} over PyTorch's best mode", self.speedup),
            ("studied", f"{self.effort} over PyTorch's best mode", self.speedup),
        ]
        comparisons += [
            (group, f"{effort} over the baseline", between(baseline_of(effort), effort))
            for group in ("main", "held-out", "studied")
            for effort in ("quick", "tuned")
        ]
        for group, title, speedup_of in comparisons:
            speedups = {row.name: speedup for row in self.in_group(group) if (speedup := speedup_of(row))}
            if speedups:
                least = min(speedups, key=speedups.__getitem__)
                yield (
                    f"{group}, {title}: {geometric_mean(speedups.values()):.3f} in geometric mean of {len(speedups)}; "
                    f"least {speedups[least]:.3f} ({least})"
                )
        if any(SCALED in row.pytorch_times() for row in self.rows):
            yield SCALED_NOTE


def table_line(name: str, cells: Iterable[str]) -> str:
    return f"{name:24}" + "".join(f"{text:>9}" for text in cells)
