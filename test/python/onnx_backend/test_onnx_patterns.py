"""Ops that exporters take apart must reach the planner whole, and look-alikes must not."""

import io
import warnings

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from onnx.reference import ReferenceEvaluator

import weft.onnx

RNG = np.random.default_rng(0)
INPUTS = {name: RNG.standard_normal((2, 4, 6, 8), np.float32) for name in ("x", "k", "v")}
INPUTS |= {"bias": RNG.standard_normal((2, 1, 1, 6), np.float32), "mask": np.arange(6) < 4}
CONSTANTS = {
    **{name: np.float32(number) for name, number in {"zero": 0, "half": 0.5, "one": 1, "two": 2, "three": 3}.items()},
    "root2": np.float32(2**0.5),
    "c1": np.float32((2 / np.pi) ** 0.5),
    "c3": np.float32(0.044715),
    "epsilon": np.float32(1e-3),
    "hidden": np.float32(-np.inf),
    "least": np.finfo(np.float32).min,
    "gain": RNG.standard_normal(8, np.float32),
    "lower": np.tri(6, dtype=bool),
    "padding": np.where(np.arange(6) < 2, np.finfo(np.float32).min, 0).astype(np.float32),
    "last": np.array([-1]),
    "second": np.array([2]),
    "start": np.array([0]),
    "heads": np.array([1]),
    "copies": np.array([2, 2, 2, 6, 8]),
    "whole": np.array([2, 4, 6, 8]),
}


def rewritten(prepared):
    """Each op that the passes leave, as the words of its description. The first is its name."""
    return [line.split() for line in prepared.graph()._graph.rewritten_ops()]


def typed(arrays, dtype):
    least = {np.finfo(np.float32).min: np.finfo(dtype).min}
    convert = np.vectorize(lambda number: least.get(number, number), [dtype])
    return {name: convert(x) if x.dtype == np.float32 else x for name, x in arrays.items()}


def imported(body, dtype=np.float32):
    """The rewritten ops of a model, whose graph is checked against ONNX's reference evaluator."""
    inputs, real = typed(INPUTS, dtype), "float" if dtype == np.float32 else "float16"
    ports = ", ".join(f"{'bool' if x.dtype == bool else real}{list(x.shape)} {name}" for name, x in inputs.items())
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : 18]> g ({ports}) => ({real} y) {{ {body} }}')
    constants = typed(CONSTANTS, dtype)
    model.graph.initializer.extend(numpy_helper.from_array(np.asarray(x), name) for name, x in constants.items())
    prepared = weft.onnx.prepare(model)
    if dtype == np.float32:
        expected = ReferenceEvaluator(model).run(None, inputs)[0]
        np.testing.assert_allclose(prepared.run(inputs)[0], expected, rtol=1e-4, atol=1e-5, strict=True)
    return rewritten(prepared)


def ops_of(body):
    """The ops in f16. In f32, where the answer is checked, the same attentions are fused."""
    ops = imported(body, np.float16)
    assert names(ops).count("sdpa") == names(imported(body)).count("sdpa")
    return ops


def names(ops):
    return [words[0] for words in ops]


ERF = "a = Div (x, root2) b = Erf (a) gate = Add (b, one) "
TANH = "a = Pow (x, three) b = Mul (a, c3) c = Add (x, b) d = Mul (c1, c) e = Tanh (d) gate = Add (one, e) "
ROOT = "s = Pow (d, two) ms = ReduceMean (s, last) e = Add (ms, epsilon) root = Sqrt (e) "
CENTRED = "m = ReduceMean (x, last) d = Sub (x, m) "
SCORES = "t = Transpose <perm = [0, 1, 3, 2]> (k) s = MatMul (x, t) "
ATTEND = " p = Softmax (z) y = MatMul (p, v)"


@pytest.mark.parametrize(
    ("op", "body"),
    [
        ("gelu", ERF + "g = Mul (x, gate) y = Mul (g, half)"),
        ("gelu", ERF + "g = Mul (half, gate) y = Mul (x, g)"),
        ("gelu_approx_tanh", TANH + "g = Mul (x, half) y = Mul (g, gate)"),
        ("silu", "gate = Sigmoid (x) y = Mul (gate, x)"),
        ("silu", "a = Mul (x, root2) gate = Sigmoid (a) y = Mul (x, gate)"),
        ("layernorm", CENTRED + ROOT + "n = Div (d, root) g = Mul (n, gain) y = Add (g, gain)"),
        ("rmsnorm", "d = Identity (x) " + ROOT + "r = Reciprocal (root) n = Mul (x, r) y = Mul (gain, n)"),
        ("rmsnorm", "d = Identity (x) " + ROOT + "r = Div (one, root) y = Mul (x, r)"),
        ("sdpa", SCORES + "z = Div (s, three)" + ATTEND),
        (
            "sdpa",
            "a = Mul (k, half) t = Transpose <perm = [0, 1, 3, 2]> (a) q = Mul (x, c1) z = MatMul (q, t)" + ATTEND,
        ),
        ("sdpa", SCORES + "p = Softmax (s) n = IsNaN (p) w = Where (n, zero, p) y = MatMul (w, v)"),
    ],
)
def test_is_one_op(op, body):
    assert names(ops_of(body)) == [op]
    assert names(imported(body)) == [op]


@pytest.mark.parametrize(
    "masking", ["a = Mul (s, half) z = Add (bias, a)", "z = Where (mask, s, hidden)", "z = Where (mask, s, least)"]
)
def test_masked_attention_is_fused(masking):
    found = names(ops_of(SCORES + masking + ATTEND))
    assert found[-1] == "sdpa"
    assert not {"matmul", "softmax"} & set(found)


@pytest.mark.parametrize(
    "masking",
    [
        "z = Where (lower, s, least)",
        "b = Where (lower, zero, hidden) z = Add (s, b)",
        "b = Where (lower, zero, least) z = Add (b, s)",
        "upper = Not (lower) z = Where (upper, hidden, s)",
    ],
)
def test_a_constant_causal_mask_becomes_the_option(masking):
    ((op, bound, *_),) = ops_of(SCORES + masking + ATTEND)
    assert (op, bound) == ("sdpa", "right=0")


@pytest.mark.filterwarnings("ignore:overflow")
@pytest.mark.parametrize(
    ("masking", "is_fused_in_f16"),
    [
        ("c = Where (lower, s, least) z = Add (c, padding)", False),
        ("c = Add (s, padding) z = Where (lower, c, least)", False),
        ("b = Where (lower, zero, least) c = Add (s, b) z = Where (mask, hidden, c)", True),
        ("c = Where (mask, hidden, s) z = Where (lower, c, least)", False),
    ],
)
def test_a_padding_token_on_the_left_sees_the_keys_that_a_finite_number_hides(masking, is_fused_in_f16):
    """A score that is added to f16's least number still shows in f32, so a bias cannot stand for that selection."""
    body = SCORES + masking + ATTEND
    assert "sdpa" in names(imported(body))
    assert ("sdpa" in names(imported(body, np.float16))) == is_fused_in_f16


@pytest.mark.parametrize(("source", "axes", "sums"), [("x", "last", 2), ("k", "last", 1), ("x", "second", 1)])
def test_only_a_log_softmax_counts_its_maxima_apart(source, axes, sums):
    shift = f"m = ReduceMax ({source}, {axes}) s = Sub (x, m) "
    nodes = imported(shift + "e = Exp (s) t = ReduceSum (e, last) l = Log (t) y = Sub (s, l)")
    assert names(nodes).count("reduce") == 1 + sums


def test_repeated_heads_are_grouped():
    repeat = (
        "a = Slice (k, start, second, heads) b = Unsqueeze (a, second) c = Expand (b, copies) r = Reshape (c, whole)"
    )
    body = repeat + " t = Transpose <perm = [0, 1, 3, 2]> (r) z = MatMul (x, t) p = Softmax (z) y = MatMul (p, r)"
    assert names(ops_of(body)) == ["sdpa"]


@pytest.mark.parametrize(
    ("op", "body"),
    [
        ("gelu", ERF + "g = Mul (k, gate) y = Mul (g, half)"),
        ("gelu", ERF.replace("root2", "two") + "g = Mul (x, gate) y = Mul (g, half)"),
        ("gelu_approx_tanh", TANH.replace("three", "two") + "g = Mul (x, half) y = Mul (g, gate)"),
        ("silu", "a = Add (x, one) gate = Sigmoid (a) y = Mul (x, gate)"),
        ("layernorm", CENTRED.replace("last", "second") + ROOT + "y = Div (d, root)"),
        ("rmsnorm", CENTRED + ROOT + "y = Div (x, root)"),
        ("sdpa", SCORES + "p = Softmax <axis = 2> (s) y = MatMul (p, v)"),
        ("sdpa", SCORES + "a = Add (s, bias) z = Mul (a, half)" + ATTEND),
        ("sdpa", SCORES + "z = Where (mask, s, zero)" + ATTEND),
    ],
)
def test_a_look_alike_is_left_as_it_is(op, body):
    assert op not in names(ops_of(body))


@pytest.mark.parametrize(("dynamo", "opset"), [(True, 18), (False, 14), (False, 20)])
def test_pytorchs_transformer_layer_is_a_few_fused_ops(dynamo, opset):
    torch = pytest.importorskip("torch")
    if dynamo:
        pytest.importorskip("onnxscript")
    torch.manual_seed(0)
    layer = torch.nn.TransformerEncoderLayer(32, 4, 64, activation="gelu", batch_first=True, norm_first=True)
    layer = torch.nn.Sequential(layer).eval()  # The older exporter would trace its optional arguments.
    for parameter in layer.parameters():
        torch.nn.init.normal_(parameter, std=0.3)
    x, file = torch.randn(3, 5, 32), io.BytesIO()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        program = torch.onnx.export(
            layer, (x,), None if dynamo else file, dynamo=dynamo, opset_version=opset, verbose=False
        )
    model = weft.onnx.prepare(program.model_proto if dynamo else onnx.load_from_string(file.getvalue()))
    torch.testing.assert_close(model.run([x])[0], layer(x), rtol=1e-4, atol=1e-4)

    linear = ["matmul", "add"]
    attention, mlp = ["layernorm", *linear, "sdpa", *linear, "add"], ["layernorm", *linear, "gelu", *linear, "add"]
    assert names(rewritten(model)) == attention + mlp
    ops = [op for op, *_ in model.graph()._graph.ops()]
    assert "transpose" not in ops[: ops.index("add")], "batch and length are swapped before the projection"
