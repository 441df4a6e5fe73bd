"""Attention in both directions. Its options are keywords, and the forms take the same ones."""

from collections.abc import Callable
from typing import Any

from weft.cudnn._enums import diagonal_alignment
from weft.cudnn._recorder import NOT_SET, Recorder, result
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
# cudnn_frontend/attention_attributes.h says why these need nothing.
_SATISFIED = ("implementation", "score_mod_bprop", "max_total_seq_len_q", "max_total_seq_len_kv")

_GRADIENTS = ["dQ", "dK", "dV"]
_THEIR_MAXIMA = ["Amax_dQ", "Amax_dK", "Amax_dV"]


def _dropout_fields(dropout: tuple[Any, ...] | None) -> dict[str, object]:
    if dropout is None:
        return {}
    if isinstance(dropout[0], Tensor):
        return {"dropout_mask": dropout[0], "dropout_scale": dropout[1]}
    probability, seed, offset = dropout
    return {"dropout": float(probability), "seed": seed, "offset": offset}


def _stats(is_inference: bool | None, options: dict[str, Any]) -> str | None:
    generates = options.pop("generate_stats", None)
    if (generates is None) == (is_inference is None):
        raise ValueError("attention needs one of is_inference and generate_stats, and not both")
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
        compute_data_type: object = NOT_SET,
        name: str = "",
        **options: Any,
    ) -> list[Any]:
        given = {port: options.pop(key, None) for key, port in _RESULTS.items()}
        if score_mod is not None:
            given["score"] = score = result(name, "score")
            given["modified_score"] = score_mod(self, score)
        for key, corner in _CORNERS.items():
            if options.pop(key, False):
                options.update(diagonal_alignment=corner, diagonal_band_right_bound=0)
        if attn_scale is not None:
            options["attn_scale"] = (
                attn_scale if isinstance(attn_scale, Tensor) else self.tensor_scalar(float(attn_scale))
            )
        fields = {_FIELDS.get(key, key): it for key, it in options.items() if it is not None and key not in _SATISFIED}
        return self._add(op, name, compute_data_type, ports, given, **fields, **_dropout_fields(dropout))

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
        **options: Any,
    ) -> list[Any]:
        """Returns o, the statistics or None, and the largest magnitudes of the probabilities and of o."""
        ports = ["O", _stats(is_inference, options), "Amax_S", "Amax_O"]
        options.update(descale_q=descale_q, descale_k=descale_k, descale_v=descale_v, descale_s=descale_s)
        return self._attend("sdpa", ports, q=q, k=k, v=v, scale_s=scale_s, scale_O=scale_o, **options)

    def sdpa_fp8_backward(
        self, q: Tensor, k: Tensor, v: Tensor, o: Tensor, dO: Tensor, stats: Tensor, *scales: Tensor, **options: Any
    ) -> list[Tensor]:
        """The scales may also be keywords. Returns the three gradients, their largest magnitudes, and that of dP."""
        descales = [f"descale_{port}" for port in ("q", "k", "v", "o", "dO", "s", "dP")]
        options.update(zip([*descales, *(f"scale_{port}" for port in ("s", *_GRADIENTS, "dP"))], scales, strict=False))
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
        data = ("q", "q_T", "k", "k_T", "v", "o_f16", "dO_f16", "dO", "dO_T", "stats")
        names = [*data, *(f"descale_{port}" for port in ("q", "q_T", "k", "k_T", "v", "dO", "dO_T"))]
        options.update(zip(names, tensors, strict=False))
        given = {key: options.pop(key, None) for key in names}
        for port in "qkv":
            options[port], options[f"scales_{port}"] = given[port], given[f"descale_{port}"]
        options.update(o=given["o_f16"], dO=given["dO_f16"], stats=given["stats"])
        return self._attend("sdpa_backward", [*_GRADIENTS, *_THEIR_MAXIMA], **options)
