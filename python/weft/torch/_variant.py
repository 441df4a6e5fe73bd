"""What a graph has become for the sizes of one region."""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass

import torch

import weft
from weft._sizes.coverage import Coverage
from weft._sizes.region import Region, RestartError, UndecidedError

from ._lowering import Lowering
from ._part import Part, RefusedError, element_counts
from ._schedule import Schedule
from ._symbols import Numbers, Symbols
from ._types import Traced


@dataclass(frozen=True, eq=False)
class Variant:
    schedule: Schedule
    coverage: Coverage
    graphs: dict[Part, tuple[weft.Graph, list[int]]]  # with the slots of their outputs


@dataclass(frozen=True)
class Source:
    """All that a lowering reads."""

    traced: Traced
    device: torch.device
    symbols: Symbols
    held: Collection[int]  # the positions of the parameters and buffers

    def variant_for(self, numbers: Numbers) -> Variant:
        """With ranges where it can."""
        region = self.symbols.region_around(numbers)
        if region.symbols:
            with suppress(RefusedError, UndecidedError, weft.Error):
                return self._variant(region, {})
        refused: dict[str, str] = {}
        while True:
            try:
                return self._variant(self.symbols.region_at(numbers), refused)
            except RefusedError as error:
                if error.node in refused:
                    raise weft.Error(f"{error.node}: {error.reason}", "unsupported") from error
                refused[error.node] = error.reason

    def _variant(self, region: Region, refused: dict[str, str]) -> Variant:
        gains = False
        while True:
            with suppress(RestartError):
                schedule = Schedule(Lowering(self.traced, self.device, self.symbols, region, refused), self.held)
                gains = bool(region.symbols) and region.settle(element_counts(schedule.parts))
            if not region.needs_another_import(gains):
                break
        coverage = Coverage(region)
        with region.unchanged():
            graphs = {part: part.emitted(coverage.ranges) for part in schedule.parts}
        return Variant(schedule, coverage, graphs)
