"""The methods of `Graph` that differ from those of C++ by more than their signature.

tools/generate_ops.py writes all others. A method's parameters have the names that its step reads, so it hands on its
`locals()`.
"""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from weft._builder import Builder
from weft._custom import CustomOp
from weft._error import graph_error
from weft._generated.enums import pointwise_mode
from weft._tensor import DataType, Operand, Tensor, TensorLike


class RecurrentWeights(NamedTuple):
    """Those of one layer in one direction, as in PyTorch. The gates are i, f, g, o for an LSTM; r, z, n for a GRU."""

    input_weight: TensorLike  # [gates * hidden, the layer's input features]
    hidden_weight: TensorLike  # [gates * hidden, hidden]
    input_bias: TensorLike | None = None  # [gates * hidden]
    hidden_bias: TensorLike | None = None


@dataclasses.dataclass(frozen=True)
class PointwiseDescriptor:
    """A pointwise mode with its options, for `Graph.pointwise`."""

    mode: pointwise_mode | str
    alpha: float | None = None
    axis: int | None = None


def create_pointwise_descriptor(
    mode: pointwise_mode | str, *, alpha: float | None = None, axis: int | None = None
) -> PointwiseDescriptor:
    """`alpha` is for relu, elu, softplus and silu, and `axis` for gen_index."""
    return PointwiseDescriptor(mode, alpha, axis)


class IrregularOps(Builder):
    def pointwise(
        self,
        input: Operand,
        descriptor: PointwiseDescriptor | pointwise_mode | str | None = None,
        *,
        mode: pointwise_mode | str | None = None,
        b: Operand | None = None,
        mask: TensorLike | None = None,
        alpha: float | None = None,
        axis: int | None = None,
        compute_data_type: DataType | None = None,
        name: str | None = None,
    ) -> Tensor:
        """Any pointwise op, by a descriptor or a mode. A mode with several operands takes `input` as its first."""
        given = mode if descriptor is None else descriptor
        if given is None or (descriptor is not None and mode is not None):
            raise graph_error("pointwise: give either a descriptor or a mode")
        described = given if isinstance(given, PointwiseDescriptor) else PointwiseDescriptor(given)
        operands: dict[str, object]
        operands = {"input": input} if b is None and mask is None else {"a": input, "b": b, "mask": mask}
        options = {
            "alpha": described.alpha if alpha is None else alpha,
            "axis": described.axis if axis is None else axis,
            "compute_data_type": compute_data_type,
            "name": name,
        }
        return self._apply(described.mode, operands | options)

    def _apply(self, mode: str, arguments: Mapping[str, object]) -> Tensor:
        return self._one("pointwise", {**arguments, "mode": mode})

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

    def custom(self, op: CustomOp, inputs: Sequence[TensorLike], *, name: str | None = None) -> Any:
        """Adds your own kernel. Returns the inputs that it updates, as they then are, and after them its results.

        That is one tensor, or a tuple of several.
        """
        if not isinstance(op, CustomOp):
            raise graph_error(f"custom: op must be a weft.CustomOp, not {type(op).__name__}")
        results = self._add("custom", locals())
        return results[0] if len(results) == 1 else results

    def _sdpa(self, arguments: dict[str, object]) -> tuple[Tensor, Tensor | None]:
        is_inference, generate_stats = arguments.pop("is_inference"), arguments.pop("generate_stats")
        if is_inference is not None and generate_stats is not None and is_inference == generate_stats:
            raise graph_error("sdpa: is_inference and generate_stats contradict each other")
        o, stats = self._add("sdpa", arguments)
        return o, None if is_inference or (generate_stats is not None and not generate_stats) else stats
