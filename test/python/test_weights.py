"""One copy of the constants on the GPU: in a `weft.Weights`, or under the plans of one graph or function."""

import gc
import pickle
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose

import weft

close = partial(assert_allclose, rtol=1e-3, atol=1e-3)
on_the_mock = pytest.mark.parametrize("gpu", ["mock"], indirect=True)


def layer(rows, w=None):
    """The weight is a constant if it is given, and else an input."""
    with weft.Graph() as graph:
        x = graph.tensor("x", [graph.range("rows", 1, 64) if rows is None else rows, 32])
        weight = graph.tensor("w", [16, 32]) if w is None else graph.constant(w, "w")
        graph.linear(x, weight).set_output()
    return graph


@on_the_mock
@pytest.mark.parametrize("rows", [4, None])
def test_the_plans_of_a_graph_have_one_copy(gpu, random, rows):
    w = random(16, 32)
    plan = layer(rows, w).compile()
    for x in (random(4, 32), random(5, 32), np.asfortranarray(random(6, 32)), random(4, 32)):
        close(plan(x), x @ w.T)
        assert gpu.count_copies() == 1
    del plan
    assert gpu.count_copies() == 0


@on_the_mock
def test_a_plan_that_stays_alone_has_its_own_copy(gpu, random):
    graph = layer(4, random(16, 32))
    for plan in (graph.compile(), graph.compile()):
        plan(random(4, 32))
        shared, own = plan._native.copies
        assert own.views and not shared.views


@on_the_mock
def test_a_tuned_plan_is_not_compiled_again(gpu, random):
    plan = layer(4, random(16, 32)).compile(effort="tuned")
    for rows in (5, 6, 7, 4):
        plan(random(rows, 32))
    assert (gpu.compiled, gpu.count_copies()) == (["fixed"] * 4, 2)


@on_the_mock
def test_a_function_has_one_copy_of_each_set_of_constants(gpu, random):
    weights = [random(16, 32), random(16, 32)]
    function = weft.function(lambda g, x, index, factor: g.mul(g.linear(x, g.constant(weights[index])), factor))
    for index, w in enumerate(weights):
        for rows, factor in [(4, 1), (4, 2), (5, 2), (6, 2), (4, 1)]:
            x = random(rows, 32)
            close(gpu.call(function, x, index, factor), factor * x @ w.T)
            assert gpu.count_copies() == index + 1


@on_the_mock
@pytest.mark.parametrize("framework", ["numpy", "torch"])
def test_a_view_that_a_function_makes_at_each_size_is_held_once(gpu, random, framework, request):
    w = random(16, 32)
    weight = w if framework == "numpy" else request.getfixturevalue("torch").from_numpy(w)
    function = weft.function(lambda g, x: g.matmul(x, g.constant(weight.T)))
    arrays = [random(rows, 32) for rows in (4, 5, 6, 7)]
    for x in arrays:
        close(gpu.call(function, x), x @ w.T)
    assert (gpu.compiled, gpu.count_copies()) == (["fixed", "ranged", "fixed"], 1)
    assert len({id(it) for x in arrays for it in function.graph(x)._constants.values()}) == 1
    w *= 2
    x = random(8, 32)
    close(gpu.call(function, x), x @ w.T)


def test_constants_with_equal_bytes_are_told_apart_by_type_and_layout():
    square = np.arange(4, dtype=np.float32).reshape(2, 2)
    arrays = [square, square.T, square.view(np.int32), square.reshape(4), np.zeros(0, np.float32), np.ones((), bool)]
    results = weft.function(lambda g: [g.constant(it) for it in arrays])()
    for found, expected in zip(results, arrays, strict=True):
        np.testing.assert_array_equal(found, expected, strict=True)


def test_names_that_mean_other_things_in_other_graphs(gpu, random):
    large, small, other = random(16, 32), random(16), random(16)

    @weft.function
    def function(g, x, bias, **given):
        bias = given["b"] if given else g.constant(small if bias == "small" else other, "b")
        return g.linear(x, g.constant(large, "w"), bias)

    for rows in (4, 5):
        x, b = random(rows, 32), random(16)
        close(gpu.call(function, x, "small"), x @ large.T + small)
        close(gpu.call(function, x, "other"), x @ large.T + other)
        close(gpu.call(function, x, None, b=b), x @ large.T + b)


def test_a_constant_that_is_empty_at_some_sizes(gpu, random):
    w = random(16, 32)

    @weft.function
    def function(g, x):
        extra = g.constant(np.ones((x.shape[0] % 2, 16), np.float32), "extra")
        return g.concat([g.linear(x, g.constant(w, "w")), extra], 0)

    for rows in (3, 5, 4):
        x = random(rows, 32)
        close(gpu.call(function, x), np.concatenate([x @ w.T, np.ones((rows % 2, 16))]))


def test_a_constant_comes_back_as_it_was_given(torch, device):
    w, graph = torch.randn(2, 3, 4, 5, device=device).contiguous(memory_format=torch.channels_last), weft.Graph()
    graph.neg(graph.constant(w, "w")).set_output()
    for each in (graph, pickle.loads(pickle.dumps(graph))):
        for found, expected in ((each.constants["w"], w), (each(), -w)):
            torch.testing.assert_close(found, expected, rtol=0, atol=0, check_stride=True)


def test_plans_read_the_weights_by_name(gpu, random):
    w, weights = random(16, 32), weft.Weights()
    weights.set("w", w)
    weights.set("unused", random(3))
    assert (weights.names, "w" in weights, "x" in weights) == (["unused", "w"], True, False)
    for plan in (layer(4).compile(constants=weights), layer(None).compile(constants=weights)):
        for x in (random(4, 32), random(5, 32), np.asfortranarray(random(6, 32))):
            close(plan(x), x @ w.T)
    with pytest.raises(weft.Error, match='"w" is a constant'):
        plan({"x": x, "w": w})
    with pytest.raises(weft.Error, match="cannot be copied or pickled"):
        pickle.dumps(plan)


def test_a_weight_that_is_set_later_does_not_replace_an_argument(gpu, random):
    weights = weft.Weights()
    plan, w = layer(4).compile(constants=weights), random(16, 32)
    weights.set("w", 0 * w)
    x = random(4, 32)
    close(plan(x, w), x @ w.T)
    with pytest.raises(weft.Error, match='"w" was set after the plan was compiled'):
        plan(random(5, 32), w)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda weights: weights.set(3, np.ones(2)), "the name of a weight must be a string"),
        (lambda weights: weights.update("w", [1.0]), 'the weight "w" must be an array'),
        (lambda weights: weights.load("model.safetensors", rename="w"), "rename must be a function"),
        (lambda weights: weft.Weights(cache="here"), "Weights: cache must be of type Cache"),
        (lambda weights: layer(4).compile(constants=[weights]), "constants must be a Mapping or a weft.Weights"),
    ],
)
def test_arguments_of_the_wrong_kind(gpu, call, message):
    with pytest.raises(weft.Error, match=message):
        call(weft.Weights())


@pytest.mark.skipif(weft.has_gpu(), reason="there is a GPU")
def test_without_a_gpu():
    with pytest.raises(weft.Error, match=r"driver|GPU|CUDA"):
        weft.Weights()


@pytest.mark.gpu
def test_an_update_reaches_every_plan_and_cuda_graph(cuda, launches):
    w, x = cuda.randn(16, 32, device="cuda"), cuda.randn(9, 32, device="cuda")
    weights = weft.Weights()
    weights.set("w", w)
    fixed, ranged = layer(4).compile(constants=weights), layer(None).compile(constants=weights)
    captured = cuda.cuda.CUDAGraph()
    with cuda.cuda.graph(captured):
        result = ranged(x)
    runs = [partial(fixed, x[:4]), partial(fixed, x[:7]), partial(ranged, x[:5]), lambda: captured.replay() or result]
    for convert in (lambda it: it, lambda it: it.T.contiguous().T, lambda it: it.cpu().numpy()):
        weights.update("w", convert(w.normal_()))
        for run in runs:
            for found in launches(run, x, count=10):
                close(found.cpu(), (x[: len(found)].double() @ w.double().T).cpu())
    with pytest.raises(weft.Error, match=r"it is f32\[16,32\]"):
        weights.update("w", w[:3])


@pytest.mark.gpu
def test_an_update_is_ordered_on_the_current_stream(cuda):
    old, x = cuda.randn(16, 32, device="cuda"), cuda.randn(4, 32, device="cuda")
    weights, new, stream = weft.Weights(), cuda.zeros_like(old), cuda.cuda.Stream()
    weights.set("w", old)
    plan = layer(4).compile(constants=weights)
    with cuda.cuda.stream(stream):
        for _ in range(2):  # the first loads kernels and allocates, which may wait
            weights.update("w", old)
            cuda.cuda.synchronize()
            cuda.cuda._sleep(1_000_000_000)
            before = plan(x)
            weights.update("w", new.copy_(-old))
            after, is_done = plan(x), stream.query()
    stream.synchronize()
    assert not is_done
    close(before.cpu(), (x.double() @ old.double().T).cpu())
    close(after.cpu(), -before.cpu())


@pytest.mark.gpu
def test_loading_a_checkpoint(random, tmp_path):
    w, x = random(16, 32, dtype=np.float16), random(4, 32)
    tensors = {"layer.w": w, "skipped": np.zeros(3, np.uint8)}
    pytest.importorskip("safetensors.numpy").save_file(tensors, tmp_path / "model.safetensors")
    weights = weft.Weights(frozen=True)
    weights.load(tmp_path, data_type=np.float32, rename={"layer.w": "w"}.get)
    assert weights.names == ["w"] and weights.size_in_bytes >= 4 * w.size
    close(layer(4).compile(constants=weights)(x), x @ w.T)
    for call, message in (
        (lambda: weights.update("w", w.astype(np.float32)), "frozen"),
        (lambda: weights.set("w", w), "set already"),
        (lambda: weights.load(tmp_path), "no type U8"),
        (lambda: weights.load(tmp_path / "absent"), "absent"),
    ):
        with pytest.raises(weft.Error, match=message):
            call()


@pytest.mark.gpu
@pytest.mark.parametrize("is_ranged", [False, True])
def test_the_device_memory_of_constants(cuda, is_ranged):
    blocks = {}

    def allocate(size):
        cuda.cuda.synchronize()
        block = cuda.empty(size, dtype=cuda.uint8, device="cuda")
        blocks[block.data_ptr()] = block
        return block.data_ptr()

    w, x = cuda.randn(2048, 2048, device="cuda") / 45, cuda.randn(64, 2048, device="cuda")
    before = cuda.cuda.memory_allocated()
    with weft.Graph() as graph:
        rows = graph.range("rows", 1, 64) if is_ranged else 8
        graph.linear(graph.tensor("x", [rows, 2048]), graph.constant(w)).set_output()
    assert cuda.cuda.memory_allocated() <= before
    plan = graph.compile(allocator=weft.Allocator(allocate, lambda address, size: blocks.pop(address)))
    for each in (x[:8], x[:9], x[:33], x.T.contiguous().T, x[:8]):
        close(plan(each).cpu(), (each.double() @ w.double().T).cpu())
        assert w.nbytes <= sum(it.nbytes for it in blocks.values()) <= 1.05 * w.nbytes
    del plan
    assert not blocks


@pytest.mark.gpu
@pytest.mark.parametrize("rows", [4, None])
def test_plans_may_be_freed_during_a_capture(cuda, launches, rows):
    w, x = cuda.randn(16, 32, device="cuda"), cuda.randn(4, 32, device="cuda")
    plan, captured = layer(rows, w).compile(), cuda.cuda.CUDAGraph()
    (plan if rows else plan.specialize({"rows": 4}))(x)
    with cuda.cuda.graph(captured):
        doubled = 2 * x
        del plan
        gc.collect()
    for found in launches(lambda: captured.replay() or doubled, x, count=2):
        close(found.cpu(), 2 * x.double().cpu())


@pytest.mark.gpu
def test_a_second_size_may_first_come_during_a_capture(cuda, launches):
    w, x = cuda.randn(16, 32, device="cuda"), cuda.randn(9, 32, device="cuda")
    graph, captured = layer(4, w), cuda.cuda.CUDAGraph()
    graph(x[:4])
    with cuda.cuda.graph(captured):
        results = graph(x), graph(x[:4])
    for pair in launches(lambda: captured.replay() or results, x, count=3):
        for found in pair:
            close(found.cpu(), (x[: len(found)].double() @ w.double().T).cpu())
