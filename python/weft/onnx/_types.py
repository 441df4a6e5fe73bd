"""The element types that ONNX and Weft share. The importer names them by their NumPy types."""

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
    Array,
    DType,
    is_float,
)

from ._errors import UnsupportedError

__all__ = ["BF16", "BOOL", "F8_E4M3", "F8_E5M2", "F16", "F32", "F64", "I8", "I32", "I64", "Array", "DType", "is_float"]

_BY_CODE = {helper.np_dtype_to_tensor_dtype(dtype): dtype for dtype in (*FLOATS, I8, I32, I64, BOOL)}


def dtype_of(code: int) -> DType:
    """For a `TensorProto.DataType`."""
    if code not in _BY_CODE:
        raise UnsupportedError(
            f"type {TensorProto.DataType.Name(code) if code in TensorProto.DataType.values() else code}"
        )
    return _BY_CODE[code]
