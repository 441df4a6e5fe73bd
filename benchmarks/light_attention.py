#!/usr/bin/env python3
"""Times attention on short windows of narrow heads, and in f32, beside PyTorch. It needs the Python package.

Exits with 1 if Weft's error is more than four times PyTorch's.
"""

import sys
from functools import partial

import torch
from compare import time_in_turns
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention
from torch_workloads import Replay

import weft

CASES = [  # dims, type, and what changes the scores
    ((2048, 3, 49, 32), torch.bfloat16, "bias"),
    ((2048, 3, 49, 32), torch.bfloat16, "plain"),
    ((256, 8, 144, 32), torch.bfloat16, "bias"),
    ((16, 12, 1370, 64), torch.float32, "plain"),
    ((2, 16, 2048, 128), torch.float32, "causal"),
]
ROUNDS = 5


def error(actual: Tensor, expected: Tensor) -> float:
    """In the last entry of the batch, which `expected` is."""
    return float((actual[-1:].double() - expected).norm() / expected.norm())


def race(dims: tuple[int, int, int, int], dtype: torch.dtype, kind: str) -> bool:
    q, k, v = (torch.randn(dims, dtype=dtype, device="cuda") for _ in range(3))
    bias = torch.randn(1, dims[1], dims[2], dims[2], dtype=dtype, device="cuda") if kind == "bias" else None
    causal = kind == "causal"
    with weft.Graph(io_data_type=dtype) as graph:
        graph.sdpa(q, k, v, bias=bias, use_causal_mask=causal)[0].set_output()
    ours = partial(graph, *(each for each in (q, k, v, bias) if each is not None))
    theirs = partial(scaled_dot_product_attention, q, k, v, bias, is_causal=causal)
    wide_bias = None if bias is None else bias.double()
    expected = scaled_dot_product_attention(
        q[-1:].double(), k[-1:].double(), v[-1:].double(), wide_bias, is_causal=causal
    )
    our_error, their_error = error(ours(), expected), error(theirs(), expected)
    times = time_in_turns({"Weft": Replay(ours), "PyTorch": Replay(theirs)}, ROUNDS)
    print(
        f"| {list(dims)}, {dtype}, {kind} | {times['Weft']:.1f} | {times['PyTorch']:.1f} "
        f"| {our_error:.1e} | {their_error:.1e} |",
        flush=True,
    )
    return our_error <= 4 * their_error


def main() -> int:
    if not weft.has_gpu():
        sys.exit("Weft sees no GPU")
    torch.manual_seed(0)
    print("| Case | Weft, µs | PyTorch | Weft's error | PyTorch's |\n|---|---|---|---|---|")
    verdicts = [race(*case) for case in CASES]
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
