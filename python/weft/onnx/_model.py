"""A model that is ready to run, and the graphs that it has become."""

import os
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import onnx
import safetensors.numpy
from onnx.backend.base import BackendRep, namedtupledict

import weft
from weft._error import checked_path

from ._errors import invalid_argument
from ._expression.emit import Emitter
from ._expression.value import Value
from ._importer import Importer, initializers_of
from ._interface import Interface
from ._loading import checking
from ._support import require_support
from ._types import Array, Shape

Inputs = Sequence[Any] | Mapping[str, Any]

KEPT_GRAPHS = 8  # Each plan holds a copy of the weights.

_WEIGHTS_METADATA = {"format": "weft.constants", "version": "1"}


class _NeedsValuesError(Exception):
    """Without inputs, the model cannot be imported."""


@dataclass(eq=False)
class _Specialization:
    """The model for inputs of some shapes, and for some values of those that decide other shapes."""

    shapes: tuple[Shape, ...]
    deciders: dict[int, Any]  # by input, as lists
    graph: weft.Graph
    output_order: list[int]  # where each of the model's outputs is among the graph's
    plan: weft.Plan | None = None

    def fits(self, shapes: tuple[Shape, ...], inputs: Sequence[Any] | None) -> bool:
        return self.shapes == shapes and all(
            inputs is not None and inputs[index].tolist() == data for index, data in self.deciders.items()
        )


class Model(BackendRep):
    """What `prepare` returns. Inputs are arrays of any framework, in the model's order or by name.

    It never changes, so its copy is itself. A pickle holds its nodes, weights and options, but no plan.
    """

    def __init__(self, model: onnx.ModelProto, allow_tf32: bool, options: weft.CompileOptions, is_on_gpu: bool) -> None:
        require_support(model)
        self._allow_tf32, self._options, self._is_on_gpu = allow_tf32, options, is_on_gpu
        with checking("the model"):
            # New shapes import the nodes again, so they are copied: the caller may go on to change the model.
            graph = onnx.GraphProto(node=model.graph.node, output=model.graph.output)
            self._model = onnx.ModelProto(graph=graph, opset_import=model.opset_import, functions=model.functions)
            self._initializers = initializers_of(model.graph)
            self._interface = Interface(model.graph)
            self._outputs = namedtupledict("Outputs", self.output_names)
        self._recent: list[_Specialization] = []  # the last used first
        self._lock = threading.Lock()
        with suppress(_NeedsValuesError):  # If it can be imported now, its errors show now.
            self._specialization(None)

    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __getstate__(self) -> dict[str, Any]:
        options = {key: it for key, it in self._options.items() if key != "progress"}
        return vars(self) | {"_options": options, "_outputs": None, "_recent": [], "_lock": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        self._outputs, self._lock = namedtupledict("Outputs", self.output_names), threading.Lock()

    @property
    def input_names(self) -> list[str]:
        """Without those that have an initialiser, which are constants."""
        return list(self._interface.names)

    @property
    def output_names(self) -> list[str]:
        return [each.name for each in self._model.graph.output]

    def run(self, inputs: Inputs, **kwargs: Any) -> tuple[Any, ...]:
        """The outputs, in the inputs' framework. The tuple can be indexed by name too."""
        if kwargs:
            raise invalid_argument(f"run takes no options, but was given {', '.join(kwargs)}")
        arrays = self._interface.ordered(inputs)
        chosen = self._specialization(arrays)
        results = (self._plan_of(chosen) if self._is_on_gpu else chosen.graph)(*arrays)
        results = results if isinstance(results, tuple) else (results,)
        outputs: tuple[Any, ...] = self._outputs(*[results[index] for index in chosen.output_order])
        return outputs

    def graph(self, inputs: Inputs | None = None) -> weft.Graph:
        """The one graph that runs on these inputs, which a model of fixed shapes does not need."""
        return self._for_example(inputs).graph

    def plan(self, inputs: Inputs | None = None) -> weft.Plan:
        """That graph, compiled for the GPU."""
        return self._plan_of(self._for_example(inputs))

    def save(self, folder: str | os.PathLike[str], inputs: Inputs | None = None) -> None:
        """Writes that graph to `graph.json`, and its constants to `model.safetensors`."""
        graph, path = self.graph(inputs), Path(checked_path(folder))
        try:
            path.mkdir(parents=True, exist_ok=True)
            safetensors.numpy.save_file(graph.constants, path / "model.safetensors", _WEIGHTS_METADATA)
        except (OSError, safetensors.SafetensorError) as error:
            raise weft.Error(f"{path}: {error}", "io") from error
        graph.save(path / "graph.json")

    def _for_example(self, inputs: Inputs | None) -> _Specialization:
        try:
            return self._specialization(None if inputs is None else self._interface.ordered(inputs))
        except _NeedsValuesError as error:
            raise invalid_argument(f"{error}, so the graph depends on it: give example inputs") from None

    def _plan_of(self, chosen: _Specialization) -> weft.Plan:
        with self._lock:
            if chosen.plan is None:
                chosen.plan = chosen.graph.compile(**self._options)
            return chosen.plan

    def _specialization(self, inputs: Sequence[Any] | None) -> _Specialization:
        shapes = self._declared_shapes() if inputs is None else tuple([tuple(each.shape) for each in inputs])
        with self._lock:
            for each in self._recent:
                if each.fits(shapes, inputs):
                    self._recent.remove(each)
                    break
            else:
                each = self._imported(shapes, inputs)
            self._recent = [each, *self._recent[: KEPT_GRAPHS - 1]]
            return each

    def _declared_shapes(self) -> tuple[Shape, ...]:
        if name := self._interface.first_without_fixed_shape():
            raise _NeedsValuesError(f'the shape of the input "{name}" is not fixed')
        return self._interface.fixed_shapes()

    def _imported(self, shapes: tuple[Shape, ...], inputs: Sequence[Any] | None) -> _Specialization:
        values = self._interface.values(shapes, inputs)
        deciders: dict[int, Any] = {}

        def read(value: Value) -> Array:
            if inputs is None:
                raise _NeedsValuesError(f'the input "{value.origin}" decides a shape or a branch')
            index = values.index(value)
            deciders[index] = inputs[index].tolist()
            return np.array(deciders[index], value.dtype)

        with checking("the model"):
            outputs = Importer(self._model, values, read).outputs(self._initializers)
            emitter = Emitter(values, list(zip(self.output_names, outputs, strict=True)), self._allow_tf32)
        emitted = [tensor.name for tensor in emitter.graph.outputs]
        return _Specialization(shapes, deciders, emitter.graph, [emitted.index(name) for name in emitter.output_names])
