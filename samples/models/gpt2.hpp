// GPT-2, with the names that transformers gives its weights and settings.
#pragma once

#include <cstdint>
#include <string>

#include "config.hpp"
#include "pass.hpp"

namespace models {

class Gpt2 final : public Decoder {
 public:
  explicit Gpt2(const Config& config)
      : vocabulary_(config.size("vocab_size")),
        context_(config.size("n_positions")),
        layers_(config.size("n_layer")),
        width_(config.size("n_embd")),
        heads_(config.size("n_head")),
        hidden_(config.size("n_inner", 4 * width_)),
        epsilon_(config.positive("layer_norm_epsilon", 1e-5)),
        is_tied_(config.get("tie_word_embeddings", true)) {
    if (width_ % heads_ != 0) config.reject("n_head", "does not divide \"n_embd\"");
    config.allow_only("activation_function", {"gelu_new", "gelu_pytorch_tanh"});
    config.allow_only("scale_attn_weights", {true});
    config.allow_only("scale_attn_by_inverse_layer_idx", {false});
    // transformers lets these other names override the sizes.
    config.allow_only("hidden_size", {width_});
    config.allow_only("max_position_embeddings", {context_});
    config.allow_only("num_attention_heads", {heads_});
    config.allow_only("num_hidden_layers", {layers_});
  }

  std::int64_t context() const override { return context_; }

  Tensor hidden(Model& g, const Pass& pass) const override {
    // The first checkpoints hold each layer's causal mask.
    for (const char* unused : {".attn.bias", ".attn.masked_bias"}) g.ignore(unused);

    const std::string root = root_of(g);
    const std::string embedding = g.embedding_and_head(root + "wte", is_tied_).first;
    const Tensor words = g.weight(embedding + ".weight", {vocabulary_, width_});
    const Tensor places = g.weight(root + "wpe.weight", {context_, width_});
    const Tensor embedded = g.gather(words, pass.tokens);
    Tensor x = g.add(embedded, g.gather(places, pass.positions));  // [rows, width]
    for (std::int64_t index = 0; index < layers_; ++index) {
      const std::string layer = root + "h." + std::to_string(index) + '.';
      x = g.add(x, attention(g, pass, norm(g, x, layer + "ln_1"), layer + "attn."));
      x = g.add(x, mlp(g, norm(g, x, layer + "ln_2"), layer + "mlp."));
    }
    return x;
  }

  Tensor logits(Model& g, const Tensor& x) const override {
    const std::string head = g.embedding_and_head(root_of(g) + "wte", is_tied_).second;
    return g.layers(norm(g, x, root_of(g) + "ln_f"), {{head, vocabulary_}})[0];
  }

 private:
  /// The first checkpoints have no prefix.
  static std::string root_of(const Model& g) { return g.stored("wpe.weight") != nullptr ? "" : "transformer."; }

  Tensor attention(Model& g, const Pass& pass, const Tensor& x, const std::string& name) const {
    const Tensor qkv = pass.split_heads(g, dense(g, x, name + "c_attn", 3 * width_), width_ / heads_);
    const Tensor q = g.slice(qkv, 1, 0, heads_);
    const Tensor kv = g.slice(qkv, 1, heads_, 3 * heads_);
    return dense(g, pass.attend(g, name, q, kv), name + "c_proj", width_);
  }

  Tensor mlp(Model& g, const Tensor& x, const std::string& name) const {
    const Tensor wide = g.pointwise(weft::PointwiseMode::gelu_approx_tanh, dense(g, x, name + "c_fc", hidden_));
    return dense(g, wide, name + "c_proj", width_);
  }

  Tensor norm(Model& g, const Tensor& x, const std::string& name) const {
    const Tensor scale = g.weight(name + ".weight", {width_});
    return g.layernorm(x, scale, g.weight(name + ".bias", {width_}), {.epsilon = epsilon_}).y;
  }

  /// The weight is stored as [in, out].
  static Tensor dense(Model& g, const Tensor& x, const std::string& name, std::int64_t outputs) {
    const Tensor weight = g.transpose(g.weight(name + ".weight", {x.dim(1), outputs}), {1, 0});
    return g.linear(x, weight, g.weight(name + ".bias", {outputs}), {.name = name});
  }

  std::int64_t vocabulary_, context_, layers_, width_, heads_, hidden_;
  double epsilon_;
  bool is_tied_;
};

}  // namespace models
