// A Llama-style decoder: RMS norm, rotary embedding, grouped key and value heads, and SwiGLU.
// Weights and settings have the names that transformers gives them.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "config.hpp"
#include "pass.hpp"
#include "rope.hpp"

namespace models {

class Llama {
 public:
  explicit Llama(const Config& config)
      : vocabulary_(config.size("vocab_size")),
        context_(config.size("max_position_embeddings")),
        layers_(config.size("num_hidden_layers")),
        width_(config.size("hidden_size")),
        heads_(config.size("num_attention_heads")),
        kv_heads_(config.size("num_key_value_heads", heads_)),
        head_(config.size("head_dim", width_ / heads_)),
        hidden_(config.size("intermediate_size")),
        epsilon_(config.positive("rms_norm_eps", 1e-6)),
        is_tied_(config.get("tie_word_embeddings", false)),
        frequencies_(rope_frequencies(config, head_)) {
    if (heads_ % kv_heads_ != 0) config.reject("num_key_value_heads", "does not divide \"num_attention_heads\"");
    if (head_ == 0 || head_ % 2 != 0) config.reject("head_dim", "is not a positive even number");
    config.allow_only("hidden_act", {"silu"});
    config.allow_only("attention_bias", {false});
    config.allow_only("mlp_bias", {false});
  }

  std::int64_t context() const { return context_; }

  /// The logits [1, vocabulary] of the token that follows.
  Tensor logits(Model& g, const Pass& pass) const {
    g.checkpoint().ignore(".rotary_emb.inv_freq");

    const Tensor angles = g.mul(g.reshape(pass.positions, {pass.rows, 1}), g.table("frequencies", frequencies_));
    const Rotation rotation{g.pointwise(weft::PointwiseMode::cos, angles),
                            g.pointwise(weft::PointwiseMode::sin, angles)};
    const auto [words, head] = g.embedding_and_head("model.embed_tokens.weight", {vocabulary_, width_}, is_tied_);
    Tensor x = g.gather(words, pass.tokens);  // [rows, width]
    for (std::int64_t index = 0; index < layers_; ++index) {
      const std::string layer = "model.layers." + std::to_string(index) + '.';
      x = g.add(x, attention(g, pass, rotation, norm(g, x, layer + "input_layernorm"), layer + "self_attn."));
      x = g.add(x, mlp(g, norm(g, x, layer + "post_attention_layernorm"), layer + "mlp."));
    }
    x = norm(g, pass.last(g, x), "model.norm");
    return g.linear(x, head);
  }

 private:
  /// Both are f32 [rows, head / 2].
  struct Rotation {
    Tensor cos, sin;
  };

  Tensor attention(Model& g, const Pass& pass, const Rotation& rotation, const Tensor& x,
                   const std::string& name) const {
    const auto heads = [&](const char* projection, std::int64_t count) {
      return pass.split_heads(g, dense(g, x, name + projection, count * head_), head_);
    };
    const Tensor q = g.rotary_embedding(heads("q_proj", heads_), rotation.cos, rotation.sin);
    const Tensor k = g.rotary_embedding(heads("k_proj", kv_heads_), rotation.cos, rotation.sin);
    const Tensor v = heads("v_proj", kv_heads_);
    return dense(g, pass.attend(g, name, q, g.concat({k, v}, 1)), name + "o_proj", width_);
  }

  Tensor mlp(Model& g, const Tensor& x, const std::string& name) const {
    const Tensor gate = g.silu(dense(g, x, name + "gate_proj", hidden_));
    return dense(g, g.mul(gate, dense(g, x, name + "up_proj", hidden_)), name + "down_proj", width_);
  }

  Tensor norm(Model& g, const Tensor& x, const std::string& name) const {
    return g.rmsnorm(x, g.weight(name + ".weight", {width_}), {.epsilon = epsilon_}).y;
  }

  static Tensor dense(Model& g, const Tensor& x, const std::string& name, std::int64_t outputs) {
    return g.linear(x, g.weight(name + ".weight", {outputs, x.dim(1)}), {}, {.name = name});
  }

  std::int64_t vocabulary_, context_, layers_, width_, heads_, kv_heads_, head_, hidden_;
  double epsilon_;
  bool is_tied_;
  std::vector<float> frequencies_;
};

}  // namespace models
