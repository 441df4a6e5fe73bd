"""Calling a graph. The first call with some kinds of arrays makes a route, and later ones only look it up."""

import copy
import functools
import math
import operator
import sys
import threading
import weakref
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from weft import _fitting, _native
from weft._build import CUDA_MAJOR
from weft._builder import Builder
from weft._compiler import Compiler, Settings
from weft._constant import Constant
from weft._data_type import data_type
from weft._devices import device_or_current
from weft._error import Error
from weft._frameworks import Torch, framework_of, see
from weft._generalizer import Generalizer
from weft._handle import Handle, pool_of
from weft._options import CompileOptions, encode_options
from weft._route import Route
from weft._router import Call, Resizer, Router
from weft._sharing import Sharing
from weft._signature import Signature, Sizes
from weft._weights import Weights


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


def _forget_routes(reference: "weakref.ref[Runner]") -> None:
    """Any thread may, without the runner's lock, so the tables are replaced and not cleared."""
    if runner := reference():
        runner._routes, runner._borrowing, runner._direct = {}, {}, {}


class Runner:
    """It has its own copy of the graph, which therefore may go on changing."""

    def __init__(
        self,
        builder: Builder,
        options: CompileOptions,
        sharing: Sharing | None = None,
        generalizer: Generalizer | None = None,
    ) -> None:
        """`sharing` and a `generalizer` may serve the other runners of a function or a model too."""
        encoded = encode_options(options)
        # These two make an equal runner: the source has the arrays that the options gave as constants.
        self.source, self.options = copy.copy(builder), options.copy()
        self.source._identity = builder._identity
        self._description = self.source._description
        graph = self._description.graph
        graph.validate()
        if CUDA_MAJOR:
            _native.check_options(graph, encoded)  # so that a mistake shows on a machine with no GPU too

        self.signature = self._signature_with(options.get("constants"))
        if isinstance(weights := options.get("constants"), Weights):
            encoded["weights"] = weights._native
            if options.get("device") is None:
                self.options["device"] = weights.device
        else:
            self.options.pop("constants", None)
        constants = self.source._constants
        self._constant_frameworks = {it.framework for it in constants.values()}
        views = {key: it.view() for key, it in constants.items()}
        _fitting.fit_strides(graph, views)

        inputs = frozenset(map(self.signature.name, self.signature.inputs))
        forget_routes = functools.partial(_forget_routes, weakref.ref(self))
        self._settings = Settings(encoded, constants, views, inputs, sharing or Sharing(), forget_routes)
        self.compiler = Compiler(graph, self._settings)
        if generalizer is None and builder._is_resizable:
            generalizer = Generalizer()
        self._router = Router(self.source, self.signature, self.compiler, generalizer)

        self._lock = threading.RLock()  # for making routes
        self._routes: dict[Hashable, Route] = {}
        self._resizers: dict[Hashable, Resizer] = {}
        # Shortcuts for PyTorch's tensors, which need no views. The second is for calls by position with no `sizes`.
        self._borrowing: dict[Hashable, Route] = {}
        self._direct: dict[Hashable, Route] = {}
        self._borrowing_resizers: dict[Hashable, Resizer] = {}
        self._torch_mode: Callable[[], bool | None] = lambda: None  # until there is a shortcut
        self._template_of = self.source._templates.by_id().get

    def _signature_with(self, given: object) -> Signature:
        """The inputs that the option `constants` names are constants too."""
        graph, constants = self._description.graph, self.source._constants
        signature = Signature(graph, constants, self.source._templates, self.source._identity)
        if given is None:
            return signature
        in_weights: list[int] = []
        if isinstance(given, Weights):
            names = set(given.names)
            in_weights = [key for key in signature.inputs if signature.name(key) in names]
        elif isinstance(given, Mapping):
            for key, array in given.items():
                tensor_id = signature.find(key)
                constants[tensor_id] = Constant.of(array, f'the constant "{signature.name(tensor_id)}"')
        else:
            raise Error(f"compile: constants must be a Mapping or a weft.Weights, not {type(given).__name__}")
        return Signature(graph, [*constants, *in_weights], self.source._templates, self.source._identity)

    def use_gpu(self) -> int:
        """Makes it a plan's, whose host arrays run on the GPU that the options name. Returns that."""
        self._gpu = device_or_current(self.options.get("device"))
        self._router.use_gpu(self._gpu)
        return self._gpu

    def declared_plan(self) -> "_native.Plan":
        """Only after `use_gpu`."""
        return self.compiler.declared(self._gpu)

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
                self._settings.remember(self._direct, self._direct_key(arrays), route)
            else:
                self._settings.remember(self._borrowing, self._borrowing_key(ids, arrays, sizes), route)

    def _add_borrowing_resizer(self, call: Call, arrays: tuple[Any, ...], route: Route) -> None:
        with self._lock:
            resizer = self._resizers.get(call.kinds)
            if resizer is not None and resizer.placement is route.placement:
                kinds = self._borrowing_kinds(call.ids, arrays, call.sizes)
                self._settings.remember(self._borrowing_resizers, kinds, resizer)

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
            route = self._routes.get(key) or self._new_route(call)
            return self._settings.remember(self._routes, key, route)

    def _new_route(self, call: Call) -> Route:
        known = self._resizers.get(call.kinds)
        if known is not None and (route := self._router.resized(known, call.views, call.sizes)):
            return route
        route, resizer = self._router.route(call, known)
        if resizer is not None:
            self._settings.remember(self._resizers, call.kinds, resizer)
        return route
