"""ONNX's own backend tests, from the `onnx` package and at its tolerances, on the reference and on the GPU.

A case is skipped only if the importer refuses it, for a reason that docs/onnx.md lists.
"""

import re
import unittest
import warnings
from pathlib import Path

import numpy as np
import onnx
import onnx.backend.test
import pytest
import weft.onnx
from onnx.backend.test.loader import load_model_tests

DOCS = (Path(__file__).parents[3] / "docs" / "onnx.md").read_text()


def listed_under(heading):
    """What is in backticks in that section of the docs."""
    return set(re.findall(r"`([^`]+)`", DOCS.split(f"### {heading}\n")[1].split("\n#")[0]))


def is_documented(reason):
    kind, _, name = reason.partition(" ")
    if kind in ("op", "type"):
        return name in listed_under("Ops") | listed_under("Types") or name.startswith("ai.onnx.")
    return reason in listed_under("Modes")


def has_f16_attention(model):
    is_f16 = any(each.type.tensor_type.elem_type == onnx.TensorProto.FLOAT16 for each in model.graph.input)
    return is_f16 and any(node.op_type == "Attention" for node in model.graph.node)


class SuiteBackend(weft.onnx.Backend):
    @classmethod
    def prepare(cls, model, device="CPU", **options):
        if has_f16_attention(model):
            # The suite allows one step of f16. Flash kernels round the probabilities, and so can be off by two.
            options["excluded_engines"] = ["cudnn"]
        return RefusalsSkip(lambda: weft.onnx.prepare(model, device, **options))

    @classmethod
    def is_compatible(cls, model, device="CPU", **options):
        return True  # The runner would skip without the reason.


class RefusalsSkip:
    def __init__(self, prepare):
        self._prepare = prepare

    def run(self, inputs):
        try:
            return self._prepare().run(inputs)
        except weft.onnx.UnsupportedError as error:
            assert all(map(is_documented, error.reasons)), f"the docs do not say that {error}"
            raise unittest.SkipTest(str(error)) from None


with warnings.catch_warnings():
    warnings.simplefilter("ignore")  # The cases divide by zero on purpose as they are made.
    SUITES = onnx.backend.test.BackendTest(SuiteBackend, __name__).test_cases
    NODE_CASES = load_model_tests(kind="node")
del SUITES["OnnxBackendRealModelTest"]  # It writes to the home folder, and may download.
for suite_name in SUITES:
    for test_name, test in vars(SUITES[suite_name]).items():
        if test_name.endswith("_cuda"):
            pytest.mark.gpu(test)
globals().update(SUITES)
del test


def arrays(items):
    return [onnx.numpy_helper.to_array(each) if isinstance(each, onnx.TensorProto) else each for each in items]


def is_imported(case):
    try:
        weft.onnx.prepare(case.model).graph(arrays(case.data_sets[0][0]))
    except weft.onnx.UnsupportedError:
        return False
    return True


def test_as_many_node_cases_run_as_the_docs_say():
    passed, total, version = re.search(r"([\d,]+) of the ([\d,]+) node cases of onnx ([\d.]*\d)", DOCS).groups()
    if onnx.__version__ != version:
        pytest.skip(f"the count is that of onnx {version}")
    assert (f"{sum(map(is_imported, NODE_CASES)):,}", f"{len(NODE_CASES):,}") == (passed, total)


def test_the_docs_list_the_ops_that_are_left_out():
    standard = {schema.name for schema in onnx.defs.get_all_schemas() if schema.domain == ""}
    assert listed_under("Ops") == standard - weft.onnx.supported_ops()


@pytest.mark.gpu
@pytest.mark.parametrize("case", [each for each in NODE_CASES if has_f16_attention(each.model)], ids=lambda c: c.name)
def test_f16_attention_on_the_fastest_kernels_is_within_two_steps(case):
    inputs, expected = map(arrays, case.data_sets[0])
    for actual, wanted in zip(weft.onnx.run_model(case.model, inputs, "CUDA"), expected, strict=True):
        np.testing.assert_allclose(actual, wanted, rtol=2 * case.rtol, atol=case.atol, strict=True)
