"""The ops that ONNX Runtime's optimizer, quantizer and model builder write, in the domain com.microsoft."""

from . import attention, grouped_attention, layers, low_bits, quantized  # noqa: F401
