"""What can be said of a model before any shape is known: whether Weft has its ops and its types."""

from collections.abc import Iterable, Iterator

import onnx

from ._errors import UnsupportedError
from ._node import CONTRIB, CONVERTERS
from ._ops import EXPANDED
from ._types import dtype_of

NEWEST_OPSET = 29  # A later version of an op may mean something else.

# ONNX Runtime's optimizer writes these into models of any opset. With each is the first in which ONNX has it.
EARLY_OPS = {"LayerNormalization": 17}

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
    graphs = graphs_of(model)
    nodes = [node for body in (*graphs, *model.functions) for node in body.node]
    reasons = [
        reason
        for node in nodes
        if (node.domain, node.op_type, node.overload) not in functions
        for reason in _lacking_for(node, supported)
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


def _lacking_for(node: onnx.NodeProto, supported: frozenset[str]) -> Iterator[str]:
    op = op_name(node.domain, node.op_type)
    if op not in supported:
        yield f"op {op}"
    elif contrib := CONTRIB.get(op):  # These ops gain attributes and inputs with no new version.
        yield from (f"{op} with {each.name}" for each in node.attribute if each.name not in contrib.defaults)
        if contrib.input_count is not None and any(node.input[contrib.input_count :]):
            yield f"{op} with more than {contrib.input_count} inputs"


def graphs_of(model: onnx.ModelProto) -> list[onnx.GraphProto]:
    return [model.graph, *(graph for body in (model.graph, *model.functions) for graph in _subgraphs(body.node))]


def _subgraphs(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.GraphProto]:
    for node in nodes:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield attribute.g
                yield from _subgraphs(attribute.g.node)
