// Small forms of the benchmark's workloads, and two blocks that are also run at full size.
#include <optional>

#include "support/cases.hpp"
#include "support/corpus.hpp"

namespace weft::test {
namespace {

struct Style {
  const char* suffix;
  Layout layout = channels_last;
  std::optional<DataType> norm_type = {};
  bool has_constants = false;
};

class Layers {
 public:
  Layers(TestGraph& graph, const Style& style) : g(graph), style_(style) {}

  Tensor image(const Dims& dims) { return g.input(dims, {.layout = style_.layout}); }

  /// A norm's scale, bias or statistic.
  Tensor parameter(std::int64_t size, Hint hint = {}) {
    hint.is_constant = style_.has_constants;
    return g.input({size}, {style_.norm_type}, hint);
  }

  Tensor conv(const Tensor& x, std::int64_t filters, std::int64_t taps, std::int64_t stride = 1) {
    const Tensor w = weights(g, {filters, x.dim(1), taps, taps}, {.layout = style_.layout}, style_.has_constants);
    return g.conv_fprop(x, w, {.padding = {taps / 2}, .stride = {stride}});
  }

  Tensor conv_bias(const Tensor& x, std::int64_t filters) {
    const Tensor y = conv(x, filters, 3);
    return g.bias(y, bias(filters), {.axis = 1});
  }

  Tensor linear(const Tensor& x, std::int64_t width, bool has_bias = false) {
    const Tensor w = weights(g, {width, x.dim(-1)}, {}, style_.has_constants);
    return g.linear(x, w, has_bias ? bias(width) : Tensor());
  }

  Tensor project(const Tensor& x, std::int64_t width) {
    return g.matmul(x, g.input({x.dim(-1), width}, {}, weights_for(x.dim(-1), style_.has_constants)));
  }

  Tensor layernorm(const Tensor& x, int axis = -1) {
    const Tensor scale = parameter(x.dim(axis), positive);
    return g.layernorm(x, scale, parameter(x.dim(axis)), {.axes = {axis}}).y;
  }

  Tensor rmsnorm(const Tensor& x) { return g.rmsnorm(x, parameter(x.dim(-1), positive)).y; }

  Tensor frozen_batchnorm(const Tensor& x) {
    const Tensor inv_variance = g.rsqrt(g.add(parameter(x.dim(1), positive), 1e-5));
    const Tensor scale = parameter(x.dim(1), {0.5, 1.5});
    const Tensor shift = parameter(x.dim(1));
    return g.batchnorm_inference(x, scale, shift, parameter(x.dim(1)), inv_variance);
  }

  /// [batch, length, heads * head] as [batch, heads, length, head], and back.
  Tensor split_heads(const Tensor& x, std::int64_t head) {
    return g.transpose(g.reshape(x, {x.dim(0), x.dim(1), -1, head}), {0, 2, 1, 3});
  }
  Tensor join_heads(const Tensor& x) { return g.flatten(g.transpose(x, {0, 2, 1, 3}), 2); }

  TestGraph& g;

 private:
  Tensor bias(std::int64_t size) { return g.input({size}, {}, {.is_constant = style_.has_constants}); }

  Style style_;
};

using ImageModel = Tensor (*)(Layers&, const Tensor&);

Tensor conv_bn_relu_pool(Layers& n, const Tensor& x) {
  return n.g.max_pool(n.g.relu(n.frozen_batchnorm(n.conv_bias(x, 32))), {.window = {2}});
}

Tensor conv_relu_twice(Layers& n, const Tensor& x) {
  return n.g.relu(n.conv(n.g.relu(n.conv(x, x.dim(1), 3)), x.dim(1), 3));
}

Tensor residual(Layers& n, const Tensor& x) {
  const Tensor y = n.conv(n.g.relu(n.conv(x, 32, 3)), 32, 3);
  return n.g.relu(n.g.add(y, n.conv(x, 32, 1)));
}

Tensor inception(Layers& n, const Tensor& x) {
  return n.g.concat({n.g.relu(n.conv(x, 8, 1)), n.g.relu(n.conv(x, 16, 3)), n.g.relu(n.conv(x, 8, 5))}, 1);
}

Tensor resnet_block_layernorm(Layers& n, const Tensor& x) {
  const Tensor y = n.layernorm(n.conv(n.g.relu(n.layernorm(n.conv(x, 32, 3, 2), 1)), 32, 3), 1);
  return n.g.relu(n.g.add(y, n.conv(x, 32, 1, 2)));
}

Tensor conv_training_batchnorm(Layers& n, const Tensor& x) {
  const Tensor y = n.conv_bias(x, x.dim(1));
  const Tensor scale = n.parameter(y.dim(1), positive);
  const Tensor shift = n.parameter(y.dim(1));
  const Tensor mean = n.parameter(y.dim(1));
  const BatchnormResult result = n.g.batchnorm(y, scale, shift, mean, n.parameter(y.dim(1), positive));
  set_outputs({result.running_mean, result.running_var, result.saved_mean, result.saved_inv_variance});
  return n.g.relu(result.y);
}

Tensor classifier(Layers& n, const Tensor& x) {
  return n.linear(n.g.flatten(n.g.global_avg_pool(conv_relu_twice(n, x))), 10, true);
}

/// ResNet-50's stem, two of its bottlenecks, and its head.
Tensor resnet(Layers& n, const Tensor& image) {
  Tensor x = n.g.relu(n.frozen_batchnorm(n.conv(image, 16, 7, 2)));
  x = n.g.max_pool(x, {.window = {3}, .stride = {2}, .padding = {1}});
  for (const std::int64_t stride : {2, 1}) {
    Tensor y = n.g.relu(n.frozen_batchnorm(n.conv(x, 8, 1)));
    y = n.g.relu(n.frozen_batchnorm(n.conv(y, 8, 3, stride)));
    y = n.frozen_batchnorm(n.conv(y, 32, 1));
    x = n.g.relu(n.g.add(y, stride == 1 ? x : n.frozen_batchnorm(n.conv(x, 32, 1, stride))));
  }
  return n.linear(n.g.flatten(n.g.global_avg_pool(x)), 40, true);
}

Tensor mlp(Layers& n) { return n.linear(n.g.gelu(n.linear(n.g.input({2, 16, 64}), 128, true)), 64, true); }

Tensor transformer_block(Layers& n) {
  constexpr std::int64_t width = 64;
  Tensor x = n.g.input({2, 12, width});
  const Tensor qkv = n.project(n.layernorm(x), 3 * width);
  const auto part = [&](int index) { return n.split_heads(n.g.slice(qkv, 2, index * width, (index + 1) * width), 32); };
  x = n.g.add(x, n.project(n.join_heads(n.g.sdpa(part(0), part(1), part(2), {.causal = true}).o), width));
  return n.g.add(x, n.project(n.g.gelu(n.project(n.layernorm(x), 2 * width)), width));
}

Tensor rmsnorm_silu(Layers& n) { return n.g.silu(n.rmsnorm(n.g.input({16, 1024}))); }

Tensor add_layernorm(Layers& n) {
  const Tensor x = n.g.input({16, 1024});
  return n.layernorm(n.g.add(x, n.g.input(x.dims())).set_output());
}

/// With `cached`, the new keys and values go to the end of caches of that length.
Tensor llama(Layers& n, std::int64_t batch, std::int64_t length, std::int64_t cached) {
  constexpr std::int64_t heads = 4;
  constexpr std::int64_t kv_heads = 2;
  constexpr std::int64_t head = 16;
  TestGraph& g = n.g;
  Tensor x = g.input({batch, length, heads * head}, {}, {-2, 2});
  const Tensor cos = g.input({length, head});
  const Tensor sin = g.input({length, head});
  const Tensor qkv = n.split_heads(n.linear(n.rmsnorm(x), (heads + 2 * kv_heads) * head), head);
  const Tensor q = g.rotary_embedding(g.slice(qkv, 1, 0, heads), cos, sin);
  Tensor k = g.rotary_embedding(g.slice(qkv, 1, heads, heads + kv_heads), cos, sin);
  Tensor v = g.slice(qkv, 1, heads + kv_heads, heads + 2 * kv_heads);
  if (cached > 0) {
    const Tensor position = g.input({1}, {i32}, {.values = {static_cast<double>(cached - length)}});
    k = g.cache_write(g.input({batch, kv_heads, cached, head}), k, position);
    v = g.cache_write(g.input({batch, kv_heads, cached, head}), v, position);
  }
  x = g.add(x, n.linear(n.join_heads(g.sdpa(q, k, v, {.causal = cached == 0}).o), heads * head));
  const Tensor y = n.rmsnorm(x);
  const Tensor gate = g.silu(n.linear(y, 96));
  return g.add(x, n.linear(g.mul(gate, n.linear(y, 96)), heads * head));
}

const Style plain = {""};
const Style f32_norms = {.suffix = "_f32_norms", .norm_type = f32};
const Style nchw = {"_nchw", row_major};
const Style constants = {.suffix = "_constants", .has_constants = true};

void add_model(Corpus& corpus, const std::string& name, const std::vector<Style>& styles, const Types& plain_types,
               const std::function<Tensor(Layers&)>& model) {
  for (const Style& style : styles) {
    corpus.add(name + style.suffix, *style.suffix == '\0' ? plain_types : Types{f16}, [=](TestGraph& g) {
      Layers layers(g, style);
      model(layers).set_output();
    });
  }
}

void add_image_models(Corpus& corpus) {
  const auto add = [&](const char* name, ImageModel model, const std::vector<Style>& styles,
                       const Dims& dims = {2, 16, 8, 8}, const Types& types = {f16, bf16, f32}) {
    add_model(corpus, name, styles, types, [=](Layers& n) { return model(n, n.image(dims)); });
  };
  add("conv_bn_relu_pool", conv_bn_relu_pool, {plain, f32_norms, nchw, constants});
  add("conv_relu_twice", conv_relu_twice, {plain, nchw});
  add("residual", residual, {plain, nchw, constants});
  add("inception", inception, {plain, nchw, constants});
  add("resnet_block_layernorm", resnet_block_layernorm, {plain, f32_norms, nchw});
  add("resnet", resnet, {plain, f32_norms, nchw, constants}, {2, 3, 32, 32});
  add("conv_training_batchnorm", conv_training_batchnorm, {plain, f32_norms, nchw});
  add("classifier", classifier, {plain, nchw, constants});
  add("full_conv_training_batchnorm", conv_training_batchnorm, {plain, f32_norms, nchw}, {16, 64, 56, 56}, {f16});
  add("full_classifier", classifier, {plain, nchw}, {16, 64, 56, 56}, {f16});
}

}  // namespace

std::vector<Case> model_cases() {
  Corpus corpus;
  add_image_models(corpus);
  const Types types = {f16, bf16, f32};
  const std::vector<Style> styles = {plain, f32_norms, constants};
  add_model(corpus, "mlp", {plain, constants}, types, mlp);
  add_model(corpus, "transformer_block", styles, float_types, transformer_block);
  add_model(corpus, "rmsnorm_silu", styles, types, rmsnorm_silu);
  add_model(corpus, "add_layernorm", styles, types, add_layernorm);
  add_model(corpus, "llama_prefill", styles, types, [](Layers& n) { return llama(n, 1, 24, 0); });
  add_model(corpus, "llama_decode", styles, types, [](Layers& n) { return llama(n, 3, 1, 40); });
  return corpus.take();
}

}  // namespace weft::test
