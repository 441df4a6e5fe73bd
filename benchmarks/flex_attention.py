#!/usr/bin/env python3
"""Times flex and block-sparse attention in bf16 against PyTorch's compiled flex_attention, forward and backward.

Both get the same functions and the same block mask, and Weft's results are first checked against PyTorch's. Timing is
as in compare.py. It needs the Python package.

Exits with 1 if anything failed.
"""

import argparse
import gc
import sys
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from compare import failure_noted, subset_of, time_in_turns
from launches import check_launches
from problem import Deviation, MismatchError
from results import Row
from torch import Tensor
from torch._functorch import config as autograd_config
from torch.nn.attention import flex_attention as pytorch
from torch_workloads import Replay

import weft.torch

SHAPES = {"cuda": (2, 16, 8192, 128), "cpu": (1, 2, 384, 8)}
BLOCK = 128
LIMIT = Deviation(l2=1e-2, largest=5e-2)
ROUNDS, REPLAYS_PER_ROUND = 4, 3

Function = Callable[..., Any]
Call = Callable[[], Sequence[Tensor]]


class Masks:
    """Each public method gives a score function and PyTorch's block mask."""

    def __init__(self, heads: int, length: int) -> None:
        self._heads, self._length = heads, length

    def dense(self) -> tuple[Function | None, Any]:
        return None, self._random_blocks(1)

    def sparse(self) -> tuple[Function | None, Any]:
        return None, self._random_blocks(0.1)

    def causal(self) -> tuple[Function | None, Any]:
        return None, self._blocks_of(lambda _b, _h, query, key: query >= key)

    def window(self) -> tuple[Function | None, Any]:
        return None, self._blocks_of(lambda _b, _h, query, key: (query >= key) & (query - key < self._length // 8))

    def documents(self) -> tuple[Function | None, Any]:
        document = (torch.rand(self._length) < 8 / self._length).cumsum(0).int()
        return None, self._blocks_of(lambda _b, _h, query, key: (query >= key) & (document[query] == document[key]))

    def alibi(self) -> tuple[Function | None, Any]:
        slopes = torch.exp2(-8 * torch.arange(1, self._heads + 1) / self._heads)
        return lambda score, _b, head, query, key: score + slopes[head] * (key - query), self.causal()[1]

    def soft_cap(self) -> tuple[Function | None, Any]:
        return lambda score, *_: 20 * torch.tanh(score / 20), self.causal()[1]

    def _blocks_of(self, mask_mod: Function) -> Any:
        return pytorch.create_block_mask(mask_mod, None, None, self._length, self._length, torch.get_default_device())

    def _random_blocks(self, density: float) -> Any:
        """Whole blocks, others for each head. Those on the diagonal are among them."""
        count = self._length // BLOCK
        draws = torch.rand(1, self._heads, count, count) - torch.eye(count)
        is_shown = draws <= draws.flatten().quantile(density)
        numbers, indices = is_shown.sum(-1).int(), (~is_shown).int().argsort(stable=True).int()
        return pytorch.BlockMask.from_kv_blocks(torch.zeros_like(numbers), indices.clone(), numbers, indices)


CASES = tuple(name for name in vars(Masks) if not name.startswith("_"))


def passes_of(attention: Function, operands: Sequence[Tensor], d_o: Tensor) -> dict[str, Call]:
    inputs = [it.detach().requires_grad_() for it in operands]
    o = attention(*inputs)
    return {
        "forward": lambda: [attention(*inputs)],
        "backward": lambda: torch.autograd.grad(o, inputs, d_o, retain_graph=True),
    }


def check(actual: Sequence[Tensor], expected: Sequence[Tensor]) -> None:
    for index, (ours, theirs) in enumerate(zip(actual, expected, strict=True)):
        if not (deviation := Deviation.between(ours.detach(), theirs.detach().float())).within(LIMIT):
            raise MismatchError(f"result {index} is off by {deviation}; allowed: {LIMIT}")


def check_against(rival: Call, actual: Sequence[Tensor]) -> None:
    check(actual, rival())


def hold(name: str, options: argparse.Namespace) -> dict[str, float]:
    """Prints a line for each pass, and returns Weft's times."""
    torch.manual_seed(0)
    shape = SHAPES[options.device]
    *operands, d_o = (torch.randn(shape, dtype=torch.bfloat16) for _ in range(4))
    score_mod, mask = getattr(Masks(*shape[1:3]), name)()
    blocks = weft.torch.BlockMask.from_torch(mask)
    ours = partial(weft.torch.flex_attention, score_mod=score_mod, block_mask=blocks, effort=options.effort)
    if options.device == "cpu":  # where PyTorch has no backward pass, and uncompiled it skips no block
        bias = (blocks.blocks != 0).float().log().repeat_interleave(BLOCK, -1).repeat_interleave(BLOCK, -2)
        bias, inner = bias.expand(*shape[:3], -1), score_mod or (lambda score, *_: score)
        exact = pytorch.flex_attention(*operands, lambda score, *at: inner(score, *at) + bias[at], mask)
        check([ours(*operands)], [exact])
        print(f"{name}: right", flush=True)
        return {}

    torch.compiler.reset()
    mode = "max-autotune-no-cudagraphs" if options.max_autotune else None
    theirs = partial(
        torch.compile(pytorch.flex_attention, dynamic=False, mode=mode), score_mod=score_mod, block_mask=mask
    )
    passes = {"pytorch": passes_of(theirs, operands, d_o), "weft": passes_of(ours, operands, d_o)}
    own_times = {}
    # The backward pass reads what one forward pass saved, so only d_o can change.
    for direction, inputs in (("forward", dict(zip("qkv", operands, strict=True))), ("backward", {"d_o": d_o})):
        check_launches(passes["weft"][direction], inputs, partial(check_against, passes["pytorch"][direction]))
        replays = {contender: Replay(calls[direction], calls=2) for contender, calls in passes.items()}
        times = time_in_turns(replays, ROUNDS, REPLAYS_PER_ROUND)
        own_times[direction] = times["weft"]
        line = "  ".join(f"{contender} {time:6.0f}" for contender, time in times.items())
        print(f"{name:10} {direction:8}  {line}  {times['pytorch'] / times['weft']:.2f}x", flush=True)
    return own_times


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("--cases", type=subset_of(CASES), default=",".join(CASES), help="(default: %(default)s)")
    add("--effort", choices=["quick", "tuned"], default="quick", help="Weft's (default: %(default)s)")
    add("--max-autotune", action="store_true", help="compile PyTorch's in that mode")
    add("--device", choices=list(SHAPES), default="cuda", help="cpu only checks the forward pass, at a tiny size")
    options = parser.parse_args()
    gc.disable()  # A collection would be timed.
    autograd_config.donated_buffer = False  # Each backward pass runs many times.
    torch.set_default_device(options.device)
    if options.device == "cuda":
        # A backward pass runs on its forward pass's stream, so that must be the one that is captured.
        torch.cuda.graph.default_capture_stream = stream = torch.cuda.Stream()
        torch.cuda.set_stream(stream)
        print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}, {SHAPES['cuda']}: µs, and Weft's speedup")
    rows, times = [], {}
    for name in options.cases:
        rows.append(row := Row(name, groups=[]))
        with failure_noted(row, "all"):
            times[name] = hold(name, options)
    for direction in times.get("sparse", {}).keys() & times.get("dense", {}).keys():
        print(f"{direction}: a tenth of the blocks take {times['sparse'][direction] / times['dense'][direction]:.1%}")
    return 1 if any(row.failures for row in rows) else 0


if __name__ == "__main__":
    sys.exit(main())
