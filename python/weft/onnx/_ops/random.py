"""Normal noise, from a counter-based generator: the middle-square rounds of Widynski's Squares, in i64."""

import math
import struct

from weft._expression.math import log, positions, sqrt
from weft._expression.value import Value, cast, pointwise
from weft._expression.views import reshape, take
from weft._sizes import Shape

from .._node import Node, converts
from .._types import F32, DType, dtype_of

KEY = 0x2D7A91C5E3B6F487  # odd, and with no digit repeated in a half
SPACING = 0x61C8864680B583EB  # between the streams of counters: 2^64 over the square of the golden ratio
HALF = 1 << 32


def _words(counter: Value) -> Value:
    """Uniform from -2^31 to 2^31."""
    x = first = counter * KEY
    second = first + KEY
    for term in (first, second, first):
        x = x * x + term
        x = x * HALF + x / HALF  # the halves change places
    return (x * x + second) / HALF


def _normal(node: Node, shape: Shape, dtype: DType) -> Value:
    (seeds, number), seed = node.scope.seeds(), node.get("seed")
    if seed is None:
        stream = seeds.random_seed + number
    else:
        stream = seeds.run_index * HALF + int.from_bytes(struct.pack("<f", seed), "little")
    words = cast(_words(positions(math.prod(shape), 1, 2) * 2 + positions(2, 0, 2) + stream * SPACING), F32)
    radius = sqrt(log((abs(take(words, 0, 0)) + 1) * 2.0**-31) * -2.0)  # by Box and Muller
    noise = radius * pointwise("cos", take(words, 0, 1) * (math.pi * 2.0**-31))
    return cast(reshape(noise * float(node["scale"]) + float(node["mean"]), shape), dtype)


@converts("RandomNormal")
def random_normal(node: Node) -> Value:
    return _normal(node, tuple(node["shape"]), dtype_of(node["dtype"]))


@converts("RandomNormalLike")
def random_normal_like(node: Node, x: Value) -> Value:
    return _normal(node, x.shape, dtype_of(node["dtype"]) if node.get("dtype") else x.dtype)
