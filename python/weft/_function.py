"""A Python function that describes a graph, and runs again for arguments of other sizes."""

import functools
import inspect
import threading
import weakref
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple, TypedDict, Unpack, overload

from weft import _native
from weft._constant import Constant
from weft._error import Error, graph_error
from weft._frameworks import Array, framework_of, see
from weft._generalizer import Generalizer
from weft._graph import Graph, Range
from weft._runner import Runner
from weft._sharing import Sharing
from weft._tensor import DataType, Tensor

KEPT_GRAPHS = 256

Describe = Callable[..., Any]
Ranges = Mapping[str, Mapping[int, Range]]  # by parameter, and then by axis
_Arguments = Mapping[int | str, Any]  # by position, or by keyword


class GraphOptions(TypedDict, total=False):
    """The keywords of `Graph`."""

    io_data_type: DataType | None
    intermediate_data_type: DataType | None
    compute_data_type: DataType | None
    allow_tf32: bool
    allow_tf32_convolutions: bool


class _Snapshots:
    """One copy of each array that was given to `constant`, for as long as that array lives.

    Equal arrays share it, as do the transposes that a function makes of one weight each time it runs.
    """

    def __init__(self) -> None:
        self._entries: dict[int, tuple[object, Constant]] = {}  # a weak reference and the copy, by the array's `id`
        self._by_fingerprint: weakref.WeakValueDictionary[Hashable, Constant] = weakref.WeakValueDictionary()

    def of(self, array: Array, what: str) -> Constant:
        key, entries = id(array), self._entries
        if key not in entries:
            try:
                reference = weakref.ref(array, lambda _: entries.pop(key, None))
            except TypeError:  # a scalar of NumPy's
                return Constant.of(array, what)
            entries[key] = reference, self._first_like(Constant.of(array, what))
        return entries[key][1]

    def _first_like(self, constant: Constant) -> Constant:
        first = self._by_fingerprint.setdefault(constant.fingerprint(), constant)
        return first if first.is_same(constant) else constant


class _FixedGraph(Graph):
    """Only its ranges can change, so its tensors give their other sizes as plain numbers."""

    _is_resizable = False
    _snapshots: _Snapshots | None = None  # the function's, which copies do not share

    def _snapshot(self, value: Array, what: str) -> Constant:
        return super()._snapshot(value, what) if self._snapshots is None else self._snapshots.of(value, what)

    def _declare_template(self, template: object, name: str | None, what: str) -> Tensor:
        raise graph_error(f"{what} is an array from outside the function: pass it as an argument, or to `constant`")

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_snapshots": None}


class _Described(NamedTuple):
    graph: Graph
    inputs: list[int | str]  # the argument for each of the graph's inputs
    outputs: list[int]  # where each of the function's results is among the graph's
    returns_one: bool


def _by_place(args: tuple[Any, ...], kwargs: dict[str, Any]) -> _Arguments:
    return dict([*enumerate(args), *kwargs.items()])


def _is_plain(value: object) -> bool:
    if isinstance(value, tuple):
        return all(map(_is_plain, value))
    return value is None or isinstance(value, int | float | str)


def _ranges_by_place(
    ranges: Ranges, parameters: Sequence[inspect.Parameter], positional: Sequence[str]
) -> dict[int | str, Mapping[int, Range]]:
    form = 'ranges must be as in {"x": {0: weft.Range("batch", 1, 64)}}'
    if not isinstance(ranges, Mapping) or not all(isinstance(it, Mapping) for it in ranges.values()):
        raise Error(f"{form}, not {ranges!r}")
    by_place: dict[int | str, Mapping[int, Range]] = {}
    for name, axes in ranges.items():
        if not all(isinstance(axis, int) and isinstance(it, Range) for axis, it in axes.items()):
            raise Error(f"{form}, not {ranges!r}")
        if not any(
            it.kind == it.VAR_KEYWORD or (it.name == name and it.kind != it.VAR_POSITIONAL) for it in parameters
        ):
            raise Error(f"ranges: the function has no parameter {name!r}")
        by_place[name] = dict(axes)
        if name in positional:
            by_place[positional.index(name)] = by_place[name]
    return by_place


def _dims_with(ranges: Mapping[int, Range], view: _native.View, place: int | str) -> list[int | Range]:
    dims: list[int | Range] = [*view.dims]
    for axis, each in ranges.items():
        if not -len(dims) <= axis < len(dims):
            raise Error(f'argument {place} has {len(dims)} dims, so no axis {axis} for the range "{each.name}"')
        dims[axis] = each
    return dims


def _key_of(place: int | str, value: object, ranges: Mapping[int, Range] | None) -> Hashable:
    """All that the function can learn of an argument."""
    if framework_of(value) is not None:
        view = see(value, f"argument {place}")[1]
        if ranges:
            return place, view.data_type, *_dims_with(ranges, view, place)
        return place, view.data_type, *view.dims, *view.strides
    if not _is_plain(value):
        raise Error(
            f"argument {place} must be an array, a number, a string, None, or a tuple without arrays, "
            f"not {type(value).__name__}"
        )
    return place, repr(value)  # as text, since 1, 1.0 and True are equal


class Function:
    """What `function` returns. Threads may share it."""

    __qualname__: str

    def __init__(self, describe: Describe, ranges: Ranges | None, options: GraphOptions) -> None:
        functools.update_wrapper(self, describe)
        self._describe, self._options = describe, options
        parameters = inspect.signature(describe).parameters.values()
        self._names = [it.name for it in parameters if it.kind <= it.POSITIONAL_OR_KEYWORD][1:]
        self._ranges = _ranges_by_place({} if ranges is None else ranges, list(parameters)[1:], self._names)
        self._snapshots, self._sharing = _Snapshots(), Sharing()
        # By the kinds of the arguments, for as long as one of their graphs is kept.
        self._generalizers: weakref.WeakValueDictionary[Hashable, Generalizer] = weakref.WeakValueDictionary()
        self._recent: dict[Hashable, _Described] = {}  # the last used last
        self._lock = threading.RLock()

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Runs the graph for these arguments, and returns an array for each tensor that the function returned."""
        arguments = _by_place(args, kwargs)
        described = self._described(arguments)
        results = described.graph(*[arguments[place] for place in described.inputs])
        results = results if isinstance(results, tuple) else (results,)
        ordered = tuple([results[index] for index in described.outputs])
        return ordered[0] if described.returns_one else ordered

    def graph(self, *args: Any, **kwargs: Any) -> Graph:
        """A copy of the graph for these arguments, to print, save or compile. It has only their sizes or ranges."""
        return self._described(_by_place(args, kwargs)).graph.__copy__()

    def __reduce__(self) -> str:
        """By name, as any function is copied and pickled."""
        return self.__qualname__

    def _described(self, arguments: _Arguments) -> _Described:
        key = tuple([_key_of(place, it, self._ranges.get(place)) for place, it in arguments.items()])
        with self._lock:
            described = self._recent[key] = self._recent.pop(key) if key in self._recent else self._run(arguments)
            if len(self._recent) > KEPT_GRAPHS:
                del self._recent[next(iter(self._recent))]
            return described

    def _run(self, arguments: _Arguments) -> _Described:
        graph = _FixedGraph(**self._options)
        graph._snapshots = self._snapshots
        given, places, kinds = dict(arguments), {}, []
        for place, value in arguments.items():
            if framework_of(value) is None:
                kinds.append(_key_of(place, value, None))
            else:
                view = see(value, f"argument {place}")[1]
                name = place if isinstance(place, str) else dict(enumerate(self._names)).get(place)
                if ranges := self._ranges.get(place):
                    dims = [graph.range(*it) if isinstance(it, Range) else it for it in _dims_with(ranges, view, place)]
                    given[place] = graph.tensor(name, dims, data_type=view.data_type)
                else:
                    given[place] = graph._declare_like(view, name, view.alignment)
                places[given[place]] = place
                kinds.append((place, view.data_type, len(view.dims)))
        keywords = {place: given.pop(place) for place in arguments if isinstance(place, str)}
        returned = self._describe(graph, *given.values(), **keywords)

        results = () if returned is None else returned if isinstance(returned, tuple | list) else (returned,)
        if not all(isinstance(it, Tensor) and it._builder is graph for it in results):
            raise graph_error("the function must return a tensor of its graph, a tuple of them, or None")
        outputs = [_as_output(graph, it) for it in results]
        graph.validate()
        if undeclared := [it.name for it in graph.inputs if it not in places]:
            raise graph_error(f'the function declares the input "{undeclared[0]}", which is none of its arguments')
        inputs = [places[it] for it in graph.inputs]
        graph._runner = Runner(graph, {}, self._sharing, self._generalizers.setdefault(tuple(kinds), Generalizer()))
        return _Described(graph, inputs, list(map(graph.outputs.index, outputs)), isinstance(returned, Tensor))


def _as_output(graph: Graph, tensor: Tensor) -> Tensor:
    """An input, or its update in place, lies in the caller's array, so it is copied."""
    try:
        if tensor.set_output() in graph.outputs:
            return tensor
    except Error:
        pass
    return graph.cast(tensor, tensor.data_type).set_output()


@overload
def function(describe: Describe, /, *, ranges: Ranges | None = None, **options: Unpack[GraphOptions]) -> Function: ...


@overload
def function(*, ranges: Ranges | None = None, **options: Unpack[GraphOptions]) -> Callable[[Describe], Function]: ...


def function(
    describe: Describe | None = None, /, *, ranges: Ranges | None = None, **options: Unpack[GraphOptions]
) -> Function | Callable[[Describe], Function]:
    """A decorator for `describe(graph, ...)`, which adds ops to the graph and returns their results.

    The decorated function is called without the graph, and on arrays. `describe` gets a tensor for each array, whose
    `shape` is plain numbers, and the other arguments as they are. It runs once for each set of types, dims, strides and
    other arguments, so it may compute with them, and branch on them, in any way. Sizes at which it adds the same ops
    share one plan.

    Args:
        ranges: For some parameters, the range of some axes, as in `{"x": {0: weft.Range("batch", 1, 64)}}`. `shape` has
            a `Dim` for each of those, and `describe` runs once for all their sizes and strides.
    """
    if describe is None:
        return lambda decorated: Function(decorated, ranges, options)
    return Function(describe, ranges, options)
