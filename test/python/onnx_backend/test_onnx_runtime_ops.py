"""ONNX Runtime's own ops, and quantized forms of ONNX's, against ONNX Runtime."""

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import weft.onnx

onnxruntime = pytest.importorskip("onnxruntime")

pytestmark = pytest.mark.parametrize("device", ["CPU", pytest.param("CUDA", marks=pytest.mark.gpu)])

DEFAULT_DOMAIN = {"ConvInteger", "MatMulInteger", "NonMaxSuppression", "QLinearConv", "SimplifiedLayerNormalization"}


def floats(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(np.float32)


def codes(*shape, dtype=np.uint8, seed=0):
    """Signed bytes have 7 bits, since ONNX Runtime's products of them saturate on CPUs without VNNI."""
    limits = ml_dtypes.iinfo(dtype)
    drawn = np.random.default_rng([seed, *shape]).integers(limits.min, limits.max + 1, shape)
    return (drawn // 2 if dtype == np.int8 else drawn).astype(dtype)


def i32(values):
    return np.array(values, np.int32)


def f32(values):
    return np.array(values, np.float32)


def u8(values):
    return np.array(values, np.uint8)


def model_of(nodes, feeds, constants, outputs, opset=21):
    ports = [
        helper.make_tensor_value_info(n, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape) for n, x in feeds.items()
    ]
    weights = [numpy_helper.from_array(x, name) for name, x in constants.items()]
    graph = helper.make_graph(
        nodes, "g", ports, [helper.make_empty_tensor_value_info(each) for each in outputs], weights
    )
    opsets = [helper.make_opsetid("", opset), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(graph, ir_version=10, opset_imports=opsets)


def compare(device, model, feeds, tolerance=2e-5):
    """Returns the prepared model. Codes may be off by one where a value lies near a tie."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    expected = onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feeds)
    prepared = weft.onnx.prepare(model, device)
    for actual, wanted in zip(prepared.run(feeds), expected, strict=True):
        assert (actual.shape, actual.dtype) == (wanted.shape, wanted.dtype)
        if wanted.dtype.itemsize == 1:
            errors = abs(actual.astype(int) - wanted)
            assert errors.max() <= 1
            assert errors.mean() < 0.05
        else:
            scale = abs(wanted).max(initial=0) if wanted.dtype.kind == "f" else 0
            np.testing.assert_allclose(actual, wanted, rtol=0, atol=tolerance * scale)
    return prepared


def one_op(op, inputs, data=(0,), outputs="y", **attributes):
    """The inputs at the positions `data` are fed, and the others are initialisers. The output `_` is left out."""
    named = {f"x{index}": x for index, x in enumerate(inputs) if x is not None}
    names = ["" if x is None else f"x{index}" for index, x in enumerate(inputs)]
    results = [each.strip("_") for each in outputs.split()]
    node = helper.make_node(op, names, results, domain="" if op in DEFAULT_DOMAIN else "com.microsoft", **attributes)
    feeds = {name: named.pop(name) for name in (f"x{index}" for index in data) if name in named}
    return model_of([node], feeds, named, filter(None, results)), feeds


def check(device, op, inputs, data=(0,), outputs="y", tolerance=2e-5, **attributes):
    return compare(device, *one_op(op, inputs, data, outputs, **attributes), tolerance)


def rewritten(prepared):
    return [line.split()[0] for line in prepared.graph()._graph.rewritten_ops()]


X, GAIN, SHIFT, BIAS = floats(2, 5, 32), *(floats(32, seed=seed) for seed in range(3))
IMAGE, FILTERS = floats(2, 16, 6, 5), floats(8, 16, 3, 3)
TOKENS, PADDING = i32([[1, 5, 2, 0, 9], [3, 3, 7, 0, 0]]), i32([[1] * 5, [1, 1, 1, 0, 0]])
TABLES = [floats(10, 32), floats(7, 32), floats(2, 32)]
HALVES = [f32(0.05), u8(120), f32(0.04), u8(100)]  # the scales and zero points of an input and of a result


@pytest.mark.parametrize(
    ("op", "inputs", "settings"),
    [
        ("Gelu", [X], {}),
        ("BiasGelu", [X, BIAS], {}),
        ("FastGelu", [X, BIAS], {}),
        ("QuickGelu", [X], {"alpha": 1.5}),
        ("SimplifiedLayerNormalization", [X, GAIN], {"epsilon": 0.1}),
        ("SkipLayerNormalization", [X, X[::-1], GAIN, SHIFT, BIAS], {"data": (0, 1), "outputs": "y _ _ sum"}),
        ("SkipLayerNormalization", [X, X[0], GAIN], {"epsilon": 0.1}),
        ("SkipSimplifiedLayerNormalization", [X, X[::-1], GAIN, BIAS], {"data": (0, 1), "outputs": "y _ _ sum"}),
        (
            "EmbedLayerNormalization",
            [TOKENS, PADDING, *TABLES, GAIN, SHIFT, PADDING],
            {"data": (0, 7), "outputs": "y n s"},
        ),
        (
            "EmbedLayerNormalization",
            [TOKENS, None, *TABLES[:2], None, GAIN, SHIFT, None, TOKENS // 2],
            {"outputs": "y n"},
        ),
        ("FusedConv", [IMAGE, FILTERS, BIAS[:8], floats(2, 8, 4, 3)], {"activation": "Relu"}),
        ("FusedConv", [IMAGE, FILTERS], {"activation": "Clip", "activation_params": [0.0, 6.0], "pads": [1] * 4}),
        ("FusedConv", [IMAGE, FILTERS], {"activation": "HardSigmoid", "activation_params": [0.1, 0.4]}),
        ("FusedGemm", [X[0], X[1], BIAS[:5]], {"activation": "LeakyRelu", "activation_alpha": 0.2, "transB": 1}),
        ("FusedMatMul", [X, X], {"alpha": 0.5, "transA": 1}),
        ("FusedMatMul", [floats(5, 2, 3), floats(4, 2, 3)], {"transBatchA": 1, "transBatchB": 1, "transB": 1}),
    ],
)
def test_fused_layers(device, op, inputs, settings):
    check(device, op, inputs, **settings)


PROJECTION = [X, floats(32, 96) / 6, floats(96)]


@pytest.mark.parametrize(
    ("rest", "settings"),
    [
        ([], {"scale": 0.2}),
        ([i32([5, 3])], {}),
        ([i32([5, 4, 0, 1])], {}),
        ([PADDING, None, floats(1, 4, 5, 5)], {"mask_filter_value": -3.0}),
        ([np.tile(PADDING[:, None], (1, 5, 1))], {}),
        ([PADDING], {"unidirectional": 1}),
        ([None, floats(2, 2, 4, 3, 8)], {"unidirectional": 1, "outputs": "y present"}),
        ([], {"qkv_hidden_sizes": [16, 16, 64]}),
    ],
)
def test_attention(device, rest, settings):
    prepared = check(device, "Attention", PROJECTION + rest, data=(0, 3, 4), num_heads=4, **settings)
    assert "sdpa" in rewritten(prepared)


@pytest.mark.parametrize(
    ("inputs", "settings"),
    [
        ([X, floats(2, 7, 32), floats(2, 7, 16), floats(80), i32([7, 2])], {}),
        ([X, floats(2, 4, 7, 8), floats(2, 4, 7, 8, seed=1), floats(96)], {}),
        ([X, X[::-1], -X, None, PADDING, floats(2, 1, 5, 5)], {"unidirectional": 1}),
        ([X, X[::-1], -X, floats(96), None, None, *floats(2, 2, 4, 3, 8)], {"unidirectional": 1, "outputs": "y k v"}),
    ],
)
def test_multi_head_attention(device, inputs, settings):
    check(device, "MultiHeadAttention", inputs, data=(0, 1, 2, 4, 6, 7), num_heads=4, **settings)


COS, SIN = np.cos(floats(20, 8)), np.sin(floats(20, 8))


@pytest.mark.parametrize(
    ("inputs", "settings"),
    [
        ([X, TOKENS.astype(np.int64), COS, SIN], {}),
        ([floats(2, 3, 5, 16), np.array([4]), COS, SIN], {"interleaved": 1}),
        ([X, np.array([4]), COS[:, :4], SIN[:, :4]], {"num_heads": 2, "rotary_embedding_dim": 8}),
    ],
)
def test_rotary_embedding(device, inputs, settings):
    check(device, "RotaryEmbedding", inputs, data=(0, 1), **settings)


def grouped_inputs(batch, length, cache, totals):
    """Rows of the cache past a sequence's own are zeros, as ONNX Runtime leaves them."""
    q, k, v = floats(batch, length, 64), floats(batch, length, 32), floats(batch, length, 32, seed=1)
    is_held = np.arange(cache)[:, None] < np.reshape(totals, (-1, 1, 1, 1)) - length
    return [q, k, v, *(floats(2, batch, 2, cache, 16) * is_held), i32(totals) - 1, i32(max(totals))]


@pytest.mark.parametrize(
    ("sizes", "rest", "settings"),
    [
        ((2, 5, 0, [5, 5]), [COS, SIN], {"do_rotary": 1}),
        ((2, 1, 6, [7, 4]), [COS, SIN], {"do_rotary": 1, "rotary_interleaved": 1}),
        ((1, 3, 6, [9]), [], {"local_window_size": 3, "softcap": 2.0}),
        ((2, 2, 0, [2, 2]), [COS, SIN, np.array([[3, 9], [7, 1]])], {"do_rotary": 1}),
        ((2, 1, 12, [7, 4]), [], {"smooth_softmax": 1}),
        (
            (1, 2, 4, [6]),
            [COS, SIN, np.array([[9, 10]]), floats(1, 1, 2, 6), floats(4)],
            {"do_rotary": 1, "scale": 0.1},
        ),
    ],
)
@pytest.mark.parametrize("is_packed", [False, True])
def test_group_query_attention(device, sizes, rest, settings, is_packed):
    inputs = grouped_inputs(*sizes) + rest
    inputs[:3] = [np.concatenate(inputs[:3], 2), None, None] if is_packed else inputs[:3]
    check(device, "GroupQueryAttention", inputs, range(7), "y k v", num_heads=4, kv_num_heads=2, **settings)


HEADS = {"num_heads": 4, "kv_num_heads": 2}


def attended(device, inputs, **settings):
    """For what older versions of ONNX Runtime, or its kernels for the CPU, do not have."""
    model, feeds = one_op("GroupQueryAttention", inputs, (*range(7), 16), "y k v", **HEADS, **settings)
    return weft.onnx.run_model(model, feeds, device)


def test_queries_and_keys_are_normalised_before_they_turn(device):
    def normalised(x, gain, epsilon):
        heads = x.reshape(*x.shape[:2], -1, 16)
        return (heads / np.sqrt((heads**2).mean(3, keepdims=True) + f32(epsilon)) * gain).reshape(x.shape)

    (q, k, *rest), gains = [*grouped_inputs(1, 3, 6, [9]), COS, SIN], floats(2, 16)
    settings = {"qk_norm_epsilon": 0.1, "k_norm_epsilon": 0.5, "k_quant_type": "NONE"}
    actual = attended(device, [q, k, *rest, *[None] * 5, *gains], do_rotary=1, **settings)
    expected = attended("CPU", [normalised(q, gains[0], 0.1), normalised(k, gains[1], 0.5), *rest], do_rotary=1)
    for pair in zip(actual, expected, strict=True):
        np.testing.assert_allclose(*pair, atol=1e-5)


def test_without_the_causal_mask_each_query_sees_its_whole_sequence(device):
    q, k, v, *rest = grouped_inputs(2, 4, 0, [4, 2])
    y = attended(device, [0 * q, k, v, *rest], causal=0).y
    means = np.stack([v[0].mean(0), v[1, :2].mean(0)]).reshape(2, 1, 2, 16).repeat(2, 2).reshape(2, 1, 64)
    np.testing.assert_allclose(y, means.repeat(4, 1), atol=1e-6)


def test_padded_chunks_and_a_sliding_cache_give_the_result_of_a_whole_prompt(device):
    q, k, v, *rest = grouped_inputs(1, 11, 0, [11])
    settings = {"local_window_size": 3, "do_rotary": 1}
    whole, caches = attended("CPU", [q, k, v, *rest, COS, SIN], **settings), np.zeros((2, 1, 2, 5, 16), np.float32)
    for start, end, kept in [(0, 4, 4), (4, 6, 3), (6, 7, 4), (7, 11, 5)]:  # A full cache drops 3 rows at once.
        chunk = [each[:, start : start + 4] for each in (q, k, v)]
        inputs = [*chunk, *caches, i32([end - 1]), i32(11), COS, SIN, *[None] * 7, i32([end - start])]
        y, *caches = attended(device, inputs, sliding_window_cache=1, **settings)
        np.testing.assert_allclose(y[:, : end - start], whole.y[:, start:end], atol=1e-5)
        np.testing.assert_allclose(caches[0][:, :, :kept], whole.k[:, :, end - kept : end], atol=1e-6)


@pytest.mark.parametrize("outputs", ["y k v", "_ k v"])
def test_a_shared_cache_is_written_in_place(device, outputs):
    inputs = [*grouped_inputs(2, 1, 12, [7, 4]), COS, SIN]
    model, feeds = one_op("GroupQueryAttention", inputs, range(7), outputs, do_rotary=1, **HEADS)
    expected = weft.onnx.run_model(model, feeds)
    prepared = weft.onnx.prepare(model, device, past_present_share_buffer=True)
    actual = prepared.run(feeds)
    for pair in zip((*actual, feeds["x3"], feeds["x4"]), (*expected, expected.k, expected.v), strict=True):
        np.testing.assert_allclose(*pair, atol=1e-5)
    assert "y" not in outputs or (actual.k is feeds["x3"] and len(prepared.graph().outputs) == 1)


@pytest.mark.parametrize(
    ("total", "shares", "cause"), [(21, False, "longer than the rotary tables"), (9, True, "room for the whole")]
)
def test_a_sequence_must_fit_its_tables_and_its_cache(device, total, shares, cause):
    inputs = [*grouped_inputs(1, 1, total - 1, [total]), COS, SIN]
    model, _ = one_op("GroupQueryAttention", inputs, range(6), "y k v", do_rotary=1, **HEADS)
    with pytest.raises(weft.Error, match=cause):
        weft.onnx.prepare(model, device, past_present_share_buffer=shares)


@pytest.mark.parametrize("has_zero_points", [False, True])
def test_matmul_n_bits_with_columns_in_any_block(device, has_zero_points):
    """ONNX Runtime misreads packed zero points beside a `g_idx`. The `g_idx` is padded to whole blocks."""
    x, packed, scales, zeros = floats(3, 24), codes(5, 2, 8), floats(5, 2), codes(5, 1)
    groups = np.random.default_rng(0).permutation(32).astype(np.int32) // 16
    levels, offsets = (np.stack([each & 15, each >> 4], -1).reshape(5, -1).astype(int) for each in (packed, zeros))
    weight = (levels - (offsets[:, groups] if has_zero_points else 8)) * scales[:, groups]
    inputs = [x, packed, scales, zeros if has_zero_points else None, groups]
    (y,) = weft.onnx.run_model(*one_op("MatMulNBits", inputs, K=24, N=5, block_size=16), device)
    np.testing.assert_allclose(y, x @ weight[:, :24].T, atol=1e-4)


@pytest.mark.parametrize("zero_points", [None, "packed", "float"])
@pytest.mark.parametrize(("bits", "block", "inner"), [(4, 32, 96), (4, 64, 80), (4, 16, 48), (8, 32, 64)])
def test_matmul_n_bits(device, bits, block, inner, zero_points):
    if bits == 8 and zero_points == "float":
        pytest.skip("ONNX Runtime has no kernel for it")
    blocks = -(-inner // block)
    offsets = {None: None, "packed": codes(24, -(-blocks * bits // 8)), "float": floats(24, blocks) + 8}[zero_points]
    inputs = [floats(2, 3, inner), codes(24, blocks, block * bits // 8), floats(24, blocks), offsets, None, floats(24)]
    check(device, "MatMulNBits", inputs, K=inner, N=24, bits=bits, block_size=block)


def test_four_bit_weights_stay_packed(device):
    x, scales = floats(3, 64).astype(np.float16), (floats(16, 2) / 8).astype(np.float16)
    settings = {"K": 64, "N": 16, "bits": 4, "block_size": 32, "tolerance": 2e-3}
    prepared = check(device, "MatMulNBits", [x, codes(16, 2, 16), scales, codes(16, 1)], **settings)
    assert rewritten(prepared) == ["packed_matmul"]

    for dtype in (ml_dtypes.int4, ml_dtypes.uint4):
        nodes = onnx.parser.parse_graph(
            "g () => () { w = DequantizeLinear <axis = 0, block_size = 32> (c, s, z) y = MatMul (x, w) }"
        )
        constants = {"c": codes(64, 16, dtype=dtype), "s": scales.T.copy(), "z": codes(2, 16, dtype=dtype)}
        prepared = compare(device, model_of(nodes.node, {"x": x}, constants, ["y"]), {"x": x}, 2e-3)
        assert rewritten(prepared) == ["packed_matmul"]


@pytest.mark.parametrize("quant_type", [0, 1])
def test_matmul_bnb4(device, quant_type):
    inputs = [floats(3, 25), codes(63), abs(floats(8))]
    check(device, "MatMulBnb4", inputs, K=25, N=5, block_size=16, quant_type=quant_type)


@pytest.mark.parametrize(
    "table",
    [
        [codes(10, 32, dtype=ml_dtypes.int4)],
        [codes(10, 32, dtype=ml_dtypes.uint4), codes(10, 2, dtype=ml_dtypes.uint4)],
        [codes(10, 16)],
        [codes(10, 16), codes(10, 1)],
    ],
)
def test_gather_block_quantized(device, table):
    check(device, "GatherBlockQuantized", [table[0], TOKENS, floats(10, 2), *table[1:]], data=(1,), block_size=16)


WEIGHT, COLUMN_SCALES = codes(32, 96, dtype=np.int8), abs(floats(96)) / 400
BYTES, BYTE_IMAGE, SIGNED_FILTERS = codes(2, 5, 32), codes(2, 16, 6, 5), codes(8, 16, 3, 3, dtype=np.int8)
COLUMN_ZEROS, FILTER_SCALES = codes(96, dtype=np.int8) // 8, abs(floats(8)) / 2000


@pytest.mark.parametrize(
    ("op", "inputs", "settings"),
    [
        ("MatMulInteger", [BYTES, WEIGHT, u8(3), COLUMN_ZEROS], {"data": (0, 2)}),
        ("MatMulInteger", [BYTES, WEIGHT], {}),
        ("ConvInteger", [BYTE_IMAGE, codes(8, 16, 3, 3), u8(77), u8(130)], {"data": (0, 2), "pads": [1, 0, 2, 1]}),
        (
            "ConvInteger",
            [BYTE_IMAGE, codes(8, 4, 3, 3), u8(5), u8(9)],
            {"group": 4, "pads": [1] * 4, "strides": [2, 2]},
        ),
        (
            "QLinearConv",
            [BYTE_IMAGE, *HALVES[:2], SIGNED_FILTERS, FILTER_SCALES, np.zeros(8, np.int8), *HALVES[2:], i32(range(8))],
            {"pads": [1] * 4},
        ),
        ("DynamicQuantizeMatMul", [X, WEIGHT, COLUMN_SCALES, COLUMN_ZEROS, floats(96)], {}),
        ("DynamicQuantizeMatMul", [X[0, 0], WEIGHT.reshape(2, 32, 48), COLUMN_SCALES.reshape(2, 1, 48)], {}),
        ("DynamicQuantizeMatMul", [0 * X, WEIGHT, f32(0.1), None, floats(96)], {}),
        (
            "MatMulIntegerToFloat",
            [BYTES, WEIGHT, f32(0.1), COLUMN_SCALES, u8(9), None, floats(96)],
            {"data": (0, 2, 4)},
        ),
        ("QGemm", [BYTES[0], *HALVES[:2], WEIGHT, COLUMN_SCALES, COLUMN_ZEROS, i32(range(96)) * 50], {"alpha": 0.5}),
        ("QGemm", [BYTES[0], *HALVES[:2], WEIGHT.T, f32(1e-3), np.int8(0), None, *HALVES[2:]], {"transB": 1}),
        ("QAttention", [BYTES, WEIGHT, floats(96), f32(0.01), COLUMN_SCALES, PADDING, u8(128)], {"num_heads": 4}),
        ("QLinearAdd", [BYTES, *HALVES[:2], codes(32), f32(0.031), u8(7), f32(0.093), u8(60)], {}),
        ("QLinearMul", [BYTES, *HALVES[:2], codes(32), f32(0.003), u8(7), *HALVES[2:]], {}),
        ("QLinearSigmoid", [BYTES, *HALVES[:2], f32(1 / 256), u8(0)], {}),
        ("QLinearLeakyRelu", [BYTES, *HALVES[:2], f32(0.043), u8(30)], {"alpha": 0.1}),
        ("QLinearSoftmax", [BYTES, *HALVES[:2], f32(1 / 256), u8(0)], {"opset": 13, "axis": 1}),
        ("QLinearGlobalAveragePool", [BYTE_IMAGE, *HALVES[:2], f32(0.013), u8(99)], {"channels_last": 1}),
        (
            "QLinearAveragePool",
            [BYTE_IMAGE, *HALVES[:2], f32(0.043), u8(99)],
            {"kernel_shape": [3, 3], "pads": [1] * 4},
        ),
        (
            "QLinearConcat",
            [f32(0.043), u8(99), BYTES, *HALVES[:2], BYTES[::-1], *HALVES[2:]],
            {"axis": 1, "data": (2,)},
        ),
        ("QLinearWhere", [X > 0, BYTES, *HALVES[:2], BYTES[::-1], *HALVES[2:], f32(0.043), u8(99)], {}),
    ],
)
def test_quantized_ops(device, op, inputs, settings):
    check(device, op, [None if each is None else np.asarray(each) for each in inputs], **settings)


def test_quantized_embeddings(device):
    tables = [codes(10, 32), codes(7, 32), codes(2, 32), codes(32), codes(32, seed=1)]
    parameters = [*map(f32, [0.1, 0.2, 0.3, 0.01, 0.02]), *map(u8, [100, 110, 120, 10, 130])]
    check(device, "QEmbedLayerNormalization", [TOKENS, PADDING, *tables, PADDING, *parameters], outputs="y n")


def test_a_quantized_lstm_differs_by_the_rounding_of_its_state(device):
    weights = [codes(2, 32, 64, dtype=np.int8), codes(2, 16, 64, dtype=np.int8), floats(2, 128), None, None, None, None]
    parameters = [f32([1e-3, 2e-3]), np.zeros(2, np.int8)] * 2
    settings = {"direction": "bidirectional", "hidden_size": 16, "tolerance": 5e-3}
    check(device, "DynamicQuantizeLSTM", [X, *weights, *parameters], outputs="y h c", **settings)


@pytest.mark.parametrize(
    ("body", "x", "w", "product"),
    [
        (
            "q, s, z = DynamicQuantizeLinear (x) n = MatMulInteger (q, w, z) y = Cast <to = 1> (n)",
            X,
            WEIGHT,
            "scaled_matmul",
        ),
        (
            "q = QuantizeLinear (x, step) n = MatMulInteger (q, w, zero) b = Add (n, bias) y = Cast <to = 1> (b)",
            X,
            WEIGHT,
            "scaled_matmul",
        ),
        ("QDQ v = DequantizeLinear (w, step) y = MatMul (d, v)", X, WEIGHT, "scaled_matmul"),
        (
            "q = QuantizeLinear (x, step, zero) y = QLinearConv (q, step, zero, w, steps, zeros, step, zero)",
            IMAGE,
            SIGNED_FILTERS,
            "conv_fprop",
        ),
        (
            "QDQ v = DequantizeLinear <axis = 0> (w, steps, zeros) y = Conv <pads = [1, 1, 1, 1]> (d, v)",
            IMAGE,
            SIGNED_FILTERS,
            "conv_fprop",
        ),
    ],
)
def test_products_of_unsigned_codes_read_bytes(device, body, x, w, product):
    body = body.replace("QDQ", "q = QuantizeLinear (x, step, zero) d = DequantizeLinear (q, step, zero)")
    constants = {"w": w, "step": f32(0.03), "zero": u8(90), "steps": FILTER_SCALES, "bias": i32(range(96))}
    constants["zeros"] = np.zeros(8, np.int8)
    model = model_of(onnx.parser.parse_graph(f"g () => () {{ {body} }}").node, {"x": x}, constants, ["y"])
    (line,) = (it for it in compare(device, model, {"x": x}).graph()._graph.rewritten_ops() if it.startswith(product))
    assert line.count("8[") >= 2


@pytest.mark.parametrize("zero", [u8(0), u8(128), np.int8(-128)])
def test_codes_whose_range_starts_or_centres_at_zero_are_convolved_unpadded(device, zero):
    body = (
        "q = QuantizeLinear (x, step, zero) d = DequantizeLinear (q, step, zero) "
        "v = DequantizeLinear <axis = 0> (w, steps) y = Conv <pads = [1, 1, 1, 1]> (d, v)"
    )
    constants = {"w": SIGNED_FILTERS, "step": f32(0.03), "zero": np.asarray(zero), "steps": FILTER_SCALES}
    model = model_of(onnx.parser.parse_graph(f"g () => () {{ {body} }}").node, {"x": IMAGE}, constants, ["y"])
    prepared = compare(device, model, {"x": IMAGE})
    (line,) = (it for it in prepared.graph()._graph.rewritten_ops() if "conv_fprop" in it)
    assert line.count("8[") == 2
    assert "pad" not in rewritten(prepared)


@pytest.mark.parametrize(
    "body",
    [
        "q, s, z = DynamicQuantizeLinear (x) "
        "n = ConvInteger <pads = [1, 1, 1, 1]> (q, w, z, zero) y = Cast <to = 1> (n)",
        "q = QuantizeLinear (x, step, zero) d = DequantizeLinear (q, step, zero) "
        "v = DequantizeLinear <axis = 0> (w, steps, zeros) y = Conv <pads = [1, 1, 1, 1]> (d, v)",
    ],
)
def test_filters_with_zero_points_convolve_in_f16(device, body):
    constants = {"w": codes(8, 16, 3, 3), "step": f32(0.03), "zero": u8(90), "steps": FILTER_SCALES, "zeros": codes(8)}
    model = model_of(onnx.parser.parse_graph(f"g () => () {{ {body} }}").node, {"x": IMAGE}, constants, ["y"])
    (line,) = (it for it in compare(device, model, {"x": IMAGE}).graph()._graph.rewritten_ops() if "conv_fprop" in it)
    assert line.count("f16[") == 2


@pytest.mark.parametrize(
    ("opset", "softmax"),
    [
        (11, "p = Softmax <axis = 3> (s)"),
        (13, "n = Shape (s) f = Flatten <axis = 3> (s) r = Softmax (f) p = Reshape (r, n)"),
    ],
)
def test_attention_is_fused_around_a_softmax_of_flattened_rows(device, opset, softmax):
    body = f"t = Transpose <perm = [0, 1, 3, 2]> (x) d = MatMul (x, t) s = Add (d, bias) {softmax} y = MatMul (p, x)"
    nodes, feeds = onnx.parser.parse_graph(f"g () => () {{ {body} }}").node, {"x": floats(2, 3, 5, 8)}
    assert "sdpa" in rewritten(compare(device, model_of(nodes, feeds, {"bias": floats(5)}, ["y"], opset), feeds))


@pytest.mark.parametrize("is_centred", [0, 1])
def test_suppression_of_many_boxes(device, is_centred):
    inputs = [abs(floats(2, 1500, 4)), floats(2, 3, 1500), np.array([40]), f32([0.3]), f32([0.5])]
    check(device, "NonMaxSuppression", inputs, data=(0, 1), center_point_box=is_centred)


def test_a_centred_box_with_a_negative_side_suppresses_none(device):
    inputs = [f32([[[0, 0, 2, 2], [0, 0, -2, 2], [0, 0, 2, 2]]]), f32([[[2, 3, 1]]]), np.array([3])]
    check(device, "NonMaxSuppression", inputs, data=(0, 1), center_point_box=1)
