// Ready-made parts for `set_score_mod`.
#pragma once

#include <limits>
#include <memory>

#include "cudnn_frontend/graph.h"

namespace cudnn_frontend::detail::scores {

inline Tensor apply(graph::Graph& graph, PointwiseMode_t mode, const Tensor& a, const Tensor& b = nullptr) {
  return graph.pointwise(a, b, graph::Pointwise_attributes().set_mode(mode));
}

inline Tensor index_along(graph::Graph& graph, const Tensor& score, int axis) {
  return graph.pointwise(score, graph::Pointwise_attributes().set_mode(PointwiseMode_t::GEN_INDEX).set_axis(axis));
}

inline Tensor hide_unless(graph::Graph& graph, const Tensor& score, const Tensor& is_visible) {
  const Tensor hidden = graph.tensor(-std::numeric_limits<float>::infinity());
  return graph.pointwise(score, hidden, is_visible,
                         graph::Pointwise_attributes().set_mode(PointwiseMode_t::BINARY_SELECT));
}

}  // namespace cudnn_frontend::detail::scores

namespace cudnn_frontend::graph::attn::score_modifiers {

inline detail::Tensor bias(const std::shared_ptr<Graph>& graph, const detail::Tensor& score,
                           const detail::Tensor& term) {
  return detail::scores::apply(*graph, PointwiseMode_t::ADD, score, term);
}

inline detail::Tensor causal_mask(const std::shared_ptr<Graph>& graph, const detail::Tensor& score) {
  const detail::Tensor query = detail::scores::index_along(*graph, score, 2);
  const detail::Tensor key = detail::scores::index_along(*graph, score, 3);
  return detail::scores::hide_unless(*graph, score, detail::scores::apply(*graph, PointwiseMode_t::CMP_LE, key, query));
}

inline detail::Tensor padding_mask(const std::shared_ptr<Graph>& graph, const detail::Tensor& score,
                                   const detail::Tensor& keys, const detail::Tensor& queries) {
  const auto within = [&](const detail::Tensor& scores, int axis, const detail::Tensor& lengths) {
    const detail::Tensor position = detail::scores::index_along(*graph, score, axis);
    return detail::scores::hide_unless(*graph, scores,
                                       detail::scores::apply(*graph, PointwiseMode_t::CMP_LT, position, lengths));
  };
  return within(within(score, 2, queries), 3, keys);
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
