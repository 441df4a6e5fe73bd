"""Ops on 8-bit data. Each is its float op between `dequantize` and `quantize`."""

from dataclasses import replace

from weft._expression.math import reduce
from weft._expression.value import Value, cast, pointwise, where
from weft._expression.views import concat, move_axis, reshape, transpose_matrices

from ..._node import Node, converts_contrib
from ..._types import F32
from ..activations import over_an_axis
from ..codes import by_columns, dequantized, dynamically_quantized, quantized, real_product
from ..pooling import average_pool
from ..recurrent import recurrent
from .attention import PROJECTED, attend_to_projection
from .layers import WINDOW, embed_layer_norm, plus


@converts_contrib("MatMulIntegerToFloat")
def matmul_integer_to_float(
    node: Node,
    a: Value,
    b: Value,
    a_scale: Value,
    b_scale: Value,
    a_zero: Value | None = None,
    b_zero: Value | None = None,
    bias: Value | None = None,
) -> Value:
    """The optimizer may have put any factor of the product in the place of the left scale."""
    sums = real_product(a, b, a_zero, b_zero)
    return plus(cast(sums * (cast(a_scale, F32) * cast(by_columns(b_scale, a), F32)), a_scale.dtype), bias)


@converts_contrib("DynamicQuantizeMatMul")
def dynamic_quantize_matmul(
    node: Node, x: Value, b: Value, b_scale: Value, b_zero: Value | None = None, bias: Value | None = None
) -> Value:
    a, a_scale, a_zero = dynamically_quantized(x)
    return matmul_integer_to_float(node, a, b, a_scale, b_scale, a_zero, b_zero, bias)


@converts_contrib("QGemm", alpha=1.0, transA=0, transB=0)
def quantized_gemm(
    node: Node,
    a: Value,
    a_scale: Value,
    a_zero: Value,
    b: Value,
    b_scale: Value,
    b_zero: Value,
    bias: Value | None = None,
    y_scale: Value | None = None,
    y_zero: Value | None = None,
) -> Value:
    a, b = (transpose_matrices(x) if node[f"trans{side}"] else x for x, side in ((a, "A"), (b, "B")))
    a_scale *= float(node["alpha"])
    y = matmul_integer_to_float(
        node, a, b, a_scale, b_scale, a_zero, b_zero, bias and cast(bias, F32) * a_scale * b_scale
    )
    return y if y_scale is None else quantized(y, y_scale, y_zero)


@converts_contrib("QAttention", **PROJECTED)
def quantized_attention(
    node: Node,
    x: Value,
    weight: Value,
    bias: Value,
    x_scale: Value,
    weight_scale: Value,
    mask: Value | None = None,
    x_zero: Value | None = None,
    weight_zero: Value | None = None,
    past: Value | None = None,
) -> list[Value]:
    projected = matmul_integer_to_float(node, x, weight, x_scale, weight_scale, x_zero, weight_zero, bias)
    return attend_to_projection(node, projected, mask, past)


@converts_contrib("QEmbedLayerNormalization", epsilon=1e-12)
def quantized_embed_layer_norm(node: Node, tokens: Value, segments: Value | None, *operands: Value) -> list[Value]:
    codes, mask, scales, zero_points = operands[:5], operands[5], operands[6:11], operands[11:]
    tables = (it and dequantized(it, scale, zero) for it, scale, zero in zip(codes, scales, zero_points, strict=True))
    words, places, kinds, scale, shift = tables
    return embed_layer_norm(node, tokens, segments, words, places, kinds, scale, shift, mask)


@converts_contrib("DynamicQuantizeLSTM", direction="forward", hidden_size=None, input_forget=0, clip=None)
def dynamic_quantize_lstm(node: Node, x: Value, w: Value, r: Value, *operands: Value) -> list[Value]:
    """ONNX Runtime also rounds the hidden state to 8 bits in each step. Here it stays as it is."""
    *others, w_scale, w_zero, r_scale, r_zero = operands

    def weight(codes: Value, *parameters: Value) -> Value:
        scale, zero_point = (reshape(each, [codes.shape[0], 1, -1]) for each in parameters)
        return transpose_matrices(dequantized(codes, scale, zero_point))

    codes, scale, zero_point = dynamically_quantized(x)
    weights = weight(w, w_scale, w_zero), weight(r, r_scale, r_zero)
    return recurrent(replace(node, op="LSTM"), dequantized(codes, scale, zero_point), *weights, *others)


@converts_contrib("QLinearAdd", "QLinearMul")
def quantized_binary(node: Node, *operands: Value) -> Value:
    a, a_scale, a_zero, b, b_scale, b_zero, y_scale, *y_zero = operands
    mode = "add" if node.op.endswith("Add") else "mul"
    y = pointwise(mode, dequantized(a, a_scale, a_zero), dequantized(b, b_scale, b_zero))
    return quantized(y, y_scale, y_zero[0] if y_zero else None, a.dtype)


def _real(node: Node, x: Value) -> Value:
    match node.op.removeprefix("com.microsoft.QLinear"):
        case "Sigmoid":
            return pointwise("sigmoid", x)
        case "LeakyRelu":
            return pointwise("relu", x, alpha=node["alpha"])
        case "Softmax":
            return over_an_axis(replace(node, op="Softmax", version=node["opset"]), x)
        case "AveragePool":
            return average_pool(node, x)
    return reduce("mean", x, range(2, x.rank))


@converts_contrib("QLinearSigmoid")
@converts_contrib("QLinearLeakyRelu", alpha=0.01)
@converts_contrib("QLinearSoftmax", axis=-1, opset=None)
@converts_contrib("QLinearGlobalAveragePool", channels_last=0)
@converts_contrib("QLinearAveragePool", **WINDOW, ceil_mode=0, channels_last=0, count_include_pad=0)
def quantized_unary(
    node: Node, x: Value, x_scale: Value, x_zero: Value | None, y_scale: Value, y_zero: Value | None = None
) -> Value:
    real = dequantized(x, x_scale, x_zero)
    y = move_axis(_real(node, move_axis(real, -1, 1)), 1, -1) if node.get("channels_last") else _real(node, real)
    return quantized(y, y_scale, y_zero, x.dtype)


@converts_contrib("QLinearConcat", axis=None)
def quantized_concat(node: Node, y_scale: Value, y_zero: Value, *operands: Value) -> Value:
    parts = map(dequantized, operands[::3], operands[1::3], operands[2::3])
    return concat([quantized(each, y_scale, y_zero) for each in parts], node["axis"])


@converts_contrib("QLinearWhere")
def quantized_where(node: Node, mask: Value, *operands: Value) -> Value:
    a, a_scale, a_zero, b, b_scale, b_zero, y_scale, y_zero = operands
    return quantized(where(mask, dequantized(a, a_scale, a_zero), dequantized(b, b_scale, b_zero)), y_scale, y_zero)
