"""The element types and the tensors that PyTorch and Weft share."""

from typing import Any

import torch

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


class UnsupportedError(Exception):
    """Says why an op is left to PyTorch."""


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
