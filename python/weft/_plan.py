"""Graphs that are compiled for a GPU."""

import os
from typing import Any, Self

from weft import _native
from weft._builder import Builder
from weft._error import Error, checked_path
from weft._handle import Handle
from weft._options import CompileOptions
from weft._picture import render_dot
from weft._report import MemoryInfo, StepInfo, steps_of
from weft._runner import Runner, checked_sizes
from weft._sharing import Sharing
from weft._signature import Sizes


class Plan:
    """A graph, compiled for a GPU with some options. It does not change with its graph, and threads may share it.

    Its steps, memory and file are those for the dims and strides that the graph declares. With ranges, it runs at any
    sizes in them and compiles nothing more.

    Its meaning never changes, so its copy is itself. A pickle holds its graph, constants and options, and loading one
    compiles.
    """

    def __init__(self, runner: Runner, native: "_native.Plan | None" = None, sizes: Sizes | None = None) -> None:
        """Without `native` it is the runner's declared plan."""
        self._runner = runner
        self._own = native
        self._sizes = sizes

    @property
    def _native(self) -> "_native.Plan":
        return self._own or self._runner.declared_plan()

    def __call__(self, *tensors: Any, handle: Handle | None = None, sizes: Sizes | None = None) -> Any:
        """Runs it as a graph is called, but always on the GPU: host arrays are copied there, and the results back.

        Arrays that the declared graph does not fit get another plan, with the same options.
        """
        return self._runner.call(tensors, handle, self._sizes if sizes is None else sizes)

    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        options = {key: it for key, it in self._runner.options.items() if key != "progress"}
        return compiled, (self._runner.source, options, self._sizes)

    def specialize(self, sizes: Sizes) -> "Plan":
        """The exact plan for these sizes of the graph's ranges. Later calls of this plan at them take it too."""
        checked = checked_sizes(sizes)
        exact = self._native.specialize(checked)
        if checked:
            self._runner.specialize(checked)
        return Plan(self._runner, exact, checked or self._sizes)

    def profile(self, *tensors: Any, sizes: Sizes | None = None) -> "Plan":
        """The plan that runs these arrays, with each step's time. It waits for the GPU, and counts as one run."""
        sizes = self._sizes if sizes is None else sizes
        return Plan(self._runner, self._runner.profile(tensors, sizes), sizes)

    @property
    def steps(self) -> tuple[StepInfo, ...]:
        """In the order of their launch."""
        return steps_of(self._native)

    @property
    def memory(self) -> MemoryInfo:
        return MemoryInfo(*self._native.memory())

    @property
    def workspace_size(self) -> int:
        """The bytes that each call borrows from its framework. With ranges, it is the most that one does."""
        return self.memory.workspace

    def to_dot(self) -> str:
        """A Graphviz picture, with each step as a box around its ops."""
        return self._native.to_dot()

    def to_json(self) -> str:
        """The text that `save` writes."""
        return self._native.to_json()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes its graph, cuts and compiled kernels for `load_plan`, here or in C++. Constants are left out."""
        self._native.save(checked_path(path))

    def __str__(self) -> str:
        """Steps, engines, times, and why each cut is there."""
        return self._native.describe()

    def _repr_svg_(self) -> str | None:
        try:
            return render_dot(self.to_dot())
        except Error:  # it compiles each size apart, and so has no steps
            return None

    def _repr_pretty_(self, printer: Any, _is_cycle: bool) -> None:
        printer.text(str(self))


def compiled(
    graph: Builder, options: CompileOptions, sizes: Sizes | None = None, sharing: Sharing | None = None
) -> Plan:
    runner = Runner(graph, options, sharing)
    runner.compiler.declared(runner.use_gpu())
    plan = Plan(runner)
    return plan.specialize(sizes) if sizes else plan
