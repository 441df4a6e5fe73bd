"""A graph without ranges, or a function, gets one plan for all sizes but the first.

test_other_sizes.py checks that this changes no result and no refusal.
"""

import copy
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose

import weft
from weft._description import Description

close = partial(assert_allclose, rtol=1e-3, atol=1e-3)

# With constants, the first plan is then compiled again, to share them.
SHARING = ["fixed", "ranged", "fixed"]


@pytest.fixture
def compare(gpu):
    """Calls a graph on the GPU and a copy of it on the reference."""

    def run(graph, *arrays):
        found, expected = gpu.call(graph, *arrays), copy.copy(graph)(*arrays)
        close(found, expected)
        assert all(a == b or size == 1 for size, a, b in zip(found.shape, found.strides, expected.strides, strict=True))

    return run


def attention(g, x, table, weight):
    batch, length, _ = x.shape
    x = g.linear(g.layernorm(g.add(x, g.slice(g.constant(table), 0, 0, length)))[0], g.constant(weight))
    heads = g.transpose(g.reshape(x, [batch, length, 2, 16]), [0, 2, 1, 3])
    return g.reshape(g.transpose(g.sdpa(heads, heads, heads)[0], [0, 2, 1, 3]), [batch * length, 32])


@pytest.fixture
def layer(random):
    """Its length is at most 77."""
    return partial(attention, table=random(77, 32), weight=random(32, 32) / 6)


def test_the_first_sizes_get_an_exact_plan_and_all_others_share_one(gpu, compare, layer, random):
    with weft.Graph() as graph:
        layer(graph, graph.tensor("x", [2, 6, 32])).set_output()
    for batch, length in [(3, 5), (3, 5), (4, 9), (1, 1), (2, 6), (32, 2), (1, 77), (7, 7), (3, 5)]:
        compare(graph, random(batch, length, 32))
    assert gpu.compiled == SHARING
    with pytest.raises(weft.Error, match=r"slice|broadcast"):
        gpu.call(graph, random(1, 78, 32))


def test_large_sizes_get_no_last_resort(gpu, compare, random):
    with weft.Graph() as graph:
        graph.conv_fprop(graph.tensor("x", [1, 4, 32, 32]), graph.tensor("w", [2, 4, 3, 3]), stride=8).set_output()
    for batch in (1, 2, 3):
        compare(graph, random(batch, 4, 32, 32), random(2, 4, 3, 3))
    assert gpu.compiled == ["fixed", "ranged"]
    compare(graph, random(48, 4, 32, 32), random(2, 4, 3, 3))
    assert gpu.compiled == ["fixed", "ranged", "fixed"]


def test_a_plan_keeps_its_declared_sizes_exact(gpu, random):
    with weft.Graph() as graph:
        graph.neg(random(4, 8)).set_output()
    plan = graph.compile(specialization_limit=1)
    assert [gpu.runs_exact(plan, random(rows, 8)) for rows in (5, 6, 4, 7, 4)] == [False, False, True, False, True]
    assert gpu.compiled == ["fixed", "ranged"]


def test_sizes_like_earlier_ones_are_not_described_again(gpu, layer, random, monkeypatch):
    with weft.Graph() as graph:
        layer(graph, graph.tensor("x", [2, 6, 32])).set_output()
    plan, arrays = graph.compile(), [random(batch, length, 32) for batch, length in [(3, 5), (4, 9), (7, 21)]]
    expected = [graph(x) for x in arrays]
    plan(arrays[0])
    monkeypatch.delattr(Description, "retaken")
    for x, each in zip(arrays, expected, strict=True):
        close(plan(x), each)


def test_ranges_are_split_and_widened_as_calls_need(gpu, compare, random):
    with weft.Graph() as graph:
        graph.add(graph.tensor("x", [2, 2]), graph.tensor("y", [2, 1])).set_output()
    counts = []
    for rows, columns in [(2, 2), (3, 3), (9, 9), (4, 5), (6, 3), (70_000, 2), (90_000, 3)]:
        compare(graph, random(rows, columns), random(rows, 1))
        counts.append(len(gpu.compiled))
    assert (counts, gpu.compiled.count("fixed")) == ([1, 2, 2, 3, 3, 4, 4], 1)


def test_a_convolution_over_batch_and_image(gpu, compare, random):
    def image(*dims):
        return random(*dims, 8).transpose(0, 3, 1, 2)

    with weft.Graph() as graph:
        y = graph.conv_fprop(image(2, 12, 12), graph.constant(image(8, 3, 3)), stride=2)
        graph.max_pool(graph.relu(y), 2).set_output()
    for dims in [(2, 12, 12), (3, 14, 17), (1, 5, 5), (5, 20, 9)]:
        compare(graph, image(*dims))
    assert gpu.compiled == SHARING


def test_set_strides_and_dims_follow_the_ranges(gpu, compare, random):
    w = random(4, 3, 3, 3)
    with weft.Graph() as graph:
        dx = graph.conv_dgrad(random(2, 4, 4, 4), graph.constant(w), padding=1, stride=2)
        dx.set_dim([2, 3, 8, 8]).set_output().set_stride([1, 2, 6, 48])
    for batch in (2, 3, 5):
        compare(graph, random(batch, 4, 4, 4))
    assert gpu.compiled == SHARING


def test_broadcasting_and_empty_tensors_get_exact_plans(gpu, compare, random):
    with weft.Graph() as graph:
        graph.add(random(4, 8), random(4, 8)).set_output()
    for first, second in [(4, 4), (5, 1), (5, 5), (0, 0), (1, 6), (7, 7)]:
        compare(graph, random(first, 8), random(second, 8))
    assert gpu.compiled == ["fixed", "fixed", "ranged", "fixed", "fixed"]


def test_arrays_that_are_swapped_stay_so(gpu, compare, random):
    with weft.Graph() as graph:
        graph.concat([graph.tensor("a", [4, 8]), graph.tensor("b", [6, 8])], 0).set_output()
    for first, second in [(4, 6), (5, 7), (9, 3), (6, 4)]:
        compare(graph, random(first, 8), random(second, 8))
    with pytest.raises(weft.Error, match="seem swapped"):
        gpu.call(graph, random(6, 8), random(9, 8))


def test_what_takes_no_range_is_compiled_for_each_size(gpu, compare, random):
    with weft.Graph() as graph:
        x = graph.tensor("x", [4, 8])
        graph.div(x, x.shape[0]).set_output()
    for rows in (4, 5, 6):
        compare(graph, random(rows, 8))
    assert gpu.compiled == ["fixed"] * 3


@pytest.mark.parametrize("options", [{"effort": "tuned", "time_budget": 1}, {"deterministic": True}])
def test_options_that_give_each_size_an_exact_plan(gpu, random, options):
    with weft.Graph() as graph:
        graph.neg(random(4, 8)).set_output()
    plan = graph.compile(**options)
    for x in (random(5, 8), random(6, 8)):
        close(plan(x), -x)
    assert gpu.compiled == ["fixed"] * 3


def test_a_function_runs_at_each_size_and_shares_a_plan(gpu, layer, random):
    seen = []

    def describe(g, x):
        seen.append(x.shape)
        return layer(g, x)

    function, shapes = weft.function(describe), [(2, 6, 32), (3, 5, 32), (1, 1, 32), (4, 77, 32), (6, 2, 32)]
    for shape in shapes:
        x = random(*shape)
        close(gpu.call(function, x), weft.function(layer)(x))
    assert (seen, gpu.compiled) == (shapes, SHARING)


def test_each_branch_of_a_function_gets_its_own_plan(gpu, random):
    function = weft.function(lambda g, x: g.neg(x) if x.shape[0] % 2 else g.abs(x))
    for rows in range(1, 12):
        x = random(rows, 8)
        close(gpu.call(function, x), -x if rows % 2 else abs(x))
    assert sorted(gpu.compiled) == ["fixed", "fixed", "ranged", "ranged"]


def test_a_constant_that_changes_with_the_size_is_not_shared(gpu, random):
    function = weft.function(lambda g, x: g.add(x, g.constant(np.float32([max(x.shape[0], 3)]))))
    for rows in range(1, 6):
        x = random(rows, 8)
        close(gpu.call(function, x), x + max(rows, 3))
    assert gpu.compiled == [*SHARING, "fixed", "fixed"]


@pytest.mark.parametrize("gpu", ["mock"], indirect=True)
def test_custom_ops_of_one_name_are_told_apart(gpu, random):
    ops = [weft.CustomOp("fill", infer=lambda x: x, host=lambda x, y, it=it: y.fill(it)) for it in range(6)]
    function = weft.function(lambda g, x: g.custom(ops[max(x.shape[0], 3)], [x]))
    for rows in range(1, 6):
        close(gpu.call(function, random(rows, 8)), np.full((rows, 8), max(rows, 3)))
    assert gpu.compiled == ["fixed", "ranged", "fixed", "fixed"]


BATCH, LENGTH = weft.Range("batch", 1, 8), weft.Range("length", 1, 77)


def test_a_function_with_ranges_runs_once(gpu, layer, random):
    seen = []

    @weft.function(ranges={"x": {0: BATCH, -2: LENGTH}})
    def ranged(g, x):
        seen.append([type(dim) for dim in x.shape])
        return layer(g, x)

    for x in (random(2, 6, 32), random(1, 77, 32), random(8, 1, 32)):
        close(gpu.call(ranged, x), weft.function(layer)(x))
    assert (seen, gpu.compiled) == ([[weft.Dim, weft.Dim, int]], ["ranged"])
    assert ranged.graph(x=x).ranges == [BATCH, LENGTH]
    with pytest.raises(weft.Error, match='range "batch" needs a size from 1 to 8, not 9'):
        ranged(random(9, 6, 32))


@pytest.mark.parametrize(
    ("ranges", "message"),
    [
        ({"y": {0: BATCH}}, "no parameter 'y'"),
        ({"x": [BATCH]}, "ranges must be as in"),
        ({"x": {0: (1, 8)}}, "ranges must be as in"),
        ({"x": {2: BATCH}}, 'has 2 dims, so no axis 2 for the range "batch"'),
        ({"x": {0: BATCH, 1: BATCH}}, r'"x" must be f32\[2,2\]'),
        ({"x": {0: weft.Range("batch", 4, 1)}}, "min <= max"),
    ],
)
def test_bad_ranges_of_a_function(random, ranges, message):
    with pytest.raises(weft.Error, match=message):
        weft.function(lambda g, x: g.neg(x), ranges=ranges)(random(2, 3))


def test_tensors_at_many_sizes(torch, device, layer, launches):
    with weft.Graph() as graph:
        layer(graph, graph.tensor("x", [2, 6, 32])).set_output()
    function = weft.function(layer)
    for batch, length in [(2, 6), (3, 5), (4, 9), (1, 1), (5, 77)]:
        x = torch.randn(batch, length, 32, device=device)
        for each in (graph, function):
            for found in launches(partial(each, x), x, count=10):
                close(found.cpu(), graph(x.cpu().numpy()))


@pytest.mark.gpu
def test_a_number_for_an_input_that_other_calls_have_made_ranged(cuda):
    with weft.Graph() as graph:
        graph.mul(graph.tensor("x", [1, 16]), graph.tensor("factors", [1, 1])).set_output()
    x = cuda.randn(5, 16, device="cuda")
    for rows in (2, 3, 5):
        cuda.testing.assert_close(graph(x[:rows], x[:rows, :1].clone()), x[:rows] * x[:rows, :1])
    cuda.testing.assert_close(graph(x[:1], 3.0), 3 * x[:1])
