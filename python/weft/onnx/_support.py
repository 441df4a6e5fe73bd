"""What can be said of a model before any shape is known: whether Weft has its ops and its types."""

from collections.abc import Iterable, Iterator

import onnx

from ._errors import UnsupportedError
from ._node import CONVERTERS
from ._ops import EXPANDED
from ._types import dtype_of

NEWEST_OPSET = 29  # A later version of an op may mean something else.

FunctionKey = tuple[str, str, str]


def supported_ops() -> frozenset[str]:
    """The names of the ops that can be imported. One outside ONNX's default domain has the domain as a prefix."""
    return EXPANDED.union(CONVERTERS)


def domain_of(name: str) -> str:
    return "" if name == "ai.onnx" else name


def op_name(domain: str, op: str) -> str:
    return f"{domain}.{op}" if domain_of(domain) else op


def local_functions(model: onnx.ModelProto) -> dict[FunctionKey, onnx.FunctionProto]:
    return {(each.domain, each.name, each.overload): each for each in model.functions}


def require_support(model: onnx.ModelProto) -> None:
    """Raises one error that lists all that is missing."""
    functions, supported = local_functions(model), supported_ops()
    graphs = [model.graph, *_subgraphs(model.graph.node), *(g for f in model.functions for g in _subgraphs(f.node))]
    reasons = [
        f"op {op_name(node.domain, node.op_type)}"
        for body in (*graphs, *model.functions)
        for node in body.node
        if op_name(node.domain, node.op_type) not in supported
        and (node.domain, node.op_type, node.overload) not in functions
    ]
    codes = {tensor.data_type for graph in graphs for tensor in graph.initializer}
    for port in (*model.graph.input, *model.graph.output):
        kind = port.type.WhichOneof("value")
        if kind == "tensor_type":
            codes.add(port.type.tensor_type.elem_type)
        elif kind is not None:
            reasons.append(f"inputs or outputs of {kind.replace('_', ' ')}")
    for code in codes:
        try:
            dtype_of(code)
        except UnsupportedError as error:
            reasons += error.reasons
    if any(graph.sparse_initializer for graph in graphs):
        reasons.append("sparse initialisers")
    if reasons:
        raise UnsupportedError(*reasons)


def _subgraphs(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.GraphProto]:
    for node in nodes:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield attribute.g
                yield from _subgraphs(attribute.g.node)
