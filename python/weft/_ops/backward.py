"""Gradients. Each takes `dy`, the gradient of the forward op's result, and that op's options."""

from weft._builder import Builder
from weft._enums import pointwise_mode
from weft._tensor import DataType, Ints, Tensor, TensorLike


class BackwardOps(Builder):
    def activation_backward(
        self,
        dy: TensorLike,
        input: TensorLike,
        mode: pointwise_mode | str,
        *,
        alpha: float | None = None,
        compute_data_type: DataType | None = None,
        name: str | None = None,
    ) -> Tensor:
        """The gradient of the input of relu, tanh, sigmoid, elu, gelu, gelu_approx_tanh, softplus or silu."""
        return self._one("activation_backward", locals())

    def relu_backward(
        self,
        dy: TensorLike,
        input: TensorLike,
        *,
        alpha: float | None = None,
        compute_data_type: DataType | None = None,
        name: str | None = None,
    ) -> Tensor:
        """The gradient of the input of `relu`."""
        return self._one("activation_backward", {**locals(), "mode": "relu"})

    def gelu_backward(
        self, dy: TensorLike, input: TensorLike, *, compute_data_type: DataType | None = None, name: str | None = None
    ) -> Tensor:
        """The gradient of the input of `gelu`."""
        return self._one("activation_backward", {**locals(), "mode": "gelu"})

    def gelu_approx_tanh_backward(
        self, dy: TensorLike, input: TensorLike, *, compute_data_type: DataType | None = None, name: str | None = None
    ) -> Tensor:
        """The gradient of the input of `gelu_approx_tanh`."""
        return self._one("activation_backward", {**locals(), "mode": "gelu_approx_tanh"})

    def silu_backward(
        self,
        dy: TensorLike,
        input: TensorLike,
        *,
        alpha: float | None = None,
        compute_data_type: DataType | None = None,
        name: str | None = None,
    ) -> Tensor:
        """The gradient of the input of `silu`."""
        return self._one("activation_backward", {**locals(), "mode": "silu"})

    def tanh_backward(
        self, dy: TensorLike, input: TensorLike, *, compute_data_type: DataType | None = None, name: str | None = None
    ) -> Tensor:
        """The gradient of the input of `tanh`."""
        return self._one("activation_backward", {**locals(), "mode": "tanh"})

    def sigmoid_backward(
        self, dy: TensorLike, input: TensorLike, *, compute_data_type: DataType | None = None, name: str | None = None
    ) -> Tensor:
        """The gradient of the input of `sigmoid`."""
        return self._one("activation_backward", {**locals(), "mode": "sigmoid"})

    def elu_backward(
        self,
        dy: TensorLike,
        input: TensorLike,
        *,
        alpha: float | None = None,
        compute_data_type: DataType | None = None,
        name: str | None = None,
    ) -> Tensor:
        """The gradient of the input of `elu`."""
        return self._one("activation_backward", {**locals(), "mode": "elu"})

    def softplus_backward(
        self,
        dy: TensorLike,
        input: TensorLike,
        *,
        alpha: float | None = None,
        compute_data_type: DataType | None = None,
        name: str | None = None,
    ) -> Tensor:
        """The gradient of the input of `softplus`."""
        return self._one("activation_backward", {**locals(), "mode": "softplus"})

    def softmax_backward(
        self,
        dy: TensorLike,
        y: TensorLike,
        axis: int = -1,
        *,
        compute_data_type: DataType | None = None,
        name: str | None = None,
    ) -> Tensor:
        """The gradient of the input of `softmax`. Unlike the others it takes that op's result."""
        return self._one("softmax_backward", locals())

    def max_pool_backward(
        self,
        dy: TensorLike,
        input: TensorLike,
        window: Ints,
        *,
        stride: Ints | None = None,
        padding: Ints | None = None,
        post_padding: Ints | None = None,
        dilation: Ints | None = None,
        compute_data_type: DataType | None = None,
        name: str | None = None,
    ) -> Tensor:
        """The gradient of the input of `max_pool`."""
        return self._one("max_pool_backward", locals())

    def avg_pool_backward(
        self,
        dy: TensorLike,
        input: TensorLike,
        window: Ints,
        *,
        stride: Ints | None = None,
        padding: Ints | None = None,
        post_padding: Ints | None = None,
        dilation: Ints | None = None,
        count_padding: bool = False,
        compute_data_type: DataType | None = None,
        name: str | None = None,
    ) -> Tensor:
        """The gradient of the input of `avg_pool`."""
        return self._one("avg_pool_backward", locals())

    def global_max_pool_backward(
        self, dy: TensorLike, input: TensorLike, *, compute_data_type: DataType | None = None, name: str | None = None
    ) -> Tensor:
        """The gradient of the input of `global_max_pool`."""
        return self._one("global_max_pool_backward", locals())

    def global_avg_pool_backward(
        self, dy: TensorLike, input: TensorLike, *, compute_data_type: DataType | None = None, name: str | None = None
    ) -> Tensor:
        """The gradient of the input of `global_avg_pool`."""
        return self._one("global_avg_pool_backward", locals())

    def layernorm_backward(
        self,
        dy: TensorLike,
        input: TensorLike,
        scale: TensorLike | None,
        mean: TensorLike,
        inv_variance: TensorLike,
        *,
        axes: Ints | None = None,
        compute_data_type: DataType | None = None,
        name: str | None = None,
    ) -> tuple[Tensor, Tensor | None, Tensor | None]:
        """Returns (dx, dscale, dbias) from the statistics of `layernorm`. Without a scale the last two are None."""
        return self._add("layernorm_backward", locals())

    def rmsnorm_backward(
        self,
        dy: TensorLike,
        input: TensorLike,
        scale: TensorLike | None,
        inv_rms: TensorLike,
        *,
        axes: Ints | None = None,
        compute_data_type: DataType | None = None,
        name: str | None = None,
    ) -> tuple[Tensor, Tensor | None]:
        """Returns (dx, dscale) from the statistic of `rmsnorm`. Without a scale the last is None."""
        return self._add("rmsnorm_backward", locals())

    def batchnorm_backward(
        self,
        dy: TensorLike,
        input: TensorLike,
        scale: TensorLike | None,
        mean: TensorLike,
        inv_variance: TensorLike,
        *,
        compute_data_type: DataType | None = None,
        name: str | None = None,
    ) -> tuple[Tensor, Tensor | None, Tensor | None]:
        """Returns (dx, dscale, dbias) from the statistics of `batchnorm`. Without a scale the last two are None."""
        return self._add("batchnorm_backward", locals())

    def instancenorm_backward(
        self,
        dy: TensorLike,
        input: TensorLike,
        scale: TensorLike | None,
        mean: TensorLike,
        inv_variance: TensorLike,
        *,
        compute_data_type: DataType | None = None,
        name: str | None = None,
    ) -> tuple[Tensor, Tensor | None, Tensor | None]:
        """Returns (dx, dscale, dbias) from the statistics of `instancenorm`. Without a scale the last two are None."""
        return self._add("instancenorm_backward", locals())

    def groupnorm_backward(
        self,
        dy: TensorLike,
        input: TensorLike,
        scale: TensorLike | None,
        mean: TensorLike,
        inv_variance: TensorLike,
        *,
        compute_data_type: DataType | None = None,
        name: str | None = None,
    ) -> tuple[Tensor, Tensor | None, Tensor | None]:
        """Returns (dx, dscale, dbias) from the statistics of `groupnorm`. Without a scale the last two are None."""
        return self._add("groupnorm_backward", locals())
