"""The graphs that a model runs as. There is one, unless the host must read a measurement before the rest can run."""

import functools
import itertools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import weft
from weft._expression.emit import Emitter
from weft._expression.value import Value, in_order
from weft._sizes import Size
from weft._sizes.coverage import Coverage
from weft._sizes.polynomial import Symbol
from weft._sizes.region import Region

from ._errors import invalid_model
from ._measuring import Measurement
from ._rewriting import with_dependencies

KEPT_SHAPES = 1024  # whose runs a stage counts, and whose sizes a variant need not work out again


@dataclass
class Part:
    """What one stage computes."""

    measurements: list[Measurement] = field(default_factory=list)
    values: list[Value] = field(default_factory=list)  # dependencies first
    reads: dict[Value, None] = field(default_factory=dict)  # of the inputs, and of what earlier parts compute
    kept: dict[Value, None] = field(default_factory=dict)  # for later parts

    @property
    def symbols(self) -> set[Symbol]:
        return _symbols_in([*(each.own_symbolic_sizes() for each in self.values), *(it.shape for it in self.reads)])


def _symbols_in(shapes: Iterable[Sequence[Size]]) -> set[Symbol]:
    return {symbol for shape in shapes for size in shape if not isinstance(size, int) for symbol in size.symbols}


def _needed(roots: Sequence[Value], owners: Mapping[Value, Part | None]) -> Part:
    """The walk stops at the values that have an owner."""
    part, seen = Part(), set()
    stack = [(root, False) for root in reversed(roots)]
    while stack:
        value, is_ready = stack.pop()
        if is_ready:
            part.values.append(value)
        elif value in owners:
            part.reads[value] = None
        elif value not in seen:
            seen.add(value)
            stack += [(value, True), *((each, False) for each in reversed([*value.dependencies()]))]
    return part


def parts_of(measurements: Sequence[Measurement], outputs: Sequence[Value], region: Region) -> list[Part]:
    """A value is computed by the first part that needs it. What reads no input is computed by each."""
    roots = [*(each.value for each in measurements), *outputs]
    owners: dict[Value, Part | None] = {each: None for each in in_order(roots) if each.op == "input"}
    parts: list[Part] = []

    def add(own: list[Measurement], results: Sequence[Value]) -> None:
        part = _needed([*(each.value for each in own), *results], owners)
        part.measurements = own
        for value in part.reads:
            if (owner := owners[value]) is not None:
                owner.kept[value] = None
        # A broadcast is cheaper to repeat than to store.
        owners.update({each: part for each in part.values if each.reads_input and each.op != "broadcast"})
        parts.append(part)

    waiting: list[Measurement] = []
    known = _symbols_in(region.shapes[: region.input_count])
    for measurement in measurements:
        if waiting and not _needed([measurement.value], owners).symbols <= known:
            add(waiting, [])
            known |= _symbols_in(region.shapes[each.shape_index] for each in waiting if each.shape_index is not None)
            waiting = []
        waiting.append(measurement)
    if waiting:
        add(waiting, [])
    if outputs or not parts:
        add([], outputs)
    return parts


class Stage:
    """Its graph takes the arrays at the positions `reads`. It gives its measurements, then the arrays that it adds."""

    def __init__(
        self,
        part: Part,
        inputs: Sequence[Value],
        reads: Sequence[int],
        outputs: Sequence[tuple[str, Value]],
        ranges: Mapping[Symbol, weft.Range],
        allow_tf32: bool,
    ) -> None:
        self.measurements, self.reads = part.measurements, reads
        given = {each: _as_input(each) for each in inputs}
        for value in part.values:
            is_changed = any(given[each] is not each for each in value.dependencies())
            given[value] = with_dependencies(value, given.__getitem__) if is_changed else value
        named = [*((each.node, each.value) for each in part.measurements), *((it.origin, it) for it in part.kept)]
        results = [(name, given[value]) for name, value in (*named, *outputs)]
        emitter = Emitter([given[each] for each in inputs], results, ranges, allow_tf32)

        self.graph = emitter.graph
        self.plan: weft.Plan | None = None
        self.range_names = [each.name for each in ranges.values()]
        emitted = {tensor.name: index for index, tensor in enumerate(self.graph.outputs)}
        self.output_order = [emitted[name] for name in emitter.output_names]
        self._runs = functools.lru_cache(KEPT_SHAPES)(lambda *sizes: itertools.count(1))
        self._last_fixed: tuple[Mapping[str, int], weft.Graph] = {}, self.graph

    def count_run(self, sizes: Mapping[str, int]) -> int:
        """The runs at these sizes, with this one."""
        return int(next(self._runs(*sizes.values())))

    def graph_at(self, sizes: Mapping[str, int]) -> weft.Graph:
        """It has no ranges, and the names and constants of `graph`, as the plan for these sizes does."""
        known, graph = self._last_fixed
        if known != sizes:
            graph = weft.Graph._loaded(self.graph._graph.specialized(sizes), ())
            graph._constants = dict(self.graph._constants)
            self._last_fixed = sizes, graph
        return graph


def _as_input(value: Value) -> Value:
    return value if value.op == "input" else Value("input", value.shape, value.dtype, origin=value.origin)


def stages_of(
    parts: Sequence[Part],
    inputs: Sequence[Value],
    seeds: Sequence[Value],
    outputs: Sequence[tuple[str, Value]],
    coverage: Coverage,
    allow_tf32: bool,
) -> list[Stage]:
    """The arrays of a run are the `inputs`, the `seeds`, and then what each stage keeps."""
    positions = {value: index for index, value in enumerate((*inputs, *seeds))}
    known, stages = set(range(len(inputs))), []
    for part in parts:
        # The only graph has all the model's inputs. Any other needs an array, to take its framework and device from.
        if len(parts) == 1 or all(each in seeds for each in part.reads):
            part.reads = dict.fromkeys([*inputs, *(each for each in seeds if each in part.reads)])
        symbols = part.symbols
        if not known.issuperset(map(coverage.source_of, symbols)):
            raise invalid_model("a size is needed before it is measured")
        ranges = {symbol: each for symbol, each in coverage.ranges.items() if symbol in symbols}
        reads = [positions[each] for each in part.reads]
        stages.append(Stage(part, list(part.reads), reads, outputs if part is parts[-1] else [], ranges, allow_tf32))
        positions |= {value: len(positions) + index for index, value in enumerate(part.kept)}
        known |= {each.shape_index for each in part.measurements if each.shape_index is not None}
    return stages
