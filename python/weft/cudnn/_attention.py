"""Attention in both directions. Its options are keywords, and the forms take the same ones."""

from collections.abc import Callable
from typing import Any

from weft.cudnn._enums import diagonal_alignment
from weft.cudnn._recorder import NOT_SET, Recorder, by_name, result
from weft.cudnn._tensor import tensor as Tensor

# From a keyword to the node's name for it. Other keywords keep their names, and one that means nothing is an error.
_FIELDS = {
    "use_alibi_mask": "alibi_mask",
    "use_padding_mask": "padding_mask",
    "use_deterministic_algorithm": "deterministic",
    "sliding_window": "left_bound",
    "sliding_window_length": "left_bound",
    "diagonal_band_left_bound": "left_bound",
    "diagonal_band_right_bound": "right_bound",
    "paged_attention_k_table": "k_table",
    "paged_attention_v_table": "v_table",
    "paged_attention_max_seq_len_kv": "max_seq_len_kv",
}
_RESULTS = {
    "score_max": "Max",
    "score_sum_exp": "Sum_exp",
    "dBias": "dBias",
    "dSink_token": "dSink_token",
    "rng_dump": "rng_dump",
}
_CORNERS = {
    "use_causal_mask": diagonal_alignment.TOP_LEFT,
    "use_causal_mask_bottom_right": diagonal_alignment.BOTTOM_RIGHT,
}

# From each parameter of `sdpa_mxfp8_backward` to its port.
_MXFP8_PORTS = {
    **{key: key for key in ("q", "q_T", "k", "k_T", "v")},
    **{"o_f16": "o", "dO_f16": "dO", "dO": "dO_fp8", "dO_T": "dO_T", "stats": "stats"},
    **{f"descale_{key}": f"scales_{key}" for key in ("q", "q_T", "k", "k_T", "v")},
    **{"descale_dO": "scales_dO_fp8", "descale_dO_T": "scales_dO_T"},
}

_GRADIENTS = ["dQ", "dK", "dV"]
_THEIR_MAXIMA = ["Amax_dQ", "Amax_dK", "Amax_dV"]


def _dropout_fields(dropout: tuple[Any, ...] | None) -> dict[str, object]:
    if dropout is None:
        return {}
    if isinstance(dropout[0], Tensor):
        return dict(zip(("dropout_mask", "dropout_scale", "dropout_scale_inverse"), dropout, strict=False))
    probability, seed, offset = dropout
    return {"dropout": float(probability), "seed": seed, "offset": offset}


def _fields(options: dict[str, Any]) -> dict[str, object]:
    """Several keywords can give one field, and must then agree."""
    fields: dict[str, object] = {}
    corners = [corner for key, corner in _CORNERS.items() if options.pop(key, False)]
    if corners:
        options.pop("diagonal_alignment", None)  # a causal mask has its own
    causal = [pair for corner in corners for pair in (("diagonal_alignment", corner), ("right_bound", 0))]
    for key, value in (*causal, *options.items()):
        field = _FIELDS.get(key, key)
        if value is not None and fields.setdefault(field, value) != value:
            raise RuntimeError(f"attention's options give {field} two values, {fields[field]!r} and {value!r}")
    return fields


def _stats(is_inference: bool | None, options: dict[str, Any]) -> str | None:
    generates = options.pop("generate_stats", None)
    if (generates is None) == (is_inference is None):
        raise RuntimeError("attention needs one of is_inference and generate_stats, and not both")
    return "Stats" if generates or is_inference is False else None


class Attention(Recorder):
    def _attend(
        self,
        op: str,
        ports: list[Any],
        /,
        attn_scale: Tensor | float | None = None,
        dropout: tuple[Any, ...] | None = None,
        score_mod: Callable[[Any, Tensor], Tensor] | None = None,
        score_mod_bprop: object = None,
        implementation: object = None,  # each is a way to describe to cuDNN what is one op of Weft's
        compute_data_type: object = NOT_SET,
        name: str = "",
        **options: Any,
    ) -> list[Any]:
        given = {port: options.pop(key, None) for key, port in _RESULTS.items()}
        if score_mod is not None:
            given["score"] = score = result(name, "score")
            given["modified_score"] = score_mod(self, score)
        if attn_scale is not None:
            options["attn_scale"] = (
                attn_scale if isinstance(attn_scale, Tensor) else self.tensor_scalar(float(attn_scale))
            )
        fields = _fields(options) | _dropout_fields(dropout) | {"score_mod_bprop": score_mod_bprop is not None}
        return self._add(op, name, compute_data_type, ports, given, **fields)

    def sdpa(
        self,
        q: Tensor,
        k: Tensor,
        v: Tensor,
        is_inference: bool | None = None,
        attn_scale: Tensor | float | None = None,
        **options: Any,
    ) -> list[Any]:
        """Returns o, and the statistics or None."""
        return self._attend("sdpa", ["O", _stats(is_inference, options)], attn_scale, q=q, k=k, v=v, **options)

    def sdpa_backward(
        self,
        q: Tensor,
        k: Tensor,
        v: Tensor,
        o: Tensor,
        dO: Tensor,
        stats: Tensor,
        attn_scale: Tensor | float | None = None,
        **options: Any,
    ) -> list[Tensor]:
        return self._attend("sdpa_backward", _GRADIENTS, attn_scale, q=q, k=k, v=v, o=o, dO=dO, stats=stats, **options)

    scaled_dot_product_flash_attention = sdpa
    scaled_dot_product_flash_attention_backward = sdpa_backward

    def sdpa_fp8(
        self,
        q: Tensor,
        k: Tensor,
        v: Tensor,
        descale_q: Tensor,
        descale_k: Tensor,
        descale_v: Tensor,
        descale_s: Tensor,
        scale_s: Tensor,
        scale_o: Tensor,
        is_inference: bool | None = None,
        attn_scale: Tensor | float | None = None,
        **options: Any,
    ) -> list[Any]:
        """Returns o, the statistics or None, and the largest magnitudes of the probabilities and of o."""
        ports = ["O", _stats(is_inference, options), "Amax_S", "Amax_O"]
        options.update(descale_q=descale_q, descale_k=descale_k, descale_v=descale_v, descale_s=descale_s)
        options.setdefault("score_mod", options.pop("fn", None))
        return self._attend("sdpa", ports, attn_scale, q=q, k=k, v=v, scale_s=scale_s, scale_O=scale_o, **options)

    def sdpa_fp8_backward(
        self, q: Tensor, k: Tensor, v: Tensor, o: Tensor, dO: Tensor, stats: Tensor, *scales: Tensor, **options: Any
    ) -> list[Tensor]:
        """The scales may also be keywords. Returns the three gradients, their largest magnitudes, and that of dP."""
        descales = [f"descale_{port}" for port in ("q", "k", "v", "o", "dO", "s", "dP")]
        parameters = [*descales, *(f"scale_{port}" for port in ("s", *_GRADIENTS, "dP")), "attn_scale"]
        options = by_name("sdpa_fp8_backward", parameters, scales, options)
        ports = [*_GRADIENTS, *_THEIR_MAXIMA, "Amax_dP"]
        return self._attend("sdpa_backward", ports, q=q, k=k, v=v, o=o, dO=dO, stats=stats, **options)

    def sdpa_mxfp8(
        self, q: Tensor, k: Tensor, v: Tensor, descale_q: Tensor, descale_k: Tensor, descale_v: Tensor, **options: Any
    ) -> list[Any]:
        """Returns o, the statistics or None, and the largest magnitude of o."""
        ports = ["O", _stats(None, options), "Amax_O"]
        return self._attend(
            "sdpa", ports, q=q, k=k, v=v, scales_q=descale_q, scales_k=descale_k, scales_v=descale_v, **options
        )

    def sdpa_mxfp8_backward(self, *tensors: Tensor, **options: Any) -> list[Tensor]:
        """Of the operands, those that are further copies of q, k and dO in other blocks are not read."""
        options = by_name("sdpa_mxfp8_backward", [*_MXFP8_PORTS, "attn_scale"], tensors, options)
        operands = {port: options.pop(key, None) for key, port in _MXFP8_PORTS.items()}
        return self._attend("sdpa_backward", [*_GRADIENTS, *_THEIR_MAXIMA], **operands, **options)
