#include <limits>

#include "support/cases.hpp"
#include "support/corpus.hpp"

namespace weft::test {
namespace {

using detail::text;

/// Attention with all of its results as outputs.
void attend(TestGraph& g, const Dims& queries, const Dims& keys, const SdpaOptions& options = {},
            const TensorOptions& storage = {}) {
  const Tensor q = g.input(queries, {}, {-3, 3});
  const Tensor k = g.input(keys, storage);
  const auto [o, stats] = g.sdpa(q, k, g.input(keys, storage), options);
  set_outputs({o, stats});
}

/// Attention from plain ops, with `weigh` in the place of its softmax.
void attend_by_parts(TestGraph& g, const Dims& queries, const Dims& keys, const std::function<Tensor(Tensor)>& weigh) {
  const Tensor q = g.input(queries);
  const Tensor scores = g.matmul(q, g.transpose(g.input(keys), {0, 1, 3, 2}));
  const Tensor probabilities = weigh(scores);
  g.matmul(probabilities, g.input(keys)).set_output();
}

/// Graphs for which cuDNN has no engine.
void add_refusals(Corpus& corpus) {
  corpus.add("nchw_sigmoid", {f16}, [](TestGraph& g) { g.sigmoid(g.input({2, 35, 48, 24})).set_output(); });
  corpus.add("nchw_conv_relu", {f32}, [](TestGraph& g) {
    const Tensor x = g.input({4, 3, 224, 224});
    g.relu(g.conv_fprop(x, weights(g, {32, 3, 5, 5}))).set_output();
  });
  corpus.add("two_convs", {f16, f64}, [](TestGraph& g) {
    Tensor x = g.input({2, 16, 9, 9}, nhwc);
    for (int layer = 0; layer < 2; ++layer) x = g.conv_fprop(x, weights(g, {16, 16, 3, 3}, nhwc));
    x.set_output();
  });
  corpus.add("rank_1_relu", {f16}, [](TestGraph& g) { g.relu(g.input({1000})).set_output(); });
  corpus.add("rank_2_matmul", {f16}, [](TestGraph& g) {
    const Tensor a = g.input({1024, 768});
    g.matmul(a, g.input({768, 3072})).set_output();
  });
  corpus.add("head_size_20", {f16}, [](TestGraph& g) { attend(g, {2, 3, 16, 20}, {2, 3, 16, 20}); });
}

void add_strides(Corpus& corpus) {
  corpus.add("broadcast_both_ways", {f32}, [](TestGraph& g) {
    const Tensor a = g.input({1, 2, 2}, {}, {.values = {1, 2, 3, 4}});
    const Tensor b = g.input({1, 2, 1}, {}, {.values = {10, 20}});
    set_outputs({g.add(a, b), g.add(b, a)});
  });
  for (const std::int64_t stride : {0, 1, 7, 128, 1'000'003}) {
    corpus.add(text("size_1_dim_with_stride_", stride), {f16}, [=](TestGraph& g) {
      const Tensor x = g.input({2, 8, 1, 16}, {.stride = {128, 1, stride, 8}});
      g.conv_fprop(x, weights(g, {8, 8, 1, 3}, nhwc)).set_output().set_stride({112, 1, stride, 8});
    });
  }
  corpus.add("keys_off_a_16_byte_boundary", {f16}, [](TestGraph& g) {
    attend(g, {1, 2, 16, 64}, {1, 2, 16, 64}, {}, {.stride = {4096, 2048, 68, 1}});
    attend(g, {1, 2, 16, 64}, {1, 2, 16, 64}, {}, {.alignment = 8});
  });
  // Steps that are tuned or built once for all their equals must not take these for equal.
  corpus.add("nearly_equal_steps", {f16}, [](TestGraph& g) {
    const Dims dims = {1, 2, 16, 32};
    for (const double scale : {0.25, 0.5}) attend(g, dims, dims, {.attn_scale = scale});
    for (const TensorOptions& storage : {TensorOptions{}, {.stride = {40, 1}}, {bf16}, {.alignment = 2}}) {
      const Tensor a = g.input({32, 32}, storage);
      for (const double scale : {2.0, 3.0}) g.mul(g.matmul(a, a), scale).set_output();
    }
  });
}

void add_masks(Corpus& corpus) {
  const Dims dims = {2, 4, 32, 16};
  const auto add_mask = [&](const char* name, const Dims& mask, const TensorOptions& storage, const Hint& hint) {
    corpus.add(name, {f16}, [=](TestGraph& g) {
      attend_by_parts(g, dims, dims,
                      [&](const Tensor& scores) { return g.softmax(g.add(scores, g.input(mask, storage, hint))); });
    });
  };
  add_mask("f32_mask", {2, 4, 32, 32}, {f32}, {});
  add_mask("mask_of_minus_infinity", {32, 32}, {}, {.values = {0, -infinity, 0, 0, -infinity}});
  add_mask("mask_of_lowest_value", {32, 32}, {f32}, {.values = {0, std::numeric_limits<float>::lowest(), 0}});
  add_mask("key_mask", {2, 1, 1, 32}, {}, {.values = {0, 0, -infinity}});
  add_mask("transposed_mask", {32, 32}, {.stride = {1, 32}}, {});
  corpus.add("boolean_mask_with_a_false_row", {f16}, [=](TestGraph& g) {
    std::vector<double> keeps(32 * 32);
    for (std::size_t index = 32; index < keeps.size(); ++index) keeps[index] = index % 3 != 0 ? 1 : 0;
    const Tensor mask = g.input({32, 32}, {boolean}, {.values = keeps});
    attend_by_parts(g, dims, dims, [&](const Tensor& scores) {
      const Tensor probabilities = g.softmax(g.pointwise(PointwiseMode::binary_select, scores, -infinity, mask));
      return g.pointwise(PointwiseMode::binary_select, probabilities, 0, mask);
    });
  });
  corpus.add("key_mask_with_batch_65536", {f16}, [](TestGraph& g) {
    attend_by_parts(g, {65536, 1, 1, 8}, {65536, 1, 2, 8}, [&](const Tensor& scores) {
      return g.softmax(g.add(scores, g.input({65536, 1, 1, 2}, {}, {.values = {0, -infinity, 0}})));
    });
  });
}

/// All readers of a tensor see one value. The results are bools, which are compared exactly.
void add_single_values(Corpus& corpus) {
  const auto equal = [](TestGraph& g, const Operand& a, const Operand& b) {
    return g.pointwise(PointwiseMode::cmp_eq, a, b).set_output();
  };
  for (const std::int64_t columns : {33, 20'000}) {
    corpus.add(text("one_value_at_the_maximum_", columns), {f32, f64}, [=](TestGraph& g) {
      const Tensor y = g.mul(g.input({4, columns}), 0.3);
      equal(g, g.sub(y, g.reduce(ReductionMode::max, y, {.axes = {1}})), 0);
    });
  }
  corpus.add("one_value_in_an_epilogue", {f16}, [=](TestGraph& g) {
    const Tensor a = g.input({128, 64}, {}, positive);
    const Tensor y = g.mul(g.matmul(a, g.input({64, 128}, {}, positive)), 0.3);
    // The rounding keeps the comparison out of a library's epilogue, and shows an error of one bit of y.
    equal(g, g.mul(g.sub(y, g.relu(y)), 1e6).set_data_type(f16), 0);
  });
  corpus.add("one_value_stored_and_read", {f16}, [=](TestGraph& g) {
    const Tensor y = g.add(g.input({64}, {}, {.values = {1, 2}}), 0x1p-13).set_output();
    equal(g, y, 1);
  });
  corpus.add("one_value_in_a_score_function", {f16, f32}, [](TestGraph& g) {
    const auto nothing_left = [](ScoreGraph& s) {
      const Tensor y = s.mul(s.score, 0.3);
      const Tensor is_zero = s.pointwise(PointwiseMode::cmp_eq, s.sub(y, s.max(y, -100)), 0);
      return s.pointwise(PointwiseMode::binary_select, s.score, -infinity, is_zero);
    };
    attend(g, {1, 1, 8, 16}, {1, 1, 24, 16}, {.score_mod = nothing_left});
  });
}

void add_hard_attention(Corpus& corpus) {
  corpus.add("attention_without_tf32", {f32}, [](TestGraph& g) { attend(g, {1, 8, 512, 64}, {1, 8, 512, 64}); });
  corpus.add("no_keys", {f16, f32}, [](TestGraph& g) { attend(g, {2, 2, 4, 16}, {2, 2, 0, 16}); });
  // The rows past the length are stride gaps, and so hold NaN.
  corpus.add("nan_past_the_length", {f16}, [](TestGraph& g) {
    attend(g, {2, 2, 5, 64}, {2, 2, 37, 64}, {}, {.stride = {2 * 64 * 64, 64 * 64, 64, 1}});
  });
  corpus.add("very_negative_scores", {f16, f32}, [](TestGraph& g) {
    const Tensor q = g.input({1, 2, 1, 64}, {}, {.values = {8}});
    const Tensor k = g.input({1, 2, 100, 64}, {}, {-6, -5});
    const auto [o, stats] = g.sdpa(q, k, g.input(k.dims()));
    set_outputs({o, stats});
  });
  for (const double scale : {0.0, -0.3}) {
    corpus.add(text("attention_scale_", scale), {f16}, [=](TestGraph& g) {
      for (const bool causal : {false, true}) attend(g, {1, 2, 20, 32}, {1, 2, 20, 32}, {scale, causal});
    });
  }
  corpus.add("attention_scale_tensors_of_0_and_less", {f16}, [](TestGraph& g) {
    for (const double scale : {0.0, -0.3}) {
      attend(g, {1, 2, 20, 32}, {1, 2, 20, 32}, {g.input({}, {f32}, {.values = {scale}}), true});
    }
  });
  corpus.add("grouped_decode_statistics", {f16, bf16}, [](TestGraph& g) { attend(g, {1, 8, 1, 64}, {1, 2, 300, 64}); });
  corpus.add("attention_with_batch_65536", {f16}, [](TestGraph& g) { attend(g, {65536, 1, 1, 8}, {65536, 1, 2, 8}); });
}

}  // namespace

std::vector<Case> hard_cases() {
  Corpus corpus;
  add_refusals(corpus);
  add_strides(corpus);
  add_masks(corpus);
  add_single_values(corpus);
  add_hard_attention(corpus);
  return corpus.take();
}

}  // namespace weft::test
