"""A model that is ready to run, and the graphs that it has become."""

import os
import threading
from collections.abc import Mapping, Sequence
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

from ._errors import invalid_argument
from ._importer import initializers_of
from ._interface import Interface
from ._loading import checking
from ._support import require_support
from ._variant import Source, Variant

Inputs = Sequence[Any] | Mapping[str, Any]

KEPT_GRAPHS = 8  # besides the one for any inputs
FREQUENT_RUNS = 100  # by when last resorts have lost about as long as compiling takes

_WEIGHTS_METADATA = {"format": "weft.constants", "version": "1"}


class Model(BackendRep):
    """What `prepare` returns. Inputs are arrays of any framework, in the model's order or by name.

    It never changes, so its copy is itself. A pickle holds its nodes, weights and options, but no plan.
    """

    def __init__(
        self,
        model: onnx.ModelProto,
        allow_tf32: bool,
        ranges: Bounds | None,
        options: weft.CompileOptions,
        is_on_gpu: bool,
    ) -> None:
        require_support(model)
        self._options, self._is_on_gpu = options, is_on_gpu
        with checking("the model"):
            # Some inputs import the nodes again, so they are copied: the caller may go on to change the model.
            graph = onnx.GraphProto(node=model.graph.node, output=model.graph.output)
            nodes = onnx.ModelProto(graph=graph, opset_import=model.opset_import, functions=model.functions)
            self._source = Source(nodes, initializers_of(model.graph), Interface(model.graph, ranges), allow_tf32)
            self._start()

    def _start(self) -> None:
        self._outputs = namedtupledict("Outputs", self.output_names)
        self._lock = threading.Lock()
        self._sharing = Sharing()
        # Their candidates come from exact plans of a graph with ranges, whose steps read a `Weights`.
        self._forced_sharing = Sharing(from_the_first=True)
        self._has_run = False
        self._recent: list[Variant] = []  # the last used first
        self._forced: dict[tuple[object, ...], weft.Plan] = {}  # by variant and sizes, the last used last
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
        arrays = self._source.interface.ordered(inputs)
        chosen, sizes = self._variant_for(arrays)
        if self._is_on_gpu and self._options.get("forced"):
            results = self._exact_plan(chosen, sizes)(*arrays)
        else:
            runnable = self._plan_to_run(chosen, sizes) if self._is_on_gpu else chosen.graph
            results = runnable(*arrays, sizes=sizes if chosen.needs_sizes else None)
        results = results if isinstance(results, tuple) else (results,)
        outputs: tuple[Any, ...] = self._outputs(*[results[index] for index in chosen.output_order])
        return outputs

    def graph(self, inputs: Inputs | None = None) -> weft.Graph:
        """The graph, with a range for each symbolic dim. With inputs, the one that runs on them, at their sizes."""
        if inputs is None:
            return self._general_variant().graph
        chosen, sizes = self._variant_for(self._source.interface.ordered(inputs))
        return chosen.graph_at(sizes)

    def plan(self, inputs: Inputs | None = None) -> weft.Plan:
        """That graph, compiled for the GPU. With inputs it is the exact plan, which runs at their sizes then use."""
        if inputs is None:
            return self._plan_of(self._general_variant())
        return self._exact_plan(*self._variant_for(self._source.interface.ordered(inputs)))

    def save(self, folder: str | os.PathLike[str], inputs: Inputs | None = None) -> None:
        """Writes that graph to `graph.json`, and its constants to `model.safetensors`."""
        graph, path = self.graph(inputs), Path(checked_path(folder))
        try:
            path.mkdir(parents=True, exist_ok=True)
            safetensors.numpy.save_file(graph.constants, path / "model.safetensors", _WEIGHTS_METADATA)
        except (OSError, safetensors.SafetensorError) as error:
            raise weft.Error(f"{path}: {error}", "io") from error
        graph.save(path / "graph.json")

    def _general_variant(self) -> Variant:
        if self._general is None:
            raise invalid_argument(f"{self._obstacle}: give example inputs")
        return self._general

    def _plan_of(self, chosen: Variant) -> weft.Plan:
        with self._lock:
            if chosen.plan is None:
                chosen.plan = compiled(chosen.graph, self._options, sharing=self._sharing)
            return chosen.plan

    def _exact_plan(self, chosen: Variant, sizes: Mapping[str, int]) -> weft.Plan:
        if not sizes:
            return self._plan_of(chosen)
        if not self._options.get("forced"):
            return self._plan_of(chosen).specialize(sizes)
        with self._lock:  # A candidate is for one size, so a graph with ranges takes none.
            key = chosen, *sizes.values()
            plan = self._forced.pop(key, None) or compiled(
                chosen.graph_at(sizes), self._options, sharing=self._forced_sharing
            )
            self._forced = dict([*self._forced.items(), (key, plan)][-KEPT_GRAPHS:])
            return plan

    def _plan_to_run(self, chosen: Variant, sizes: Mapping[str, int]) -> weft.Plan:
        """Many callers have one shape, so the first gets an exact plan. So does a frequent one that runs slowly."""
        plan = chosen.plan or self._plan_of(chosen)
        if sizes and (
            not self._has_run or (chosen.count_run(sizes) == FREQUENT_RUNS and has_last_resort(plan._native.at(sizes)))
        ):
            plan.specialize(sizes)
        self._has_run = True
        return plan

    def _variant_for(self, inputs: Sequence[Any]) -> tuple[Variant, dict[str, int]]:
        """With the sizes of its ranges."""
        self._source.interface.check_types(inputs)
        shapes = tuple([tuple(each.shape) for each in inputs])
        if self._general is not None and (sizes := self._general.sizes_for(shapes, inputs)) is not None:
            return self._general, sizes
        self._source.interface.check_shapes(shapes)
        with self._lock:
            for each in self._recent:
                if (sizes := each.sizes_for(shapes, inputs)) is not None:
                    self._recent.remove(each)
                    break
            else:
                each = self._source.variant_for(shapes, inputs)
                sizes = each.sizes_for(shapes, inputs)
                assert sizes is not None, "a region holds its example"
            self._recent = [each, *self._recent[: KEPT_GRAPHS - 1]]
            return each, sizes
