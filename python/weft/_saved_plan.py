"""Plans in files."""

import os
from collections.abc import Iterable
from typing import Any, Unpack

from weft import _native
from weft._custom import CustomOp, checked_ops, natives_of, used_by
from weft._devices import device_or_current, require_cuda
from weft._error import checked_path, checked_text
from weft._graph import Graph
from weft._options import CompileOptions
from weft._plan import Plan
from weft._runner import Runner


class SavedPlan:
    """A plan as a file holds it. Reading one needs no GPU. It holds machine code, so restore only files you trust."""

    def __init__(self, native: "_native.SavedPlan", text: str, custom_ops: Iterable[CustomOp]) -> None:
        self._native = native
        self._text = text
        self._custom_ops = used_by(native.graph(), custom_ops)
        self._identity = object()

    def __reduce__(self) -> tuple[Any, ...]:
        return plan_from_json, (self._text, self._custom_ops), {"_identity": self._identity}

    def graph(self) -> Graph:
        """A copy of the graph that it was made from. Its tensors are keys for the restored plan."""
        graph = Graph._loaded(self._native.graph(), self._custom_ops)
        graph._identity = self._identity
        return graph

    @property
    def constants(self) -> tuple[str, ...]:
        """The names of the inputs that `restore` needs as constants."""
        return tuple(self._native.constants())

    def differences(self, device: int | None = None) -> list[str]:
        """Each way in which a GPU, or the current one, and the loaded libraries differ from those it was made for."""
        return self._native.differences(device_or_current(device))

    def restore(self, **options: Unpack[CompileOptions]) -> Plan:
        """The plan, with the same cuts, engines and kernels. It raises any `differences`, with the code "mismatch".

        The options give the constants. They also serve the sizes and layouts that were not saved.
        """
        runner = Runner(self.graph(), options)
        runner.compiler.restore(self._native, runner.use_gpu())
        return Plan(runner)

    def __str__(self) -> str:
        return self._native.describe()


def load_plan(path: str | os.PathLike[str], custom_ops: Iterable[CustomOp] = ()) -> SavedPlan:
    """Reads what `Plan.save`, or `save_plan` in C++, wrote. The custom ops that it names must be among `custom_ops`."""
    require_cuda()
    ops = checked_ops(custom_ops)
    return SavedPlan(*_native.SavedPlan.load(checked_path(path), natives_of(ops)), ops)


def plan_from_json(text: str, custom_ops: Iterable[CustomOp] = ()) -> SavedPlan:
    """Reads what `Plan.to_json` returned."""
    require_cuda()
    ops = checked_ops(custom_ops)
    return SavedPlan(_native.SavedPlan.from_json(checked_text(text, "the JSON"), natives_of(ops)), text, ops)
