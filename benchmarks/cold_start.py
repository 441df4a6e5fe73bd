#!/usr/bin/env python3
"""Times ResNet-50 from the creation of a cuDNN handle to the end of its first run, and then checks the plan.

The process has not used cuDNN, cuBLASLt or NVRTC before, so the time includes loading their code. NVIDIA's disk cache
is switched off.
"""

import argparse
import multiprocessing
import os
import statistics
import time
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import torch
import weft_library
from launches import check_launches
from problem import Deviation, MismatchError, vary_batch_norms
from torch import Tensor
from torch_workloads import resnet50

LIMIT = Deviation(l2=1e-2, largest=2e-2)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("--library", type=Path, required=True, help="libweft_workloads.so")
    add("--baseline-library", type=Path, metavar="LIBRARY", help="another build, which takes turns with it")
    add("--turns", type=int, default=1, help="of each build, each in a new process (default: %(default)s)")
    add("--effort", choices=["quick", "tuned"], default="quick")
    add("--batch", type=int, default=32)
    add("--cache", type=Path, metavar="FOLDER", help="for Weft's cache; none unless given")
    add("--save", type=Path, metavar="FILE", help="save the plan there afterwards")
    add("--restore", type=Path, metavar="FILE", help="restore that plan, and compile nothing")
    return parser.parse_args()


def seconds_to_start(options: argparse.Namespace, label: str) -> float:
    os.environ["CUDA_CACHE_DISABLE"] = "1"
    torch.set_grad_enabled(False)
    torch.manual_seed(0)
    with torch.device("cuda"):
        network, (image,) = resnet50(options.batch)
    assert isinstance(network, torch.nn.Module)
    vary_batch_norms(network)
    weights = network.state_dict()
    logits = image.new_empty(options.batch, network.fc.out_features)
    library = weft_library.load(options.library)
    tensors = {**weights, "x": image, "output.0": logits}
    program = weft_library.Program(library, "resnet50_batch32", tensors, weights, in_parts=False)

    torch.cuda.synchronize()
    started = time.perf_counter()
    weft_library.raise_error(library.weft_create_handle(weft_library.current_stream()))
    has_handle = time.perf_counter()
    if options.restore:
        program.restore(options.restore)
    else:
        program.compile(options.effort, options.cache)
    has_plan = time.perf_counter()
    program.run()
    torch.cuda.synchronize()
    done = time.perf_counter()

    def check(results: Sequence[Tensor]) -> None:
        deviation = Deviation.between(results[0], network(image).float())
        if not deviation.within(LIMIT):
            raise MismatchError(f"the logits are off by {deviation}")

    check([logits])
    check_launches(program.run, {"x": image}, check, program.poison_scratch)
    if options.save:
        program.save(options.save)
    source = "a saved plan" if options.restore else f"{options.effort}, {'a' if options.cache else 'no'} cache"
    print(
        f"{torch.cuda.get_device_name()}: ResNet-50, batch {options.batch}, {source}{label}: "
        f"{done - has_handle:.2f} s, of which {done - has_plan:.2f} s for the run, "
        f"after {has_handle - started:.2f} s for the handle",
        flush=True,
    )
    return done - has_handle


def in_new_process(options: argparse.Namespace, label: str = "") -> float:
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as process:  # This one never uses CUDA.
        return process.submit(seconds_to_start, options, label).result()


def main() -> None:
    options = parse_options()
    paths = {name: weft_library.baseline_path(getattr(options, name)) for name in ("cache", "save", "restore")}
    baseline = argparse.Namespace(**vars(options) | paths | {"library": options.baseline_library})
    ratios = []
    for _ in range(options.turns):
        seconds = in_new_process(options)
        if options.baseline_library:
            ratios.append(seconds / in_new_process(baseline, ", baseline"))
    if ratios:
        print(f"Time over the baseline's: {statistics.median(ratios):.3f}, the median of {len(ratios)}")


if __name__ == "__main__":
    main()
