# CMake writes the module from _build.py.in.

CUDA_MAJOR: int
CXX_LIBRARY: str
