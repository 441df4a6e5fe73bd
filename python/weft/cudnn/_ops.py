"""Convolutions, matmuls, reductions, views and block scales."""

import builtins
from collections.abc import Sequence
from typing import Any

from weft.cudnn import _enums as enums
from weft.cudnn._recorder import NOT_SET, Recorder, by_name
from weft.cudnn._tensor import tensor as Tensor

_Sizes = Sequence[int]


class Ops(Recorder):
    def _convolve(
        self, op: str, port: str, operands: dict[str, Tensor], positional: Sequence[Any], named: dict[str, Any]
    ) -> Tensor:
        """The window is `padding`, `stride` and `dilation`, or has `pre_padding` and `post_padding` for the first."""
        is_split = sum(isinstance(it, list | tuple) for it in positional) == 4 or "post_padding" in named
        paddings = ("pre_padding", "post_padding") if is_split else ("padding",)
        parameters = (*paddings, "stride", "dilation", "convolution_mode", "compute_data_type", "name")
        given = by_name(op, parameters, positional, named)
        if not is_split and "padding" in given:
            given["pre_padding"] = given["post_padding"] = given.pop("padding")
        name, compute_type = given.pop("name", ""), given.pop("compute_data_type", NOT_SET)
        return self._one(op, name, compute_type, port, mode=given.pop("convolution_mode", None), **operands, **given)

    def conv_fprop(self, image: Tensor, weight: Tensor, *positional: Any, **named: Any) -> Tensor:
        return self._convolve("conv_fprop", "Y", {"x": image, "w": weight}, positional, named)

    def conv_dgrad(self, loss: Tensor, filter: Tensor, *positional: Any, **named: Any) -> Tensor:
        return self._convolve("conv_dgrad", "DX", {"dy": loss, "w": filter}, positional, named)

    def conv_wgrad(self, image: Tensor, loss: Tensor, *positional: Any, **named: Any) -> Tensor:
        return self._convolve("conv_wgrad", "DW", {"x": image, "dy": loss}, positional, named)

    def matmul(
        self, A: Tensor, B: Tensor, compute_data_type: object = NOT_SET, padding: float = 0, name: str = ""
    ) -> Tensor:
        return self._one("matmul", name, compute_data_type, "C", a=A, b=B, padding=float(padding))

    def moe_grouped_matmul(
        self,
        token: Tensor,
        weight: Tensor,
        first_token_offset: Tensor,
        token_index: Tensor | None = None,
        token_ks: Tensor | None = None,
        mode: enums.moe_grouped_matmul_mode = enums.moe_grouped_matmul_mode.NONE,
        compute_data_type: object = enums.data_type.FLOAT,
        top_k: int = 0,
        name: str = "",
    ) -> Tensor:
        routing = {"first_token_offset": first_token_offset, "token_index": token_index, "token_ks": token_ks}
        fields = {"token": token, "weight": weight, "mode": mode, "top_k": top_k, **routing}
        return self._one("moe_grouped_matmul", name, compute_data_type, "Output", **fields)

    def moe_grouped_matmul_bwd(
        self,
        doutput: Tensor,
        token: Tensor,
        first_token_offset: Tensor,
        compute_data_type: object = enums.data_type.FLOAT,
        name: str = "",
    ) -> Tensor:
        fields = {"dy": doutput, "token": token, "first_token_offset": first_token_offset}
        return self._one("moe_grouped_matmul_bwd", name, compute_data_type, "DWeight", **fields)

    def reduction(
        self, input: Tensor, mode: enums.reduction_mode, compute_data_type: object = NOT_SET, name: str = ""
    ) -> Tensor:
        return self._one("reduction", name, compute_data_type, "Y", x=input, mode=mode)

    def reshape(
        self, input: Tensor, name: str = "", reshape_mode: enums.reshape_mode = enums.reshape_mode.VIEW_ONLY
    ) -> Tensor:
        return self._one("reshape", name, NOT_SET, "Y", x=input, mode=reshape_mode)

    def transpose(
        self, input: Tensor, permutation: _Sizes, compute_data_type: object = NOT_SET, name: str = ""
    ) -> Tensor:
        return self._one("transpose", name, compute_data_type, "Y", x=input, permutation=permutation)

    def slice(
        self, input: Tensor, slices: Sequence[builtins.slice], compute_data_type: object = NOT_SET, name: str = ""
    ) -> Tensor:
        ranges = [each.indices(size) for each, size in zip(slices, input.get_dim(), strict=True)]
        bounds = [bound for start, stop, _ in ranges for bound in (start, stop)]
        return self._one("slice", name, compute_data_type, "Y", x=input, bounds=bounds, steps=[it[2] for it in ranges])

    def concatenate(
        self, inputs: Sequence[Tensor], axis: int, in_place_index: int | None = None, name: str = ""
    ) -> Tensor:
        parts = {str(index): part for index, part in enumerate(inputs)}
        return self._one("concatenate", name, NOT_SET, "Y", axis=axis, in_place_index=in_place_index, **parts)

    def block_scale_quantize(
        self,
        input: Tensor,
        block_size: int,
        axis: int | None = None,
        transpose: bool = False,
        compute_data_type: object = NOT_SET,
        name: str = "",
    ) -> list[Tensor]:
        fields = {"x": input, "block_size": block_size, "axis": axis, "transpose": transpose}
        return self._add("block_scale_quantize", name, compute_data_type, ["Y", "scale"], **fields)

    def block_scale_dequantize(
        self,
        input: Tensor,
        descale: Tensor,
        block_size: _Sizes,
        is_negative_scale: bool = False,
        compute_data_type: object = NOT_SET,
        name: str = "",
    ) -> Tensor:
        fields = {"x": input, "scale": descale, "block_size": block_size, "is_negative_scale": is_negative_scale}
        return self._one("block_scale_dequantize", name, compute_data_type, "Y", **fields)
