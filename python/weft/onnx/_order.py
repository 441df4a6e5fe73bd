"""Sorts nodes by their dependencies. ONNX asks for that order, but ONNX Runtime and the tools made for it do not."""

from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter

import onnx

from ._errors import invalid_model


def _bodies(node: onnx.NodeProto) -> Iterator[onnx.GraphProto]:
    return (each.g for each in node.attribute if each.HasField("g"))


def _names_read(node: onnx.NodeProto) -> Iterator[str]:
    """With those that its subgraphs take from outside."""
    yield from node.input
    for body in _bodies(node):
        own = {it.name for it in (*body.input, *body.initializer)} | {it for each in body.node for it in each.output}
        read = (*(name for each in body.node for name in _names_read(each)), *(each.name for each in body.output))
        yield from (name for name in read if name not in own)


def sort_nodes(graph: onnx.GraphProto) -> None:
    """In place, and in its subgraphs too. A graph that is in order stays as it is."""
    nodes = list(graph.node)
    for body in (each for node in nodes for each in _bodies(node)):
        sort_nodes(body)
    writers = {name: index for index, node in enumerate(nodes) for name in node.output if name}
    sources = [[writers[name] for name in _names_read(node) if name in writers] for node in nodes]
    if all(source < index for index, own in enumerate(sources) for source in own):
        return
    try:
        order = TopologicalSorter(dict(enumerate(sources))).static_order()
        ranks = {tuple(nodes[index].output): rank for rank, index in enumerate(order)}
    except CycleError as error:
        node = nodes[error.args[1][0]]
        raise invalid_model(f'{node.op_type} "{node.name or node.output[0]}" depends on its own result') from error
    graph.node.sort(key=lambda node: ranks[tuple(node.output)])
