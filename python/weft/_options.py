"""The options of compiling."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypedDict

from weft._cache import Cache
from weft._error import Error
from weft._frameworks import Array
from weft._report import CandidateInfo

if TYPE_CHECKING:
    from weft._weights import Weights


class Allocator(NamedTuple):
    """Device memory for constants and tuning, aligned to 256 bytes. Addresses are integers."""

    allocate: Callable[[int], int]  # takes the bytes
    deallocate: Callable[[int, int], None]  # takes the address and the bytes


@dataclasses.dataclass(frozen=True, kw_only=True)
class CudnnOptions:
    """Which of cuDNN's engines may be candidates. A note is cuDNN's numerical note in lower case, as in "winograd"."""

    heuristic_modes: Sequence[Literal["a", "b", "fallback"]] = ()
    allowed_notes: Sequence[str] = ()
    excluded_notes: Sequence[str] = ()
    excluded_engines: Sequence[int] = ()  # by the index that a printed plan shows


class CompileOptions(TypedDict, total=False):
    """The keywords of `Graph.compile`. They mean what the C++ library's do."""

    device: int  # the GPU's number; the current one unless given
    effort: Literal["quick", "tuned"]
    constants: "Mapping[Any, Array] | Weights"  # as `Graph.constant` makes them, with the keys of a call's dict
    time_budget: float  # in seconds
    progress: Callable[[int, int], object]  # takes how much is done, and the total
    allocator: Allocator
    cache: Cache
    deterministic: bool
    workspace_limit: int
    allowed_engines: Sequence[str]
    excluded_engines: Sequence[str]
    cudnn: CudnnOptions
    forced: Sequence[CandidateInfo]
    specialization_limit: int  # how many sizes and layouts a plan keeps ready


_KINDS: Mapping[str, type] = {
    "device": int,
    "progress": Callable,  # type: ignore[dict-item]
    "allocator": Allocator,
    "cache": Cache,
    "cudnn": CudnnOptions,
    "forced": Sequence,
    "specialization_limit": int,
}


def encode_options(options: Mapping[str, Any], call: str = "compile") -> dict[str, Any]:
    """As python/src/gpu/compile_options.cpp reads them, which checks the others. It leaves out the constants."""
    values: dict[str, Any] = {key: value for key, value in options.items() if value is not None}
    for key, value in values.items():
        if key not in CompileOptions.__annotations__:
            raise Error(f'{call}: there is no option "{key}"; there are {", ".join(CompileOptions.__annotations__)}')
        if not isinstance(value, _KINDS.get(key, object)):
            raise Error(f"{call}: {key} must be of type {_KINDS[key].__name__}, not {type(value).__name__}")
    if not all(isinstance(candidate, CandidateInfo) for candidate in values.get("forced", ())):
        raise Error("compile: forced must hold the candidates of a plan's steps")

    cudnn = dataclasses.asdict(values.pop("cudnn", CudnnOptions()))
    values |= {f"cudnn.{key}": value for key, value in cudnn.items()}
    values["forced"] = [[each.step, each.engine, each.variant] for each in values.get("forced", ())]
    values.pop("constants", None)
    if "cache" in values:
        values["cache"] = values["cache"]._native
    return {key: list(value) if isinstance(value, tuple | set) else value for key, value in values.items()}
