"""Ops that make a tensor from attributes and shapes, or pass one on."""

import math

import numpy as np
import onnx
from onnx import numpy_helper

from weft._expression.math import clamp, positions, widened
from weft._expression.ramps import Ramp
from weft._expression.value import Value, broadcast, cast, constant, from_sizes, full, pointwise
from weft._expression.views import count_of, reshape
from weft._sizes import fixed

from .._node import Node, converts
from .._types import BOOL, F32, F64, I64, dtype_of, is_float


def stored(tensor: onnx.TensorProto) -> Value:
    dtype_of(tensor.data_type)
    if onnx.external_data_helper.uses_external_data(tensor):
        raise ValueError(f'the data of "{tensor.name}" is in a file that was not loaded')
    try:
        return constant(numpy_helper.to_array(tensor))
    except ValueError as error:
        raise ValueError(f'the data of "{tensor.name}" does not fit its shape {list(tensor.dims)}: {error}') from error


@converts("Constant")
def literal(node: Node) -> Value:
    ((kind, data),) = node.attributes.items()
    if kind == "value":
        return stored(data)
    types = {"value_float": F32, "value_floats": F32, "value_int": I64, "value_ints": I64}
    if kind not in types:
        raise node.refusal(kind)
    return constant(data, types[kind])


@converts("ConstantOfShape")
def constant_of_shape(node: Node, shape: Value) -> Value:
    filler = constant(0, F32) if node.get("value") is None else stored(node["value"])
    return broadcast(constant(filler.options["array"].reshape(())), node.sizes(shape))


@converts("Shape")
def shape_of(node: Node, x: Value) -> Value:
    sizes = x.shape[node.get("start") : node.get("end")]
    return from_sizes(sizes, (len(sizes),), I64)


@converts("Size")
def size_of(node: Node, x: Value) -> Value:
    return from_sizes([x.size], (), I64)


@converts("EyeLike")
def eye_like(node: Node, x: Value) -> Value:
    rows, columns = fixed(x.shape)
    return constant(np.eye(rows, columns, node["k"]), dtype_of(node["dtype"]) if node.get("dtype") else x.dtype)


def _is_whole(node: Node, number: Value) -> bool:
    """Symbolic sizes are."""
    return number.is_symbolic or float(node.scope.known(number).item()).is_integer()


def _measured_range(node: Node, *operands: Value) -> Value:
    """Only its length is read from the device."""
    start, limit, delta = (reshape(each, ()) for each in operands)
    steps = pointwise("ceil", (cast(limit, F64) - cast(start, F64)) / cast(delta, F64))
    count = node.scope.count(cast(clamp(steps, 0, None), I64), None, (node.op, *operands))
    start, delta = widened(start), widened(delta)
    return cast(cast(positions(count, 0, 1), start.dtype) * delta + start, limit.dtype)


@converts("Range")
def arithmetic_range(node: Node, start: Value, limit: Value, delta: Value) -> Value:
    if not all(map(node.scope.is_known, (start, limit, delta))):
        return _measured_range(node, start, limit, delta)
    if (start.is_symbolic or limit.is_symbolic) and all(_is_whole(node, each) for each in (start, limit, delta)):
        begin, end, spacing = node.size(start), node.size(limit), node.integer(delta)
        return cast(Ramp.along((count_of(begin, end, spacing),), 0, spacing, begin).as_value(I64), start.dtype)
    first, last, step = (node.scope.known(each).item() for each in (start, limit, delta))
    count = math.ceil((last - first) / step) if is_float(start.dtype) else -((first - last) // step)
    offset, stride = (widened(reshape(each, ())) for each in (start, delta))
    return cast(constant(np.arange(max(count, 0)), stride.dtype) * stride + offset, start.dtype)


@converts("Identity")
def identity(node: Node, x: Value) -> Value:
    return x


@converts("Dropout")
def dropout(node: Node, x: Value, ratio: Value | None = None, training: Value | None = None) -> list[Value]:
    if training is not None and node.integer(training) and (ratio is None or node.scope.known(ratio).any()):
        raise node.refusal("training_mode, whose mask is random")
    return [x, full(x.shape, 1, BOOL if node.version >= 10 else x.dtype)]
