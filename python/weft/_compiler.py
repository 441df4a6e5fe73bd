"""The GPU plans of one graph: for the layouts that it declares, and for any others that calls bring."""

from collections.abc import Hashable, Mapping
from typing import Any, TypeVar

from weft import _native
from weft._build import CUDA_MAJOR
from weft._error import Error
from weft._report import Support

_Key = TypeVar("_Key", bound=Hashable)
_Item = TypeVar("_Item")

_DEFAULT_LIMIT = 256


def require_cuda() -> None:
    if not CUDA_MAJOR:
        raise Error("this copy of Weft was built without CUDA, so it has only the CPU reference", "unsupported")


def device_or_current(device: int | None) -> int:
    require_cuda()
    current = _native.current_device()  # raises if there is no GPU
    if device is not None and not 0 <= device < 1 << 16:
        raise Error(f"there is no GPU {device}")
    return current if device is None else device


class Compiler:
    def __init__(self, graph: _native.Graph, constants: Mapping[int, _native.View], options: Mapping[str, Any]) -> None:
        """`options` come from `encode_options`."""
        self._graph = graph
        self.constants = constants
        self._constants = list(constants.items())
        self._options = dict(options)
        if CUDA_MAJOR:
            _native.check_options(graph, self._options)  # so that a mistake shows on a machine with no GPU too
        # Tuning is for one size. So are the bits of a result, which must not depend on what was called before.
        self.compiles_each_size = options.get("effort") == "tuned" or bool(options.get("deterministic"))
        self._declared: dict[int, _native.Plan] = {}  # by GPU
        self._others: dict[tuple[int, str], _native.Plan] = {}  # by GPU and printed graph
        self._limit = max(options.get("specialization_limit", _DEFAULT_LIMIT), 1)

    def for_graph(self, graph: _native.Graph) -> "Compiler":
        """One with the same constants and options for `graph`, which has the same tensors."""
        options = {**self._options, "forced": []}  # a candidate is for one size and layout
        return Compiler(graph, self.constants, options)

    def remember(self, table: dict[_Key, _Item], key: _Key, item: _Item) -> _Item:
        """Adds an entry. Beyond the limit on sizes, the oldest goes."""
        if key not in table and len(table) >= self._limit:
            del table[next(iter(table))]
        table[key] = item
        return item

    def declared(self, device: int) -> "_native.Plan":
        """The plan of the graph as it was described. It has the graph's ranges."""
        if device not in self._declared:
            require_cuda()
            self._declared[device] = _native.Plan.compile(self._graph, device, self._options, self._constants)
        return self._declared[device]

    def restore(self, saved: "_native.SavedPlan", device: int) -> "_native.Plan":
        """Takes the saved plan for the declared one."""
        self._declared[device] = saved.restore(self._graph, device, self._options, self._constants)
        return self._declared[device]

    def plan_for(self, graph: _native.Graph, sizes: Mapping[str, int], device: int) -> "_native.Plan":
        """`graph` is the described one at `sizes`, fitted to the arrays of a call."""
        require_cuda()
        printed = graph.describe()  # all that fitting can change is in it
        if printed == self._graph.specialized(sizes).describe():
            return self.declared(device).specialize(sizes) if sizes else self.declared(device)
        if (device, printed) in self._others:
            return self._others[device, printed]
        return self.remember(self._others, (device, printed), self.for_graph(graph).declared(device))

    def support(self, op: str, device: int) -> Support:
        return Support(*_native.query_support(self._graph, device, op, self._options, self._constants))
