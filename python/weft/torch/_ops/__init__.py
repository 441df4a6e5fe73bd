"""The converters of ATen's ops. PyTorch's own tables take the others apart into these."""

from . import (
    attention,
    convolution,
    creation,
    indexing,
    norms,
    pointwise,
    pooling,
    products,
    recurrent,
    reductions,
    resizing,
    shapes,
    sorting,
    transformer,
)
from .registry import CONVERTERS, Call, converter_of

__all__ = [
    "CONVERTERS",
    "Call",
    "attention",
    "converter_of",
    "convolution",
    "creation",
    "indexing",
    "norms",
    "pointwise",
    "pooling",
    "products",
    "recurrent",
    "reductions",
    "resizing",
    "shapes",
    "sorting",
    "transformer",
]
