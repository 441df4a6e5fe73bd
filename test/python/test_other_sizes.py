"""A graph that is called at other sizes gives what its code gives at those, or refuses."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose

import weft


def described(function, x):
    """`function` takes the graph, its input, and the plain numbers of that one's shape."""
    with weft.Graph() as graph:
        function(graph, graph.tensor_like(x), *x.shape).set_output()
    return graph


def attention(g, x, *shape):
    heads = g.transpose(g.reshape(x, [*shape, 2, 4]), [0, 2, 1, 3])
    return g.sdpa(heads, heads, heads)[0]


def total(g, x):
    return g.reduce(x, "sum", axes=1)


def table(g):
    return g.constant(np.arange(160, dtype=np.float32).reshape(20, 8))


def biased(g, x, length):
    q = g.reshape(x, [x.shape[0], 1, x.shape[1], 8])
    return g.sdpa(q, q, q, score_mod=lambda score, _b, _h, _q, key: score + key / length)[0]


STALE = {
    "attention across the batch": (lambda g, x, b, t, c: attention(g, x, b, -1), (2, 6, 8), (4, 6, 8)),
    "a batch of one": (lambda g, x, b, t, c: attention(g, x, b, -1), (1, 6, 8), (3, 6, 8)),
    "attention in pieces": (lambda g, x, b, t, c: attention(g, x, -1, t), (2, 6, 8), (2, 12, 8)),
    "as many elements": (lambda g, x, b, t, c: attention(g, x, b, t), (2, 6, 8), (3, 4, 8)),
    "a product with one": (lambda g, x, b, t, c: g.reshape(x, [b * t, -1]), (1, 6, 8), (3, 6, 8)),
    "the last token": (lambda g, x, b, t, c: g.slice(x, 1, t - 1, t), (2, 6, 8), (2, 9, 8)),
    "the only token": (lambda g, x, b, t, c: g.slice(x, 1, t - 1, t), (2, 1, 8), (2, 9, 8)),
    "a third": (lambda g, x, b, t, c: g.slice(x, -2, 0, t // 3), (2, 7, 8), (2, 12, 8)),
    "a table": (lambda g, x, b, t, c: g.add(x, g.slice(table(g), 0, 0, t)), (2, 1, 8), (2, 5, 8)),
    "a mean": (lambda g, x, b, t, c: g.div(total(g, x), t), (2, 6, 8), (2, 9, 8)),
    "a mean of one": (lambda g, x, b, t, c: g.div(x, b), (1, 6, 8), (3, 6, 8)),
    "a mean of all": (lambda g, x, b, t, c: g.mul(x, 1 / (b * t * c)), (2, 6, 8), (3, 6, 8)),
    "a mean of two axes": (lambda g, x, b, t, c: g.div(x, b * t), (2, 6, 8), (2, 9, 8)),
    "a mean of the last two": (lambda g, x, b, t, c: g.div(x, t * c), (2, 6, 8), (2, 9, 8)),
    "a fraction": (lambda g, x, b, t, c: g.mul(x, 2 / t), (2, 6, 8), (2, 9, 8)),
    "a formula": (lambda g, x, b, t, c: g.mul(x, math.log(t) + t % 4), (2, 6, 8), (2, 9, 8)),
    "the next row": (lambda g, x, b, t, c: g.add(x, g.slice(table(g), 0, t + 1, t + 2)), (2, 6, 8), (2, 9, 8)),
    "the middle row": (
        lambda g, x, b, t, c: g.add(x, g.slice(table(g), 0, t // 2, t // 2 + 1)),
        (2, 20, 8),
        (2, 30, 8),
    ),
    "all but a half": (lambda g, x, b, t, c: g.slice(x, 1, 0, -(t // 2)), (2, 6, 8), (2, 10, 8)),
    "a step": (lambda g, x, b, t, c: g.slice(x, 1, 0, -1, step=t // 2), (2, 6, 8), (2, 10, 8)),
    "a root": (lambda g, x, b, t, c: g.mul(x, c**-0.5), (2, 6, 8), (2, 6, 16)),
    "a scale": (lambda g, x, b, t, c: g.sdpa(x, x, x, 0.3 / c)[0], (2, 6, 8), (2, 6, 16)),
    "a score": (lambda g, x, b, t, c: biased(g, x, t), (2, 6, 8), (2, 9, 8)),
    "a window": (lambda g, x, b, t, c: g.avg_pool(x, c), (2, 6, 8), (2, 6, 12)),
    "a resize": (lambda g, x, b, t, c: g.resize(x, [3 * c]), (2, 6, 8), (2, 6, 12)),
    "a fill": (lambda g, x, b, t, c: g.pad(x, [0], [16 - c]), (2, 6, 9), (2, 6, 12)),
    "a sort": (lambda g, x, b, t, c: g.top_k(x, c)[0], (2, 6, 8), (2, 6, 12)),
    "dims": (lambda g, x, *_: g.mul(x, math.log(x.dims[1])), (2, 6, 8), (2, 9, 8)),
    "strides": (lambda g, x, *_: g.mul(x, math.log(x.strides[0])), (2, 6, 8), (2, 9, 8)),
    "bytes": (lambda g, x, *_: g.mul(x, math.log(x.size_in_bytes)), (2, 6, 8), (2, 9, 8)),
    "a Dim as a float": (lambda g, x, *_: g.mul(x, math.log(x.shape[1])), (2, 6, 8), (2, 9, 8)),
    "a Dim's size": (lambda g, x, *_: g.neg(x) if x.shape[1].size > 7 else g.abs(x), (2, 6, 8), (2, 9, 8)),
    "a comparison": (lambda g, x, *_: g.neg(x) if x.shape[1] == 9 else g.abs(x), (2, 6, 8), (2, 9, 8)),
    "a truth": (lambda g, x, *_: g.neg(x) if x.shape[1] - 6 else g.abs(x), (2, 6, 8), (2, 9, 8)),
    "a loop": (lambda g, x, *_: g.concat([x for _ in range(x.shape[0])], 1), (2, 6, 8), (3, 6, 8)),
}

FOLLOWING = {
    "Dims": (lambda g, x, *_: attention(g, x, *x.shape[:2]), (2, 6, 8), (3, 4, 8)),
    "Dims of one": (lambda g, x, *_: attention(g, x, *x.shape[:2]), (1, 1, 8), (3, 4, 8)),
    "sizes that stay": (lambda g, x, b, t, c: attention(g, x, -1, t), (2, 6, 8), (4, 6, 8)),
    "from a batch of one": (lambda g, x, b, t, c: attention(g, x, -1, t), (1, 6, 8), (4, 6, 8)),
    "rows": (lambda g, x, b, t, c: g.reshape(x, [-1, c]), (1, 6, 8), (4, 3, 8)),
    "the first token": (lambda g, x, *_: g.slice(x, 1, 0, 1), (1, 6, 8), (3, 9, 8)),
    "the last token": (lambda g, x, *_: g.slice(x, 1, -1, x.shape[1]), (2, 6, 8), (2, 9, 8)),
    "a mean": (lambda g, x, *_: g.div(total(g, x), x.shape[1]), (2, 6, 8), (2, 9, 8)),
    "other numbers": (lambda g, x, *_: g.mul(g.add(x, 1), 0.7), (1, 6, 8), (2, 9, 8)),
    "a root that stays": (lambda g, x, b, t, c: g.mul(x, c**-0.5), (3, 7, 64), (5, 9, 64)),
    "a half that stays": (lambda g, x, b, t, c: g.slice(x, 2, c // 2, c), (3, 7, 64), (5, 9, 64)),
    "a window": (lambda g, x, *_: g.max_pool(g.pad(x, [1], [1]), 2), (2, 6, 8), (3, 6, 12)),
    "a read that stays": (lambda g, x, *_: g.mul(x, math.log(x.shape[2])), (2, 6, 8), (3, 9, 8)),
    "a comparison that stays": (lambda g, x, *_: g.neg(x) if x.shape[1] == 1 else g.abs(x), (2, 6, 8), (2, 9, 8)),
}

UNTRACEABLE = {name: case for name, case in STALE.items() if name != "a Dim's size"} | {
    "a branch": (lambda g, x, b, t, c: g.neg(x) if t > 7 else g.abs(x), (2, 6, 8), (2, 9, 8)),
    "a constant": (lambda g, x, b, t, c: g.add(x, g.constant(np.float32(np.arange(t).sum()))), (2, 6, 8), (2, 9, 8)),
}


@pytest.mark.parametrize(("function", "first", "second"), STALE.values(), ids=STALE)
def test_a_number_from_a_size_that_changes_is_refused(random, function, first, second):
    x = random(*first)
    graph = described(function, x)
    expected = graph(x)
    with pytest.raises(weft.Error, match=r"test_other_sizes\.py:\d+: .*this call changes.*Tensor\.shape"):
        graph(random(*second))
    assert_allclose(graph(x), expected)


@pytest.mark.parametrize(("function", "first", "second"), FOLLOWING.values(), ids=FOLLOWING)
def test_other_sizes_give_what_the_code_gives_at_them(random, function, first, second):
    x = random(*second)
    np.testing.assert_array_equal(described(function, random(*first))(x), described(function, x)(x), strict=True)


@pytest.mark.parametrize("is_ranged", [False, True])
@pytest.mark.parametrize(
    "formula", [lambda t: -(-t // 4), lambda t: (t - 7) // 4 + 2, lambda t: 8 + -9 // t, lambda t: (t + 3) // 4]
)
def test_a_dim_is_divided_as_a_number_is(formula, is_ranged):
    with weft.Graph() as graph:
        x = graph.tensor("x", [graph.range("length", 2, 16) if is_ranged else 6])
        graph.concat([x, graph.slice(graph.tensor("table", [8]), 0, 0, formula(x.shape[0]))], 0).set_output()
    for each in [graph, weft.graph_from_json(graph.to_json())][: 1 + is_ranged]:
        for length in range(2, 17):
            assert len(each(np.ones(length, np.float32), np.ones(8, np.float32))) == length + formula(length)


@pytest.mark.parametrize(("function", "first", "second"), UNTRACEABLE.values(), ids=UNTRACEABLE)
def test_a_function_runs_again_at_other_sizes(random, function, first, second):
    decorated = weft.function(lambda g, x: function(g, x, *x.shape))
    for shape in (first, second, first):
        x = random(*shape)
        np.testing.assert_array_equal(decorated(x), described(function, x)(x), strict=True)


@pytest.mark.parametrize("factor", [0.37])
def test_a_number_from_before_any_size_is_read_stays(random, factor):
    with weft.Graph() as graph:
        graph.mul(random(2, 3), factor).set_output()
    x = random(5, 3)
    assert graph(x).shape == x.shape
    assert_allclose(graph(x), x * factor, rtol=1e-6)


def test_sizes_that_are_read_after_the_last_op_decide_nothing(random):
    graph, x = weft.Graph(), random(5, 3)
    y = graph.neg(random(2, 3))
    assert y.dims == (2, 3)
    y.set_output()
    assert_allclose(graph(x), -x)


def outcome(call, *arrays):
    try:
        return call(*arrays)
    except weft.Error as error:
        return str(error)


@pytest.mark.parametrize("gpu", ["mock"], indirect=True)
@pytest.mark.parametrize(("function", "first", "second"), (STALE | FOLLOWING).values(), ids=[*(STALE | FOLLOWING)])
def test_a_plan_with_ranges_changes_no_result_and_no_refusal(gpu, random, function, first, second):
    graph = described(function, random(*first))
    plan = graph.compile()
    batches = [(size, *first[1:]) for size in (5, 1, 8, 6)]
    lengths = [(second[0], size, second[2]) for size in (13, 1, 9, 2, 8, 6, 21, 0)]
    for shape in (*batches, second, *lengths, (*first[:2], 16), first):
        x = random(*shape)
        np.testing.assert_array_equal(outcome(plan, x), outcome(graph, x), strict=True)


@pytest.mark.parametrize("gpu", ["mock"], indirect=True)
@pytest.mark.parametrize(("function", "first", "second"), UNTRACEABLE.values(), ids=UNTRACEABLE)
def test_a_plan_with_ranges_changes_no_result_of_a_function(gpu, random, function, first, second):
    decorated = weft.function(lambda g, x: function(g, x, *x.shape))
    for shape in (first, second, *[(size % 3 + 1, size, second[2]) for size in (12, 1, 9, 4, 8, 7)]):
        x = random(*shape)
        expected = outcome(lambda x: described(function, x)(x), x)
        found = outcome(gpu.call, decorated, x)
        if isinstance(expected, str):
            assert isinstance(found, str)
        else:
            np.testing.assert_array_equal(found, expected, strict=True)
