#!/usr/bin/env python3
"""Shows the results of `compare.py --json` as a bar chart of Weft's speed-up, or as a Markdown table."""

import argparse
from collections.abc import Iterator
from pathlib import Path

from results import EFFORTS, MODES, Results, cell, missing_modes

GROUPS = {"main": "Main workloads", "held-out": "Held out from tuning", "studied": "Further workloads"}
COLOURS = {"quick": "#63a8d8", "tuned": "#2b6cb0"}
INK, FAINT = "#24292f", "#d8dee4"


def markdown(results: Results) -> Iterator[str]:
    yield f"{results.machine}. Times in µs. The speed-ups are over PyTorch's best mode.\n"
    yield "| Workload | eager | compile | max-autotune | Weft quick | Tuned | In parts | Speed-up, quick | Tuned |"
    yield "|---" + "|---:" * 8 + "|"
    for group, title in GROUPS.items():
        for row in results.in_group(group):
            times = [cell(row.microseconds.get(contender)) for contender in (*MODES, *EFFORTS, "parts")]
            yield f"| {' | '.join([row.name, *times, *(cell(row.speedup(effort), 2) for effort in EFFORTS)])} |"
        if results.in_group(group):
            means = " | ".join(f"**{cell(results.mean_speedup(group, effort), 2)}**" for effort in EFFORTS)
            yield f"| **{title}, geometric mean** {'| ' * 7}{means} |"
    for line in missing_modes(results.rows):
        yield f"\n{line}"


def draw(results: Results, path: Path) -> None:
    """Of the main workloads."""
    import matplotlib  # Only here, so that the table needs nothing installed.
    from matplotlib.figure import Figure

    # The salt and the missing date make equal results give equal files.
    matplotlib.rcParams.update({"svg.hashsalt": "weft", "font.size": 9, "text.color": INK})
    rows = sorted(results.in_group("main"), key=lambda row: -max(row.speedup(effort) or 0 for effort in EFFORTS))
    figure = Figure(figsize=(7.5, 1.5 + 0.36 * len(rows)), layout="constrained")
    axes = figure.subplots()
    for shift, effort in zip((-0.2, 0.2), EFFORTS, strict=True):
        if speedups := {index + shift: it for index, row in enumerate(rows) if (it := row.speedup(effort))}:
            label = f"{effort}: {results.mean_speedup('main', effort):.2f}x in geometric mean"
            bars = axes.barh(list(speedups), list(speedups.values()), height=0.38, color=COLOURS[effort], label=label)
            axes.bar_label(bars, fmt="%.2fx", padding=3, fontsize=7, bbox={"color": "white", "pad": 0.3})

    axes.set_yticks(range(len(rows)), [row.name for row in rows])
    axes.axvline(1, color=INK, linewidth=0.8)
    axes.invert_yaxis()
    axes.margins(x=0.08, y=0.01)
    axes.tick_params(length=0, colors=INK)
    axes.spines[:].set_visible(False)
    axes.grid(axis="x", color=FAINT)
    axes.set_axisbelow(True)
    axes.set_xlabel("\n".join([results.machine, *missing_modes(rows)]), color=INK, wrap=True)
    axes.set_title("Weft's speed-up over PyTorch's best mode", loc="left", fontweight="bold")
    figure.legend(loc="outside lower center", ncols=2, frameon=False)
    figure.savefig(path, metadata={"Date": None})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path, help="the JSON file")
    parser.add_argument("chart", type=Path, nargs="?", help="the SVG file to write")
    parser.add_argument("--markdown", action="store_true", help="print the table")
    options = parser.parse_args()
    if not options.chart and not options.markdown:
        parser.error("give a file for the chart, or --markdown")
    results = Results.load(options.results)
    if not any(results.mean_speedup("main", effort) for effort in EFFORTS):
        parser.error(f"{options.results} has no main workload with times for both Weft and PyTorch")
    if options.chart:
        draw(results, options.chart)
    if options.markdown:
        print("\n".join(markdown(results)))


if __name__ == "__main__":
    main()
