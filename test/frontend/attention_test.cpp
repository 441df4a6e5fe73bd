// The forms of attention that the layer puts together, against plain ops.
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include <algorithm>
#include <climits>
#include <cmath>
#include <numeric>

#include "frontend/rig.hpp"
#include "weft/json.hpp"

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

TEST_CASE("the ready-made masks of a score function") {
  namespace parts = fe::graph::attn::score_modifiers;
  AttentionRig r;
  const Handle queries = r.input({2, 1, 1, 1}, Type::INT32, {24}), keys = r.input({2, 1, 1, 1}, Type::INT32, {40, 31});
  const auto function = [&](const std::shared_ptr<fe::graph::Graph>& graph, const Handle& score) {
    return parts::sliding_window_mask(graph, parts::padding_mask(graph, score, keys, queries),
                                      fe::DiagonalAlignment_t::BOTTOM_RIGHT, 5, 2, 24, 40, nullptr, keys);
  };
  const SdpaOptions options = {.attn_scale = 1,
                               .diagonal_alignment = DiagonalAlignment::bottom_right,
                               .window_left = 4,
                               .window_right = 2,
                               .seq_len_kv = r(keys)};
  r.expect(r.graph.sdpa(r.q, r.k, r.v, fe::graph::SDPA_attributes().set_score_mod(function))[0],
           r.m.sdpa(r(r.q), r(r.k), r(r.v), options).o);
  r.check(0.002);
}

TEST_CASE("pages of k and v that differ, a ragged table, and a bias that ends inside a page") {
  const std::int64_t v_rows = GENERATE(0, 8, 16);  // of a page, or 0 if v has none
  CAPTURE(v_rows);
  Rig r(Type::HALF);
  Graph& m = r.model;
  const Handle q = r.input({2, 2, 3, 16}), k = r.input({6, 2, 16, 16}), bias = r.input({1, 2, 3, 20});
  const Handle v = r.input(v_rows > 0 ? Dims{6, 2, v_rows, 16} : Dims{2, 2, 20, 16});
  const Handle lengths = r.input({2, 1, 1, 1}, Type::INT32, {9, 20});
  const Handle k_table = r.input({2, 1, 3, 1}, Type::INT32, {4, 0, 5, 99, 99, 99});
  k_table->set_ragged_offset(r.input({3, 1, 1, 1}, Type::INT32, {0, 1, 3}));
  const Handle v_table = v_rows > 0 ? r.input({2, 1, 3, 1}, Type::INT32, {1, 3, 5, 0, 4, 2}) : nullptr;
  const auto with = fe::graph::SDPA_attributes()
                        .set_bias(bias)
                        .set_padding_mask(true)
                        .set_seq_len_kv(lengths)
                        .set_paged_attention_k_table(k_table)
                        .set_paged_attention_v_table(v_table);
  const auto unpaged = [&](const Handle& pool, const Tensor& table) {
    const Tensor pages = m.transpose(m.gather(r(pool), m.reshape(table, {2, -1})), {0, 2, 1, 3, 4});
    return m.slice(m.reshape(pages, {2, 2, -1, 16}), 2, 0, 20);
  };
  r.expect(r.graph.sdpa(q, k, v, with)[0],
           m.sdpa(r(q), unpaged(k, r(r.memory(i32, {4}, {4, 0, 0, 5}))), v_table ? unpaged(v, r(v_table)) : r(v),
                  {.attn_scale = 1, .bias = r(bias), .seq_len_kv = r(lengths)})
               .o);
  r.check(0.002);
}

TEST_CASE("FP8 pools are read where they are") {
  Rig r(Type::FP8_E4M3);
  Graph& m = r.model;
  const auto factor = [&](double value) { return r.input({1, 1, 1, 1}, Type::FLOAT, {value}); };
  const Handle q = r.input({2, 2, 1, 64}), k = r.input({5, 2, 16, 64}), v = r.input({5, 2, 16, 64});
  const Handle lengths = r.input({2, 1, 1, 1}, Type::INT32, {9, 30});
  const Handle table = r.input({2, 1, 2, 1}, Type::INT32, {4, 0, 1, 3});
  const auto with = fe::graph::SDPA_attributes()
                        .set_attn_scale(0.25F)
                        .set_padding_mask(true)
                        .set_seq_len_q(r.input({2, 1, 1, 1}, Type::INT32, {1}))
                        .set_seq_len_kv(lengths)
                        .set_paged_attention_k_table(table)
                        .set_paged_attention_v_table(table);
  const Handle o =
      r.graph.sdpa_fp8(q, k, v, factor(2), factor(0.25), factor(3), factor(1), factor(1), factor(5), with)[0];
  const SdpaOptions options = {
      .attn_scale = 0.125, .seq_len_kv = r(lengths), .page_table = m.reshape(r(table), {2, 2})};
  r.expect(o, m.mul(m.sdpa(r(q), r(k), r(v), options).o, 15));
  o->set_data_type(Type::HALF);
  r.check(0.01);
  CHECK(r.graph.print().find("bf16[5,2,16,64]") == std::string::npos);
}

TEST_CASE("a ragged result whose rows have gaps") {
  constexpr double untouched = 5;
  Rig r(Type::HALF);
  Graph& m = r.model;
  const Handle x = r.input({2, 2, 3, 16}), lengths = r.input({2, 1, 1, 1}, Type::INT32, {2, 3});
  const auto with = fe::graph::SDPA_attributes().set_padding_mask(true).set_seq_len_q(lengths).set_seq_len_kv(lengths);
  const Handle o = r.graph.sdpa(x, x, x, with)[0];
  o->set_dim(x->get_dim()).set_stride({144, 24, 48, 1});
  o->set_ragged_offset(r.input({3, 1, 1, 1}, Type::INT32, {0, 96, 240}));
  r.place(o, r.memory(f16, {6, 2, 24}, {untouched}));
  const Tensor padded = m.sdpa(r(x), r(x), r(x), {.attn_scale = 1, .seq_len_kv = r(lengths)}).o;
  const Tensor tokens = m.reshape(m.transpose(padded, {0, 2, 1, 3}), {6, 2, 16});
  r.expect(o,
           m.pad(m.gather(tokens, r(r.memory(i32, {5}, {0, 1, 3, 4, 5}))), {0, 0, 0}, {1, 0, 8}, {.value = untouched}));
  r.check(0.002);
}

/// Sequences of 9, 0 and 33 queries on 40, 3 and 17 keys. Each ragged tensor has other gaps between them.
struct RaggedRig : Rig {
  static constexpr std::int64_t batch = 3, slot = 40;
  static constexpr double untouched = 5;

  Numbers queries = {9, 0, 33}, keys = {40, 3, 17};
  std::int64_t longest = slot;

  RaggedRig() : Rig(Type::HALF) {}

  Handle lengths(const Numbers& values) { return input({batch, 1, 1, 1}, Type::INT32, values); }

  template <class With>
  With padded(With with) {
    return with.set_padding_mask(true).set_seq_len_q(lengths(queries)).set_seq_len_kv(lengths(keys));
  }

  SdpaOptions options() {
    return {.attn_scale = 0.5, .seq_len_q = (*this)(lengths(queries)), .seq_len_kv = (*this)(lengths(keys))};
  }

  /// Makes `tensor` ragged, and returns the padded tensor that it stands for.
  Tensor read(const Handle& tensor, const Numbers& counts, std::int64_t heads, std::int64_t size) {
    const Numbers starts = lay_out(tensor, counts, heads, size, size == 1 ? Numbers{3, 4, 3.5} : Numbers{});
    Numbers rows;
    for (const double start : starts) {
      for (std::int64_t row = 0; row < longest; ++row) rows.push_back(start + static_cast<double>(row));
    }
    return model.transpose(model.gather((*this)(tensor), (*this)(memory(i32, {batch, longest}, rows))), {0, 2, 1, 3});
  }

  /// Makes `tensor` ragged, and expects the rows of `padded` in it, and nothing else.
  void expect_rows(const Handle& tensor, const Numbers& counts, const Tensor& padded) {
    const Numbers starts = lay_out(tensor, counts, padded.dim(1), padded.dim(3), {untouched});
    Numbers rows(batch * longest, static_cast<double>(batch * longest));
    for (std::int64_t entry = 0; entry < batch; ++entry) {
      const auto first = rows.begin() + static_cast<std::int64_t>(starts[entry]);
      std::iota(first, first + static_cast<std::int64_t>(counts[entry]), static_cast<double>(entry * longest));
    }
    const Tensor tokens = model.reshape(model.transpose(padded, {0, 2, 1, 3}), {-1, padded.dim(1), padded.dim(3)});
    const Tensor all = model.pad(tokens, {0, 0, 0}, {1, 0, 0}, {.value = untouched});
    expect(tensor, model.gather(all, (*this)(memory(i32, {batch * longest}, rows))));
  }

  bool copies() { return graph.print().find("gather") != std::string::npos; }

 private:
  /// Returns each sequence's first token. Every other tensor counts its offsets in tokens.
  Numbers lay_out(const Handle& tensor, const Numbers& counts, std::int64_t heads, std::int64_t size,
                  const Numbers& values) {
    const double gap = longest > 1 ? ++tensors_ : 0;
    const std::int64_t token = heads * size, factor = tensors_ % 2 == 0 ? 1 : token;
    Numbers starts = {gap};
    for (const double count : counts) starts.push_back(starts.back() + count + gap);
    Numbers offsets = starts;
    for (double& offset : offsets) offset *= factor == 1 ? static_cast<double>(token) : 1;
    tensor->set_dim({batch, heads, longest, size}).set_stride({INT_MAX, size, token, 1});
    tensor->set_ragged_offset(input({batch + 1, 1, 1, 1}, Type::INT32, offsets)).set_ragged_offset_multiplier(factor);
    if (size == 1) tensor->set_data_type(Type::FLOAT);
    place(tensor, memory(size == 1 ? f32 : f16, {batch * longest, heads, size}, values));
    starts.pop_back();
    return starts;
  }

  int tensors_ = 0;
};

TEST_CASE("ragged tensors each have their own offsets, and are not copied") {
  RaggedRig r;
  const auto blank = [&] { return r.graph.tensor(Attributes()); };
  const Handle q = blank(), k = blank(), v = blank();
  const Tensor model_q = r.read(q, r.queries, 4, 16), model_k = r.read(k, r.keys, 2, 16),
               model_v = r.read(v, r.keys, 2, 8);
  SdpaOptions options = r.options();
  options.causal = true;
  const auto with = [&](auto attributes) { return r.padded(attributes).set_causal_mask(true).set_attn_scale(0.5F); };
  SECTION("forward, with ragged or padded results") {
    const auto [o, stats] = r.graph.sdpa(q, k, v, with(fe::graph::SDPA_attributes().set_generate_stats(true)));
    const SdpaResult expected = r.model.sdpa(model_q, model_k, model_v, options);
    const int padded = GENERATE(0, 1, 2);
    stats->set_data_type(Type::FLOAT);
    padded == 1 ? r.expect(o, expected.o) : r.expect_rows(o, r.queries, expected.o);
    padded == 2 ? r.expect(stats, expected.stats) : r.expect_rows(stats, r.queries, expected.stats);
  }
  SECTION("backward") {
    const Handle o = blank(), d_o = blank(), stats = blank();
    const Tensor model_o = r.read(o, r.queries, 4, 8), model_d_o = r.read(d_o, r.queries, 4, 8),
                 model_stats = r.read(stats, r.queries, 4, 1);
    const auto [dq, dk, dv] =
        r.graph.sdpa_backward(q, k, v, o, d_o, stats, with(fe::graph::SDPA_backward_attributes()));
    const auto expected = r.model.sdpa_backward(model_q, model_k, model_v, model_o, model_d_o, model_stats, options);
    r.expect_rows(dq, r.queries, expected.dq);
    r.expect_rows(dk, r.keys, expected.dk);
    r.expect_rows(dv, r.keys, expected.dv);
  }
  r.check(0.002);
  CHECK_FALSE(r.copies());
  const Graph handed = r.graph.to_weft();
  CHECK(to_string(graph_from_json(to_json(handed))) == to_string(handed));
}

TEST_CASE("ragged offsets may point into a token of packed q, k and v") {
  static constexpr std::int64_t length = 140, heads = 2, head = 64, width = heads * head;
  const Dims dims = {1, heads, length, head}, packed = {3 * width * length, head, 3 * width, 1};
  Rig r(Type::HALF);
  const auto third = [&](const Handle& tensor, const View& whole, std::int64_t index) {
    const auto first = static_cast<double>(index * width);
    tensor->set_dim(dims).set_stride(packed);
    tensor->set_ragged_offset(r.input({2, 1, 1, 1}, Type::INT32, {first, first + 3 * width * length}));
    r.place(tensor, whole);
    return View{whole.buffer, f16, dims, packed, index * width};
  };
  const View qkv = r.memory(f16, {length, 3, width}), d_qkv = r.memory(f16, qkv.dims);
  const auto blank = [&] { return r.graph.tensor(Attributes()); };
  const Handle q = blank(), k = blank(), v = blank(), lengths = r.input({1, 1, 1, 1}, Type::INT32, {length});
  const Tensor model_q = r(third(q, qkv, 0)), model_k = r(third(k, qkv, 1)), model_v = r(third(v, qkv, 2));
  const auto with = [&](auto attributes) {
    return attributes.set_attn_scale(0.125F).set_padding_mask(true).set_seq_len_q(lengths).set_seq_len_kv(lengths);
  };
  const bool is_forward = GENERATE(true, false);
  if (is_forward) {
    const Handle o = r.graph.sdpa(q, k, v, with(fe::graph::SDPA_attributes()))[0];
    r.expect(o, r.model.sdpa(model_q, model_k, model_v).o, third(o, d_qkv, 1));
  } else {
    const Handle o = r.input(dims), d_o = r.input(dims), stats = r.input({1, heads, length, 1}, Type::FLOAT, {5});
    const auto gradients = r.graph.sdpa_backward(q, k, v, o, d_o, stats, with(fe::graph::SDPA_backward_attributes()));
    const auto [dq, dk, dv] = r.model.sdpa_backward(model_q, model_k, model_v, r(o), r(d_o), r(stats));
    for (int index = 0; const Tensor& expected : {dq, dk, dv})
      r.expect(gradients[index], expected, third(gradients[index], d_qkv, index)), ++index;
  }
  if (runs_on_gpu()) return r.check(0.004);
  CHECK_THROWS_WITH(r.check(0),
                    Catch::Matchers::ContainsSubstring(is_forward ? "of the tokens' stride" : "shares memory"));
}

TEST_CASE("ragged sequences of one token") {
  const bool has_known_scale = GENERATE(true, false);
  RaggedRig r;
  r.longest = 1;
  r.queries = {1, 0, 1};
  const Handle q = r.graph.tensor(Attributes()), k = r.input({3, 1, 40, 16}), v = r.input({3, 1, 40, 16});
  const Tensor model_q = r.read(q, r.queries, 3, 16);
  auto with = r.padded(fe::graph::SDPA_attributes());
  has_known_scale ? with.set_attn_scale(0.5F) : with.set_attn_scale(r.input({1, 1, 1, 1}, Type::FLOAT, {0.5}));
  r.expect_rows(r.graph.sdpa(q, k, v, with)[0], r.queries, r.model.sdpa(model_q, r(k), r(v), r.options()).o);
  r.check(0.002);
  CHECK(r.copies() != has_known_scale);
}

TEST_CASE("ragged dims of over 2^29 elements are refused only if they would be copied") {
  gpu_handle();
  const bool is_copied = GENERATE(true, false);
  RaggedRig r;
  const auto ragged = [&](const Handle& tensor) {
    tensor->set_dim({3, 16, 1 << 18, 64}).set_stride({INT_MAX, 64, 1024, 1});
    tensor->set_ragged_offset(r.input({4, 1, 1, 1}, Type::INT32));
    return tensor;
  };
  const Handle x = ragged(r.graph.tensor(Attributes()));
  auto with = r.padded(fe::graph::SDPA_attributes()).set_attn_scale(is_copied ? -1.0F : 1.0F);
  ragged(r.graph.sdpa(x, x, x, with)[0])->set_output(true);
  const fe::error_t status = r.graph.build(gpu_handle(), {fe::HeurMode_t::A});
  INFO(status.get_message());
  CHECK(status.get_code() == (is_copied ? fe::error_code_t::GRAPH_NOT_SUPPORTED : fe::error_code_t::OK));
  CHECK((status.get_message().find("copied with padding") != std::string::npos) == is_copied);
}

TEST_CASE("a row's maximum is exact, counts its sink, and takes no second attention") {
  AttentionRig r;
  Graph& m = r.m;
  const Handle sinks = r.input({1, 3, 1, 1}, Type::FLOAT, {-9, 0.5, 9});
  const Handle highest = r.real_output();
  r.place(r.k, r.memory(f16, {2, 3, 40, 16}, {0.5}));  // all keys tie
  const auto with = fe::graph::SDPA_attributes().set_sink_token(sinks).set_logit_max(highest);
  r.expect(highest, m.max(r.over_keys(ReductionMode::max, r.dots()), r(sinks)));
  r.graph.sdpa(r.q, r.k, r.v, with);
  r.check(1e-6);
  const std::string listing = to_string(r.graph.to_weft());
  CHECK(listing.find("= sdpa(") == listing.rfind("= sdpa("));
}

TEST_CASE("FP8 attention draws Weft's dropout mask, which is that of Amax_dP") {
  Rig r(Type::FP8_E4M3);
  Graph& m = r.model;
  // In 16 bits cuDNN would take these dims, and draw its own mask.
  const Handle q = r.input({1, 1, 64, 64}), k = r.input({1, 1, 128, 64}), v = r.input({1, 1, 128, 64});
  const Handle d_o = r.input({1, 1, 64, 64}), one = r.input({1, 1, 1, 1}, Type::FLOAT, {1});
  const Handle seed = r.input({1, 1, 1, 1}, Type::INT64, {7}), offset = r.input({1, 1, 1, 1}, Type::INT64, {3});
  const auto with = [&](auto attributes) { return attributes.set_attn_scale(0.25F).set_dropout(0.5F, seed, offset); };
  const auto forward = r.graph.sdpa_fp8(q, k, v, one, one, one, one, one, one,
                                        with(fe::graph::SDPA_fp8_attributes().set_generate_stats(true)));
  const auto backward =
      r.graph.sdpa_fp8_backward(q, k, v, forward[0], d_o, forward[1], one, one, one, one, one, one, one, one, one, one,
                                one, one, with(fe::graph::SDPA_fp8_backward_attributes()));
  const auto dropped = [&](const Tensor& x) { return m.dropout(x, r(seed), r(offset), {0.5}); };
  const auto pairs = [&](const Handle& a, const Handle& b) { return m.matmul(r(a), m.transpose(r(b), {0, 1, 3, 2})); };
  const Tensor p = m.softmax(m.mul(pairs(q, k), 0.25));
  const Tensor d_dots = m.mul(m.softmax_backward(dropped(pairs(d_o, v)), p), 0.25);
  r.expect(forward[0], m.matmul(dropped(p), r(v)));
  r.expect(backward[0], m.matmul(d_dots, r(k)));
  r.expect(backward[6], m.reduce(ReductionMode::amax, d_dots));
  for (const Handle& result : {forward[0], backward[0], backward[6]}) result->set_data_type(Type::FLOAT);
  r.check(0.03);

  const Graph handed = r.graph.to_weft();
  detail::Ir ir = detail::Access::state(handed)->ir();
  detail::canonicalize(ir);
  const auto draws_wefts = [](const detail::Node& node) {
    return detail::attention_of(node.op) != nullptr && !detail::attention_of(node.op)->library_dropout;
  };
  CHECK(std::ranges::count_if(ir.nodes, draws_wefts) == 2);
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
