"""Makes the route for a call: where it runs, and on which plan."""

import contextlib
import dataclasses
import math
from collections.abc import Hashable, Mapping, Sequence

from weft import _fitting, _native
from weft._builder import Builder
from weft._compiler import Compiler
from weft._error import Error
from weft._frameworks import HOST, NUMPY, Framework
from weft._generalizer import Example, General, Generalizer
from weft._ranged import Form, RangedGraph
from weft._route import NEW_ALIGNMENT, Placement, Route
from weft._signature import Signature, Sizes
from weft._strides import strides_at


@dataclasses.dataclass(frozen=True)
class Call:
    ids: tuple[int, ...] | None  # of a dict's keys
    frameworks: tuple[Framework, ...]
    views: tuple[_native.View, ...]
    sizes: Sizes

    @property
    def kinds(self) -> Hashable:
        """Equal for calls that may differ only in their sizes."""
        return self.ids, self.frameworks, _native.kinds(self.views), *self.sizes


@dataclasses.dataclass(frozen=True)
class Resizer:
    """What a call has settled for all those that differ from it only in their sizes."""

    placement: Placement
    form: Form
    general: General | None = None  # if the form stands in for a graph without ranges
    patterns: set[Hashable] = dataclasses.field(default_factory=set)  # of the sizes at which it may


class Router:
    """Its caller keeps threads apart."""

    _gpu = HOST  # where host arrays run

    def __init__(
        self,
        source: Builder,
        signature: Signature,
        compiler: Compiler,
        generalizer: Generalizer | None,
    ) -> None:
        self._source, self._description = source, source._description
        self._signature, self._compiler, self._settings = signature, compiler, compiler.settings
        self._may_bind = all(op.capturable for op in self._description.custom_ops)
        self._specialized: dict[frozenset[tuple[str, int]], None] = {}
        self._ranged: RangedGraph | None = None
        self._generalizer: Generalizer | None = None
        if self._description.graph.ranges():
            with contextlib.suppress(Error):
                self._ranged = RangedGraph(self._description.graph, compiler)
        elif not self._settings.compiles_each_size:
            self._generalizer = generalizer

    def use_gpu(self, gpu: int) -> None:
        """Host arrays then run there, and not on the reference. The declared sizes count as the first."""
        self._gpu = gpu
        if self._generalizer is not None:
            self._generalizer.start_with(self._example(self._description.graph))

    def is_specialized(self, sizes: Sizes) -> bool:
        return frozenset(sizes.items()) in self._specialized

    def specialize(self, sizes: Sizes) -> None:
        """Later routes for these sizes take an exact plan."""
        self._settings.remember(self._specialized, frozenset(sizes.items()), None)

    def route(self, call: Call, known: Resizer | None) -> tuple[Route, Resizer | None]:
        """`known` is the resizer of an earlier call like this one, which did not serve it."""
        placement = self._placement(call)
        views = dict(zip(placement.given, call.views, strict=False))
        sizes = self._signature.sizes_of(views, call.sizes)
        # The order of arrays that had to be sorted out depends on their sizes.
        is_in_order = call.ids is not None or list(views) == self._signature.inputs

        if self._ranged is not None and (form := self._ranged.form_for(placement, call.views, sizes)):
            resizer = Resizer(placement, form)
            if route := self.resized(resizer, call.views, sizes):
                return route, resizer if is_in_order else None

        graph = self._fitted(placement, views, sizes)
        if placement.gpu != HOST and self._generalizer is not None:
            found = self._generalizer.find(self._example(graph), graph, placement, call.views)
            if found is not None:
                general, form, sized = found
                resizer = known if known is not None and known.form is form else Resizer(placement, form, general)
                is_reusable = is_in_order and self._source._is_resizable and general.has_patterns
                if route := self._sized_route(resizer.placement if is_reusable else placement, form, sized):
                    if is_reusable:
                        resizer.patterns.add(general.pattern(sized))
                    return route, resizer if is_reusable else None

        plan = None if placement.gpu == HOST else self._compiler.plan_for(graph, sizes, placement.gpu)
        layouts = [(tensor.dims, tensor.strides) for tensor in map(graph.tensor, placement.new)]
        return Route(placement, placement.wire(graph, {}, layouts, plan)), None

    def resized(self, resizer: Resizer, arrays: tuple[object, ...], sizes: Sizes) -> Route | None:
        """A route in a time that does not grow with the graph's ops. None if the call needs a closer look."""
        sized = resizer.form.fitted(resizer.placement, arrays, sizes)
        if sized is None or (resizer.general is not None and resizer.general.pattern(sized) not in resizer.patterns):
            return None
        return self._sized_route(resizer.placement, resizer.form, sized)

    def _sized_route(self, placement: Placement, form: Form, sized: _native.Sized) -> Route | None:
        """None if it takes an exact plan that is not one of the declared plan's."""
        sizes, plan, is_general = sized.sizes, None, False
        if placement.gpu != HOST:
            # A plan for all sizes reads a ranged tensor on the GPU, even where it has one element.
            has_ranged_scalar = any(form.graph.tensor(it).labels for it in placement.host_scalars)
            is_general = not (self._settings.compiles_each_size or has_ranged_scalar or self.is_specialized(sizes))
            if not is_general and form.compiler is not self._compiler:
                return None
            if self._generalizer is not None and form.is_slow(placement, sized):
                return None  # Nobody asked for these ranges, so they must not cost speed.
            family = form.compiler.declared(placement.gpu)
            plan = family.at(sizes) if is_general else family.specialize(sizes)
        layouts = [(sized.dims(it), strides_at(sized, form.graph, it)) for it in placement.new]
        return Route(placement, placement.wire(form.graph, sizes, layouts, plan), sizes if is_general else None)

    def _example(self, graph: _native.Graph) -> Example:
        dims = {key: graph.tensor(key).dims for key in self._signature.inputs}
        return Example(dims, self._description, self._compiler)

    def _fitted(self, placement: Placement, views: Mapping[int, _native.View], sizes: Sizes) -> _native.Graph:
        """The graph with the sizes, strides and alignments of a call's arrays, and no ranges."""
        signature = self._signature
        try:
            resized = {key: views[key] for key in signature.inputs if key in views and self._source._is_resizable}
            graph = _fitting.sized(self._description, resized, sizes)
            _fitting.fit_strides(graph, {**self._settings.views, **views})
        except Error as error:
            raise signature.mismatch(list(views.values()), str(error)) from error.__cause__
        for tensor_id, view in zip(placement.given, (*views.values(), *placement.constants), strict=True):
            _fitting.fit_alignment(graph, tensor_id, view.alignment)
        for tensor_id in placement.new:
            _fitting.fit_alignment(graph, tensor_id, NEW_ALIGNMENT)
        if not placement.framework.has_strides:
            _fitting.make_row_major(graph, set(placement.new))
        return graph

    def _placement(self, call: Call) -> Placement:
        signature = self._signature
        if call.ids is not None:
            signature.check_keys(call.ids, call.views)
        ids = signature.match(call.views) if call.ids is None else call.ids
        framework, device = self._place(call, ids)
        gpu = self._gpu if device == HOST else device
        constants = self._settings.views if gpu == HOST else {}
        positions = {key: at for at, key in enumerate(ids)}
        given, new = [*ids, *constants], [key for key in signature.outputs if key not in positions]
        targets = {*signature.outputs, *signature.updated}
        written = [at for at, key in enumerate(given + new) if key in targets]
        written_arrays: dict[Framework, list[int]] = {}
        for position in written:
            if position < len(ids):
                written_arrays.setdefault(call.frameworks[position], []).append(position)
        return Placement(
            framework=framework,
            device=device,
            gpu=gpu,
            given=given,
            constants=tuple(constants.values()),
            new=new,
            given_outputs=list(map(positions.get, signature.outputs)),
            written=written,
            written_arrays=written_arrays,
            host_scalars=[key for key, view in zip(ids, call.views, strict=True) if view.device != device],
            may_bind=self._may_bind,
        )

    def _place(self, call: Call, ids: Sequence[int]) -> tuple[Framework, int]:
        """The framework and the device of the outputs. An input of one element may be anywhere on the host."""
        constants = self._settings.constants
        placed = [
            (tensor_id, framework, view.device)
            for tensor_id, framework, view in zip(ids, call.frameworks, call.views, strict=True)
            if view.device != HOST or math.prod(view.dims) != 1 or tensor_id in self._signature.updated
        ]
        on_gpu = [entry for entry in placed if entry[2] != HOST]
        if not placed:
            on_gpu = [(key, it.framework, it.device) for key, it in constants.items() if it.device != HOST]
        if not on_gpu:
            frameworks = call.frameworks or [it.framework for it in constants.values()]
            return next((framework for framework in frameworks if framework is not NUMPY), NUMPY), HOST

        first, framework, device = on_gpu[0]
        assert device is not None, "`see` refuses other devices"
        for tensor_id, other, place in placed:
            if (other, place) != (framework, device):
                raise Error(
                    f'"{self._signature.name(first)}" is of {framework.name} on GPU {device}, but '
                    f'"{self._signature.name(tensor_id)}" is of {other.name} on '
                    f"{'the host' if place == HOST else f'GPU {place}'}"
                )
        return framework, device
