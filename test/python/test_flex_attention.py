"""Score functions and the attentions built from them, against plain PyTorch in f64."""

import math
import re
from pathlib import Path

import numpy as np
import pytest

import weft


def check(torch, found, expected, tolerance=1e-9):
    for ours, theirs in zip(found, expected, strict=True):
        torch.testing.assert_close(ours.double(), theirs.double(), rtol=tolerance, atol=tolerance)


def operands(torch, *shapes, device="cpu"):
    return [torch.randn(shape, dtype=torch.float64, device=device, requires_grad=True) for shape in shapes]


def scores_of(q, k):
    return q @ k.repeat_interleave(q.shape[1] // k.shape[1], 1).mT / math.sqrt(q.shape[-1])


def weighted(weights, v):
    return weights @ v.repeat_interleave(weights.shape[1] // v.shape[1], 1)


def attend(torch, q, k, v, score_mod=None, mask_mod=None):
    scores = scores_of(q, k)
    places = torch.meshgrid(*(torch.arange(size, device=q.device) for size in scores.shape), indexing="ij")
    scores = score_mod(scores, *places) if score_mod else scores
    is_seen = mask_mod(*places) if mask_mod else torch.ones_like(scores, dtype=torch.bool)
    return weighted(scores.where(is_seen, -1e100).softmax(-1) * is_seen, v)


def with_gradients(torch, o, inputs):
    d_o = torch.arange(o.numel(), device=o.device).sin().view_as(o).to(o.dtype)
    return [o, *torch.autograd.grad(o, inputs, d_o)]


def both_passes(torch, launches, inputs, *arguments, **options):
    """Each launch's output and gradients."""

    def run():
        return with_gradients(torch, weft.torch.flex_attention(*inputs, *arguments, **options), inputs)

    return launches(run, *inputs)


def score_mods(torch, device):
    table = torch.randn(4, 7, dtype=torch.float64, device=device)
    gain = torch.tensor(0.7, dtype=torch.float64, device=device)
    return [
        lambda s, b, h, q, k: s + table[h, (k - q) % 7] - b,
        lambda s, _b, _h, q, k: torch.where((q - k) // 3 == -1, 2 - s, gain * s / (1 + abs(s))),
        lambda s, *_: 3 * torch.tanh(s / 3) + torch.sin(s) * torch.cos(s) + torch.erf(s) - torch.sigmoid(-s),
        lambda s, *_: torch.log(1 + torch.exp(s)) + torch.sqrt(1 + s * s) + torch.rsqrt(2 + s**2) + gain / (1 + 2**s),
        lambda s, *_: torch.maximum(s, gain) + torch.minimum(s, -s * gain) + torch.atan2(s, gain) + s % 0.5,
        lambda s, *_: torch.nn.functional.silu(s) + torch.relu(s) + torch.tan(torch.reciprocal(1 + s * s)),
        lambda s, *_: s,
    ]


def test_score_functions_and_their_gradients(torch, device, launches):
    inputs = operands(torch, (2, 4, 6, 5), (2, 2, 9, 5), (2, 2, 9, 3), device=device)
    for score_mod in score_mods(torch, device):
        for found in both_passes(torch, launches, inputs, score_mod):
            check(torch, found, with_gradients(torch, attend(torch, *inputs, score_mod), inputs))


def test_a_table_is_read_on_each_call(torch, device, launches):
    inputs = operands(torch, *[(1, 2, 5, 4)] * 3, device=device)
    for slopes in torch.randn(2, 2, dtype=torch.float64, device=device):

        def alibi(score, _batch, head, query, key, slopes=slopes):
            return score + slopes[head] * (key - query)

        for found, *_ in both_passes(torch, launches, inputs, alibi):
            check(torch, [found], [attend(torch, *inputs, alibi)])


def test_intervals(torch, device, launches):
    inputs = operands(torch, (2, 2, 21, 4), (2, 2, 30, 4), (2, 2, 30, 4), device=device)
    position = torch.arange(21, device=device).expand(2, 1, 21)
    starts, ends = torch.stack([0 * position, position - 9], -1), torch.stack([0 * position + 2, position + 3], -1)
    ends[1, 0, 5] = -20

    def is_seen(batch, _head, query, key):
        return ((starts[batch, 0, query] <= key[..., None]) & (key[..., None] < ends[batch, 0, query])).any(-1)

    mask = weft.torch.BlockMask.from_intervals(reused := starts.clone(), ends, 30, block_size_q=4, block_size_kv=3)
    reused.fill_(5)
    assert mask.blocks[0, 0, 3].tolist() == [1, 1, 2, 2, 2, 1, 0, 0, 0, 0]
    for found in both_passes(torch, launches, inputs, block_mask=mask):
        check(torch, found, with_gradients(torch, attend(torch, *inputs, None, is_seen), inputs))


def test_pytorchs_block_mask(torch, device, launches):
    from torch.nn.attention.flex_attention import create_block_mask

    def band(_batch, head, query, key):
        return (query >= key) & ~(query - key > 9 + head)

    inputs = operands(torch, *[(1, 2, 30, 4)] * 3, device=device)
    mask = weft.torch.BlockMask.from_torch(create_block_mask(band, None, 2, 30, 30, device, BLOCK_SIZE=4))
    assert mask.blocks[0, 0, 4].tolist() == [0, 1, 1, 2, 1, 0, 0, 0]
    for found, *_ in both_passes(torch, launches, inputs, block_mask=mask):
        check(torch, [found], [attend(torch, *inputs, None, band)])


@pytest.mark.gpu
def test_flex_attention_on_tensor_cores(cuda, launches):
    shapes = (2, 8, 700, 128), *[(2, 2, 700, 128)] * 2
    inputs = [it.detach().half().requires_grad_() for it in operands(cuda, *shapes, device="cuda")]

    def score_mod(score, *_):
        return 3 * cuda.tanh(score / 3)

    for effort in ("quick", "tuned"):
        for found in both_passes(cuda, launches, inputs, score_mod, effort=effort):
            exact = [it.detach().double().requires_grad_() for it in inputs]
            check(cuda, found, with_gradients(cuda, attend(cuda, *exact, score_mod), exact), 1e-2)


@pytest.mark.usefixtures("torch")
def test_the_example_in_the_docs():
    page = (Path(__file__).parents[2] / "docs/flex-attention.md").read_text()
    (example,) = re.findall(r"^```python\n(.*?)^```", page, re.MULTILINE | re.DOTALL)
    exec(example, {})


def test_hstu(torch):
    q, k, v = inputs = operands(torch, *[(1, 2, 9, 4)] * 3)
    offsets, sequence = torch.tensor([0, 4, 9]), torch.tensor([0] * 4 + [1] * 5)
    weights = torch.nn.functional.silu(scores_of(q, k) + 1) / 6 * (sequence[:, None] == sequence).tril()
    expected = with_gradients(torch, weights @ v, inputs)
    d_o = torch.arange(72).sin().view_as(v).double()

    options = {"ragged_offsets_q": offsets, "ragged_offsets_kv": offsets, "max_seq_len_q": 6, "max_seq_len_kv": 6}
    options |= {"use_causal_mask": True, "score_mod": lambda score, *_: score + 1}
    with weft.Graph() as graph:
        for result in (
            graph.hstu_attention(q, k, v, **options),
            *graph.hstu_attention_backward(q, k, v, d_o, **options),
        ):
            result.set_output()
    with torch.no_grad():
        check(torch, graph(q, k, v, offsets, d_o), expected)


def test_native_sparse_attention(torch):
    queries, keys, size, stride, block, count, window = 25, 28, 4, 2, 4, 4, 5
    shapes = [(2, 4, queries, 6), *[(2, 2, 13, 6)] * 2, *[(2, 2, keys, 6)] * 4, (2, 4, queries, 3)]
    q, kc, vc, ks, vs, kw, vw, gates = inputs = operands(torch, *shapes)
    position = torch.arange(keys - queries, keys)

    weights = scores_of(q, kc).where(torch.arange(13) * stride + size - 1 <= position[:, None], -math.inf).softmax(-1)
    of_group = weights.detach().unflatten(1, (2, 2)).sum(2)
    importance = torch.zeros(2, 2, queries, keys // block, dtype=torch.float64)
    for compressed, offset in np.ndindex(13, size):
        importance[..., (compressed * stride + offset) // block] += of_group[..., compressed]
    selection = torch.zeros_like(importance, dtype=torch.bool)
    for place in np.ndindex(2, 2, queries):
        own = int(position[place[2]]) // block
        first = {0, max(own - 1, 0), own}
        others = sorted(set(range(own)) - first, key=lambda it, row=importance[place]: -row[it])
        selection[place][[*first, *others][:count]] = True

    branches = [
        weighted(weights, vc),
        attend(torch, q, ks, vs, None, lambda b, h, i, j: (j <= position[i]) & selection[b, h // 2, i, j // block]),
        attend(torch, q, kw, vw, None, lambda _b, _h, i, j: (j <= position[i]) & (position[i] - j <= window)),
    ]
    expected = with_gradients(torch, (torch.stack(branches, -1) * gates[..., None, :]).sum(-1), inputs)
    d_o = torch.arange(q.numel()).sin().view_as(q).double()

    options = {"compression_size": size, "compression_stride": stride, "block_size_kv": block}
    options |= {"selected_blocks": count, "window_left": window}
    with weft.Graph() as graph:
        chosen = graph.select_key_blocks(q, kc, keys, **options)
        given = (*inputs[:-1], chosen, gates)
        o = graph.native_sparse_attention(*given, **options)
        results = [chosen, o, *graph.native_sparse_attention_backward(*given, d_o, **options)]
        for result in results:
            result.set_output()
    found = dict(zip(graph.outputs, graph({it: it.detach() for it in (*inputs, d_o)}), strict=True))
    check(torch, [found[result] for result in results], [selection, *expected])


def test_a_saved_graph_keeps_its_functions(random):
    x, table, blocks = random(1, 2, 8, 4), random(2), np.array([[2, 0], [1, 1]], np.int8)
    with weft.Graph() as graph:
        options = {"block_mask": blocks, "block_size_q": 4, "block_size_kv": 4, "softmax": False}
        options["score_mod"] = lambda score, _b, head, *_: (score * weft.ScoreValue.load(table, head)).cast("f16") + 0.1
        graph.sdpa(x, x, x, mask_mod=lambda _b, _h, query, key: query > key, **options)[0].set_output()
    loaded = weft.graph_from_json(graph.to_json())
    assert str(loaded) == str(graph)
    np.testing.assert_array_equal(loaded(x, table, blocks), graph(x, table, blocks))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"score_mod": 3}, "must be a function"),
        ({"score_mod": lambda *_: 1.0}, "depends on its arguments"),
        ({"score_mod": lambda s, *_: s if s > 0 else -s}, "cannot branch"),
        ({"score_mod": lambda s, *_: weft.ScoreValue.load(np.ones(3), s)}, "indices must be integers"),
        ({"score_mod": lambda _s, b, *_: weft.ScoreValue.load(np.ones(3), b, b)}, "needs 1 indices"),
        ({"score_mod": lambda s, *_: weft.ScoreValue.apply("tanhh", s)}, "must be one of"),
        ({"score_mod": lambda s, *_: weft.ScoreValue.apply("add", s)}, "add"),
        ({"mask_mod": lambda _b, _h, query, key: query - key}, "must return a bool"),
        ({"block_mask": np.ones((2, 3), bool), "block_size_q": 4, "block_size_kv": 4}, r"must be \[1,2,2,2\]"),
        ({"block_mask": np.ones((1, 1), np.float32)}, "bool, i8 or i32"),
    ],
)
def test_refusals(random, options, message):
    x, graph = random(1, 2, 8, 4), weft.Graph()
    with pytest.raises(weft.Error, match=message):
        graph.sdpa(x, x, x, **options)
    assert graph.inputs == []


def test_a_table_that_needs_a_gradient_is_refused(torch):
    *inputs, table = operands(torch, *[(1, 2, 5, 4)] * 3, 2)
    with pytest.raises(weft.Error, match="gets no gradient"):
        weft.torch.flex_attention(*inputs, lambda score, _batch, head, *_: score + table[head])


def test_pytorchs_masks_combine_and_its_indices_wrap(torch):
    from torch.nn.attention.flex_attention import and_masks, create_block_mask, or_masks

    inputs, table = operands(torch, *[(1, 2, 9, 4)] * 3), torch.randn(9, dtype=torch.float64)
    mask_mod = or_masks(
        and_masks(lambda _b, _h, q, k: q >= k, lambda _b, _h, q, k: q - k < 3), lambda _b, _h, _q, k: k == 8
    )
    mask = weft.torch.BlockMask.from_torch(create_block_mask(mask_mod, None, None, 9, 9, "cpu", BLOCK_SIZE=4))

    def score_mod(score, _batch, _head, query, key):
        return score + table[query - key]

    check(torch, [weft.torch.flex_attention(*inputs, score_mod, mask)], [attend(torch, *inputs, score_mod, mask_mod)])


def test_intervals_keep_their_count_and_need_the_heads_of_q(random):
    x, graph = random(1, 4, 8, 4), weft.Graph()
    by_group, one, two = (np.zeros(dims, np.int32) for dims in ((2, 8, 1), (8, 1), (8, 2)))
    with pytest.raises(weft.Error, match="needs 1 entry or 4"):
        graph.sdpa(x, x, x, mask_mod=weft.interval_mask(by_group, by_group))
    graph.sdpa(x, x, x, mask_mod=weft.interval_mask(one, one))[0].set_output()
    assert graph(x[:, :, :5], one[:5]).shape == (1, 4, 5, 4)
    with pytest.raises(weft.Error, match="would be other ops"):
        graph(x, two)


def test_a_table_that_wraps_keeps_its_size(torch):
    x, table = torch.randn(1, 1, 9, 4), torch.randn(9)
    with weft.Graph() as graph:
        graph.sdpa(x, x, x, score_mod=lambda score, _b, _h, query, key: score + table[query - key])[0].set_output()
    with pytest.raises(weft.Error, match="would be other ops"):
        graph(x[:, :, :5], table[:5])


def test_every_kind_of_index_wraps(torch):
    inputs, table = operands(torch, *[(1, 1, 5, 4)] * 3), torch.randn(3, 5, dtype=torch.float64)
    for last in (-1, np.int64(-1), torch.tensor(-1)):

        def score_mod(score, _batch, _head, _query, key, last=last):
            return score + table[last, key]

        check(torch, [weft.torch.flex_attention(*inputs, score_mod)], [attend(torch, *inputs, score_mod)])


def test_a_keyword_of_pytorchs_is_not_dropped(torch):
    with pytest.raises(weft.Error, match="cannot call add"):
        weft.torch.flex_attention(*operands(torch, *[(1, 1, 5, 4)] * 3), lambda s, *_: torch.add(s, s, alpha=0))
