"""Every lowered op on PyTorch's own samples: a few of each, or with --all-samples all of them, in more types."""

import functools
import random

import pytest

torch = pytest.importorskip("torch")
pytest.importorskip("expecttest")

from torch.testing._internal.common_methods_invocations import op_db  # noqa: E402
from torch.utils._pytree import tree_flatten, tree_leaves, tree_map_only, tree_unflatten  # noqa: E402

from weft.torch import _lowering, explain  # noqa: E402
from weft.torch._ops import CONVERTERS  # noqa: E402

OPS = """
    T abs acos acosh add addmm addmv all amax amin any arange argmax argmin as_strided asin asinh atan atan2 atanh
    baddbmm bitwise_and bitwise_not bitwise_or bitwise_xor bmm cat ceil clamp clamp_max clamp_min clone constant_pad_nd
    cos cosh cumprod cumsum diagonal div.floor_rounding div.no_rounding_mode div.trunc_rounding dot double einsum eq erf
    exp exp2 expand expm1 fill flip floor floor_divide fmod full full_like gather ge gt histc index_copy index_put
    index_select isinf isnan le log log10 log1p log2 log_softmax logical_and logical_not logical_or logical_xor long lt
    masked_fill matmul max.binary max.reduction_no_dim max.reduction_with_dim mean min.binary min.reduction_no_dim
    min.reduction_with_dim mm mul mv ne neg new_full new_ones new_zeros ones ones_like permute pow prod reciprocal
    remainder repeat reshape roll round rsqrt rsub scalar_tensor scatter scatter_add select select_scatter sigmoid sign
    sin sinh slice slice_scatter softmax sort split split_with_sizes sqrt squeeze squeeze.multiple stack std std_mean
    sub sum t tan tanh topk transpose tril trunc unbind unfold unsafe_split unsqueeze var var_mean view where zero_
    zeros zeros_like __getitem__ torch.ops.aten._safe_softmax.default
    bucketize index_add eye fmax fmin grid_sampler_2d masked_scatter searchsorted _upsample_bilinear2d_aa
"""
FUNCTIONAL = """
    adaptive_avg_pool2d adaptive_avg_pool3d avg_pool1d avg_pool2d avg_pool3d batch_norm conv1d conv2d conv3d
    conv_transpose1d conv_transpose2d conv_transpose3d elu embedding gelu group_norm hardsigmoid hardswish hardtanh
    instance_norm interpolate.bicubic interpolate.bilinear interpolate.linear interpolate.nearest interpolate.trilinear
    layer_norm leaky_relu linear max_pool1d max_pool2d max_pool3d normalize pad.constant pad.reflect pad.replicate
    pad.replicate_negative pixel_shuffle relu rms_norm scaled_dot_product_attention selu silu softplus
    adaptive_max_pool2d adaptive_max_pool3d interpolate.nearest-exact
"""
NAMES = [*OPS.split(), *(f"nn.functional.{name}" for name in FUNCTIONAL.split())]
INFOS = {each.full_name: each for each in op_db}

FEW, MOST = 3, 60  # samples of an op in one type
TOLERANCES = {torch.float32: 2e-4, torch.bfloat16: 4e-2, torch.int64: 0, torch.bool: 0}

# The limits that docs/pytorch.md lists.
REASONS = (
    "it works on the bits of integers",
    "it is a power of integers",
    "it is indexed by a mask",
    "it has a tensor on cpu",
    "it reads memory in another layout",
    "it sorts an axis",
    "it has no bounds",
    "must have a float type",
    "its output padding",
    "Weft does not give its result",
    "it has the type torch.uint8",
    "it has the type torch.complex",
)


def pytest_generate_tests(metafunc):
    if "dtype" in metafunc.fixturenames:
        is_all = metafunc.config.getoption("--all-samples", False)
        cases = []
        for name in NAMES:
            supported = [each for each in TOLERANCES if each in INFOS[name].supported_dtypes("cpu")]
            supported = supported if is_all else supported[-1:] if name.startswith("bitwise") else supported[:1]
            cases += [pytest.param(name, each, id=f"{name}-{str(each)[6:]}") for each in supported]
        metafunc.parametrize(("name", "dtype"), cases)


def is_deterministic(name, sample):
    """Whether PyTorch promises one result, with no effect on the operands."""
    options = sample.kwargs
    if name.endswith("attention"):
        return not options.get("dropout_p")
    if name in ("sort", "topk"):
        return sample.input.unique().numel() == sample.input.numel() and False not in sample.args[3:]
    if name == "searchsorted":
        return isinstance(sample.args[0], torch.Tensor)
    if name.endswith("instance_norm"):
        return options.get("running_mean") is None
    return not options.get("training") and not options.get("max_norm") and not options.get("inplace")


def samples_of(name, dtype, device, count):
    samples = [each for each in INFOS[name].sample_inputs(device, dtype) if is_deterministic(name, each)]
    if "max_pool" in name:
        for each in samples:
            each.kwargs["return_indices"] = False
            each.args = each.args[:1] if "adaptive" in name else each.args
    random.Random(0).shuffle(samples)
    samples.sort(
        key=lambda each: any(isinstance(it, torch.Tensor) and it.numel() <= 1 for it in tree_leaves(each.input))
    )
    return samples[:count]


def as_one_function(name, samples):
    """A function of all the samples' tensors, which is one graph, and those tensors."""
    leaves, structure = tree_flatten([(each.input, each.args, each.kwargs) for each in samples])
    places = [place for place, each in enumerate(leaves) if isinstance(each, torch.Tensor)]

    @torch.compiler.allow_in_graph
    def run(*tensors):
        given = dict(zip(places, tensors, strict=True))
        calls = tree_unflatten([given.get(place, each) for place, each in enumerate(leaves)], structure)
        return tuple(tree_leaves([INFOS[name].op(first, *rest, **options) for first, rest, options in calls]))

    return lambda *tensors: run(*tensors), [leaves[place].detach() for place in places]


@pytest.fixture(scope="module")
def converted():
    """The converters that have been called."""
    called, find = set(), _lowering.converter_of

    def record(op):
        called.add(find(op))
        return find(op)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_lowering, "converter_of", record)
        yield called


def test_samples(compiled, device, converted, request, name, dtype):
    if dtype not in INFOS[name].supported_dtypes(device):
        pytest.skip("PyTorch lacks this type on this device")
    samples = samples_of(name, dtype, device, MOST if request.config.getoption("--all-samples", False) else FEW)
    assert samples
    function, tensors = as_one_function(name, samples)
    run = compiled(function, fullgraph=True, dynamic=False)
    found, expected = run(*tensors), function(*tensors)
    if dtype == torch.bfloat16:
        widened = tree_map_only(torch.Tensor, lambda it: it.double() if it.dtype == dtype else it, tensors)
        exact = function(*widened)
    else:
        exact = expected
    close = functools.partial(torch.isclose, rtol=TOLERANCES[dtype] or 2e-4, atol=TOLERANCES[dtype], equal_nan=True)
    for place, (ours, theirs, best) in enumerate(zip(found, expected, exact, strict=True)):
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
        is_right = (
            close(ours, theirs) | close(ours, best.to(ours.dtype)) if ours.is_floating_point() else ours == theirs
        )
        assert is_right.all(), f"result {place}: {ours[~is_right][:5]}, and not {theirs[~is_right][:5]}"
    left = explain(run, *tensors).left
    assert [
        it for it in left if not any(map(it.reason.__contains__, REASONS)) and it.op != "aten.nonzero.default"
    ] == []
    converted.add(name)


def test_the_samples_reach_every_converter(converted):
    if not converted >= set(NAMES):
        pytest.skip("this process has not passed all the samples")
    missed = {each.__name__ for each in CONVERTERS.values() if each not in converted}
    assert missed <= {
        "checked_by_tracing",
        "copy",
        "grouped_product",
        "iota",
        "encoder_layer",
        "fold",
        "recurrent",
    }  # no sample calls for them; the other files do
