"""Turns Dynamo's graph of Python calls into ATen ops that change no tensor, apart from the inputs at its end."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import fx
from torch._decomp import _core_aten_decompositions_post_autograd, get_decompositions
from torch._dynamo.backends.common import aot_autograd

from ._ops import converter_of
from ._whole import kept_whole

aten = torch.ops.aten

# Core ATen keeps these, which Weft has no op for.
_MORE_DECOMPOSED = (
    aten._native_batch_norm_legit,
    aten._native_batch_norm_legit_functional,
    aten._batch_norm_with_update_functional,
    aten._weight_norm_interface,
    aten.grid_sampler_2d,
    aten.linalg_vector_norm,
    aten.upsample_bicubic2d,
)


@functools.cache
def decompositions() -> dict[Any, Callable[..., Any]]:
    table = {**_core_aten_decompositions_post_autograd(), **get_decompositions(_MORE_DECOMPOSED)}
    return {op: formula for op, formula in table.items() if converter_of(op) is None}


def functionalized(
    module: fx.GraphModule, example_inputs: Sequence[Any], compile_graph: Callable[[fx.GraphModule], Any]
) -> Callable[..., Any]:
    """`compile_graph` returns a function of a list of arguments. The result stands for `module`."""
    compiler = aot_autograd(
        fw_compiler=lambda traced, _: compile_graph(traced),
        decompositions=decompositions(),
        keep_inference_input_mutations=True,
    )
    with kept_whole():
        compiled: Callable[..., Any] = compiler(module, example_inputs)
    return compiled
