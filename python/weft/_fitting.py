"""From a graph as it was described to the one that fits the arrays of a call."""

from collections.abc import Mapping, Set

from weft import _native
from weft._description import Description
from weft._error import Error, caller
from weft._strides import dense_strides, same_strides


def _require_dims(tensor: _native.Tensor, view: _native.View) -> None:
    if tensor.dims != view.dims:
        raise Error(f'"{tensor.name}" must be {tensor.type_and_dims}, but has dims {view.dims}')


def sized(description: Description, inputs: Mapping[int, _native.View], sizes: Mapping[str, int]) -> _native.Graph:
    """A copy with no ranges. A graph that has none is described again, if the inputs have other dims."""
    graph = description.graph
    others = {key: view.dims for key, view in inputs.items() if view.dims != graph.tensor(key).dims}
    return description.resized(others) if others and not sizes else graph.specialized(sizes)


def fit_strides(graph: _native.Graph, views: Mapping[int, _native.View]) -> None:
    """Gives tensors the strides of their arrays. The outputs that follow an input's dim order change with it."""

    def choose(tensor_id: int) -> list[int] | None:
        if tensor_id not in views:
            return None
        tensor, view = graph.tensor(tensor_id), views[tensor_id]
        _require_dims(tensor, view)
        return None if same_strides(view.dims, view.strides, tensor.strides) else view.strides

    graph.choose_strides(choose, *caller())


def fit_alignment(graph: _native.Graph, tensor_id: int, alignment: int) -> None:
    """Lowers a tensor's alignment to that of its array. A higher one needs no other plan."""
    if alignment < graph.tensor(tensor_id).alignment:
        graph.take_step("set_alignment", {"tensor": ("tensor", tensor_id), "value": alignment}, *caller())


def make_row_major(graph: _native.Graph, tensor_ids: Set[int]) -> None:
    def choose(tensor_id: int) -> list[int] | None:
        if tensor_id not in tensor_ids:
            return None
        tensor = graph.tensor(tensor_id)
        strides = dense_strides(tensor.dims, range(len(tensor.dims)))
        return None if same_strides(tensor.dims, tensor.strides, strides) else strides

    graph.choose_strides(choose, *caller())
