"""A Triton kernel between two matmuls."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import weft

pytestmark = pytest.mark.gpu
triton = pytest.importorskip("triton")
tl = pytest.importorskip("triton.language")


@triton.autotune([triton.Config({"BLOCK": size}) for size in (256, 1024)], key=["count"])
@triton.jit
def swiglu_kernel(gate, up, out, count, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    x = tl.load(gate + at, mask=at < count).to(tl.float32)
    tl.store(out + at, x * tl.sigmoid(x) * tl.load(up + at, mask=at < count), mask=at < count)


class Mlp:
    def __init__(self, torch, capturable=True):
        self.calls, self.lock = 0, threading.Lock()  # Triton's autotuner serves one thread at a time
        self.op = weft.CustomOp("swiglu", infer=lambda gate, up: gate, enqueue=self.enqueue, capturable=capturable)
        self.weights = [(torch.randn(256, 256, device="cuda") / 16).bfloat16() for _ in range(3)]

    def enqueue(self, gate, up, out):
        with self.lock:
            self.calls += 1
            swiglu_kernel[lambda meta: (triton.cdiv(out.numel(), meta["BLOCK"]),)](gate, up, out, out.numel())

    def describe(self, g, x):
        gate, up, down = map(g.constant, self.weights)
        return g.matmul(g.custom(self.op, [g.matmul(x, gate), g.matmul(x, up)]), down)

    def graph(self, x=None):
        """Without `x` the tokens are ranged."""
        with weft.Graph() as g:
            x = g.tensor("x", [g.range("tokens", 1, 128), 256], data_type="bf16") if x is None else x
            self.describe(g, x).set_output()
        return g

    def check(self, found, x):
        gate, up, down = (it.float() for it in self.weights)
        gated = x.float() @ gate
        expected = (gated * gated.sigmoid() * (x.float() @ up)) @ down
        assert (found.float() - expected).norm() <= 2e-2 * expected.norm()


def tokens(torch, count):
    return torch.randn(count, 256, device="cuda").bfloat16()


@pytest.mark.parametrize("capturable", [False, True])
def test_recurring_calls_are_bound_only_if_the_op_is_capturable(cuda, launches, capturable):
    mlp, x = Mlp(cuda, capturable), tokens(cuda, 48)
    graph, y = mlp.graph(x), cuda.empty_like(x)
    for found in launches(lambda: graph({x: x, graph.outputs[0]: y}), x, count=50):
        mlp.check(found, x)
    assert mlp.calls < 50 if capturable else mlp.calls == 50


@pytest.mark.parametrize("capturable", [False, True])
def test_in_pytorchs_cuda_graph(cuda, launches, capturable):
    mlp, x = Mlp(cuda, capturable), tokens(cuda, 48)
    graph = mlp.graph(x)
    graph(x)  # Triton tunes at the first launch, which it cannot do in a capture
    with cuda.cuda.graph(captured := cuda.cuda.CUDAGraph()):
        y = graph(x)
    for found in launches(lambda: captured.replay() or y, x):
        mlp.check(found, x)
    assert mlp.calls == 2


def test_other_sizes_ranges_and_functions(cuda, launches):
    mlp = Mlp(cuda)
    for run in (mlp.graph(tokens(cuda, 48)), mlp.graph(), weft.function(mlp.describe)):
        for count in (48, 5, 128):
            x = tokens(cuda, count)
            for found in launches(lambda run=run, x=x: run(x), x):
                mlp.check(found, x)


def test_threads(cuda):
    mlp, inputs = Mlp(cuda), [tokens(cuda, 48) for _ in range(4)]
    graph = mlp.graph(inputs[0])
    graph(inputs[0])
    cuda.cuda.synchronize()

    def serve(x):
        with cuda.cuda.stream(cuda.cuda.Stream()):
            for _ in range(40):
                mlp.check(graph(x.neg_()), x)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(serve, inputs))
