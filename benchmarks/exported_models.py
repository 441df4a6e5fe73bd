"""The models of onnx_models.py, in f16, with seeded weights that leave no layer without an effect."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

Example = tuple[nn.Module, tuple[Tensor, ...]]

TOKENS = 128


def images(batch: int) -> Tensor:
    """Row-major, as ONNX has them. With channels-last weights, PyTorch too goes on in that layout."""
    return torch.randn(batch, 3, 224, 224)


def vary_vectors(model: nn.Module) -> None:
    """Biases start as 0 and norms' scales as 1, so a graph that left them out would pass."""
    for parameter in model.parameters():
        if parameter.dim() == 1:
            parameter.add_(torch.randn_like(parameter), alpha=0.05)


def convolutional(model: nn.Module, batch: int) -> Example:
    """Gives the batch norms the statistics of their inputs. Without those the activations explode or vanish."""
    vary_vectors(model)
    for name, module in model.named_modules():
        if isinstance(module, nn.BatchNorm2d):
            module.momentum = 1
            # A deep net with random weights amplifies rounding errors, unless its layers are closer to linear.
            module.weight.mul_(0.25 if name.endswith("bn3") else 0.5)
            module.bias.add_(0.25)
    model.train()(images(4))
    return model.to(memory_format=torch.channels_last), (images(batch),)


def resnet50(batch: int) -> Example:
    from torchvision import models

    return convolutional(models.resnet50(), batch)


def mobilenet_v3(batch: int) -> Example:
    from torchvision import models

    return convolutional(models.mobilenet_v3_large(), batch)


def vit(batch: int) -> Example:
    from torchvision import models

    model = models.vit_b_16()
    vary_vectors(model)
    for zeros in (model.class_token, model.heads.head.weight):
        nn.init.normal_(zeros, std=0.02)
    return model.to(memory_format=torch.channels_last), (images(batch),)


class Encoder(nn.Module):  # type: ignore[misc]
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, tokens: Tensor, mask: Tensor) -> Tensor:
        return self.model(input_ids=tokens, attention_mask=mask).last_hidden_state


def bert(batch: int) -> Example:
    from transformers import BertConfig, BertModel

    # With the usual 0.02, attention is all but uniform, which would hide a wrong query or key.
    config = BertConfig(initializer_range=0.04, attn_implementation="sdpa")
    model = BertModel(config, add_pooling_layer=False)
    vary_vectors(model)
    lengths = torch.randint(TOKENS // 2, TOKENS, (batch, 1))
    return Encoder(model), (torch.randint(config.vocab_size, (batch, TOKENS)), (torch.arange(TOKENS) < lengths).long())


MODELS: dict[str, Callable[[int], Example]] = {each.__name__: each for each in (resnet50, mobilenet_v3, vit, bert)}


def make(name: str, batch: int) -> Example:
    """On the host."""
    torch.manual_seed(0)
    model, inputs = MODELS[name](batch)
    return model.eval().half(), tuple(x.half() if x.is_floating_point() else x for x in inputs)
