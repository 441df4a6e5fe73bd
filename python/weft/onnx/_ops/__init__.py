"""The converters, in a module for each family of ops. Importing them fills `CONVERTERS`."""

from . import (  # noqa: F401
    activations,
    arithmetic,
    attention,
    bits,
    casts,
    constants,
    contrib,
    control_flow,
    convolution,
    grid_sample,
    indexing,
    norms,
    pooling,
    products,
    quantization,
    random,
    recurrent,
    reductions,
    resize,
    scatter,
    selection,
    sequences,
    shapes,
    signal,
    transcendental,
)

# These need no converter: ONNX defines each as a function of ops that have one.
EXPANDED = frozenset(
    {
        "AffineGrid",
        "BlackmanWindow",
        "CausalConvWithState",
        "CenterCropPad",
        "GeGLU",
        "HammingWindow",
        "HannWindow",
        "LinearAttention",
        "MeanVarianceNormalization",
        "NegativeLogLikelihoodLoss",
        "Pack",
        "SoftmaxCrossEntropyLoss",
        "SwiGLU",
        "Unpack",
        "ai.onnx.preview.FlexAttention",
    }
)
