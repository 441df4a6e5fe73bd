"""The inputs and outputs of a graph, and which of them each array of a call is."""

import itertools
from collections import defaultdict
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
        seen: set[int] = set()
        for tensor_id, view in zip(ids, views, strict=True):
            if tensor_id in self._constants or tensor_id in seen:
                fault = "is a constant" if tensor_id in self._constants else "is given twice"
                raise Error(f'tensor "{self.name(tensor_id)}" {fault}')
            seen.add(tensor_id)
            if not _fits_rank(self._graph.tensor(tensor_id), view):
                raise self.mismatch(views, f'"{self.name(tensor_id)}" has another type or rank')
        missing = set(self._graph.needed_inputs()) - self._constants - seen
        if missing:
            raise self.mismatch(views, f'"{self.name(min(missing))}" is missing')

    def match(self, views: Sequence[_native.View]) -> list[int]:
        """The input that each positional array is."""
        if len(views) != len(self.inputs):
            raise self.mismatch(views, f"the graph takes {len(self.inputs)} tensors, not {len(views)}")
        tensors = [self._graph.tensor(tensor_id) for tensor_id in self.inputs]
        for fits in (_fits_exactly, _fits_but_for_batch, _fits_rank):
            if all(map(fits, tensors, views)):
                if swapped := _seeming_swap(tensors, views):
                    first, second = (tensors[index].name for index in swapped)
                    raise self.mismatch(views, f'"{first}" and "{second}" seem swapped: give the tensors in a dict')
                return self.inputs
            order = _only_order(fits, tensors, views) if fits is not _fits_rank else None
            if order is not None:
                return [self.inputs[index] for index in order]
        if sorted(tensor.data_type for tensor in tensors) != sorted(view.data_type for view in views):
            tensor, view = next(it for it in zip(tensors, views, strict=True) if it[0].data_type != it[1].data_type)
            raise self.mismatch(views, f'"{tensor.name}" must be {tensor.data_type}, not {view.data_type}')
        raise self.mismatch(views, "the tensors fit the inputs neither in their order, nor each exactly one")

    def check_templates(self, arrays: Sequence[object], views: Sequence[_native.View]) -> None:
        """Raises if a call by position would take one input's template for another input."""
        own = [self._templates.find(array) for array in arrays]
        if all(template in (None, tensor_id) for template, tensor_id in zip(own, self.inputs, strict=False)):
            return
        pairs = list(zip(own, self.match(views), strict=True))
        absent = set(self.inputs) - {tensor_id for template, tensor_id in pairs if template == tensor_id}
        for index, (template, tensor_id) in enumerate(pairs):
            if template is not None and template in absent:
                raise self.mismatch(
                    views,
                    f'argument {index} is the template of "{self.name(template)}", but stands in the place of '
                    f'"{self.name(tensor_id)}": give the tensors in the order of `inputs`, or in a dict',
                )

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


_FIRST_COMPARED: Mapping[_Fits, int] = {_fits_exactly: 0, _fits_but_for_batch: 1}


def _sole_fits(fits: _Fits, tensors: Sequence[_native.Tensor], views: Sequence[_native.View]) -> list[int | None]:
    """For each array, the position of the input that it fits, if there is just one. It compares no pairs."""

    def key(it: _native.Tensor | _native.View, axes: Sequence[int]) -> tuple[object, ...]:
        dims = it.dims
        return it.data_type, *(dims[axis] for axis in axes)

    # By rank, then by the axes that must be equal, then by the type and those axes' sizes.
    tables: dict[int, dict[tuple[int, ...], dict[object, list[int]]]] = defaultdict(lambda: defaultdict(dict))
    for index, tensor in enumerate(tensors):
        rank, ranged = len(tensor.dims), [axis for axis, label in enumerate(tensor.labels) if label]
        axes = tuple(axis for axis in range(_FIRST_COMPARED[fits], rank) if axis not in ranged)
        tables[rank][axes].setdefault(key(tensor, axes), []).append(index)
    found = [
        [index for axes, table in tables[len(view.dims)].items() for index in table.get(key(view, axes), [])[:2]]
        for view in views
    ]
    return [fitting[0] if len(fitting) == 1 else None for fitting in found]


def _seeming_swap(tensors: Sequence[_native.Tensor], views: Sequence[_native.View]) -> tuple[int, int] | None:
    """Two positions with other sizes than were described, where the first array is just what the second input was."""
    is_changed = [not _fits_exactly(tensor, view) for tensor, view in zip(tensors, views, strict=True)]
    for index, other in enumerate(_sole_fits(_fits_exactly, tensors, views) if any(is_changed) else ()):
        if is_changed[index] and other is not None and is_changed[other]:
            return index, other
    return None


def _only_order(fits: _Fits, tensors: Sequence[_native.Tensor], views: Sequence[_native.View]) -> list[int] | None:
    """The position of each array's input, if each fits exactly one and no two the same."""
    order = [index for index in _sole_fits(fits, tensors, views) if index is not None]
    return order if len(set(order)) == len(views) else None
