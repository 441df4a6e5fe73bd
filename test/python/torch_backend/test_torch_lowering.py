"""Forms that models use, and that must reach Weft whole and as its fast ops."""

from collections import Counter

import pytest

torch = pytest.importorskip("torch")
F = torch.nn.functional

from weft.torch import backend, explain, flex_attention  # noqa: E402


def ops_of(graph):
    return Counter(op.split()[0] for op in graph._graph.rewritten_ops())


@pytest.fixture
def whole(compiled, same, lowered):
    """Checks a model on each list of arguments, and returns the planner's ops for the last."""

    def check(model, *calls, tolerance=1e-4, **keywords):
        run = compiled(model, fullgraph=True, **keywords)
        for arguments in calls:
            same(run(*arguments), model(*arguments), tolerance)
        found = explain(run, *calls[-1])
        assert (found.left, found.parts, len(lowered)) == ((), 1, min(len(calls), 1 if keywords else 2))
        return ops_of(lowered[-1])

    return check


@pytest.mark.parametrize(("masks", "norm_first"), [("", False), ("padding", True), ("causal padding", False)])
def test_pytorchs_encoder_layer(whole, device, masks, norm_first):
    options = {"activation": "gelu" if norm_first else "relu", "norm_first": norm_first, "batch_first": True}
    layer = torch.nn.TransformerEncoderLayer(16, 2, 8, device=device, **options).eval()
    for parameter in layer.parameters():
        parameter.add_(torch.randn_like(parameter), alpha=0.1)

    def model(x):
        places = torch.arange(x.shape[1], device=device)
        padding = (x[..., 0] > 0) & (places > 0) if "padding" in masks else None
        return layer(x, places > places[:, None] if "causal" in masks else None, padding)

    calls = [(torch.randn(batch, length, 16, device=device),) for batch, length in [(2, 5), (3, 7)]]
    assert whole(model, *calls, tolerance=2e-3, dynamic=True)["sdpa"] == 1


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("LSTM", {"num_layers": 2, "bidirectional": True, "batch_first": True}),
        ("GRU", {"bias": False}),
        ("RNN", {"nonlinearity": "relu"}),
    ],
)
def test_recurrent_networks(compiled, device, same, lowered, kind, options):
    network, x = getattr(torch.nn, kind)(4, 8, device=device, **options), torch.randn(2, 3, 4, device=device)

    def model(x, states):
        return network(x), network(x, states)

    # Without oneDNN, PyTorch traces an LSTM on the CPU as it does on CUDA.
    with torch._dynamo.config.patch(allow_rnn=True), torch.backends.mkldnn.flags(enabled=False, allow_tf32=None):
        same(compiled(model, fullgraph=True)(x, network(x)[1]), model(x, network(x)[1]))
    assert str(lowered[0]).count("direction=") == 2


def test_routing_to_experts_is_one_sort(whole, device):
    def model(x, scores, weight):
        choices, order = scores.topk(2).indices.flatten().sort(stable=True)
        rows = x[order // 2].masked_fill((choices >= 4)[:, None], 0)
        ends = torch.histc(choices.float(), 4, 0, 3).cumsum(0, dtype=torch.int32)
        inverse = torch.empty_like(order)
        inverse[order] = torch.arange(len(order), device=device)
        return torch._grouped_mm(rows, weight.mT, ends)[inverse], ends, order.argsort()

    weight = torch.randn(4, 8, 8, device=device, dtype=torch.bfloat16)
    calls = [(torch.randn(count, 8).to(weight), torch.randn(count, 4, device=device), weight) for count in (3, 5, 600)]
    ops = whole(model, *calls, tolerance=3e-2)
    assert (ops["sort_by_expert"], ops["top_k"], ops["gather"], ops["mod"], ops["cmp_ge"]) == (1, 1, 1, 0, 0)


def test_comparisons_of_positions_at_their_extremes(whole, device):
    def model(x):
        best = x.argmax(1)
        return [
            each(best, number)
            for each in (torch.lt, torch.le, torch.gt, torch.ge, torch.eq, torch.ne)
            for number in (-1, 0, 2, 3)
        ]

    whole(model, [torch.eye(3, device=device)])


def pairs(x):
    return torch.view_as_complex(x.unflatten(-1, (-1, 2)))


@pytest.mark.parametrize("is_table_given", [False, True])
def test_rotary_embedding_by_complex_numbers(whole, device, tracer, is_table_given):
    def model(x, angles, table):
        turns = torch.cat([table[:1], table[2:]]) if is_table_given else torch.polar(angles.abs(), angles) * 2
        return torch.view_as_real(pairs(x + 1) * turns[: x.shape[1], None].view(1, -1, 1, 2)).flatten(-2)

    tables = torch.randn(9, 2, device=device), torch.randn(9, 2, device=device, dtype=torch.complex64)
    whole(model, *[(torch.randn(2, length, 3, 4, device=device), *tables) for length in (3, 5, 6)])


def with_biases_on_both_batches(q, k, v, bias):
    q, k, v = (each.flatten(0, 1) for each in (q, k, v))
    scores = torch.baddbmm(q[:, None, :, 0], q, k.mT, alpha=0.5).view(2, 4, 8, 8)
    return (scores + bias[:2, None]).softmax(-1).view(8, 8, 8) @ v


def with_two_batch_axes(q, k, v, bias):
    q, k, v = (each.unflatten(1, (2, 2)) for each in (q, k, v))
    scores = torch.einsum("bghid,bghjd->bghij", q, k) + bias[None, :2]
    return torch.einsum("bghij,bghjd->bghid", scores.softmax(-1), v)


def with_a_scale_for_each_head(q, k, v, bias):
    return (q @ k.mT * bias[:, :1, :1].sigmoid() + bias).softmax(-1) @ v


def with_sinks(q, k, v, bias):
    scores = torch.cat([q @ k.mT * 0.5 + bias, bias[None, :, :1, :1].expand(2, 4, 8, 1)], -1)
    return (scores - scores.max(-1, keepdim=True).values).softmax(-1)[..., :-1] @ v


@pytest.mark.parametrize(
    "model", [with_biases_on_both_batches, with_two_batch_axes, with_a_scale_for_each_head, with_sinks]
)
def test_attention_that_is_written_out(whole, device, model):
    arguments = [torch.randn(shape, device=device, dtype=torch.float16) for shape in [(2, 4, 8, 8)] * 3 + [(4, 8, 8)]]
    assert whole(model, arguments, tolerance=2e-2)["sdpa"] == 1


def test_indices_that_are_expanded_take_whole_rows(whole, device, lowered):
    def model(x, indices, mask):
        expanded = indices[..., None].expand(-1, -1, 7)
        taken = x.gather(1, expanded)
        return x.scatter_add(1, expanded, taken), x.masked_scatter(mask[..., None].expand_as(x), taken)

    indices = torch.tensor([[2, 0, 2, 1], [1, 1, 0, 2]], device=device)
    whole(model, [torch.randn(2, 3, 7, device=device), indices, indices[:, :3] > 0])
    assert not any(
        "i64" in it and ",7]" in it.partition("->")[2] and "-> f32" not in it
        for it in lowered[0]._graph.rewritten_ops()
    )


@pytest.mark.parametrize(
    "model",
    [
        lambda x: x * (1 / x.shape[2]) + x.shape[3] ** 0.5,
        lambda x: (F.interpolate(x, size=(7, 5)), F.interpolate(x, size=(5, 7), mode="nearest-exact")),
        lambda x: F.adaptive_max_pool2d(x, 1) + torch.eye(x.shape[2], device=x.device),
        lambda x: F.grid_sample(x, x[..., :2], align_corners=True).contiguous(),
        lambda x: F.fold(F.unfold(x, (3, 2), (1, 2), 1, (2, 1)) + 1, x.shape[2:], (3, 2), (1, 2), 1, (2, 1)),
    ],
    ids=["floats", "nearest", "eye", "grid", "fold"],
)
def test_sizes_that_decide_no_op_compile_nothing(whole, device, model):
    whole(model, *[(torch.randn(2, 2, side, side + 1, device=device),) for side in (3, 6, 9)], dynamic=True)


def test_random_ops_in_place_draw_as_in_eager(compiled, device, same, tracer):
    def model(x):
        return F.dropout2d(x + 1, 0.5), x.clone().uniform_(), x.clone().exponential_(), x.clone().bernoulli_()

    x, run = torch.randn(2, 4, 3, 3, device=device), compiled(model)
    run(x)
    torch.manual_seed(1)
    found = run(x)
    torch.manual_seed(1)
    same(found, model(x))


def test_a_constant_keeps_the_signs_of_its_zeros(whole, device):
    whole(lambda x: 1 / (x * torch.tensor([0.0, -0.0], device=device)), [torch.ones(2, device=device)])


@pytest.mark.parametrize("factor", [0.5, 1.1, 1.7])
def test_resizing_by_fractions(whole, device, factor):
    def model(x):
        plain = [F.interpolate(x, scale_factor=factor, mode=mode) for mode in ("nearest", "bilinear")]
        others = {"mode": "nearest-exact"}, {"mode": "bicubic", "antialias": True}
        return plain, [F.interpolate(x, scale_factor=factor + 0.25, **options) for options in others]

    whole(model, [torch.randn(1, 2, 6, 7, device=device)])


def test_an_assertion_is_kept(compiled, device):
    def model(x):
        torch._assert_async(x.sum() > 0)
        return x + 1

    found = explain(compiled(model), torch.ones(2, device=device))
    assert ([each.op for each in found.left], found.parts) == (["aten._assert_async.default"], 1)


def test_many_sums_by_index_are_pytorchs(compiled, device, same):
    def model(x, indices):
        return x[:4].index_add(0, indices, x[:1].expand(len(indices), -1))

    x, indices = torch.ones(4, 1 << 10, device=device), torch.arange(1 << 11, device=device) % 3
    same(compiled(model)(x, indices), model(x, indices))
    assert [each.op for each in explain(compiled(model), x, indices).left] == ["aten.index_add.default"]


def test_a_growing_cache_of_one_sequence_compiles_twice(compiled, device, lowered):
    run, cache = compiled(lambda *them: torch.cat(them, 2)), torch.zeros(1, 2, 3, 4, device=device)
    for length in range(4, 8):
        cache = run(cache, torch.ones(1, 2, 1, 4, device=device))
        assert cache.stride() == (8 * length, 4 * length, 4, 1)
    assert len(lowered) == 2


def test_floats_of_a_module_are_numbers_until_they_change(compiled, device, same, lowered):
    class Scaled(torch.nn.Module):
        def forward(self, x):
            return x * self.scale

    model, x = Scaled(), torch.randn(3, device=device)
    run = compiled(model, dynamic=True)
    for model.scale in (0.25, 0.75, 1.25, 1.75):
        same(run(x), model(x))
    assert [len(graph.inputs) for graph in lowered] == [1, 2]


@pytest.mark.parametrize(
    ("amounts", "filler", "copies"), [((0, 1, 1, 0), 0, 0), ((1, 1), 0, 0), ((0, 2), 0, 1), ((1, 1), 1, 1)]
)
def test_a_convolution_takes_in_zeros_around_its_image(whole, device, amounts, filler, copies):
    def model(x, weight):
        return F.conv2d(F.pad(x, amounts, value=filler), weight, stride=2, padding=(0, 1))

    assert whole(model, [torch.randn(2, 2, size, size, device=device) for size in (6, 3)])["pad"] == copies


def test_heads_are_filled_up_for_tensor_cores(whole, device, lowered):
    arguments = [torch.randn(2, 2, 5, head, device=device, dtype=torch.float16) for head in (26, 26, 12)]
    whole(lambda *them: F.scaled_dot_product_attention(*them, is_causal=True), arguments, tolerance=4e-3)
    assert "f16[2,2,5,32] f16[2,2,5,32] f16[2,2,5,16]" in "".join(lowered[0]._graph.rewritten_ops())


def test_a_single_head_of_keys_is_not_repeated(whole, device):
    def model(q, k):
        k = k[:, :, None].expand(-1, -1, 4, -1, -1).reshape(q.shape)
        return F.scaled_dot_product_attention(q, k, k)

    assert whole(model, [torch.randn(2, heads, 5, 8, device=device) for heads in (4, 1)]) == {"sdpa": 1}


def test_wefts_flex_attention_in_a_compiled_model(compiled, device, same):
    def model(x):
        return flex_attention(x * 2, x, x, lambda score, batch, head, i, j: score + (i - j)) + 1

    x = torch.randn(1, 2, 4, 8, device=device)
    same(compiled(model)(x), model(x))


def test_a_module_that_is_compiled_in_place_is_explained_with_its_options():
    class Doubled(torch.nn.Module):
        def forward(self, x):
            return x * 2

    model = Doubled()
    model.compile(backend=backend, options={"reference": True})
    assert explain(model, torch.randn(2, 4)).parts == 1


def test_unused_draws_advance_the_generator_and_divide_no_plan(compiled, device):
    def model(x):
        torch.rand_like(x + 1)
        return x * 2

    x, run, states = torch.ones(3, device=device), compiled(model), []
    assert explain(run, x).parts == 1
    for each in (run, model):
        torch.manual_seed(1)
        each(x)
        states.append(torch.rand(2, device=device))
    assert torch.equal(*states)
