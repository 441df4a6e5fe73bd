// The forms of attention that the layer puts together, against plain ops.
#include <catch2/catch_test_macros.hpp>

#include <cmath>

#include "frontend/rig.hpp"

namespace weft::test {
namespace {

struct AttentionRig : Rig {
  Graph& m = model;
  Handle q, k, v, d_o;

  explicit AttentionRig(Type type = Type::HALF)
      : Rig(type),
        q(input({2, 3, 24, 16})),
        k(input({2, 3, 40, 16})),
        v(input({2, 3, 40, 16})),
        d_o(input({2, 3, 24, 16})) {}

  Tensor transposed(const Tensor& x) { return m.transpose(x, {0, 1, 3, 2}); }
  Tensor dots() { return m.matmul((*this)(q), transposed((*this)(k))); }
  Tensor over_keys(ReductionMode mode, const Tensor& x) { return m.reduce(mode, x, {.axes = {3}}); }
  Tensor ahead(const Tensor& scores) {
    return m.sub(m.pointwise(PointwiseMode::gen_index, scores),
                 m.pointwise(PointwiseMode::gen_index, scores, {.axis = 2}));
  }
  Tensor hidden_where(const Tensor& mask, const Tensor& scores) {
    return m.pointwise(PointwiseMode::binary_select, -INFINITY, scores, mask);
  }
  Tensor causal(const Tensor& scores) {
    return hidden_where(m.pointwise(PointwiseMode::cmp_gt, ahead(scores), 0), scores);
  }
  Handle real_output() { return graph.tensor(Attributes().set_data_type(Type::FLOAT)); }
};

TEST_CASE("attention has a scale of 1, and a window that counts the query's own key") {
  AttentionRig r;
  const Handle highest = r.real_output(), total = r.real_output();
  auto with = fe::graph::SDPA_attributes().set_causal_mask(true).set_sliding_window_length(5);
  const Handle o = r.graph.sdpa(r.q, r.k, r.v, with.set_logit_max(highest).set_score_sum_exp(total))[0];
  const Tensor scores = r.hidden_where(r.m.pointwise(PointwiseMode::cmp_le, r.ahead(r.dots()), -5), r.causal(r.dots()));
  const Tensor peak = r.over_keys(ReductionMode::max, scores);
  r.expect(o, r.m.matmul(r.m.softmax(scores), r(r.v)));
  r.expect(highest, peak);
  r.expect(total, r.over_keys(ReductionMode::sum, r.m.exp(r.m.sub(scores, peak))));
  r.check(0.002);
}

TEST_CASE("ALiBi's slopes, and the gradient of a broadcast bias under a mask") {
  AttentionRig r;
  Graph& m = r.m;
  const Handle bias = r.input({1, 3, 24, 40});
  const Handle lengths = r.input({2, 1, 1, 1}, Type::INT32, {24, 9});
  const Handle d_bias = r.graph.tensor_like(bias);
  const auto with = [&](auto attributes) {
    return attributes.set_attn_scale(0.5F)
        .set_causal_mask(true)
        .set_alibi_mask(true)
        .set_bias(bias)
        .set_padding_mask(true)
        .set_seq_len_q(lengths)
        .set_seq_len_kv(lengths);
  };
  const auto [o, stats] = r.graph.sdpa(r.q, r.k, r.v, with(fe::graph::SDPA_attributes().set_generate_stats(true)));
  const Handle dq = r.graph.sdpa_backward(r.q, r.k, r.v, o, r.d_o, stats,
                                          with(fe::graph::SDPA_backward_attributes().set_dbias(d_bias)))[0];
  SdpaOptions options = {.attn_scale = 0.5,
                         .causal = true,
                         .bias = r(bias),
                         .alibi_slopes = r(r.memory(f32, {3}, {1.0 / 16, 1.0 / 256, 1.0 / 4})),
                         .seq_len_q = r(lengths),
                         .seq_len_kv = r(lengths)};
  const SdpaResult forward = m.sdpa(r(r.q), r(r.k), r(r.v), options);
  options.name = "backward";
  r.expect(o, forward.o);
  r.expect(dq, m.sdpa_backward(r(r.q), r(r.k), r(r.v), forward.o, r(r.d_o), forward.stats, options).dq);
  r.expect(d_bias, m.port("backward::dBias"));
  r.check(0.004);
}

TEST_CASE("a dropout mask of the caller's, in both passes") {
  AttentionRig r;
  Graph& m = r.m;
  const Handle mask = r.input({2, 3, 24, 40}, Type::HALF, {1, 0, 1, 1, 0, 1, 1});
  const Handle scale = r.scalar(1.5);
  const auto [o, stats] = r.graph.sdpa(
      r.q, r.k, r.v,
      fe::graph::SDPA_attributes().set_generate_stats(true).set_causal_mask(true).set_dropout(mask, scale));
  o->set_data_type(Type::HALF);
  const auto [dq, dk, dv] = r.graph.sdpa_backward(
      r.q, r.k, r.v, o, r.d_o, stats,
      fe::graph::SDPA_backward_attributes().set_causal_mask(true).set_dropout(mask, scale, r.scalar(1 / 1.5)));
  const Tensor p = m.softmax(r.causal(r.dots()));
  const Tensor factor = m.mul(r(mask), 1.5);
  const Tensor d_scores = m.softmax_backward(m.mul(m.matmul(r(r.d_o), r.transposed(r(r.v))), factor), p);
  r.expect(o, m.matmul(m.mul(p, factor), r(r.v)));
  r.expect(dq, m.matmul(d_scores, r(r.k)));
  r.expect(dk, m.matmul(r.transposed(d_scores), r(r.q)));
  r.expect(dv, m.matmul(r.transposed(m.mul(p, factor)), r(r.d_o)));
  r.check(0.004);
}

TEST_CASE("a score function comes before the bias") {
  namespace parts = fe::graph::attn::score_modifiers;
  AttentionRig r;
  Graph& m = r.m;
  const Handle bias = r.input({2, 1, 24, 40});
  const auto function = [](const std::shared_ptr<fe::graph::Graph>& graph, const Handle& score) {
    return parts::causal_mask(graph, parts::Softcap().forward(graph, score, graph->tensor(0.75F)));
  };
  const Handle o = r.graph.sdpa(r.q, r.k, r.v, fe::graph::SDPA_attributes().set_score_mod(function).set_bias(bias))[0];
  r.expect(o, m.matmul(m.softmax(r.causal(m.add(m.mul(m.tanh(m.div(r.dots(), 0.75)), 0.75), r(bias)))), r(r.v)));
  r.check(0.002);
}

TEST_CASE("a block mask has a bit for each 128 by 128 scores") {
  Rig r(Type::HALF);
  const Handle q = r.input({1, 2, 8, 8}), k = r.input({1, 2, 300, 8}), v = r.input({1, 2, 300, 8});
  const Handle o =
      r.graph.sdpa(q, k, v, fe::graph::SDPA_attributes().set_block_mask(r.input({1, 2, 1, 1}, Type::UINT8, {5, 6})))[0];
  r.expect(o, r.model
                  .sdpa(r(q), r(k), r(v),
                        {.attn_scale = 1, .block_mask = r(r.memory(i32, {1, 2, 1, 3}, {1, 0, 1, 0, 1, 1}))})
                  .o);
  r.check(0.002);
}

TEST_CASE("FP8 attention's scales multiply, and its maxima are taken before them") {
  AttentionRig r(Type::FP8_E4M3);
  Graph& m = r.m;
  const auto factor = [&](double value) { return r.input({1, 1, 1, 1}, Type::FLOAT, {value}); };
  const auto expect = [&](const Handle& result, const Tensor& expected, Type type) {
    r.expect(result, expected), result->set_data_type(type);
  };
  const auto amax = [&](const Tensor& x) { return m.reduce(ReductionMode::amax, x); };
  const Tensor q = m.mul(r(r.q), 2), k = m.mul(r(r.k), 0.25), v = m.mul(r(r.v), 4), d_o = m.mul(r(r.d_o), 0.5);
  const Tensor p = m.softmax(r.causal(m.mul(m.matmul(q, r.transposed(k)), 0.75)));
  const Tensor d_dots = m.mul(m.softmax_backward(m.matmul(d_o, r.transposed(v)), p), 0.75);

  const auto forward = r.graph.sdpa_fp8(
      r.q, r.k, r.v, factor(2), factor(0.25), factor(4), factor(0.125), factor(8), factor(16),
      fe::graph::SDPA_fp8_attributes().set_generate_stats(true).set_causal_mask(true).set_attn_scale(0.75F));
  expect(forward[0], m.mul(m.matmul(p, v), 16), Type::HALF);
  expect(forward[2], amax(p), Type::FLOAT);
  expect(forward[3], amax(m.matmul(p, v)), Type::FLOAT);
  const auto backward = r.graph.sdpa_fp8_backward(
      r.q, r.k, r.v, forward[0], r.d_o, forward[1], factor(2), factor(0.25), factor(4), factor(1.0 / 16), factor(0.5),
      factor(0.125), factor(0.5), factor(8), factor(3), factor(5), factor(7), factor(2),
      fe::graph::SDPA_fp8_backward_attributes().set_causal_mask(true).set_attn_scale(0.75F));
  const Tensor gradients[] = {m.matmul(d_dots, k), m.matmul(r.transposed(d_dots), q), m.matmul(r.transposed(p), d_o)};
  for (int index = 0; index < 3; ++index) {
    expect(backward[index], m.mul(gradients[index], 3 + 2 * index), Type::HALF);
    expect(backward[3 + index], amax(gradients[index]), Type::FLOAT);
  }
  expect(backward[6], amax(d_dots), Type::FLOAT);
  r.check(0.03);
}

}  // namespace
}  // namespace weft::test
