"""Attributes, and the bodies of the ops that ONNX defines as functions."""

from collections.abc import Mapping, Sequence
from typing import Any

import onnx
from onnx import helper

from weft._expression.value import Value

Attributes = Mapping[str, onnx.AttributeProto]


def given_attributes(node: onnx.NodeProto, of_caller: Attributes) -> dict[str, onnx.AttributeProto]:
    """In a function's body, an attribute may refer to one of the call's."""
    return {
        each.name: of_caller[each.ref_attr_name] if each.ref_attr_name else each
        for each in node.attribute
        if not each.ref_attr_name or each.ref_attr_name in of_caller
    }


def default_attributes(schema: onnx.defs.OpSchema) -> dict[str, onnx.AttributeProto]:
    return {name: each.default_value for name, each in schema.attributes.items() if each.default_value.name}


def decoded(attribute: onnx.AttributeProto) -> Any:
    value = helper.get_attribute_value(attribute)
    if attribute.type == onnx.AttributeProto.STRINGS:
        return [each.decode() for each in value]
    return value.decode() if attribute.type == onnx.AttributeProto.STRING else value


def _type_of(x: Value) -> onnx.TypeProto:
    shape = [size if isinstance(size, int) else None for size in x.shape]
    return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(x.dtype), shape)


def standard_body(
    schema: onnx.defs.OpSchema, node: onnx.NodeProto, attributes: Attributes, inputs: Sequence[Value | None]
) -> onnx.FunctionProto:
    """A body names its own opsets, so its newest version serves every model."""
    if schema.has_function:
        return onnx.FunctionProto.FromString(
            schema.get_function_with_opset_version(max(schema.function_opset_versions))
        )
    call = helper.make_node(node.op_type, node.input, node.output, domain=node.domain)
    for name, attribute in attributes.items():
        call.attribute.append(attribute)
        call.attribute[-1].name = name
    types = [_type_of(x) if x else onnx.TypeProto() for x in inputs]
    body = schema.get_context_dependent_function_with_opset_version(
        max(schema.context_dependent_function_opset_versions),
        call.SerializeToString(),
        [each.SerializeToString() for each in types],
    )
    if not body:
        raise ValueError("ONNX defines no function for these inputs and attributes")
    return onnx.FunctionProto.FromString(body)
