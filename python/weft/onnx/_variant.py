"""The graphs that a model has become, and the inputs that they serve."""

import functools
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np
import onnx

import weft
from weft._expression.dims import at_largest
from weft._expression.masks import spell_out_causal_masks
from weft._expression.value import Value, in_order
from weft._sizes import Symbolic, fixed
from weft._sizes.bounds import most
from weft._sizes.coverage import Coverage
from weft._sizes.region import NeedsExampleError, Region, RestartError, UndecidedError

from ._emulation import with_native_types
from ._errors import LimitError, UnsupportedError, invalid_model
from ._folding import Folder
from ._importer import Importer
from ._interface import Interface
from ._loading import checking
from ._measuring import Found, Measurement, Measurer, UnmeasuredError
from ._precision import Precision, peaks_of
from ._stages import KEPT_SHAPES, Part, Stage, parts_of, stages_of
from ._types import CARRIERS, Array

Shapes: TypeAlias = tuple[tuple[int, ...], ...]
Named: TypeAlias = list[tuple[str, Value]]


class Variant:
    """The model for the shapes of a region, and for some values of what decides other shapes and branches.

    One that is not `is_whole` only leads up to a measurement, without which the rest cannot be imported.
    """

    def __init__(
        self,
        stages: list[Stage],
        coverage: Coverage,
        deciders: Mapping[int, Any],
        outputs: Named | None,
        shared: Mapping[int, int],
    ) -> None:
        self.stages, self.is_whole = stages, outputs is not None
        self.output_names = [name for name, _ in outputs or ()]
        types = enumerate(value.dtype for _, value in outputs or ())
        self.emulated_outputs = {index: dtype for index, dtype in types if dtype in CARRIERS}
        self.shared_outputs = shared  # For each output that no graph gives, the input that it is.
        self.measurements = [each for stage in stages for each in stage.measurements]
        self.needs_sizes = bool(self.measurements) or not coverage.are_ranges_axes  # whether a call must state them
        self._deciders = deciders  # by input, as lists
        self._sizes = functools.lru_cache(KEPT_SHAPES)(coverage.sizes)

    def sizes_for(self, shapes: Shapes, inputs: Sequence[Any], found: Found) -> dict[str, int] | None:
        """Of the ranges that are known so far. None if it does not serve these inputs and measurements."""
        sizes = self._sizes(shapes) if not self.measurements else self.measured_sizes(shapes, found)
        if sizes is None or any(inputs[index].tolist() != data for index, data in self._deciders.items()):
            return None
        return sizes

    def measured_sizes(self, shapes: Shapes, found: Found) -> dict[str, int] | None:
        """As `sizes_for`, with no look at the inputs."""
        measured: dict[int, tuple[int, ...] | None] = {}
        for each in self.measurements:
            if each.shape_index is not None:
                measured[each.shape_index] = (1, *found[each.key]) if each.key in found else None
            elif found.get(each.key, each.expected) != each.expected:
                return None
        return self._sizes((*shapes, *(measured[index] for index in sorted(measured))))


@dataclass(frozen=True)
class Source:
    """All that an import reads."""

    model: onnx.ModelProto  # without its inputs and initialisers
    initializers: Mapping[str, Value]
    interface: Interface
    precision: Precision
    shares_caches: bool

    def variant_for_any_inputs(self) -> Variant:
        """Raises `NeedsExampleError` if there is none, or if the model fails at the sizes that were tried."""
        region = Region(self.interface.declared(None), self.interface.ranges, None)
        is_symbolic = bool(region.symbols)
        try:
            return self._variant(region, None, Measurer(region, {}, has_symbols=True, may_guess=True))
        except (weft.Error, UndecidedError) as error:
            is_unsupported = isinstance(error, UnsupportedError)
            has_guessed = len(region.shapes) > region.input_count and not is_unsupported
            if not (is_symbolic or has_guessed) or (is_unsupported and not isinstance(error, LimitError)):
                raise
            raise NeedsExampleError(f"no graph was found for all sizes ({error})") from error

    def variant_for(self, shapes: Shapes, inputs: Sequence[Any], found: Found) -> Variant:
        """With ranges where it can. An error is that of an import for just these shapes."""
        for may_guess in (True, False):
            region = Region(self.interface.declared(shapes), self.interface.ranges, shapes)
            with suppress(weft.Error, UndecidedError):
                return self._variant(region, inputs, Measurer(region, found, has_symbols=True, may_guess=may_guess))
            if len(region.shapes) == region.input_count:
                break
        region = Region(shapes, {}, shapes)
        return self._variant(region, inputs, Measurer(region, found, has_symbols=False, may_guess=False))

    def _variant(self, region: Region, inputs: Sequence[Any] | None, measurer: Measurer) -> Variant:
        gains = False
        with checking("the model"):
            while True:
                values = self.interface.values(region.shapes[: region.input_count])
                deciders: dict[int, Any] = {}
                measurer.restart()
                folder = Folder(region, values, functools.partial(_read, values, inputs, deciders), measurer)
                importer = Importer(self.model, folder, self.shares_caches)
                try:
                    outputs = self._outputs(importer, values, measurer, has_example=inputs is not None)
                    shared = _shared_caches(values, [value for _, value in outputs or []])
                    new = [each for index, each in enumerate(outputs or []) if index not in shared]
                    results, parts = self._lowered(new, measurer.made, region)
                    counts = {each.size for each in (*values, *(it for part in parts for it in part.values))}
                    gains = region.settle([each for each in counts if isinstance(each, Symbolic)])
                    _fix_falling_sizes(
                        [*(each for _, each in results), *(each for part in parts for each in part.kept)]
                    )
                except (RestartError, NeedsExampleError, weft.Error):
                    if not region.is_stale:
                        raise
                if not region.needs_another_import(gains):
                    break
            if sum(each.shape_index is not None for each in measurer.made) < len(region.shapes) - region.input_count:
                raise invalid_model("a size is measured only for some shapes")
            coverage = Coverage(region)
            with region.unchanged():
                stages = stages_of(parts, values, importer.seeds, results, coverage, self.precision.allows_tf32)
            return Variant(stages, coverage, deciders, outputs, shared)

    def _outputs(self, importer: Importer, values: list[Value], measurer: Measurer, has_example: bool) -> Named | None:
        """None if the import stops at a measurement."""
        try:
            outputs = importer.outputs({**self.initializers, **self.interface.typed(values)})
        except UnmeasuredError:
            if not has_example:
                raise NeedsExampleError(f'data decides what "{measurer.made[-1].node}" does') from None
            return None
        if self.precision.is_calibrating:
            return peaks_of(outputs)
        return [(port.name, value) for port, value in zip(self.model.graph.output, outputs, strict=True)]

    def _lowered(self, outputs: Named, made: Sequence[Measurement], region: Region) -> tuple[Named, list[Part]]:
        """The outputs in Weft's types and the model's precision, and the parts that compute them."""
        roots = with_native_types([*(each.value for each in made), *(value for _, value in outputs)])
        spell_out_causal_masks(roots)
        roots = self.precision.applied(roots)
        measurements = [replace(each, value=value) for each, value in zip(made, roots, strict=False)]
        results = [(name, value) for (name, _), value in zip(outputs, roots[len(made) :], strict=True)]
        return results, parts_of(measurements, roots[len(made) :], region)


def _shared_caches(inputs: Sequence[Value], outputs: Sequence[Value]) -> dict[int, int]:
    """The outputs that are inputs which have been written on the way to the others, and those inputs."""
    caches = {index: each for index, each in enumerate(outputs) if each.op == "cache_write"}
    written = set(in_order([each for each in outputs if each.op != "cache_write"])) if caches else set()
    return {index: inputs.index(each.operands[0]) for index, each in caches.items() if each in written}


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
