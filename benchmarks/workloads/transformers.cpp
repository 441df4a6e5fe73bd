// The transformer layers of torch_workloads.py, and their pieces.
#include <cstdint>
#include <string>

#include "layers.hpp"

namespace workloads {
namespace {

Tensor rms_norm(Model& g, const Tensor& x, const std::string& scale) {
  return g.rmsnorm(x, g.input(scale), {.epsilon = 1e-5}).y;
}

void mlp(Model& g) {
  const Tensor hidden = g.cut(g.gelu(g.linear(g.input("x"), g.input("w1"), g.input("bias1"))));
  g.output(g.linear(hidden, g.input("w2"), g.input("bias2")));
}

void transformer_block(Model& g) {
  Tensor x = g.input("x");
  Tensor y = g.cut(layer_norm(g, x, "g1", "b1"));
  y = g.cut(g.matmul(y, g.input("w_qkv")));
  y = g.cut(attend(g, thirds(g, y), {.causal = true}));
  x = g.cut(g.add(x, g.matmul(y, g.input("w_out"))));

  y = g.cut(layer_norm(g, x, "g2", "b2"));
  y = g.cut(g.gelu(g.matmul(y, g.input("w_up"))));
  g.output(g.add(x, g.matmul(y, g.input("w_down"))));
}

void rmsnorm_silu(Model& g) { g.output(g.silu(rms_norm(g, g.input("x"), "gamma"))); }

void add_layernorm(Model& g) {
  const Tensor total = g.output(g.add(g.input("x"), g.input("skip")));
  g.output(layer_norm(g, total, "gamma", "beta"));
}

/// x and the result are [batch, length, width]. With a cache it decodes; without one it is causal.
Tensor llama_attention(Model& g, const Tensor& x) {
  const Tensor cos = g.input("cos");
  const Tensor sin = g.input("sin");
  const std::int64_t head = cos.dim(-1);
  const Tensor qkv = split_heads(g, g.cut(g.linear(x, g.input("w_qkv"))), head);
  const std::int64_t keys_start = x.dim(-1) / head;
  const std::int64_t values_start = (keys_start + qkv.dim(1)) / 2;

  Tensor k = g.rotary_embedding(g.slice(qkv, 1, keys_start, values_start), cos, sin);
  Tensor v = g.slice(qkv, 1, values_start, qkv.dim(1));
  const bool decodes = g.has_input("position");
  if (decodes) {
    const Tensor position = g.input("position");
    k = g.write_cache(g.input("cache", 0), k, position);
    v = g.write_cache(g.input("cache", 1), v, position);
  } else {
    k = g.cut(k);
  }
  const Tensor q = g.cut(g.rotary_embedding(g.slice(qkv, 1, 0, keys_start), cos, sin));
  return merge_heads(g, g.sdpa(q, k, v, {.causal = !decodes}).o);
}

void llama_layer(Model& g) {
  Tensor x = g.input("x");
  Tensor y = g.cut(rms_norm(g, x, "g1"));
  y = g.cut(llama_attention(g, y));
  x = g.cut(g.add(x, g.linear(y, g.input("w_out"))));

  y = g.cut(rms_norm(g, x, "g2"));
  const Tensor gate = g.cut(g.silu(g.linear(y, g.input("w_gate"))));
  y = g.cut(g.mul(gate, g.linear(y, g.input("w_up"))));
  g.output(g.add(x, g.linear(y, g.input("w_down"))));
}

}  // namespace

Definitions transformer_workloads() {
  return {{"mlp", mlp},
          {"transformer_block", transformer_block},
          {"transformer_block_small", transformer_block},
          {"rmsnorm_silu", rmsnorm_silu},
          {"add_layernorm", add_layernorm},
          {"llama_prefill", llama_layer},
          {"llama_decode", llama_layer}};
}

}  // namespace workloads
