"""Which GPU to use."""

from weft import _native
from weft._build import CUDA_MAJOR
from weft._error import Error


def require_cuda() -> None:
    if not CUDA_MAJOR:
        raise Error("this copy of Weft was built without CUDA, so it has only the CPU reference", "unsupported")


def device_or_current(device: int | None) -> int:
    require_cuda()
    current = _native.current_device()  # raises if there is no GPU
    if device is not None and not 0 <= device < 1 << 16:
        raise Error(f"there is no GPU {device}")
    return current if device is None else device
