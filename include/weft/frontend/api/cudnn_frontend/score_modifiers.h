// Ready-made parts for `set_score_mod`.
#pragma once

#include <cstdint>
#include <limits>
#include <memory>
#include <optional>

#include "cudnn_frontend/graph.h"

namespace cudnn_frontend::detail::scores {

inline Tensor apply(graph::Graph& graph, PointwiseMode_t mode, const Tensor& a, const Tensor& b = nullptr) {
  return graph.pointwise(a, b, graph::Pointwise_attributes().set_mode(mode));
}

}  // namespace cudnn_frontend::detail::scores

namespace cudnn_frontend::graph::attn::score_modifiers {

inline detail::Tensor bias(const std::shared_ptr<Graph>& graph, const detail::Tensor& score,
                           const detail::Tensor& term) {
  return detail::scores::apply(*graph, PointwiseMode_t::ADD, score, term);
}

inline float get_negative_inf_value() { return -std::numeric_limits<float>::infinity(); }

/// The bounds are attention's. For `BOTTOM_RIGHT`, a length that is null is the number before it.
inline detail::Tensor sliding_window_mask(const std::shared_ptr<Graph>& graph, detail::Tensor score,
                                          DiagonalAlignment_t corner, std::optional<std::int64_t> left_bound,
                                          std::optional<std::int64_t> right_bound, std::int64_t most_queries,
                                          std::int64_t most_keys, const detail::Tensor& queries,
                                          const detail::Tensor& keys) {
  const auto number = [&](std::int64_t value) { return graph->tensor(static_cast<std::int32_t>(value)); };
  const auto length = [&](const detail::Tensor& given, std::int64_t most) {
    return corner == DiagonalAlignment_t::TOP_LEFT ? nullptr : given ? given : number(most);
  };
  const auto cut = [&](const detail::Tensor& left, const detail::Tensor& right, PointwiseMode_t comparison) {
    score = graph->diagonal_band_mask(score, graph->tensor(get_negative_inf_value()), length(queries, most_queries),
                                      length(keys, most_keys), left, right,
                                      DiagonalBandMask_attributes().set_comparison_mode(comparison));
  };
  if (right_bound) cut(nullptr, number(*right_bound), PointwiseMode_t::CMP_GE);
  if (left_bound) cut(number(*left_bound), nullptr, PointwiseMode_t::CMP_GT);
  return score;
}

inline detail::Tensor causal_mask(const std::shared_ptr<Graph>& graph, const detail::Tensor& score) {
  return sliding_window_mask(graph, score, DiagonalAlignment_t::TOP_LEFT, std::nullopt, 0, 0, 0, nullptr, nullptr);
}

inline detail::Tensor causal_mask_bottom_right(const std::shared_ptr<Graph>& graph, const detail::Tensor& score,
                                               std::int64_t most_queries, std::int64_t most_keys,
                                               const detail::Tensor& queries, const detail::Tensor& keys) {
  return sliding_window_mask(graph, score, DiagonalAlignment_t::BOTTOM_RIGHT, std::nullopt, 0, most_queries, most_keys,
                             queries, keys);
}

inline detail::Tensor padding_mask(const std::shared_ptr<Graph>& graph, const detail::Tensor& score,
                                   const detail::Tensor& keys, const detail::Tensor& queries) {
  const auto is_within = [&](int axis, const detail::Tensor& lengths) {
    const auto index = Pointwise_attributes().set_mode(PointwiseMode_t::GEN_INDEX).set_axis(axis);
    return detail::scores::apply(*graph, PointwiseMode_t::CMP_LT, graph->pointwise(score, index), lengths);
  };
  const detail::Tensor is_query = is_within(2, queries);
  const detail::Tensor is_seen =
      detail::scores::apply(*graph, PointwiseMode_t::LOGICAL_AND, is_query, is_within(3, keys));
  return graph->pointwise(score, graph->tensor(get_negative_inf_value()), is_seen,
                          Pointwise_attributes().set_mode(PointwiseMode_t::BINARY_SELECT));
}

class Softcap {
 public:
  detail::Tensor forward(const std::shared_ptr<Graph>& graph, const detail::Tensor& score, const detail::Tensor& cap) {
    ratio_ = detail::scores::apply(*graph, PointwiseMode_t::DIV, score, cap);
    return detail::scores::apply(*graph, PointwiseMode_t::MUL,
                                 detail::scores::apply(*graph, PointwiseMode_t::TANH_FWD, ratio_), cap);
  }

  /// The cap cancels in the derivative.
  detail::Tensor backward(const std::shared_ptr<Graph>& graph, const detail::Tensor& gradient,
                          const detail::Tensor& /*cap*/) {
    return detail::scores::apply(*graph, PointwiseMode_t::TANH_BWD, gradient, ratio_);
  }

 private:
  detail::Tensor ratio_;
};

}  // namespace cudnn_frontend::graph::attn::score_modifiers
