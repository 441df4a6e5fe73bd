"""The package has every op, option and mode of the C++ headers, and cuDNN's order of arguments."""

import dataclasses
import inspect
import re
from pathlib import Path

import pytest

import weft

ROOT = Path(__file__).parents[2]
HEADERS = "\n".join(header.read_text() for header in sorted((ROOT / "include/weft").rglob("*.hpp")))


def find_all(pattern, text=HEADERS):
    return re.findall(pattern, text, re.MULTILINE | re.DOTALL)


def fields_of(struct):
    struct = dict(find_all(r"using (\w+Options) = (\w+);")).get(struct, struct)
    (body,) = find_all(rf"^struct {struct} \{{(.*?)^\}};")
    fields = set(re.findall(r"^  [^/\s].* (\w+) = .*;", body, re.MULTILINE))
    assert fields
    return fields


def values_of(enum):
    (body,) = find_all(rf"^enum class {enum}\b[^{{]*\{{(.*?)\}};")
    return re.findall(r"\w+", re.sub(r"//.*", "", body))


def parameters_of(function):
    return [name for name in inspect.signature(function).parameters if name != "self"]


def cpp_ops():
    """Each public method of `Graph` that adds an op, with the name of its options."""
    for family in find_all(r"^class (?!Range)\w+Ops \{.*?(?:^ private:|^\};)"):
        aliases = dict(find_all(r"using (\w+) = (\w+);", family))
        for name, rest in find_all(r"^  \w+ (\w+)\((.*?)(?:SourceLocation|Where where)", family):
            (options,) = re.findall(r"(\w*Options)& options", rest)
            yield name, aliases.get(options, options)


def test_every_op_and_its_options():
    ops = list(cpp_ops())
    assert len(ops) > 75
    for name, struct in ops:
        method, options = getattr(weft.Graph, name), fields_of(struct)
        missing = {"use_causal_mask" if option == "causal" else option for option in options}
        missing -= set(parameters_of(method))
        # C++ shares these among ops that have no use for them.
        unused = {"alpha", "axis"} if "alpha" in options and name != "pointwise" else set()
        assert missing <= unused | ({"count_padding"} if name.startswith("max_pool") else set()), name
        assert method.__doc__, name


def test_the_options_of_graphs_tensors_and_plans():
    assert fields_of("GraphOptions") <= set(parameters_of(weft.Graph))
    assert fields_of("TensorOptions") <= set(parameters_of(weft.Graph.tensor))
    assert fields_of("CompileOptions") == weft.CompileOptions.__annotations__.keys() - {"device"}
    assert fields_of("CudnnOptions") == {field.name for field in dataclasses.fields(weft.CudnnOptions)}


@pytest.mark.parametrize(
    ("enum", "members"),
    [
        ("PointwiseMode", weft.pointwise_mode),
        ("ReductionMode", weft.reduction_mode),
        ("DiagonalAlignment", weft.diagonal_alignment),
        ("DataType", ["boolean" if member == "bool" else member for member in weft.data_type]),
    ],
)
def test_the_enums(enum, members):
    assert values_of(enum) == list(members)


@pytest.mark.parametrize(
    ("enum", "call"),
    [
        ("BlockFormat", lambda g, x: g.block_quantize(x, "?")),
        ("ExpertActivation", lambda g, x: g.mixture_of_experts(x, x, x, x, activation="?")),
        ("Layout", lambda g, x: g.tensor(dim=[1], layout="?")),
        ("PadMode", lambda g, x: g.pad(x, [1], [1], mode="?")),
        ("RecurrentDirection", lambda g, x: g.rnn(x, [], direction="?")),
        ("ReductionMode", lambda g, x: g.reduce(x, "?")),
        ("ResizeCoordinates", lambda g, x: g.resize(x, [1], coordinates="?")),
        ("ResizeMode", lambda g, x: g.resize(x, [1], mode="?")),
        ("ResizeRounding", lambda g, x: g.resize(x, [1], rounding="?")),
        ("RnnActivation", lambda g, x: g.rnn(x, [], activation="?")),
    ],
)
def test_the_options_that_are_strings(enum, call):
    graph = weft.Graph()
    with pytest.raises(weft.Error, match=f"one of {', '.join(values_of(enum))}, not"):
        call(graph, graph.tensor("x", [1, 1, 1]))


@pytest.mark.parametrize(
    "spelling",
    [
        "add(a, b)",
        "batchnorm(input, scale, bias, running_mean, running_var, epsilon, momentum)",
        "batchnorm_inference(input, scale, bias, mean, inv_variance)",
        "bias(input, bias)",
        "conv_dgrad(loss, weight, padding, stride, dilation)",
        "conv_fprop(image, weight, padding, stride, dilation)",
        "conv_wgrad(image, loss, padding, stride, dilation)",
        "layernorm(input, scale, bias, epsilon)",
        "matmul(A, B)",
        "mul(a, b)",
        "pointwise(input, descriptor)",
        "relu(input)",
        "rmsnorm(input, scale, epsilon)",
        "scale(input, scale)",
        "sdpa(q, k, v, attn_scale, is_inference, use_causal_mask, generate_stats)",
        "sdpa_backward(q, k, v, o, dO, stats, attn_scale)",
    ],
)
def test_cudnns_spellings(spelling):
    name, *names = re.findall(r"\w+", spelling)
    signature = inspect.signature(getattr(weft.Graph(), name))
    expected = {key: key for key in (*names, "name", "compute_data_type")}
    assert signature.bind(*names, name="name", compute_data_type="compute_data_type").arguments == expected
    assert signature.bind(**expected).arguments == expected
