"""Mixtures of experts, and their parts. docs/experts.md has the rules."""

from collections.abc import Sequence
from typing import Literal

from weft._builder import Builder
from weft._tensor import DataType, Size, Tensor, TensorLike

ExpertActivation = Literal["swiglu", "glu", "squared_relu"]


class ExpertOps(Builder):
    def mixture_of_experts(
        self,
        input: TensorLike,
        scores: TensorLike,
        up: TensorLike,
        down: TensorLike,
        *,
        top_k: int = 1,
        activation: ExpertActivation = "swiglu",
        normalize: bool = True,
        name: str | None = None,
    ) -> Tensor:
        """Sends each token of input [tokens, width] through the experts with its highest scores [tokens, experts].

        `up` is [experts, hidden, width], with twice the rows for a gated activation, and `down` is
        [experts, out, hidden]. With `normalize`, the shares of a token's experts add up to 1.
        """
        return self._one("mixture_of_experts", locals())

    def mixture_of_experts_backward(
        self,
        dy: TensorLike,
        input: TensorLike,
        scores: TensorLike,
        up: TensorLike,
        down: TensorLike,
        *,
        top_k: int = 1,
        activation: ExpertActivation = "swiglu",
        normalize: bool = True,
        name: str | None = None,
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """The gradients of the input, the scores, `up` and `down`."""
        return self._add("mixture_of_experts_backward", locals())

    def sort_by_expert(
        self, choices: TensorLike, experts: Size, *, name: str | None = None
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Sorts choices [tokens, k] into rows by expert.

        It returns each expert's count of rows, each row's token, each row's choice, and each choice's row.
        """
        return self._add("sort_by_expert", locals())

    def combine_experts(
        self, input: TensorLike, inverse: TensorLike, shares: TensorLike | None = None, *, name: str | None = None
    ) -> Tensor:
        """For each token t, the sum over j of shares[t, j] * input[inverse[t, j]]."""
        return self._one("combine_experts", locals())

    def grouped_matmul(
        self,
        input: TensorLike,
        weight: TensorLike | Sequence[TensorLike],
        counts: TensorLike,
        *,
        compute_data_type: DataType | None = None,
        name: str | None = None,
    ) -> Tensor:
        """The first counts[0] rows of the input times weight[0], the next counts[1] times weight[1], and so on.

        The weight is [groups, in, out], or a list of [in, out]. Rows past the last group give zeros.
        """
        return self._one("grouped_matmul of a list" if isinstance(weight, list | tuple) else "grouped_matmul", locals())

    def grouped_matmul_wgrad(
        self,
        input: TensorLike,
        loss: TensorLike,
        counts: TensorLike,
        *,
        compute_data_type: DataType | None = None,
        name: str | None = None,
    ) -> Tensor:
        """The gradient [groups, in, out] of a grouped matmul's weight, from that of its result."""
        return self._one("grouped_matmul_wgrad", locals())

    def grouped_amax(self, input: TensorLike, counts: TensorLike, *, name: str | None = None) -> Tensor:
        """The largest magnitude in each group of rows, or 0 in an empty one."""
        return self._one("grouped_amax", locals())

    def hadamard(self, input: TensorLike, size: int, *, name: str | None = None) -> Tensor:
        """The orthonormal Hadamard transform of each run of `size` elements of the last axis."""
        return self._one("hadamard", locals())

    def swiglu(self, input: TensorLike, *, name: str | None = None) -> Tensor:
        """silu(a) * b, where a and b are the halves of the last axis."""
        return self._one("swiglu", locals())

    def glu(self, input: TensorLike, *, name: str | None = None) -> Tensor:
        """a * sigmoid(b), where a and b are the halves of the last axis."""
        return self._one("glu", locals())

    def squared_relu(self, input: TensorLike, *, name: str | None = None) -> Tensor:
        """The square of the positive part."""
        return self._one("squared_relu", locals())

    def swiglu_backward(self, dy: TensorLike, input: TensorLike, *, name: str | None = None) -> Tensor:
        """The gradient of `swiglu`'s input."""
        return self._one("swiglu_backward", locals())

    def glu_backward(self, dy: TensorLike, input: TensorLike, *, name: str | None = None) -> Tensor:
        """The gradient of `glu`'s input."""
        return self._one("glu_backward", locals())

    def squared_relu_backward(self, dy: TensorLike, input: TensorLike, *, name: str | None = None) -> Tensor:
        """The gradient of `squared_relu`'s input."""
        return self._one("squared_relu_backward", locals())
