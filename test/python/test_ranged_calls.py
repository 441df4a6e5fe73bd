"""A graph with ranges has one plan for all sizes, and one more for each other way to lay out its arrays."""

import gc
import weakref
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose

import weft
from weft import _native
from weft._frameworks import NUMPY

close = partial(assert_allclose, rtol=1e-4, atol=1e-4)

SHAPES = [(2, 8, 5, 6), (1, 8, 7, 6), (3, 8, 2, 6), (4, 8, 1, 6), (2, 8, 11, 6)]


@pytest.fixture
def graph():
    with weft.Graph() as graph:
        x = graph.tensor("x", [graph.range("batch", 1, 8), 8, graph.range("length", 1, 32), 6])
        graph.add(graph.abs(x), graph.constant(np.arange(6, dtype=np.float32))).set_output().set_name("y")
    return graph


def expected(x):
    return abs(x) + np.arange(6)


def shifted(x, by):
    """A copy whose address is so many elements past an aligned one."""
    copy = np.empty(x.size + by, x.dtype)[by:].reshape(x.shape)
    copy[...] = x
    return copy


def test_new_sizes_compile_nothing_and_leave_the_graph_alone(gpu, graph, random, monkeypatch):
    plan = graph.compile(specialization_limit=3)
    for method in ("specialized", "copy", "describe", "take_step", "choose_strides"):
        monkeypatch.delattr(_native.Graph, method)
    for shape in SHAPES * 2:
        x = random(*shape)
        close(plan(x), expected(x))
        assert not gpu.runs_exact(plan, x)
    assert (gpu.compiled, gpu.count_exact(plan)) == (["ranged"], 0)
    assert len(plan._runner._routes) == 3


LAYOUTS = {
    "channels last": (lambda x: np.ascontiguousarray(x.transpose(0, 2, 3, 1)).transpose(0, 3, 1, 2), ["ranged"]),
    "column-major": (np.asfortranarray, ["ranged"]),
    "unaligned": (lambda x: shifted(x, 1 + x.shape[2] % 2), ["ranged"]),
    "a third of each row": (lambda x: np.tile(x, 3)[..., :6], ["ranged"]),
    "a corner": (lambda x: np.pad(x, [(0, 0), (0, 0), (0, 20 - x.shape[2]), (0, 0)])[:, :, : x.shape[2]], ["ranged"]),
    "broadcast": (lambda x: np.broadcast_to(x[:, :1].copy(), x.shape), ["ranged"]),
    # The first guess is that the stride after the gap stays.
    "every other channel": (lambda x: np.repeat(x, 2, axis=1)[:, ::2], ["ranged", "ranged"]),
    "all but the last position": (lambda x: np.concatenate([x, x[:, :, :1]], 2)[:, :, :-1], None),
}


@pytest.mark.parametrize(("lay_out", "more_plans"), LAYOUTS.values(), ids=LAYOUTS)
def test_another_layout_gets_one_more_plan(gpu, graph, random, lay_out, more_plans):
    plan = graph.compile()
    for shape in SHAPES:
        for x in (lay_out(random(*shape)), random(*shape)):
            close(plan(x), expected(x))
            close(graph(x), expected(x))
    if more_plans is None:  # its stride follows no rule that is known, which must not cost a ranged plan each time
        assert gpu.compiled.count("ranged") == 2
    else:
        assert gpu.compiled == ["ranged", *more_plans]


def test_an_output_follows_the_dim_order_of_its_input(gpu, graph, random):
    plan, (channels_last, _) = graph.compile(), LAYOUTS["channels last"]
    for shape in SHAPES:
        x = random(*shape)
        assert plan(channels_last(x)).transpose(0, 2, 3, 1).flags.c_contiguous
        assert plan(x).flags.c_contiguous


def test_outputs_for_a_framework_that_has_no_strides(gpu, graph, random, monkeypatch):
    monkeypatch.setattr(NUMPY, "has_strides", False)  # as JAX
    graph.outputs[0].set_stride([1, 8, 64, 2048])
    plan = graph.compile()
    for shape in SHAPES:
        x = random(*shape)
        close(plan(x), expected(x))
        assert plan(x).flags.c_contiguous
    assert gpu.compiled == ["ranged"] * 2


def test_a_given_output_keeps_its_own_layout(gpu, graph, random):
    plan = graph.compile()
    for shape in SHAPES:
        x, rows = np.asfortranarray(random(*shape)), np.zeros((*shape[:3], 12), np.float32)
        plan({"x": x, "y": rows[..., :6]})
        close(rows, np.concatenate([expected(x), 0 * x], 3))
    assert gpu.compiled == ["ranged"] * 2


def test_an_update_of_a_corner_that_the_range_would_outgrow(gpu):
    with weft.Graph() as graph:
        graph.accumulate(graph.tensor("x", [2, graph.range("length", 1, 32)]), 1)
    plan, cache = graph.compile(), np.zeros((2, 4), np.float32)
    for length in (1, 2, 3):
        plan(cache[:, :length])
    assert cache.tolist() == [[3, 2, 1, 0]] * 2


def test_an_exact_plan_takes_over(gpu, graph, random):
    plan, x, other = graph.compile(), random(2, 8, 5, 6), random(2, 8, 6, 6)
    assert not gpu.runs_exact(plan, x)
    exact = plan.specialize({"batch": 2, "length": 5})
    assert [gpu.runs_exact(*it) for it in ((plan, x), (exact, x), (plan, other))] == [True, True, False]
    assert gpu.runs_exact(plan, np.asfortranarray(x))
    for each in (x, np.asfortranarray(x), other):
        close(plan(each), expected(each))
    assert gpu.compiled == ["ranged", "fixed"]


@pytest.mark.parametrize("options", [{"effort": "tuned", "time_budget": 1}, {"deterministic": True}])
def test_options_that_give_each_size_an_exact_plan(gpu, graph, random, options):
    plan = graph.compile(**options)
    for shape in SHAPES[:3]:
        x = random(*shape)
        close(plan(x), expected(x))
    assert gpu.count_exact(plan) == 3


def test_errors_are_the_same_after_other_sizes_have_run(gpu, graph, random):
    plan = graph.compile()
    plan(random(2, 8, 5, 6))
    for x, sizes, message in (
        (random(9, 8, 5, 6), None, 'range "batch" needs a size from 1 to 8, not 9'),
        (random(2, 7, 5, 6), None, r'"x" must be f32\[2,8,5,6\]'),
        (random(2, 8, 5, 6), {"length": 4}, r'"x" must be f32\[2,8,4,6\]'),
        (random(2, 8, 5, 6, dtype=np.float16), None, '"x" must be f32, not f16'),
    ):
        with pytest.raises(weft.Error, match=message):
            plan(x, sizes=sizes)


def test_a_size_that_the_graph_follows_irregularly_runs_too(gpu, random):
    block = 4096
    with weft.Graph() as graph:
        n, table = graph.range("n", 1, 3 * block - 1), graph.tensor("table", [3 * block])
        for start in (n // block * block, (n - 1) // block * block):
            graph.neg(graph.slice(table, 0, start, start + 4)).set_output()
    plan, values = graph.compile(), random(3 * block)
    for size in (block - 1, block, block + 1, 2 * block):
        starts = size // block * block, (size - 1) // block * block
        for found, start in zip(plan(values, sizes={"n": size}), starts, strict=True):
            np.testing.assert_array_equal(found, -values[start : start + 4])


def test_arrays_out_of_order_do_not_decide_the_order_of_later_ones(random):
    with weft.Graph() as graph:
        a, b = graph.tensor("a", [graph.range("m", 1, 8), 4]), graph.tensor("b", [4, graph.range("n", 1, 8)])
        graph.matmul(a, b).set_output()
    a, b = random(4, 4), random(4, 4)
    assert graph(random(4, 7), random(3, 4)).shape == (3, 7)
    close(graph(a, b), a @ b)


def test_threads_call_at_many_sizes(gpu, graph, random):
    plan = graph.compile(specialization_limit=4)
    arrays = [random(1 + index % 3, 8, 1 + index % 17, 6) for index in range(120)]
    with ThreadPoolExecutor(4) as pool:
        results = pool.map(plan, arrays)
        plan.specialize({"batch": 1, "length": 1})
        for x, found in zip(arrays, results, strict=True):
            close(found, expected(x))


def test_a_plan_goes_without_the_collector(gpu, graph, random):
    gc.disable()
    try:
        plan = graph.compile()
        plan(np.asfortranarray(random(2, 8, 5, 6)))
        compiler = weakref.ref(plan._runner.compiler)
        del plan
        assert compiler() is None
    finally:
        gc.enable()


def test_tensors_at_new_sizes_pass_the_same_checks(torch, device):
    with weft.Graph() as graph:
        x = graph.tensor("x", [graph.range("batch", 1, 8), 4, 3, 3])
        graph.mul(x, graph.tensor("factor", [1])).set_output()
    factor = torch.tensor([3.0])  # on the host
    for layout in (torch.contiguous_format, torch.channels_last):
        for batch in (2, 1, 5, 2):
            x = torch.randn(batch, 4, 3, 3, device=device).contiguous(memory_format=layout)
            found = graph(x, factor)
            torch.testing.assert_close(found, 3 * x)
            assert found.is_contiguous(memory_format=layout)
    with pytest.raises(weft.Error, match="requires a gradient"):
        graph(torch.randn(3, 4, 3, 3, device=device, requires_grad=True), factor)
    with pytest.raises(weft.Error, match="from 1 to 8, not 9"):
        graph(torch.randn(9, 4, 3, 3, device=device), factor)


def test_an_exact_plan_takes_over_from_a_shortcut(gpu, graph, torch):
    plan, x = graph.compile(), torch.randn(2, 8, 5, 6)
    for each in (torch.randn(3, 8, 5, 6), x):
        plan(each)
    plan.specialize({"batch": 2, "length": 5})
    close(plan(x), expected(x.numpy()))
    assert [it.general_sizes for it in plan._runner._direct.values()] == [{"batch": 3, "length": 5}, None]


@pytest.mark.gpu
def test_a_ranged_tensor_of_one_element_may_be_unaligned_or_on_the_host(cuda, launches):
    with weft.Graph() as graph:
        batch = graph.range("batch", 1, 8)
        graph.mul(graph.tensor("x", [batch, 16]), graph.tensor("factors", [batch, 1])).set_output()
    x, factors = cuda.randn(8, 16, device="cuda"), cuda.randn(9, 1, device="cuda")
    for take in (lambda: factors[:3], lambda: factors[1:2], lambda: factors[:1].cpu(), lambda: factors[1:6]):
        for found in launches(lambda take=take: graph(x[: len(take())], take()), x, factors, count=10):
            cuda.testing.assert_close(found, x[: len(found)] * take().cuda())


@pytest.mark.gpu
def test_routes_are_bound_displaced_and_captured(cuda, launches):
    w = cuda.randn(64, 64, device="cuda") / 8
    with weft.Graph() as graph:
        weight = graph.constant(w)
        x = graph.tensor("x", [graph.range("rows", 1, 512), 64])
        graph.matmul(graph.softmax(graph.matmul(x, weight)), weight).set_output()
    plan, x = graph.compile(specialization_limit=2), cuda.randn(512, 64, device="cuda")

    def check(found):
        exact = (x[: len(found)].double() @ w.double()).softmax(-1) @ w.double()
        cuda.testing.assert_close(found.double(), exact, rtol=1e-4, atol=1e-4)

    captured = cuda.cuda.CUDAGraph()
    with cuda.cuda.graph(captured):
        result = plan(x[:77])
    for rows in (1, 300, 17, 512, 300):
        for found in launches(partial(plan, x[:rows]), x):
            check(found)
    assert "ready at 0 sizes" in str(plan)
    del plan
    for found in launches(lambda: captured.replay() or result, x, count=3):
        check(found)
