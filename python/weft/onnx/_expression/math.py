"""Reductions, products, lookups and small formulas that several converters share."""

import math
from collections.abc import Iterable, Sequence

import numpy as np

from .._types import F32, I8, I32, I64, DType, is_float
from .value import Number, Operand, Value, cast, common_type, constant, pointwise, where
from .views import along, axes_of, axis_of, reshape, squeeze, take_range, unsqueeze, with_size


def compute_type(dtype: DType) -> DType:
    return F32 if is_float(dtype) and dtype.itemsize < F32.itemsize else dtype


def widened(x: Value) -> Value:
    """For formulas whose steps must not be stored in 16 bits."""
    return cast(x, compute_type(x.dtype))


def equal(a: Operand, b: Operand) -> Value:
    return pointwise("cmp_eq", a, b)


def unequal(a: Operand, b: Operand) -> Value:
    return pointwise("cmp_neq", a, b)


def exp(x: Value) -> Value:
    return pointwise("exp", x)


def log(x: Value) -> Value:
    return pointwise("log", x)


def log1p(x: Value) -> Value:
    """The quotient undoes the rounding of 1 + x. For f32 and f64."""
    y = x + 1
    return where(equal(y, 1), x, where(x > 1, log(y), log(y) * (x / (y - 1))))


def sqrt(x: Value) -> Value:
    return pointwise("sqrt", x)


def clamp(x: Value, low: Operand | None, high: Operand | None) -> Value:
    if low is not None:
        # Library kernels fuse a relu, and a cap on it, but no other maximum.
        x = pointwise("relu", x) if low == 0 else pointwise("max", x, low)
    return x if high is None else pointwise("min", x, high)


def floor_mod(a: Value, b: Operand) -> Value:
    """The remainder with the sign of b."""
    rest = pointwise("mod", a, b)
    is_opposed = unequal(rest < 0, b < 0) if isinstance(b, Value) else rest < 0 if b > 0 else rest > 0
    return where(unequal(rest, 0) & is_opposed, rest + b, rest)


def reduce(mode: str, x: Value, axes: Iterable[int], keep_dims: bool = True) -> Value:
    axes = tuple(sorted(axes_of(axes, x.rank)))
    if not axes:  # To Weft no axes are all axes.
        return reduce(mode, unsqueeze(x, 0), [0], keep_dims=False)
    shape = tuple(1 if axis in axes else size for axis, size in enumerate(x.shape))
    reduced = Value("reduce", shape, x.dtype, (x,), {"mode": mode, "axes": axes})
    return reduced if keep_dims else squeeze(reduced, *axes)


def softmax(x: Value, axis: int) -> Value:
    return Value("softmax", x.shape, x.dtype, (x,), {"axis": axis_of(axis, x.rank)})


def log_softmax(x: Value, axes: Sequence[int]) -> Value:
    """The largest term of the sum is 1, and would absorb the small ones. So the maxima are counted, and not added."""
    wide = widened(x)
    largest = reduce("max", wide, axes)
    # Without the choice, a product could be fused into the subtraction, and leave its rounding error in place of 0.
    shifted = where(equal(wide, largest), largest, wide) - largest
    is_largest = equal(shifted, 0)
    ties = reduce("sum", cast(is_largest, wide.dtype), axes) - 1
    others = reduce("sum", where(is_largest, 0, exp(shifted)), axes)
    return cast(shifted - log1p(others + ties), x.dtype)


def arg_extreme(op: str, x: Value, axis: int) -> Value:
    """`op` is "argmax" or "argmin". The axis stays."""
    axis = axis_of(axis, x.rank)
    return Value(op, with_size(x.shape, axis, 1), I64, (x,), {"axis": axis, "keep_dims": True})


def matmul(a: Value, b: Value) -> Value:
    """Sums of i8 are i32."""
    if a.rank == 0 or b.rank == 0 or a.shape[-1] != b.shape[-2:][0]:
        raise ValueError(f"{a} cannot be multiplied by {b}")
    columns = b.shape[-1:] if b.rank > 1 else ()
    shape = (*np.broadcast_shapes(a.shape[:-2], b.shape[:-2]), *a.shape[-2:-1], *columns)
    dtype = common_type(a, b)
    return Value("matmul", shape, I32 if dtype == I8 else dtype, (a, b))


def positions(size: int, axis: int, rank: int) -> Value:
    return constant(np.arange(size).reshape(with_size((1,) * rank, axis, size)), I64)


def gather(data: Value, indices: Value, axis: int) -> Value:
    axis = axis_of(axis, data.rank)
    shape = with_size(data.shape, axis, *indices.shape)
    if indices.op == "constant" and indices.size > 0:
        size, listed = data.shape[axis], indices.options["array"].ravel().astype(I64)
        if listed.min() < -size or listed.max() >= size:
            raise ValueError(f"an index is out of range for axis {axis} of {data}")
        listed %= size
        step = int(listed[1] - listed[0]) if listed.size > 1 else 1
        if step > 0 and (np.diff(listed) == step).all():
            return reshape(take_range(data, axis, int(listed[0]), int(listed[-1]) + 1, step), shape)
    return Value("gather", shape, data.dtype, (data, indices), {"axis": axis})


def pick(data: Value, axis: int, indices: Iterable[int]) -> Value:
    return gather(data, constant(list(indices), I64), axis)


def flip(data: Value, axis: int) -> Value:
    return pick(data, axis, reversed(range(data.shape[axis])))


def flat_index(indices: Sequence[Value], sizes: Sequence[int]) -> Value:
    """The row-major position of an index for each axis. It is past the end if one of them is out of range."""
    flat = constant(0, I64)
    for index, size in zip(indices, sizes, strict=True):
        if (
            index.op == "constant"
            and index.size > 0
            and 0 <= index.options["array"].min() <= index.options["array"].max() < size
        ):
            flat = flat * size + cast(index, I64)
            continue
        index = cast(index, I64)
        index = where(index < 0, index + size, index)
        flat = flat * size + where((index >= 0) & (index < size), index, math.prod(sizes))
    return flat


def gather_elements(data: Value, indices: Value, axis: int) -> Value:
    """NumPy's `take_along_axis`, where the other axes of `indices` may be shorter than the data's."""
    axis = axis_of(axis, data.rank)
    every = [indices if each == axis else positions(size, each, data.rank) for each, size in enumerate(indices.shape)]
    return gather(reshape(data, [data.size]), flat_index(every, data.shape), 0)


def pad(x: Value, before: Sequence[int], after: Sequence[int], mode: str = "constant", value: Number = 0) -> Value:
    """The amounts are for the last axes."""
    if not any(before) and not any(after):
        return x
    kept = x.rank - len(before)
    shape = (*x.shape[:kept], *map(sum, zip(x.shape[kept:], before, after, strict=True)))
    return Value("pad", shape, x.dtype, (x, tuple(before), tuple(after)), {"mode": mode, "value": value})


def add_channel_bias(x: Value, bias: Value | None) -> Value:
    return x if bias is None else x + along(bias, 1, x.rank)
