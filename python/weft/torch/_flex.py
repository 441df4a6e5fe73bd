"""Flex attention as a function of `torch.autograd`. docs/flex-attention.md has its rules."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import torch

from weft._error import Error
from weft._graph import Graph
from weft._plan import Plan
from weft._scores import MaskMod, ScoreMod, Statements, interval_mask, trace


@dataclasses.dataclass(frozen=True)
class BlockMask:
    """The blocks of scores to skip, and the mask within the others. Make it once, for many calls.

    `blocks` is [batch, heads, blocks of queries, blocks of keys], as bool, int8 or int32. 0 hides a block, 1 leaves it
    to `mask_mod`, and any other entry shows it.
    """

    blocks: torch.Tensor
    mask_mod: MaskMod | None = None
    block_size_q: int = 128
    block_size_kv: int = 128

    @staticmethod
    @torch.compiler.disable
    def from_intervals(
        starts: torch.Tensor, ends: torch.Tensor, keys: int, *, block_size_q: int = 128, block_size_kv: int = 128
    ) -> BlockMask:
        """For `weft.interval_mask(starts, ends)` on this many keys. It keeps copies of those two."""
        starts, ends = starts.clone(), ends.clone()
        with Graph() as graph:
            given = [graph.tensor(dim=it.shape, data_type=it.dtype) for it in (starts, ends)]
            sizes: dict[str, Any] = {"block_size_q": block_size_q, "block_size_kv": block_size_kv}
            graph.interval_block_mask(given[0], given[1], keys, **sizes).set_output()
        return BlockMask(graph(starts, ends), interval_mask(starts, ends), **sizes)

    @staticmethod
    def from_torch(mask: Any) -> BlockMask:
        """From the `BlockMask` of `torch.nn.attention.flex_attention`."""
        count = -(-mask.seq_lengths[1] // mask.BLOCK_SIZE[1])

        def listed(numbers: torch.Tensor, indices: torch.Tensor) -> torch.Tensor:
            is_used = torch.arange(indices.shape[-1], device=indices.device) < numbers[..., None]
            marks = indices.new_zeros(*numbers.shape, count + 1, dtype=torch.int8)
            return marks.scatter_(-1, indices.where(is_used, count).long(), 1)[..., :count]

        blocks = listed(mask.kv_num_blocks, mask.kv_indices)
        if mask.full_kv_num_blocks is not None:
            blocks = blocks + 2 * listed(mask.full_kv_num_blocks, mask.full_kv_indices)
        mask_mod = None if getattr(mask.mask_mod, "__name__", "") == "noop_mask" else mask.mask_mod
        return BlockMask(blocks.contiguous(), mask_mod, *mask.BLOCK_SIZE)


class _Form(NamedTuple):
    """All that decides the graphs of a call. Its functions name their tables by places among the operands."""

    operands: tuple[tuple[torch.Size, torch.dtype], ...]  # q, k, v, any block mask, and the tables
    device: torch.device
    functions: str  # as text, since 1, 1.0 and True are equal
    scale: float | None
    block_sizes: tuple[int, int] | None
    effort: Literal["quick", "tuned"]


class _Passes:
    """The two graphs of a form, each made when it is first needed."""

    functions: dict[str, Statements]

    def __init__(self, form: _Form) -> None:
        self._form = form

    @functools.cached_property
    def forward(self) -> Graph | Plan:
        graph, (q, k, v), options = self._start()
        for result in graph.sdpa(q, k, v, **options):
            assert result is not None
            result.set_output()
        return self._ready(graph)

    @functools.cached_property
    def backward(self) -> Graph | Plan:
        graph, (q, k, v), options = self._start()
        o, d_o = (graph.tensor(name, [*q.dims[:-1], v.dims[-1]], data_type=q.data_type) for name in ("o", "dO"))
        stats = graph.tensor("stats", [*q.dims[:-1], 1], data_type="f64" if q.data_type == "f64" else "f32")
        for gradient in graph.sdpa_backward(q, k, v, o, d_o, stats, **options):
            gradient.set_output()
        return self._ready(graph)

    def _start(self) -> tuple[Graph, Sequence[Any], dict[str, Any]]:
        form, graph = self._form, Graph()
        names = ["q", "k", "v", *["block_mask"] * (form.block_sizes is not None)]
        names += [f"table_{place}" for place in range(len(form.operands) - len(names))]
        inputs = [graph.tensor(name, it[0], data_type=it[1]) for name, it in zip(names, form.operands, strict=True)]
        options: dict[str, Any] = {name: it.with_tables(inputs.__getitem__) for name, it in self.functions.items()}
        if form.block_sizes is not None:
            options |= {"block_mask": inputs[3], "block_size_q": form.block_sizes[0]}
            options |= {"block_size_kv": form.block_sizes[1]}
        return graph, inputs[:3], options | {"attn_scale": form.scale}

    def _ready(self, graph: Graph) -> Graph | Plan:
        device = self._form.device
        return graph.compile(effort=self._form.effort, device=device.index) if device.type == "cuda" else graph


_passes_of = functools.lru_cache(maxsize=256)(_Passes)


class _FlexAttention(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, passes: _Passes, *operands: torch.Tensor) -> torch.Tensor:
        o: torch.Tensor
        o, stats = passes.forward(*operands)
        ctx.passes = passes
        ctx.save_for_backward(*operands, o, stats)
        return o

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, d_o: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        *operands, o, stats = ctx.saved_tensors
        return None, *ctx.passes.backward(*operands, o, d_o, stats), *[None] * (len(operands) - 3)


@torch.compiler.disable
def flex_attention(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    score_mod: ScoreMod | None = None,
    block_mask: BlockMask | None = None,
    scale: float | None = None,
    *,
    effort: Literal["quick", "tuned"] = "quick",
) -> torch.Tensor:
    """Attention on [batch, heads, length, head], with gradients for its first three arguments.

    The functions are traced on each call, and a plan is made when they or the sizes are new. The tensors that they
    index are read on each call, and get no gradients. `key` and `value` may have fewer heads than `query`.
    Under `torch.compile` it runs between two graphs.
    """
    if block_mask is not None and not isinstance(block_mask, BlockMask):
        raise Error(
            "flex_attention: block_mask must be a weft.torch.BlockMask; BlockMask.from_torch converts PyTorch's"
        )
    if not query.dtype == key.dtype == value.dtype:
        raise Error(f"flex_attention: the types differ: {query.dtype}, {key.dtype} and {value.dtype}")
    operands = [query, key, value, *([block_mask.blocks] if block_mask else [])]

    def place_of(table: object) -> int:
        if not isinstance(table, torch.Tensor):
            raise Error(f"flex_attention: a function may load only from PyTorch's tensors, not {type(table).__name__}")
        if table.requires_grad and torch.is_grad_enabled():
            raise Error("flex_attention: a tensor that a function loads gets no gradient, so detach it")
        if not any(table is it for it in operands):
            operands.append(table)
        return [table is it for it in operands].index(True)

    given = {"score_mod": score_mod, "mask_mod": block_mask.mask_mod if block_mask else None}
    functions = {name: it.with_tables(place_of) for name in given if (it := trace(given[name], name))}
    block_sizes = (block_mask.block_size_q, block_mask.block_size_kv) if block_mask else None
    kinds = tuple((it.shape, it.dtype) for it in operands)
    passes = _passes_of(_Form(kinds, query.device, repr(functions), scale, block_sizes, effort))
    passes.functions = functions
    result: torch.Tensor = _FlexAttention.apply(passes, *operands)
    return result
