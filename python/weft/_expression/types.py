"""The element types of expressions, which go by their NumPy types."""

from typing import Any, TypeAlias

import ml_dtypes
import numpy as np

Array: TypeAlias = np.ndarray[Any, Any]
DType: TypeAlias = np.dtype[Any]

F16: DType = np.dtype(np.float16)
BF16: DType = np.dtype(ml_dtypes.bfloat16)
F32: DType = np.dtype(np.float32)
F64: DType = np.dtype(np.float64)
F8_E4M3: DType = np.dtype(ml_dtypes.float8_e4m3fn)
F8_E5M2: DType = np.dtype(ml_dtypes.float8_e5m2)
I8: DType = np.dtype(np.int8)
U8: DType = np.dtype(np.uint8)
I32: DType = np.dtype(np.int32)
I64: DType = np.dtype(np.int64)
BOOL: DType = np.dtype(np.bool_)

FLOATS = frozenset({F16, BF16, F32, F64, F8_E4M3, F8_E5M2})


def is_float(dtype: DType) -> bool:
    """Also for the small floats that Weft lacks."""
    return dtype in FLOATS or dtype.type.__name__.startswith("float")
