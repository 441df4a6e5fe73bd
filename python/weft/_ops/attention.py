"""Attention. docs/attention.md has its rules."""

from collections.abc import Mapping
from typing import Any

from weft import _enums
from weft._builder import Builder
from weft._error import graph_error
from weft._scores import MaskMod, ScoreMod, trace
from weft._tensor import DataType, Operand, Tensor, TensorLike


def as_in_cpp(arguments: Mapping[str, Any]) -> dict[str, object]:
    """Three of the parameters are cuDNN's and not the C++ library's. Functions go there as their statements."""
    kept = {key: value for key, value in arguments.items() if key not in ("is_inference", "generate_stats")}
    kept["causal"] = kept.pop("use_causal_mask")
    return kept | {option: trace(kept[option], option) for option in ("score_mod", "mask_mod")}


class AttentionOps(Builder):
    def sdpa(
        self,
        q: TensorLike,
        k: TensorLike,
        v: TensorLike,
        attn_scale: Operand | None = None,
        is_inference: bool | None = None,
        use_causal_mask: bool = False,
        generate_stats: bool | None = None,
        *,
        diagonal_alignment: _enums.diagonal_alignment | str = _enums.diagonal_alignment.TOP_LEFT,
        window_left: int | None = None,
        window_right: int | None = None,
        bias: TensorLike | None = None,
        mask: TensorLike | None = None,
        alibi_slopes: TensorLike | None = None,
        soft_cap: float = 0.0,
        sinks: TensorLike | None = None,
        dropout_probability: float = 0.0,
        dropout_seed: TensorLike | None = None,
        dropout_offset: TensorLike | None = None,
        seq_len_q: TensorLike | None = None,
        seq_len_kv: TensorLike | None = None,
        ragged_offsets_q: TensorLike | None = None,
        ragged_offsets_kv: TensorLike | None = None,
        max_seq_len_q: int = 0,
        max_seq_len_kv: int = 0,
        page_table: TensorLike | None = None,
        score_mod: ScoreMod | None = None,
        mask_mod: MaskMod | None = None,
        block_mask: TensorLike | None = None,
        block_size_q: int = 128,
        block_size_kv: int = 128,
        softmax: bool = True,
        compute_data_type: DataType | None = None,
        name: str | None = None,
    ) -> tuple[Tensor, Tensor | None]:
        """softmax(attn_scale * q k^T) v on [batch..., heads, length, head]. Returns (o, stats).

        `stats` is the log-sum-exp of each row of scores, for `sdpa_backward`. It costs nothing unless it is used, and
        is None with `is_inference=True` or `generate_stats=False`. k and v may have fewer heads than q.

        Args:
            attn_scale: A number or a one-element tensor; 1 / sqrt(head size) unless given.
            use_causal_mask: A query sees no key after its own position.
            diagonal_alignment: Whether the first query stands at the first key, or the last at the last.
            window_left, window_right: The most keys that a query sees before and after its own position.
            bias: Added to the scaled scores [batch..., heads, queries, keys], to which it broadcasts.
            mask: Keeps the scores where it is true. It broadcasts likewise.
            alibi_slopes: [heads]: a score falls by this for each position between the query and the key.
            soft_cap: Unless it is 0, a scaled score s becomes soft_cap * tanh(s / soft_cap).
            sinks: [heads]: one more score in each row's softmax, which has no value.
            dropout_seed, dropout_offset: Tensors of one integer each, which `dropout_probability` needs.
            seq_len_q, seq_len_kv: Integers [batch]. Later rows are not read, and their results are 0.
            ragged_offsets_q, ragged_offsets_kv: Rising integers [batch + 1] into data [1, heads, tokens, head].
            max_seq_len_q, max_seq_len_kv: The most tokens of one ragged sequence; all of them if 0.
            page_table: Integers [batch, pages of a sequence]. k and v are then [pages, heads, page size, head].
                An entry that names none of those pages, such as -1, hides its keys.
            score_mod: Gives each score a new value, from (score, batch, head, query, key) as `ScoreValue`s.
            mask_mod: Keeps the scores for which it gives true, from (batch, head, query, key).
            block_mask: [batch..., heads, blocks of queries, blocks of keys], as bool, i8 or i32. 0 hides a block, 1
                leaves it to `mask_mod`, and any other entry shows it.
            softmax: If false, the scores themselves are the weights of the values.
        """
        arguments = as_in_cpp(locals())
        if is_inference is not None and generate_stats is not None and is_inference == generate_stats:
            raise graph_error("sdpa: is_inference and generate_stats contradict each other")
        o, stats = self._add("sdpa", arguments)
        return o, None if is_inference or (generate_stats is not None and not generate_stats) else stats

    def sdpa_backward(
        self,
        q: TensorLike,
        k: TensorLike,
        v: TensorLike,
        o: TensorLike | None,
        dO: TensorLike,
        stats: TensorLike | None,
        attn_scale: Operand | None = None,
        *,
        use_causal_mask: bool = False,
        diagonal_alignment: _enums.diagonal_alignment | str = _enums.diagonal_alignment.TOP_LEFT,
        window_left: int | None = None,
        window_right: int | None = None,
        bias: TensorLike | None = None,
        mask: TensorLike | None = None,
        alibi_slopes: TensorLike | None = None,
        soft_cap: float = 0.0,
        sinks: TensorLike | None = None,
        dropout_probability: float = 0.0,
        dropout_seed: TensorLike | None = None,
        dropout_offset: TensorLike | None = None,
        seq_len_q: TensorLike | None = None,
        seq_len_kv: TensorLike | None = None,
        ragged_offsets_q: TensorLike | None = None,
        ragged_offsets_kv: TensorLike | None = None,
        max_seq_len_q: int = 0,
        max_seq_len_kv: int = 0,
        page_table: TensorLike | None = None,
        score_mod: ScoreMod | None = None,
        mask_mod: MaskMod | None = None,
        block_mask: TensorLike | None = None,
        block_size_q: int = 128,
        block_size_kv: int = 128,
        softmax: bool = True,
        compute_data_type: DataType | None = None,
        name: str | None = None,
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Returns (dQ, dK, dV), from the operands, results and options of `sdpa`, and the gradient of its output.

        The gradients of the bias and the sinks are at the ports "dBias" and "dSinks". `o` and `stats` may be None
        without `softmax`.
        """
        return self._add("sdpa_backward", as_in_cpp(locals()))

    def rotary_embedding(
        self,
        input: TensorLike,
        cos: TensorLike,
        sin: TensorLike,
        *,
        interleaved: bool = False,
        compute_data_type: DataType | None = None,
        name: str | None = None,
    ) -> Tensor:
        """Turns pairs of the last axis: the halves as in Llama, or with `interleaved` neighbours as in GPT-J.

        The tables broadcast to the input, and hold an entry for each element of that axis or for each pair.
        """
        return self._one("rotary_embedding", locals())
