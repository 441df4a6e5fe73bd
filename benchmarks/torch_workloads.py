"""The benchmark workloads, defined in PyTorch, and how a contender is compiled and timed.

Every workload is fp16 inference on random data. Its tensors are made on PyTorch's default device. The graphs in
workloads/ ask for them by the names of the parameters of `run`.
"""

import statistics
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

Workload = tuple[Callable[..., object], list[Tensor]]
WORKLOADS: dict[str, Callable[[], Workload]] = {}


def workload(make: Callable[[], Workload]) -> Callable[[], Workload]:
    WORKLOADS[make.__name__] = make
    return make


def rand(*dims: int) -> Tensor:
    """Random fp16 values; 4-D tensors are channels-last."""
    values = torch.randn(*dims, dtype=torch.float16) * 0.05
    return values.to(memory_format=torch.channels_last) if len(dims) == 4 else values


def sized(size: int, on_cpu: int) -> int:
    """`size` on a GPU. On the CPU nothing is timed, and Weft's reference needs less work."""
    return size if torch.empty(0).is_cuda else on_cpu


def image() -> Tensor:
    return rand(sized(16, on_cpu=2), 64, sized(56, on_cpu=10), sized(56, on_cpu=12))


@workload
def conv_bn_relu_pool() -> Workload:
    def run(x: Tensor, w: Tensor, bias: Tensor, mean: Tensor, var: Tensor, gamma: Tensor, beta: Tensor) -> Tensor:
        y = F.batch_norm(F.conv2d(x, w, bias, padding=1), mean, var, gamma, beta)
        return F.max_pool2d(y.relu(), 2)

    return run, [image(), rand(128, 64, 3, 3), rand(128), rand(128), rand(128) + 1, rand(128), rand(128)]


@workload
def conv_relu_twice() -> Workload:
    def run(x: Tensor, w1: Tensor, w2: Tensor) -> Tensor:
        return F.conv2d(F.conv2d(x, w1, padding=1).relu(), w2, padding=1).relu()

    return run, [image(), rand(128, 64, 3, 3), rand(128, 128, 3, 3)]


@workload
def residual() -> Workload:
    def run(x: Tensor, w1: Tensor, w2: Tensor, shortcut: Tensor) -> Tensor:
        return (F.conv2d(F.conv2d(x, w1, padding=1).relu(), w2, padding=1) + F.conv2d(x, shortcut)).relu()

    return run, [image(), rand(128, 64, 3, 3), rand(128, 128, 3, 3), rand(128, 64, 1, 1)]


@workload
def inception() -> Workload:
    def run(x: Tensor, *filters: Tensor) -> Tensor:
        return torch.cat([F.conv2d(x, w, padding=w.shape[-1] // 2).relu() for w in filters], 1)

    return run, [image(), rand(32, 64, 1, 1), rand(64, 64, 3, 3), rand(32, 64, 5, 5)]


@workload
def resnet_block_layernorm() -> Workload:
    def norm_channels(x: Tensor, gamma: Tensor, beta: Tensor) -> Tensor:
        return F.layer_norm(x.permute(0, 2, 3, 1), gamma.shape, gamma, beta).permute(0, 3, 1, 2)

    def run(
        x: Tensor, w1: Tensor, w2: Tensor, shortcut: Tensor, g1: Tensor, b1: Tensor, g2: Tensor, b2: Tensor
    ) -> Tensor:
        y = norm_channels(F.conv2d(x, w1, stride=2, padding=1), g1, b1).relu()
        y = norm_channels(F.conv2d(y, w2, padding=1), g2, b2)
        return (y + F.conv2d(x, shortcut, stride=2)).relu()

    filters = [rand(128, 64, 3, 3), rand(128, 128, 3, 3), rand(128, 64, 1, 1)]
    return run, [image(), *filters, *(rand(128) for _ in range(4))]


@workload
def mlp() -> Workload:
    def run(x: Tensor, w1: Tensor, bias1: Tensor, w2: Tensor, bias2: Tensor) -> Tensor:
        return F.linear(F.gelu(F.linear(x, w1, bias1)), w2, bias2)

    return run, [rand(8, sized(1024, on_cpu=3), 768), rand(3072, 768), rand(3072), rand(768, 3072), rand(768)]


def transformer(batch: int, length: int) -> Workload:
    width, heads = 768, 12

    def run(
        x: Tensor,
        g1: Tensor,
        b1: Tensor,
        w_qkv: Tensor,
        w_out: Tensor,
        g2: Tensor,
        b2: Tensor,
        w_up: Tensor,
        w_down: Tensor,
    ) -> Tensor:
        qkv = F.layer_norm(x, (width,), g1, b1) @ w_qkv
        q, k, v = (t.view(batch, length, heads, -1).transpose(1, 2) for t in qkv.chunk(3, -1))
        attended = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + attended.transpose(1, 2).reshape(batch, length, width) @ w_out
        return x + F.gelu(F.layer_norm(x, (width,), g2, b2) @ w_up) @ w_down

    attention = [rand(width), rand(width), rand(width, 3 * width), rand(width, width)]
    feed_forward = [rand(width), rand(width), rand(width, 4 * width), rand(4 * width, width)]
    return run, [rand(batch, length, width), *attention, *feed_forward]


@workload
def transformer_block() -> Workload:
    return transformer(sized(8, on_cpu=2), sized(1024, on_cpu=9))


@workload
def transformer_block_small() -> Workload:
    return transformer(1, sized(128, on_cpu=16))


@workload
def rmsnorm_silu() -> Workload:
    def run(x: Tensor, gamma: Tensor) -> Tensor:
        return F.silu(F.rms_norm(x, gamma.shape, gamma, 1e-5))

    return run, [rand(sized(16384, on_cpu=16), 4096), rand(4096)]


@workload
def add_layernorm() -> Workload:
    def run(x: Tensor, skip: Tensor, gamma: Tensor, beta: Tensor) -> tuple[Tensor, Tensor]:
        total = x + skip
        return total, F.layer_norm(total, gamma.shape, gamma, beta)

    rows = sized(16384, on_cpu=16)
    return run, [rand(rows, 4096), rand(rows, 4096), rand(4096), rand(4096)]


def llama(batch: int, length: int, cached: int) -> Workload:
    """One Llama-3-8B layer. With `cached` it attends to that many stored keys."""
    heads, kv_heads, head, hidden = sized(32, on_cpu=8), sized(8, on_cpu=2), 128, sized(14336, on_cpu=1536)
    width = heads * head

    def rotate(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        low, high = x.chunk(2, -1)
        return x * cos + torch.cat([-high, low], -1) * sin

    def run(
        x: Tensor,
        cos: Tensor,
        sin: Tensor,
        g1: Tensor,
        w_qkv: Tensor,
        w_out: Tensor,
        g2: Tensor,
        w_gate: Tensor,
        w_up: Tensor,
        w_down: Tensor,
        *cache: Tensor,
    ) -> Tensor:
        qkv = F.linear(F.rms_norm(x, (width,), g1, 1e-5), w_qkv).view(batch, length, -1, head)
        q, k, v = qkv.transpose(1, 2).split([heads, kv_heads, kv_heads], 1)
        q, k = rotate(q, cos, sin), rotate(k, cos, sin)
        if cache:
            cache[0][:, :, -1:], cache[1][:, :, -1:] = k, v
            k, v = cache
        attended = F.scaled_dot_product_attention(q, k, v, is_causal=not cache, enable_gqa=True)
        x = x + F.linear(attended.transpose(1, 2).reshape(batch, length, width), w_out)
        y = F.rms_norm(x, (width,), g2, 1e-5)
        return x + F.linear(F.silu(F.linear(y, w_gate)) * F.linear(y, w_up), w_down)

    attention = [rand(width), rand((heads + 2 * kv_heads) * head, width), rand(width, width)]
    feed_forward = [rand(width), rand(hidden, width), rand(hidden, width), rand(width, hidden)]
    cache = [rand(batch, kv_heads, cached, head).contiguous() for _ in range(2 if cached else 0)]
    return run, [rand(batch, length, width), rand(length, head), rand(length, head), *attention, *feed_forward, *cache]


@workload
def llama_prefill() -> Workload:
    return llama(1, sized(4096, on_cpu=12), 0)


@workload
def llama_decode() -> Workload:
    return llama(8, 1, sized(4096, on_cpu=20))


def resnet50(batch: int) -> Workload:
    from torchvision.models import resnet50 as build

    side = sized(224, on_cpu=48)
    return build().eval().half().to(memory_format=torch.channels_last), [rand(batch, 3, side, side)]


@workload
def resnet50_batch1() -> Workload:
    return resnet50(1)


@workload
def resnet50_batch32() -> Workload:
    return resnet50(sized(32, on_cpu=2))


def in_mode(run: Callable[..., object], mode: str) -> Callable[..., object]:
    """Both compiled modes freeze a module's parameters, and max-autotune includes coordinate descent.

    Neither uses Inductor's own CUDA graphs, since `Replay` captures every contender alike.
    """
    if mode == "eager":
        return run
    compiled = torch.compile(
        run, dynamic=False, mode={"compile": None, "max-autotune": "max-autotune-no-cudagraphs"}[mode]
    )

    def frozen(*args: object, **kwargs: object) -> object:
        # Dynamo reads this from the global config. As one of the options of `torch.compile` it freezes nothing.
        with torch._inductor.config.patch(freezing=True):
            return compiled(*args, **kwargs)

    return frozen


class Replay:
    """Several calls of a function, captured as one CUDA graph."""

    def __init__(self, call: Callable[[], object], calls: int = 10) -> None:
        self.graph = torch.cuda.CUDAGraph()
        self._call = call  # It owns the kernels and the memory that the graph refers to.
        self._calls = calls
        with torch.cuda.graph(self.graph):
            for _ in range(calls):
                call()

    def launch(self) -> None:
        self.graph.replay()

    def microseconds(self, replays: int = 15) -> float:
        """The median time of one call."""
        samples: list[float] = []
        for _ in range(replays):
            start, stop = (torch.cuda.Event(enable_timing=True) for _ in range(2))
            start.record()
            self.launch()
            stop.record()
            stop.synchronize()
            samples.append(start.elapsed_time(stop) * 1000 / self._calls)
        return statistics.median(samples)
