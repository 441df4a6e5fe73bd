"""Convolutions and matmuls."""

from weft._builder import Builder
from weft._tensor import DataType, Ints, Tensor, TensorLike


class ContractionOps(Builder):
    def conv_fprop(
        self,
        image: TensorLike,
        weight: TensorLike,
        padding: Ints | None = None,
        stride: Ints | None = None,
        dilation: Ints | None = None,
        *,
        post_padding: Ints | None = None,
        groups: int | None = None,
        compute_data_type: DataType | None = None,
        name: str | None = None,
    ) -> Tensor:
        """A convolution of image [N, C, spatial...] by weight [K, C / groups, taps...], into [N, K, positions...].

        Each list has an entry for each spatial axis, or one for all. `post_padding` comes after the last position, and
        is `padding` unless given. `groups` follows from the channel counts.
        """
        return self._one("conv_fprop", locals())

    def conv_dgrad(
        self,
        loss: TensorLike,
        weight: TensorLike,
        padding: Ints | None = None,
        stride: Ints | None = None,
        dilation: Ints | None = None,
        *,
        post_padding: Ints | None = None,
        groups: int | None = None,
        compute_data_type: DataType | None = None,
        name: str | None = None,
    ) -> Tensor:
        """The image's gradient, or a transposed convolution. It has the smallest dims that fit, or `set_dim`'s."""
        return self._one("conv_dgrad", locals())

    def conv_wgrad(
        self,
        image: TensorLike,
        loss: TensorLike,
        padding: Ints | None = None,
        stride: Ints | None = None,
        dilation: Ints | None = None,
        *,
        post_padding: Ints | None = None,
        groups: int | None = None,
        compute_data_type: DataType | None = None,
        name: str | None = None,
    ) -> Tensor:
        """The weight's gradient. It has the smallest dims that fit, or `set_dim`'s."""
        return self._one("conv_wgrad", locals())

    def matmul(
        self, A: TensorLike, B: TensorLike, *, compute_data_type: DataType | None = None, name: str | None = None
    ) -> Tensor:
        """NumPy's matmul: batch dims broadcast, and a vector is a row on the left and a column on the right."""
        return self._one("matmul", locals())

    def linear(
        self,
        input: TensorLike,
        weight: TensorLike,
        bias: TensorLike | None = None,
        *,
        compute_data_type: DataType | None = None,
        name: str | None = None,
    ) -> Tensor:
        """input [..., in] times the transpose of weight [out, in], plus bias [out] if there is one."""
        return self._one("linear", locals())
