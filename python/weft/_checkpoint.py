"""The layers of a published model, quantized or not, as ops of a graph."""

import os
from collections.abc import Sequence
from typing import Any, NoReturn

import numpy as np

from weft import _data_type, _native
from weft._error import Error, checked_path, checked_text, graph_error
from weft._frameworks import Array
from weft._graph import Graph
from weft._tensor import DataType, Tensor
from weft._weights import Weights


class Checkpoint:
    """A folder with config.json and safetensors. Each call adds ops to a graph, and declares their weights."""

    def __init__(self, folder: str | os.PathLike[str], weights: Weights | None = None) -> None:
        """
        Args:
            weights: Gets each weight once, for all graphs. Give it to `compile` as `constants`. Without it the weights
                are constants of each graph, which then also runs on the reference.
        """
        if weights is not None and not isinstance(weights, Weights):
            raise Error(f"Checkpoint: weights must be a weft.Weights, not {type(weights).__name__}")
        self._reader = _native.CheckpointReader.open(checked_path(folder))
        self._weights = weights
        self._loaded: dict[str, str] = {}  # the type of each weight

    def __contains__(self, name: object) -> bool:
        """Whether it stores a tensor of this name."""
        return isinstance(name, str) and self._reader.has(checked_text(name, "a name"))

    @property
    def unused(self) -> list[str]:
        """The names of the stored tensors that no call has read."""
        return self._reader.unused()

    def tensor(self, graph: Graph, name: str, data_type: DataType | None = None) -> Tensor:
        """One stored tensor, such as a norm's gain. Only floats of 16 bits or more can be given a type."""
        values = {"data_type": None if data_type is None else _data_type.data_type.of(data_type).value}
        return self._declare(graph, self._reader.tensor(checked_text(name, "a name"), values))

    def linear(self, graph: Graph, input: Tensor | Array, name: str) -> Tensor:
        """The layer of this name on input [..., in], with its bias if it has one. The result has the input's type."""
        return self.linears(graph, input, [name])[0]

    def linears(self, graph: Graph, input: Tensor | Array, names: Sequence[str]) -> list[Tensor]:
        """A result for each of several layers that read one input. They run as one matmul if they can."""
        return self._add(graph, input, names, {})

    def experts(
        self,
        graph: Graph,
        input: Tensor | Array,
        names: Sequence[str],
        counts: Tensor | Array,
        *,
        tokens: Tensor | Array | None = None,
        experts: Tensor | Array | None = None,
    ) -> list[Tensor]:
        """The same for layers of which each expert has one, on rows that are sorted by expert.

        Args:
            names: A "*" stands for the expert's number. A name without one is of gpt-oss, whose "gate_up_proj" gives
                two results.
            counts: The rows of each expert.
            tokens: Each row's place in the input. Without it, the input is the sorted rows.
            experts: Each row's expert. Only experts with a bias, in NVFP4 or in weight-only FP8 need it.
        """
        return self._add(graph, input, names, {"counts": counts, "tokens": tokens, "experts": experts})

    def __reduce__(self) -> NoReturn:
        raise Error("a Checkpoint maps its files, and cannot be copied or pickled", "unsupported")

    def _add(self, graph: Graph, input: object, names: Sequence[str], routing: dict[str, object]) -> list[Tensor]:
        if isinstance(names, str):
            raise graph_error("the layers' names must be a list, not one string")
        x = _tensor_for(graph, input)
        count = None
        if routing:
            dims = _tensor_for(graph, routing["counts"]).dims
            count = dims[0] if dims else 0
        checked = [checked_text(name, "a layer's name") for name in names]
        results: list[Tensor] = []
        for arguments, weights in self._reader.layers(checked, {"data_type": x.data_type.value}, count):
            inputs = {role: self._declare(graph, weight) for role, weight in weights.items()}
            results += graph._add("checkpoint_layer", {"input": x, **arguments, **inputs, **routing})
        return results

    def _declare(self, graph: Graph, weight: _native.LazyWeight) -> Tensor:
        name, loaded = weight.name, self._loaded.get(weight.name)
        if loaded not in (None, weight.data_type):
            raise Error(f'weight "{name}" is loaded as {loaded}, not as {weight.data_type}')
        if loaded and (declared := graph.find(name)) is not None:
            return declared
        if self._weights is None:
            tensor = graph.constant(_values_of(weight), name)
        else:
            tensor = graph.tensor(name, weight.dims, data_type=weight.data_type)
            if not loaded:
                self._weights.set(name, _values_of(weight))
        self._loaded[name] = weight.data_type
        return tensor


def _tensor_for(graph: Graph, value: Any) -> Tensor:
    return value if isinstance(value, Tensor) else graph.tensor_like(value)


def _values_of(weight: _native.LazyWeight) -> Any:
    values = np.empty(weight.dims, _data_type.data_type(weight.data_type).numpy)
    weight.write(values.ctypes.data)
    return values
