"""Calls from PyTorch beside its streams and CUDA graphs."""

import gc
from functools import partial

import pytest

import weft

pytestmark = pytest.mark.gpu

# About 50 ms of `torch.cuda._sleep`.
CYCLES = 100_000_000


def two_steps(x, w):
    """A graph that needs a workspace, and owns its weights."""
    with weft.Graph() as graph:
        weight = graph.constant(w)
        graph.matmul(graph.softmax(graph.matmul(x, weight)), weight).set_output()
    return graph


def check(torch, found, x, w):
    x, w = x.double().cpu(), w.double().cpu()
    torch.testing.assert_close(found.double().cpu(), (x @ w).softmax(-1) @ w, rtol=1e-4, atol=1e-4)


@pytest.fixture
def operands(cuda):
    return cuda.randn(32, 64, device="cuda") / 4, cuda.randn(64, 64, device="cuda")


@pytest.mark.parametrize("earlier_calls", [3, 30])
def test_a_call_runs_on_the_current_stream_and_does_not_wait(cuda, operands, launches, earlier_calls):
    x, w = operands
    graph = two_steps(x, w)
    later = cuda.randn_like(x) / 4
    stream = cuda.cuda.Stream()
    cuda.cuda.synchronize()
    with cuda.cuda.stream(stream):
        for found in launches(lambda: graph(x), x, count=earlier_calls):
            check(cuda, found, x, w)
        cuda.cuda._sleep(10 * CYCLES)
        x.copy_(later)
        result = graph(x)
        assert not stream.query()
    stream.synchronize()
    check(cuda, result, later, w)


@pytest.mark.parametrize("earlier_calls", [0, 1, 30])
def test_inside_a_cuda_graph(cuda, operands, launches, earlier_calls):
    x, w = operands
    graph = two_steps(x, w)
    for _ in range(earlier_calls):
        graph(x)
    captured = cuda.cuda.CUDAGraph()
    with cuda.cuda.graph(captured):
        for _ in range(12):
            result = graph(x)
    for found in launches(lambda: captured.replay() or result, x):
        check(cuda, found, x, w)


def test_a_constant_cannot_be_given_during_a_capture(cuda, operands):
    with cuda.cuda.graph(cuda.cuda.CUDAGraph()), pytest.raises(weft.Error, match="being captured"):
        two_steps(*operands)


def test_a_cuda_graph_keeps_its_plan(cuda, operands, launches):
    x, w = operands
    blocks = {}

    def allocate(size):
        block = cuda.empty(size, dtype=cuda.uint8, device="cuda")
        blocks[block.data_ptr()] = block
        return block.data_ptr()

    plan = two_steps(x, w).compile(allocator=weft.Allocator(allocate, lambda address, size: blocks.pop(address)))
    plan(x)
    captured = cuda.cuda.CUDAGraph()
    with cuda.cuda.graph(captured):
        result = plan(x)
    del plan
    gc.collect()
    two_steps(x, w).compile()  # which frees the plans that no CUDA graph holds
    assert blocks
    for found in launches(lambda graph=captured: graph.replay() or result, x):
        check(cuda, found, x, w)

    del captured
    for _ in range(20):  # CUDA reports the end of a graph from another thread
        cuda.cuda._sleep(CYCLES // 10)
        cuda.cuda.synchronize()
        two_steps(x, w).compile()
        if not blocks:
            break
    assert not blocks


def test_a_graph_may_be_dropped_while_it_runs(cuda, operands, launches):
    x, w = operands
    stream = cuda.cuda.Stream()
    finished = []
    block_of = {}

    def allocate(size):
        block = cuda.empty(size, dtype=cuda.uint8, device="cuda")
        block_of[block.data_ptr()] = block
        return block.data_ptr()

    plan = two_steps(x, w).compile(allocator=weft.Allocator(allocate, lambda *_: finished.append(stream.query())))
    cuda.cuda.synchronize()
    with cuda.cuda.stream(stream):
        for found in launches(partial(plan, x), x, count=3):
            check(cuda, found, x, w)
        cuda.cuda._sleep(CYCLES)
        result = plan(x)
    finished.clear()
    del plan
    assert finished and all(finished)
    check(cuda, result, x, w)


def test_a_call_releases_the_gil(operands, releases_the_gil):
    x, _ = operands
    with weft.Graph() as graph:
        graph.accumulate(x, 1.0)  # with no output, for whose allocation PyTorch would release it
    assert releases_the_gil(lambda: graph(x), calls=5000)


def test_tensors_on_the_host_and_on_the_gpu_do_not_mix(operands):
    x, w = operands
    with weft.Graph() as graph:
        graph.matmul(graph.tensor_like(x, "x"), graph.tensor_like(w, "w")).set_output()
    with pytest.raises(weft.Error, match='"x" is of PyTorch on GPU 0, but "w" is of PyTorch on the host'):
        graph(x, w.cpu())
