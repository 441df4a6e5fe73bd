#!/usr/bin/env python3
"""Times a mixture-of-experts layer in bf16 against PyTorch's, from the router's matmul to the weighted sum.

PyTorch runs it with grouped matmuls and, on few tokens, also with all tokens through all experts. Each form runs
eagerly and compiled, inside a CUDA graph, and the fastest counts. Every contender is first checked against a loop over
the experts in f32. Timing is as in compare.py.

Exits with 1 if anything failed.
"""

import argparse
import ctypes
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import command_line
import torch
from compare import failure_noted, subset_of, time_in_turns
from launches import check_launches
from problem import Expectation
from results import EFFORTS, MODES, Row
from torch import Tensor
from torch.nn import functional
from torch_workloads import Replay, in_mode
from weft_library import Program

ROUNDS, CALLS = 5, 4
TOP_K = 8  # as in workloads/experts.cpp
FEW_TOKENS = 128


@dataclass(frozen=True)
class Layer:
    experts: int
    width: int
    hidden: int


LAYERS = {"cuda": Layer(64, 2048, 1024), "cpu": Layer(12, 32, 16)}


def route(x: Tensor, router: Tensor) -> tuple[Tensor, Tensor]:
    best, choices = functional.linear(x, router).topk(TOP_K)
    return best.float().softmax(-1), choices


def swiglu(wide: Tensor) -> Tensor:
    gate, value = wide.chunk(2, -1)
    return functional.silu(gate) * value


def looped(x: Tensor, router: Tensor, up: Tensor, down: Tensor) -> Tensor:
    x = x.float()
    shares, choices = route(x, router.float())
    y = torch.zeros_like(x)
    for expert in range(len(up)):
        tokens, places = (choices == expert).nonzero(as_tuple=True)
        y[tokens] += swiglu(x[tokens] @ up[expert].float().T) @ down[expert].float().T * shares[tokens, places, None]
    return y


def grouped(x: Tensor, router: Tensor, up: Tensor, down: Tensor) -> Tensor:
    shares, choices = route(x, router)
    keys = choices.flatten().to(torch.int16)  # A radix sort takes a pass for each byte.
    order = keys.argsort()
    ends = (keys <= torch.arange(len(up), device=x.device)[:, None]).sum(1, dtype=torch.int32)
    hidden = swiglu(functional.grouped_mm(x[order // TOP_K], up.mT, offs=ends))
    rows = functional.grouped_mm(hidden, down.mT, offs=ends)
    inverse = torch.empty_like(order).scatter_(0, order, torch.arange(len(order), device=x.device))
    return (rows[inverse.view_as(choices)] * shares[..., None]).sum(1).to(x.dtype)


def dense(x: Tensor, router: Tensor, up: Tensor, down: Tensor) -> Tensor:
    shares, choices = route(x, router)
    all_shares = shares.new_zeros(len(x), len(up)).scatter_(1, choices, shares)
    hidden = swiglu(functional.linear(x, up.flatten(0, 1)).unflatten(1, (len(up), -1)))
    return (hidden.transpose(0, 1) @ down.mT * all_shares.T[..., None]).sum(0).to(x.dtype)


def random_weights(layer: Layer, device: str) -> dict[str, Tensor]:
    shapes = {
        "router": (layer.experts, layer.width),
        "up": (layer.experts, 2 * layer.hidden, layer.width),
        "down": (layer.experts, layer.width, layer.hidden),
    }
    return {
        name: torch.randn(shape, dtype=torch.bfloat16, device=device).mul_(shape[-1] ** -0.5)
        for name, shape in shapes.items()
    }


def decided_tokens(count: int, router: Tensor) -> Tensor:
    """Random tokens, without those whose last choice is so close that a rounding could change it."""
    x = torch.randn(4 * count + 64, router.shape[1], dtype=router.dtype, device=router.device)
    best = (x.float() @ router.float().T).topk(TOP_K + 1).values
    return x[best[:, -2] - best[:, -1] > 0.03][:count]


class Case:
    def __init__(self, library: ctypes.CDLL, tokens: int, weights: dict[str, Tensor]) -> None:
        self._library, self._tokens = library, tokens
        self._inputs = {"x": decided_tokens(tokens, weights["router"])} | weights

    def _check(self, results: Sequence[Tensor]) -> None:
        Expectation.of(looped(**self._inputs), grouped(**self._inputs)).check("the result", results[0])

    def checked_program(self, effort: str) -> Program:
        output = torch.full_like(self._inputs["x"], torch.nan)
        program = Program(self._library, "experts", self._inputs | {"output.0": output}, (), False)
        if effort != "reference":
            program.compile(effort)
        check_launches(program.run, {"x": self._inputs["x"]}, self._check, program.poison_scratch)
        return program

    def checked_call(self, form: Callable[..., Tensor], mode: str) -> Callable[[], object]:
        call = partial(in_mode(form, mode), *self._inputs.values())
        output = call()
        assert isinstance(output, Tensor)
        self._check([output])
        return call

    def race(self, row: Row, modes: list[str]) -> str:
        replays: dict[str, Replay] = {}
        programs: dict[str, Program] = {}
        for effort in EFFORTS:
            with failure_noted(row, effort):
                programs[effort] = self.checked_program(effort)
                replays[effort] = Replay(programs[effort].run, CALLS)
        for form in (grouped, dense) if self._tokens <= FEW_TOKENS else (grouped,):
            for mode in modes:
                with failure_noted(row, name := f"{form.__name__} {mode}"):
                    replays[name] = Replay(self.checked_call(form, mode), CALLS)
        times = time_in_turns(replays, ROUNDS)
        rival = min(time for name, time in times.items() if name not in EFFORTS)
        line = "  ".join(
            f"{name} {time:.0f}" + (f" ({rival / time:.2f}x)" if name in EFFORTS else "")
            for name, time in times.items()
        )
        return "\n".join([line, *(program.profile() for program in programs.values())])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("--tokens", type=int, nargs="+", default=[4096, 16], help="(default: %(default)s)")
    add("--modes", type=subset_of(MODES), default="eager,compile", help="PyTorch's (default: %(default)s)")
    options, library = command_line.start(parser)
    torch.set_grad_enabled(False)
    if options.device == "cuda":
        print("µs, and Weft's speedup over the fastest way to run PyTorch", flush=True)
    weights = random_weights(LAYERS[options.device], options.device)
    rows = []
    for tokens in options.tokens:
        rows.append(row := Row(f"{tokens} tokens", groups=[]))
        with failure_noted(row, "all"):
            case = Case(library, tokens, weights)
            if options.device == "cuda":
                print(f"{row.name}: {case.race(row, options.modes)}", flush=True)
            else:
                case.checked_program("reference")
                case.checked_call(dense, "eager")
                print(f"{row.name}: right", flush=True)
    return 1 if any(row.failures for row in rows) else 0


if __name__ == "__main__":
    sys.exit(main())
