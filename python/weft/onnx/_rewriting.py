"""Copies of expressions, with some of their values replaced."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from weft._expression.value import Value, in_order


def with_dependencies(value: Value, replacement: Callable[[Value], Value], **changes: Any) -> Value:
    def mapped(item: Any) -> Any:
        return replacement(item) if isinstance(item, Value) else item

    options = {name: mapped(each) for name, each in value.options.items()}
    return replace(value, operands=tuple(map(mapped, value.operands)), options=options, **changes)


def rewritten(roots: Sequence[Value], rule: Callable[[Value, Value], Value]) -> list[Value]:
    """`rule` gets each value, and the same op on the replacements of its dependencies, and gives its replacement."""
    done: dict[Value, Value] = {}
    for value in in_order(roots):
        is_changed = any(done[each] is not each for each in value.dependencies())
        done[value] = rule(value, with_dependencies(value, done.__getitem__) if is_changed else value)
        for each in in_order([done[value]], is_new=True) if value.origin else ():
            each.origin = value.origin
    return [done[each] for each in roots]
