"""Norms. `epsilon` and `momentum` are each a number or a one-element tensor."""

from weft._builder import Builder
from weft._tensor import DataType, Ints, Operand, Tensor, TensorLike


class NormOps(Builder):
    def layernorm(
        self,
        input: TensorLike,
        scale: TensorLike | None = None,
        bias: TensorLike | None = None,
        epsilon: Operand = 1e-5,
        *,
        axes: Ints | None = None,
        compute_data_type: DataType | None = None,
        name: str | None = None,
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Returns (y, mean, inv_var).

        It normalises over `axes`: unless given those on which the scale varies, or else the last. The statistics have
        the input's dims, with 1 on those axes.
        """
        return self._add("layernorm", locals())

    def rmsnorm(
        self,
        input: TensorLike,
        scale: TensorLike | None = None,
        epsilon: Operand = 1e-5,
        *,
        axes: Ints | None = None,
        compute_data_type: DataType | None = None,
        name: str | None = None,
    ) -> tuple[Tensor, Tensor]:
        """Returns (y, inv_rms). `axes` is as for `layernorm`."""
        return self._add("rmsnorm", locals())

    def batchnorm(
        self,
        input: TensorLike,
        scale: TensorLike | None = None,
        bias: TensorLike | None = None,
        running_mean: TensorLike | None = None,
        running_var: TensorLike | None = None,
        epsilon: Operand = 1e-5,
        momentum: Operand = 0.1,
        *,
        compute_data_type: DataType | None = None,
        name: str | None = None,
    ) -> tuple[Tensor, Tensor | None, Tensor | None, Tensor, Tensor]:
        """Training: returns (y, running_mean, running_var, saved_mean, saved_inv_var).

        It normalises each channel by this batch's statistics. The new running statistics are tensors of their own, and
        are None without the old ones.
        """
        return self._add("batchnorm", locals())

    def batchnorm_inference(
        self,
        input: TensorLike,
        scale: TensorLike | None,
        bias: TensorLike | None,
        mean: TensorLike,
        inv_variance: TensorLike,
        *,
        compute_data_type: DataType | None = None,
        name: str | None = None,
    ) -> Tensor:
        """(input - mean) * inv_variance * scale + bias, where inv_variance is 1 / sqrt(variance + epsilon)."""
        return self._one("batchnorm_inference", locals())

    def groupnorm(
        self,
        input: TensorLike,
        scale: TensorLike | None = None,
        bias: TensorLike | None = None,
        epsilon: Operand = 1e-5,
        *,
        groups: int,
        compute_data_type: DataType | None = None,
        name: str | None = None,
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Returns (y, mean, inv_var). The scale and the bias are per channel, and the statistics [N, groups, 1...]."""
        return self._add("groupnorm", locals())

    def instancenorm(
        self,
        input: TensorLike,
        scale: TensorLike | None = None,
        bias: TensorLike | None = None,
        epsilon: Operand = 1e-5,
        *,
        compute_data_type: DataType | None = None,
        name: str | None = None,
    ) -> tuple[Tensor, Tensor, Tensor]:
        """`groupnorm` with a group for each channel."""
        return self._add("instancenorm", locals())
