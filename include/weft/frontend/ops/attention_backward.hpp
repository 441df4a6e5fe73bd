// Attention's backward pass.
#pragma once

#include <cstdint>
#include <string>

#include "weft/frontend/ops/attention_call.hpp"

namespace weft::frontend {

/// The probabilities and the gradient of the scores as whole tensors, from matmuls. They serve the results that no
/// fused kernel on tensor cores gives.
class UnfusedGradient {
 public:
  Tensor weights;   ///< The probabilities, after dropout.
  Tensor d_scores;  ///< Of the scaled scores.

  UnfusedGradient(AttentionCall& attention, const Tensor& o, const Tensor& d_o, const Tensor& stats,
                  const char* purpose)
      : attention_(attention), g_(attention.g) {
    constexpr std::int64_t most_scores = 1 << 27;
    require_support(!attention.options.score_mod, purpose, " cannot be had with a score function");
    if (detail::element_count(attention.scores) > most_scores) {
      attention.call.lowering.slowness = text(purpose, " takes several passes over all the scores, ", attention.scores);
    }
    const Tensor scores = this->scores();
    const Tensor is_seen = less(g_, -infinity, scores);
    const Tensor p = select(g_, is_seen, g_.exp(g_.sub(scores, stats)), 0);
    const Tensor d_p = dropped(product(d_o, transposed(attention.v)));
    const Tensor delta = g_.reduce(ReductionMode::sum, g_.mul(o, d_o), {.axes = {3}});
    weights = dropped(p);
    d_scores = select(g_, is_seen, g_.mul(p, g_.sub(d_p, delta)), 0);
  }

  SdpaBackwardResult gradients(const Tensor& d_o) {
    const Tensor d_dots = g_.cast(g_.mul(d_scores, attention_.options.attn_scale), attention_.q.data_type());
    const auto over_queries = [&](const Tensor& a, const Tensor& b, const Tensor& like) {
      return g_.matmul(transposed(stacked(a, like)), stacked(b, like));
    };
    return {product(d_dots, attention_.k), over_queries(d_dots, attention_.q, attention_.k),
            over_queries(g_.cast(weights, d_o.data_type()), d_o, attention_.v)};
  }

 private:
  Tensor transposed(const Tensor& x) { return g_.transpose(x, {0, 1, 3, 2}); }

  /// The heads of `x` that share one of `shared`, as one taller matrix.
  Tensor stacked(const Tensor& x, const Tensor& shared) {
    return g_.reshape(x, {x.dim(0), shared.dim(1), -1, x.dim(3)});
  }

  Tensor product(const Tensor& x, const Tensor& shared) {
    return g_.reshape(g_.matmul(stacked(x, shared), shared), {x.dim(0), x.dim(1), x.dim(2), shared.dim(3)});
  }

  Tensor dropped(const Tensor& x) {
    const SdpaOptions& options = attention_.options;
    if (options.dropout_seed)
      return g_.dropout(x, options.dropout_seed, options.dropout_offset, {options.dropout_probability});
    return attention_.scaled(attention_.scaled(x, "dropout_mask"), "dropout_scale");
  }

  /// With minus infinity for those that are hidden.
  Tensor scores() {
    const SdpaOptions& options = attention_.options;
    const Tensor dots = product(attention_.q, transposed(attention_.k));
    const Tensor query = index_along(g_, dots, 2);
    const Tensor key = index_along(g_, dots, 3);
    const auto length = [&](const Tensor& given, int axis) {
      return given ? Operand(g_.min(g_.reshape(given, {-1, 1, 1, 1}), dots.dim(axis))) : dots.dim(axis);
    };
    const Operand queries = length(options.seq_len_q, 2);
    const Operand keys = length(options.seq_len_kv, 3);
    Tensor ahead = g_.sub(key, query);
    if (options.diagonal_alignment == DiagonalAlignment::bottom_right) ahead = g_.sub(g_.add(ahead, queries), keys);

    Tensor result = g_.mul(dots, options.attn_scale);
    if (options.bias) result = g_.add(result, options.bias);
    if (options.alibi_slopes) result = g_.add(result, g_.mul(ahead, g_.reshape(options.alibi_slopes, {-1, 1, 1})));
    const auto keep = [&](const Tensor& is_kept) { result = select(g_, is_kept, result, -infinity); };
    keep(less(g_, query, queries));
    keep(less(g_, key, keys));
    if (options.window_right) keep(less(g_, ahead, *options.window_right + 1));
    if (options.window_left) keep(less(g_, -*options.window_left - 1, ahead));
    return result;
  }

  AttentionCall& attention_;
  Graph& g_;
};

/// Whether cuDNN's kernel gives the gradient of the bias.
inline bool has_fused_bias_gradient(AttentionCall& attention) {
  const SdpaOptions& options = attention.options;
  const bool is_whole =
      options.bias.dims() == attention.scores && attention.call.record("dBias").dims == attention.scores;
  return is_whole && !options.window_left && !options.window_right && !options.seq_len_q && !options.dropout_seed &&
         !attention.has_dropout_mask();
}

/// What tells cuDNN something that Weft works out itself, and MXFP8's copies of q, k and dO in other blocks.
inline void accept_redundant_fields(Call& call) {
  for (const char* name : {"dropout_scale_inverse", "max_total_seq_len_q", "max_total_seq_len_kv", "q_T", "k_T", "dO_T",
                           "dO_fp8", "scales_q_T", "scales_k_T", "scales_dO_T", "scales_dO_fp8"}) {
    call.accept(name);
  }
  if (call.has("score")) call.accept("score_mod_bprop");
}

inline void lower_sdpa_backward(Call& call) {
  Graph& g = call.g;
  accept_redundant_fields(call);
  AttentionCall attention(call, 3);
  SdpaOptions& options = attention.options;
  call.lowering.is_deterministic |= call.flag("deterministic");
  const Tensor o = attention.read("o", options.seq_len_q);
  const Tensor d_o = attention.read("dO", options.seq_len_q);
  const Tensor stats = attention.read("stats", options.seq_len_q);
  const auto unfused = [&](const char* purpose) { return UnfusedGradient(attention, o, d_o, stats, purpose); };

  options.name = text("sdpa_backward ", call.id("dQ"));
  SdpaBackwardResult result = attention.backward(o, d_o, stats);
  if (attention.has_dropout_mask()) result = unfused("a dropout mask").gradients(d_o);
  attention.write("dQ", attention.rescaled(result.dq, "dP"), options.seq_len_q, "q");
  attention.write("dK", attention.rescaled(result.dk, "dP"), options.seq_len_kv, "k");
  attention.write("dV", attention.rescaled(result.dv, "s"), options.seq_len_kv, "v");
  if (options.sinks) call.yield_like("dSink_token", g.port(options.name + "::dSinks"), "sink_token");
  if (options.bias && call.has("dBias")) {
    const Dims& own = call.record("dBias").dims;
    call.yield_like("dBias",
                    has_fused_bias_gradient(attention)
                        ? g.port(options.name + "::dBias")
                        : sum_to(g, unfused("dBias").d_scores, own.empty() ? options.bias.dims() : own),
                    "bias");
  }
  if (call.has("Amax_dP") && !call.record("Amax_dP").is_virtual) {
    call.yield("Amax_dP", g.reduce(ReductionMode::amax, g.mul(unfused("Amax_dP").d_scores, options.attn_scale)),
               row_major);
  }
  call.accept("Amax_dP");
}

}  // namespace weft::frontend
