"""weft.cudnn names ports and settings for the C++ layer, whose meanings test/frontend checks."""

import re
from pathlib import Path

import numpy as np
import pytest

cudnn = pytest.importorskip("weft.cudnn", reason="it needs a build with CUDA", exc_type=ImportError)

API = Path(__file__).parents[2] / "include/weft/frontend/api/cudnn_frontend"
FLOAT, TRAINING = cudnn.data_type.FLOAT, cudnn.norm_forward_phase.TRAINING


def enums_in(header):
    text = re.sub("//.*", "", (API / header).read_text())
    return {name: re.findall(r"\w+", body) for name, body in re.findall(r"enum class (\w+) \{([^}]*)\}", text)}


class Trial:
    """Runs a graph on the reference through `to_weft`, or on the GPU."""

    def __init__(self, torch, device):
        self.torch, self.device = torch, device
        self.g = cudnn.pygraph(io_data_type=torch.float32, intermediate_data_type=FLOAT, compute_data_type=FLOAT)
        self.arrays = {}

    def input(self, array):
        tensor = self.g.tensor(array.shape, array.stride(), array.dtype)
        self.arrays[tensor] = array.to(self.device)
        return tensor

    def results(self, *outputs):
        for output in outputs:
            output.set_output(True)
        if self.device == "cpu":
            graph = self.g.to_weft()
            arrays = {self.g.weft_name(tensor): array for tensor, array in self.arrays.items()}
            returned = graph(*(arrays[tensor.name] for tensor in graph.inputs))
            found = dict(
                zip((it.name for it in graph.outputs), returned if len(outputs) > 1 else [returned], strict=True)
            )
            return [found[self.g.weft_name(output)] for output in outputs]
        self.g.build()
        made = [self.torch.empty_strided(it.get_dim(), it.get_stride(), device="cuda") for it in outputs]
        workspace = self.torch.empty(self.g.get_workspace_size(), dtype=self.torch.uint8, device="cuda")
        self.g.execute(self.arrays | dict(zip(outputs, made, strict=True)), workspace)
        return [array.cpu() for array in made]


@pytest.fixture
def trial(torch, device):
    torch.manual_seed(0)
    return Trial(torch, device)


def test_the_enums_have_the_numbers_of_the_headers():
    from weft.cudnn import _enums, _errors

    lists = [*enums_in("enums.h").values(), *enums_in("tensor.h").values()]
    for kind in vars(_enums).values():
        if getattr(kind, "__module__", "") == _enums.__name__:
            assert [kind(number).name for number in range(len(kind))] in lists
    codes = enums_in("error.h")["error_code_t"]
    assert {codes[code] for code in _errors._NOT_SUPPORTED} == {
        "GRAPH_NOT_SUPPORTED",
        "GRAPH_EXECUTION_PLAN_CREATION_FAILED",
        "HEURISTIC_QUERY_FAILED",
        "UNSUPPORTED_GRAPH_FORMAT",
    }
    assert {codes[code] for code in _errors._BAD_ARGUMENT} == {
        "ATTRIBUTE_NOT_SET",
        "SHAPE_DEDUCTION_FAILED",
        "INVALID_TENSOR_NAME",
        "INVALID_VARIANT_PACK",
    }


def test_a_convolution_and_a_norm(trial, torch):
    g, x, w, b = trial.g, torch.randn(2, 8, 6, 6), torch.randn(16, 8, 3, 3) / 8, torch.randn(1, 16, 1, 1)
    sums = g.conv_fprop(image=trial.input(x), weight=trial.input(w), padding=[1, 1], stride=[2, 2], dilation=[1, 1])
    y = g.relu(g.bias(input=sums, bias=trial.input(b)), negative_slope=0.25, upper_clip=1)
    normalized, mean, _ = g.layernorm(TRAINING, y, trial.input(b), trial.input(b), g.tensor_scalar(0.5))
    expected = torch.nn.functional.leaky_relu(torch.conv2d(x, w, b.flatten(), 2, 1), 0.25).clamp(max=1)
    centered = expected - expected.mean(1, keepdim=True)
    wanted = [
        centered * (centered.square().mean(1, keepdim=True) + 0.5).rsqrt() * b + b,
        expected.mean(1, keepdim=True),
    ]
    torch.testing.assert_close(trial.results(normalized, mean), wanted, atol=5e-3, rtol=0)


def test_attention_in_both_directions(trial, torch):
    arrays = torch.randn(4, 1, 2, 24, 16).half().unbind()
    g, (q, k, v, d_o) = trial.g, map(trial.input, arrays)
    half = g.tensor_scalar(0.5)
    options = {
        "attn_scale": 0.25,
        "use_causal_mask": True,
        "sliding_window_length": 5,
        "score_mod": lambda graph, score: graph.mul(a=score, b=half),
    }
    o, stats = g.sdpa(q, k, v, generate_stats=True, **options)
    gradients = g.sdpa_backward(q, k, v, o, d_o, stats, **options)
    leaves = [array.float().requires_grad_() for array in arrays[:3]]
    expected = torch.nn.functional.scaled_dot_product_attention(
        *leaves, torch.ones(24, 24).tril().triu(-4).bool(), scale=0.125
    )
    wanted = [expected.detach(), *torch.autograd.grad(expected, leaves, arrays[3].float())]
    torch.testing.assert_close(trial.results(o, *gradients), wanted, atol=5e-3, rtol=0)


def test_each_op_names_its_ports_as_the_layer_does():
    g = cudnn.pygraph(io_data_type=FLOAT, intermediate_data_type=FLOAT)

    def new(*dims, element=np.float32):
        return g.tensor_like(np.empty(dims, element)).set_is_pass_by_value(False)

    x, c, one, rows, w = new(2, 4, 8, 32), new(1, 4, 1, 1), new(1, 1, 1, 1), new(1, 6, 8), new(4, 4, 1, 1)
    starts, stats, scales, window = (
        new(2, 1, 1, element=np.int32),
        new(2, 4, 8, 1),
        new(2, 4, 8, 1),
        ([0, 0], [1, 1], [1, 1]),
    )
    g.conv_dgrad(x, w, *window, cudnn.convolution_mode.CONVOLUTION, FLOAT, "dgrad").set_dim(x.get_dim())
    g.conv_wgrad(x, x, [0, 0], *window).set_dim(w.get_dim())
    g.moe_grouped_matmul(rows, g.moe_grouped_matmul_bwd(rows, rows, starts), starts)
    g.reduction(g.matmul(x, g.transpose(x, [0, 1, 3, 2])), cudnn.reduction_mode.AMAX).set_dim([1, 1, 1, 1])
    g.reshape(g.concatenate([x, g.slice(x, [slice(1), slice(None), slice(None), slice(None)])], 0)).set_dim([12, 256])
    codes, factors = g.block_scale_quantize(x, 32, axis=3)
    g.block_scale_dequantize(codes.set_data_type(cudnn.data_type.FP8_E4M3), factors, [32])
    g.instancenorm_backward(x, x, c, *g.instancenorm(TRAINING, x, c, c, one)[1:])
    g.adalayernorm_backward(x, x, c, *g.adalayernorm(TRAINING, x, c, c, one)[1:])
    gradients = g.rmsnorm_backward(x, x, c, g.rmsnorm(TRAINING, x, c, epsilon=one)[1], has_dbias=True, name="rms")
    assert [it.get_name() for it in gradients] == ["rms::DX", "rms::Dscale", "rms::Dbias"]
    g.batchnorm_backward(x, x, c, *g.batchnorm(x, c, c, c, c, one, one)[1:3])
    g.batchnorm_inference(x, *g.genstats(x), c, c)
    g.swish_backward(
        g.leaky_relu_backward(x, g.swish(x, 2), 0.5), g.binary_select(x, g.gen_index(x, 1), g.cmp_gt(x, c))
    )
    g.sdpa_fp8(x, x, x, *[one] * 6, generate_stats=False, dropout=(0.5, *[new(1, element=np.int64)] * 2))
    g.sdpa_fp8_backward(x, x, x, x, x, stats, *[one] * 12, use_deterministic_algorithm=True)
    g.sdpa_mxfp8(x, x, x, scales, scales, new(2, 4, 1, 32), generate_stats=True)
    dq = g.sdpa_mxfp8_backward(*[x] * 9, stats, *[scales] * 7)[0].set_output(True)
    g.validate()
    assert (dq.get_dim(), dq.get_data_type()) == ([2, 4, 8, 32], FLOAT)
    assert g.query_tensor_attributes_of_uid(dq.get_uid()).get_stride() == x.get_stride()


def test_errors_are_the_frontends_exceptions():
    g = cudnn.pygraph(io_data_type=cudnn.data_type.HALF)
    q = g.tensor([1, 1, 8, 8], [], name="q")
    g.sdpa(q, q, q, is_inference=True, unfuse_fma=True)[0].set_output(True)
    with pytest.raises(ValueError, match='"q" needs a stride'):
        g.validate()
    q.set_stride([64, 64, 8, 1])
    with pytest.raises(cudnn.cudnnGraphNotSupportedError, match="cannot honour unfuse_fma"):
        g.validate()
    with pytest.raises(TypeError, match="takes a, b"):
        g.add(q, other=q)
    with pytest.raises(TypeError, match="each only once"):
        g.conv_fprop(q, q, [1, 1], padding=[0, 0])
    for options in ({"use_causal_mask": True, "right_bound": 2}, {"sliding_window": 3, "diagonal_band_left_bound": 4}):
        with pytest.raises(RuntimeError, match="_bound two values"):
            g.sdpa(q, q, q, is_inference=True, **options)


def test_pytorchs_types(torch):
    for element in (torch.bfloat16, torch.bool, torch.float8_e4m3fn, torch.float8_e8m0fnu):
        made = cudnn.pygraph().tensor_like(torch.empty(2, 4, dtype=element).T)
        assert made.get_stride() == [1, 4]
        assert made.get_data_type() == cudnn.datatypes._torch_to_cudnn_data_type(element)
        assert cudnn.datatypes._cudnn_to_torch_data_type(made.get_data_type()) == element
    assert cudnn.datatypes._torch_to_cudnn_data_type(torch.int16) is None


@pytest.mark.gpu
@pytest.mark.parametrize("packs", [False, True])
def test_a_booleans_array_says_whether_it_has_bits_or_bytes(torch, packs):
    x, mask = torch.randn(4, 64, device="cuda"), torch.randn(4, 64, device="cuda") > 0
    g = cudnn.pygraph(intermediate_data_type=FLOAT)
    given, values = g.tensor_like(mask), g.tensor_like(x)
    both = g.logical_and(given, g.cmp_gt(values, g.tensor_scalar(0.0)))
    both.set_output(True).set_data_type(cudnn.data_type.BOOLEAN)
    g.build()

    def stored(bools):
        return torch.from_numpy(np.packbits(bools.cpu().numpy(), bitorder="little")).cuda() if packs else bools

    result = torch.empty_like(stored(mask))
    workspace = torch.empty(g.get_workspace_size(), dtype=torch.uint8, device="cuda")
    g.execute({given: stored(mask), values: x, both: result}, workspace)
    assert torch.equal(result, stored(mask & (x > 0)))


@pytest.mark.gpu
def test_flashinfers_cached_graph_on_a_stream(torch):
    handle, stream = cudnn.create_handle(), torch.cuda.Stream()
    cudnn.set_stream(handle=handle, stream=stream.cuda_stream)

    @cudnn.jit(heur_modes=[cudnn.heur_mode.A])
    @cudnn.graph_cache(key_fn=lambda q: q.shape)
    def build(q):
        with cudnn.graph(handle) as (g, _):
            x = g.tensor_like(q).set_uid(0)
            o, _ = g.sdpa(q=x, k=x, v=x, attn_scale=0.125, is_inference=True)
            return g, [x, o.set_uid(1).set_output(True).set_dim(q.shape).set_stride(q.stride())]

    q, o = torch.randn(2, 2, 4, 128, 64, dtype=torch.half, device="cuda")
    g, uids = build(q)
    assert uids == [0, 1] and build(o)[0] is g
    copy = cudnn.pygraph()
    copy.deserialize(handle, g.serialize())
    workspace = torch.empty(copy.get_workspace_size(), dtype=torch.uint8, device="cuda")
    torch.cuda.synchronize()
    copy.execute({0: q, 1: o}, workspace, handle=handle)
    stream.synchronize()
    torch.testing.assert_close(o, torch.nn.functional.scaled_dot_product_attention(q, q, q), atol=5e-3, rtol=0)
    cudnn.destroy_handle(handle)


@pytest.mark.gpu
def test_a_workspace_that_is_too_small_is_left_alone(torch):
    x, y = torch.randn(2, 1, 512, 512, dtype=torch.half, device="cuda") / 16
    g = cudnn.pygraph(io_data_type=torch.half)
    given = g.tensor_like(x)
    cube = g.matmul(g.matmul(given, given), given).set_output(True)
    g.build()
    memory = torch.zeros(g.get_workspace_size(), dtype=torch.uint8, device="cuda")
    assert len(memory) > 16
    g.execute({given: x, cube: y}, memory[:16])
    torch.testing.assert_close(y, x @ x @ x, atol=5e-3, rtol=0)
    assert not memory.any()


@pytest.mark.gpu
def test_the_graph_that_is_called(torch):
    a, b = torch.randn(2, 1, 32, 32, dtype=torch.half, device="cuda")
    with cudnn.Graph(io_data_type=torch.half, handle="auto", inputs=["mm::A", b], outputs=["out"]) as g:
        g.relu(g.matmul(name="mm", A=a, B=b)).set_output(True).set_name("out")
    torch.testing.assert_close(g(b, a), (b @ a).relu(), atol=2e-2, rtol=0)
    torch.testing.assert_close(
        g({"mm::A": a, "mm::B": b, "other": a})["relu.0::OUT_0"], (a @ b).relu(), atol=2e-2, rtol=0
    )
