"""`copy`, `deepcopy` and `pickle`."""

import copy
import pickle
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import weft
from weft._build import CUDA_MAJOR


def pickled(value):
    return pickle.loads(pickle.dumps(value))


each_way = pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, pickled])


@pytest.fixture
def layer(random):
    """A graph that has been called, its input and its constant."""
    x, w = random(5, 3), random(3, 4)
    with weft.Graph() as graph:
        y = graph.matmul(graph.tensor_like(x, "x"), graph.constant(w))
        graph.reshape(y, [y.shape[0] * 4]).set_output().set_name("y")
    graph(x)
    return graph, x, w


@each_way
@pytest.mark.parametrize("is_loaded", [False, True])
def test_a_graph_and_its_copy_change_on_their_own(layer, duplicate, is_loaded):
    graph, x, w = layer
    arguments = (x, w) if is_loaded else (x,)
    graph = weft.graph_from_json(graph.to_json()) if is_loaded else graph
    other = duplicate(graph)
    assert str(other) == str(graph)
    other.mul(other.find("y").set_output(False), other.constant(np.float32(-1))).set_output()
    assert_allclose(graph(*arguments), (x @ w).ravel(), rtol=1e-5)
    assert_allclose(other(*arguments), -(x @ w).ravel(), rtol=1e-5)
    with pytest.raises(weft.Error, match="another graph"):
        other({graph.find("x"): x})


@each_way
def test_a_copy_runs_at_other_sizes(layer, duplicate):
    graph, x, w = layer
    assert_allclose(duplicate(graph)(x[:2]), (x[:2] @ w).ravel(), rtol=1e-5)


@each_way
def test_an_unfinished_graph_with_a_range_and_a_score_function(random, duplicate):
    graph, x = weft.Graph(io_data_type=np.float64), random(1, 1, 3, 4, dtype=np.float64)
    q = graph.tensor("q", [1, 1, graph.range("length", 1, 8), 4])
    graph.sdpa(q, q, q, mask_mod=lambda _b, _h, query, key: query == key)[0].set_name("o")
    other = duplicate(graph)
    other.find("o").set_output()
    assert (other.ranges, graph.outputs) == (graph.ranges, [])
    assert_allclose(other(x), x)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, pickled])
def test_tensors_and_dims_go_with_their_graph(layer, duplicate):
    graph, x, w = layer
    other, tensor, rows = duplicate((graph, graph.find("x"), graph.find("x").shape[0]))
    other.mul(tensor, rows).set_output()
    assert_allclose(other({tensor: x[:2]})[1], 2 * x[:2])
    assert_allclose(graph(x), (x @ w).ravel(), rtol=1e-5)


def test_a_module_that_holds_a_graph(torch):
    module, x = torch.nn.Module(), torch.randn(3)
    with weft.Graph() as module.graph:
        module.graph.add(x, module.graph.constant(torch.ones(3))).set_output()
    module.graph(x)
    for other in (copy.deepcopy(module), pickled(module)):
        assert torch.equal(other.graph(x), x + 1)


@each_way
def test_the_small_objects(layer, duplicate, tmp_path):
    graph, x, _ = layer
    for cache in (weft.Cache(tmp_path), weft.Cache.none(), weft.Cache.shared()):
        assert duplicate(cache).directory == cache.directory
    handle = weft.create_handle()
    other = duplicate(handle)
    weft.destroy_handle(handle)
    assert_allclose(graph(x, handle=other), graph(x))
    for value in (
        weft.data_type.HALF,
        weft.CudnnOptions(excluded_engines=[1]),
        weft.create_pointwise_descriptor("exp"),
    ):
        assert duplicate(value) == value
    assert duplicate(weft.Error("lost", "io")).code == "io"


@each_way
@pytest.mark.skipif(not CUDA_MAJOR, reason="built without CUDA")
def test_a_saved_plan(duplicate):
    saved = weft.load_plan(Path(__file__).parents[1] / "data/plan_v1.json")
    assert str(duplicate(duplicate(saved))) == str(saved)


@each_way
@pytest.mark.gpu
def test_a_plan(random, duplicate, launches):
    x, w = random(3, 16), random(4, 16)
    with weft.Graph() as graph:
        graph.linear(graph.tensor("x", [graph.range("rows", 1, 8), 16]), graph.tensor_like(w, "w")).set_output()
    family = graph.compile(constants={"w": w}, allowed_engines=["generated"], progress=lambda *_: None)
    restored = weft.plan_from_json(family.to_json()).restore(constants={"w": w}, allowed_engines=["generated"])
    for plan in (duplicate(it.specialize({"rows": 3})) for it in (family, restored)):
        assert {step.engine for step in plan.steps} == {"generated"}
        for found in launches(lambda plan=plan: plan(x), x):
            assert_allclose(found, x @ w.T, rtol=1e-4, atol=1e-4)
