"""A model with symbolic dims is one graph with ranges, and right at every size, against ONNX's reference evaluator."""

import itertools

import numpy as np
import onnx
import pytest
import safetensors.numpy
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

import weft
import weft.onnx

on_each_device = pytest.mark.parametrize("device", ["CPU", pytest.param("CUDA", marks=pytest.mark.gpu)])

RNG = np.random.default_rng(0)
NAMES = {0: "zero", 1: "one", 2: "two", 3: "three", 4: "four", -1: "minus", -2: "minus2", 2**63 - 1: "end"}
CONSTANTS = {
    **{name: np.array(number) for number, name in NAMES.items()},
    **{name.capitalize(): np.array([number]) for number, name in NAMES.items()},
    "Start": np.array([-(2**63)]),
    "table": RNG.standard_normal((40, 4), np.float32),
    "square": RNG.standard_normal((4, 4), np.float32),
    "filter": RNG.standard_normal((2, 2, 3, 3), np.float32),
    "gates": RNG.standard_normal((1, 16, 4), np.float32),
    "lower": np.tri(40, dtype=bool),
    "twice": np.float32([1, 1, 2, 2]),
    "half": np.float32(0.5),
    "nothing": np.float32(0),
    "hidden": np.float32(-np.inf),
}


def parse(inputs, body, opset=21):
    text = f'<ir_version: 10, opset_import: ["" : {opset}]> g ({inputs}) => (float y) {{ {body} }}'
    model = onnx.parser.parse_model(text)
    used = {name for node in model.graph.node for name in node.input}
    model.graph.initializer.extend(numpy_helper.from_array(CONSTANTS[name], name) for name in CONSTANTS.keys() & used)
    return model


def inputs_at(model, sizes):
    inputs = {}
    for port in model.graph.input:
        shape = [sizes.get(dim.dim_param, dim.dim_value) for dim in port.type.tensor_type.shape.dim]
        dtype = helper.tensor_dtype_to_np_dtype(port.type.tensor_type.elem_type)
        generator = np.random.default_rng([len(inputs), *shape])
        inputs[port.name] = (
            generator.standard_normal(shape) if dtype.kind == "f" else generator.integers(2, size=shape)
        ).astype(dtype)
    return inputs


def check(prepared, model, **sizes):
    inputs = inputs_at(model, sizes)
    expected = ReferenceEvaluator(model).run(None, inputs)[0]
    np.testing.assert_allclose(prepared.run(inputs)[0], expected, rtol=1e-4, atol=1e-4, strict=True, err_msg=str(sizes))


def graph_count(prepared):
    return len(prepared._recent) + (prepared._general is not None)


def ranges_of(prepared):
    return {name: (low, high) for name, low, high in prepared.graph().ranges}


TOKENS, IMAGE = "float[b, n, 4] x", "float[b, 2, n, m] x"
SIZES = "s = Shape (x) b = Gather (s, zero) n = Gather (s, one) B = Unsqueeze (b, Zero) N = Unsqueeze (n, Zero) "
POSITIONS = SIZES + "r = Range (zero, n, one) "
SCORES = "t = Transpose <perm = [0, 2, 1]> (x) scores = MatMul (x, t) "
ATTEND = " p = Softmax (z) y = MatMul (p, x)"
CAUSAL = {
    "compared": POSITIONS + "c = Unsqueeze (r, One) mask = LessOrEqual (r, c) z = Where (mask, scores, hidden)",
    "cut from a table": SIZES
    + "rows = Slice (lower, Zero, N, Zero) mask = Slice (rows, Zero, N, One) z = Where (mask, scores, hidden)",
    "triangle": SIZES
    + """nn = Concat <axis = 0> (N, N) ones = Expand (half, nn) low = Trilu <upper = 0> (ones)
    mask = Equal (low, nothing) bias = Where (mask, hidden, nothing) z = Add (scores, bias)""",
}
ONE_GRAPH = {
    "heads": (
        TOKENS,
        SIZES
        + """to = Concat <axis = 0> (B, N, Minus, Two) h = Reshape (x, to) t = Transpose <perm = [0, 2, 1, 3]> (h)
        back = Concat <axis = 0> (Minus, N, Two) y = Reshape (t, back)""",
    ),
    "expand": (
        TOKENS,
        SIZES
        + """to = Concat <axis = 0> (B, N, Minus, Minus) is = Equal (to, minus) kept = Where (is, one, to)
        u = Unsqueeze (x, One) y = Expand (u, kept)""",
    ),
    "position slice": (TOKENS, SIZES + "rows = Slice (table, Zero, N) y = Add (x, rows)"),
    "position lookup": (TOKENS, POSITIONS + "k = Add (r, two) rows = Gather (table, k) y = Add (x, rows)"),
    "last and rest": (
        TOKENS,
        "l = Gather <axis = 1> (x, Minus) r = Slice (x, One, End, One) y = Concat <axis = 1> (l, r)",
    ),
    "every other": (TOKENS, "y = Slice (x, Zero, End, One, Two)"),
    "reversed": (TOKENS, "y = Slice (x, Minus, Start, One, Minus2)"),
    "floor division": (
        TOKENS,
        SIZES
        + """q = Div (N, two) r = Mod (N, two) even = Equal (r, zero) odd = Not (even) negative = Less (N, zero)
        is_late = And (negative, odd) late = Cast <to = 7> (is_late) h = Sub (q, late) y = Slice (x, h, N, One)""",
    ),
    "size as a number": (
        TOKENS,
        SIZES + "k = Mul (b, n) l = Div (k, three) f = Cast <to = 1> (l) root = Sqrt (f) y = Add (x, root)",
    ),
    "shape as a result": (TOKENS, "s = Shape (x) y = Cast <to = 1> (s)"),
    "range of floats": (TOKENS, SIZES + "f = Cast <to = 1> (n) step = Add (half, half) y = Range (nothing, f, step)"),
    "falling range": (TOKENS, SIZES + "k = Add (n, b) r = Range (k, b, minus2) y = Cast <to = 1> (r)"),
    "filled": (TOKENS, "s = Shape (x) z = ConstantOfShape (s) y = Concat <axis = 1> (z, x)"),
    "tile": (TOKENS, SIZES + "times = Concat <axis = 0> (One, B, Two) y = Tile (x, times)"),
    "running sum": (TOKENS, "a = CumSum (x, one) y = CumSum <reverse = 1, exclusive = 1> (a, zero)"),
    "padded to a multiple": (
        TOKENS,
        SIZES
        + """r = Mod (N, three) d = Sub (three, r) more = Mod (d, three) pads = Concat <axis = 0> (Zero, more)
        p = Pad (x, pads, "", One) to = Concat <axis = 0> (B, Minus, Three, Four) y = Reshape (p, to)""",
    ),
    "scatter": (
        "float[b, 2] x, int64[b, n] i, float[b, n] u",
        'y = ScatterElements <axis = 1, reduction = "add"> (x, i, u)',
    ),
    "lstm": (TOKENS, "all, y = LSTM <hidden_size = 4> (x, gates, gates)"),
    "convolutions": (
        IMAGE,
        """c = Conv <pads = [1, 1, 1, 1], strides = [2, 2]> (x, filter)
        d = Conv <pads = [1, 1, 1, 1], strides = [2, 1]> (c, filter)
        u = ConvTranspose <strides = [2, 2]> (d, filter) y = Flatten (u)""",
    ),
    "upsampling": (IMAGE, 'a = Resize (x, "", twice) y = Resize <mode = "linear"> (a, "", twice)'),
    "sizes through floats": (
        IMAGE,
        """s = Shape <start = 2> (x) f = Cast <to = 1> (s) h = Mul (f, half) up = Ceil (h) k = Cast <to = 7> (up)
        y = Resize <mode = "linear", axes = [2, 3]> (x, "", "", k)""",
    ),
    **{f"causal, {name}": (TOKENS, SCORES + body + ATTEND) for name, body in CAUSAL.items()},
}


@on_each_device
@pytest.mark.parametrize("name", ONE_GRAPH)
def test_one_graph_serves_every_size(name, device):
    model = parse(*ONE_GRAPH[name])
    prepared = weft.onnx.prepare(model, device, ranges={"b": (1, 5), "n": (1, 20)})
    for b, n, m in [(2, 7, 3), (1, 1, 1), (1, 2, 4), (3, 3, 2), (5, 20, 1), (4, 1, 5)]:
        check(prepared, model, b=b, n=n, m=m)
    assert graph_count(prepared) == 1


SEVERAL_GRAPHS = {
    "clamped slice": (TOKENS, "y = Slice (x, Zero, Four, One)", 2),
    "squeezed": ("float[2, n, 4] x", "y = Squeeze (x)", 2),
    "branch": (
        TOKENS,
        SIZES
        + """c = Greater (n, three)
        y = If (c) <then_branch = t () => (float r) { r = Neg (x) },
                    else_branch = e () => (float r) { r = Abs (x) }>""",
        2,
    ),
    "remainder": (TOKENS, SIZES + "r = Mod (N, three) y = Slice (x, Zero, r, One)", 3),
    "padding by parity": ("float[b, 2, n, 3] x", 'y = Conv <auto_pad = "SAME_UPPER", strides = [2, 1]> (x, filter)', 2),
    "identity matrix": ("float[n, 3] x", "y = EyeLike (x)", 8),
}


@pytest.mark.parametrize("name", SEVERAL_GRAPHS)
def test_where_the_meaning_changes_with_the_size_each_part_has_a_graph(name):
    inputs, body, count = SEVERAL_GRAPHS[name]
    model = parse(inputs, body)
    prepared = weft.onnx.prepare(model)
    for n, b in itertools.product([6, 1, 2, 3, 4, 5, 9, 20], [2, 1]):
        check(prepared, model, b=b, n=n)
    assert graph_count(prepared) == count


def test_slices_with_any_bounds():
    ends = [-(2**63), -5, -1, 0, 2, 2**63 - 1]
    for start, stop, step in itertools.product(ends, ends, [1, 3, -1, -2]):
        bounds = [
            f"{name} = Constant <value_ints = [{it}]> ()" for name, it in zip("abc", (start, stop, step), strict=True)
        ]
        prepared = weft.onnx.prepare(parse("float[n] x", " ".join(bounds) + " y = Slice (x, a, b, Zero, c)"))
        for n in (1, 2, 5, 6, 11):
            x = np.arange(n, dtype=np.float32)
            np.testing.assert_array_equal(prepared.run([x])[0], x[max(start, -n) : stop : step], strict=True)


def test_pooling_that_rounds_up_is_one_graph():
    prepared = weft.onnx.prepare(
        parse("float[1, 1, n] x", "y = MaxPool <kernel_shape = [3], strides = [2], ceil_mode = 1> (x)")
    )
    for n in range(3, 9):
        x = RNG.standard_normal(n, np.float32)
        assert prepared.run([x[None, None]])[0].ravel().tolist() == [x[i : i + 3].max() for i in range(0, n - 1, 2)]
    assert graph_count(prepared) == 1


@pytest.mark.parametrize("name", CAUSAL)
def test_a_causal_mask_becomes_the_option(name):
    model = parse(TOKENS, SCORES + CAUSAL[name] + ATTEND)
    (op,) = weft.onnx.prepare(model).graph(inputs_at(model, {"b": 2, "n": 5}))._graph.rewritten_ops()
    assert op.startswith("sdpa right=0")


def test_a_padding_mask_that_is_read_by_position_stays_a_row():
    body = """bs = Range (zero, b, one) column = Unsqueeze (bs, One) rows = Mul (column, n) at = Add (rows, r)
    flat = Reshape (mask, Minus) read = Gather (flat, at) keys = Unsqueeze (read, One)
    queries = Unsqueeze (r, One) all = GreaterOrEqual (queries, zero) both = And (all, keys)
    least = Constant <value_float = -1e30> () bias = Where (both, nothing, least) z = Add (scores, bias)"""
    model = parse(TOKENS + ", bool[b, n] mask", POSITIONS + SCORES + body + ATTEND)
    prepared = weft.onnx.prepare(model)
    check(prepared, model, b=3, n=5)
    ops = prepared.graph(inputs_at(model, {"b": 3, "n": 5}))._graph.rewritten_ops()
    assert [op.split()[0] for op in ops] == ["binary_select", "sdpa"]
    assert "f32[1,3,1,5]" in ops[1]


PAST = parse(
    "float[b, n, 4] x, float[b, past, 4] cache, float[b, total, 1] mask",
    SIZES
    + """P = Shape <start = 1, end = 2> (cache) p = Squeeze (P) t = Add (p, n) r = Range (p, t, one)
    rows = Gather (table, r) new = Add (x, rows) keys = Concat <axis = 1> (cache, new) y = Mul (keys, mask)""",
)


@on_each_device
def test_a_dim_that_is_a_sum_of_others_has_no_range(device):
    prepared = weft.onnx.prepare(PAST, device, ranges={"b": (1, 4), "past": (0, 39)})
    assert ranges_of(prepared) == {"b": (1, 4), "n": (1, 40), "past": (0, 39)}
    for n, past in [(3, 2), (40, 0), (1, 39), (1, 0), (20, 20)]:
        check(prepared, PAST, b=2, n=n, past=past, total=n + past)
    assert graph_count(prepared) == 1
    with pytest.raises(weft.Error, match=r"Gather.*out of range"):
        prepared.run(inputs_at(PAST, {"b": 2, "n": 21, "past": 20, "total": 41}))


def test_sizes_that_the_general_graph_leaves_out_still_run():
    prepared = weft.onnx.prepare(PAST)
    check(prepared, PAST, b=2, n=3, past=0, total=3)
    check(prepared, PAST, b=2, n=3, past=2, total=1)  # The mask is broadcast.
    model = parse("float[n] x, float[n] z", "y = Concat <axis = 0> (x, z)")
    assert weft.onnx.prepare(model).run([np.float32([1]), np.float32([2, 3])])[0].tolist() == [1, 2, 3]


def test_a_table_bounds_the_length_and_beyond_it_the_error_is_the_models():
    model = parse(*ONE_GRAPH["position slice"])
    prepared = weft.onnx.prepare(model)
    assert ranges_of(prepared)["n"] == (1, 40)
    with pytest.raises(weft.Error, match=r"Add.*\[1, 41, 4\].*\[40, 4\]"):
        prepared.run(inputs_at(model, {"b": 1, "n": 41}))


@on_each_device
def test_a_dim_that_must_be_a_multiple_has_a_range_of_multiples(device):
    model = parse(IMAGE, "y = SpaceToDepth <blocksize = 2> (x)")
    prepared = weft.onnx.prepare(model, device, ranges={"b": (1, 2), "n": (1, 9), "m": (4, 8)})
    assert ranges_of(prepared) == {"b": (1, 2), "n_by_2": (1, 4), "m_by_2": (2, 4)}
    for n, m in [(2, 4), (8, 6)]:
        check(prepared, model, b=2, n=n, m=m)
    with pytest.raises(weft.Error, match=r"SpaceToDepth.*cannot be reshaped"):
        prepared.run(inputs_at(model, {"b": 1, "n": 3, "m": 4}))


def test_default_bounds_keep_indices_in_32_bits_and_a_larger_call_gets_a_wider_graph():
    model = parse("float[b, n, m] x", "y = Relu (x)")
    prepared = weft.onnx.prepare(model)
    assert ranges_of(prepared) == {"b": (1, 128), "n": (1, 4096), "m": (1, 2048)}
    for b in (129, 200):
        check(prepared, model, b=b, n=2, m=3)
    assert graph_count(prepared) == 2


def test_a_window_sets_the_least_size():
    model = parse(IMAGE, "c = Conv <strides = [2, 1]> (x, filter) y = Conv (c, filter)")
    assert {name: low for name, (low, _) in ranges_of(weft.onnx.prepare(model)).items()} == {"b": 1, "n": 7, "m": 5}


@pytest.mark.parametrize(
    ("ranges", "message"),
    [
        ({"b": (1, 2)}, r'"x" is \[3, 5, 4\], but "b" needs a size from 1 to 2'),
        ({"n": (6, 6)}, '"n" needs a size from 6 to 6'),
        ({"batch": (1, 2)}, r"no input has the symbolic dim \"batch\"; there are \['b', 'n'\]"),
        ({"b": (2, 1)}, '"b" needs 0 <= min <= max'),
        ({"b": 4}, "pairs of integers"),
    ],
)
def test_stated_ranges_are_checked(ranges, message):
    model = parse(TOKENS, "y = Relu (x)")
    with pytest.raises(weft.Error, match=message) as caught:
        weft.onnx.prepare(model, ranges=ranges).run(inputs_at(model, {"b": 3, "n": 5}))
    assert caught.value.code == "invalid_argument"


def test_a_stated_range_also_bounds_a_dim_that_is_a_sum():
    with pytest.raises(weft.Error, match='"total" needs a size from 1 to 8'):
        weft.onnx.prepare(PAST, ranges={"total": (1, 8)}).run(inputs_at(PAST, {"b": 1, "n": 5, "past": 4, "total": 9}))


def test_the_saved_graph_has_the_ranges_unless_inputs_are_given(tmp_path):
    model = parse(TOKENS, SCORES + CAUSAL["compared"] + ATTEND)
    prepared = weft.onnx.prepare(model)
    for n, is_fixed in [(3, False), (8, False), (5, True)]:
        inputs = inputs_at(model, {"b": 2, "n": n})
        prepared.save(tmp_path, inputs if is_fixed else None)
        graph = weft.load_graph(tmp_path / "graph.json")
        assert [each.name for each in graph.ranges] == ([] if is_fixed else ["b", "n"])
        weights = safetensors.numpy.load_file(tmp_path / "model.safetensors")
        np.testing.assert_array_equal(graph(inputs | weights), prepared.run(inputs)[0], strict=True)


def test_a_graph_that_depends_on_a_size_needs_inputs():
    with pytest.raises(weft.Error, match='size of "n": give example inputs'):
        weft.onnx.prepare(parse("float[n, 3] x", "y = EyeLike (x)")).graph()


@pytest.mark.parametrize(("options", "exact"), [({}, [3, 7]), ({"effort": "tuned"}, [3, 4, 5, 7])])
def test_which_runs_get_an_exact_plan(gpu, options, exact):
    model = parse(TOKENS, "y = MatMul (x, square)")
    prepared = weft.onnx.prepare(model, "CUDA", **options)
    for n in (3, 4, 5):
        check(prepared, model, b=2, n=n)
    prepared.plan(inputs_at(model, {"b": 2, "n": 7}))
    assert gpu.compiled == ["ranged"]
    assert gpu.count_exact(prepared.plan()) == len(exact)
    assert [
        n for n in (3, 4, 5, 7) if gpu.runs_exact(prepared.plan(), *inputs_at(model, {"b": 2, "n": n}).values())
    ] == exact


def test_a_frequent_shape_leaves_the_last_resorts(gpu, monkeypatch):
    monkeypatch.setattr(weft.onnx._model, "FREQUENT_RUNS", 3)
    model = parse("float[b, 4, 32, 32] x, float[2, 4, 3, 3] w", "y = Conv <strides = [8, 8]> (x, w)")
    prepared, counts = weft.onnx.prepare(model, "CUDA"), []
    for b in (1, 2, 2, 3, 3, 2):
        prepared.run(inputs_at(model, {"b": b}))
        counts.append(gpu.count_exact(prepared.plan()))
    assert counts == [1] * 5 + [2]


@pytest.mark.gpu
def test_a_candidate_is_forced_on_a_model_with_symbolic_dims():
    model = parse(TOKENS, "y = MatMul (x, square)")
    inputs = inputs_at(model, {"b": 2, "n": 7})
    rival = weft.onnx.prepare(model, "CUDA").plan(inputs).steps[0].candidates[-1]
    prepared = weft.onnx.prepare(model, "CUDA", forced=[rival])
    check(prepared, model, b=2, n=7)
    assert prepared.plan(inputs).steps[0].variant == rival.variant


@pytest.mark.parametrize("gpu", ["mock"], indirect=True)
def test_further_graphs_share_the_weights(gpu):
    model = parse(TOKENS, "z = Squeeze (x) y = MatMul (z, square)")
    prepared = weft.onnx.prepare(model, "CUDA")
    for b in (2, 1):
        check(prepared, model, b=b, n=3)
    assert (gpu.compiled, gpu.count_copies()) == (["ranged", "ranged"], 1)
