"""Data types. Each value is also a string: its name in the C++ library."""

import enum
from typing import Any

import ml_dtypes
import numpy as np

from weft._error import Error


class data_type(enum.StrEnum):
    """The type of a tensor's elements. Wherever one is taken, a framework's own dtype serves too."""

    HALF = "f16"
    BFLOAT16 = "bf16"
    FLOAT = "f32"
    DOUBLE = "f64"
    INT32 = "i32"
    INT64 = "i64"
    BOOLEAN = "bool"
    FP8_E4M3 = "f8_e4m3"
    FP8_E5M2 = "f8_e5m2"
    INT8 = "i8"
    UINT8 = "u8"

    @classmethod
    def of(cls, dtype: object) -> "data_type":
        """The type that a dtype of PyTorch, NumPy, CuPy or JAX stands for."""
        if isinstance(dtype, str) and dtype in tuple(cls):
            return cls(dtype)
        found = _BY_NAME.get(_name_of(dtype))
        if found is None:
            raise Error(f"Weft has no data type {dtype}; it has {', '.join(_BY_NAME)}")
        return found

    @property
    def numpy(self) -> Any:
        """NumPy's dtype, which is that of `ml_dtypes` for bf16 and FP8."""
        return _TO_NUMPY[self]


def _name_of(dtype: Any) -> str:
    if type(dtype).__module__ == "torch":
        return str(dtype).removeprefix("torch.")
    try:
        return str(np.dtype(dtype).name) if dtype is not None else ""
    except (TypeError, ValueError):
        return ""


_TO_NUMPY = {
    data_type.HALF: np.dtype(np.float16),
    data_type.BFLOAT16: np.dtype(ml_dtypes.bfloat16),
    data_type.FLOAT: np.dtype(np.float32),
    data_type.DOUBLE: np.dtype(np.float64),
    data_type.INT32: np.dtype(np.int32),
    data_type.INT64: np.dtype(np.int64),
    data_type.BOOLEAN: np.dtype(np.bool_),
    data_type.FP8_E4M3: np.dtype(ml_dtypes.float8_e4m3fn),
    data_type.FP8_E5M2: np.dtype(ml_dtypes.float8_e5m2),
    data_type.INT8: np.dtype(np.int8),
    data_type.UINT8: np.dtype(np.uint8),
}

# PyTorch's names are NumPy's.
_BY_NAME = {dtype.name: member for member, dtype in _TO_NUMPY.items()}
