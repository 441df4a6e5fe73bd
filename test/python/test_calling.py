"""Calling a graph with NumPy arrays: which input each is, and other sizes and layouts."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import weft


@pytest.fixture
def layer(random):
    """A graph, and arrays for its inputs."""
    x, w, b = random(2, 3), random(3, 4), random(4)
    with weft.Graph() as graph:
        graph.add(graph.matmul(graph.tensor_like(x, "x"), w, name="up"), b).set_output().set_name("y")
    return graph, x, w, b


def test_ways_to_give_the_inputs(layer, random):
    graph, x, w, b = layer
    by_key = {"x": x, "up::B": w, graph.inputs[2]: b}
    for arguments in ((x, w, b), (b, x, w), (by_key,), ({"x": x, "input_0": w, "input_1": b},)):
        assert_allclose(graph(*arguments), x @ w + b, rtol=1e-5)
    larger = random(7, 3)
    assert_allclose(graph(w, b, larger), larger @ w + b, rtol=1e-5)


def test_inputs_that_look_alike_go_by_their_order(random):
    a, b = random(3), random(3)
    with weft.Graph() as graph:
        graph.sub(b, a).set_output()
    assert_allclose(graph(a.copy(), b.copy()), a - b, rtol=1e-6)


def test_a_template_in_another_inputs_place_is_refused(random):
    a, b, c = random(3), random(3), random(3)
    with weft.Graph() as graph:
        graph.sub(graph.tensor_like(b, "b"), graph.tensor_like(a, "a")).set_output()
    for first, second in ((b, a), (c, a), (a, a), (b, c)):
        assert_array_equal(graph(first, second), first - second)
    for arguments in ((a, b), (a, c)):
        with pytest.raises(weft.Error, match='argument 0 is the template of "a", but stands in the place of "b"'):
            graph(*arguments)
    assert_array_equal(graph({"b": a, "a": b}), a - b)


def test_masked_elements_are_refused():
    x = np.ma.array([1.0, 2.0], mask=[False, True])
    with weft.Graph() as graph:
        graph.reduce(x.data, "sum").set_output()
    with pytest.raises(weft.Error, match="masked elements"):
        graph(x)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (lambda x, w, b: (x, w), "takes 3 tensors, not 2"),
        (lambda x, w, b: (x.astype(np.float16), w, b), '"x" must be f32, not f16'),
        (lambda x, w, b: (x[None], w, b), "fit the inputs neither"),
        (lambda x, w, b: (x, w[:2], b), r'test_calling\.py:\d+: matmul "up": inner sizes differ'),
        (lambda x, w, b: ({"x": x, "up::B": w},), '"input_1" is missing'),
        (lambda x, w, b: ({"x": b, "up::B": w, "input_1": b},), '"x" has another type or rank'),
        (lambda x, w, b: ({"x": x, "up::B": w, "input_1": b, "y": w},), r'"y" must be f32\[2,4\]'),
    ],
)
def test_a_mismatch_lists_what_was_expected(layer, arguments, cause):
    graph, *arrays = layer
    with pytest.raises(weft.Error, match=cause) as raised:
        graph(*arguments(*arrays))
    assert "expected: x f32[2,3], input_0 f32[3,4], input_1 f32[4]\n  given: " in str(raised.value)
    assert raised.value.code == "invalid_argument"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (lambda x, w, b: (x, w, b.tolist()), "argument 2 must be an array of PyTorch, NumPy, CuPy or JAX, not list"),
        (lambda x, w, b: (x, w, 1.0), "cannot be the number 1.0"),
        (lambda x, w, b: ({"z": x},), '"z" is no tensor or port of the graph, which has x, input_0, input_1, y'),
        (lambda x, w, b: ({"up::C": x},), "neither an input nor an output"),
        (lambda x, w, b: ({"x": x, "up::A": x},), "given twice"),
        (lambda x, w, b: ({weft.Graph().tensor("x", [2, 3]): x},), "another graph"),
        (lambda x, w, b: ({"x": x, "up::B": w, "input_1": b, "y": w[:2]},), "shares memory"),
    ],
)
def test_bad_calls(layer, arguments, message):
    graph, *arrays = layer
    with pytest.raises(weft.Error, match=message):
        graph(*arguments(*arrays))


def test_outputs_come_in_the_order_of_their_ops_with_the_graphs_strides(random):
    x = random(2, 3)
    with weft.Graph() as graph:
        first, second = graph.neg(x), graph.abs(x)
        second.set_output().set_stride([8, 2])
        first.set_output()
    negated, magnitude = graph(x)
    assert_array_equal(negated, -x)
    assert_array_equal(magnitude, abs(x))
    assert magnitude.strides == (32, 8)


@pytest.mark.parametrize("data_type", weft.data_type)
@pytest.mark.parametrize("dims", [(), (0, 3), (2, 3)])
def test_every_type(data_type, dims):
    x = np.arange(1, 1 + np.prod(dims)).reshape(dims).astype(data_type.numpy)
    x.flags.writeable = False
    with weft.Graph() as graph:
        graph.identity(x).set_output().set_data_type(x.dtype)
    result = graph(x)
    assert (result.dtype, result.shape, result.tobytes()) == (x.dtype, x.shape, x.tobytes())


def test_every_layout(random):
    base = random(5, 9)
    record = np.zeros((4, 4), [("flag", np.int8), ("value", np.float32)])
    record["value"] = base[:4, :4]
    with weft.Graph() as graph:
        graph.neg(random(4, 4)).set_output()
    layouts = [base[:4, :4], base[:4, :4].T, base[3::-1, ::-2], base.ravel()[1:17].reshape(4, 4), record["value"]]
    for x in [*layouts, np.broadcast_to(base[0, :4], (4, 4)), base.astype(">f4"), base[:1][::-1]]:
        assert_array_equal(graph(x), -x)


def test_an_update_is_never_lost(random):
    total = random(4)
    with weft.Graph() as graph:
        graph.accumulate(total, 1)
    expected = total + 1
    assert graph(total) == ()
    assert_array_equal(total, expected)
    for unwritable in (total[::-1], np.broadcast_to(total, 4)):
        with pytest.raises(weft.Error, match="read-only"):
            graph(unwritable)


def test_numbers_for_inputs_of_one_element(random):
    with weft.Graph() as graph:
        graph.mul(graph.tensor("x", [3]), graph.tensor("n", [1], data_type=np.int32)).set_output()
    x = random(3)
    for n in (2, 4):
        assert_array_equal(graph(x, n), x * n)
    for n in (0.5, 1 << 40):
        with pytest.raises(weft.Error, match="cannot be the number"):
            graph(x, n)


def test_numbers_for_a_float_input():
    with weft.Graph() as graph:
        graph.neg(graph.tensor("x", [1])).set_output()
    assert graph(np.float64(2)) == graph(2) == -2
    with pytest.raises(weft.Error, match="cannot be the number"):
        graph(10**400)


def test_constants_and_unused_inputs(random):
    x, w = random(3), random(4)[:0:-1]
    with weft.Graph() as graph:
        graph.tensor("unused", [1])
        graph.add(graph.tensor("x", [3]), graph.constant(w, "w")).set_output()
    assert_allclose(graph({"x": x}), x + w, rtol=1e-6)
    assert_allclose(graph(random(1), x), x + w, rtol=1e-6)
    with pytest.raises(weft.Error, match='"w" is a constant'):
        graph({"x": x, "w": w})


def test_a_graph_may_grow_after_a_call(random):
    x, graph = random(3), weft.Graph()
    y = graph.neg(x).set_output()
    assert_array_equal(graph(x), -x)
    graph.abs(y.set_output(False)).set_output()
    assert_array_equal(graph(x), abs(x))


def test_a_shape_follows_the_sizes_of_the_call(random):
    with weft.Graph() as graph:
        x = graph.tensor("x", [2, 6])
        batch, width = x.shape
        graph.div(graph.reshape(x, [batch * 2, width // 2]), width).set_output().set_stride([1, 4])
    x = random(5, 8)
    result = graph(x)
    assert_array_equal(result, x.reshape(10, 4) / 8)
    assert result.flags.f_contiguous


def test_set_dim_keeps_its_choice_at_another_batch_size(random):
    w = random(4, 3, 3, 3)
    with weft.Graph() as graph:
        dx = graph.conv_dgrad(random(2, 4, 4, 4), w, padding=1, stride=2)
        assert "[2,3,7,7]" in repr(dx)
        dx.set_dim([2, 3, 8, 8]).set_output()
    assert graph(random(5, 4, 4, 4), w).shape == (5, 3, 8, 8)


def test_set_dim_keeps_a_filters_size_at_another_image_size(random):
    loss = random(2, 6, 4, 4)
    with weft.Graph() as graph:
        graph.conv_wgrad(random(2, 4, 8, 8), loss, padding=1, stride=2).set_dim([6, 4, 3, 3]).set_output()
    assert graph(random(2, 4, 7, 7), loss).shape == (6, 4, 3, 3)


def test_tensors_that_seem_swapped_at_new_sizes_are_refused(random):
    x, w = random(8, 16), random(32, 16)
    with weft.Graph() as graph:
        graph.linear(graph.tensor_like(x, "x"), graph.tensor_like(w, "w")).set_output()
    with pytest.raises(weft.Error, match='"x" and "w" seem swapped'):
        graph(w, x[:5])
    assert graph({"x": w, "w": x[:5]}).shape == (32, 5)
    assert graph(random(32, 16), w).shape == (32, 32)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda g: g.find(3), "a name must be a string, not int"),
        (lambda g: g.port(3), "a port must be a string"),
        (lambda g: g.save(None), "a path must be a string, not NoneType"),
        (lambda g: weft.load_graph("a\0b"), "null character"),
        (lambda g: weft.graph_from_json(None), "the JSON must be a string"),
        (lambda g: g.relu(g.layernorm(g.inputs[0])), r"must be a tensor, not \[a tensor, a tensor, a tensor\]"),
    ],
)
def test_arguments_of_the_wrong_kind(layer, call, message):
    with pytest.raises(weft.Error, match=message):
        call(layer[0])


def test_a_weight_with_too_few_channels_does_not_make_groups(random):
    x, w = random(1, 4, 3, 3), random(2, 4, 1, 1)
    with weft.Graph() as graph:
        graph.conv_fprop(x, w).set_output()
    with pytest.raises(weft.Error, match="groups"):
        graph(x, w[:, :2])


def test_ranges(random):
    with weft.Graph() as graph:
        length = graph.range("length", 1, 8)
        x = graph.tensor("x", [length, 4])
        y = graph.add(x, graph.slice(graph.tensor("table", [8, 4]), 0, 0, length))
        graph.slice(y, 1, 0, graph.range("width", 1, 4)).set_output()
    x, table = random(3, 4), random(8, 4)
    assert_allclose(graph(x, table, sizes={"width": 2}), (x + table[:3])[:, :2], rtol=1e-6)
    for image, sizes, message in (
        (x, None, 'no axis of an input equals the range "width"'),
        (random(9, 4), {"width": 1}, "from 1 to 8, not 9"),
        (x, {"width": 1, "length": 2}, r'"x" must be f32\[2,4\]'),
        (x, {"width": 1, "depth": 2}, 'no range is named "depth"'),
        (x, {"width": 1.5}, "integers"),
    ):
        with pytest.raises(weft.Error, match=message):
            graph(image, table, sizes=sizes)


def test_more_sizes_than_are_kept():
    with weft.Graph() as graph:
        graph.reduce(graph.tensor("x", [1]), weft.reduction_mode.SUM).set_output()
    for size in [*range(300), 0]:
        assert graph(np.ones(size, np.float32)) == size


def test_handles(layer):
    graph, x, w, b = layer
    handle = weft.create_handle()
    assert_array_equal(graph(x, w, b, handle=handle), graph(x, w, b))
    weft.destroy_handle(handle)
    for wrong, message in ((handle, "has been destroyed"), (0, "create_handle")):
        with pytest.raises(weft.Error, match=message):
            graph(x, w, b, handle=wrong)


def test_logging_may_be_switched_on_after_import(layer, tmp_path, monkeypatch):
    graph, *arrays = layer
    monkeypatch.setenv("WEFT_LOG_FILE", str(tmp_path / "log"))
    for level in ("0", "1"):
        monkeypatch.setenv("WEFT_LOG_INFO", level)
        graph(*arrays)
    assert (tmp_path / "log").read_text().count(f"on the CPU reference:\n{graph}") == 1


def test_the_reference_releases_the_gil(random, releases_the_gil):
    x = random(300, 300)
    with weft.Graph() as graph:
        graph.matmul(x, x).set_output()
    assert releases_the_gil(lambda: graph(x), calls=20)
