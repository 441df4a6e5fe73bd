"""cudnn-frontend's Python API, on Weft: `import weft.cudnn as cudnn`. See docs/from-cudnn-frontend.md."""

from weft.cudnn import datatypes
from weft.cudnn._backend import (
    backend_version,
    backend_version_string,
    create_device_properties,
    create_handle,
    create_kernel_cache,
    destroy_handle,
    get_last_error_string,
    get_stream,
    knob,
    set_stream,
)
from weft.cudnn._conveniences import graph, graph_cache, jit
from weft.cudnn._enums import (
    attention_implementation,
    behavior_note,
    build_plan_policy,
    convolution_mode,
    data_type,
    diagonal_alignment,
    heur_mode,
    knob_type,
    moe_grouped_matmul_mode,
    norm_forward_phase,
    numerical_note,
    reduction_mode,
    reshape_mode,
    scalar_type,
    tensor_reordering,
)
from weft.cudnn._errors import cudnnGraphNotSupportedError
from weft.cudnn._graph import Graph
from weft.cudnn._pygraph import pygraph
from weft.cudnn._tensor import tensor

__version__ = "1.23.0"  # of the frontend whose API this is

__all__ = [
    "Graph",
    "attention_implementation",
    "backend_version",
    "backend_version_string",
    "behavior_note",
    "build_plan_policy",
    "convolution_mode",
    "create_device_properties",
    "create_handle",
    "create_kernel_cache",
    "cudnnGraphNotSupportedError",
    "data_type",
    "datatypes",
    "destroy_handle",
    "diagonal_alignment",
    "get_last_error_string",
    "get_stream",
    "graph",
    "graph_cache",
    "heur_mode",
    "jit",
    "knob",
    "knob_type",
    "moe_grouped_matmul_mode",
    "norm_forward_phase",
    "numerical_note",
    "pygraph",
    "reduction_mode",
    "reshape_mode",
    "scalar_type",
    "set_stream",
    "tensor",
    "tensor_reordering",
]
