"""Runs each case of a benchmark in a process of its own. One that crashes or runs late loses only its last stage."""

import argparse
import faulthandler
import fcntl
import multiprocessing
import os
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import TypeVar

import torch
from gpu_lock import GpuLock
from results import Row

AnyRow = TypeVar("AnyRow", bound=Row)
Work = Callable[[str, argparse.Namespace, GpuLock], Iterator[AnyRow]]


def add_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--processes", type=int, default=1, help="how many compile side by side (default: %(default)s)")
    add("--cache", type=Path, metavar="FOLDER", help="for Weft's cache and Inductor's; without one, both start empty")
    add("--timeout", type=float, metavar="SECONDS", help="report what has been measured by then")


def append(path: Path, text: str) -> None:
    """In one piece, though other processes append too."""
    with path.open("a") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        file.write(text)


def _serve(work: Work[AnyRow], name: str, options: argparse.Namespace, folder: Path, rows: Connection) -> None:
    faulthandler.enable()
    # With caches of its own, a case is not warmed by another. Inductor also loses entries if processes share one.
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(folder / "inductor" / name)
    os.environ["WEFT_CACHE_DIR"] = str(folder / "weft" / name)
    torch.set_grad_enabled(False)
    gpu = GpuLock(Path(os.environ.get("WEFT_TIMING_LOCK") or folder / "gpu.lock"))
    gpu.guard_tuning()
    if options.device == "cuda":
        torch.cuda.set_stream(torch.cuda.Stream())  # The default stream cannot be captured.
    for row in work(name, options, gpu):
        rows.send(row)


def run(
    work: Work[AnyRow], names: Sequence[str], options: argparse.Namespace, blank: Callable[[str, list[str]], AnyRow]
) -> Iterator[tuple[list[AnyRow], AnyRow | None]]:
    """`work` yields its row whenever it has more to tell. This yields the latest rows, and any that is now final."""
    cores = max(1, len(os.sched_getaffinity(0)) // max(1, min(options.processes, len(names))))
    for variable in ("TORCHINDUCTOR_COMPILE_THREADS", "OMP_NUM_THREADS"):
        os.environ.setdefault(variable, str(cores))
    deadline = options.timeout and time.monotonic() + options.timeout
    context = multiprocessing.get_context("spawn")
    waiting, latest = list(names), dict[str, AnyRow]()
    running: dict[Connection, BaseProcess] = {}

    def in_order() -> list[AnyRow]:
        return [latest[name] for name in names if name in latest]

    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as temporary:
        folder = (options.cache or Path(temporary)).resolve()
        folder.mkdir(parents=True, exist_ok=True)
        try:
            while (waiting or running) and not (deadline and time.monotonic() > deadline):
                while waiting and len(running) < max(1, options.processes):
                    name, (reader, writer) = waiting.pop(0), context.Pipe(duplex=False)
                    running[reader] = context.Process(None, _serve, name, (work, name, options, folder, writer))
                    running[reader].start()
                    writer.close()
                ready = wait(list(running), timeout=1)
                for reader in [reader for reader in running if reader in ready]:
                    process = running[reader]
                    try:
                        latest[process.name] = reader.recv()
                        yield in_order(), None
                    except EOFError:
                        running.pop(reader).join()
                        if process.exitcode != 0:
                            row = latest.setdefault(process.name, blank(process.name, []))
                            row.failures["process"] = f"ended with status {process.exitcode}"
                        yield in_order(), latest.get(process.name)
        finally:
            for process in running.values():
                process.kill()
        for name in [*(process.name for process in running.values()), *waiting]:
            row = latest.setdefault(name, blank(name, []))
            row.failures["process"] = "ran out of time"
            yield in_order(), row


def exit_status(rows: Sequence[Row]) -> int:
    if failed := [f"{row.name} ({', '.join(row.failures)})" for row in rows if row.failures]:
        print(f"Failed or unfinished: {'; '.join(failed)}")
    return 1 if failed else 0
