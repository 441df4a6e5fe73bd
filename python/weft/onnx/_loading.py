"""Reads and checks a model. What protobuf and onnx raise becomes an error that names the cause."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import onnx
from google.protobuf import json_format, message, text_format

import weft

from ._errors import invalid_model
from ._external_data import external_tensors, load_external_data, require_content
from ._node import CONTRIB
from ._order import sort_nodes
from ._support import EARLY_OPS, domain_of, require_support

_FREE_INITIALIZERS = 4  # the IR version from which an initialiser need not be an input too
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
        for tensor in external_tensors(model):
            raise invalid_model(f'the data of "{tensor.name}" is in a file that was not loaded: give the model by path')
        onnx.checker.check_model(_outline(model))
    return model


def _outline(model: onnx.ModelProto) -> onnx.ModelProto:
    """A copy for the checker: without the weights, which may pass its 2 GiB, and with what ONNX Runtime lets pass."""
    version = max(model.ir_version, _FREE_INITIALIZERS)
    outline = onnx.ModelProto(ir_version=version, opset_import=model.opset_import, functions=model.functions)
    _copy_outline(model.graph, outline.graph)
    sort_nodes(outline.graph)
    if all(each.domain != _CONTRIB_DOMAIN for each in model.opset_import):
        outline.opset_import.add(domain=_CONTRIB_DOMAIN, version=1)
    for port in outline.graph.input:
        if port.type.HasField("tensor_type"):
            port.type.tensor_type.shape.SetInParent()
    for port in outline.graph.output:
        port.type.CopyFrom(onnx.helper.make_tensor_type_proto(onnx.TensorProto.FLOAT, []))  # The nodes decide it.
    return outline


def _copy_outline(graph: onnx.GraphProto, outline: onnx.GraphProto) -> None:
    outline.MergeFrom(onnx.GraphProto(name=graph.name or "graph", input=graph.input, output=graph.output))
    for name, data_type in {each.name: each.data_type for each in graph.initializer}.items():  # The last one counts.
        outline.initializer.add(name=name, data_type=data_type, dims=[0])
    for node in graph.node:
        domain = domain_of(node.domain) or (_CONTRIB_DOMAIN if node.op_type in _UNDECLARED else "")
        copy = outline.node.add(
            op_type=node.op_type, domain=domain, name=node.name, input=node.input, output=node.output
        )
        for attribute in node.attribute:
            if attribute.HasField("g"):
                _copy_outline(attribute.g, copy.attribute.add(name=attribute.name, type=attribute.type).g)
            else:
                copy.attribute.append(attribute)


def _load(path: Path) -> onnx.ModelProto:
    require_content(path, "the file")
    try:
        model = onnx.load(path, load_external_data=False)
    except _PARSE_ERRORS as error:
        raise weft.Error("the file is truncated or damaged, or is no ONNX model", "format") from error
    except OSError as error:
        raise weft.Error(f"the file cannot be read: {error.strerror}", "io") from error
    if not model.HasField("graph") or not model.opset_import:
        raise weft.Error("the file has no graph or no opsets: it is truncated, or is no ONNX model", "format")
    load_external_data(model, path)
    return model
