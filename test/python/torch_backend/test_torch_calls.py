"""A compiled model is called as an eager one is."""

import json

import pytest

import weft

torch = pytest.importorskip("torch")
F = torch.nn.functional

from weft.torch import backend, explain  # noqa: E402


def test_the_backend_has_its_name(same):
    model, x = torch.nn.Linear(4, 3), torch.randn(2, 4)
    run = torch.compile(model, backend="weft", options={"reference": True})
    same(run(x), model(x))
    assert explain(run, x).parts == 1


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"options": {"efort": "tuned"}}, 'no option "efort"'),
        ({"options": {"reference": "no"}}, "reference must be True or False"),
        ({"mode": "fast"}, 'no mode "fast"'),
    ],
)
def test_a_wrong_option_is_named(keywords, message):
    with pytest.raises(Exception, match=message):
        torch.compile(torch.relu, backend=backend, **keywords)(torch.ones(2))


def test_a_model_on_the_host_runs_in_pytorch_unless_told_otherwise(same):
    model, x = torch.nn.Linear(4, 3), torch.randn(2, 4)
    with pytest.warns(UserWarning, match="not on a CUDA device"):
        found = explain(model, x)
    assert (found.parts, [each.reason for each in found.left]) == (0, ["it is not on a CUDA device"])


def test_gradients_come_from_pytorch(compiled, device, same):
    model, x = torch.nn.Sequential(torch.nn.Linear(4, 3), torch.nn.GELU()).to(device), torch.randn(2, 4, device=device)
    run = compiled(model)
    with torch.enable_grad():
        with pytest.warns(UserWarning, match="records gradients"):
            found = torch.autograd.grad(run(x).sum(), list(model.parameters()))
        same(found, torch.autograd.grad(model(x).sum(), list(model.parameters())))
    assert explain(run, x).parts == 1


def test_a_model_that_turns_gradients_off_itself_runs_on_weft(compiled, device, same, lowered):
    layer, x = torch.nn.Linear(4, 3, device=device), torch.randn(2, 4, device=device)

    def model(x):
        with torch.no_grad():
            return layer(x)

    with torch.enable_grad():
        result = compiled(model)(x)
        assert torch.is_grad_enabled() and not result.requires_grad
    same(result, layer(x))
    assert len(lowered) == 1


def test_inference_mode(compiled, device, same):
    with torch.inference_mode():
        model = torch.nn.Sequential(torch.nn.Conv2d(2, 4, 3), torch.nn.BatchNorm2d(4), torch.nn.ReLU(inplace=True))
        model, x = model.to(device).eval(), torch.randn(2, 2, 5, 5, device=device)
        run = compiled(model)
        same(run(x), model(x))
        model[1].running_mean.add_(1)
        same(run(x), model(x))
        assert explain(run, x).left == ()


def test_autocast(compiled, device, same, tracer):
    layer, x = torch.nn.Linear(16, 16, device=device), torch.randn(2, 2, 4, 16, device=device)

    def model(x):
        h = layer(x)
        return h, F.scaled_dot_product_attention(h, h, x), F.layer_norm(h, [16]) + x

    run = compiled(model)
    with torch.autocast(device, torch.bfloat16):
        same(run(x), model(x), 3e-2)
        assert explain(run, x).left == ()
    same(run(x), model(x))


def swap(a, b):
    old = a.clone()
    a.copy_(b)
    b.copy_(old)


def update_a_slice(a, b):
    old = a * 2
    a[1:, ::2] += b[0, 0]
    return old, a + 1


def update_through_a_view(a, b):
    a.t()[0].mul_(b[:, 1])
    return a


def write_rows(a, b):
    a.index_copy_(0, torch.arange(2, device=a.device) + (b[0, 0] > 100), b[:2])
    return a.sum(0)


def write_rows_after_reading(a, b):
    old = a.sum(0)
    a[1:3] = b[:2]
    a.index_copy_(0, torch.tensor([3, 0], device=a.device), b[:2])
    return old


def write_rows_that_pytorch_read(a, b):
    old = torch.lgamma(a.t())
    a[1:3] = b[:2] + 1
    return old, b + old


def write_rows_of_its_own(a, b):
    a[1:3] = a[:2] + 1
    b[0] = a[3]


def update_behind_a_view_of_pytorch(a, b):
    old = a.as_strided((3, 3), (1, 2)) * 2
    a.add_(b)
    return old


def update_around_an_op_of_pytorch(a, b):
    old = a + 1
    a.add_(torch.lgamma(b))
    return old, a * 2


def update_a_result_and_its_view(a, b):
    c = a + b
    row = c[1]
    c.relu_()
    row.neg_()
    return c * 1, row * 1


def update_with_another_type_and_layout(a, b):
    c = a.t().double() + 1
    parts = c.split(2)
    c.unsqueeze(0)[0, 1:3] = b[:2].half()
    c.mul_(1).clamp_(min=0)
    a.view(-1)[5] = 7
    return c, parts[0] * 2


def change_the_shape_of_a_result(a, b):
    c = a + b
    row = c[0]
    c.add_(1).t_().unsqueeze_(0)
    row.zero_()
    return c * 2, c


@pytest.mark.parametrize(
    "model",
    [
        swap,
        update_a_slice,
        update_through_a_view,
        write_rows,
        write_rows_after_reading,
        write_rows_that_pytorch_read,
        write_rows_of_its_own,
        update_behind_a_view_of_pytorch,
        update_around_an_op_of_pytorch,
        update_a_result_and_its_view,
        update_with_another_type_and_layout,
        change_the_shape_of_a_result,
    ],
)
def test_updates(compiled, device, same, tracer, model):
    ours = [torch.randn(4, 4, device=device) for _ in range(2)]
    theirs, run = [each.clone() for each in ours], compiled(model, fullgraph=True)
    for _ in range(12):
        versions = [(a._version, b._version) for a, b in zip(ours, theirs, strict=True)]
        same((run(*ours), ours), (model(*theirs), theirs))
        for a, b, (before_a, before_b) in zip(ours, theirs, versions, strict=True):
            assert (a._version > before_a) == (b._version > before_b)


ROW_WRITES = {
    "index_copy": lambda cache, rows, at, n: cache.index_copy_(1, torch.arange(2, device=at.device) + at.abs(), rows),
    "index_put": lambda cache, rows, at, n: cache.__setitem__((slice(None), at[None]), rows[:, :1]),
    "slice": lambda cache, rows, at, n: cache[:, n : n + 2].copy_(rows),
    "select": lambda cache, rows, at, n: cache[:, n].copy_(rows[:, 0]),
}


@pytest.mark.parametrize("form", ROW_WRITES)
def test_a_run_of_rows_is_written_in_place(compiled, device, same, lowered, tracer, form):
    def model(cache, *rest):
        ROW_WRITES[form](cache, *rest)
        return cache.sum(1)

    run, ours = compiled(model, fullgraph=True), torch.randn(2, 8, 4, device=device)
    theirs = ours.clone()
    for position in (3, -2, 5):
        rest = torch.randn(2, 2, 4, device=device), torch.tensor(position, device=device), abs(position)
        same((run(ours, *rest), ours), (model(theirs, *rest), theirs))
    assert lowered and all("cache_write" in str(graph) for graph in lowered)


def test_inputs_that_share_memory(compiled, device, same):
    def model(a, b):
        a.add_(1)
        return b * 2

    ours = torch.randn(6, device=device)
    theirs = ours.clone()
    same((compiled(model)(ours[:4], ours[2:]), ours), (model(theirs[:4], theirs[2:]), theirs))


def test_results_share_memory_as_in_eager(compiled, device, same, tracer):
    def model(x):
        y, z = x + 1, x * 2
        return x[1], x.clone(), y, y.t(), y[:, 1], z.clone(), z.clone(), (x - 1).t(), x.exp()[0].expand(3, 4), None, 3

    def sharing(tensors):
        storages = [each.untyped_storage().data_ptr() for each in tensors if isinstance(each, torch.Tensor)]
        return [storages.index(each) for each in storages]

    x, run = torch.randn(3, 4, device=device), compiled(model)
    found, expected = run(x), model(x)
    same(found, expected)
    assert sharing([x, *found]) == sharing([x, *expected])
    assert explain(run, x).left == ()


def test_a_result_is_not_overwritten_by_later_calls(compiled, device, same):
    def model(x):
        return x.sin(), torch.ones(3, device=x.device)

    run, inputs = compiled(model), torch.randn(24, 8, device=device)
    results = [run(x) for x in inputs]
    results[0][1].zero_()
    same(results[1:], [model(x) for x in inputs[1:]])


@pytest.mark.parametrize(
    "layout",
    [
        lambda x: x.contiguous(memory_format=torch.channels_last),
        lambda x: x.transpose(2, 3),
        lambda x: x[:, :, 1:, ::2],
        lambda x: x[:1].expand(3, -1, -1, -1),
    ],
)
def test_layouts(compiled, device, same, layout):
    weight = torch.randn(4, 4, 1, 1, device=device)

    def model(x):
        return x * 2, F.conv2d(x, weight), F.adaptive_avg_pool2d(x, 1)

    x, run = layout(torch.randn(2, 4, 6, 6, device=device)), compiled(model)
    same(run(x), model(x))
    assert explain(run, x).left == ()


def test_a_graph_with_no_input(compiled, device, same):
    def model():
        return torch.arange(6, device=device).view(2, 3).t() * 0.5

    same(compiled(model)(), model())


def test_grouped_products(compiled, device, same):
    def model(rows, weight, choices):
        ends = torch.histc(choices, 3, 0, 2).cumsum(0, dtype=torch.int32)
        return torch._grouped_mm(rows, weight.mT, ends)

    rows, weight = (torch.randn(shape, device=device, dtype=torch.bfloat16) for shape in ((6, 16), (3, 8, 16)))
    arguments, run = (rows, weight, torch.tensor([2.0, 0, 2, 2, 0, 2], device=device)), compiled(model)
    same(run(*arguments), torch.cat([rows[:2] @ weight[0].T, rows[2:] @ weight[2].T]), 2e-2)
    assert explain(run, *arguments).left == ()


@pytest.mark.parametrize("in_convolutions", [False, True])
def test_tf32_follows_pytorchs_settings(compiled, device, lowered, in_convolutions):
    model = torch.nn.Sequential(torch.nn.Conv1d(2, 2, 1), torch.nn.Linear(4, 4)).to(device)
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=in_convolutions):
        compiled(model)(torch.randn(2, 2, 4, device=device))
    options = json.loads(lowered[0].to_json())["options"]
    assert (options["allow_tf32"], options.get("allow_tf32_convolutions", False)) == (False, in_convolutions)


def test_numbers_that_change(compiled, device, same):
    def model(x, count, factor, scalar):
        return (x + count) * factor - scalar, F.leaky_relu(x, factor)

    x, run = torch.randn(5, device=device), compiled(model)
    for count, factor in [(2, 0.5), (3, 0.25), (-4, 1.5), (0, 2.0), (1 << 40, 0.5)]:
        arguments = x, count, factor, torch.tensor(factor)
        same(run(*arguments), model(*arguments))


def test_ops_that_weft_lacks_run_between_its_parts(compiled, device, same, tracer):
    layer = torch.nn.Linear(8, 8, device=device)

    def model(x):
        h = layer(x)
        spectrum = torch.fft.rfft(h.relu()).abs()
        return layer(torch.lgamma(h) + h) + spectrum.sum(), h.to(torch.int16)

    x, run = torch.randn(3, 8, device=device), compiled(model)
    same(run(x), model(x))
    found = explain(run, x)
    reasons = {each.op: each.reason for each in found.left}
    assert reasons["aten.lgamma.default"] == "Weft has no such op"
    assert reasons["aten._to_copy.default"] == "it has the type torch.int16"
    assert found.graphs == 1 and found.parts >= 2 and len(found.plans) == found.parts * (device == "cuda")
    assert 0 < sum(each.share for each in found.left) < 1
    assert "aten.lgamma.default: Weft has no such op" in str(found)


def test_random_numbers_are_pytorchs(compiled, device, same):
    def model(x):
        return x + torch.rand_like(x), torch.randn(4, device=x.device) * 2

    x, run = torch.randn(4, device=device), compiled(model)
    run(x)
    torch.manual_seed(1)
    found = run(x)
    torch.manual_seed(1)
    same(found, model(x))


def test_shapes_that_depend_on_data(compiled, device, same):
    def model(x):
        kept = x[x > 0] * 2
        return kept.sum() + x, x.max().item() * x

    x = torch.randn(9, device=device)
    same(compiled(model, fullgraph=True)(x), model(x))


def test_a_position_that_depends_on_data(compiled, device, same):
    def model(x, start):
        return torch.narrow(x + 1, 0, start, 2) * 2

    x, run = torch.randn(9, device=device), compiled(model, fullgraph=True)
    for start in torch.tensor([1, 5]):
        same(run(x, start), model(x, start))


def test_a_custom_op_that_updates_its_operand(compiled, device, same):
    @torch.library.custom_op("weft_test::double_", mutates_args=["x"])
    def double_(x: torch.Tensor) -> None:
        x.mul_(2)

    def model(x):
        y = x + 1
        before = y * 3
        double_(y)
        return y + before

    x = torch.randn(4, device=device)
    same(compiled(model, fullgraph=True)(x), model(x))


def test_a_branch_on_data(compiled, device, same):
    def model(x):
        return torch.cond(x.sum() > 0, lambda x: x @ x, lambda x: x.sin(), [x + 1]) * 2

    run = compiled(model, fullgraph=True)
    for x in (torch.rand(3, 3, device=device), -2 - torch.rand(3, 3, device=device)):
        same(run(x), model(x))


def test_sizes_after_the_second_are_one_graph(compiled, device, same, lowered, tracer):
    conv, layer = torch.nn.Conv1d(8, 8, 3, stride=2, device=device), torch.nn.Linear(8, 24, device=device)
    table = torch.randn(64, 8, device=device)

    def model(x):
        h = conv(x.transpose(1, 2)).transpose(1, 2)
        batch, length, _ = h.shape
        q, k, v = layer(h + table[:length]).view(batch, length, 3, 2, 4).permute(2, 0, 3, 1, 4)
        positions = torch.arange(length, device=x.device)
        y = F.scaled_dot_product_attention(q, k, v, positions <= positions[:, None])
        return y.transpose(1, 2).reshape(batch * length, 8) / length, length

    run = compiled(model)
    for batch, length in [(2, 9), (3, 12), (5, 7), (2, 40), (4, 13)]:
        x = torch.randn(batch, length, 8, device=device)
        same(run(x), model(x))
    assert [len(graph.ranges) for graph in lowered] == [0, 2]
    assert not any("mask=" in str(graph) or "cmp_" in str(graph) for graph in lowered)


def test_sizes_that_ranges_cannot_follow_get_graphs_of_their_own(compiled, device, same):
    def model(x):
        return F.adaptive_avg_pool1d(x, 3), torch.lgamma(x[..., : x.shape[-1] // 2]).view(x.shape[0], -1) + 1

    run = compiled(model, dynamic=True)
    for length in (7, 8, 12, 7):
        x = torch.rand(2, 3, length, device=device)
        same(run(x), model(x))


@pytest.mark.gpu
def test_the_current_stream(cuda, same):
    model = torch.nn.Linear(64, 64, device="cuda")
    run, x, stream = torch.compile(model, backend=backend), torch.zeros(8, 64, device="cuda"), torch.cuda.Stream()
    run(x)
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        for step in range(20):
            torch.cuda._sleep(1_000_000)
            x.fill_(step)
            same(run(x), model(x), 1e-3)


@pytest.mark.gpu
def test_capture_in_a_cuda_graph(cuda, same):
    layers = torch.nn.Conv2d(8, 8, 3), torch.nn.BatchNorm2d(8), torch.nn.Flatten(), torch.nn.Linear(128, 16)
    model = torch.nn.Sequential(*layers).cuda().eval()
    run = torch.compile(model, backend=backend)
    x, captured = torch.randn(2, 8, 6, 6, device="cuda"), torch.cuda.CUDAGraph()
    run(x)
    with torch.cuda.graph(captured):
        result = run(x)
    for _ in range(3):
        x.normal_()
        model[0].weight.mul_(1.5)
        captured.replay()
        same(result, model(x))
    same(run(x), model(x))


@pytest.mark.gpu
def test_compile_options_reach_the_plans(cuda):
    model, x = torch.nn.Linear(64, 64, device="cuda"), torch.randn(32, 64, device="cuda")
    (plan,) = explain(torch.compile(model, backend=backend, options={"allowed_engines": ["generated"]}), x).plans
    assert isinstance(plan, weft.Plan) and {step.engine for step in plan.steps} == {"generated"}
    assert all(step.microseconds for step in plan.steps)
