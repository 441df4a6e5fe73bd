#!/usr/bin/env python3
"""Times Weft's first compilation of ResNet-50 in a process that has not used cuDNN, cuBLASLt or NVRTC.

The time includes creating the handle and loading those libraries' code. NVIDIA's disk cache is switched off.
"""

import argparse
import os
import time
from pathlib import Path

import torch
import weft_library
from torch_workloads import resnet50


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--library", type=Path, required=True, help="libweft_workloads.so")
    parser.add_argument("--effort", choices=["quick", "tuned"], default="quick")
    parser.add_argument("--batch", type=int, default=32)
    options = parser.parse_args()
    os.environ["CUDA_CACHE_DISABLE"] = "1"

    with torch.device("cuda"):
        network, (image,) = resnet50(options.batch)
    assert isinstance(network, torch.nn.Module)
    weights = network.state_dict()
    tensors = {**weights, "x": image, "output.0": image.new_empty(options.batch, network.fc.out_features)}
    library = weft_library.load(options.library)
    program = weft_library.Program(library, "resnet50_batch32", tensors, weights, in_parts=False)

    torch.cuda.synchronize()
    started = time.perf_counter()
    program.compile(options.effort)
    seconds = time.perf_counter() - started
    print(f"{torch.cuda.get_device_name()}: ResNet-50, batch {options.batch}, {options.effort}: {seconds:.2f} s")


if __name__ == "__main__":
    main()
