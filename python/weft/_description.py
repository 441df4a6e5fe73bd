"""A graph with the steps that made it, which can be taken again for inputs of other sizes."""

import copy
import dataclasses
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Self

from weft import _native
from weft._custom import CustomOp, natives_of, used_by
from weft._error import Error, caller
from weft._provenance import computed_after_size_read
from weft._stale_sizes import StaleSizes, quantities
from weft._strides import Formula, dense_formulas, dense_strides, same_strides


@dataclasses.dataclass(frozen=True)
class Step:
    """One call that described the graph. Its arguments name tensors by ids, which must be the same at all sizes."""

    name: str
    arguments: Mapping[str, Any]
    file: str
    line: int
    subject: int | None = None  # the tensor that it declared, or that a setter changed
    dims_before: Sequence[int] = ()  # of a setter's subject
    results: Sequence[int | None] = ()
    computed: Sequence[float] = ()  # the numbers among its arguments that may come from an array's sizes

    def take(self, graph: _native.Graph, **changes: object) -> list[int | None]:
        return graph.take_step(self.name, {**self.arguments, **changes}, self.file, self.line)


def _carried_over(step: Step, graph: _native.Graph, subject: int) -> object:
    """The value of `set_dim` or `set_stride` on a result that may have other dims in `graph`."""
    value, before, tensor = step.arguments["value"], step.dims_before, graph.tensor(subject)
    dims, labels = tensor.dims, tensor.labels
    if (dims == before and not labels) or not isinstance(value, list) or not len(value) == len(before) == len(dims):
        return value
    if step.name == "set_dim":  # It can only repeat the first axis that the op infers, so that one follows the op.
        first = next((("range", *it) for it in graph.ranges() if [it[0]] == labels[:1]), dims[0])
        return [first if value[0] == before[0] else value[0], *value[1:]]
    if not all(isinstance(stride, int) for stride in value):
        return value
    order = sorted(range(len(value)), key=lambda axis: (-value[axis], before[axis] == 1))
    is_dense = same_strides(before, value, dense_strides(before, order))
    return dense_formulas(graph, subject, order) if is_dense else value


def _axes_of_known_size(statements: Sequence[Any]) -> Iterator[tuple[int, int]]:
    """The tensors and axes whose size a score function may hold: those that it has looped over, or wraps around."""
    arguments = 5
    choices = [[arguments + place] for place, (op, *_) in enumerate(statements) if op == "binary_select"]
    for op, table, *_, indices in statements:
        if op == "load":
            yield from ((table[1], axis) for axis, it in enumerate(indices) if isinstance(it, int) or it in choices)


# What the caller learnt of the sizes: a tensor's "dims", a formula's "size", or whether a formula "is zero".
Reading = tuple[str, Any]


def _outcome(graph: _native.Graph, reading: Reading) -> object:
    kind, subject = reading
    if kind == "dims":
        return graph.tensor(subject).dims
    size = graph.size_of(subject)[0]
    return size == 0 if kind == "is zero" else size


_ADVICE = "Describe the graph in a weft.function, or take sizes from Tensor.shape and keep them as Dims"


class Description:
    def __init__(self, start: _native.Graph | dict[str, Any], custom_ops: Sequence[CustomOp] = ()) -> None:
        """`start` is a graph that was loaded with `custom_ops`, or the options of an empty one."""
        self._options = start if isinstance(start, dict) else None
        self._start = _native.Graph.create(start, *caller()) if isinstance(start, dict) else start
        self._loaded_ops = used_by(self._start, custom_ops)
        self._steps: list[Step] = []
        self._readings: dict[Reading, tuple[int, str, int]] = {}  # the steps before each, and its file and line
        self.uses_dims = False  # if so, the shapes that the caller reads are those of tensors, which leave a trace
        self.graph = self._start.copy()

    def __copy__(self) -> Self:
        other = object.__new__(type(self))
        vars(other).update(vars(self), _steps=[*self._steps], _readings={**self._readings}, graph=self.graph.copy())
        return other

    def __getstate__(self) -> tuple[Any, ...]:
        return self._options or self._start.to_json(), self._loaded_ops, self._steps, self._readings

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        start, ops, steps, readings = state
        start = _native.Graph.from_json(start, natives_of(ops)) if isinstance(start, str) else start
        Description.__init__(self, start, ops)
        self._steps, self._readings = steps, readings
        self.graph = self.resized({})

    @property
    def custom_ops(self) -> list[CustomOp]:
        """They live for as long as this does, which their native graphs and plans rely on."""
        return [*self._loaded_ops, *(step.arguments["op"] for step in self._steps if step.name == "custom")]

    def note(self, reading: Reading) -> None:
        """Any later step may depend on it, so other sizes must leave it as it is."""
        if reading not in self._readings:
            self._readings[reading] = (len(self._steps), *caller())

    def decisive_readings(self) -> list[Reading]:
        """Those before the last step that may hold a size."""
        sized = (at for at, step in enumerate(self._steps) if step.name not in ("set_name", "set_output"))
        last = max(sized, default=-1)
        return [reading for reading, (at, _, _) in self._readings.items() if at <= last]

    @property
    def steps(self) -> Sequence[Step]:
        return self._steps

    def with_steps(self, steps: Iterable[Step]) -> Self:
        """A copy whose steps give the same graph at its own sizes, and which knows of no reading."""
        other = copy.copy(self)
        other._steps, other._readings = list(steps), {}
        return other

    def __len__(self) -> int:
        return len(self._steps)

    def take(self, step: Step) -> list[int | None]:
        """Adds a step. If it raises, nothing has changed."""
        if step.name.startswith("set_"):
            subject = step.arguments["tensor"][1]
            step = dataclasses.replace(step, subject=subject, dims_before=self.graph.tensor(subject).dims)
        results = step.take(self.graph)
        declared = results[0] if step.name == "tensor" else step.subject
        computed = computed_after_size_read(it for _, it in quantities(step.arguments) if not self.uses_dims)
        self._steps.append(dataclasses.replace(step, subject=declared, results=results, computed=computed))
        return results

    def truncate(self, length: int) -> None:
        """Takes back the steps from `length` on."""
        if length < len(self._steps):
            del self._steps[length:]
            self.graph = self.resized({})

    def resized(self, dims: Mapping[int, Sequence[int]]) -> _native.Graph:
        """The graph that the same steps give if these inputs have these dims. Those inputs are dense."""
        graph = self.retaken(dims)
        if dims:
            self._refuse_stale_sizes(graph)
        return graph

    def retaken(self, dims: Mapping[int, Sequence[Formula]]) -> _native.Graph:
        """The same, for dims that may be ranges too. It does not ask whether the caller's code would agree."""
        if not dims.keys().isdisjoint(self._start.inputs()):
            raise Error("a loaded graph has only the sizes that it was saved with")
        graph = self._start.copy()
        for step in self._steps:
            if step.name == "conv_fprop" and step.arguments["groups"] is None:
                # Left to follow the channel counts, they would make a valid convolution of many a wrong weight.
                image, weight = (self.graph.tensor(step.arguments[key][1]).dims for key in ("image", "weight"))
                step.take(graph, groups=image[1] // weight[1] if dims else None)
            elif step.subject is None or step.name not in ("tensor", "set_dim", "set_stride"):
                self._repeat(step, graph)
            elif step.subject in dims:
                if step.name == "tensor":
                    step.take(graph, dim=list(dims[step.subject]), stride=None)
            elif step.name == "tensor":
                step.take(graph)
            else:
                step.take(graph, value=_carried_over(step, graph, step.subject))
        return graph

    def _refuse_stale_sizes(self, graph: _native.Graph) -> None:
        """Raises if the caller's code might have taken other steps at the sizes of `graph`."""
        for reading in self.decisive_readings():
            if _outcome(graph, reading) != _outcome(self.graph, reading):
                _, file, line = self._readings[reading]
                raise Error(f"{file}:{line}: a size was read here as a number, and this call changes it. {_ADVICE}")
        stale = StaleSizes(self.graph, graph, [it for step in self._steps for it in step.results if it is not None])
        for step in self._steps:
            if found := stale.find(step.name, step.arguments, step.results, step.computed):
                op = step.arguments["mode"] if step.name == "pointwise" else step.name
                raise Error(
                    f"{step.file}:{step.line}: {op}: the number {found[1]} in {found[0]} may come from a size that "
                    f"this call changes. {_ADVICE}"
                )

    def _repeat(self, step: Step, graph: _native.Graph) -> None:
        """Takes an op's step at other sizes, unless what it adds was unrolled for the first ones."""
        is_same = step.take(graph) == step.results
        for statements in (step.arguments.get(key) or () for key in ("score_mod", "mask_mod")):
            for table, axis in _axes_of_known_size(statements):
                is_same &= graph.tensor(table).dims[axis] == self.graph.tensor(table).dims[axis]
        if not is_same:
            raise Error(f"{step.file}:{step.line}: {step.name} would be other ops at these sizes: make a new graph")
