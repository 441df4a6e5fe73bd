"""How every benchmark checks its work: several launches of one CUDA graph, each on other inputs.

A kernel that reads too early finds the last launch's values, which are the right ones if the inputs are unchanged.
"""

import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor

LAUNCHES = 3

Call = Callable[[], Sequence[Tensor]]


@contextmanager
def rolled(inputs: Iterable[tuple[str, Tensor]], launch: int) -> Iterator[None]:
    """Rolls each tensor in place along its first axis longer than 1, by a shift that its name and `launch` give.

    So each row is as valid as it was, and the tensors are restored exactly. Launch 0 leaves them as they are.
    """
    # Through `data`, autograd does not count the changes against a tensor that it has saved.
    rolls = [
        (tensor.data, axis, 1 + (zlib.crc32(name.encode()) + launch) % (tensor.shape[axis] - 1))
        for name, tensor in inputs
        for axis in [axis for axis, size in enumerate(tensor.shape) if size > 1][:1]
        if launch > 0
    ]
    for tensor, axis, shift in rolls:
        tensor.copy_(tensor.roll(shift, axis))
    try:
        yield
    finally:
        for tensor, axis, shift in rolls:
            tensor.copy_(tensor.roll(-shift, axis))


def captured(call: Call, poison_scratch: Callable[[], None]) -> Call:
    """A function that poisons the scratch memory and the results, and launches `call` as a CUDA graph.

    The graph holds one call, since a second would overwrite what the first got wrong. On the CPU there is no graph.
    """
    results = call()
    graph = torch.cuda.CUDAGraph() if results[0].is_cuda else None
    if graph is not None:
        with torch.cuda.graph(graph):
            results = call()

    def launch() -> Sequence[Tensor]:
        poison_scratch()
        for result in results:
            result.data.fill_(torch.nan)
        if graph is None:
            return call()
        graph.replay()
        return results

    return launch


def check_launches(
    call: Call,
    inputs: Mapping[str, Tensor],
    check: Callable[[Sequence[Tensor]], object],
    poison_scratch: Callable[[], None] = lambda: None,
) -> None:
    """`check` gets the results of each launch, and raises unless they are right for the inputs as they then are."""
    launch = captured(call, poison_scratch)
    for index in reversed(range(LAUNCHES)):
        with rolled(inputs.items(), index):
            check(launch())
