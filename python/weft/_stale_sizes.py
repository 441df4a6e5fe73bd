"""Finds the numbers in a graph's steps that may have been computed from a size which a call changes.

An array's `shape` is plain integers, so nothing marks a number that came from one. It is known by what it measures,
by its value, or by having been computed after a size was read. A false alarm costs an error that says what to write,
and a miss would cost a wrong result.
"""

import itertools
import math
import operator
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from weft import _native

# The arguments that may hold the size of any tensor, or a function of it.
_QUANTITIES = (
    *("a", "b", "addend", "bias", "scale", "value", "weight_scale"),
    *("experts", "k", "keys", "position", "sizes", "start", "step", "stop"),
    *("max_seq_len_kv", "max_seq_len_q", "window_left", "window_right"),
)
# The arguments that are computed from some axes of an operand more often than not.
_MEASURES = {
    "attn_scale": ("q", slice(-1, None)),
    "groups": ("input", slice(1, 2)),
    "sizes": ("input", slice(2, None)),
}
# Numbers up to this are everywhere, so they are not taken for a size's root or predecessor, or for its divisor.
_SMALL = 4
# A bound of a slice from here on stands for the end.
_UNBOUNDED = (1 << 31) - 1

_Arguments = Mapping[str, Any]
_Found = Iterator[tuple[str, float]]  # an argument's name, and its number


def _numbers(value: object) -> list[Any]:
    """Tensors and `Dim`s are tuples, and are left out."""
    items = value if isinstance(value, list) else [value]
    return [it for it in items if isinstance(it, int | float) and not isinstance(it, bool)]


def _rounded(number: float) -> str:
    """So that a formula gives one key however it was evaluated, in f32 too."""
    return f"{abs(number):.5g}"


def quantities(arguments: _Arguments) -> _Found:
    given = [(key, arguments.get(key)) for key in _QUANTITIES]
    for key in ("score_mod", "mask_mod"):
        given += [(key, operands) for op, *_, operands in arguments.get(key) or () if op != "load"]
    return ((key, number) for key, value in given for number in _numbers(value))


def _is_simple_function(number: float, sizes: Iterable[int]) -> bool:
    """Whether it is a size or the root of one, or a reciprocal of those, times a ratio of small numbers."""
    ratios = {_rounded(p / q) for p, q in itertools.product(range(1, _SMALL + 1), repeat=2)}
    return any(_rounded(number / size**power) in ratios for size in sizes if size > 1 for power in (1, -1, 0.5, -0.5))


def _spans(dims: Sequence[int]) -> list[tuple[int, int]]:
    """For each axis, the product of the dims before it, and that with its own. A reshape mixes those that overlap."""
    return list(itertools.pairwise(itertools.accumulate(dims, operator.mul, initial=1)))


class StaleSizes:
    """`before` is a graph as it was described, and `after` comes from the same steps on inputs of other sizes."""

    def __init__(self, before: _native.Graph, after: _native.Graph, tensor_ids: Sequence[int]) -> None:
        self._before, self._after = before, after
        self._derived: set[str] = set()  # the old sizes that changed, and the usual functions of them
        self._changed: set[int] = set()  # those sizes, and their products with their neighbours
        self._kept: set[int] = set()  # the sizes that stay, among the results of the steps that `find` has seen
        for tensor_id in tensor_ids:
            old, changed = self._dims(tensor_id)
            self._changed |= {math.prod(old[i:j]) for at in changed for i in range(at + 1) for j in (at + 1, len(old))}
            for size in filter(None, [old[axis] for axis in changed] + [math.prod(old)] * bool(changed)):
                self._derived |= {_rounded(size), _rounded(1 / size)}
            for size in (old[axis] for axis in changed if axis > 0 and old[axis] > _SMALL):
                self._derived |= {_rounded(it) for it in (size - 1, 1 / (size - 1), size**0.5, size**-0.5)}

    def find(
        self, step: str, arguments: _Arguments, results: Sequence[int | None], computed: Sequence[float]
    ) -> tuple[str, float] | None:
        """The name and the number of an argument that may be stale. It is asked about each step in turn."""
        if step.startswith("set_"):
            return None
        found = [self._by_value(step, arguments), self._measures(arguments), self._windows(arguments)]
        found.append((key, it) for key, it in quantities(arguments) if it in computed and not self._is_kept(it))
        if step == "reshape" and results[0] is not None:
            found.append(self._reshape(arguments, results[0]))
        elif step == "slice":
            found.append(self._slice(arguments))
        elif step == "pad":
            found.append(self._pad(arguments))
        first = next(itertools.chain(*found), None)
        for old, changed in (self._dims(it) for it in results if it is not None):
            self._kept |= {size for axis, size in enumerate(old) if axis not in changed}
        return first

    def _is_kept(self, number: float) -> bool:
        """Whether the sizes that stay account for a computed number, and better than those that change."""
        if abs(number) in self._kept:
            return abs(number) not in self._changed
        return _is_simple_function(number, self._kept) and not _is_simple_function(number, self._changed)

    def _dims(self, tensor_id: int) -> tuple[list[int], list[int]]:
        """A tensor's old dims, and the axes that changed."""
        old, new = self._before.tensor(tensor_id).dims, self._after.tensor(tensor_id).dims
        return old, [axis for axis, size in enumerate(old) if [size] != new[axis : axis + 1]]

    def _by_value(self, step: str, arguments: _Arguments) -> _Found:
        for key, number in quantities(arguments):
            # Nobody writes out a factor of 1, whereas other ones are everywhere.
            is_factor = step == "scale" or (arguments.get("mode"), key) in (("mul", "a"), ("mul", "b"), ("div", "b"))
            if _rounded(number) in self._derived and (is_factor or abs(number) != 1):
                yield key, number

    def _measures(self, arguments: _Arguments) -> _Found:
        for key, (operand, axes) in _MEASURES.items():
            if arguments.get(key) is not None and operand in arguments:
                old, changed = self._dims(arguments[operand][1])
                if set(changed) & set(range(len(old))[axes]):
                    yield from ((key, number) for number in _numbers(arguments[key]))

    def _windows(self, arguments: _Arguments) -> _Found:
        """A window that covered an axis, or cut it into a few parts, as in global and adaptive pooling."""
        for window in _numbers(arguments.get("window")):
            old, changed = self._dims(arguments["input"][1])
            sizes = [old[axis] for axis in changed if axis >= 2]
            if any(size == window or (window > _SMALL and size % window == 0) for size in sizes):
                yield "window", window

    def _reshape(self, arguments: _Arguments, result: int) -> _Found:
        """A number that shares elements with an axis that changed."""
        shape = arguments["shape"] if isinstance(arguments["shape"], list) else [arguments["shape"]]
        (old, changed), (sizes, followed) = self._dims(arguments["input"][1]), self._dims(result)
        spans = _spans(sizes)
        plain = [(it, span) for it, span in zip(shape, spans, strict=True) if isinstance(it, int) and it != -1]
        for start, end in (_spans(old)[axis] for axis in changed):
            if start < end:
                suspects = [it for it, (first, last) in plain if first < end and start < last]
            else:
                # An axis of size 1 may have gone into either neighbour, unless the shape has an entry for it.
                own = [shape[axis] for axis in followed if spans[axis] == (start, end)]
                suspects = [it for it, (first, last) in plain if first <= start <= last]
                if own:
                    suspects = [it for it in suspects if it == 1 and own == [-1]]
            yield from (("shape", it) for it in suspects)

    def _slice(self, arguments: _Arguments) -> _Found:
        old, changed = self._dims(arguments["input"][1])
        axis = range(len(old))[_numbers(arguments["axis"])[0]] if _numbers(arguments["axis"]) else 0
        for key in ("start", "stop"):
            for bound in _numbers(arguments[key]):
                if axis in changed:
                    is_stale = (bound == 1 and old[axis] < _SMALL) or 1 < bound < _UNBOUNDED
                else:  # as when a table is cut to a sequence of one token
                    is_stale = bound == 1 and not changed and _rounded(1) in self._derived
                if is_stale:
                    yield key, bound

    def _pad(self, arguments: _Arguments) -> _Found:
        """More at the end than at the start, as when an axis is filled up to some size."""
        old, changed = self._dims(arguments["input"][1])
        before, after = (it if isinstance(it, list) else [it] for it in (arguments["before"], arguments["after"]))
        axes = _numbers(arguments["axes"]) or range(-len(after), 0)
        for axis, first, last in zip(axes, before, after, strict=False):
            if axis % len(old) in changed and isinstance(first, int) and isinstance(last, int) and last > first:
                yield "after", last
