"""What errors and pictures say of a caller's ops and names."""

import pytest

import weft

AWKWARD = "a\n\x1b\x9b\u202e"


def test_a_pointwise_op_goes_by_its_own_name(random):
    graph, other = weft.pygraph(), weft.pygraph()
    with pytest.raises(weft.Error, match=r"\d: relu: alpha"):
        graph.relu(random(2), alpha="steep")
    with pytest.raises(weft.Error, match=r"\d: tanh: tensor .* belongs to another graph"):
        graph.tanh(other.relu(random(2)))


def test_controls_in_a_name_are_escaped(random):
    graph = weft.pygraph()
    x = graph.tensor_like(random(2), AWKWARD)
    graph.relu(x).set_output(True)
    with pytest.raises(weft.Error) as native:
        graph.softmax(x, axis=3)
    with pytest.raises(weft.Error) as own:
        weft.pygraph().relu(x)
    for shown in (str(native.value), str(own.value), str(graph)):
        assert r"a\x0a\x1b\u009b\u202e" in shown
    assert r'"a\\x0a\\x1b\\u009b\\u202e"' in graph.to_dot()
