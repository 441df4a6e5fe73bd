#!/usr/bin/env python3
"""Times the host's part of a repeated call from PyTorch, beside PyTorch's own eager calls for the same work.

The time includes allocating the outputs and launching. Each burst starts on an idle GPU and is too short to fill the
launch queue, so no call waits for the GPU. Exits with 1 if a repeated call costs more than the budget.
"""

import argparse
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


def main() -> int:
    argparse.ArgumentParser(description=__doc__).parse_args()
    if not (torch.cuda.is_available() and weft.has_gpu()):
        sys.exit("This needs a GPU, and PyTorch and Weft with CUDA")
    torch.manual_seed(0)
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}: host microseconds for one call")
    print(f"{'':20}{'repeated':>10}{'new addresses':>15}{'PyTorch':>10}")
    worst = 0.0
    for name, tensors, describe, eager in cases():
        with weft.Graph() as graph:
            describe(graph, *tensors).set_output()
        torch.testing.assert_close(graph(*tensors), eager(*tensors), rtol=2e-2, atol=2e-2)
        repeated = microseconds(graph, [tensors])
        # No address comes twice, so each call launches every step itself.
        fresh = microseconds(graph, [[tensors[0].clone(), *tensors[1:]] for _ in range(BURSTS * CALLS)])
        print(f"{name:20}{repeated:10.1f}{fresh:15.1f}{microseconds(eager, [tensors]):10.1f}")
        worst = max(worst, repeated)
    if worst > BUDGET:
        print(f"A repeated call is over its budget of {BUDGET:g}")
    return int(worst > BUDGET)


if __name__ == "__main__":
    sys.exit(main())
