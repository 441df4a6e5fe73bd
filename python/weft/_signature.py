"""The inputs and outputs of a graph, and which of them each array of a call is."""

import itertools
from collections.abc import Callable, Collection, Mapping, Sequence

from weft import _native
from weft._builder import Templates
from weft._error import Error
from weft._tensor import Tensor

Sizes = Mapping[str, int]


def _listed(items: Sequence[str], most: int = 20) -> str:
    return ", ".join([*items[:most], "..."] if len(items) > most else items) or "nothing"


class Signature:
    def __init__(self, graph: _native.Graph, constants: Collection[int], templates: Templates, owner: object) -> None:
        """`owner` is the `_identity` of the graph whose tensors are keys."""
        self._graph = graph
        self._templates = templates
        self._owner = owner
        self._constants = set(constants)
        self.inputs = [tensor_id for tensor_id in graph.inputs() if tensor_id not in self._constants]
        self.outputs = graph.outputs()
        self.updated: set[int] = set()
        self._ids = {self.name(tensor_id): tensor_id for tensor_id in graph.inputs()}  # by name and by port
        for _, op, operands, results in graph.ops():
            self._ids.update((f"{op}::{port}", tensor_id) for port, tensor_id in operands + results if port)
            for _, result in results:
                self._ids[self.name(result)] = result
                if graph.tensor(result).storage != result:
                    self.updated.add(graph.tensor(result).storage)
        self._given = {*graph.inputs(), *self.outputs}
        self._storage = {key: graph.tensor(key).storage for key in (*self._given, *self._ids.values())}

    def name(self, tensor_id: int) -> str:
        return self._graph.tensor(tensor_id).name

    def find(self, key: object) -> int:
        """The input or output that a dict's key stands for: a `Tensor`, a name, a port or a template."""
        if isinstance(key, Tensor):
            if key._builder._identity is not self._owner:
                raise Error(f'tensor "{key.name}" belongs to another graph')
            found = key._id if key._id in self._storage else None
        else:
            found = self._ids.get(key) if isinstance(key, str) else self._templates.find(key)
        if found is None:
            what = f'"{key}"' if isinstance(key, str) else f"a key of type {type(key).__name__}"
            names = [self.name(tensor_id) for tensor_id in self.inputs + self.outputs]
            raise Error(f"{what} is no tensor or port of the graph, which has {_listed(names)}")
        found = self._storage[found]
        if found not in self._given:
            raise Error(f'tensor "{self.name(found)}" is neither an input nor an output: call set_output(True) on it')
        return found

    def check_keys(self, ids: Sequence[int], views: Sequence[_native.View]) -> None:
        """Raises unless a dict's arrays are those that a run needs, with their types and ranks."""
        for index, (tensor_id, view) in enumerate(zip(ids, views, strict=True)):
            if tensor_id in self._constants or tensor_id in ids[:index]:
                fault = "is a constant" if tensor_id in self._constants else "is given twice"
                raise Error(f'tensor "{self.name(tensor_id)}" {fault}')
            if not _fits_rank(self._graph.tensor(tensor_id), view):
                raise self.mismatch(views, f'"{self.name(tensor_id)}" has another type or rank')
        missing = set(self._graph.needed_inputs()) - self._constants - set(ids)
        if missing:
            raise self.mismatch(views, f'"{self.name(min(missing))}" is missing')

    def match(self, views: Sequence[_native.View]) -> list[int]:
        """The input that each positional array is."""
        if len(views) != len(self.inputs):
            raise self.mismatch(views, f"the graph takes {len(self.inputs)} tensors, not {len(views)}")
        tensors = [self._graph.tensor(tensor_id) for tensor_id in self.inputs]
        for fits in (_fits_exactly, _fits_but_for_batch, _fits_rank):
            if all(map(fits, tensors, views)):
                return self.inputs
            order = _only_order(fits, tensors, views) if fits is not _fits_rank else None
            if order is not None:
                return [self.inputs[index] for index in order]
        raise self.mismatch(views, "the tensors fit the inputs neither in their order, nor each exactly one")

    def sizes_of(self, views: Mapping[int, _native.View], given: Sizes) -> dict[str, int]:
        """The size of each range: as given, or else that of the first axis that equals the range."""
        ranges = [name for name, _, _ in self._graph.ranges()]
        sizes = dict(given)
        for tensor_id, view in views.items():
            for label, size in zip(self._graph.tensor(tensor_id).labels, view.dims, strict=False):
                if label in ranges:
                    sizes.setdefault(label, size)
        for name, low, high in self._graph.ranges():
            if name not in sizes and low < high:
                raise Error(f'no axis of an input equals the range "{name}": give its size in `sizes`')
            sizes.setdefault(name, low)
        return sizes

    def mismatch(self, views: Sequence[_native.View], cause: str) -> Error:
        tensors = map(self._graph.tensor, self.inputs)
        expected = [f"{tensor.name} {tensor.type_and_dims}" for tensor in tensors]
        given = [f"{view.data_type}[{','.join(map(str, view.dims))}]" for view in views]
        return Error(f"{cause}\n  expected: {_listed(expected)}\n  given: {_listed(given)}")


_Fits = Callable[[_native.Tensor, _native.View], bool]


def _fits_rank(tensor: _native.Tensor, view: _native.View) -> bool:
    return tensor.data_type == view.data_type and len(tensor.dims) == len(view.dims)


def _fits_from(axis: int, tensor: _native.Tensor, view: _native.View) -> bool:
    """A ranged axis fits any size here. The range's own check comes later."""
    axes = list(itertools.zip_longest(tensor.dims, view.dims, tensor.labels))
    return _fits_rank(tensor, view) and all(label or dim == size for dim, size, label in axes[axis:])


def _fits_exactly(tensor: _native.Tensor, view: _native.View) -> bool:
    return _fits_from(0, tensor, view)


def _fits_but_for_batch(tensor: _native.Tensor, view: _native.View) -> bool:
    return _fits_from(1, tensor, view)


def _only_order(fits: _Fits, tensors: Sequence[_native.Tensor], views: Sequence[_native.View]) -> list[int] | None:
    """The position of each array's input, if each fits exactly one and no two the same."""
    order = []
    for view in views:
        fitting = [index for index, tensor in enumerate(tensors) if fits(tensor, view)]
        if len(fitting) != 1 or fitting[0] in order:
            return None
        order.append(fitting[0])
    return order
