"""The `mode` and the `options` of `torch.compile`."""

import dataclasses
from collections.abc import Mapping
from typing import Any, Self, cast

import torch

from weft._error import Error
from weft._options import CompileOptions, encode_options

_EFFORTS = {"default": "quick", "reduce-overhead": "quick", "max-autotune": "tuned"}
_EFFORTS["max-autotune-no-cudagraphs"] = "tuned"
_OWN = ("reference",)
_PASSED_ON = tuple(name for name in CompileOptions.__annotations__ if name not in ("constants", "device", "forced"))


@dataclasses.dataclass(frozen=True)
class Settings:
    reference: bool  # whether graphs of host tensors run on the reference
    options: CompileOptions

    @classmethod
    def of(cls, mode: str | None, options: Mapping[str, Any] | None) -> Self:
        given: dict[str, Any] = {"effort": _EFFORTS.get(mode or "default")}
        given |= {"deterministic": torch.are_deterministic_algorithms_enabled(), **(options or {})}
        if (mode or "default") not in _EFFORTS:
            raise Error(f'torch.compile: there is no mode "{mode}"; there are {", ".join(_EFFORTS)}')
        for name in given:
            if name not in _OWN + _PASSED_ON:
                raise Error(f'torch.compile: Weft has no option "{name}"; there are {", ".join(_OWN + _PASSED_ON)}')
        reference = given.pop("reference", False)
        if not isinstance(reference, bool):
            raise Error(f"torch.compile: reference must be True or False, not {reference!r}")
        encode_options(given, "torch.compile")
        return cls(reference, cast(CompileOptions, given))
