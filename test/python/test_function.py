"""`weft.function`. test_other_sizes.py has its results at other sizes."""

import copy
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import weft


@weft.function
def attend(g, x, heads):
    batch, length, width = x.shape
    split = g.transpose(g.reshape(x, [batch, length, heads, width // heads]), [0, 2, 1, 3])
    return g.reshape(g.transpose(g.sdpa(split, split, split)[0], [0, 2, 1, 3]), [batch, length, width])


def attended(x, heads):
    split = x.reshape(*x.shape[:2], heads, -1).transpose(0, 2, 1, 3)
    weights = np.exp(split @ split.swapaxes(2, 3) / split.shape[3] ** 0.5)
    return (weights / weights.sum(3, keepdims=True) @ split).transpose(0, 2, 1, 3).reshape(x.shape)


SHAPES = [((2, 6, 8), 2), ((4, 6, 8), 2), ((3, 4, 8), 2), ((3, 4, 8), 4), ((2, 6, 8), 2)]


def test_attention_stays_within_each_sequence(random):
    for shape, heads in SHAPES:
        x = random(*shape)
        assert_allclose(attend(x, heads), attended(x, heads), rtol=1e-4, atol=1e-5)


@pytest.mark.gpu
def test_attention_stays_within_each_sequence_on_the_gpu(cuda, random, launches):
    for shape, heads in SHAPES:
        x = cuda.tensor(random(*shape)).cuda()
        for found in launches(lambda x=x, heads=heads: attend(x, heads), x, count=10):
            assert_allclose(found.cpu(), attended(x.cpu().numpy(), heads), rtol=1e-4, atol=1e-4)


def test_it_runs_once_for_all_that_it_can_see(random):
    seen = []

    @weft.function(io_data_type="f64")
    def scaled(g, x, factor=2):
        seen.append((x.name, x.strides, factor))
        return g.mul(x, factor)

    x = random(2, 3)
    for _ in range(2):
        assert_array_equal(scaled(x), 2 * x.astype(np.float64), strict=True)
        assert_array_equal(scaled(factor=1, x=x), x)
        assert_array_equal(scaled(np.asfortranarray(x), -1.0), -x)
    assert seen == [("x", (3, 1), 2), ("x", (3, 1), 1), ("x", (1, 2), -1.0)]


def test_arguments_and_results_keep_their_order(random):
    @weft.function
    def mixed(g, unused, a, b):
        first, second = g.sub(b, a), g.neg(a)
        return second, first, a, second

    a, b = random(3), random(3)
    assert_array_equal(mixed(a, a, a), [-a, 0 * a, a, -a])
    assert_array_equal(mixed(b, b, a), [-b, a - b, b, -b])


@pytest.mark.parametrize("returns", [False, True])
def test_an_update_in_place(returns):
    @weft.function
    def count(g, total):
        updated = g.accumulate(total, len(total.shape))
        return updated if returns else None

    total = np.zeros((2, 2), np.float32)
    assert_array_equal(count(total), total if returns else ())
    assert_array_equal(total, np.full((2, 2), 2))


def test_all_sizes_share_the_first_values_of_a_constant(random):
    w = random(3, 4)
    first = w.copy()
    layer = weft.function(lambda g, x: g.matmul(x, g.constant(w, "w")))
    for rows in (2, 5):
        x = random(rows, 3)
        assert_allclose(layer(x), x @ first, rtol=1e-5)
        w[:] = 0
    assert np.shares_memory(*[layer.graph(random(rows, 3)).constants["w"] for rows in (2, 5)])


def test_its_graph_runs_only_at_its_sizes(random):
    x = random(2, 6, 8)
    for graph in (attend.graph(x, 2), pickle.loads(pickle.dumps(attend.graph(x, 2)))):
        assert_array_equal(graph(x), attend(x, 2))
        with pytest.raises(weft.Error, match=r'"x" must be f32\[2,6,8\]'):
            graph(random(3, 4, 8))


def test_it_is_copied_by_name():
    assert copy.deepcopy(attend) is pickle.loads(pickle.dumps(attend)) is attend


@pytest.mark.parametrize(
    ("describe", "extra", "message"),
    [
        (lambda g, x: g.add(x, np.ones(3, np.float32)), (), "add: b is an array from outside the function"),
        (lambda g, x: g.add(x, g.tensor("w", [3])), (), 'declares the input "w"'),
        (lambda g, x: [g.neg(x), 3], (), "must return a tensor"),
        (lambda g, x, axes: g.neg(x), ([0],), "argument 1 must be an array, .* not list"),
    ],
)
def test_what_would_go_stale_or_be_lost_is_refused(random, describe, extra, message):
    with pytest.raises(weft.Error, match=message):
        weft.function(describe)(random(3), *extra)
