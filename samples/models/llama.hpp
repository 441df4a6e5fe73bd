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

class Llama final : public Decoder {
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

  std::int64_t context() const override { return context_; }

  Tensor hidden(Model& g, const Pass& pass) const override {
    g.ignore(".rotary_emb.inv_freq");

    const Tensor positions = g.reshape(pass.positions, {pass.rows, 1});
    const Tensor angles = g.mul(positions, g.table("frequencies", frequencies_)).set_data_type(weft::f32);
    const Rotation rotation{g.pointwise(weft::PointwiseMode::cos, angles).set_data_type(weft::f32),
                            g.pointwise(weft::PointwiseMode::sin, angles).set_data_type(weft::f32)};
    const std::string embedding = g.embedding_and_head("model.embed_tokens", is_tied_).first;
    Tensor x = g.gather(g.weight(embedding + ".weight", {vocabulary_, width_}), pass.tokens);  // [rows, width]
    for (std::int64_t index = 0; index < layers_; ++index) {
      const std::string layer = "model.layers." + std::to_string(index) + '.';
      x = g.add(x, attention(g, pass, rotation, norm(g, x, layer + "input_layernorm"), layer + "self_attn."));
      x = g.add(x, mlp(g, norm(g, x, layer + "post_attention_layernorm"), layer + "mlp."));
    }
    return x;
  }

  Tensor logits(Model& g, const Tensor& x) const override {
    const std::string head = g.embedding_and_head("model.embed_tokens", is_tied_).second;
    return g.layers(norm(g, x, "model.norm"), {{head, vocabulary_}})[0];
  }

 private:
  /// Both are f32 [rows, head / 2].
  struct Rotation {
    Tensor cos, sin;
  };

  Tensor attention(Model& g, const Pass& pass, const Rotation& rotation, const Tensor& x,
                   const std::string& name) const {
    const std::vector<Tensor> qkv = g.layers(x, {{name + "q_proj", heads_ * head_},
                                                 {name + "k_proj", kv_heads_ * head_},
                                                 {name + "v_proj", kv_heads_ * head_}});
    const Tensor q = g.rotary_embedding(pass.split_heads(g, qkv[0], head_), rotation.cos, rotation.sin);
    const Tensor k = g.rotary_embedding(pass.split_heads(g, qkv[1], head_), rotation.cos, rotation.sin);
    const Tensor v = pass.split_heads(g, qkv[2], head_);
    return g.layers(pass.attend(g, name, q, g.concat({k, v}, 1)), {{name + "o_proj", width_}})[0];
  }

  Tensor mlp(Model& g, const Tensor& x, const std::string& name) const {
    const std::vector<Tensor> wide = g.layers(x, {{name + "gate_proj", hidden_}, {name + "up_proj", hidden_}});
    return g.layers(g.mul(g.silu(wide[0]), wide[1]), {{name + "down_proj", width_}})[0];
  }

  Tensor norm(Model& g, const Tensor& x, const std::string& name) const {
    return g.rmsnorm(x, g.weight(name + ".weight", {width_}), {.epsilon = epsilon_}).y;
  }

  std::int64_t vocabulary_, context_, layers_, width_, heads_, kv_heads_, head_, hidden_;
  double epsilon_;
  bool is_tied_;
  std::vector<float> frequencies_;
};

}  // namespace models
