"""Building a graph: inputs, setters, errors, printing and files."""

import inspect
import pickle
import shutil

import numpy as np
import pytest

import weft


def test_an_array_is_a_template_with_its_type_dims_and_strides(random):
    x = random(2, 5, 5, 3, dtype=np.float16).transpose(0, 3, 1, 2)
    graph = weft.pygraph()
    y = graph.add(x, x)
    (tensor,) = graph.inputs
    assert (tensor.data_type, tensor.dims, tensor.strides) == (weft.data_type.HALF, (2, 3, 5, 5), (75, 1, 15, 3))
    assert (y.data_type, y.shape, y.rank, y.size_in_bytes, y.is_output) == ("f16", x.shape, 4, 300, False)
    assert graph.tensor_like(x, "x") == tensor == graph.find("x")
    graph.add(x, x.copy())
    assert len(graph.inputs) == 2


def test_a_freed_template_is_not_taken_for_a_new_array(random):
    graph = weft.Graph()
    for _ in range(5):
        graph.relu(random(3))
    assert len(graph.inputs) == 5


def test_setters_chain():
    graph = weft.Graph(io_data_type=np.float16)
    x = graph.tensor("x", [1]).set_dim([2, 3]).set_data_type(weft.data_type.FLOAT).set_alignment(4)
    y = graph.exp(x).set_output(True).set_name("y").set_stride([1, 2])
    assert (x.dims, x.data_type, x.alignment) == ((2, 3), "f32", 4)
    assert (y.name, y.data_type, y.strides, graph.outputs) == ("y", "f16", (1, 2), [y])
    assert graph.tensor(dim=[1, 4, 2, 2], layout="channels_last").strides == (16, 1, 8, 4)


@pytest.mark.parametrize("option", ["compute_data_type", "intermediate_data_type"])
def test_a_wider_precision(option):
    with weft.Graph(**{option: weft.data_type.DOUBLE}) as graph:
        graph.layernorm(graph.tensor("x", [2, 4]))[1].set_output()
    assert graph.outputs[0].data_type == weft.data_type.DOUBLE


def test_an_error_names_the_callers_line_and_changes_nothing(random):
    graph, x, w = weft.Graph(), random(2, 3), random(4, 5)
    y = graph.relu(x)
    before = str(graph)
    with pytest.raises(weft.Error) as raised:
        line = inspect.currentframe().f_lineno + 1
        graph.matmul(y, w, name="up")
    assert str(raised.value).startswith(f'test_describing.py:{line}: matmul "up": inner sizes differ')
    assert raised.value.code == pickle.loads(pickle.dumps(raised.value)).code == "invalid_graph"
    assert str(graph) == before
    graph.add(y, x).set_output()
    graph.neg(w).set_output()
    assert [tensor.name for tensor in graph.inputs] == ["input_0", "input_1"]
    np.testing.assert_array_equal(graph(x, w)[1], -w)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda g, x: g.relu("x"), "input must be a tensor, not 'x'"),
        (lambda g, x: g.relu(None), "relu"),
        (lambda g, x: g.relu(np.zeros(2, np.uint16)), "no data type uint16"),
        (lambda g, x: g.add(x, [1.0]), "b must be a tensor or a number"),
        (lambda g, x: g.add(x, 1 << 70), "64 bits"),
        (lambda g, x: g.add(x, weft.Graph().tensor("other", [1])), '"other" belongs to another graph'),
        (lambda g, x: g.reshape(x, weft.Graph().tensor("other", [6]).shape), "another graph"),
        (lambda g, x: g.reshape(x, [2.0, 3]), "shape must be an integer, not 2.0"),
        (lambda g, x: g.reshape(x, None), "shape must be given"),
        (lambda g, x: g.softmax(x, 1 << 40), "axis is out of range"),
        (lambda g, x: g.softmax(x, g.range("n", 0, 1)), "axis cannot be ranged"),
        (lambda g, x: g.reduce(x, "median"), "mode must be one of sum, mean"),
        (lambda g, x: g.pointwise(x), "either a descriptor or a mode"),
        (lambda g, x: g.pointwise(x, "add"), "takes 2 operands"),
        (lambda g, x: g.cast(x, "text"), "no data type text"),
        (lambda g, x: g.relu(x, name=3), "name must be a string"),
        (lambda g, x: g.sdpa(x, x, x, is_inference=True, generate_stats=True), "contradict"),
        (lambda g, x: g.lstm(x, [x]), "RecurrentWeights"),
        (lambda g, x: x.set_output(), "an input cannot be an output"),
        (lambda g, x: x.set_name(None), "must be given"),
        (lambda g, x: g.tensor("x", [1]), 'another tensor is named "x"'),
        (lambda g, x: g.constant([1.0]), "must be an array"),
        (lambda g, x: g.port("absent::Y"), "no op has that name"),
        (lambda g, x: int(g.range("n", 1, 4)), "not one number"),
        (lambda g, x: weft.Graph(io_data_type="half_precision"), "no data type"),
    ],
)
def test_bad_arguments(call, message):
    graph = weft.Graph()
    with pytest.raises(weft.Error, match=rf"^test_describing\.py:\d+: .*{message}") as raised:
        call(graph, graph.tensor("x", [2, 3]))
    assert raised.value.code == "invalid_graph"


def test_the_end_of_a_with_block_validates_unless_it_raised():
    with pytest.raises(weft.Error, match="no output"), weft.Graph() as graph:
        graph.relu(graph.tensor("x", [1]))
    with pytest.raises(KeyError), weft.Graph():
        raise KeyError


@pytest.fixture
def block(random):
    with weft.Graph() as graph:
        x = graph.tensor("x", [graph.range("batch", 1, 8), 3])
        graph.relu(graph.matmul(x, graph.constant(random(3, 2), 'w"1'), name="up")).set_output().set_name("y")
    return graph


def test_printing(block):
    assert str(block).splitlines()[:2] == ["range  batch 1..8", "input  x f32[batch,3]"]
    assert 'up::C f32[batch,2] = matmul(x, w"1)' in str(block)
    assert block.ranges == [("batch", 1, 8)]
    assert 'v1 [label="w\\"1", shape=box]' in block.to_dot()


@pytest.mark.skipif(shutil.which("dot") is None, reason="there is no Graphviz")
def test_a_notebook_shows_the_picture(block):
    assert "<svg" in block._repr_svg_()
    assert "f32[batch,2]" in block._repr_svg_()


def test_a_notebook_without_graphviz(block, monkeypatch):
    monkeypatch.setenv("PATH", "")
    assert block._repr_svg_() is None


def test_a_saved_graph_takes_its_constants_as_inputs(block, random, tmp_path):
    block.save(tmp_path / "block.json")
    x = random(3, 5).T
    for loaded in (weft.load_graph(tmp_path / "block.json"), weft.graph_from_json(block.to_json())):
        assert str(loaded) == str(block)
        np.testing.assert_array_equal(loaded({"x": x, **block.constants}), block(x))
        loaded.neg(loaded.find("y")).set_output()
        np.testing.assert_array_equal(loaded({"x": x, **block.constants})[1], -block(x))


def test_a_loaded_graph_keeps_its_sizes(random):
    with weft.Graph() as graph:
        graph.relu(random(2, 3)).set_output()
    with pytest.raises(weft.Error, match="only the sizes that it was saved with"):
        weft.graph_from_json(graph.to_json())(random(4, 3))


def test_bad_files(tmp_path):
    (tmp_path / "damaged.json").write_bytes(b'{"format": "\xff')
    for name, code in (("absent.json", "io"), ("damaged.json", "format")):
        with pytest.raises(weft.Error) as raised:
            weft.load_graph(tmp_path / name)
        assert raised.value.code == code
