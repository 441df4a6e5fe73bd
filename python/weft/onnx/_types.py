"""The element types of ONNX that the importer takes. It names them by their NumPy types."""

import ml_dtypes
import numpy as np
from onnx import TensorProto, helper

from weft._expression.types import (
    BF16,
    BOOL,
    F8_E4M3,
    F8_E5M2,
    F16,
    F32,
    F64,
    FLOATS,
    I8,
    I32,
    I64,
    U8,
    Array,
    DType,
    is_float,
)

from ._errors import UnsupportedError

__all__ = [
    "BF16",
    "BOOL",
    "F8_E4M3",
    "F8_E5M2",
    "F16",
    "F32",
    "F64",
    "I8",
    "I32",
    "I64",
    "U8",
    "Array",
    "DType",
    "is_float",
]

U64: DType = np.dtype(np.uint64)

# For each type that Weft lacks, the one that holds its values. An i64 holds the bits of a u64.
_CARRIERS = {
    **dict.fromkeys(["INT2", "UINT2", "INT4", "UINT4"], I8),
    **dict.fromkeys(["INT16", "UINT16"], I32),
    **dict.fromkeys(["UINT32", "UINT64"], I64),
    **dict.fromkeys(["FLOAT4E2M1", "FLOAT6E2M3", "FLOAT6E3M2", "FLOAT8E4M3FNUZ", "FLOAT8E5M2FNUZ", "FLOAT8E8M0"], F32),
}
_EMULATED = {code: _CARRIERS[name] for name, code in TensorProto.DataType.items() if name in _CARRIERS}
_BY_CODE: dict[int, DType] = {
    **{helper.np_dtype_to_tensor_dtype(dtype): dtype for dtype in (*FLOATS, I8, U8, I32, I64, BOOL)},
    **{code: helper.tensor_dtype_to_np_dtype(code) for code in _EMULATED},
}
CARRIERS = {_BY_CODE[code]: carrier for code, carrier in _EMULATED.items()}


def dtype_of(code: int) -> DType:
    """For a `TensorProto.DataType`."""
    if code not in _BY_CODE:
        raise UnsupportedError(
            f"type {TensorProto.DataType.Name(code) if code in TensorProto.DataType.values() else code}"
        )
    return _BY_CODE[code]


def carrier_of(dtype: DType) -> DType:
    """The type that a graph has in its place."""
    return CARRIERS.get(dtype, dtype)


def limits_of(dtype: DType) -> tuple[int, int]:
    """The least and the largest value of an integer type."""
    limits = ml_dtypes.iinfo(dtype)
    return int(limits.min), int(limits.max)
