#!/usr/bin/env python3
"""Shows the results of `compare.py --json` as a bar chart of Weft's speed-up, or as a Markdown table."""

import argparse
from collections.abc import Iterator
from pathlib import Path

from results import SCALED, SCALED_NOTE, Results, cell

GROUPS = {
    "main": ("Main workloads", "#2b6cb0"),
    "held-out": ("Held out from tuning", "#63a8d8"),
    "studied": ("Further workloads", "#a0aec0"),
}
INK, FAINT = "#24292f", "#d8dee4"


def markdown(results: Results) -> Iterator[str]:
    yield f"{results.machine}. Times in µs. The speed-up is Weft {results.effort}'s over PyTorch's best mode.\n"
    yield "| Workload | eager | compile | max-autotune | Weft quick | Weft tuned | Weft in parts | Speed-up |"
    yield "|---" + "|---:" * 7 + "|"
    for group, (title, _) in GROUPS.items():
        for row in results.in_group(group):
            times, scaled = row.microseconds, row.pytorch_times().get(SCALED)
            pytorch = [cell(times.get("eager")), cell(times.get("compile"))]
            pytorch.append(rf"{scaled:.1f}\*" if scaled else cell(times.get("max-autotune")))
            weft = [cell(times.get(contender)) for contender in ("quick", "tuned", "parts")]
            yield f"| {' | '.join([row.name, *pytorch, *weft, cell(results.speedup(row), 2)])} |"
        if mean := results.mean_speedup(group):
            yield f"| **{title}, geometric mean** {'| ' * 7}**{mean:.2f}** |"
    if any(SCALED in row.pytorch_times() for row in results.rows):
        yield f"\n\\{SCALED_NOTE}"


def draw(results: Results, path: Path) -> None:
    import matplotlib  # Only here, so that the table needs nothing installed.
    from matplotlib.figure import Figure

    # The salt and the missing date make equal results give equal files.
    matplotlib.rcParams.update({"svg.hashsalt": "weft", "font.size": 9, "text.color": INK})
    figure = Figure(figsize=(7.5, 1.5 + 0.26 * len(results.rows)), layout="constrained")
    axes = figure.subplots()
    for group, (title, colour) in GROUPS.items():
        rows = [row for row in results.in_group(group) if results.speedup(row)]
        if not rows:
            continue
        rows.sort(key=lambda row: results.speedup(row) or 0, reverse=True)
        names = [row.name + (" *" if row.best_is_scaled() else "") for row in rows]
        label = f"{title}: {results.mean_speedup(group):.2f}x in geometric mean"
        bars = axes.barh(names, [results.speedup(row) for row in rows], height=0.7, color=colour, label=label)
        axes.bar_label(bars, fmt="%.2fx", padding=3, bbox={"color": "white", "pad": 0.5})

    axes.axvline(1, color=INK, linewidth=0.8)
    axes.invert_yaxis()
    axes.margins(x=0.08, y=0.01)
    axes.tick_params(length=0, colors=INK)
    axes.spines[:].set_visible(False)
    axes.grid(axis="x", color=FAINT)
    axes.set_axisbelow(True)
    note = (
        "\n* max-autotune's time is scaled from compile mode's" if any(r.best_is_scaled() for r in results.rows) else ""
    )
    axes.set_xlabel(results.machine + note, color=INK)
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
    if not any(map(results.speedup, results.rows)):
        parser.error(f"{options.results} has no workload with times for both Weft and PyTorch")
    if options.chart:
        draw(results, options.chart)
    if options.markdown:
        print("\n".join(markdown(results)))


if __name__ == "__main__":
    main()
