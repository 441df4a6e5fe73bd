"""PyTorch tensors, on the reference and on the GPU. The expected values are PyTorch's own, in f64 on the host."""

import gc
import threading
import weakref
from functools import partial

import pytest

import weft


def check(torch, found, expected, tolerance=1e-5):
    torch.testing.assert_close(found.double().cpu(), expected.double().cpu(), rtol=tolerance, atol=tolerance)


def exact(tensor):
    return tensor.detach().double().cpu()


def test_the_readme_example(torch, device, launches):
    x = torch.randn(2, 16, 8, 8, dtype=torch.half, device=device).to(memory_format=torch.channels_last)
    w = torch.randn(32, 16, 3, 3, dtype=torch.half, device=device).to(memory_format=torch.channels_last)
    handle = weft.create_handle()
    with weft.Graph(io_data_type=weft.data_type.HALF, compute_data_type=weft.data_type.FLOAT) as graph:
        y = graph.relu(graph.conv_fprop(x, w, padding=[1, 1], name="conv1"))
        y.set_output(True).set_name("y")

    larger = torch.cat([x, -x, x])
    for image, arguments in ((x, (x, w)), (x, (w, x)), (x, ({"conv1::weight": w, x: x},)), (larger, (larger, w))):
        for result in launches(partial(graph, *arguments, handle=handle), image, w):
            assert (type(result), result.dtype, result.device) == (torch.Tensor, torch.half, x.device)
            assert result.is_contiguous(memory_format=torch.channels_last)
            check(torch, result, torch.conv2d(exact(image), exact(w), padding=1).relu(), 1e-2)
    weft.destroy_handle(handle)


@pytest.mark.parametrize("name", ["half", "bfloat16", "double", "int64", "bool", "float8_e4m3fn", "int8", "uint8"])
def test_types_come_back_as_they_went_in(torch, device, launches, name):
    x = torch.arange(6, device=device).reshape(2, 3).to(getattr(torch, name))
    with weft.Graph() as graph:
        graph.transpose(x, [1, 0]).set_output()
    bits = x.view(torch.int8) if x.itemsize == 1 else x  # PyTorch cannot index fp8 everywhere
    for result in launches(partial(graph, x), bits):
        assert result.dtype == x.dtype
        check(torch, result, x.T, 0)


def test_other_layouts_are_planned_for_in_any_order(torch, device, launches):
    base = torch.randn(9, 17, device=device)
    layouts = [base[:8, :8].contiguous(), base[:8, :8], base.flatten()[1:65].view(8, 8), base[:8, :5].T]
    layouts += [base[0, :8].expand(8, 8), base[:0, :8]]
    with weft.Graph() as graph:
        graph.exp(layouts[0]).set_output()
    for x in layouts + layouts[::-1]:
        for found in launches(partial(graph, x), base, layouts[0]):
            check(torch, found, exact(x).exp())


def test_parameters_under_no_grad(torch, device, launches):
    layer = torch.nn.Linear(16, 8, device=device)
    x = torch.randn(4, 16, device=device, requires_grad=True) * 2
    with weft.Graph() as graph:
        graph.linear(x, layer.weight, layer.bias).set_output()
    for result in launches(torch.no_grad()(lambda: graph(x, layer.weight, layer.bias)), x, layer.weight):
        assert not result.requires_grad
        check(torch, result, exact(x) @ exact(layer.weight).T + exact(layer.bias))


def test_repeated_calls_see_new_values(torch, device, launches):
    """The addresses recur, so on the GPU the later calls launch a bound plan."""
    x, w = torch.randn(32, 32, device=device) / 5, torch.randn(32, 32, device=device)
    with weft.Graph() as graph:
        graph.matmul(graph.softmax(graph.matmul(x, w)), w).set_output()
    for found in launches(partial(graph, x, w), x, w, count=40):
        check(torch, found, (exact(x) @ exact(w)).softmax(-1) @ exact(w), 1e-4)


def test_a_host_scalar_is_read_on_every_call(torch, device, launches):
    x, factor = torch.randn(64, device=device), torch.zeros(())
    with weft.Graph() as graph:
        graph.mul(x, factor).set_output()
    for step, found in enumerate(launches(lambda: graph(x, factor.add_(1)), x), 1):
        check(torch, found, exact(x) * step)
    for number in (0.5, torch.tensor(3.0, device=device)):
        for found in launches(partial(graph, x, number), x):
            check(torch, found, exact(x) * float(number))


def test_updates_change_the_callers_tensor(torch, device, launches):
    total, x = torch.zeros(8, device=device), torch.arange(8.0, device=device)
    with weft.Graph() as graph:
        graph.accumulate(total, x)
    expected = exact(total)
    for results in launches(partial(graph, total, x), x):
        assert results == ()
        expected = expected + exact(x)
        check(torch, total, expected, 0)


def test_a_dict_may_give_an_output(torch, device, launches):
    x, buffer = torch.randn(4, 4, device=device), torch.zeros(4, 9, device=device)
    with weft.Graph() as graph:
        y = graph.neg(x).set_output()
    out = buffer[:, 1::2]
    for found in launches(partial(graph, {x: x, y: out}), x):
        assert found is out
        check(torch, buffer[:, 1::2], -x, 0)
    assert not buffer[:, ::2].any()


def test_repeated_calls_tell_keys_and_sizes_apart(torch, device, launches):
    a, b = torch.randn(2, 8, device=device)
    with weft.Graph() as graph:
        difference = graph.sub(graph.tensor("a", [8]), graph.tensor("b", [8]))
        graph.slice(difference, 0, 0, graph.range("n", 1, 8)).set_output()
    for n in (3, 5, 3, 5):
        for arguments, sign in (((a, b), 1), (({"a": a, "b": b},), 1), (({"b": a, "a": b},), -1)):
            for found in launches(partial(graph, *arguments, sizes={"n": n}), a, b):
                check(torch, found, sign * (a - b)[:n])


def test_a_tensor_whose_sign_is_a_flag(torch, device, launches):
    z = torch.randn(8, dtype=torch.cfloat, device=device)
    with weft.Graph() as graph:
        graph.exp(z.imag).set_output()
    for x in (z.imag, z.conj().imag) * 2:
        for found in launches(partial(graph, x), z):
            check(torch, found, exact(x).exp())


def test_attention_and_its_gradients(torch, device, launches):
    q, k, v, d_o = (torch.randn(1, 2, 128, 64, dtype=torch.bfloat16, device=device) for _ in range(4))
    with weft.Graph() as forward:
        o, stats = forward.sdpa(q, k, v, attn_scale=0.1, use_causal_mask=True, generate_stats=True)
        o.set_output(True)
        stats.set_output(True)
    o, stats = forward(q, k, v)
    with weft.Graph() as backward:
        for gradient in backward.sdpa_backward(q, k, v, o, d_o, stats, 0.1, use_causal_mask=True):
            gradient.set_output(True)

    def both_passes():
        o, stats = forward(q, k, v)
        return o, stats, *backward(q, k, v, o, d_o, stats)

    for o, _, *gradients in launches(both_passes, q, k, v, d_o):
        leaves = [exact(tensor).requires_grad_() for tensor in (q, k, v)]
        expected = torch.nn.functional.scaled_dot_product_attention(*leaves, is_causal=True, scale=0.1)
        check(torch, o, expected.detach(), 2e-2)
        for found, gradient in zip(gradients, torch.autograd.grad(expected, leaves, exact(d_o)), strict=True):
            check(torch, found, gradient, 5e-2)


def test_constants_and_ranges(torch, device, launches):
    w = torch.randn(16, 16, device=device)
    with weft.Graph() as graph:
        x = graph.tensor("x", [graph.range("batch", 1, 8), 16])
        graph.linear(x, graph.mul(graph.constant(w), 2)).set_output()
    for x in (torch.randn(3, 16, device=device), torch.randn(16, 5, device=device).T):
        for found in launches(partial(graph, x), x):
            check(torch, found, exact(x) @ exact(w).T * 2, 1e-4)


def test_threads_share_a_graph(torch, device, launches):
    w = torch.randn(32, 32, device=device)
    with weft.Graph() as graph:
        graph.matmul(graph.softmax(graph.matmul(graph.tensor("x", [8, 32]), w)), w).set_output()
    inputs = [torch.randn(8, 32, device=device) / 4 for _ in range(4)]
    results = [[] for _ in inputs]
    if device == "cuda":
        torch.cuda.synchronize()

    def work(index):
        # On the GPU, two threads share the default stream and two have their own.
        stream = torch.cuda.Stream() if device == "cuda" and index >= 2 else None
        if stream is not None:
            torch.cuda.set_stream(stream)
        x = inputs[index]
        for found in launches(partial(graph, x, w), x, count=50):
            results[index].append((exact(x), exact(found)))

    threads = [threading.Thread(target=work, args=(index,)) for index in range(len(inputs))]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    for runs in results:
        assert len(runs) == 50
        for x, found in runs:
            check(torch, found, (x @ exact(w)).softmax(-1) @ exact(w), 1e-4)


def test_a_graph_keeps_no_template_argument_or_result(torch, device):
    x = torch.randn(8, device=device)
    with weft.Graph() as graph:
        graph.relu(x).set_output()
    references = [weakref.ref(x), weakref.ref(graph(x)), weakref.ref(graph(x))]
    del x
    gc.collect()
    assert [reference() for reference in references] == [None] * 3


def test_tensors_that_weft_cannot_read(torch):
    with weft.Graph() as graph:
        graph.relu(torch.zeros(2, 2)).set_output()
    graph(torch.zeros(2, 2))
    for x in (torch.zeros(2, 2, dtype=torch.int16), torch.zeros(2, 2).to_sparse(), torch.zeros(2, 2, device="meta")):
        with pytest.raises(weft.Error, match="argument 0 cannot be used"):
            graph(x)


def test_without_the_exchange_api(torch, device, launches):
    """As with older releases of PyTorch."""

    class Plain(torch.Tensor):
        __dlpack_c_exchange_api__ = None

    x = torch.randn(4, 6, device=device, requires_grad=True).T
    with weft.Graph() as graph:
        graph.exp(x.as_subclass(Plain)).set_output()
    for found in launches(torch.no_grad()(lambda: graph(x.as_subclass(Plain))), x):
        check(torch, found, exact(x).exp())


def test_a_constant_outlives_the_conversion_of_its_module(torch, device, launches):
    layer, x = torch.nn.Linear(256, 256, bias=False, device=device), torch.randn(2, 256, device=device)
    weight = exact(layer.weight)
    with weft.Graph() as graph:
        graph.linear(x, graph.constant(layer.weight)).set_output()
    check(torch, graph(x), exact(x) @ weight.T, 1e-4)
    layer.half()
    reusers = [torch.full((256, 256), 1e9, device=device) for _ in range(5)]
    for found in launches(partial(graph, x[:1]), x):
        check(torch, found, exact(x[:1]) @ weight.T, 1e-4)
    del reusers


@pytest.mark.parametrize("is_update", [False, True])
def test_autograd_learns_of_every_write(torch, device, is_update):
    x, target = torch.ones(3, device=device), torch.ones(3, device=device)
    with weft.Graph() as graph:
        y = graph.accumulate(target, x) if is_update else graph.relu(x).set_output()
    for _ in range(2):  # The second call takes a shortcut.
        loss = (torch.ones_like(x, requires_grad=True) * target).sum()
        graph(target, x) if is_update else graph({x: x, y: target})
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            loss.backward()


def test_the_floor_of_a_whole_quotient_is_exact(torch, device, launches):
    divisors = torch.arange(1, 257, dtype=torch.half, device=device)
    multiples = 2 * divisors
    with weft.Graph() as graph:
        graph.floor(graph.div(multiples, divisors)).set_output()
    for found in launches(lambda: graph(multiples.copy_(2 * divisors), divisors), divisors):
        assert found.tolist() == [2] * 256
