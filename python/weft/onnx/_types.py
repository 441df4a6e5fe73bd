"""The element types that ONNX and Weft share. The importer names them by their NumPy types."""

from typing import Any, TypeAlias

import numpy as np
from onnx import TensorProto, helper

from ._errors import UnsupportedError

Array: TypeAlias = np.ndarray[Any, Any]
DType: TypeAlias = np.dtype[Any]

F16: DType = helper.tensor_dtype_to_np_dtype(TensorProto.FLOAT16)
BF16: DType = helper.tensor_dtype_to_np_dtype(TensorProto.BFLOAT16)
F32: DType = helper.tensor_dtype_to_np_dtype(TensorProto.FLOAT)
F64: DType = helper.tensor_dtype_to_np_dtype(TensorProto.DOUBLE)
F8_E4M3: DType = helper.tensor_dtype_to_np_dtype(TensorProto.FLOAT8E4M3FN)
F8_E5M2: DType = helper.tensor_dtype_to_np_dtype(TensorProto.FLOAT8E5M2)
I8: DType = helper.tensor_dtype_to_np_dtype(TensorProto.INT8)
I32: DType = helper.tensor_dtype_to_np_dtype(TensorProto.INT32)
I64: DType = helper.tensor_dtype_to_np_dtype(TensorProto.INT64)
BOOL: DType = helper.tensor_dtype_to_np_dtype(TensorProto.BOOL)

_FLOATS = {F16, BF16, F32, F64, F8_E4M3, F8_E5M2}
_BY_CODE = {helper.np_dtype_to_tensor_dtype(dtype): dtype for dtype in (*_FLOATS, I8, I32, I64, BOOL)}


def is_float(dtype: DType) -> bool:
    return dtype in _FLOATS


def dtype_of(code: int) -> DType:
    """For a `TensorProto.DataType`."""
    if code not in _BY_CODE:
        raise UnsupportedError(
            f"type {TensorProto.DataType.Name(code) if code in TensorProto.DataType.values() else code}"
        )
    return _BY_CODE[code]
