#!/usr/bin/env python3
"""The backward passes of experts and custom attentions, checked against finite differences on the CPU reference.

Each example adds a forward pass to a graph. It returns the result, and a function that adds the backward pass.
"""

from collections.abc import Callable, Sequence

import numpy as np

import weft
from weft import Graph, ScoreValue, Tensor

Passes = tuple[Tensor, Callable[[Tensor], Sequence[Tensor]]]


def swiglu(g: Graph, x: Tensor) -> Passes:
    return g.swiglu(x), lambda dy: [g.swiglu_backward(dy, x)]


def glu(g: Graph, x: Tensor) -> Passes:
    return g.glu(x), lambda dy: [g.glu_backward(dy, x)]


def squared_relu(g: Graph, x: Tensor) -> Passes:
    return g.squared_relu(x), lambda dy: [g.squared_relu_backward(dy, x)]


def grouped_matmul(g: Graph, rows: Tensor, weight: Tensor) -> Passes:
    counts = g.constant(np.array([4, 0, 2], np.int32))  # the second expert gets no row

    def backward(dy: Tensor) -> Sequence[Tensor]:
        return g.grouped_matmul(dy, g.transpose(weight, [0, 2, 1]), counts), g.grouped_matmul_wgrad(rows, dy, counts)

    return g.grouped_matmul(rows, weight, counts), backward


def flex_attention(g: Graph, q: Tensor, k: Tensor, v: Tensor) -> Passes:
    def fade(
        score: ScoreValue, _batch: ScoreValue, _head: ScoreValue, query: ScoreValue, key: ScoreValue
    ) -> ScoreValue:
        return score / (1 + abs(query - key))

    # Both passes get the same function. Weft differentiates it.
    o, stats = g.sdpa(q, k, v, generate_stats=True, score_mod=fade)
    return o, lambda d_o: g.sdpa_backward(q, k, v, o, d_o, stats, score_mod=fade)


def block_sparse_attention(g: Graph, q: Tensor, k: Tensor, v: Tensor) -> Passes:
    blocks = g.constant(np.eye(2, dtype=np.int8))
    o, stats = g.sdpa(q, k, v, generate_stats=True, block_mask=blocks, block_size_q=8, block_size_kv=8)
    return o, lambda d_o: g.sdpa_backward(q, k, v, o, d_o, stats, block_mask=blocks, block_size_q=8, block_size_kv=8)


def hstu_attention(g: Graph, q: Tensor, k: Tensor, v: Tensor) -> Passes:
    o = g.hstu_attention(q, k, v, use_causal_mask=True)
    return o, lambda d_o: g.hstu_attention_backward(q, k, v, d_o, use_causal_mask=True)


def native_sparse_attention(g: Graph, q: Tensor, kc: Tensor, vc: Tensor, k: Tensor, v: Tensor, gates: Tensor) -> Passes:
    selection = g.select_key_blocks(q, kc, keys=64)
    operands = (q, kc, vc, k, v, k, v, selection, gates)

    def backward(d_o: Tensor) -> Sequence[Tensor]:
        dq, dkc, dvc, dk, dv, dk_sliding, dv_sliding, dgates = g.native_sparse_attention_backward(*operands, d_o)
        return dq, dkc, dvc, g.add(dk, dk_sliding), g.add(dv, dv_sliding), dgates  # two branches share k and v

    return g.native_sparse_attention(*operands), backward


def check(example: Callable[..., Passes], *shapes: Sequence[int]) -> None:
    """Each gradient must give the slope of sum(y * dy) as its input moves in a random direction."""
    with weft.Graph(io_data_type=weft.data_type.DOUBLE, compute_data_type=weft.data_type.DOUBLE) as g:
        inputs = [g.tensor(f"input{number}", shape) for number, shape in enumerate(shapes)]
        y, backward = example(g, *inputs)
        dy = g.tensor("dy", y.shape)
        gradients = backward(dy)
        for result in (y, *gradients):
            result.set_output()

    random = np.random.default_rng(0)
    arrays = {tensor: random.standard_normal(tensor.shape) for tensor in (*inputs, dy)}

    def run(changed: dict[Tensor, np.ndarray]) -> dict[Tensor, np.ndarray]:
        return dict(zip(g.outputs, g(arrays | changed), strict=True))

    results = run({})
    for x, dx in zip(inputs, gradients, strict=True):
        step = 1e-6 * random.standard_normal(x.shape)
        rise = run({x: arrays[x] + step})[y] - run({x: arrays[x] - step})[y]
        np.testing.assert_allclose(np.vdot(results[dx], 2 * step), np.vdot(arrays[dy], rise), rtol=1e-6)
    print(f"{example.__name__}: the gradients are right")


def main() -> None:
    for activation in (swiglu, glu, squared_relu):
        check(activation, [6, 8])
    check(grouped_matmul, [6, 8], [3, 8, 4])

    short = [1, 2, 16, 8]
    for attention in (flex_attention, block_sparse_attention, hstu_attention):
        check(attention, short, short, short)

    # By default a compressed key stands for 32 keys, and one starts every 16.
    long, compressed = [1, 2, 64, 8], [1, 2, 3, 8]
    check(native_sparse_attention, long, compressed, compressed, long, long, [1, 2, 64, 3])


if __name__ == "__main__":
    main()
