"""A constant has the values that it had when it was given."""

from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import weft

DATA = Path(__file__).parents[1] / "data"


@pytest.mark.parametrize(
    "view",
    [
        lambda w: w,
        lambda w: w.transpose(1, 2, 0),
        lambda w: w[::-1, :, ::2],
        lambda w: np.broadcast_to(w[0], w.shape),  # read-only, though its values can change
        lambda w: w[0, 0, 0, ...],
        lambda w: w[:0],
    ],
)
def test_a_write_to_the_array_changes_nothing(random, view):
    w = random(2, 3, 4)
    expected = -view(w)
    with weft.Graph() as graph:
        graph.neg(graph.constant(view(w), "w")).set_output()
    for _ in range(2):
        w += 1
        assert_array_equal(graph(), expected, strict=True)
    with pytest.raises(ValueError, match="read-only"):
        graph.constants["w"][...] = 0


def test_an_array_that_cannot_change_is_not_copied():
    w, graph = np.frombuffer(bytes(64), np.float32).reshape(4, 4), weft.Graph()
    graph.constant(w, "w")
    assert np.shares_memory(graph.constants["w"], w)


def test_a_write_to_a_tensor_changes_nothing(torch, device, launches):
    w, x = torch.randn(16, 16, device=device, requires_grad=True), torch.randn(8, 16, device=device)
    old = w.detach().double()
    with weft.Graph() as graph:
        weight = graph.constant(w, "w")
        graph.add(graph.linear(x, graph.mul(weight, 3)), graph.matmul(x, weight)).set_output()
    for rows in (8, 3, 8):
        for found in launches(lambda rows=rows: graph(x[:rows]), x):
            expected = x[:rows].double() @ (3 * old.T + old)
            torch.testing.assert_close(found.double(), expected, rtol=1e-4, atol=1e-4)
        w.data.normal_()  # which autograd does not see
        graph.constants["w"].zero_()


@pytest.mark.gpu
def test_a_plan_keeps_the_old_values_at_new_sizes(random, launches):
    x, w = random(8, 16), random(4, 16)
    old = w.copy()
    with weft.Graph() as graph:
        graph.linear(x, graph.tensor_like(w, "w")).set_output()
    plan = graph.compile(constants={"w": w})
    w[...] = 0
    for found in launches(lambda: plan(x[:3]), x):
        np.testing.assert_allclose(found, x[:3] @ old.T, rtol=1e-4, atol=1e-4)


def test_the_constants_that_version_0_1_0_saved():
    """They are those of the ONNX model `y = where(mask, x @ wide + b, fill)`."""
    safetensors = pytest.importorskip("safetensors")
    with safetensors.safe_open(DATA / "constants_v1/model.safetensors", "numpy") as file:
        assert file.metadata() == {"format": "weft.constants", "version": "1"}
        names = file.keys()
        constants = {name: file.get_tensor(name) for name in names}
    assert_array_equal(constants["wide"], np.arange(-3, 3, dtype=np.float32).reshape(3, 2) / 4, strict=True)
    assert_array_equal(constants["b"], np.float32([0.5, -8]), strict=True)
    graph = weft.load_graph(DATA / "constants_v1/graph.json")
    found = graph({"x": np.float32([[1, 2, 3], [4, 5, 6]]), **constants})
    assert_array_equal(found, np.float32([[0, 9], [7, -7]]), strict=True)
