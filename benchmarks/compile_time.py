"""Measure what including Weft costs a source file at -O2. Fails if a case is over its budget.

Run `cmake --preset lint` first: the compiler and the include paths are taken from that build.
"""

import argparse
import json
import os
import resource
import shlex
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PROGRAMS = ROOT / "benchmarks" / "compile_time"


@dataclass(frozen=True)
class Case:
    title: str
    source: str
    budget_seconds: float
    flags: tuple[str, ...] = ()


CASES = (
    Case("Describe a graph (`weft/graph.hpp`)", "describe.cpp", 4),
    Case("Compile and run a plan, with `weft::compiled`", "run.cpp", 8, ("-DWEFT_SEPARATE_COMPILATION",)),
    Case("Compile and run a plan, header-only", "run.cpp", 30),
    Case(
        "A convolution through `cudnn_frontend.h`, with `weft::compiled`",
        "frontend.cpp",
        4,
        ("-DWEFT_SEPARATE_COMPILATION", f"-I{ROOT}/include/weft/frontend/api"),
    ),
)


def compiler_and_includes(database: Path) -> tuple[str, list[str]]:
    """The compiler and the include flags with which CMake builds weft::compiled."""
    entry = next(entry for entry in json.loads(database.read_text()) if Path(entry["file"]).name == "compiled.cpp")
    compiler, *flags = shlex.split(entry["command"])
    includes = [flag for flag in flags if flag.startswith("-I")]
    includes += [flag + flags[index + 1] for index, flag in enumerate(flags) if flag == "-isystem"]
    return compiler, includes


def cpu_seconds(command: list[str]) -> float:
    """Run the command and return its CPU time, which a busy machine disturbs less than the time on the clock."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run(command, check=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return (after.ru_utime + after.ru_stime) - (before.ru_utime + before.ru_stime)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=ROOT / "build" / "lint", help="a configured build folder")
    parser.add_argument("--repeats", type=int, default=3, help="report the fastest of this many compilations")
    arguments = parser.parse_args()
    database = arguments.build / "compile_commands.json"
    if not database.exists():
        parser.error(f"{database} is missing: run `cmake --preset lint`")
    if arguments.repeats < 1:
        parser.error("--repeats must be at least 1")

    compiler, includes = compiler_and_includes(database)
    print(subprocess.check_output([compiler, "--version"], text=True).splitlines()[0], end="\n\n")
    print("| Case | CPU seconds | Budget |\n|---|---|---|")
    within_budget = True
    for case in CASES:
        source = str(PROGRAMS / case.source)
        command = [compiler, "-std=c++20", "-O2", *includes, *case.flags, "-c", source, "-o", os.devnull]
        seconds = min(cpu_seconds(command) for _ in range(arguments.repeats))
        print(f"| {case.title} | {seconds:.1f} | {case.budget_seconds:g} |", flush=True)
        within_budget &= seconds <= case.budget_seconds
    return 0 if within_budget else 1


if __name__ == "__main__":
    sys.exit(main())
