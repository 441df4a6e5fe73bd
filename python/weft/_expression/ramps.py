"""Integer tensors that are linear in their indices, as positions are.

For fixed shapes these are constants, whose elements show which comparison always holds and which lookup is a slice.
A ramp shows the same for symbolic shapes.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import Any, Self

import numpy as np

from weft._sizes import Shape, Size, Symbolic, is_always_at_most, quotient

from .types import BOOL, I32, I64, Array, DType
from .value import LARGEST_SEARCHED, Operand, Value, broadcast, constant, full
from .views import view_parts, with_size

# For each comparison of a with b: the sign s and the margin m for which it is s * (a - b) >= m.
ORDERINGS = {"cmp_ge": (1, 0), "cmp_gt": (1, 1), "cmp_le": (-1, 0), "cmp_lt": (-1, 1)}


@dataclass(frozen=True)
class Ramp:
    """Each element is `offset` plus its indices times the `steps`. The step of an axis of size 1 is 0."""

    shape: Shape
    steps: Shape
    offset: Size = 0

    @classmethod
    def along(cls, shape: Shape, axis: int, step: Size = 1, offset: Size = 0) -> Self:
        return cls(shape, with_size((0,) * len(shape), axis, 0 if shape[axis] == 1 else step), offset)

    @property
    def varying_shape(self) -> Shape:
        return tuple(1 if step == 0 else size for size, step in zip(self.shape, self.steps, strict=True))

    @property
    def is_uniform(self) -> bool:
        return all(step == 0 for step in self.steps)

    def extremes(self) -> tuple[Size, Size] | None:
        """The least and the largest element, unless a step may have either sign."""
        low = high = self.offset
        for size, step in zip(self.shape, self.steps, strict=True):
            if is_always_at_most(0, step):
                high += (size - 1) * step
            elif is_always_at_most(step, 0):
                low += (size - 1) * step
            else:
                return None
        return low, high

    def lies_within(self, low: Size, high: Size) -> bool:
        extremes = self.extremes()
        return extremes is not None and is_always_at_most(low, extremes[0]) and is_always_at_most(extremes[1], high)

    def expanded(self, shape: Shape) -> "Ramp":
        return Ramp(shape, (0,) * (len(shape) - len(self.shape)) + self.steps, self.offset)

    def times(self, factor: Size) -> "Ramp":
        return Ramp(self.shape, tuple(step * factor for step in self.steps), self.offset * factor)

    def plus(self, other: "Ramp") -> "Ramp":
        steps = tuple(a + b for a, b in zip(self.steps, other.steps, strict=True))
        return Ramp(self.shape, steps, self.offset + other.offset)

    def reshaped(self, shape: Shape) -> "Ramp | None":
        """None where a view with such strides would need a copy."""
        runs: list[tuple[Size, Size]] = []  # of evenly spaced elements: their count and their step, the innermost last
        for size, step in zip(self.shape, self.steps, strict=True):
            if size != 1:
                runs.append((runs.pop()[0] * size if runs and runs[-1][1] == size * step else size, step))
        steps: list[Size] = []
        for size in reversed(shape):
            if size == 1:
                steps.append(0)
                continue
            if not runs or (rest := quotient(runs[-1][0], size)) is None:
                return None
            steps.append(step := runs.pop()[1])
            runs += [(rest, step * size)] if rest != 1 else []
        return Ramp(shape, tuple(reversed(steps)), self.offset)

    def elements(self, dtype: Any = I64) -> Array:
        """Of a fixed shape."""
        total: Array = np.full(self.shape, self.offset, dtype)
        for index, step in zip(np.indices(self.shape, sparse=True), self.steps, strict=True):
            total += index.astype(dtype) * np.array(step, dtype)
        return total

    def as_value(self, dtype: DType) -> Value:
        shape = self.varying_shape
        if any(isinstance(each, Symbolic) for each in (*shape, *self.steps, self.offset)):
            core = Value("ramp", shape, dtype, options={"steps": self.steps, "offset": self.offset})
        else:
            core = constant(replace(self, shape=shape).elements(), dtype)
        return broadcast(core, self.shape)


def _of_constant(value: Value) -> Ramp | None:
    if not 0 < value.size <= LARGEST_SEARCHED:
        return None
    array, corner = value.options["array"], (0,) * value.rank
    offset = int(array[corner])
    steps = (int(array[with_size(corner, axis, int(size > 1))]) - offset for axis, size in enumerate(value.shape))
    ramp = Ramp(value.shape, tuple(steps), offset)
    return ramp if ramp.lies_within(-(1 << 62), 1 << 62) and (array == ramp.elements()).all() else None


def _of_view(value: Value) -> Ramp | None:
    source, factors, order = view_parts(value)
    if (ramp := ramp_of(source)) is None or (split := ramp.reshaped(factors)) is None:
        return None
    moved = Ramp(tuple(factors[each] for each in order), tuple(split.steps[each] for each in order), ramp.offset)
    return moved.reshaped(value.shape)


def _starts(parts: Sequence[Value], axis: int) -> list[Size]:
    return [0, *accumulate(part.shape[axis] for part in parts[:-1])]


def _of_slice(value: Value) -> Ramp | None:
    source, axis, start, _ = value.operands
    if source.op == "concat" and source.options["axis"] == axis and value.options["step"] == 1:
        for part, first in zip(source.operands, _starts(source.operands, axis), strict=True):
            if first == start and part.shape == value.shape:
                return ramp_of(part)
    if (ramp := ramp_of(source)) is None:
        return None
    step = 0 if value.shape[axis] == 1 else ramp.steps[axis] * value.options["step"]
    return Ramp(value.shape, with_size(ramp.steps, axis, step), ramp.offset + start * ramp.steps[axis])


def _of_concat(value: Value) -> Ramp | None:
    axis, parts = value.options["axis"], [each for each in map(ramp_of, value.operands) if each]
    if len(parts) < len(value.operands):
        return None
    first = parts[0]
    step = parts[1].offset - first.offset if first.shape[axis] == 1 else first.steps[axis]
    for part, start in zip(parts, _starts(value.operands, axis), strict=True):
        steps = with_size(first.steps, axis, 0 if part.shape[axis] == 1 else step)
        if (part.steps, part.offset) != (steps, first.offset + start * step):
            return None
    return Ramp(value.shape, with_size(first.steps, axis, step), first.offset)


def _operands(value: Value) -> list[Ramp] | None:
    ramps = [ramp.expanded(value.shape) for ramp in map(ramp_of, value.operands) if ramp]
    return ramps if len(ramps) == len(value.operands) else None


def _of_arithmetic(value: Value) -> Ramp | None:
    if (operands := _operands(value)) is None:
        return None
    a, b = operands[0], operands[-1]
    match value.op:
        case "add" | "sub":
            return a.plus(b.times(1 if value.op == "add" else -1))
        case "mul":
            return a.times(b.offset) if b.is_uniform else b.times(a.offset) if a.is_uniform else None
    return a.times(-1) if value.op == "neg" else a


def ramp_of(value: Operand) -> Ramp | None:
    if not isinstance(value, Value):
        return None if isinstance(value, float) else Ramp((), (), value)
    if value.reads_input or value.dtype not in (I32, I64):
        return None
    ramp = None
    match value.op:
        case "ramp":
            return Ramp(value.shape, value.options["steps"], value.options["offset"])
        case "sizes" if value.size == 1:
            return Ramp(value.shape, (0,) * value.rank, value.options["sizes"][0])
        case "constant":
            return _of_constant(value)
        case "view":
            return _of_view(value)
        case "slice":
            return _of_slice(value)
        case "concat":
            return _of_concat(value)
        case "add" | "broadcast" | "cast" | "mul" | "neg" | "sub":
            ramp = _of_arithmetic(value)
    limits = np.iinfo(value.dtype)
    return ramp if ramp and ramp.lies_within(limits.min, limits.max) else None


def excess_of(comparison: Value) -> Ramp | None:
    """What is not negative just where one of the `ORDERINGS` holds."""
    if comparison.op not in ORDERINGS or (operands := _operands(comparison)) is None:
        return None
    sign, margin = ORDERINGS[comparison.op]
    difference = operands[0].plus(operands[1].times(-1)).times(sign)
    return replace(difference, offset=difference.offset - margin)


def simplified(value: Value) -> Value:
    """A ramp in its own form, or the answer of a comparison that has only one. Anything else stays."""
    if ramp := ramp_of(value):
        return ramp.as_value(value.dtype)
    if (excess := excess_of(value)) and (extremes := excess.extremes()):
        holds = is_always_at_most(0, extremes[0])
        if holds or is_always_at_most(extremes[1], -1):
            return full(value.shape, holds, BOOL)
    return value
