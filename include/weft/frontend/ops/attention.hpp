// Attention's forward pass.
#pragma once

#include <algorithm>
#include <limits>

#include "weft/frontend/ops/attention_call.hpp"

namespace weft::frontend {

/// `options` with `then` applied to each score that they give.
inline SdpaOptions followed_by(SdpaOptions options, std::function<Tensor(ScoreGraph&, const Tensor&)> then) {
  options.score_mod = [first = options.score_mod, then = std::move(then)](ScoreGraph& s) {
    return then(s, first ? first(s) : s.score);
  };
  return options;
}

/// Whether the result at `port` is an output, or is read by another node.
inline bool is_used(Call& call, const char* port) {
  if (!call.has(port)) return false;
  const Id result = call.id(port);
  const auto reads_it = [&](const NodeRecord& node) { return reads_any(node, [&](Id id) { return id == result; }); };
  return !call.record(port).is_virtual || std::ranges::any_of(call.lowering.description.nodes, reads_it);
}

/// The statistics and each row's highest score, from a pass without dropout.
inline Tensor undropped_totals(AttentionCall& attention) {
  SdpaOptions options = attention.options;
  options.dropout_probability = 0;
  options.dropout_seed = options.dropout_offset = {};
  return attention.forward(options, /*has_maxima=*/true).stats;
}

/// Once the statistics are known, a second fused pass can weigh the values by any function of the probabilities.
inline Tensor masked_output(AttentionCall& attention, const Tensor& stats) {
  const Tensor totals = attention.g.max(stats, std::numeric_limits<float>::lowest());
  // The two commute, and programs give them in either order.
  const bool is_swapped = detail::element_count(attention.call.record("dropout_scale").dims) > 1;
  const Tensor mask = attention.call.tensor(is_swapped ? "dropout_scale" : "dropout_mask");
  SdpaOptions options = followed_by(attention.options, [&](ScoreGraph& s, const Tensor& score) {
    return s.mul(s.exp(s.sub(score, load_for_score(s, totals))), load_for_score(s, mask));
  });
  options.softmax = false;
  options.sinks = {};
  const Tensor o = attention.g.sdpa(attention.q, attention.k, attention.v, options).o;
  return attention.scaled(o, is_swapped ? "dropout_mask" : "dropout_scale");
}

inline void lower_sdpa(Call& call) {
  Graph& g = call.g;
  AttentionCall attention(call, 2);
  const Tensor& lengths = attention.options.seq_len_q;
  // Only Weft's kernels give maxima. The backward pass does not know of them, and may draw cuDNN's dropout mask.
  const bool may_drop_in_cudnn = attention.options.dropout_seed && !attention.options.mask_mod;
  const bool wants_maxima = is_used(call, "Max") || is_used(call, "Sum_exp") || is_used(call, "Amax_S");
  const bool has_maxima = wants_maxima && !may_drop_in_cudnn;
  const auto [o, totals] = attention.forward(attention.options, has_maxima);
  const Tensor stats = has_maxima ? g.slice(totals, 3, 0, 1) : totals;
  attention.write("O", attention.output(attention.has_dropout_mask() ? masked_output(attention, stats) : o), lengths,
                  nullptr);
  if (call.has("Max") || call.has("Sum_exp") || call.has("Amax_S")) {
    const Tensor highest = g.slice(has_maxima ? totals : undropped_totals(attention), 3, 1, 2);
    const Tensor has_keys = less(g, -infinity, stats);
    const Tensor lead = g.max(g.sub(stats, highest), 0);
    call.yield("Amax_S", g.reduce(ReductionMode::max, select(g, has_keys, g.exp(g.mul(lead, -1)), 0)), row_major);
    attention.write("Sum_exp", select(g, has_keys, g.exp(lead), 0), lengths, nullptr);
    attention.write("Max", highest, lengths, nullptr);
  }
  call.accept("generate_stats");
  attention.write("Stats", stats, lengths, nullptr);
}

}  // namespace weft::frontend
