#!/usr/bin/env python3
"""Times bf16 rows by weights of 4 bits, beside Weft's own bf16 and PyTorch's _weight_int4pack_mm.

Weft's plans are quick ones, each for its own count of rows. Every contender is first checked against the dequantized
weight in f32. Each call of a replay has its own copy of the weight, so that none stays in L2. Timing is as in
compare.py. It needs the Python package.

Exits with 1 if anything failed.
"""

import argparse
import gc
import itertools
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from compare import failure_noted, subset_of, time_in_turns
from launches import check_launches
from problem import Expectation
from results import Row
from torch import Tensor
from torch_workloads import Replay

import weft

LAYERS = [(4096, 14336), (8192, 28672)]
ROWS = [1, 8, 16, 32, 64, 96, 128, 256, 384, 512, 1024, 2048, 8192]
FORMATS = ("int4", "int4+zeros", "mxfp4", "nvfp4")
GROUP = 128
COPIES = 10
ROUNDS, REPLAYS_PER_ROUND = 3, 5


@dataclass(frozen=True)
class Contender:
    layer: Callable[[], Callable[..., Any]]  # makes what takes x and a copy
    copies: list[list[Tensor]]
    exact: Tensor  # the weight in f32

    @staticmethod
    def of(layer: Callable[[], Callable[..., Any]], parts: Sequence[Tensor], exact: Tensor) -> "Contender":
        return Contender(layer, [[part.clone() for part in parts] for _ in range(COPIES)], exact)

    def checked_replay(self, x: Tensor) -> Replay:
        def check(results: Sequence[Tensor]) -> None:
            Expectation.of(x.float() @ self.exact.T, x @ self.exact.bfloat16().T).check("the result", results[0])

        multiply = self.layer()
        check_launches(lambda: [multiply(x, *self.copies[0])], {"x": x}, check)
        turns = itertools.cycle(self.copies)
        return Replay(lambda: multiply(x, *next(turns)), COPIES if len(x) <= 256 else 3)


def weft_layer(format: str | None) -> Callable[[], Callable[..., Any]]:
    def layer(g: Any, x: Any, data: Any, scales: Any = None, zero_points: Any = None) -> Any:
        return g.linear(x, g.block_dequantize(data, scales, format, zero_points=zero_points) if format else data)

    return lambda: weft.function(io_data_type="bf16")(layer)


def pytorch_layer(x: Tensor, data: Tensor, factors: Tensor) -> Tensor:
    return torch._weight_int4pack_mm(x, data, GROUP, factors)


def packed(low: Tensor, high: Tensor) -> Tensor:
    return low & 15 | high << 4


def int4_contenders(out: int, width: int, has_zeros: bool) -> tuple[Contender, Contender]:
    """Weft's and PyTorch's."""
    codes = torch.randint(-8, 8, (out, width), dtype=torch.int8)
    scales = ((1 + torch.rand(out, width // GROUP)) / 8 / width**0.5).bfloat16()
    zeros = torch.randint(-3, 4, scales.shape, dtype=torch.int8) * has_zeros
    exact = ((codes.unflatten(1, (-1, GROUP)) - zeros[..., None]) * scales[..., None].float()).flatten(1)
    parts = [packed(codes[:, ::2], codes[:, 1::2]), scales, *([zeros] if has_zeros else [])]

    # PyTorch's value is (code - 8) * scale + offset, and its first element is in the high half of a byte.
    unsigned = (codes + 8).to(torch.uint8)
    tiled = torch._convert_weight_to_int4pack(packed(unsigned[:, 1::2], unsigned[:, ::2]), 8)
    factors = torch.stack([scales.T, -(zeros * scales).T], -1).contiguous()
    return Contender.of(weft_layer("int4"), parts, exact), Contender.of(lambda: pytorch_layer, [tiled, factors], exact)


def fp4_contender(out: int, width: int, format: str) -> Contender:
    codes = torch.randint(16, (out, width), dtype=torch.int8)
    magnitudes = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6])
    if format == "mxfp4":
        scales = torch.randint(118, 122, (out, width // 32), dtype=torch.int8)
        factors = torch.exp2(scales.float() - 127)
    else:
        scales = ((1 + torch.rand(out, width // 16)) / 64).to(torch.float8_e4m3fn)
        factors = scales.float()
    elements = torch.cat([magnitudes, -magnitudes])[codes.int()].unflatten(1, (factors.shape[1], -1))
    parts = [packed(codes[:, ::2], codes[:, 1::2]), scales]
    return Contender.of(weft_layer(format), parts, (elements * factors[..., None]).flatten(1))


def contenders_for(out: int, width: int, formats: list[str]) -> dict[str, Contender]:
    asymmetric, pytorch = int4_contenders(out, width, True)
    contenders = {"bf16": Contender.of(weft_layer(None), [pytorch.exact.bfloat16()], pytorch.exact), "PyTorch": pytorch}
    for format in formats:
        if format.startswith("int4"):
            contenders[format] = int4_contenders(out, width, False)[0] if format == "int4" else asymmetric
        else:
            contenders[format] = fp4_contender(out, width, format)
    return contenders


def race(row: Row, contenders: dict[str, Contender], x: Tensor) -> str:
    replays = {}
    for name, contender in contenders.items():
        with failure_noted(row, name):
            replays[name] = contender.checked_replay(x)
    times = dict.fromkeys(contenders, float("nan")) | time_in_turns(replays, ROUNDS, REPLAYS_PER_ROUND)
    return " | ".join(
        f"{time:.1f}" + (f" ({times['bf16'] / time:.2f}, {times['PyTorch'] / time:.2f})" if name in FORMATS else "")
        for name, time in times.items()
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("--rows", type=int, nargs="+", default=ROWS, help="(default: %(default)s)")
    add("--formats", type=subset_of(FORMATS), default="int4,int4+zeros", help="(default: %(default)s)")
    add("--layer", type=int, nargs=2, action="append", metavar=("IN", "OUT"), help=f"(default: {LAYERS})")
    options = parser.parse_args()
    if not torch.cuda.is_available():
        parser.error("PyTorch sees no GPU")

    gc.disable()  # A collection would be timed.
    torch.manual_seed(0)
    torch.set_default_device("cuda")
    torch.cuda.set_stream(torch.cuda.Stream())  # The default stream cannot be captured.
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}: µs (speed-up over bf16, over PyTorch)")
    print("| Rows x in x out | bf16 | PyTorch |", " | ".join(options.formats), "|")
    print("|---" * (3 + len(options.formats)) + "|")
    rows = []
    for width, out in options.layer or LAYERS:
        contenders = contenders_for(out, width, options.formats)
        for count in options.rows:
            rows.append(row := Row(f"{count} x {width} x {out}", groups=[]))
            print(f"| {row.name} | {race(row, contenders, torch.randn(count, width).bfloat16())} |", flush=True)
            gc.collect()
            torch.cuda.empty_cache()
    return 1 if any(row.failures for row in rows) else 0


if __name__ == "__main__":
    sys.exit(main())
