"""The graphs, element types and tensors that pass from PyTorch to Weft."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch import fx

from weft._expression.types import BF16, BOOL, F16, F32, F64, I32, I64, Array, DType

_DTYPES: dict[Any, DType] = {
    torch.float16: F16,
    torch.bfloat16: BF16,
    torch.float32: F32,
    torch.float64: F64,
    torch.int32: I32,
    torch.int64: I64,
    torch.bool: BOOL,
}
_TORCH_DTYPES = {own: theirs for theirs, own in _DTYPES.items()}


class Traced(NamedTuple):
    """ATen ops that change no tensor, apart from a `copy_` to each updated input at the end."""

    graph: fx.Graph
    constants: Mapping[str, Any]  # by the targets of its `get_attr` nodes


class UnsupportedError(Exception):
    """Says why an op is left to PyTorch."""


def is_random(op: Any) -> bool:
    return torch.Tag.nondeterministic_seeded in getattr(op, "tags", ())


def dtype_of(dtype: torch.dtype) -> DType:
    if dtype not in _DTYPES:
        raise UnsupportedError(f"it has the type {dtype}")
    return _DTYPES[dtype]


def torch_dtype(dtype: DType) -> torch.dtype:
    return _TORCH_DTYPES[dtype]


def array_of(tensor: torch.Tensor) -> Array:
    flat = tensor.detach().resolve_neg().to("cpu", memory_format=torch.contiguous_format, copy=True).view(-1)
    array: Array = flat.view(torch.uint8).numpy().view(dtype_of(tensor.dtype)).reshape(tensor.shape)
    return array
