"""Ops that rearrange, cut, repeat or pad a tensor."""

import math
from collections.abc import Sequence

from weft._expression import views
from weft._expression.math import pad, pick_evenly, positions
from weft._expression.ramps import Ramp
from weft._expression.value import Value, broadcast, full, number_in, where
from weft._expression.views import axes_of, axis_of, count_of, reshape, take_range, transpose, with_size
from weft._sizes import Shape, Size, Symbolic, broadcast_shapes, is_always_at_most, is_equal

from .._node import Node, converts
from .._types import BOOL, I64


def _clamped(size: Size, low: Size, high: Size) -> Size:
    if is_always_at_most(high, size):
        return high
    return low if is_always_at_most(size, low) or size < low else high if size > high else size


@converts("Reshape")
def reshape_op(node: Node, x: Value, shape: Value | None = None) -> Value:
    sizes = node.sizes(shape, "shape")
    if not node.get("allowzero"):
        sizes = [size if size in x.shape[axis : axis + 1] else size or x.shape[axis] for axis, size in enumerate(sizes)]
    y = reshape(x, sizes)
    return _split_by_lookup(x, y.shape) or y


def _split_by_lookup(x: Value, shape: Shape) -> Value | None:
    """For a padded axis that is split into ranged ones, as when relative positions are skewed.

    A general plan cannot see that such a sum of sizes is a product.
    """
    count = len(shape) - x.rank + 1
    for axis, size in enumerate(x.shape) if x.op == "pad" and count > 1 else ():
        parts = shape[axis : axis + count]
        is_sum = isinstance(size, Symbolic) and len(size.terms) > 1
        if is_sum and with_size(x.shape, axis, *parts) == shape and sum(isinstance(it, Symbolic) for it in parts) > 1:
            strides = [math.prod(parts[each + 1 :]) for each in range(count)]
            steps = tuple(0 if part == 1 else stride for part, stride in zip(parts, strides, strict=True))
            return Value("gather", shape, x.dtype, (x, Ramp(parts, steps).as_value(I64)), {"axis": axis})
    return None


@converts("Flatten")
def flatten(node: Node, x: Value) -> Value:
    axis = x.rank if node["axis"] == x.rank else axis_of(node["axis"], x.rank)
    return reshape(x, [math.prod(x.shape[:axis]), math.prod(x.shape[axis:])])


@converts("Squeeze")
def squeeze(node: Node, x: Value, axes: Value | None = None) -> Value:
    if axes is None and node.get("axes") is None:
        return reshape(x, [size for size in x.shape if not is_equal(size, 1)])
    return views.squeeze(x, *node.integers(axes, "axes"))


@converts("Unsqueeze")
def unsqueeze(node: Node, x: Value, axes: Value | None = None) -> Value:
    return views.unsqueeze(x, *node.integers(axes, "axes"))


@converts("Transpose")
def transpose_op(node: Node, x: Value) -> Value:
    return transpose(x, node.get("perm", range(x.rank)[::-1]))


@converts("Concat")
def concat(node: Node, *parts: Value) -> Value:
    return views.concat(parts, node.get("axis", 1))


def _even_parts(size: Size, count: int) -> list[Size]:
    most = -(-size // count)
    return [_clamped(size - part * most, 0, most) for part in range(count)]


@converts("Split")
def split(node: Node, x: Value, sizes: Value | None = None) -> list[Value]:
    axis = axis_of(node.get("axis", 0), x.rank)
    return views.split(x, axis, node.sizes(sizes, "split") or _even_parts(x.shape[axis], len(node.outputs)))


@converts("Slice")
def slice_op(
    node: Node,
    x: Value,
    starts: Value | None = None,
    ends: Value | None = None,
    axes: Value | None = None,
    steps: Value | None = None,
) -> Value:
    firsts, lasts = node.sizes(starts, "starts"), node.sizes(ends, "ends")
    cut_axes = axes_of(node.integers(axes, "axes") or range(len(firsts)), x.rank)
    for axis, start, stop, step in zip(cut_axes, firsts, lasts, node.integers(steps) or [1] * len(firsts), strict=True):
        size = x.shape[axis]
        start, stop = (each + size if each < 0 else each for each in (start, stop))
        if step > 0:
            x = take_range(x, axis, _clamped(start, 0, size), _clamped(stop, 0, size), step)
        elif size != 0:  # From before the first element, ONNX starts at that element, where Python finds none.
            start, stop = _clamped(start, 0, size - 1), _clamped(stop, -1, size - 1)
            x = pick_evenly(x, axis, start, step, count_of(start, stop, step))
    return x


@converts("Expand")
def expand(node: Node, x: Value, shape: Value) -> Value:
    return broadcast(x, broadcast_shapes(x.shape, node.sizes(shape)))


@converts("Tile")
def tile(node: Node, x: Value, repeats: Value, axis: Value | None = None) -> Value:
    counts = node.sizes(repeats)
    if axis is not None:
        counts = list(with_size((1,) * x.rank, node.integer(axis), *counts))
    for each, (size, count) in enumerate(zip(x.shape, counts, strict=True)):
        copies = broadcast(views.unsqueeze(x, each), with_size(x.shape, each, count, size)) if count != 1 else x
        x = reshape(copies, with_size(x.shape, each, count * size))
    return x


@converts("DepthToSpace")
def depth_to_space(node: Node, x: Value) -> Value:
    (batch, depth, height, width), block = x.shape, node["blocksize"]
    channels = depth // block**2
    if node.get("mode", "DCR") == "DCR":
        x = transpose(reshape(x, [batch, block, block, channels, height, width]), [0, 3, 4, 1, 5, 2])
    else:
        x = transpose(reshape(x, [batch, channels, block, block, height, width]), [0, 1, 4, 2, 5, 3])
    return reshape(x, [batch, channels, height * block, width * block])


@converts("SpaceToDepth")
def space_to_depth(node: Node, x: Value) -> Value:
    (batch, channels, height, width), block = x.shape, node["blocksize"]
    x = reshape(x, [batch, channels, height // block, block, width // block, block])
    x = transpose(x, [0, 3, 5, 1, 2, 4] if node.get("mode", "DCR") == "DCR" else [0, 1, 3, 5, 2, 4])
    return reshape(x, [batch, channels * block**2, height // block, width // block])


@converts("Pad")
def pad_op(
    node: Node, x: Value, pads: Value | None = None, filler: Value | None = None, axes: Value | None = None
) -> Value:
    mode = node.choice("mode", {mode: mode for mode in ("constant", "reflect", "edge", "wrap")})
    amounts = node.sizes(pads, "pads" if node.version > 1 else "paddings")
    padded_axes = axes_of(node.integers(axes) or range(x.rank), x.rank)
    before: list[Size] = [0] * x.rank
    after = before.copy()
    for axis, low, high in zip(padded_axes, amounts[: len(padded_axes)], amounts[len(padded_axes) :], strict=True):
        start, crop = (0 if amount >= 0 else -amount for amount in (low, high))
        stop, size = x.shape[axis] - crop, x.shape[axis] + low + high
        if size < 0 or (start > stop and mode != "constant"):
            raise ValueError(f"the pads {low} and {high} crop more than axis {axis} has")
        if start > stop:  # The crop reaches into the padding of the other side.
            x, before[axis] = take_range(x, axis, 0, 0), size
        else:
            x, before[axis], after[axis] = take_range(x, axis, start, stop), low + start, high + crop

    if filler is None or filler.size == 0 or mode != "constant":
        return pad(x, before, after, mode, node.get("value", 0))
    return pad_with(x, before, after, filler)


def pad_with(x: Value, before: Sequence[Size], after: Sequence[Size], filler: Value) -> Value:
    """The amounts are for the last axes."""
    if (number := number_in(filler)) is not None and float(number) == number:
        return pad(x, before, after, value=number)
    padded, is_inside = pad(x, before, after), full((), True, BOOL)
    for axis, low in enumerate(before, x.rank - len(before)):
        if padded.shape[axis] != x.shape[axis]:
            position = positions(padded.shape[axis], axis, x.rank)
            is_inside &= (position >= low) & (position < low + x.shape[axis])
    return where(is_inside, padded, reshape(filler, ()))
