#!/usr/bin/env python3
"""Times sampling and top-k on rows of 151,936 logits against eager PyTorch, inside CUDA graphs.

Every filter is a tensor with a value for each row, so one kernel serves all cases of a type and a row count. PyTorch
takes `topk` where there is a top-k, and else sorts. Weft's tokens must first equal the CPU reference's on some rows,
and be among those that PyTorch keeps on all. Timing is as in compare.py. It needs the Python package.

Exits with 1 if anything failed.
"""

import argparse
import gc
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from compare import failure_noted, time_in_turns
from launches import LAUNCHES, rolled
from problem import MismatchError
from results import Row
from torch import Tensor
from torch_workloads import Replay

import weft

VOCABULARY = {"cuda": 151936, "cpu": 3000}
TYPES = {"f32": torch.float32, "bf16": torch.bfloat16}
TOP_K = 50
ROUNDS, REPLAYS_PER_ROUND = 2, 3


@dataclass(frozen=True)
class Setting:
    deviation: float = 3  # of the logits
    temperature: float = 1
    top_k: int = 0
    top_p: float = 1


SETTINGS = {
    "top-k, top-p": Setting(top_k=TOP_K, top_p=0.9),
    "top-k 1000, top-p": Setting(top_k=1000, top_p=0.9),
    "top-p, peaked": Setting(top_p=0.9, temperature=0.7),
    "top-p, flat": Setting(deviation=1, top_p=0.9),
    "no filter": Setting(),
    "greedy": Setting(temperature=0),
}


@weft.function
def sample(graph: weft.Graph, logits: Any, temperature: Any, top_k: Any, top_p: Any, seed: Any) -> Any:
    return graph.sample(logits, seed, 0, temperature=temperature, top_k=top_k, top_p=top_p)


@weft.function
def top_values(graph: weft.Graph, logits: Any) -> Any:
    return graph.top_k(logits, TOP_K)


def filtered(logits: Tensor, setting: Setting, slack: float = 0) -> tuple[Tensor, Tensor]:
    """The weights of the candidates in falling order, and their tokens."""
    values, tokens = logits.topk(setting.top_k) if setting.top_k else logits.sort(descending=True)
    shares = (values.float() / setting.temperature).softmax(-1)
    return shares * (shares.cumsum(-1) - shares < setting.top_p + slack), tokens


def race(weights: Tensor) -> Tensor:
    return (weights / torch.empty_like(weights).exponential_()).argmax(-1, keepdim=True)


def torch_sample(logits: Tensor, setting: Setting) -> Tensor:
    if setting.temperature == 0:
        return logits.argmax(-1, keepdim=True)
    if setting.top_k == 0 and setting.top_p == 1:
        return race((logits.float() / setting.temperature).softmax(-1))
    weights, tokens = filtered(logits, setting)
    return tokens.gather(-1, race(weights))


def check_tokens(operands: list[Tensor], setting: Setting, tokens: Tensor) -> None:
    logits = operands[0]
    some = slice(None, None, max(len(logits) // 3, 1))
    if not torch.equal(tokens[some].cpu(), sample(*(each[some].cpu().contiguous() for each in operands))):
        raise MismatchError("a token is not the reference's")
    least = logits.amax(-1, keepdim=True)
    if setting.temperature > 0:
        # PyTorch's topk cuts through ties, which lowers its total.
        weights, order = filtered(logits, setting, slack=0.08 if setting.top_k else 0.001)
        least = logits.gather(-1, order.gather(-1, (weights > 0).sum(-1, keepdim=True) - 1))
    if not (logits.gather(-1, tokens[:, None].long()) >= least).all():
        raise MismatchError("PyTorch's filters drop a token that was drawn")


def check_top(logits: Tensor, results: tuple[Tensor, Tensor]) -> None:
    values, indices = results
    if not (torch.equal(values, logits.topk(TOP_K).values) and torch.equal(values, logits.gather(-1, indices.long()))):
        raise MismatchError("the top k are not PyTorch's")


def compare(
    name: str, logits: Tensor, ours: Callable[[], Any], theirs: Callable[[], object], check: Callable[[Any], None]
) -> None:
    results = [ours()]
    theirs()
    if not logits.is_cuda:
        check(results[-1])
        print(f"{name}: right", flush=True)
        return
    replays = {"weft": Replay(lambda: results.append(ours()), calls=10), "pytorch": Replay(theirs, calls=1)}
    for launch in range(LAUNCHES):
        with rolled([("logits", logits)], launch):
            replays["weft"].graph.replay()
            check(results[1])
    times = time_in_turns(replays, ROUNDS, REPLAYS_PER_ROUND)
    speedup = times["pytorch"] / times["weft"]
    print(f"{name:36} weft {times['weft']:7.1f}  pytorch {times['pytorch']:8.1f}  {speedup:6.1f}x", flush=True)


def run(rows: int, type_name: str, options: argparse.Namespace, row: Row) -> None:
    def planned(function: Any, *operands: Tensor) -> Callable[[], Any]:
        graph = function.graph(*operands)
        return partial(graph.compile(effort=options.effort) if options.device == "cuda" else graph, *operands)

    new = partial(torch.zeros, device=options.device)
    logits = new(rows, VOCABULARY[options.device], dtype=TYPES[type_name])
    operands = [logits, new(rows), new(rows, dtype=torch.int32), new(rows), new(rows, dtype=torch.int64).random_()]
    ours = planned(sample, *operands)
    for name, setting in SETTINGS.items():
        with failure_noted(row, name):
            logits.normal_(std=setting.deviation)
            for tensor, value in zip(operands[1:4], (setting.temperature, setting.top_k, setting.top_p), strict=True):
                tensor.fill_(value)
            theirs, check = partial(torch_sample, logits, setting), partial(check_tokens, operands, setting)
            compare(f"{row.name} {name}", logits, ours, theirs, check)
    top, name = planned(top_values, logits), f"{row.name} the top_k op"
    compare(name, logits, top, partial(logits.topk, TOP_K), partial(check_top, logits))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("--rows", type=int, nargs="+", default=[64, 1, 1024], help="(default: %(default)s)")
    add("--types", choices=list(TYPES), nargs="+", default=list(TYPES), help="(default: %(default)s)")
    add("--effort", choices=["quick", "tuned"], default="quick", help="Weft's (default: %(default)s)")
    add("--device", choices=list(VOCABULARY), default="cuda", help="cpu only checks, on short rows")
    options = parser.parse_args()
    gc.disable()  # A collection would be timed.
    torch.manual_seed(0)
    if options.device == "cuda":
        print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}: µs, and Weft's speedup", flush=True)
    table = []
    for rows in options.rows:
        for type_name in options.types:
            table.append(row := Row(f"{rows} x {type_name}", groups=[]))
            with failure_noted(row, "all"):
                run(rows, type_name, options, row)
    return 1 if any(row.failures for row in table) else 0


if __name__ == "__main__":
    sys.exit(main())
