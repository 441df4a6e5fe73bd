"""A graph that a model has become, and the inputs that it serves."""

import functools
import itertools
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import onnx

import weft
from weft._expression.dims import at_largest
from weft._expression.emit import Emitter
from weft._expression.value import Value, in_order
from weft._sizes import Symbolic, fixed
from weft._sizes.bounds import most
from weft._sizes.coverage import Coverage
from weft._sizes.region import NeedsExampleError, Region, RestartError, UndecidedError

from ._folding import Folder
from ._importer import Importer
from ._interface import Interface
from ._loading import checking
from ._types import Array

Shapes: TypeAlias = tuple[tuple[int, ...], ...]

KEPT_SHAPES = 1024  # whose sizes a variant need not work out again


class Variant:
    """The model for the shapes of a region, and for some values of the inputs that decide other shapes."""

    def __init__(self, emitter: Emitter, coverage: Coverage, deciders: Mapping[int, Any]) -> None:
        self.graph = emitter.graph
        self.plan: weft.Plan | None = None
        self.needs_sizes = not coverage.are_ranges_axes  # whether a call must state them
        emitted = [tensor.name for tensor in self.graph.outputs]
        self.output_order = [emitted.index(name) for name in emitter.output_names]  # of the model's, in the graph
        self._deciders = deciders  # by input, as lists
        self._sizes = functools.lru_cache(KEPT_SHAPES)(coverage.sizes)
        self._runs = functools.lru_cache(KEPT_SHAPES)(lambda *sizes: itertools.count(1))
        self._last_fixed: tuple[Mapping[str, int], weft.Graph] = {}, self.graph

    def sizes_for(self, shapes: Shapes, inputs: Sequence[Any]) -> dict[str, int] | None:
        """Of the graph's ranges. None if it does not serve these inputs."""
        sizes = self._sizes(shapes)
        if sizes is None or any(inputs[index].tolist() != data for index, data in self._deciders.items()):
            return None
        return sizes

    def count_run(self, sizes: Mapping[str, int]) -> int:
        """The runs at these sizes, with this one."""
        return int(next(self._runs(*sizes.values())))

    def graph_at(self, sizes: Mapping[str, int]) -> weft.Graph:
        """It has no ranges, and the names and constants of `graph`, as the plan for these sizes does."""
        known, graph = self._last_fixed
        if known != sizes:
            graph = weft.Graph._loaded(self.graph._graph.specialized(sizes), ())
            graph._constants = dict(self.graph._constants)
            self._last_fixed = sizes, graph
        return graph


@dataclass(frozen=True)
class Source:
    """All that an import reads."""

    model: onnx.ModelProto  # without its inputs and initialisers
    initializers: Mapping[str, Value]
    interface: Interface
    allow_tf32: bool

    def variant_for_any_inputs(self) -> Variant:
        """Raises `NeedsExampleError` if there is none, or if the model fails at the sizes that were tried."""
        region = Region(self.interface.shapes, self.interface.ranges, None)
        is_symbolic = bool(region.symbols)
        try:
            return self._variant(region, None)
        except (weft.Error, UndecidedError) as error:
            if not is_symbolic:
                raise
            raise NeedsExampleError(f"no graph was found for all sizes ({error})") from error

    def variant_for(self, shapes: Shapes, inputs: Sequence[Any]) -> Variant:
        """With ranges where it can. An error is that of an import for just these shapes."""
        region = Region(self.interface.shapes, self.interface.ranges, shapes)
        if region.symbols:
            with suppress(weft.Error, UndecidedError):
                return self._variant(region, inputs)
        return self._variant(Region(shapes, {}, shapes), inputs)

    def _variant(self, region: Region, inputs: Sequence[Any] | None) -> Variant:
        """Imports until the region has no symbol to replace, and once more if ops depend on its final bounds."""
        is_settled = False
        with checking("the model"):
            while True:
                values = self.interface.values(region.shapes)
                deciders: dict[int, Any] = {}
                try:
                    folder = Folder(region, functools.partial(_read, values, inputs, deciders))
                    outputs = Importer(self.model, values, folder).outputs(self.initializers)
                    counts = {each.size for each in in_order([*values, *outputs])}
                    gains = region.settle([each for each in counts if isinstance(each, Symbolic)])
                    _fix_falling_sizes(outputs)
                except (RestartError, NeedsExampleError, weft.Error):
                    if not region.is_stale:
                        raise
                if region.is_stale:
                    region.restart()
                elif is_settled or not gains:
                    break
                else:
                    is_settled = True
            coverage = Coverage(region)
            named = [(port.name, value) for port, value in zip(self.model.graph.output, outputs, strict=True)]
            with region.unchanged():
                return Variant(Emitter(values, named, coverage.ranges, self.allow_tf32), coverage, deciders)


def _fix_falling_sizes(outputs: Sequence[Value]) -> None:
    """An output of a graph may not grow as a range shrinks, as a remainder does."""
    for value in outputs:
        fixed(size for size, top in zip(value.shape, at_largest(value.shape), strict=True) if most(size) > top)


def _read(values: list[Value], inputs: Sequence[Any] | None, deciders: dict[int, Any], value: Value) -> Array:
    if inputs is None:
        raise NeedsExampleError(f'the input "{value.origin}" decides a shape or a branch')
    index = values.index(value)
    deciders[index] = inputs[index].tolist()
    array: Array = np.array(deciders[index], value.dtype)
    return array
