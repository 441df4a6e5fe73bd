"""Reads and checks a model. What protobuf and onnx raise becomes an error that names the cause."""

import functools
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import onnx
from google.protobuf import json_format, message, text_format
from onnx import external_data_helper

import weft

from ._errors import invalid_model
from ._node import CONTRIB
from ._support import EARLY_OPS, graphs_of, require_support

_LFS_POINTER = b"version https://git-lfs.github.com/spec/"
_CONTRIB_DOMAIN = "com.microsoft"
_UNDECLARED = {*CONTRIB, *EARLY_OPS}  # ops that may stand in the default domain where ONNX does not have them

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
        onnx.checker.check_model(_outline(model))
    return model


def _outline(model: onnx.ModelProto) -> onnx.ModelProto:
    """A copy for the checker: without the weights, which may pass its 2 GiB, and with what ONNX Runtime lets pass."""
    outline = onnx.ModelProto(ir_version=model.ir_version, opset_import=model.opset_import, functions=model.functions)
    _copy_outline(model.graph, outline.graph)
    if all(each.domain != _CONTRIB_DOMAIN for each in model.opset_import):
        outline.opset_import.add(domain=_CONTRIB_DOMAIN, version=1)
    for port in outline.graph.output:
        port.type.CopyFrom(onnx.helper.make_tensor_type_proto(onnx.TensorProto.FLOAT, []))  # The nodes decide it.
    return outline


def _copy_outline(graph: onnx.GraphProto, outline: onnx.GraphProto) -> None:
    outline.MergeFrom(onnx.GraphProto(name=graph.name, input=graph.input, output=graph.output))
    for tensor in graph.initializer:
        outline.initializer.add(name=tensor.name, data_type=tensor.data_type, dims=[0])
    for node in graph.node:
        domain = _CONTRIB_DOMAIN if not node.domain and node.op_type in _UNDECLARED else node.domain
        copy = outline.node.add(
            op_type=node.op_type, domain=domain, name=node.name, input=node.input, output=node.output
        )
        for attribute in node.attribute:
            if attribute.HasField("g"):
                _copy_outline(attribute.g, copy.attribute.add(name=attribute.name, type=attribute.type).g)
            else:
                copy.attribute.append(attribute)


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
    _load_external_data(model, path)
    return model


def _load_external_data(model: onnx.ModelProto, path: Path) -> None:
    graphs = graphs_of(model)
    attributes = (each for body in (*graphs, *model.functions) for node in body.node for each in node.attribute)
    tensors = [*(tensor for graph in graphs for tensor in graph.initializer), *(each.t for each in attributes)]
    located = functools.cache(functools.partial(_located, path))
    for tensor in filter(external_data_helper.uses_external_data, tensors):
        (entry,) = (each for each in tensor.external_data if each.key == "location")
        what, file = f'its external data "{entry.value}"', located(entry.value)
        entry.value = file.name
        try:
            external_data_helper.load_external_data_for_tensor(tensor, str(file.parent))
        except (OSError, onnx.checker.ValidationError) as error:
            raise weft.Error(f"{what} cannot be read: {error}", "io") from error
        except ValueError as error:
            raise weft.Error(f"{what} is truncated or damaged: {error}", "format") from error
        tensor.data_location = onnx.TensorProto.DEFAULT
        del tensor.external_data[:]


def _located(model: Path, location: str) -> Path:
    """A link may lead to the folder that the model's own link does, as in the cache of Hugging Face's hub."""
    what, file = f'its external data "{location}"', (model.parent / location).resolve()
    if not (file.is_relative_to(model.parent.resolve()) or file.is_relative_to(model.resolve().parent)):
        raise weft.Error(f"{what} lies outside the model's folder", "io")
    _require_content(file, what)
    return file
