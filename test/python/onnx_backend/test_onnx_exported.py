"""Small models of the `transformers` package, as PyTorch exports them, keep their answers and get the fused ops."""

import io
import warnings
from collections import Counter

import onnx
import pytest

import weft.onnx

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

SIZES = {"hidden_size": 32, "num_attention_heads": 4, "num_hidden_layers": 2, "intermediate_size": 48, "vocab_size": 20}
MODELS = {
    "bert": ({}, {"sdpa": 2, "layernorm": 5, "gelu": 2}),
    "gpt2": ({"use_cache": False}, {"sdpa": 2, "layernorm": 5, "gelu_approx_tanh": 2}),
    "vit": ({"image_size": 32}, {"sdpa": 2, "layernorm": 5, "gelu": 2}),
    "llama": ({"use_cache": False, "num_key_value_heads": 2}, {"sdpa": 2, "rmsnorm": 5, "silu": 2}),
}


class LastHiddenState(torch.nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, x, mask=None):
        return self.model(x, **({} if mask is None else {"attention_mask": mask})).last_hidden_state


@pytest.mark.parametrize("is_symbolic", [False, True])
@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("attention", ["eager", "sdpa"])
@pytest.mark.parametrize("kind", MODELS)
def test_attention_norms_and_activations_are_fused(kind, attention, dtype, is_symbolic):
    options, expected = MODELS[kind]
    dtype = getattr(torch, dtype)
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(kind, **SIZES, **options, initializer_range=0.2)
    model = LastHiddenState(transformers.AutoModel.from_config(config, attn_implementation=attention)).to(dtype).eval()
    for parameter in model.parameters():  # A scale of 1 and a bias of 0 would be folded away.
        parameter.data += 0.1 * torch.randn_like(parameter) * (parameter.ndim == 1)
    tokens = (torch.randint(20, (2, 6)), torch.tensor([[1] * 6, [1] * 4 + [0] * 2]))
    inputs = (torch.randn(2, 3, 32, 32, dtype=dtype),) if kind == "vit" else tokens
    axes = {"x": {0: "batch"}} if kind == "vit" else {name: {0: "batch", 1: "length"} for name in ("x", "mask")}
    axes = axes if is_symbolic else {}
    file = io.BytesIO()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(
            model, inputs, file, dynamo=False, opset_version=14, input_names=list(axes), dynamic_axes=axes
        )
    exported = onnx.load_from_string(file.getvalue())
    prepared = weft.onnx.prepare(exported)
    # From an f16 attention's mask on, some exporters go on in f32.
    declared = torch.float32 if exported.graph.output[0].type.tensor_type.elem_type == onnx.TensorProto.FLOAT else dtype

    tolerance = 1e-4 if dtype == torch.float32 else 3e-2
    smaller = [x[:1] if kind == "vit" else x[:1, :3] for x in inputs]
    for given in [inputs, smaller] if is_symbolic else [inputs]:
        torch.testing.assert_close(
            prepared.run(list(given))[0], model(*given).to(declared), rtol=tolerance, atol=tolerance
        )
    assert not prepared._recent, "one graph serves all sizes"
    counts = Counter(line.split()[0] for line in prepared.graph(list(inputs))._graph.rewritten_ops())
    assert {op: counts[op] for op in expected} == expected
