"""What Weft needs of each framework: to see its arrays, to allocate new ones, and its current stream.

A framework is looked up among the modules that are loaded, so none is imported on Weft's account.
"""

import abc
import functools
import importlib
import sys
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np

from weft import _native
from weft._data_type import data_type
from weft._error import Error

HOST = -1  # in place of a GPU's number

Allocate = Callable[[], object]


class Array(Protocol):
    """A tensor of PyTorch, or an array of NumPy, CuPy or JAX."""

    @property
    def dtype(self) -> Any: ...

    @property
    def shape(self) -> Any: ...


def span_of(dims: Sequence[int], strides: Sequence[int]) -> int:
    """The elements from the first to the last, gaps included."""
    return 0 if 0 in dims else 1 + sum((dim - 1) * stride for dim, stride in zip(dims, strides, strict=True))


class Framework(abc.ABC):
    name: str
    module: str
    # Whether its arrays may have any strides. If not, they are row-major.
    has_strides = True
    # Whether it orders its own work and memory by `stream`. If not, a call waits for the run to end.
    shares_stream = True

    @abc.abstractmethod
    def view(self, array: Any) -> _native.View:
        """The array's memory, ready for work on `stream`."""

    @abc.abstractmethod
    def allocator(self, element: data_type, dims: Sequence[int], strides: Sequence[int], device: int) -> Allocate:
        """A function that returns a new array each time."""

    @abc.abstractmethod
    def copy(self, array: Any, source: int, target: int) -> Any:
        """An array with the same values and dim order, which no write to `array` reaches.

        Of the two devices, one or both are the host. A framework may leave its arrays there to NumPy.
        """

    def bytes_of(self, values: Any) -> Any:
        """NumPy's flat array of uint8 for what `copy` has put on the host. Equal layouts give one order."""
        return np.asarray(values).ravel("K").view(np.uint8)

    def __reduce__(self) -> tuple[Any, ...]:
        return _framework_in, (self.module,)

    def recorder(self) -> str | None:
        """What is recording or transforming the calling thread's operations. It would miss a run."""
        return None

    def lost_gradient(self, array: Any) -> str | None:
        """Why the framework would differentiate through `array`, which a run does not do."""
        return None

    def stream(self, device: int) -> Callable[[], int]:
        """A function that returns the calling thread's current stream."""
        return lambda: 0

    def note_writes(self, arrays: Sequence[Any]) -> None:  # noqa: B027  (most need not know)
        """Called with the caller's arrays that a run writes."""


class Torch(Framework):
    """The functions that it returns are partial applications of built-in ones, so that they run no Python code."""

    name, module = "PyTorch", "torch"

    def __init__(self, torch: Any) -> None:
        self._torch = torch
        # PyTorch has public forms of only some of these, and they cost a repeated call too much.
        state = torch._C
        self._is_tracing, self._is_transforming = state._is_tracing, state._are_functorch_transforms_active
        self._dispatch_modes = state._len_torch_dispatch_stack
        self._is_pre_dispatching = functools.partial(
            state._dispatch_tls_is_dispatch_key_included, state.DispatchKey.PreDispatch
        )
        self._forward_ad = torch.autograd.forward_ad

    def recorder(self) -> str | None:
        if self._is_tracing():
            return "torch.jit.trace"
        if self._is_transforming():
            return "a transform of torch.func, such as vmap or grad"
        if self._dispatch_modes() or self._is_pre_dispatching():
            return "a dispatch mode of PyTorch, such as that of make_fx or torch.export"
        return None

    def lost_gradient(self, array: Any) -> str | None:
        if array.requires_grad and self._torch.is_grad_enabled():
            return "requires a gradient"
        return None if self._forward_ad.unpack_dual(array).tangent is None else "has a forward-mode gradient"

    def mode(self) -> bool | None:
        """With the tensors' signature, it decides whether a call is refused. None if it takes more to decide."""
        return None if self._forward_ad._current_level >= 0 or self.recorder() else self._torch.is_grad_enabled()

    def copy(self, array: Any, source: int, target: int) -> Any:
        return array.detach().to(self._place(target), copy=True)

    def bytes_of(self, values: Any) -> Any:
        return values.as_strided([values.numel()], [1]).view(self._torch.uint8).numpy()

    def _place(self, device: int) -> Any:
        return self._torch.device("cpu") if device == HOST else self._torch.device("cuda", device)

    def view(self, array: Any) -> _native.View:
        data_type.of(array.dtype)
        if type(array).__torch_dispatch__ is not self._torch.Tensor.__torch_dispatch__ or array._is_zerotensor():
            raise TypeError(f"the values of this {type(array).__name__} are not those in its memory")
        export = self._torch.utils.dlpack.to_dlpack
        alias = array.detach()  # It keeps the memory, which `Module.to` would take from under `array`.
        if alias.is_neg():  # DLPack would drop the sign. The copy is read-only, since an update of it would be lost.
            return _native.View.of_capsule(export(alias.resolve_neg()), True)
        return _native.View.by_exchange(alias) or _native.View.of_capsule(export(alias), False)

    def allocator(self, element: data_type, dims: Sequence[int], strides: Sequence[int], device: int) -> Allocate:
        torch, place = self._torch, self._place(device)
        dtype = getattr(torch, element.numpy.name)
        return functools.partial(torch.empty_strided, tuple(dims), tuple(strides), dtype=dtype, device=place)

    def stream(self, device: int) -> Callable[[], int]:
        if _native.has_exchange(self._torch.Tensor):
            return functools.partial(_native.current_stream, self._torch.Tensor, device)
        return lambda: int(self._torch.cuda.current_stream(device).cuda_stream)

    def note_writes(self, arrays: Sequence[Any]) -> None:
        """So that autograd refuses a backward pass which needs the old values."""
        self._torch.autograd.graph.increment_version(arrays)


def _view_of_strided(array: Any, locate: Callable[[Any], tuple[int, int, bool]]) -> _native.View:
    """For NumPy and CuPy, whose DLPack leaves out the types of `ml_dtypes`.

    `locate` gives an array's address, its device, and whether it is read-only.
    """
    element = data_type.of(array.dtype)
    size = array.itemsize
    address, device, is_read_only = locate(array)
    steps = [stride if dim > 1 else 0 for dim, stride in zip(array.shape, array.strides, strict=True)]
    if address % size or any(step < 0 or step % size for step in steps) or not array.dtype.isnative:
        # Weft has no such layout. The copy is read-only, since an update of it would be lost.
        array = array.astype(element.numpy, order="C")
        address, device, is_read_only = locate(array)[0], device, True
    strides = [max(stride, 0) // size for stride in array.strides]
    return _native.View.of_memory(address, element, array.shape, strides, device, is_read_only, array)


def _in_dim_order(array: Any, copy_row_major: Callable[[Any], Any]) -> Any:
    """A dense copy of an array of NumPy or CuPy."""
    order = sorted(range(array.ndim), key=lambda axis: -abs(array.strides[axis]))
    return copy_row_major(array.transpose(order)).transpose([order.index(axis) for axis in range(array.ndim)])


class NumPy(Framework):
    name, module = "NumPy", "numpy"

    def copy(self, array: Any, source: int, target: int) -> Any:
        """It lies in a `bytes`, which nothing can write to. So an array that does already needs no copy."""
        owner = array = np.asarray(array)
        while isinstance(owner, np.ndarray):
            owner = owner.base
        if isinstance(owner, bytes) and not array.flags.writeable:
            return array.view()
        return _in_dim_order(array, lambda it: np.frombuffer(it.tobytes(), it.dtype).reshape(it.shape))

    def view(self, array: Any) -> _native.View:
        if type(array) is not np.ndarray and np.ma.is_masked(array):
            raise TypeError("it has masked elements")
        return _view_of_strided(np.asarray(array), lambda it: (it.ctypes.data, HOST, not it.flags.writeable))

    def allocator(self, element: data_type, dims: Sequence[int], strides: Sequence[int], device: int) -> Allocate:
        dtype, span = element.numpy, span_of(dims, strides)
        steps = [stride * dtype.itemsize for stride in strides]
        return lambda: np.ndarray(dims, dtype, np.empty(span * dtype.itemsize, np.uint8), strides=steps)


class CuPy(Framework):
    name, module = "CuPy", "cupy"

    def __init__(self, cupy: Any) -> None:
        self._cupy = cupy

    def copy(self, array: Any, source: int, target: int) -> Any:
        with self._cupy.cuda.Device(max(source, target)):
            return _in_dim_order(array, self._cupy.asnumpy if target == HOST else self._cupy.asarray)

    def view(self, array: Any) -> _native.View:
        return _view_of_strided(array, lambda it: (it.data.ptr, it.device.id, False))

    def allocator(self, element: data_type, dims: Sequence[int], strides: Sequence[int], device: int) -> Allocate:
        cupy, dtype, span = self._cupy, element.numpy, span_of(dims, strides)
        steps = tuple(stride * dtype.itemsize for stride in strides)

        def allocate() -> object:
            with cupy.cuda.Device(device):
                return cupy.ndarray(tuple(dims), dtype, cupy.cuda.alloc(span * dtype.itemsize), steps)

        return allocate

    def stream(self, device: int) -> Callable[[], int]:
        return lambda: int(self._cupy.cuda.get_current_stream(device).ptr)


class Jax(Framework):
    """Its arrays are immutable, but a new one may be filled before anyone has seen it."""

    name, module = "JAX", "jax"
    has_strides = False
    shares_stream = False

    def __init__(self, jax: Any) -> None:
        self._jax = jax

    def copy(self, array: Any, source: int, target: int) -> Any:
        if source == target:
            return array.copy()  # A function to which `array` is donated may write to its memory.
        return np.array(array) if target == HOST else self._jax.device_put(array, self._place(target))

    def _place(self, device: int) -> Any:
        if device == HOST:
            return self._jax.local_devices(backend="cpu")[0]
        return next(gpu for gpu in self._jax.local_devices(backend="gpu") if gpu.local_hardware_id == device)

    def view(self, array: Any) -> _native.View:
        data_type.of(array.dtype)
        return _native.View.of_capsule(array.block_until_ready().__dlpack__(), True)

    def allocator(self, element: data_type, dims: Sequence[int], strides: Sequence[int], device: int) -> Allocate:
        jax = self._jax
        if jax.dtypes.canonicalize_dtype(element.numpy) != element.numpy:
            raise Error(f"an output is {element}, which JAX has only with jax_enable_x64")
        place = self._place(device)
        sharding = getattr(jax.sharding, "make_single_device_sharding", None) or jax.sharding.SingleDeviceSharding
        # The result of a compiled function never shares its memory.
        zeros: Allocate = jax.jit(lambda: jax.numpy.zeros(dims, element.numpy), out_shardings=sharding(place))
        return zeros


NUMPY = NumPy()

# By module: its array class, and what adapts it.
_ADAPTERS: dict[str, tuple[str, Callable[[Any], Framework]]] = {
    "torch": ("Tensor", Torch),
    "cupy": ("ndarray", CuPy),
    "jax": ("Array", Jax),
}
_by_module: dict[str, Framework] = {"numpy": NUMPY}


def _framework_in(module: str) -> Framework:
    """Only a pickle can name one that has not been imported."""
    return _by_module.get(module) or _by_module.setdefault(
        module, _ADAPTERS[module][1](importlib.import_module(module))
    )


def framework_of(value: object) -> Framework | None:
    """None if `value` is not an array."""
    if isinstance(value, np.ndarray | np.generic):
        return NUMPY
    for name, (array_class, _) in _ADAPTERS.items():
        if isinstance(value, getattr(sys.modules.get(name), array_class, ())):
            return _framework_in(name)
    return None


def see(array: object, what: str) -> tuple[Framework, _native.View]:
    """An array's framework and memory. `what` names the array in an error."""
    framework = framework_of(array)
    if framework is None:
        raise Error(f"{what} must be an array of PyTorch, NumPy, CuPy or JAX, not {type(array).__name__}")
    try:
        view = framework.view(array)
    except (AttributeError, BufferError, RuntimeError, TypeError, ValueError) as error:
        raise Error(f"{what} cannot be used: {error}") from None
    if view.device is None:
        raise Error(f"{what} is neither on the host nor on a CUDA device")
    return framework, view
