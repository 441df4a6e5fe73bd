"""Handles, for code that is written as for cuDNN."""

from weft import _native
from weft._build import CUDA_MAJOR
from weft._error import Error


class Handle:
    """Owns the cuDNN handles on which calls run. They are made when first needed, so it serves without a GPU too.

    Calls need none. Threads may share one.
    """

    def __init__(self) -> None:
        self._pool = _native.HandlePool() if CUDA_MAJOR else None
        self._is_destroyed = False

    def __reduce__(self) -> tuple[type["Handle"], tuple[()]]:
        """A copy is a new handle."""
        pool_of(self)
        return Handle, ()


def create_handle() -> Handle:
    """A handle to pass to calls."""
    return Handle()


def destroy_handle(handle: Handle) -> None:
    """Frees the handle. Using it again is an error."""
    pool_of(handle)
    handle._pool, handle._is_destroyed = None, True


def pool_of(handle: Handle) -> "_native.HandlePool | None":
    if not isinstance(handle, Handle):
        raise Error(f"the handle must come from weft.create_handle, and is of type {type(handle).__name__}")
    if handle._is_destroyed:
        raise Error("the handle has been destroyed")
    return handle._pool
