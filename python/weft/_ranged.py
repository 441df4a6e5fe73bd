"""A graph with ranges, fitted to the strides and alignments of calls once for all their sizes."""

import collections
import math
from collections.abc import Mapping
from typing import NamedTuple

from weft import _fitting, _native
from weft._compiler import Compiler
from weft._data_type import data_type
from weft._error import Error, caller
from weft._report import has_last_resort
from weft._route import NEW_ALIGNMENT, Placement
from weft._signature import Sizes
from weft._strides import Formula, dense_formulas, guessed_formulas, is_row_major

_MOST_FORMS = 16
_KEPT_GUESSES = 64
_SMALL_CALL = 1 << 16  # elements, in all its arrays


class Form:
    """The graph with one choice of strides and alignments. It raises if more than its sizes depends on its ranges."""

    def __init__(self, graph: _native.Graph, compiler: Compiler) -> None:
        self.graph, self.compiler = graph, compiler
        self._sizer = _native.Sizer(graph)
        self._has_last_resort: dict[int, bool] = {}  # by GPU

    def is_slow(self, placement: Placement, sized: _native.Sized) -> bool:
        """Whether its general plan has a last resort, and the call is large enough for that to matter."""
        if (gpu := placement.gpu) not in self._has_last_resort:
            self._has_last_resort[gpu] = has_last_resort(self.compiler.declared(gpu).at(sized.sizes))
        arrays = (*placement.given, *placement.new)
        return self._has_last_resort[gpu] and sum(math.prod(sized.dims(it)) for it in arrays) > _SMALL_CALL

    def sized(self, placement: Placement, arrays: tuple[object, ...], sizes: Sizes) -> _native.Sized | None:
        """The graph at the sizes of a call, if it has them. The graph at fixed sizes can say why it has not."""
        try:
            return self._sizer.size_by(placement.given, arrays + placement.constants, sizes)
        except Error:
            return None

    def fitted(self, placement: Placement, arrays: tuple[object, ...], sizes: Sizes) -> _native.Sized | None:
        """The same, if the strides are right too."""
        sized = self.sized(placement, arrays, sizes)
        if sized is None or sized.misfits:
            return None
        if placement.framework.has_strides or all(
            is_row_major(sized.dims(it), sized.strides(it)) for it in placement.new
        ):
            return sized
        return None


class _Changes(NamedTuple):
    """From the declared form to another. Each entry starts with a tensor's id."""

    alignments: tuple[tuple[int, int], ...]
    strides: tuple[tuple[int, tuple[Formula, ...]], ...]


class RangedGraph:
    def __init__(self, graph: _native.Graph, compiler: Compiler) -> None:
        """It raises as `Form` does."""
        self.declared = Form(graph, compiler)
        self._forms: dict[_Changes, Form | None] = {}  # None where the graph refuses the changes
        self._guesses: collections.deque[_Changes] = collections.deque(maxlen=_KEPT_GUESSES)

    def form_for(self, placement: Placement, views: tuple[_native.View, ...], sizes: Sizes) -> Form | None:
        """None if these arrays need a graph of fixed sizes."""
        sized = self.declared.sized(placement, views, sizes)
        if sized is None:
            return None
        given = dict(zip(placement.given, views + placement.constants, strict=True))
        alignments = self._alignments(placement, given)
        known = [it for changes, it in self._forms.items() if it is not None and changes.alignments == alignments]
        for form in known if alignments else [self.declared, *known]:
            if form.fitted(placement, views, sizes) is not None:
                return form

        # An output's strides may follow those of an input, so they are stated whether they fit or not.
        graph = self.declared.graph
        stated = {key: view for key, view in given.items() if key in sized.misfits or graph.tensor(key).is_output}
        changes = self._believed(alignments, placement, stated)
        if changes is None or changes in self._forms or len(self._forms) >= _MOST_FORMS:
            return None
        self._forms[changes] = self._changed(changes)
        return self._forms[changes]

    def _alignments(self, placement: Placement, given: Mapping[int, _native.View]) -> tuple[tuple[int, int], ...]:
        """That of a view may change with its size, so one that is too low drops to the size of an element."""
        found = {key: view.alignment for key, view in given.items()} | dict.fromkeys(placement.new, NEW_ALIGNMENT)
        lowered = []
        for key, alignment in sorted(found.items()):
            tensor = self.declared.graph.tensor(key)
            if alignment < tensor.alignment:
                least = min(alignment, data_type(tensor.data_type).numpy.itemsize)
                lowered.append((key, alignment if alignment == NEW_ALIGNMENT else least))
        return tuple(lowered)

    def _believed(
        self, alignments: tuple[tuple[int, int], ...], placement: Placement, stated: Mapping[int, _native.View]
    ) -> _Changes | None:
        """Strides with gaps may follow no rule. So after the first guess at one, each has to come up twice."""
        graph = self.declared.graph
        row_major = {
            key: tuple(dense_formulas(graph, key, range(len(graph.tensor(key).dims))))
            for key in (() if placement.framework.has_strides else placement.new)
        }
        guesses = []
        for gaps_grow in (False, True):
            guessed = {key: guessed_formulas(graph, key, view, gaps_grow=gaps_grow) for key, view in stated.items()}
            strides = row_major | {key: formulas for key, (formulas, _) in guessed.items()}
            guesses.append(_Changes(alignments, tuple(sorted(strides.items()))))
            if not any(has_gaps for _, has_gaps in guessed.values()):
                return guesses[0]
        believed = next((it for it in guesses if not self._guesses or it in self._guesses), None)
        self._guesses += guesses
        return believed

    def _changed(self, changes: _Changes) -> Form | None:
        graph = self.declared.graph.copy()
        try:
            for key, formulas in changes.strides:
                graph.take_step("set_stride", {"tensor": ("tensor", key), "value": list(formulas)}, *caller())
            for key, alignment in changes.alignments:
                _fitting.fit_alignment(graph, key, alignment)
            graph.validate()
            return Form(graph, self.declared.compiler.for_graph(graph))
        except Error:
            return None
