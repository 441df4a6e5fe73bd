"""Public architectures as their libraries define them, with seeded random weights. It needs no network."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch_workloads import sized

Inputs = dict[str, Tensor]


@dataclass
class Example:
    """`inputs(0)` are timed. Each later step has a larger batch, and longer sequences if the model takes any length."""

    module: nn.Module
    inputs: Callable[[int], Inputs]
    dtype: torch.dtype = torch.float16


def batch_of(size: int, step: int) -> int:
    return sized(size, on_cpu=2) + step


def images(name: str, batch: int, side: int, channels: int = 3) -> Callable[[int], Inputs]:
    return lambda step: {name: torch.randn(batch_of(batch, step), channels, side, side)}


def token_ids(vocabulary: int, batch: int, length: int, step: int) -> Tensor:
    return torch.randint(vocabulary, (batch_of(batch, step), sized(length, on_cpu=10) + 3 * step))


def padded_tokens(vocabulary: int, batch: int, length: int, step: int) -> Inputs:
    ids = token_ids(vocabulary, batch, length, step)
    rows, columns = ids.shape
    lengths = torch.randint(columns // 2, columns, (rows, 1))
    return {"input_ids": ids, "attention_mask": (torch.arange(columns) < lengths).long()}


def from_torchvision(name: str, batch: int = 32, **options: Any) -> Example:
    from torchvision.models import get_model

    return Example(get_model(name, **options), images("x", batch, sized(224, on_cpu=64)))


def from_timm(name: str, dtype: torch.dtype = torch.float16) -> Example:
    from timm import create_model

    model = create_model(name)
    return Example(model, images("x", 32, model.default_cfg["input_size"][-1]), dtype)


def from_transformers(kind: str, auto_class: str = "AutoModel", **sizes: Any) -> Any:
    import transformers

    return getattr(transformers, auto_class).from_config(transformers.AutoConfig.for_model(kind, **sizes))


def wav2vec2() -> Example:
    def inputs(step: int) -> Inputs:
        return {"input_values": torch.randn(batch_of(4, step), sized(160_000, on_cpu=4000) + 1000 * step)}

    return Example(from_transformers("wav2vec2", "AutoModelForCTC"), inputs)


def whisper_base() -> Example:
    halves = {"layers": 6, "attention_heads": 8, "ffn_dim": 2048}
    sizes = {f"{half}_{key}": size for half in ("encoder", "decoder") for key, size in halves.items()}
    model = from_transformers("whisper", "AutoModelForSpeechSeq2Seq", d_model=512, use_cache=False, **sizes)

    def inputs(step: int) -> Inputs:
        ids = token_ids(model.config.vocab_size, 8, 64, step)
        return {"input_features": torch.randn(len(ids), 80, 3000), "decoder_input_ids": ids}

    return Example(model, inputs)


def unet() -> Example:
    """Stable Diffusion's, as distilled to one layer a block and no middle block."""
    from diffusers import UNet2DConditionModel

    model = UNet2DConditionModel(
        block_out_channels=(320, 640, 1280),
        down_block_types=("CrossAttnDownBlock2D",) * 3,
        up_block_types=("CrossAttnUpBlock2D",) * 3,
        mid_block_type=None,
        layers_per_block=1,
        cross_attention_dim=768,
    )

    def inputs(step: int) -> Inputs:
        batch = batch_of(2, step)
        return images("sample", 2, sized(64, on_cpu=8), channels=4)(step) | {
            "timestep": torch.randint(1000, (batch,)),
            "encoder_hidden_states": torch.randn(batch, 77, 768),
        }

    return Example(model, inputs)


def vae_decoder() -> Example:
    """Stable Diffusion's, for images of 256 x 256."""
    from diffusers.models.autoencoders.vae import Decoder

    model = Decoder(4, 3, ("UpDecoderBlock2D",) * 4, block_out_channels=(128, 256, 512, 512), layers_per_block=2)
    return Example(model, images("sample", 2, sized(32, on_cpu=4), channels=4), torch.bfloat16)


def dit_b() -> Example:
    from diffusers import DiTTransformer2DModel

    side = sized(32, on_cpu=8)
    model = DiTTransformer2DModel(12, 64, out_channels=8, num_layers=12, sample_size=side)

    def inputs(step: int) -> Inputs:
        labels = {name: torch.randint(1000, (batch_of(16, step),)) for name in ("timestep", "class_labels")}
        return images("hidden_states", 16, side, channels=4)(step) | labels

    return Example(model, inputs, torch.bfloat16)


def encoder(kind: str, dtype: torch.dtype, batch: int, length: int, **sizes: Any) -> Example:
    # With the usual 0.02, attention is all but uniform, which would hide a wrong query or key.
    model = from_transformers(kind, initializer_range=0.04, **sizes)
    return Example(model, partial(padded_tokens, model.config.vocab_size, batch, length), dtype)


def decoder(kind: str, dtype: torch.dtype, batch: int, length: int, **sizes: Any) -> Example:
    model = from_transformers(kind, "AutoModelForCausalLM", use_cache=False, **sizes)
    return Example(model, lambda step: {"input_ids": token_ids(model.config.vocab_size, batch, length, step)}, dtype)


def t5_small() -> Example:
    model = from_transformers("t5", "AutoModelForSeq2SeqLM", use_cache=False)
    words = model.config.vocab_size

    def inputs(step: int) -> Inputs:
        return padded_tokens(words, 16, 256, step) | {"decoder_input_ids": token_ids(words, 16, 64, step)}

    return Example(model, inputs, torch.bfloat16)


def clip() -> Example:
    model = from_transformers("clip")

    def inputs(step: int) -> Inputs:
        words = model.config.text_config.vocab_size
        return images("pixel_values", 32, 224)(step) | {"input_ids": token_ids(words, 32, 60, step)}

    return Example(model, inputs)


def segformer_b0() -> Example:
    model = from_transformers("segformer", "AutoModelForSemanticSegmentation", num_labels=150)
    return Example(model, images("pixel_values", 8, sized(512, on_cpu=64)))


BASE_SIZES = {"hidden_size": 768, "intermediate_size": 3072, "num_attention_heads": 12}
QWEN2_500M = {
    "hidden_size": 896,
    "intermediate_size": 4864,
    "num_hidden_layers": 24,
    "num_attention_heads": 14,
    "num_key_value_heads": 2,
    "tie_word_embeddings": True,
}

# These are also compared with max-autotune.
CORE: dict[str, Callable[[], Example]] = {
    "densenet121": partial(from_torchvision, "densenet121"),
    "efficientnet_b0": partial(from_timm, "efficientnet_b0"),
    "swin_t": partial(from_timm, "swin_tiny_patch4_window7_224"),
    "convnext_t": partial(from_timm, "convnext_tiny", torch.bfloat16),
    "wav2vec2": wav2vec2,
    "whisper_base": whisper_base,
    "unet": unet,
    "vae_decoder": vae_decoder,
    "dit_b": dit_b,
    "bert_base": partial(encoder, "bert", torch.float16, 16, 256),
    "t5_small": t5_small,
    "qwen2_500m": partial(decoder, "qwen2", torch.bfloat16, 2, 512, **QWEN2_500M),
}
STUDIED = CORE | {
    "resnet50": partial(from_torchvision, "resnet50"),
    "mobilenet_v3": partial(from_torchvision, "mobilenet_v3_large"),
    "regnet_y": partial(from_timm, "regnety_008"),
    "vit_b": partial(from_timm, "vit_base_patch16_224", torch.bfloat16),
    "segformer_b0": segformer_b0,
    "clip": clip,
    "gpt2": partial(decoder, "gpt2", torch.float16, 4, 512),
    "modernbert": partial(encoder, "modernbert", torch.bfloat16, 8, 512),
}

# No change to Weft has come from these models' times or profiles.
HELD_OUT: dict[str, Callable[[], Example]] = {
    "inception_v3": partial(from_timm, "inception_v3"),
    "xception": partial(from_timm, "xception41"),
    "beit_b": partial(from_timm, "beit_base_patch16_224"),
    "albert_base": partial(encoder, "albert", torch.float16, 16, 256, **BASE_SIZES),
    "pythia_160m": partial(decoder, "gpt_neox", torch.bfloat16, 4, 512, num_hidden_layers=12, **BASE_SIZES),
}
MODELS = STUDIED | HELD_OUT


def give_every_layer_an_effect(model: nn.Module, inputs: Inputs) -> None:
    """Biases start as 0 and norms as the identity, so a compiler that left them out would pass."""
    for parameter in model.parameters():
        if parameter.dim() == 1:
            parameter.add_(torch.randn_like(parameter), alpha=0.05)
    norms = [module for module in model.modules() if isinstance(module, nn.BatchNorm2d)]
    for norm in norms:
        # A deep net with random weights amplifies rounding errors, unless its layers are closer to linear.
        norm.weight.mul_(0.25)
        norm.bias.add_(0.25)
        norm.train().momentum = 1
    if norms:  # Without the statistics of their inputs, the activations explode or vanish.
        model(**inputs)
    model.eval()


def make(name: str, device: str) -> Example:
    """For inference, with weights and inputs of its type."""
    torch.manual_seed(0)
    with torch.device(device), torch.no_grad():
        example = MODELS[name]()
        give_every_layer_an_effect(example.module.to(device).eval(), example.inputs(0))

    def inputs(step: int) -> Inputs:
        with torch.device(device):
            return {key: x.to(example.dtype) if x.is_floating_point() else x for key, x in example.inputs(step).items()}

    return Example(example.module.to(example.dtype), inputs, example.dtype)
