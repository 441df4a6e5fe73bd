"""Views, and ops that read their input at positions that they compute."""

from collections.abc import Sequence
from typing import Literal

from weft._builder import Builder
from weft._tensor import DataType, Ints, Shape, Size, Tensor, TensorLike


class IndexingOps(Builder):
    def reshape(self, input: TensorLike, shape: Shape, *, name: str | None = None) -> Tensor:
        """Takes the elements in row-major order of the dims, whatever the layout. One size may be -1."""
        return self._one("reshape", locals())

    def flatten(self, input: TensorLike, axis: int = 1, *, name: str | None = None) -> Tensor:
        """Merges the axes from `axis` on into one."""
        return self._one("flatten", locals())

    def transpose(self, input: TensorLike, permutation: Sequence[int], *, name: str | None = None) -> Tensor:
        """Axis i of the result is axis `permutation[i]` of the input."""
        return self._one("transpose", locals())

    def slice(
        self, input: TensorLike, axis: int, start: Size, stop: Size, step: int = 1, *, name: str | None = None
    ) -> Tensor:
        """The positions from `start` up to, and without, `stop`. Negative ones count from the end."""
        return self._one("slice", locals())

    def concat(self, inputs: Sequence[TensorLike], axis: int, *, name: str | None = None) -> Tensor:
        """The inputs side by side, in their promoted type."""
        return self._one("concat", locals())

    def gather(self, data: TensorLike, indices: TensorLike, axis: int = 0, *, name: str | None = None) -> Tensor:
        """NumPy's `take`. Negative indices count from the end, and those out of range give zeros."""
        return self._one("gather", locals())

    def pad(
        self,
        input: TensorLike,
        before: Shape,
        after: Shape,
        *,
        mode: Literal["constant", "reflect", "edge", "wrap"] = "constant",
        value: float = 0.0,
        axes: Ints | None = None,
        name: str | None = None,
    ) -> Tensor:
        """Adds elements to `axes`, or to the last axes: for [N, C, H, W], `before` may be [top, left]."""
        return self._one("pad", locals())

    def resize(
        self,
        input: TensorLike,
        sizes: Ints,
        *,
        mode: Literal["nearest", "linear"] = "nearest",
        coordinates: Literal["half_pixel", "align_corners", "asymmetric"] | None = None,
        rounding: Literal["floor", "ceil", "half_down", "half_up"] | None = None,
        compute_data_type: DataType | None = None,
        name: str | None = None,
    ) -> Tensor:
        """Resamples the spatial axes of [N, C, spatial...]. The defaults are those of PyTorch's `interpolate`."""
        return self._one("resize", locals())
