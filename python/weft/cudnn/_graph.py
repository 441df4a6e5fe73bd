"""The graph that is described in a `with` block, on PyTorch's tensors, and then called."""

import functools
from collections import Counter
from collections.abc import Sequence
from types import TracebackType
from typing import Any, Self

from weft._frameworks import framework_of
from weft.cudnn._backend import set_stream
from weft.cudnn._enums import heur_mode
from weft.cudnn._pygraph import pygraph
from weft.cudnn._tensor import tensor as Tensor
from weft.cudnn.datatypes import _cudnn_to_torch_data_type

# What `pygraph` has besides its ops.
_OTHER_METHODS = {*vars(pygraph), "tensor", "tensor_like", "tensor_scalar"}


def _empty(model: Tensor) -> Any:
    import torch

    element = _cudnn_to_torch_data_type(model.get_data_type())
    if element is None:
        raise TypeError(f"PyTorch has no type for {model}")
    return torch.empty_strided(model.get_dim(), model.get_stride(), dtype=element, device="cuda")


class Graph:
    """It has the ops of `pygraph`, which here take arrays as templates. The end of the block builds it.

    A tensor goes by itself, its template, its name, its uid, or a port: "conv::Y", "conv::weight", or "conv::1" if
    it was passed by position. An op without a name is called after its kind, as in "matmul.0". With the handle "auto",
    or with none, calls run on PyTorch's current stream.
    """

    def __init__(
        self,
        *,
        handle: int | str | None = None,
        inputs: Sequence[Any] = (),
        outputs: Sequence[Any] = (),
        heuristics: Sequence[heur_mode] | None = None,
        workspace_alloc: bool = True,
        **options: Any,
    ) -> None:
        self._handle = handle if isinstance(handle, int) else None
        self._graph = pygraph(handle=self._handle, **options)
        self._modes = heuristics or (heur_mode.A, heur_mode.FALLBACK)
        self._allocates = workspace_alloc
        self._order = list(inputs or ()), list(outputs or ())
        self._counts = Counter[str]()
        self._ports: dict[str, Tensor] = {}
        self._results: dict[str, Tensor] = {}  # by port
        self._templates: dict[int, tuple[object, Tensor]] = {}  # by the array's id, which it keeps from being reused

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, error: object, traceback: TracebackType | None) -> None:
        if kind is None:
            self._graph.build(self._modes)
            self.set_io_tuples(*self._order)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        method = getattr(self._graph, name)
        return method if name in _OTHER_METHODS else functools.partial(self._add, name)

    def _add(self, op: str, /, *arguments: Any, **keywords: Any) -> Any:
        name = keywords.pop("name", f"{op}.{self._counts[op]}")
        if any(node.name == name for node in self._graph._nodes):
            raise ValueError(f'two ops have the name "{name}"')
        self._counts[op] += 1
        positional = [self._operand(f"{name}::{index}", it) for index, it in enumerate(arguments)]
        named = {key: self._operand(f"{name}::{key}", it) for key, it in keywords.items()}
        returned = getattr(self._graph, op)(*positional, **named, name=name)
        results = [returned] if isinstance(returned, Tensor) else returned
        self._results.update({it.get_name(): it for it in results if it is not None})
        return returned

    def _operand(self, port: str, given: Any) -> Any:
        if isinstance(given, tuple | list):
            return [self._operand(f"{port}::{index}", it) for index, it in enumerate(given)]
        if framework_of(given) is not None and given.shape != ():
            if id(given) not in self._templates:
                self._templates[id(given)] = given, self._graph.tensor_like(given)
            given = self._templates[id(given)][1]
        if isinstance(given, Tensor):
            self._ports[port] = given
        return given

    def _look_up(self, key: object) -> Tensor | None:
        if isinstance(key, Tensor):
            return key
        if not isinstance(key, str | int):
            return self._templates.get(id(key), (None, None))[1]
        if isinstance(key, str) and (found := self._ports.get(key) or self._results.get(key)):
            return found
        tensors = (*self._ports.values(), *self._results.values(), *self._graph._declared)
        return next((it for it in tensors if key in (it._name, it._uid)), None)

    def _find(self, key: object) -> Tensor:
        found = self._look_up(key)
        if found is None:
            raise ValueError(f"the graph has no tensor for {key if isinstance(key, str | int) else 'this array'}")
        return found

    def set_io_tuples(self, inputs: Sequence[Any], outputs: Sequence[Any]) -> None:
        """Sets the order of a call's arguments and results."""
        self._order = list(inputs), list(outputs)
        if self._graph.get_execution_plan_count():
            self._order = [self._find(key) for key in inputs], [self._find(key) for key in outputs]

    def __call__(self, *arrays: Any, **options: Any) -> Any:
        """Takes the inputs in order, and returns the outputs. Or takes a dict, and adds by port those it lacks."""
        if len(arrays) == 1 and isinstance(given := arrays[0], dict):
            pack = {tensor: array for key, array in given.items() if (tensor := self._look_up(key))}
            for port, output in self._results.items():
                if not output.get_is_virtual() and output not in pack:
                    given[port] = pack[output] = _empty(output)
            self._execute(pack, **options)
            return given
        inputs, outputs = self._order
        if len(arrays) != len(inputs):
            raise ValueError(f"the graph takes {len(inputs)} inputs, not {len(arrays)}: see set_io_tuples")
        results = tuple(map(_empty, outputs))
        self._execute(dict(zip((*inputs, *outputs), (*arrays, *results), strict=True)), **options)
        return results[0] if len(results) == 1 else results

    @functools.cached_property
    def _workspace(self) -> Any:
        import torch

        if not self._allocates:
            raise RuntimeError("the call needs a workspace, since workspace_alloc is false")
        return torch.empty(self._graph.get_workspace_size(), dtype=torch.uint8, device="cuda")

    def _execute(
        self, pack: dict[Tensor, Any], handle: int | None = None, workspace: object = None, **overrides: Any
    ) -> None:
        import torch

        if handle is None and self._handle is None:
            set_stream(self._graph._handle_or(None), torch.cuda.current_stream().cuda_stream)
        self._graph.execute(pack, self._workspace if workspace is None else workspace, handle, **overrides)
