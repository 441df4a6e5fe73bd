"""Decorators and a context for code that builds a `pygraph`."""

import contextlib
import functools
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, ParamSpec, TypeVar

from weft.cudnn._enums import data_type, heur_mode
from weft.cudnn._pygraph import pygraph
from weft.cudnn._tensor import tensor

_P = ParamSpec("_P")
_T = TypeVar("_T")


@contextlib.contextmanager
def graph(
    handle: int | None,
    name: str = "",
    io_data_type: object = data_type.HALF,
    intermediate_data_type: object = data_type.FLOAT,
    compute_data_type: object = data_type.FLOAT,
) -> Iterator[tuple[pygraph, list[tensor]]]:
    """Gives a new graph, and an empty list for its tensors."""
    yield pygraph(name, io_data_type, intermediate_data_type, compute_data_type, handle), []


def jit(
    heur_modes: Sequence[heur_mode] | heur_mode = heur_mode.A,
    **_unused: object,
) -> Callable[[Callable[_P, tuple[pygraph, Sequence[tensor]]]], Callable[_P, tuple[pygraph, list[int]]]]:
    """For a function that returns a graph and some of its tensors: builds the graph, and returns their uids."""

    def decorate(describe: Callable[_P, tuple[pygraph, Sequence[tensor]]]) -> Callable[_P, tuple[pygraph, list[int]]]:
        @functools.wraps(describe)
        def built(*arguments: _P.args, **keywords: _P.kwargs) -> tuple[pygraph, list[int]]:
            described, tensors = describe(*arguments, **keywords)
            if not described.get_execution_plan_count():
                described.build([heur_modes] if isinstance(heur_modes, heur_mode) else heur_modes)
            return described, [each.get_uid() for each in tensors]

        return built

    return decorate


def graph_cache(key_fn: Callable[..., Hashable], maxsize: int = 256) -> Callable[[Callable[_P, _T]], Callable[_P, _T]]:
    """Keeps a function's results for the last `maxsize` keys that `key_fn` makes of its arguments."""

    def decorate(function: Callable[_P, _T]) -> Callable[_P, _T]:
        @functools.lru_cache(maxsize)
        def slot(_key: Hashable) -> list[Any]:
            return []

        @functools.wraps(function)
        def cached(*arguments: _P.args, **keywords: _P.kwargs) -> _T:
            kept: list[_T] = slot(key_fn(*arguments, **keywords))
            if not kept:
                kept.append(function(*arguments, **keywords))
            return kept[0]

        return cached

    return decorate
