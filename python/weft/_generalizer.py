"""Serves a graph without ranges at changing sizes, by describing it again with ranges on the dims that changed.

The graph at a call's own sizes decides the result, or refuses the call. The one with ranges only stands in for it, once
the two have been compared.
"""

import collections
import dataclasses
import math
import threading
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import NamedTuple

from weft import _fitting, _native
from weft._bounds import widened
from weft._compiler import Compiler
from weft._description import Description
from weft._error import Error
from weft._merging import merged
from weft._ranged import Form, RangedGraph
from weft._route import Placement
from weft._strides import Formula, same_strides

_MOST_ATTEMPTS = 16  # at describing it with ranges
_KEPT_EXAMPLES = 4
_ELEMENT_LIMIT = 1 << 31  # from which on types and kernels are others

Dims = Mapping[int, Sequence[int]]  # by input
# The inputs' axes that change, each as a tensor and an axis, by the size that they have in each example.
_Groups = Mapping[tuple[int, ...], Sequence[tuple[int, int]]]


@dataclasses.dataclass(frozen=True)
class Example:
    """A call's sizes, and all that gave its graph."""

    dims: Dims
    description: Description
    compiler: Compiler


def _groups_of(examples: Sequence[Example]) -> _Groups:
    groups = collections.defaultdict(list)
    for key in examples[0].dims:
        for axis, sizes in enumerate(zip(*(it.dims[key] for it in examples), strict=True)):
            if len(set(sizes)) > 1:
                groups[sizes].append((key, axis))
    return groups


def _are_alike(a: Example, b: Example) -> bool:
    """Whether they agree in what their native graphs do not show."""
    ours, theirs = a.compiler.settings.constants, b.compiler.settings.constants
    return a.description is b.description or (
        (a.dims.keys(), ours.keys()) == (b.dims.keys(), theirs.keys())
        and a.description.custom_ops == b.description.custom_ops
        and all(it.is_same(theirs[key]) for key, it in ours.items())
    )


def _most_elements(graph: _native.Graph) -> int:
    return max(map(math.prod, graph.distinct_dims()))


def _with_ranges(description: Description, dims: Dims, groups: _Groups) -> _native.Graph:
    """`dims` has those of the axes that stay. It raises if the graph is not valid from one example to the other."""

    def at(sizes: Sequence[Formula]) -> _native.Graph:
        changed: dict[int, list[Formula]] = {key: list(it) for key, it in dims.items()}
        for size, axes in zip(sizes, groups.values(), strict=True):
            for key, axis in axes:
                changed[key][axis] = size
        return description.retaken({key: it for key, it in changed.items() if it != description.graph.tensor(key).dims})

    def between(lows: Sequence[int], highs: Sequence[int]) -> _native.Graph:
        return at([("range", f"size_{index}", *it) for index, it in enumerate(zip(lows, highs, strict=True))])

    def elements_at(sizes: Sequence[int]) -> float:
        try:
            return _most_elements(at(sizes))
        except Error:
            return math.inf

    seen = list(map(min, groups)), list(map(max, groups))
    if _most_elements(between(*seen)) >= _ELEMENT_LIMIT:
        raise Error("a tensor is too large for one plan to serve all these sizes", "unsupported")
    return between(*widened(*seen, elements_at))


class General:
    """A graph with ranges that covers some examples. It raises if there is none."""

    def __init__(self, examples: Sequence[Example], description: Description, groups: _Groups, first: Dims) -> None:
        self.examples = examples
        last = examples[-1]
        graph = _with_ranges(description, last.dims, groups)
        _fitting.fit_strides(graph, last.compiler.settings.views)
        graph.validate()
        self.ranged = RangedGraph(graph, last.compiler.for_graph(graph))
        # Whether `pattern` holds, which knows nothing of a formula that the caller's code has read.
        self.has_patterns = all(
            kind == "dims" or not graph.size_of(it)[1] for kind, it in description.decisive_readings()
        )
        known = (*description.graph.distinct_dims(), *graph.distinct_dims(), *first.values())
        self._known_sizes = {0, 1}.union(*known)

    def pattern(self, sized: _native.Sized) -> Hashable:
        """Equal for sizes at which one `Description` takes equal steps, and is refused or not alike.

        Broadcasting, a bias's axis, the order of a call's arrays and the guards against stale sizes ask only which dims
        equal each other, 0, 1 or those that were described.
        """
        dims = sized.ranged_dims()
        return tuple([dim if dim in self._known_sizes else ~dims.index(dim) for dim in dims])

    def stand_in(
        self, example: Example, exact: _native.Graph, placement: Placement, views: tuple[_native.View, ...]
    ) -> "StandIn | None":
        """What gives the results of `exact`, which is the example's graph and fits the arrays."""
        declared = self.ranged.declared
        sized = declared.sized(placement, views, {})
        if sized is None or not _are_alike(example, self.examples[-1]):
            return None
        try:
            if not declared.graph.specialized(sized.sizes).computes_as(exact):
                return None
        except Error:
            return None
        form = self.ranged.form_for(placement, views, {})
        if form is None or (sized := form.fitted(placement, views, {})) is None:
            return None
        if all(same_strides(sized.dims(it), sized.strides(it), exact.tensor(it).strides) for it in placement.new):
            return StandIn(self, form, sized)
        return None


class StandIn(NamedTuple):
    general: General
    form: Form
    sized: _native.Sized


class Generalizer:
    """For the GPU calls of a graph, or of a function's graphs that differ in their sizes. Threads may share it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._first: Dims | None = None
        self._generals: list[General] = []  # the newest first
        self._unserved: collections.deque[Example] = collections.deque(maxlen=_KEPT_EXAMPLES)  # likewise
        self._attempts = 0

    def start_with(self, example: Example) -> None:
        """The first sizes keep their exact plan."""
        self._first = example.dims
        self._unserved.appendleft(example)

    def find(
        self, example: Example, exact: _native.Graph, placement: Placement, views: tuple[_native.View, ...]
    ) -> StandIn | None:
        """As `General.stand_in`, and its plan is ready. None if `exact` has to be compiled."""
        with self._lock:
            if self._first is None:
                self.start_with(example)
            if example.dims == self._first or any(0 in it for it in example.dims.values()):
                return None
            for general in self._candidates(example, placement, views):
                if found := general.stand_in(example, exact, placement, views):
                    return found if self._compiles(found, placement.gpu) else None
            if all(it.dims != example.dims for it in self._unserved):
                self._unserved.appendleft(example)
            return None

    def _candidates(self, example: Example, placement: Placement, views: tuple[_native.View, ...]) -> Iterator[General]:
        """Those that there are, and then a new one for the example with the newest's, or else with an unserved one."""
        yield from self._generals
        with_its_steps = (it for it in self._generals if it.examples[-1].description is example.description)
        if any(it.ranged.declared.sized(placement, views, {}) for it in with_its_steps):
            return  # another would be no better
        for earlier in [it.examples for it in self._generals[:1]] + [[it] for it in self._unserved]:
            if general := self._attempt([*earlier, example]):
                self._generals.insert(0, general)
                yield general
                return

    def _compiles(self, found: StandIn, gpu: int) -> bool:
        """A plan for generous sizes may fail where an exact one does not, as for lack of memory."""
        try:
            found.form.compiler.declared(gpu)
        except Error:
            self._generals.remove(found.general)
            self._attempts = _MOST_ATTEMPTS
            return False
        return True

    def _attempt(self, examples: Sequence[Example]) -> General | None:
        assert self._first is not None
        if self._attempts == _MOST_ATTEMPTS or not _are_alike(examples[0], examples[-1]):
            return None
        groups = _groups_of(examples)
        if not groups or any(0 in sizes for sizes in groups):
            return None
        axes = {sizes: ("axis", *axes[0]) for sizes, axes in groups.items()}
        description = merged([it.description for it in examples], axes)
        if description is None:
            return None
        self._attempts += 1
        try:
            return General(examples, description, groups, self._first)
        except Error:
            return None
