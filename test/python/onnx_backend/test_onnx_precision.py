"""An f32 model in 16 bits: what becomes narrow, and what must not."""

import json

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import weft.onnx

pytestmark = pytest.mark.parametrize("device", ["CPU", pytest.param("CUDA", marks=pytest.mark.gpu)])


def floats(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(np.float32)


def model_of(ports, body, **constants):
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : 21]> g ({ports}) => (float y) {{ {body} }}')
    model.graph.initializer.extend(numpy_helper.from_array(np.asarray(x), name) for name, x in constants.items())
    return model


def factor_types(prepared):
    """Of each matmul or convolution, in order."""
    types, found = {}, []
    for node in json.loads(prepared.graph().to_json())["nodes"]:
        types |= {node["input"]: node["type"]} if "input" in node else {}
        types |= {each["name"]: each["type"] for each in node.get("results", {}).values()}
        if node.get("op") in ("matmul", "conv_fprop"):
            (only,) = {types[each] for each in node["operands"].values()}
            found.append(only)
    return found


def check(device, model, inputs, precision, tolerance=None, **options):
    prepared = weft.onnx.prepare(model, device, precision=precision, **options)
    (actual,), (expected,) = prepared.run(inputs), weft.onnx.run_model(model, inputs)
    assert actual.dtype == np.float32
    tolerance = tolerance or {"f16": 3e-3, "bf16": 3e-2}[precision]
    assert np.linalg.norm(actual.astype(float) - expected) <= tolerance * np.linalg.norm(expected.astype(float))
    return prepared


RMS_NORM = "s = Mul (x, x) m = ReduceMean (s, last) e = Add (m, small) r = Sqrt (e) n = Div (x, r) h = Mul (n, gain) "
LAYER_NORM = "h = LayerNormalization (x, gain) "
ATTENTION = """
    qs = MatMul (h, wq) ks = MatMul (h, wk) vs = MatMul (h, wv)
    q4 = Reshape (qs, heads) k4 = Reshape (ks, heads) v4 = Reshape (vs, heads)
    q = Transpose <perm = [0, 2, 1, 3]> (q4) k = Transpose <perm = [0, 2, 3, 1]> (k4)
    v = Transpose <perm = [0, 2, 1, 3]> (v4)
    dots = MatMul (q, k) scaled = Mul (dots, quarter) scores = Add (scaled, mask) p = Softmax (scores) o = MatMul (p, v)
    t = Transpose <perm = [0, 2, 1, 3]> (o) merged = Reshape (t, rows) out = MatMul (merged, wq) y = Add (x, out)"""
GATED = "a = MatMul (h, up) b = Mul (a, a) out = MatMul (b, wq) y = Add (x, out)"
CONSTANTS = {
    **{name: floats(32, 32, seed=seed) / 6 for seed, name in enumerate(["wq", "wk", "wv"])},
    "up": 100 * floats(32, 32),
    "gain": 1 + floats(32) / 4,
    "last": [-1],
    "small": np.float32(1e-6),
    "quarter": np.float32(0.25),
    "heads": [0, 0, 2, 16],
    "rows": [0, 0, 32],
}
PORTS = "float[batch, length, 32] x, float[batch, 1, 1, length] mask"
MASK = np.where(np.arange(12).reshape(2, 1, 1, 6) < 10, 0, np.finfo(np.float32).min).astype(np.float32)


@pytest.mark.parametrize("norm", [RMS_NORM, LAYER_NORM])
@pytest.mark.parametrize("precision", ["f16", "bf16"])
def test_a_block_is_narrow_and_fused_whatever_its_residual_holds(device, precision, norm):
    model = model_of(PORTS, norm + ATTENTION, **CONSTANTS)
    prepared = check(device, model, [floats(2, 6, 32), MASK], precision)
    assert factor_types(prepared) == [precision] * 6
    assert "sdpa" in [line.split()[0] for line in prepared.graph([floats(2, 6, 32), MASK])._graph.rewritten_ops()]
    check(device, model, [1e7 * floats(2, 6, 32), MASK], precision)


def test_what_would_overflow_stays_in_f32(device):
    model, inputs = model_of(PORTS, RMS_NORM + GATED, **CONSTANTS), [floats(2, 6, 32), MASK]
    assert factor_types(check(device, model, inputs, "f16")) == ["f16", "f32"]
    assert factor_types(check(device, model, inputs, "f16", examples=[inputs])) == ["f16", "f32"]
    assert factor_types(check(device, model, inputs, "bf16")) == ["bf16", "bf16"]


@pytest.mark.parametrize("size", [1e6, 1e-7])
def test_weights_that_f16_cannot_hold_stay_in_f32(device, size):
    model = model_of(PORTS, LAYER_NORM + "y = MatMul (h, w)", **CONSTANTS, w=size * floats(32, 8))
    assert factor_types(check(device, model, [floats(2, 6, 32), MASK], "f16")) == ["f32"]


def test_examples_bound_what_the_weights_do_not(device):
    body = "a = Conv (x, w, b) r = Relu (a) p = MaxPool <kernel_shape = [2, 2]> (r) y = Conv (p, w)"
    model, x = model_of("float[n, 8, 9, 9] x", body, w=floats(8, 8, 3, 3) / 8, b=floats(8)), floats(2, 8, 9, 9)
    assert factor_types(check(device, model, [1e6 * x], "f16")) == ["f32", "f32"]
    assert factor_types(check(device, model, [10 * x], "f16", examples=[[x[:1]]])) == ["f16", "f16"]
    assert factor_types(check(device, model, [1e6 * x], "f16", examples=[[x], [1e6 * x]])) == ["f32", "f32"]


@pytest.mark.parametrize("precision", ["f16", "bf16"])
def test_the_angles_of_a_rotary_embedding_stay_exact(device, precision):
    model = model_of("float[1, 1, n] places", "angles = MatMul (rates, places) y = Cos (angles)", rates=floats(1, 4, 1))
    check(device, model, [np.arange(5000, 5009, dtype=np.float32).reshape(1, 1, 9)], precision, 1e-3)


@pytest.mark.parametrize("ending", ["y = Log (floor)", "y = Reciprocal (floor)", "y = Div (floor, floor)"])
def test_what_must_not_underflow_stays_in_f32(device, ending):
    body = "power = Mul (x, x) mel = MatMul (power, w) floor = Max (mel, tiny) " + ending
    model = model_of("float[4, 16] x", body, w=np.eye(16, dtype=np.float32), tiny=np.float32(1e-12))
    x = floats(4, 16) * np.logspace(-5, 0, 16, dtype=np.float32)
    assert factor_types(check(device, model, [x], "f16", examples=[[x]])) == ["f32"]
