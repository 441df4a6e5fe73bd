#!/usr/bin/env python3
"""Times Weft's attention against each of PyTorch's backends, and paged decode against the memory's bandwidth.

Every result is first checked against attention in f32. Timing is as in compare.py. All forward passes also write the
statistics that the backward pass needs.

Exits with 1 if anything failed.
"""

import argparse
import ctypes
import gc
import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import product
from typing import Any

import command_line
import torch
from compare import failure_noted, time_in_turns
from launches import Call, check_launches
from problem import Deviation, MismatchError
from results import Row
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention
from torch_workloads import Replay
from weft_library import Program

LIMIT = Deviation(l2=2e-3, largest=1e-2)
HEATS, FINALS, REPLAYS_PER_ROUND = 2, 30, 2

# By name: the op behind scaled_dot_product_attention, and what it takes between v and is_causal.
BACKENDS: dict[str, tuple[Any, tuple[object, ...]]] = {
    "cudnn": (torch.ops.aten._scaled_dot_product_cudnn_attention, (None, True, 0.0)),
    "flash": (torch.ops.aten._scaled_dot_product_flash_attention, (0.0,)),
    "efficient": (torch.ops.aten._scaled_dot_product_efficient_attention, (None, True, 0.0)),
}
CPU_BACKENDS = {"flash": (torch.ops.aten._scaled_dot_product_flash_attention_for_cpu, (0.0,))}


def check(actual: Sequence[Tensor], expected: Sequence[Tensor]) -> None:
    for index, exact in enumerate(expected):
        deviation = Deviation.between(actual[index], exact)
        if not deviation.within(LIMIT):
            raise MismatchError(f"result {index} is off by {deviation}; allowed: {LIMIT}")


def outputs(*tensors: Tensor) -> dict[str, Tensor]:
    return {f"output.{index}": tensor.fill_(torch.nan) for index, tensor in enumerate(tensors)}


class Case:
    """One shape, both passes. PyTorch keeps its cuDNN plans for each thread, so all calls must come from one."""

    def __init__(self, shape: tuple[int, int, int, int], causal: bool, device: str) -> None:
        self.name = f"{'causal' if causal else 'full':6} {shape[2]:5} x {shape[3]:3}"
        self.row = Row(self.name, groups=[])
        self._shape, self._causal, self._device = shape, causal, device
        self._passes: dict[str, dict[str, Call]] = {"forward": {}, "backward": {}}
        self._programs: dict[str, Program] = {}

    def prepare(self, library: ctypes.CDLL) -> None:
        """Builds every contender's plans. Cases may do this at the same time."""
        if self._device == "cuda":
            torch.cuda.set_stream(torch.cuda.Stream())
        self._q, self._k, self._v, self._d_o = torch.randn(4, *self._shape, dtype=torch.float16, device=self._device)
        with failure_noted(self.row, "weft"):
            self._enter_weft(library)
        for name, (op, arguments) in (BACKENDS if self._device == "cuda" else CPU_BACKENDS).items():
            with failure_noted(self.row, name):
                self._enter_pytorch(name, op, (*arguments, self._causal))

    def hold(self) -> None:
        if len(self._programs) == len(self._passes):
            with failure_noted(self.row, "weft"):
                self._check_launches()
        o, *gradients = self._exact()
        for direction, expected in (("forward", [o]), ("backward", gradients)):
            right: dict[str, Call] = {}
            for name, call in self._passes[direction].items():
                with failure_noted(self.row, f"{name} {direction}"):
                    check(call(), expected)
                    right[name] = call
            report = self._race(direction, right) if self._device == "cuda" else f"right: {', '.join(right)}"
            print(f"{self.name} {direction:8}  {report}", flush=True)

    def _check_launches(self) -> None:
        """Both passes together, since the second reads the first's results."""
        forward, backward = self._programs.values()

        def poison_scratch() -> None:
            forward.poison_scratch()
            backward.poison_scratch()

        check_launches(
            lambda: [forward.run()[0], *backward.run()],
            {"q": self._q, "k": self._k, "v": self._v, "d_o": self._d_o},
            lambda results: check(results, self._exact()),
            poison_scratch,
        )

    def _enter_weft(self, library: ctypes.CDLL) -> None:
        o, *gradients = (torch.empty_like(self._q) for _ in range(4))
        stats = torch.empty(*self._shape[:3], 1, device=self._device)
        inputs = {"q": self._q, "k": self._k, "v": self._v}
        for direction, tensors, results in (
            ("forward", inputs, [o, stats]),
            ("backward", inputs | {"o": o, "d_o": self._d_o, "stats": stats}, gradients),
        ):
            workload = f"{'causal' if self._causal else 'full'}_attention_{direction}"
            program = Program(library, workload, tensors | outputs(*results), (), in_parts=False)
            if self._device == "cuda":
                program.compile("quick")
            program.poison_scratch()
            self._programs[direction] = program
            self._passes[direction]["weft"] = program.run

    def _enter_pytorch(self, name: str, op: Any, arguments: tuple[object, ...]) -> None:
        o = op(*(x.detach().requires_grad_() for x in (self._q, self._k, self._v)), *arguments)[0]
        # Calling the node itself keeps the backward pass on this thread and its current stream.
        backward = torch.no_grad()(lambda: o.grad_fn(self._d_o))
        backward()
        self._passes["forward"][name] = partial(op, self._q, self._k, self._v, *arguments)
        self._passes["backward"][name] = backward

    def _exact(self) -> list[Tensor]:
        """o, dq, dk and dv in f32."""
        q, k, v = (x.float().requires_grad_() for x in (self._q, self._k, self._v))
        o = scaled_dot_product_attention(q, k, v, is_causal=self._causal)
        return [o.detach(), *torch.autograd.grad(o, (q, k, v), self._d_o.float())]

    def _race(self, direction: str, calls: dict[str, Call]) -> str:
        replays = {name: Replay(call, calls=max(1, self._shape[0] // 2)) for name, call in calls.items()}
        times = time_in_turns(replays, HEATS, REPLAYS_PER_ROUND)
        fastest = min((name for name in times if name != "weft"), key=times.__getitem__, default=None)
        if "weft" not in times or fastest is None:
            return f"nothing to compare: {times}"
        # A kernel's speed depends on how much power the one before it drew, so the final is between these two alone.
        times |= time_in_turns({name: replays[name] for name in ("weft", fastest)}, FINALS, REPLAYS_PER_ROUND)
        line = "  ".join(f"{name} {time:7.0f}" for name, time in times.items())
        ratio = times["weft"] / times[fastest]
        return f"{line}  ratio {ratio:.3f}" + (f"\n{self._programs[direction].profile()}" if ratio > 1.02 else "")


def compare_backends(library: ctypes.CDLL, device: str) -> list[Row]:
    tokens, width, lengths = (16384, 2048, (1024, 4096, 16384)) if device == "cuda" else (32, 128, (16,))
    cases = [
        Case((tokens // length, width // head, length, head), causal, device)
        for causal, head, length in product((False, True), (64, 128), lengths)
    ]
    print(f"f16, {tokens} tokens of width {width}: length x head size, µs, and Weft over the fastest", flush=True)
    threads = [ThreadPoolExecutor(1) for _ in cases]
    for prepared in [thread.submit(case.prepare, library) for thread, case in zip(threads, cases, strict=True)]:
        prepared.result()
    for thread, case in zip(threads, cases, strict=True):
        with failure_noted(case.row, "all"):
            thread.submit(case.hold).result()
    return [case.row for case in cases]


class PagedDecode:
    """A query for each of 32 heads, on a cache of 8 heads of size 128 whose pages are in random order."""

    def __init__(self, library: ctypes.CDLL, batch: int, keys: int, page: int, device: str) -> None:
        pages = batch * keys // page
        q = torch.randn(batch, 32, 1, 128, dtype=torch.float16, device=device)
        k, v = torch.randn(2, pages, 8, page, 128, dtype=torch.float16, device=device)
        table = torch.randperm(pages, dtype=torch.int32, device=device).view(batch, -1)
        lengths = torch.full((batch,), keys, dtype=torch.int32, device=device)
        self.cache_bytes = k.nbytes + v.nbytes
        self._inputs = {"q": q, "k": k, "v": v, "page_table": table}
        tensors = self._inputs | {"seq_len_kv": lengths} | outputs(torch.empty_like(q))
        self.program = Program(library, "paged_decode", tensors, (), in_parts=False)

    def check(self) -> None:
        check_launches(self.program.run, self._inputs, self._check, self.program.poison_scratch)

    def _check(self, results: Sequence[Tensor]) -> None:
        q, k, v, table = self._inputs.values()
        k, v = (x[table.long()].transpose(1, 2).flatten(2, 3).float() for x in (k, v))
        check(results, [scaled_dot_product_attention(q.float(), k, v, enable_gqa=True)])


def copy_bandwidth() -> float:
    """The bytes that a pointwise kernel reads and writes in a microsecond, over 1 GiB."""
    source, target = torch.randn(2, 1 << 28, device="cuda")
    return 2 * int(source.nbytes) / Replay(partial(torch.neg, source, out=target), calls=2).microseconds()


def time_paged_decode(library: ctypes.CDLL, page: int, effort: str, bandwidth: float) -> str:
    decodes = [PagedDecode(library, 8, 4096, page, "cuda") for _ in range(2)]  # Taking turns, they find nothing in L2.
    for decode in decodes:
        decode.program.compile(effort)
        decode.check()

    def run_all() -> None:
        for decode in decodes:
            decode.program.run()

    time = Replay(run_all).microseconds() / len(decodes)
    share = decodes[0].cache_bytes / time / bandwidth
    line = f"{time:.1f} µs, {share:.1%} of {bandwidth / 1e6:.2f} TB/s"
    return line + (f"\n{decodes[0].program.profile()}" if share < 0.8 else "")


def paged_decodes(library: ctypes.CDLL, device: str) -> list[Row]:
    rows = []
    bandwidth = copy_bandwidth() if device == "cuda" else 0
    for page, effort in product((16, 256), ("quick", "tuned") if device == "cuda" else ["reference"]):
        rows.append(row := Row(f"paged decode, pages of {page:3}, {effort}", groups=[]))
        gc.collect()
        with failure_noted(row, "weft"):
            if device == "cuda":
                print(f"{row.name}: {time_paged_decode(library, page, effort, bandwidth)}", flush=True)
            else:
                PagedDecode(library, 2, 2 * page, page, device).check()
                print(f"{row.name}: right", flush=True)
    return rows


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", choices=["backends", "paged"], help="both unless given")
    options, library = command_line.start(parser)
    parts = {"paged": paged_decodes, "backends": compare_backends}
    rows = [row for name, run in parts.items() if options.only in (None, name) for row in run(library, options.device)]
    return 1 if any(row.failures for row in rows) else 0


if __name__ == "__main__":
    sys.exit(main())
