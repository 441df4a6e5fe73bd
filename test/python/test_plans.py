"""Plans and their options. They run on NumPy arrays, and the reference gives the expected values."""

import json
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import weft
from weft._build import CUDA_MAJOR

gpu = pytest.mark.gpu
with_cuda = pytest.mark.skipif(not CUDA_MAJOR, reason="built without CUDA")

DATA = Path(__file__).parents[1] / "data"


@pytest.fixture
def layer(random):
    """A graph, and arrays for its inputs."""
    x, w = random(8, 64, dtype=np.float16), random(32, 64, dtype=np.float16) / 8
    with weft.Graph() as graph:
        y = graph.linear(graph.tensor_like(x, "x"), graph.tensor_like(w, "w"), name="layer")
        graph.softmax(y, name="softmax").set_output()
    return graph, x, w


@pytest.fixture
def check(launches):
    """Compares two functions of some arrays."""

    def compare(plan, reference, *inputs):
        for found in launches(plan, *inputs):
            expected = reference()
            assert (type(found), found.dtype) == (np.ndarray, expected.dtype)
            np.testing.assert_allclose(found, expected, rtol=1e-2, atol=1e-3)

    return compare


@gpu
def test_host_arrays_run_on_the_gpu(layer, random, check):
    graph, x, w = layer
    plan = graph.compile()
    unaligned = random(8 * 64 + 1, dtype=np.float16)[1:].reshape(8, 64)
    for each in (x, x[:3], x[::-1], unaligned, x[:0], x):
        check(partial(plan, each, w), partial(graph, each, w), x, unaligned, w)


@gpu
def test_updates_of_interleaved_host_arrays(random, launches):
    both, x = random(4, 2, 8), random(4, 8)
    first, second = both[:, 0], both[:, 1]
    total = first.copy()
    with weft.Graph() as graph:
        graph.accumulate(first, x)
        graph.assign(second, x)
    for _ in launches(partial(graph.compile(), first, x, second), x):
        total += x
        np.testing.assert_array_equal(both, np.stack([total, x], axis=1))


@gpu
def test_constants_are_copied_and_left_out_of_calls(layer, check):
    graph, x, w = layer
    given = np.asfortranarray(w)
    plan = graph.compile(constants={"layer::weight": given})
    given[...] = 0
    check(partial(plan, x), partial(graph, x, w), x)
    assert plan.memory.constants >= w.nbytes

    with weft.Graph() as only_constants:
        only_constants.neg(only_constants.constant(w)).set_output()
    check(only_constants.compile(), lambda: -w)


@gpu
def test_a_plan_reports_its_steps(layer):
    graph, x, w = layer
    plan = graph.compile()
    assert {op for step in plan.steps for op in step.ops} == {"layer", "softmax"}
    assert all(step.engine in str(plan) and step.candidates for step in plan.steps)
    assert plan.workspace_size == plan.memory.workspace >= plan.memory.intermediates > 0
    assert plan.to_dot().startswith("digraph")
    assert all(step.microseconds is None for step in graph.compile(time_budget=0).steps)
    assert all(step.microseconds > 0 for step in plan.profile(x, w).steps)


@gpu
def test_profiling_tensors_on_the_gpu(layer, cuda):
    graph, x, w = layer
    timed = graph.compile().profile(cuda.tensor(x).cuda(), cuda.tensor(w).cuda())
    assert all(step.microseconds > 0 for step in timed.steps)


@gpu
def test_tuning_reports_progress_and_fills_the_cache(layer, tmp_path, check):
    graph, x, w = layer
    cache, reports = weft.Cache(tmp_path), []
    plan = graph.compile(effort="tuned", time_budget=5, cache=cache, progress=lambda *report: reports.append(report))
    check(partial(plan, x, w), partial(graph, x, w), x, w)
    assert reports and all(done <= total for done, total in reports)
    assert any(each.microseconds for step in plan.steps for each in step.candidates)
    assert cache.entries() and all(Path(entry.path).is_relative_to(tmp_path) for entry in cache.entries())
    hits = cache.statistics().hits
    graph.compile(effort="tuned", time_budget=5, cache=cache)
    assert cache.statistics().hits > hits


@gpu
def test_an_exception_in_a_callback_reaches_the_caller(layer):
    def interrupt(done, total):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        layer[0].compile(effort="tuned", cache=weft.Cache.none(), progress=interrupt)


@gpu
def test_options_steer_the_planner(layer, check):
    graph, x, w = layer
    for options in ({"allowed_engines": ["generated"]}, {"excluded_engines": ("cudnn", "cublaslt")}):
        assert {step.engine for step in graph.compile(deterministic=True, **options).steps} == {"generated"}
    rival = graph.compile().steps[0].candidates[-1]
    forced = graph.compile(forced=[rival])
    assert (forced.steps[0].engine, forced.steps[0].variant) == (rival.engine, rival.variant)
    check(partial(forced, x[:3], w), partial(graph, x[:3], w), x, w)
    cudnn = weft.CudnnOptions(heuristic_modes=["b"], excluded_notes=["tensor_core"], excluded_engines=[0])
    check(partial(graph.compile(cudnn=cudnn), x, w), partial(graph, x, w), x, w)
    with pytest.raises(weft.Error, match="workspace"):
        graph.compile(workspace_limit=0)


@gpu
def test_query_support(layer):
    graph = layer[0]
    assert graph.query_support("layer").engine in ("cublaslt", "cudnn", "generated")
    assert not graph.query_support("absent")
    assert 'no op is named "absent"' in graph.query_support("absent").reason


@gpu
def test_a_saved_plan(layer, tmp_path, check):
    graph, x, w = layer
    plan = graph.compile(constants={"w": w})
    plan.save(tmp_path / "layer.plan")
    for saved in (weft.load_plan(tmp_path / "layer.plan"), weft.plan_from_json(plan.to_json())):
        assert (saved.constants, saved.differences()) == (("w",), [])
        restored = saved.restore(constants={saved.graph().find("w"): -w})
        assert [step.variant for step in restored.steps] == [step.variant for step in plan.steps]
        check(partial(restored, x), partial(graph, x, -w), x)


@gpu
def test_a_plan_that_compiles_each_size_apart(random, check):
    with weft.Graph() as graph:
        x = graph.tensor("x", [graph.range("batch", 1, 8), 16])
        graph.top_k(x, graph.range("k", 1, 4))[0].set_output()
    family = graph.compile()
    with pytest.raises(weft.Error, match=r"compiles each size apart.*top_k"):
        _ = family.steps
    plan, x = family.specialize({"batch": 3, "k": 2}), random(3, 16)
    assert plan.steps
    check(partial(plan, x), partial(graph, x, sizes={"k": 2}), x)
    check(partial(family, x[:2], sizes={"k": 4}), partial(graph, x[:2], sizes={"k": 4}), x)
    check(partial(weft.plan_from_json(family.to_json()).restore(), x, sizes={"k": 2}), partial(plan, x), x)


@gpu
def test_compiling_is_logged(layer, tmp_path, monkeypatch):
    monkeypatch.setenv("WEFT_LOG_INFO", "1")
    monkeypatch.setenv("WEFT_LOG_FILE", str(tmp_path / "log"))
    layer[0].compile()
    assert "linear(x, w" in (tmp_path / "log").read_text()


@gpu
def test_a_gpu_that_is_not_there(layer):
    with pytest.raises(weft.Error, match="GPU"):
        layer[0].compile(device=99)
    assert layer[0].compile(device=0).steps


@pytest.mark.skipif(weft.has_gpu(), reason="there is a GPU")
def test_without_a_gpu(layer):
    graph = layer[0]
    with pytest.raises(weft.Error, match=r"driver|GPU|CUDA") as raised:
        graph.compile()
    assert raised.value.code == "unsupported"
    assert graph.query_support() == weft.Support(False, "", str(raised.value))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"efort": "tuned"}, 'no option "efort"'),
        ({"cache": "/tmp"}, "cache must be of type Cache"),
        ({"forced": ["cudnn"]}, "forced must hold"),
        ({"constants": {"z": np.zeros(1)}}, '"z" is no tensor or port'),
        ({"constants": {"w": np.zeros(1)}}, r'"w" must be f16\[32,64\]'),
        pytest.param({"effort": "best"}, "effort must be one of quick, tuned, not 'best'", marks=with_cuda),
        pytest.param({"workspace_limit": -1}, "workspace_limit is out of range", marks=with_cuda),
        pytest.param({"cudnn": weft.CudnnOptions(allowed_notes=["x"])}, "allowed_notes must be", marks=with_cuda),
    ],
)
def test_bad_options(layer, options, message):
    with pytest.raises(weft.Error, match=message):
        layer[0].compile(**options)


@with_cuda
def test_reading_a_plan_needs_no_gpu():
    saved = weft.load_plan(DATA / "plan_v1.json")
    document = json.loads((DATA / "plan_v1.json").read_text())
    assert [tensor.name for tensor in saved.graph().outputs] == document["graph"]["outputs"]
    with pytest.raises(weft.Error) as raised:
        weft.plan_from_json("{}")
    assert raised.value.code == "format"


def test_an_empty_cache(tmp_path):
    cache = weft.Cache(tmp_path)
    cache.clear()
    assert (cache.directory, cache.entries(), cache.statistics()) == (str(tmp_path), [], (0, 0, 0))
    assert weft.Cache.none().directory is None
    with pytest.raises(weft.Error, match="limits"):
        weft.Cache(disk_limit=-1)
