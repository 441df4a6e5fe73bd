"""Runs the products of an f32 model in 16 bits: matmuls, convolutions and attention.

Their results stay narrow through biases, activations and views, as far as those meet nothing else. So norms, softmaxes
and the residual stream of a transformer stay in f32. In f16, so does every value whose magnitude has no fitting bound,
and every value on its way to a logarithm or a divisor, which must not underflow.
"""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

from weft._expression.math import reduce
from weft._expression.value import Value, cast, constant, in_order, unbroadcast

from ._errors import invalid_argument
from ._magnitudes import Magnitudes, is_distribution
from ._rewriting import rewritten, with_dependencies
from ._types import BF16, F16, F32, DType

LARGEST_F16 = 60_000  # with room for the roundings that the bounds do not count
LEAST_F16 = 2.0**-10  # Under this, even the largest elements of a tensor are all but subnormal.
HEADROOM = 16  # over the magnitudes of the examples

_FACTOR_COUNTS = {"conv_dgrad": 2, "conv_fprop": 2, "grouped_matmul": 2, "matmul": 2, "sdpa": 3}
_MOVING = {"broadcast", "concat", "pad", "slice", "view"}
_KEEPING_SMALL = {*_MOVING, "abs", "add", "avg_pool", "div", "max", "max_pool", "min", "mul", "neg", "relu", "resize"}
_MAGNIFIED_OPERAND = {"div": 1, "log": 0, "pow": 0, "reciprocal": 0, "rsqrt": 0}  # where a tiny number is not a 0
_FOLLOWING = {
    *("add", "div", "max", "min", "mul", "neg", "sub"),
    *("elu", "erf", "gelu", "gelu_approx_tanh", "relu", "sigmoid", "silu", "tanh"),
    *("avg_pool", "batchnorm_inference", "max_pool", "resize", "rotary_embedding"),
}


@dataclass(frozen=True)
class Precision:
    half: DType | None
    allows_tf32: bool
    peaks: Mapping[str, float] = field(default_factory=dict)  # on the examples, by `_label`
    is_calibrating: bool = False

    @classmethod
    def of(cls, name: str | None, allow_tf32: bool) -> Self:
        if name not in (None, "f16", "bf16"):
            raise invalid_argument(f'precision is "f16" or "bf16", not {name!r}')
        return cls({None: None, "f16": F16, "bf16": BF16}[name], allow_tf32 or name is not None)

    def with_peaks(self, peaks: Iterable[tuple[str, float]]) -> Self:
        merged = dict(self.peaks)
        for label, peak in peaks:
            merged[label] = max(merged.get(label, 0), math.inf if math.isnan(peak) else peak)
        return replace(self, peaks=merged)

    def applied(self, roots: list[Value]) -> list[Value]:
        if self.half is None:
            return roots
        if self.is_calibrating:
            return rewritten(roots, lambda _, new: _outer_product(new) or new)
        if self.half == BF16:
            return rewritten(roots, _Narrower(BF16, None, set()).replacement)
        return rewritten(roots, _Narrower(F16, Magnitudes(roots, self._assumed), _magnified(roots)).replacement)

    def _assumed(self, value: Value) -> float:
        """An example in which a tensor is empty or all zeros says nothing of it."""
        return HEADROOM * self.peaks.get(_label(value), 0) or math.inf


def checked_examples(examples: object, precision: Precision) -> bool:
    """Whether there are any that matter."""
    if not isinstance(examples, list | tuple):
        raise invalid_argument(f"examples must be a list of inputs, not a {type(examples).__name__}")
    if examples and precision.half is None:
        raise invalid_argument("examples serve only to choose what runs in f16, and no precision is given")
    return bool(examples) and precision.half == F16


def _label(value: Value) -> str:
    return f"{value.origin}:{value.op}"


def _factors(value: Value) -> Sequence[Value]:
    return value.operands[: _FACTOR_COUNTS.get(value.op, 0)] if value.dtype == F32 else ()


def peaks_of(outputs: Sequence[Value]) -> list[tuple[str, Value]]:
    """The largest magnitude of each factor and result of a product, by label. Values with one label count together."""
    every = in_order(outputs)
    labels = {_label(it) for each in every if _factors(each) for it in (each, *_factors(each)) if it.reads_input}
    watched = [each for each in every if each.dtype == F32 and _label(each) in labels] or outputs
    return [(_label(each), reduce("amax", cast(each, F32), range(each.rank), keep_dims=False)) for each in watched]


def _outer_product(value: Value) -> Value | None:
    """Rotary embeddings multiply their positions so, and even TF32 would round those."""
    if value.op != "matmul" or value.dtype != F32 or any(each.rank < 2 for each in value.operands):
        return None
    a, b = value.operands
    product: Value | None = a * b if a.shape[-1] == 1 else None
    return product


def _magnified(roots: Sequence[Value]) -> set[Value]:
    """The values whose tiny elements decide a large result, as an epsilon does before a logarithm."""
    found: set[Any] = set()
    for value in reversed(in_order(roots)):
        if value in found and value.op in _KEEPING_SMALL:
            found.update(value.dependencies())
        if value.op in _MAGNIFIED_OPERAND and not _is_positive_power(value):
            found.add(value.operands[_MAGNIFIED_OPERAND[value.op]])
    return found


def _is_positive_power(value: Value) -> bool:
    return value.op == "pow" and not isinstance(exponent := value.operands[1], Value) and exponent >= 1


def _is_quantized(value: Value) -> bool:
    return (value.operands[0] if value.op == "view" else value).op == "dequantize"


class _Narrower:
    """A value that is computed in 16 bits is replaced by its exact cast to f32, which a narrow reader leaves out."""

    def __init__(self, half: DType, magnitudes: Magnitudes | None, wide: Collection[Value]) -> None:
        self._half, self._magnitudes, self._wide = half, magnitudes, wide
        self._narrowed: dict[Value, Value] = {}

    def replacement(self, old: Value, new: Value) -> Value:
        if old.dtype != F32:
            return new
        if old in self._wide:
            return _outer_product(new) or new
        if _factors(old):
            return _outer_product(new) or self._product(old, new)
        if old.op not in _MOVING and old.op not in _FOLLOWING:
            return new
        data = [each for each in new.dependencies() if each.reads_input]
        is_square = old.op == "mul" and old.operands[0] is old.operands[1]  # of a norm, where it must not underflow
        is_quotient = old.op == "div" and isinstance(old.operands[1], Value)
        if not (data and all(map(self._is_narrow, data)) and self._fits(old)) or is_square or is_quotient:
            return new

        def operand(each: Value) -> Value:
            return self._narrow(each) if each in data or old.op in _MOVING else each

        return cast(with_dependencies(new, operand, dtype=self._half), F32)

    def _product(self, old: Value, new: Value) -> Value:
        factors = _factors(old)
        if not (old.reads_input and all(map(self._fits, factors))) or all(map(_is_quantized, factors)):
            return new
        operands = (*map(self._narrow, new.operands[: len(factors)]), *new.operands[len(factors) :])
        are_scores = old.op == "matmul" and factors[1].reads_input and not is_distribution(factors[0])
        dtype = self._half if self._fits(old) and not are_scores else F32
        return cast(replace(new, operands=operands, dtype=dtype), F32)

    def _fits(self, value: Value) -> bool:
        return self._magnitudes is None or LEAST_F16 <= self._magnitudes.peak(value) <= LARGEST_F16

    def _is_narrow(self, value: Value) -> bool:
        source = unbroadcast(value)
        return source.op == "cast" and source.operands[0].dtype == self._half

    def _narrow(self, value: Value) -> Value:
        """The cast goes before any views, where it can join the op that makes the data."""
        if value not in self._narrowed:
            if value.op == "cast" and self._is_narrow(value):
                narrow = value.operands[0]
            elif value.op == "constant":
                narrow = constant(value.options["array"].astype(self._half))
            elif value.op in ("broadcast", "view"):
                narrow = with_dependencies(value, self._narrow, dtype=self._half)
            elif value.op == "block_dequantize":
                data, scales, *rest = value.operands
                narrow = replace(value, operands=(data, self._narrow(scales), *rest), dtype=self._half)
            else:
                narrow = cast(value, self._half)
            narrow.origin = narrow.origin or value.origin
            self._narrowed[value] = narrow
        return self._narrowed[value]
