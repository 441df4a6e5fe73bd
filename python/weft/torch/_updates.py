"""Writes a run of rows into an input in place, as into a cache, where a whole new tensor would replace it."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from weft._expression.value import Value, in_order


class Rows(NamedTuple):
    """What a converter's result means: `target` with `values` from `position` on along `axis`."""

    target: Value
    values: Value
    position: Value
    axis: int


def is_written_in_place(target: Value, value: Value) -> bool:
    return value.op == "cache_write" and value.operands[0] is target


def write_rows_in_place(
    updates: Sequence[tuple[Value, Value]], rows: Mapping[Value, Rows], read: Iterable[Value]
) -> None:
    """Changes the new values of those inputs whose old ones nothing else reads. `read` are what PyTorch takes."""
    forms = {}
    for target, value in updates:
        if (run := rows.get(value)) is not None and run.target is target:
            forms[value] = value.op, value.operands, value.options
            value.op, value.operands, value.options = "cache_write", run[:3], {"axis": run.axis}
            for each in in_order(run[1:3], is_new=True):
                each.origin = value.origin
    if forms:
        roots = [*read, *(value for _, value in updates)]
        readers = Counter([*roots, *(source for value in in_order(roots) for source in value.dependencies())])
        for value, form in forms.items():
            if readers[value.operands[0]] > 1:
                value.op, value.operands, value.options = form
