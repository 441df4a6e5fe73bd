"""Calling a graph. The first call with some kinds of arrays makes a route, and later ones only look it up."""

import copy
import dataclasses
import math
import operator
import sys
import threading
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from weft import _fitting, _native
from weft._builder import Builder
from weft._compiler import Compiler
from weft._data_type import data_type
from weft._error import Error
from weft._frameworks import HOST, NUMPY, Framework, Torch, framework_of, see, snapshot
from weft._handle import Handle, pool_of
from weft._options import CompileOptions, encode_options
from weft._signature import Signature, Sizes

# Every framework allocates with at least this.
_NEW_ALIGNMENT = 16


@dataclasses.dataclass(frozen=True)
class _Call:
    ids: tuple[int, ...] | None  # of a dict's keys
    frameworks: tuple[Framework, ...]
    views: tuple[_native.View, ...]
    sizes: Sizes


@dataclasses.dataclass(frozen=True)
class _Route:
    native: "_native.ReferenceRoute | _native.DeviceRoute | _native.StagedRoute"
    # The reference reads the constants on each run. They follow the call's own arrays.
    constants: tuple[_native.View, ...]
    # For each output, its position in the call's dict. None for one that the route allocates.
    given_outputs: Sequence[int | None]
    # The positions of the call's arrays that a run writes.
    written: Sequence[tuple[int, Framework]]

    def run(self, arrays: tuple[Any, ...], pool: object, views: tuple[Any, ...] | None = None) -> tuple[Any, ...]:
        """Without `views` it borrows the arrays themselves."""
        allocated = self.native.run(arrays if views is None else views + self.constants, pool)
        for position, framework in self.written:
            framework.note_write(arrays[position])
        if len(allocated) == len(self.given_outputs):
            return allocated
        new = iter(allocated)
        return tuple([next(new) if given is None else arrays[given] for given in self.given_outputs])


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

    def __init__(self, builder: Builder, options: CompileOptions) -> None:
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
        self._constants = {key: see(it, f'the constant "{self.signature.name(key)}"') for key, it in arrays.items()}
        self._constant_views = {key: view for key, (_, view) in self._constants.items()}
        self._constant_frameworks = {framework for framework, _ in self._constants.values()}
        _fitting.fit_strides(graph, self._constant_views)

        self.compiler = Compiler(graph, self._constant_views, encoded)
        # Where host arrays run: on the reference, or on this GPU.
        self.default_device = HOST
        self._lock = threading.RLock()  # for making routes
        self._routes: dict[Hashable, _Route] = {}
        # Shortcuts for PyTorch's tensors, which need no views. The second is for calls by position with no `sizes`.
        self._borrowing: dict[Hashable, _Route] = {}
        self._direct: dict[Hashable, Callable[[tuple[Any, ...], Any], tuple[Any, ...]]] = {}
        self._torch_mode: Callable[[], bool | None] = lambda: None  # until there is a shortcut
        self._template_of = templates.by_id().get

    def _direct_key(self, arrays: tuple[Any, ...]) -> Hashable:
        """Equal for calls by position that pass the same checks and take the same route."""
        return _native.signature(arrays), self._torch_mode(), *map(self._template_of, map(id, arrays))

    def call(self, arguments: tuple[Any, ...], handle: Handle | None, sizes: Sizes | None) -> Any:
        pool = None if handle is None else pool_of(handle)
        run = self._direct.get(self._direct_key(arguments)) if sizes is None else None
        outputs = run(arguments, pool) if run is not None else self._find_and_run(arguments, pool, sizes)
        return outputs[0] if len(outputs) == 1 else outputs

    def profile(self, arguments: tuple[Any, ...], sizes: Sizes | None) -> "_native.Plan":
        call = self._read(*self._split(arguments), checked_sizes(sizes))
        route = self._route_for(call).native
        assert not isinstance(route, _native.ReferenceRoute), "only a plan is profiled"
        return route.profile(call.views)

    def _find_and_run(self, arguments: tuple[Any, ...], pool: object, sizes: Sizes | None) -> tuple[Any, ...]:
        ids, arrays = self._split(arguments)
        checked = checked_sizes(sizes)
        route = self._borrowing.get(self._borrowing_key(ids, arrays, checked)) if self._borrowing else None
        if route is not None:
            return route.run(arrays, pool)

        call = self._read(ids, arrays, checked)
        route = self._route_for(call)
        if not route.constants and len(set(call.frameworks)) == 1 and isinstance(torch := call.frameworks[0], Torch):
            self._torch_mode = torch.mode
            if _native.signature(arrays) is not None and torch.mode() is not None:
                self._add_shortcut(call, arrays, route, is_direct=ids is None and sizes is None)
        return route.run(arrays, pool, call.views)

    def _borrowing_key(self, ids: tuple[int, ...] | None, arrays: tuple[Any, ...], sizes: Sizes) -> Hashable:
        return ids, self._direct_key(arrays), *sizes.items()

    def _add_shortcut(self, call: _Call, arrays: tuple[Any, ...], route: _Route, is_direct: bool) -> None:
        with self._lock:
            if is_direct:
                run = route.run if route.written else route.native.run
                self.compiler.remember(self._direct, self._direct_key(arrays), run)
            else:
                self.compiler.remember(self._borrowing, self._borrowing_key(call.ids, arrays, call.sizes), route)

    def _split(self, arguments: tuple[Any, ...]) -> tuple[tuple[int, ...] | None, tuple[Any, ...]]:
        """The tensors that a dict's keys stand for, or None in a call by position, and the arrays."""
        if len(arguments) == 1 and isinstance(arguments[0], Mapping):
            return tuple(map(self.signature.find, arguments[0])), tuple(arguments[0].values())
        return None, arguments

    def _read(self, ids: tuple[int, ...] | None, arrays: Sequence[Any], sizes: Sizes) -> _Call:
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
        return _Call(ids, tuple(frameworks), tuple(views), sizes)

    def _as_scalar(self, number: float, tensor_id: int) -> object:
        tensor = self._description.graph.tensor(tensor_id)
        dtype = data_type(tensor.data_type).numpy
        if math.prod(tensor.dims) != 1 or not _holds(dtype, number):
            raise Error(f'"{tensor.name}" is {tensor.type_and_dims}, so it cannot be the number {number}')
        array = np.full(tensor.dims, number, dtype)
        array.flags.writeable = False  # an update of it would be lost
        return array

    def _route_for(self, call: _Call) -> _Route:
        key = (call.ids, call.frameworks, _native.signature(call.views), *call.sizes.items())
        route = self._routes.get(key)
        if route is not None:
            return route
        with self._lock:
            return self._routes.get(key) or self.compiler.remember(self._routes, key, self._make_route(call))

    def _make_route(self, call: _Call) -> _Route:
        signature = self.signature
        if call.ids is not None:
            signature.check_keys(call.ids, call.views)
        ids = list(signature.match(call.views) if call.ids is None else call.ids)
        views = dict(zip(ids, call.views, strict=True))
        framework, device = self._place(call, ids)
        is_reference = device == HOST and self.default_device == HOST
        constants = self._constant_views if is_reference else {}

        sizes = signature.sizes_of(views, call.sizes)
        try:
            resized = {key: views[key] for key in signature.inputs if key in views and self.source._is_resizable}
            graph = _fitting.sized(self._description, resized, sizes)
            _fitting.fit_strides(graph, self._constant_views | views)
        except Error as error:
            raise signature.mismatch(call.views, str(error)) from error.__cause__
        for tensor_id, view in (views | constants).items():
            _fitting.fit_alignment(graph, tensor_id, view.alignment)

        new = [tensor_id for tensor_id in signature.outputs if tensor_id not in views]
        allocators = []
        for tensor_id in new:
            _fitting.fit_alignment(graph, tensor_id, _NEW_ALIGNMENT)
        if not framework.has_strides:
            _fitting.make_row_major(graph, set(new))
        for tensor in map(graph.tensor, new):
            allocators.append(framework.allocator(data_type(tensor.data_type), tensor.dims, tensor.strides, device))
        wired = [*ids, *constants, *new]
        wiring = _native.Wiring(graph, wired, allocators, framework.view)
        targets = {*signature.outputs, *signature.updated}
        written = [at for at, key in enumerate(wired) if key in targets]

        native: _native.ReferenceRoute | _native.DeviceRoute | _native.StagedRoute
        if is_reference:
            native = _native.ReferenceRoute(graph, wiring)
        elif device == HOST:
            native = _native.StagedRoute(self.compiler.plan_for(graph, sizes, self.default_device), wiring, written)
        else:
            plan = self.compiler.plan_for(graph, sizes, device)
            size = plan.memory()[0]
            workspace = framework.allocator(data_type.INT8, [size], [1], device) if size else None
            waits, may_bind = not framework.shares_stream, all(op.capturable for op in self._description.custom_ops)
            native = _native.DeviceRoute(plan, wiring, workspace, framework.stream(device), waits, may_bind)
        given_outputs = list(map({key: at for at, key in enumerate(ids)}.get, signature.outputs))
        callers = [(at, call.frameworks[at]) for at in written if at < len(ids)]
        return _Route(native, tuple(constants.values()), given_outputs, callers)

    def _place(self, call: _Call, ids: Sequence[int]) -> tuple[Framework, int]:
        """The framework and the device of the outputs. An input of one element may be anywhere on the host."""
        placed = [
            (tensor_id, framework, view.device)
            for tensor_id, framework, view in zip(ids, call.frameworks, call.views, strict=True)
            if view.device != HOST or math.prod(view.dims) != 1 or tensor_id in self.signature.updated
        ]
        on_gpu = [entry for entry in placed if entry[2] != HOST]
        if not placed:
            on_gpu = [(key, it, view.device) for key, (it, view) in self._constants.items() if view.device != HOST]
        if not on_gpu:
            frameworks = call.frameworks or [framework for framework, _ in self._constants.values()]
            return next((framework for framework in frameworks if framework is not NUMPY), NUMPY), HOST

        first, framework, device = on_gpu[0]
        assert device is not None, "`see` refuses other devices"
        for tensor_id, other, place in placed:
            if (other, place) != (framework, device):
                raise Error(
                    f'"{self.signature.name(first)}" is of {framework.name} on GPU {device}, but '
                    f'"{self.signature.name(tensor_id)}" is of {other.name} on '
                    f"{'the host' if place == HOST else f'GPU {place}'}"
                )
        return framework, device
