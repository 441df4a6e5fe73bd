// Layers that several workloads use.
#pragma once

#include <array>
#include <cstdint>
#include <string>

#include "model.hpp"

namespace workloads {

/// Pads by half the filter, so that stride 1 keeps the image's size.
inline Tensor conv(Model& g, const Tensor& x, const std::string& weight, std::int64_t stride = 1) {
  const Tensor w = g.input(weight);
  return g.conv_fprop(x, w, {.padding = {w.dim(-1) / 2}, .stride = {stride}});
}

/// The names of a batch norm's tensors.
struct BatchNormNames {
  std::string mean, variance, scale, bias;
};

/// PyTorch's `batch_norm` in inference, which takes the variance itself.
inline Tensor batch_norm(Model& g, const Tensor& x, const BatchNormNames& names) {
  const Tensor inv_variance = g.rsqrt(g.add(g.cast(g.input(names.variance), weft::f32), 1e-5));
  return g.batchnorm_inference(x, g.input(names.scale), g.input(names.bias), g.input(names.mean), inv_variance);
}

inline Tensor layer_norm(Model& g, const Tensor& x, const std::string& scale, const std::string& bias, int axis = -1,
                         double epsilon = 1e-5) {
  return g.layernorm(x, g.input(scale), g.input(bias), {.epsilon = epsilon, .axes = {axis}}).y;
}

/// [batch, length, heads * head] as [batch, heads, length, head].
inline Tensor split_heads(Model& g, const Tensor& x, std::int64_t head) {
  return g.transpose(g.reshape(x, {x.dim(0), x.dim(1), -1, head}), {0, 2, 1, 3});
}

/// The inverse of `split_heads`.
inline Tensor merge_heads(Model& g, const Tensor& x) { return g.flatten(g.transpose(x, {0, 2, 1, 3}), 2); }

/// The three equal pieces of the last axis.
inline std::array<Tensor, 3> thirds(Model& g, const Tensor& x) {
  const std::int64_t width = x.dim(-1) / 3;
  return {g.slice(x, -1, 0, width), g.slice(x, -1, width, 2 * width), g.slice(x, -1, 2 * width, 3 * width)};
}

/// Attention in heads of 64. q, k, v and the result are [batch, length, width].
inline Tensor attend(Model& g, const std::array<Tensor, 3>& qkv, const weft::SdpaOptions& options = {}) {
  constexpr std::int64_t head = 64;
  const auto& [q, k, v] = qkv;
  return merge_heads(g, g.sdpa(split_heads(g, q, head), split_heads(g, k, head), split_heads(g, v, head), options).o);
}

}  // namespace workloads
