"""The C++ tests check what ops compute. These check that each operand, option and result is wired to the right one."""

import inspect
import json

import numpy as np
import pytest
from numpy.testing import assert_allclose

import weft


def last_op(graph):
    return json.loads(graph.to_json())["nodes"][-1]


@pytest.mark.parametrize("mode", weft.pointwise_mode)
def test_each_pointwise_mode_is_a_method(mode):
    graph = weft.Graph()
    method = getattr(graph, mode)
    ports = [port for port in inspect.signature(method).parameters if port in ("input", "a", "b", "mask")]
    is_bool = {port: port == "mask" or mode.startswith("logical") for port in ports}
    method(*(graph.tensor(port, [2], data_type="bool" if is_bool[port] else "f32") for port in ports), name="op")
    op = last_op(graph)
    assert (op["op"], op["name"], op["operands"]) == (mode, "op", {port: port for port in ports})


def test_pointwise_takes_a_descriptor_or_a_mode(random):
    x = random(5)
    with weft.Graph() as graph:
        graph.pointwise(x, weft.create_pointwise_descriptor(mode=weft.pointwise_mode.EXP)).set_output()
        graph.pointwise(input=x, mode=weft.pointwise_mode.EXP).set_output()
        graph.pointwise(x, weft.create_pointwise_descriptor("relu", alpha=0.5)).set_output()
        graph.pointwise(1, "sub", b=x).set_output()
        graph.pointwise(x, "binary_select", b=2, mask=graph.cmp_gt(x, 0)).set_output()
    expected = [np.exp(x), np.exp(x), np.maximum(x, x / 2), 1 - x, np.where(x > 0, x, 2)]
    assert_allclose(graph(x), expected, rtol=1e-6)


def i32(*dims):
    return ("i32", dims)


def f32(*dims):
    return ("f32", dims)


IMAGE, ROWS, HEADS, CHANNELS, ONE = f32(2, 4, 6, 6), f32(3, 8), f32(2, 2, 4, 8), f32(4), f32(1)
WINDOW = {"padding": [1, 0], "stride": [2, 1], "dilation": [1, 2], "post_padding": [0, 1]}
POOL = {"window": [3, 2], **WINDOW}
QKV = {"q": HEADS, "k": HEADS, "v": HEADS}
SCORES = {"bias": f32(4, 4), "mask": ("bool", (4, 4)), "alibi_slopes": f32(2), "sinks": f32(2)}
SCORES |= {"dropout_seed": i32(1), "dropout_offset": i32(1), "seq_len_q": i32(2), "seq_len_kv": i32(2)}
BOUNDS = {"diagonal_alignment": "bottom_right", "window_left": 2, "window_right": 1, "soft_cap": 5.0}
BOUNDS |= {"dropout_probability": 0.25}
NORM = {"input": IMAGE, "scale": CHANNELS, "bias": CHANNELS}


def norm_backward(*statistics):
    return {"dy": IMAGE, "input": IMAGE, "scale": CHANNELS, "mean": f32(*statistics), "inv_variance": f32(*statistics)}


# The method, the operands that it takes by position, those that it takes by keyword, its options, its results' ports.
CASES = [
    ("accumulate", {"target": ROWS, "addend": ROWS}, {}, {}, "Y"),
    ("activation_backward", {"dy": ROWS, "input": ROWS}, {}, {"mode": "elu", "alpha": 0.5}, "DX"),
    ("argmax", {"input": ROWS}, {}, {"axis": 0, "keep_dims": True}, "Y"),
    ("argmin", {"input": ROWS}, {}, {"axis": 0, "keep_dims": True}, "Y"),
    ("assign", {"target": ROWS, "value": ROWS}, {}, {}, "Y"),
    ("avg_pool", {"input": IMAGE}, {}, {**POOL, "count_padding": True}, "Y"),
    ("avg_pool_backward", {"dy": f32(2, 4, 3, 5), "input": IMAGE}, {}, {**POOL, "count_padding": True}, "DX"),
    (
        "batchnorm",
        {**NORM, "running_mean": CHANNELS, "running_var": CHANNELS, "epsilon": ONE, "momentum": ONE},
        {},
        {},
        "Y next_running_mean next_running_var saved_mean saved_inv_variance",
    ),
    ("batchnorm_backward", norm_backward(1, 4, 1, 1), {}, {}, "DX dscale dbias"),
    ("batchnorm_inference", {**NORM, "mean": CHANNELS, "inv_variance": CHANNELS}, {}, {}, "Y"),
    ("bias", {"input": ROWS, "bias": f32(3)}, {}, {"axis": 0}, "Y"),
    ("cache_write", {"cache": ROWS, "values": f32(3, 2), "position": i32(1)}, {}, {"axis": 1}, "Y"),
    ("conv_dgrad", {"loss": IMAGE, "weight": f32(4, 2, 3, 3)}, {}, {**WINDOW, "groups": 2}, "DX"),
    ("conv_fprop", {"image": IMAGE, "weight": f32(4, 2, 3, 3)}, {}, {**WINDOW, "groups": 2}, "Y"),
    ("conv_wgrad", {"image": IMAGE, "loss": f32(2, 4, 3, 3)}, {}, {**WINDOW, "groups": 2}, "DW"),
    ("dequantize", {"input": ("i8", (3, 8)), "scale": f32(3)}, {}, {"axis": 0}, "Y"),
    ("dropout", {"input": ROWS, "seed": i32(1), "offset": i32(1)}, {}, {"probability": 0.25}, "Y"),
    ("elu", {"input": ROWS}, {}, {"alpha": 0.5}, "Y"),
    ("gather", {"data": ROWS, "indices": i32(2)}, {}, {"axis": 1}, "Y"),
    ("gen_index", {"input": ROWS}, {}, {"axis": 0}, "Y"),
    ("global_avg_pool", {"input": IMAGE}, {}, {}, "Y"),
    ("global_avg_pool_backward", {"dy": f32(2, 4, 1, 1), "input": IMAGE}, {}, {}, "DX"),
    ("global_max_pool", {"input": IMAGE}, {}, {}, "Y"),
    ("global_max_pool_backward", {"dy": f32(2, 4, 1, 1), "input": IMAGE}, {}, {}, "DX"),
    ("groupnorm", {**NORM, "epsilon": ONE}, {}, {"groups": 2}, "Y mean inv_variance"),
    ("groupnorm_backward", norm_backward(2, 2, 1, 1), {}, {}, "DX dscale dbias"),
    ("instancenorm", {**NORM, "epsilon": ONE}, {}, {}, "Y mean inv_variance"),
    ("instancenorm_backward", norm_backward(2, 4, 1, 1), {}, {}, "DX dscale dbias"),
    ("layernorm", {**NORM, "epsilon": ONE}, {}, {"axes": [2, 3]}, "Y mean inv_variance"),
    ("layernorm_backward", norm_backward(2, 4, 1, 1), {}, {"axes": [2, 3]}, "DX dscale dbias"),
    ("linear", {"input": ROWS, "weight": f32(4, 8), "bias": CHANNELS}, {}, {}, "Y"),
    ("matmul", {"A": ROWS, "B": f32(8, 2)}, {}, {}, "C"),
    ("max_pool", {"input": IMAGE}, {}, POOL, "Y"),
    ("max_pool_backward", {"dy": f32(2, 4, 3, 5), "input": IMAGE}, {}, POOL, "DX"),
    ("pad", {"input": ROWS}, {}, {"before": [1, 0], "after": [2, 3], "axes": [0, 1], "value": 3.0}, "Y"),
    ("pad", {"input": ROWS}, {}, {"before": [0, 1], "after": [1, 2], "mode": "wrap"}, "Y"),
    ("paged_cache_write", {"cache": HEADS, "values": HEADS, "page_table": i32(2, 1), "position": i32(2)}, {}, {}, "Y"),
    ("reduce", {"input": ROWS}, {}, {"mode": "norm2", "axes": [1], "keep_dims": False}, "Y"),
    ("resize", {"input": IMAGE}, {}, {"sizes": [3, 4], "coordinates": "align_corners", "rounding": "ceil"}, "Y"),
    ("resize", {"input": IMAGE}, {}, {"sizes": [3, 4], "mode": "linear"}, "Y"),
    ("rmsnorm", {"input": ROWS, "scale": f32(3, 1), "epsilon": ONE}, {}, {"axes": [0]}, "Y inv_rms"),
    ("rmsnorm_backward", {"dy": ROWS, "input": ROWS, "scale": f32(8), "inv_rms": f32(3, 1)}, {}, {}, "DX dscale"),
    ("rotary_embedding", {"input": ROWS, "cos": f32(4), "sin": f32(4)}, {}, {"interleaved": True}, "Y"),
    ("scale", {"input": ROWS, "scale": f32(3)}, {}, {"axis": 0}, "Y"),
    ("sdpa", {**QKV, "attn_scale": ONE}, SCORES, BOUNDS, "O stats"),
    ("sdpa", QKV, {"page_table": i32(2, 3)}, {}, "O stats"),
    (
        "sdpa",
        dict.fromkeys(QKV, f32(1, 2, 4, 8)),
        {"ragged_offsets_q": i32(3), "ragged_offsets_kv": i32(3)},
        {"max_seq_len_q": 2, "max_seq_len_kv": 3},
        "O stats",
    ),
    (
        "sdpa_backward",
        {**QKV, "o": HEADS, "dO": HEADS, "stats": f32(2, 2, 4, 1), "attn_scale": ONE},
        SCORES,
        BOUNDS,
        "dQ dK dV",
    ),
    (
        "sample",
        {"logits": ROWS, "seed": i32(3), "offset": i32(1)},
        {"temperature": f32(3), "top_k": i32(3), "top_p": f32(3), "min_p": ONE},
        {},
        "Y",
    ),
    ("slice", {"input": ROWS}, {}, {"axis": 1, "start": 2, "stop": 7, "step": 3}, "Y"),
    ("softmax", {"input": ROWS}, {}, {"axis": 0}, "Y"),
    ("softmax_backward", {"dy": ROWS, "y": ROWS}, {}, {"axis": 0}, "DX"),
    ("top_k", {"input": ROWS}, {}, {"k": 2, "axis": 0, "largest": False}, "values indices"),
    ("transpose", {"input": ROWS}, {}, {"permutation": [1, 0]}, "Y"),
]


def as_stored(option, value):
    """A saved graph has its own names for attention's options."""
    if option == "diagonal_alignment":
        return "bottom_right", value == "bottom_right"
    names = {"window_left": "left", "window_right": "right", "dropout_probability": "dropout"}
    names |= {"max_seq_len_q": "max_queries", "max_seq_len_kv": "max_keys"}
    return names.get(option, option), value


@pytest.mark.parametrize(
    ("method", "positional", "keywords", "options", "ports"), CASES, ids=[case[0] for case in CASES]
)
def test_wiring(method, positional, keywords, options, ports):
    graph = weft.Graph()
    tensors = {port: graph.tensor(port, dims, data_type=type) for port, (type, dims) in (positional | keywords).items()}
    by_keyword = {port: tensors[port] for port in keywords}
    results = getattr(graph, method)(*(tensors[port] for port in positional), **by_keyword, **options, name="op")

    op = last_op(graph)
    operands = {port.lower(): name.lower() for port, name in op["operands"].items() if isinstance(name, str)}
    assert (op["op"], operands) == (method, {port.lower(): port.lower() for port in tensors})
    stored = dict(as_stored(option, value) for option, value in options.items())
    assert {key: op["attributes"][key] for key in stored} == stored
    results = results if isinstance(results, tuple) else [results]
    assert [result.name.lower() for result in results] == [f"op::{port}" for port in ports.lower().split()]


def test_the_ops_that_stand_for_others(random):
    x = random(2, 3, 4)
    with weft.Graph() as graph:
        graph.concat([graph.flatten(x), graph.reshape(graph.neg(x), [2, -1])], 0).set_output()
        graph.cast(x, np.int32).set_output()
        graph.quantize(x, 0.5, weft.data_type.INT8, name="q").set_output()
        graph.port("q::amax").set_output()
    joined, truncated, quantized, amax = graph(x)
    assert_allclose(joined, np.concatenate([x, -x]).reshape(4, 12))
    assert_allclose(truncated, x.astype(np.int32))
    assert_allclose(quantized, np.rint(x * 2))
    assert (quantized.dtype, amax.item()) == (np.int8, abs(x).max())


def test_zero_points_and_dynamic_scales(random):
    x = random(2, 64)
    with weft.Graph() as graph:
        codes = graph.quantize(x, 0.125, np.uint8, zero_point=200).set_output()
        graph.dequantize(codes, 0.125, zero_point=200).set_output()
        for result in graph.dynamic_quantize(x, "i8", block=[32]):
            result.set_output()
    unsigned, restored, data, scales = graph(x)
    assert unsigned.dtype == np.uint8
    assert_allclose(unsigned, np.clip(np.rint(x * 8) + 200, 0, 255))
    assert_allclose(restored, (unsigned - 200.0) / 8)
    assert_allclose(scales, abs(x).reshape(2, 2, 32).max(-1) / 127)
    assert_allclose(data, np.rint(x * (1 / scales).repeat(32, -1)))


@pytest.mark.parametrize("mode", ["relu", "gelu", "gelu_approx_tanh", "silu", "tanh", "sigmoid", "elu", "softplus"])
def test_each_activations_backward(mode):
    graph = weft.Graph()
    getattr(graph, f"{mode}_backward")(graph.tensor("dy", [2]), graph.tensor("input", [2]), compute_data_type="f64")
    op = last_op(graph)
    assert (op["attributes"]["mode"], op["compute_data_type"]) == (mode, "f64")
    assert op["operands"] == {"dy": "dy", "input": "input"}


def test_sdpa_by_position(random):
    q = random(1, 1, 3, 4)
    with weft.Graph() as graph:
        o, stats = graph.sdpa(q, q, q, 0.5, True, True)
        o.set_output()
    assert stats is None
    assert graph.sdpa(q, q, q, generate_stats=False)[1] is None
    assert graph.sdpa(q, q, q, is_inference=False)[1].dims == (1, 1, 3, 1)
    weights = np.tril(np.exp(q[0, 0] @ q[0, 0].T / 2))
    assert_allclose(graph(q)[0, 0], weights / weights.sum(-1, keepdims=True) @ q[0, 0], rtol=1e-5)


def test_results_that_are_left_out_are_none(random):
    results = weft.Graph().batchnorm(random(2, 3))
    assert [result is None for result in results] == [False, True, True, False, False]


@pytest.mark.parametrize(("cell", "gates", "states"), [("lstm", 4, 2), ("gru", 3, 1), ("rnn", 1, 1)])
def test_recurrent_wiring(cell, gates, states):
    graph = weft.Graph()
    dims = [[gates * 5, 3], [gates * 5, 5], [gates * 5], [gates * 5]]
    weights = weft.RecurrentWeights(*map(graph.tensor, weft.RecurrentWeights._fields, dims))
    tensors = {port: graph.tensor(port, [1, 2, 5]) for port in ["initial_hidden", "initial_cell"][:states]}
    tensors["seq_len"] = graph.tensor("seq_len", [2], data_type="i32")
    options = {"direction": "reverse", "batch_first": True}
    activation = {"activation": "relu"} if cell == "rnn" else {}
    results = getattr(graph, cell)(graph.tensor("input", [2, 7, 3]), [weights], **tensors, **options, **activation)

    op = last_op(graph)
    assert (op["op"], op["attributes"]) == ("rnn_relu" if activation else cell, options)
    assert op["operands"] == {port: port for port in ["input", *tensors]}
    assert op["operand_list"] == list(weights._fields)
    assert [result.dims for result in results] == [(2, 7, 5)] + [(1, 2, 5)] * states
