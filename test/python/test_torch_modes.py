"""Autograd, tracers and tensor subclasses would miss a run, so a call is refused wherever they would matter."""

import pytest

import weft

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")


@pytest.fixture
def difference(torch):
    """A graph and its inputs. It has been called, so a refusal must get past the shortcuts too."""
    a, b = torch.randn(2, 4)
    with weft.Graph() as graph:
        graph.sub(graph.tensor("a", [4]), graph.tensor("b", [4])).set_output().set_name("y")
    for _ in range(2):
        assert torch.equal(graph(a, b), a - b) and torch.equal(graph({"a": a, "b": b}), a - b)
    return graph, a, b


def test_an_input_that_requires_a_gradient_is_named(torch, difference):
    graph, a, b = difference
    b = b.clone().requires_grad_()
    for arguments in ((a, b), ({"a": a, "b": b},)) * 2:
        with pytest.raises(weft.Error, match='"b" requires a gradient'):
            graph(*arguments)
        for mode in (torch.no_grad, torch.inference_mode):
            with mode():
                assert torch.equal(graph(*arguments), a - b)
    with pytest.raises(weft.Error, match='"y" requires a gradient'):
        graph({"a": a, "b": a, "y": b})


def test_a_forward_mode_gradient_is_named(torch, difference):
    graph, a, b = difference
    forward_ad = torch.autograd.forward_ad
    with forward_ad.dual_level():
        assert torch.equal(graph(a, b), a - b)
        with pytest.raises(weft.Error, match='"b" has a forward-mode gradient'):
            graph(a, forward_ad.make_dual(b, a))


def make_fx(function, **options):
    from torch.fx.experimental import proxy_tensor

    return proxy_tensor.make_fx(function, **options)


def exported(torch, function, *arguments):
    class Module(torch.nn.Module):
        def forward(self, a, b):
            return function(a, b)

    return torch.export.export(Module(), arguments, strict=False)


RECORDERS = {
    "jit.trace": lambda torch, f, a, b: torch.jit.trace(f, (a, b)),
    "make_fx": lambda torch, f, a, b: make_fx(f)(a, b),
    "make_fx before dispatch": lambda torch, f, a, b: make_fx(f, pre_dispatch=True)(a, b),
    "make_fx on fakes": lambda torch, f, a, b: make_fx(f, tracing_mode="fake")(a, b),
    "export": exported,
    "vmap": lambda torch, f, a, b: torch.vmap(f)(a[None], b[None]),
    "grad": lambda torch, f, a, b: torch.func.grad(lambda x: f(x, b).sum())(a),
    "jvp": lambda torch, f, a, b: torch.func.jvp(f, (a, b), (b, a)),
    "functionalize": lambda torch, f, a, b: torch.func.functionalize(f)(a, b),
}


@pytest.mark.parametrize("record", RECORDERS.values(), ids=RECORDERS)
def test_a_recorder_is_refused(torch, difference, record):
    graph, a, b = difference
    with pytest.raises(weft.Error, match=r"cannot be called under .* would miss the run"):
        record(torch, lambda a, b: graph(a, b), a, b)
    assert torch.equal(graph(a, b), a - b)


def test_a_custom_op_can_be_recorded(torch, difference):
    graph, a, b = difference

    @torch.library.custom_op("weft_test::difference", mutates_args=())
    def op(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
        return graph(a, b)

    op.register_fake(lambda a, _: torch.empty_like(a))

    def function(a, b):
        return op(a, b)

    for recorded in (torch.jit.trace(function, (a, b)), make_fx(function)(a, b), exported(torch, op, a, b).module()):
        assert torch.equal(recorded(b, a), b - a)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_torch_compile_runs_a_call_between_its_graphs(torch, difference):
    graph, a, b = difference
    compiled = torch.compile(lambda a, b: graph(a * 2, b) + 1, backend="aot_eager")
    for x, y in ((a, b), (b, a), (a + b, a)):
        assert torch.equal(compiled(x, y), x * 2 - y + 1)


def test_a_tensor_whose_values_are_not_in_its_memory(torch, difference):
    graph, a, b = difference

    class Doubled(torch.Tensor):
        @classmethod
        def __torch_dispatch__(cls, function, types, args=(), kwargs=None):
            raise NotImplementedError

    for tensor in (torch.Tensor._make_subclass(Doubled, b), torch._efficientzerotensor(4)):
        with pytest.raises(weft.Error, match=r"argument 1 cannot be used|null"):
            graph(a, tensor)


def test_swapped_templates_do_not_take_a_shortcut(torch):
    a, b, c, d = (torch.randn(4) for _ in range(4))
    with weft.Graph() as graph:
        graph.sub(a, b).set_output()
    for x, y in ((a, b), (c, d)) * 2:
        assert torch.equal(graph(x, y), x - y)
    with pytest.raises(weft.Error, match="is the template of"):
        graph(b, a)
