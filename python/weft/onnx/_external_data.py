"""Reads the tensors that a model keeps in files beside its own."""

import functools
import math
from pathlib import Path

import ml_dtypes
import onnx
from onnx import external_data_helper

import weft

from ._support import graphs_of
from ._types import CARRIERS, dtype_of, is_float

_LFS_POINTER = b"version https://git-lfs.github.com/spec/"


def external_tensors(model: onnx.ModelProto) -> list[onnx.TensorProto]:
    graphs = graphs_of(model)
    attributes = (each for body in (*graphs, *model.functions) for node in body.node for each in node.attribute)
    tensors = [*(tensor for graph in graphs for tensor in graph.initializer), *(each.t for each in attributes)]
    return list(filter(external_data_helper.uses_external_data, tensors))


def load_external_data(model: onnx.ModelProto, path: Path) -> None:
    """Unlike onnx's own loader it takes hard links, which package managers and data caches make."""
    located = functools.cache(functools.partial(_located, path))
    for tensor in external_tensors(model):
        entries, size = {each.key: each.value for each in tensor.external_data}, _byte_count(tensor)
        location = entries.get("location", "")
        what = f'its external data "{location}"'
        offset, length = entries.get("offset", "0"), entries.get("length", "0")  # A length of 0 is not stated.
        if not (offset.isdecimal() and length.isdecimal() and int(length) in (0, size)):
            place = f'"{tensor.name}" has {size} bytes, but the offset {offset} and the length {length}'
            raise weft.Error(f"{what} is damaged: {place}", "format")
        tensor.raw_data = _read(located(location), what, int(offset), size) if size else b""
        tensor.data_location = onnx.TensorProto.DEFAULT
        del tensor.external_data[:]


def require_content(path: Path, what: str) -> None:
    try:
        with path.open("rb") as file:
            start = file.read(len(_LFS_POINTER))
    except OSError as error:
        raise weft.Error(f"{what} cannot be read: {error.strerror}", "io") from error
    if not start:
        raise weft.Error(f"{what} is empty", "format")
    if start == _LFS_POINTER:
        raise weft.Error(f"{what} is a Git LFS pointer: `git lfs pull` fetches its content", "format")


def _byte_count(tensor: onnx.TensorProto) -> int:
    """Types of under 8 bits are packed."""
    dtype = dtype_of(tensor.data_type)
    limits = ml_dtypes.finfo if is_float(dtype) else ml_dtypes.iinfo
    bits = int(limits(dtype).bits) if dtype in CARRIERS else 8 * dtype.itemsize
    return (max(math.prod(map(int, tensor.dims)), 0) * bits + 7) // 8


def _located(model: Path, location: str) -> Path:
    """A link may lead to the folder that the model's own link does, as in the cache of Hugging Face's hub."""
    what, file = f'its external data "{location}"', (model.parent / location).resolve()
    if not (file.is_relative_to(model.parent.resolve()) or file.is_relative_to(model.resolve().parent)):
        raise weft.Error(f"{what} lies outside the model's folder", "io")
    if file.exists() and not file.is_file():
        raise weft.Error(f"{what} is not a regular file", "io")
    require_content(file, what)
    return file


def _read(path: Path, what: str, offset: int, size: int) -> bytes:
    try:
        if (held := path.stat().st_size) < offset + size:
            raise weft.Error(f"{what} is truncated: it has {held} bytes, and needs {offset + size}", "format")
        with path.open("rb") as file:
            file.seek(offset)
            return file.read(size)
    except OSError as error:
        raise weft.Error(f"{what} cannot be read: {error.strerror}", "io") from error
