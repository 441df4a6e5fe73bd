"""Ops on single elements. Their operands broadcast as in NumPy."""

import dataclasses
from collections.abc import Mapping

from weft._builder import Builder
from weft._enums import pointwise_mode
from weft._error import graph_error
from weft._tensor import DataType, Operand, Tensor, TensorLike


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


class PointwiseOps(Builder):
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

    def cast(
        self,
        input: TensorLike,
        data_type: DataType,
        *,
        compute_data_type: DataType | None = None,
        name: str | None = None,
    ) -> Tensor:
        """Floats round to the nearest. To an integer they truncate and saturate, and to bool it is `!= 0`."""
        return self._one("cast", locals())

    def identity(
        self, input: TensorLike, *, compute_data_type: DataType | None = None, name: str | None = None
    ) -> Tensor:
        """A copy, which lets an input be an output."""
        return self._apply("identity", locals())

    def add(
        self, a: Operand, b: Operand, *, compute_data_type: DataType | None = None, name: str | None = None
    ) -> Tensor:
        """a + b"""
        return self._apply("add", locals())

    def add_square(
        self, a: Operand, b: Operand, *, compute_data_type: DataType | None = None, name: str | None = None
    ) -> Tensor:
        """a + b * b"""
        return self._apply("add_square", locals())

    def sub(
        self, a: Operand, b: Operand, *, compute_data_type: DataType | None = None, name: str | None = None
    ) -> Tensor:
        """a - b"""
        return self._apply("sub", locals())

    def mul(
        self, a: Operand, b: Operand, *, compute_data_type: DataType | None = None, name: str | None = None
    ) -> Tensor:
        """a * b"""
        return self._apply("mul", locals())

    def div(
        self, a: Operand, b: Operand, *, compute_data_type: DataType | None = None, name: str | None = None
    ) -> Tensor:
        """a / b. On integers it truncates, and gives 0 where b is 0."""
        return self._apply("div", locals())

    def mod(
        self, a: Operand, b: Operand, *, compute_data_type: DataType | None = None, name: str | None = None
    ) -> Tensor:
        """The remainder, with the sign of a. On integers it gives 0 where b is 0."""
        return self._apply("mod", locals())

    def max(
        self, a: Operand, b: Operand, *, compute_data_type: DataType | None = None, name: str | None = None
    ) -> Tensor:
        """The larger, or NaN if either is NaN."""
        return self._apply("max", locals())

    def min(
        self, a: Operand, b: Operand, *, compute_data_type: DataType | None = None, name: str | None = None
    ) -> Tensor:
        """The smaller, or NaN if either is NaN."""
        return self._apply("min", locals())

    def abs(self, input: TensorLike, *, compute_data_type: DataType | None = None, name: str | None = None) -> Tensor:
        """The magnitude."""
        return self._apply("abs", locals())

    def neg(self, input: TensorLike, *, compute_data_type: DataType | None = None, name: str | None = None) -> Tensor:
        """-x"""
        return self._apply("neg", locals())

    def ceil(self, input: TensorLike, *, compute_data_type: DataType | None = None, name: str | None = None) -> Tensor:
        """Rounds up."""
        return self._apply("ceil", locals())

    def floor(self, input: TensorLike, *, compute_data_type: DataType | None = None, name: str | None = None) -> Tensor:
        """Rounds down."""
        return self._apply("floor", locals())

    def round(self, input: TensorLike, *, compute_data_type: DataType | None = None, name: str | None = None) -> Tensor:
        """Rounds to the nearest integer, and ties to even."""
        return self._apply("round", locals())

    def relu(
        self,
        input: TensorLike,
        *,
        alpha: float | None = None,
        compute_data_type: DataType | None = None,
        name: str | None = None,
    ) -> Tensor:
        """x if x > 0, else alpha * x. alpha is 0 unless given."""
        return self._apply("relu", locals())

    def pow(
        self, a: Operand, b: Operand, *, compute_data_type: DataType | None = None, name: str | None = None
    ) -> Tensor:
        """a ** b, as a float."""
        return self._apply("pow", locals())

    def atan2(
        self, a: Operand, b: Operand, *, compute_data_type: DataType | None = None, name: str | None = None
    ) -> Tensor:
        """The angle of the point (b, a)."""
        return self._apply("atan2", locals())

    def exp(self, input: TensorLike, *, compute_data_type: DataType | None = None, name: str | None = None) -> Tensor:
        """e ** x"""
        return self._apply("exp", locals())

    def log(self, input: TensorLike, *, compute_data_type: DataType | None = None, name: str | None = None) -> Tensor:
        """The natural logarithm."""
        return self._apply("log", locals())

    def sqrt(self, input: TensorLike, *, compute_data_type: DataType | None = None, name: str | None = None) -> Tensor:
        """The square root."""
        return self._apply("sqrt", locals())

    def rsqrt(self, input: TensorLike, *, compute_data_type: DataType | None = None, name: str | None = None) -> Tensor:
        """1 / sqrt(x)"""
        return self._apply("rsqrt", locals())

    def reciprocal(
        self, input: TensorLike, *, compute_data_type: DataType | None = None, name: str | None = None
    ) -> Tensor:
        """1 / x"""
        return self._apply("reciprocal", locals())

    def sin(self, input: TensorLike, *, compute_data_type: DataType | None = None, name: str | None = None) -> Tensor:
        """The sine."""
        return self._apply("sin", locals())

    def cos(self, input: TensorLike, *, compute_data_type: DataType | None = None, name: str | None = None) -> Tensor:
        """The cosine."""
        return self._apply("cos", locals())

    def tan(self, input: TensorLike, *, compute_data_type: DataType | None = None, name: str | None = None) -> Tensor:
        """The tangent."""
        return self._apply("tan", locals())

    def erf(self, input: TensorLike, *, compute_data_type: DataType | None = None, name: str | None = None) -> Tensor:
        """The error function."""
        return self._apply("erf", locals())

    def tanh(self, input: TensorLike, *, compute_data_type: DataType | None = None, name: str | None = None) -> Tensor:
        """The hyperbolic tangent."""
        return self._apply("tanh", locals())

    def sigmoid(
        self, input: TensorLike, *, compute_data_type: DataType | None = None, name: str | None = None
    ) -> Tensor:
        """1 / (1 + exp(-x))"""
        return self._apply("sigmoid", locals())

    def elu(
        self,
        input: TensorLike,
        *,
        alpha: float | None = None,
        compute_data_type: DataType | None = None,
        name: str | None = None,
    ) -> Tensor:
        """x if x > 0, else alpha * (exp(x) - 1). alpha is 1 unless given."""
        return self._apply("elu", locals())

    def gelu(self, input: TensorLike, *, compute_data_type: DataType | None = None, name: str | None = None) -> Tensor:
        """x / 2 * (1 + erf(x / sqrt(2)))"""
        return self._apply("gelu", locals())

    def gelu_approx_tanh(
        self, input: TensorLike, *, compute_data_type: DataType | None = None, name: str | None = None
    ) -> Tensor:
        """x / 2 * (1 + tanh(sqrt(2 / pi) * (x + 0.044715 * x ** 3)))"""
        return self._apply("gelu_approx_tanh", locals())

    def softplus(
        self,
        input: TensorLike,
        *,
        alpha: float | None = None,
        compute_data_type: DataType | None = None,
        name: str | None = None,
    ) -> Tensor:
        """log(1 + exp(alpha * x)) / alpha. alpha is 1 unless given."""
        return self._apply("softplus", locals())

    def silu(
        self,
        input: TensorLike,
        *,
        alpha: float | None = None,
        compute_data_type: DataType | None = None,
        name: str | None = None,
    ) -> Tensor:
        """x * sigmoid(alpha * x), which cuDNN calls swish. alpha is 1 unless given."""
        return self._apply("silu", locals())

    def cmp_eq(
        self, a: Operand, b: Operand, *, compute_data_type: DataType | None = None, name: str | None = None
    ) -> Tensor:
        """a == b"""
        return self._apply("cmp_eq", locals())

    def cmp_neq(
        self, a: Operand, b: Operand, *, compute_data_type: DataType | None = None, name: str | None = None
    ) -> Tensor:
        """a != b"""
        return self._apply("cmp_neq", locals())

    def cmp_gt(
        self, a: Operand, b: Operand, *, compute_data_type: DataType | None = None, name: str | None = None
    ) -> Tensor:
        """a > b"""
        return self._apply("cmp_gt", locals())

    def cmp_ge(
        self, a: Operand, b: Operand, *, compute_data_type: DataType | None = None, name: str | None = None
    ) -> Tensor:
        """a >= b"""
        return self._apply("cmp_ge", locals())

    def cmp_lt(
        self, a: Operand, b: Operand, *, compute_data_type: DataType | None = None, name: str | None = None
    ) -> Tensor:
        """a < b"""
        return self._apply("cmp_lt", locals())

    def cmp_le(
        self, a: Operand, b: Operand, *, compute_data_type: DataType | None = None, name: str | None = None
    ) -> Tensor:
        """a <= b"""
        return self._apply("cmp_le", locals())

    def logical_and(
        self, a: Operand, b: Operand, *, compute_data_type: DataType | None = None, name: str | None = None
    ) -> Tensor:
        """a and b, on bools."""
        return self._apply("logical_and", locals())

    def logical_or(
        self, a: Operand, b: Operand, *, compute_data_type: DataType | None = None, name: str | None = None
    ) -> Tensor:
        """a or b, on bools."""
        return self._apply("logical_or", locals())

    def logical_not(
        self, input: TensorLike, *, compute_data_type: DataType | None = None, name: str | None = None
    ) -> Tensor:
        """not x, on bools."""
        return self._apply("logical_not", locals())

    def gen_index(
        self, input: TensorLike, *, axis: int = -1, compute_data_type: DataType | None = None, name: str | None = None
    ) -> Tensor:
        """Each element's index along `axis`. Only the input's shape counts."""
        return self._apply("gen_index", locals())

    def binary_select(
        self,
        a: Operand,
        b: Operand,
        mask: TensorLike,
        *,
        compute_data_type: DataType | None = None,
        name: str | None = None,
    ) -> Tensor:
        """a where the mask is true, and b elsewhere."""
        return self._apply("binary_select", locals())

    def dropout(
        self,
        input: TensorLike,
        seed: Operand,
        offset: Operand,
        *,
        probability: float = 0.5,
        compute_data_type: DataType | None = None,
        name: str | None = None,
    ) -> Tensor:
        """Zeroes elements at random, and divides the others by 1 - probability.

        The seed and the offset are each an integer or a one-element tensor. Equal ones give equal masks, so the same
        call on the result's gradient is the backward pass.
        """
        return self._one("dropout", locals())
