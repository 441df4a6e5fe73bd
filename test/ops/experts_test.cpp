// The rules of the ops for experts and block scales, and the steps that the planner makes of them.
// test/python/test_experts.py checks what the reference computes for them.
#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <string>
#include <vector>

#include "core/check_error.hpp"
#include "support/corpus.hpp"
#include "support/host_plan.hpp"
#include "support/memory.hpp"

namespace weft::test {
namespace {

TEST_CASE("the ops for experts refuse bad operands, and leave the graph as it was") {
  TestGraph g({f16});
  const Tensor x = g.input({6, 8});
  const Tensor scores = g.input({6, 3});
  const Tensor up = g.input({3, 10, 8});
  const Tensor down = g.input({3, 8, 5});
  const Tensor counts = g.input({3}, {i32});
  const Tensor choices = g.input({6, 2}, {i32});
  g.relu(x, {.name = "taken"});
  const std::string before = to_string(g);
  CHECK_INVALID_GRAPH("inner sizes differ", g.grouped_matmul(x, up, counts));
  CHECK_INVALID_GRAPH("the counts must be i32 or i64", g.grouped_matmul(x, down, scores));
  CHECK_INVALID_GRAPH("for each of the 3 counts", g.grouped_matmul(x, std::vector{x, x}, counts));
  CHECK_INVALID_GRAPH("the loss must be [rows, out]", g.grouped_matmul_wgrad(x, up, counts));
  CHECK_INVALID_GRAPH("the choices must be", g.sort_by_expert(scores, 3));
  CHECK_INVALID_GRAPH("experts, not 0", g.sort_by_expert(choices, 0));
  CHECK_INVALID_GRAPH("the shares must have the shape", g.combine_experts(x, choices, scores));
  CHECK_INVALID_GRAPH("top_k must be 1 to 3", g.mixture_of_experts(x, scores, up, down, {.top_k = 4}));
  CHECK_INVALID_GRAPH("x2 must be", g.mixture_of_experts(x, scores, up, down, {2, ExpertActivation::squared_relu}));
  CHECK_INVALID_GRAPH("another op has this name", g.mixture_of_experts(x, scores, up, down, {.name = "taken"}));
  CHECK_INVALID_GRAPH("dy must be", g.mixture_of_experts_backward(scores, x, scores, up, down, {}));
  CHECK_INVALID_GRAPH("must be even", g.swiglu(scores));
  CHECK_INVALID_GRAPH("dy must be", g.glu_backward(x, x));
  CHECK_INVALID_GRAPH("a power of two", g.hadamard(x, 3));
  CHECK_INVALID_GRAPH("a multiple of 16", g.hadamard(x, 16));
  CHECK_INVALID_GRAPH("the counts must be", g.grouped_amax(x, choices));
  CHECK(to_string(g) == before);
}

TEST_CASE("a subgraph is checked at all sizes, and one that is refused halfway leaves nothing behind") {
  const auto describe = [](bool with_mistakes) {
    Graph g;
    const Dim n = g.range("n", 1, 64);
    const Tensor x = g.tensor("x", {n, 8});
    const Tensor wide = g.tensor("wide", {16, n});
    const Tensor scores = g.tensor("scores", {g.range("m", 1, 64), 3});
    const Tensor up = g.tensor("up", {3, 10, 8});
    const Tensor down = g.tensor("down", {3, 8, 5});
    const Tensor q = g.tensor("q", {1, 2, 64, 8});
    const Tensor k = g.tensor("k", {1, 1, 3, 8});
    const Tensor keys = g.tensor("keys", {1, 1, 64, 8});
    const Tensor selection = g.tensor("selection", {1, 1, 64, 1}, {boolean});
    const Tensor gates = g.tensor("gates", {1, 2, 64, 3});
    const Tensor bounds = g.tensor("bounds", {n, 1}, {i32});
    if (with_mistakes) {
      constexpr int huge = (1 << 30) - 1;
      CHECK_INVALID_GRAPH("cannot be ranged", g.hadamard(wide, 16));
      CHECK_INVALID_GRAPH("even at all sizes", g.swiglu(wide));
      CHECK_INVALID_GRAPH("scores [tokens, experts]", g.mixture_of_experts(x, scores, up, down, {}));
      CHECK_INVALID_GRAPH("dy must be", g.glu_backward(scores, x));
      CHECK_INVALID_GRAPH("one element", g.select_key_blocks(q, k, 64, {.attn_scale = k}));
      for (const char* words : {"sdpa", "(within native_sparse_attention)"}) {
        CHECK_INVALID_GRAPH(words, g.native_sparse_attention(q, k, k, keys, keys, keys, keys, selection, gates,
                                                             {.attn_scale = k, .name = "y"}));
      }
      CHECK_INVALID_GRAPH("(within hstu_attention)", g.hstu_attention(q, k, keys));
      CHECK_INVALID_GRAPH("(within hstu_attention_backward)", g.hstu_attention_backward(q, k, k, k));
      CHECK_THROWS_WITH(g.sdpa(q, k, keys), !Catch::Matchers::ContainsSubstring("within"));
      CHECK_INVALID_GRAPH("is too large", g.interval_block_mask(bounds, bounds, huge, {huge, 1}));
    }
    gates.set_data_type(f16);  // which only a tensor that nothing reads allows
    for (int i = 0; i < 20; ++i) g.relu(q).set_output();
    g.relu(q, {.name = "y"}).set_output();
    return to_string(g);
  };
  CHECK(describe(true) == describe(false));
}

TEST_CASE("a tensor that a score function declares outlives a refused hstu_attention") {
  Graph g;
  const Tensor q = g.tensor("q", {1, 2, 4, 8});
  const Tensor narrow = g.tensor("narrow", {1, 2, 4, 7});
  const auto biased = [&](ScoreGraph& s) { return s.add(s.score, s.load(g.tensor("table", {4}), {s.key})); };
  CHECK_INVALID_GRAPH("(within hstu_attention)", g.hstu_attention(q, narrow, q, {.score_mod = biased}));
  CHECK(g.inputs().back().name() == "table");
}

TEST_CASE("the results of a layer of experts have the type of its operands") {
  for (const bool normalize : {false, true}) {
    Graph g;
    const Tensor x = g.tensor("x", {6, 8}, {f16});
    const Tensor scores = g.tensor("scores", {6, 3}, {f16});
    const Tensor up = g.tensor("up", {3, 10, 8}, {f16});
    const Tensor down = g.tensor("down", {3, 8, 5}, {f16});
    const MixtureOfExpertsOptions options = {.top_k = 2, .normalize = normalize};
    const auto [dx, dscores, dup, ddown] = g.mixture_of_experts_backward(x, x, scores, up, down, options);
    for (const Tensor& result : {g.mixture_of_experts(x, scores, up, down, options), dx, dscores, dup, ddown}) {
      CHECK(result.data_type() == f16);
    }
  }
}

TEST_CASE("block scales have the types and dims of their format") {
  using enum BlockFormat;
  TestGraph g({bf16});
  const Tensor x = g.input({3, 256});
  const auto form = [&](BlockFormat format) {
    const auto [data, scales] = g.block_quantize(x, format);
    return detail::text(data.data_type(), ' ', label(data.dims()), ", ", scales.data_type(), ' ', label(scales.dims()));
  };
  CHECK(form(mxfp8) == "f8_e4m3 3x256, i8 3x8");
  CHECK(form(nvfp4) == "i8 3x128, f8_e4m3 3x16");
  CHECK(form(mxfp4) == "i8 3x128, i8 3x8");
  CHECK(form(int4) == "i8 3x128, bf16 3x2");

  const Tensor bytes = g.input({3, 48}, {i8});
  CHECK_INVALID_GRAPH("no such format", g.block_quantize(x, static_cast<BlockFormat>(4)));
  CHECK_INVALID_GRAPH("must have a float type", g.block_quantize(bytes, nvfp4));
  CHECK_INVALID_GRAPH("a multiple of 128", g.block_quantize(g.input({96}), int4));
  CHECK_INVALID_GRAPH("a multiple of 32", g.block_quantize(g.input({}), mxfp8));
  CHECK_INVALID_GRAPH("32, 64, 128 or 256", g.block_quantize(x, int4, {.block_size = 0}));
  CHECK_INVALID_GRAPH("nvfp4 has blocks of 16", g.block_quantize(x, nvfp4, {.block_size = 32}));
  CHECK_INVALID_GRAPH("has scales of type i8", g.block_quantize(x, mxfp8, {.scale_data_type = f32}));
  CHECK_INVALID_GRAPH("the data of mxfp8 must be f8_e4m3", g.block_dequantize(bytes, bytes, mxfp8));
  CHECK_INVALID_GRAPH("the scales of nvfp4 must be f8_e4m3", g.block_dequantize(bytes, g.input({3, 6}), nvfp4));
  CHECK_INVALID_GRAPH("one rank", g.block_dequantize(bytes, g.input({3}), int4));
  const Tensor offsets = g.input({3, 3}, {i8});
  CHECK_INVALID_GRAPH("mxfp4 has no zero points", g.block_dequantize(bytes, offsets, mxfp4, {offsets}));
  for (const Tensor& wrong : {g.input({3, 3}), g.input({3, 1}, {i8})}) {
    CHECK_INVALID_GRAPH("the zero points must be i8", g.block_dequantize(bytes, g.input({3, 3}), int4, {wrong}));
  }
  for (const Dims& dims : {Dims{3, 2}, {2, 3}, {3, 0}, {3, 200}}) {
    CHECK_INVALID_GRAPH("need a scale for each block", g.block_dequantize(bytes, g.input(dims), int4));
  }
}

TEST_CASE("a block-scaled weight is read as it is packed, and stays packed if it is constant") {
  const ReferenceEngine engine;
  for (const int rows : {8, 500}) {
    TestGraph g({f16});
    g.linear(g.input({rows, 256}), packed_weights(g, {64, 256}, BlockFormat::int4, true)).set_output();
    const detail::Program program = planned_program(g, {&engine}, Memory(g, 0).constants());
    CHECK(program.steps.front().summary.starts_with("packed_matmul"));
    CHECK(program.steps.size() == 1);
    CHECK(program.memory.constants < 64 * 256);
  }
}

}  // namespace
}  // namespace weft::test
