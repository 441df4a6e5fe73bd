"""Reductions, products, lookups and small formulas that several converters share."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from weft._sizes import Shape, Size, Symbolic, assume_at_most, assume_equal, broadcast_shapes, fixed

from .extremes import lies_within
from .ramps import Ramp, ramp_of
from .types import F32, I8, I32, I64, U8, DType, is_float
from .value import (
    Number,
    Operand,
    Value,
    broadcast,
    cast,
    common_type,
    constant,
    number_in,
    pointwise,
    unbroadcast,
    where,
)
from .views import along, axes_of, axis_of, reshape, squeeze, take_range, unsqueeze, with_rank, with_size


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
    """Sums of bytes are i32."""
    if a.rank == 0 or b.rank == 0 or not assume_equal(a.shape[-1], b.shape[-2:][0]):
        raise ValueError(f"{a} cannot be multiplied by {b}")
    columns = b.shape[-1:] if b.rank > 1 else ()
    shape = (*broadcast_shapes(a.shape[:-2], b.shape[:-2]), *a.shape[-2:-1], *columns)
    dtype = common_type(a, b)
    return Value("matmul", shape, I32 if dtype in (I8, U8) else dtype, (a, b))


def positions(size: Size, axis: int, rank: int) -> Value:
    return Ramp.along(with_size((1,) * rank, axis, size), axis).as_value(I64)


def _slice_at_ramp(data: Value, ramp: Ramp, axis: int) -> Value | None:
    varying = ramp.varying_shape
    run = replace(ramp, shape=varying).reshaped((math.prod(varying),))
    step = 0 if run is None else 1 if run.shape == (1,) else run.steps[0]
    if isinstance(step, Symbolic) or step <= 0 or not ramp.lies_within(0, data.shape[axis] - 1):
        return None
    taken = take_range(data, axis, ramp.offset, ramp.offset + (math.prod(varying) - 1) * step + 1, step)
    return broadcast(reshape(taken, with_size(data.shape, axis, *varying)), with_size(data.shape, axis, *ramp.shape))


def gather(data: Value, indices: Value, axis: int) -> Value:
    axis = axis_of(axis, data.rank)
    shape = with_size(data.shape, axis, *indices.shape)
    if indices.op == "constant" and indices.size > 0:
        size, listed = data.shape[axis], indices.options["array"].ravel().astype(I64)
        if not assume_at_most(max(-int(listed.min()), int(listed.max()) + 1), size):
            raise ValueError(f"an index is out of range for axis {axis} of {data}")
        listed = listed % size if isinstance(size, int) else listed
        first, last, step = int(listed[0]), int(listed[-1]), int(listed[1] - listed[0]) if listed.size > 1 else 1
        if step > 0 and (np.diff(listed) == step).all() and (first >= 0 or last < 0):
            origin = size if first < 0 else 0
            return reshape(take_range(data, axis, origin + first, origin + last + 1, step), shape)
    elif indices.is_symbolic and (ramp := ramp_of(indices)) and (taken := _slice_at_ramp(data, ramp, axis)):
        return taken
    return Value("gather", shape, data.dtype, (data, indices), {"axis": axis})


def pick(data: Value, axis: int, indices: Iterable[int]) -> Value:
    return gather(data, constant(list(indices), I64), axis)


def pick_evenly(data: Value, axis: int, start: Size, step: int, count: Size) -> Value:
    return gather(data, Ramp.along((count,), 0, step, start).as_value(I64), axis)


def flip(data: Value, axis: int) -> Value:
    return pick_evenly(data, axis, data.shape[axis] - 1, -1, data.shape[axis])


def flat_index(indices: Sequence[Value], sizes: Sequence[Size]) -> Value:
    """The row-major position of an index for each axis. It is past the end if one of them is out of range."""
    flat = None
    for given, size in zip(indices, sizes, strict=True):
        index = cast(given, I64)
        if not lies_within(given, 0, size - 1):
            index = where(index < 0, index + size, index)
            index = where((index >= 0) & (index < size), index, math.prod(sizes))
        flat = index if flat is None or number_in(flat) == 0 else flat * size + index
    return broadcast(flat or constant(0, I64), broadcast_shapes((), *(each.shape for each in indices)))


def without_rows(indices: Value, shape: Shape, axis: int) -> Value:
    """Leaves out the last axes, after `axis`, on which they are broadcast to `shape`. Each then stands for a row."""
    distinct, rank = with_rank(unbroadcast(indices), indices.rank), indices.rank
    while rank - 1 > axis and distinct.shape[rank - 1] == 1 and indices.shape[rank - 1] == shape[rank - 1]:
        rank -= 1
    return broadcast(reshape(distinct, distinct.shape[:rank]), indices.shape[:rank])


def gather_elements(data: Value, indices: Value, axis: int) -> Value:
    """NumPy's `take_along_axis`, where the other axes of `indices` may be shorter than the data's."""
    axis = axis_of(axis, data.rank)
    indices = without_rows(indices, data.shape, axis)
    sizes, row = data.shape[: indices.rank], data.shape[indices.rank :]
    every = [indices if each == axis else positions(size, each, len(sizes)) for each, size in enumerate(indices.shape)]
    return gather(reshape(data, [math.prod(sizes), *row]), flat_index(every, sizes), 0)


def pad(
    x: Value, before: Sequence[Size], after: Sequence[Size], mode: str = "constant", value: Number | Symbolic = 0
) -> Value:
    """The amounts are for the last axes."""
    if all(amount == 0 for amount in (*before, *after)):
        return x
    if not all(assume_at_most(0, amount) for amount in (*before, *after)):
        raise ValueError(f"{x} cannot be padded by {list(before)} and {list(after)}")
    if mode != "constant" and not all(size > 0 for size in x.shape if isinstance(size, Symbolic)):
        fixed(x.shape)  # Only a constant can pad an empty axis.
    value = int(value) if isinstance(value, Symbolic) else value
    kept = x.rank - len(before)
    shape = (*x.shape[:kept], *map(sum, zip(x.shape[kept:], before, after, strict=True)))
    return Value("pad", shape, x.dtype, (x, tuple(before), tuple(after)), {"mode": mode, "value": value})


def add_channel_bias(x: Value, bias: Value | None) -> Value:
    return x if bias is None else x + along(bias, 1, x.rank)
