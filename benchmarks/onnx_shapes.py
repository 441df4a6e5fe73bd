#!/usr/bin/env python3
"""Runs an ONNX model with symbolic dims at seeded random shapes that it has never seen. It needs no network.

1. Checks the outputs against PyTorch at some other shapes.
2. Times each shape's first call and its repeat, on the wall clock and with a wait for the GPU. A call at the largest
   shape comes before them, so that PyTorch's caching allocator has its memory.
3. Times some of the shapes in CUDA graphs, on the plan with ranges and on exact plans, and profiles the worst.

Exits with 1 if an output is wrong. With `--device cpu` it only checks, on Weft's reference at tiny sizes.
"""

import argparse
import copy
import faulthandler
import gc
import random
import statistics
import sys
import time
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import exported_models
import onnx
import torch
from compare import time_in_turns
from problem import Deviation, Expectation, MismatchError
from torch import Tensor, nn
from torch.fx.experimental.optimization import fuse
from torch_workloads import Replay

import weft
import weft.onnx

Sizes = dict[str, int]

VOCABULARY = 30522
F32_LIMIT = Deviation(l2=2e-5, largest=5e-5)  # from PyTorch in f32, which has errors of its own


@dataclass(frozen=True)
class Workload:
    module: Callable[[bool], nn.Module]  # takes whether it is to be tiny
    dtype: torch.dtype
    axes: Mapping[str, Mapping[int, str]]  # the symbolic dims of each input
    inputs: Callable[..., tuple[Tensor, ...]]  # takes the sizes
    bounds: Mapping[str, tuple[int, int]]  # of the shapes that are drawn
    tiny_bounds: Mapping[str, tuple[int, int]]
    exact_plans: int


def distilbert(is_tiny: bool) -> nn.Module:
    from transformers import DistilBertConfig, DistilBertModel

    sizes = {"n_layers": 1, "dim": 32, "hidden_dim": 48, "n_heads": 4} if is_tiny else {}
    model = DistilBertModel(DistilBertConfig(initializer_range=0.04, attn_implementation="sdpa", **sizes))
    exported_models.vary_vectors(model)
    return exported_models.Encoder(model)


def padded_tokens(batch: int, length: int) -> tuple[Tensor, ...]:
    lengths = torch.randint((length + 1) // 2, length + 1, (batch, 1))
    return torch.randint(VOCABULARY, (batch, length)), (torch.arange(length) < lengths).long()


def resnet50(is_tiny: bool) -> nn.Module:
    from torchvision.models import resnet

    model = resnet.ResNet(resnet.Bottleneck, [1, 1, 1, 1] if is_tiny else [3, 4, 6, 3])
    # The exporter folds the batch norms. Folded here, both sides have the same weights once these are rounded.
    return fuse(exported_models.convolutional(model, 1)[0].eval())


def images(batch: int, height: int, width: int) -> tuple[Tensor, ...]:
    return (torch.randn(batch, 3, height, width),)


TOKEN_AXES = {name: {0: "batch", 1: "length"} for name in ("tokens", "mask")}
TOKEN_BOUNDS = {"batch": (1, 64), "length": (1, 512)}, {"batch": (1, 4), "length": (1, 24)}
IMAGE_AXES = {"x": {0: "batch", 2: "height", 3: "width"}}
IMAGE_BOUNDS = (
    {"batch": (1, 64), "height": (160, 640), "width": (160, 640)},
    {"batch": (1, 2), "height": (17, 36), "width": (17, 36)},
)
WORKLOADS = {
    "distilbert": Workload(distilbert, torch.float16, TOKEN_AXES, padded_tokens, *TOKEN_BOUNDS, 12),
    "distilbert_f32": Workload(distilbert, torch.float32, TOKEN_AXES, padded_tokens, *TOKEN_BOUNDS, 12),
    "resnet50": Workload(resnet50, torch.float16, IMAGE_AXES, images, *IMAGE_BOUNDS, 3),
}


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("model", choices=list(WORKLOADS))
    add("--device", choices=["cuda", "cpu"], default="cuda")
    add("--shapes", type=int, default=200, help="whose first calls are timed (default: %(default)s)")
    add("--checks", type=int, default=4, help="random shapes to check, besides the two ends (default: %(default)s)")
    add("--exact-plans", type=int, help="12 for DistilBERT and 3 for ResNet-50, unless given")
    add("--seconds", type=float, default=75, help="after which no more exact plans are made (default: %(default)s)")
    add("--stated-ranges", action="store_true", help="gives `prepare` the bounds of the shapes that are drawn")
    options = parser.parse_args()
    if options.device == "cuda" and not (torch.cuda.is_available() and weft.has_gpu()):
        parser.error("PyTorch or Weft sees no GPU; --device cpu checks the model without one")
    return options


def distinct_sizes(bounds: Mapping[str, tuple[int, int]], count: int) -> list[Sizes]:
    """The largest, the least, and then random ones."""
    generator = random.Random(0)
    found = dict.fromkeys(tuple(bound[end] for bound in bounds.values()) for end in (1, 0))
    while len(found) < count + 2:
        found[tuple(generator.randint(*bound) for bound in bounds.values())] = None
    return [dict(zip(bounds, each, strict=True)) for each in found]


def label(sizes: Sizes) -> str:
    return " x ".join(map(str, sizes.values()))


class Benchmark:
    def __init__(self, workload: Workload, device: str, states_ranges: bool) -> None:
        self._workload, self._device, self._started = workload, device, time.perf_counter()
        self.bounds = workload.bounds if device == "cuda" else workload.tiny_bounds
        self.is_right = True
        module = workload.module(device == "cpu").eval().to(workload.dtype)
        exported = self._exported(module)
        self.say("exported")
        self._module = module.to(device)
        self._wide_module = copy.deepcopy(self._module).float()
        self._model = weft.onnx.prepare(exported, device.upper(), ranges=self.bounds if states_ranges else None)
        self.say(
            f"imported, with {', '.join(f'{name} {low}..{high}' for name, low, high in self._model.graph().ranges)}"
        )
        if device == "cuda":
            self._model.plan()
            self.say("compiled")

    @property
    def seconds(self) -> float:
        return time.perf_counter() - self._started

    def say(self, text: str) -> None:
        print(f"[{self.seconds:5.1f} s] {text}", flush=True)

    def _inputs(self, sizes: Sizes, device: str | None = None) -> tuple[Tensor, ...]:
        with torch.device(device or self._device):
            return tuple(
                x.to(self._workload.dtype) if x.is_floating_point() else x for x in self._workload.inputs(**sizes)
            )

    def _exported(self, module: nn.Module) -> onnx.ModelProto:
        axes = self._workload.axes
        example = self._inputs({name: 3 if name == "batch" else 64 for name in self.bounds}, "cpu")
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return torch.onnx.export(
                module, example, dynamo=True, input_names=list(axes), dynamic_shapes=list(axes.values()), verbose=False
            ).model_proto

    def check(self, sizes: Sizes, kind: str) -> None:
        inputs = self._inputs(sizes)
        with torch.backends.cudnn.flags(enabled=True, benchmark=False, allow_tf32=False):
            exact = self._wide_module(*(x.float() if x.is_floating_point() else x for x in inputs))
            is_f32 = self._workload.dtype == torch.float32
            expected = Expectation(exact, F32_LIMIT) if is_f32 else Expectation.of(exact, self._module(*inputs))
        try:
            self.say(f"{label(sizes)}, {kind}: off by {expected.check('it', self._model.run(inputs)[0])}")
        except MismatchError as error:
            self.is_right = False
            self.say(f"{label(sizes)}, {kind}: FAILED: {error}")

    def _milliseconds(self, inputs: Sequence[Tensor]) -> float:
        torch.cuda.synchronize()
        start = time.perf_counter()
        self._model.run(inputs)
        torch.cuda.synchronize()
        return (time.perf_counter() - start) * 1e3

    def time_first_calls(self, every: Sequence[Sizes], largest: Sizes) -> None:
        self._milliseconds(self._inputs(largest))
        self.say(f"warmed the caching allocator at {label(largest)}")
        stalls = {}
        for sizes in every:
            inputs = self._inputs(sizes)
            stalls[label(sizes)] = self._milliseconds(inputs) - self._milliseconds(inputs)
        worst = sorted(stalls, key=stalls.__getitem__, reverse=True)[:5]
        self.say(
            f"first call minus repeat at {len(stalls)} new shapes: median {statistics.median(stalls.values()):.3f} ms; "
            f"worst {', '.join(f'{stalls[each]:.3f} ms at {each}' for each in worst)}"
        )

    def time_against_exact_plans(self, every: Sequence[Sizes], deadline: float) -> None:
        ratios: dict[str, float] = {}
        profiles = {}
        for sizes in every:
            if ratios and self.seconds > deadline:
                break
            inputs = self._inputs(sizes)
            run = partial(self._model.run, inputs)
            run()
            # Once the exact plan exists, no call at these sizes takes the other.
            replays, ranged_profile = {"ranged": Replay(run, calls=3)}, self._profile(inputs)
            self._model.plan(inputs)
            self.check(sizes, "exact")
            replays["exact"] = Replay(run, calls=3)
            times = time_in_turns(replays, rounds=3, per_round=3)
            ratios[label(sizes)] = times["ranged"] / times["exact"]
            profiles[label(sizes)] = f"With ranges:\n{ranged_profile}\nExact:\n{self._profile(inputs)}"
            self.say(
                f"{label(sizes)}: {times['ranged']:.0f} us, exact {times['exact']:.0f} us: {ratios[label(sizes)]:.3f}"
            )
        worst = max(ratios, key=ratios.__getitem__)
        self.say(
            f"over exact plans at {len(ratios)} of {len(every)} shapes: geometric mean "
            f"{statistics.geometric_mean(ratios.values()):.3f}; worst {ratios[worst]:.3f} at {worst}"
        )
        print(profiles[worst])

    def _profile(self, inputs: Sequence[Tensor]) -> str:
        return str(self._model.plan().profile(*inputs))


def main() -> int:
    options = parse_options()
    workload = WORKLOADS[options.model]
    faulthandler.enable()
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    if options.device == "cuda":
        torch.cuda.set_stream(torch.cuda.Stream())  # The default stream cannot be captured.
        print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}, cuDNN {torch.backends.cudnn.version()}")
    benchmark = Benchmark(workload, options.device, options.stated_ranges)
    gc.disable()  # A collection would be timed.

    timed = options.shapes if options.device == "cuda" else 0
    largest, least, *drawn = distinct_sizes(benchmark.bounds, 1 + options.checks + timed)
    benchmark.check(drawn[0], "the first run")  # which gets an exact plan
    for sizes in (least, largest, *drawn[1 : 1 + options.checks]):
        benchmark.check(sizes, "with ranges")
    if unseen := drawn[1 + options.checks :]:
        benchmark.time_first_calls(unseen, largest)
        benchmark.time_against_exact_plans(unseen[: options.exact_plans or workload.exact_plans], options.seconds)
    return 0 if benchmark.is_right else 1


if __name__ == "__main__":
    sys.exit(main())
