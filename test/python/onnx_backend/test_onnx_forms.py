"""Forms of ops that ONNX's suite has no case for, against ONNX's reference evaluator or NumPy."""

import itertools

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from onnx.reference import ReferenceEvaluator

import weft.onnx

pytestmark = pytest.mark.parametrize("device", ["CPU", pytest.param("CUDA", marks=pytest.mark.gpu)])


def floats(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(np.float32)


def ints(*values):
    return np.array(values, np.int64)


def model_of(op, inputs, constants=(), outputs=1, opset=24, **attributes):
    """An input is None if it is left out. Those at the positions `constants` become initialisers."""
    names = ["" if x is None else f"x{i}" for i, x in enumerate(inputs)]
    feeds = {name: x for i, (name, x) in enumerate(zip(names, inputs, strict=True)) if name and i not in constants}
    node = helper.make_node(op, names, [f"y{i}" for i in range(outputs)], **attributes)
    graph = helper.make_graph(
        [node],
        op,
        [helper.make_tensor_value_info(n, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape) for n, x in feeds.items()],
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, []) for name in node.output],
        [numpy_helper.from_array(inputs[i], names[i]) for i in constants],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)]), feeds


def check(device, op, inputs, expected=None, rtol=1e-4, atol=1e-5, **settings):
    model, feeds = model_of(op, inputs, **settings)
    expected = ReferenceEvaluator(model).run(None, feeds) if expected is None else expected
    for actual, wanted in zip(weft.onnx.run_model(model, feeds, device), expected, strict=True):
        if wanted.dtype.kind == "f":
            np.testing.assert_allclose(actual, wanted, rtol=rtol, atol=atol, strict=True)
        else:
            np.testing.assert_array_equal(actual, wanted, strict=True)


@pytest.mark.parametrize("op", ["Acos", "Acosh", "Asin", "Asinh", "Atan", "Atanh", "Cosh", "Expm1", "Log1p", "Sinh"])
def test_formulas_keep_their_precision_everywhere(device, op):
    x = np.array([0, 1e-30, 1e-9, 1e-4, 0.5, 1 - 1e-6, 1, 1 + 1e-6, 3, 89, 1e8, 1e20, 3e38, np.inf, np.nan], np.float32)
    x = np.concatenate([x, -x])
    with np.errstate(all="ignore"):
        expected = getattr(np, op.lower().replace("a", "arc", op[0] == "A"))(x.astype(np.float64)).astype(np.float32)
    check(device, op, [x], [expected], rtol=2e-6, atol=0, opset=29)


@pytest.mark.parametrize("gap", [0, 1, 20, 60])
def test_log_softmax_keeps_the_logarithm_of_a_near_certainty(device, gap):
    x = floats(3, 5000)
    x[:, 7] = x.max(1) + gap
    x[1, 8], x[2, 9] = x[1, 7], -np.inf
    shifted = x.astype(np.float64) - x[:, 7:8]
    expected = shifted - np.log1p(np.exp(np.delete(shifted, 7, 1)).sum(1, keepdims=True))
    check(device, "LogSoftmax", [x], [expected.astype(np.float32)], rtol=1e-5, atol=0)


def test_log_softmax_of_a_row_without_a_finite_maximum_is_nan(device):
    x = np.float32([[0, np.inf], [0, np.nan], [-np.inf, -np.inf]])
    check(device, "LogSoftmax", [x], [np.full_like(x, np.nan)])


def test_mish_stays_in_its_type(device):
    assert "f64" not in str(weft.onnx.prepare(model_of("Mish", [floats(4)])[0], device).graph())


def test_a_long_running_log_sum_exp(device):
    x = floats(2, 20_000) + np.linspace(-200, 200, 20_000, dtype=np.float32)
    expected = np.logaddexp.accumulate(x.astype(np.float64), 1).astype(np.float32)
    check(device, "LogCumSumExp", [x], [expected], opset=29, axis=1)


@pytest.mark.parametrize("constants", [[], [1, 3], [1, 2, 3]])
def test_grouped_matmul_does_not_copy_a_weight_for_each_token(device, constants):
    x, weights, choices, bias = floats(9, 16), floats(5, 8, 16), np.arange(27).reshape(9, 3) ** 2 % 5, floats(5, 8)
    inputs, settings = [x, weights, choices, bias], {"constants": constants, "opset": 29, "transB": 1}
    expected = np.einsum("mk,msnk->msn", x, weights[choices]) + bias[choices]
    check(device, "GroupedMatMul", inputs, [expected], **settings)
    assert "grouped_matmul" in str(weft.onnx.prepare(model_of("GroupedMatMul", inputs, **settings)[0]).graph())


def test_gemm_does_not_transpose_a_vector(device):
    a, b = floats(3), floats(3, 4)
    check(device, "Gemm", [a, b], [a @ b], opset=29, transA=1)


@pytest.mark.parametrize("dtype", [np.int8, np.float16])
def test_a_scattered_mean_does_not_overflow(device, dtype):
    large = 120 if dtype == np.int8 else 60_000
    data, updates = np.array([large, -large], dtype), np.array([[large, -large]] * 2, dtype)
    check(device, "ScatterND", [data, np.zeros((2, 0), np.int32), updates], [data], opset=29, reduction="mean")


def test_integer_powers_are_exact(device):
    base, exponent = ints(3, -7, 2, 1, -1, -1, 0, 5, -1), ints(39, 21, 62, 1000, 1001, -3, 0, -1, -2)
    check(device, "Pow", [base, exponent], [ints(3**39, (-7) ** 21, 2**62, 1, -1, -1, 1, 0, 1)])


def test_large_integers_and_doubles_survive_as_constants(device):
    big = np.array(2**53 + 1)
    check(device, "Add", [ints(1, 2), big], constants=[1])
    check(device, "Pad", [ints(1, 2), ints(1, 1), big], constants=[1, 2])
    check(device, "Where", [np.array([True, False]), big, -big], constants=[1, 2])
    check(device, "Where", [np.array([True, False]), np.array(0.1), np.array(1e300)], constants=[1, 2], rtol=0, atol=0)


def test_slices(device):
    x = np.arange(5, dtype=np.float32)
    for start, stop, step in [(-9, 9, 2), (4, -9, -2), (9, 0, -1), (3, 1, 1), (1, 3, -1), (2**63 - 1, -(2**63), -3)]:
        check(device, "Slice", [x, ints(start), ints(stop), ints(0), ints(step)], [x[start:stop:step]])
    check(device, "Slice", [x, ints(-9), ints(-9), ints(0), ints(-1)], [x[:1]])


def test_negative_pads_crop(device):
    x = floats(3, 4)
    check(device, "Pad", [x, ints(-1, 2, 1, -2)], [np.pad(x[1:, :2], [(0, 1), (2, 0)])])
    check(device, "Pad", [x, ints(5, 1, -4, 0)], [np.zeros((4, 5), np.float32)])


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("bhqd,bhkd->bhqk", [(2, 3, 4, 5), (2, 3, 6, 5)]),
        ("ij,jk,kl->li", [(2, 3), (3, 4), (4, 5)]),
        ("...ij,...j", [(2, 1, 3, 4), (5, 4)]),
        ("iij,k->kj", [(3, 3, 2), (4,)]),
        ("ij,ij->i", [(3, 1), (3, 4)]),
        ("ba", [(2, 3)]),
    ],
)
def test_einsum(device, equation, shapes):
    operands = [floats(*shape) for shape in shapes]
    check(device, "Einsum", operands, [np.einsum(equation, *operands)], equation=equation)


@pytest.mark.parametrize("direction", ["reverse", "bidirectional"])
@pytest.mark.parametrize(("op", "gates"), [("LSTM", 4), ("GRU", 3), ("RNN", 1)])
def test_recurrent_ops_agree_whole_and_unrolled(device, op, gates, direction):
    count, states = 1 + (direction == "bidirectional"), 1 + (op == "LSTM")
    inputs = [
        floats(3, 2, 4),
        floats(count, gates * 5, 4),
        floats(count, gates * 5, 5),
        floats(count, gates * 10),
        None,
    ]
    inputs += [floats(count, 2, 5, seed=seed) for seed in range(states)]
    settings = {"constants": [1, 2, 3], "outputs": 1 + states, "hidden_size": 5, "direction": direction}
    settings |= {"linear_before_reset": 1} if op == "GRU" else {}
    check(device, op, inputs, **settings)

    inputs[4] = np.array([2, 3], np.int32)
    model, feeds = model_of(op, inputs, **settings)
    whole = weft.onnx.prepare(model, device)
    assert "matmul" not in str(whole.graph())
    check(device, op, inputs, whole.run(feeds), clip=1e9, **settings)


def test_attention_with_a_past_and_fewer_queries_than_new_keys(device):
    inputs = [floats(2, 4, 2, 8), floats(2, 2, 3, 8), floats(2, 2, 3, 6), None, floats(2, 2, 5, 8), floats(2, 2, 5, 6)]
    check(device, "Attention", inputs, outputs=3, opset=25, is_causal=1, left_window_size=2)


@pytest.mark.parametrize("is_constant", [False, True])
def test_indexing_with_negative_indices_that_cover_a_part(device, is_constant):
    x, indices, constants = floats(3, 4, 2), ints(-1, 0, 2, -3).reshape(2, 2, 1), [1] * is_constant
    check(
        device,
        "GatherElements",
        [x, indices],
        [np.take_along_axis(x[:2, :, :1], indices, 1)],
        constants=constants,
        axis=1,
    )
    check(device, "GatherND", [x, ints(-1, 3, 0, -4).reshape(2, 2)], constants=constants)
    check(device, "ScatterElements", [x, indices, floats(2, 2, 1)], constants=constants, axis=1)
    check(device, "ScatterND", [x, ints(-1, 3, 0, -4).reshape(2, 2), floats(2, 2)], constants=constants)


def test_an_index_out_of_range_reads_no_neighbour(device):
    x = np.arange(1, 7, dtype=np.float32).reshape(2, 3)
    check(device, "GatherElements", [x, ints(3, 1, -4, 2).reshape(2, 2)], [np.float32([[0, 2], [0, 6]])], axis=1)


def test_indices_of_maxima_count_through_the_whole_tensor(device):
    x = floats(2, 3, 5, 6)
    model, feeds = model_of("MaxPool", [x], outputs=2, kernel_shape=[2, 3], dilations=[2, 1], pads=[1, 1, 1, 1])
    largest, indices = weft.onnx.run_model(model, feeds, device)
    np.testing.assert_array_equal(x.ravel()[indices], largest, strict=True)

    model, feeds = model_of("MaxPool", [x[:, :, :4]], outputs=2, kernel_shape=[2, 2], strides=[2, 2])
    largest, indices = weft.onnx.run_model(model, feeds, device)
    expected = np.zeros((2, 3, 4, 6), np.float32)
    expected.flat[indices] = largest
    check(device, "MaxUnpool", [largest, indices], [expected], kernel_shape=[2, 2], strides=[2, 2])

    model, feeds = model_of("MaxPool", [x], outputs=2, kernel_shape=[2, 2], strides=[2, 2])
    largest, indices = weft.onnx.run_model(model, feeds, device)
    expected = np.where(np.isin(x, largest), x, 0)
    check(device, "MaxUnpool", [largest, indices, ints(*x.shape)], [expected], kernel_shape=[2, 2], strides=[2, 2])


def test_transposed_convolutions(device):
    for stride, dilation, pads, extra in [(2, 1, [1, 0], 1), (1, 3, [0, 1], 2), (3, 2, [4, 5], 0), (3, 1, [0, 0], 2)]:
        settings = {"strides": [stride], "dilations": [dilation], "pads": pads, "output_padding": [extra]}
        x, w = floats(2, 3, 4), floats(3, 2, 3)
        whole = np.zeros((2, 2, 3 * stride + 2 * dilation + 1 + extra), np.float32)
        for position, tap in itertools.product(range(4), range(3)):
            whole[:, :, position * stride + tap * dilation] += x[:, :, position] @ w[:, :, tap]
        check(device, "ConvTranspose", [x, w], [whole[:, :, pads[0] : whole.shape[2] - pads[1]]], **settings)


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize("coordinates", ["asymmetric", "half_pixel", "align_corners"])
def test_resize(device, mode, coordinates):
    settings = {"mode": mode, "coordinate_transformation_mode": coordinates}
    check(device, "Resize", [floats(2, 2, 4, 9), None, None, ints(2, 2, 7, 4)], **settings)
    check(device, "Resize", [floats(4, 9), None, np.float32([1.7, 0.5])], **settings)


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize(("padding", "corners"), [("zeros", 0), ("border", 1), ("reflection", 0), ("reflection", 1)])
def test_grid_sample(device, mode, padding, corners):
    inputs = [floats(2, 3, 4, 5), floats(2, 3, 4, 2) * 1.5]
    if (mode, padding) == ("cubic", "border"):  # Outside, the evaluator moves the place, where PyTorch moves the taps.
        inputs[1] = inputs[1].clip(-1, 1)
    check(device, "GridSample", inputs, mode=mode, padding_mode=padding, align_corners=corners, atol=1e-4)


@pytest.mark.parametrize("zero", [0, 3])
def test_signed_quantization(device, zero):
    x, scale, zeros = floats(2, 16, 3, 3) * 5, np.abs(floats(16)) / 8, np.full(16, zero, np.int8)
    check(device, "QuantizeLinear", [x, scale, zeros], constants=[1, 2])
    x8, w8 = (x * 5).astype(np.int8), (floats(16, 16, 2, 2) * 20).astype(np.int8)
    check(device, "DequantizeLinear", [x8, scale, zeros], constants=[1, 2])
    check(
        device, "ConvInteger", [x8, w8, zeros[0].reshape(()), zeros[0].reshape(())], constants=[1, 2, 3], pads=[1] * 4
    )
    one, point = np.array(0.5, np.float32), np.array(zero, np.int8)
    inputs = [x8, one, point, w8, one, point, one * 255, point, np.arange(16, dtype=np.int32)]
    check(device, "QLinearConv", [np.asarray(each) for each in inputs], constants=range(1, 9))


def test_older_opsets(device):
    x = floats(2, 3, 4)
    rows = np.exp(x.reshape(2, 12))
    check(device, "Softmax", [x], [(rows / rows.sum(1, keepdims=True)).reshape(x.shape)], opset=11)
    check(device, "Slice", [x], [x[:, 1:, :-1]], opset=9, starts=[1, 0], ends=[9, -1], axes=[1, 2])
    check(device, "Unsqueeze", [x], [x[:, None]], opset=11, axes=[1])
    check(device, "Clip", [x], [np.minimum(x, 0.5)], opset=6, max=0.5)
    check(device, "Upsample", [x], [x.repeat(2, 2)], opset=7, scales=[1.0, 1.0, 2.0])
    check(device, "Resize", [x, np.float32([1, 1, 3])], [x.repeat(3, 2)], opset=10)
    check(device, "TopK", [x], [x.max(2)[..., None], x.argmax(2)[..., None]], outputs=2, opset=9, k=1)
    check(device, "GlobalLpPool", [x], [np.linalg.norm(x, axis=2, keepdims=True)], opset=2)


def random_shape(rng, size):
    sizes = []
    while size > 1 and len(sizes) < 4:
        sizes.append(int(rng.choice([each for each in range(1, size + 1) if size % each == 0])))
        size //= sizes[-1]
    return [*sizes, size]


def test_chains_of_reshapes_and_transposes_around_a_linear_layer(device):
    rng = np.random.default_rng(0)
    for _ in range(300 if device == "CPU" else 5):
        x = y = rng.integers(-4, 5, random_shape(rng, 96)).astype(np.float32)
        nodes, constants = [], []

        def add(op, *operands, nodes=nodes, constants=constants, **attributes):
            names = [f"c{len(constants) + i}" for i in range(len(operands))]
            constants += map(numpy_helper.from_array, operands, names)
            nodes.append(helper.make_node(op, [f"v{len(nodes)}", *names], [f"v{len(nodes) + 1}"], **attributes))

        for kind in rng.choice(["Reshape", "Transpose", "MatMul", "Add"], 8, p=[0.3, 0.4, 0.15, 0.15]):
            if kind == "Reshape":
                y = y.reshape(random_shape(rng, y.size))
                add("Reshape", ints(*y.shape))
            elif kind == "Transpose":
                permutation = rng.permutation(y.ndim).tolist()
                y = y.transpose(permutation)
                add("Transpose", perm=permutation)
            else:
                weight = rng.integers(-1, 2, y.shape[-1:] * (2 if kind == "MatMul" else 1)).astype(np.float32)
                y = y @ weight if kind == "MatMul" else y + weight
                add(str(kind), weight)
        ports = [
            [helper.make_tensor_value_info(name, TensorProto.FLOAT, z.shape)] for name, z in (("v0", x), ("v8", y))
        ]
        model = helper.make_model(helper.make_graph(nodes, "chain", *ports, constants))
        np.testing.assert_array_equal(weft.onnx.run_model(model, [x], device)[0], y, strict=True)


@pytest.mark.parametrize("producer", ["", "pytorch", "tf2onnx"])
@pytest.mark.parametrize(
    ("padding", "expected"),
    [
        ({}, [1.5, 3.5, 5]),
        ({"auto_pad": "VALID"}, [1.5, 3.5, 5]),
        ({"pads": [2, 0], "kernel_shape": [4]}, [0.75, 2.5, 4]),
    ],
)
def test_an_average_never_counts_what_ceil_mode_adds(device, producer, padding, expected):
    settings = {"kernel_shape": [2], "strides": [2], "ceil_mode": 1, "count_include_pad": 1} | padding
    model, feeds = model_of("AveragePool", [np.float32([[[1, 2, 3, 4, 5]]])], **settings)
    model.producer_name = producer
    np.testing.assert_allclose(weft.onnx.run_model(model, feeds, device)[0], [[expected]], rtol=1e-6)


def test_ceil_mode_applies_to_valid_padding(device):
    x, settings = np.float32([[[0, 1, 3, 4, 5]]]), {"kernel_shape": [2], "strides": [2], "auto_pad": "VALID"}
    for op in ("MaxPool", "LpPool"):
        check(device, op, [x], [np.float32([[[1, 4 if op == "MaxPool" else 5, 5]]])], ceil_mode=1, **settings)


def ramp(size):
    return np.arange(size, dtype=np.float32).reshape(1, 1, size)


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize(
    "coordinates", ["asymmetric", "half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners"]
)
@pytest.mark.parametrize(("old", "scale", "new"), [(640, 0.7, 448), (100, 1.3, 130), (48, 1 / 3, 16)])
def test_a_decimal_scale_resizes_as_the_size_that_it_means(device, mode, coordinates, old, scale, new):
    settings = {"mode": mode, "coordinate_transformation_mode": coordinates}
    model, feeds = model_of("Resize", [ramp(old), None, None, ints(1, 1, new)], **settings)
    check(device, "Resize", [ramp(old), None, np.float32([1, 1, scale])], weft.onnx.run_model(model, feeds), **settings)


@pytest.mark.parametrize(
    ("old", "scale", "coordinates", "rounding", "pixels"),
    [
        (48, 1 / 3, "asymmetric", "floor", range(0, 48, 3)),
        (48, 1 / 3, "half_pixel", "floor", range(1, 48, 3)),
        (48, 1 / 3, "half_pixel", "ceil", range(1, 48, 3)),
        (10, 0.7, "half_pixel", "round_prefer_floor", [0, 2, 3, 4, 6, 7, 9]),
        (10, 2.4, "asymmetric", "round_prefer_ceil", np.minimum((np.arange(24) * 5 + 6) // 12, 9)),
        (8, 1.1, "half_pixel", "floor", range(8)),
    ],
)
def test_nearest_takes_the_pixels_of_onnx_runtime(device, old, scale, coordinates, rounding, pixels):
    settings = {"coordinate_transformation_mode": coordinates, "nearest_mode": rounding}
    check(device, "Resize", [ramp(old), None, np.float32([1, 1, scale])], [np.float32([[pixels]])], **settings)


def test_decimal_scales_in_older_opsets(device):
    check(device, "Resize", [ramp(10), np.float32([1, 1, 0.7])], [np.float32([[[0, 2, 3, 5, 6, 8, 9]]])], opset=10)
    check(device, "Upsample", [ramp(10), np.float32([1, 1, 1.3])], [ramp(13) * 10 // 13], opset=9)


def scattered(data, places, updates, reduction):
    result = data.copy()
    if reduction == "none":
        result[places] = updates
    else:
        {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}[reduction].at(result, places, updates)
    return result


@pytest.mark.parametrize("reduction", ["none", "add", "mul", "max", "min"])
@pytest.mark.parametrize(("rows", "count"), [(5, 16), (1, 17), (256, 45)])
def test_scatters_with_repeated_indices(device, reduction, rows, count):
    rng = np.random.default_rng(rows)
    data, updates = (rng.choice(np.float32([-2, -1, 1, 0.5]), (size, 3)) for size in (rows, count))
    indices = rng.choice(rng.integers(-rows, rows, 9), (count, 2))
    expected = scattered(data, (indices, np.arange(2)), updates[:, :2], reduction)
    check(device, "ScatterElements", [data, indices, updates[:, :2]], [expected], reduction=reduction)
    expected = scattered(data, indices[:, 0], updates, reduction)
    check(device, "ScatterND", [data, indices[:, :1], updates], [expected], reduction=reduction)


@pytest.mark.parametrize("reduction", ["none", "add"])
@pytest.mark.parametrize("copies", [1, 9])
def test_an_index_out_of_range_writes_no_neighbour(device, reduction, copies):
    indices, updates = np.tile(ints(0, 3, 1, -4, 99, 0).reshape(3, 2), (copies, 1)), np.ones(3 * copies, np.int32)
    data = np.zeros((2, 3), np.int32)
    check(device, "ScatterND", [data, indices, updates], [data], reduction=reduction)


@pytest.mark.parametrize("reduction", ["none", "add"])
def test_a_large_scatter_compares_no_row_with_every_index(device, reduction):
    size = 70_001  # All pairs would take 39 GB.
    data, updates = np.arange(size), np.arange(size) % 7
    indices = np.where(updates < 3, 12_345, data**2 % size)
    expected = scattered(data, indices, updates, reduction)
    check(device, "ScatterElements", [data, indices, updates], [expected], reduction=reduction)


def test_unpooling_a_large_image(device):
    x = floats(1, 2, 400, 400)
    settings = {"kernel_shape": [2, 2], "strides": [2, 2]}
    pooled = weft.onnx.run_model(*model_of("MaxPool", [x], outputs=2, **settings))
    check(device, "MaxUnpool", pooled, [np.where(x == pooled[0].repeat(2, 2).repeat(2, 3), x, 0)], **settings)


@pytest.mark.parametrize("count", [3, 40])
def test_a_scattered_mean_counts_the_old_element(device, count):
    data, updates, indices = floats(3, 2), floats(count, 2), np.arange(count) % 2
    expected = scattered(data, indices, updates, "add") / np.float32(np.bincount(indices, minlength=3) + 1)[:, None]
    check(device, "ScatterND", [data, indices[:, None], updates], [expected], opset=29, reduction="mean")


@pytest.mark.parametrize("dtype", [np.int16, np.uint8, np.uint16, np.uint32, np.uint64])
def test_integers_wrap_and_compare_in_their_own_type(device, dtype):
    limits = np.iinfo(dtype)
    edges = np.array([limits.min, 1, 3, limits.max // 2, limits.max // 2 + 1, limits.max - 1, limits.max], dtype)
    a, b = edges[:, None], edges[1:]
    formulas = {"Add": a + b, "Mul": a * b, "Less": a < b, "Max": np.maximum(a, b), "BitwiseXor": a ^ b}
    for op, expected in (formulas | ({"Div": a // b, "Mod": a % b} if limits.min == 0 else {})).items():
        check(device, op, [a, b], [expected])
    check(device, "Sub", [a, edges[-1:]], [a - edges[-1:]], constants=[1])
    check(device, "ArgMax", [edges], [ints(6)])
    check(device, "Cast", [edges], [edges.astype(np.float64)], rtol=0, atol=0, to=TensorProto.DOUBLE)
    distances = np.arange(limits.bits, dtype=dtype)
    check(device, "BitShift", [a, distances], [a >> distances], opset=28, direction="RIGHT")


@pytest.mark.parametrize("length", [20, 521, 1200, 1 << 13])
def test_long_fourier_transforms(device, length):
    x = floats(2, length, 2)
    y = np.fft.fft(x[..., 0].astype(np.float64) + 1j * x[..., 1])
    check(device, "DFT", [x], [np.stack([y.real, y.imag], 2).astype(np.float32)], atol=1e-5 * length**0.5)


def test_a_short_time_transform_of_any_length(device):
    window, signal = np.hanning(20).astype(np.float32), floats(2, 90, 1)
    model, _ = model_of("STFT", [signal, np.array(5), window], constants=[1, 2])
    model.graph.input[0].type.tensor_type.shape.dim[1].dim_param = "samples"
    prepared = weft.onnx.prepare(model, device)
    for x in (signal, signal[:, :33]):
        y = np.fft.rfft(np.lib.stride_tricks.sliding_window_view(x[..., 0], 20, 1)[:, ::5] * window)
        (terms,) = prepared.run([x])
        np.testing.assert_allclose(terms, np.stack([y.real, y.imag], 3), atol=1e-5)
        np.testing.assert_array_equal(terms[:, :, 0, 1] > 0, y[:, :, 0].real < 0)  # so that its phase is pi
    assert not prepared._recent


@pytest.mark.parametrize(
    ("rows", "columns", "is_slice"),
    [(range(5), [-1], True), ([1, 3], range(1, 30, 3), True), ([3, 1], range(20), False), ([0, 1, 3], range(9), False)],
)
def test_an_assignment_to_a_slice_needs_no_sort(device, rows, columns, is_slice):
    indices = np.stack(np.meshgrid(rows, columns, indexing="ij"), 2)
    inputs = [floats(5, 30, 2), indices, floats(*indices.shape)]
    check(device, "ScatterND", inputs, constants=[1])
    graph = weft.onnx.prepare(model_of("ScatterND", inputs, constants=[1])[0]).graph()
    assert {"reduce", "sort_by_expert"}.isdisjoint(op for op, *_ in graph._graph.ops()) == is_slice


def test_relative_positions_are_skewed_at_any_length(device):
    text = """<ir_version: 10, opset_import: ["" : 21]> g (float[n, n] x) => (float[?, ?] y)
    <int64[1] zero = {0}, int64[1] one = {1}, int64[1] flat = {-1}> {
        n = Shape <end = 1> (x)
        more = Add (n, one)
        wider = Add (n, more)
        pads = Concat <axis = 0> (zero, wider)
        line = Reshape (x, flat)
        padded = Pad (line, pads)
        shape = Concat <axis = 0> (more, more)
        y = Reshape (padded, shape)
    }"""
    prepared = weft.onnx.prepare(onnx.parser.parse_model(text), device)
    for n in (3, 8):
        x = floats(n, n)
        np.testing.assert_array_equal(prepared.run([x])[0], np.pad(x.ravel(), (0, 2 * n + 1)).reshape(n + 1, n + 1))
    assert "gather" in str(prepared.graph())
