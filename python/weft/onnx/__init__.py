"""Runs an ONNX model as one Weft graph.

    model = weft.onnx.prepare("model.onnx", "CUDA", effort="tuned")
    (y,) = model.run([x])

The module itself has the functions of a backend, as ONNX's test runner expects.
"""

from ._backend import Backend
from ._errors import UnsupportedError
from ._model import Model
from ._support import supported_ops

__all__ = [
    "Backend",
    "Model",
    "UnsupportedError",
    "is_compatible",
    "prepare",
    "run_model",
    "run_node",
    "supported_ops",
    "supports_device",
]

is_compatible = Backend.is_compatible
prepare = Backend.prepare
run_model = Backend.run_model
run_node = Backend.run_node
supports_device = Backend.supports_device
