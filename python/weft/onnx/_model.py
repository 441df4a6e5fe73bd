"""A model that is ready to run, and the graphs that it has become."""

import itertools
import os
import secrets
import threading
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import onnx
import safetensors.numpy
from onnx.backend.base import BackendRep, namedtupledict

import weft
from weft._error import checked_path
from weft._plan import compiled
from weft._report import has_last_resort
from weft._sharing import Sharing
from weft._sizes.region import Bounds, NeedsExampleError

from ._errors import UnsupportedError, invalid_argument
from ._importer import initializers_of
from ._interface import Interface, in_type
from ._loading import checking
from ._measuring import Found
from ._order import sort_nodes
from ._precision import Precision, checked_examples
from ._stages import Stage
from ._support import require_support
from ._variant import Shapes, Source, Variant

Inputs = Sequence[Any] | Mapping[str, Any]

KEPT_GRAPHS = 8  # besides the one for any inputs
MOST_ATTEMPTS = 64  # of one run, each of which makes another measurement
FREQUENT_RUNS = 100  # by when last resorts have lost about as long as compiling takes

_WEIGHTS_METADATA = {"format": "weft.constants", "version": "1"}


class Model(BackendRep):
    """What `prepare` returns. Inputs are arrays of any framework, in the model's order or by name.

    It never changes, so its copy is itself. A pickle holds its nodes, weights and options, but no plan.
    """

    def __init__(
        self,
        model: onnx.ModelProto,
        precision: Precision,
        examples: Sequence[Inputs],
        ranges: Bounds | None,
        options: weft.CompileOptions,
        is_on_gpu: bool,
        shares_caches: bool,
    ) -> None:
        require_support(model)
        self._options, self._is_on_gpu = options, is_on_gpu
        with checking("the model"):
            # Some inputs import the nodes again, so they are copied: the caller may go on to change the model.
            graph = onnx.GraphProto(node=model.graph.node, output=model.graph.output)
            sort_nodes(graph)
            nodes = onnx.ModelProto(graph=graph, opset_import=model.opset_import, functions=model.functions)
            interface = Interface(model.graph, ranges)
            self._source = Source(nodes, initializers_of(model.graph), interface, precision, shares_caches)
        if checked_examples(examples, precision):
            self._source = replace(self._source, precision=self._calibrated(examples))
        self._start()

    def _calibrated(self, examples: Sequence[Inputs]) -> Precision:
        """Runs the model in f32, with the largest magnitudes around its products as the outputs."""
        precision = self._source.precision
        self._source = replace(self._source, precision=replace(precision, is_calibrating=True))
        self._start()
        for inputs in examples:
            variant, results = self._run(inputs)
            precision = precision.with_peaks(zip(variant.output_names, map(float, results), strict=True))
        return precision

    def _start(self) -> None:
        self._outputs = namedtupledict("Outputs", self.output_names)
        self._lock = threading.Lock()
        self._sharing = Sharing()
        # Their candidates come from exact plans of a graph with ranges, whose steps read a `Weights`.
        self._forced_sharing = Sharing(from_the_first=True)
        self._run_count = itertools.count()
        self._has_run = False
        self._recent: list[Variant] = []  # the last used first
        self._forced: dict[tuple[object, ...], weft.Plan] = {}  # by stage and sizes, the last used last
        self._general: Variant | None = None
        self._obstacle = ""  # why there is no general one
        try:
            self._general = self._source.variant_for_any_inputs()
        except NeedsExampleError as error:
            self._obstacle = str(error)

    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __getstate__(self) -> dict[str, Any]:
        options = {key: it for key, it in self._options.items() if key != "progress"}
        return {"_source": self._source, "_options": options, "_is_on_gpu": self._is_on_gpu}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        self._start()

    @property
    def input_names(self) -> list[str]:
        """Without those that have an initialiser, which are constants."""
        return list(self._source.interface.names)

    @property
    def output_names(self) -> list[str]:
        return [each.name for each in self._source.model.graph.output]

    def run(self, inputs: Inputs, **kwargs: Any) -> tuple[Any, ...]:
        """The outputs, in the inputs' framework. The tuple can be indexed by name too."""
        if kwargs:
            raise invalid_argument(f"run takes no options, but was given {', '.join(kwargs)}")
        variant, results = self._run(inputs)
        for index, dtype in variant.emulated_outputs.items():
            results[index] = in_type(results[index], dtype)
        outputs: tuple[Any, ...] = self._outputs(*results)
        return outputs

    def graph(self, inputs: Inputs | None = None) -> weft.Graph:
        """The graph, with a range for each symbolic dim. With inputs, the one that runs on them, at their sizes."""
        stage, sizes = self._only_stage(inputs)
        return stage.graph if inputs is None else stage.graph_at(sizes)

    def plan(self, inputs: Inputs | None = None) -> weft.Plan:
        """That graph, compiled for the GPU. With inputs it is the exact plan, which runs at their sizes then use."""
        return self._exact_plan(*self._only_stage(inputs))

    def save(self, folder: str | os.PathLike[str], inputs: Inputs | None = None) -> None:
        """Writes that graph to `graph.json`, and its constants to `model.safetensors`."""
        graph, path = self.graph(inputs), Path(checked_path(folder))
        try:
            path.mkdir(parents=True, exist_ok=True)
            safetensors.numpy.save_file(graph.constants, path / "model.safetensors", _WEIGHTS_METADATA)
        except (OSError, safetensors.SafetensorError) as error:
            raise weft.Error(f"{path}: {error}", "io") from error
        graph.save(path / "graph.json")

    def _run(self, inputs: Inputs) -> tuple[Variant, list[Any]]:
        """Starts again with another variant whenever a measurement shows that the last does not serve the inputs."""
        arrays, shapes = self._arrays(inputs)
        given = [*arrays, secrets.randbits(63), next(self._run_count)]  # as `Seeds` lists them
        found: dict[Hashable, list[Any]] = {}
        for _ in range(MOST_ATTEMPTS):
            variant, sizes = self._variant_for(arrays, shapes, found)
            if (results := self._attempt(variant, list(given), shapes, sizes, found)) is not None:
                for output, source in variant.shared_outputs.items():
                    results.insert(output, arrays[source])
                return variant, results
        raise UnsupportedError(f"more than {MOST_ATTEMPTS} branches or iterations that depend on data")

    def _attempt(
        self, variant: Variant, arrays: list[Any], shapes: Shapes, sizes: dict[str, int], found: dict[Hashable, Any]
    ) -> list[Any] | None:
        for stage in variant.stages:
            own = {name: sizes[name] for name in stage.range_names}
            operands = [arrays[index] for index in stage.reads]
            if self._is_on_gpu and self._options.get("forced"):
                results = self._exact_plan(stage, own)(*operands)
            else:
                runnable = self._plan_to_run(variant, stage, own) if self._is_on_gpu else stage.graph
                results = runnable(*operands, sizes=own if variant.needs_sizes else None)
            results = results if isinstance(results, tuple) else (results,)
            results = [results[index] for index in stage.output_order]
            for measurement, array in zip(stage.measurements, results, strict=False):
                found[measurement.key] = array.tolist()
                if (known := variant.measured_sizes(shapes, found)) is None:
                    return None  # The later ones may have been computed for another branch.
                sizes = known
            arrays += results[len(stage.measurements) :]
        return list(results)

    def _arrays(self, inputs: Inputs) -> tuple[Sequence[Any], Shapes]:
        arrays = self._source.interface.carried(self._source.interface.ordered(inputs))
        return arrays, tuple([tuple(each.shape) for each in arrays])

    def _only_stage(self, inputs: Inputs | None) -> tuple[Stage, dict[str, int]]:
        """With the sizes of the inputs."""
        variant, sizes = (self._general, {}) if inputs is None else self._variant_for(*self._arrays(inputs), {})
        if variant is None:
            raise invalid_argument(f"{self._obstacle}: give example inputs")
        if variant.measurements:
            node = variant.measurements[0].node
            raise weft.Error(f'the model is several graphs, since data decides what "{node}" does', "unsupported")
        return variant.stages[0], sizes

    def _plan_of(self, stage: Stage) -> weft.Plan:
        with self._lock:
            if stage.plan is None:
                stage.plan = compiled(stage.graph, self._options, sharing=self._sharing)
            return stage.plan

    def _exact_plan(self, stage: Stage, sizes: Mapping[str, int]) -> weft.Plan:
        if not sizes:
            return self._plan_of(stage)
        if not self._options.get("forced"):
            return self._plan_of(stage).specialize(sizes)
        with self._lock:  # A candidate is for one size, so a graph with ranges takes none.
            key = stage, *sizes.values()
            plan = self._forced.pop(key, None) or compiled(
                stage.graph_at(sizes), self._options, sharing=self._forced_sharing
            )
            self._forced = dict([*self._forced.items(), (key, plan)][-KEPT_GRAPHS:])
            return plan

    def _plan_to_run(self, variant: Variant, stage: Stage, sizes: Mapping[str, int]) -> weft.Plan:
        """Many callers have one shape, so the first gets an exact plan. So does a frequent one that runs slowly."""
        plan = stage.plan or self._plan_of(stage)
        is_first = not (self._has_run or variant.measurements)
        if sizes and (
            is_first or (stage.count_run(sizes) == FREQUENT_RUNS and has_last_resort(plan._native.at(sizes)))
        ):
            plan.specialize(sizes)
        self._has_run = True
        return plan

    def _variant_for(self, inputs: Sequence[Any], shapes: Shapes, found: Found) -> tuple[Variant, dict[str, int]]:
        """With the sizes of its ranges."""
        # The general variant may rest on a wrong guess at a measurement, which a run would find out each time.
        general = [] if self._general is None else [self._general]
        if (
            general
            and not general[0].measurements
            and (sizes := general[0].sizes_for(shapes, inputs, found)) is not None
        ):
            return general[0], sizes
        self._source.interface.check_shapes(shapes)
        with self._lock:
            for each in (*self._recent, *general):
                if (sizes := each.sizes_for(shapes, inputs, found)) is not None:
                    break
            else:
                each = self._source.variant_for(shapes, inputs, found)
                sizes = each.sizes_for(shapes, inputs, found)
                assert sizes is not None, "a region holds its example"
            if each.is_whole:
                self._recent = [each, *(other for other in self._recent if other is not each)][:KEPT_GRAPHS]
            return each, sizes
