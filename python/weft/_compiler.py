"""The GPU plans of one graph: for the layouts that it declares, and for any others that calls bring."""

import contextlib
import dataclasses
import math
from collections.abc import Callable, Collection, Hashable, Mapping
from typing import Any, TypeVar

from weft import _native
from weft._constant import Constant
from weft._devices import require_cuda
from weft._error import Error
from weft._report import Support
from weft._sharing import DeviceCopy, Reader, Sharing

_Key = TypeVar("_Key", bound=Hashable)
_Item = TypeVar("_Item")

_DEFAULT_LIMIT = 256


@dataclasses.dataclass(frozen=True)
class Settings:
    """What all the plans of a runner are made with."""

    options: Mapping[str, Any]  # from `encode_options`, with the caller's "weights" if there are any
    constants: Mapping[int, Constant]  # without those weights
    views: Mapping[int, _native.View]  # of the constants
    inputs: frozenset[str]  # the names of those that calls give
    sharing: Sharing
    forget_routes: Callable[[], None]  # called when a plan is replaced

    @property
    def compiles_each_size(self) -> bool:
        """Tuning is for one size. So are deterministic results, whose bits must not depend on earlier calls."""
        return self.options.get("effort") == "tuned" or bool(self.options.get("deterministic"))

    def remember(self, table: dict[_Key, _Item], key: _Key, item: _Item) -> _Item:
        """Adds an entry. Beyond the limit on sizes, the oldest goes."""
        if key not in table and len(table) >= max(self.options.get("specialization_limit", _DEFAULT_LIMIT), 1):
            del table[next(iter(table))]
        table[key] = item
        return item


class Compiler:
    def __init__(self, graph: _native.Graph, settings: Settings) -> None:
        self._graph, self.settings = graph, settings
        self._is_restored = False
        self._declared: dict[int, _native.Plan] = {}  # by GPU
        self._copies: dict[int, DeviceCopy] = {}  # likewise
        self._others: dict[str, Compiler] = {}  # by printed graph

    def for_graph(self, graph: _native.Graph) -> "Compiler":
        """One with the same constants and options for `graph`, which has the same tensors."""
        options = {**self.settings.options, "forced": []}  # a candidate is for one size and layout
        return Compiler(graph, dataclasses.replace(self.settings, options=options))

    def declared(self, device: int) -> "_native.Plan":
        """The plan of the graph as it was described. It has the graph's ranges."""
        return self._declared.get(device) or self._make(device, None)

    def restore(self, saved: "_native.SavedPlan", device: int) -> "_native.Plan":
        """Takes the saved plan for the declared one."""
        self._is_restored = True
        return self._make(device, saved)

    def release(self, device: int) -> bool:
        """Lets go of the declared plan, unless compiling could not give that back."""
        if self._is_restored or self.settings.compiles_each_size or self.settings.options["forced"]:
            return False
        if self._declared.pop(device, None) is None:
            return False
        self.settings.forget_routes()
        return True

    def plan_for(self, graph: _native.Graph, sizes: Mapping[str, int], device: int) -> "_native.Plan":
        """`graph` is the described one at `sizes`, fitted to the arrays of a call."""
        printed = graph.describe()  # all that fitting can change is in it
        if printed == self._graph.specialized(sizes).describe():
            return self.declared(device).specialize(sizes) if sizes else self.declared(device)
        other = self._others.get(printed) or self.settings.remember(self._others, printed, self.for_graph(graph))
        return other.declared(device)

    def support(self, op: str, device: int) -> Support:
        options, views = dict(self.settings.options), self.settings.views
        return Support(*_native.query_support(self._graph, device, op, options, [*views.items()]))

    def _make(self, device: int, saved: "_native.SavedPlan | None") -> "_native.Plan":
        require_cuda()
        with self.settings.sharing.lock:
            if device in self._declared:
                return self._declared[device]
            weights, shared, released = self._weights_on(device)
            options = {**self.settings.options, "weights": weights}
            packed = [it for it in self.settings.views.items() if self._graph.tensor(it[0]).name not in shared]
            make = _native.Plan.compile if saved is None else saved.restore
            plan = self._declared[device] = make(self._graph, device, options, packed)
            if released is not None:
                with contextlib.suppress(Error):  # which a call of that plan then raises
                    released.declared(device)
            return plan

    def _weights_on(self, device: int) -> "tuple[_native.Weights | None, Collection[str], Reader | None]":
        """What the plan reads in place, the constants among those, and a reader that gave up its plan for them."""
        settings = self.settings
        if given := settings.options.get("weights"):
            if added := settings.inputs.intersection(given.names()):
                raise Error(f'the weight "{min(added)}" was set after the plan was compiled, which takes it from calls')
            return given, (), None
        named = {self._graph.tensor(key).name: it for key, it in settings.constants.items()}
        constants = {name: it for name, it in named.items() if math.prod(it.values.shape)}
        if not constants:
            return None, (), None
        others = settings.inputs | (named.keys() - constants.keys())  # the library takes an empty one for an input
        copy = self._copies.get(device) or settings.sharing.find(constants, others, device)
        self._copies[device] = copy = copy or settings.sharing.add(constants, device, self)
        is_alone = copy.weights is None and copy.first_reader() is self
        if is_alone and not self._graph.ranges() and not settings.sharing.from_the_first:
            return None, (), None
        released = copy.share(settings.options) if copy.weights is None else None
        return copy.weights, copy.names_among(constants), released
