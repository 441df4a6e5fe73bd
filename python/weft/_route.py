"""A route serves the calls whose arrays have one signature. python/src/route.hpp has its native part."""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

from weft import _native
from weft._data_type import data_type
from weft._frameworks import HOST, Framework
from weft._signature import Sizes

# Every framework allocates with at least this.
NEW_ALIGNMENT = 16

Layout: TypeAlias = tuple[Sequence[int], Sequence[int]]  # dims and strides
NativeRoute: TypeAlias = "_native.ReferenceRoute | _native.DeviceRoute | _native.StagedRoute"


@dataclasses.dataclass(frozen=True)
class Placement:
    """Which tensor each array of a call is, and where the call runs. None of it depends on the sizes."""

    framework: Framework  # of the outputs
    device: int  # of the outputs
    gpu: int  # HOST for the reference
    given: Sequence[int]  # the tensors of the call's arrays, and then those of `constants`
    constants: tuple[_native.View, ...]  # for the reference, which reads them on each run
    new: Sequence[int]  # the outputs that a route allocates
    given_outputs: Sequence[int | None]  # for each output, its position in the call's dict, or None if it is new
    written: Sequence[int]  # positions among `given` and `new`
    written_arrays: Mapping[Framework, Sequence[int]]  # the positions of the call's own arrays among those
    host_scalars: Sequence[int]  # the tensors that stay on the host while the others are on the GPU
    may_bind: bool  # false if a custom op must be called on each run

    def wire(
        self, graph: _native.Graph, sizes: Sizes, layouts: Sequence[Layout], plan: "_native.Plan | None"
    ) -> NativeRoute:
        """`layouts` are those of the new outputs at `sizes`, and so is `plan`, which the reference does without."""
        framework, device = self.framework, self.device
        allocators = [
            framework.allocator(data_type(graph.tensor(tensor_id).data_type), *layout, device)
            for tensor_id, layout in zip(self.new, layouts, strict=True)
        ]
        wiring = _native.Wiring(graph, [*self.given, *self.new], allocators, framework.view)
        if plan is None:
            return _native.ReferenceRoute(graph, wiring, sizes)
        if device == HOST:
            return _native.StagedRoute(plan, wiring, self.written)
        size = plan.memory()[0]
        workspace = framework.allocator(data_type.INT8, [size], [1], device) if size else None
        waits = not framework.shares_stream
        return _native.DeviceRoute(plan, wiring, workspace, framework.stream(device), waits, self.may_bind)


def _run(
    placement: Placement,
    native: NativeRoute,
    arrays: tuple[Any, ...],
    pool: object,
    views: tuple[_native.View, ...] | None = None,
) -> tuple[Any, ...]:
    allocated = native.run(arrays if views is None else views + placement.constants, pool)
    for framework, positions in placement.written_arrays.items():
        framework.note_writes([arrays[position] for position in positions])
    if len(allocated) == len(placement.given_outputs):
        return allocated
    new = iter(allocated)
    return tuple([next(new) if given is None else arrays[given] for given in placement.given_outputs])


class Route:
    """It is part of no cycle, so its plan goes as soon as it does."""

    def __init__(self, placement: Placement, native: NativeRoute, general_sizes: Sizes | None = None) -> None:
        """`general_sizes` are those at which it runs a plan for all sizes, which an exact one may replace."""
        self.placement, self.native, self.general_sizes = placement, native, general_sizes
        # Takes the arrays, a pool of handles, and the arrays' views. Without those it borrows the arrays themselves.
        self.run = functools.partial(_run, placement, native)
        # The quickest function that does the latter.
        self.direct: Callable[[tuple[Any, ...], Any], tuple[Any, ...]]
        self.direct = self.run if placement.written_arrays else native.run
