"""Ops that apply a parameter along one axis."""

from weft._builder import Builder
from weft._tensor import DataType, Operand, Tensor, TensorLike


class ScalingOps(Builder):
    def bias(
        self,
        input: TensorLike,
        bias: Operand,
        *,
        axis: int | None = None,
        compute_data_type: DataType | None = None,
        name: str | None = None,
    ) -> Tensor:
        """input + bias, in the input's shape.

        A 1-D bias applies to `axis`: unless given the last, or on rank 4 and 5 the channel axis if only that one fits.
        """
        return self._one("bias", locals())

    def scale(
        self,
        input: TensorLike,
        scale: Operand,
        *,
        axis: int | None = None,
        compute_data_type: DataType | None = None,
        name: str | None = None,
    ) -> Tensor:
        """input * scale, in the input's shape. `axis` is as for `bias`."""
        return self._one("scale", locals())

    def quantize(
        self,
        input: TensorLike,
        scale: Operand,
        data_type: DataType,
        *,
        axis: int | None = None,
        compute_data_type: DataType | None = None,
        name: str | None = None,
    ) -> Tensor:
        """input / scale, rounded to an 8-bit type and saturated.

        A 1-D scale with several elements needs `axis`. The port "amax" has the largest magnitude of the input.
        """
        return self._one("quantize", locals())

    def dequantize(
        self,
        input: TensorLike,
        scale: Operand,
        *,
        axis: int | None = None,
        compute_data_type: DataType | None = None,
        name: str | None = None,
    ) -> Tensor:
        """input * scale. A matmul or convolution of two such results runs on the 8-bit data."""
        return self._one("dequantize", locals())
