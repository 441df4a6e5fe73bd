#!/usr/bin/env python3
"""Shows, shape by shape, which engine wins attention in f16 and by how much, as tuning times them.

Tuning drops a candidate whose results disagree with those of the others. It needs the Python package.

Exits with 1 if a generated kernel was dropped.
"""

import argparse
import sys
from itertools import product

import weft

TOKENS, WIDTH = 16384, 2048


def attention(length: int, head: int, causal: bool, direction: str) -> weft.Graph:
    dims = [max(TOKENS // length, 1), WIDTH // head, length, head]
    with weft.Graph(io_data_type="f16") as graph:
        q, k, v = (graph.tensor(name, dims) for name in "qkv")
        if direction == "forward":
            graph.sdpa(q, k, v, use_causal_mask=causal)[0].set_output()
        else:
            o, d_o = (graph.tensor(name, dims) for name in ("o", "dO"))
            stats = graph.tensor("stats", [*dims[:3], 1], data_type="f32")
            for gradient in graph.sdpa_backward(q, k, v, o, d_o, stats, use_causal_mask=causal):
                gradient.set_output()
    return graph


def verdict(step: weft.StepInfo) -> str:
    """Each engine's best time, the winner first."""
    best: dict[str, float] = {}
    for time, engine in sorted((it.microseconds, it.engine) for it in step.candidates if it.microseconds is not None):
        best.setdefault(engine, time)
    times = list(best.values())
    line = "  ".join(f"{engine} {time:.0f} ({step.flops / time / 1e6:.0f})" for engine, time in best.items())
    return line + (f"  {step.engine} wins by {times[1] / times[0]:.2f}x" if len(times) > 1 else "")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("--lengths", type=int, nargs="+", default=[1024, 8192], help="(default: %(default)s)")
    add("--heads", type=int, nargs="+", default=[64, 128, 256], help="their sizes (default: %(default)s)")
    add("--masks", nargs="+", choices=["full", "causal"], default=["full", "causal"])
    add("--candidates", action="store_true", help="print the time of each")
    options = parser.parse_args()
    if not weft.has_gpu():
        parser.error("Weft sees no GPU")
    print(f"{TOKENS} tokens of width {WIDTH}: length x head size, µs (TFLOP/s)")
    has_failed = False
    for length, head, mask, direction in product(
        options.lengths, options.heads, options.masks, ("forward", "backward")
    ):
        plan = attention(length, head, mask == "causal", direction).compile(effort="tuned", cache=weft.Cache.none())
        step = max(plan.steps, key=lambda it: it.flops)
        print(f"{mask:6} {length:5} x {head:3} {direction:8}  {verdict(step)}", flush=True)
        for each in step.candidates:
            has_failed |= each.engine == "generated" and bool(each.failure)
            if each.failure or (options.candidates and each.microseconds is not None):
                print(f"    {each.engine}: {each.variant}: {each.failure or round(each.microseconds or 0)}")
    return 1 if has_failed else 0


if __name__ == "__main__":
    sys.exit(main())
