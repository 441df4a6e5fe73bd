#!/usr/bin/env python3
"""Times FP8 matmuls against `torch._scaled_mm`, and a Llama-3-8B layer in FP8 against bf16 and compiled PyTorch.

Scales are for each row and column ("rows"), or for 1 x 128 of the rows and 128 x 128 of the weights ("blocks"). Weft
runs at its default effort, with a plan for each shape. Every contender is first checked against f32, and the calls of a
matmul take turns at copies of its weight, so that none stays in L2. Timing is as in compare.py. It needs the Python
package.

PyTorch's layer is compiled as one graph, with gate and up as one matmul. With row scales it has the fast accumulation
that torchao turns on for inference. Weft's sums are always the precise ones, and so are PyTorch's in a bare matmul.

Exits with 1 if anything failed.
"""

import argparse
import gc
import itertools
import statistics
import sys
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
from compare import failure_noted, subset_of, time_in_turns
from launches import check_launches
from problem import Deviation, Expectation
from results import Row
from torch import Tensor
from torch.nn import functional
from torch_workloads import Replay

import weft

FP8, LARGEST, BLOCK, HEAD = torch.float8_e4m3fn, 448.0, 128, 128
SCHEMES = ("rows", "blocks")
PARTS = ("matmuls", "groups", "prefill", "decode")
ROUNDS, REPLAYS_PER_ROUND, CALLS = 6, 3, 10
ROTATED_BYTES = 250e6
MATMUL_LIMIT = Deviation(l2=4e-3, largest=1e-2)

# Rows, in and out.
MATMULS = {
    "DeepSeek-V3, experts' up": (4096, 7168, 4096),
    "DeepSeek-V3, query": (4096, 1536, 24576),
    "Llama-3-8B, up": (4096, 4096, 14336),
    "Qwen2.5-32B, attention output": (4096, 5120, 5120),
    "Qwen2.5-7B, down": (2048, 18944, 3584),
    "Llama-3-8B, QKV": (1024, 4096, 6144),
    "Llama-3-70B, attention output": (512, 8192, 8192),
    "Llama-3-8B, up at 128": (128, 4096, 14336),
    "Llama-3-8B, QKV at 64": (64, 4096, 6144),
    "Llama-3-70B, up at 16": (16, 8192, 28672),
    "Llama-3-8B, up at 8": (8, 4096, 14336),
    "Llama-3-8B, down at 8": (8, 14336, 4096),
}


class Quantized(NamedTuple):
    data: Tensor
    scales: Tensor

    def real(self) -> Tensor:
        rows, columns = self.scales.shape[-2:]
        return (in_blocks(self.data, rows, columns) * self.scales[..., :, None, :, None]).view(self.data.shape)


def in_blocks(x: Tensor, rows: int, columns: int) -> Tensor:
    """With so many blocks down and across. Under a default device, `unflatten` would break a compiled graph."""
    return x.float().reshape(*x.shape[:-2], rows, x.shape[-2] // rows, columns, x.shape[-1] // columns)


def quantized(x: Tensor, scheme: str, block_rows: int = 1) -> Quantized:
    rows, columns = (block_rows, BLOCK) if scheme == "blocks" else (1, x.shape[-1])
    blocks = in_blocks(x, x.shape[-2] // rows, x.shape[-1] // columns)
    scales = (blocks.abs().amax((-3, -1), keepdim=True) / LARGEST).clamp(min=1e-30)
    return Quantized((blocks / scales).to(FP8).reshape(x.shape), scales[..., :, 0, :, 0].contiguous())


def random_matrix(*shape: int) -> Tensor:
    """Its rows differ in size, so that a wrong scale shows."""
    return (torch.randn(shape) * (0.5 + torch.rand(*shape[:-1], 1)) * shape[-1] ** -0.5).bfloat16()


def as_torch_wants(x: Quantized, scheme: str) -> Quantized:
    return Quantized(x.data, x.scales.T.contiguous().T) if scheme == "blocks" else x


def scaled_mm(x: Quantized, weight: Quantized, sums_fast: bool = False) -> Tensor:
    if not x.data.is_cuda:  # where PyTorch has no such scales
        return (x.real() @ weight.real().T).bfloat16()
    return torch._scaled_mm(
        x.data, weight.data.T, x.scales, weight.scales.T, out_dtype=torch.bfloat16, use_fast_accum=sums_fast
    )


def dequantize(g: weft.Graph, data: Any, scales: Any, scheme: str, block_rows: int = 1) -> weft.Tensor:
    return g.dequantize(data, scales, block=[block_rows, BLOCK] if scheme == "blocks" else None)


def exact_function(describe: Callable[..., weft.Tensor]) -> weft.Function:
    """Only the first sizes of a function get a plan of their own, so each shape needs a new one."""
    return weft.function(describe, io_data_type="bf16")


def linear(g: weft.Graph, x: Any, x_scales: Any, w: Any, w_scales: Any, scheme: str) -> weft.Tensor:
    return g.linear(dequantize(g, x, x_scales, scheme), dequantize(g, w, w_scales, scheme, BLOCK))


def grouped(g: weft.Graph, x: Any, x_scales: Any, w: Any, w_scales: Any, counts: Any) -> weft.Tensor:
    weight = g.transpose(dequantize(g, w, w_scales, "blocks", BLOCK), [0, 2, 1])
    return g.grouped_matmul(dequantize(g, x, x_scales, "blocks"), weight, counts)


def check_matmul(call: Callable[[], Tensor], x: Quantized, exact: Callable[[], Tensor]) -> None:
    def check(results: Sequence[Tensor]) -> None:
        Expectation(exact(), MATMUL_LIMIT).check("Weft's result", results[0])

    check_launches(lambda: [call()], {"data": x.data.view(torch.uint8), "scales": x.scales}, check)


def timed(calls: Mapping[str, Callable[[], object]], count: int = CALLS) -> dict[str, float]:
    return time_in_turns({name: Replay(call, count) for name, call in calls.items()}, ROUNDS, REPLAYS_PER_ROUND)


def race_matmul(name: str, scheme: str, m: int, k: int, n: int) -> float | None:
    """Returns Weft's speedup, on a GPU."""
    x, weight = quantized(random_matrix(m, k), scheme), quantized(random_matrix(n, k), scheme, BLOCK)
    their_x, weft_linear = as_torch_wants(x, scheme), exact_function(linear)
    check_matmul(partial(weft_linear, *x, *weight, scheme), x, lambda: x.real() @ weight.real().T)
    Expectation(x.real() @ weight.real().T, MATMUL_LIMIT).check("PyTorch's result", scaled_mm(their_x, weight))
    if not x.data.is_cuda:
        return None
    count = next(it for it in (1, 2, 5, CALLS) if it * n * k >= ROTATED_BYTES or it == CALLS)
    weights = itertools.cycle([Quantized(weight.data.clone(), weight.scales.clone()) for _ in range(count)])
    times = timed(
        {"weft": lambda: weft_linear(*x, *next(weights), scheme), "torch": lambda: scaled_mm(their_x, next(weights))}
    )
    ours, theirs = times["weft"], times["torch"]
    print(
        f"{name:30} {m:5} x {k:5} x {n:5} {scheme:6}  weft {ours:6.1f}  torch {theirs:6.1f}  {theirs / ours:.2f}x"
        f"  {2e-6 * m * k * n / ours:5.0f} TFLOP/s  {1e-6 * k * n / ours:.2f} TB/s of weights",
        flush=True,
    )
    return theirs / ours


def race_groups(groups: int, m: int, k: int, n: int) -> None:
    x = quantized(random_matrix(groups * m, k), "blocks")
    weight = quantized(random_matrix(groups, n, k), "blocks", BLOCK)
    call = partial(exact_function(grouped), *x, *weight, torch.full([groups], m, dtype=torch.int32))
    check_matmul(call, x, lambda: (x.real().view(groups, m, k) @ weight.real().mT).flatten(0, 1))
    if x.data.is_cuda:
        time = timed({"weft": call}, 4)["weft"]
        print(f"{groups} groups of {m} x {k} x {n}: {time:.1f}  {2e-6 * groups * m * k * n / time:.0f} TFLOP/s")


class Layer:
    """With `cached` keys, each token is a sequence of its own. `scheme` may also be "bf16", and in PyTorch "f32"."""

    def __init__(self, tokens: int, cached: int, heads: int, hidden: int) -> None:
        self._heads, self._kv_heads, width = heads, heads // 4, heads * HEAD
        self._batch, self._length = (tokens, 1) if cached else (1, tokens)
        self.x = torch.randn(tokens, width).bfloat16()
        angles = 7 * torch.rand(self._length, HEAD // 2).repeat(1, 2)
        self._cos, self._sin = angles.cos().bfloat16(), angles.sin().bfloat16()
        self._gains = [(0.5 + torch.rand(width)).bfloat16() for _ in range(2)]
        self._cache = [torch.randn(tokens, self._kv_heads, cached, HEAD).bfloat16() for _ in range(2 if cached else 0)]
        self._position = torch.tensor([cached - 1])
        shapes = {
            "qkv": ((heads + 2 * self._kv_heads) * HEAD, width),
            "out": (width, width),
            "gate_up": (2 * hidden, width),
            "down": (width, hidden),
        }
        self._weights = {name: random_matrix(*shape) for name, shape in shapes.items()}
        self._quantized = {it: {name: quantized(w, it, BLOCK) for name, w in self._weights.items()} for it in SCHEMES}

    def in_torch(self, x: Tensor, scheme: str) -> Tensor:
        def project(rows: Tensor, name: str) -> Tensor:
            if scheme not in SCHEMES:
                return functional.linear(rows, self._weights[name].to(rows.dtype))
            codes = as_torch_wants(quantized(rows, scheme), scheme)
            return scaled_mm(codes, self._quantized[scheme][name], sums_fast=scheme == "rows")

        def rotate(heads: Tensor) -> Tensor:
            low, high = heads.chunk(2, -1)
            return heads * self._cos + torch.cat([-high, low], -1) * self._sin

        def norm(rows: Tensor, index: int) -> Tensor:
            return functional.rms_norm(rows, rows.shape[-1:], self._gains[index].to(rows.dtype), 1e-5)

        x = x.float() if scheme == "f32" else x
        qkv = project(norm(x, 0), "qkv").view(self._batch, self._length, -1, HEAD)
        q, k, v = qkv.transpose(1, 2).split([self._heads, self._kv_heads, self._kv_heads], 1)
        q, k = rotate(q), rotate(k)
        if self._cache:
            keys, values = (it.to(x.dtype) for it in self._cache)
            keys[:, :, self._position], values[:, :, self._position] = k, v
            k, v = keys, values
        attended = functional.scaled_dot_product_attention(q, k, v, is_causal=not self._cache, enable_gqa=True)
        x = x + project(attended.transpose(1, 2).reshape(x.shape), "out")
        gate, up = project(norm(x, 1), "gate_up").chunk(2, -1)
        return x + project(functional.silu(gate) * up, "down")

    def _describe(self, g: weft.Graph, scheme: str, x: Any, cos: Any, sin: Any, *cache: Any) -> weft.Tensor:
        def project(rows: weft.Tensor, name: str) -> weft.Tensor:
            if scheme not in SCHEMES:
                return g.linear(rows, g.constant(self._weights[name], f"w_{name}"))
            codes = g.dynamic_quantize(rows, FP8, block=[BLOCK] if scheme == "blocks" else None)
            data, scales = self._quantized[scheme][name]
            weight = dequantize(g, g.constant(data, f"w_{name}"), g.constant(scales, f"w_{name}_scales"), scheme, BLOCK)
            return g.linear(dequantize(g, *codes, scheme), weight)

        def norm(rows: weft.Tensor, index: int) -> weft.Tensor:
            return g.rmsnorm(rows, g.constant(self._gains[index], f"w_gain{index}"))[0]

        qkv = g.reshape(project(norm(x, 0), "qkv"), [self._batch, self._length, -1, HEAD])
        qkv = g.transpose(qkv, [0, 2, 1, 3])
        ends = itertools.accumulate([0, self._heads, self._kv_heads, self._kv_heads])
        q, k, v = (g.slice(qkv, 1, start, stop) for start, stop in itertools.pairwise(ends))
        k = g.rotary_embedding(k, cos, sin)
        if cache:
            k, v = (g.cache_write(old, new, old.shape[2] - 1) for old, new in zip(cache, (k, v), strict=True))
        attended = g.sdpa(g.rotary_embedding(q, cos, sin), k, v, use_causal_mask=not cache)[0]
        x = g.add(x, project(g.reshape(g.transpose(attended, [0, 2, 1, 3]), x.shape), "out"))
        return g.add(x, project(g.swiglu(project(norm(x, 1), "gate_up")), "down"))

    def _arrays(self) -> list[Tensor]:
        return [self.x, self._cos, self._sin, *self._cache]

    def in_weft(self, scheme: str) -> Callable[[], Tensor]:
        return partial(exact_function(self._describe), scheme, *self._arrays())

    def profile(self, scheme: str) -> object:
        return exact_function(self._describe).graph(scheme, *self._arrays()).compile().profile(*self._arrays())

    def check(self, scheme: str, results: Sequence[Tensor]) -> None:
        Expectation.of(self.in_torch(self.x, "f32"), self.in_torch(self.x, scheme)).check(scheme, results[0])


def race_layer(row: Row, layer: Layer, has_torch: bool, profiles: bool) -> None:
    calls: dict[str, Callable[[], object]] = {}
    for scheme in ("bf16", *SCHEMES):
        with failure_noted(row, name := f"weft {scheme}"):
            ours = layer.in_weft(scheme)
            check_launches(partial(lambda call: [call()], ours), {"x": layer.x}, partial(layer.check, scheme))
            calls[name] = ours
            if profiles:
                print(f"{row.name}, {name}:\n{layer.profile(scheme)}", flush=True)
    backend = "inductor" if layer.x.is_cuda else "eager"
    for scheme in SCHEMES if has_torch else ():
        with failure_noted(row, name := f"torch {scheme}"):
            theirs = partial(
                torch.compile(layer.in_torch, fullgraph=True, dynamic=False, backend=backend), layer.x, scheme
            )
            layer.check(scheme, [theirs()])
            calls[name] = theirs
    if not layer.x.is_cuda:
        return
    times = timed(calls, 4)
    print(f"{row.name}:", "  ".join(f"{name} {time:.1f}" for name, time in times.items()))
    for scheme in SCHEMES:
        for rival in ("weft bf16", f"torch {scheme}"):
            if {rival, f"weft {scheme}"} <= times.keys():
                print(
                    f"  weft {scheme} is {times[rival] / times[f'weft {scheme}']:.2f}x as fast as {rival}", flush=True
                )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("--parts", type=subset_of(PARTS), default=",".join(PARTS), help="(default: %(default)s)")
    add("--cached", type=int, default=4096, help="the keys of each sequence in decoding (default: %(default)s)")
    add("--device", choices=["cuda", "cpu"], default="cuda", help="cpu only checks, at tiny sizes")
    add("--profile", action="store_true", help="print the time of each step of Weft's layers")
    add("--no-compile", action="store_true", help="leave out PyTorch's layers")
    options = parser.parse_args()
    gc.disable()  # A collection would be timed.
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    torch.set_default_device(options.device)
    is_tiny = options.device == "cpu"
    if not is_tiny:
        torch.cuda.set_stream(torch.cuda.Stream())  # The default stream cannot be captured.
        print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}: µs, and Weft's speedup", flush=True)

    rows = []
    for scheme in SCHEMES if "matmuls" in options.parts else ():
        speedups = []
        for name, sizes in ({"tiny": (8, 256, 256)} if is_tiny else MATMULS).items():
            rows.append(row := Row(name, groups=[]))
            with failure_noted(row, scheme):
                speedups.append(race_matmul(name, scheme, *sizes))
        if found := [it for it in speedups if it is not None]:
            print(f"{scheme}: geometric mean {statistics.geometric_mean(found):.3f}, least {min(found):.3f}")
    for group_sizes in [(2, 8, 256, 128)] if is_tiny else [(4, 4096, 7168, 4096), (8, 4096, 2048, 7168)]:
        if "groups" in options.parts:
            rows.append(row := Row("groups", groups=[]))
            with failure_noted(row, "weft"):
                race_groups(*group_sizes)
    for part, tokens, cached in (("prefill", 4096, 0), ("decode", 8, options.cached)):
        if part in options.parts:
            rows.append(row := Row(f"layer, {tokens} tokens", groups=[]))
            with failure_noted(row, "all"):
                layer = Layer(8, min(cached, 8), 4, 256) if is_tiny else Layer(tokens, cached, 32, 14336)
                race_layer(row, layer, not options.no_compile, options.profile and not is_tiny)
    failed = sum(bool(row.failures) for row in rows)
    print(f"{len(rows) - failed} of {len(rows)} cases were right")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
