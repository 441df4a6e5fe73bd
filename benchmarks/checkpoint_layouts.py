"""Rounds a weight [out, in] to the nearest in each published layout, for checkpoints.py."""

import dataclasses
from collections.abc import Callable
from typing import Any

import torch

Tensors = dict[str, torch.Tensor]
Stored = tuple[Tensors, torch.Tensor]  # the tensors by suffix, and the weight that they stand for

E2M1 = (0, 0.5, 1, 1.5, 2, 3, 4, 6)
GROUP = 128
STATIC_SCALE = 1 / 16


@dataclasses.dataclass(frozen=True)
class Layout:
    config: dict[str, Any]
    store: Callable[[torch.Tensor], Stored]
    data_type: torch.dtype = torch.bfloat16
    round_inputs: Callable[[torch.Tensor], torch.Tensor] | None = None  # as the scheme quantizes activations


def in_groups(x: torch.Tensor, size: int) -> torch.Tensor:
    return torch.nn.functional.pad(x, (0, -x.shape[-1] % size)).unflatten(-1, (-1, size))


def to_bytes(steps: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    return steps.round().clamp(-128, 127).to(dtype) if dtype == torch.int8 else steps.clamp(-448, 448).to(dtype)


def row_scales(x: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    return x.abs().amax(-1, keepdim=True).clamp(min=1e-30) / (127 if dtype == torch.int8 else 448)


def round_rows(x: torch.Tensor, dtype: torch.dtype = torch.float8_e4m3fn) -> torch.Tensor:
    scales = row_scales(x, dtype)
    return to_bytes(x / scales, dtype).float() * scales


def round_groups(x: torch.Tensor) -> torch.Tensor:
    return round_rows(in_groups(x, GROUP)).flatten(-2)[..., : x.shape[-1]]


def round_statically(x: torch.Tensor) -> torch.Tensor:
    return to_bytes(x / STATIC_SCALE, torch.float8_e4m3fn).float() * STATIC_SCALE


def by_rows(weight: torch.Tensor, dtype: torch.dtype = torch.float8_e4m3fn) -> Stored:
    scales = row_scales(weight, dtype).bfloat16()
    codes = to_bytes(weight / scales, dtype)
    return {".weight": codes, ".weight_scale": scales}, codes.float() * scales


def by_tensor(weight: torch.Tensor) -> Stored:
    scale = row_scales(weight.flatten(), torch.float8_e4m3fn)
    codes = to_bytes(weight / scale, torch.float8_e4m3fn)
    tensors = {".weight": codes, ".weight_scale": scale, ".input_scale": torch.tensor([STATIC_SCALE])}
    return tensors, codes.float() * scale


def by_blocks(weight: torch.Tensor) -> Stored:
    scales = in_groups(in_groups(weight, GROUP).abs().amax(-1).T, GROUP).amax(-1).T / 448
    each = scales.repeat_interleave(GROUP, 0).repeat_interleave(GROUP, 1)[: weight.shape[0], : weight.shape[1]]
    codes = to_bytes(weight / each, torch.float8_e4m3fn)
    return {".weight": codes, ".weight_scale_inv": scales}, codes.float() * each


def words(codes: torch.Tensor, order: tuple[int, ...] = tuple(range(8))) -> torch.Tensor:
    """Eight neighbours of the last axis to an int32. Nibble i holds neighbour `order[i]`."""
    return pairs(codes.unflatten(-1, (-1, 8))[..., list(order)].flatten(-2)).contiguous().view(torch.int32)


def pairs(codes: torch.Tensor) -> torch.Tensor:
    return (codes[..., 0::2] + 16 * codes[..., 1::2]).to(torch.uint8)


def int4(
    weight: torch.Tensor, groups: torch.Tensor, scale_type: torch.dtype, *, is_symmetric: bool
) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor, torch.Tensor]:
    """Codes and zero points from 0 to 15, scales, and the weight that they give. `groups` has each column's."""
    grouped = in_groups(weight[:, groups.argsort()], GROUP)
    low, high = grouped.amin(-1).clamp(max=0), grouped.amax(-1).clamp(min=0)
    scales = ((2 * torch.maximum(-low, high) if is_symmetric else high - low) / 15).to(scale_type)
    zeros = torch.full_like(low, 8) if is_symmetric else (-low / scales).round().clamp(0, 15)
    codes = ((weight / scales[:, groups]).round() + zeros[:, groups]).clamp(0, 15)
    return codes, zeros, scales, (codes - zeros[:, groups]) * scales[:, groups]


def in_order(weight: torch.Tensor) -> torch.Tensor:
    return torch.arange(weight.shape[1], device=weight.device) // GROUP


def w4a16(weight: torch.Tensor) -> Stored:
    codes, _, scales, rounded = int4(weight, in_order(weight), torch.bfloat16, is_symmetric=True)
    shape = torch.tensor(weight.shape)
    return {".weight_packed": words(codes), ".weight_scale": scales, ".weight_shape": shape}, rounded


def awq(weight: torch.Tensor) -> Stored:
    codes, zeros, scales, rounded = int4(weight, in_order(weight), torch.float16, is_symmetric=False)
    order = (0, 2, 4, 6, 1, 3, 5, 7)
    return {".qweight": words(codes.T, order), ".qzeros": words(zeros.T, order), ".scales": scales.T}, rounded


def gptq(weight: torch.Tensor) -> Stored:
    """Layers with one input have one order of columns, as they do after GPTQ."""
    shuffle = torch.randperm(weight.shape[1], generator=torch.Generator().manual_seed(0))
    groups = in_order(weight)[shuffle]
    codes, zeros, scales, rounded = int4(weight, groups, torch.float16, is_symmetric=False)
    tensors = {".qweight": words(codes).T, ".qzeros": words((zeros.T - 1) % 16), ".scales": scales.T}
    return {**tensors, ".g_idx": groups.int()}, rounded


def e2m1(steps: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """The nearest codes in pairs, and their values."""
    values = torch.tensor(E2M1, device=steps.device)
    codes = torch.bucketize(steps.abs(), (values[1:] + values[:-1]) / 2)
    return pairs(codes + 8 * (steps < 0)), values[codes].copysign(steps)


def nvfp4(weight: torch.Tensor) -> Stored:
    blocks = in_groups(weight, 16)
    whole = 6 * 448 / weight.abs().max().reshape(1)
    scales = to_bytes((blocks.abs().amax(-1, keepdim=True) * whole / 6).clamp(min=2**-9), torch.float8_e4m3fn)
    codes, values = e2m1(blocks * whole / scales.float())
    tensors = {".weight_packed": codes.flatten(-2), ".weight_scale": scales[..., 0], ".weight_global_scale": whole}
    return tensors, (values * scales.float() / whole).flatten(-2)


def mxfp4(weight: torch.Tensor) -> Stored:
    blocks = in_groups(weight, 32)
    exponents = (blocks.abs().amax(-1, keepdim=True) / 6).log2().ceil()
    codes, values = e2m1(blocks / exponents.exp2())
    tensors = {"_blocks": codes, "_scales": (exponents[..., 0] + 127).to(torch.uint8)}
    return tensors, (values * exponents.exp2()).flatten(-2)


def compressed(kind: str, weights: dict[str, Any], inputs: dict[str, Any] | None = None) -> dict[str, Any]:
    group = {"targets": ["Linear"], "weights": weights, "input_activations": inputs and {**weights, **inputs}}
    config = {"format": f"{kind}-quantized", "config_groups": {"group_0": group}, "ignore": ["lm_head"]}
    return {"quant_method": "compressed-tensors", **config}


_FP8, _INT8 = {"num_bits": 8, "type": "float"}, {"num_bits": 8, "type": "int"}
_BY_TOKEN = {"strategy": "token", "dynamic": True}

LAYOUTS = {
    "fp8-static": Layout(
        compressed("float", {**_FP8, "strategy": "tensor"}, {"dynamic": False}),
        by_tensor,
        round_inputs=round_statically,
    ),
    "fp8-dynamic": Layout(
        compressed("float", {**_FP8, "strategy": "channel"}, _BY_TOKEN), by_rows, round_inputs=round_rows
    ),
    "w8a8": Layout(
        compressed("int", {**_INT8, "strategy": "channel"}, _BY_TOKEN),
        lambda weight: by_rows(weight, torch.int8),
        round_inputs=lambda x: round_rows(x, torch.int8),
    ),
    "w4a16": Layout(compressed("pack", {"num_bits": 4, "strategy": "group", "group_size": GROUP}), w4a16),
    "nvfp4": Layout(
        compressed("nvfp4-pack", {"num_bits": 4, "type": "float", "strategy": "tensor_group", "group_size": 16}), nvfp4
    ),
    "awq": Layout({"quant_method": "awq", "bits": 4, "group_size": GROUP, "version": "gemm"}, awq, torch.float16),
    "gptq": Layout(
        {"quant_method": "gptq", "bits": 4, "group_size": GROUP, "sym": False, "desc_act": True}, gptq, torch.float16
    ),
    "fp8-block": Layout(
        {"quant_method": "fp8", "weight_block_size": [GROUP, GROUP]}, by_blocks, round_inputs=round_groups
    ),
    "mxfp4": Layout({"quant_method": "mxfp4"}, mxfp4),
}
