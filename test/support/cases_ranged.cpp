#include "support/corpus.hpp"
#include "support/ranged.hpp"
#include "support/sampling.hpp"

namespace weft::test {
namespace {

std::vector<Sizes> sizes_of(const std::string& range, const Dims& sizes) {
  std::vector<Sizes> all;
  for (const std::int64_t size : sizes) all.push_back({{range, size}});
  return all;
}

Tensor project(TestGraph& g, const Tensor& x, std::int64_t width) {
  return g.linear(x, weights(g, {width, x.dim(-1)}, {}, true));
}

Tensor normalize(TestGraph& g, const Tensor& x) {
  return g.rmsnorm(x, g.input({x.dim(-1)}, {}, {.low = 0.5, .high = 1.5, .is_constant = true})).y;
}

/// With a cache, it attends to all that the cache then holds. Only the last token's row is kept.
void ranged_decoder(TestGraph& g, bool has_cache) {
  constexpr std::int64_t head = 64;
  const Dim tokens = g.range("tokens", 1, 200);
  const Tensor ids = g.input({tokens}, {i32}, {.low = 0, .high = 49});
  const Tensor start = g.input({1}, {i32}, {.values = {21}});
  const Tensor positions = g.add(g.pointwise(PointwiseMode::gen_index, ids), start);
  const Tensor cos = g.gather(g.input({256, head / 2}, {f32}, {.is_constant = true}), positions);
  const Tensor sin = g.gather(g.input({256, head / 2}, {f32}, {.is_constant = true}), positions);
  Tensor x = g.gather(g.input({50, 64}, {}, {.is_constant = true}), ids);
  const Tensor h = normalize(g, x);
  const auto heads = [&](std::int64_t count) {
    return g.transpose(g.reshape(project(g, h, count * head), {1, tokens, count, head}), {0, 2, 1, 3});
  };
  const Tensor q = g.rotary_embedding(heads(2), cos, sin);
  Tensor k = g.rotary_embedding(heads(1), cos, sin);
  Tensor v = heads(1);
  SdpaOptions options{.causal = true};
  if (has_cache) {
    k = g.cache_write(g.input({1, 1, 256, head}), k, start);
    v = g.cache_write(g.input({1, 1, 256, head}), v, start);
    options.diagonal_alignment = DiagonalAlignment::bottom_right;
    options.seq_len_kv = g.add(g.slice(positions, 0, -1, tokens), 1);
  }
  const Tensor o = g.reshape(g.transpose(g.sdpa(q, k, v, options).o, {0, 2, 1, 3}), {tokens, 2 * head});
  x = g.add(x, project(g, o, 64));
  const Tensor normed = normalize(g, x);
  const Tensor gate = g.silu(project(g, normed, 96));
  x = g.add(x, project(g, g.mul(gate, project(g, normed, 96)), 64)).set_output();
  project(g, g.slice(x, 0, -1, tokens), 24).set_output();
}

/// As an exporter writes it, with the attention in plain ops.
void ranged_encoder(TestGraph& g) {
  const Dim batch = g.range("batch", 1, 4);
  const Dim length = g.range("length", 1, 80);
  const Tensor table = g.input({80, 64}, {}, {.is_constant = true});
  const Tensor x = g.layernorm(g.add(g.input({batch, length, 64}), g.slice(table, 0, 0, length)), {}, {}).y;
  const auto heads = [&](const Axes& order) {
    return g.transpose(g.reshape(project(g, x, 64), {batch, length, 2, 32}), order);
  };
  const Tensor q = heads({0, 2, 1, 3});
  const Tensor scores = g.mul(g.matmul(q, heads({0, 2, 3, 1})), 0.125);
  const Tensor weighed = g.softmax(g.add(scores, g.input({batch, 1, 1, length})));
  const Tensor o = g.transpose(g.matmul(weighed, heads({0, 2, 1, 3})), {0, 2, 1, 3});
  const Tensor y = g.gelu(project(g, g.reshape(o, {batch, length, 64}), 72)).set_output();
  g.reduce(ReductionMode::mean, y, {.axes = {1}}).set_output();
}

void ranged_convolutions(TestGraph& g) {
  const Tensor image = g.input({g.range("batch", 1, 3), 3, g.range("height", 4, 24), g.range("width", 4, 20)});
  const Tensor stem = g.relu(g.conv_fprop(image, weights(g, {16, 3, 3, 3}, {}, true), {.padding = {1}, .stride = {2}}));
  const Tensor main = g.conv_fprop(stem, weights(g, {24, 16, 3, 3}, {}, true), {.padding = {1}, .stride = {2}});
  const Tensor sum = g.add(main, g.conv_fprop(stem, weights(g, {24, 16, 1, 1}, {}, true), {.stride = {2}}));
  const Tensor last = g.conv_fprop(sum, weights(g, {16, 24, 1, 1}, {}, true)).set_output();
  project(g, g.flatten(g.global_avg_pool(last)), 10).set_output();
}

/// With channels enough for TMA to gather the windows.
void ranged_im2col(TestGraph& g, bool has_fixed_sides) {
  const Tensor image =
      has_fixed_sides ? g.input({g.range("tokens", 1, 200), 64, 3, 2}, nhwc)
                      : g.input({g.range("batch", 1, 3), 64, g.range("height", 4, 24), g.range("width", 4, 20)}, nhwc);
  g.relu(g.conv_fprop(image, weights(g, {16, 64, 3, 2}, {}, true), {.padding = {1}, .stride = {2}})).set_output();
}

/// The keys so far may be none.
void ranged_past(TestGraph& g) {
  const Dim past = g.range("past", 0, 150);
  const Dim tokens = g.range("tokens", 1, 40);
  const auto present = [&] {
    const Tensor old = g.input({2, 2, past, 32});
    return g.concat({old, g.input({2, 2, tokens, 32})}, 2).set_output();
  };
  const Tensor k = present();
  const Tensor v = present();
  g.sdpa(g.input({2, 4, tokens, 32}), k, v, {.causal = true, .diagonal_alignment = DiagonalAlignment::bottom_right})
      .o.set_output();
}

/// The sequences of a batch, end to end. With few tokens the last ones are empty.
void ranged_ragged(TestGraph& g) {
  const Tensor x = g.input({1, 2, g.range("tokens", 1, 200), 64});
  const Tensor offsets = g.input({4}, {i32}, {.values = {0, 5, 100, 200}});
  g.sdpa(x, x, x, {.causal = true, .ragged_offsets_q = offsets, .ragged_offsets_kv = offsets}).o.set_output();
  const Tensor pool = g.input({9, 1, 16, 64});
  const SdpaOptions paged = {.causal = true,
                             .diagonal_alignment = DiagonalAlignment::bottom_right,
                             .seq_len_kv = g.input({3}, {i32}, {.values = {20, 97, 112}}),
                             .ragged_offsets_q = offsets,
                             .page_table = g.input({3, 7}, {i32}, {.low = 0, .high = 8})};
  g.sdpa(x, pool, pool, paged).o.set_output();
}

void ranged_inner_sizes(TestGraph& g) {
  const Dim n = g.range("n", 1, 30);
  const Tensor a = g.input({72, 8 * n});
  const Tensor wide = g.matmul(g.input({40, 72}), a).set_output();
  g.matmul(wide, g.transpose(a, {1, 0})).set_output();
  const Tensor odd = g.input({3, n, 16});
  g.softmax(g.matmul(odd, g.transpose(odd, {0, 2, 1}))).set_output();
}

void ranged_moves(TestGraph& g) {
  const Dim rows = g.range("rows", 0, 70);
  const Dim columns = g.range("columns", 0, 9000);
  const Tensor x = g.input({rows, 40});
  g.relu(g.transpose(x, {1, 0})).set_output().set_stride({rows, 1});
  g.pad(x, {rows, 1}, {2, 0}).set_output();
  g.concat({x, g.exp(g.slice(x, 0, rows / 2, rows))}, 0).set_output();
  g.reduce(ReductionMode::sum, x, {.axes = {0}}).set_output();
  g.matmul(g.transpose(x, {1, 0}), x).set_output();
  g.softmax(g.input({2, columns})).set_output();
  g.exp(g.input({rows, rows}, {.stride = {72, 1}})).set_output();
}

void ranged_windows(TestGraph& g) {
  const Dim height = g.range("height", 4, 24);
  const Dim width = g.range("width", 4, 20);
  const Tensor image = g.input({g.range("batch", 1, 3), 12, height, width}, nhwc);
  const PoolingOptions overlapping = {.window = {3}, .stride = {2}, .padding = {1}};
  const Tensor pooled = g.max_pool(image, overlapping).set_output();
  g.max_pool_backward(pooled, image, overlapping).set_output();
  g.avg_pool_backward(pooled, image, overlapping).set_output();
  g.conv_fprop(image, weights(g, {12, 1, 3, 3}, nhwc), {.padding = {1}}).set_output();
  g.resize(image, {2 * height, 2 * width}, {.mode = ResizeMode::linear}).set_output();
  g.resize(pooled, {height, width}, {.coordinates = ResizeCoordinates::half_pixel}).set_output();
  g.resize(pooled, {7, width}, {ResizeMode::linear, ResizeCoordinates::align_corners}).set_output();
  g.avg_pool(g.input({2, width, 6}, nhwc), {.window = {2}}).set_output();
}

void ranged_experts(TestGraph& g) {
  const Dim tokens = g.range("tokens", 1, 200);
  const Tensor up = g.input({5, 48, 40}, {}, weights_for(40, true));
  const Tensor down = g.input({5, 40, 24}, {}, weights_for(24, true));
  const Tensor x = g.input({tokens, 40});
  g.mixture_of_experts(x, g.input({tokens, 5}), up, down, {.top_k = 2}).set_output();
  g.argmax(x).set_output();
}

void ranged_packed(TestGraph& g) {
  const Dim tokens = g.range("tokens", 1, 200);
  const Tensor x = g.input({tokens, 128}, {}, {-0.5, 0.5});
  const auto weight = [&](const Dims& dims) { return packed_weights(g, dims, BlockFormat::int4, true, 32, true); };
  const Tensor gate = g.silu(g.linear(x, weight({32, 128})));
  const Tensor y = g.mul(gate, g.linear(x, weight({32, 128}))).set_output();
  const Tensor up = packed_weights(g, {3, 64, 32}, BlockFormat::mxfp4, true);
  const Tensor down = weight({3, 24, 32});
  g.mixture_of_experts(y, g.input({tokens, 3}), up, down, {.top_k = 2}).set_output();
}

void ranged_rows(TestGraph& g) {
  const Dim rows = g.range("rows", 0, 3);
  const Dim n = g.range("n", 1, 150);
  const Tensor x = g.input({rows, 32 * n});
  const auto [values, indices] = g.top_k(x, 5);
  const auto [data, scales] = g.block_quantize(x, BlockFormat::mxfp8);
  set_outputs({values, indices, g.argmax(x), data, scales, g.block_dequantize(data, scales, BlockFormat::mxfp8)});
  const Tensor keys = g.input({n, 24});
  g.matmul(g.linear(g.input({2, 24}), keys).set_output(), keys).set_output();
}

void ranged_sampling(TestGraph& g) {
  const Dim tokens = g.range("tokens", 0, 200);
  const Tensor logits = hard_logits(g, {tokens, 300});
  const Tensor seeds = g.input({tokens}, {i64});
  g.sample(logits, seeds, 4, mixed_filters(g, {tokens})).set_output();
}

/// Rows this long take clusters while they are few.
void ranged_vocabulary(TestGraph& g) {
  const Tensor logits = g.input({g.range("rows", 0, 80), 250 * g.range("n", 1, 150)});
  g.sample(logits, 1, 2, {.top_p = 0.5}).set_output();
  g.sampling_probabilities(logits, {.top_k = 300}).set_output();
}

void ranged_recurrence(TestGraph& g) {
  const Tensor x = g.input({g.range("steps", 1, 9), g.range("batch", 1, 5), 8});
  const auto direction = [&] {
    return RecurrentWeights{weights(g, {48, 8}, {}, true), weights(g, {48, 12}, {}, true)};
  };
  const auto [y, hidden, cell] = g.lstm(x, {direction(), direction()}, {RecurrentDirection::bidirectional});
  set_outputs({y, hidden, cell});
}

}  // namespace

RangedCase block_starts(std::int64_t block) {
  const auto build = [block](TestGraph& g) {
    const Dim n = g.range("n", 1, 3 * block - 1);
    const Tensor table = g.input({3 * block});
    for (const Dim& start : {n / block * block, (n - 1) / block * block})
      g.exp(g.slice(table, 0, start, start + 4)).set_output();
  };
  return {{"block starts", build}, sizes_of("n", {block - 1, block, block + 1, 2 * block})};
}

std::vector<RangedCase> ranged_cases() {
  const std::vector<Sizes> token_counts = sizes_of("tokens", {1, 9, 130});
  const std::vector<Sizes> texts = {
      {{"batch", 1}, {"length", 1}}, {{"batch", 3}, {"length", 37}}, {{"batch", 1}, {"length", 80}}};
  const std::vector<Sizes> images = {{{"batch", 1}, {"height", 4}, {"width", 5}},
                                     {{"batch", 3}, {"height", 23}, {"width", 14}}};
  const std::vector<Sizes> steps = {{{"past", 0}, {"tokens", 33}}, {{"past", 141}, {"tokens", 1}}};
  const std::vector<Sizes> tables = {
      {{"rows", 0}, {"columns", 0}}, {{"rows", 1}, {"columns", 1}}, {{"rows", 67}, {"columns", 8999}}};
  const std::vector<Sizes> rows = {{{"rows", 0}, {"n", 9}}, {{"rows", 1}, {"n", 1}}, {{"rows", 2}, {"n", 149}}};
  const std::vector<Sizes> sequences = {{{"steps", 1}, {"batch", 5}}, {{"steps", 6}, {"batch", 2}}};
  return {{{"decoder", [](TestGraph& g) { ranged_decoder(g, false); }, {f16}}, token_counts, true},
          {{"decoder with a cache", [](TestGraph& g) { ranged_decoder(g, true); }, {bf16}}, token_counts, true},
          {{"encoder", ranged_encoder, {f16}}, texts},
          {{"encoder in f32", ranged_encoder, {f32}}, texts},
          {{"convolutions", ranged_convolutions, {f16}}, images},
          {{"convolutions in f32", ranged_convolutions, {f32}}, images},
          {{"im2col", [](TestGraph& g) { ranged_im2col(g, false); }, {f16}}, images},
          {{"im2col of each token", [](TestGraph& g) { ranged_im2col(g, true); }, {bf16}}, token_counts, true},
          {{"past keys", ranged_past, {f16}}, steps},
          {{"ragged", ranged_ragged, {f16}}, token_counts, true},
          {{"inner sizes", ranged_inner_sizes, {f16}}, sizes_of("n", {1, 13, 30})},
          {{"moves", ranged_moves, {f32}}, tables},
          {{"windows", ranged_windows, {f16}}, images},
          {{"experts", ranged_experts, {bf16}}, token_counts, true},
          {{"packed weights", ranged_packed, {f16}}, token_counts, true},
          {{"rows", ranged_rows, {f16}}, rows},
          {{"sampling", ranged_sampling, {bf16}}, sizes_of("tokens", {1, 0, 19}), true},
          {{"vocabulary", ranged_vocabulary, {f32}}, rows},
          {{"recurrence", ranged_recurrence, {f32}}, sequences}};
}

}  // namespace weft::test
