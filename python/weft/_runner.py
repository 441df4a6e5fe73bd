"""Calling a graph. The first call with some kinds of arrays makes a route, and later ones only look it up."""

import copy
import math
import operator
import sys
import threading
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from weft import _fitting, _native
from weft._builder import Builder
from weft._compiler import Compiler, device_or_current
from weft._data_type import data_type
from weft._error import Error
from weft._frameworks import Torch, framework_of, see, snapshot
from weft._generalizer import Generalizer
from weft._handle import Handle, pool_of
from weft._options import CompileOptions, encode_options
from weft._route import Route
from weft._router import Call, Resizer, Router
from weft._signature import Signature, Sizes


def _holds(dtype: np.dtype[Any], number: float) -> bool:
    if dtype.kind not in "ib":
        return isinstance(number, float) or abs(number) <= sys.float_info.max
    low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return not isinstance(number, float) and low <= number <= high


def checked_sizes(sizes: Sizes | None) -> dict[str, int]:
    if sizes is None:
        return {}
    try:
        checked = {str(name): operator.index(size) for name, size in sizes.items()}
    except (AttributeError, TypeError):
        raise Error(f"sizes must map the names of ranges to integers, not be {sizes!r}") from None
    if any(abs(size) >= 1 << 63 for size in checked.values()):
        raise Error(f"the sizes {checked} are out of range")
    return checked


class Runner:
    """It has its own copy of the graph, which therefore may go on changing."""

    def __init__(self, builder: Builder, options: CompileOptions, generalizer: Generalizer | None = None) -> None:
        """A `generalizer` is shared with the runners of a function's other sizes."""
        encoded = encode_options(options)
        # These two make an equal runner: the source has the constants that the options gave.
        self.source, self.options = copy.copy(builder), options.copy()
        self.source._identity = builder._identity
        self._description = self.source._description
        graph = self._description.graph
        graph.validate()

        arrays, templates = self.source._constants, self.source._templates
        self.signature = Signature(graph, arrays, templates, builder._identity)
        if given := self.options.pop("constants", None):
            for key, array in given.items():
                tensor_id = self.signature.find(key)
                arrays[tensor_id] = snapshot(array, f'the constant "{self.signature.name(tensor_id)}"')
            self.signature = Signature(graph, arrays, templates, builder._identity)
        constants = {key: see(it, f'the constant "{self.signature.name(key)}"') for key, it in arrays.items()}
        self._constant_frameworks = {framework for framework, _ in constants.values()}
        self.compiler = Compiler(graph, {key: view for key, (_, view) in constants.items()}, encoded)
        _fitting.fit_strides(graph, self.compiler.constants)
        if generalizer is None and builder._is_resizable:
            generalizer = Generalizer()
        self._router = Router(self.source, self.signature, constants, self.compiler, generalizer)

        self._lock = threading.RLock()  # for making routes
        self._routes: dict[Hashable, Route] = {}
        self._resizers: dict[Hashable, Resizer] = {}
        # Shortcuts for PyTorch's tensors, which need no views. The second is for calls by position with no `sizes`.
        self._borrowing: dict[Hashable, Route] = {}
        self._direct: dict[Hashable, Route] = {}
        self._borrowing_resizers: dict[Hashable, Resizer] = {}
        self._torch_mode: Callable[[], bool | None] = lambda: None  # until there is a shortcut
        self._template_of = templates.by_id().get

    def use_gpu(self, device: int | None) -> int:
        """Makes it a plan's, whose host arrays run on this GPU, or else on the current one. Returns which."""
        gpu = device_or_current(device)
        self._router.use_gpu(gpu)
        return gpu

    def specialize(self, sizes: Sizes) -> None:
        """Later calls at these sizes take an exact plan."""
        with self._lock:
            if self._router.is_specialized(sizes):
                return
            self._router.specialize(sizes)
            for table in (self._routes, self._borrowing, self._direct):
                for key in [key for key, route in table.items() if route.general_sizes == sizes]:
                    del table[key]

    def _direct_key(self, arrays: tuple[Any, ...]) -> Hashable:
        """Equal for calls by position that pass the same checks and take the same route."""
        return _native.signature(arrays), self._torch_mode(), *map(self._template_of, map(id, arrays))

    def _borrowing_key(self, ids: tuple[int, ...] | None, arrays: tuple[Any, ...], sizes: Sizes) -> Hashable:
        return ids, self._direct_key(arrays), *sizes.items()

    def _borrowing_kinds(self, ids: tuple[int, ...] | None, arrays: tuple[Any, ...], sizes: Sizes) -> Hashable:
        """The same without the sizes."""
        return ids, _native.kinds(arrays), self._torch_mode(), tuple(sizes), *map(self._template_of, map(id, arrays))

    def call(self, arguments: tuple[Any, ...], handle: Handle | None, sizes: Sizes | None) -> Any:
        pool = None if handle is None else pool_of(handle)
        route = self._direct.get(self._direct_key(arguments)) if sizes is None else None
        outputs = route.direct(arguments, pool) if route is not None else self._find_and_run(arguments, pool, sizes)
        return outputs[0] if len(outputs) == 1 else outputs

    def profile(self, arguments: tuple[Any, ...], sizes: Sizes | None) -> "_native.Plan":
        call = self._read(*self._split(arguments), checked_sizes(sizes))
        route = self._route_for(call).native
        assert not isinstance(route, _native.ReferenceRoute), "only a plan is profiled"
        return route.profile(call.views)

    def _find_and_run(self, arguments: tuple[Any, ...], pool: object, sizes: Sizes | None) -> tuple[Any, ...]:
        ids, arrays = self._split(arguments)
        checked, is_direct = checked_sizes(sizes), ids is None and sizes is None
        route = self._borrowing.get(self._borrowing_key(ids, arrays, checked)) if self._borrowing else None
        if route is None and self._borrowing_resizers:
            route = self._resized_shortcut(ids, arrays, checked, is_direct)
        if route is not None:
            return route.run(arrays, pool)

        call = self._read(ids, arrays, checked)
        route = self._route_for(call)
        if len(set(call.frameworks)) == 1 and isinstance(torch := call.frameworks[0], Torch):
            self._torch_mode = torch.mode
            if not route.placement.constants and _native.signature(arrays) is not None and torch.mode() is not None:
                self._add_shortcut(ids, arrays, checked, is_direct, route)
                self._add_borrowing_resizer(call, arrays, route)
        return route.run(arrays, pool, call.views)

    def _resized_shortcut(
        self, ids: tuple[int, ...] | None, arrays: tuple[Any, ...], sizes: Sizes, is_direct: bool
    ) -> Route | None:
        resizer = self._borrowing_resizers.get(self._borrowing_kinds(ids, arrays, sizes))
        if resizer is None:
            return None
        with self._lock:
            route = self._router.resized(resizer, arrays, sizes)
            if route is not None:
                self._add_shortcut(ids, arrays, sizes, is_direct, route)
            return route

    def _add_shortcut(
        self, ids: tuple[int, ...] | None, arrays: tuple[Any, ...], sizes: Sizes, is_direct: bool, route: Route
    ) -> None:
        with self._lock:
            if route.general_sizes is not None and self._router.is_specialized(route.general_sizes):
                return  # by another thread, since the route was found
            if is_direct:
                self.compiler.remember(self._direct, self._direct_key(arrays), route)
            else:
                self.compiler.remember(self._borrowing, self._borrowing_key(ids, arrays, sizes), route)

    def _add_borrowing_resizer(self, call: Call, arrays: tuple[Any, ...], route: Route) -> None:
        with self._lock:
            resizer = self._resizers.get(call.kinds)
            if resizer is not None and resizer.placement is route.placement:
                kinds = self._borrowing_kinds(call.ids, arrays, call.sizes)
                self.compiler.remember(self._borrowing_resizers, kinds, resizer)

    def _split(self, arguments: tuple[Any, ...]) -> tuple[tuple[int, ...] | None, tuple[Any, ...]]:
        """The tensors that a dict's keys stand for, or None in a call by position, and the arrays."""
        if len(arguments) == 1 and isinstance(arguments[0], Mapping):
            return tuple(map(self.signature.find, arguments[0])), tuple(arguments[0].values())
        return None, arguments

    def _read(self, ids: tuple[int, ...] | None, arrays: Sequence[Any], sizes: Sizes) -> Call:
        """Views the arrays, and makes the checks that their layouts alone do not decide."""
        for each in {*map(framework_of, arrays), *self._constant_frameworks}:
            if each is not None and (recorder := each.recorder()):
                raise Error(
                    f"a graph cannot be called under {recorder}, which would miss the run. "
                    "Call it inside a torch.library.custom_op",
                    "unsupported",
                )
        expected = self.signature.inputs if ids is None else ids
        frameworks, views, lost = [], [], None
        for index, array in enumerate(arrays):
            if isinstance(array, int | float) and index < len(expected):
                array = self._as_scalar(array, expected[index])
            framework, view = see(array, f"argument {index}" if ids is None else f'"{self.signature.name(ids[index])}"')
            frameworks.append(framework)
            views.append(view)
            if lost is None and (reason := framework.lost_gradient(array)):
                lost = index, reason
        if lost is not None:
            name = self.signature.name((self.signature.match(views) if ids is None else ids)[lost[0]])
            raise Error(
                f'"{name}" {lost[1]}, which a call does not give. Detach it, call under torch.no_grad(), '
                "or call inside a torch.autograd.Function"
            )
        if ids is None:
            self.signature.check_templates(arrays, views)
        return Call(ids, tuple(frameworks), tuple(views), sizes)

    def _as_scalar(self, number: float, tensor_id: int) -> object:
        tensor = self._description.graph.tensor(tensor_id)
        dtype = data_type(tensor.data_type).numpy
        if math.prod(tensor.dims) != 1 or not _holds(dtype, number):
            raise Error(f'"{tensor.name}" is {tensor.type_and_dims}, so it cannot be the number {number}')
        array = np.full(tensor.dims, number, dtype)
        array.flags.writeable = False  # an update of it would be lost
        return array

    def _route_for(self, call: Call) -> Route:
        key = (call.ids, call.frameworks, _native.signature(call.views), *call.sizes.items())
        route = self._routes.get(key)
        if route is not None:
            return route
        with self._lock:
            return self._routes.get(key) or self.compiler.remember(self._routes, key, self._new_route(call))

    def _new_route(self, call: Call) -> Route:
        known = self._resizers.get(call.kinds)
        if known is not None and (route := self._router.resized(known, call.views, call.sizes)):
            return route
        route, resizer = self._router.route(call, known)
        if resizer is not None:
            self.compiler.remember(self._resizers, call.kinds, resizer)
        return route
