"""Trains the two networks of training.cpp in PyTorch, in f32, and writes their losses to training_losses.hpp."""

import math
from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional

STEPS = 30


class Random:
    """The generator of training.cpp."""

    def __init__(self) -> None:
        self.state = 1

    def next(self) -> int:
        self.state = (self.state * 1664525 + 1013904223) % 2**32
        return self.state >> 8

    def reals(self, *dims: int) -> Tensor:
        elements = [self.next() / 2**23 - 1 for _ in range(math.prod(dims))]
        return torch.tensor(elements, dtype=torch.float64).reshape(dims)

    def below(self, bound: int) -> int:
        return self.next() * bound >> 24


def train(
    layers: list[nn.Module],
    forward: Callable[[Tensor], Tensor],
    draw: Callable[[Random], tuple[Tensor, Tensor]],
    rate: float,
) -> list[float]:
    random = Random()
    network = nn.ModuleList(layers)
    for name, parameter in network.named_parameters():
        if parameter.dim() > 1:
            parameter.data.copy_(random.reals(*parameter.shape) / math.sqrt(parameter[0].numel()))
        elif name.endswith("bias"):
            parameter.data.zero_()
    optimizer = torch.optim.SGD(network.parameters(), lr=rate)
    losses = []
    for _ in range(STEPS):
        inputs, labels = draw(random)
        loss = functional.cross_entropy(forward(inputs.float()), labels)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses


def conv_net() -> list[float]:
    batch, colors, side, classes = 16, 3, 8, 4
    network = nn.Sequential()
    for before, after in [(colors, 8), (8, 16)]:
        convolution = nn.Conv2d(before, after, 3, padding=1, bias=False)
        network.extend([convolution, nn.BatchNorm2d(after), nn.ReLU(), nn.MaxPool2d(2)])
    network.extend([nn.Flatten(), nn.Linear(16 * (side // 4) ** 2, classes)])
    halves = 2 * torch.arange(side) // side
    quarters = 2 * halves[:, None] + halves

    def draw(random: Random) -> tuple[Tensor, Tensor]:
        images, labels = [], []
        for _ in range(batch):
            labels.append(random.below(classes))
            images.append(random.reals(colors, side, side) + 0.5 * (quarters == labels[-1]))
        return torch.stack(images), torch.tensor(labels)

    return train([network], network, draw, rate=0.05)


def transformer() -> list[float]:
    batch, length, vocabulary, width, heads, blocks = 4, 16, 8, 32, 2, 2

    def block() -> nn.ModuleList:
        project = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        mlp = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 2 * width), nn.GELU(), nn.Linear(2 * width, width))
        return nn.ModuleList([project, nn.Linear(width, width), mlp])

    embed = nn.Linear(vocabulary + length, width)
    body = [block() for _ in range(blocks)]
    predict = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, vocabulary))

    def forward(rows: Tensor) -> Tensor:
        x = embed(rows)
        for project, mix, mlp in body:
            q, k, v = project(x).reshape(batch, length, 3 * heads, -1).transpose(1, 2).chunk(3, 1)
            o = functional.scaled_dot_product_attention(q, k, v, is_causal=True)
            x = x + mix(o.transpose(1, 2).reshape(-1, width))
            x = x + mlp(x)
        return predict(x)

    def draw(random: Random) -> tuple[Tensor, Tensor]:
        sequences = []
        for _ in range(batch):
            first, step = random.below(vocabulary), [1, -1][random.below(2)]
            sequences.append((first + step * torch.arange(length + 1)) % vocabulary)
        tokens = torch.stack(sequences)
        marks = functional.one_hot(tokens[:, :-1].flatten(), vocabulary)
        return torch.cat([marks, torch.eye(length).repeat(batch, 1)], 1), tokens[:, 1:].flatten()

    return train([embed, *body, predict], forward, draw, rate=0.1)


def array(name: str, losses: list[float]) -> str:
    rows = (" ".join(f"{loss:.6f}," for loss in losses[start : start + 10]) for start in range(0, STEPS, 10))
    return f"inline constexpr double {name}_losses[] = {{\n" + "".join(f"    {row}\n" for row in rows) + "};\n"


def main() -> None:
    Path(__file__).with_name("training_losses.hpp").write_text(
        f"// The loss of each step in PyTorch {torch.__version__}. training.py writes this file.\n"
        "#pragma once\n\nnamespace sample {\n\n// clang-format off\n"
        f"{array('conv_net', conv_net())}\n{array('transformer', transformer())}"
        "// clang-format on\n\n}  // namespace sample\n"
    )


if __name__ == "__main__":
    main()
