"""The arithmetic of symbolic sizes, against that of numbers."""

import itertools
import random

import pytest

from weft._sizes import quotient
from weft._sizes.bounds import least, most
from weft._sizes.polynomial import evaluated
from weft._sizes.region import Region

RANGES = {"a": (0, 13), "b": (2, 9)}


def region_at(example):
    region = Region([("a", "b")], RANGES, [example])
    return region, *region.shapes[0]


def formula(generator, depth):
    if depth == 0:
        return generator.choice(["a", "b", "a", "b", str(generator.randint(-5, 5))])
    operator = generator.choice(["+", "-", "*", "//", "//", "%"])
    right = (
        generator.choice([2, 3, 4, -2]) if operator in ("//", "%") else formula(generator, generator.randrange(depth))
    )
    return f"({formula(generator, depth - 1)} {operator} {right})"


def points(region):
    for numbers in itertools.product(*(range(each.low, each.high + 1) for each in region.symbols)):
        yield dict(zip(region.symbols, numbers, strict=True)).__getitem__


def test_a_random_formula_has_its_value_and_lies_within_its_bounds():
    generator, (region, a, b) = random.Random(0), region_at((3, 4))
    for _ in range(60):
        text = formula(generator, 4)
        size, code = eval(text, {"a": a, "b": b}), compile(text, "formula", "eval")
        low, high = least(size), most(size)
        for point in points(region):
            expected = eval(code, {"a": evaluated(a, point), "b": evaluated(b, point)})
            assert low <= evaluated(size, point) == expected <= high, text


def test_an_answer_holds_in_all_of_the_region_which_keeps_its_example():
    generator = random.Random(1)
    for _ in range(100):
        example = generator.randint(0, 13), generator.randint(2, 9)
        text = f"{formula(generator, 3)} {generator.choice(['<', '>='])} {formula(generator, 1)}"
        text = generator.choice([text, f"bool({formula(generator, 2)})", f"int({formula(generator, 2)})"])
        region, a, b = region_at(example)
        answer = eval(text, {"a": a, "b": b})
        while region.is_stale:
            region.restart()
            assert eval(text, dict(zip("ab", region.shapes[0], strict=True))) == answer
        held = {tuple(evaluated(size, point) for size in region.shapes[0]) for point in points(region)}
        assert example in held, text
        assert {eval(text, {"a": a, "b": b}) for a, b in held} == {answer}, text


@pytest.mark.parametrize(
    ("left", "right"),
    [
        ("((a - 1) // 2 + 1 - 1) // 2 + 1", "(a + 3) // 4"),
        ("-(-a // 4)", "(a + 3) // 4"),
        ("(6 * a + 3) // 4", "(3 * a + 1) // 2"),
        ("(a + (7 - a % 7) % 7) % 7", "0"),
        ("(a + b) * b * 12 // (4 * b)", "3 * a + 3 * b"),
    ],
)
def test_equal_sizes_are_one_polynomial(left, right):
    region, a, b = region_at((3, 4))
    assert eval(left, {"a": a, "b": b}) == eval(right, {"a": a, "b": b})
    assert not region.is_stale


def test_a_quotient_is_exact_or_none():
    _, a, b = region_at((3, 4))
    assert quotient((a + 1) * (b + 2), b + 2) == a + 1
    assert [quotient(a * b + 1, a), quotient(3 * a, 2), quotient(4, a), quotient(a, 0)] == [None] * 4
