// The settings of attention, in both directions.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <utility>

#include "cudnn_frontend/attributes.h"

namespace cudnn_frontend::graph {
class Graph;
}

namespace cudnn_frontend::detail {

using ScoreMod = std::function<Tensor(std::shared_ptr<graph::Graph>, Tensor)>;

template <class Self>
class AttentionSettings : public graph::Attributes<Self> {
 public:
  using AttentionScoreModifier_t = ScoreMod;

  Self& set_attn_scale(const Tensor& scale) { return this->reads("attn_scale", scale); }
  Self& set_attn_scale(float scale) { return set_attn_scale(std::make_shared<graph::Tensor_attributes>(scale)); }
  Self& set_bias(const Tensor& bias) { return this->reads("bias", bias); }
  Self& set_sink_token(const Tensor& sinks) { return this->reads("sink_token", sinks); }
  Self& set_alibi_mask(bool is_set) { return this->flag("alibi_mask", is_set); }
  Self& set_score_mod(ScoreMod function) { return score_mod_ = std::move(function), this->self(); }
  Self& set_rng_dump(const Tensor& mask) { return this->writes("rng_dump", mask); }

  Self& set_padding_mask(bool is_set) { return this->flag("padding_mask", is_set); }
  Self& set_seq_len_q(const Tensor& lengths) { return this->reads("seq_len_q", lengths); }
  Self& set_seq_len_kv(const Tensor& lengths) { return this->reads("seq_len_kv", lengths); }
  Self& set_cu_seq_len_q(const Tensor& sums) { return this->reads("cu_seq_len_q", sums); }
  Self& set_cu_seq_len_kv(const Tensor& sums) { return this->reads("cu_seq_len_kv", sums); }

  Self& set_diagonal_alignment(DiagonalAlignment_t corner) { return this->integer("diagonal_alignment", corner); }
  Self& set_diagonal_band_left_bound(int keys) { return this->integer("left_bound", keys); }
  Self& set_diagonal_band_right_bound(int keys) { return this->integer("right_bound", keys); }
  Self& set_sliding_window_length(int keys) { return set_diagonal_band_left_bound(keys); }
  Self& set_causal_mask(bool is_set) { return causal(is_set, DiagonalAlignment_t::TOP_LEFT); }
  Self& set_causal_mask_bottom_right(bool is_set) { return causal(is_set, DiagonalAlignment_t::BOTTOM_RIGHT); }

  Self& set_dropout(float probability, const Tensor& seed, const Tensor& offset) {
    this->reads("seed", seed);
    this->reads("offset", offset);
    return this->real("dropout", probability);
  }

  Self& set_dropout(const Tensor& mask, const Tensor& scale) {
    this->reads("dropout_mask", mask);
    return this->reads("dropout_scale", scale);
  }

 private:
  friend class Recorder;

  Self& causal(bool is_set, DiagonalAlignment_t corner) {
    return is_set ? set_diagonal_alignment(corner).set_diagonal_band_right_bound(0) : this->self();
  }

  ScoreMod score_mod_;
};

template <class Self>
class AttentionBackwardSettings : public AttentionSettings<Self> {
 public:
  using AttentionSettings<Self>::set_dropout;

  Self& set_dbias(const Tensor& gradient) { return this->writes("dBias", gradient); }
  Self& set_dsink_token(const Tensor& gradient) { return this->writes("dSink_token", gradient); }
  Self& set_deterministic_algorithm(bool is_set) { return this->flag("deterministic", is_set); }
  Self& set_max_total_seq_len_q(std::int64_t tokens) { return this->integer("max_total_seq_len_q", tokens); }
  Self& set_max_total_seq_len_kv(std::int64_t tokens) { return this->integer("max_total_seq_len_kv", tokens); }

  Self& set_dropout(const Tensor& mask, const Tensor& scale, const Tensor& inverse) {
    this->reads("dropout_scale_inverse", inverse);
    return set_dropout(mask, scale);
  }

  /// It is not called: Weft works out the derivative of the function that `set_score_mod` gives.
  Self& set_score_mod_bprop(const ScoreMod& derivative) { return this->flag("score_mod_bprop", bool(derivative)); }
};

}  // namespace cudnn_frontend::detail

namespace cudnn_frontend::graph {

class SDPA_attributes : public detail::AttentionSettings<SDPA_attributes> {
 public:
  auto& set_generate_stats(bool is_set) { return flag("generate_stats", is_set); }
  auto& set_is_inference(bool is_set) { return set_generate_stats(!is_set); }
  auto& set_logit_max(const detail::Tensor& result) { return writes("Max", result); }
  auto& set_score_sum_exp(const detail::Tensor& result) { return writes("Sum_exp", result); }
  auto& set_block_mask(const detail::Tensor& bits) { return reads("block_mask", bits); }
  auto& set_paged_attention_k_table(const detail::Tensor& pages) { return reads("k_table", pages); }
  auto& set_paged_attention_v_table(const detail::Tensor& pages) { return reads("v_table", pages); }
  auto& set_paged_attention_max_seq_len_kv(int keys) { return integer("max_seq_len_kv", keys); }
  auto& set_unfuse_fma(bool is_set) { return flag("unfuse_fma", is_set); }

  /// All are ways to describe one op to cuDNN, and Weft's graph has that op whole.
  auto& set_implementation(AttentionImplementation_t /*way*/) { return self(); }
};

using SDPA_fp8_attributes = SDPA_attributes;

class SDPA_backward_attributes : public detail::AttentionBackwardSettings<SDPA_backward_attributes> {};
class SDPA_fp8_backward_attributes : public detail::AttentionBackwardSettings<SDPA_fp8_backward_attributes> {};

using Scaled_dot_product_flash_attention_attributes = SDPA_attributes;
using Scaled_dot_product_flash_attention_backward_attributes = SDPA_backward_attributes;

class DiagonalBandMask_attributes : public Attributes<DiagonalBandMask_attributes> {
 public:
  auto& set_comparison_mode(PointwiseMode_t mode) { return integer("mode", mode); }

  PointwiseMode_t get_comparison_mode() const { return single("mode", PointwiseMode_t::CMP_GT); }
};

}  // namespace cudnn_frontend::graph
