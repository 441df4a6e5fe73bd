"""Models whose data decides a shape or a branch, and those that draw noise."""

import pickle

import numpy as np
import onnx
import pytest

import weft
import weft.onnx

pytestmark = pytest.mark.parametrize("device", ["CPU", pytest.param("CUDA", marks=pytest.mark.gpu)])


def prepare(text, device):
    return weft.onnx.prepare(onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : 21]> {text}'), device)


def floats(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(np.float32)


SELECTING = """g (float[rows, columns] x) => (float[?] twice, int64[2, ?] places) <float zero = {0}, float one = {1}> {
    is_positive = Greater (x, zero)
    places = NonZero (is_positive)
    pairs = Transpose (places)
    positive = GatherND (x, pairs)
    is_large = Greater (positive, one)
    large = Compress (positive, is_large)
    twice = Add (large, large)
}"""


def test_one_import_serves_all_counts(device):
    model = prepare(SELECTING, device)
    for x in (floats(3, 7), floats(40, 30), -abs(floats(2, 2)), np.full((1, 1), 0.5, np.float32), floats(3, 7, seed=1)):
        twice, places = model.run([x])
        np.testing.assert_array_equal(places, np.nonzero(x > 0), strict=True)
        np.testing.assert_array_equal(twice, 2 * x[x > 1], strict=True)
    assert model._recent == [model._general]
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model)).run([x])[0], twice)
    with pytest.raises(weft.Error, match='several graphs, since data decides what "places" does'):
        model.graph([x])


def test_a_predicted_length_is_a_range(device):
    text = """g (int64[1, n] durations) => (float[?, 2] y)
    <int64 zero = {0}, int64 one = {1}, int64[1] two = {2}, int64[1] flat = {-1}> {
        total = ReduceSum <keepdims = 0> (durations)
        frames = Range (zero, total, one)
        length = ReduceSum <keepdims = 1> (durations)
        rows = Reshape (length, flat)
        shape = Concat <axis = 0> (rows, two)
        column = Unsqueeze (frames, flat)
        both = Expand (column, shape)
        y = Cast <to = 1> (both)
    }"""
    model = prepare(text, device)
    for durations in ([3, 1, 4], [100] * 7, [2]):
        (y,) = model.run([np.array([durations])])
        np.testing.assert_array_equal(y, np.arange(sum(durations)).repeat(2).reshape(-1, 2))
    assert len(model._recent) == 1


def test_a_shape_may_hold_any_computed_number(device):
    text = """g (float[2, 6] x, int64[1, 2] sizes) => (float[?, ?] y) {
        shape = Squeeze (sizes)
        y = Reshape (x, shape)
    }"""
    model, x = prepare(text, device), floats(2, 6)
    for sizes, shape in (([3, 4], (3, 4)), ([-1, 2], (6, 2)), ([0, 6], (2, 6)), ([3, 4], (3, 4))):
        np.testing.assert_array_equal(model.run([x, np.array([sizes])])[0], x.reshape(shape), strict=True)
    with pytest.raises(weft.Error, match="cannot be reshaped"):
        model.run([x, np.array([[5, 5]])])


def test_data_picks_a_branch(device):
    text = """g (float[n, 2] x) => (int64[?, ?] y) <float zero = {0}> {
        total = ReduceSum <keepdims = 0> (x)
        is_positive = Greater (total, zero)
        y = If (is_positive) <
            then_branch = t () => (int64[?, ?] a) { kept = Relu (x) a = NonZero (kept) },
            else_branch = e () => (int64[?, ?] b) { b = Cast <to = 7> (x) }>
    }"""
    model = prepare(text, device)
    for x in np.float32([[[3, -1], [0, 2]], [[-3, 1], [0, -2]], [[1, 1], [1, 1]], [[-5, 1], [1, 1]]]):
        np.testing.assert_array_equal(model.run([x])[0], np.nonzero(x > 0) if x.sum() > 0 else x)
    assert len(model._recent) == 2


def test_data_ends_a_loop(device):
    text = """g (float[1, 1] x) => (float[1, 1] y) <bool yes = {1}, float limit = {20}> {
        y = Loop ("", yes, x) <body = b (int64 i, bool c, float[1, 1] v) => (bool more, float[1, 1] w) {
            w = Add (v, v)
            more = Less (w, limit)
        }>
    }"""
    model = prepare(text, device)
    assert [model.run([np.float32([[x]])])[0].item() for x in (3, 11, 3, 1)] == [24, 22, 24, 32]


def test_a_merged_decoder_keeps_a_graph_for_each_branch(device):
    text = """g (float[1, n] new, float[1, m] past, bool[1] use_cache) => (float[1, ?] present) {
        present = If (use_cache) <
            then_branch = t () => (float[1, ?] a) { a = Concat <axis = 1> (past, new) },
            else_branch = e () => (float[1, ?] b) { b = Identity (new) }>
    }"""
    model, tokens = prepare(text, device), floats(1, 9)
    (past,) = model.run([tokens[:, :4], tokens[:, :0], np.array([False])])
    for step in range(4, 9):
        (past,) = model.run([tokens[:, step : step + 1], past, np.array([True])])
    np.testing.assert_array_equal(past, tokens)
    assert len(model._recent) == 2


def test_unique_elements_of_any_length(device):
    model = prepare(
        "g (int32[n] x) => (int32[?] y, int64[?] i, int64[?] j, int64[?] c) { y, i, j, c = Unique (x) }", device
    )
    for size in (1, 300):
        x = (10 * floats(size)).astype(np.int32)
        for actual, expected in zip(model.run([x]), np.unique(x, True, True, True), strict=True):
            np.testing.assert_array_equal(actual, expected, strict=True)


NOISE = """g (float[n] x) => (float[n] a, float[n] b, float[n] seeded) {
    a = RandomNormalLike <mean = 2.0, scale = 3.0> (x)
    b = RandomNormalLike (x)
    seeded = RandomNormalLike <seed = 5.0> (x)
}"""


def test_noise_is_normal_and_independent_and_repeats_only_with_a_seed(device):
    x, model = np.zeros(4000, np.float32), prepare(NOISE, device)
    first, second, again = model.run([x]), model.run([x]), prepare(NOISE, device).run([x])
    np.testing.assert_array_equal(first["seeded"], again["seeded"])
    draws = np.stack([(first["a"] - 2) / 3, *first[1:], *second[1:], again["b"], np.roll(first["b"], 1)])
    # Each bound is over 7 standard deviations.
    assert abs(draws.mean(1)).max() < 0.12
    assert abs(np.cov(draws) - np.eye(len(draws))).max() < 0.17
    assert abs((abs(draws[:-1]) > 2).mean() - 0.0455) < 0.01
