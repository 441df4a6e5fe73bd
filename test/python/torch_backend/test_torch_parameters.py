"""Weft's copy of the parameters, and how it follows them."""

import copy
import gc
import weakref

import pytest

torch = pytest.importorskip("torch")

from weft.torch import _binding, backend  # noqa: E402


@pytest.fixture
def compiled(compiled):
    return lambda model, options=(): compiled(model, {"parameters": "watched", **dict(options)})


@pytest.fixture
def model(device):
    layers = torch.nn.Conv2d(2, 4, 3), torch.nn.BatchNorm2d(4), torch.nn.Flatten(), torch.nn.Linear(16, 16)
    return torch.nn.Sequential(*layers).to(device).eval()


@pytest.fixture
def x(device):
    return torch.randn(2, 2, 4, 4, device=device)


@pytest.fixture
def copies(monkeypatch):
    """A weak reference to each copy that has been made."""
    made, start = [], _binding.Copy.__init__

    def record(self, *arguments):
        start(self, *arguments)
        made.append(weakref.ref(self))

    monkeypatch.setattr(_binding.Copy, "__init__", record)
    return made


def step_an_optimizer(model, fused=False, foreach=True):
    for each in model.parameters():
        each.grad = torch.ones_like(each)
    torch.optim.SGD(model.parameters(), 0.1, fused=fused, foreach=foreach).step()


def swap_two_biases(model):
    model[0].bias.data, model[1].bias.data = model[1].bias.data, model[0].bias.data


CHANGES = {
    "in place": lambda it: it[0].weight.mul_(2),
    "through data": lambda it: it[3].weight.data.neg_(),
    "one element": lambda it: it[3].weight.data[5, 7].add_(3),
    "rows reordered": lambda it: it[3].weight.data.copy_(it[3].weight.flip(0)),
    "new data": lambda it: setattr(it[0].weight, "data", it[0].weight + 1),
    "new parameter": lambda it: setattr(it[3], "bias", torch.nn.Parameter(it[3].bias + 1)),
    "buffer": lambda it: it[1].running_var.add_(1),
    "state": lambda it: it.load_state_dict({name: each * 2 for name, each in it.state_dict().items()}),
    "optimizer": step_an_optimizer,
    "fused optimizer": lambda it: step_an_optimizer(it, fused=True, foreach=False),
    "foreach": lambda it: torch._foreach_mul_(list(it.parameters()), 1.5),
    "swap": swap_two_biases,
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_is_noticed(compiled, same, model, x, change):
    run = compiled(model)
    for calls in (2, _binding.SURE_STREAK + 2, 2):
        for _ in range(calls):
            same(run(x), model(x))
        CHANGES[change](model)


def test_a_change_by_another_compiled_graph_is_noticed(compiled, same, model, x):
    run, change = compiled(model), compiled(lambda: model[1].running_mean.add_(1))
    for _ in range(3):
        same(run(x), model(x))
        change()


def test_all_graphs_share_one_copy_and_notice_a_change(compiled, same, model, x, copies):
    run, other = compiled(model), torch.cat([x, x])
    for each in (x, other, x):
        same(run(each), model(each))
    assert len(copies) == 1
    model[0].weight.data.mul_(2)
    for each in (x, other):
        same(run(each), model(each))
    gc.collect()
    assert [each() is not None for each in copies] == [False, True]


def test_taking_a_pointer_is_no_change(compiled, same, model, x, copies):
    run = compiled(model)
    for _ in range(4):
        same(run(x), model(x))
        addresses = [each.data_ptr() for each in model.parameters()]
    assert len(copies) == 1 and addresses == [each.data_ptr() for each in model.parameters()]


def test_parameters_that_keep_changing_are_read_in_place(compiled, same, model, x, copies):
    run = compiled(model)
    for _ in range(30):
        model[3].bias.add_(0.1)
        same(run(x), model(x))
    assert len(copies) == 2
    for _ in range(64):
        run(x)
    same(run(x), model(x))
    assert len(copies) == 3


def test_two_modules_of_one_kind_keep_their_own(compiled, same, model, x, copies):
    other = copy.deepcopy(model)
    other[3].weight.mul_(3)
    run = compiled(lambda module, x: module(x))
    for each in (model, other, model, other):
        same(run(each, x), each(x))
    assert len(copies) == 2


def test_the_copy_goes_with_its_model(compiled, device, x, copies):
    model = torch.nn.Conv2d(2, 4, 3, device=device)
    compiled(model)(x)
    del model
    gc.collect()
    assert [each() for each in copies] == [None]


def test_parameters_in_one_buffer(compiled, device, same):
    flat, layer, x = torch.randn(64, device=device), torch.nn.Linear(4, 4), torch.randn(2, 4, device=device)
    layer.weight, layer.bias = torch.nn.Parameter(flat[:16].view(4, 4)), torch.nn.Parameter(flat[16:20])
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


def test_memory_that_pytorch_does_not_own_is_read_in_place(compiled, device, same):
    layer, x = torch.nn.Linear(4, 4, device=device), torch.randn(2, 4, device=device)
    owner = torch.randn(4, 4, device=device)
    layer.weight = torch.nn.Parameter(torch.from_dlpack(owner))
    run = compiled(layer)
    for _ in range(2):
        same(run(x), layer(x))
        owner.add_(1)


def test_live_parameters_have_no_copy(compiled, same, model, x, copies):
    same(compiled(model, {"parameters": "live"})(x), model(x))
    assert copies == []


def test_frozen_parameters_are_read_once(compiled, same, model, x):
    run, expected = compiled(model, {"parameters": "frozen"}), model(x)
    run(x)
    model[3].bias.add_(1)
    same(run(x), expected)


def test_parameters_that_dynamo_keeps_in_its_graph(compiled, same, model, x, copies):
    """It does so while Inductor's freezing is on."""
    with torch._inductor.config.patch(freezing=True):
        run = compiled(model)
        for _ in range(2):
            same(run(x), model(x))
            model[3].bias.add_(1)
    assert len(copies) == 2


def test_the_default_sees_a_write_through_an_earlier_pointer(model, x, device, same):
    alias = torch.from_dlpack(model[3].weight.detach())
    run = torch.compile(model, backend=backend, options={"reference": device == "cpu"})
    before = run(x)
    alias.add_(1)
    assert not torch.allclose(model(x), before)
    same(run(x), model(x))
