"""Fourier transforms, as matmuls in f64. A long one is split into short ones, as by Cooley and Tukey."""

import math

import numpy as np

from weft._expression.math import equal, gather, matmul, pad, positions
from weft._expression.value import Value, cast, constant, where
from weft._expression.views import axis_of, move_axis, reshape, stack, take, take_range, transpose, unsqueeze
from weft._sizes import assume_at_most

from .._node import Node, converts
from .._types import F64, Array, dtype_of

LONGEST_WHOLE = 512  # Up to this length, one matmul is faster than two and the pass between them.
LARGEST_PRIME = 2048  # whose matrix has 128 MiB


def _roots(rows: int, columns: int, length: int, sign: int) -> tuple[Array, Array]:
    """The real and imaginary parts of exp(sign * 2 pi i * row * column / length). Whole quarter turns are exact."""
    turns = np.outer(np.arange(rows), np.arange(columns)) % length
    roots = np.exp(sign * 2j * np.pi / length * turns)
    roots = np.where(4 * turns % length == 0, roots.round(), roots)
    return roots.real + 0.0, roots.imag + 0.0


def _transform(node: Node, x: Value, kept: int, sign: int) -> Value:
    """From [rows, length, 1 or 2], the first `kept` terms as [rows, kept, 2]."""
    rows, length, parts = x.shape[0], int(x.shape[1]), int(x.shape[2])
    inner = next(each for each in range(math.isqrt(length), 0, -1) if length % each == 0)
    if length <= LONGEST_WHOLE or inner == 1:
        if length > LARGEST_PRIME:
            raise node.limit(f"a length that has a prime factor over {LARGEST_PRIME}")
        cos, sin = _roots(length, kept, length, sign)
        matrix = np.stack([np.stack([cos, sin], 2), np.stack([-sin, cos], 2)][:parts], 1)
        terms = matmul(reshape(x, [rows, length * parts]), constant(matrix.reshape(length * parts, 2 * kept)))
        return reshape(terms, [rows, kept, 2])

    def along_columns(matrices: Value) -> Value:
        """From [rows, a, b, parts] to [rows, b, a, 2]."""
        _, a, b, own = matrices.shape
        lanes = reshape(transpose(matrices, [0, 2, 1, 3]), [rows * b, a, own])
        return reshape(_transform(node, lanes, int(a), sign), [rows, b, a, 2])

    first = along_columns(reshape(x, [rows, length // inner, inner, parts]))
    real, imaginary = take(first, 3, 0), take(first, 3, 1)
    cos, sin = map(constant, _roots(inner, length // inner, length, sign))
    second = along_columns(stack([real * cos - imaginary * sin, real * sin + imaginary * cos], 3))
    return take_range(reshape(transpose(second, [0, 2, 1, 3]), [rows, length, 2]), 1, 0, kept)


def _resized(x: Value, length: int) -> Value:
    """[rows, length, parts], cut or filled with zeros."""
    return take_range(x, 1, 0, length) if x.shape[1] >= length else pad(x, [0, 0], [length - x.shape[1], 0])


@converts("DFT")
def fourier_transform(node: Node, x: Value, length: Value | None = None, axis: Value | None = None) -> Value:
    along = axis_of(node.get("axis", -2) if axis is None else node.integer(axis), x.rank)
    lanes, is_to_real = move_axis(cast(x, F64), along, -2), node["onesided"] and node["inverse"]
    size = lanes.shape[-2]
    count = node.integer(length) if length else int(2 * (size - 1) if is_to_real else size)
    if count < 1 or along == x.rank - 1:
        raise ValueError(f"there is no transform of length {count} along axis {along}")
    rows, half = reshape(lanes, [math.prod(lanes.shape[:-2]), *lanes.shape[-2:]]), count // 2 + 1
    if is_to_real:  # A term's conjugate adds its real part once more.
        rows = _resized(rows, half) * constant([[1 + (0 < 2 * term < count)] for term in range(half)], F64)
    kept = half if node["onesided"] and not is_to_real else count
    y = _transform(node, _resized(rows, count), kept, 1 if node["inverse"] else -1)
    y = take_range(y, 2, 0, 1) if is_to_real else y
    y = reshape(y / count if node["inverse"] else y, [*lanes.shape[:-2], *y.shape[1:]])
    return cast(move_axis(y, -2, along), x.dtype)


@converts("STFT")
def short_time_transform(
    node: Node, x: Value, step: Value, window: Value | None = None, length: Value | None = None
) -> Value:
    signal = cast(x if x.rank == 3 else unsqueeze(x, 2), F64)
    (batch, samples, parts), hop = signal.shape, node.integer(step)
    count = node.integer(length) if length else int(window.size if window else samples)
    if hop < 1 or count < 1 or not assume_at_most(count, samples):
        raise ValueError(f"the signal has no frames of {count} samples that are {hop} apart")
    frames = (samples - count) // hop + 1
    framed = gather(signal, positions(frames, 0, 2) * hop + positions(count, 1, 2), 1)
    framed = framed * reshape(cast(window, F64), [count, 1]) if window else framed
    y = _transform(
        node, reshape(framed, [batch * frames, count, parts]), count // 2 + 1 if node["onesided"] else count, -1
    )
    # Exporters write atan2 so that an imaginary part of 0 gives a negative term the phase -pi, and not pi.
    real, imaginary = take(y, 2, 0), take(y, 2, 1)
    y = stack([real, where(equal(imaginary, 0) & (real < 0), real * -(2.0**-80), imaginary)], 2)
    return cast(reshape(y, [batch, frames, *y.shape[1:]]), x.dtype)


@converts("MelWeightMatrix")
def mel_weight_matrix(node: Node, *operands: Value) -> Value:
    """Each filter is a triangle over three neighbouring edges, which lie on whole bins."""
    filters, length, rate, lowest, highest = (node.scope.known(each).item() for each in operands)
    low, high = (2595 * math.log10(1 + hertz / 700) for hertz in (lowest, highest))
    mels = np.arange(filters + 2) * ((high - low) / (filters + 2)) + low
    edges = (length + 1) * 700 * (10 ** (mels / 2595) - 1) // rate
    left, centre, right, bins = edges[:-2], edges[1:-1], edges[2:], np.arange(length // 2 + 1)[:, None]
    slopes = np.where(bins < centre, (bins - left) / (centre - left).clip(1), (right - bins) / (right - centre).clip(1))
    return cast(constant(np.where(bins == centre, 1, slopes.clip(0))), dtype_of(node["output_datatype"]))
