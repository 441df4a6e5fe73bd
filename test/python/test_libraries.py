"""Which copies of NVIDIA's libraries the package loads."""

import importlib.util
import shutil

import pytest

from weft._build import CUDA_MAJOR

pytestmark = pytest.mark.skipif(not CUDA_MAJOR, reason="built without CUDA")

PRINT_LIBRARIES = """
import re
print(*sorted(set(re.findall(r"/\\S*/lib(?:cudnn|cublasLt|cudart|nvrtc)\\.so\\S*", open("/proc/self/maps").read()))))
"""


@pytest.mark.skipif(importlib.util.find_spec("torch") is None, reason="there is no PyTorch")
def test_it_shares_them_with_pytorch_in_either_order(run_python):
    first, second = (
        run_python(f"import {order}" + PRINT_LIBRARIES).split() for order in ("weft, torch", "torch, weft")
    )
    if not any(f"libcudart.so.{CUDA_MAJOR}" in path and "nvidia" in path for path in second):
        pytest.skip("PyTorch does not bring this version of CUDA")
    assert set(second) <= set(first)
    assert len(first) == 4


def test_a_pip_package_comes_before_the_system(run_python, tmp_path):
    runtime = next(path for path in run_python("import weft" + PRINT_LIBRARIES).split() if "cudart" in path)
    copy = tmp_path / "nvidia" / "cuda_runtime" / "lib" / f"libcudart.so.{CUDA_MAJOR}"
    copy.parent.mkdir(parents=True)
    (tmp_path / "nvidia" / "__init__.py").touch()

    shutil.copy(runtime, copy)
    loaded = run_python(f"import sys; sys.path.insert(0, '{tmp_path}'); import weft" + PRINT_LIBRARIES).split()
    assert [path for path in loaded if "cudart" in path] == [str(copy)]
