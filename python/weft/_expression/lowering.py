"""Sizes and ramps in Weft's ops, which take a ranged size only as a shape, and never as a number."""

import functools
import operator

from weft._sizes import Shape, Size, Symbolic
from weft._sizes.polynomial import Atom, Symbol, ordered_terms, size_of

from .types import BOOL, I32, I64
from .value import Operand, Value, cast, constant
from .views import concat, reshape


def template(shape: Shape) -> Value:
    """For ops that need only a shape. At most one of its sizes is not 1."""
    return Value("ones", shape, BOOL)


def indices(shape: Shape, axis: int) -> Value:
    return Value("gen_index", shape, I32, (template(shape),), {"axis": axis})


def _atom(atom: Atom) -> Value:
    if not isinstance(atom, Symbol):
        return _number(atom.dividend) / atom.divisor
    ones = cast(template((size_of(atom),)), I64)
    return reshape(Value("reduce", (1,), I64, (ones,), {"mode": "sum", "axes": (0,)}), ())


def _number(size: Size) -> Value:
    terms = (
        functools.reduce(operator.mul, map(_atom, monomial), constant(factor, I64))
        for monomial, factor in ordered_terms(size)
    )
    total: Value = functools.reduce(operator.add, terms)
    return total


def _ramp(value: Value) -> Value:
    def operand(size: Size) -> Operand:
        return cast(_number(size), value.dtype) if isinstance(size, Symbolic) else size

    terms = []
    for axis, step in enumerate(value.options["steps"]):
        if step != 0:
            shape = tuple(size if each == axis else 1 for each, size in enumerate(value.shape))
            terms.append(cast(indices(shape, axis), value.dtype) * operand(step))
    if not terms:
        return reshape(cast(_number(value.options["offset"]), value.dtype), value.shape)
    total: Value = functools.reduce(operator.add, terms)
    return total + operand(value.options["offset"])


def lowered(value: Value) -> Value:
    """For the ops "ramp" and "sizes"."""
    if value.op == "ramp":
        return _ramp(value)
    numbers = concat([reshape(_number(size), [1]) for size in value.options["sizes"]], 0)
    return cast(reshape(numbers, value.shape), value.dtype)
