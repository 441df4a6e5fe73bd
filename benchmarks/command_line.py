"""How the benchmarks of single ops start."""

import argparse
import ctypes
import faulthandler
import gc
from pathlib import Path

import torch
import weft_library


def start(parser: argparse.ArgumentParser) -> tuple[argparse.Namespace, ctypes.CDLL]:
    """Adds --library and --device, parses the command line, and readies the process for captures."""
    add = parser.add_argument
    add("--library", type=Path, default=weft_library.newest_build(), help="libweft_workloads.so")
    add("--device", choices=["cuda", "cpu"], default="cuda", help="cpu only checks, at tiny sizes")
    options = parser.parse_args()
    if not (options.library and options.library.is_file()):
        parser.error("libweft_workloads.so was not found: build the target weft_workloads, or give --library")
    if options.device == "cuda" and not torch.cuda.is_available():
        parser.error("PyTorch sees no GPU; --device cpu checks the graphs without one")

    faulthandler.enable()
    gc.disable()  # A collection would be timed.
    torch.manual_seed(0)
    library = weft_library.load(options.library)
    if options.device == "cuda":
        torch.cuda.set_stream(torch.cuda.Stream())  # The default stream cannot be captured.
        print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}, cuDNN {library.weft_cudnn_version()}")
    return options, library
