"""Turns Dynamo's graph of Python calls into functional ATen ops."""

import functools
import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import fx
from torch._decomp import _core_aten_decompositions_post_autograd, get_decompositions
from torch._dynamo.backends.common import aot_autograd
from torch._dynamo.exc import TensorifyScalarRestartAnalysis
from torch._dynamo.source import AttrSource
from torch._dynamo.symbolic_convert import TensorifyState
from torch._guards import CompileContext

from ._complex import split_complex_products
from ._ops import converter_of
from ._recording import recorded
from ._types import Traced, is_random
from ._whole import kept_whole

aten = torch.ops.aten

# Core ATen keeps these, which Weft has no op for.
_MORE_DECOMPOSED = (
    aten._native_batch_norm_legit,
    aten._native_batch_norm_legit_functional,
    aten._batch_norm_with_update_functional,
    aten._weight_norm_interface,
    aten.linalg_vector_norm,
    aten.upsample_bicubic2d,
)


@functools.cache
def decompositions() -> dict[Any, Callable[..., Any]]:
    table = {**_core_aten_decompositions_post_autograd(), **get_decompositions(_MORE_DECOMPOSED)}
    # The formulas of distributions would draw other numbers than eager PyTorch does from the same seed.
    return {op: formula for op, formula in table.items() if converter_of(op) is None and not is_random(op)}


@contextmanager
def _float_attributes_as_numbers(module: fx.GraphModule) -> Iterator[None]:
    """With `dynamic=True`, even an epsilon or a scale of a module is an input. Dynamo traces again with their values.

    That is only for a function's first graph, so floats that do change cost one more.
    """
    names = set()
    for node in module.graph.find_nodes(op="placeholder"):
        number = getattr(node.meta.get("example_value"), "item_memo", None)
        if isinstance(number, torch.SymFloat) and isinstance(getattr(node, "_dynamo_source", None), AttrSource):
            names.add(str(number.node._expr))
    is_first = getattr(CompileContext.current_compile_id(), "frame_compile_id", None) == 0
    if is_first and not names <= TensorifyState.force_specializations:
        TensorifyState.force_specializations |= names
        raise TensorifyScalarRestartAnalysis
    yield
    TensorifyState.clear()  # Later graphs use the same names.


def functionalized(
    module: fx.GraphModule, example_inputs: Sequence[Any], compile_graph: Callable[[Traced], Any]
) -> Callable[..., Any]:
    """`compile_graph` returns a function of a list of arguments. The result stands for `module`."""

    def compile_traced(traced: Traced) -> Any:
        split_complex_products(traced.graph)
        return compile_graph(traced)

    def compile_module(traced: fx.GraphModule, inputs: Sequence[Any]) -> Any:
        stored = traced.graph.find_nodes(op="get_attr")
        return compile_traced(
            Traced(traced.graph, {it.target: operator.attrgetter(it.target)(traced) for it in stored})
        )

    with _float_attributes_as_numbers(module), kept_whole():
        if (traced := recorded(module, example_inputs, decompositions())) is not None:
            run = compile_traced(traced)
            return lambda *arguments: run(arguments)
        options = {"decompositions": decompositions(), "keep_inference_input_mutations": True}
        compiled: Callable[..., Any] = aot_autograd(fw_compiler=compile_module, **options)(module, example_inputs)
        return compiled
