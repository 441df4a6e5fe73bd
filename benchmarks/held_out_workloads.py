"""Workloads that show whether Weft's gains hold off the list.

The held-out ones have never led to a change in Weft. One that does becomes a studied one, and is replaced.
"""

from collections.abc import Callable, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor
from torch_workloads import Workload, rand, sized

HELD_OUT: dict[str, Callable[[], Workload]] = {}
STUDIED: dict[str, Callable[[], Workload]] = {}


def held_out(make: Callable[[], Workload]) -> Callable[[], Workload]:
    HELD_OUT[make.__name__] = make
    return make


def studied(make: Callable[[], Workload]) -> Callable[[], Workload]:
    STUDIED[make.__name__] = make
    return make


def norms_for(*channels: int) -> list[Tensor]:
    """The mean, variance, scale and bias of one batch norm after another."""
    return [rand(count) + centre for count in channels for centre in (0, 1, 1, 0)]


def batch_norm(x: Tensor, norms: Sequence[Tensor], index: int) -> Tensor:
    return F.batch_norm(x, *norms[4 * index : 4 * index + 4])


def attend(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    """Attention with no mask on [batch, length, width], in heads of 64."""
    heads = (t.unflatten(-1, (-1, 64)).transpose(1, 2) for t in (q, k, v))
    return F.scaled_dot_product_attention(*heads).transpose(1, 2).flatten(2)


@held_out
def mobilenet_v3_block() -> Workload:
    """MobileNetV3-Large's 13th block: a 5 x 5 filter at stride 2, squeeze and excitation, and hard swish."""

    def run(
        x: Tensor,
        w_expand: Tensor,
        w_depthwise: Tensor,
        w_down: Tensor,
        w_up: Tensor,
        w_project: Tensor,
        *norms: Tensor,
    ) -> Tensor:
        y = F.hardswish(batch_norm(F.conv2d(x, w_expand), norms, 0))
        y = F.hardswish(batch_norm(F.conv2d(y, w_depthwise, stride=2, padding=2, groups=y.shape[1]), norms, 1))
        gate = F.conv2d(F.conv2d(y.mean((2, 3), keepdim=True), w_down).relu(), w_up)
        return batch_norm(F.conv2d(y * F.hardsigmoid(gate), w_project), norms, 2)

    side = sized(14, on_cpu=6)
    filters = [
        rand(672, 112, 1, 1),
        rand(672, 1, 5, 5),
        rand(168, 672, 1, 1),
        rand(672, 168, 1, 1),
        rand(160, 672, 1, 1),
    ]
    return run, [rand(sized(64, on_cpu=2), 112, side, side), *filters, *norms_for(672, 672, 160)]


@held_out
def resnext_block() -> Workload:
    """A block of ResNeXt-50's second stage, in 32 groups."""

    def run(x: Tensor, w_reduce: Tensor, w_grouped: Tensor, w_expand: Tensor, *norms: Tensor) -> Tensor:
        y = batch_norm(F.conv2d(x, w_reduce), norms, 0).relu()
        y = batch_norm(F.conv2d(y, w_grouped, padding=1, groups=32), norms, 1).relu()
        return (x + batch_norm(F.conv2d(y, w_expand), norms, 2)).relu()

    side = sized(28, on_cpu=4)
    filters = [rand(256, 512, 1, 1), rand(256, 8, 3, 3), rand(512, 256, 1, 1)]
    return run, [rand(sized(32, on_cpu=2), 512, side, side), *filters, *norms_for(256, 256, 512)]


@held_out
def whisper_stem() -> Workload:
    """The two 1-D convolutions, the positions and the first norm of Whisper-small's encoder."""
    width = sized(768, on_cpu=96)

    def run(
        x: Tensor, w1: Tensor, bias1: Tensor, w2: Tensor, bias2: Tensor, places: Tensor, gamma: Tensor, beta: Tensor
    ) -> Tensor:
        y = F.gelu(F.conv1d(x, w1, bias1, padding=1))
        y = F.gelu(F.conv1d(y, w2, bias2, stride=2, padding=1))
        return F.layer_norm(y.transpose(1, 2) + places, (width,), gamma, beta)

    frames = sized(3000, on_cpu=12)
    layers = [rand(width, 80, 3), rand(width), rand(width, width, 3), rand(width)]
    return run, [rand(sized(8, on_cpu=2), 80, frames), *layers, rand(frames // 2, width), rand(width), rand(width)]


@held_out
def diffusion_cross_attention() -> Workload:
    """A diffusion model's group norm, and the attention of its pixels to a prompt of 77 tokens."""
    width = 640

    def run(x: Tensor, prompt: Tensor, gamma: Tensor, beta: Tensor, *linears: Tensor) -> Tensor:
        query, key, value, out = zip(linears[::2], linears[1::2], strict=True)
        pixels = F.group_norm(x, 32, gamma, beta, 1e-6).flatten(2).transpose(1, 2)
        y = attend(F.linear(pixels, *query), F.linear(prompt, *key), F.linear(prompt, *value))
        return x + F.linear(y, *out).transpose(1, 2).unflatten(2, x.shape[2:])

    batch, side = sized(8, on_cpu=2), sized(32, on_cpu=3)
    linears = [tensor for columns in (width, 1024, 1024, width) for tensor in (rand(width, columns), rand(width))]
    return run, [rand(batch, width, side, side), rand(batch, 77, 1024), rand(width), rand(width), *linears]


@studied
def mobilenet_block() -> Workload:
    """MobileNetV2's third inverted residual."""

    def run(x: Tensor, w_expand: Tensor, w_depthwise: Tensor, w_project: Tensor, *norms: Tensor) -> Tensor:
        y = F.relu6(batch_norm(F.conv2d(x, w_expand), norms, 0))
        y = F.relu6(batch_norm(F.conv2d(y, w_depthwise, padding=1, groups=y.shape[1]), norms, 1))
        return x + batch_norm(F.conv2d(y, w_project), norms, 2)

    side = sized(56, on_cpu=10)
    filters = [rand(144, 24, 1, 1), rand(144, 1, 3, 3), rand(24, 144, 1, 1)]
    return run, [rand(sized(32, on_cpu=2), 24, side, side), *filters, *norms_for(144, 144, 24)]


@held_out
def unet_block() -> Workload:
    """One step up a U-Net's decoder."""

    def run(x: Tensor, skip: Tensor, w_up: Tensor, bias_up: Tensor, w1: Tensor, w2: Tensor, *norms: Tensor) -> Tensor:
        y = torch.cat([skip, F.conv_transpose2d(x, w_up, bias_up, stride=2)], 1)
        y = batch_norm(F.conv2d(y, w1, padding=1), norms, 0).relu()
        return batch_norm(F.conv2d(y, w2, padding=1), norms, 1).relu()

    batch, side = sized(4, on_cpu=2), sized(64, on_cpu=3)
    images = [rand(batch, 256, side, side), rand(batch, 128, 2 * side, 2 * side)]
    weights = [rand(256, 128, 2, 2), rand(128), rand(128, 256, 3, 3), rand(128, 128, 3, 3)]
    return run, [*images, *weights, *norms_for(128, 128)]


@held_out
def bert_layer_bf16() -> Workload:
    """One BERT-base encoder layer."""
    width = 768

    def run(x: Tensor, g1: Tensor, b1: Tensor, g2: Tensor, b2: Tensor, *linears: Tensor) -> Tensor:
        query, key, value, out, up, down = zip(linears[::2], linears[1::2], strict=True)
        attended = attend(F.linear(x, *query), F.linear(x, *key), F.linear(x, *value))
        x = F.layer_norm(x + F.linear(attended, *out), (width,), g1, b1, 1e-12)
        return F.layer_norm(x + F.linear(F.gelu(F.linear(x, *up)), *down), (width,), g2, b2, 1e-12)

    shapes = [(width, width)] * 4 + [(4 * width, width), (width, 4 * width)]
    linears = [tensor for rows, columns in shapes for tensor in (rand(rows, columns), rand(rows))]
    x = rand(sized(16, on_cpu=2), sized(384, on_cpu=7), width)
    return run, [tensor.bfloat16() for tensor in (x, *(rand(width) for _ in range(4)), *linears)]


@studied
def convnext_block_nchw() -> Workload:
    """A block of ConvNeXt-T's second stage, on a row-major image."""
    width = 192

    def run(x: Tensor, w: Tensor, bias: Tensor, gamma: Tensor, beta: Tensor, gain: Tensor, *linears: Tensor) -> Tensor:
        y = F.conv2d(x, w, bias, padding=3, groups=width).permute(0, 2, 3, 1)
        y = F.gelu(F.linear(F.layer_norm(y, (width,), gamma, beta, 1e-6), *linears[:2]))
        return x + (F.linear(y, *linears[2:]) * gain).permute(0, 3, 1, 2)

    side = sized(28, on_cpu=8)
    x, w = rand(sized(32, on_cpu=2), width, side, side), rand(width, 1, 7, 7)
    x, w = (tensor.clone(memory_format=torch.contiguous_format) for tensor in (x, w))
    linears = [rand(4 * width, width), rand(4 * width), rand(width, 4 * width), rand(width)]
    return run, [x, w, *(rand(width) for _ in range(4)), *linears]


@studied
def vit_embed_attention() -> Workload:
    """ViT-S/16's patch embedding, class token and first attention block: 197 tokens."""
    width = 384

    def run(
        x: Tensor, w: Tensor, bias: Tensor, token: Tensor, places: Tensor, gamma: Tensor, beta: Tensor, *linears: Tensor
    ) -> Tensor:
        patches = F.conv2d(x, w, bias, stride=16).flatten(2).transpose(1, 2)
        x = torch.cat([token, patches], 1) + places
        qkv = F.linear(F.layer_norm(x, (width,), gamma, beta, 1e-6), *linears[:2])
        return x + F.linear(attend(*qkv.chunk(3, -1)), *linears[2:])

    batch, grid = sized(64, on_cpu=2), sized(14, on_cpu=3)
    embedding = [rand(width, 3, 16, 16), rand(width), rand(batch, 1, width), rand(grid * grid + 1, width)]
    linears = [rand(3 * width, width), rand(3 * width), rand(width, width), rand(width)]
    return run, [rand(batch, 3, 16 * grid, 16 * grid), *embedding, rand(width), rand(width), *linears]


@studied
def gpt2_head() -> Workload:
    """GPT-2's last norm, and the probabilities of its 50,257 tokens."""
    width = sized(768, on_cpu=96)

    def run(x: Tensor, gamma: Tensor, beta: Tensor, w: Tensor) -> Tensor:
        return F.linear(F.layer_norm(x, (width,), gamma, beta), w).softmax(-1)

    return run, [rand(4, sized(512, on_cpu=2), width), rand(width), rand(width), rand(50257, width)]
