"""Layers that ONNX Runtime has fused. They are taken apart, and Weft's planner fuses them again."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from weft._expression.layers import layer_norm, rms_norm
from weft._expression.math import clamp, gather, positions, reduce
from weft._expression.rows import add_before_view, matmul_in_source_order
from weft._expression.value import Value, cast, full, pointwise, results
from weft._expression.views import axis_of, chunks, move_axis, transpose_matrices

from ..._node import CONVERTERS, Node, converts_contrib
from ..._types import I32
from ..convolution import conv
from ..indexing import look_up
from ..products import gemm

WINDOW: dict[str, Any] = {"auto_pad": "NOTSET", "dilations": None, "kernel_shape": None, "pads": None, "strides": None}

# The activations that are fused, with the attributes that their parameters stand for.
_PARAMETERS = {
    **dict.fromkeys(["Relu", "Sigmoid", "Softplus", "Softsign", "Tanh", "HardSwish"], ()),
    **dict.fromkeys(["Elu", "LeakyRelu", "ThresholdedRelu"], ("alpha",)),
    "HardSigmoid": ("alpha", "beta"),
}


def plus(x: Value, *terms: Value | None) -> Value:
    for term in terms:
        x = x if term is None else add_before_view(x, term)
    return x


@converts_contrib("BiasGelu", "Gelu")
def gelu(node: Node, x: Value, bias: Value | None = None) -> Value:
    return pointwise("gelu", plus(x, bias))


@converts_contrib("FastGelu")
def fast_gelu(node: Node, x: Value, bias: Value | None = None) -> Value:
    return pointwise("gelu_approx_tanh", plus(x, bias))


@converts_contrib("GemmFastGelu")
def gemm_fast_gelu(node: Node, x: Value, weight: Value, bias: Value | None = None) -> Value:
    return fast_gelu(node, matmul_in_source_order(x, weight), bias)


@converts_contrib("QuickGelu", alpha=1.702)
def quick_gelu(node: Node, x: Value) -> Value:
    return pointwise("silu", x, alpha=node["alpha"])


@converts_contrib("BiasSplitGelu")
def bias_split_gelu(node: Node, x: Value, bias: Value) -> Value:
    linear, gate = chunks(plus(x, bias), -1, 2)
    return linear * pointwise("gelu", gate)


@converts_contrib("BiasAdd")
def bias_add(node: Node, x: Value, bias: Value, skip: Value) -> Value:
    return plus(x, bias, skip)


@converts_contrib("SimplifiedLayerNormalization", domain="", axis=-1, epsilon=1e-5, stash_type=1)
def simplified_layer_norm(node: Node, x: Value, scale: Value) -> Value:
    return cast(rms_norm(x, scale, range(axis_of(node["axis"], x.rank), x.rank), node["epsilon"]), scale.dtype)


@converts_contrib("SkipLayerNormalization", epsilon=1e-12)
def skip_layer_norm(
    node: Node, x: Value, skip: Value, scale: Value, shift: Value | None = None, bias: Value | None = None
) -> list[Value]:
    total = plus(x, bias, skip)
    return [*layer_norm(total, scale, shift, [total.rank - 1], node["epsilon"]), total]


@converts_contrib("SkipSimplifiedLayerNormalization", epsilon=1e-12)
def skip_rms_norm(node: Node, x: Value, skip: Value, scale: Value, bias: Value | None = None) -> list[Value]:
    node.refuse_given(statistics=node.wants(1) or node.wants(2))
    total = plus(x, bias, skip)
    return [rms_norm(total, scale, [total.rank - 1], node["epsilon"]), total, total, total]


@converts_contrib("EmbedLayerNormalization", epsilon=1e-12, mask_index_type=None)
def embed_layer_norm(
    node: Node,
    tokens: Value,
    segments: Value | None,
    word_table: Value,
    position_table: Value,
    segment_table: Value | None,
    scale: Value,
    shift: Value,
    mask: Value | None = None,
    position_ids: Value | None = None,
) -> list[Value]:
    batch, length = tokens.shape
    places = look_up(position_table, position_ids or positions(length, 1, 2), 0)
    total = plus(
        gather(word_table, tokens, 0), places, segments and segment_table and gather(segment_table, segments, 0)
    )
    lengths = full([batch], 0, I32) if mask is None else reduce("sum", mask, [1], keep_dims=False)
    return [layer_norm(total, scale, shift, [2], node["epsilon"])[0], lengths, total]


@converts_contrib("GroupNorm", activation=0, channels_last=1, epsilon=1e-5, groups=None)
def group_norm(node: Node, x: Value, scale: Value, shift: Value) -> Value:
    image = move_axis(x, -1, 1) if node["channels_last"] else x
    kinds = [(image.shape, image.dtype)]
    (y,) = results("groupnorm", kinds, (image, scale, shift), groups=node["groups"], epsilon=node["epsilon"])
    y = pointwise("silu", y) if node["activation"] else y
    return move_axis(y, 1, -1) if node["channels_last"] else y


def _activated(node: Node, x: Value, parameters: Sequence[float]) -> Value:
    if not node["activation"]:
        return x
    if node["activation"] == "Clip":
        return clamp(x, *parameters)
    attributes = dict(zip(node.choice("activation", _PARAMETERS), parameters, strict=False))
    y = CONVERTERS[node["activation"]](replace(node, op=node["activation"], attributes=attributes), x)
    assert isinstance(y, Value), "an activation has one result"
    return y


@converts_contrib("FusedConv", **WINDOW, group=1, activation=None, activation_params=())
def fused_conv(node: Node, x: Value, w: Value, bias: Value | None = None, residual: Value | None = None) -> Value:
    return _activated(node, plus(conv(node, x, w, bias), residual), node["activation_params"])


@converts_contrib("NhwcConv", **WINDOW, group=1)
def channels_last_conv(node: Node, x: Value, w: Value, bias: Value | None = None) -> Value:
    return move_axis(conv(node, move_axis(x, -1, 1), move_axis(w, -1, 1), bias), 1, -1)


@converts_contrib(
    "FusedGemm", alpha=1.0, beta=1.0, transA=0, transB=0, activation=None, activation_alpha=None, activation_beta=None
)
def fused_gemm(node: Node, a: Value, b: Value, c: Value | None = None) -> Value:
    return _activated(node, gemm(node, a, b, c), [node["activation_alpha"], node["activation_beta"]])


@converts_contrib("FusedMatMul", "TransposeMatMul", alpha=1.0, transA=0, transB=0, transBatchA=0, transBatchB=0)
def fused_matmul(node: Node, a: Value, b: Value) -> Value:
    def arranged(x: Value, side: str) -> Value:
        x = move_axis(x, 0, -2) if node[f"transBatch{side}"] else x
        return transpose_matrices(x) if node[f"trans{side}"] and x.rank > 1 else x

    return matmul_in_source_order(arranged(a, "A"), arranged(b, "B")) * float(node["alpha"])
