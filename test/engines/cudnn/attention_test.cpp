// Which forms of attention reach cuDNN, forward and backward, and why the others do not.
#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <cstdint>
#include <string>

#include "engines/cudnn/offers.hpp"
#include "support/host_plan.hpp"

namespace weft::test {
namespace {

using Catch::Matchers::ContainsSubstring;
using Catch::Matchers::StartsWith;

constexpr auto bottom_right = DiagonalAlignment::bottom_right;

/// What cuDNN offers for the graph's attention, in the layouts that the planner gives it.
detail::Offer attention_offer(const Graph& graph, const detail::Engine& cudnn = cudnn_on_h100()) {
  const auto is_attention = [](const detail::Step& step) {
    return detail::attention_of(step.ir.nodes.front().op) != nullptr;
  };
  const ReferenceEngine engine(
      "unfused", [&](const detail::Step& step) { return is_attention(step) && step.ir.node_count() > 1 ? 0.0 : 1.0; });
  for (const PlannedStep& planned : planned_steps(graph, {&engine})) {
    if (!is_attention(planned.step)) continue;
    detail::Offer offer = cudnn.offer(planned.step);
    const double too_slow = detail::last_resort * detail::roofline_microseconds(planned.step);
    if (!offer.candidates.empty()) CHECK(offer.candidates.front().expected_microseconds < too_slow);
    return offer;
  }
  return {};
}

/// Each question is about one attention on q, k and v.
class AttentionFixture : public TestGraph {
 public:
  explicit AttentionFixture(const Dims& queries = {2, 8, 200, 64}, const Dims& keys = {2, 2, 256, 64},
                            DataType type = f16)
      : TestGraph({.io_data_type = type}), q(input(queries)), k(input(keys)), v(input(keys)) {}

  Tensor integers(const Shape& shape) { return input(shape, {.data_type = i32}); }

  SdpaOptions with_lengths(SdpaOptions options = {}) {
    options.seq_len_q = integers({2});
    options.seq_len_kv = integers({2});
    return options;
  }

  SdpaOptions ragged(SdpaOptions options = {}) {
    options.ragged_offsets_q = integers({4});
    options.ragged_offsets_kv = integers({4});
    return options;
  }

  SdpaOptions with_dropout(SdpaOptions options = {}) {
    options.dropout_probability = 0.1;
    options.dropout_seed = integers({1});
    options.dropout_offset = integers({1});
    return options;
  }

  std::string forward(const SdpaOptions& options = {}, bool has_stats = false) {
    const SdpaResult result = sdpa(q, k, v, options);
    result.o.set_output();
    result.stats.set_output(has_stats);
    return take_verdict();
  }

  SdpaBackwardResult gradients(const SdpaOptions& options) {
    const Dims dims = {q.dim(0), q.dim(1), q.dim(2), v.dim(3)};
    const Tensor stats = input({q.dim(0), q.dim(1), q.dim(2), 1}, {.data_type = f32});
    return sdpa_backward(q, k, v, input(dims), input(dims), stats, options);
  }

  std::string backward(const SdpaOptions& options = {}, bool has_dbias = false) {
    const SdpaBackwardResult result = gradients(options);
    for (const Tensor& gradient : {result.dq, result.dk, result.dv}) gradient.set_output();
    if (has_dbias) port(options.name + "::dBias").set_output();
    return take_verdict();
  }

  /// cuDNN's answer for the outputs, which then cease to be outputs.
  std::string take_verdict() {
    const detail::Offer offer = attention_offer(*this);
    for (const Tensor& output : outputs()) output.set_output(false);
    return verdict(offer);
  }

  Tensor q, k, v;
};

const auto plain = StartsWith(plain_attention() + ", runtime-compiled");
const auto composite = StartsWith("composite attention, runtime-compiled");
const auto gradients = StartsWith("attention backward, runtime-compiled");

TEST_CASE("cuDNN takes bounds, with and without lengths, both ways", "[cudnn]") {
  const SdpaOptions bounds[] = {{},
                                {.causal = true},
                                {.causal = true, .window_left = 31},
                                {.window_left = 0},
                                {.window_left = 9, .window_right = 7}};
  AttentionFixture g;
  for (SdpaOptions options : bounds) {
    for (const DiagonalAlignment alignment : {DiagonalAlignment::top_left, bottom_right}) {
      options.diagonal_alignment = alignment;
      const bool is_plain = !options.causal && !options.window_left;
      for (const SdpaOptions& each : {options, g.with_lengths(options)}) {
        CAPTURE(each.causal, each.window_left.value_or(-1), alignment, static_cast<bool>(each.seq_len_q));
        if (alignment == bottom_right && each.window_left) {
          CHECK_THAT(g.forward(each, true), declined("behind every query's window"));
          CHECK_THAT(g.backward(each), declined("behind every query's window"));
          continue;
        }
        CHECK_THAT(g.forward(each, true), is_plain ? plain : composite);
        CHECK_THAT(g.backward(each), gradients);
      }
    }
  }
}

TEST_CASE("cuDNN takes what changes the scores", "[cudnn]") {
  AttentionFixture g({2, 8, 200, 64}, {2, 2, 250, 64}, bf16);
  const SdpaOptions both_ways[] = {{.bias = g.input({2, 8, 200, 250})},
                                   {.causal = true, .bias = g.input({200, 250})},
                                   {.mask = g.input({2, 1, 1, 250}, {.data_type = boolean})},
                                   g.with_lengths({.bias = g.input({8, 200, 250})}),
                                   {.causal = true, .alibi_slopes = g.input({8})},
                                   {.attn_scale = g.input({1}), .causal = true, .sinks = g.input({8})}};
  for (const SdpaOptions& options : both_ways) {
    CAPTURE(&options - both_ways);
    CHECK_THAT(g.forward(options), composite);
    CHECK_THAT(g.backward(options), gradients);
  }
  CHECK_THAT(g.forward({.soft_cap = 30}), composite);
  CHECK_THAT(g.forward(g.with_lengths({.causal = true, .window_left = 31, .soft_cap = 30})), composite);
  CHECK_THAT(g.backward({.soft_cap = 30}), declined("soft cap"));
}

TEST_CASE("cuDNN takes dropout both ways or neither", "[cudnn]") {
  for (const Dims& keys : {Dims{2, 8, 128, 64}, Dims{1, 2, 256, 128}, Dims{2, 8, 192, 64}, Dims{2, 8, 128, 32}}) {
    for (const std::int64_t queries : {64, 320}) {
      AttentionFixture g({keys[0], 8, queries, keys[3]}, keys);
      for (const bool causal : {false, true}) {
        CAPTURE(keys, queries, causal);
        const SdpaOptions options = g.with_dropout({.causal = causal});
        const bool is_taken = keys[2] % 128 == 0 && keys[3] >= 64;
        CHECK_THAT(g.forward(options), ContainsSubstring(is_taken ? "runtime-compiled" : "another dropout mask"));
        CHECK_THAT(g.backward(options), ContainsSubstring(is_taken ? "runtime-compiled" : "another dropout mask"));
      }
    }
  }
}

TEST_CASE("cuDNN takes ragged batches", "[cudnn]") {
  for (const std::int64_t heads : {2, 8}) {
    AttentionFixture g({1, 8, 300, 128}, {1, heads, 500, 128});
    CHECK_THAT(g.forward(g.ragged(), true), plain);
    CHECK_THAT(g.backward(g.ragged()), gradients);
    const SdpaOptions causal = g.ragged({.causal = true, .diagonal_alignment = bottom_right, .max_seq_len_q = 100});
    CHECK_THAT(g.forward(causal, true), composite);
    CHECK_THAT(g.backward(causal), gradients);
  }
  AttentionFixture g({1, 8, 3, 64}, {1, 2, 900, 64});
  CHECK_THAT(g.forward(g.ragged({.max_seq_len_q = 1})), plain);
  CHECK_THAT(g.forward(g.ragged({.max_seq_len_q = 1}), true), declined("loses the statistics"));
  CHECK_THAT(g.forward(g.ragged({.bias = g.input({900})})), declined("no bias"));
  g.q = g.input({3, 8, 5, 64});
  CHECK_THAT(g.forward({.ragged_offsets_kv = g.integers({4})}), declined("only the queries or the keys"));
  AttentionFixture large({1, 64, 1 << 16, 128}, {1, 8, 1 << 16, 128});
  CHECK_THAT(large.backward(large.ragged()), declined("workspace"));
  CHECK_THAT(large.backward(large.ragged({.max_seq_len_q = 4096, .max_seq_len_kv = 4096})), gradients);
}

TEST_CASE("cuDNN takes many short windows, unless their options cost further steps", "[cudnn]") {
  AttentionFixture g({512, 4, 64, 32}, {512, 4, 64, 32});
  CHECK_THAT(g.forward({}), !declined("only generated kernels"));
  CHECK_THAT(g.forward({.bias = g.input({1, 4, 64, 64})}), declined("only generated kernels"));
}

TEST_CASE("cuDNN takes a paged cache", "[cudnn]") {
  for (const std::int64_t page : {16, 256}) {
    AttentionFixture g({8, 32, 1, 128}, {2048, 8, page, 128});
    SdpaOptions options = {.causal = true,
                           .diagonal_alignment = bottom_right,
                           .seq_len_kv = g.integers({8}),
                           .page_table = g.integers({8, 4096 / page})};
    CHECK_THAT(g.forward(options), plain);
    g.q = g.input({8, 32, 64, 128});
    CHECK_THAT(g.forward(options), declined("only generated kernels"));
    options.causal = false;
    CHECK_THAT(g.forward(options), plain);
    options.soft_cap = 30;
    CHECK_THAT(g.forward(options), composite && ContainsSubstring("engine 1 "));  // which stops at a sequence's end
    g.q = g.input({1, 32, 500, 128});
    options.ragged_offsets_q = g.integers({9});
    CHECK_THAT(g.forward(options), declined("only generated kernels"));
  }
  AttentionFixture g({2, 8, 1, 64}, {10, 2, 24, 64});
  CHECK_THAT(g.forward({.page_table = g.integers({2, 4})}), declined("power of two"));
}

TEST_CASE("cuDNN reads a cache only on sm_90", "[cudnn]") {
  for (const int architecture : {80, 90, 100}) {
    const detail::cudnn::CudnnEngine engine(h100_description(), {},
                                            {architecture, cublasLtGetVersion(), cudnnGetVersion()});
    for (const bool is_paged : {false, true}) {
      AttentionFixture g({2, 8, 1, 64});
      const Tensor table = is_paged ? g.integers({2, 4}) : Tensor{};
      g.sdpa(g.q, g.k, g.v, {.seq_len_kv = g.integers({2}), .page_table = table}).o.set_output();
      CHECK_THAT(verdict(attention_offer(g, engine)), StartsWith(architecture == 90 ? plain_attention() : "declined"));
    }
  }
}

TEST_CASE("cuDNN's backward pass takes two head sizes, any gradients, and the bias gradient", "[cudnn]") {
  for (const Dims& heads : {Dims{128, 128}, Dims{192, 128}, Dims{256, 256}, Dims{24, 72}, Dims{256, 128}}) {
    CAPTURE(heads);
    AttentionFixture g({2, 4, 100, heads[0]}, {2, 4, 100, heads[0]});
    g.v = g.input({2, 4, 100, heads[1]});
    CHECK_THAT(g.forward({.causal = true}), composite);
    CHECK_THAT(g.backward({.causal = true}), StartsWith(heads == Dims{256, 128} ? "declined" : "attention backward"));
  }

  AttentionFixture g({2, 4, 128, 64}, {2, 4, 128, 64});
  const SdpaBackwardResult interleaved = g.gradients({});
  for (const Tensor& gradient : {interleaved.dq, interleaved.dk, interleaved.dv}) {
    gradient.set_output().set_stride({128 * 768, 64, 768, 1});
  }
  CHECK_THAT(g.take_verdict(), gradients);
  g.gradients({}).dk.set_output();
  CHECK_THAT(g.take_verdict(), gradients);

  const Tensor bias = g.input({2, 4, 128, 128});
  CHECK_THAT(g.backward({.bias = bias, .name = "full"}, true), gradients);
  CHECK_THAT(g.backward({.causal = true, .bias = bias, .name = "causal"}, true), declined("unwritten"));
  CHECK_THAT(g.backward({.bias = g.input({128, 128}), .name = "shared"}, true), declined("every score"));
}

TEST_CASE("Options that cuDNN refuses or gets wrong are declined", "[cudnn]") {
  AttentionFixture g;
  CHECK_THAT(g.forward({.bias = g.input({200, 256}, {.data_type = f32})}), declined("the bias is f32"));
  CHECK_THAT(g.forward({.bias = g.input({200, 1})}), declined("every key"));
  CHECK_THAT(g.forward({.alibi_slopes = g.input({8})}), declined("ALiBi"));
  CHECK_THAT(g.forward({.causal = true, .diagonal_alignment = bottom_right, .bias = g.input({256})}),
             declined("takes no bias"));
  CHECK_THAT(AttentionFixture({2, 2, 99, 64}, {2, 2, 50, 64}).forward({.window_left = 3}),
             declined("more queries than keys"));
  CHECK_THAT(AttentionFixture({1, 1, 2, 8}, {1, 1, 1 << 24, 8}).forward({.window_left = 0}), declined("too long"));
  CHECK_THAT(AttentionFixture({2, 2, 1, 64}).backward(), declined("single query"));

  AttentionFixture half_tile({2, 2, 192, 64}, {2, 2, 192, 64});
  CHECK_THAT(half_tile.backward(), declined("half a tile"));
  CHECK_THAT(half_tile.backward({.causal = true}), gradients);
  CHECK_THAT(half_tile.backward(half_tile.with_lengths()), gradients);
}

}  // namespace
}  // namespace weft::test
