// Attention's forward pass.
#pragma once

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

/// Each row's highest score, from a second fused pass: the log-sum-exp of scores that are magnified is their maximum.
/// With n scores that tie for it, the result is too high by log(n) / 65536.
inline Tensor highest_scores(AttentionCall& attention) {
  constexpr double gain = 65536;
  Graph& g = attention.g;
  SdpaOptions options =
      followed_by(attention.options, [=](ScoreGraph& s, const Tensor& score) { return s.mul(score, gain); });
  options.dropout_probability = 0;
  options.dropout_seed = options.dropout_offset = {};
  if (options.sinks) options.sinks = g.mul(options.sinks, gain);
  return g.mul(g.sdpa(attention.q, attention.k, attention.v, options).stats, 1 / gain);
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
  const auto [o, stats] = g.sdpa(attention.q, attention.k, attention.v, attention.options);
  attention.write("O", attention.output(attention.has_dropout_mask() ? masked_output(attention, stats) : o), lengths,
                  nullptr);
  if (call.has("Max") || call.has("Sum_exp") || call.has("Amax_S")) {
    const Tensor highest = highest_scores(attention);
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
