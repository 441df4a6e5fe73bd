"""Between the frontend's data types and the frameworks'. Programs call these by the frontend's names."""

import importlib.util
from typing import Any

import weft
from weft.cudnn._enums import data_type

# By their names in PyTorch.
_NOT_IN_WEFT = {
    "float8_e8m0fnu": data_type.FP8_E8M0,
    "float4_e2m1fn_x2": data_type.FP4_E2M1,
    "complex64": data_type.COMPLEX_FP32,
}
_NAMES = {element: name for name, element in _NOT_IN_WEFT.items()} | {
    data_type.BYTE_BOOLEAN: "bool",
    **{data_type[element.name]: element.numpy.name for element in weft.data_type},
}


def type_of(given: object) -> data_type:
    """A `data_type`, or the one for a framework's dtype. The frameworks' bools take a byte each."""
    if isinstance(given, data_type):
        return given
    if found := _NOT_IN_WEFT.get(str(given).removeprefix("torch.")):
        return found
    name = weft.data_type.of(given).name
    return data_type["BYTE_BOOLEAN" if name == "BOOLEAN" else name]


def is_torch_available() -> bool:
    return importlib.util.find_spec("torch") is not None


def _torch_to_cudnn_data_type(torch_data_type: object) -> data_type | None:
    try:
        return type_of(torch_data_type)
    except weft.Error:
        return None


def _cudnn_to_torch_data_type(cudnn_data_type: data_type) -> Any:
    """None if PyTorch has no such type."""
    import torch

    return getattr(torch, _NAMES.get(cudnn_data_type, ""), None)
