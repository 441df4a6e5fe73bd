"""Every change to a parameter shows in the next call."""

import copy
import gc
import weakref

import pytest

torch = pytest.importorskip("torch")

import weft  # noqa: E402
from weft.torch import _binding, backend, explain  # noqa: E402

pytestmark = pytest.mark.filterwarnings("error:Weft prepares nothing")


class Model(torch.nn.Module):
    """Plans derive a filter's layout, a batch norm's terms and merged projections from it, and read `last` in place."""

    def __init__(self):
        super().__init__()
        self.conv, self.norm = torch.nn.Conv2d(8, 8, 3), torch.nn.BatchNorm2d(8)
        self.a, self.b, self.last = (torch.nn.Linear(32, 32) for _ in range(3))

    def forward(self, x):
        h = self.norm(self.conv(x)).flatten(1)
        return self.last(self.a(h).tanh() + self.b(h))


@pytest.fixture
def model(device):
    return Model().to(device).eval()


@pytest.fixture
def x(device):
    return torch.randn(2, 8, 4, 4, device=device)


@pytest.fixture
def programs(monkeypatch):
    """For each program that has been made, whether it is bound to its parameters, and a weak reference."""
    made, start = [], _binding.Program.__init__

    def record(self, variant, device, options, parameters=None):
        start(self, variant, device, options, parameters)
        made.append((parameters is not None, weakref.ref(self)))

    monkeypatch.setattr(_binding.Program, "__init__", record)
    return made


def bound(programs):
    return [is_bound for is_bound, _ in programs]


def step_an_optimizer(model, fused=False, foreach=True):
    for each in model.parameters():
        each.grad = torch.ones_like(each)
    torch.optim.SGD(model.parameters(), 0.1, fused=fused, foreach=foreach).step()


def swap_two_biases(model):
    model.conv.bias.data, model.norm.bias.data = model.norm.bias.data + 1, model.conv.bias.data


WRITES = {
    "in place": lambda it: it.conv.weight.mul_(2),
    "through data": lambda it: it.last.weight.data.neg_(),
    "one element": lambda it: it.b.weight.data[31, 31].add_(3),
    "rows reordered": lambda it: it.a.weight.data.copy_(it.a.weight.flip(0)),
    "buffer": lambda it: it.norm.running_var.add_(1),
    "state": lambda it: it.load_state_dict({name: each * 2 for name, each in it.state_dict().items()}),
    "optimizer": step_an_optimizer,
    "fused optimizer": lambda it: step_an_optimizer(it, fused=True, foreach=False),
    "foreach": lambda it: torch._foreach_mul_(list(it.parameters()), 0.5),
    "foreach on data": lambda it: torch._foreach_mul_([each.data for each in it.parameters()], 0.5),
}
REPLACEMENTS = {
    "new data": lambda it: setattr(it.conv.weight, "data", -it.conv.weight),
    "new parameter": lambda it: setattr(it.a, "bias", torch.nn.Parameter(it.a.bias + 1)),
    "new layout": lambda it: setattr(it.b.weight, "data", it.b.weight.data.t()),
    "swap": swap_two_biases,
}


def test_a_write_shows_and_compiles_nothing(compiled, same, model, x, programs):
    """Ten calls make a plan's CUDA graph."""
    run = compiled(model)
    for calls in (1, 10):
        for name, write in WRITES.items():
            for _ in range(calls if x.is_cuda else 1):
                before = run(x).cpu()
            write(model)
            assert not torch.allclose(model(x).cpu(), before, atol=1e-2), name
            same(run(x), model(x), 1e-3)
        model.load_state_dict(Model().state_dict())
    assert bound(programs) == [True]


@pytest.mark.parametrize("replacement", REPLACEMENTS)
def test_a_replacement_shows(compiled, same, model, x, replacement):
    run = compiled(model)
    for _ in range(4):
        same(run(x), model(x))
        REPLACEMENTS[replacement](model)


def test_a_new_type_is_followed_or_refused(compiled, device, same):
    """PyTorch 2.11 does not trace the model again."""
    model = torch.nn.Sequential(torch.nn.Embedding(4, 4), torch.nn.Linear(4, 4)).to(device)
    run, ids = compiled(model), torch.arange(4, device=device)
    for _ in range(2):
        run(ids)
    model.double()
    try:
        result = run(ids)
    except weft.Error as error:
        assert "was torch.float32 [4, 4] when the model was traced, and is now torch.float64" in str(error)
        torch.compiler.reset()
        result = run(ids)
    same(result, model(ids))


def test_the_default_sees_a_write_through_an_earlier_pointer(compiled, model, x, same):
    aliases = [torch.from_dlpack(each.detach()) for each in (model.last.weight, model.a.weight, model.norm.weight)]
    run = compiled(model)
    for alias in aliases:
        before = run(x)
        alias.add_(1)
        assert not torch.allclose(model(x), before)
        same(run(x), model(x))


def test_a_change_by_another_compiled_graph_shows(compiled, same, model, x):
    run, change = compiled(model), compiled(lambda: model.norm.running_mean.add_(1))
    for _ in range(3):
        same(run(x), model(x))
        change()


def test_a_graph_sees_that_a_change_was_undone_after_another_saw_it(compiled, same, model, x):
    run, other = compiled(model), torch.cat([x, x])
    for each in (x, other):
        same(run(each), model(each))
    for each in (other, x):
        for parameter in model.parameters():
            parameter.neg_()
        same(run(each), model(each))


def test_two_modules_of_one_kind_keep_their_own(compiled, same, model, x, programs):
    other = copy.deepcopy(model)
    other.a.weight.mul_(3)
    run = compiled(lambda module, x: module(x))
    for each in (model, other, model, other):
        same(run(each, x), each(x))
    assert bound(programs) == [True, True]


def test_further_parameters_are_bound_only_if_they_stay(compiled, same, model, x, programs, monkeypatch):
    monkeypatch.setattr(_binding, "WORTHWHILE_CALLS", 3)
    run = compiled(model)
    for _ in range(12):
        model.a.bias.data = model.a.bias + 0.1
        same(run(x), model(x))
    assert bound(programs) == [True, True, False]
    for _ in range(3):
        same(run(x), model(x))
    assert bound(programs) == [True, True, False, True]


def test_a_program_goes_with_its_model(compiled, device, x, programs):
    model = torch.nn.Conv2d(8, 4, 3, device=device)
    compiled(model)(x)
    memory = weakref.ref(model.weight.untyped_storage())
    del model
    gc.collect()
    assert memory() is None and [program() for _, program in programs] == [None]


def test_parameters_in_one_buffer(compiled, device, same):
    flat, layer, x = torch.randn(64, device=device), torch.nn.Linear(4, 4), torch.randn(2, 4, device=device)
    layer.weight, layer.bias = torch.nn.Parameter(flat[1:17].view(4, 4)), torch.nn.Parameter(flat[17:21])
    run = compiled(layer)
    same(run(x), layer(x))
    flat.add_(1)
    same(run(x), layer(x))
    layer.bias.data = flat[32:36]
    same(run(x), layer(x))


def test_a_buffer_that_the_model_updates(compiled, device, same, model, x):
    ours, theirs = model.train(), copy.deepcopy(model).train()
    run = compiled(ours)
    for _ in range(3):
        same((run(x), [*ours.buffers()]), (theirs(x), [*theirs.buffers()]))


def test_parameters_that_dynamo_keeps_in_its_graph(compiled, same, model, x, programs):
    """It does so while Inductor's freezing is on."""
    with torch._inductor.config.patch(freezing=True):
        run = compiled(model)
        for _ in range(2):
            same(run(x), model(x))
            model.a.bias.add_(1)
    assert bound(programs) == [True]


@pytest.fixture
def on_gpu(cuda):
    """A model, its compiled form, and an input."""
    model = Model().cuda().eval()
    return model, torch.compile(model, backend=backend), torch.randn(2, 8, 4, 4, device="cuda")


@pytest.mark.gpu
def test_what_depends_on_parameters_alone_is_no_step(on_gpu):
    _, run, x = on_gpu
    (plan,) = explain(run, x).plans
    summaries = " ".join(step.summary for step in plan.steps)
    assert summaries.count("matmul") == 2 and "sqrt" not in summaries


@pytest.mark.gpu
@pytest.mark.parametrize("is_captured", [False, True])
def test_a_replayed_optimizer_step_shows(on_gpu, same, is_captured):
    model, run, x = on_gpu
    step, call = torch.cuda.CUDAGraph(), torch.cuda.CUDAGraph()
    for each in model.parameters():
        each.grad = torch.randn_like(each)
    optimizer = torch.optim.SGD(model.parameters(), 0.02, fused=True)
    optimizer.step()
    with torch.cuda.graph(step):
        optimizer.step()
    run(x)
    with torch.cuda.graph(call):
        captured = run(x)
    for index in range(24):
        if index % 2:
            step.replay()
        if is_captured:
            call.replay()
        same(captured if is_captured else run(x), model(x), 1e-3)


@pytest.mark.gpu
def test_a_write_between_two_calls_in_one_capture_shows(on_gpu, same):
    model, run, x = on_gpu
    graph = torch.cuda.CUDAGraph()
    run(x)
    with torch.cuda.graph(graph):
        before = run(x)
        torch._foreach_neg_([each.data for each in model.parameters()])
        after = run(x)
    for _ in range(3):
        expected = model(x)
        graph.replay()
        same((before, after), (expected, model(x)))


@pytest.mark.gpu
def test_a_call_after_a_write_does_not_wait_for_the_gpu(on_gpu, same):
    model, run, x = on_gpu
    for _ in range(12):
        model.norm.weight.mul_(1.1)
        run(x)
    torch.cuda._sleep(2_000_000_000)
    model.norm.weight.mul_(1.1)
    result = run(x)
    assert not torch.cuda.current_stream().query()
    same(result, model(x))


@pytest.mark.gpu
def test_two_streams_find_the_same_change(on_gpu, same):
    model, run, x = on_gpu
    streams = torch.cuda.Stream(), torch.cuda.Stream()
    for _ in range(12):
        torch._foreach_neg_(list(model.parameters()))
        results = []
        for stream in streams:
            stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(stream):
                results.append(run(x))
        torch.cuda.synchronize()
        same(results, [model(x)] * 2)


@pytest.mark.gpu
def test_the_casts_of_autocast_follow_the_parameters(on_gpu, same):
    model, run, x = on_gpu
    for _ in range(3):
        with torch.autocast("cuda", torch.float16):
            same(run(x), model(x), 1e-2)
        torch._foreach_neg_([each.data for each in model.parameters()])


@pytest.mark.gpu
def test_with_no_room_for_what_is_derived_a_call_is_still_right(on_gpu, same, monkeypatch):
    model, run, x = on_gpu
    full, start = weft.Allocator(lambda size: 0, lambda address, size: None), weft.Weights.__init__
    monkeypatch.setattr(weft.Weights, "__init__", lambda self, **given: start(self, **given | {"allocator": full}))
    with pytest.warns(UserWarning, match="the allocator has no"):
        same(run(x), model(x))
