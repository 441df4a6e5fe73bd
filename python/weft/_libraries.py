"""Loads shared libraries ahead of the extension module, which links them.

The loader keeps one library of each name. So a copy that the process has already is used, and a framework that is
imported later gets the one loaded here. That has to be the one that it came with: NVIDIA's libraries from the
`nvidia.*` packages, and the C++ library from a conda environment.
"""

import ctypes
import importlib
import importlib.util
import os
import re
import sys
from pathlib import Path

from weft._build import CUDA_MAJOR, CXX_LIBRARY


def _is_loaded(name: str) -> bool:
    try:
        ctypes.CDLL(name, mode=os.RTLD_NOLOAD)
    except OSError:
        return False
    return True


def _version(file_name: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", file_name)]


def _load_from_conda() -> None:
    # A library with a search path of its own, as NVIDIA's and the module have, ignores that of conda's Python.
    name = "libstdc++.so.6"
    path = Path(sys.base_prefix, "lib", name).resolve()
    if not Path(sys.base_prefix, "conda-meta").is_dir() or not path.exists() or _is_loaded(name):
        return
    if CXX_LIBRARY and _version(path.name) >= _version(CXX_LIBRARY):
        ctypes.CDLL(str(path))


def _load_from_packages() -> None:
    spec = importlib.util.find_spec("nvidia")
    roots = [Path(root) for root in spec.submodule_search_locations or ()] if spec else []
    names = [f"lib{stem}.so.{CUDA_MAJOR}" for stem in ("cudart", "cublasLt", "nvrtc")] + ["libcudnn.so.9"]
    for name in names:
        path = next((path for root in roots for path in sorted(root.glob(f"*/lib/{name}"))), None)
        if path is None or _is_loaded(name):
            continue
        # NVRTC opens its built-ins by name, and does not look beside itself.
        companions = path.parent.glob(f"libnvrtc-builtins.so.{CUDA_MAJOR}.*") if "nvrtc" in name else ()
        for library in (*companions, path):
            ctypes.CDLL(str(library))


def load_extension() -> None:
    """Imports `weft._native`, or says what it lacks."""
    if CUDA_MAJOR:
        _load_from_conda()
        _load_from_packages()
    try:
        importlib.import_module("weft._native")
    except ImportError as error:
        if not CUDA_MAJOR or "libcu" not in str(error):
            raise
        raise ImportError(
            f"Weft was built for CUDA {CUDA_MAJOR} and cuDNN 9, and cannot load them: {error}. Install them with "
            f"`pip install 'weft[cu{CUDA_MAJOR}]'`, or put their folders in LD_LIBRARY_PATH. They need no GPU."
        ) from None


load_extension()
