"""A workload's tensors under the names that its graph uses, and the check of Weft's results against PyTorch's."""

import copy
import inspect
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass

import torch
from launches import captured, rolled
from torch import Tensor
from torch_workloads import Workload
from weft_library import Program

NORM_PARAMETER = re.compile(r"gamma|beta|mean|var|[gb]\d")

# The workloads' values are so small that attention is all but uniform and activations are all but linear, which would
# hide a wrong query or activation. So results are also checked on larger inputs. These are the factors, one
# for each launch. They are powers of two, which can be undone exactly.
GAINS = (1, 4, 1)


class MismatchError(Exception):
    pass


@dataclass(frozen=True)
class Deviation:
    l2: float  # |actual - expected| / |expected|
    largest: float  # max |actual - expected| / max |expected|

    @staticmethod
    def between(actual: Tensor, expected: Tensor) -> "Deviation":
        difference = actual.float() - expected
        return Deviation(
            float(difference.norm() / expected.norm()), float(difference.abs().max() / expected.abs().max())
        )

    def within(self, limit: "Deviation") -> bool:
        """False if either has a NaN."""
        return self.l2 <= limit.l2 and self.largest <= limit.largest

    def __str__(self) -> str:
        return f"L2 {self.l2:.1e}, max {self.largest:.1e}"


@dataclass(frozen=True)
class Expectation:
    values: Tensor
    limit: Deviation

    @staticmethod
    def of(exact: Tensor, eager: Tensor) -> "Expectation":
        """Allows a little more than eager PyTorch's own error, and never more than 32 steps of the type."""
        own, step = Deviation.between(eager, exact), torch.finfo(eager.dtype).eps
        return Expectation(
            exact, Deviation(min(2 * own.l2 + step / 4, 32 * step), min(4 * own.largest + step, 32 * step))
        )

    def check(self, name: str, actual: Tensor) -> Deviation:
        deviation = Deviation.between(actual, self.values)
        if not deviation.within(self.limit):
            raise MismatchError(f"{name} is off by {deviation}; allowed: {self.limit}")
        return deviation


def name_inputs(run: Callable[..., object], inputs: list[Tensor]) -> dict[str, Tensor]:
    """By the function's parameters. The tensors of `*cache` are "cache.0", "cache.1" and so on."""
    function = run.forward if isinstance(run, torch.nn.Module) else run
    named = {}
    for name, value in inspect.signature(function).bind(*inputs).arguments.items():
        named.update(
            {f"{name}.{i}": each for i, each in enumerate(value)} if isinstance(value, tuple) else {name: value}
        )
    return named


def vary_batch_norms(module: torch.nn.Module) -> None:
    """A new batch norm is the identity, so a graph that left it out would pass."""
    for norm in module.modules():
        if isinstance(norm, torch.nn.BatchNorm2d):
            for tensor in (norm.running_mean, norm.running_var, norm.weight, norm.bias):
                tensor.add_(torch.randn_like(tensor), alpha=0.05)


class Problem:
    """`variant` is "", "nchw" (row-major images and filters) or "f32-scales" (Weft gets norms' parameters as f32)."""

    def __init__(self, workload: Workload, variant: str = "") -> None:
        self.function, inputs = workload
        self.inputs = name_inputs(self.function, inputs)
        self.constants: Mapping[str, Tensor] = {}
        if isinstance(self.function, torch.nn.Module):
            vary_batch_norms(self.function)
            self.constants = self.function.state_dict()

        images = {name: x.contiguous() for name, x in self.inputs.items() if x.dim() == 4 and variant == "nchw"}
        self.inputs.update(images)
        self._widened = {
            name: x.float()
            for name, x in self.inputs.items()
            if NORM_PARAMETER.fullmatch(name) and variant == "f32-scales"
        }
        self.has_variant = bool(images or self._widened)

        self._old_caches = {name: x.clone() for name, x in self.inputs.items() if name.startswith("cache.")}
        eager = self._results(self.function, torch.clone)
        outputs = {name: torch.empty_like(x) for name, x in eager.items() if name not in self.inputs}
        self.tensors = {**self.constants, **self.inputs, **self._widened, **outputs}
        if self._old_caches:
            cache = self.inputs["cache.0"]
            self.tensors["position"] = torch.tensor([cache.shape[-2] - 1], dtype=torch.int32, device=cache.device)

        self._expected: dict[int, dict[str, Expectation]] = {}  # by launch

    def check(self, program: Program) -> float:
        """Raises unless each launch leaves PyTorch's results in `tensors`. Returns the largest relative L2 error."""
        launch = captured(program.run, program.poison_scratch)
        errors = []
        for index, gain in enumerate(GAINS):
            self._reset_caches()
            with self._varied(index, gain):
                if index not in self._expected:
                    self._expected[index] = self._expect(self._results(self.function, torch.clone))
                launch()
                for name, expected in self._expected[index].items():
                    errors.append(expected.check(f"{name} in launch {index}, at gain {gain},", self.tensors[name]).l2)
        self._reset_caches()
        return max(errors)

    def _reset_caches(self) -> None:
        for name, old in self._old_caches.items():
            self.inputs[name].copy_(old)

    @contextmanager
    def _varied(self, launch: int, gain: int) -> Iterator[None]:
        named = [*self.inputs.items(), *self._widened.items()]
        for _, tensor in named:
            tensor.mul_(gain)
        try:
            with rolled(named, launch):
                yield
        finally:
            for _, tensor in named:
                tensor.div_(gain)

    def _results(self, function: Callable[..., object], copy_of: Callable[[Tensor], Tensor]) -> dict[str, Tensor]:
        """The outputs and the updated caches of a run on copies of the inputs."""
        copies = {name: copy_of(x) for name, x in self.inputs.items()}
        returned = function(*copies.values())
        outputs = returned if isinstance(returned, tuple) else (returned,)
        return {f"output.{i}": x for i, x in enumerate(outputs)} | {name: copies[name] for name in self._old_caches}

    def _expect(self, eager: dict[str, Tensor]) -> dict[str, Expectation]:
        function = copy.deepcopy(self.function).float() if isinstance(self.function, torch.nn.Module) else self.function
        with torch.backends.cudnn.flags(enabled=True, benchmark=False, allow_tf32=False):
            exact = self._results(function, Tensor.float)
        return {name: Expectation.of(values, eager[name]) for name, values in exact.items()}
