import pytest


@pytest.fixture(autouse=True)
def inference(torch):
    """Each test starts with nothing compiled, and records no gradients."""
    torch._dynamo.reset()
    with torch.no_grad():
        yield


@pytest.fixture
def compiled(torch, device):
    """`torch.compile` with the backend: on the reference for the CPU, and with the defaults for a GPU."""
    from weft.torch import backend

    def compile_with(model, options=(), **keywords):
        return torch.compile(
            model, backend=backend, options={"reference": device == "cpu", **dict(options)}, **keywords
        )

    return compile_with


@pytest.fixture
def same(torch):
    """Asserts that results have the values, the types and the strides of eager PyTorch's."""

    def check(found, expected, tolerance=1e-4):
        found, expected = (torch.utils._pytree.tree_leaves(each) for each in (found, expected))
        assert len(found) == len(expected)
        for ours, theirs in zip(found, expected, strict=True):
            if isinstance(theirs, torch.Tensor):
                torch.testing.assert_close(ours, theirs, rtol=tolerance, atol=tolerance, equal_nan=True)
                assert ours.numel() == 0 or all(
                    size == 1 or a == b for size, a, b in zip(ours.shape, ours.stride(), theirs.stride(), strict=True)
                ), f"the strides are {ours.stride()}, and not {theirs.stride()}"
            elif isinstance(theirs, int | float):
                assert ours == theirs

    return check


@pytest.fixture
def lowered(monkeypatch):
    """The graphs that the backend has made."""
    from weft.torch._variant import Source

    graphs, lower = [], Source.variant_for

    def record(*arguments):
        variant = lower(*arguments)
        graphs.extend(graph for graph, _ in variant.graphs.values())
        return variant

    monkeypatch.setattr(Source, "variant_for", record)
    return graphs


@pytest.fixture(autouse=True)
def exact_f32(torch):
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        yield


@pytest.fixture(params=["recorder", "aot_autograd"])
def tracer(request, monkeypatch):
    if request.param == "aot_autograd":
        monkeypatch.setattr("weft.torch._tracing.recorded", lambda *arguments: None)
