"""A step that reads the result of the one before it must wait for that, inside a CUDA graph too."""

import pytest

import weft

pytestmark = pytest.mark.gpu


def check(found, expected):
    assert (found.float() - expected).norm() <= 3e-3 * expected.norm()


@pytest.mark.parametrize(("m", "k", "n"), [(252, 768, 512), (128, 1024, 2816)])
def test_a_gated_matmul(cuda, launches, m, k, n):
    x = cuda.randn(m, k, device="cuda").half()
    a, b = ((cuda.randn(k, n, device="cuda") * k**-0.5).half() for _ in range(2))
    with weft.Graph() as graph:
        graph.mul(graph.sigmoid(graph.matmul(x, a)), graph.matmul(x, b)).set_output()
    for found in launches(lambda: graph(x, a, b), x, count=50):
        check(found, (x.float() @ a.float()).sigmoid() * (x.float() @ b.float()))


def test_a_gated_convolution(cuda, launches):
    x = cuda.randn(4, 56, 56, 48, device="cuda").half().permute(0, 3, 1, 2)
    a, b = ((cuda.randn(64, 1, 1, 48, device="cuda") * 48**-0.5).half().permute(0, 3, 1, 2) for _ in range(2))
    with weft.Graph() as graph:
        graph.mul(graph.sigmoid(graph.conv_fprop(x, a)), graph.conv_fprop(x, b)).set_output()
    for found in launches(lambda: graph(x, a, b), x, count=50):
        gate, value = (cuda.einsum("nchw,kc->nkhw", x.float(), w.float().flatten(1)) for w in (a, b))
        check(found, gate.sigmoid() * value)
