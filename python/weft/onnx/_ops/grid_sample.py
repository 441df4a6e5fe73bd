"""GridSample."""

from typing import Literal

from weft._expression.grid_sample import Sampling, grid_sample
from weft._expression.value import Value

from .._node import Node, converts
from .._types import is_float

MODES: dict[str, Literal["nearest", "linear", "cubic"]] = {
    "nearest": "nearest",
    "linear": "linear",
    "bilinear": "linear",
    "cubic": "cubic",
    "bicubic": "cubic",
}
PADDINGS: dict[str, Literal["zeros", "border", "reflection"]] = {
    "zeros": "zeros",
    "border": "border",
    "reflection": "reflection",
}


@converts("GridSample")
def grid_sample_op(node: Node, x: Value, grid: Value) -> Value:
    if not is_float(x.dtype):
        raise node.refusal("integer data")
    sampling = Sampling(node.choice("mode", MODES), node.choice("padding_mode", PADDINGS), bool(node["align_corners"]))
    return grid_sample(x, grid, sampling)
