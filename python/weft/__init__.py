"""Weft describes a computation as a graph, and runs it on the GPU or on a CPU reference.

    with weft.Graph() as graph:
        graph.relu(graph.conv_fprop(x, w, padding=[1, 1])).set_output(True)
    y = graph(x, w)

`x` and `w` are arrays of PyTorch, NumPy, CuPy or JAX.
"""

import importlib as _importlib
import typing as _typing

from weft import _libraries  # noqa: F401  (first, since it loads what `_native` links)

# isort: split
from weft import _native
from weft._cache import Cache, CacheEntry, CacheStatistics
from weft._checkpoint import Checkpoint
from weft._custom import CustomOp, TensorType
from weft._data_type import data_type
from weft._error import Error
from weft._function import Function, function
from weft._generated.enums import diagonal_alignment, pointwise_mode, reduction_mode
from weft._graph import Graph, Range, graph_from_json, load_graph
from weft._handle import Handle, create_handle, destroy_handle
from weft._irregular_ops import PointwiseDescriptor, RecurrentWeights, create_pointwise_descriptor
from weft._options import Allocator, CompileOptions, CudnnOptions
from weft._plan import Plan
from weft._report import CandidateInfo, MemoryInfo, StepInfo, Support
from weft._saved_plan import SavedPlan, load_plan, plan_from_json
from weft._scores import ScoreValue, interval_mask
from weft._tensor import Dim, Tensor
from weft._weights import Weights

__all__ = [
    "Allocator",
    "Cache",
    "CacheEntry",
    "CacheStatistics",
    "CandidateInfo",
    "Checkpoint",
    "CompileOptions",
    "CudnnOptions",
    "CustomOp",
    "Dim",
    "Error",
    "Function",
    "Graph",
    "Handle",
    "MemoryInfo",
    "Plan",
    "PointwiseDescriptor",
    "Range",
    "RecurrentWeights",
    "SavedPlan",
    "ScoreValue",
    "StepInfo",
    "Support",
    "Tensor",
    "TensorType",
    "Weights",
    "create_handle",
    "create_pointwise_descriptor",
    "data_type",
    "destroy_handle",
    "diagonal_alignment",
    "function",
    "graph_from_json",
    "has_gpu",
    "interval_mask",
    "load_graph",
    "load_plan",
    "plan_from_json",
    "pointwise_mode",
    "pygraph",
    "reduction_mode",
]

__version__: str = _native.VERSION

# cuDNN's name for it.
pygraph = Graph


def has_gpu() -> bool:
    """Whether plans can be compiled here: Weft has CUDA, and there is a driver and a GPU of sm_80 or newer."""
    return _native.has_gpu()


if not _typing.TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        """`weft.onnx` and `weft.torch` are imported when they are first used, since they need those packages."""
        if name not in ("onnx", "torch"):
            raise AttributeError(f"module 'weft' has no attribute '{name}'")
        return _importlib.import_module(f"weft.{name}")
