"""One description from several that a function gave at different sizes, with `Dim`s for the integers that differ.

Each formula is a guess, so the result serves a call only once it has been compared with that call's own graph.
"""

import dataclasses
import functools
import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any

from weft._description import Description, Step
from weft._strides import Formula, times

# Each axis that changes, by the size that it has in each description.
Axes = Mapping[tuple[int, ...], Formula]

_MOST_FACTORS = 3


class _UnlikeError(Exception):
    pass


def _formula_for(numbers: Sequence[int], axes: Axes) -> Formula:
    """A product of axes times a number, divided by one, or plus one."""
    for count in range(1, _MOST_FACTORS + 1):
        for factors in itertools.combinations_with_replacement(axes, count):
            pairs = list(zip(numbers, map(math.prod, zip(*factors, strict=True)), strict=True))
            product = functools.reduce(times, (axes[it] for it in factors))
            number, size = max(pairs, key=lambda it: it[1])
            if all(a == number // size * b for a, b in pairs):
                return times(product, number // size)
            if 0 < number < size and all(a == b // (size // number) for a, b in pairs):
                return "/", product, size // number
            if all(a - b == number - size for a, b in pairs):
                return "+", product, number - size
    raise _UnlikeError


def _merged_value(values: Sequence[Any], axes: Axes) -> object:
    first = values[0]
    if all(it == first for it in values):
        return first
    if all(type(it) is int for it in values):
        return _formula_for(values, axes)
    if all(type(it) is list for it in values) and all(len(it) == len(first) for it in values):
        return [_merged_value(items, axes) for items in zip(*values, strict=True)]
    raise _UnlikeError


def _merged_step(steps: Sequence[Step], axes: Axes) -> Step:
    last = steps[-1]
    if any(
        (it.name, it.results, it.arguments.keys()) != (last.name, last.results, last.arguments.keys()) for it in steps
    ):
        raise _UnlikeError
    if last.name == "tensor":  # its dims become ranges, and calls bring their own strides
        return last
    arguments = {key: _merged_value([it.arguments[key] for it in steps], axes) for key in last.arguments}
    return dataclasses.replace(last, arguments=arguments)


def merged(descriptions: Sequence[Description], axes: Axes) -> Description | None:
    """None if they differ in more than such integers."""
    last = descriptions[-1]
    if all(it is last for it in descriptions):
        return last
    if any(len(it) != len(last) for it in descriptions):
        return None
    try:
        return last.with_steps(
            _merged_step(steps, axes) for steps in zip(*(it.steps for it in descriptions), strict=True)
        )
    except _UnlikeError:
        return None
