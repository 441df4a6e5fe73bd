"""Which copies of shared libraries the package loads."""

import importlib.util
import shutil
from pathlib import Path

import pytest

from weft._build import CUDA_MAJOR, CXX_LIBRARY

pytestmark = pytest.mark.skipif(not CUDA_MAJOR, reason="built without CUDA")

NVIDIA = ("libcudnn.so", "libcublasLt.so", "libcudart.so", "libnvrtc.so")


@pytest.fixture
def loaded(run_python):
    """The files of some libraries that a new process holds after running some code."""

    def paths(code, *libraries):
        words = run_python(f"{code}; print(open('/proc/self/maps').read())").split()
        return {word for word in words if Path(word).name.startswith(libraries)}

    return paths


@pytest.mark.skipif(importlib.util.find_spec("torch") is None, reason="there is no PyTorch")
def test_it_shares_them_with_pytorch_in_either_order(loaded):
    first, second = loaded("import weft, torch", *NVIDIA), loaded("import torch, weft", *NVIDIA)
    if not any(f"libcudart.so.{CUDA_MAJOR}" in path and "nvidia" in path for path in second):
        pytest.skip("PyTorch does not bring this version of CUDA")
    assert second <= first
    assert len(first) == len(NVIDIA)


def test_a_pip_package_comes_before_the_system(loaded, tmp_path):
    (runtime,) = loaded("import weft", "libcudart.so")
    copy = tmp_path / "nvidia" / "cuda_runtime" / "lib" / f"libcudart.so.{CUDA_MAJOR}"
    copy.parent.mkdir(parents=True)
    (tmp_path / "nvidia" / "__init__.py").touch()

    shutil.copy(runtime, copy)
    assert loaded(f"import sys; sys.path.insert(0, '{tmp_path}'); import weft", "libcudart.so") == {str(copy)}


@pytest.mark.parametrize(
    ("file_name", "is_conda", "is_taken"),
    [
        ("libstdc++.so.6.0.100", True, True),
        (CXX_LIBRARY, True, True),
        ("libstdc++.so.6.0.9", True, False),
        ("libstdc++.so.6.0.100", False, False),
    ],
)
def test_condas_cxx_library_comes_before_the_system_unless_older(loaded, tmp_path, file_name, is_conda, is_taken):
    if loaded("pass", "libstdc++"):
        pytest.skip("Python has libstdc++ from the start")
    (library,) = loaded("import weft", "libstdc++")
    copy = tmp_path / "lib" / file_name
    copy.parent.mkdir()
    shutil.copy(library, copy)
    copy.with_name("libstdc++.so.6").symlink_to(file_name)
    if is_conda:
        (tmp_path / "conda-meta").mkdir()

    (taken,) = loaded(f"import sys; sys.base_prefix = '{tmp_path}'; import weft", "libstdc++")
    assert (taken == str(copy)) == is_taken
