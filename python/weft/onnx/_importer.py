"""Walks a model's nodes, and turns them into expressions for inputs of given or symbolic shapes."""

from collections import ChainMap
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import onnx

from weft._expression.value import Value, constant, in_order
from weft._sizes import Size

from ._errors import LimitError, UnsupportedError, invalid_model
from ._folding import Folder
from ._functions import Attributes, decoded, default_attributes, given_attributes, standard_body
from ._node import CONTRIB, CONVERTERS, Node, Seeds
from ._ops.constants import stored
from ._support import EARLY_OPS, NEWEST_OPSET, domain_of, local_functions, op_name
from ._types import I64, Array

_REFUSED = constant(())  # stands for the results of a node that could not be converted


class Importer:
    def __init__(self, model: onnx.ModelProto, folder: Folder, shares_caches: bool) -> None:
        self.shares_caches = shares_caches
        self.real_forms: dict[Value, Value] = {}
        self.functions, self.folder, self._model = local_functions(model), folder, model
        self.seeds = Seeds(*(Value("input", (), I64, origin=name) for name in Seeds._fields))

    def outputs(self, inputs: Mapping[str, Value]) -> list[Value]:
        """The `inputs` include the initialisers."""
        scope = _Scope(self, ChainMap(dict(inputs)), _opsets(self._model.opset_import), {})
        scope.convert_all(self._model.graph.node)
        return [scope.find(each.name) for each in self._model.graph.output]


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

    @property
    def shares_caches(self) -> bool:
        return self.importer.shares_caches

    @property
    def real_forms(self) -> dict[Value, Value]:
        return self.importer.real_forms

    def is_known(self, value: Value) -> bool:
        return self.importer.folder.is_known(value)

    def known(self, value: Value) -> Array:
        return self.importer.folder.known(value)

    def sizes(self, value: Value) -> list[Size]:
        return self.importer.folder.sizes(value)

    def count(self, value: Value, most: Size | None, identity: Hashable) -> Size:
        return self.importer.folder.count(value, most, identity)

    def seeds(self) -> tuple[Seeds, int]:
        return self.importer.seeds, self.importer.folder.node_count

    def call(self, graph: onnx.GraphProto, arguments: Sequence[Value]) -> list[Value]:
        named = dict(zip((each.name for each in graph.input), arguments, strict=True))
        inner = replace(self, values=self.values.new_child(initializers_of(graph) | named))
        try:
            inner.convert_all(graph.node)
            return [inner.find(each.name) for each in graph.output]
        except UnsupportedError as error:
            raise LimitError(*error.reasons) from None

    def find(self, name: str) -> Value:
        if self.values[name] is _REFUSED:
            raise LimitError()
        return self.values[name]

    def convert_all(self, nodes: Iterable[onnx.NodeProto]) -> None:
        """Goes on after a refusal, to list all that is lacking in one error."""
        errors = []
        for node in nodes:
            try:
                self.convert(node)
            except UnsupportedError as error:
                errors.append(error)
                self.values.update(dict.fromkeys(filter(None, node.output), _REFUSED))
        if errors:
            kind = LimitError if all(isinstance(each, LimitError) for each in errors) else UnsupportedError
            raise kind(*(reason for each in errors for reason in each.reasons))

    def convert(self, node: onnx.NodeProto) -> None:
        # An input that a function's caller leaves out is not among the names.
        inputs = [self.find(name) if name and name in self.values else None for name in node.input]
        name = self.prefix + (node.name or next(filter(None, node.output), node.op_type))
        try:
            with self.importer.folder.converting(name, inputs):
                outputs = self._outputs(node, inputs, name)
            for index, output in enumerate(node.output):
                if output and index >= len(outputs) and (op := op_name(node.domain, node.op_type)) in CONTRIB:
                    raise UnsupportedError(f"{op} with output {index}")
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
        if op in CONTRIB:
            return self._converted(op, 1, CONTRIB[op].defaults, attributes, node, inputs)
        schema = onnx.defs.get_schema(node.op_type, max(self.opsets[domain], EARLY_OPS.get(op, 0)), domain)
        if schema.since_version > NEWEST_OPSET:
            raise UnsupportedError(f"version {schema.since_version} of {op}")
        attributes = default_attributes(schema) | attributes
        if op in CONVERTERS:
            return self._converted(op, schema.since_version, {}, attributes, node, inputs)
        if not (schema.has_function or schema.has_context_dependent_function):
            raise UnsupportedError(f"op {op}")
        return self._inline(standard_body(schema, node, attributes, inputs), inputs, attributes, name)

    def _converted(
        self,
        op: str,
        version: int,
        defaults: Mapping[str, Any],
        attributes: Attributes,
        node: onnx.NodeProto,
        inputs: list[Value | None],
    ) -> Sequence[Value]:
        settings = {**defaults, **{key: decoded(each) for key, each in attributes.items()}}
        given = inputs[: CONTRIB[op].input_count] if op in CONTRIB else inputs
        outputs = CONVERTERS[op](Node(op, version, settings, node.output, self), *given)
        return [outputs] if isinstance(outputs, Value) else outputs

    def _inline(
        self, function: onnx.FunctionProto, inputs: list[Value | None], attributes: Attributes, name: str
    ) -> list[Value]:
        arguments = {formal: value for formal, value in zip(function.input, inputs, strict=False) if value}
        opsets = {**self.opsets, **_opsets(function.opset_import)}
        inner = _Scope(self.importer, ChainMap(arguments), opsets, attributes, f"{name}/")
        inner.convert_all(function.node)
        return [inner.find(each) for each in function.output if each in inner.values]
