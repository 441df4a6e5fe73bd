"""Small forms of public models, as their libraries define them."""

import pytest

torch = pytest.importorskip("torch")

from weft.torch import explain  # noqa: E402

LAYERS = {"hidden_size": 64, "num_hidden_layers": 2, "num_attention_heads": 4, "intermediate_size": 128}
TEXT = {"vocab_size": 100, "pad_token_id": 0, **LAYERS}
DECODER = {"num_key_value_heads": 2, "head_dim": 16, **TEXT}


def images(batch, length, side=32):
    return (torch.randn(batch, 3, side, side),), {}


def tokens(batch, length):
    return (torch.randint(3, 100, (batch, length)),), {}


def padded(batch, length):
    return tokens(batch, length)[0], {
        "attention_mask": (torch.arange(length) < length - torch.arange(batch)[:, None]).long()
    }


def translated(batch, length):
    source, options = padded(batch, length)
    return source, options | {"decoder_input_ids": tokens(batch, length - 3)[0][0]}


def from_transformers(kind, auto_class="AutoModel", **sizes):
    transformers = pytest.importorskip("transformers")
    return getattr(transformers, auto_class).from_config(transformers.AutoConfig.for_model(kind, **sizes))


def from_torchvision(name, *arguments):
    return getattr(pytest.importorskip("torchvision").models, name)(*arguments)


def from_timm(name, **sizes):
    return pytest.importorskip("timm").create_model(name, **sizes)


def unet():
    blocks = {"down_block_types": ("CrossAttnDownBlock2D", "DownBlock2D"), "block_out_channels": (32, 64)}
    blocks["up_block_types"] = ("UpBlock2D", "CrossAttnUpBlock2D")
    return pytest.importorskip("diffusers").UNet2DConditionModel(layers_per_block=1, cross_attention_dim=16, **blocks)


def vit():
    model = from_torchvision("VisionTransformer", 32, 8, 2, 2, 32, 64)
    torch.nn.init.normal_(model.heads.head.weight)  # which starts as zeros
    return model


def sequences(batch, length):
    return (torch.randn(length, batch, 32), torch.randn(length + 1, batch, 32)), {}


MODELS = {
    "decoder_layer": (lambda: torch.nn.TransformerDecoderLayer(32, 4, 64), sequences),
    "densenet": (lambda: from_torchvision("DenseNet", 8, (2, 2), 16), images),
    "vit": (vit, images),
    "swin": (lambda: from_torchvision("SwinTransformer", [2, 2], 16, [2, 2], [2, 2], [4, 4]), images),
    "efficientnet": (lambda: from_timm("test_efficientnet"), images),
    "convnext": (lambda: from_timm("test_convnext"), images),
    "bert": (lambda: from_transformers("bert", **TEXT), padded),
    "roberta": (lambda: from_transformers("roberta", **TEXT), padded),
    "gpt2": (lambda: from_transformers("gpt2", **TEXT), tokens),
    "llama": (lambda: from_transformers("llama", **DECODER), padded),
    "gemma2": (lambda: from_transformers("gemma2", sliding_window=4, **DECODER), tokens),
    "t5": (
        lambda: from_transformers("t5", use_cache=False, vocab_size=100, d_model=32, d_kv=8, d_ff=64, num_layers=1),
        translated,
    ),
    "wav2vec2": (
        lambda: from_transformers("wav2vec2", conv_dim=(16,) * 7, num_conv_pos_embeddings=16, **LAYERS),
        lambda batch, length: ((torch.randn(batch, 200 * length),), {}),
    ),
    "unet": (unet, lambda batch, length: ((torch.randn(batch, 4, 8, 8), 10, torch.randn(batch, length, 16)), {})),
}


@pytest.mark.parametrize("name", MODELS)
def test_a_model_runs_whole_at_changing_sizes(compiled, device, same, lowered, name):
    make, inputs = MODELS[name]
    model = make().to(device).eval()
    run = compiled(model, fullgraph=True)
    for batch, length in [(2, 8), (3, 11), (5, 14)]:
        arguments, options = torch.utils._pytree.tree_map_only(
            torch.Tensor, lambda it: it.to(device), inputs(batch, length)
        )
        same(run(*arguments, **options), model(*arguments, **options), 1e-3)
    found = explain(run, *arguments, **options)
    assert found.parts == 1 and {each.op for each in found.left} <= {"aten.rand.default"}  # unused, for layer drop
    assert len(lowered) == 2


def test_generating_with_a_static_cache(compiled, device, lowered):
    model = from_transformers("llama", "AutoModelForCausalLM", initializer_range=0.2, **DECODER).to(device).eval()
    (prompt,), options = padded(2, 6)
    options = {"attention_mask": options["attention_mask"].flip(1).to(device), "cache_implementation": "static"}
    options |= {"do_sample": False, "min_new_tokens": 12, "max_new_tokens": 12, "disable_compile": True}
    expected = model.generate(prompt.to(device), **options)
    model.forward = compiled(model.forward, fullgraph=True)
    for _ in range(2):
        assert torch.equal(model.generate(prompt.to(device), **options), expected)
    assert len(lowered) <= 3 and str(lowered[-1]).count("= cache_write") == 4
