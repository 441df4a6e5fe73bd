"""Reductions, softmax, pooling, and picking elements by their order."""

from weft._builder import Builder
from weft._enums import reduction_mode
from weft._tensor import DataType, Ints, Size, Tensor, TensorLike


class ReductionOps(Builder):
    def reduce(
        self,
        input: TensorLike,
        mode: reduction_mode | str,
        *,
        axes: Ints | None = None,
        keep_dims: bool = True,
        compute_data_type: DataType | None = None,
        name: str | None = None,
    ) -> Tensor:
        """Reduces `axes`, or all axes. They stay with size 1 if `keep_dims`."""
        return self._one("reduce", locals())

    def softmax(
        self, input: TensorLike, axis: int = -1, *, compute_data_type: DataType | None = None, name: str | None = None
    ) -> Tensor:
        """exp(x) / sum(exp(x)) along `axis`. Large scores do not overflow."""
        return self._one("softmax", locals())

    def max_pool(
        self,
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
        """The largest in each window of [N, C, spatial...]. The stride is the window unless given."""
        return self._one("max_pool", locals())

    def avg_pool(
        self,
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
        """The mean of each window. PyTorch's default is `count_padding=True`, which counts the padding as zeros."""
        return self._one("avg_pool", locals())

    def global_max_pool(
        self, input: TensorLike, *, compute_data_type: DataType | None = None, name: str | None = None
    ) -> Tensor:
        """The largest over all spatial axes, which stay with size 1."""
        return self._one("global_max_pool", locals())

    def global_avg_pool(
        self, input: TensorLike, *, compute_data_type: DataType | None = None, name: str | None = None
    ) -> Tensor:
        """The mean over all spatial axes, which stay with size 1."""
        return self._one("global_avg_pool", locals())

    def argmax(self, input: TensorLike, axis: int = -1, *, keep_dims: bool = False, name: str | None = None) -> Tensor:
        """The position of the first NaN, or else of the first largest element, as i32."""
        return self._one("argmax", locals())

    def argmin(self, input: TensorLike, axis: int = -1, *, keep_dims: bool = False, name: str | None = None) -> Tensor:
        """The position of the first NaN, or else of the first smallest element, as i32."""
        return self._one("argmin", locals())

    def top_k(
        self, input: TensorLike, k: Size, *, axis: int = -1, largest: bool = True, name: str | None = None
    ) -> tuple[Tensor, Tensor]:
        """Returns (values, indices) of the `k` largest or smallest elements, sorted. Of equals the earlier is first."""
        return self._add("top_k", locals())
