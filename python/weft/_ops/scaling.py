"""Ops that apply a parameter along one axis."""

from typing import Literal

from weft._builder import Builder
from weft._tensor import DataType, Operand, Tensor, TensorLike

BlockFormat = Literal["mxfp8", "nvfp4", "int4"]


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

    def block_quantize(
        self,
        input: TensorLike,
        format: BlockFormat,
        *,
        block_size: int | None = None,
        scale_data_type: DataType | None = None,
        name: str | None = None,
    ) -> tuple[Tensor, Tensor]:
        """The data, and a scale for each block of the last axis. Elements of 4 bits lie two to an int8.

        Only int4 has a choice of `block_size`, which is 128 unless given, and of `scale_data_type`.
        """
        return self._add("block_quantize", locals())

    def block_dequantize(
        self, data: TensorLike, scales: TensorLike, format: BlockFormat, *, name: str | None = None
    ) -> Tensor:
        """Each element times its block's scale. On few rows, a `linear` by the result reads the packed data."""
        return self._one("block_dequantize", locals())
