"""cuDNN's handles, and what else a graph may be given. Handles and streams are integers."""

from dataclasses import dataclass

from weft import _native
from weft.cudnn._enums import knob_type

if not hasattr(_native, "_cudnn"):
    raise ImportError("weft.cudnn needs a build of Weft with CUDA")
native = _native._cudnn


def backend_version() -> int:
    """The version of cuDNN, in which 9.19.0 is 91900."""
    return int(native.backend_version())


def backend_version_string() -> str:
    version = backend_version()
    return f"{version // 10000}.{version // 100 % 100}.{version % 100}"


def get_last_error_string() -> str:
    """cuDNN's last message on this thread."""
    return str(native.last_error())


def create_handle() -> int:
    return int(native.create_handle())


def destroy_handle(handle: int) -> None:
    native.destroy_handle(handle)


def set_stream(handle: int, stream: int) -> None:
    native.set_stream(handle, stream)


def get_stream(handle: int) -> int:
    return int(native.get_stream(handle))


class kernel_cache:
    """Weft's own cache already keeps the kernels of all graphs, in memory and on disk. So this holds nothing."""

    def serialize(self) -> str:
        return "{}"

    def deserialize(self, text: str, /) -> None:
        pass


def create_kernel_cache() -> kernel_cache:
    return kernel_cache()


@dataclass(frozen=True)
class knob:
    """Weft's engines have none."""

    type: knob_type = knob_type.NOT_SET
    max_value: int = 0
    min_value: int = 0
    stride: int = 0


@dataclass(frozen=True)
class device_properties:
    """Names a GPU model. Plans are built on the current GPU, so building for another model is an error."""

    gpu_name: str

    def serialize(self) -> str:
        return self.gpu_name


def create_device_properties(device: int | str = 0) -> device_properties:
    """From a GPU's number, or from what `serialize` gave."""
    return device_properties(device if isinstance(device, str) else native.gpu_name(device))
