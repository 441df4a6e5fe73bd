"""Sizes that follow a model's symbolic dims, and the region of those dims in which an import holds.

A `Size` is a number or a `Symbolic`. Converters compute with both alike, by these rules:

- `==` says whether two sizes are one polynomial. So `!=` may skip a shortcut, but never decide a meaning.
- `<`, `max`, `bool` and `is_equal` answer for the example, and narrow the region to where that answer holds.
- `int` and `range` give the example's number, and the region keeps only the sizes that have it.
- `assume_equal` and `assume_at_most` state what a valid model needs, and so also work with no example.
"""

from .bounds import is_always_at_most
from .polynomial import Shape, Size, Symbolic, quotient
from .relations import (
    assume_at_most,
    assume_equal,
    assume_same_shape,
    broadcast_shapes,
    check_at_most,
    fixed,
    is_equal,
    largest,
    shortfall,
)

__all__ = [
    "Shape",
    "Size",
    "Symbolic",
    "assume_at_most",
    "assume_equal",
    "assume_same_shape",
    "broadcast_shapes",
    "check_at_most",
    "fixed",
    "is_always_at_most",
    "is_equal",
    "largest",
    "quotient",
    "shortfall",
]
