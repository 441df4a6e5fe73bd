// The attention of hierarchical sequential transduction units: SiLU in place of the softmax.
#pragma once

#include <algorithm>
#include <cstdint>
#include <limits>
#include <optional>
#include <string>

#include "weft/ir/composition.hpp"
#include "weft/ops/attention.hpp"

namespace weft {

/// All but `weight_scale` mean what they do in `SdpaOptions`.
struct HstuOptions {
  Operand attn_scale = {};
  /// The factor on each weight; 1 over the most keys that a sequence can have unless given.
  std::optional<double> weight_scale = {};
  bool causal = false;
  DiagonalAlignment diagonal_alignment = DiagonalAlignment::top_left;
  std::optional<std::int64_t> window_left = {};
  Tensor bias = {};
  Tensor seq_len_q = {};
  Tensor seq_len_kv = {};
  Tensor ragged_offsets_q = {};
  Tensor ragged_offsets_kv = {};
  std::int64_t max_seq_len_q = 0;
  std::int64_t max_seq_len_kv = 0;
  /// It comes before the SiLU. Minus infinity hides its key.
  ScoreMod score_mod = {};
  ScoreMod mask_mod = {};
  std::string name = {};
};

namespace detail {

template <class Graph>
class HstuOps {
  using Where = SourceLocation;

 public:
  /// (weight_scale * silu(attn_scale * q k^T + bias)) v, on the operands of `sdpa`.
  /// Python: (..., attn_scale)
  Tensor hstu_attention(const Tensor& q, const Tensor& k, const Tensor& v, const HstuOptions& options = {},
                        Where where = Where::current()) {
    const MethodScope scope(*Access::state(g()), "hstu_attention");
    return g().sdpa(q, k, v, as_sdpa(k, options, where), where).o;
  }

  /// The gradients of `hstu_attention`. The gradient of the bias is at the port "dBias".
  /// Python: (..., attn_scale)
  SdpaBackwardResult hstu_attention_backward(const Tensor& q, const Tensor& k, const Tensor& v, const Tensor& d_o,
                                             const HstuOptions& options = {}, Where where = Where::current()) {
    const MethodScope scope(*Access::state(g()), "hstu_attention_backward");
    return g().sdpa_backward(q, k, v, {}, d_o, {}, as_sdpa(k, options, where), where);
  }

 private:
  Graph& g() { return static_cast<Graph&>(*this); }

  static double weight_scale(const Tensor& k, const HstuOptions& options, Where where) {
    if (options.weight_scale) return *options.weight_scale;
    if (options.max_seq_len_kv > 0) return 1 / static_cast<double>(options.max_seq_len_kv);
    if (!k || k.rank() < 2) return 1;  // which the attention refuses
    if (k.shape()[-2].is_ranged()) {
      fail(ErrorCode::invalid_graph, where, ": hstu_attention: the length of \"", k.name(),
           "\" is ranged, so the call must give .weight_scale");
    }
    return 1 / static_cast<double>(std::max<std::int64_t>(k.dim(-2), 1));
  }

  static SdpaOptions as_sdpa(const Tensor& k, const HstuOptions& options, Where where) {
    const auto weight = [&options, scale = weight_scale(k, options, where)](ScoreGraph& s) {
      constexpr double hidden = -std::numeric_limits<double>::infinity();
      const Tensor score = options.score_mod ? options.score_mod(s) : s.score;
      Tensor shown = s.mul(s.silu(score), scale);
      if (!options.score_mod) return shown;
      return s.pointwise(PointwiseMode::binary_select, shown, hidden,
                         s.pointwise(PointwiseMode::cmp_neq, score, hidden));
    };
    return {.attn_scale = options.attn_scale,
            .causal = options.causal,
            .diagonal_alignment = options.diagonal_alignment,
            .window_left = options.window_left,
            .bias = options.bias,
            .seq_len_q = options.seq_len_q,
            .seq_len_kv = options.seq_len_kv,
            .ragged_offsets_q = options.ragged_offsets_q,
            .ragged_offsets_kv = options.ragged_offsets_kv,
            .max_seq_len_q = options.max_seq_len_q,
            .max_seq_len_kv = options.max_seq_len_kv,
            .score_mod = weight,
            .mask_mod = options.mask_mod,
            .softmax = false,
            .name = options.name};
  }
};

}  // namespace detail
}  // namespace weft
