#!/usr/bin/env python3
"""Times the host's part of a repeated call from PyTorch, beside PyTorch's own eager calls for the same work.

The time includes allocating the outputs and launching. Each burst starts on an idle GPU and is too short to fill the
launch queue, so no call waits for the GPU. A second table breaks the repeated call into parts. Exits with 1 if a
repeated call costs more than the budget.
"""

import argparse
import functools
import itertools
import statistics
import sys
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch.nn import functional

import weft

BUDGET = 15.0  # microseconds
BURSTS, CALLS = 41, 50


class Case(NamedTuple):
    name: str
    tensors: Sequence[Any]
    describe: Callable[..., weft.Tensor]  # takes a graph and the tensors
    eager: Callable[..., Any]


def cases() -> list[Case]:
    def half(*dims: int) -> Any:
        return torch.randn(dims, dtype=torch.half, device="cuda") / 8

    def image(*dims: int) -> Any:
        return half(*dims).to(memory_format=torch.channels_last)

    return [
        Case("add", [half(64, 64), half(64, 64)], weft.Graph.add, torch.add),
        Case(
            "convolution + relu",
            [image(2, 64, 14, 14), image(64, 64, 3, 3)],
            lambda g, x, w: g.relu(g.conv_fprop(x, w, padding=1)),
            lambda x, w: functional.conv2d(x, w, padding=1).relu(),
        ),
        Case("linear", [half(64, 256), half(256, 256), half(256)], weft.Graph.linear, functional.linear),
        Case(
            "attention",
            [half(1, 4, 128, 64) for _ in range(3)],
            lambda g, q, k, v: g.sdpa(q, k, v, use_causal_mask=True)[0],
            lambda q, k, v: functional.scaled_dot_product_attention(q, k, v, is_causal=True),
        ),
        Case(
            "layer norm + MLP",
            [half(64, 256), half(512, 256), half(256, 512)],
            lambda g, x, up, down: g.linear(g.gelu(g.linear(g.layernorm(x)[0], up)), down),
            lambda x, up, down: functional.gelu(functional.layer_norm(x, [256]) @ up.T) @ down.T,
        ),
    ]


def microseconds(function: Callable[..., Any], arguments: Sequence[Sequence[Any]]) -> float:
    """The median over bursts of a call's mean time. Calls take the `arguments` in turn."""
    turns = itertools.cycle(arguments)
    times = []
    for _ in range(BURSTS):
        burst = list(itertools.islice(turns, CALLS))
        torch.cuda.synchronize()
        start = time.perf_counter()
        for tensors in burst:
            function(*tensors)
        times.append((time.perf_counter() - start) / CALLS * 1e6)
    return statistics.median(times)


def whole_calls(graph: weft.Graph, case: Case) -> dict[str, float]:
    first, *others = case.tensors
    by_name = {tensor.name: array for tensor, array in zip(graph.inputs, case.tensors, strict=True)}
    return {
        "repeated": microseconds(graph, [case.tensors]),
        "by dict": microseconds(graph, [[by_name]]),
        # No address comes twice, so each call launches every step itself.
        "new address": microseconds(graph, [[first.clone(), *others] for _ in range(BURSTS * CALLS)]),
        "PyTorch": microseconds(case.eager, [case.tensors]),
    }


def parts(graph: weft.Graph, tensors: Sequence[Any]) -> dict[str, float]:
    """The first four add up to a repeated call. The last two are PyTorch's times for what "launch" mostly does."""
    assert graph._runner is not None, "the graph has been called"
    run = graph._runner._direct[graph._runner._direct_key(tuple(tensors))].direct  # the call below its Python layers
    native = microseconds(run, [[tuple(tensors), None]])

    def allocating(like: Any) -> float:
        allocate = functools.partial(torch.empty_strided, dtype=like.dtype, device=like.device)
        return microseconds(allocate, [[tuple(like.shape), like.stride()]])

    expected = graph(*tensors)
    size = graph.compile().workspace_size
    output = allocating(expected)
    workspace = allocating(torch.empty(size, dtype=torch.int8, device="cuda")) if size else 0.0

    captured = torch.cuda.CUDAGraph()
    with torch.cuda.graph(captured):
        replayed = graph(*tensors)
    captured.replay()
    torch.testing.assert_close(replayed, expected, rtol=2e-2, atol=2e-2)
    return {
        "look-up": microseconds(graph, [tensors]) - native,
        "output": output,
        "workspace": workspace,
        "launch": native - output - workspace,
        "replay": microseconds(captured.replay, [[]]),
        "event": microseconds(torch.cuda.Event().record, [[torch.cuda.current_stream()]]),
    }


def print_table(rows: dict[str, dict[str, float]]) -> None:
    print(f"\n{'':20}" + "".join(f"{column:>13}" for column in next(iter(rows.values()))))
    for name, row in rows.items():
        print(f"{name:20}" + "".join(f"{value:13.1f}" for value in row.values()), flush=True)


def main() -> int:
    argparse.ArgumentParser(description=__doc__).parse_args()
    if not (torch.cuda.is_available() and weft.has_gpu()):
        sys.exit("This needs a GPU, and PyTorch and Weft with CUDA")
    torch.manual_seed(0)
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}: host microseconds for one call")
    described = []
    for case in cases():
        with weft.Graph() as graph:
            case.describe(graph, *case.tensors).set_output()
        torch.testing.assert_close(graph(*case.tensors), case.eager(*case.tensors), rtol=2e-2, atol=2e-2)
        described.append((graph, case))

    times = {case.name: whole_calls(graph, case) for graph, case in described}
    print_table(times)
    print_table({case.name: parts(graph, case.tensors) for graph, case in described})
    is_over = any(row["repeated"] > BUDGET for row in times.values())
    if is_over:
        print(f"A repeated call is over its budget of {BUDGET:g}")
    return int(is_over)


if __name__ == "__main__":
    sys.exit(main())
