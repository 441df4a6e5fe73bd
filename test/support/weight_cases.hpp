// Graphs for the tests of `Weights`. Their constants come first, so that a seed gives them the same values at any size.
#pragma once

#include <cmath>
#include <cstdint>
#include <string>
#include <vector>

#include "support/case.hpp"

namespace weft::test {

struct DecoderShape {
  int layers;
  std::int64_t width, heads, kv_heads, head, hidden, vocabulary;
  bool is_transposed = false;  ///< Its matrices are [in, out], as GPT-2's are.
};

/// Of the Llama kind, with each projection as a weight of its own. It yields the "logits" of the last token.
inline void add_decoder(TestGraph& g, const DecoderShape& shape, const Dim& tokens) {
  const auto declare = [&](const std::string& name, std::int64_t outputs, std::int64_t inputs, bool is_transposed) {
    const double bound = 1 / std::sqrt(inputs);
    g.set_hint(g.tensor(name, is_transposed ? Dims{inputs, outputs} : Dims{outputs, inputs}),
               {.low = -bound, .high = bound, .is_constant = true});
  };
  const auto layer_name = [](int index) { return "layers." + std::to_string(index) + '.'; };
  declare("embedding", shape.vocabulary, shape.width, false);
  for (int index = 0; index < shape.layers; ++index) {
    const std::string layer = layer_name(index);
    for (const char* name : {"attention_norm", "mlp_norm"})
      g.set_hint(g.tensor(layer + name, {shape.width}), {.low = 0.5, .high = 1.5, .is_constant = true});
    declare(layer + "down", shape.width, shape.hidden, shape.is_transposed);
    declare(layer + "gate", shape.hidden, shape.width, shape.is_transposed);
    declare(layer + "k", shape.kv_heads * shape.head, shape.width, shape.is_transposed);
    declare(layer + "o", shape.width, shape.heads * shape.head, shape.is_transposed);
    declare(layer + "q", shape.heads * shape.head, shape.width, shape.is_transposed);
    declare(layer + "up", shape.hidden, shape.width, shape.is_transposed);
    declare(layer + "v", shape.kv_heads * shape.head, shape.width, shape.is_transposed);
  }

  const auto project = [&](const Tensor& x, const std::string& name) {
    const MatmulOptions options = {.name = name + "_proj"};
    return shape.is_transposed ? g.matmul(x, g.find(name), options) : g.linear(x, g.find(name), {}, options);
  };
  const Tensor ids = g.set_hint(g.tensor("ids", {tokens}, {i32}), {.low = 1, .high = 1.0 * shape.vocabulary - 1});
  const Tensor cos = g.tensor("cos", {tokens, shape.head / 2}, {f32});
  const Tensor sin = g.tensor("sin", {tokens, shape.head / 2}, {f32});
  Tensor x = g.gather(g.find("embedding"), ids);
  for (int index = 0; index < shape.layers; ++index) {
    const std::string layer = layer_name(index);
    Tensor normed = g.rmsnorm(x, g.find(layer + "attention_norm")).y;
    const auto heads = [&](const char* name, std::int64_t count) {
      return g.transpose(g.reshape(project(normed, layer + name), {1, tokens, count, shape.head}), {0, 2, 1, 3});
    };
    const Tensor q = g.rotary_embedding(heads("q", shape.heads), cos, sin);
    const Tensor k = g.rotary_embedding(heads("k", shape.kv_heads), cos, sin);
    const Tensor o = g.sdpa(q, k, heads("v", shape.kv_heads), {.causal = true}).o;
    x = g.add(x, project(g.reshape(g.transpose(o, {0, 2, 1, 3}), {tokens, shape.heads * shape.head}), layer + "o"));
    normed = g.rmsnorm(x, g.find(layer + "mlp_norm")).y;
    const Tensor gate = g.silu(project(normed, layer + "gate"));
    x = g.add(x, project(g.mul(gate, project(normed, layer + "up")), layer + "down"));
  }
  g.linear(g.slice(x, 0, -1, tokens), g.find("embedding")).set_output().set_name("logits");
}

/// For `least` to `most` tokens.
inline Case decoder_case(const DecoderShape& shape, std::int64_t least, std::int64_t most, std::uint64_t seed = 0) {
  const auto build = [=](TestGraph& g) { add_decoder(g, shape, least < most ? g.range("tokens", least, most) : most); };
  return {.name = "decoder", .build = build, .options = {f16}, .seed = seed};
}

inline const DecoderShape qwen_1_5b = {28, 1536, 12, 2, 128, 8960, 151936};
inline const DecoderShape qwen_0_5b = {24, 896, 14, 2, 64, 4864, 151936};

inline DecoderShape small_decoder(bool is_transposed) { return {1, 128, 2, 1, 64, 192, 100, is_transposed}; }

/// Two convolutions with batch norms.
inline Case normed_layers(std::int64_t least, std::int64_t most, std::uint64_t seed = 0) {
  const auto build = [=](TestGraph& g) {
    const Hint weight = {.low = -0.2, .high = 0.2, .is_constant = true};
    const Hint scale = {.low = 0.5, .high = 1.5, .is_constant = true};
    for (const std::string layer : {"a", "b"}) {
      g.set_hint(g.tensor(layer + ".filter", {16, 16, 3, 3}), weight);
      for (const char* name : {".scale", ".inverse"}) g.set_hint(g.tensor(layer + name, {16}, {f32}), scale);
      for (const char* name : {".bias", ".mean"}) g.set_hint(g.tensor(layer + name, {16}, {f32}), weight);
    }
    Tensor x = g.tensor("x", {least < most ? g.range("batch", least, most) : most, 16, 5, 5});
    for (const std::string layer : {"a", "b"}) {
      x = g.conv_fprop(x, g.find(layer + ".filter"), {.padding = {1}});
      x = g.relu(g.batchnorm_inference(x, g.find(layer + ".scale"), g.find(layer + ".bias"), g.find(layer + ".mean"),
                                       g.find(layer + ".inverse")));
    }
    x.set_output().set_name("y");
  };
  return {.name = "normed_layers", .build = build, .options = {f16}, .seed = seed};
}

/// `subject` with all that it only reads as constants, apart from its first input.
inline Case with_more_constants(Case subject) {
  subject.build = [build = subject.build](TestGraph& g) {
    build(g);
    const std::vector<Tensor> inputs = g.inputs();
    const auto updated = detail::updated_values(g.ir());
    for (std::size_t index = 1; index < inputs.size(); ++index) {
      Hint hint = g.hint(inputs[index]);
      hint.is_constant = !updated.contains(detail::Access::id(inputs[index]));
      g.set_hint(inputs[index], hint);
    }
  };
  return subject;
}

}  // namespace weft::test
