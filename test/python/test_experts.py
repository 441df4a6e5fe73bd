"""Experts against loops in PyTorch and their autograd, and block scales against the number types of ml_dtypes."""

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import weft


def activate(wide, activation):
    if activation == "squared_relu":
        return wide.relu() ** 2
    a, b = wide.chunk(2, -1)
    return a * a.sigmoid() * b if activation == "swiglu" else a * b.sigmoid()


@pytest.mark.parametrize(("activation", "normalize"), [("swiglu", True), ("glu", False), ("squared_relu", True)])
def test_a_layer_and_its_gradients(torch, device, launches, activation, normalize):
    shapes = (7, 6), (7, 20), (20, 4 if activation == "squared_relu" else 8, 6), (20, 5, 4), (7, 5)
    *operands, dy = (torch.randn(shape, dtype=torch.double, device=device) for shape in shapes)
    options = {"top_k": 3, "activation": activation, "normalize": normalize}
    with weft.Graph() as graph:
        y = graph.mixture_of_experts(*operands, **options)
        gradients = graph.mixture_of_experts_backward(dy, *operands, **options)
        for result in (y, *gradients):
            graph.identity(result).set_output()

    for found in launches(lambda: graph(*operands, dy), *operands, dy):
        x, scores, up, down = leaves = [operand.detach().requires_grad_() for operand in operands]
        best, choices = scores.topk(3)
        shares = best.softmax(1) if normalize else scores.softmax(1).gather(1, choices)
        hidden = activate(torch.einsum("tkhw,tw->tkh", up[choices], x), activation)
        expected = torch.einsum("tkoh,tkh,tk->to", down[choices], hidden, shares)
        torch.testing.assert_close(found, (expected, *torch.autograd.grad(expected, leaves, dy)))


def test_the_parts_of_a_layer(random):
    x, weights = random(3, 4), [random(4, 8) for _ in range(3)]
    choices = np.array([[2, 0], [-1, 2], [2, 0]], np.int32)
    with weft.Graph() as graph:
        counts, tokens, permutation, inverse = graph.sort_by_expert(choices, 3)
        rows = graph.grouped_matmul(graph.gather(x, tokens), weights, counts)
        rotated = graph.hadamard(rows, 4)
        amax, total = graph.grouped_amax(rotated, counts), graph.combine_experts(rows, inverse)
        for result in (counts, tokens, permutation, inverse, rows, rotated, amax, total):
            result.set_output()
    *order, rows, rotated, amax, total = graph(choices, x, *weights)
    expected_order = [[2, 0, 3], [0, 2, 0, 1, 2, 1], [1, 5, 0, 3, 4, 2], [[2, 0], [5, 3], [4, 1]]]
    assert [each.tolist() for each in order] == expected_order
    assert_allclose(rows, np.vstack([x[[0, 2]] @ weights[0], x @ weights[2], np.zeros(8)]), atol=1e-5)
    signs = np.kron([[1, 1], [1, -1]], [[1, 1], [1, -1]])
    assert_allclose(rotated, (rows.reshape(-1, 4) @ signs / 2).reshape(6, 8), atol=1e-5)
    assert_allclose(amax, [abs(rotated[:2]).max(), 0, abs(rotated[2:5]).max()])
    assert_allclose(total, rows[order[3]].sum(1), atol=1e-5)


def test_ranged_tokens(random):
    up, down = random(4, 16, 8), random(4, 8, 8)

    def layer(tokens):
        with weft.Graph() as graph:
            count = graph.range("tokens", 0, 9) if tokens is None else tokens
            x, scores = graph.tensor("x", [count, 8]), graph.tensor("scores", [count, 4])
            y = graph.mixture_of_experts(x, scores, up, down, top_k=2)
            graph.hadamard(y, 8).set_output()
            for gradient in graph.mixture_of_experts_backward(x, x, scores, up, down, top_k=2):
                gradient.set_output()
        return graph

    ranged = layer(None)
    for tokens in (0, 1, 5):
        operands = random(tokens, 8), random(tokens, 4), up, down
        for found, expected in zip(ranged(*operands), layer(tokens)(*operands), strict=True):
            assert_array_equal(found, expected)


@pytest.mark.parametrize(("format", "size"), [("mxfp8", 32), ("mxfp4", 32), ("nvfp4", 16), ("int4", 128)])
def test_block_scales(random, format, size):
    x = random(40, 256) * np.exp(random(40, 1))
    with weft.Graph() as graph:
        data, scales = graph.block_quantize(x, format)
        for result in (data, scales, graph.block_dequantize(data, scales, format)):
            result.set_output()
    data, scales, rounded = graph(x)

    blocks = x.reshape(40, -1, size)
    amax = abs(blocks).max(-1, keepdims=True)
    if format == "mxfp8":
        scale = np.exp2(np.ceil(np.log2(amax / 448))).astype(ml_dtypes.float8_e8m0fnu)
        codes = (blocks / scale.astype(np.float32)).astype(ml_dtypes.float8_e4m3fn)
    elif format == "mxfp4":
        scale = np.exp2(np.ceil(np.log2(amax / 6))).astype(ml_dtypes.float8_e8m0fnu)
        codes = (blocks / scale.astype(np.float32)).astype(ml_dtypes.float4_e2m1fn)
    elif format == "nvfp4":
        scale = (amax / 6).astype(ml_dtypes.float8_e4m3fn)
        codes = (blocks / scale.astype(np.float32)).astype(ml_dtypes.float4_e2m1fn)
    else:
        scale = amax / 7
        codes = np.rint(blocks / scale).astype(np.int8)
    bits = codes.view(np.uint8).reshape(x.shape)
    assert_array_equal(data.view(np.uint8), bits if format == "mxfp8" else bits[:, ::2] & 15 | bits[:, 1::2] << 4)
    assert scales.tobytes() == scale.tobytes()
    assert_array_equal(rounded, (codes.astype(np.float32) * scale.astype(np.float32)).reshape(x.shape))


def test_zero_points(random, tmp_path):
    generator = np.random.default_rng(0)
    codes, zeros = generator.integers(0, 16, (6, 64), np.uint8), generator.integers(0, 17, (6, 2), np.int8)
    data, scales = ((codes[:, ::2] | codes[:, 1::2] << 4) ^ 0x88).view(np.int8), random(6, 2)
    zero_points = zeros - 8
    with weft.Graph() as graph:
        graph.block_dequantize(data, scales, "int4", zero_points=zero_points).set_output()
    graph.save(tmp_path / "graph.json")

    expected = (codes.astype(np.float32) - zeros.repeat(32, 1)) * scales.repeat(32, 1)
    for each in (graph, weft.load_graph(tmp_path / "graph.json")):
        assert_array_equal(each(data, scales, zero_points), expected)


def test_other_sizes(random):
    with weft.Graph() as graph:
        rows = graph.hadamard(random(6, 4), 4)
        graph.combine_experts(rows, np.zeros((3, 2), np.int32)).set_output()
    assert graph(random(0, 4), np.zeros((0, 2), np.int32)).shape == (0, 4)
    with pytest.raises(weft.Error, match="combine_experts would be other ops"):
        graph(random(12, 4), np.zeros((3, 4), np.int32))
