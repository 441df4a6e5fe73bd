"""What `torch.compile` calls with each graph that Dynamo has captured."""

import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch
import torch._dynamo
from torch import fx
from torch._dynamo.source import is_from_unspecialized_param_buffer_source
from torch.utils._pytree import tree_leaves

from ._compiled import CompiledGraph
from ._settings import Settings
from ._timing import timed_whole
from ._tracing import functionalized


def backend(
    module: fx.GraphModule,
    example_inputs: Sequence[Any],
    *,
    mode: str | None = None,
    options: Mapping[str, Any] | None = None,
) -> Callable[..., Any]:
    """For `torch.compile(model, backend=weft.torch.backend)`, which is the same as `backend="weft"`.

    Args:
        mode: "max-autotune" stands for `effort="tuned"`.
        options: Those of `Graph.compile`, and `reference`, with which host tensors run on the CPU reference.
    """
    settings = Settings.of(mode, options)
    tensors = list(_tensors_in(module))
    if any(each.grad_fn is not None for each in tensors if each.requires_grad):
        warnings.warn(
            "Weft's backend is for inference, so this call, which records gradients, runs in PyTorch. "
            "Call the model under torch.no_grad() or torch.inference_mode()",
            stacklevel=1,
        )
        return timed_whole(module, "it records gradients")

    device = next((each.device for each in tensors if each.is_cuda), torch.device("cpu"))
    held = _held_by_modules(module, example_inputs)
    if device.type != "cuda" and not settings.reference:
        if held:
            warnings.warn(
                "This model is not on a CUDA device, so it runs in PyTorch. "
                'With options={"reference": True} it runs on Weft\'s CPU reference',
                stacklevel=1,
            )
        return timed_whole(module, "it is not on a CUDA device")
    return functionalized(module, example_inputs, lambda traced: CompiledGraph(traced, device, held, settings.options))


def _tensors_in(module: fx.GraphModule) -> Iterator[torch.Tensor]:
    """Dynamo's stand-ins for the results of its ops."""
    for node in module.graph.nodes:
        if node.op not in ("placeholder", "get_attr"):
            yield from (it for it in tree_leaves(node.meta.get("example_value")) if isinstance(it, torch.Tensor))


def _held_by_modules(module: fx.GraphModule, example_inputs: Sequence[Any]) -> frozenset[int]:
    """The identities of the parameters and buffers."""
    held = [*module.parameters(), *module.buffers()]
    for node, example in zip(module.graph.find_nodes(op="placeholder"), example_inputs, strict=True):
        source = getattr(node, "_dynamo_source", None)
        if isinstance(example, torch.nn.Parameter) or is_from_unspecialized_param_buffer_source(source):
            held.append(example)
    return frozenset(map(id, held))


# The entry point registers the name when it is first looked up, and so imports this module.
if "weft" not in torch.compiler.list_backends():
    torch._dynamo.register_backend(backend, name="weft")
