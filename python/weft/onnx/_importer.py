"""Walks a model's nodes, and turns them into expressions for inputs of given or symbolic shapes."""

from collections import ChainMap
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import onnx

from weft._expression.masks import spell_out_causal_masks
from weft._expression.value import Value, constant, in_order
from weft._sizes import Size

from ._errors import UnsupportedError, invalid_model
from ._folding import Folder
from ._functions import Attributes, decoded, default_attributes, given_attributes, standard_body
from ._node import CONVERTERS, Node
from ._ops.constants import stored
from ._support import NEWEST_OPSET, domain_of, local_functions, op_name
from ._types import Array

_REFUSED = constant(())  # stands for the results of a node that could not be converted


class Importer:
    def __init__(self, model: onnx.ModelProto, inputs: Sequence[Value], folder: Folder) -> None:
        self.functions, self.folder = local_functions(model), folder
        self._model, self._inputs = model, inputs

    def outputs(self, initializers: Mapping[str, Value]) -> list[Value]:
        graph = self._model.graph
        values = ChainMap({**initializers, **{each.origin: each for each in self._inputs}})
        scope = _Scope(self, values, _opsets(self._model.opset_import), {})
        reasons: list[str] = []
        for node in graph.node:
            try:
                scope.convert(node)
            except UnsupportedError as error:  # Go on, to list all that is wrong in one error.
                reasons += error.reasons
                values.update(dict.fromkeys(node.output, _REFUSED))
        if reasons:
            raise UnsupportedError(*reasons)
        outputs = [scope.find(each.name) for each in graph.output]
        spell_out_causal_masks(outputs)
        return outputs


def initializers_of(graph: onnx.GraphProto) -> dict[str, Value]:
    return {tensor.name: replace(stored(tensor), origin=tensor.name) for tensor in graph.initializer}


def _opsets(imports: Iterable[onnx.OperatorSetIdProto]) -> dict[str, int]:
    return {domain_of(each.domain): each.version for each in imports}


@dataclass(frozen=True)
class _Scope:
    """The names that the nodes of a graph, a subgraph or a function's body can see."""

    importer: Importer
    values: ChainMap[str, Value]
    opsets: Mapping[str, int]
    attributes: Attributes  # of the function's call
    prefix: str = ""

    def known(self, value: Value) -> Array:
        return self.importer.folder.known(value)

    def sizes(self, value: Value) -> list[Size]:
        return self.importer.folder.sizes(value)

    def call(self, graph: onnx.GraphProto, arguments: Sequence[Value]) -> list[Value]:
        named = dict(zip((each.name for each in graph.input), arguments, strict=True))
        inner = replace(self, values=self.values.new_child(initializers_of(graph) | named))
        for node in graph.node:
            inner.convert(node)
        return [inner.find(each.name) for each in graph.output]

    def find(self, name: str) -> Value:
        if self.values[name] is _REFUSED:
            raise UnsupportedError()
        return self.values[name]

    def convert(self, node: onnx.NodeProto) -> None:
        # An input that a function's caller leaves out is not among the names.
        inputs = [self.find(name) if name and name in self.values else None for name in node.input]
        name = self.prefix + (node.name or next(filter(None, node.output), node.op_type))
        try:
            outputs = self._outputs(node, inputs, name)
            for index, output in enumerate(node.output):
                if output:
                    self.values[output] = self.importer.folder.folded(outputs[index], inputs)
                    for value in in_order([self.values[output]], is_new=True):
                        value.origin = name
        except (ArithmeticError, LookupError, TypeError, ValueError, onnx.defs.SchemaError) as error:
            raise invalid_model(f'{node.op_type} "{name}" of {inputs}: {error}') from error

    def _outputs(self, node: onnx.NodeProto, inputs: list[Value | None], name: str) -> Sequence[Value]:
        attributes = given_attributes(node, self.attributes)
        if function := self.importer.functions.get((node.domain, node.op_type, node.overload)):
            return self._inline(
                function, inputs, {each.name: each for each in function.attribute_proto} | attributes, name
            )

        op, domain = op_name(node.domain, node.op_type), domain_of(node.domain)
        schema = onnx.defs.get_schema(node.op_type, self.opsets[domain], domain)
        if schema.since_version > NEWEST_OPSET:
            raise UnsupportedError(f"version {schema.since_version} of {op}")
        attributes = default_attributes(schema) | attributes
        if op in CONVERTERS:
            settings = {key: decoded(each) for key, each in attributes.items()}
            outputs = CONVERTERS[op](Node(op, schema.since_version, settings, node.output, self), *inputs)
            return [outputs] if isinstance(outputs, Value) else outputs
        if not (schema.has_function or schema.has_context_dependent_function):
            raise UnsupportedError(f"op {op}")
        return self._inline(standard_body(schema, node, attributes, inputs), inputs, attributes, name)

    def _inline(
        self, function: onnx.FunctionProto, inputs: list[Value | None], attributes: Attributes, name: str
    ) -> list[Value]:
        arguments = {formal: value for formal, value in zip(function.input, inputs, strict=False) if value}
        opsets = {**self.opsets, **_opsets(function.opset_import)}
        inner = _Scope(self.importer, ChainMap(arguments), opsets, attributes, f"{name}/")
        for node in function.node:
            inner.convert(node)
        return [inner.find(each) for each in function.output if each in inner.values]
