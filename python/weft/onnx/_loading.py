"""Reads and checks a model. What protobuf and onnx raise becomes an error that names the cause."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import onnx
from google.protobuf import json_format, message, text_format
from onnx import external_data_helper

import weft

from ._errors import invalid_model
from ._support import require_support

_LFS_POINTER = b"version https://git-lfs.github.com/spec/"

# onnx.load picks a parser by the file's extension.
_PARSE_ERRORS = (message.Error, json_format.Error, text_format.Error, onnx.parser.ParseError, UnicodeError)
# The checker is C++, whose exceptions arrive as built-in ones too.
_CHECK_ERRORS = (
    onnx.checker.ValidationError,
    onnx.shape_inference.InferenceError,
    message.Error,
    LookupError,
    RuntimeError,
    TypeError,
    ValueError,
)


@contextmanager
def naming(path: str | None) -> Iterator[None]:
    """Starts the messages of Weft's errors with the model's path, if it has one."""
    try:
        yield
    except weft.Error as error:
        if path is not None:
            error.args = (f"{path}: {error}",)
        raise


@contextmanager
def checking(what: str) -> Iterator[None]:
    try:
        yield
    except weft.Error:
        raise
    except _CHECK_ERRORS as error:
        raise invalid_model(f"{what} is not valid: {' '.join(str(error).split())}") from error


def checked(source: onnx.ModelProto | str) -> onnx.ModelProto:
    with checking("the model"):
        model = source if isinstance(source, onnx.ModelProto) else _load(Path(source))
        require_support(model)  # first, since the checker stops at one op that it does not know
        for tensor in filter(external_data_helper.uses_external_data, model.graph.initializer):
            raise invalid_model(f'the data of "{tensor.name}" is in a file that was not loaded: give the model by path')
        onnx.checker.check_model(source if isinstance(source, onnx.ModelProto) or _is_binary(source) else model)
    return model


def _is_binary(path: str) -> bool:
    """The checker reads only such files, and takes a model of 2 GiB or more only from one."""
    return onnx.serialization.registry.get_format_from_file_extension(Path(path).suffix) in (None, "protobuf")


def _require_content(path: Path, what: str) -> None:
    try:
        with path.open("rb") as file:
            start = file.read(len(_LFS_POINTER))
    except OSError as error:
        raise weft.Error(f"{what} cannot be read: {error.strerror}", "io") from error
    if not start:
        raise weft.Error(f"{what} is empty", "format")
    if start == _LFS_POINTER:
        raise weft.Error(f"{what} is a Git LFS pointer: `git lfs pull` fetches its content", "format")


def _load(path: Path) -> onnx.ModelProto:
    _require_content(path, "the file")
    try:
        model = onnx.load(path, load_external_data=False)
    except _PARSE_ERRORS as error:
        raise weft.Error("the file is truncated or damaged, or is no ONNX model", "format") from error
    except OSError as error:
        raise weft.Error(f"the file cannot be read: {error.strerror}", "io") from error
    if not model.HasField("graph") or not model.opset_import:
        raise weft.Error("the file has no graph or no opsets: it is truncated, or is no ONNX model", "format")
    _load_external_data(model, path.parent)
    return model


def _load_external_data(model: onnx.ModelProto, folder: Path) -> None:
    external = filter(external_data_helper.uses_external_data, model.graph.initializer)
    locations = sorted({external_data_helper.ExternalDataInfo(tensor).location for tensor in external})
    for location in locations:
        # onnx refuses a location outside the model's folder, so such a one is not opened here either.
        if (folder / location).resolve().is_relative_to(folder.resolve()):
            _require_content(folder / location, f'its external data "{location}"')
    try:
        external_data_helper.load_external_data_for_model(model, str(folder))
    except (OSError, onnx.checker.ValidationError) as error:
        raise weft.Error(f"its external data cannot be read: {error}", "io") from error
    except ValueError as error:
        raise weft.Error(f"its external data {locations} is truncated or damaged: {error}", "format") from error
