// A decoder of the Llama kind with a cache, whose token count is a number or a range, and random weights for it.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <functional>
#include <map>
#include <random>
#include <string>
#include <vector>

#include <weft/core/element.hpp>
#include <weft/weft.hpp>

#include "gpu.hpp"

namespace benchmark {

struct DecoderShape {
  int layers;
  std::int64_t width, heads, kv_heads, hidden, vocabulary;
};

inline const std::map<std::string, DecoderShape> decoder_shapes = {{"Qwen2.5-1.5B", {28, 1536, 12, 2, 8960, 151936}},
                                                                   {"Llama-3.2-3B", {28, 3072, 24, 8, 8192, 128256}}};

/// Its weights are the inputs whose names start with "model.". It yields the "hidden" rows, and the last one's
/// "logits".
class Decoder {
 public:
  static constexpr std::int64_t head = 128;
  static constexpr std::int64_t capacity = 8192;

  Decoder(const DecoderShape& shape, std::int64_t least_tokens, std::int64_t most_tokens)
      : shape_(shape),
        tokens_(least_tokens < most_tokens ? g.range("tokens", least_tokens, most_tokens) : most_tokens) {
    const Tensor ids = g.tensor("ids", {tokens_}, {weft::i32});
    start_ = g.tensor("start", {1}, {weft::i32});
    const Tensor positions = g.add(g.pointwise(weft::PointwiseMode::gen_index, ids), start_);
    end_ = g.add(g.slice(positions, 0, -1, tokens_), 1);
    const Tensor angles = g.mul(g.reshape(positions, {tokens_, 1}), g.tensor("frequencies", {head / 2}, {weft::f32}));
    cos_ = g.pointwise(weft::PointwiseMode::cos, angles).set_data_type(weft::f32);
    sin_ = g.pointwise(weft::PointwiseMode::sin, angles).set_data_type(weft::f32);

    const Tensor words = g.tensor("model.embedding", {shape.vocabulary, shape.width});
    Tensor x = g.gather(words, ids);
    for (int index = 0; index < shape.layers; ++index) {
      const std::string layer = "model." + std::to_string(index) + '.';
      x = g.add(x, attend(normalize(x, layer + "attention_norm"), layer));
      const Tensor normed = normalize(x, layer + "mlp_norm");
      const Tensor gate = g.silu(project(normed, layer + "gate", shape.hidden));
      x = g.add(x, project(g.mul(gate, project(normed, layer + "up", shape.hidden)), layer + "down", shape.width));
    }
    x.set_output().set_name("hidden");
    g.linear(normalize(g.slice(x, 0, -1, tokens_), "model.norm"), words).set_output().set_name("logits");
  }

  weft::Graph g{{.io_data_type = weft::bf16}};

 private:
  using Tensor = weft::Tensor;

  Tensor project(const Tensor& x, const std::string& name, std::int64_t width) {
    return g.linear(x, g.tensor(name, {width, x.dim(1)}));
  }

  Tensor normalize(const Tensor& x, const std::string& name) { return g.rmsnorm(x, g.tensor(name, {shape_.width})).y; }

  Tensor attend(const Tensor& x, const std::string& layer) {
    const auto heads = [&](const char* name, std::int64_t count) {
      return g.transpose(g.reshape(project(x, layer + name, count * head), {1, tokens_, count, head}), {0, 2, 1, 3});
    };
    const auto cached = [&](const char* name, const Tensor& rows) {
      return g.cache_write(g.tensor("cache." + layer + name, {1, shape_.kv_heads, capacity, head}), rows, start_);
    };
    const Tensor q = g.rotary_embedding(heads("q", shape_.heads), cos_, sin_);
    const Tensor k = g.rotary_embedding(heads("k", shape_.kv_heads), cos_, sin_);
    const Tensor v = heads("v", shape_.kv_heads);
    const Tensor keys = cached("k", k);
    const Tensor values = cached("v", v);
    const Tensor o =
        g.sdpa(q, keys, values,
               {.causal = true, .diagonal_alignment = weft::DiagonalAlignment::bottom_right, .seq_len_kv = end_})
            .o;
    return project(g.reshape(g.transpose(o, {0, 2, 1, 3}), {tokens_, shape_.heads * head}), layer + "o", shape_.width);
  }

  DecoderShape shape_;
  weft::Dim tokens_;
  Tensor start_, end_, cos_, sin_;
};

/// Fills bf16 weights on the GPU: scales with ones, and matrices so that they keep the size of what they multiply.
class WeightSource {
 public:
  void fill(const weft::Tensor& weight, void* target) {
    DeviceMemory& pool = pools_[weight.rank() == 1 ? 0 : weight.dim(1)];
    if (!pool) {
      std::normal_distribution<double> normal(0, 1 / std::sqrt(weight.dim(-1)));
      std::vector<std::uint16_t> values(2 * run);
      for (std::size_t i = 0; i < values.size(); ++i)
        weft::detail::store(weft::bf16, values.data(), i, weight.rank() == 1 ? 1 : normal(random_));
      pool = upload(values);
    }
    for (std::size_t done = 0; done < weight.size_in_bytes(); done += 2 * run) {
      const char* from = static_cast<char*>(pool.get()) + 2 * (random_() % run);
      check(cudaMemcpyAsync(static_cast<char*>(target) + done, from, std::min(2 * run, weight.size_in_bytes() - done),
                            cudaMemcpyDefault));
    }
  }

 private:
  static constexpr std::size_t run = 1000003;

  std::mt19937_64 random_;
  std::map<std::int64_t, DeviceMemory> pools_;  // by the terms of a sum
};

}  // namespace benchmark
