#include "support/eight_bits.hpp"

#include <cmath>
#include <cstdint>
#include <functional>
#include <utility>

#include "support/corpus.hpp"

namespace weft::test {

Tensor Quantized::operator()(TestGraph& g, const Shape& shape) const {
  const Hint codes = {.low = type == u8 ? 0.0 : -128.0, .high = type == u8 ? 255.0 : 127.0, .is_constant = is_constant};
  const Tensor data = g.input(shape, {type}, codes);
  std::vector<Dim> counts(shape.begin(), shape.end());
  for (std::size_t back = 1; back <= block.size(); ++back) {
    const std::int64_t size = block[block.size() - back];
    if (size > 1) counts[counts.size() - back] = detail::ceil_div(counts[counts.size() - back].size(), size);
  }
  if (block.empty()) counts.back() = 1;
  if (is_per_tensor) counts.clear();
  const Tensor scales =
      g.input(counts, {scale_type}, {.low = gain / 256, .high = gain / 32, .is_constant = is_constant});
  const Tensor zero_points = has_zero_points ? g.input(counts, {type}, codes) : Tensor();
  return g.dequantize(data, scales, {.block = block, .zero_point = zero_points});
}

Tensor Quantized::weights(TestGraph& g, const Dims& dims) const {
  Quantized faint = *this;
  faint.gain /= std::sqrt(dims.back());
  return faint(g, dims);
}

Tensor requantized(TestGraph& g, const Tensor& x, const Dims& block, DataType type) {
  const auto [data, scales] = g.dynamic_quantize(x, type, {.block = block});
  return g.dequantize(data, scales, {.block = block});
}

namespace {

/// How a layer's weights and activations are quantized.
struct Scheme {
  Quantized stored;
  Dims block = {};

  Tensor project(TestGraph& g, const Tensor& x, std::int64_t width) const {
    return g.linear(x, stored.weights(g, {width, x.dim(-1)}));
  }

  Tensor requantize(TestGraph& g, const Tensor& x) const { return requantized(g, x, block, stored.type); }

  /// If some plans rounded the norm and others did not, the steps of FP8 would make them differ widely.
  Tensor normed(TestGraph& g, const Tensor& x) const {
    const Tensor gain = g.input({x.dim(-1)}, {}, {.low = 0.5, .high = 1.5, .is_constant = true});
    return requantize(g, g.rmsnorm(x, gain).y.set_data_type(bf16));
  }

  Tensor gated(TestGraph& g, const Tensor& x) const {
    const Tensor gate = g.silu(project(g, x, 256));
    return g.mul(gate, project(g, x, 256));
  }

  void feed_forward(TestGraph& g, const Dim& tokens) const {
    const Tensor x = g.input({tokens, 256});
    g.add(x, project(g, requantize(g, gated(g, normed(g, x))), 256)).set_output();
  }

  /// Two heads of queries, one of keys and one of values.
  void project_heads(TestGraph& g) const {
    const Tensor x = Quantized{.type = stored.type, .block = block}(g, {1, 70, 256});
    const Tensor cos = g.input({70, 128});
    const Tensor sin = g.input({70, 128});
    const auto heads = [&](std::int64_t count) {
      return g.transpose(g.reshape(project(g, x, count * 128), {1, 70, count, 128}), {0, 2, 1, 3});
    };
    const Tensor q = g.rotary_embedding(heads(2), cos, sin);
    const Tensor k = g.rotary_embedding(heads(1), cos, sin);
    g.add(g.sub(q, k), heads(1)).set_output();
  }
};

const Scheme by_rows = {{.is_constant = true}};
const Scheme by_blocks = {{.block = {128, 128}, .is_constant = true}, {128}};

void yield_blocks(TestGraph& g, const Tensor& x, std::int64_t block = 128) {
  const auto [data, scales] = g.dynamic_quantize(x, f8_e4m3, {.block = {block}});
  set_outputs({data, scales});
}

/// With `hides_nan`, the last key is NaN, and only the last query sees it.
void quantized_attention(TestGraph& g, bool hides_nan) {
  constexpr std::int64_t length = 70;
  const auto heads = [&](const Hint& hint = {}) {
    return g.transpose(g.input({1, length, 2, 128}, {}, hint), {0, 2, 1, 3});
  };
  const auto value = [=](Random& random, std::int64_t position) {
    return hides_nan && position >= (length - 1) * 256 ? std::nan("") : 2 * random.unit() - 1;
  };
  const Tensor q = heads();
  const Tensor k = heads();
  const Tensor o = g.sdpa(q, k, heads({.draw = value}), {.causal = true}).o;
  yield_blocks(g, g.reshape(g.transpose(o, {0, 2, 1, 3}), {length, 256}));
}

void quantized_experts(TestGraph& g, const Dim& rows) {
  const Tensor x = Quantized{.block = {128}}(g, {20, 256});
  const Tensor counts = g.input({3}, {i32}, {.values = {19, 0, 11}});
  const auto times = [&](const Tensor& input, std::int64_t width) {
    const Tensor weight = by_blocks.stored.weights(g, {3, width, input.dim(1)});
    return g.grouped_matmul(input, g.transpose(weight, {0, 2, 1}), counts);
  };
  const Tensor hidden = g.swiglu(times(g.gather(x, g.input({rows}, {i32}, {-22, 22})), 256));
  times(by_blocks.requantize(g, hidden), 64).set_output();
}

}  // namespace

std::vector<EightBitLayer> eight_bit_layers() {
  std::vector<EightBitLayer> layers;
  const auto add = [&](const char* name, std::function<void(TestGraph&)> build, std::vector<std::string> steps) {
    layers.push_back({{name, std::move(build), {bf16}}, std::move(steps)});
  };
  for (const std::int64_t tokens : {3, 70}) {
    add(tokens < 8 ? "mlp_by_blocks_of_few_rows" : "mlp_by_blocks",
        [=](TestGraph& g) { by_blocks.feed_forward(g, tokens); },
        {"rmsnorm dynamic_quantize", "scaled_matmul dynamic_quantize", "scaled_matmul add"});
  }
  add("mlp_by_rows", [](TestGraph& g) { by_rows.feed_forward(g, 70); },
      {"rmsnorm copy", "paired_matmul mul", "reduce copy", "matmul add"});
  add("heads_by_blocks", [](TestGraph& g) { by_blocks.project_heads(g); }, {"scaled_matmul scaled_matmul", "sub add"});
  add("heads_by_tensors",
      [](TestGraph& g) { Scheme{{.type = i8, .is_per_tensor = true, .is_constant = true}}.project_heads(g); },
      {"scaled_matmul scaled_matmul", "sub add"});
  add("attention_into_blocks", [](TestGraph& g) { quantized_attention(g, false); }, {"sdpa dynamic_quantize"});
  add("attention_past_nan_into_blocks", [](TestGraph& g) { quantized_attention(g, true); }, {"sdpa dynamic_quantize"});
  add("experts_by_blocks", [](TestGraph& g) { quantized_experts(g, 33); },
      {"scaled_matmul dynamic_quantize", "scaled_matmul scaled_matmul"});
  add("norm_and_residual_into_blocks",
      [](TestGraph& g) {
        const Tensor x = g.input({2, 3, 1152});
        const Tensor sum = g.add(x, g.input(x.dims())).set_output();
        yield_blocks(g, g.reshape(g.layernorm(sum, {}, {}).y, {6, 1152}), 64);
      },
      {"add dynamic_quantize"});
  add("activation_into_blocks",
      [](TestGraph& g) {
        yield_blocks(g, g.swiglu(g.input({5, 768})));
      },
      {"silu dynamic_quantize"});
  const Hint scales = {.low = 0x1p-8, .high = 0x1p-5};
  add("casts_times_scales",
      [=](TestGraph& g) {
        const Tensor x = g.cast(g.input({9, 48}, {i8}), bf16);
        const Tensor real = g.mul(x, g.input({9, 1}, {f32}, scales));
        const Tensor w = g.input({40, 48}, {i8});
        g.linear(real, g.mul(g.input({40, 1}, {f32}, scales), w)).set_output();
      },
      {"matmul mul"});
  add("blocks_by_reshapes",
      [=](TestGraph& g) {
        const auto real = [&](const Dims& blocks, const Dims& counts) {
          const Tensor data = g.input(blocks, {f8_e4m3});
          return g.reshape(g.mul(data, g.input(counts, {f32}, scales)), {-1, 256});
        };
        const Tensor x = real({9, 2, 128}, {9, 2, 1});
        g.linear(x, real({3, 16, 2, 128}, {3, 1, 2, 1})).set_output();
      },
      {"scaled_matmul scaled_matmul"});
  add("zero_points_of_constant_weights",
      [](TestGraph& g) {
        const Tensor x = Quantized{.type = u8, .has_zero_points = true}(g, {9, 48});
        const Tensor y = g.linear(x, Quantized{.type = i8, .is_constant = true}.weights(g, {40, 48}));
        g.relu(y).set_output();
      },
      {"scaled_matmul relu"});
  return layers;
}

std::vector<RangedCase> ranged_eight_bit_cases() {
  const std::vector<Sizes> sizes = {{{"rows", 1}}, {{"rows", 19}}, {{"rows", 70}}};
  const auto ranged = [&](const char* name, void (*build)(TestGraph&, const Dim&)) {
    return RangedCase{{name, [=](TestGraph& g) { build(g, g.range("rows", 1, 80)); }, {bf16}}, sizes, true};
  };
  return {ranged("mlp_by_blocks", [](TestGraph& g, const Dim& rows) { by_blocks.feed_forward(g, rows); }),
          ranged("mlp_by_rows", [](TestGraph& g, const Dim& rows) { by_rows.feed_forward(g, rows); }),
          ranged("experts_by_blocks", quantized_experts)};
}

}  // namespace weft::test
