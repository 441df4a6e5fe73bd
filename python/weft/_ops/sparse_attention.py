"""Attentions and masks that are subgraphs of other ops. docs/flex-attention.md has their rules."""

from weft import _enums
from weft._builder import Builder
from weft._ops.attention import as_in_cpp
from weft._scores import MaskMod, ScoreMod
from weft._tensor import Operand, Size, Tensor, TensorLike


class SparseAttentionOps(Builder):
    def interval_block_mask(
        self,
        starts: TensorLike,
        ends: TensorLike,
        keys: Size,
        *,
        block_size_q: int = 128,
        block_size_kv: int = 128,
        name: str | None = None,
    ) -> Tensor:
        """The `block_mask` that goes with `weft.interval_mask(starts, ends)` on this many keys, as i8."""
        return self._one("interval_block_mask", locals())

    def hstu_attention(
        self,
        q: TensorLike,
        k: TensorLike,
        v: TensorLike,
        attn_scale: Operand | None = None,
        *,
        weight_scale: float | None = None,
        use_causal_mask: bool = False,
        diagonal_alignment: _enums.diagonal_alignment | str = _enums.diagonal_alignment.TOP_LEFT,
        window_left: int | None = None,
        bias: TensorLike | None = None,
        seq_len_q: TensorLike | None = None,
        seq_len_kv: TensorLike | None = None,
        ragged_offsets_q: TensorLike | None = None,
        ragged_offsets_kv: TensorLike | None = None,
        max_seq_len_q: int = 0,
        max_seq_len_kv: int = 0,
        score_mod: ScoreMod | None = None,
        mask_mod: MaskMod | None = None,
        name: str | None = None,
    ) -> Tensor:
        """(weight_scale * silu(attn_scale * q k^T + bias)) v, with the operands and options of `sdpa`.

        `weight_scale` is 1 over the most keys of a sequence unless given. `score_mod` comes before the SiLU.
        """
        return self._one("hstu_attention", as_in_cpp(locals()))

    def hstu_attention_backward(
        self,
        q: TensorLike,
        k: TensorLike,
        v: TensorLike,
        dO: TensorLike,
        attn_scale: Operand | None = None,
        *,
        weight_scale: float | None = None,
        use_causal_mask: bool = False,
        diagonal_alignment: _enums.diagonal_alignment | str = _enums.diagonal_alignment.TOP_LEFT,
        window_left: int | None = None,
        bias: TensorLike | None = None,
        seq_len_q: TensorLike | None = None,
        seq_len_kv: TensorLike | None = None,
        ragged_offsets_q: TensorLike | None = None,
        ragged_offsets_kv: TensorLike | None = None,
        max_seq_len_q: int = 0,
        max_seq_len_kv: int = 0,
        score_mod: ScoreMod | None = None,
        mask_mod: MaskMod | None = None,
        name: str | None = None,
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Returns (dQ, dK, dV). The gradient of the bias is at the port "dBias"."""
        return self._add("hstu_attention_backward", as_in_cpp(locals()))

    def select_key_blocks(
        self,
        q: TensorLike,
        k_compressed: TensorLike,
        keys: int,
        attn_scale: Operand | None = None,
        *,
        compression_size: int = 32,
        compression_stride: int = 16,
        block_size_kv: int = 64,
        selected_blocks: int = 16,
        window_left: int = 511,
        name: str | None = None,
    ) -> Tensor:
        """Bools [batch, k's heads, queries, blocks]: the selection for `native_sparse_attention` on `keys` keys."""
        return self._one("select_key_blocks", locals())

    def native_sparse_attention(
        self,
        q: TensorLike,
        k_compressed: TensorLike,
        v_compressed: TensorLike,
        k_selected: TensorLike,
        v_selected: TensorLike,
        k_sliding: TensorLike,
        v_sliding: TensorLike,
        selection: TensorLike,
        gates: TensorLike,
        attn_scale: Operand | None = None,
        *,
        compression_size: int = 32,
        compression_stride: int = 16,
        block_size_kv: int = 64,
        selected_blocks: int = 16,
        window_left: int = 511,
        name: str | None = None,
    ) -> Tensor:
        """The sum of three causal attentions, each times its entry of `gates` [batch, heads, queries, 3].

        Args:
            compression_size, compression_stride: Compressed key c stands for that many keys, from c * stride on.
            block_size_kv, selected_blocks: A query selects that many blocks of that many keys.
            window_left: The keys before its own that a query sees in the sliding branch.
        """
        return self._one("native_sparse_attention", locals())

    def native_sparse_attention_backward(
        self,
        q: TensorLike,
        k_compressed: TensorLike,
        v_compressed: TensorLike,
        k_selected: TensorLike,
        v_selected: TensorLike,
        k_sliding: TensorLike,
        v_sliding: TensorLike,
        selection: TensorLike,
        gates: TensorLike,
        dO: TensorLike,
        attn_scale: Operand | None = None,
        *,
        compression_size: int = 32,
        compression_stride: int = 16,
        block_size_kv: int = 64,
        selected_blocks: int = 16,
        window_left: int = 511,
        name: str | None = None,
    ) -> tuple[Tensor, ...]:
        """Returns the gradients of q, of each branch's k and v, and of the gates. It runs the branches again."""
        return self._add("native_sparse_attention_backward", locals())
