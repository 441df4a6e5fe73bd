"""ONNX's own backend tests, from the `onnx` package and at its tolerances, on the reference and on the GPU.

The importer has no say in what is skipped. A case is skipped only if it has an op, a type or a mode that docs/onnx.md
lists as left out, and any other refusal is a failure.
"""

import functools
import json
import re
import warnings
from collections import Counter
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import onnx.backend.test
import pytest
from onnx.backend.test.loader import load_model_tests

import weft.onnx

DOCS = (Path(__file__).parents[3] / "docs" / "onnx.md").read_text()

# These expect the mask that NumPy's generator draws.
RANDOM_DROPOUT = re.compile(r"test_training_dropout(_default)?(_mask)?")

# It expects an average to count the positions that `ceil_mode` adds, which ONNX Runtime and PyTorch do not.
DISPUTED = "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"

# Before onnx 1.24 the disputed case expected Weft's result, and these did not, nor ONNX Runtime's.
IS_REVISED = tuple(map(int, onnx.__version__.split(".")[:2])) >= (1, 24)
REVISED = re.compile(r"test_(maxunpool_export_with_output_shape|resize_downsample_scales_(cubic|linear)_align_corners)")

# These expect rounding errors of NumPy's transform in f32, of 2e-7, where the exact result is 0.
NOISY = ("test_dft_inverse", "test_dft_inverse_opset19")

# These convert floats that are out of range, which is undefined. What they expect depends on the version of ml_dtypes.
OUT_OF_RANGE = re.compile(r"test_cast(like)?_FLOAT(16)?_to_U?INT[24](_expanded)?")
with np.errstate(invalid="ignore"):
    WRAPS = np.float32([9]).astype(ml_dtypes.int4)[0] == -7


def section(heading):
    return DOCS.split(f"# {heading}\n")[1].split("\n#")[0]


OPS_LEFT_OUT, TYPES_LEFT_OUT = (set(re.findall(r"`(\w+)`", section(heading))) for heading in ("Ops", "Types"))


def nodes_in(graph):
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            yield from nodes_in(attribute.g) if attribute.HasField("g") else ()


def model_of(case):
    return case.model or onnx.load(Path(case.model_dir, "model.onnx"))


def left_out_in(case):
    graph = model_of(case).graph
    types = [port.type for port in (*graph.input, *graph.output)]
    found = {onnx.TensorProto.DataType.Name(each.tensor_type.elem_type) for each in types} & TYPES_LEFT_OUT
    found |= {each.WhichOneof("value") for each in types} - {"tensor_type"}
    for node in nodes_in(graph):
        if node.op_type in OPS_LEFT_OUT or (node.domain and node.op_type != "FlexAttention"):
            found.add(node.op_type)
    return sorted(found | ({"a random mask"} if RANDOM_DROPOUT.fullmatch(case.name) else set()))


def arrays(items):
    return [onnx.numpy_helper.to_array(each) if isinstance(each, onnx.TensorProto) else each for each in items]


def has_f16_attention(model):
    """As one op, or as the function that defines it."""
    is_f16 = any(each.type.tensor_type.elem_type == onnx.TensorProto.FLOAT16 for each in model.graph.input)
    ops = {node.op_type for node in model.graph.node}
    return is_f16 and ("Attention" in ops or {"MatMul", "Softmax"} <= ops)


def only_graph(model, inputs):
    """None for a model that runs as several."""
    try:
        return model.graph(inputs)
    except weft.Error as error:
        if "several graphs" not in str(error):
            raise
        return None


def work_of(graph):
    """What a run does with the inputs."""
    if graph is None:
        return "Computed"
    nodes = json.loads(graph.to_json())["nodes"]
    types, work = {tensor.name: tensor.data_type for tensor in graph.inputs}, "Folded"  # of all that the inputs reach
    for node in (each for each in nodes if "operands" in each):
        operands = node["operands"].values() if isinstance(node["operands"], dict) else node["operands"]
        if read := {types[each] for each in operands if isinstance(each, str) and each in types}:
            written = {each["name"]: each["type"] for each in node["results"].values()}
            if node["op"] not in ("identity", "reshape") or read != set(written.values()):
                return "Computed"
            types, work = types | written, "Copied"
    return work


WORK_DONE = {}  # by the name of a case's graph, so that counting the cases imports none again


class Explained:
    """Prints the graph and the plan of a run on the GPU, which pytest shows if the case fails."""

    def __init__(self, model, device, name=None):
        self._model, self._device, self._name = model, device, name

    def run(self, inputs):
        outputs, graph = self._model.run(inputs), only_graph(self._model, inputs)
        WORK_DONE[self._name] = work_of(graph)
        if graph is not None and self._device == "CUDA":
            print(graph, self._model.plan(inputs), sep="\n")
        return outputs


class WithTiledAttention:
    """The suite allows one step of f16. Flash kernels round the probabilities, and so can be off by two."""

    def __init__(self, model):
        # A quick plan would list only the first of an engine's kernels.
        options = {"excluded_engines": ["cudnn"], "effort": "tuned", "time_budget": 0}
        self._prepare = functools.partial(weft.onnx.prepare, model, "CUDA", **options)

    def run(self, inputs):
        candidates = (each for step in self._prepare().plan(inputs).steps for each in step.candidates)
        forced = [each for each in candidates if each.variant.startswith("tiled attention")]
        return Explained(self._prepare(forced=forced), "CUDA").run(inputs)


class SuiteBackend(weft.onnx.Backend):
    @classmethod
    def prepare(cls, model, device="CPU", atol=None, **options):  # The runner passes on a case's tolerance.
        if device == "CUDA" and has_f16_attention(model):
            return WithTiledAttention(model)
        return Explained(super().prepare(model, device, **options), device, model.graph.name)

    @classmethod
    def is_compatible(cls, model, device="CPU", **options):
        return True  # The runner would skip the case otherwise.


with warnings.catch_warnings():
    warnings.simplefilter("ignore")  # The cases divide by zero on purpose as they are made.
    SUITES = onnx.backend.test.BackendTest(SuiteBackend, __name__, {name: {"atol": 3e-7} for name in NOISY}).test_cases
del SUITES["OnnxBackendRealModelTest"]  # It writes to the home folder, and may download.

NODE_CASES = load_model_tests(kind="node")
MODEL_CASES = load_model_tests(kind="simple")
LEFT_OUT = {case.name: found for case in (*NODE_CASES, *MODEL_CASES) if (found := left_out_in(case))}


def mark(suite):
    for name, test in vars(suite).items():
        case, _, device = name.rpartition("_")
        if device == "cuda":
            pytest.mark.gpu(test)
        if case in LEFT_OUT:
            pytest.mark.skip(reason="Weft leaves out an op, a type or a mode of it")(test)
        if case == DISPUTED if IS_REVISED else REVISED.fullmatch(case):
            pytest.mark.xfail(reason="Weft gives ONNX Runtime's result", raises=AssertionError, strict=True)(test)
        if OUT_OF_RANGE.fullmatch(case) and not WRAPS:
            pytest.mark.skip(reason="It expects another result where ONNX defines none")(test)
        if device == "cpu" and re.fullmatch(r"test_logsoftmax_small_log_probability_float64.*_expanded(_ver18)?", case):
            reason = "The reference takes plain ops as they are written, and their sum rounds to 1"
            pytest.mark.xfail(reason=reason, raises=AssertionError, strict=True)(test)
    return suite


globals().update({name: mark(suite) for name, suite in SUITES.items()})


def test_the_docs_list_the_ops_and_types_that_are_left_out():
    standard = {schema.name for schema in onnx.defs.get_all_schemas() if schema.domain == ""}
    assert standard - weft.onnx.supported_ops() == OPS_LEFT_OUT
    kept = set(onnx.TensorProto.DataType.keys()) - TYPES_LEFT_OUT - {"UNDEFINED"}
    for name in kept:
        port = onnx.helper.make_tensor_value_info("x", onnx.TensorProto.DataType.Value(name), [1])
        assert weft.onnx.is_compatible(onnx.helper.make_model(onnx.helper.make_graph([], name, [port], [port]))), name


def test_every_skipped_node_case_is_refused():
    for case in NODE_CASES:
        if case.name in LEFT_OUT:
            with pytest.raises(weft.onnx.UnsupportedError):
                weft.onnx.run_model(case.model, arrays(case.data_sets[0][0]))


@pytest.mark.parametrize("device", ["CPU", pytest.param("CUDA", marks=pytest.mark.gpu)])
def test_the_disputed_case_averages_only_the_image(device):
    (case,) = (each for each in NODE_CASES if each.name == DISPUTED)
    (x,) = arrays(case.data_sets[0][0])
    expected = np.empty((1, 1, 9, 9, 9), np.float32)
    for place in np.ndindex(9, 9, 9):  # 5 taps, with a stride of 3 and a dilation of 2
        expected[0, 0][place] = x[0, 0][tuple(slice(3 * each, 3 * each + 9, 2) for each in place)].mean()
    np.testing.assert_allclose(weft.onnx.run_model(case.model, [x], device)[0], expected, atol=1e-6, strict=True)


def test_the_docs_count_the_node_cases():
    text = section("ONNX's test suite")
    if (version := re.search(r"onnx ([\d.]*\d)", text)[1]) != onnx.__version__:
        pytest.skip(f"the counts are those of onnx {version}")
    every, plain = Counter(), Counter()
    for case in NODE_CASES:
        inputs = arrays(case.data_sets[0][0])
        kind = "Skipped" if case.name in LEFT_OUT else WORK_DONE.get(case.name)
        kind = kind or work_of(only_graph(weft.onnx.prepare(case.model), inputs))
        kind = "Disputed" if case.name == DISPUTED else kind
        every[kind] += 1
        plain[kind] += "_expanded" not in case.name
    rows = re.findall(r"^\| (\w+) \|.*\| ([\d,]+) \| ([\d,]+) \|$", text, re.MULTILINE)
    assert sorted(rows) == sorted((kind, f"{every[kind]:,}", f"{plain[kind]:,}") for kind in every)
    assert plain["Computed"] >= 700


@pytest.mark.gpu
@pytest.mark.parametrize("case", [each for each in NODE_CASES if has_f16_attention(each.model)], ids=lambda c: c.name)
def test_f16_attention_on_the_fastest_kernels_is_within_two_steps(case):
    inputs, expected = map(arrays, case.data_sets[0])
    results = Explained(weft.onnx.prepare(case.model, "CUDA"), "CUDA").run(inputs)
    for actual, wanted in zip(results, expected, strict=True):
        np.testing.assert_allclose(actual, wanted, rtol=2 * case.rtol, atol=case.atol, strict=True)
